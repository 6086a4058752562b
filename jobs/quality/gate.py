"""The quality gate. A day with a critical failure is blocked: it feeds no model, statistic or promotion."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, date, datetime
from typing import Any

from evenfeed.jobs.config.workspace import Workspace, on_snapshot
from evenfeed.jobs.quality import expectations, profile
from evenfeed.lake import steps
from evenfeed.lake.errors import EvenfeedError

log = logging.getLogger(__name__)


class BlockedDayError(EvenfeedError):
    """Trying again cannot help until the day's data or the thresholds change."""


@dataclass(frozen=True)
class Verdict:
    day: date
    failures: list[str]
    warnings: list[str]
    accepted: str | None
    """The reason that an operator gave for letting the failures through."""

    @property
    def passed(self) -> bool:
        return not self.failures or self.accepted is not None

    def require(self) -> None:
        if not self.passed:
            remedy = (
                f"Deliver corrected files, or change the setting, then run `evenfeed check --day {self.day}`. If the "
                "day is sound as it is, add --accept REASON, which also accepts its level for the days that follow."
            )
            raise BlockedDayError("\n".join([f"{self.day} is blocked.", *(f"{one}." for one in self.failures), remedy]))


@on_snapshot
def check(workspace: Workspace, day: date) -> Verdict:
    """Judge a day, and write its rows of `quality`."""
    lake, limits = workspace.lake, workspace.settings.quality
    own, baseline = profile.own_figures(workspace, day), _baseline(workspace, day)
    figures = own | profile.comparisons(own, baseline)
    logs = lake.stamp("impressions", [day])

    def work() -> steps.Result:
        lake.write("quality", expectations.validate(figures, limits), day)
        return {"profile": own, "logs": logs, "baseline": baseline}

    inputs = {"figures": figures, "limits": limits.model_dump(), "logs": logs}
    steps.run(lake, "check", day, work, inputs=inputs, outputs=[("quality", day)])
    found = require_checked(workspace, day)
    for warning in found.warnings:
        log.warning("%s: %s", day, warning)
    return found


def _baseline(workspace: Workspace, day: date) -> list[dict[str, Any]]:
    """The last days before this one that passed, newest first, however long ago they were."""
    lake, length = workspace.lake, workspace.settings.quality.baseline_days
    found: list[dict[str, Any]] = []
    earlier = [one for one in lake.days("quality") if one < day]
    for one in reversed(earlier):
        if ensure(workspace, one).passed and (checked := steps.result(lake, "check", one)):
            accepted = [row["expectation"] for row in _failed(workspace, one, "critical")]
            found.append({"profile": checked["profile"], "accepted": accepted})
        if len(found) == length:
            return found
    # `prune` may have removed the good days, whose figures the oldest check that is left still holds.
    oldest = steps.result(lake, "check", earlier[0] if earlier else day) or {}
    return [*found, *oldest.get("baseline", [])][:length]


@on_snapshot
def verdict(workspace: Workspace, day: date) -> Verdict | None:
    """The gate's word on the day's logs as they stand. None if it has not seen them."""
    checked = steps.result(workspace.lake, "check", day)
    if not checked or checked["logs"] != workspace.lake.stamp("impressions", [day]):
        return None
    unreadable = profile.unreadable_files(workspace, day)
    if len(unreadable) != checked["profile"].get("unreadable_files", 0):
        return None

    def describe(row: dict[str, Any]) -> str:
        files = f" ({', '.join(unreadable)})" if row["expectation"] == "unreadable_files" else ""
        return expectations.describe(row, checked["profile"]) + files

    failures, warnings = _failed(workspace, day, "critical"), _failed(workspace, day, "warning")
    failed = {row["expectation"] for row in failures}
    acceptances = workspace.lake.read("acceptances", [day]).to_pylist() if failed else []
    accepted = next((row["reason"] for row in reversed(acceptances) if failed <= set(row["expectations"])), None)
    return Verdict(day, [*map(describe, failures)], [*map(describe, warnings)], accepted)


def ensure(workspace: Workspace, day: date) -> Verdict:
    """The verdict, after a check if the gate has not seen the day's logs as they stand."""
    return verdict(workspace, day) or check(workspace, day)


def accept(workspace: Workspace, day: date, reason: str, by: str) -> Verdict:
    """Let a blocked day through, on record, and judge the blocked days after it by its level.

    An expectation that fails only later blocks the day again.
    """
    if not reason.strip():
        raise EvenfeedError("Give a reason for accepting the day.")
    lake = workspace.lake
    if not check(workspace, day).passed:
        failed = [row["expectation"] for row in _failed(workspace, day, "critical")]
        row = {"expectations": failed, "reason": reason.strip(), "accepted_by": by, "accepted_at": datetime.now(UTC)}
        lake.update("acceptances", lambda rows: [*rows, row], day)
        for later in lake.days("quality"):
            if later > day and not ensure(workspace, later).passed:
                check(workspace, later)
    return require_checked(workspace, day)


def _failed(workspace: Workspace, day: date, severity: str) -> list[dict[str, Any]]:
    rows = workspace.lake.read("quality", [day]).to_pylist()
    return [row for row in rows if not row["passed"] and row["severity"] == severity]


def require_checked(workspace: Workspace, day: date) -> Verdict:
    found = verdict(workspace, day)
    if found is None:
        raise EvenfeedError(f"The logs of {day} have not been checked. Run `evenfeed check --day {day}`.")
    return found


@on_snapshot
def passed_days(workspace: Workspace, days: Iterable[date]) -> list[date]:
    """Those of the days that may feed models and statistics. Logs that arrived since a check are checked now."""
    checked = set(workspace.lake.days("quality"))
    return [day for day in days if day in checked and ensure(workspace, day).passed]
