"""Dividing a night's training window by time: training, then early stopping, then promotion."""

from dataclasses import dataclass
from datetime import date, datetime

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds

from evenfeed.jobs.config.settings import Train
from evenfeed.jobs.config.workspace import window
from evenfeed.jobs.quality import gate
from evenfeed.jobs.training.view_samples import days_of_views
from evenfeed.lake.store import Lake
from evenfeed.sql.engine import select

_HOLDOUT_SHARE = 0.1
USABLE = """(
    FROM impressions WHERE len(clicks) BETWEEN 1 AND len(candidates) - 1
    UNION ALL BY NAME
    SELECT day, impression_key, user_id, time, history, [clicked] AS clicks,
        list_sort(list_distinct(list_append(negatives, clicked))) AS candidates
    FROM view_samples
)"""
"""SQL for the rows to learn from and to judge by, shaped like `impressions`, over the tables that `sources` gives.

They are the impressions with both a click and an unclicked article, and each sampled view among its negatives.
"""
_NEWEST = f"FROM (SELECT time, len(clicks) AS n FROM {USABLE} ORDER BY ALL DESC LIMIT $enough) ORDER BY ALL"


@dataclass(frozen=True)
class Split:
    days: list[date]
    train_from: datetime
    train_until: datetime
    """Impressions between these moments, both included, are trained on."""
    stop_until: datetime
    """Later ones up to this moment choose the epoch. The rest fit nothing, and decide promotion."""

    @property
    def training(self) -> ds.Expression:
        return (ds.field("time") >= self.train_from) & (ds.field("time") <= self.train_until)


def sources(lake: Lake, days: list[date], when: ds.Expression | None = None) -> dict[str, ds.Dataset]:
    """The tables that `USABLE` reads."""
    tables = {
        "impressions": lake.dataset("impressions", days),
        "view_samples": lake.dataset("samples", days_of_views(lake, days)),
    }
    return tables if when is None else {name: rows.filter(when) for name, rows in tables.items()}


def split(lake: Lake, settings: Train, night: date, holdouts: int = 2) -> Split | None:
    """Divide the window's passed days. None if they have no `USABLE` row."""
    days = gate.passed_days(lake, window(night, settings.window_days))
    # Older impressions than these can change neither the size of a hold-out nor which clicks fit under the cap.
    enough = settings.max_clicks + holdouts * settings.max_holdout + int(settings.max_holdout / _HOLDOUT_SHARE)
    usable = select(_NEWEST, **sources(lake, days), enough=enough)
    times = usable["time"]
    if not len(times):
        return None
    held = min(int(len(times) * _HOLDOUT_SHARE), settings.max_holdout)
    last = len(times) - holdouts * held - 1
    fitting = int((np.cumsum(usable["n"].to_numpy()[last::-1]) <= settings.max_clicks).sum())
    return Split(days, *(times[at].as_py() for at in (last + 1 - max(fitting, 1), last, last + held)))


def between(lake: Lake, days: list[date], after: datetime, until: datetime) -> pa.Table:
    """The `USABLE` rows of a hold-out, in order of time."""
    tables = sources(lake, days, (ds.field("time") > after) & (ds.field("time") <= until))
    return select(f"FROM {USABLE} ORDER BY time, impression_key", **tables)
