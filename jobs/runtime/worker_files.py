"""Writing Parquet in Spark's Python workers. Arrow is faster at it than the JVM, and the rows need not travel back."""

import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import chdir
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.dataset as ds
from pyspark import TaskContext
from pyspark.sql import DataFrame

from evenfeed.lake.store import PARQUET_OPTIONS

Batches = Iterator[pa.RecordBatch]

_ROWS = "rows"


def write(
    rows: DataFrame,
    convert: Callable[[Batches], Batches],
    folder: Path,
    schema: pa.Schema,
    partitioning: ds.Partitioning,
    min_rows_per_group: int = 0,
    **parquet_options: Any,
) -> None:
    """Write what `convert` makes of each task's rows into the new `folder`, which must lie in a scratch folder.

    Spark may run a task several times, and an attempt that lost can still be writing after the job has returned.
    So each attempt has a folder of its own, and only the files of those whose results Spark took are moved in.
    """
    attempts = folder.absolute().with_name(f"_attempts-{folder.name}")

    def task(batches: Batches) -> Batches:
        context, attempt, paths = TaskContext.get(), uuid.uuid4().hex, list[str]()
        options = PARQUET_OPTIONS | parquet_options
        (attempts / attempt).mkdir()
        # Arrow creates every missing folder of a path. Given an absolute one, a late attempt would bring back the
        # deleted scratch folder, and leave readers' rows there that nothing ever removes.
        with chdir(attempts / attempt):
            ds.write_dataset(
                (batch.cast(schema) for batch in convert(batches)),
                _ROWS,
                schema=schema,
                format="parquet",
                file_options=ds.ParquetFileFormat().make_write_options(**options),
                partitioning=partitioning,
                basename_template=f"{context.partitionId() if context else 0:06d}-{attempt}-{{i}}.parquet",
                existing_data_behavior="overwrite_or_ignore",
                min_rows_per_group=min_rows_per_group,
                max_partitions=2**20,
                max_open_files=64,
                use_threads=False,
                file_visitor=lambda file: paths.append(os.path.relpath(file.path, _ROWS)),
            )
        yield pa.record_batch([[attempt] * len(paths), paths], pa.schema({"attempt": pa.string(), "path": pa.string()}))

    folder.mkdir(parents=True)
    attempts.mkdir()
    try:
        for written in rows.mapInArrow(task, "attempt string, path string").collect():
            (folder / written.path).parent.mkdir(parents=True, exist_ok=True)
            (attempts / written.attempt / _ROWS / written.path).rename(folder / written.path)
    finally:
        shutil.rmtree(attempts, ignore_errors=True)
