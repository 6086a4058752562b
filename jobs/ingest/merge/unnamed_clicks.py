"""Finding a reader's stored clicks that name no reader, by the impressions that they belong to."""

from dataclasses import dataclass
from datetime import date
from pathlib import Path

import pyarrow as pa
import pyarrow.dataset as ds

from evenfeed.jobs.config.workspace import ONE_DAY
from evenfeed.jobs.data import forgotten_ids
from evenfeed.jobs.ingest.formats.day_paths import path_day
from evenfeed.lake.schemas import ANONYMOUS, DATE, TEXT
from evenfeed.lake.store import Lake
from evenfeed.sql.engine import select

# A click belongs to the impression that it labels, as in `assembly`. One that labels none, such as a click after
# midnight, belongs to the nearest impression with its id. It needs a mark of its own if its impression's would miss it.
_CLICKS = f"""
    WITH fits AS (
        SELECT clicks.day, clicks.delivery, clicks.line, impression_id, clicks.time, news_id,
            impressions.user_id, impressions.day AS shown_on, impressions.impression_key,
            list_contains(candidates, news_id) AS shows, impressions.time <= clicks.time + INTERVAL 1 MINUTE AS in_time,
            shows AND in_time AND impressions.day = clicks.day AS labels,
            impressions.time > clicks.time AS after, abs(epoch_us(clicks.time) - epoch_us(impressions.time)) AS gap
        FROM clicks JOIN impressions USING (impression_id)
        WHERE kind = 'click' AND clicks.user_id IS NULL AND clicks.day - impressions.day IN (0, 1)
    )
    SELECT day, delivery, line,
        if(shown_on < day OR bool_or(labels AND user_id <> $reader) OVER click, {forgotten_ids.CLICK_MARK}, NULL)
            AS mark
    FROM fits WINDOW click AS (PARTITION BY delivery, line)
    QUALIFY user_id = $reader AND 1 = row_number() OVER (
        PARTITION BY delivery, line
        ORDER BY labels DESC, labels AND starts_with(user_id, '{ANONYMOUS}') DESC, shows DESC, in_time DESC, after,
            gap, impression_key
    )
"""
# A rejected line has only its text. It is another's if it names that reader, or an article that only they were shown.
_REJECTS = r"""
    WITH lines AS (
        SELECT delivery, line, days, [trim(word) FOR word IN regexp_split_to_array(text, '[\t",;|]')] AS words,
            unnest(if(contains(text, chr(9)) AND reason NOT LIKE 'expected %', words[:1], words)) AS impression_id
        FROM rejects JOIN files USING (delivery) WHERE text IS NOT NULL
    )
    SELECT delivery, line FROM lines JOIN impressions USING (impression_id)
    WHERE len(days) = 0 OR list_contains(days, impressions.day) GROUP BY ALL
    HAVING bool_or(user_id = $reader) AND NOT bool_or(user_id <> $reader AND list_contains(words, user_id))
        AND bool_or(user_id = $reader AND list_has_any(words, candidates)) >= bool_or(list_has_any(words, candidates))
"""


@dataclass(frozen=True)
class UnnamedClicks:
    impression_ids: pa.Array
    """Of all the reader's impressions."""
    events: pa.Table
    """The clicks' `day`, `delivery` and `line`."""
    rejects: pa.Table
    """The rejected clicks' `delivery` and `line`."""
    marks: set[str]
    """What lets a later ingest refuse them."""


def find(lake: Lake, home: Path, user_id: str) -> UnnamedClicks:
    own = lake.dataset("impressions").to_table(["day", "impression_id"], filter=ds.field("user_id") == user_id)
    ids = own["impression_id"].unique()
    with_id = ds.field("impression_id").isin(ids)
    columns = ["day", "impression_key", "impression_id", "user_id", "time", "candidates"]
    impressions = lake.dataset("impressions").to_table(columns, filter=with_id)
    days = {day + later for day in own["day"].to_pylist() for later in (0 * ONE_DAY, ONE_DAY)}
    clicks = lake.dataset("events", sorted(days)).to_table(filter=with_id & (ds.field("kind") == "click"))
    events = select(_CLICKS, clicks=clicks, impressions=impressions, reader=user_id)
    files = _click_files(lake, home)
    rejects = select(_REJECTS, rejects=lake.dataset("rejects"), files=files, impressions=impressions, reader=user_id)
    # MIND's lines carry their own labels, so no click file can belong to them.
    logged = own.filter(ds.field("day").isin(pa.array(lake.days("events"), DATE)))
    marks = select(f"SELECT {forgotten_ids.impression_mark('day')} AS mark FROM logged", logged=logged)["mark"]
    return UnnamedClicks(ids, events, rejects, {*marks.to_pylist(), *events["mark"].drop_null().to_pylist()})


def _click_files(lake: Lake, home: Path) -> pa.Table:
    """Each `delivery` of clicks, with the `days` that its lines or its path name."""
    days: dict[str, set[date | None]] = {}
    for row in lake.read("deliveries").to_pylist():
        if row["kind"] == "clicks":
            days.setdefault(row["delivery"], set()).update([row["day"], path_day(row["source"], home)])
    rows = [{"delivery": key, "days": list(found - {None})} for key, found in days.items()]
    return pa.Table.from_pylist(rows, pa.schema({"delivery": TEXT, "days": pa.list_(DATE)}))
