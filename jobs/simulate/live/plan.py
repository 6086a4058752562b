"""All that no ranker can change on a live site: its articles, its readers, their visits and their luck."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, time

import numpy as np

from evenfeed.jobs.simulate.catalogue import BACK_DAYS, make_catalogue
from evenfeed.jobs.simulate.impressions import draw_seconds
from evenfeed.jobs.simulate.readers import make_readers, plan_visits

HOUR, DAY = 3600, 86_400
# The seconds from a click to its page view.
VIEW_DELAYS = range(2, 10)


@dataclass(frozen=True)
class SiteConfig:
    readers: int = 500
    pages_a_day: int = 2000
    articles_a_day: int = 60
    half_life_hours: float = 24
    """An article's appeal halves in this time."""
    position_power: float = 0.7
    """A reader looks at position p with the chance p ** -position_power."""
    fatigue: float = 0.3
    """The share of its appeal that an article loses each time that the reader passes it over."""
    elsewhere_a_day: int = 1000
    """Reads that come from search or social media, not from a list."""
    position_only: bool = False
    """Whether a click on a list depends on its position and nothing else."""
    places: int = 10
    """Articles on a page."""
    days: int = 14
    """How long the site can run."""
    seed: int = 0
    start: date = date(2025, 6, 2)

    def __post_init__(self) -> None:
        least = dict.fromkeys(["readers", "pages_a_day", "articles_a_day", "places", "days"], 1)
        for name, value in (least | dict.fromkeys(["elsewhere_a_day", "position_power", "seed"], 0)).items():
            if not getattr(self, name) >= value:
                raise ValueError(f"{name} must be at least {value}, not {getattr(self, name)}")
        if not self.half_life_hours > 0:
            raise ValueError(f"half_life_hours must be above 0, not {self.half_life_hours}")
        if not 0 <= self.fatigue <= 1:
            raise ValueError(f"fatigue must be from 0 to 1, not {self.fatigue}")
        if self.readers > self.pages_a_day * self.days:
            raise ValueError(f"readers must be at most {self.pages_a_day * self.days}, so that each sees a page")

    @property
    def opening(self) -> datetime:
        """The site's first midnight. Its days are in UTC."""
        return datetime.combine(self.start, time(), UTC)


@dataclass(frozen=True)
class Visits:
    """One entry per visit, in order of time. A visit is a page with a list, or else a read from elsewhere."""

    second: np.ndarray
    reader: np.ndarray
    is_page: np.ndarray
    luck: np.ndarray  # [visits, places] uniform draws, which decide what is read
    view_delay: np.ndarray


class Plan:
    """Drawn whole from the seed. Times are in seconds from the opening."""

    def __init__(self, config: SiteConfig) -> None:
        rng = np.random.default_rng(config.seed)
        self.catalogue = make_catalogue(config.articles_a_day * (BACK_DAYS + config.days), config.days, rng)
        self.published = np.sort(HOUR * self.catalogue.hour + rng.integers(HOUR, size=len(self.catalogue.hour)))
        audience = make_readers(config.readers, rng)
        self.tone_preference = audience.tone
        self.interest = []  # for each day, [readers, subtopics]
        for _ in range(config.days):
            self.interest.append(audience.interest(np.arange(config.readers)).astype(np.float32))
            audience.drift(rng)
        self.visits = _draw_visits(config, rng)

    def published_before(self, second: int) -> int:
        return int(np.searchsorted(self.published, second))


def _draw_visits(config: SiteConfig, rng: np.random.Generator) -> Visits:
    """Reads from elsewhere go to the day's readers, in proportion to their pages."""
    seconds, readers, pages = [], [], []
    for day, who in enumerate(plan_visits(config.readers, config.pages_a_day * config.days, config.days, rng)):
        order = rng.permutation(len(who) + config.elsewhere_a_day)
        seconds.append(DAY * day + draw_seconds(len(order), rng))
        readers.append(np.concatenate([who, rng.choice(who, config.elsewhere_a_day)])[order])
        pages.append(order < len(who))
    second, reader, is_page = map(np.concatenate, (seconds, readers, pages))
    luck = rng.random((len(second), config.places), np.float32)
    return Visits(second, reader, is_page, luck, rng.choice(VIEW_DELAYS, len(second)))
