"""The rankings of logged impressions that backtests, predictions and experiments share."""

from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds

from evenfeed.jobs import measure, ordering, pool
from evenfeed.jobs.arrays import Impressions, mix
from evenfeed.jobs.ordering import Ordered
from evenfeed.jobs.ranker import Ranker, blend
from evenfeed.jobs.settings import Settings
from evenfeed.sql.engine import select

SERVED, UNBALANCED, POPULAR, RANDOM = "served", "unbalanced", "popular", "random"

# Smoothed as `pool.popularity` is.
_COUNTS_UNTIL = """
    WITH shown AS (
        SELECT user_id, unnest(candidates) AS news_id, clicks
        FROM impressions WHERE clicks IS NOT NULL AND time <= $until
    ), counts AS (
        SELECT news_id, count(DISTINCT user_id) AS readers,
            count(DISTINCT user_id) FILTER (list_contains(clicks, news_id)) AS clickers
        FROM shown GROUP BY news_id
    ), site AS (SELECT sum(clickers) / sum(readers) AS rate FROM counts)
    SELECT news_id, readers, clickers, (clickers + 50 * rate) / (readers + 50) AS popularity
    FROM counts, site ORDER BY news_id
"""


def counts_until(impressions: ds.Dataset, until: datetime) -> pa.Table:
    """Count each article's popularity up to a moment that need not be a midnight."""
    return select(_COUNTS_UNTIL, impressions=impressions, until=until)


def popular(shown: Impressions, counts: pa.Table) -> np.ndarray:
    return pool.rates(counts, shown.catalogue.table["news_id"])[shown.candidates.values].astype(np.float32)


def random(shown: Impressions, seed: int) -> np.ndarray:
    return (mix(shown.lot, seed) >> 40).astype(np.float32) / 2**24


def relevance(shown: Impressions, counts: pa.Table, ranker: Ranker, signals: dict[str, np.ndarray]) -> np.ndarray:
    """A version's scores. As in the lists, a reader with no history gets the popular articles."""
    return np.where(shown.cold[shown.candidates.rows], popular(shown, counts), blend(signals, ranker.weights))


def plain(shown: Impressions, scores: np.ndarray) -> Ordered:
    return Ordered(measure.ranks(shown, scores), scores)


def balanced(settings: Settings, shown: Impressions, before: Ordered, strength: float) -> Ordered:
    """After the editors' rules, and balancing of that strength."""
    traits, rules = ordering.traits(settings, shown.catalogue.table), ordering.rules(settings, strength)
    return ordering.order(shown.candidates, before.score, before.rank, traits, shown.mood, rules)
