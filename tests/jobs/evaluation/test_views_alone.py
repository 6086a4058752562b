"""A site that logs only page views, and days on which there is next to nothing to replay."""

import numpy as np
import pytest
from support import DAYS, SMALL, rows, write

from evenfeed.jobs.config.workspace import ONE_DAY, Workspace
from evenfeed.jobs.evaluation.backtest import backtest
from evenfeed.jobs.ingest.job import ingest
from evenfeed.jobs.publishing.job import score
from evenfeed.jobs.quality import gate
from evenfeed.jobs.schedule.night import retrain

TOPICS, READERS, EACH = ["sports", "travel", "music", "food"], 160, 15
BRIEFLY = ["train.models=lstur-ini", "train.max_clicks=600", "lstur.pretraining_epochs=0", "lists.refresh_minutes=240"]
ANONYMOUS, UNCLICKED, EXPIRED, UNLOGGED = (DAYS[2] + ONE_DAY * number for number in range(4))
RECALL = "SELECT ranker, value FROM metrics WHERE day = $day AND segment = 'all' AND metric = 'list_recall'"


@pytest.fixture(scope="module")
def viewed(tmp_path_factory, spark):
    """Each reader keeps to one topic. The first night has published its lists."""
    folder, rng = tmp_path_factory.mktemp("viewed"), np.random.default_rng(0)
    views = [
        f"U{user},{DAYS[at % 2]} {rng.integers(24):02}:{rng.integers(60):02},{TOPICS[user % 4]}{number}"
        for user in range(READERS)
        for at, number in enumerate(rng.permutation(EACH)[:8])
    ]
    views += [f",{ANONYMOUS} {hour:02}:00,food{hour % 3}" for hour in range(24)] + [f"U0,{EXPIRED} 09:00,food1"]
    write(folder / "in/views.csv", ["user_id,time,news_id", *views])
    shown = [f"1,U0,{UNCLICKED} 09:00,food{number},0" for number in range(3)]
    write(folder / "in/events.csv", ["impression_id,user_id,time,news_id,clicked", *shown])
    news = [f"{one}{n},The {one} story of week {n},{one},{EXPIRED} 01:00" for one in TOPICS for n in range(EACH)]
    write(folder / "in/articles.csv", ["news_id,title,category,expires_at", *news])
    site = Workspace.open_or_create(folder / "site", [*SMALL, *BRIEFLY])
    ingest(site, [folder / "in"])
    assert gate.check(site, DAYS[0]).passed
    retrain(site, DAYS[0])
    score(site, DAYS[0])
    return site


def backtested(site, day):
    """Backtest the day, whatever the gate says of it."""
    if not gate.check(site, day).passed:
        gate.accept(site, day, "so that it is replayed", "test")
    assert backtest(site, day).passed
    return dict(rows(site, RECALL, day=day))


def test_readers_get_lists_of_their_own_topic(viewed):
    assert rows(viewed, "SELECT promoted, list_measure, auc FROM promotions") == [(True, "list_recall", None)]
    listed = rows(viewed, "SELECT user_id, news_id FROM recommendations WHERE model_version <> 'fallback'")
    assert len(listed) == 10 * READERS
    assert np.mean([one.startswith(TOPICS[int(user[1:]) % 4]) for user, one in listed]) > 0.5


def test_each_view_is_replayed_and_recall_is_the_share_in_its_list(viewed):
    recall = backtested(viewed, DAYS[1])
    plain = """
        SELECT ranker, avg(list_contains(items, news_id)::INT)
        FROM (SELECT DISTINCT * FROM list_backtest) JOIN reads USING (day, user_id, time) WHERE day = $day GROUP BY 1
    """
    assert recall == pytest.approx(dict(rows(viewed, plain, day=DAYS[1])))
    assert min(recall["served"], recall["refreshed"]) > 1.5 * recall["most_read"] > 0
    counts = "SELECT DISTINCT count(*) FROM list_backtest WHERE day = $day GROUP BY ranker"
    assert rows(viewed, counts, day=DAYS[1]) == [(4 * READERS,)]


def test_days_with_next_to_nothing_give_only_the_figures_that_they_can(viewed):
    assert backtested(viewed, ANONYMOUS)["most_read"] >= 20 / 24
    assert backtested(viewed, UNCLICKED) == {}
    assert backtested(viewed, EXPIRED) == {"refreshed": 0, "most_read": 0}
    assert backtested(viewed, UNLOGGED) == {}
