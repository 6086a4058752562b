"""Refusing the clicks that name no reader, and whose impression was a forgotten reader's."""

from collections.abc import Iterable
from datetime import date

import pyarrow as pa

from evenfeed.jobs.data import forgotten_ids
from evenfeed.jobs.ingest.merge.database import Database
from evenfeed.jobs.ingest.merge.ledger import Ledger

_REFUSED_IMPRESSIONS = f"""
    SELECT DISTINCT {forgotten_ids.impression_mark("parsed.day")} AS mark
    FROM parsed SEMI JOIN (FROM refused WHERE reason = $erased) USING (delivery, line)
    WHERE kind = 'shown' AND parsed.day IS NOT NULL AND impression_id IS NOT NULL
"""
# Ids may be reused, so a click that fits another reader's showing is that reader's, unless it is marked itself.
_THEIRS = f"""
    WITH clicks AS MATERIALIZED (
        FROM parsed WHERE kind = 'click' AND user_id IS NULL AND impression_id IS NOT NULL
    ), suspects AS MATERIALIZED (
        FROM clicks WHERE {forgotten_ids.impression_mark("day")} IN (FROM marks)
        UNION ALL
        SELECT clicks.* FROM clicks JOIN named_days USING (delivery), (SELECT unnest($days::DATE[]) AS searched)
        WHERE day IS NULL AND coalesce(abs(searched - named_day) <= 1, true)
            AND {forgotten_ids.impression_mark("searched")} IN (FROM marks)
    ), showings AS (
        SELECT day, impression_id, news_id, time FROM stored WHERE kind = 'shown'
        UNION ALL SELECT day, impression_id, news_id, time FROM parsed WHERE kind = 'shown' AND reason = 0
    )
    SELECT delivery, line, day, $erased AS reason FROM suspects AS click WHERE NOT EXISTS (
        FROM showings WHERE showings.impression_id = click.impression_id AND showings.news_id = click.news_id
            AND (click.day IS NULL OR showings.day = click.day AND showings.time <= click.time + INTERVAL 1 MINUTE)
    )
    UNION SELECT delivery, line, day, $erased FROM clicks WHERE {forgotten_ids.CLICK_MARK} IN (FROM marks)
"""


def refuse(db: Database, ledger: Ledger, named_days: pa.Table, days: Iterable[date]) -> None:
    """Refuse such clicks among the table `parsed`. `days` are those on which their impressions may lie."""
    if not forgotten_ids.digests(db.lake):
        return
    refused = db.select(_REFUSED_IMPRESSIONS, refused=ledger.refused, erased=forgotten_ids.FORGOTTEN)[
        "mark"
    ].to_pylist()
    if found := [*forgotten_ids.marks(db.lake), *refused]:
        marks, days = pa.table({"mark": found}), sorted(days)
        stored = db.lake.dataset("events", days)
        theirs = db.select(
            _THEIRS, marks=marks, stored=stored, named_days=named_days, days=days, erased=forgotten_ids.FORGOTTEN
        )
        # This reason goes before any other, since it keeps the line's text out of `rejects`.
        ledger.refused = ledger.refused.join(theirs, ["delivery", "line"], join_type="left anti")
        ledger.refuse(theirs)
