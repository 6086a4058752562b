"""Running SQL on Arrow data, for the jobs."""

import functools
import math
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb
import psutil
import pyarrow as pa
import pyarrow.dataset as ds

# A job shares the machine with Spark. DuckDB's own limit would be most of its memory.
_MEMORY_GB = max(1.5, psutil.virtual_memory().total / 16e9)
_READERS_A_SHARE = 200_000
# As Parquet, which takes about a tenth of the memory of the same rows.
_SMALL_BYTES, _COMPRESSION = 4_000_000, 10
_SESSION = "SET TimeZone = 'UTC'; SET enable_progress_bar = false"


def connect(spill: str, memory_gb: float | None = None) -> duckdb.DuckDBPyConnection:
    """An in-memory database in UTC that downloads nothing, and overflows into the folder `spill`."""
    limits = {"memory_limit": f"{memory_gb:f}GB"} if memory_gb else {}
    connection = duckdb.connect(config={"autoinstall_known_extensions": False, "temp_directory": spill, **limits})
    connection.execute(_SESSION)
    return connection


@functools.cache
def _shared(process: int) -> duckdb.DuckDBPyConnection:
    """The database of that process, which never spills. A forked one must not use its parent's."""
    return connect("", _MEMORY_GB)


@contextmanager
def _database(small: bool) -> Iterator[duckdb.DuckDBPyConnection]:
    """Starting a database takes longer than most queries on small tables, so those share one."""
    if small:
        with _shared(os.getpid()).cursor() as connection:
            connection.execute(_SESSION)
            yield connection
    else:
        with tempfile.TemporaryDirectory() as spill, connect(spill, _MEMORY_GB) as connection:
            yield connection


def _bytes(table: pa.Table | ds.Dataset) -> float:
    if isinstance(table, ds.FileSystemDataset):
        return sum(Path(file).stat().st_size for file in table.files)
    return table.nbytes / _COMPRESSION if isinstance(table, pa.Table) else math.inf


def select(query: str, **names: Any) -> pa.Table:
    """Run a query. Arrow tables and datasets among `names` are its tables, and the rest its `$parameters`."""
    return select_by_reader(query, 0, **names)


def select_by_reader(query: str, count: int, /, **names: Any) -> pa.Table:
    """The query's rows for one share of `count` readers after another. Tables with a `user_id` are cut to that share.

    DuckDB cannot spill a query with several large joins, so this is what bounds its memory.
    """
    tables = {name: value for name, value in names.items() if isinstance(value, pa.Table | ds.Dataset)}
    parameters = {name: value for name, value in names.items() if name not in tables}
    shares, found = count // _READERS_A_SHARE + 1, []
    with _database(small=shares == 1 and sum(map(_bytes, tables.values())) < _SMALL_BYTES) as connection:
        for share in range(shares):
            for name, table in tables.items():
                if shares > 1 and "user_id" in table.schema.names:
                    connection.from_arrow(table).filter(f"hash(user_id) % {shares} = {share}").create_view(name)
                else:
                    connection.register(name, table)
            found.append(connection.sql(query, params=parameters).to_arrow_table())
    return pa.concat_tables(found)
