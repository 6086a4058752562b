"""The Spark session, and reading the lake as DataFrames."""

import os
import re
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil
import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from evenfeed.jobs.config.settings import Spark
from evenfeed.jobs.config.workspace import Workspace
from evenfeed.jobs.runtime import progress
from evenfeed.jobs.runtime.java import java_home
from evenfeed.lake import disk
from evenfeed.lake.schemas import TABLES
from evenfeed.lake.store import Days

# Rows pass between Spark and Python as Arrow's tables, and never as pandas'.
warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas", FutureWarning)

# Most of Spark's code only plans queries, and a small night ends before compiling that has paid. So Java's
# optimising compiler waits for 40 times the usual counts, which code that works on rows soon reaches.
_COMPILE_AFTER = {"Invocation": 200_000, "MinInvocation": 24_000, "Compile": 600_000, "BackEdge": 1_600_000}
_JAVA_OPTIONS = [
    "-XX:+UseParallelGC",
    *(f"-XX:Tier4{name}Threshold={count}" for name, count in _COMPILE_AFTER.items()),
    f"'-Dlog4j2.configurationFile={Path(__file__).with_name('log4j2.properties').as_uri()}'",
]
_CONF = {
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    # Java keeps what it has once used. A gigabyte a core suffices, and two cores must share 8 GB with training.
    "spark.driver.memory": f"{max(2, min(os.cpu_count() or 1, psutil.virtual_memory().total // 2**32))}g",
    "spark.driver.defaultJavaOptions": " ".join(_JAVA_OPTIONS),
    # Noting the Python line behind each column costs several round trips to the JVM.
    "spark.python.sql.dataFrameDebugging.enabled": "false",
    "spark.hadoop.mapreduce.fileoutputcommitter.marksuccessfuljobs": "false",
    "spark.sql.session.timeZone": "UTC",
    # The default, INT96, has no zone in pandas and DuckDB.
    "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",
    # A time that only the old parser accepts, such as 2/30/2019, must give null and not fail the job.
    "spark.sql.legacy.timeParserPolicy": "CORRECTED",
    # Rows hold arrays of ids, so Parquet's bytes understate them several times.
    "spark.sql.files.maxPartitionBytes": "32m",
    "spark.sql.parquet.columnarReaderBatchSize": "1024",
}
_ON_ONE_MACHINE = {
    # The default of 200 shuffle partitions costs seconds on every small query.
    "spark.sql.shuffle.partitions": str(4 * (os.cpu_count() or 1)),
    "spark.python.daemon.module": "evenfeed.jobs.runtime.daemon",
}


def session(workspace: Workspace) -> SparkSession:
    """The process's session, started on first use. Spark listens on loopback unless told otherwise."""
    if active := SparkSession.getActiveSession():
        return active
    with progress.working("Starting Spark"), _quieter_java():
        return SparkSession.builder.config(map=dict(_configure(workspace.settings.spark))).getOrCreate()


@contextmanager
def _quieter_java() -> Iterator[None]:
    """Give a JVM that starts in this block a standard error without Java's warning about Spark's incubator module."""
    (source, sink), stderr = os.pipe(), os.dup(2)

    def relay() -> None:
        while text := os.read(source, 2**16):
            os.write(stderr, re.sub(rb"WARNING: Using incubator modules.*\n?", b"", text))

    threading.Thread(target=relay, daemon=True).start()
    os.dup2(sink, 2)
    os.close(sink)
    try:
        yield
    finally:
        os.dup2(stderr, 2)


def _configure(settings: Spark) -> dict[str, str]:
    """Return Spark's configuration, and set the environment that its JVM and Python workers start from."""
    local = settings.master.startswith("local")
    disk.create_privately()  # Spark spills rows to the machine's temporary folder
    os.environ["JAVA_HOME"] = str(java_home())
    # A driver that was told its address must be reachable there by the cluster's executors.
    os.environ.setdefault("SPARK_LOCAL_IP", settings.conf.get("spark.driver.host", "127.0.0.1"))
    if local or "PYSPARK_PYTHON" not in os.environ:
        os.environ["PYSPARK_PYTHON"] = sys.executable
    sized = _ON_ONE_MACHINE if local else {}
    return {"spark.app.name": "evenfeed", "spark.master": settings.master, **_CONF, **sized, **settings.conf}


def read(workspace: Workspace, table: str, days: Days = None) -> DataFrame:
    """Those days of a table, with its `day` column."""
    spark = session(workspace)
    schema = TABLES[table].full_schema
    folders = sorted({path.parent for path in workspace.lake.paths(table, days)})
    if not folders:
        return spark.range(0).select([F.lit(None).cast(f.dataType).alias(f.name) for f in from_arrow_schema(schema)])
    reader = spark.read.schema(from_arrow_schema(schema)).option("basePath", str(workspace.lake.folder(table)))
    return reader.parquet(*map(literal, folders)).select(schema.names)


def read_staged(workspace: Workspace, folder: Path, schema: pa.Schema) -> DataFrame:
    return session(workspace).read.schema(from_arrow_schema(schema)).parquet(literal(folder))


def divide(rows: DataFrame, bounds: list[str], folder: Path) -> None:
    """Write the rows into a folder for each `part` and `day`. Each of the sorted `bounds` is a part's first reader."""

    def part(first: int, last: int) -> Column:
        """Find a row's part by bisection, where it is one of these."""
        if first == last:
            return F.lit(first)
        middle = (first + last) // 2
        return F.when(F.col("user_id") < bounds[middle], part(first, middle)).otherwise(part(middle + 1, last))

    numbered = rows.withColumn("part", part(0, len(bounds)))
    numbered.repartition(len(bounds) + 1, "part").write.partitionBy("part", "day").parquet(str(folder))


def literal(path: Path) -> str:
    """The path as Spark must be given it to read, since Spark expands wildcards."""
    return re.sub(r"([\\*?\[\]{}])", r"\\\1", str(path))
