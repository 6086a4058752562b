"""Checks a request for simulated logs, then writes them a day at a time."""

from collections.abc import Callable, Iterable, Iterator
from datetime import date, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from evenfeed.jobs.simulate.catalogue import make_catalogue
from evenfeed.jobs.simulate.histories import make_histories
from evenfeed.jobs.simulate.impressions import MIN_CANDIDATES, draw_impressions, draw_seconds
from evenfeed.jobs.simulate.readers import make_readers, plan_visits
from evenfeed.jobs.simulate.tsv import BehaviorLines, news_lines

# About 150,000 candidates: enough to hide Python's overhead, and a few megabytes an array.
IMPRESSIONS_PER_BLOCK = 4_000


def simulate(
    out: Path,
    *,
    days: int = 7,
    impressions: int = 7000,
    readers: int = 1500,
    articles: int = 3000,
    seed: int = 0,
    start: date = date(2025, 3, 3),
    on_day: Callable[[date], None] | None = None,
) -> list[Path]:
    """Write `out/YYYY-MM-DD/behaviors.tsv` and `news.tsv` for each day, and return the day folders.

    The sizes are totals over all days; there are never more readers than impressions. `on_day` is called
    once a day's folder is complete. Raises ValueError for impossible sizes, and FileExistsError if any of
    the folders exists, in both cases before writing anything.
    """
    _check(days, impressions, readers, articles, seed, start)
    dates = [start + timedelta(days=index) for index in range(days)]
    folders = [out / day.isoformat() for day in dates]
    for folder in folders:
        if folder.exists() or folder.is_symlink():
            raise FileExistsError(f"{folder} already exists: remove it, or choose another folder or start")

    out.mkdir(parents=True, exist_ok=True)
    site = _Site(days, impressions, min(readers, impressions), articles, seed)
    for index, (day, folder) in enumerate(zip(dates, folders, strict=True)):
        _write_folder(folder, {"news.tsv": site.news(index), "behaviors.tsv": site.behaviors(index, day)})
        if on_day is not None:
            on_day(day)
    return folders


def _check(days: int, impressions: int, readers: int, articles: int, seed: int, start: date) -> None:
    for name, value, least, reason in [
        ("days", days, 1, ""),
        ("impressions", impressions, days, " (one for each day)"),
        ("readers", readers, 1, ""),
        ("articles", articles, days + MIN_CANDIDATES, " (one for each day, and two to begin with)"),
        ("seed", seed, 0, ""),
    ]:
        if value < least:
            raise ValueError(f"{name} must be at least {least}{reason}, not {value}")
    if days - 1 > (date.max - start).days:
        raise ValueError(f"{days} days from {start} run past the end of the calendar")


class _Site:
    """The state that carries over from one day to the next. Days must be read in order."""

    def __init__(self, days: int, impressions: int, readers: int, articles: int, seed: int) -> None:
        self.rng = np.random.default_rng(seed)
        self.catalogue = make_catalogue(articles, days, self.rng)
        self.readers = make_readers(readers, self.rng)
        self.visits = plan_visits(readers, impressions, days, self.rng)
        self.histories = make_histories(self.catalogue, self.readers, self.visits, self.rng)
        self.lines = BehaviorLines(self.catalogue)

    def news(self, index: int) -> Iterator[str]:
        first = self.catalogue.published_before(24 * index) if index else 0
        return news_lines(self.catalogue, range(first, self.catalogue.published_before(24 * (index + 1))))

    def behaviors(self, index: int, day: date) -> Iterator[str]:
        """The day's lines in blocks. Only after the last do its clicks enter the histories."""
        visits = self.visits[index]
        seconds = draw_seconds(len(visits), self.rng)
        clickers, clicked = [], []
        for hour, block in _blocks(seconds):
            who = visits[block]
            history = self.histories.of(who)
            drawn = draw_impressions(self.catalogue, self.readers, who, history, 24 * index + hour, self.rng)
            clickers.append(np.repeat(who, drawn.candidates.lengths)[drawn.clicked])
            clicked.append(drawn.candidates.values[drawn.clicked])
            yield self.lines.format(day, seconds[block], who, history, drawn)
        self.histories.extend(np.concatenate(clickers), np.concatenate(clicked))
        self.readers.drift(self.rng)


def _blocks(seconds: np.ndarray) -> Iterator[tuple[int, slice]]:
    """Runs of impressions within one hour, and so with the same articles on show."""
    edges = np.searchsorted(seconds, 3600 * np.arange(25))
    for hour in range(24):
        for first in range(edges[hour], edges[hour + 1], IMPRESSIONS_PER_BLOCK):
            yield hour, slice(first, min(first + IMPRESSIONS_PER_BLOCK, edges[hour + 1]))


def _write_folder(folder: Path, files: dict[str, Iterable[str]]) -> None:
    """Write the files into a folder that appears whole or not at all, so that no half day can be ingested."""
    with TemporaryDirectory(prefix=".simulating-", dir=folder.parent) as scratch:
        draft = Path(scratch, folder.name)
        draft.mkdir()
        for name, lines in files.items():
            with (draft / name).open("w", encoding="utf-8", newline="") as file:
                file.writelines(lines)
        draft.rename(folder)
