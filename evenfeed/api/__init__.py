"""Evenfeed in a notebook: load a model, rank candidates and compute the metrics. It needs no Spark or Java."""

from evenfeed.api.figures import metrics
from evenfeed.api.recommender import Recommender, load
from evenfeed.lake.errors import EvenfeedError

__all__ = ["EvenfeedError", "Recommender", "load", "metrics"]
