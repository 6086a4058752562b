"""When a day closes, which files a night reads, and which night a run means."""

import os
from datetime import UTC, date, datetime, timedelta

import pytest
from support import reopen

from evenfeed.jobs.ingest import landing
from evenfeed.jobs.schedule import calendar

DAY = date(2025, 3, 3)
MIDNIGHT = datetime(2025, 3, 4, tzinfo=UTC)


def at(minutes):
    return MIDNIGHT + timedelta(minutes=minutes)


def land(workspace, name, modified):
    path = workspace.landing / name
    path.parent.mkdir(exist_ok=True)
    path.write_text("x")
    os.utime(path, (modified.timestamp(),) * 2)
    return path


@pytest.mark.parametrize("marker", [f"{DAY}/_SUCCESS", f"{DAY}.done"])
def test_a_marker_closes_the_day_at_once(workspace, marker):
    land(workspace, f"{DAY}/behaviors.tsv", at(10))
    assert not landing.is_closed(workspace, DAY, MIDNIGHT, at(10))
    land(workspace, marker, at(10))
    assert landing.is_closed(workspace, DAY, MIDNIGHT, at(10))


def test_with_no_marker_the_day_closes_at_its_local_deadline(workspace):
    paris = reopen(workspace, "timezone=Europe/Paris")
    assert [landing.is_closed(paris, DAY, MIDNIGHT, at(minutes)) for minutes in (119, 120)] == [False, True]


def test_a_file_that_keeps_growing_is_waited_for_and_then_left_alone(workspace):
    whole = land(workspace, f"{DAY}/news.tsv", at(0))
    for minutes, closed in [(181, False), (196, True)]:
        land(workspace, f"{DAY}/behaviors.tsv", at(minutes))
        assert landing.is_closed(workspace, DAY, MIDNIGHT, at(minutes)) == closed
        assert [one.path for one in landing.unread(workspace, DAY, at(minutes))] == [whole]


@pytest.mark.parametrize(
    ("dated", "started"),
    [
        pytest.param(at(-24 * 60), MIDNIGHT, id="scheduled"),
        pytest.param(at(-24 * 60), at(90 * 24 * 60), id="backfilled or cleared much later"),
        pytest.param(at(600), at(600), id="manual, dated now"),
        pytest.param(None, at(600), id="manual, with no date"),
    ],
)
def test_each_kind_of_run_picks_its_night(workspace, dated, started):
    assert calendar.night_of(workspace, dated, started) == DAY


def test_a_night_is_a_day_of_the_workspace_zone(workspace):
    tokyo = reopen(workspace, "timezone=Asia/Tokyo")
    assert calendar.night_of(tokyo, at(-33 * 60), at(-9 * 60)) == DAY
