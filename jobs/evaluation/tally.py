"""Means and standard errors over readers who are measured a part at a time."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict
from typing import Any

import numpy as np

from evenfeed.jobs.evaluation import measure
from evenfeed.models.metrics import Sums

Tally = dict[tuple[str, str, str], Sums]
"""By ranker, segment and measure."""


def of(by_ranker: Mapping[str, measure.Figures], reader: np.ndarray, members: dict[str, np.ndarray]) -> Tally:
    return {
        (ranker, segment, metric): Sums.of(value[member], reader[member], measure.weights_of(values, metric)[member])
        for ranker, values in by_ranker.items()
        for segment, member in members.items()
        for metric, value in values.items()
        if metric != measure.WEIGHT
    }


def rows(parts: Iterable[Tally]) -> list[dict[str, Any]]:
    """Add the parts up to rows of the `metrics` table."""
    total: Tally = {}
    for part in parts:
        total |= {key: total.get(key, Sums()) + sums for key, sums in part.items()}
    return [
        {"ranker": ranker, "segment": segment, "metric": metric} | asdict(sums.summary())
        for (ranker, segment, metric), sums in total.items()
    ]
