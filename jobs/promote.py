"""The promotion step: the night's challenger against the champion, on impressions that neither has seen."""

import logging
from dataclasses import asdict
from datetime import date, datetime
from typing import Any

import numpy as np

from evenfeed.jobs import backtest, calibration, catalogue, curves, gate, measure, pool, ranker
from evenfeed.jobs.arrays import Impressions
from evenfeed.jobs.challenger import assemble
from evenfeed.jobs.rankings import UNBALANCED
from evenfeed.jobs.split import Split, between, split
from evenfeed.jobs.train import trained
from evenfeed.jobs.workspace import ONE_DAY, Workspace
from evenfeed.lake import steps
from evenfeed.lake.errors import EvenfeedError
from evenfeed.models.metrics import bootstrap

log = logging.getLogger(__name__)

# With fewer readers than this, a bootstrap over them says little.
_FEWEST_READERS = 10


def promote(workspace: Workspace, day: date) -> str | None:
    """Assemble the challenger, record the decision on it in `promotions`, and return the champion after it."""
    gate.require_checked(workspace, day).require()
    lake, registry, settings = workspace.lake, workspace.registry, workspace.settings
    if not any(steps.result(lake, f"train-{name}", day) for name in settings.train.models):
        raise EvenfeedError(f"No model was trained on {day}. Run `evenfeed train --day {day}`.")
    networks = {name: version for name in settings.train.models if (version := trained(workspace, day, name))}
    parts = split(workspace, day)
    days = parts.days if parts else []
    for one in days:
        backtest.ensure(workspace, one)
    champion, pinned = registry.champion(day - ONE_DAY), registry.pinned(day - ONE_DAY)

    def work() -> steps.Result:
        if not parts or not networks:
            lake.write("promotions", [], day)
            return {"challenger": None}
        challenger = assemble(workspace, day, networks, parts)
        row = _compare(workspace, day, parts, challenger, champion)
        refusal = row["reason"] or ("the champion is pinned" if pinned else None)
        reason = refusal or "better than random" + (", and not clearly worse than the champion" if champion else "")
        measured = {challenger: registry.card(challenger)["curve"]}
        if refusal and champion:  # it serves on, so its own recent scores set tonight's strength
            served = calibration.Evidence.read(workspace, days, workspace.end_of(day), [UNBALANCED])
            measured[champion] = calibration.curve(served, served.signals[UNBALANCED], settings)
        budget = settings.balance.budget
        lake.write("balance_curve", [p for key, one in measured.items() for p in curves.rows(one, key, budget)], day)
        lake.write("promotions", [row | {"promoted": not refusal, "reason": reason}], day)
        log.info("%s: %s %s: %s", day, "kept back" if refusal else "promoted", challenger, reason)
        return {"challenger": challenger}

    inputs = {
        "networks": networks,
        "champion": champion,
        "pinned": pinned,
        "split": parts and asdict(parts),
        "signals": lake.stamp("signals", days),
        "balance": settings.balance.model_dump() | {"k": settings.lists.k},
    }
    outputs = [(table, day) for table in ("promotions", "blend", "balance_curve")]
    steps.run(lake, "promote", day, work, inputs=inputs, outputs=outputs)
    return registry.champion(day)


def _compare(workspace: Workspace, day: date, parts: Split, challenger: str, champion: str | None) -> dict[str, Any]:
    cards = [workspace.registry.card(version) for version in (challenger, champion) if version]
    seen_until = max(datetime.fromisoformat(card["seen_until"]) for card in cards)
    unseen = between(workspace, parts.days, seen_until, workspace.end_of(day))
    # Counts stop at the midnight before the first of these impressions.
    night = min(unseen["day"].to_pylist(), default=day) - ONE_DAY
    shown = Impressions.of(unseen, catalogue.articles(workspace, night), workspace.settings.samples.history)
    counts = pool.popularity(workspace, night)

    def auc(version: str) -> np.ndarray:
        found = ranker.try_priming(workspace, version, shown.catalogue, night, counts)
        scores = ranker.blend(found.signals(shown), found.ranker.weights) if found else np.array(np.nan)
        return measure.figures(shown, scores)["auc"] if np.isfinite(scores).all() else np.full(len(shown), np.nan)

    found = judge(auc(challenger), auc(champion) if champion else None, shown.reader, workspace.settings.seed)
    return {"version": challenger, "champion_before": champion, "impressions": len(shown)} | found


def judge(challenger: np.ndarray, champion: np.ndarray | None, readers: np.ndarray, seed: int) -> dict[str, Any]:
    """From each impression's AUC, the figures of a decision. `reason` says why the challenger may not serve.

    Bounds are the 5th and 95th percentiles of a bootstrap over readers. News ages, so where the two cannot be
    told apart the newer model serves.
    """
    if len(np.unique(readers)) < _FEWEST_READERS:
        return {"reason": f"fewer than {_FEWEST_READERS} readers are held out to judge it"}
    if np.isnan(challenger).any():
        return {"reason": "its scores are not finite"}
    found: dict[str, Any] = {
        "auc": challenger.mean(),
        "auc_low": np.quantile(bootstrap(challenger, readers, seed), 0.05),
    }
    if champion is not None and not np.isnan(champion).any():
        gain = challenger - champion
        low, high = np.quantile(bootstrap(gain, readers, seed), [0.05, 0.95])
        found |= {"gain": gain.mean(), "gain_low": low, "gain_high": high}
    if found["auc_low"] <= 0.5:
        return found | {"reason": "not clearly better than random"}
    return found | {"reason": "clearly worse than the champion" if found.get("gain_high", 0) < 0 else None}
