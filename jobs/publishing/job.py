"""The scoring step: tomorrow's list for every active reader, from the night's champion."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import date
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
from pyspark.sql import DataFrame

from evenfeed.jobs.config.workspace import ONE_DAY, Workspace, on_snapshot, window
from evenfeed.jobs.data import catalogue
from evenfeed.jobs.data.arrays import Catalogue
from evenfeed.jobs.publishing import readers, takedown, workers
from evenfeed.jobs.publishing.export import export
from evenfeed.jobs.publishing.list_checks import check_lists
from evenfeed.jobs.quality import gate
from evenfeed.jobs.quality.untrusted_reads import rebuild_histories
from evenfeed.jobs.ranking import curves, pool
from evenfeed.jobs.ranking.relevance import Primed, Ranker
from evenfeed.jobs.runtime import progress, spark, worker_files
from evenfeed.lake import steps
from evenfeed.lake.draft import drafting
from evenfeed.lake.errors import EvenfeedError
from evenfeed.lake.schemas import TABLES
from evenfeed.lake.store import Lake
from evenfeed.models.errors import ModelError

log = logging.getLogger(__name__)

_READERS_A_TASK = 100_000
_ROWS_A_GROUP = 120_000
_LISTS, _SPARES = "lists/spare=false", "lists/spare=true"


class EmptyPoolError(EvenfeedError):
    """The night has no article that it may recommend."""


def score(workspace: Workspace, day: date) -> steps.Result:
    """Publish the lists for the day after `day`, with the readers, pool and popularity that they came from."""
    gate.ensure(workspace, day)
    rebuild_histories(workspace, day)
    with workspace.lake.scratch() as folder:
        result = _score(workspace, day, folder)
    export(workspace)
    if stale := pool.staleness(workspace, day):
        log.warning("%s: the lists are stale: %s.", day, stale)
    return result


@on_snapshot
def _score(workspace: Workspace, day: date, folder: Path) -> steps.Result:
    lake, settings = workspace.lake, workspace.settings
    days = window(day, max(settings.lists.history_days, settings.lists.active_days))
    passed = gate.passed_days(workspace, days)
    articles = catalogue.articles(workspace, day)
    counts = pool.popularity(workspace, day)
    recent = pool.pool(workspace, day, articles, counts)
    champion = workspace.registry.champion(day)
    strength = curves.strength_of(workspace, champion, day)
    if not len(recent):
        raise EmptyPoolError(
            f"There is nothing to recommend on the night of {day}: no article with a title was shown by then. "
            "Ingest the logs and their news.tsv."
        )

    def work() -> steps.Result:
        with progress.working(f"Ranking the lists for {day + ONE_DAY}"):
            active = readers.active_readers(workspace, day, passed, folder)
            active = spark.checkpoint(with_mood(active, articles, folder), folder / "readers")
            written = ds.dataset(folder / "readers")
            needed, count = workers.needed_articles(articles, recent, written), written.count_rows()
            primed, trouble = _prime(workspace, champion, Catalogue(needed), day, counts)
            serving = champion if primed else None
            version_folder = workspace.registry.path(serving) if serving else None  # checked as it was loaded
            plan = workers.Plan(folder, settings, strength if serving else 0.0, serving, version_folder)
            plan.save(needed, recent, primed)
            del primed  # the workers need its memory
            check_lists(rank(active, count, plan), written, recent, needed, pool.caps(workspace), settings.lists.k)
        log.info("%s: published lists for %d readers from %s", day, count, serving or workers.FALLBACK)
        return {
            "readers": count,
            "pool": len(recent),
            "champion": serving,
            "trouble": trouble,
            "strength": plan.strength,
            **settings.balance.model_dump(),
            **settings.lists.model_dump(include={"k", "spares"}),
        }

    @contextmanager
    def publishing() -> Iterator[Lake]:
        """One commit. It is of the live lake, where an editor may have blocked a story during the ranking."""
        with lake.lock("export"), drafting(lake.live) as draft:
            draft.write("popularity", counts, day)
            draft.write("pool", recent, day)
            draft.publish("readers", folder / "readers", day)
            draft.publish("spares", folder / _SPARES, day + ONE_DAY)
            draft.publish("recommendations", folder / _LISTS, day + ONE_DAY)
            takedown.withdraw(replace(workspace, lake=draft), day, settings.lists.k, settings.lists.spares)
            yield draft

    inputs = {
        "logs": lake.stamp("impressions", days),
        "reads": lake.stamp("reads", days),
        "passed_days": passed,
        "articles": catalogue.fingerprint_by(articles, day),
        "pool": catalogue.fingerprint(recent),
        "champion": champion,
        "strength": strength,
        "history": settings.samples.history,
        **settings.model_dump(include={"lists", "balance", "editorial"}),
    }
    outputs = [("popularity", day), ("pool", day), ("readers", day)]
    outputs += [("recommendations", day + ONE_DAY), ("spares", day + ONE_DAY)]
    troubled = bool((steps.result(lake, "score", day) or {}).get("trouble"))
    return steps.run(lake, "score", day, work, inputs=inputs, outputs=outputs, force=troubled, publishing=publishing)


def _prime(
    workspace: Workspace, champion: str | None, needed: Catalogue, day: date, counts: pa.Table
) -> tuple[Primed | None, str | None]:
    """A champion that cannot read the new titles gives way to the popular articles. The second value says why."""
    if not champion:
        return None, None
    ranker = Ranker.of(workspace, champion)
    try:
        return ranker.prime(workspace, needed, day, counts), None
    except ModelError as error:
        log.warning("%s: the lists are the popular articles, because %s cannot rank: %s", day, champion, error)
        return None, str(error)


def with_mood(active: DataFrame, articles: pa.Table, folder: Path) -> DataFrame:
    path = folder / "sentiment.parquet"
    pq.write_table(articles.select(["news_id", "title", "sentiment"]), path)

    def add_mood(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        known = Catalogue(pq.read_table(path))
        for batch in batches:
            history = known.lists(batch["history"])
            yield batch.append_column("mood", pa.array(history.mean(known.sentiment[history.values])))

    schema = "user_id string, history array<string>, read array<string>, mood double"
    return active.mapInArrow(add_mood, schema).select(spark.columns("readers"))


def rank(active: DataFrame, count: int, plan: workers.Plan) -> ds.Dataset:
    """Write the lists and the spares into the plan's folder, and return the lists."""
    # Fixed blocks in a fixed order give the same floating-point sums on every run, on any cluster.
    tasks = 1 if count < 5000 else 4 * math.ceil(count / (4 * _READERS_A_TASK))
    blocks = active.repartition(tasks, "user_id").sortWithinPartitions("user_id")
    schema, folders = TABLES["recommendations"].schema, ds.partitioning(pa.schema([workers.SPARE]), flavor="hive")
    worker_files.write(
        *(blocks, partial(workers.rank_readers, plan), plan.folder / "lists", schema.append(workers.SPARE), folders),
        min_rows_per_group=_ROWS_A_GROUP,
    )
    return ds.dataset([str(part) for part in (plan.folder / _LISTS).glob("*.parquet")], schema)
