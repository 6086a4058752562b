"""The simulator's format rules and planted structure, checked from the files that it writes."""

import random
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from datetime import date, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from vaderSentiment.vaderSentiment import SentimentIntensityAnalyzer

from evenfeed.jobs.simulate import simulate, true_tone
from evenfeed.jobs.simulate.headlines import headline, misleading_headline
from evenfeed.jobs.simulate.histories import MAX_HISTORY
from evenfeed.jobs.simulate.misleading import EVENTS
from evenfeed.jobs.simulate.topics import SUBTOPICS

VADER = SentimentIntensityAnalyzer()
TIME = re.compile(r"[1-9]\d?/[1-9]\d?/\d{4} [1-9]\d?:\d\d:\d\d [AP]M")


class Article(NamedTuple):
    day: int
    category: str
    subcategory: str
    title: str


class Impression(NamedTuple):
    day: int
    user: str
    history: list[str]
    shown: list[str]
    clicks: list[str]


class Logs(NamedTuple):
    articles: dict[str, Article]
    impressions: list[Impression]


def fields(path: Path) -> list[list[str]]:
    return [line.split("\t") for line in path.read_text(encoding="utf-8").splitlines()]


def read(folders: list[Path]) -> Logs:
    """Parse the days, asserting the rules that hold for each line."""
    logs = Logs({}, [])
    for day, folder in enumerate(folders):
        for news_id, category, subcategory, title, _, url, _, _ in fields(folder / "news.tsv"):
            assert news_id not in logs.articles
            assert category and subcategory and title and url == f"simulated:{news_id}"
            logs.articles[news_id] = Article(day, category, subcategory, title)
        for number, user, time, history, listed in fields(folder / "behaviors.tsv"):
            assert int(number) == len(logs.impressions) + 1
            assert TIME.fullmatch(time)
            assert datetime.strptime(time, "%m/%d/%Y %I:%M:%S %p").date().isoformat() == folder.name
            assert re.fullmatch(r"N\d+-[01]( N\d+-[01])+", listed)
            shown = [entry[:-2] for entry in listed.split()]
            clicks = [entry[:-2] for entry in listed.split() if entry[-1] == "1"]
            assert 1 <= len(clicks) < len(shown) == len(set(shown)) <= 300
            assert logs.articles.keys() >= {*shown, *history.split()}
            logs.impressions.append(Impression(day, user, history.split(), shown, clicks))
    return logs


def assert_histories_advance(logs: Logs, limit: int = MAX_HISTORY) -> None:
    """A history is the one before it plus that day's clicks, and stands still within a day."""
    last: dict[str, Impression] = {}
    clicks: dict[str, list[str]] = defaultdict(list)
    for one in logs.impressions:
        before = last.setdefault(one.user, one)
        expected = before.history
        if one.day > before.day:
            expected = expected + list(dict.fromkeys(clicks.pop(one.user)))
        assert one.history == expected[-limit:]
        last[one.user] = one
        clicks[one.user] += one.clicks


def auc(some: Iterable[Impression], scores: Callable[[Impression], list[float]]) -> float:
    values = []
    for one in some:
        score, clicked = np.array(scores(one)), np.array([news in one.clicks for news in one.shown])
        values.append(np.sign(score[clicked, None] - score[~clicked]).mean() / 2 + 0.5)
    return float(np.mean(values))


@pytest.fixture(scope="module")
def logs(tmp_path_factory: pytest.TempPathFactory) -> Logs:
    return read(simulate(tmp_path_factory.mktemp("logs")))


@pytest.fixture(scope="module")
def tone(logs: Logs) -> dict[str, float]:
    return {news: true_tone(article.title) for news, article in logs.articles.items()}


@pytest.fixture(scope="module")
def sentiment(logs: Logs) -> dict[str, float]:
    return {news: VADER.polarity_scores(article.title)["compound"] for news, article in logs.articles.items()}


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(st.integers(1, 4), st.integers(0, 120), st.integers(1, 150), st.integers(0, 200), st.integers(0, 99))
@example(days=1, more_impressions=0, readers=1, more_articles=0, seed=0)
def test_any_size_gives_exact_totals_and_valid_lines(
    days: int, more_impressions: int, readers: int, more_articles: int, seed: int
) -> None:
    impressions, articles = days + more_impressions, days + 2 + more_articles
    with TemporaryDirectory() as out:
        logs = read(
            simulate(Path(out), days=days, impressions=impressions, readers=readers, articles=articles, seed=seed)
        )
    assert (len(logs.impressions), len(logs.articles)) == (impressions, articles)
    assert len({one.user for one in logs.impressions}) == min(readers, impressions)
    assert {one.day for one in logs.impressions} == {a.day for a in logs.articles.values()} == set(range(days))
    assert_histories_advance(logs)


def test_histories_advance_from_day_to_day(logs: Logs) -> None:
    assert_histories_advance(logs)
    assert not any(set(one.clicks) & set(one.history) for one in logs.impressions)


def test_a_full_history_drops_its_oldest_clicks(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr("evenfeed.jobs.simulate.histories.MAX_HISTORY", 8)
    logs = read(simulate(tmp_path, impressions=100, readers=5, articles=300))
    assert max(len(one.history) for one in logs.impressions) == 8
    assert_histories_advance(logs, limit=8)


def test_the_seed_decides_the_bytes(tmp_path: Path) -> None:
    def written(name: str, seed: int) -> list[bytes]:
        simulate(tmp_path / name, days=2, impressions=50, articles=80, seed=seed)
        return [path.read_bytes() for path in sorted((tmp_path / name).rglob("*.tsv"))]

    assert written("a", 1) == written("b", 1) != written("c", 2)


def test_each_day_is_announced_once_it_is_complete(tmp_path: Path) -> None:
    seen = []

    def on_day(day: date) -> None:
        seen.append((day, len(list(tmp_path.rglob("*.tsv")))))

    folders = simulate(tmp_path, days=2, impressions=9, articles=40, start=date(2024, 12, 31), on_day=on_day)
    assert seen == [(date(2024, 12, 31), 2), (date(2025, 1, 1), 4)]
    assert folders == sorted(tmp_path.iterdir()) == [tmp_path / "2024-12-31", tmp_path / "2025-01-01"]


def test_an_existing_day_stops_it_before_anything_is_written(tmp_path: Path) -> None:
    (tmp_path / "2025-03-09").mkdir()
    with pytest.raises(FileExistsError, match="2025-03-09"):
        simulate(tmp_path)
    assert list(tmp_path.rglob("*")) == [tmp_path / "2025-03-09"]


@pytest.mark.parametrize(
    "wrong",
    [{"days": 0}, {"impressions": 6}, {"readers": 0}, {"articles": 8}, {"seed": -1}, {"start": date.max}],
)
def test_impossible_sizes_are_refused(tmp_path: Path, wrong: dict[str, Any]) -> None:
    with pytest.raises(ValueError, match=f"{next(iter(wrong))} must be at least|end of the calendar"):
        simulate(tmp_path / "out", **wrong)
    assert not (tmp_path / "out").exists()


def test_pages_and_histories_are_shaped_like_mind(logs: Logs) -> None:
    shown, clicks, history = np.array([(len(p.shown), len(p.clicks), len(p.history)) for p in logs.impressions]).T
    assert shown.mean() == pytest.approx(37, abs=2)
    assert np.median(shown) == pytest.approx(24, abs=2)
    assert clicks.mean() == pytest.approx(1.5, abs=0.1)
    assert np.median(history) == pytest.approx(18, abs=3)
    assert history.max() > 100
    assert (history == 0).mean() == pytest.approx(0.02, abs=0.01)


def test_a_place_on_the_page_says_nothing_about_the_click(logs: Logs) -> None:
    assert auc(logs.impressions, lambda one: list(range(len(one.shown)))) == pytest.approx(0.5, abs=0.015)


def test_headlines_are_distinct_and_toned_like_mind(logs: Logs, sentiment: dict[str, float]) -> None:
    titles, compound = [article.title for article in logs.articles.values()], np.array(list(sentiment.values()))
    assert len(set(titles)) > 0.99 * len(titles)
    assert np.mean([len(title.split()) for title in titles]) == pytest.approx(11, abs=1)
    assert (compound == 0).mean() == pytest.approx(0.39, abs=0.03)
    assert compound.std() == pytest.approx(0.39, abs=0.03)
    assert compound.mean() == pytest.approx(-0.03, abs=0.03)


@pytest.mark.parametrize("polarity", [-1, 0, 1])
def test_vader_reads_the_planted_polarity(polarity: int) -> None:
    rng = random.Random(0)
    titles = [headline(subtopic, polarity, rng) for subtopic in SUBTOPICS * 20]
    assert np.mean([np.sign(VADER.polarity_scores(title)["compound"]) == polarity for title in titles]) > 0.99


@pytest.mark.parametrize(("wording", "meaning"), [(1, -1), (0, -1), (-1, 1)])
def test_a_misleading_headline_does_not_mean_what_vader_reads(wording: int, meaning: int) -> None:
    assert {np.sign(VADER.polarity_scores(event)["compound"]) for event in EVENTS[wording]} == {wording}
    rng = random.Random(0)
    titles = [misleading_headline(subtopic, wording, rng) for subtopic in SUBTOPICS * 20]
    assert np.mean([np.sign(VADER.polarity_scores(title)["compound"]) == wording for title in titles]) > 0.99
    assert min(meaning * true_tone(title) for title in titles) >= 0.5


def test_vader_is_about_as_wrong_as_on_real_headlines(tone: dict[str, float], sentiment: dict[str, float]) -> None:
    assert np.corrcoef(list(tone.values()), list(sentiment.values()))[0, 1] == pytest.approx(0.57, abs=0.06)


def test_readers_follow_the_story_where_the_wording_misleads(
    logs: Logs, tone: dict[str, float], sentiment: dict[str, float]
) -> None:
    misleading = {news for news in tone if tone[news] * sentiment[news] < 0}
    shown, clicked = [], []
    for one in logs.impressions:
        mood = np.sign(sum(tone[news] for news in one.history))
        shown += [mood * tone[news] > 0 for news in one.shown if news in misleading]
        clicked += [mood * tone[news] > 0 for news in one.clicks if news in misleading]
    assert np.mean(clicked) > np.mean(shown) + 0.1


def test_words_reveal_the_subcategory(logs: Logs) -> None:
    articles = list(logs.articles.values())
    seen: dict[str, Counter[str]] = defaultdict(Counter)
    for article in articles[:2500]:
        for word in re.findall(r"\w+", article.title.lower()):
            seen[word][article.subcategory] += 1

    def guess(title: str) -> str:
        votes: dict[str, float] = defaultdict(float)
        for word in re.findall(r"\w+", title.lower()):
            for subcategory, count in seen[word].items():
                votes[subcategory] += count / (seen[word].total() + 5)
        return max(votes, key=votes.__getitem__)

    assert np.mean([guess(article.title) == article.subcategory for article in articles[2500:]]) > 0.95


def test_articles_age_and_readers_keep_arriving(logs: Logs) -> None:
    later = [one for one in logs.impressions if one.day >= 3]
    ages = np.array([one.day - logs.articles[news].day for one in later for news in one.shown])
    assert 0.35 < (ages == 0).mean() < 0.65
    assert (ages <= 2).mean() > 0.95
    first_day = {one.user: one.day for one in reversed(logs.impressions)}
    assert min(np.bincount(list(first_day.values()), minlength=7)) > 30


def test_interests_count_for_far_more_than_popularity(logs: Logs) -> None:
    def affinity(one: Impression) -> list[float]:
        past = Counter(name for news in one.history for name in logs.articles[news][1:3])
        shown = [logs.articles[news] for news in one.shown]
        return [past[article.category] + 2 * past[article.subcategory] for article in shown]

    def popularity(day: int) -> float:
        shown = Counter(news for one in logs.impressions if one.day < day for news in one.shown)
        clicks = Counter(news for one in logs.impressions if one.day < day for news in one.clicks)
        today = [one for one in logs.impressions if one.day == day]
        return auc(today, lambda one: [(clicks[news] + 0.8) / (shown[news] + 20) for news in one.shown])

    assert 0.68 < auc(logs.impressions, affinity) < 0.76
    assert 0.52 < np.mean([popularity(day) for day in range(1, 7)]) < 0.59


def test_clicks_echo_the_readers_mood_and_lean_negative(logs: Logs, tone: dict[str, float]) -> None:
    def echo(one: Impression) -> list[float]:
        mood = sum(tone[news] for news in one.history)
        return [mood * tone[news] for news in one.shown]

    assert auc(logs.impressions, echo) > 0.55
    assert auc(logs.impressions, lambda one: [-tone[news] for news in one.shown]) > 0.515


def test_some_interests_are_missing_from_the_first_history_and_some_of_those_fade(tmp_path: Path) -> None:
    logs = read(simulate(tmp_path, days=12, impressions=7200, readers=150))
    topic = {news: article.subcategory for news, article in logs.articles.items()}
    known = {one.user: {topic[news] for news in one.history} for one in reversed(logs.impressions)}
    early = Counter((one.user, topic[news]) for one in logs.impressions if one.day == 0 for news in one.clicks)
    hidden = {(user, name) for user, name in early if name not in known[user]}

    def lift(*days: int) -> float:
        """The click rate of subcategories that a reader took up on day 0, over the general rate."""
        some = [one for one in logs.impressions if one.day in days]
        slots = [((p.user, topic[news]) in hidden, news in p.clicks) for p in some for news in p.shown]
        is_hidden, clicked = np.array(slots).T
        return float(clicked[is_hidden].mean() / clicked.mean())

    assert lift(1, 2) > lift(8, 9, 10, 11) > 1.2
