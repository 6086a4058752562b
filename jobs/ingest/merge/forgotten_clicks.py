"""Refusing the clicks that name no reader, and whose impression was a forgotten reader's."""

from datetime import date

import pyarrow as pa
import pyarrow.dataset as ds

from evenfeed.jobs.data import forgotten_ids
from evenfeed.jobs.data.forgotten_ids import FORGOTTEN
from evenfeed.jobs.ingest.merge.database import Database
from evenfeed.jobs.ingest.merge.ledger import Ledger

_REFUSED_IMPRESSIONS = f"""
    SELECT DISTINCT {forgotten_ids.impression_mark("parsed.day")} AS mark
    FROM parsed SEMI JOIN (FROM refused WHERE reason = '{FORGOTTEN}') USING (delivery, line)
    WHERE kind = 'shown' AND parsed.day IS NOT NULL AND impression_id IS NOT NULL
"""
# Ids may be reused, so a click that fits another reader's impression is that reader's, unless it is marked itself.
_THEIRS = f"""
    WITH clicks AS MATERIALIZED (
        FROM parsed WHERE kind = 'click' AND user_id IS NULL AND impression_id IS NOT NULL
    ), suspects AS MATERIALIZED (
        FROM clicks WHERE {forgotten_ids.impression_mark("day")} IN (FROM marks)
        UNION ALL
        SELECT clicks.* FROM clicks JOIN named_days USING (delivery), (SELECT unnest($days::DATE[]) AS searched)
        WHERE day IS NULL AND coalesce(abs(searched - named_day) <= 1, true)
            AND {forgotten_ids.impression_mark("searched")} IN (FROM marks)
    ), shown AS (
        SELECT day, impression_id, news_id, time FROM stored WHERE kind = 'shown'
        UNION ALL SELECT day, impression_id, news_id, time FROM parsed WHERE kind = 'shown' AND reason = 0
    )
    SELECT delivery, line, day, '{FORGOTTEN}' AS reason FROM suspects AS click WHERE NOT EXISTS (
        FROM shown WHERE shown.impression_id = click.impression_id AND shown.news_id = click.news_id
            AND (click.day IS NULL OR shown.day = click.day AND shown.time <= click.time + INTERVAL 1 MINUTE)
    )
    UNION SELECT delivery, line, day, '{FORGOTTEN}' FROM clicks WHERE {forgotten_ids.CLICK_MARK} IN (FROM marks)
"""


def refuse(db: Database, ledger: Ledger, parsed: ds.Dataset, named_days: pa.Table, days: list[date]) -> None:
    """Refuse such clicks among the `parsed` rows. `days` are those on which their impressions may lie."""
    if not forgotten_ids.digests(db.lake):
        return
    refused = db.select(_REFUSED_IMPRESSIONS, parsed=parsed, refused=ledger.refused)["mark"].to_pylist()
    if found := [*forgotten_ids.marks(db.lake), *refused]:
        marks, stored = pa.table({"mark": found}), db.lake.dataset("events", days)
        theirs = db.select(_THEIRS, parsed=parsed, marks=marks, stored=stored, named_days=named_days, days=days)
        # This reason goes before any other, since it keeps the line's text out of `rejects`.
        ledger.refused = ledger.refused.join(theirs, ["delivery", "line"], join_type="left anti")
        ledger.refuse(theirs)
