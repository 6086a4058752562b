"""The calendar of an unattended site: which night a run means, and whether the lists are fresh."""

from datetime import date, datetime, time
from zoneinfo import ZoneInfo

from evenfeed.jobs import export, gate, landing
from evenfeed.jobs.workspace import ONE_DAY, Workspace, window
from evenfeed.lake.errors import EvenfeedError


class StaleListsError(EvenfeedError):
    """The site is showing lists that are out of date."""


def local(workspace: Workspace, moment: datetime) -> datetime:
    return moment.astimezone(ZoneInfo(workspace.settings.timezone))


def night_of(workspace: Workspace, logical_date: datetime | None, run_after: datetime) -> date:
    """The day of the run's logical date, which for a scheduled or backfilled run is when its interval starts.

    A run that is dated now, or not at all, means yesterday. In a workspace of old logs it means their last day.
    """
    yesterday = local(workspace, run_after).date() - ONE_DAY
    dated = local(workspace, logical_date) if logical_date else None
    if dated and (dated.date() <= yesterday or dated.time() == time()):
        return dated.date()
    if is_live(workspace, yesterday, run_after):
        return yesterday
    return max((day for day in _delivered_days(workspace, run_after) if day <= yesterday), default=yesterday)


def _delivered_days(workspace: Workspace, now: datetime) -> set[date]:
    return {*workspace.lake.days("impressions"), *(one.day for one in landing.arrivals(workspace, now) if one.day)}


def is_live(workspace: Workspace, day: date, now: datetime) -> bool:
    """Whether a site expects lists from that night. An empty workspace does not, nor one of last year's logs.

    Once lists have been published in their own time it always does, however long the logs stay away.
    """
    span = workspace.settings.lists.active_days
    if current := export.current(workspace):
        listed, published = date.fromisoformat(current["day"]), datetime.fromisoformat(current["published_at"])
        if published.date() - listed <= span * ONE_DAY and listed <= day <= local(workspace, now).date():
            return True
    return not _delivered_days(workspace, now).isdisjoint(window(day, span))


def due_night(workspace: Workspace, now: datetime) -> date:
    """The last night whose lists should be out by now, given an hour after their deadline to be written."""
    yesterday = local(workspace, now).date() - ONE_DAY
    deadline = landing.morning_after(workspace, yesterday, workspace.settings.airflow.lists_deadline_hour)
    return yesterday if (now - deadline).total_seconds() >= 3600 else yesterday - ONE_DAY


def require_fresh(workspace: Workspace, night: date) -> date:
    """The day that the current lists are for. Raises if they are older than that night's, or come from old logs."""
    current = export.current(workspace)
    if current is None:
        raise StaleListsError(f"The lists are stale: none have been published in {workspace.export}.")
    listed = date.fromisoformat(current["day"])
    if listed <= night:
        raise StaleListsError(f"The lists are stale: they are for {listed}, and those for {night + ONE_DAY} are due.")
    span = workspace.settings.airflow.stale_days
    if not gate.passed_days(workspace, window(listed - ONE_DAY, span)):
        raise StaleListsError(
            f"The lists are stale: in the {span} days before {listed}, no day's logs arrived and passed the gate."
        )
    return listed
