"""The logs that benchmarks run on. They are made once, and kept under build/."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from evenfeed.jobs.config.workspace import Workspace
from evenfeed.jobs.ingest.job import ingest
from evenfeed.jobs.simulate import simulate

BUILD = Path("build/bench").absolute()
SHAPES = {
    "small": {"impressions": 157_000, "readers": 50_000, "articles": 51_000},
    "tenth": {"impressions": 220_000, "readers": 71_100, "articles": 10_100},
    "large": {"impressions": 2_200_000, "readers": 711_000, "articles": 101_000},
    "million": {"impressions": 1_200_000, "readers": 1_000_000, "articles": 50_000},
}


@dataclass(frozen=True)
class Row:
    """One line of the table. `ratio` is above 1 when we are faster."""

    name: str
    ours: float
    baseline: float
    unit: str
    note: str = ""

    @property
    def ratio(self) -> float:
        return self.baseline / self.ours if self.unit == "s" else self.ours / self.baseline


@dataclass(frozen=True)
class Logs:
    name: str
    folder: Path

    @classmethod
    def shaped(cls, shape: str) -> "Logs":
        folder = BUILD / "logs" / shape
        if not folder.exists():
            simulate(folder, days=7, **SHAPES[shape])
        return cls(shape, folder)

    def stored(self, *overrides: str) -> Workspace:
        site = Workspace.open_or_create(BUILD / "sites" / self.name, overrides)
        if not site.lake.days("impressions"):
            ingest(site, [self.folder])
        return site

    @property
    def days(self) -> list[date]:
        return self.stored().lake.days("impressions")


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started
