"""The analyst's read-only database: one view for each table of the lake."""

import glob
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import duckdb
import pyarrow as pa

from evenfeed.lake.errors import EvenfeedError
from evenfeed.lake.schemas import TABLES
from evenfeed.lake.store import Lake
from evenfeed.sql import engine

# The lake stores a ranked impression as arrays. Its view has one row for each candidate.
_COLUMNS = {
    "backtest": """day, ranker, impression_key, impression_id, user_id,
        unnest(news_id) AS news_id, unnest(rank) AS rank, unnest(score) AS score, unnest(clicked) AS clicked"""
}


def _text(value: str) -> str:
    return "'" + value.replace("'", "''") + "'"


@contextmanager
def _database(lake: Lake, sql: str) -> Iterator[duckdb.DuckDBPyConnection]:
    with tempfile.TemporaryDirectory() as spill, engine.connect(spill) as connection:
        # Opening a table costs time that grows with its days, so only the ones that the query names are opened.
        named = [name for name in TABLES if name in sql.lower()]
        for name in named or TABLES:
            table = TABLES[name]
            folder = lake.folder(name)
            pattern = "day=*/*.parquet" if table.daily else "*.parquet"
            if next(folder.glob(pattern), None):
                hive = "true, hive_types = {'day': DATE}" if table.daily else "false"
                rows = f"read_parquet({_text(f'{glob.escape(str(folder))}/{pattern}')}, hive_partitioning = {hive})"
            else:
                rows = f"empty_{name}"
                connection.from_arrow(table.full_schema.empty_table()).create(rows)
            columns = _COLUMNS.get(name, ", ".join(f'"{column}"' for column in table.full_schema.names))
            connection.execute(f"CREATE VIEW {name} AS SELECT {columns} FROM {rows}")
        allowed = ", ".join(map(_text, {str(lake.root), glob.escape(str(lake.root))}))
        connection.execute(f"SET allowed_directories = [{allowed}]")
        connection.execute("SET enable_external_access = false; SET lock_configuration = true")
        yield connection


def query(lake: Lake, sql: str, parameters: Mapping[str, Any] | None = None, tries: int = 8) -> pa.Table:
    """Run one SELECT over the views."""
    try:
        statements = duckdb.extract_statements(sql)
        if [statement.type for statement in statements] != [duckdb.StatementType.SELECT]:
            raise EvenfeedError("A query must be one SELECT statement: `query` only reads.")
        with _database(lake, sql) as connection:
            return connection.sql(sql, params=dict(parameters or {})).to_arrow_table()
    except duckdb.IOException as error:
        # A step replaced a day between the listing of its files and their reading.
        if tries > 1 and str(lake.root) in str(error):
            return query(lake, sql, parameters, tries - 1)
        raise EvenfeedError(str(error)) from None
    except duckdb.CatalogException as error:
        raise EvenfeedError(f"{str(error).splitlines()[0]} The tables are: {', '.join(TABLES)}.") from None
    except duckdb.Error as error:
        raise EvenfeedError(str(error)) from None
