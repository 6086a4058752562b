"""The pool: the articles that a night may recommend, in the order of the fallback list."""

from datetime import date, timedelta

import pyarrow as pa
import pyarrow.compute as pc

from evenfeed.jobs.config.settings import Settings
from evenfeed.jobs.config.workspace import Workspace
from evenfeed.jobs.data import blocks
from evenfeed.jobs.data.catalogue import TITLE_KEY
from evenfeed.jobs.ranking.pool_entry import with_entry_times
from evenfeed.jobs.ranking.popularity import site_rate
from evenfeed.lake.schemas import FALLBACK, FALLBACK_KEY
from evenfeed.lake.store import Lake
from evenfeed.sql.engine import select

_POPULAR_FIRST = "coalesce(popularity, $site_rate) DESC, entered_at DESC, news_id"
# When logs stop for longer than the pool is deep, it reaches back from the newest article and not from midnight.
_POOL = f"""
    WITH known AS (
        FROM articles WHERE entered_at < $midnight AND title <> '' AND coalesce(expires_at >= $midnight + $life, true)
    ), newest AS (
        SELECT if(max(entered_at) >= $midnight - $depth, $midnight, max(entered_at)) AS moment FROM known
    ), stories AS (
        SELECT news_id, title, category, sentiment, entered_at, coalesce(popularity, $site_rate) AS popularity
        FROM known CROSS JOIN newest LEFT JOIN popularity USING (news_id)
        WHERE entered_at >= moment - $depth AND NOT {blocks.IS_BLOCKED}
        QUALIFY 1 = row_number() OVER (PARTITION BY {TITLE_KEY} ORDER BY {_POPULAR_FIRST})
    ), capped AS (
        SELECT *, coalesce(row_number() OVER (PARTITION BY capped ORDER BY {_POPULAR_FIRST}) > cap, false) AS past_cap
        FROM stories LEFT JOIN caps ON capped = lower(category)
    )
    SELECT * EXCLUDE (capped, cap, past_cap), row_number() OVER (ORDER BY past_cap, {_POPULAR_FIRST}) AS fallback_rank
    FROM capped WHERE cap IS DISTINCT FROM 0 ORDER BY fallback_rank
"""
_FALLBACK_LIST = f"""
    SELECT '{FALLBACK_KEY}' AS user_id, fallback_rank AS rank, rank AS rank_before, news_id, popularity AS score,
        sentiment, '{FALLBACK}' AS model_version
    FROM pool WHERE rank <= $length ORDER BY rank
"""


def caps(settings: Settings) -> pa.Table:
    limits = settings.editorial.category_caps
    return pa.table(
        [[name.lower() for name in limits], list(limits.values())],
        pa.schema({"capped": pa.string(), "cap": pa.int64()}),
    )


def pool(workspace: Workspace, night: date, articles: pa.Table, counts: pa.Table) -> pa.Table:
    """The recent articles that are neither blocked nor about to expire, one for each title, most popular first."""
    return select(
        _POOL,
        articles=with_entry_times(workspace, night, articles),
        popularity=counts,
        midnight=workspace.end_of(night),
        depth=timedelta(hours=workspace.settings.lists.pool_hours),
        life=timedelta(hours=workspace.settings.lists.expiry_hours),
        site_rate=site_rate(counts),
        caps=caps(workspace.settings),
        blocked=blocks.blocked_stories(workspace.lake),
    )


def fallback_list(lake: Lake, night: date, length: int) -> pa.Table:
    """Give the list of a reader who has none of their own, as rows of `recommendations`."""
    return select(_FALLBACK_LIST, pool=lake.dataset("pool", [night]), length=length)


def staleness(workspace: Workspace, night: date) -> str | None:
    """Say what is wrong, if no article of that night's published pool is as recent as `lists.pool_hours`."""
    newest = pc.max(workspace.lake.read("pool", [night], ["entered_at"])["entered_at"]).as_py()
    hours = workspace.settings.lists.pool_hours
    if newest is None or newest >= workspace.end_of(night) - timedelta(hours=hours):
        return None
    return (
        f"no article is from the last {hours} hours, and the newest is from {workspace.day_of(newest)}. "
        "Deliver the new articles, with their published_at if you have it"
    )
