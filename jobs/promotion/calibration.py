"""The stored out-of-time scores that a blend is fitted on."""

from dataclasses import dataclass
from datetime import date, datetime

import numpy as np
import pyarrow.compute as pc
import pyarrow.dataset as ds

from evenfeed.jobs.data.arrays import lengths, numbers
from evenfeed.lake.store import Lake
from evenfeed.models.ragged import Ragged


@dataclass(frozen=True)
class Evidence:
    """Impressions as earlier nights' rankers scored them, before anything had seen their clicks."""

    shown: Ragged
    signals: dict[str, np.ndarray]
    clicked: np.ndarray

    @classmethod
    def read(cls, lake: Lake, days: list[date], until: datetime, names: list[str]) -> "Evidence":
        """Read it from those of the days that have all these signals, up to a moment."""
        days = [day for day in days if {*names} <= {*pc.unique(lake.read("signals", [day], ["signal"])[0]).to_pylist()}]
        stored = lake.dataset("signals", days).to_table(filter=ds.field("time") <= until)
        by_name = {name: stored.filter(ds.field("signal") == name) for name in names}
        first = by_name[names[0]]
        clicked = numbers(pc.list_flatten(first["clicked"]))
        shown = Ragged.places(lengths(first["clicked"]))
        signals = {name: numbers(pc.list_flatten(rows["score"])) for name, rows in by_name.items()}
        return cls(shown, signals, clicked)
