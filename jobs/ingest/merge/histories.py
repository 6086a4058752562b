"""The history of an impression that carries none: what its reader read strictly before it, oldest first."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds

from evenfeed.jobs.ingest.merge.database import Database
from evenfeed.lake.schemas import IDS, TEXT

# Pre-training reads up to 200 articles. A click is often logged as a page view too, which takes a second place.
_FEWEST_READS = 200
_BLOCK_ENTRIES = 4_000_000

_NUMBERED = """
    SELECT *, row_number() OVER (ORDER BY user_id, time, news_id) - 1 AS number
    FROM (SELECT user_id, time, news_id FROM past WHERE user_id IN (SELECT user_id FROM built))
"""
_AGAIN = """
    SELECT news_id,
        coalesce(lead(number) OVER (PARTITION BY user_id, news_id ORDER BY number), 1::BIGINT << 62) AS again
    FROM numbered ORDER BY number
"""
_SPANS = """
    WITH moments AS (SELECT user_id, time, max(number) + 1 AS stop FROM numbered GROUP BY ALL),
    starts AS (SELECT user_id, min(number) AS first FROM numbered GROUP BY ALL)
    SELECT impression_key, coalesce(stop, 0) AS until, least(until, greatest(first, 0, until - $most)) AS since
    FROM built ASOF LEFT JOIN moments ON built.user_id = moments.user_id AND built.time > moments.time
    LEFT JOIN starts ON starts.user_id = built.user_id
"""


def reads_used(needed: int) -> int:
    return max(_FEWEST_READS, 2 * needed)


def build(db: Database, reads: ds.Dataset, needed: int) -> pa.Table:
    """A `history` for each `impression_key` of the table `built`. An article read twice stands at its later place.

    All reads are numbered by reader and time, so a history is a span of numbers, and its cost does not grow with
    how much that reader has read in all.
    """
    most = reads_used(needed)
    db.keep("numbered", _NUMBERED, past=reads)
    entries, spans = db.select(_AGAIN), db.select(_SPANS, most=most)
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
    return pa.table({"impression_key": spans["impression_key"], "history": pa.chunked_array(blocks, IDS)})
