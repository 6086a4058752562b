"""The articles as a night knew them."""

from datetime import date

import pyarrow as pa
import pyarrow.compute as pc

from evenfeed.jobs.config.workspace import Workspace
from evenfeed.sql.engine import select

TITLE_KEY = r"lower(regexp_replace(title, '\s+', ' ', 'g'))"
"""Articles with the same key are one story to a reader."""

_FAR_OFF = date(3000, 1, 1)

# An article with no revision dated that early is read as first delivered: its id is in the logs, so it existed.
_AS_OF = """
    SELECT revisions.* EXCLUDE (confirmed_by), first_seen_at
    FROM revisions
    LEFT JOIN (
        SELECT news_id, min(first_shown_at) AS first_seen_at
        FROM (SELECT news_id, first_shown_at FROM exposures UNION ALL FROM pruned WHERE first_shown_at < $midnight)
        GROUP BY news_id
    ) USING (news_id)
    QUALIFY 1 = row_number() OVER (
        PARTITION BY news_id
        ORDER BY CASE WHEN dated <= $night THEN (dated, sequence, line) END DESC NULLS LAST, dated, sequence, line
    )
    ORDER BY news_id
"""


def articles(workspace: Workspace, night: date) -> pa.Table:
    """One row for each article, in order of id. `first_seen_at` is null if it was not shown by that night."""
    lake = workspace.lake
    shown = [day for day in lake.days("exposures") if day <= night]
    return select(
        _AS_OF,
        revisions=lake.dataset("article_revisions"),
        exposures=lake.dataset("exposures", shown),
        pruned=lake.dataset("first_shown"),
        night=night,
        midnight=workspace.end_of(min(night, _FAR_OFF)),
    )


def fingerprint(table: pa.Table) -> str:
    """A short text that changes with any value in the table, whatever the order of its rows."""
    return str(select("SELECT bit_xor(hash(t)) + count(*)::HUGEINT AS h FROM t", t=table)["h"][0])


def fingerprint_by(articles: pa.Table, day: date) -> str:
    """Fingerprint the articles dated by that day, so that a later day's delivery outdates none of its steps."""
    return fingerprint(articles.filter(pc.field("dated") <= day))
