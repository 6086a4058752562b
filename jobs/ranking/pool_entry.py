"""When each article entered the pool. With no `published_at`, that is when it was first shown, read or delivered."""

from datetime import date

import pyarrow as pa
import pyarrow.compute as pc

from evenfeed.jobs.config.workspace import ONE_DAY, Workspace, window
from evenfeed.lake.schemas import DATE, TIME
from evenfeed.sql.engine import select

# A day that delivers over three times the usual number of new ids brings a back catalogue, and so does the first.
_BULK = 3
_ALWAYS_NEW = 50
_USUAL_UNTIL_KNOWN = 70
# The chance of taking an old article, which is read now and then, for one that has just come out.
_MISTAKES = 0.001

_DELIVERED = """
    SELECT news_id, min(dated) AS dated FROM revisions WHERE dated <= $night GROUP BY news_id
"""
_NEWS_DAYS = f"""
    WITH days AS (SELECT dated, count(*) AS ids FROM delivered GROUP BY dated QUALIFY dated > min(dated) OVER ())
    SELECT dated FROM days
    WINDOW before AS (ORDER BY dated ROWS BETWEEN 14 PRECEDING AND 1 PRECEDING)
    QUALIFY ids <= {_ALWAYS_NEW} OR ids <= {_BULK} * coalesce(quantile_disc(ids, 0.5) OVER before, {_USUAL_UNTIL_KNOWN})
"""
# Were an article read at a steady rate, the chance that all of its n readers fall in the last share s of the logs'
# time would be s to the power n. On a site that logs no impressions, a read is all that shows an article to be current.
_ENTERED = f"""
    WITH opened AS (
        SELECT news_id, min(time) AS read_at,
            epoch($midnight - read_at) / epoch($midnight - min(read_at) OVER ()) AS share,
            pow(share, count(*)) < {_MISTAKES} AS sudden
        FROM (SELECT news_id, min(time) AS time FROM reads GROUP BY news_id, user_id) GROUP BY news_id
    )
    SELECT articles.*, coalesce(published_at, CASE
        WHEN day_start IS NULL THEN least(first_seen_at, if(sudden OR $never_shown, read_at, NULL))
        WHEN least(first_seen_at, read_at) < day_end THEN least(first_seen_at, read_at)
        ELSE day_start
    END) AS entered_at
    FROM articles LEFT JOIN opened USING (news_id)
    LEFT JOIN (SELECT news_id, day_start, day_end FROM delivered JOIN news_days USING (dated)) USING (news_id)
"""


def with_entry_times(workspace: Workspace, night: date, articles: pa.Table, delivered_by: date) -> pa.Table:
    """The articles with `entered_at`, which is null for one that nothing shows to have been current by that night."""
    lake = workspace.lake
    delivered = select(_DELIVERED, revisions=lake.dataset("article_revisions"), night=delivered_by)
    news_days = [
        {"dated": day, "day_start": workspace.end_of(day - ONE_DAY), "day_end": workspace.end_of(day)}
        for day in select(_NEWS_DAYS, delivered=delivered)["dated"].to_pylist()
    ]
    read_on = window(night, workspace.settings.lists.history_days) if articles["published_at"].null_count else []
    return select(
        _ENTERED,
        articles=articles,
        delivered=delivered,
        news_days=pa.Table.from_pylist(news_days, pa.schema({"dated": DATE, "day_start": TIME, "day_end": TIME})),
        reads=lake.dataset("reads", read_on),
        midnight=workspace.end_of(night),
        never_shown=not len(articles.filter(pc.field("first_seen_at") < workspace.end_of(night))),
    )
