"""Fitting a blend's two sets of weights, on scores that earlier nights' rankers gave before they saw any click."""

from datetime import date, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds

from evenfeed.jobs.data.arrays import lengths, numbers
from evenfeed.jobs.evaluation.choices import OFFSET
from evenfeed.lake.store import Lake
from evenfeed.models.blend import Evidence, fit_blend
from evenfeed.models.ragged import Ragged

Weights = dict[str, float]

# A signal starts at these weights, among logged candidates and in a list.
_DEFAULTS = {
    "click_rate": (0.3, 0.1),
    "rate_3h": (0.4, 0.3),
    "rate_24h": (0.4, 0.3),
    "promoted": (0.0, 0.5),
    "reads_6min": (0.0, 0.1),
    "reads_15min": (0.0, 0.4),
    "reads_1h": (0.0, 0.2),
    "reads_6h": (0.0, 0.1),
    "reads_48h": (0.0, 0.0),
    "still_read": (0.0, 0.2),
    "freshness": (0.0, 1.0),
    "just_out": (0.0, 0.5),
    "co_read": (0.0, 0.7),
    "category": (0.0, 0.5),
    "category_rate": (0.0, 0.6),
    "subcategory": (0.0, 0.3),
    "click_appeal": (0.5, 0.1),
    "history_appeal": (0.5, 0.3),
}
_PASSED_OVER = 0.7
# A trained network's score is already a log-odds. One that has barely trained has tiny scores and earns a huge weight,
# which would go to its successor.
_MOST_FOR_A_NETWORK = 1.5
# The weights that a fit starts from count as much as this many choices, so a few days of noise cannot move them far.
_PRIOR_PAGES, _PRIOR_READS, _PRIOR_OWN_PAGES = 1000, 20, 100


def fit_weights(
    lake: Lake, days: list[date], until: datetime, networks: list[str], appeals: list[str]
) -> tuple[Weights, Weights]:
    """Fit the weights for logged candidates and for lists, on these days up to a moment.

    Reads that we did not cause show what is in demand. Once the site shows our lists, their clicks show what such
    demand is worth in a list, so they have the last word.
    """
    names = [name for name in _DEFAULTS if not name.endswith("appeal") or name in appeals]
    pages, lists = (
        dict.fromkeys(networks, 1 / len(networks)) | {name: _DEFAULTS[name][kind] for name in names} for kind in (0, 1)
    )
    early = ds.field("time") <= until
    pages = fit_blend(_read(lake, "signals", days, early), pages, _PRIOR_PAGES)
    lists = fit_blend(_read(lake, "list_signals", days, early & ~ds.field("ours")), lists, _PRIOR_READS)
    # A site's own list shows some articles again and again, which hides readers' tiring of them.
    lists["passed_over"] = _PASSED_OVER
    lists = fit_blend(_read(lake, "list_signals", days, early & ds.field("ours")), lists, _PRIOR_OWN_PAGES)
    for weights in (pages, lists):
        weights |= {name: min(weights[name], _MOST_FOR_A_NETWORK) for name in networks}
    return pages, lists


def _read(lake: Lake, table: str, days: list[date], which: ds.Expression) -> Evidence:
    """Read the stored choices. A signal that a day lacks, as before there is any network, is 0 on it."""
    stored = [rows for day in days if len(rows := lake.dataset(table, [day]).to_table(filter=which))]
    names = {name for rows in stored for name in pc.unique(rows["signal"]).to_pylist()}
    firsts = [rows.filter(pc.equal(rows["signal"], rows["signal"][0])) for rows in stored]
    clicked = pa.chunked_array([chunk for rows in firsts for chunk in rows["clicked"].chunks], pa.list_(pa.bool_()))

    def scores(name: str) -> np.ndarray:
        found = [numbers(pc.list_flatten(rows.filter(ds.field("signal") == name)["score"])) for rows in stored]
        sizes = [lengths(first["clicked"]).sum() for first in firsts]
        return np.concatenate(
            [one if len(one) == size else np.zeros(size) for one, size in zip(found, sizes, strict=True)]
        )

    signals = {name: scores(name) for name in sorted(names)}
    return Evidence(Ragged.places(lengths(clicked)), signals, numbers(pc.list_flatten(clicked)), signals.pop(OFFSET, 0))
