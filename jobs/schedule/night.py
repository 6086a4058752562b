"""The stages of a night. The DAGs call them a task at a time, and `run_due` calls them in order with no scheduler.

A stage imports its steps when it runs, so that a task pays for Spark or PyTorch only if it uses them.
"""

import logging
from collections.abc import Iterator, Sequence
from datetime import UTC, date, datetime
from pathlib import Path

from evenfeed.jobs.config.workspace import ONE_DAY, Workspace, window
from evenfeed.jobs.data import logs
from evenfeed.jobs.data.results import RETRAINING, Published, Retraining, RetrainingEnded
from evenfeed.jobs.delivery.job import try_to_deliver
from evenfeed.jobs.delivery.mirror import mirror, try_to_mirror
from evenfeed.jobs.ingest import landing
from evenfeed.jobs.publishing import export
from evenfeed.jobs.publishing.thinning import thin_offers
from evenfeed.jobs.quality import gate
from evenfeed.jobs.schedule.calendar import logged_days
from evenfeed.jobs.schedule.refresh import renew
from evenfeed.jobs.schedule.states import newest_due, retraining_outcome, state_of
from evenfeed.lake.errors import EvenfeedError
from evenfeed.lake.store import Lake

log = logging.getLogger(__name__)


def nights(workspace: Workspace, until: date | None = None) -> list[date]:
    """The days with logs, and the days between them on which some reader is still active.

    With no `until`, they stop before any last days that hold only stray lines. Page views from before the first day
    that the gate has judged only add to histories.
    """
    first, shown = min(workspace.lake.days("quality"), default=date.min), {*workspace.lake.days("impressions")}
    logged = [day for day in logs.days(workspace.lake) if day >= first or day in shown]
    span = workspace.settings.lists.active_days
    last = min(max(logged, default=date.min), until) if until else max(logged_days(workspace.lake), default=date.min)
    return sorted({night for day in logged for night in window(day + (span - 1) * ONE_DAY, span) if night <= last})


def run_due(workspace: Workspace, until: date | None = None) -> Iterator[tuple[date, Path]]:
    """Run each night that has not run, oldest first, and yield it with its report."""
    from evenfeed.jobs.publishing.planning import EmptyPoolError

    export.export(workspace)  # a takedown or a publication may have been cut short
    days = nights(workspace, until)
    while not until and len(days) > 1 and workspace.end_of(days[-1]) > datetime.now(UTC):
        log.info("%s has not ended, so its night waits. To run it now, add --until %s", days[-1], days[-1])
        days.pop()
    if days and state_of(workspace, days[-1]).published:
        gate.update(workspace, days[-1])  # the team's suites may have changed
    for day in days:
        if (state := state_of(workspace, day)).published and state.report != "missing":
            correct(workspace, day)
            continue
        try:
            yield day, run_night(workspace, day)
        except EmptyPoolError as error:
            if day == days[-1]:
                raise
            log.warning("%s", error)
    # A day that was fixed after its lists went out still gives the nights after it a model.
    if days and (fixed := newest_due(workspace, since=days[0], until=days[-1])):
        retrain(workspace, fixed)
        log.info("%s: the published lists stay. To write them with the new champion, run `evenfeed score`", fixed)
        yield fixed, review(workspace, fixed)


def run_night(workspace: Workspace, day: date) -> Path:
    """Run one night, and return its report. Lists go out even if the day is blocked, or training fails and raises."""
    verdict = gate.check(workspace, day)
    if not verdict.passed:
        log.warning("%s is blocked, so nothing is trained: %s", day, ". ".join(verdict.failures))
    # An interrupted night that already published its lists must not train, and so change them.
    elif not state_of(workspace, day).published:
        try:
            retrain(workspace, day)
        except Exception:
            log.warning("%s: training failed, so the current champion writes the lists", day)
            _record_retraining(workspace.lake, day, "failed")
            publish(workspace, day)
            review(workspace, day)
            raise
    publish(workspace, day)
    return review(workspace, day)


def retrain(workspace: Workspace, day: date) -> None:
    """Draw the samples, train each network, and judge their blend."""
    from evenfeed.jobs.promotion.job import promote
    from evenfeed.jobs.training.job import train
    from evenfeed.jobs.training.samples import build_samples

    build_samples(workspace, day)
    for name in workspace.settings.train.models:
        train(workspace, day, name)
    promote(workspace, day)


def decide(workspace: Workspace, day: date) -> str | None:
    """Judge the night's challenger, and return the champion. A report that did not wait for it is written again."""
    from evenfeed.jobs.promotion.job import promote
    from evenfeed.jobs.report.job import update

    before, champion = workspace.lake.stamp("promotions", [day]), promote(workspace, day)
    if workspace.lake.stamp("promotions", [day]) != before:
        update(workspace, day)
    return champion


def store(workspace: Workspace, day: date) -> None:
    """Ingest what has landed, then check and sample each day up to this one that changed, oldest first.

    Doing so here makes the order of a backfill's runs irrelevant.
    """
    _store_landed(workspace, day, mirror(workspace))


def _store_landed(workspace: Workspace, day: date, unfetched: Sequence[str] = ()) -> None:
    unreadable = [*unfetched, *landing.take(workspace, day, datetime.now(UTC))]
    for one in nights(workspace, day):
        correct(workspace, one)
    if unreadable:
        raise EvenfeedError("\n".join(["Every other file was stored, but:", *unreadable]))


def correct(workspace: Workspace, day: date) -> None:
    """Bring a day's tables up to date with late data or new thresholds. Its models and lists stay as they are."""
    from evenfeed.jobs.training.samples import build_samples

    before = state = state_of(workspace, day)
    if before.gate != "passed":
        gate.check(workspace, day)
        state = state_of(workspace, day)
    if state.gate == "passed" and (before.gate != "passed" or state.report == "outdated" or not state.sampled):
        build_samples(workspace, day)
    if state.report == "outdated":
        log.info("%s: correcting the day's tables. Its lists stay as published", day)
        review(workspace, day)


def judge(workspace: Workspace, day: date, accept: str | None, by: str) -> None:
    """Check the day, and raise unless it passes the gate, or is accepted for the reason given."""
    before = gate.verdict(workspace.lake, day)
    verdict = gate.accept(workspace, day, accept, by) if accept else gate.check(workspace, day)
    if verdict != before and state_of(workspace, day).report != "missing":
        review(workspace, day)
    verdict.require()
    log.info("%s %s", day, f"is accepted: {verdict.accepted}" if verdict.accepted else "passed the gate")


def catch_up(workspace: Workspace, day: date) -> None:
    """Before a night's first lists: store what has landed for it and was never read. No failure may stop them."""
    if state_of(workspace, day).published:
        return
    try_to_mirror(workspace)
    if landing.unread(workspace, day, datetime.now(UTC)):
        try:
            _store_landed(workspace, day)
        except Exception as error:
            log.warning("%s: the lists go out without some of the files in landing/: %s", day, error)


def due_retraining(workspace: Workspace, day: date) -> date | None:
    """The day that this night should train on: itself, or else an earlier one that late files have let pass."""
    return newest_due(workspace, window(day, workspace.settings.train.window_days)[0], day)


def end_retraining(workspace: Workspace, day: date) -> None:
    """Record that the night's retraining is over, as failed if its challenger was never judged."""
    if not state_of(workspace, day).judged:
        _record_retraining(workspace.lake, day, "failed")


def _record_retraining(lake: Lake, day: date, outcome: Retraining) -> None:
    RETRAINING.run(lake, day, lambda: RetrainingEnded(outcome), inputs={"outcome": outcome})


def publish(workspace: Workspace, day: date, again: bool = False) -> Published | None:
    """Write the night's lists with its champion. None if they were out already, and stay as they are."""
    from evenfeed.jobs.publishing.job import score

    with workspace.lake.lock(f"publish-{day}"):
        if state_of(workspace, day).published and not again:
            export.export(workspace)
            return None
        published = score(workspace, day)
        outcome = retraining_outcome(workspace.lake, day, published.champion)
        _record_retraining(workspace.lake, day, outcome)
        renew(workspace)
        export.export(workspace)
    if outcome != "finished":
        log.info("%s: the lists did not wait for a new model. Retraining: %s", day, outcome)
    return published


def review(workspace: Workspace, day: date) -> Path:
    """Backtest the day and write its report. This comes after the lists, which a failure here must not stop."""
    from evenfeed.jobs.evaluation.backtest import backtest
    from evenfeed.jobs.evaluation.trial import measure_trial
    from evenfeed.jobs.report.job import report

    backtest(workspace, day)
    measure_trial(workspace, day)
    thin_offers(workspace, day - ONE_DAY)  # its late logs have had a day to come
    page = report(workspace, day)
    try_to_deliver(workspace)
    return page
