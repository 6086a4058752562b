"""The rankings of logged impressions that backtests, predictions and experiments share."""

import numpy as np
import pyarrow as pa

from evenfeed.jobs.config.settings import Settings
from evenfeed.jobs.data.arrays import Impressions, mix
from evenfeed.jobs.evaluation import measure
from evenfeed.jobs.ranking import balancing, pool
from evenfeed.jobs.ranking.balancing import Ordered
from evenfeed.jobs.ranking.relevance import Ranker, blend

SERVED, UNBALANCED, POPULAR, RANDOM = "served", "unbalanced", "popular", "random"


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
    traits, rules = balancing.traits(settings, shown.catalogue.table), balancing.rules(settings, strength)
    return balancing.order(shown.candidates, before.score, before.rank, traits, shown.mood, rules)
