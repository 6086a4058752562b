"""How popular each article is: the smoothed share of readers who clicked it when they were shown it."""

from datetime import date, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds

from evenfeed.jobs.config.workspace import window
from evenfeed.jobs.quality import gate
from evenfeed.jobs.quality.newcomers import PRIOR_READERS
from evenfeed.lake.store import Lake
from evenfeed.sql.engine import select

_SMOOTHED = """
    WITH counts AS ({counts}), site AS (SELECT sum(clickers) / sum(readers) AS rate FROM counts)
    SELECT news_id, readers, clickers, (clickers + $prior * rate) / (readers + $prior) AS popularity
    FROM counts, site ORDER BY news_id
"""
_COUNTS_OF_DAYS = """
    SELECT news_id, sum(readers)::BIGINT AS readers, sum(clickers)::BIGINT AS clickers FROM (
        SELECT news_id, readers, clickers FROM exposures WHERE readers > 0
        UNION ALL SELECT news_id, counted_readers - readers, counted_clickers - clickers FROM newcomers
    ) GROUP BY news_id
"""
_COUNTS_UNTIL = """
    SELECT news_id, count(DISTINCT user_id) AS readers,
        count(DISTINCT user_id) FILTER (list_contains(clicks, news_id)) AS clickers
    FROM (SELECT *, unnest(candidates) AS news_id FROM impressions WHERE clicks IS NOT NULL AND time <= $until)
    GROUP BY news_id
"""


def of_night(lake: Lake, night: date, length: int) -> pa.Table:
    """Count over the `length` days up to that night, less those that were blocked. A reader counts once a day."""
    days = gate.passed_days(lake, window(night, length))
    tables = {name: lake.dataset(name, days) for name in ("exposures", "newcomers")}
    return select(_SMOOTHED.format(counts=_COUNTS_OF_DAYS), **tables, prior=PRIOR_READERS)


def until_moment(impressions: ds.Dataset, until: datetime) -> pa.Table:
    """Count over a site's first impressions, up to a moment that need not be a midnight."""
    return select(_SMOOTHED.format(counts=_COUNTS_UNTIL), impressions=impressions, until=until, prior=PRIOR_READERS)


def site_rate(counts: pa.Table) -> float:
    """The popularity of an article that nobody has been shown."""
    return pc.sum(counts["clickers"]).as_py() / pc.sum(counts["readers"]).as_py() if len(counts) else 0.0


def rates(counts: pa.Table, news_ids: pa.ChunkedArray) -> np.ndarray:
    """The popularity of each of these articles."""
    return counts["popularity"].take(pc.index_in(news_ids, counts["news_id"])).fill_null(site_rate(counts)).to_numpy()
