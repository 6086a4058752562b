"""How much readers look at each position, as measured on the logs that give positions."""

from dataclasses import dataclass
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenfeed.jobs.config.workspace import Workspace, window
from evenfeed.jobs.data.arrays import Impressions, codes, lengths, numbers
from evenfeed.jobs.data.results import EXAMINATION
from evenfeed.jobs.quality import gate
from evenfeed.lake.store import Lake
from evenfeed.models.position import fit_examination, usual_examination
from evenfeed.models.ragged import Ragged
from evenfeed.sql.engine import select

LAST_POSITION = 50
"""Later positions count as this one."""
LOOKS = f"[$weights[least(greatest(one, 1), {LAST_POSITION})] FOR one IN {{}}]"
"""SQL, to be formatted with a list of positions, for their `Examination.weights`."""
_DAYS = 14
# The largest standard error of the logarithm of a deep position's weight. It leaves an AUC uncertain by about 0.02.
_PRECISE = 0.25
_DEEP = 10

# Our own lists put an article where it is because of its relevance to that reader, and only chance moves it from
# there. On other lists, an article is taken to be as relevant to one reader as to the next, for some hours. Our named
# feeds are personal and never varied, so they tell nothing.
_CELLS = f"""
    WITH shown AS (
        SELECT unnest(candidates) AS news_id, least(unnest(positions), {LAST_POSITION}) AS position,
            unnest(rank_planned) AS planned, clicks, epoch(time)::BIGINT // (6 * 3600) AS period
        FROM impressions LEFT JOIN (SELECT impression_key, rank_planned FROM own) USING (impression_key)
        WHERE positions IS NOT NULL AND clicks IS NOT NULL
            AND impression_key NOT IN (SELECT impression_key FROM own WHERE rank_planned IS NULL)
    ), cells AS (
        SELECT hash(period, coalesce(planned::TEXT, '#' || news_id)) AS cell, position, count(*) AS showings,
            count_if(list_contains(clicks, news_id))::BIGINT AS clicked
        FROM shown WHERE position >= 1 GROUP BY ALL
    )
    FROM cells QUALIFY sum(clicked) OVER (PARTITION BY cell) > 0 ORDER BY ALL
"""


@dataclass(frozen=True)
class Examination:
    measured: tuple[float, ...] = ()
    """By position, from the top. Empty if the logs give no positions."""
    separable: bool = False
    """Whether the logs tell the effect of position from that of relevance."""

    @property
    def weights(self) -> np.ndarray:
        """For each position up to the last. Beyond those measured, they fall as usual."""
        usual, known = usual_examination(LAST_POSITION), self.measured or (1.0,)
        return np.append(known, usual[len(known) :] * known[-1] / usual[len(known) - 1])

    def of(self, shown: Impressions) -> np.ndarray:
        """Give each candidate's weight, or NaN in an impression with no positions."""
        return self.at(positions(shown))

    def at(self, given: np.ndarray) -> np.ndarray:
        return np.where(
            np.isnan(given), np.nan, np.take(self.weights, np.nan_to_num(given).astype(int) - 1, mode="clip")
        )

    def if_separable(self, shown: Impressions) -> np.ndarray:
        """Give the same, but NaN throughout if the weights are only a guess."""
        return self.of(shown) * (1 if self.separable else np.nan)


def positions(shown: Impressions) -> np.ndarray:
    """Give each candidate's logged position, or NaN in an impression with none."""
    return logged_positions(shown.table, shown.candidates)


def logged_positions(impressions: pa.Table, candidates: Ragged) -> np.ndarray:
    found = np.full(len(candidates.values), np.nan)
    if "positions" in impressions.column_names:
        given = impressions["positions"]
        found[(lengths(given) > 0)[candidates.rows]] = numbers(pc.list_flatten(given))
    return found


def measure(workspace: Workspace, night: date) -> Examination:
    """Write the night's `examination` from the days up to it, unless it is written."""
    lake = workspace.lake
    days = gate.passed_days(lake, window(night, _DAYS))

    def work() -> dict:
        cells = select(_CELLS, impressions=lake.dataset("impressions", days), own=lake.dataset("own_impressions", days))
        cell, at = codes(cells["cell"]), numbers(cells["position"]) - 1
        showings, clicks = np.zeros((2, cell.max(initial=-1) + 1, at.max(initial=-1) + 1))
        showings[cell, at], clicks[cell, at] = numbers(cells["showings"]), numbers(cells["clicked"])
        figures = zip(*fit_examination(showings, clicks), clicks.sum(axis=0), strict=True)
        rows = [
            {"position": position, "weight": round(weight, 6), "stderr": round(stderr, 6), "clicks": int(count)}
            for position, (weight, stderr, count) in enumerate(figures, start=1)
        ]
        lake.write("examination", rows, night)
        return {}

    inputs = {table: lake.stamp(table, days) for table in ("impressions", "own_impressions")}
    EXAMINATION.run(lake, night, work, inputs=inputs, outputs=[("examination", night)])
    return stored(lake, night)


def stored(lake: Lake, night: date) -> Examination:
    """Read the last curve that was measured by that night."""
    rows = lake.read("examination", [day for day in lake.days("examination") if day <= night][-1:]).to_pylist()
    return Examination(tuple(row["weight"] for row in rows), bool(rows) and rows[:_DEEP][-1]["stderr"] <= _PRECISE)
