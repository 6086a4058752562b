"""Merging parsed articles into their dated revisions, each with a sentiment that is supplied, VADER's or none."""

from collections.abc import Callable
from datetime import date

import pyarrow as pa
import pyarrow.dataset as ds

from evenfeed.jobs.data import catalogue
from evenfeed.jobs.ingest.formats.language import ENGLISH
from evenfeed.jobs.ingest.merge.database import Database
from evenfeed.jobs.ingest.merge.ledger import Ledger

Scorer = Callable[[pa.Table], pa.Table]
"""Adds a `score` to rows of `title` and `english`. It gets each new title once."""

# A line that repeats a revision is not stored again, but its delivery is noted, and inherits the revision if the
# first is retracted. A site may send its whole catalogue every day, so only the latest few are noted.
_CONFIRMATIONS = 10

# A revision that outlived its replaced table goes with the last delivery that confirms it.
_RETRACT = """
    WITH revised AS (
        SELECT *, list_has_any([delivery] || confirmed_by, $gone::TEXT[]) AS touched,
            list_filter([delivery] || confirmed_by, lambda one: list_contains($standing::TEXT[], one)) AS owners
        FROM revisions
    )
    FROM revised WHERE NOT touched
    UNION ALL
    SELECT revised.* REPLACE (owners[1] AS delivery, owners[2:] AS confirmed_by)
    FROM revised WHERE touched AND len(owners) > 0
"""

# A night reads an article that has no revision dated that early as first delivered, so it knew that one too.
_REPLACE = """
    WITH named AS (
        SELECT news_id, min(day) AS since FROM (
            SELECT news_id, day FROM exposures UNION ALL SELECT news_id, day FROM reads
            UNION ALL SELECT news_id, day FROM pool UNION ALL SELECT news_id, first_shown_at::DATE FROM first_shown
            UNION ALL SELECT unnest(history), day FROM carried
        ) GROUP BY ALL
    ), judged AS (
        SELECT revisions.*, again IS NOT NULL AS redelivered,
            list_filter(confirmed_by, lambda one: list_contains($standing::TEXT[], one)) AS heirs,
            NOT list_contains($standing::TEXT[], delivery) AS orphaned,
            dated <= $night OR coalesce(since <= $night, false) OR since IS NOT NULL AND NOT redelivered AS needed
        FROM revisions LEFT JOIN named USING (news_id)
        LEFT JOIN (SELECT DISTINCT news_id, true AS again FROM delivered) USING (news_id)
    ), kept AS (
        SELECT *, NOT orphaned OR needed AND NOT ($rescoring AND redelivered AND sentiment IS NULL) AS stays FROM judged
    )
    SELECT * REPLACE (if(stays, delivery, heirs[1]) AS delivery, if(stays, heirs, heirs[2:]) AS confirmed_by)
    FROM kept WHERE stays OR len(heirs) > 0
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
    FROM judged WHERE sentiment_source = 'vader' GROUP BY ALL
"""
_UNSCORED = f"""
    SELECT title, language IS NOT NULL AS english FROM judged WHERE {_FOR_VADER}
    EXCEPT SELECT title, english FROM ({_KNOWN})
"""
_REVISIONS = f"""
    WITH confirmations AS (
        SELECT news_id, revision, list(delivery ORDER BY sequence) AS confirmers
        FROM (SELECT DISTINCT news_id, revision, delivery, sequence FROM judged WHERE duplicate) GROUP BY ALL
    )
    SELECT one.* REPLACE (
        coalesce(sentiment, score) AS sentiment,
        coalesce(sentiment_source, if(score IS NULL, NULL, 'vader')) AS sentiment_source,
        (coalesce(confirmed_by, []) || coalesce(confirmers, []))[-{_CONFIRMATIONS}:] AS confirmed_by
    )
    FROM (SELECT *, if({_FOR_VADER}, title, NULL) AS to_score FROM judged WHERE NOT duplicate) AS one
    LEFT JOIN confirmations USING (news_id, revision)
    LEFT JOIN (FROM ({_KNOWN}) UNION ALL FROM scored) AS scores
        ON scores.title = to_score AND english = (language IS NOT NULL)
    ORDER BY news_id, revision
"""


def retract(db: Database, deliveries: list[str]) -> None:
    """Take out these deliveries' revisions, unless another delivery confirms them."""
    revisions, standing = db.lake.dataset("article_revisions"), _standing(db, deliveries)
    db.write("article_revisions", None, _RETRACT, revisions=revisions, gone=deliveries, standing=standing)


def replace(db: Database, deliveries: list[str], delivered: pa.Table, night: date, rescoring: bool) -> None:
    """Take out the revisions of replaced tables, except what the nights up to `night` knew or stored logs need.

    `delivered` has the `news_id`s of the new tables. With `rescoring` they also take the place of revisions that had
    no sentiment, so that the days which those blocked can pass.
    """
    names = {name: db.lake.dataset(name) for name in ("exposures", "reads", "pool", "first_shown")}
    names["carried"] = db.lake.dataset("impressions").filter(ds.field("line").is_valid())
    names |= {"revisions": db.lake.dataset("article_revisions"), "standing": _standing(db, deliveries)}
    db.write("article_revisions", None, _REPLACE, **names, delivered=delivered, night=night, rescoring=rescoring)


def _standing(db: Database, gone: list[str]) -> list[str]:
    """The stored tables of articles, less those that go."""
    rows = db.lake.read("deliveries", columns=["delivery", "kind"]).filter(ds.field("kind") == "news")
    return sorted(set(rows["delivery"].to_pylist()) - set(gone))


def add(db: Database, ledger: Ledger, parsed: ds.Dataset, files: pa.Table, score: Scorer) -> None:
    """Store the `parsed` articles that say something new. `files` has each one's `dated`, `sequence` and `language`."""
    stored = catalogue.without_markup(db.lake.read("article_revisions"))
    judged = db.keep(_JUDGED, revisions=stored, parsed=parsed, files=files)
    tally = """SELECT delivery, NULL::DATE AS day, if(duplicate, 'duplicate', 'stored') AS verdict, count(*) AS lines
        FROM judged WHERE new GROUP BY ALL"""
    ledger.count(db.select(tally, judged=judged))
    db.write("article_revisions", None, _REVISIONS, judged=judged, scored=score(db.select(_UNSCORED, judged=judged)))
