"""Changing several tables and days together: all of them, or none."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from pathlib import Path

from evenfeed.lake import disk, pending
from evenfeed.lake.store import Change, Lake


class Draft(Lake):
    """The lake as it will be. It reads its own writes, which nobody else sees yet."""

    def __init__(self, lake: Lake, folder: Path) -> None:
        vars(self).update(vars(lake))
        self._base, self._changes = lake, folder
        self.changed: dict[tuple[str, date | None], Path] = {}
        self.updates: list[tuple[str, Change, date | None]] = []

    def folder(self, table: str, day: date | None = None) -> Path:
        return self.changed.get((table, day)) or self._base.folder(table, day)

    def days(self, table: str) -> list[date]:
        mine = {day: any(path.iterdir()) for (name, day), path in self.changed.items() if name == table and day}
        return sorted(day for day in {*self._base.days(table), *mine} if mine.get(day, True))

    def update(self, table: str, change: Change, day: date | None = None) -> None:
        """Note the change. It is made at the commit, to the rows as they are then."""
        self.updates.append((table, change, day))

    def _swap_in(self, ready: Path | None, table: str, day: date | None) -> None:
        staged = self.changed.setdefault((table, day), self._changes / pending.name(table, day))
        shutil.rmtree(staged, ignore_errors=True)
        if ready:
            ready.rename(staged)
        else:
            staged.mkdir()


@contextmanager
def drafting(lake: Lake) -> Iterator[Draft]:
    """A draft that is published when the block ends, and thrown away if the block fails.

    One rename commits it. If the process dies after that, whoever uses the lake next swaps in the rest.
    The caller holds the lock that keeps other writers off these tables.
    """
    lake.finish_pending()
    with lake.scratch() as scratch:
        folder = scratch / "changes"
        folder.mkdir()
        draft = Draft(lake, folder)
        yield draft
        if not draft.changed and not draft.updates:
            return
        disk.seal(folder)  # the slow part, before others have to wait
        with lake.held_still():
            for table, change, day in draft.updates:
                draft.write(table, change(lake.live.read(table, [day] if day else None).to_pylist()), day)
            lake.commit(folder)
