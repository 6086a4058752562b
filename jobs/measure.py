"""Ranking logged impressions by a set of scores, and the figures of that ranking."""

from dataclasses import asdict
from typing import Any

import numpy as np

from evenfeed.jobs.arrays import Impressions
from evenfeed.models import metrics


def ranks(shown: Impressions, scores: np.ndarray) -> np.ndarray:
    return metrics.rank(shown.candidates.with_values(scores), shown.lot).values


def figures(shown: Impressions, scores: np.ndarray, rank: np.ndarray | None = None) -> dict[str, np.ndarray]:
    """Each measure's value in each impression."""
    ranked = shown.candidates.with_values(ranks(shown, scores) if rank is None else rank)
    accuracy = metrics.accuracy(ranked.with_values(scores), ranked, shown.clicked)
    top = ranked.values <= 10
    toneless = ranked.sum(top & (np.nan_to_num(shown.sentiment) == 0)) / ranked.sum(top)
    return accuracy | metrics.echo(ranked, shown.sentiment, shown.mood) | {"toneless_share": toneless}


def segments(cold: np.ndarray, mood: np.ndarray) -> dict[str, np.ndarray]:
    return {"all": np.ones_like(cold), "cold": cold, "negative": mood < 0, "positive": mood > 0}


def metric_rows(ranker: str, shown: Impressions, values: dict[str, np.ndarray]) -> list[dict[str, Any]]:
    """Rows of the `metrics` table."""
    return [
        {"ranker": ranker, "segment": segment, "metric": metric}
        | asdict(metrics.summarise(value[member], shown.reader[member]))
        for segment, member in segments(shown.cold, shown.mood).items()
        for metric, value in values.items()
    ]
