"""Making a past day's `offers` small. Every list stays, but its details only if its reader may have seen it."""

from datetime import date

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds

from evenfeed.jobs.config.workspace import ONE_DAY, Workspace
from evenfeed.jobs.data.offers import LATE_BY
from evenfeed.jobs.data.results import THIN_OFFERS
from evenfeed.sql.engine import select

# They take more room than the lists do, and only the measuring of a visit reads them.
_DETAILS = ("unbalanced", "rank_planned", "probability")

_MAY_HAVE_SEEN = f"""
    WITH numbered AS (SELECT time, row_number() OVER (ORDER BY time) AS number FROM (SELECT DISTINCT time FROM offers)),
    visits AS (SELECT user_id, time FROM impressions UNION ALL SELECT user_id, time FROM reads),
    tried AS (
        SELECT DISTINCT user_id, number - back AS number
        FROM visits ASOF JOIN numbered USING (time) CROSS JOIN range({LATE_BY}) AS steps (back)
    )
    SELECT time, user_id FROM tried JOIN numbered USING (number)
"""


def thin_offers(workspace: Workspace, day: date) -> None:
    """Blank the details of the day's lists whose readers did not come while they were in force, or just after."""
    lake, days = workspace.lake, [day, day + ONE_DAY]

    def work() -> dict:
        seen = select(_MAY_HAVE_SEEN, **{name: lake.dataset(name, days) for name in ("offers", "impressions", "reads")})

        def thinned(rows: pa.RecordBatch) -> pa.RecordBatch:
            readers = seen.filter(ds.field("time").isin(pc.unique(rows["time"])))["user_id"]
            kept = pc.is_in(rows["user_id"], readers)
            columns = [
                pc.if_else(kept, rows[name], None) if name in _DETAILS else rows[name] for name in rows.schema.names
            ]
            return pa.record_batch(columns, rows.schema)

        lake.amend("offers", day, thinned)
        return {}

    if lake.paths("offers", [day]):
        with lake.in_use(), lake.lock("refresh"):  # a replay may be adding to that day
            THIN_OFFERS.run(lake, day, work, inputs={"offers": lake.stamp("offers", [day])})
