"""Running Spark over the staged files. Its results go to a scratch folder, where `store` merges them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
from pyspark.sql import DataFrame
from pyspark.sql.pandas.types import to_arrow_schema

from evenfeed.jobs.ingest.formats import staging
from evenfeed.jobs.ingest.formats.staging import Delivery
from evenfeed.jobs.ingest.parse import checked_rows
from evenfeed.jobs.ingest.parse.parsed_files import ParsedFiles
from evenfeed.jobs.ingest.parse.sentiment import tone
from evenfeed.jobs.runtime import worker_files
from evenfeed.lake.schemas import DATE, FLAG, IDS, NUMBER, RANK, TEXT

Read = Callable[[Path, pa.Schema], DataFrame]
"""Opens staged Parquet in Spark, which starts on the first call."""

_PARSERS = {"behaviors": checked_rows.behaviors, "events": checked_rows.events, "news": checked_rows.news}
_PARTITIONS = ds.partitioning(pa.schema({"reason": RANK, "day": DATE}), flavor="hive")
# Fused into one method, the expressions are too long for the JVM to compile, and it interprets them.
_FUSING = "spark.sql.codegen.wholeStage"
_TITLES_A_TASK = 5000


def parse_family(
    read: Read, family: str, files: Sequence[Delivery], options: checked_rows.ParseOptions, scratch: Path
) -> ParsedFiles:
    """Parse these files, and write their rows into a folder for each `reason` and `day`."""
    for delivery in files:
        assert delivery.staged
        staging.staged_path(scratch, delivery).parent.mkdir(parents=True)
        delivery.staged.rename(staging.staged_path(scratch, delivery))
    schema = pa.unify_schemas([staging.schema(family), pa.schema({"delivery": TEXT, "kind": TEXT, "day_first": FLAG})])
    parsed = _PARSERS[family](read(scratch / "staged" / family, schema), options)
    folder, conf = scratch / "parsed" / family, parsed.rows.sparkSession.conf
    given, fusing = to_arrow_schema(parsed.rows.schema, timezone="UTC"), str(conf.get(_FUSING))
    columns = pa.schema((field.name, IDS if field.name in checked_rows.LISTS else field.type) for field in given)
    try:
        conf.set(_FUSING, "false")
        worker_files.write(
            *(parsed.rows, partial(map, parsed.finish), folder, columns, _PARTITIONS),
            use_dictionary=["news_id", "delivery", *(f"{name}.list.element" for name in checked_rows.LISTS)],
            write_statistics=[name for name in columns.names if name not in checked_rows.LISTS],
        )
    finally:
        conf.set(_FUSING, fusing)
    return ParsedFiles(folder, ds.dataset(folder, columns, partitioning=_PARTITIONS), parsed.reasons)


def score(read: Read, scratch: Path, titles: pa.Table) -> pa.Table:
    """Adds VADER's `score` to rows of `title` and `english`."""
    if not len(titles):
        return titles.append_column("score", pa.array([], NUMBER))
    pq.write_table(titles, scratch / "titles.parquet")
    frame = read(scratch / "titles.parquet", titles.schema)
    tasks = min(len(titles) // _TITLES_A_TASK, frame.sparkSession.sparkContext.defaultParallelism)
    spread = frame.repartition(tasks) if tasks > 1 else frame
    return spread.mapInArrow(_with_scores, "title string, english boolean, score double").toArrow()


def _with_scores(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for titles in batches:
        scores = map(tone, titles["title"].to_pylist(), titles["english"].to_pylist())
        yield titles.append_column("score", pa.array(scores, NUMBER))
