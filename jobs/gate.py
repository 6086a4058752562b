"""The quality gate. A day with a critical failure is blocked: it feeds no model, statistic or promotion."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, date, datetime
from typing import Any

from evenfeed.jobs import expectations, profile
from evenfeed.jobs.workspace import ONE_DAY, Workspace, window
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
            raise BlockedDayError(
                f"{self.day} is blocked: {'; '.join(self.failures)}. Deliver corrected files, or change the "
                f"threshold under [quality], then run `evenfeed check --day {self.day}`. If the day is sound as "
                "it is, add --accept REASON."
            )


def check(workspace: Workspace, day: date) -> Verdict:
    """Judge a day, and write its rows of `quality`."""
    lake, limits = workspace.lake, workspace.settings.quality
    own = profile.own_figures(workspace, day)
    baseline = passed_days(workspace, window(day - ONE_DAY, limits.baseline_days))
    earlier = [checked["profile"] for before in baseline if (checked := steps.result(lake, "check", before))]
    figures = own | profile.comparisons(own, earlier)
    logs = lake.stamp("impressions", [day])

    def work() -> steps.Result:
        lake.write("quality", expectations.validate(figures, limits), day)
        return {"profile": own, "logs": logs}

    inputs = {"figures": figures, "limits": limits.model_dump(), "logs": logs}
    steps.run(lake, "check", day, work, inputs=inputs, outputs=[("quality", day)])
    found = require_checked(workspace, day)
    for warning in found.warnings:
        log.warning("%s: %s", day, warning)
    return found


def verdict(workspace: Workspace, day: date) -> Verdict | None:
    """The gate's word on the day's logs as they stand. None if it has not seen them."""
    checked = steps.result(workspace.lake, "check", day)
    if not checked or checked["logs"] != workspace.lake.stamp("impressions", [day]):
        return None
    failures, warnings = _failed(workspace, day, "critical"), _failed(workspace, day, "warning")
    failed = {row["expectation"] for row in failures}
    acceptances = workspace.lake.read("acceptances", [day]).to_pylist() if failed else []
    accepted = next((row["reason"] for row in reversed(acceptances) if failed <= set(row["expectations"])), None)
    return Verdict(day, [*map(expectations.describe, failures)], [*map(expectations.describe, warnings)], accepted)


def ensure(workspace: Workspace, day: date) -> Verdict:
    """The verdict, after a check if the gate has not seen the day's logs as they stand."""
    return verdict(workspace, day) or check(workspace, day)


def accept(workspace: Workspace, day: date, reason: str, by: str) -> Verdict:
    """Let a blocked day through, on record. An expectation that fails only later blocks it again."""
    if not reason.strip():
        raise EvenfeedError("Give a reason for accepting the day.")
    lake = workspace.lake
    if not check(workspace, day).passed:
        failed = [row["expectation"] for row in _failed(workspace, day, "critical")]
        row = {"expectations": failed, "reason": reason.strip(), "accepted_by": by, "accepted_at": datetime.now(UTC)}
        with lake.lock(f"acceptances-{day}"):
            lake.write("acceptances", [*lake.read("acceptances", [day]).to_pylist(), row], day)
    return require_checked(workspace, day)


def _failed(workspace: Workspace, day: date, severity: str) -> list[dict[str, Any]]:
    rows = workspace.lake.read("quality", [day]).to_pylist()
    return [row for row in rows if not row["passed"] and row["severity"] == severity]


def require_checked(workspace: Workspace, day: date) -> Verdict:
    found = verdict(workspace, day)
    if found is None:
        raise EvenfeedError(f"The logs of {day} have not been checked. Run `evenfeed check --day {day}`.")
    return found


def passed_days(workspace: Workspace, days: Iterable[date]) -> list[date]:
    """Those of the days that may feed models and statistics. Logs that arrived since a check are checked now."""
    checked = set(workspace.lake.days("quality"))
    return [day for day in days if day in checked and ensure(workspace, day).passed]
