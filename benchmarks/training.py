"""Training and evaluation beside `recommenders`, at its sizes: 300-d words, 15 heads of 20 or 300 filters."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date

import numpy as np
import pyarrow as pa

from benchmarks import peer
from benchmarks.logs import Logs, Row, seconds
from evenfeed.jobs.config.workspace import Workspace
from evenfeed.jobs.data import catalogue
from evenfeed.jobs.data.arrays import Impressions
from evenfeed.jobs.evaluation import measure
from evenfeed.jobs.training.one_network import Prepared, prepare, slates
from evenfeed.jobs.training.samples import write_drawn
from evenfeed.models.epochs import Run, batch_size, fit

WORD_LEVEL = [
    *("train.title_encoder=words", "train.word_vectors=none"),
    *("sentirec.word_size=300", "sentirec.heads=15", "sentirec.head_size=20", "sentirec.attention_size=200"),
    *("lstur.word_size=300", "lstur.filters=300", "lstur.topic_size=0"),
]
MODELS = {"sentirec": ("sentirec", "nrms"), "lstur": ("lstur-ini", "lstur")}
"""By row: our network, and the peer's."""
_PEER_SECONDS = 15
_EVALUATED, _PEER_EVALUATES = 70_000, 1500


def both(*settings: str) -> list[str]:
    return [f"{section}.{setting}" for section in ("sentirec", "lstur") for setting in settings]


@dataclass(frozen=True)
class Sampled:
    logs: Logs
    rows: pa.Table
    seconds: float
    """What drawing the negatives took. Every epoch is charged for it, as the peer's are."""

    @classmethod
    def of(cls, logs: Logs, days: list[date]) -> Sampled:
        site = logs.stored()

        def sample(some: list[date]) -> None:
            for day in some:
                write_drawn(site, day)

        sample(days[:1])
        taken = seconds(lambda: sample(days))
        return cls(logs, site.lake.read("samples", days), taken)

    def prepared(self, network: str, *overrides: str) -> tuple[Workspace, Prepared]:
        site = self.logs.stored(*overrides, *both("epochs=1"))
        return site, prepare(site, network, self.rows, self.rows["history"][:0], catalogue.articles(site, date.max))

    def epoch(self, ready: Prepared) -> float:
        """Clicks a second."""
        taken = seconds(lambda: fit(ready.model.network, ready.clicks, lambda: None, Run(seed=0)))
        return len(ready.clicks) / (taken + self.seconds)


def peer_rate(logs: Logs, model: str, ready: Prepared) -> float:
    words = ready.model.sizes.words
    return peer.run(logs, 20_000, task="train", model=model, words=words, seconds=_PEER_SECONDS)


def distinct_articles(ready: Prepared, size: int) -> str:
    batches = itertools.islice(ready.clicks.batches(size, np.random.default_rng(0)), 20)
    return f"{np.mean([len(batch.compact().articles) for batch in batches]):.0f} distinct articles in {size} clicks"


def auc(site: Workspace, ready: Prepared, impressions: pa.Table) -> float:
    shown = Impressions.of(impressions, catalogue.articles(site, date.max), site.settings.samples.history)
    scores = ready.model.network.score(slates(site, ready.model, shown)).values
    return float(np.nanmean(measure.figures(shown, scores)["auc"]))


def at_batch_32(logs: Logs) -> Iterator[Row]:
    sampled = Sampled.of(logs, logs.days)
    for row, (network, theirs) in MODELS.items():
        _, ready = sampled.prepared(network, *WORD_LEVEL, *both("batch_size=32", "batch_growth=1"))
        note = f"{logs.name}; {distinct_articles(ready, 32)}"
        yield Row(f"train-{row}-b32", sampled.epoch(ready), peer_rate(logs, theirs, ready), "clicks/s", note)


def at_our_batching(logs: Logs, against_32: bool) -> Iterator[Row]:
    """One epoch on all days but the last, which gives the AUC."""
    *days, last = logs.days
    sampled, later = Sampled.of(logs, days), logs.stored().lake.read("impressions", [last])
    baselines = {}
    for row, (network, theirs) in MODELS.items():
        site, ready = sampled.prepared(network, *WORD_LEVEL)
        rate, baselines[row] = sampled.epoch(ready), peer_rate(logs, theirs, ready)
        size = batch_size(ready.model.network, len(ready.clicks))
        note = f"{distinct_articles(ready, size)}; AUC {auc(site, ready, later):.4f}"
        if against_32:
            site, ready = sampled.prepared(
                network, *WORD_LEVEL, *both("batch_size=32", "batch_growth=1", "learning_rate=0.001")
            )
            sampled.epoch(ready)
            note += f", and {auc(site, ready, later):.4f} at batch 32"
        yield Row(f"train-{row}", rate, baselines[row], "clicks/s", note)
    site, ready = sampled.prepared("sentirec")
    yield Row(
        "train-default", sampled.epoch(ready), baselines["sentirec"], "clicks/s", f"AUC {auc(site, ready, later):.4f}"
    )


def evaluation(logs: Logs) -> Iterator[Row]:
    site, ready = Sampled.of(logs, logs.days[:1]).prepared("sentirec", *WORD_LEVEL)
    ours = seconds(lambda: auc(site, ready, site.lake.read("impressions").slice(0, _EVALUATED)))
    job = {"task": "evaluate", "model": "nrms", "words": ready.model.sizes.words, "scale": _EVALUATED / _PEER_EVALUATES}
    theirs = peer.run(logs, _PEER_EVALUATES, **job)
    yield Row("evaluate", ours, theirs, "s", f"the peer is timed on {_PEER_EVALUATES} impressions, and scaled")
