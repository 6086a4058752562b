"""Merging MIND's lines, each a whole impression, into a day.

In one file the first line with a key stands: an equal line is a `repeat`, and another a `conflict`. Between files
the later one corrects the earlier, unless it says the same or lacks its labels: a `duplicate`. A line that does
not stand is kept in `superseded`, so that it can come back if the file that beat it is retracted.
"""

from datetime import date
from pathlib import Path

import pyarrow.dataset as ds

from evenfeed.jobs.ingest.merge.database import Database
from evenfeed.jobs.ingest.merge.ledger import Ledger
from evenfeed.lake.schemas import TABLES

_CONFLICT = "an earlier line of this file has the same impression id, reader and time, but other content"
_SHARED_KEYS = """
    SELECT impression_key FROM (SELECT impression_key FROM fresh UNION ALL SELECT impression_key FROM stored)
    GROUP BY ALL HAVING count(*) > 1
"""
_EVERY_LINE = """
    SELECT *, true AS new FROM fresh
    UNION ALL BY NAME
    SELECT * EXCLUDE (day), false AS new FROM (FROM stored UNION ALL FROM superseded)
    WHERE line IS NOT NULL AND delivery NOT IN (FROM retracted)
"""
_VERDICTS = f"""
    WITH lines AS (
        SELECT delivery, sequence, line, impression_key, new, clicks IS NOT NULL AS labelled,
            md5_number(to_json((history, candidates, clicks))) AS content,
            line = min(line) OVER in_file AS opens, content = arg_min(content, line) OVER in_file AS agrees
        FROM ({_EVERY_LINE}) JOIN sequences USING (delivery)
        WHERE impression_key IN (FROM shared) OR impression_key IN (SELECT impression_key FROM superseded)
        WINDOW in_file AS (PARTITION BY impression_key, delivery)
    ), judged AS (
        SELECT *, max((labelled, sequence, content)) FILTER (opens) OVER earlier AS before, CASE
            WHEN NOT opens THEN if(agrees, 'repeat', 'conflict')
            WHEN content = before[3] OR (before[1] AND NOT labelled) THEN 'duplicate'
            ELSE 'stored' END AS verdict
        FROM lines
        WINDOW earlier AS (
            PARTITION BY impression_key ORDER BY sequence, line ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
        )
    )
    SELECT delivery, line, new, verdict, opens,
        verdict = 'stored' AND sequence = max(sequence) FILTER (verdict = 'stored') OVER (PARTITION BY impression_key)
        AS stands
    FROM judged
"""


def merge(db: Database, ledger: Ledger, day: date, parsed: Path | None, retracting: bool) -> bool:
    """Add the Parquet files in `parsed`, and take out what is retracted. True if the day's impressions changed."""
    lake, parts = db.lake, sorted(parsed.glob("*.parquet")) if parsed else []
    fresh = ds.dataset([str(path) for path in parts], TABLES["impressions"].schema)
    stored, superseded = lake.dataset("impressions", [day]), lake.dataset("superseded", [day])
    shared = db.keep(_SHARED_KEYS, fresh=fresh, stored=stored)
    if parsed and not retracting and not db.value("SELECT count(*) FROM shared", shared=shared):
        # The usual case: Spark's files become the day's as they are.
        tally = "SELECT delivery, $day AS day, 'stored' AS verdict, count(*) AS lines FROM fresh GROUP BY delivery"
        ledger.count(db.select(tally, fresh=fresh, day=day))
        lake.append("impressions", parsed, day)
        return True

    every_line = {"fresh": fresh, "stored": stored, "superseded": superseded, "retracted": ledger.retracted}
    verdicts = db.keep(_VERDICTS, **every_line, shared=shared, sequences=ledger.sequences)
    judged = "(SELECT delivery, line FROM fresh) LEFT JOIN verdicts USING (delivery, line)"
    tally = f"""SELECT delivery, $day AS day, coalesce(verdict, 'stored') AS verdict, count(*) AS lines FROM {judged}
        WHERE verdict IS DISTINCT FROM 'conflict' GROUP BY 1, 3"""
    ledger.count(db.select(tally, fresh=fresh, verdicts=verdicts, day=day))
    conflicts = "SELECT delivery, line, $day AS day, $reason AS reason FROM verdicts WHERE verdict = 'conflict'"
    ledger.refuse(db.select(conflicts, verdicts=verdicts, day=day, reason=_CONFLICT))
    any_stands = f"SELECT count(*) > 0 FROM {judged} WHERE coalesce(stands, true)"
    changed = retracting or db.value(any_stands, fresh=fresh, verdicts=verdicts)
    # A draft leaves the published files in place, so both tables are made from both as they stood.
    losers = f"FROM ({_EVERY_LINE}) SEMI JOIN (FROM verdicts WHERE opens AND NOT stands) USING (delivery, line)"
    db.write("superseded", day, losers, **every_line, verdicts=verdicts)
    if changed:
        winners = f"""FROM ({_EVERY_LINE}) ANTI JOIN (FROM verdicts WHERE NOT stands) USING (delivery, line)
            UNION ALL BY NAME FROM stored WHERE line IS NULL"""
        db.write("impressions", day, winners, **every_line, verdicts=verdicts)
    return changed
