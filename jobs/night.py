"""Whole nights with no scheduler: the same steps that the DAGs call, in order."""

import logging
from collections.abc import Iterator
from datetime import date
from pathlib import Path

from evenfeed.jobs import gate
from evenfeed.jobs.backtest import backtest
from evenfeed.jobs.promote import promote
from evenfeed.jobs.report.job import report
from evenfeed.jobs.samples import build_samples
from evenfeed.jobs.score import score
from evenfeed.jobs.train import train
from evenfeed.jobs.workspace import ONE_DAY, Workspace, window
from evenfeed.lake import steps

log = logging.getLogger(__name__)


def nights(workspace: Workspace, until: date | None = None) -> list[date]:
    """The days with logs, and the days between them on which some reader is still active."""
    logged = workspace.lake.days("impressions")
    span = workspace.settings.lists.active_days
    last = min(max(logged, default=date.min), until or date.max)
    return sorted({night for day in logged for night in window(day + (span - 1) * ONE_DAY, span) if night <= last})


def run_due(workspace: Workspace, until: date | None = None) -> Iterator[tuple[date, Path]]:
    """Run each night that has not run, oldest first, and yield it with its report.

    A finished night keeps its models and lists. If late data reached its day, that day's tables are corrected.
    """
    for day in nights(workspace, until):
        if steps.result(workspace.lake, "report", day) is None:
            yield day, run_night(workspace, day)
            continue
        before = gate.verdict(workspace, day)
        if before is None or (not before.passed and gate.check(workspace, day) != before):
            log.info("%s: correcting the day's tables. Its lists stay as published", day)
            if gate.check(workspace, day).passed:
                build_samples(workspace, day)
            backtest(workspace, day)
            report(workspace, day)


def run_night(workspace: Workspace, day: date) -> Path:
    """Lists are written even if the gate blocks the day. If training fails they are too, and then it raises."""
    verdict = gate.check(workspace, day)
    if not verdict.passed:
        log.warning("%s is blocked, so nothing is trained: %s", day, "; ".join(verdict.failures))
    # An interrupted night that already published its lists must not train, and so change them.
    elif steps.result(workspace.lake, "score", day) is None:
        try:
            build_samples(workspace, day)
            for name in workspace.settings.train.models:
                train(workspace, day, name)
            promote(workspace, day)
        except Exception:
            log.warning("%s: training failed, so the current champion writes the lists", day)
            _publish(workspace, day)
            raise
    return _publish(workspace, day)


def _publish(workspace: Workspace, day: date) -> Path:
    backtest(workspace, day)
    if steps.result(workspace.lake, "score", day) is None:
        score(workspace, day)
    return report(workspace, day)
