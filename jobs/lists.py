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

from evenfeed.jobs import ordering
from evenfeed.jobs.arrays import Catalogue, numbers
from evenfeed.jobs.pool import TITLE_KEY
from evenfeed.jobs.ranker import Encoded, Ranker
from evenfeed.jobs.settings import Settings
from evenfeed.lake.schemas import TABLES
from evenfeed.models.balance import arrange
from evenfeed.sql.engine import select

FALLBACK = "fallback"
# A block of readers has at most this many scores, whatever the size of the pool.
_BLOCK_SCORES = 4_000_000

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

    def save(self, needed: pa.Table, pool: pa.Table, ranker: Ranker | None, encoded: Encoded) -> None:
        pq.write_table(needed, self.folder / "articles.parquet")
        pq.write_table(pool, self.folder / "pool.parquet")
        for file, sides in (("news", encoded), ("projected", ranker.project(encoded) if ranker else {})):
            save_file({name: side.cpu().contiguous() for name, side in sides.items()}, self.folder / file)


class _Worker:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.catalogue = Catalogue(pq.read_table(plan.folder / "articles.parquet"))
        self.place = numbers(self.catalogue.table["place"].fill_null(-1))
        self.pool = pq.read_table(plan.folder / "pool.parquet").combine_chunks()
        self.ranker = Ranker.load(plan.version_folder) if plan.version_folder else None
        self.articles, self.projected = (load_file(plan.folder / file) for file in ("news", "projected"))
        in_pool = self.catalogue.rows(self.pool["news_id"])
        self.pool_side = {name: side[torch.from_numpy(in_pool)] for name, side in self.articles.items()}
        self.traits = ordering.traits(plan.settings, self.catalogue.table.take(in_pool))

    def rank(self, block: pa.RecordBatch) -> pa.Table:
        """Each reader's list and spares, and any article that balancing pushed out of the list."""
        settings = self.plan.settings
        history = self.catalogue.histories(block["history"], settings.samples.history)
        personal = (history.lengths > 0) & (self.ranker is not None)
        if self.ranker:
            readers = self.ranker.encode_readers(self.articles, self.projected, block["user_id"].to_pylist(), history)
            scores = self.ranker.score_pool(readers, self.pool_side)
        else:
            scores = torch.empty(len(block), len(self.pool))
        scores[torch.from_numpy(~personal)] = -torch.arange(len(self.pool), dtype=scores.dtype)

        # Reading an article also rules out its twin with the same title.
        read = self.catalogue.lists(block["read"])
        place = self.place[read.values]
        scores.numpy()[read.rows[place >= 0], place[place >= 0]] = -np.inf
        mood, length = (
            torch.from_numpy(numbers(block["mood"]) * personal).float(),
            settings.lists.k + settings.lists.spares,
        )
        found = arrange(scores, self.traits, mood, ordering.rules(settings, self.plan.strength), length)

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
        }
        return pa.table(columns).cast(TABLES["recommendations"].schema)


def rank_readers(plan: Plan, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """From rows of `readers` to rows of `recommendations` and `spares`."""
    torch.set_num_threads(1)  # Spark gives each worker one core
    worker = _Worker(plan)
    size = max(_BLOCK_SCORES // len(worker.pool), 1)
    for batch in batches:
        for start in range(0, len(batch), size):
            yield from worker.rank(batch.slice(start, size)).to_batches()
