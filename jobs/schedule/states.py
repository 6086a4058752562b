"""Whether a night should retrain, and the record of what had become of its retraining when its lists went out."""

from datetime import date
from typing import Literal

from evenfeed.jobs.config.workspace import Workspace
from evenfeed.jobs.quality import gate
from evenfeed.lake import steps

Outcome = Literal["finished", "blocked", "failed", "late", "no logs"]


def is_due(workspace: Workspace, day: date) -> bool:
    """A day that passed and has samples is trained on once, and not after a later night has been."""
    verdict = gate.verdict(workspace, day)
    ready = verdict is not None and verdict.passed and steps.result(workspace.lake, "samples", day) is not None
    return ready and not any(night >= day for night in workspace.lake.days("promotions"))


def newest_due(workspace: Workspace, since: date, until: date = date.max) -> date | None:
    days = reversed(workspace.lake.days("samples"))
    return next((day for day in days if since <= day <= until and is_due(workspace, day)), None)


def recorded(workspace: Workspace, day: date) -> Outcome | None:
    return (steps.result(workspace.lake, "retraining", day) or {}).get("outcome")


def conclude(workspace: Workspace, day: date, champion: str | None) -> Outcome:
    """Record why the lists that were just published came from this champion."""
    promoted = steps.result(workspace.lake, "promote", day)
    outcome: Outcome
    if not workspace.lake.dataset("impressions", [day]).count_rows():
        outcome = "no logs"
    elif not gate.ensure(workspace, day).passed:
        outcome = "blocked"
    elif promoted and workspace.registry.champion(day) == champion:
        outcome = "finished"
    else:
        outcome = "failed" if recorded(workspace, day) == "failed" else "late"
    record(workspace, day, outcome)
    return outcome


def record(workspace: Workspace, day: date, outcome: Outcome) -> None:
    steps.run(workspace.lake, "retraining", day, lambda: {"outcome": outcome}, inputs={"outcome": outcome})
