"""The pipeline's measures, for a ranking from anywhere."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from evenfeed.api.frames import column, require
from evenfeed.jobs.data.arrays import as_lists, codes, numbers
from evenfeed.jobs.evaluation import measure
from evenfeed.lake.errors import EvenfeedError
from evenfeed.lake.schemas import FLAG, NUMBER, TEXT
from evenfeed.models.ragged import Ragged


def metrics(ranked: pd.DataFrame) -> pd.DataFrame:
    """Each measure's `value`, `stderr` and `n`, indexed by its name. A measure that no impression defines is NaN.

    `ranked` has a row for each candidate, in any order, with `impression_key`, `rank` (from 1) and `clicked`.
    `sentiment` and the reader's `mood` add the measures of echo. With `user_id`, the standard error treats a
    reader's impressions as one draw. An impression with any `position` has a figure of accuracy only if each of its
    candidates has an `examination`: how much that position is looked at.
    """
    require(ranked, "ranked candidates", "impression_key", "rank", "clicked")
    impression = codes(column(ranked, "impression_key", TEXT))
    rank = numbers(column(ranked, "rank", NUMBER))
    order = np.lexsort((rank, impression))
    rows = Ragged.from_lengths(rank[order], np.bincount(impression))
    if not len(rows) or (rows.values != rows.positions + 1).any():
        raise EvenfeedError("There must be an impression, and the ranks of each must run 1, 2, 3 and so on.")
    if not ranked["clicked"].dropna().isin([0, 1]).all():
        raise EvenfeedError("clicked must be 1 or 0, or true or false.")
    if pc.any(pc.less_equal(column(ranked, "examination", NUMBER), 0)).as_py():
        raise EvenfeedError("examination must be above 0, or missing where it is not known.")
    first = order[rows.offsets[:-1]]
    lists = {
        "rank": as_lists(rows, rows.positions + 1),
        "clicked": as_lists(rows, column(ranked, "clicked", FLAG).take(order)),
        **{
            name: as_lists(rows, column(ranked, name, NUMBER).take(order))
            for name in ("sentiment", "position", "examination")
        },
    }
    figures = measure.of_ranks(pa.table(lists | {"mood": column(ranked, "mood", NUMBER).take(first)}))
    if "sentiment" not in ranked or "mood" not in ranked:
        figures = {name: figures[name] for name in (*measure.ACCURACY, measure.WEIGHT)}
    user = column(ranked, "user_id", TEXT).take(first)
    reader = np.where(numbers(pc.is_null(user)), len(user) + np.arange(len(user)), codes(user))
    found = pd.DataFrame(measure.summary(figures, reader, {"all": np.ones(len(rows), dtype=bool)}))
    return found.set_index("metric")[["value", "stderr", "n"]].astype({"value": float, "stderr": float})
