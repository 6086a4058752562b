"""The articles as a night knew them."""

import functools
from datetime import date

import pyarrow as pa
import pyarrow.compute as pc

from evenfeed.jobs.config.workspace import Workspace
from evenfeed.jobs.data.markup import with_plain_titles
from evenfeed.jobs.data.vader import compound
from evenfeed.lake.schemas import NUMBER
from evenfeed.sql.engine import select

TITLE_KEY = r"lower(regexp_replace(title, '\s+', ' ', 'g'))"
"""Articles with the same key are one story to a reader."""

_FAR_OFF = date(3000, 1, 1)
# A night reads the articles many times.
_rescore = functools.cache(compound)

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


def articles(workspace: Workspace, night: date, shown_by: date | None = None) -> pa.Table:
    """One row for each article, in order of id. `first_seen_at` is null if it was not shown by that night, or day."""
    lake = workspace.lake
    shown = [day for day in lake.days("exposures") if day <= (shown_by or night)]
    known = select(
        _AS_OF,
        revisions=lake.dataset("article_revisions"),
        exposures=lake.dataset("exposures", shown),
        pruned=lake.dataset("first_shown"),
        night=night,
        midnight=workspace.end_of(min(night, _FAR_OFF)),
    )
    return without_markup(known)


def without_markup(stored: pa.Table) -> pa.Table:
    """Stored articles as ingest would store them now. Evenfeed 0.1 kept a title's markup, and let VADER score it."""
    plain = with_plain_titles(stored)
    stale = pc.and_(pc.not_equal(plain["title"], stored["title"]), pc.equal(stored["sentiment_source"], "vader"))
    if not pc.any(stale).as_py():
        return plain
    stale = stale.fill_null(False).combine_chunks()
    scores = pa.array(map(_rescore, plain["title"].filter(stale).to_pylist()), NUMBER)
    sentiment = pc.replace_with_mask(stored["sentiment"].combine_chunks(), stale, scores)
    rescored = {
        "sentiment": sentiment,
        "sentiment_source": pc.if_else(sentiment.is_valid(), stored["sentiment_source"], None),
    }
    return pa.table({name: rescored.get(name, plain[name]) for name in plain.column_names})


def fingerprint(table: pa.Table) -> str:
    """A short text that changes with any value in the table, whatever the order of its rows."""
    return str(select("SELECT bit_xor(hash(t)) + count(*)::HUGEINT AS h FROM t", t=table)["h"][0])


def fingerprint_by(articles: pa.Table, day: date) -> str:
    """Fingerprint the articles dated by that day, so that a later day's delivery outdates none of its steps."""
    return fingerprint(articles.filter(pc.field("dated") <= day))
