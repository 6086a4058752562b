"""The analyst's read-only database: one view for each table of the lake."""

import glob
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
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


def _create_view(connection: duckdb.DuckDBPyConnection, name: str, folder: Path) -> None:
    """Create the view of one table, over its files in `folder`. A column that a file lacks is null in its rows."""
    table = TABLES[name]
    pattern = "day=*/*.parquet" if table.daily else "*.parquet"
    if next(folder.glob(pattern), None):
        # `union_by_name` would also fill in missing columns, but it opens every file, whichever days are asked for.
        stored = connection.from_arrow(table.schema.empty_table())
        schema = ", ".join(
            f"{_text(column)}: {{name: {_text(column)}, type: {_text(str(kind))}, default_value: NULL}}"
            for column, kind in zip(stored.columns, stored.types, strict=True)
        )
        paths = _text(f"{glob.escape(str(folder))}/{pattern}")
        hive = "true, hive_types = {'day': DATE}" if table.daily else "false"
        rows = f"read_parquet({paths}, schema = MAP {{{schema}}}, hive_partitioning = {hive})"
    else:
        rows = f"empty_{name}"
        connection.from_arrow(table.full_schema.empty_table()).create(rows)
    columns = _COLUMNS.get(name, ", ".join(f'"{column}"' for column in table.full_schema.names))
    connection.execute(f"CREATE VIEW {name} AS SELECT {columns} FROM {rows}")


@contextmanager
def _database(lake: Lake, sql: str) -> Iterator[duckdb.DuckDBPyConnection]:
    """Open a database that has the views which `sql` needs, and that can read nothing outside the lake."""
    with tempfile.TemporaryDirectory() as temporary, engine.connect(f"{temporary}/spill") as connection:
        # DuckDB takes a backslash in a path for a separator, and a folder named `a=b` for a column. Through a link
        # it never sees the lake's own path.
        link = Path(temporary, "lake")
        link.symlink_to(lake.root.absolute())
        try:
            # Opening a table costs time that grows with its days, so only the ones that the query names are opened.
            for name in [name for name in TABLES if name in sql.lower()] or TABLES:
                _create_view(connection, name, link / lake.folder(name).relative_to(lake.root))
            connection.execute(f"SET VARIABLE zone = {_text(lake.timezone or 'UTC')}")
            allowed = ", ".join(map(_text, {str(link), glob.escape(str(link))}))
            connection.execute(f"SET allowed_directories = [{allowed}]")
            connection.execute("SET enable_external_access = false; SET lock_configuration = true")
            yield connection
        except duckdb.Error as error:
            raise type(error)(str(error).replace(str(link), str(lake.root))) from None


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
