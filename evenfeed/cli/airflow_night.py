"""Sending a night through the DAGs by hand, as the demo does with days that the clock has long passed."""

import time
from datetime import UTC, date, datetime
from typing import Any

from evenfeed.cli.airflow_api import Api
from evenfeed.cli.processes import Processes
from evenfeed.jobs.config.workspace import Workspace
from evenfeed.jobs.data.published import is_published
from evenfeed.jobs.data.results import REPORT
from evenfeed.jobs.ingest import landing
from evenfeed.jobs.runtime import progress
from evenfeed.lake.errors import EvenfeedError

# One DAG starts the next within a scheduler loop. After this long with nothing running, nothing more will.
_QUIET_SECONDS = 30
_ACTIVE = ("queued", "running")


def waiting_days(workspace: Workspace) -> list[date]:
    """The days in landing/ whose night has no report yet."""
    days = {one.day for one in landing.arrivals(workspace, datetime.now(UTC)) if one.day}
    return sorted(day for day in days if not _has_report(workspace, day))


def _has_report(workspace: Workspace, day: date) -> bool:
    return REPORT.result(workspace.lake, day) is not None


def send(api: Api, processes: Processes, workspace: Workspace, day: date) -> str:
    """Trigger the night, show its tasks finishing, and return how each DAG's run ended."""
    # A run that an earlier stop cut short goes on now, and this night's may have to wait behind it.
    earlier = {(run["dag_id"], run["dag_run_id"]) for run in api.runs() if run["state"] not in _ACTIVE}
    api.trigger("evenfeed_score" if is_published(workspace, day) else "evenfeed_ingest", day)
    runs: list[dict[str, Any]] = []
    finished: set[str] = set()
    active_at = time.monotonic()

    def is_over() -> bool:
        nonlocal runs, active_at
        runs = [one for one in api.runs() if (one["dag_id"], one["dag_run_id"]) not in earlier]
        runs = [one for one in runs if one["run_type"] != "scheduled"]
        active = [run for run in runs if run["state"] in _ACTIVE]
        for run in active:
            active_at = time.monotonic()
            for name, state in api.tasks(run).items():
                if state == "success" and name not in finished:
                    finished.add(name)
                    progress.advance(bar)
        return not active and (_has_report(workspace, day) or time.monotonic() - active_at > _QUIET_SECONDS)

    with progress.working(f"Night of {day}", total=10 + len(workspace.settings.train.models)) as bar:
        processes.wait_until(is_over, f"the night of {day}")
    if not _has_report(workspace, day):
        failed = [name for run in runs for name, state in api.tasks(run).items() if state == "failed"]
        cause = f"Failed: {', '.join(failed)}" if failed else "A DAG may be paused"
        raise EvenfeedError(f"The night of {day} did not finish. {cause}. See {workspace.home / 'airflow/logs'}.")
    return ", ".join(dict.fromkeys(f"{run['dag_id']} {run['state']}" for run in runs))
