"""A reader's history as of a moment: the one rule for impressions that carry none, and for the night's lists."""

from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenfeed.jobs.config.settings import Settings
from evenfeed.jobs.config.workspace import window
from evenfeed.jobs.ingest.merge.database import Database, TempTable
from evenfeed.lake.schemas import IDS, TEXT
from evenfeed.lake.store import Lake

# Pre-training reads up to 200 articles. A click is often logged as a page view too, and so counts twice.
_FEWEST_READS = 200
_BLOCK_ENTRIES = 4_000_000

_NUMBERED = """
    SELECT *, row_number() OVER (ORDER BY user_id, time, news_id) - 1 AS number
    FROM (SELECT user_id, time, news_id FROM reads WHERE user_id IN (SELECT user_id FROM moments))
"""
_AGAIN = """
    SELECT news_id,
        coalesce(lead(number) OVER (PARTITION BY user_id, news_id ORDER BY number), 1::BIGINT << 62) AS again
    FROM numbered ORDER BY number
"""
_SPANS = """
    WITH stops AS (SELECT user_id, time, max(number) + 1 AS stop FROM numbered GROUP BY ALL),
    starts AS (SELECT user_id, min(number) AS first FROM numbered GROUP BY ALL)
    SELECT moments.{key}, coalesce(stop, 0) AS until, least(until, greatest(first, 0, until - $most)) AS since
    FROM moments ASOF LEFT JOIN stops ON moments.user_id = stops.user_id AND moments.time > stops.time
    LEFT JOIN starts ON starts.user_id = moments.user_id
"""


def reads_used(needed: int) -> int:
    return max(_FEWEST_READS, 2 * needed)


def source_days(lake: Lake, day: date, settings: Settings) -> list[date]:
    """The days whose reads make a day's histories: itself, and the `lists.history_days` before it, less the blocked."""
    blocked = {*lake.read("untrusted_reads")["day"].to_pylist()}
    return sorted({*window(day, settings.lists.history_days + 1)} - blocked | {day})


def as_of(db: Database, moments: TempTable, key: str, day: date, settings: Settings) -> pa.Table:
    """Return the column `key` and a `history` for each row of `moments`, which has a `user_id` and a `time` on `day`.

    A history is the reader's latest reads strictly before that time, oldest first, with each article at its last read.
    """
    reads = db.lake.dataset("reads", source_days(db.lake, day, settings))
    most = reads_used(settings.samples.history)
    # With the reads numbered by reader and time, a history is a span of numbers, however much its reader has read.
    numbered = db.keep(_NUMBERED, reads=reads, moments=moments)
    entries = db.select(_AGAIN, numbered=numbered)
    spans = db.select(_SPANS.format(key=key), numbered=numbered, moments=moments, most=most)
    ids, again = pc.dictionary_encode(entries["news_id"]).combine_chunks(), entries["again"].to_numpy()
    blocks = []
    for block in spans.to_batches(max(_BLOCK_ENTRIES // most, 1)):
        since, until = block["since"].to_numpy(), block["until"].to_numpy()
        lengths = until - since
        row = np.repeat(np.arange(len(block)), lengths)
        numbers = np.arange(len(row)) + (until - np.cumsum(lengths))[row]
        latest = again[numbers] >= until[row]
        offsets = np.concatenate([[0], np.cumsum(np.bincount(row[latest], minlength=len(block)))])
        blocks.append(pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), ids.take(numbers[latest]).cast(TEXT)))
    return pa.table({key: spans[key], "history": pa.chunked_array(blocks, IDS)})
