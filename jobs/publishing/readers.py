"""Each active reader's history as it stands at the night's midnight."""

from datetime import date
from pathlib import Path

import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from evenfeed.jobs.config.workspace import ONE_DAY, Workspace, window
from evenfeed.jobs.data import logs
from evenfeed.jobs.ingest.merge import histories
from evenfeed.jobs.ingest.merge.database import database
from evenfeed.jobs.ranking import pool_choice, reader_states
from evenfeed.jobs.runtime.parts import Part, Parts
from evenfeed.lake.schemas import ANONYMOUS, IDS, TEXT
from evenfeed.lake.store import PARQUET_OPTIONS
from evenfeed.sql.engine import select

_COLUMNS = pa.schema({"user_id": TEXT, "history": IDS, "read": IDS, "passed": IDS})
_FROM_EVENTS = pa.schema({"user_id": TEXT, "history": IDS, "opened": IDS})
# A part of the lists reads only the row groups that have its readers.
_READERS_A_GROUP = 10_000
# A row of the logs takes less memory here than a reader does when ranked.
_ROWS_A_READER = 4

_MOMENTS = f"""
    SELECT user_id, $time AS time FROM (SELECT user_id FROM impressions UNION SELECT user_id FROM reads)
    WHERE NOT starts_with(user_id, '{ANONYMOUS}')
"""
_OPENED = """
    SELECT user_id, history, opened
    FROM built LEFT JOIN (SELECT user_id, list(DISTINCT news_id) AS opened FROM reads GROUP BY ALL) USING (user_id)
"""
# `since` is when the reader's newest history was first seen. `turn` puts their clicks in order.
_READERS = f"""
    WITH visits AS MATERIALIZED (
        SELECT user_id, day, time, impression_key, line, clicks, hash(history) AS carried_hash,
            len(history) > 0 AS carries, list_contains($passed::DATE[], day) AS trusted
        FROM impressions WHERE NOT starts_with(user_id, '{ANONYMOUS}')
    ), newest AS (
        SELECT user_id, max(day) AS last_day, count(line) > 0 AS has_lines,
            max((carries, trusted, time, impression_key, day, carried_hash)) AS best,
            best[4] AS impression_key, best[5] AS day, best[6] AS carried_hash
        FROM visits GROUP BY user_id
    ), dated AS (
        SELECT user_id, min(time) AS since FROM visits JOIN newest USING (user_id, carried_hash) GROUP BY ALL
    ), clicked AS (
        SELECT user_id, news_id, min(turn) FILTER (trusted AND time < since) AS older,
            min(turn) FILTER (trusted AND time >= since) AS newer
        FROM (
            SELECT user_id, time, trusted, unnest(clicks) AS news_id,
                (time, impression_key, generate_subscripts(clicks, 1)) AS turn
            FROM visits
        ) JOIN dated USING (user_id) GROUP BY user_id, news_id
    ), gathered AS (
        SELECT user_id, list(news_id) AS clicks,
            list_sort(list((older, news_id)) FILTER (older IS NOT NULL AND newer IS NULL)) AS earlier,
            list_sort(list((newer, news_id)) FILTER (newer IS NOT NULL)) AS later
        FROM clicked GROUP BY user_id
    ), logged AS (
        SELECT user_id, last_day, has_lines, history || clicks AS seen,
            [one[2] FOR one IN earlier IF NOT list_contains(history, one[2])] || history
                || [one[2] FOR one IN later IF NOT list_contains(history, one[2])] AS whole
        FROM (
            SELECT user_id, last_day, has_lines, history,
                coalesce(clicks, []) AS clicks, coalesce(earlier, []) AS earlier, coalesce(later, []) AS later
            FROM (SELECT user_id, day, impression_key, history FROM impressions)
            JOIN newest USING (user_id, day, impression_key) LEFT JOIN gathered USING (user_id)
        )
    )
    SELECT user_id,
        (
            CASE WHEN timed IS NULL OR has_lines AND len(timed) = 0 THEN whole WHEN has_lines THEN
                list_filter(whole, lambda id, n: list_position(whole, id) = n AND NOT list_contains(timed, id)) || timed
            ELSE timed END
        )[-$limit:] AS history,
        list_sort(list_distinct(coalesce(seen, []) || coalesce(opened, []))) AS read
    FROM logged FULL JOIN (SELECT user_id, history AS timed, opened FROM from_events) USING (user_id)
    WHERE last_day >= $active_since OR timed IS NOT NULL
"""


def write_active(workspace: Workspace, night: date, passed: list[date], scratch: Path) -> tuple[ds.Dataset, pa.Table]:
    """Write the rows of `readers`, less their mood, for those who get a list. `passed` are the trusted days.

    Return them, in order of reader, and the `pool_choice.distinct_ids` of their `history` and `passed`.
    """
    lake, settings = workspace.lake, workspace.settings
    days = window(night, max(settings.lists.history_days, settings.lists.active_days))
    has_events = bool(lake.paths("reads", days) or lake.paths("events", days))
    # Impressions from event logs have their clicks and histories in `reads`, which is a small share of their size.
    with_histories = days if logs.has_lines(lake, days) else []

    def write(part: Part) -> None:
        found = _active(part.workspace, night, days, with_histories, passed, has_events)
        pq.write_table(found, part.folder("active") / "rows", row_group_size=_READERS_A_GROUP, **PARQUET_OPTIONS)
        pq.write_table(pool_choice.distinct_ids(found, "history", "passed"), part.folder("named") / "rows")

    recent = {*window(night, settings.lists.active_days), *reader_states.passed_days(night)}
    needed = {
        "impressions": sorted({*with_histories, *recent}),
        "reads": sorted({*_opened_days(workspace, days), *histories.source_days(lake, night + ONE_DAY, settings)}),
    }
    unread = () if with_histories else ("history", "clicks", "positions", "impression_key", "impression_id")
    with Parts.of_logs(workspace, needed, _ROWS_A_READER * settings.spark.part_size, unread) as parts:
        parts.run(write, scratch)
    named = pool_choice.distinct_ids(ds.dataset(scratch / "named"), "history", "passed")
    return ds.dataset(scratch / "active", _COLUMNS), named


def _opened_days(workspace: Workspace, days: list[date]) -> list[date]:
    """Add the earlier days that these days' histories reach back to, since an old article can stay in the pool."""
    return window(days[-1], len(days) + workspace.settings.lists.history_days)


def _active(
    workspace: Workspace,
    night: date,
    days: list[date],
    with_histories: list[date],
    passed: list[date],
    has_events: bool,
) -> pa.Table:
    lake, settings = workspace.lake, workspace.settings
    active_days, from_events = window(night, settings.lists.active_days), None
    if has_events:
        with database(lake, settings.input.memory_gb) as db:
            active = {table: lake.dataset(table, active_days) for table in ("impressions", "reads")}
            moments = db.keep(_MOMENTS, **active, time=workspace.end_of(night))
            built = histories.as_of(db, moments, "user_id", night + ONE_DAY, settings)
        from_events = select(_OPENED, built=built, reads=lake.dataset("reads", _opened_days(workspace, days)))
    impressions = lake.dataset("impressions", with_histories)
    found = readers(impressions, passed, active_days[0], settings.samples.history, from_events)
    shown = reader_states.passed_by_midnight(workspace, night)
    query = "FROM found LEFT JOIN shown USING (user_id) ORDER BY user_id"
    return select(query, found=found, shown=shown).cast(_COLUMNS)


def readers(
    impressions: pa.Table | ds.Dataset,
    passed: list[date],
    active_since: date,
    limit: int,
    from_events: pa.Table | None = None,
) -> pa.Table:
    """Return each named reader's `history` of at most `limit` articles, and all that a list must leave out as `read`.

    The history in one of MIND's lines stops before that impression, and may never advance. So the newest one is
    taken, with the clicks made since it last changed after it, and any older clicks that it lacks before it.
    A blocked day's clicks are left out of lists, but shape no history.

    `from_events` has each active reader, even one with no impression, with the `history` that event logs give, and
    every article `opened` in them.
    """
    events = _FROM_EVENTS.empty_table() if from_events is None else from_events
    return select(
        _READERS, impressions=impressions, from_events=events, passed=passed, active_since=active_since, limit=limit
    )
