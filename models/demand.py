"""What readers are reading as of a moment, from each reader's first read of each article.

With a half-life h, an event at time t counts 2^(-(moment - t) / h), and one at the moment or later does not count.

    reads_<h>  log(reads + 0.2), of the reads that our own lists did not cause
    rate_<h>   log((clicks + 2) / (expected + 2)), on any list. Each click is expected to fall on its impression's
               candidates in proportion to how much their positions are looked at
    promoted   log(expected + 0.05) over the last half hour or so, on lists other than ours
    co_read    log(1 + Σ over a reader's last reads r of weight(r) · P(article follows r) / P(article))

Anyone can make up readers with no past. For one article, their reads count up to three times as many as the usual
proportion of the other readers' reads. Their clicks count towards no rate.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from evenfeed.models.ragged import Ragged

_HOUR = 3600
_READS_HOURS, _RATE_HOURS, _CO_READ_HOURS = (1, 6, 48), (3, 24), 6
_PROMOTED_HOURS, _NOT_PROMOTED = 0.5, 0.05
_NO_READS, _PRIOR_CLICKS, _PRIOR_FOLLOWERS = 0.2, 2.0, 5.0
# Of a reader's last reads, the latest first. A read is also said to follow each of this many before it.
_LAST_READS = np.array([1.0, 0.4, 0.2])
# With fewer reads than this by readers who have a past, as on a site's first day, there is nothing to judge by.
_FEWEST_KNOWN = 30
_TYPICAL_ARTICLES = 20


@dataclass(frozen=True)
class Reads:
    """In order of reader, and then of time. Times are Unix seconds, and articles are numbered from 1."""

    reader: np.ndarray
    time: np.ndarray
    article: np.ndarray
    ours: np.ndarray
    """Whether one of our own lists caused it."""
    known: np.ndarray
    """Whether its reader has a past."""

    @cached_property
    def pairs(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """An earlier and a later read by one reader, and how closely they follow. We did not cause the later one."""
        later = [
            np.flatnonzero((self.reader[gap:] == self.reader[:-gap]) & ~self.ours[gap:]) + gap
            for gap in range(1, len(_LAST_READS) + 1)
        ]
        gaps = np.repeat(np.arange(len(later)), [len(one) for one in later])
        return np.concatenate(later) - gaps - 1, np.concatenate(later), _LAST_READS[gaps]


@dataclass(frozen=True)
class Clicks:
    """For an article, a few minutes that end at `time` and one kind of reader: its clicks, and those expected."""

    time: np.ndarray
    article: np.ndarray
    known: np.ndarray
    ours: np.ndarray
    clicks: np.ndarray
    expected: np.ndarray


@dataclass(frozen=True)
class Demand:
    """Each array has an entry for each article. Entry 0 stands for any that nobody has read."""

    signals: dict[str, np.ndarray]
    most_read: np.ndarray
    """All reads, with a half-life of an hour."""
    trusted_most_read: np.ndarray
    """The same, with the limit on readers who have no past."""
    lately: np.ndarray
    """The reads of `reads_6h`."""
    evidence: np.ndarray
    """About how many clicks its signals rest on."""
    first_read: np.ndarray
    follows: sparse.csr_array
    """[read, next]: the ratio in `co_read`."""

    def co_read(self, history: Ragged) -> sparse.csr_array:
        """Compute the signal for [readers, articles]. It is 0 for most."""
        last = history.latest(len(_LAST_READS))
        weight = _LAST_READS[last.lengths[last.rows] - 1 - last.positions]
        shape = len(history), self.follows.shape[0]
        return (sparse.csr_array((weight, last.values, last.offsets), shape) @ self.follows).log1p()


def demand(reads: Reads, clicks: Clicks, articles: int, moment: float) -> Demand:
    before = reads.time < moment
    judged = (before & reads.known).sum() >= _FEWEST_KNOWN

    def decayed(time: np.ndarray, hours: float) -> np.ndarray:
        return np.exp2(np.minimum(time - moment, 0) / (hours * _HOUR))

    def count(hours: float, which: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Count these reads in full, and with the limit."""
        weight = decayed(reads.time, hours) * which
        known, new = (np.bincount(reads.article, weight * one, articles) for one in (reads.known, ~reads.known))
        return known + new, known + (_limited(new, known) if judged else new)

    uncaused = {hours: count(hours, before & ~reads.ours) for hours in _READS_HOURS}
    signals = {f"reads_{hours}h": np.log(limited + _NO_READS) for hours, (_, limited) in uncaused.items()}

    def total(values: np.ndarray, hours: float) -> np.ndarray:
        counted = (clicks.time <= moment) * (clicks.known | ~judged)
        return np.bincount(clicks.article, values * counted * decayed(clicks.time, hours), articles)

    signals["promoted"] = np.log(total(clicks.expected * ~clicks.ours, _PROMOTED_HOURS) + _NOT_PROMOTED)
    for hours in _RATE_HOURS:
        seen, expected = total(clicks.clicks, hours), total(clicks.expected, hours)
        signals[f"rate_{hours}h"] = np.log((seen + _PRIOR_CLICKS) / (expected + _PRIOR_CLICKS))

    full, lately = uncaused[_CO_READ_HOURS]
    earlier, later, closeness = (one[before[reads.pairs[1]]] for one in reads.pairs)
    source, target = reads.article[earlier], reads.article[later]
    weight = closeness * decayed(reads.time[later], _CO_READ_HOURS) * (lately / np.maximum(full, 1e-30))[target]
    follows = weight / (np.bincount(source, weight, articles) + _PRIOR_FOLLOWERS)[source]
    usual = (lately + _NO_READS) / (lately.sum() + 1)
    ratios = sparse.csr_array(((follows / usual[target]).astype(np.float32), (source, target)), (articles, articles))

    first_read = np.full(articles, np.nan)
    np.fmin.at(first_read, reads.article[before], reads.time[before])
    return Demand(signals, *count(1, before), lately, expected + uncaused[_READS_HOURS[-1]][1], first_read, ratios)


def _limited(new: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Limit the reads of readers with no past. The usual proportion is the median among the most read articles."""
    typical = np.argsort(-known, kind="stable")[: min(_TYPICAL_ARTICLES, np.count_nonzero(known > 1e-100))]
    usual = np.median(new[typical] / known[typical]) if len(typical) else 0.0
    return np.minimum(new, 3 * (usual + 0.2) * (known + min(0.3, known.max() / 10)))
