"""Reading and publishing the lake's Parquet tables."""

import hashlib
import json
import uuid
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from datetime import date
from pathlib import Path
from typing import Any, TypeAlias

import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from evenfeed.lake import files
from evenfeed.lake.errors import EvenfeedError
from evenfeed.lake.schemas import DATE, TABLES

FORMAT_VERSION = 1

Days = Iterable[date] | None
Rows: TypeAlias = pa.Table | Sequence[dict[str, Any]]


def check_format(found: int, what: Path) -> None:
    if found > FORMAT_VERSION:
        raise EvenfeedError(
            f"{what} has format version {found}, and this Evenfeed reads up to {FORMAT_VERSION}. "
            "Upgrade Evenfeed to open it."
        )


class Lake:
    """A folder of tables. Where `days` is None, a method takes the whole table."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._format = root / "format.json"
        self._staging = root / "_staging"
        if self._format.exists():
            check_format(self._description()["version"], root)

    def _description(self) -> dict[str, Any]:
        return json.loads(self._format.read_text(encoding="utf-8"))

    @property
    def timezone(self) -> str | None:
        """The zone whose midnights divide the days. None before the first ingest."""
        return self._description()["timezone"] if self._format.exists() else None

    def fix_timezone(self, timezone: str) -> None:
        if self.timezone is None:
            files.write_text(self._format, json.dumps({"version": FORMAT_VERSION, "timezone": timezone}))

    def folder(self, table: str, day: date | None = None) -> Path:
        return self.root / table / f"day={day}" if day else self.root / table

    def days(self, table: str) -> list[date]:
        return sorted(date.fromisoformat(path.name[4:]) for path in self.folder(table).glob("day=*"))

    def paths(self, table: str, days: Days = None) -> list[Path]:
        if not TABLES[table].daily:
            return sorted(self.folder(table).glob("*.parquet"))
        days = self.days(table) if days is None else days
        return [path for day in days for path in sorted(self.folder(table, day).glob("*.parquet"))]

    def stamp(self, table: str, days: Days = None) -> str:
        """A short text that changes whenever these days are published again."""
        names = " ".join(path.name for path in self.paths(table, days))
        return hashlib.sha256(names.encode()).hexdigest()[:16]

    def dataset(self, table: str, days: Days = None) -> ds.Dataset:
        """The rows, unread, for a caller that streams or filters them."""
        return ds.dataset(
            [str(path) for path in self.paths(table, days)],
            schema=TABLES[table].full_schema,
            format="parquet",
            partitioning=ds.partitioning(pa.schema({"day": DATE}), flavor="hive"),
            partition_base_dir=str(self.folder(table)),
        )

    def read(self, table: str, days: Days = None, columns: list[str] | None = None) -> pa.Table:
        return self.dataset(table, days).to_table(columns=columns)

    def lock(self, name: str) -> AbstractContextManager[Any]:
        """Wait until no other process holds the lock of this name."""
        return files.lock(self.root / "_locks" / name)

    def scratch(self) -> AbstractContextManager[Path]:
        """A temporary folder that every worker can reach, and that `publish` can take files from."""
        return files.scratch(self._staging)

    def write(self, table: str, rows: Rows, day: date | None = None) -> None:
        """Replace one day, or a table that has no days, with these rows."""
        with self.scratch() as folder:
            write_part(table, rows, folder)
            self.publish(table, folder, day)

    def publish(self, table: str, staged: Path, day: date | None = None) -> None:
        """Check the Parquet files in `staged` and swap them in for one day, or for a table that has none.

        Every file gets a name never used before. So a reader who listed the old files meets a
        missing-file error, never a mixture.
        """
        schema = TABLES[table].schema
        with self.scratch() as folder, self.lock(f"{table}-{day}"):
            ready = folder / "ready"
            ready.mkdir()
            parts = sorted(staged.glob("*.parquet")) or [write_part(table, [], folder)]
            for number, part in enumerate(parts):
                found = pq.read_schema(part)
                if found.names != schema.names:
                    raise ValueError(f"{table} needs the columns {schema.names}, not {found.names}")
                part.rename(ready / f"{number:05d}-{folder.name}.parquet")
            files.swap_in(ready, self.folder(table, day), self._staging)


def write_part(table: str, rows: Rows, folder: Path) -> Path:
    """Add one Parquet file of the table's columns to a scratch folder. Files keep the order of writing."""
    schema = TABLES[table].schema
    if not isinstance(rows, pa.Table):
        rows = pa.Table.from_pylist(list(rows), schema)
    path = folder / f"{sum(1 for _ in folder.iterdir()):05d}-{uuid.uuid4().hex}.parquet"
    pq.write_table(rows.select(schema.names).cast(schema), path, compression="zstd")
    return path
