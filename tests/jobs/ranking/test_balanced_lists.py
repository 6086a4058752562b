"""What balancing does to the published lists of a simulated site, by the tones that its readers respond to."""

import numpy as np
import pytest
from support import DAYS, FLAGS, cli, rows

from evenfeed.jobs.config.workspace import Workspace
from evenfeed.jobs.simulate import true_tone
from evenfeed.models.config import DARK, NEUTRAL

# A row for each place that an article rose to in a published list.
LIFTS = """
    FROM recommendations AS lists
    JOIN readers ON readers.user_id = lists.user_id AND readers.day = lists.day - 1
    JOIN tones USING (news_id) JOIN (SELECT news_id, title FROM articles) USING (news_id)
    WHERE rank < rank_before
"""


@pytest.fixture(scope="module")
def lifts(site):
    found = rows(site, f"SELECT title, mood, tone, grim, len(history) {LIFTS}")
    assert len(found) > 100
    return dict(zip(("title", "mood", "tone", "grim", "clicks"), map(np.array, zip(*found, strict=True)), strict=True))


def dark_share(site, source):
    return np.mean([true_tone(title) <= DARK for (title,) in rows(site, f"SELECT title {source}")])


def test_lifted_headlines_are_seldom_truly_dark(site):
    """This site has no encoder, and words alone cannot tell bad news that is plainly put."""
    assert dark_share(site, LIFTS) < 0.2 < 0.35 < dark_share(site, "FROM articles")


@pytest.mark.slow
def test_with_the_default_models_at_most_a_tenth_are_dark_even_on_a_large_budget(tmp_path, logs, spark):
    settings = ["--set", "balance.budget=0.2", "--set", 'train.models=["sentirec"]']
    assert cli("run", logs, "--until", DAYS[1], "--home", tmp_path / "site", *settings).code == 0
    assert dark_share(Workspace.open(tmp_path / "site"), LIFTS) <= 0.1


def test_no_grim_story_rises(site, lifts):
    assert rows(site, "SELECT count(*) > 10 FROM pool JOIN tones USING (news_id) WHERE grim") == [(True,)]
    assert not lifts["grim"].any()
    assert not [title for title in lifts["title"] if " dies " in title or " passes away" in title]


def test_dark_readers_get_bright_stories_and_cheerful_ones_neutral(lifts):
    assert lifts["tone"][lifts["mood"] < 0].min() > 0
    assert np.abs(lifts["tone"][lifts["mood"] > 0]).max() <= NEUTRAL


def test_a_reader_with_under_five_clicks_is_left_alone(site, lifts):
    assert rows(site, "SELECT DISTINCT mood FROM readers WHERE len(history) BETWEEN 1 AND 4") == [(0,)]
    assert lifts["clicks"].min() >= 5


def test_the_lists_mean_loss_is_within_the_budget(site):
    served = "ranker = 'served' AND segment = 'all' AND metric = 'relevance_loss'"
    losses = [value for (value,) in rows(site, f"SELECT value FROM list_metrics WHERE {served}")]
    assert 0 < max(losses) <= site.settings.balance.budget


def test_every_article_that_a_night_used_is_in_tones_once(site):
    used = "SELECT news_id FROM pool UNION SELECT unnest(history) FROM readers UNION SELECT news_id FROM backtest"
    known = {*rows(site, "SELECT news_id FROM articles")}
    toned = rows(site, "SELECT news_id FROM tones WHERE tone IS NOT NULL")
    assert len({*toned}) == len(toned)
    assert {*toned} >= {*rows(site, used)} & known != set()


def test_a_correction_holds_from_the_next_publication(copy):
    counts = f"SELECT news_id, count(*) {LIFTS} AND lists.day = $day GROUP BY ALL ORDER BY 2 DESC, 1"
    (news_id, _), *_ = before = rows(copy, counts, day=DAYS[3])
    assert cli("tone", news_id, "-0.8", "--home", copy.home).code == 0
    assert rows(copy, counts, day=DAYS[3]) == before
    assert cli("score", "--home", copy.home, *FLAGS).code == 0
    after = dict(rows(copy, counts, day=DAYS[3]))
    assert after and news_id not in after
    assert rows(copy, "SELECT tone, tone_source FROM tones WHERE news_id = $id", id=news_id) == [(-0.8, "editor")]
