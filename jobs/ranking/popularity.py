"""How popular each article is: the smoothed share of readers who clicked it when they were shown it."""

from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds

from evenfeed.jobs.config.workspace import window
from evenfeed.jobs.quality import gate
from evenfeed.jobs.quality.newcomers import PRIOR_READERS
from evenfeed.jobs.ranking.examination import LOOKS, Examination
from evenfeed.lake.store import Lake
from evenfeed.sql.engine import select

_SMOOTHED = f"""
    WITH counts AS (
        SELECT news_id, sum(readers)::BIGINT AS readers, sum(clickers)::BIGINT AS clickers FROM (
            SELECT news_id, readers, clickers FROM exposures WHERE readers > 0
            UNION ALL SELECT news_id, counted_readers - readers, counted_clickers - clickers FROM newcomers
        ) GROUP BY news_id
    ), looks AS (
        SELECT news_id, sum(look) AS looks, count(*) AS showings
        FROM (SELECT unnest(candidates) AS news_id, unnest({LOOKS.format("positions")}) AS look FROM placed)
        GROUP BY ALL
    ), prominence AS (
        SELECT news_id, round(looks / showings * sum(showings) OVER () / sum(looks) OVER (), 6) AS factor FROM looks
    ), site AS (SELECT sum(clickers) / sum(readers) AS rate FROM counts)
    SELECT news_id, readers, clickers,
        (clickers + $prior * rate) / (readers * coalesce(factor, 1) + $prior) AS popularity
    FROM counts CROSS JOIN site LEFT JOIN prominence USING (news_id) ORDER BY news_id
"""


def of_night(lake: Lake, night: date, length: int, examined: Examination | None = None) -> pa.Table:
    """Count over the `length` days up to that night, less those that were blocked.

    A reader counts once a day, and for more where the article stood in positions that are looked at more.
    """
    days, weights = gate.passed_days(lake, window(night, length)), (examined or Examination()).weights.tolist()
    tables = {name: lake.dataset(name, days) for name in ("exposures", "newcomers")}
    placed = lake.dataset("impressions", days).filter(ds.field("positions").is_valid() & ds.field("clicks").is_valid())
    return select(_SMOOTHED, **tables, placed=placed, weights=weights, prior=PRIOR_READERS)


def site_rate(counts: pa.Table) -> float:
    """The popularity of an article that nobody has been shown."""
    return pc.sum(counts["clickers"]).as_py() / pc.sum(counts["readers"]).as_py() if len(counts) else 0.0


def rates(counts: pa.Table, news_ids: pa.ChunkedArray) -> np.ndarray:
    """The popularity of each of these articles."""
    return counts["popularity"].take(pc.index_in(news_ids, counts["news_id"])).fill_null(site_rate(counts)).to_numpy()
