"""Running Spark over the staged files. Its results go to a scratch folder, where `store` merges them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
from pyspark.sql.pandas.types import to_arrow_schema

from evenfeed.jobs import forgotten, spark
from evenfeed.jobs.ingest import parse, staging
from evenfeed.jobs.ingest.sentiment import score_titles
from evenfeed.jobs.ingest.staging import Delivery
from evenfeed.jobs.workspace import Workspace
from evenfeed.lake.schemas import DATE, FLAG, NUMBER, RANK, TEXT

_PARSERS = {"behaviors": parse.behaviors, "events": parse.events, "news": parse.news}
_PARTITIONS = pa.schema({"reason": RANK, "day": DATE})
_WHILE_PARSING = {
    # Without this, Spark sorts every row by its day before it writes one.
    "spark.sql.maxConcurrentOutputFileWriters": "16",
    # Fused into one method, the expressions are too long for the JVM to compile, and it interprets them.
    "spark.sql.codegen.wholeStage": "false",
}
# Spark spent two fifths of its time looking ids up in Parquet's dictionaries. Zstandard packs them for much less.
_WRITING = {
    "compression": "zstd",
    "parquet.compression.codec.zstd.level": "1",
    "parquet.size.statistics.enabled": "false",
    "parquet.enable.dictionary": "false",
    **{f"parquet.column.statistics.enabled#{column}.list.element": "false" for column in ("history", "candidates")},
}
_TITLES_A_TASK = 5000


@dataclass(frozen=True)
class Parsed:
    folder: Path
    rows: ds.Dataset
    reasons: list[str | None]


def staged_path(scratch: Path, delivery: Delivery) -> Path:
    """What holds for a whole file is in the names of its folders, which Spark reads as columns."""
    facts = f"delivery={delivery.id}/kind={delivery.kind}/day_first={str(bool(delivery.day_first)).lower()}"
    return scratch / "staged" / staging.family(delivery.kind) / facts / "rows.parquet"


def parse_family(workspace: Workspace, family: str, deliveries: Sequence[Delivery], scratch: Path) -> Parsed:
    """Parse these files, and write their rows into a folder for each `reason` and `day`."""
    for delivery in deliveries:
        assert delivery.staged
        staged_path(scratch, delivery).parent.mkdir(parents=True)
        delivery.staged.rename(staged_path(scratch, delivery))
    schema = pa.unify_schemas([staging.schema(family), pa.schema({"delivery": TEXT, "kind": TEXT, "day_first": FLAG})])
    lake = workspace.lake
    rules = parse.Rules(workspace.settings.timezone, lake.open_from, tuple(forgotten.digests(lake)))
    parsed = _PARSERS[family](spark.read_staged(workspace, scratch / "staged" / family, schema), rules)
    folder, conf = scratch / "parsed" / family, parsed.rows.sparkSession.conf
    before = {key: str(conf.get(key)) for key in _WHILE_PARSING}
    try:
        for key, value in _WHILE_PARSING.items():
            conf.set(key, value)
        parsed.rows.write.options(**_WRITING).partitionBy("reason", "day").parquet(str(folder))
    finally:
        for key, value in before.items():
            conf.set(key, value)
    partitioning = ds.partitioning(_PARTITIONS, flavor="hive")
    columns = pa.schema(field.with_nullable(True) for field in to_arrow_schema(parsed.rows.schema, timezone="UTC"))
    return Parsed(folder, ds.dataset(folder, columns, partitioning=partitioning), parsed.reasons)


def score(workspace: Workspace, scratch: Path, titles: pa.Table) -> pa.Table:
    """Adds VADER's `score` to rows of `title` and `english`."""
    if not len(titles):
        return titles.append_column("score", pa.array([], NUMBER))
    pq.write_table(titles, scratch / "titles.parquet")
    frame = spark.read_staged(workspace, scratch / "titles.parquet", titles.schema)
    tasks = min(len(titles) // _TITLES_A_TASK, frame.sparkSession.sparkContext.defaultParallelism)
    return score_titles(frame.repartition(tasks) if tasks > 1 else frame).toArrow()
