"""Dividing a night's training window by time: training, then early stopping, then promotion."""

from dataclasses import dataclass
from datetime import date, datetime

import pyarrow as pa
import pyarrow.dataset as ds

from evenfeed.jobs import gate
from evenfeed.jobs.workspace import Workspace, window
from evenfeed.sql.engine import select

USABLE = "len(clicks) BETWEEN 1 AND len(candidates) - 1"


@dataclass(frozen=True)
class Split:
    days: list[date]
    train_until: datetime
    """Impressions up to and including this moment are trained on."""
    stop_until: datetime
    """Later ones up to this moment choose the epoch. The rest fit nothing, and decide promotion."""


def split(workspace: Workspace, night: date) -> Split | None:
    """None if the window's passed days hold no impression with both a click and an unclicked article."""
    settings = workspace.settings.train
    days = gate.passed_days(workspace, window(night, settings.window_days))
    impressions = workspace.lake.dataset("impressions", days)
    times = select(f"SELECT time FROM impressions WHERE {USABLE} ORDER BY time", impressions=impressions)["time"]
    if not len(times):
        return None
    held = min(int(len(times) * settings.holdout_share), settings.max_holdout)
    return Split(days, times[-2 * held - 1].as_py(), times[-held - 1].as_py())


def between(workspace: Workspace, days: list[date], after: datetime, until: datetime) -> pa.Table:
    """The impressions of a hold-out, in order of time."""
    rows = workspace.lake.dataset("impressions", days).filter((ds.field("time") > after) & (ds.field("time") <= until))
    return select(f"SELECT * FROM rows WHERE {USABLE} ORDER BY time, impression_key", rows=rows.to_table())
