"""What a night may recommend, and how popular each article was up to its midnight."""

from datetime import date, timedelta

import pyarrow as pa

from evenfeed.jobs import gate
from evenfeed.jobs.workspace import Workspace, window
from evenfeed.sql.engine import select

# An article's rate starts as if this many readers had clicked it at the site's average rate.
_PRIOR_READERS = 50

_POPULARITY = """
    WITH counts AS (
        SELECT news_id, sum(readers)::BIGINT AS readers, sum(clickers)::BIGINT AS clickers
        FROM exposures WHERE readers > 0 GROUP BY news_id
    ), site AS (SELECT sum(clickers) / sum(readers) AS rate FROM counts)
    SELECT news_id, readers, clickers, (clickers + $prior * rate) / (readers + $prior) AS popularity
    FROM counts, site ORDER BY news_id
"""

TITLE_KEY = r"lower(regexp_replace(title, '\s+', ' ', 'g'))"
"""Articles with the same key are one story to a reader."""

# When logs stop for longer than the pool is deep, it reaches back from the newest article and not from midnight.
_POOL = f"""
    WITH known AS (
        SELECT *, coalesce(published_at, first_seen_at) AS entered_at FROM articles
        WHERE entered_at < $midnight AND title <> ''
    ), newest AS (
        SELECT if(max(entered_at) >= $midnight - $depth, $midnight, max(entered_at)) AS moment FROM known
    ), stories AS (
        SELECT news_id, title, sentiment, entered_at, coalesce(popularity, $site_rate) AS popularity
        FROM known CROSS JOIN newest LEFT JOIN popularity USING (news_id)
        WHERE entered_at >= moment - $depth
    )
    SELECT *, row_number() OVER (ORDER BY popularity DESC, entered_at DESC, news_id) AS fallback_rank
    FROM (
        SELECT * FROM stories
        QUALIFY 1 = row_number() OVER (PARTITION BY {TITLE_KEY} ORDER BY popularity DESC, entered_at DESC, news_id)
    )
    ORDER BY fallback_rank
"""


def popularity(workspace: Workspace, night: date) -> pa.Table:
    """The smoothed share of readers who clicked each article when shown it. A reader counts once a day."""
    days = gate.passed_days(workspace, window(night, workspace.settings.lists.popularity_days))
    return select(_POPULARITY, exposures=workspace.lake.dataset("exposures", days), prior=_PRIOR_READERS)


def site_rate(counts: pa.Table) -> float:
    """The popularity of an article that nobody has been shown."""
    return select("SELECT coalesce(sum(clickers) / sum(readers), 0) AS rate FROM counts", counts=counts)["rate"][
        0
    ].as_py()


def pool(workspace: Workspace, night: date, articles: pa.Table, counts: pa.Table) -> pa.Table:
    """The recent articles, one for each title, most popular first."""
    return select(
        _POOL,
        articles=articles,
        popularity=counts,
        midnight=workspace.end_of(night),
        depth=timedelta(hours=workspace.settings.lists.pool_hours),
        site_rate=site_rate(counts),
    )
