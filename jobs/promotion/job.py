"""The promotion step: the night's challenger against what serves now, on impressions that neither has seen."""

import logging
from dataclasses import asdict, replace
from datetime import date, datetime
from typing import Any

import numpy as np

from evenfeed.jobs.config.workspace import ONE_DAY, Workspace, on_snapshot
from evenfeed.jobs.data import catalogue
from evenfeed.jobs.data.arrays import Impressions
from evenfeed.jobs.data.results import PROMOTE, Judged, training_step
from evenfeed.jobs.evaluation import backtest, measure
from evenfeed.jobs.promotion.challenger import assemble
from evenfeed.jobs.quality import gate
from evenfeed.jobs.ranking import popularity
from evenfeed.jobs.ranking.policy import Policy
from evenfeed.jobs.training.job import trained
from evenfeed.jobs.training.split import Split, between, split
from evenfeed.lake.errors import EvenfeedError
from evenfeed.models.metrics import bootstrap

log = logging.getLogger(__name__)

# With fewer readers than this, a bootstrap over them says little.
_FEWEST_READERS = 10


@on_snapshot
def promote(workspace: Workspace, day: date) -> str | None:
    """Assemble the challenger, record the decision on it in `promotions`, and return the champion after it."""
    lake, registry, settings = workspace.lake, workspace.registry, workspace.settings
    gate.require_checked(lake, day).require()
    gate.update(workspace, day)
    if not any(training_step(name).result(lake, day) for name in settings.train.models):
        raise EvenfeedError(f"No model was trained on {day}. Run `evenfeed train --day {day}`.")
    networks = {name: version for name in settings.train.models if (version := trained(lake, day, name))}
    parts = split(lake, settings.train, day)
    days = parts.days if parts else []
    for one in days:
        backtest.ensure(workspace, one)
    champion, pinned = registry.champion(day - ONE_DAY), registry.pinned(day - ONE_DAY)

    def work() -> Judged:
        if not parts or not networks:
            lake.write("promotions", [], day)
            return Judged(None)
        challenger = assemble(workspace, day, networks, parts)
        row = _compare(workspace, day, parts, challenger, champion)
        refusal = row["reason"] or ("the champion is pinned" if pinned else None)
        merit = "not clearly worse than the champion" if row["champion_before"] else "ahead of the popular articles"
        reason = refusal or f"better than random, and {merit}"
        lake.write("promotions", [row | {"promoted": not refusal, "reason": reason}], day)
        log.info("%s: %s %s: %s", day, "kept back" if refusal else "promoted", challenger, reason)
        return Judged(challenger)

    inputs = {
        "networks": networks,
        "champion": champion,
        "pinned": pinned,
        "split": parts and asdict(parts),
        "signals": lake.stamp("signals", days),
    }
    outputs = [(table, day) for table in ("promotions", "blend")]
    PROMOTE.run(lake, day, work, inputs=inputs, outputs=outputs)
    return registry.champion(day)


def _compare(workspace: Workspace, day: date, parts: Split, challenger: str, champion: str | None) -> dict[str, Any]:
    """The row of `promotions`, less the decision. `champion_before` is null where the rival is the popular articles."""
    cards = [workspace.registry.card(version) for version in (challenger, champion) if version]
    seen_until = max(datetime.fromisoformat(card["seen_until"]) for card in cards)
    unseen = between(workspace.lake, parts.days, seen_until, workspace.end_of(day))
    # Counts stop at the midnight before the first of these impressions.
    night = min(unseen["day"].to_pylist(), default=day) - ONE_DAY
    shown = Impressions.of(unseen, catalogue.articles(workspace, night), workspace.settings.samples.history)
    before = Policy.as_of(workspace, workspace.end_of(night), None)
    if not len(before.counts):  # a site's first day has no such midnight, and without counts there is no rival
        counts = popularity.until_moment(workspace.lake.dataset("impressions", parts.days), seen_until)
        before = replace(before, counts=counts)

    def auc(version: str | None) -> np.ndarray | None:
        """Measure each impression as the version would serve it, before balancing. None if it cannot rank."""
        policy = replace(before, version=version).with_articles_if_able(workspace, shown.catalogue)
        scores = policy.relevance(shown, policy.signals(shown))
        return measure.figures(shown, scores)["auc"] if policy.version and np.isfinite(scores).all() else None

    if len(np.unique(shown.reader[~shown.cold])) < _FEWEST_READERS:
        reason = f"fewer than {_FEWEST_READERS} readers with a history are held out to judge it"
        return {"version": challenger, "champion_before": champion, "impressions": len(shown), "reason": reason}
    own, serving = auc(challenger), auc(champion)
    popular = measure.figures(shown, before.relevance(shown, {}))["auc"]
    found = judge(own, serving, popular, shown.reader, workspace.settings.seed)
    rival = None if serving is None else champion
    return {"version": challenger, "champion_before": rival, "impressions": len(shown)} | found


def judge(
    challenger: np.ndarray | None, champion: np.ndarray | None, popular: np.ndarray, readers: np.ndarray, seed: int
) -> dict[str, Any]:
    """Give the figures of a decision, from each impression's AUC. `reason` says why the challenger may not serve.

    The gain is over the list that it would replace: the champion's, or the popular articles if no champion can rank.
    Bounds are the 5th and 95th percentiles of a bootstrap over readers. News ages, so where two models cannot be
    told apart the newer one serves. The popular articles do not age, so it must be ahead of those.
    """
    if challenger is None:
        return {"reason": "its scores are not finite"}
    gain = challenger - (popular if champion is None else champion)
    low, high = np.quantile(bootstrap(gain, readers, seed), [0.05, 0.95])
    auc_low = np.quantile(bootstrap(challenger, readers, seed), 0.05)
    found = {"auc": challenger.mean(), "auc_low": auc_low, "gain": gain.mean(), "gain_low": low, "gain_high": high}
    if auc_low <= 0.5:
        return found | {"reason": "not clearly better than random"}
    if champion is None:
        return found | {"reason": None if gain.mean() > 0 else "no better than the popular articles"}
    return found | {"reason": "clearly worse than the champion" if high < 0 else None}
