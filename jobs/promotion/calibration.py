"""Fitting the blend, and measuring what each strength of balancing costs, on stored out-of-time scores."""

from dataclasses import dataclass
from datetime import date, datetime
from typing import Any

import numpy as np
import pyarrow.compute as pc
import pyarrow.dataset as ds
import torch

from evenfeed.jobs.config.settings import Settings
from evenfeed.jobs.data.arrays import codes, lengths, numbers
from evenfeed.jobs.ranking import balancing
from evenfeed.jobs.ranking.curves import STRENGTHS
from evenfeed.lake.store import Lake
from evenfeed.models import balance, metrics
from evenfeed.models.ragged import Ragged


@dataclass(frozen=True)
class Evidence:
    """Impressions as earlier nights' rankers scored them, before anything had seen their clicks."""

    shown: Ragged
    signals: dict[str, np.ndarray]
    clicked: np.ndarray
    sentiment: np.ndarray
    mood: np.ndarray
    reader: np.ndarray

    @classmethod
    def read(cls, lake: Lake, days: list[date], until: datetime, names: list[str]) -> "Evidence":
        """Read it from those of the days that have all these signals, up to a moment."""
        days = [day for day in days if {*names} <= {*pc.unique(lake.read("signals", [day], ["signal"])[0]).to_pylist()}]
        stored = lake.dataset("signals", days).to_table(filter=ds.field("time") <= until)
        by_name = {name: stored.filter(ds.field("signal") == name) for name in names}
        first = by_name[names[0]]
        clicked, sentiment = (numbers(pc.list_flatten(first[column])) for column in ("clicked", "sentiment"))
        shown = Ragged.places(lengths(first["clicked"]))
        signals = {name: numbers(pc.list_flatten(rows["score"])) for name, rows in by_name.items()}
        return cls(shown, signals, clicked, sentiment, numbers(first["mood"]), codes(first["user_id"]))


def curve(evidence: Evidence, scores: np.ndarray, settings: Settings) -> list[dict[str, Any]]:
    """Rows of `balance_curve`. `ndcg_loss` is the share of nDCG@10 given up, with its paired standard error."""
    shown = evidence.shown
    if not len(shown):
        return []
    ranks = metrics.rank(shown.with_values(scores), np.zeros(len(scores))).values
    tone = torch.tensor(np.nan_to_num(evidence.sentiment), dtype=torch.float32)
    plain = balance.Traits(tone, torch.zeros(len(tone), dtype=torch.bool), torch.full((len(tone),), -1))
    rows: list[dict[str, Any]] = []
    for strength in STRENGTHS:
        ordered = balancing.order(shown, scores, ranks, plain, evidence.mood, balancing.rules(settings, strength))
        ranked = shown.with_values(ordered.rank)
        ndcg = metrics.accuracy(shown.with_values(ordered.score), ranked, evidence.clicked)["ndcg@10"]
        if not rows:
            unbalanced = ndcg
        loss = metrics.summarise((unbalanced - ndcg) / max(unbalanced.mean(), 1e-9), evidence.reader)
        echo = metrics.echo(ranked, evidence.sentiment, evidence.mood)
        rows.append(
            {"strength": strength, "ndcg_loss": loss.value, "stderr": loss.stderr, "n": loss.n, "ndcg_10": ndcg.mean()}
            | {
                name.replace("@", "_"): echo[name].mean()
                for name in ("senti_mrr", "senti@5", "senti@10", "signed_senti@10")
            }
        )
    return rows
