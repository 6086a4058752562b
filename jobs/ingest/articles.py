"""Merging parsed articles into their dated revisions, each with a sentiment that is supplied, VADER's or none."""

from collections.abc import Callable

import pyarrow as pa
import pyarrow.dataset as ds

from evenfeed.jobs.ingest.database import Database
from evenfeed.jobs.ingest.language import ENGLISH
from evenfeed.jobs.ingest.ledger import Ledger

# A line that repeats a revision is not stored again, but its delivery is noted, and inherits the revision if the
# first is retracted. A site may send its whole catalogue every day, so only the latest few are noted.
_CONFIRMATIONS = 10

_RETRACT = """
    WITH revised AS (
        SELECT *, list_filter([delivery] || confirmed_by, lambda one: NOT list_contains($gone::TEXT[], one)) AS owners
        FROM revisions
    )
    SELECT revised.* EXCLUDE (owners) REPLACE (owners[1] AS delivery, owners[2:] AS confirmed_by)
    FROM revised WHERE len(owners) > 0
"""

# A `duplicate` says the same as the revision before it.
_JUDGED = """
    WITH every_line AS (
        SELECT *, false AS new FROM revisions
        UNION ALL BY NAME
        SELECT parsed.* EXCLUDE (reason, day) REPLACE (coalesce(parsed.language, files.language) AS language),
            dated, sequence, true AS new, if(sentiment IS NULL, NULL, 'supplied') AS sentiment_source
        FROM parsed JOIN files USING (delivery) WHERE reason = 0
    ), compared AS (
        SELECT *, to_json((
            title, category, subcategory, language, published_at, expires_at,
            if(sentiment_source = 'supplied', sentiment, NULL)
        )) AS content, new AND content IS NOT DISTINCT FROM lag(content) OVER in_order AS duplicate
        FROM every_line WINDOW in_order AS (PARTITION BY news_id ORDER BY dated, sequence, line)
    )
    SELECT * EXCLUDE (content),
        count_if(NOT duplicate) OVER (PARTITION BY news_id ORDER BY dated, sequence, line) AS revision
    FROM compared
"""

_FOR_VADER = f"""
    new AND NOT duplicate AND sentiment IS NULL AND coalesce(regexp_matches(language, '{ENGLISH}'), true)
"""
_KNOWN = """
    SELECT title, language IS NOT NULL AS english, min(sentiment) AS score
    FROM judged_articles WHERE sentiment_source = 'vader' GROUP BY ALL
"""
_UNSCORED = f"""
    SELECT title, language IS NOT NULL AS english FROM judged_articles WHERE {_FOR_VADER}
    EXCEPT SELECT title, english FROM ({_KNOWN})
"""
_REVISIONS = f"""
    WITH confirmations AS (
        SELECT news_id, revision, list(delivery ORDER BY sequence) AS confirmers
        FROM (SELECT DISTINCT news_id, revision, delivery, sequence FROM judged_articles WHERE duplicate) GROUP BY ALL
    )
    SELECT one.* REPLACE (
        coalesce(sentiment, score) AS sentiment,
        coalesce(sentiment_source, if(score IS NULL, NULL, 'vader')) AS sentiment_source,
        (coalesce(confirmed_by, []) || coalesce(confirmers, []))[-{_CONFIRMATIONS}:] AS confirmed_by
    )
    FROM (SELECT *, if({_FOR_VADER}, title, NULL) AS to_score FROM judged_articles WHERE NOT duplicate) AS one
    LEFT JOIN confirmations USING (news_id, revision)
    LEFT JOIN (FROM ({_KNOWN}) UNION ALL FROM scored) AS scores
        ON scores.title = to_score AND english = (language IS NOT NULL)
    ORDER BY news_id, revision
"""


def retract(db: Database, deliveries: list[str]) -> None:
    db.write("article_revisions", None, _RETRACT, revisions=db.lake.dataset("article_revisions"), gone=deliveries)


def add(
    db: Database, ledger: Ledger, parsed: ds.Dataset, files: pa.Table, score: Callable[[pa.Table], pa.Table]
) -> None:
    """`files` has each delivery's `dated`, `sequence` and `language`. `score` gets each new title once."""
    db.keep("judged_articles", _JUDGED, revisions=db.lake.dataset("article_revisions"), parsed=parsed, files=files)
    tally = """SELECT delivery, NULL::DATE AS day, if(duplicate, 'duplicate', 'stored') AS verdict, count(*) AS lines
        FROM judged_articles WHERE new GROUP BY ALL"""
    ledger.count(db.select(tally))
    db.write("article_revisions", None, _REVISIONS, scored=score(db.select(_UNSCORED)))
