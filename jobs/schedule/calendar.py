"""The calendar of an unattended site: which night a run means, and whether the lists are fresh."""

import logging
import statistics
from datetime import date, datetime, time
from zoneinfo import ZoneInfo

from evenfeed.jobs.config.workspace import ONE_DAY, Workspace, window
from evenfeed.jobs.data import logs
from evenfeed.jobs.data.published import current_night, is_published
from evenfeed.jobs.ingest import landing
from evenfeed.jobs.publishing import export
from evenfeed.jobs.quality import gate
from evenfeed.jobs.ranking import pool
from evenfeed.lake.errors import EvenfeedError
from evenfeed.lake.store import Lake

log = logging.getLogger(__name__)

_STRAY_SHARE, _COMPARED_DAYS = 0.01, 8


def night_of(workspace: Workspace, logical_date: datetime | None, run_after: datetime) -> date:
    """The day of the run's logical date, which for a scheduled or backfilled run is when its interval starts.

    A run that is dated now, or not at all, means yesterday. In a workspace of old logs it means their last day.
    """
    yesterday = workspace.day_of(run_after) - ONE_DAY
    if dated := dated_night(workspace, logical_date, run_after):
        return dated
    if is_live(workspace, yesterday, run_after):
        return yesterday
    return max((day for day in _delivered_days(workspace, run_after) if day <= yesterday), default=yesterday)


def dated_night(workspace: Workspace, logical_date: datetime | None, run_after: datetime) -> date | None:
    """The day that a run is dated. None if it is dated now, as Airflow's form does by default, or not at all."""
    dated = logical_date and logical_date.astimezone(ZoneInfo(workspace.settings.timezone))
    return dated.date() if dated and (dated.date() < workspace.day_of(run_after) or dated.time() == time()) else None


def latest_night(workspace: Workspace, now: datetime) -> date | None:
    """The night of the current lists, or a later one that has ended and that the gate has judged."""
    judged = [day for day in workspace.lake.days("quality") if day < workspace.day_of(now)]
    return max(filter(None, [current_night(workspace), *judged]), default=None)


def logged_days(lake: Lake) -> list[date]:
    """List the days with logs, less any at the end that hold only a few stray lines, as from just after midnight."""
    days = logs.days(lake)
    while len(days) > 1 and _ends_in_strays(lake, days[-_COMPARED_DAYS:]):
        log.info("%s has only a few stray lines so far, so it starts no night", days.pop())
    return days


def _ends_in_strays(lake: Lake, days: list[date]) -> bool:
    sizes = [logs.count_impressions(lake, day) for day in days]
    if not sizes[-1]:
        sizes = [max(size, logs.count_views(lake, day)) for size, day in zip(sizes, days, strict=True)]
    return sizes[-1] <= _STRAY_SHARE * statistics.median_low(sizes[:-1])


def _delivered_days(workspace: Workspace, now: datetime) -> set[date]:
    return {*logged_days(workspace.lake), *(one.day for one in landing.arrivals(workspace, now) if one.day)}


def is_live(workspace: Workspace, day: date, now: datetime) -> bool:
    """Whether a site expects lists from that night. An empty workspace does not, nor one of last year's logs.

    Once lists have been published in their own time it always does, however long the logs stay away. A night
    with no logs is never run ahead of its turn, since its lists would hold the export against the real ones.
    """
    span, today = workspace.settings.lists.active_days, workspace.day_of(now)
    delivered = _delivered_days(workspace, now)
    if day >= today:
        return day == today and day in delivered
    if current := export.current(workspace):
        listed, published = date.fromisoformat(current["day"]), datetime.fromisoformat(current["published_at"])
        if published.date() - listed <= span * ONE_DAY and listed - ONE_DAY <= day:
            return True
    if delivered.isdisjoint(window(day, span)):
        return False
    return day == today - ONE_DAY or day <= max(*delivered, current_night(workspace) or date.min) + ONE_DAY


def night_for_command(workspace: Workspace, day: date | None, now: datetime) -> date:
    """Choose the day that a step's command means: the one named, or else the last with logs that has ended."""
    logged = logged_days(workspace.lake)
    if not logged:
        raise EvenfeedError(f"{workspace.home} has no logs yet. Run `evenfeed ingest PATH`.")
    day = day or max((one for one in logged if one < workspace.day_of(now)), default=logged[0])
    if day not in logged and not is_published(workspace, day):
        if landing.never_read(workspace, day, now):
            raise EvenfeedError(f"The files of {day} in {workspace.landing} have not been read. Run `evenfeed run`.")
        if day not in logs.days(workspace.lake) and not is_live(workspace, day, now):
            raise EvenfeedError(
                f"There are no logs for or just before {day}. They run from {logged[0]} to {logged[-1]}."
            )
    return day


def due_night(workspace: Workspace, now: datetime) -> date:
    """The last night whose lists should be out by now, given an hour after their deadline to be written."""
    yesterday = workspace.day_of(now) - ONE_DAY
    deadline = landing.morning_after(workspace, yesterday, workspace.settings.airflow.lists_deadline_hour)
    return yesterday if (now - deadline).total_seconds() >= 3600 else yesterday - ONE_DAY


def require_fresh(workspace: Workspace, night: date) -> date:
    """The day that the current lists are for. Raises if they are older than that night's, or come from old logs."""
    current = export.current(workspace)
    if current is None:
        raise EvenfeedError(
            f"The lists are stale: {workspace.export / export.MANIFEST} is missing or damaged. If a night has run, "
            "`evenfeed score` writes it again."
        )
    listed = date.fromisoformat(current["day"])
    if listed <= night:
        raise EvenfeedError(f"The lists are stale: they are for {listed}, and those for {night + ONE_DAY} are due.")
    span = workspace.settings.airflow.stale_days
    if not gate.passed_days(workspace.lake, window(listed - ONE_DAY, span)):
        raise EvenfeedError(
            f"The lists are stale: in the {span} days before {listed}, no day's logs arrived and passed the gate."
        )
    if stale := pool.staleness(workspace, listed - ONE_DAY):
        raise EvenfeedError(f"The lists are stale: {stale}.")
    return listed
