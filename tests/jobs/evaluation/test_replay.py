"""Replaying the lists: what they may know, and what counts as demand."""

import shutil
from collections import Counter, defaultdict
from dataclasses import replace
from datetime import UTC, datetime, time, timedelta
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
from support import DAYS, SMALL, rows, write

from evenfeed.jobs.config.workspace import Workspace
from evenfeed.jobs.data import offers
from evenfeed.jobs.evaluation.backtest import backtest
from evenfeed.jobs.evaluation.replay import Replay
from evenfeed.jobs.ingest.job import ingest
from evenfeed.jobs.ranking.policy import Policy

NOON, HOUR = datetime.combine(DAYS[2], time(12), UTC), timedelta(hours=1)
NEXT_NOON = NOON + 24 * HOUR
LISTS = "SELECT ranker, user_id, time, items FROM list_backtest WHERE day = $day"
# Readers who came before the last day, but not on it.
ABSENT = "SELECT user_id FROM impressions GROUP BY 1 HAVING max(day) < $day ORDER BY 1 LIMIT 60"
LEAST_READ = "SELECT news_id FROM pool WHERE day = $night ORDER BY fallback_rank DESC LIMIT 3"


@pytest.fixture(scope="module")
def later(site, tmp_path_factory):
    """The site, with a rush on four articles from noon of its last day, and its own lists shown on the day after."""
    folder = tmp_path_factory.mktemp("later")
    copy = Workspace.open(shutil.copytree(site.home, folder / "site"), SMALL)
    absent = [user for (user,) in rows(site, ABSENT, day=DAYS[2])]
    viewed, late, unnamed = (one for (one,) in rows(site, LEAST_READ, night=DAYS[1]))
    shown, clicks, views = [], [], [(user, NOON, viewed) for user in absent]
    for at, user in enumerate(absent):
        shown += [(f"a{at}", user, NOON - HOUR / 60, late, 1), (f"b{at}", "", NOON - HOUR / 60, unnamed, 1)]
        clicks += [(f"a{at}", user, NOON, late), (f"b{at}", "", NOON + HOUR / 60, unnamed)]
        shown.append((f"c{at}", user, NOON, "breaking", 1))
        clicks.append((f"c{at}", user, NOON + HOUR / 60, "breaking"))
    rush = [(user or key, moment, one) for key, user, moment, one in clicks] + views

    listed = "SELECT user_id, list(news_id ORDER BY rank) FROM recommendations WHERE day = $day GROUP BY 1 ORDER BY 1"
    own = rows(site, listed, day=DAYS[3])[:40]
    for user, items in own:
        for hours in (3, 2, 1, -0.5):
            shown += [(f"d{hours}", user, NEXT_NOON - hours * HOUR, one, at + 1) for at, one in enumerate(items)]
        clicks += [("d1", user, NEXT_NOON - HOUR, items[-1]), ("d-0.5", user, NEXT_NOON + HOUR / 2, items[-2])]
        views += [(user, NEXT_NOON - 0.99 * HOUR, items[-1]), (user, NEXT_NOON - HOUR, "elsewhere")]
    for name, header, lines in [
        ("impressions", "impression_id,user_id,time,news_id,position", shown),
        ("clicks", "impression_id,user_id,time,news_id", clicks),
        ("views", "user_id,time,news_id", views),
        ("articles", "news_id,title", [("breaking", "The bridge is open"), ("elsewhere", "The ferry is back")]),
    ]:
        write(folder / f"in/{name}.csv", [header, *(",".join(map(str, line)) for line in lines)])
    assert not any(one.rejected for one in ingest(copy, [folder / "in"]))
    assert backtest(copy, DAYS[2]).passed
    assert offers.attribute(copy, DAYS[3]) == 4 * len(own)
    return SimpleNamespace(site=copy, rush=rush, own=dict(own))


def test_no_list_knows_of_anything_from_its_moment_on(site, later):
    before, after = ({row[:3]: row[3] for row in rows(one, LISTS, day=DAYS[2])} for one in (site, later.site))
    changed = [key for key in before if before[key] != after[key]]
    assert sum(key[0] == "refreshed" and NOON <= key[2] < NOON + HOUR for key in before) > 20
    assert min(moment for *_, moment in changed) >= NOON + HOUR
    assert {ranker for ranker, *_ in changed} == {"refreshed", "most_read"}
    assert any("breaking" in after[key] for key in changed if key[0] == "refreshed")


def test_most_read_is_the_reads_at_a_half_life_of_an_hour_less_the_readers_own(site, later):
    lines = rows(site, "SELECT time, user_id, history, coalesce(clicks, []) FROM impressions ORDER BY time")
    reads = sorted(
        [(moment, user, one) for moment, user, _, clicks in lines for one in clicks]
        + [(moment, user, one) for user, moment, one in later.rush]
    )
    first = {(user, one): moment for moment, user, one in reversed(reads)}
    titled = {one for (one,) in rows(later.site, "SELECT news_id FROM articles WHERE title <> ''")}
    found = [row[1:] for row in rows(later.site, LISTS, day=DAYS[2]) if row[0] == "most_read"]
    visits = [(user, moment) for moment, user, _, clicks in lines if clicks and moment.date() == DAYS[2]]
    assert len(found) == len(visits) + len(later.rush) and {*visits} <= {row[:2] for row in found}
    for hour in {moment.replace(minute=0, second=0) for _, moment, _ in found}:
        counts, read = Counter(), defaultdict(set)
        for (user, one), moment in first.items():
            if moment < hour and one in titled:
                counts[one] += 0.5 ** ((hour - moment) / HOUR)
                read[user].add(one)
        carried = {
            user: history for moment, user, history, clicks in lines[::-1] if clicks and hour <= moment < hour + HOUR
        }
        for user, _, items in (row for row in found if hour <= row[1] < hour + HOUR):
            unread = counts.keys() - read[user] - {*carried.get(user, ())}
            assert {*items} <= unread
            assert [counts[one] for one in items] == pytest.approx(sorted(map(counts.get, unread))[::-1][:10])


def test_clicks_on_our_own_lists_and_the_views_that_follow_are_no_demand(site, later):
    ids = pa.array(["elsewhere", *sorted({items[-1] for items in later.own.values()})])
    before, after = (Policy.as_of(one, NEXT_NOON, None).current for one in (site, later.site))

    def gained(counts):
        return getattr(after.demand, counts)[after.entries(ids)] - getattr(before.demand, counts)[before.entries(ids)]

    clicks = Counter(items[-1] for items in later.own.values())
    rushed = np.isin(ids.to_pylist(), [one for *_, one in later.rush])
    assert gained("most_read") == pytest.approx([20, *(clicks[one] / 2 for one in sorted(clicks))], abs=0.01)
    assert gained("lately")[0] > 20
    assert gained("lately")[1:][~rushed[1:]] == pytest.approx(0, abs=0.05)


def test_what_a_reader_keeps_passing_over_sinks(later):
    workspace = Workspace.open(later.site.home, [*SMALL, "lists.exploration=0"])
    replay = Replay.of(workspace, DAYS[3], after=NEXT_NOON)
    (period,) = replay.periods(replay.policy_of(workspace, workspace.registry.champion(DAYS[2])))
    visits = period.visits.select(["user_id", "passed"]).to_pylist()
    assert all(Counter(one["passed"]) >= Counter(3 * later.own[one["user_id"]]) for one in visits)
    none = pa.nulls(len(visits), period.visits["passed"].type)
    unseen = replace(period, visits=period.visits.drop_columns("passed").append_column("passed", none))

    def repeats(lists):
        pairs = zip(visits, lists.to_pylist(), strict=True)
        return sum(len({*items} & {*later.own[one["user_id"]]}) for one, items in pairs)

    assert repeats(period.refreshed()) < 0.8 * repeats(unseen.refreshed())
