"""Writing Parquet in Spark's Python workers. Arrow is faster at it than the JVM, and the rows need not travel back."""

import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.dataset as ds
from pyspark import TaskContext
from pyspark.sql import DataFrame

Batches = Iterator[pa.RecordBatch]


def write(
    rows: DataFrame,
    convert: Callable[[Batches], Batches],
    folder: Path,
    schema: pa.Schema,
    partitioning: ds.Partitioning,
    min_rows_per_group: int = 0,
    **parquet_options: Any,
) -> None:
    """Write what `convert` makes of each task's rows. Files that a lost task left behind are deleted."""

    def task(batches: Batches) -> Batches:
        context, paths = TaskContext.get(), list[str]()
        options = {"compression": "zstd", "write_page_checksum": True, **parquet_options}
        ds.write_dataset(
            (batch.cast(schema) for batch in convert(batches)),
            folder,
            schema=schema,
            format="parquet",
            file_options=ds.ParquetFileFormat().make_write_options(**options),
            partitioning=partitioning,
            basename_template=f"{context.partitionId() if context else 0:06d}-{uuid.uuid4().hex}-{{i}}.parquet",
            existing_data_behavior="overwrite_or_ignore",
            min_rows_per_group=min_rows_per_group,
            max_partitions=2**20,
            max_open_files=64,
            use_threads=False,
            file_visitor=lambda file: paths.append(file.path),
        )
        yield pa.record_batch({"path": pa.array(paths, pa.string())})

    folder.mkdir(parents=True)
    written = {Path(row.path) for row in rows.mapInArrow(task, "path string").collect()}
    for unfinished in set(folder.rglob("*.parquet")) - written:
        unfinished.unlink()
