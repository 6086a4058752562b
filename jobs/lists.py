"""Ranking the pool for blocks of readers. This runs in Spark's workers."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from safetensors.torch import load_file, save_file

from evenfeed.jobs import serving
from evenfeed.jobs.arrays import Catalogue, numbers
from evenfeed.jobs.pool import TITLE_KEY
from evenfeed.lake.schemas import TABLES
from evenfeed.models.data import Readers
from evenfeed.models.model import Model
from evenfeed.sql.engine import select

FALLBACK = "fallback"
# A block of readers has at most this many scores, whatever the size of the pool.
_BLOCK_SCORES = 4_000_000

_PLACES = f"""
    SELECT news_id, articles.title, category, subcategory, articles.sentiment, fallback_rank - 1 AS place
    FROM (SELECT *, {TITLE_KEY} AS story FROM articles) AS articles
    LEFT JOIN (SELECT fallback_rank, {TITLE_KEY} AS story FROM pool) USING (story)
    ORDER BY news_id
"""


@dataclass(frozen=True)
class Plan:
    """What a worker needs. The arrays are in `folder`, which is on the lake's file system."""

    folder: Path
    k: int
    spares: int
    version: str | None
    model_folder: Path | None

    def save(self, articles: pa.Table, pool: pa.Table, model: Model | None) -> None:
        """Encode each article once, for all workers."""
        placed = select(_PLACES, articles=articles, pool=pool)
        pq.write_table(placed, self.folder / "articles.parquet")
        pq.write_table(pool, self.folder / "pool.parquet")
        if model:
            encoded = model.articles(serving.texts(Catalogue(placed)))
            news = model.network.article_vectors(encoded, np.arange(len(encoded)))
            save_file({"news": news.cpu()}, self.folder / "news.safetensors")


class _Ranker:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.catalogue = Catalogue(pq.read_table(plan.folder / "articles.parquet"))
        self.place = numbers(self.catalogue.table["place"].fill_null(-1))
        self.pool = pq.read_table(plan.folder / "pool.parquet").combine_chunks()
        self.model = Model.load(plan.model_folder) if plan.model_folder else None
        if self.model:
            self.news = load_file(plan.folder / "news.safetensors")["news"]
            self.pool_vectors = self.news[torch.from_numpy(self.catalogue.rows(self.pool["news_id"]))]

    def rank(self, block: pa.RecordBatch) -> pa.Table:
        history = self.catalogue.histories(block["history"], limit=2**31)
        personal = (history.lengths > 0) & (self.model is not None)
        if self.model:
            readers = Readers(self.model.users.index(block["user_id"].to_pylist()), history)
            scores = self.model.network.reader_vectors(self.news, readers) @ self.pool_vectors.T
        else:
            scores = torch.empty(len(block), len(self.pool))
        scores[torch.from_numpy(~personal)] = -torch.arange(len(self.pool), dtype=scores.dtype)

        # Reading an article also rules out its twin with the same title.
        read = self.catalogue.lists(block["read"])
        place = self.place[read.values]
        scores.numpy()[read.rows[place >= 0], place[place >= 0]] = -np.inf
        best, chosen = (top.numpy() for top in scores.topk(min(self.plan.k + self.plan.spares, len(self.pool))))
        reader, rank = np.nonzero(best != -np.inf)
        picks = self.pool.select(["news_id", "sentiment", "popularity"]).take(chosen[reader, rank])
        columns = {
            "user_id": block["user_id"].take(reader),
            "rank": rank + 1,
            "rank_before": rank + 1,
            "news_id": picks["news_id"],
            "score": np.where(personal[reader], best[reader, rank], numbers(picks["popularity"])),
            "sentiment": picks["sentiment"],
            "model_version": pa.array([FALLBACK, self.plan.version]).take(personal[reader].astype(np.int8)),
        }
        return pa.table(columns).cast(TABLES["recommendations"].schema)


_ranker = functools.lru_cache(maxsize=1)(_Ranker)


def rank_readers(plan: Plan, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """From rows of `readers` to rows of `recommendations`."""
    torch.set_num_threads(1)  # Spark gives each worker one core
    ranker = _ranker(plan)
    size = max(_BLOCK_SCORES // max(len(ranker.pool), 1), 1)
    for batch in batches:
        for start in range(0, len(batch), size):
            yield from ranker.rank(batch.slice(start, size)).to_batches()
