"""The light checks of a refresh. They need no earlier days to compare with, so each hour of logs is judged alone.

An unsound hour fails the first refresh that meets it. Later ones leave it out, for as long as it stays unsound.
"""

import logging
from collections.abc import Sequence
from dataclasses import replace
from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

import pyarrow.dataset as ds

from evenfeed.jobs.config.workspace import ONE_DAY, Workspace
from evenfeed.jobs.quality import expectations
from evenfeed.lake.errors import EvenfeedError
from evenfeed.sql.engine import select

log = logging.getLogger(__name__)

Unsound = dict[datetime, str]
"""By the start of an hour, what is wrong with its logs."""

_HOUR = timedelta(hours=1)
_LOGS = ("impressions", "reads", "events")
# With fewer candidates, reads or lines than this, a share says too little.
_FEWEST = 50
# A file of articles often comes a little after the first clicks on them.
_UNKNOWN_SHARE = 0.5
_MOST_NAMED = 5

# A rejected line may have no time, so a file's share of them counts against each hour that the file has lines of.
_NUMBER = "(epoch_us(time) - epoch_us($midnight)) // 3600000000 AS number"
_FIGURES = f"""
    WITH opened AS (
        SELECT {_NUMBER}, unnest(clicks) AS news_id FROM impressions WHERE line IS NOT NULL
        UNION ALL SELECT {_NUMBER}, news_id FROM reads
        UNION ALL SELECT {_NUMBER}, news_id FROM events WHERE user_id IS NULL AND (kind <> 'shown' OR clicked)
    ), files AS (SELECT {_NUMBER}, delivery FROM impressions UNION SELECT {_NUMBER}, delivery FROM events)
    SELECT {_NUMBER}, 'click_rate' AS expectation, sum(len(clicks)) / sum(len(candidates)) AS observed
    FROM impressions WHERE clicks IS NOT NULL GROUP BY number HAVING sum(len(candidates)) >= {_FEWEST}
    UNION ALL
    SELECT number, 'unknown_clicked_share', avg((news_id NOT IN (SELECT news_id FROM articles))::INT)
    FROM opened GROUP BY number HAVING count(*) >= {_FEWEST}
    UNION ALL
    SELECT number, 'reject_share', sum(rejected - forgotten) / sum(lines - forgotten)
    FROM files JOIN deliveries USING (delivery) GROUP BY number HAVING sum(lines - forgotten) >= {_FEWEST}
    ORDER BY ALL
"""


def unsound_hours(workspace: Workspace, days: Sequence[date], moment: datetime) -> Unsound:
    """Judge the hours of these days, up to the moment."""
    lake, limits, midnight = workspace.lake, workspace.settings.quality, workspace.end_of(days[0] - ONE_DAY)
    logs = {name: lake.dataset(name, days).filter(ds.field("time") < moment) for name in _LOGS}
    tables = {name: lake.dataset(name) for name in ("articles", "deliveries")}
    most = {
        "click_rate": limits.max_click_rate,
        "unknown_clicked_share": max(limits.max_unknown_share, _UNKNOWN_SHARE),
        "reject_share": limits.max_reject_share,
    }
    found: Unsound = {}
    for row in select(_FIGURES, **logs, **tables, midnight=midnight).to_pylist():
        if row["observed"] > (limit := most[row["expectation"]]):
            reason = expectations.describe(row | {"minimum": None, "maximum": limit}, {})
            found.setdefault(midnight + row["number"] * _HOUR, reason)
    return found


def report(workspace: Workspace, days: Sequence[date], unsound: Unsound) -> None:
    """Record the unsound hours of these days. Raise if any of them is new, and warn of those that are not."""
    lake, new = workspace.lake, Unsound()
    for day in days:
        before = {row["time"]: row["reason"] for row in lake.read("unsound_hours", [day]).to_pylist()}
        own = {time: reason for time, reason in unsound.items() if workspace.day_of(time) == day}
        new |= {time: reason for time, reason in own.items() if time not in before}
        if own != before:
            lake.write("unsound_hours", [{"time": time, "reason": reason} for time, reason in own.items()], day)
    zone = ZoneInfo(workspace.settings.timezone)
    named = [f"The hour from {time.astimezone(zone):%Y-%m-%d %H:%M}: {why}." for time, why in (new or unsound).items()]
    if new:
        remedy = (
            "Later refreshes leave out the hours in the table `unsound_hours`, but the night judges the day as a "
            "whole. Deliver corrected files, or take these out with `evenfeed ingest --retract`."
        )
        first = "The new logs failed their checks, so the last lists stay."
        raise EvenfeedError("\n".join([first, *named[:_MOST_NAMED], remedy]))
    for line in named[:_MOST_NAMED]:
        log.warning("%s It is left out.", line)


def sound_before(workspace: Workspace, moment: datetime, unsound: Unsound) -> Workspace:
    """Give the workspace as it would be with no logs of the unsound hours, or from the moment on."""
    time = ds.field("time")
    kept = time < moment
    for start in unsound:
        kept &= (time < start) | (time >= start + _HOUR)
    filters = dict.fromkeys(_LOGS, kept) | {"exposures": ds.field("first_shown_at") < moment}
    return replace(workspace, lake=workspace.lake.narrowed(filters))
