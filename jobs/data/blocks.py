"""Which stories editors have blocked: the articles that they named, and any other with one of their headlines."""

from datetime import date

import pyarrow as pa

from evenfeed.jobs.data.catalogue import TITLE_KEY
from evenfeed.jobs.data.markup import with_plain_titles
from evenfeed.lake.schemas import TABLES
from evenfeed.lake.store import Lake
from evenfeed.sql.engine import select

IS_BLOCKED = f"""(
    news_id IN (SELECT news_id FROM blocked) OR {TITLE_KEY} IN (SELECT story FROM blocked WHERE story IS NOT NULL)
)"""
"""SQL for whether a row's `news_id` or `title` is in the table `blocked`, which `blocked_stories` gives."""

# Every headline of a blocked article counts. Another article's counts if it stood at the block or came later, so
# that a working title which many articles once had does not block them all.
_STORIES = f"""
    WITH remembered AS (SELECT blocked_id, news_id, nullif({TITLE_KEY}, '') AS story FROM earlier),
    headlines AS (
        SELECT news_id, {TITLE_KEY} AS story,
            lead(dated) OVER (PARTITION BY news_id ORDER BY dated, sequence, line) AS replaced_on
        FROM revisions WHERE title <> ''
    ), own AS (
        SELECT news_id AS blocked_id, night, story FROM active LEFT JOIN headlines USING (news_id)
        UNION SELECT blocked_id, night, story FROM remembered JOIN active ON blocked_id = active.news_id
    )
    SELECT blocked_id, blocked_id AS news_id, story FROM own
    UNION SELECT blocked_id, news_id, story FROM own JOIN headlines USING (story)
        WHERE coalesce(replaced_on > night, true)
    UNION FROM remembered WHERE blocked_id IN (SELECT news_id FROM active)
    ORDER BY ALL
"""


def blocked_stories(lake: Lake) -> pa.Table:
    """Rows of the table `blocked_stories`, with what the latest blocks and articles add to it."""
    latest = {row["news_id"]: row for row in lake.read("blocks").to_pylist()}
    active = [row | {"night": row["night"] or date.min} for row in latest.values() if row["blocked"]]
    if not active:
        return TABLES["blocked_stories"].schema.empty_table()
    revisions = lake.read("article_revisions", columns=["news_id", "title", "dated", "sequence", "line"])
    earlier = lake.read("blocked_stories").rename_columns({"story": "title"})
    return select(
        _STORIES,
        active=pa.Table.from_pylist(active, TABLES["blocks"].schema),
        revisions=with_plain_titles(revisions),
        earlier=with_plain_titles(earlier),
    )
