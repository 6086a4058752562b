"""Reading the lake as it stood at one moment, while others write to it.

A snapshot is a scratch folder of hard links, filled a day at a time: by its owner on first reading that day, or by
a writer just before replacing it. So it costs nothing for the days that nobody touches, and holds up no writer.
"""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from pathlib import Path

from evenfeed.lake import disk, files, integrity
from evenfeed.lake.files import SNAPSHOT
from evenfeed.lake.schemas import TABLES
from evenfeed.lake.store import Change, Lake, unit_path, write_part


class Snapshot(Lake):
    """The lake at one moment, with this object's own writes, which are published at once."""

    def __init__(self, lake: Lake, folder: Path) -> None:
        vars(self).update(vars(lake))
        self._kept = folder

    def folder(self, table: str, day: date | None = None) -> Path:
        kept = self._kept / unit_path(table, day)
        if (day or not TABLES[table].daily) and not kept.exists():
            with self.held_still():
                files.keep_links(self.live.folder(table, day), kept)
        return kept

    def days(self, table: str) -> list[date]:
        with self.held_still():
            kept = {day: any(self.folder(table, day).iterdir()) for day in super().days(table)}
            return sorted(day for day in {*self.live.days(table), *kept} if kept.get(day, True))

    def _whole(self, path: Path) -> Path:
        return integrity.require_whole(path, known_as=self.root / path.relative_to(self._kept))

    def update(self, table: str, change: Change, day: date | None = None) -> None:
        """Change the published rows and, apart from them, this snapshot's, which gain nobody else's."""
        rows = change(self.read(table, [day] if day else None).to_pylist())
        self.live.update(table, change, day)
        for path in self.folder(table, day).glob("*"):
            path.unlink()
        write_part(table, rows, self.folder(table, day))

    def _swap_in(self, ready: Path | None, table: str, day: date | None) -> None:
        if ready:
            disk.seal(ready)  # the slow part, before others have to wait
        with self.held_still():
            super()._swap_in(ready, table, day)
            shutil.rmtree(self.folder(table, day))
            self.folder(table, day)


@contextmanager
def snapshot(lake: Lake) -> Iterator[Lake]:
    """The lake as it stands now. A snapshot or a draft is its own, and whoever may only read gets the live lake."""
    if lake is not lake.live or not lake.writable:
        yield lake
        return
    with lake.in_use(), lake.scratch() as scratch:
        with lake.held_still():
            (scratch / SNAPSHOT).mkdir()
        try:
            yield Snapshot(lake, scratch / SNAPSHOT)
        finally:
            with lake.lock("commit"):  # writers stop adding to it
                (scratch / SNAPSHOT).rename(scratch / "ended")
