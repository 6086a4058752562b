"""What a night may recommend, and how popular each article was up to its midnight."""

from datetime import date, datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds

from evenfeed.jobs.config.workspace import Workspace, window
from evenfeed.jobs.data import blocks
from evenfeed.jobs.data.catalogue import TITLE_KEY
from evenfeed.jobs.quality import gate
from evenfeed.jobs.quality.newcomers import PRIOR_READERS
from evenfeed.jobs.ranking.pool_entry import with_entry_times
from evenfeed.sql.engine import select

_SMOOTHED = """
    WITH counts AS ({counts}), site AS (SELECT sum(clickers) / sum(readers) AS rate FROM counts)
    SELECT news_id, readers, clickers, (clickers + $prior * rate) / (readers + $prior) AS popularity
    FROM counts, site ORDER BY news_id
"""
_COUNTS_OF_DAYS = """
    SELECT news_id, sum(readers)::BIGINT AS readers, sum(clickers)::BIGINT AS clickers FROM (
        SELECT news_id, readers, clickers FROM exposures WHERE readers > 0
        UNION ALL SELECT news_id, counted_readers - readers, counted_clickers - clickers FROM newcomers
    ) GROUP BY news_id
"""
_COUNTS_UNTIL = """
    SELECT news_id, count(DISTINCT user_id) AS readers,
        count(DISTINCT user_id) FILTER (list_contains(clicks, news_id)) AS clickers
    FROM (SELECT *, unnest(candidates) AS news_id FROM impressions WHERE clicks IS NOT NULL AND time <= $until)
    GROUP BY news_id
"""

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


def popularity(workspace: Workspace, night: date) -> pa.Table:
    """The smoothed share of readers who clicked each article when shown it. A reader counts once a day."""
    days = gate.passed_days(workspace, window(night, workspace.settings.lists.popularity_days))
    tables = {name: workspace.lake.dataset(name, days) for name in ("exposures", "newcomers")}
    return select(_SMOOTHED.format(counts=_COUNTS_OF_DAYS), **tables, prior=PRIOR_READERS)


def popularity_until(impressions: ds.Dataset, until: datetime) -> pa.Table:
    """The same from a site's first impressions, up to a moment that need not be a midnight."""
    return select(_SMOOTHED.format(counts=_COUNTS_UNTIL), impressions=impressions, until=until, prior=PRIOR_READERS)


def site_rate(counts: pa.Table) -> float:
    """The popularity of an article that nobody has been shown."""
    return pc.sum(counts["clickers"]).as_py() / pc.sum(counts["readers"]).as_py() if len(counts) else 0.0


def rates(counts: pa.Table, news_ids: pa.ChunkedArray) -> np.ndarray:
    """The popularity of each of these articles."""
    return counts["popularity"].take(pc.index_in(news_ids, counts["news_id"])).fill_null(site_rate(counts)).to_numpy()


def caps(workspace: Workspace) -> pa.Table:
    limits = workspace.settings.editorial.category_caps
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
        caps=caps(workspace),
        blocked=blocks.blocked_stories(workspace.lake),
    )


def staleness(workspace: Workspace, night: date) -> str | None:
    """What is wrong, if no article of that night's published pool is as recent as `lists.pool_hours`."""
    newest = pc.max(workspace.lake.read("pool", [night], ["entered_at"])["entered_at"]).as_py()
    hours = workspace.settings.lists.pool_hours
    if newest is None or newest >= workspace.end_of(night) - timedelta(hours=hours):
        return None
    return (
        f"no article is from the last {hours} hours, and the newest is from {workspace.day_of(newest)}. "
        "Deliver the new articles, with their published_at if you have it"
    )
