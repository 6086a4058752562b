"""The promotion step: the night's models against the champion, on impressions that none of them has seen."""

import logging
from datetime import date, datetime
from typing import Any

import numpy as np

from evenfeed.jobs import catalogue, gate, measure, serving
from evenfeed.jobs.arrays import Impressions
from evenfeed.jobs.split import between
from evenfeed.jobs.train import trained
from evenfeed.jobs.workspace import ONE_DAY, Workspace
from evenfeed.lake import steps
from evenfeed.lake.errors import EvenfeedError
from evenfeed.models.metrics import bootstrap

log = logging.getLogger(__name__)

# With fewer readers than this, a bootstrap over them says little.
_FEWEST_READERS = 10


def promote(workspace: Workspace, day: date) -> str | None:
    """Record a decision on each of the night's models in `promotions`, and return the champion after it."""
    gate.require_checked(workspace, day).require()
    lake, registry, settings = workspace.lake, workspace.registry, workspace.settings
    if not any(steps.result(lake, f"train-{name}", day) for name in settings.train.models):
        raise EvenfeedError(f"No model was trained on {day}. Run `evenfeed train --day {day}`.")
    challengers = [version for name in settings.train.models if (version := trained(workspace, day, name))]
    champion = registry.champion(day - ONE_DAY)

    def work() -> steps.Result:
        rows = _compare(workspace, day, challengers, champion) if challengers else []
        lake.write("promotions", rows, day)
        for row in rows:
            log.info(
                "%s: %s %s: %s",
                day,
                "promoted" if row["promoted"] else "kept back",
                row["version"],
                row["reason"],
            )
        return {"champion": registry.champion(day)}

    inputs = {"challengers": challengers, "champion": champion, "logs": lake.stamp("impressions", [day])}
    return steps.run(lake, "promote", day, work, inputs=inputs, outputs=[("promotions", day)])["champion"]


def _compare(workspace: Workspace, day: date, challengers: list[str], champion: str | None) -> list[dict[str, Any]]:
    cards = [workspace.registry.card(version) for version in [*challengers, champion] if version]
    seen_until = max(datetime.fromisoformat(card["seen_until"]) for card in cards)
    days = gate.passed_days(workspace, map(date.fromisoformat, cards[0]["days"]))
    unseen = between(workspace, days, seen_until, workspace.end_of(day))
    shown = Impressions.of(unseen, catalogue.articles(workspace, day), workspace.settings.samples.history)

    def auc(version: str) -> np.ndarray:
        scores = serving.scores(serving.load(workspace, version), shown)
        return measure.figures(shown, scores)["auc"] if np.isfinite(scores).all() else np.full(len(shown), np.nan)

    standing = auc(champion) if champion else None
    rows: list[dict[str, Any]] = [
        {"version": version, "champion_before": champion, "impressions": len(shown), "promoted": False}
        | judge(auc(version), standing, shown.reader, workspace.settings.seed)
        for version in challengers
    ]
    fit = sorted((row for row in rows if not row["reason"]), key=lambda row: -row["auc"])
    for row in fit:
        row["promoted"] = row is fit[0]
        row["reason"] = "the best of the night's models" if row is fit[0] else "another model did better"
    return rows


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
