"""Ranking the pool for blocks of readers. This runs in Spark's workers."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import torch
from safetensors.torch import load_file, save_file

from evenfeed.jobs.config.settings import Settings
from evenfeed.jobs.data.arrays import Catalogue, numbers
from evenfeed.jobs.data.catalogue import TITLE_KEY
from evenfeed.jobs.ranking import balancing
from evenfeed.jobs.ranking.relevance import Primed, Ranker
from evenfeed.models.balance import arrange
from evenfeed.models.kernels.precision import product
from evenfeed.sql.engine import select

FALLBACK = "fallback"
SPARE = pa.field("spare", pa.bool_())
# A block of readers has at most this many scores, whatever the size of the pool.
_BLOCK_SCORES = 4_000_000
_SIDES = ("news", "projected")

# The articles that readers' histories name, and those whose title is in the pool, with their column of the scores.
_NEEDED = f"""
    SELECT articles.*, fallback_rank - 1 AS place
    FROM (SELECT *, {TITLE_KEY} AS story FROM articles) AS articles
    LEFT JOIN (SELECT fallback_rank, {TITLE_KEY} AS story FROM pool) USING (story)
    WHERE place IS NOT NULL OR news_id IN (SELECT unnest(history) FROM readers)
    ORDER BY news_id
"""


def needed_articles(articles: pa.Table, pool: pa.Table, readers: ds.Dataset) -> pa.Table:
    return select(_NEEDED, articles=articles, pool=pool, readers=readers)


@dataclass(frozen=True)
class Plan:
    """What a worker needs. The arrays are in `folder`, which is on the lake's file system."""

    folder: Path
    settings: Settings
    strength: float
    version: str | None
    version_folder: Path | None

    def save(self, needed: pa.Table, pool: pa.Table, primed: Primed | None) -> None:
        pq.write_table(needed, self.folder / "articles.parquet")
        pq.write_table(pool, self.folder / "pool.parquet")
        for file, sides in zip(_SIDES, (primed.articles, primed.projected), strict=True) if primed else ():
            save_file({name: side.cpu().contiguous() for name, side in sides.items()}, self.folder / file)

    def primed(self) -> Primed | None:
        sides = (load_file(self.folder / file) for file in _SIDES)
        return Primed(Ranker.load(self.version_folder), *sides) if self.version_folder else None


class _Worker:
    def __init__(self, plan: Plan) -> None:
        self.plan, self.primed = plan, plan.primed()
        self.catalogue = Catalogue(pq.read_table(plan.folder / "articles.parquet"))
        self.place = numbers(self.catalogue.table["place"].fill_null(-1))
        self.pool = pq.read_table(plan.folder / "pool.parquet").combine_chunks()
        in_pool = self.catalogue.rows(self.pool["news_id"])
        self.pool_side = self.primed.pool_matrix(in_pool) if self.primed else torch.empty(len(in_pool), 0)
        self.traits = balancing.traits(plan.settings, self.catalogue.table.take(in_pool))

    def rank(self, batch: pa.RecordBatch) -> Iterator[pa.Table]:
        """Readers are encoded together, since those with histories of one length share their steps."""
        history = self.catalogue.histories(batch["history"], self.plan.settings.samples.history)
        personal, ids = (history.lengths > 0) & (self.primed is not None), batch["user_id"].to_pylist()
        side = self.primed.reader_matrix(ids, history) if self.primed else torch.empty(len(batch), 0)
        # Reading an article also rules out its twin with the same title.
        read = self.catalogue.lists(batch["read"])
        place = self.place[read.values]
        read = read.with_values(place).keep(place >= 0)
        size = max(_BLOCK_SCORES // len(self.pool), 1)
        for rows in np.split(np.arange(len(batch)), range(size, len(batch), size)):
            scores, seen = product(side[rows], self.pool_side), read.take(rows)
            scores[torch.from_numpy(~personal[rows])] = -torch.arange(len(self.pool), dtype=scores.dtype)
            scores.numpy()[seen.rows, seen.values] = -np.inf
            yield self._lists(batch.slice(rows[0], size), scores, personal[rows])

    def _lists(self, block: pa.RecordBatch, scores: torch.Tensor, personal: np.ndarray) -> pa.Table:
        """Each reader's list and spares, and any article that balancing pushed out of the list."""
        settings = self.plan.settings
        mood, length = torch.from_numpy(numbers(block["mood"]) * personal), settings.lists.k + settings.lists.spares
        found = arrange(scores, self.traits, mood.float(), balancing.rules(settings, self.plan.strength), length)
        best, order = found.scores.numpy(), found.order.numpy()
        reader, rank = np.nonzero(
            (best != -np.inf) & ((np.arange(order.shape[1]) < length) | (order < settings.lists.k))
        )
        before = order[reader, rank]
        picks = self.pool.select(["news_id", "sentiment", "popularity"]).take(found.columns.numpy()[reader, before])
        columns = {
            "user_id": block["user_id"].take(reader),
            "rank": rank + 1,
            "rank_before": before + 1,
            "news_id": picks["news_id"],
            "score": np.where(personal[reader], best[reader, before], numbers(picks["popularity"])),
            "sentiment": picks["sentiment"],
            "model_version": pa.array([FALLBACK, self.plan.version]).take(personal[reader].astype(np.int8)),
            SPARE.name: rank >= settings.lists.k,
        }
        return pa.table(columns)


def rank_readers(plan: Plan, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """From rows of `readers` to rows of `recommendations` and `spares`, which `SPARE` tells apart."""
    torch.set_num_threads(1)  # Spark gives each worker one core
    worker = _Worker(plan)
    for batch in filter(len, batches):
        for lists in worker.rank(batch):
            yield from lists.to_batches()
