"""The scoring step: tomorrow's list for every active reader, from the night's champion."""

import logging
import math
from collections.abc import Iterator
from datetime import date
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
from pyspark.sql import DataFrame
from pyspark.sql.pandas.types import from_arrow_schema

from evenfeed.jobs import catalogue, gate, lists, pool, progress, readers, serving, spark
from evenfeed.jobs.arrays import Catalogue
from evenfeed.jobs.export import export
from evenfeed.jobs.list_checks import check_lists
from evenfeed.jobs.workspace import ONE_DAY, Workspace, window
from evenfeed.lake import steps
from evenfeed.lake.errors import EvenfeedError
from evenfeed.lake.schemas import TABLES
from evenfeed.sql.engine import select

log = logging.getLogger(__name__)

_READERS_A_TASK = 100_000
_LISTS, _SPARES = "lists/spare=false", "lists/spare=true"
_NEEDED = f"""
    SELECT * FROM articles
    WHERE news_id IN (SELECT unnest(history) FROM readers) OR {pool.TITLE_KEY} IN (SELECT {pool.TITLE_KEY} FROM pool)
"""


def score(workspace: Workspace, day: date) -> steps.Result:
    """Publish the lists for the day after `day`, with the readers, pool and popularity that they came from."""
    lake, settings = workspace.lake, workspace.settings
    gate.ensure(workspace, day)
    days = window(day, max(settings.lists.history_days, settings.lists.active_days))
    passed = gate.passed_days(workspace, days)
    articles = catalogue.articles(workspace, day)
    counts = pool.popularity(workspace, day)
    recent = pool.pool(workspace, day, articles, counts)
    champion = workspace.registry.champion(day)
    if not len(recent):
        raise EvenfeedError(
            f"There is nothing to recommend on the night of {day}: no article with a title was shown by then. "
            "Ingest the logs and their news.tsv."
        )

    def work() -> steps.Result:
        with lake.scratch() as folder, progress.working(f"Ranking the lists for {day + ONE_DAY}"):
            active_since = window(day, settings.lists.active_days)[0]
            active = readers.readers(
                spark.read(workspace, "impressions", days), passed, active_since, settings.samples.history
            )
            count = _write_lists(workspace, _with_mood(active, articles, folder), articles, recent, champion, folder)
            lake.write("popularity", counts, day)
            lake.write("pool", recent, day)
            lake.publish("readers", folder / "readers", day)
            lake.publish("spares", folder / _SPARES, day + ONE_DAY)
            lake.publish("recommendations", folder / _LISTS, day + ONE_DAY)
        log.info("%s: published lists for %d readers from %s", day, count, champion or lists.FALLBACK)
        return {
            "readers": count,
            "pool": len(recent),
            "champion": champion,
            **settings.lists.model_dump(include={"k", "spares"}),
        }

    inputs = {
        "logs": lake.stamp("impressions", days),
        "passed_days": passed,
        "articles": catalogue.fingerprint(articles.filter(ds.field("dated") <= day)),
        "pool": catalogue.fingerprint(recent),
        "champion": champion,
        "history": settings.samples.history,
        **settings.lists.model_dump(),
    }
    outputs = [("popularity", day), ("pool", day), ("readers", day), ("recommendations", day + ONE_DAY)]
    result = steps.run(lake, "score", day, work, inputs=inputs, outputs=outputs)
    export(workspace)
    return result


def _with_mood(active: DataFrame, articles: pa.Table, folder: Path) -> DataFrame:
    path = folder / "sentiment.parquet"
    pq.write_table(articles.select(["news_id", "title", "sentiment"]), path)

    def add_mood(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        known = Catalogue(pq.read_table(path))
        for batch in batches:
            history = known.lists(batch["history"])
            yield batch.append_column("mood", pa.array(history.mean(known.sentiment[history.values])))

    schema = "user_id string, history array<string>, read array<string>, mood double"
    return active.mapInArrow(add_mood, schema).select(spark.columns("readers"))


def _write_lists(
    workspace: Workspace,
    active: DataFrame,
    articles: pa.Table,
    recent: pa.Table,
    champion: str | None,
    folder: Path,
) -> int:
    """Write checked `readers` and `lists` into the folder, and return the number of readers."""
    k = workspace.settings.lists.k
    active = spark.checkpoint(active, folder / "readers")
    written = ds.dataset(folder / "readers")
    needed = select(_NEEDED, articles=articles, readers=written, pool=recent)
    plan = lists.Plan(
        folder, k, workspace.settings.lists.spares, champion, workspace.registry.folder(champion) if champion else None
    )
    plan.save(needed, recent, serving.load(workspace, champion) if champion else None)

    # Fixed blocks in a fixed order give the same floating-point sums on every run, on any cluster.
    count = written.count_rows()
    tasks = 1 if count < 5000 else 8 * math.ceil(count / (8 * _READERS_A_TASK))
    blocks = active.repartition(tasks, "user_id").sortWithinPartitions("user_id")
    schema = from_arrow_schema(TABLES["recommendations"].schema)
    ranked = blocks.mapInArrow(partial(lists.rank_readers, plan), schema)
    ranked.withColumn("spare", ranked["rank"] > k).write.partitionBy("spare").parquet(str(folder / "lists"))
    parts = list(map(str, (folder / _LISTS).glob("*.parquet")))
    check_lists(ds.dataset(parts, TABLES["recommendations"].schema), written, recent, needed, k)
    return count
