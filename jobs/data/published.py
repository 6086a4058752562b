"""Which nights have published their lists, and which night's lists are the current ones."""

from datetime import UTC, date, datetime

from evenfeed.jobs.config.workspace import ONE_DAY, Workspace
from evenfeed.lake import steps


def is_published(workspace: Workspace, night: date) -> bool:
    """Whether the night's lists are out. Those written before its day ended count only until it does."""
    published_at = _published_at(workspace, night)
    return published_at is not None and not published_at < workspace.end_of(night) <= datetime.now(UTC)


def current_night(workspace: Workspace) -> date | None:
    """The newest night with lists. Lists written ahead of the clock give way to those of a night that was due."""
    found = []
    for night in (day - ONE_DAY for day in reversed(workspace.lake.days("recommendations"))):
        if published_at := _published_at(workspace, night):
            due = workspace.day_of(published_at) - ONE_DAY
            found.append((min(night, due), published_at, night))
            if night <= due:
                break
    return max(found)[-1] if found else None


def _published_at(workspace: Workspace, night: date) -> datetime | None:
    return steps.records(workspace.lake, night).get("score", {}).get("finished_at")
