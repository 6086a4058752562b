"""The live site's rules and planted behaviour, checked from its logs."""

import csv
from collections import Counter
from copy import deepcopy
from dataclasses import replace
from datetime import timedelta

import numpy as np
import pyarrow as pa
import pytest

from evenfeed.jobs.simulate.live import LiveSite, SiteConfig, Tally, editors, most_read, perfect_knowledge, write_period

HOUR, DAY = timedelta(hours=1), timedelta(days=1)
SMALL = SiteConfig(readers=100, pages_a_day=600, elsewhere_a_day=200, days=2)


def run(config=SMALL, make_ranker=editors):
    site = LiveSite(config)
    return site.advance(site.now + config.days * DAY, make_ranker(site))


def pairs(rows):
    return [(row["user_id"], row["news_id"]) for row in rows]


def with_passes(period):
    """Each event, with how often its reader had passed its article over."""
    passes = Counter()
    for event in period.events.to_pylist():
        yield event | {"passes": passes[event["user_id"], event["news_id"]]}
        passes[event["user_id"], event["news_id"]] += 1


@pytest.fixture(scope="module")
def period():
    return run()


def test_the_logs_have_the_sizes_asked_for_and_match_the_tally(period):
    events = list(with_passes(period))
    assert Counter(event["position"] for event in events) == dict.fromkeys(range(1, 11), 1200)
    assert len({event["user_id"] for event in events}) == 100
    assert sum(time >= period.start for time in period.articles["published_at"].to_pylist()) == 120
    clicks, tired = sum(event["clicked"] for event in events), sum(event["passes"] >= 2 for event in events)
    assert period.tally == Tally(pages=1200, clicks=clicks, places=12_000, passed_over_twice=tired, ran_out=0)
    assert len(period.views) == clicks + 400


def test_each_click_is_viewed_seconds_later_and_nothing_read_or_unpublished_is_shown(period):
    views = period.views.to_pylist()
    viewed = dict(zip(pairs(views), (view["time"] for view in views), strict=True))
    assert len(viewed) == len(views)
    published = {article["news_id"]: article["published_at"] for article in period.articles.to_pylist()}
    for event in period.events.to_pylist():
        assert published[event["news_id"]] < event["time"]
        wait = (viewed.get((event["user_id"], event["news_id"]), period.end) - event["time"]).total_seconds()
        assert 2 <= wait < 10 if event["clicked"] else wait >= 0


def test_cutting_a_run_into_periods_changes_nothing(period):
    site = LiveSite(SMALL)
    first_click = next(event["time"] for event in period.events.to_pylist() if event["clicked"])
    ends = [first_click + timedelta(seconds=1), period.start + 31 * HOUR, period.end]
    parts = [site.advance(end, editors(site)) for end in ends]
    for name in ("events", "views", "articles"):
        assert pa.concat_tables(getattr(part, name) for part in parts) == getattr(period, name)
    assert all(part.start <= time < part.end for part in parts for time in part.views["time"].to_pylist())


def test_the_seed_and_not_the_ranker_decides_articles_and_visits(period):
    other, visits = run(make_ranker=most_read), ["impression_id", "user_id", "time"]
    assert other.articles == period.articles != run(replace(SMALL, seed=1)).articles
    assert other.events.select(visits) == period.events.select(visits)
    assert other.events["news_id"] != period.events["news_id"]


def test_a_page_drops_what_was_read_and_fills_from_the_rest_until_it_runs_out():
    site = LiveSite(replace(SMALL, readers=1, elsewhere_a_day=0, position_only=True, places=3))
    listed = site.advance(site.now + timedelta(seconds=1), lambda *_: []).articles["news_id"].to_pylist()[:5]
    day = site.advance(site.now + DAY, lambda *_: [listed[0], *listed])
    pages, left, full = {}, listed, 0
    for event in day.events.to_pylist():
        pages.setdefault(event["impression_id"], []).append(event)
    for page in pages.values():
        assert [event["news_id"] for event in page] == left[:3]
        full += len(page) == 3
        left = [news for news in left if news not in {event["news_id"] for event in page if event["clicked"]}]
    assert not left
    assert 0 < day.tally.ran_out == day.tally.pages - full


def test_clicks_can_depend_on_position_alone():
    config = replace(SMALL, position_only=True, position_power=1, pages_a_day=1500, places=4)
    one, other = (run(config, ranker).events for ranker in (editors, most_read))
    assert one["clicked"] == other["clicked"]
    rates = one["clicked"].to_numpy().reshape(-1, 4).mean(axis=0)
    assert rates * [1, 2, 3, 4] == pytest.approx(0.12, rel=0.25)


def test_appeal_halves_with_age_and_falls_with_each_pass():
    readers = LiveSite(replace(SMALL, half_life_hours=5, fatigue=0.25)).behaviour
    articles = readers.unread(0, 0)[-3:]
    fresh = readers.attraction(0, articles, 0)
    assert readers.attraction(0, articles, 5 * 3600) == pytest.approx(fresh / 2)
    for shown in (articles[:2], articles[:1]):
        assert not readers.see_page(0, shown, 0, luck=np.ones(10)).any()
    assert readers.attraction(0, articles, 0) == pytest.approx(fresh * [0.75**2, 0.75, 1])


def test_most_read_counts_views_with_a_half_life_of_an_hour():
    site = LiveSite(replace(SMALL, elsewhere_a_day=2000))
    views = site.advance(site.now + 9 * HOUR, lambda *_: []).views.to_pylist()
    user_id, counts = views[-1]["user_id"], Counter()
    for view in views:
        if (user_id, view["news_id"]) not in pairs(views):
            counts[view["news_id"]] += 0.5 ** ((site.now - view["time"]) / HOUR)
    assert most_read(site)(user_id, site.now) == [news for news, _ in counts.most_common(10)]


def test_by_default_knowing_the_readers_is_worth_over_twice_most_reads_clicks():
    warm = LiveSite(SiteConfig(days=3))
    warm.advance(warm.now + 2 * DAY, editors(warm))
    popular, perfect = (
        site.advance(site.now + DAY, ranker(site)).tally
        for site, ranker in [(deepcopy(warm), most_read), (warm, perfect_knowledge)]
    )
    assert 0.3 < popular.clicks / popular.pages < 0.6
    assert 2 < perfect.clicks / popular.clicks < 2.6


def test_files_are_named_for_their_period_and_an_empty_table_has_none(period, tmp_path):
    eight = replace(period, start=period.start + 8 * HOUR)
    headers = {}
    for path in write_period(eight, tmp_path):
        headers[path.name], *rows = csv.reader(path.read_text(encoding="utf-8").splitlines())
        assert len(rows) == len(getattr(period, path.name.split("-")[0]))
    assert headers == {
        "articles-2025-06-02T08.csv": ["news_id", "title", "category", "subcategory", "url", "published_at"],
        "events-2025-06-02T08.csv": ["impression_id", "user_id", "time", "news_id", "position", "clicked"],
        "views-2025-06-02T08.csv": ["user_id", "time", "news_id"],
    }
    quiet = replace(eight, start=eight.start + HOUR / 2, events=period.events[:0], articles=period.articles[:0])
    assert write_period(quiet, tmp_path) == [tmp_path / "views-2025-06-02T08-30.csv"]


@pytest.mark.parametrize("wrong", [{"readers": 0}, {"readers": 1201}, {"half_life_hours": 0}, {"fatigue": 1.5}])
def test_impossible_settings_are_refused(wrong):
    with pytest.raises(ValueError, match=f"{next(iter(wrong))} must be"):
        replace(SMALL, **wrong)


def test_impossible_times_and_lists_are_refused():
    site = LiveSite(SMALL)
    for until in (site.now, site.now + 3 * DAY):
        with pytest.raises(ValueError, match="until must be"):
            site.advance(until, editors(site))
    with pytest.raises(ValueError, match="not published"):
        site.advance(site.now + DAY, lambda *_: site.plan.catalogue.ids[-1:])
