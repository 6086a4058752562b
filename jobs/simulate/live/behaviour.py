"""How a live site's readers choose, and what they remember. Readers and articles are numbers, and times seconds."""

import numpy as np

from evenfeed.jobs.simulate.impressions import QUALITY_PULL
from evenfeed.jobs.simulate.live.plan import DAY, HOUR, Plan, SiteConfig

# The log-odds that a reader who looks at a new article opens it are this plus the pulls of topic, tone and quality.
# By default it gives Most read about 0.4 clicks a page, and perfect knowledge about 2.3 times that.
BASE = -3.7
# Search and social media favour prominent articles, by this many logits per standard deviation.
ELSEWHERE_SPREAD = 1.0
POSITION_ONLY_ATTRACTION = 0.12


class Behaviour:
    def __init__(self, config: SiteConfig, plan: Plan) -> None:
        self._config, self._plan = config, plan
        self._examination = np.arange(1.0, config.places + 1) ** -config.position_power
        self.read = np.zeros((config.readers, len(plan.published)), bool)
        self.passed_over = np.zeros(self.read.shape, np.uint16)

    def unread(self, reader: int, second: int) -> np.ndarray:
        """The articles that are out and that the reader has not read."""
        return np.flatnonzero(~self.read[reader, : self._plan.published_before(second)])

    def attraction(self, reader: int, articles: np.ndarray, second: int) -> np.ndarray:
        """The chance that the reader clicks each of these unread articles on looking at it in a list."""
        if self._config.position_only:
            return np.full(len(articles), POSITION_ONLY_ATTRACTION)
        return self._appeal(reader, articles, second)

    def see_page(self, reader: int, articles: np.ndarray, second: int, luck: np.ndarray) -> np.ndarray:
        """Whether each is clicked: an independent draw of examination × attraction."""
        places = len(articles)
        clicked = luck[:places] < self._examination[:places] * self.attraction(reader, articles, second)
        self.read[reader, articles[clicked]] = True
        self.passed_over[reader, articles[~clicked]] += 1
        return clicked

    def read_elsewhere(self, reader: int, second: int, luck: float) -> np.ndarray:
        """One article, drawn by its appeal to the reader and its prominence. Empty if none appeals."""
        articles = self.unread(reader, second)
        reach = np.exp(ELSEWHERE_SPREAD * self._plan.catalogue.prominence[articles])
        cumulative = np.cumsum(reach * self._appeal(reader, articles, second))
        chosen = articles[cumulative > luck * cumulative.max(initial=0)][:1]
        self.read[reader, chosen] = True
        return chosen

    def _appeal(self, reader: int, articles: np.ndarray, second: int) -> np.ndarray:
        plan, catalogue = self._plan, self._plan.catalogue
        pull = (
            plan.interest[second // DAY][reader, catalogue.subtopic[articles]]
            + plan.tone_preference[reader] * catalogue.tone[articles]
            + QUALITY_PULL * catalogue.quality[articles]
        )
        freshness = 0.5 ** ((second - plan.published[articles]) / (HOUR * self._config.half_life_hours))
        patience = (1.0 - self._config.fatigue) ** self.passed_over[reader, articles]
        return freshness * patience / (1 + np.exp(-BASE - pull))
