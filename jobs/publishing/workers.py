"""Sending the policy to Spark's workers, which rank the pool for their share of the readers."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import torch
from pyspark.sql import DataFrame
from safetensors.torch import load_file, save_file

from evenfeed.jobs.data.arrays import Catalogue
from evenfeed.jobs.data.catalogue import TITLE_KEY
from evenfeed.jobs.ranking.policy import Policy
from evenfeed.jobs.ranking.relevance import Blend, EncodedArticles
from evenfeed.jobs.runtime import worker_files
from evenfeed.lake.schemas import TABLES
from evenfeed.lake.store import write_part
from evenfeed.sql.engine import select

LISTS, SPARES = "lists/spare=false", "lists/spare=true"
"""Where `rank` writes, under the saved policy's folder."""
_SPARE = pa.field("spare", pa.bool_())
_READERS_A_TASK = 100_000
_ROWS_A_GROUP = 120_000
_SIDES = ("news", "projected")

_NEEDED = f"""
    SELECT articles.*, fallback_rank - 1 AS place
    FROM (SELECT *, {TITLE_KEY} AS story FROM articles) AS articles
    LEFT JOIN (SELECT fallback_rank, {TITLE_KEY} AS story FROM pool) USING (story)
    WHERE place IS NOT NULL OR news_id IN (SELECT unnest(history) FROM readers)
    ORDER BY news_id
"""


def needed_articles(articles: pa.Table, pool: pa.Table, readers: ds.Dataset) -> pa.Table:
    """Select the articles that histories name, and those whose title is in the pool, with their `place` there."""
    return select(_NEEDED, articles=articles, pool=pool, readers=readers)


@dataclass(frozen=True)
class SavedPolicy:
    """A policy that is small enough to send. Its arrays are in `folder`, which is on the lake's file system."""

    policy: Policy
    folder: Path
    version_folder: Path | None

    @classmethod
    def save(cls, policy: Policy, pool: pa.Table, folder: Path, version: Path | None) -> "SavedPolicy":
        assert policy.toned
        pq.write_table(policy.toned.table[1:], folder / "articles.parquet")
        pq.write_table(pool, folder / "pool.parquet")
        if encoded := policy.encoded:
            for file, sides in zip(_SIDES, (encoded.articles, encoded.projected), strict=True):
                save_file({name: side.cpu().contiguous() for name, side in sides.items()}, folder / file)
        light = replace(policy, counts=policy.counts.schema.empty_table(), blend=None, encoded=None, toned=None)
        return cls(light, folder, version)

    def rank(self, readers: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """Turn rows of `readers` into rows of `recommendations` and `spares`, which `spare` tells apart."""
        torch.set_num_threads(1)  # Spark gives each worker one core
        policy = self.policy
        if self.version_folder:
            sides = (load_file(self.folder / file) for file in _SIDES)
            policy = replace(policy, encoded=EncodedArticles(Blend.load(self.version_folder), *sides))
        needed, pool = (pq.read_table(self.folder / f"{name}.parquet") for name in ("articles", "pool"))
        for places in replace(policy, toned=Catalogue(needed)).rank_pool(pool.combine_chunks(), readers):
            yield from places.append_column(_SPARE, pc.greater(places["rank"], policy.settings.lists.k)).to_batches()


def write_with_mood(readers: ds.Dataset, toned: Catalogue, folder: Path) -> None:
    """Write these readers into the folder as rows of `readers`, each with their mood."""
    folder.mkdir()
    for batch in readers.to_batches(batch_size=_READERS_A_TASK):
        mood = pa.array(toned.mood(toned.lists(batch["history"])))
        write_part("readers", pa.table(batch).append_column("mood", mood), folder)


def rank(readers: DataFrame, count: int, saved: SavedPolicy) -> ds.Dataset:
    """Write the lists and the spares of `count` readers into the saved policy's folder, and return the lists."""
    # Fixed blocks in a fixed order give the same floating-point sums on every run, on any cluster.
    tasks = 1 if count < 5000 else 4 * math.ceil(count / (4 * _READERS_A_TASK))
    blocks = readers.repartition(tasks, "user_id").sortWithinPartitions("user_id")
    schema, folders = TABLES["recommendations"].schema, ds.partitioning(pa.schema([_SPARE]), flavor="hive")
    worker_files.write(
        blocks, saved.rank, saved.folder / "lists", schema.append(_SPARE), folders, min_rows_per_group=_ROWS_A_GROUP
    )
    return ds.dataset([str(part) for part in (saved.folder / LISTS).glob("*.parquet")], schema)
