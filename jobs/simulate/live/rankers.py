"""Rankers to compare with. Each belongs to one site, and lists a page of articles that the reader has not read."""

from collections.abc import Callable
from datetime import datetime

import numpy as np

from evenfeed.jobs.simulate.live.plan import HOUR
from evenfeed.jobs.simulate.live.site import LiveSite, Ranker

MOST_READ_HALF_LIFE = HOUR


def editors(site: LiveSite) -> Ranker:
    """The site's own choice: a fresh draw for each page, by prominence and age, that ignores the reader's taste."""

    def score(reader: int, articles: np.ndarray, second: int) -> np.ndarray:
        noise = np.random.default_rng([site.config.seed, reader, second]).gumbel(size=len(articles))
        return site.plan.catalogue.log_exposure(articles, second // HOUR) + noise

    return _by_score(site, score)


def most_read(site: LiveSite) -> Ranker:
    """Every read so far, from a list or from elsewhere, counted once and halved each hour. It is never out of date."""
    # In logarithms, and growing with time instead of decaying, so that a count changes only when its article is read.
    log_counts, counted = np.full(len(site.plan.published), -np.inf), 0

    def score(reader: int, articles: np.ndarray, second: int) -> np.ndarray:
        nonlocal counted
        for read in site.reads[counted:]:
            log_counts[read.article] = np.logaddexp2(log_counts[read.article], read.second / MOST_READ_HALF_LIFE)
        counted = len(site.reads)
        return log_counts[articles]

    return _by_score(site, score)


def perfect_knowledge(site: LiveSite) -> Ranker:
    """By the true chance of a click, which gives each page the most clicks that it can expect."""
    return _by_score(site, site.behaviour.attraction)


def _by_score(site: LiveSite, score: Callable[[int, np.ndarray, int], np.ndarray]) -> Ranker:
    def ranker(user_id: str, time: datetime) -> list[str]:
        reader, second = site.locate(user_id, time)
        articles = site.behaviour.unread(reader, second)[::-1]  # a tie goes to the newer
        best = np.argsort(-score(reader, articles, second), kind="stable")[: site.config.places]
        return [site.plan.catalogue.ids[article] for article in articles[best]]

    return ranker
