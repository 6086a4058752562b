"""Adding articles shown, clicks and page views to the `events` table.

Each file's rows are kept even where an earlier file said the same, so that retracting one leaves the others whole.
"""

from collections.abc import Sequence
from datetime import date

import pyarrow as pa
import pyarrow.dataset as ds

from evenfeed.jobs.ingest.merge import forgotten_clicks
from evenfeed.jobs.ingest.merge.database import Database
from evenfeed.jobs.ingest.merge.ledger import Ledger

KEY = "kind, impression_id, user_id, time, news_id"

# Most rows have a key of their own, and need no sorting to be found new.
_VERDICTS = f"""
    WITH every_row AS MATERIALIZED (
        SELECT *, hash({KEY}) AS bucket FROM (
            SELECT * EXCLUDE (day), true AS new FROM fresh_events
            UNION ALL BY NAME
            SELECT * EXCLUDE (day), false AS new FROM earlier
        )
    ), shared AS (
        SELECT *, row_number() OVER (PARTITION BY {KEY}, delivery, clicked ORDER BY line, place) > 1 AS repeated,
            bool_or(clicked) OVER (PARTITION BY {KEY}, delivery) AS said
        FROM every_row JOIN sequences USING (delivery)
        WHERE bucket IN (SELECT bucket FROM every_row GROUP BY bucket HAVING count(*) > 1)
    )
    SELECT delivery, line, place, CASE
        WHEN repeated THEN 'repeat'
        WHEN count(*) OVER before > 0 AND (said IS NULL OR said = arg_max(said, sequence) OVER before) THEN 'duplicate'
        ELSE 'stored' END AS verdict
    FROM shared
    WINDOW before AS (PARTITION BY {KEY} ORDER BY sequence RANGE BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
    QUALIFY new
"""
_USABLE = "SELECT * EXCLUDE (reason) FROM parsed ANTI JOIN refused USING (delivery, line) WHERE reason = 0"

# A click with no time takes that of the one showing that it fits. A day in its file's name decides between several.
_PLACED = """
    WITH fits AS (
        SELECT untimed.delivery, untimed.line, shown.day, shown.user_id, min(shown.time) AS time,
            shown.day IS NOT DISTINCT FROM any_value(named_day) AS named
        FROM untimed JOIN shown USING (impression_id, news_id) JOIN named_days ON named_days.delivery = untimed.delivery
        WHERE untimed.user_id IS NULL OR untimed.user_id = shown.user_id
        GROUP BY 1, 2, 3, 4
        QUALIFY named = max(named) OVER (PARTITION BY untimed.delivery, untimed.line)
    ), counted AS (
        SELECT delivery, line, count(*) AS found, min(day) AS day, min(time) AS time FROM fits GROUP BY ALL
    )
    SELECT untimed.* EXCLUDE (day, time), counted.day, counted.time, CASE
        WHEN found IS NULL THEN 'the click has no time, and no stored impression with its id shows that article'
        WHEN found > 1 THEN 'the click has no time, and fits several impressions with its id'
        END AS reason
    FROM untimed LEFT JOIN counted USING (delivery, line)
"""

# A line that holds a list is stored if any of its entries is, and counts on the last day that it reaches.
_TALLY = """
    WITH lines AS (
        SELECT delivery, max(day) AS day, CASE
            WHEN bool_or(verdict = 'stored') THEN 'stored' WHEN bool_or(verdict = 'duplicate') THEN 'duplicate'
            ELSE 'repeat' END AS verdict
        FROM judged GROUP BY delivery, line
    )
    SELECT delivery, day, verdict, count(*) AS lines FROM lines GROUP BY ALL
    UNION ALL
    SELECT DISTINCT delivery, day, 'stored', 0 FROM judged
"""


def retract(db: Database, day: date) -> None:
    query = "FROM earlier WHERE delivery NOT IN (FROM retracted)"
    db.write("events", day, query, earlier=db.lake.dataset("events", [day]))


def add(db: Database, ledger: Ledger, parsed: ds.Dataset, named_days: pa.Table, recent: int) -> list[date]:
    """Returns the days that gained rows. A click with no time is looked for in those, and the `recent` last ones."""
    db.run("CREATE TEMP TABLE judged (delivery TEXT, line BIGINT, day DATE, verdict TEXT)")
    usable = {"parsed": parsed, "refused": ledger.refused}
    days = db.select(f"SELECT DISTINCT day FROM ({_USABLE}) ORDER BY day", **usable)["day"].to_pylist()
    timed = [day for day in days if day]
    searched = {*timed, *db.lake.days("events")[-recent:]}
    named = named_days["named_day"].drop_null().to_pylist()
    forgotten_clicks.refuse(db, ledger, named_days, {*searched, *named})
    db.define(refused=ledger.refused)
    for day in timed:
        _add_day(db, day, f"FROM ({_USABLE}) WHERE day = $day")
    if None in days:
        timed += _add_untimed(db, ledger, named_days, searched)
    ledger.count(db.select(_TALLY))
    return sorted(set(timed))


def _add_untimed(db: Database, ledger: Ledger, named_days: pa.Table, recent: set[date]) -> Sequence[date]:
    days = {*recent, *named_days["named_day"].drop_null().to_pylist()}
    shown = db.lake.dataset("events", sorted(day for day in days if day >= db.lake.open_from))
    db.keep("untimed", f"FROM ({_USABLE}) WHERE day IS NULL")
    db.keep("placed", _PLACED, shown=shown.filter(ds.field("kind") == "shown"), named_days=named_days)
    ledger.refuse(db.select("FROM placed WHERE reason IS NOT NULL"))
    found = db.select("SELECT DISTINCT day FROM placed WHERE reason IS NULL")["day"].to_pylist()
    for day in found:
        _add_day(db, day, "SELECT * EXCLUDE (reason) FROM placed WHERE reason IS NULL AND day = $day")
    return found


def _add_day(db: Database, day: date, rows: str) -> None:
    db.keep("fresh_events", rows, day=day)
    db.keep("event_verdicts", _VERDICTS, earlier=db.lake.dataset("events", [day]))
    both = "fresh_events LEFT JOIN event_verdicts USING (delivery, line, place)"
    db.run(f"INSERT INTO judged SELECT delivery, line, day, coalesce(verdict, 'stored') FROM {both}")
    db.write("events", day, f"FROM {both} WHERE verdict IS DISTINCT FROM 'repeat'", append=True)
