"""The stored curves of what balancing costs, and the strength that a budget buys on one."""

from datetime import date
from typing import Any

from evenfeed.lake.registry import Registry
from evenfeed.lake.store import Lake

Curve = list[dict[str, Any]]

STRENGTHS = [0.0, *(round(0.005 * 2 ** (step / 2), 4) for step in range(21))]
# With fewer impressions than this the curve is too noisy to use, and the budget buys a fixed strength.
_FEWEST = 500
_STRENGTH_PER_BUDGET = 10.0
# Standard errors between the measured cost and the budget: about a one in ten chance of overspending.
_MARGIN = 1.28


def strength(points: Curve, budget: float) -> float:
    """The greatest strength up to which the cost, with a margin for noise, stays within the budget."""
    if not budget or not points or points[0]["n"] < _FEWEST or points[0]["stderr"] is None:
        return min(budget * _STRENGTH_PER_BUDGET, STRENGTHS[-1])
    chosen = 0.0
    for point in points:
        if point["ndcg_loss"] + _MARGIN * point["stderr"] > budget:
            break
        chosen = point["strength"]
    return chosen


def rows(points: Curve, version: str, budget: float) -> Curve:
    """Rows of `balance_curve`."""
    chosen = strength(points, budget)
    return [point | {"version": version, "chosen": point["strength"] == chosen} for point in points]


def latest(lake: Lake, version: str, night: date) -> Curve:
    """The version's curve as last measured by that night."""
    card = Registry(lake).card(version)
    for day in reversed(lake.days("balance_curve")):
        if date.fromisoformat(card["day"]) <= day <= night:
            points = [row for row in lake.read("balance_curve", [day]).to_pylist() if row["version"] == version]
            if points:
                return points
    return card["curve"]


def strength_of(lake: Lake, champion: str | None, night: date, budget: float) -> float:
    """Find the strength that the budget buys on the champion's curve. With no champion, nothing is balanced."""
    return strength(latest(lake, champion, night), budget) if champion else 0.0
