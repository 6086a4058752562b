"""Which days have logs, and when a day's logs have changed. A day's logs are its impressions, or else its views."""

from datetime import date

import pyarrow as pa
import pyarrow.dataset as ds

from evenfeed.lake import files
from evenfeed.lake.store import Lake
from evenfeed.sql.engine import select

_VIEW = ds.field("kind") == "view"
_IN_LINE = ds.field("line").is_valid()
_VIEWS_BY_ARTICLE = """
    SELECT news_id, count(*) AS views FROM (SELECT DISTINCT user_id, time, news_id FROM logged) GROUP BY news_id
"""


def days(lake: Lake) -> list[date]:
    shown = {*lake.days("impressions")}
    return sorted({*shown, *(day for day in lake.days("events") if day not in shown and has_views(lake, day))})


def stamp(lake: Lake, day: date) -> str:
    """A short text that changes whenever the day's logs do."""
    return lake.stamp("events" if has_only_views(lake, day) else "impressions", [day])


def delivered_stamp(lake: Lake, day: date) -> str:
    """A `stamp` that stands while only the histories change, as a late read of an earlier day makes them do.

    It does change when the gate blocks an earlier day, or lets one through, since that moves all of its reads.
    """
    if not lake.paths("events", [day]) or has_lines(lake, [day]):
        return stamp(lake, day)
    blocked = sorted(one for one in lake.read("untrusted_reads")["day"].to_pylist() if one < day)
    return files.named_for([lake.stamp("events", [day]), blocked])


def has_lines(lake: Lake, days: list[date]) -> bool:
    """Whether any of these days' impressions is one of MIND's lines, and so brought its own history."""
    return any(lake.dataset("impressions", [day]).count_rows(filter=_IN_LINE) for day in days)


def count_impressions(lake: Lake, day: date) -> int:
    return lake.dataset("impressions", [day]).count_rows()


def count_views(lake: Lake, day: date) -> int:
    """The rows of page views, with any that a later file repeats."""
    return lake.dataset("events", [day]).count_rows(filter=_VIEW)


def has_views(lake: Lake, day: date) -> bool:
    """Whether the day has a log of page views. Lines that list a reader's past, as in EB-NeRD, are only histories."""
    views = lake.dataset("events", [day]).filter(_VIEW)
    return bool(len(views.head(1, ["place"]))) and not views.count_rows(filter=ds.field("place") > 0)


def has_only_views(lake: Lake, day: date) -> bool:
    return not count_impressions(lake, day) and has_views(lake, day)


def views_by_article(lake: Lake, day: date) -> pa.Table:
    """Each `news_id` with its `views`. One that several files hold counts once."""
    return select(_VIEWS_BY_ARTICLE, logged=lake.dataset("events", [day]).filter(_VIEW))
