"""The live site: it runs its planned visits in order, and fills each page from a ranker."""

import math
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from evenfeed.jobs.simulate.live.behaviour import Behaviour
from evenfeed.jobs.simulate.live.logs import ARTICLES, EVENTS, VIEWS, Period, Tally
from evenfeed.jobs.simulate.live.plan import Plan, SiteConfig
from evenfeed.jobs.simulate.topics import SUBTOPICS
from evenfeed.jobs.simulate.tsv import URL_PREFIX

Ranker = Callable[[str, datetime], Sequence[str]]
"""From a reader's id and the time to article ids, best first."""


class Read(NamedTuple):
    second: int
    article: int


class LiveSite:
    """Two sites with one config have the same readers, articles and visits, whatever they show."""

    def __init__(self, config: SiteConfig) -> None:
        self.config, self.plan, self.now = config, Plan(config), config.opening
        self.behaviour = Behaviour(config, self.plan)
        self.reads: list[Read] = []  # clicks and reads from elsewhere, in order of time
        self._user_ids = [f"U{reader + 1}" for reader in range(config.readers)]
        self._reader_of = {user_id: reader for reader, user_id in enumerate(self._user_ids)}
        self._article_of = {news_id: article for article, news_id in enumerate(self.plan.catalogue.ids)}
        self._unlogged_views: list[dict[str, Any]] = []

    def locate(self, user_id: str, time: datetime) -> tuple[int, int]:
        """The reader's number and the second, as `plan` and `behaviour` take them."""
        return self._reader_of[user_id], self._second(time)

    def advance(self, until: datetime, ranker: Ranker) -> Period:
        """Run from `now` up to `until`, an aware time. How a run is cut into periods does not change what happens."""
        closing = self.config.opening + timedelta(days=self.config.days)
        if not self.now < until <= closing:
            raise ValueError(f"until must be after {self.now} and no later than {closing}, not {until}")
        visits, events, tally = self.plan.visits, list[dict[str, Any]](), Tally()
        for visit in range(*np.searchsorted(visits.second, [self._second(self.now), self._second(until)])):
            reader, second = int(visits.reader[visit]), int(visits.second[visit])
            if visits.is_page[visit]:
                tally += self._show_page(visit, reader, second, ranker, events)
            else:
                self._log_reads(reader, self.behaviour.read_elsewhere(reader, second, visits.luck[visit, 0]), second)
        period = Period(
            self.now, until, pa.Table.from_pylist(events, EVENTS), self._views(until), self._articles(until), tally
        )
        self.now = until
        return period

    def _show_page(self, visit: int, reader: int, second: int, ranker: Ranker, events: list[dict[str, Any]]) -> Tally:
        page = {"impression_id": visit + 1, "user_id": self._user_ids[reader], "time": self._time(second)}
        shown = self._fill(reader, second, ranker(self._user_ids[reader], self._time(second)))
        tired = int((self.behaviour.passed_over[reader, shown] >= 2).sum())
        clicked = self.behaviour.see_page(reader, shown, second, self.plan.visits.luck[visit])
        self._log_reads(reader, shown[clicked], second, delay=int(self.plan.visits.view_delay[visit]))
        for position, (article, click) in enumerate(zip(shown, clicked.tolist(), strict=True), start=1):
            events.append(page | {"news_id": self.plan.catalogue.ids[article], "position": position, "clicked": click})
        return Tally(1, int(clicked.sum()), len(shown), tired, int(len(shown) < self.config.places))

    def _fill(self, reader: int, second: int, news_ids: Sequence[str]) -> np.ndarray:
        """The first articles of a ranker's list that the reader has not read."""
        published = self.plan.published_before(second)
        if unknown := [news_id for news_id in news_ids if self._article_of.get(news_id, published) >= published]:
            raise ValueError(f"the ranker listed {unknown[0]}, which is not published before {self._time(second)}")
        articles = np.array([self._article_of[news_id] for news_id in dict.fromkeys(news_ids)], int)
        return articles[~self.behaviour.read[reader, articles]][: self.config.places]

    def _log_reads(self, reader: int, articles: np.ndarray, second: int, delay: int = 0) -> None:
        view = {"user_id": self._user_ids[reader], "time": self._time(second + delay)}
        for article in articles.tolist():
            self.reads.append(Read(second, article))
            self._unlogged_views.append(view | {"news_id": self.plan.catalogue.ids[article]})

    def _views(self, until: datetime) -> pa.Table:
        """The view of a click in the period's last seconds waits for the next period."""
        views = sorted(self._unlogged_views, key=lambda view: view["time"])
        self._unlogged_views = [view for view in views if view["time"] >= until]
        return pa.Table.from_pylist([view for view in views if view["time"] < until], VIEWS)

    def _articles(self, until: datetime) -> pa.Table:
        plan, catalogue = self.plan, self.plan.catalogue
        first = plan.published_before(self._second(self.now)) if self.now > self.config.opening else 0
        rows = [
            {
                "news_id": catalogue.ids[article],
                "title": catalogue.titles[article],
                "category": SUBTOPICS[catalogue.subtopic[article]].category,
                "subcategory": SUBTOPICS[catalogue.subtopic[article]].name,
                "url": URL_PREFIX + catalogue.ids[article],
                "published_at": self._time(int(plan.published[article])),
            }
            for article in range(first, plan.published_before(self._second(until)))
        ]
        return pa.Table.from_pylist(rows, ARTICLES)

    def _second(self, time: datetime) -> int:
        return math.ceil((time - self.config.opening).total_seconds())

    def _time(self, second: int) -> datetime:
        return self.config.opening + timedelta(seconds=second)
