"""A DuckDB session for merging parsed rows into the lake a day at a time, in bounded memory."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.dataset as ds

from evenfeed.lake.errors import EvenfeedError
from evenfeed.lake.schemas import TABLES
from evenfeed.lake.store import Lake, write_part
from evenfeed.sql import engine

_PART_ROWS = 200_000


class Database:
    """Arrow data among the `names` of a call are tables from then on, and the rest are its `$parameters`."""

    def __init__(self, lake: Lake, connection: duckdb.DuckDBPyConnection) -> None:
        self.lake = lake
        self._connection = connection

    def define(self, **names: Any) -> None:
        for name, value in names.items():
            if isinstance(value, pa.Table | ds.Dataset):
                self._connection.register(name, value)

    def run(self, query: str, **names: Any) -> duckdb.DuckDBPyRelation:
        """A statement runs at once, and a query when its rows are asked for."""
        self.define(**names)
        return self._connection.sql(query, params={name: names[name] for name in re.findall(r"\$(\w+)", query)})

    def keep(self, table: str, query: str, **names: Any) -> None:
        self.run(f"CREATE OR REPLACE TEMP TABLE {table} AS {query}", **names)

    def select(self, query: str, **names: Any) -> pa.Table:
        return self.run(query, **names).to_arrow_table()

    def value(self, query: str, **names: Any) -> Any:
        return self.run(query, **names).fetchall()[0][0]

    def write(self, table: str, day: date | None, query: str, append: bool = False, **names: Any) -> None:
        """Publish a query's rows. A day that is left with none is dropped."""
        with self.lake.scratch() as folder:
            batches: Any = self.run(query, **names).to_arrow_reader(_PART_ROWS)
            if [write_part(table, pa.table(batch), folder) for batch in batches if len(batch)]:
                (self.lake.append if append else self.lake.publish)(table, folder, day)
            elif not append and day:
                self.lake.drop(table, day)
            elif not append:
                self.lake.publish(table, folder)

    def write_if_changed(self, table: str, day: date, query: str, **names: Any) -> bool:
        """An unchanged day keeps its files, so that nothing which was made from it has to be made again."""
        self.keep("proposed", query, **names)
        columns = ", ".join(f'"{name}"' for name in TABLES[table].schema.names)
        digest = f"SELECT [count(*), coalesce(sum(hash(to_json(({columns})))), 0)] FROM"
        present = self.lake.dataset(table, [day])
        if present.files:
            changed = self.value(f"{digest} proposed") != self.value(f"{digest} present", present=present)
        else:
            changed = self.value("SELECT count(*) > 0 FROM proposed")
        if changed:
            self.write(table, day, "FROM proposed")
        return changed


@contextmanager
def database(lake: Lake, memory_gb: float) -> Iterator[Database]:
    with lake.scratch() as spill, engine.connect(str(spill), memory_limit=f"{memory_gb:f}GB") as connection:
        try:
            yield Database(lake, connection)
        except duckdb.OutOfMemoryException:
            raise EvenfeedError(
                f"Merging one day needs over {memory_gb:g} GB of memory. Raise input.memory_gb. Nothing was stored."
            ) from None
