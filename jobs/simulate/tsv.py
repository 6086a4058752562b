"""Lines of MIND's `news.tsv` and `behaviors.tsv`."""

from collections.abc import Iterator
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenfeed.jobs.simulate.catalogue import SimulatedArticles
from evenfeed.jobs.simulate.impressions import ImpressionBlock
from evenfeed.jobs.simulate.topics import SUBTOPICS
from evenfeed.models.ragged import Ragged

# The pipeline recognises simulated articles by this start of their URL.
URL_PREFIX = "simulated:"


def news_lines(catalogue: SimulatedArticles, articles: range) -> Iterator[str]:
    """Id, category, subcategory, title, abstract, URL and two entity lists. The URL marks it as simulated."""
    for article in articles:
        news_id, title = catalogue.ids[article], catalogue.titles[article]
        subtopic = SUBTOPICS[catalogue.subtopic[article]]
        yield f"{news_id}\t{subtopic.category}\t{subtopic.name}\t{title}\t\t{URL_PREFIX}{news_id}\t[]\t[]\n"


class BehaviorLines:
    """Formats impressions, numbering them from 1 across all days."""

    def __init__(self, catalogue: SimulatedArticles) -> None:
        self._ids = pa.array(catalogue.ids)
        self._labelled = pa.array([f"{news_id}-{label}" for news_id in catalogue.ids for label in (0, 1)])
        self._written = 0

    def format(self, day: date, seconds: np.ndarray, who: np.ndarray, history: Ragged, drawn: ImpressionBlock) -> str:
        rows = zip(
            who.tolist(),
            map(_clock, seconds.tolist()),
            _join(self._ids, history),
            _join(self._labelled, drawn.candidates.with_values(2 * drawn.candidates.values + drawn.clicked)),
            strict=True,
        )
        first = self._written + 1
        self._written += len(who)
        stamp = f"{day.month}/{day.day}/{day.year:04}"
        return "".join(
            f"{number}\tU{reader + 1}\t{stamp} {clock}\t{read}\t{shown}\n"
            for number, (reader, clock, read, shown) in enumerate(rows, first)
        )


def _clock(second: int) -> str:
    # Not strftime: its AM and PM follow the locale.
    hour = second // 3600
    return f"{hour % 12 or 12}:{second // 60 % 60:02}:{second % 60:02} {'AM' if hour < 12 else 'PM'}"


def _join(words: pa.Array, rows: Ragged) -> list[str]:
    return pc.binary_join(pa.LargeListArray.from_arrays(rows.offsets, words.take(rows.values)), " ").to_pylist()
