"""The articles: what each is about, when it appears, how much it is shown and how good it is."""

from dataclasses import dataclass

import numpy as np

from evenfeed.jobs.simulate.headlines import true_tone, write_headlines
from evenfeed.jobs.simulate.topics import SUBTOPICS

SUBTOPIC_SHARES = np.array([subtopic.share for subtopic in SUBTOPICS])
CATEGORY_OF = np.unique([subtopic.category for subtopic in SUBTOPICS], return_inverse=True)[1]

# The site has published at the same pace for this long before the logs begin. Over a week of logs that
# leaves about three articles in five to the histories, as in MIND-small.
BACK_DAYS = 10
# An article's exposure falls by a factor e in this time, which leaves half of a day's candidates to that day.
FADE_HOURS = 16
LIVE_HOURS = 72
# A small site keeps its articles live for longer, so that a long impression can still be filled.
MIN_LIVE = 300
EXPOSURE_SPREAD = 1.8
# Editors tend to promote the better articles: the correlation of prominence and quality.
EDITORS_EYE = 0.4


@dataclass(frozen=True)
class SimulatedArticles:
    """One entry per article, in order of publication."""

    ids: list[str]
    titles: list[str]
    hour: np.ndarray  # of publication, from the first midnight of the logs; negative in the back catalogue
    subtopic: np.ndarray
    tone: np.ndarray  # the true tone, from -1 to 1
    prominence: np.ndarray  # standard normal
    quality: np.ndarray  # standard normal

    def published_before(self, hour: int) -> int:
        return int(np.searchsorted(self.hour, hour))

    def log_exposure(self, articles: np.ndarray, hour: int) -> np.ndarray:
        """How much the editors show each of these in this hour."""
        return EXPOSURE_SPREAD * self.prominence[articles] - (hour - self.hour[articles]) / FADE_HOURS

    def live(self, hour: int) -> tuple[np.ndarray, np.ndarray]:
        """The articles on show in this hour, most exposed first, and their cumulative share of exposure."""
        end = self.published_before(hour + 1)
        articles = np.arange(max(0, min(self.published_before(hour - LIVE_HOURS), end - MIN_LIVE)), end)
        weight = np.exp(self.log_exposure(articles, hour))
        order = np.argsort(-weight, kind="stable")
        return articles[order], np.cumsum(weight[order]) / weight.sum()


def make_catalogue(articles: int, days: int, rng: np.random.Generator) -> SimulatedArticles:
    daily = max(1, articles // (days + BACK_DAYS))
    back = rng.integers(-24 * BACK_DAYS, 0, articles - daily * days)
    new = 24 * np.repeat(np.arange(days), daily) + rng.integers(0, 24, daily * days)
    subtopic = rng.choice(len(SUBTOPICS), articles, p=SUBTOPIC_SHARES)
    titles = list(write_headlines(subtopic.tolist(), int(rng.integers(2**63))))
    # Clipped, or one article of a small catalogue could take a whole day's exposure.
    prominence = rng.standard_normal(articles).clip(-3, 3)
    return SimulatedArticles(
        # Shuffled, so that an id says nothing about age.
        ids=[f"N{number}" for number in rng.permutation(articles) + 1],
        titles=titles,
        hour=np.sort(np.concatenate([back, new])),
        subtopic=subtopic,
        tone=np.array([true_tone(title) for title in titles]),
        prominence=prominence,
        quality=EDITORS_EYE * prominence + np.sqrt(1 - EDITORS_EYE**2) * rng.standard_normal(articles),
    )
