"""Dividing the readers into parts, and running one function on each: in Spark's workers, or here if they are few.

    parts = Parts.of(workspace, [readers], size)                  # for tables that are stored in order of reader
    with Parts.of_logs(workspace, {"reads": days}, size) as parts: ...      # for the logs, which are not
    results = parts.run(work, folder)

A part is a range of reader ids. So the parts' files, one after another, are in order of reader if each one is.
"""

import shutil
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import date
from pathlib import Path

import numpy as np
import pyarrow.dataset as ds

from evenfeed.jobs.config.workspace import Workspace
from evenfeed.jobs.runtime import workers
from evenfeed.lake.store import Lake

_SAMPLED_A_PART = 500


@dataclass(frozen=True)
class Part:
    workspace: Workspace
    """After `Parts.of_logs`, the logs that were named have only this part's rows."""
    number: int
    readers: ds.Expression
    """Selects this part's rows of any other table."""
    _attempt: Path

    def folder(self, name: str) -> Path:
        """Where to write files. They are moved to the folder of that name in the one that `run` was given."""
        # With no `parents`, a late attempt cannot bring back a deleted scratch folder, and leave readers' rows there.
        (self._attempt / name).mkdir(exist_ok=True)
        return self._attempt / name


@dataclass(frozen=True)
class Parts:
    workspace: Workspace
    bounds: list[str]
    """The first id of each part but the first."""
    few: int = 1
    """So many parts are done sooner in this process than Spark could start on them."""
    _divided: dict[str, Path] = field(default_factory=dict)

    @classmethod
    def of(cls, workspace: Workspace, tables: Sequence[ds.Dataset], size: int, few: int = 1) -> Parts:
        """Choose parts that each have about `size` of these tables' rows, at most."""
        count = -(-sum(table.count_rows() for table in tables) // size)
        if count < 2:
            return cls(workspace, [], few)
        step, passed, sample = max(size // _SAMPLED_A_PART, 1), 0, []
        for batch in (batch for table in tables for batch in table.to_batches(["user_id"])):
            sample += batch["user_id"].take(np.arange(-passed % step, len(batch), step)).to_pylist()
            passed += len(batch)
        sample.sort()
        return cls(workspace, sorted({sample[number * len(sample) // count] for number in range(1, count)}), few)

    @classmethod
    @contextmanager
    def of_logs(
        cls, workspace: Workspace, days: Mapping[str, list[date]], size: int, unread: Sequence[str] = ()
    ) -> Iterator[Parts]:
        """Do the same for these days of these tables, and have Spark give each part its own copy of its rows.

        The copy lacks the columns that are `unread`.
        """
        parts = cls.of(workspace, [workspace.lake.dataset(table, some) for table, some in days.items()], size)
        if not parts.in_spark:
            yield parts
            return
        from evenfeed.jobs.runtime import spark

        with workspace.lake.scratch() as folder:
            for table, some in days.items():
                if workspace.lake.paths(table, some):
                    spark.divide(spark.read(workspace, table, some).drop(*unread), parts.bounds, folder / table)
            yield replace(parts, _divided={table: folder / table for table in days})

    def __len__(self) -> int:
        return len(self.bounds) + 1

    @property
    def in_spark(self) -> bool:
        return len(self) > self.few

    def run[Result](self, work: Callable[[Part], Result], into: Path) -> list[Result]:
        """Give each part's result, which should be small, and gather the parts' files in the scratch folder `into`.

        Spark may run a task several times, and an attempt that lost can still be writing after the job has returned.
        So each attempt has a folder of its own, and only the files of those whose results Spark took are moved in.
        """
        attempts = into.absolute() / f"_attempts-{uuid.uuid4().hex}"

        def attempt(number: int) -> tuple[Path, Result]:
            (folder := attempts / uuid.uuid4().hex).mkdir()
            return folder, work(self._part(number, folder))

        attempts.mkdir()
        try:
            numbers = range(len(self))
            done = (
                workers.on_spark(self.workspace, attempt, numbers)
                if self.in_spark
                else workers.on_threads(attempt, numbers)
            )
            for number, (folder, _) in enumerate(done):
                for path in folder.glob("*/*"):
                    (into / path.parent.name).mkdir(exist_ok=True)
                    path.rename(into / path.parent.name / f"{number:06d}-{path.name}")
            return [result for _, result in done]
        finally:
            shutil.rmtree(attempts, ignore_errors=True)

    def _part(self, number: int, attempt: Path) -> Part:
        readers, workspace = ds.scalar(True), self.workspace
        if number > 0:
            readers &= ds.field("user_id") >= self.bounds[number - 1]
        if number < len(self.bounds):
            readers &= ds.field("user_id") < self.bounds[number]
        if self._divided:
            own = {table: folder / f"part={number}" for table, folder in self._divided.items()}
            workspace = replace(workspace, lake=_WithOwnTables(workspace.lake, own))
        return Part(workspace, number, readers, attempt)


class _WithOwnTables(Lake):
    """A lake to read, in which some daily tables come from other folders."""

    def __init__(self, lake: Lake, own: dict[str, Path]) -> None:
        vars(self).update(vars(lake))
        self._whole_lake, self._own = lake, own

    def folder(self, table: str, day: date | None = None) -> Path:
        if table not in self._own:
            return self._whole_lake.folder(table, day)
        return self._own[table] / f"day={day}" if day else self._own[table]

    def days(self, table: str) -> list[date]:
        return super().days(table) if table in self._own else self._whole_lake.days(table)
