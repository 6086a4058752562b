"""What each reader has clicked: a past drawn from the back catalogue, then the logged clicks."""

import numpy as np

from evenfeed.jobs.simulate.catalogue import CATEGORY_OF, SUBTOPIC_SHARES, SimulatedArticles
from evenfeed.jobs.simulate.readers import Audience
from evenfeed.models.ragged import Ragged

MAX_HISTORY = 500
EMPTY_SHARE = 0.02
# Log-normal draws per reader. Repeats are dropped and logged clicks are added, which gives MIND's lengths.
MEDIAN_DRAWS = 16
DRAWS_SPREAD = 1.25
# Sets how often articles repeat across histories, and so what a training batch costs. Benchmarks depend
# on it: it is fitted to the distinct articles per batch in the MIND sample (docs/simulator.md).
POPULARITY_SPREAD = 2.5
# Where a past click comes from: the first lasting interest, the second, or anywhere.
SOURCE_SHARES = (0.5, 0.3, 0.2)
# The chance that it strays from that subtopic to the rest of the category.
STRAY = 0.3
# Each of the latest few clicks follows the passing interest with this chance.
RECENT_CLICKS = 4
RECENT_PASSING = 0.4
# Converts a tone preference, per unit of tone, to a tilt across a whole subtopic sorted by tone.
TONE_RANGE = 1.2
READERS_PER_BLOCK = 20_000


class Histories:
    def __init__(self, clicks: Ragged) -> None:
        self._clicks = clicks

    def of(self, who: np.ndarray) -> Ragged:
        """These readers' latest clicks, oldest first."""
        return self._clicks.take(who).latest(MAX_HISTORY)

    def extend(self, who: np.ndarray, articles: np.ndarray) -> None:
        """Append a day's clicks, given in order of time. An article clicked twice that day counts once."""
        before, kept = self._clicks, np.sort(np.unique(who << 32 | articles, return_index=True)[1])
        # Readers with empty histories share an insertion point, so their clicks must come in reader order.
        kept = kept[np.argsort(who[kept], kind="stable")]
        self._clicks = Ragged.from_lengths(
            np.insert(before.values, before.offsets[who[kept] + 1], articles[kept]),
            before.lengths + np.bincount(who[kept], minlength=len(before)),
        )


class _BackCatalogue:
    """The back catalogue laid along [0, 1] by category, subtopic and tone, each article as wide as it is
    popular, so that drawing from a subtopic or a category is one search."""

    def __init__(self, catalogue: SimulatedArticles) -> None:
        back = catalogue.published_before(0)
        subtopic = catalogue.subtopic[:back]
        weight = np.exp(POPULARITY_SPREAD * catalogue.prominence[:back])
        weight /= weight.sum()
        # `SUBTOPICS` lists the subtopics of a category side by side.
        self.articles = np.lexsort((catalogue.tone[:back], subtopic)).astype(np.int32)
        self.edges = np.cumsum(weight[self.articles])
        self.width = np.bincount(subtopic, weight, len(SUBTOPIC_SHARES))
        self.start = np.cumsum(self.width) - self.width

    def draw(self, subtopic: np.ndarray, tone: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """An article of each subtopic, or its neighbour if it has none, leaning towards each tone."""
        tilt = TONE_RANGE * tone
        along = np.log1p(rng.random(len(tone)) * np.expm1(tilt)) / tilt  # density ∝ exp(tilt · along)
        positions = np.searchsorted(self.edges, self.start[subtopic] + along * self.width[subtopic])
        return self.articles[np.minimum(positions, len(self.articles) - 1)]


def make_histories(
    catalogue: SimulatedArticles, readers: Audience, visits: list[np.ndarray], rng: np.random.Generator
) -> Histories:
    count = len(readers.tone)
    draws = np.rint(rng.lognormal(np.log(MEDIAN_DRAWS), DRAWS_SPREAD, count)).clip(1, MAX_HISTORY).astype(int)
    draws[rng.random(count) < EMPTY_SHARE / _first_day_share(visits, count)] = 0
    back_catalogue = _BackCatalogue(catalogue)
    blocks = np.split(np.arange(count), range(READERS_PER_BLOCK, count, READERS_PER_BLOCK))
    pasts = [_draw_pasts(back_catalogue, readers, who, draws[who], rng) for who in blocks]
    articles, lengths = zip(*((past.values, past.lengths) for past in pasts), strict=True)
    return Histories(Ragged.from_lengths(np.concatenate(articles), np.concatenate(lengths)))


def _first_day_share(visits: list[np.ndarray], readers: int) -> float:
    """The share of impressions on their reader's first day: only those can have an empty history."""
    seen = np.zeros(readers, bool)
    first = 0
    for who in visits:
        first += int((~seen[who]).sum())
        seen[who] = True
    return first / sum(map(len, visits))


def _draw_pasts(
    back_catalogue: _BackCatalogue, readers: Audience, who: np.ndarray, draws: np.ndarray, rng: np.random.Generator
) -> Ragged:
    entries = Ragged.places(draws)
    rows, positions = entries.rows, entries.positions
    reader, size = who[rows], len(rows)
    source = rng.choice(len(SOURCE_SHARES), size, p=SOURCE_SHARES)
    anywhere = rng.choice(len(SUBTOPIC_SHARES), size, p=SUBTOPIC_SHARES)
    subtopic = np.choose(source, [readers.lasting[reader, 0], readers.lasting[reader, 1], anywhere])
    passing = (positions >= draws[rows] - RECENT_CLICKS) & (rng.random(size) < RECENT_PASSING)
    subtopic = np.where(passing, readers.passing[reader], subtopic)
    subtopic = np.where(rng.random(size) < STRAY, _siblings(subtopic, rng), subtopic)
    return entries.with_values(back_catalogue.draw(subtopic, readers.tone[reader], rng)).distinct()


def _siblings(subtopic: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A random subtopic from the category of each."""
    _, first, count = np.unique(CATEGORY_OF, return_index=True, return_counts=True)
    category = CATEGORY_OF[subtopic]
    return first[category] + rng.integers(count[category])
