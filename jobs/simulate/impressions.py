"""The impressions: when they happen, what they show and what is clicked."""

from typing import NamedTuple

import numpy as np

from evenfeed.jobs.simulate.catalogue import SimulatedArticles
from evenfeed.jobs.simulate.readers import Audience
from evenfeed.models.ragged import Ragged

# Relative traffic from midnight on: a morning peak and a quiet night.
TRAFFIC = np.array([1, 1, 1, 2, 3, 5, 7, 8, 8, 8, 8, 8, 7, 6, 5, 4, 4, 4, 3, 2, 2, 2, 1, 1])
# Impression lengths follow a Weibull curve, fitted to MIND's mean of 37 and median of 24.
MIN_CANDIDATES = 2
MAX_CANDIDATES = 300
LENGTH_SHAPE = 0.92
LENGTH_SCALE = 34
# Clicks after the first are geometric, and likelier on long impressions.
EXTRA_CLICKS_PER_CANDIDATE = 0.0138
# In logits, like the readers' interests.
QUALITY_PULL = 0.55
STALENESS_PER_DAY = 0.25
ALREADY_READ = 50


class ImpressionBlock(NamedTuple):
    candidates: Ragged
    clicked: np.ndarray  # one flag per candidate


def draw_seconds(count: int, rng: np.random.Generator) -> np.ndarray:
    """Times of day, ascending."""
    return np.sort(3600 * rng.choice(24, count, p=TRAFFIC / TRAFFIC.sum()) + rng.integers(0, 3600, count))


def draw_impressions(
    catalogue: SimulatedArticles,
    readers: Audience,
    who: np.ndarray,
    history: Ragged,
    hour: int,
    rng: np.random.Generator,
) -> ImpressionBlock:
    """One impression for each of `who`. What is shown ignores the reader; what is clicked does not."""
    shown = _draw_candidates(catalogue, len(who), hour, rng)
    articles, lengths, rows = shown.values, shown.lengths, shown.rows
    appeal = (
        readers.interest(who)[rows, catalogue.subtopic[articles]]
        + readers.tone[who][rows] * catalogue.tone[articles]
        + QUALITY_PULL * catalogue.quality[articles]
        - STALENESS_PER_DAY * (hour - catalogue.hour[articles]) / 24
        - ALREADY_READ * _in_history(rows, articles, history)
        # With Gumbel noise, the top k are k draws without replacement from the softmax of the rest.
        + rng.gumbel(size=len(rows))
    )
    clicks = np.minimum(rng.geometric(1 / (1 + EXTRA_CLICKS_PER_CANDIDATE * lengths)), lengths - 1)
    best_first = articles[np.argsort(rows * (np.ptp(appeal) + 1) - appeal)]
    shuffled = np.argsort(rows + rng.random(len(rows)) / 2)
    return ImpressionBlock(shown.with_values(best_first[shuffled]), (shown.positions < clicks[rows])[shuffled])


def _draw_candidates(catalogue: SimulatedArticles, count: int, hour: int, rng: np.random.Generator) -> Ragged:
    """Distinct articles for each impression, in proportion to exposure, without an impressions-by-articles matrix.

    An impression of n takes one article from each nth of the cumulative exposure. Where an article is wide enough
    to be hit twice, the second hit moves on to the next most exposed.
    """
    live, cumulative = catalogue.live(hour)
    lengths = MIN_CANDIDATES + (LENGTH_SCALE * rng.weibull(LENGTH_SHAPE, count)).astype(int)
    lengths = np.minimum(lengths, min(MAX_CANDIDATES, len(live)))
    entries = Ragged.places(lengths)
    rows, positions = entries.rows, entries.positions
    hits = np.searchsorted(cumulative, (positions + rng.random(len(rows))) / lengths[rows])
    skipped = np.clip(hits - positions, 0, len(live) - lengths[rows])
    floor = rows * len(live)  # restarts the running maximum at each impression
    return entries.with_values(live[np.maximum.accumulate(skipped + floor) - floor + positions])


def _in_history(rows: np.ndarray, articles: np.ndarray, history: Ragged) -> np.ndarray:
    recent = history.values >= articles.min()
    read = history.rows[recent] << 32 | history.values[recent]
    read = np.append(np.sort(read), np.iinfo(np.int64).max)
    shown = rows << 32 | articles
    return read[np.searchsorted(read, shown)] == shown
