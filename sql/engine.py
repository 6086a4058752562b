"""Running SQL on Arrow data, for the jobs."""

import tempfile
from typing import Any

import duckdb
import psutil
import pyarrow as pa
import pyarrow.dataset as ds

# A job shares the machine with Spark. DuckDB's own limit would be most of its memory.
_MEMORY = f"{max(1500, psutil.virtual_memory().total // 16_000_000)}MB"


def connect(spill: str, **limits: str) -> duckdb.DuckDBPyConnection:
    """An in-memory database in UTC that downloads nothing, and overflows into the folder `spill`."""
    connection = duckdb.connect(config={"autoinstall_known_extensions": False, "temp_directory": spill, **limits})
    connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
    return connection


def select(query: str, **names: Any) -> pa.Table:
    """Run a query. Arrow tables and datasets among `names` are its tables, and the rest its `$parameters`."""
    tables = {name: value for name, value in names.items() if isinstance(value, pa.Table | ds.Dataset)}
    with tempfile.TemporaryDirectory() as spill, connect(spill, memory_limit=_MEMORY) as connection:
        for name, table in tables.items():
            connection.register(name, table)
        parameters = {name: value for name, value in names.items() if name not in tables}
        return connection.sql(query, params=parameters).to_arrow_table()
