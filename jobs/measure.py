"""Ranking logged impressions by a set of scores, and the figures of that ranking."""

from collections import defaultdict
from dataclasses import asdict
from typing import Any

import numpy as np
import pyarrow as pa

from evenfeed.jobs.arrays import Impressions, codes, numbers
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


class Tally:
    """Rankers' figures over blocks of impressions."""

    def __init__(self) -> None:
        self._readers: list[pa.Table] = []
        self._figures: dict[tuple[str, str], list[np.ndarray]] = defaultdict(list)

    def add(self, shown: Impressions, by_ranker: dict[str, dict[str, np.ndarray]]) -> None:
        self._readers.append(pa.table({"user_id": shown.table["user_id"], "cold": shown.cold, "mood": shown.mood}))
        for ranker, values in by_ranker.items():
            for metric, value in values.items():
                self._figures[ranker, metric].append(value)

    def rows(self) -> list[dict[str, Any]]:
        """Rows of the `metrics` table."""
        if not self._readers:
            return []
        readers = pa.concat_tables(self._readers)
        reader, members = codes(readers["user_id"]), segments(numbers(readers["cold"]), numbers(readers["mood"]))
        return [
            {"ranker": ranker, "segment": segment, "metric": metric}
            | asdict(metrics.summarise(np.concatenate(values)[member], reader[member]))
            for (ranker, metric), values in self._figures.items()
            for segment, member in members.items()
        ]
