"""Changing several tables and days together: all of them, or none."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from pathlib import Path

from evenfeed.lake.store import PLAN, Lake


class Draft(Lake):
    """The lake as it will be. It reads its own writes, which nobody else sees yet."""

    def __init__(self, lake: Lake, folder: Path) -> None:
        super().__init__(lake.root)
        self._changes = folder
        self.changed: dict[tuple[str, date | None], Path] = {}

    def folder(self, table: str, day: date | None = None) -> Path:
        return self.changed.get((table, day)) or super().folder(table, day)

    def days(self, table: str) -> list[date]:
        mine = {day: any(path.iterdir()) for (name, day), path in self.changed.items() if name == table and day}
        return sorted(day for day in {*super().days(table), *mine} if mine.get(day, True))

    def _swap_in(self, ready: Path | None, table: str, day: date | None) -> None:
        staged = self.changed.setdefault((table, day), self._changes / f"{table}-{day}")
        shutil.rmtree(staged, ignore_errors=True)
        if ready:
            ready.rename(staged)
        else:
            staged.mkdir()


@contextmanager
def drafting(lake: Lake) -> Iterator[Draft]:
    """A draft that is published when the block ends, in the order written, and thrown away if the block fails.

    One rename commits it. If the process dies after that, whoever opens the lake next swaps in the rest.
    The caller holds the lock that keeps other writers off these tables.
    """
    lake.finish_pending()
    with lake.scratch() as scratch:
        folder = scratch / "changes"
        folder.mkdir()
        draft = Draft(lake, folder)
        yield draft
        plan = [
            {"table": table, "day": day, "folder": path.name, "files": sorted(part.name for part in path.iterdir())}
            for (table, day), path in draft.changed.items()
        ]
        (folder / PLAN).write_text(json.dumps(plan, default=str), encoding="utf-8")
        folder.rename(lake.pending)
        lake.finish_pending()
