"""What each strength of balancing costs the published lists, and the strength that a budget buys."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date
from typing import Any

import numpy as np
import pyarrow as pa
from torch import Tensor

from evenfeed.jobs.data.arrays import numbers
from evenfeed.lake.store import Lake
from evenfeed.models import balance, metrics
from evenfeed.models.ragged import Ragged
from evenfeed.models.tone.estimate import chance_beyond

Curve = list[dict[str, Any]]

STRENGTHS = [0.0, *(0.005 * 2**step for step in range(11))]
MOST_LISTS = 1500
"""A curve is measured on the lists of this many readers at most."""
_HALVINGS = 3
_SCORES = ("sentiment", "tone", "uncertainty")
# Before any lists have been published there is no curve, and the budget buys a fixed strength.
_STRENGTH_PER_BUDGET = 3.0
# Standard errors between a sample's cost and the budget: a chance of about one in a thousand of overspending.
_MARGIN = 3


@dataclass(frozen=True)
class Sample:
    """Some readers' shortlists from one pool."""

    lists: balance.Shortlists
    traits: balance.Traits
    mood: Tensor
    share: float
    """Of all the readers."""
    sentiment_mood: np.ndarray
    pool: pa.Table


def measure(sample: Sample, rules: balance.Rules, budget: float, strengths: Sequence[float] = STRENGTHS) -> Curve:
    """Measure the lists at these strengths, and at a few more around the greatest that is within the budget."""
    points = [_point(sample, replace(rules, strength=one)) for one in strengths]
    for _ in range(_HALVINGS if budget else 0):
        within = strength(points, budget)
        if beyond := [point["strength"] for point in points if point["strength"] > within]:
            between = math.sqrt(within * beyond[0]) or beyond[0] / 4
            points.append(_point(sample, replace(rules, strength=float(f"{between:.3g}"))))
            points.sort(key=lambda point: point["strength"])
    return points


def _point(sample: Sample, rules: balance.Rules) -> dict[str, Any]:
    order = balance.balance(sample.lists, sample.traits, sample.mood, rules)
    loss = balance.loss(sample.lists, order, rules).double().numpy().clip(min=0)
    top = order[:, : rules.k]
    listed, present = sample.lists.columns.gather(1, top).numpy(), sample.lists.scores.gather(1, top).isfinite().numpy()
    places = Ragged.from_lengths(listed[present], present.sum(axis=1))
    sentiment, tone, uncertainty = (numbers(sample.pool[name])[places.values] for name in _SCORES)
    echo = metrics.echo(places.with_values(places.positions + 1), sentiment, sample.sentiment_mood)
    mood = sample.mood.numpy()
    dark = places.mean(chance_beyond(-1, tone, uncertainty, mood[places.rows]))[mood < 0]
    return {
        "strength": rules.strength,
        "ndcg_loss": loss.mean(),
        "stderr": loss.std() * math.sqrt((1 - sample.share) / len(loss)),
        "ndcg_10": 1 - loss.mean(),
        "n": len(loss),
        "dark_share": dark.mean() if len(dark) else None,
        **{
            name.replace("@", "_"): echo[name].mean()
            for name in ("senti_mrr", "senti@5", "senti@10", "signed_senti@10")
        },
    }


def strength(points: Curve, budget: float) -> float:
    """The greatest strength up to which the cost, with a margin for sampling, stays within the budget."""
    if not budget or not points:
        return budget * _STRENGTH_PER_BUDGET
    chosen = 0.0
    for point in points:
        if point["ndcg_loss"] + _MARGIN * (point["stderr"] or 0) > budget:
            break
        chosen = point["strength"]
    return chosen


def rows(points: Curve, version: str | None, chosen: float) -> Curve:
    """Rows of `balance_curve`."""
    return [point | {"version": version, "chosen": point["strength"] == chosen} for point in points]


def latest(lake: Lake, version: str, night: date) -> Curve:
    """The curve of the version's last lists up to that night, or else of the last lists of any version."""
    days = [day for day in lake.days("balance_curve") if day <= night]
    stored = lake.read("balance_curve", days[-30:]).to_pylist()
    own = [row for row in stored if row["version"] == version] or stored
    return [row for row in own if (row["day"], row["version"]) == (own[-1]["day"], own[-1]["version"])]


def strength_of(lake: Lake, champion: str | None, night: date, budget: float) -> float:
    """Find the strength that the budget buys on the latest curve. With no champion, nothing is balanced."""
    return strength(latest(lake, champion, night), budget) if champion else 0.0
