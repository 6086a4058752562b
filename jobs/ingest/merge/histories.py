"""A reader's history as of a moment: the one rule for impressions that carry none, and for the night's lists."""

from dataclasses import dataclass
from datetime import date, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenfeed.jobs.config.settings import Settings
from evenfeed.jobs.config.workspace import ONE_DAY, window
from evenfeed.jobs.data.arrays import lengths, numbers
from evenfeed.jobs.ingest.merge import past_reads
from evenfeed.jobs.ingest.merge.database import Database, TempTable
from evenfeed.jobs.ingest.merge.parts import Parts, Rows
from evenfeed.lake.schemas import IDS, TABLES, TEXT, TIME
from evenfeed.lake.store import Lake
from evenfeed.models.ragged import Ragged

# Pre-training reads up to 200 articles. A click is often logged as a page view too, and so counts twice.
_FEWEST_READS = 200
_BLOCK_ENTRIES = 1_000_000
_READ_WEIGHT, _ENTRY_WEIGHT = 0.25, 0.025
_NO_PAST = past_reads.SCHEMA.empty_table()


def reads_used(needed: int) -> int:
    return max(_FEWEST_READS, 2 * needed)


def source_days(lake: Lake, day: date, settings: Settings) -> list[date]:
    """The days whose reads make a day's histories: itself, and the `lists.history_days` before it, less the blocked."""
    blocked = {*lake.read("untrusted_reads")["day"].to_pylist()}
    return sorted({*window(day, settings.lists.history_days + 1)} - blocked | {day})


@dataclass(frozen=True)
class Sources:
    """What one day's histories are made from."""

    tables: dict[str, Rows]
    """`past` as `past_reads` kept it, and the `reads` of the days since."""
    reach: Reach
    to_keep: past_reads.Contents | None
    """What the reads before the day would hold, if they are worth keeping."""


@dataclass(frozen=True)
class Reach:
    since: datetime
    most: int

    @property
    def weight(self) -> float:
        """The `Rows.weight` of a row that gets a history."""
        return 1 + self.most * _ENTRY_WEIGHT


def sources(parts: Parts, day: date) -> Sources:
    settings, lake = parts.workspace.settings, parts.db.lake
    first, most = day - settings.lists.history_days * ONE_DAY, reads_used(settings.samples.history)
    past, later, to_keep = past_reads.find(parts, source_days(lake, day, settings)[:-1], first, most)
    reads = Rows(lake.dataset("reads", [*later, day]), TABLES["reads"].schema.names, weight=_READ_WEIGHT)
    return Sources({"past": Rows(past), "reads": reads}, Reach(parts.workspace.end_of(first - ONE_DAY), most), to_keep)


class Reads:
    """One part's reads in order of reader, time and article. A history is a span of them, however much was read."""

    def __init__(self, reads: pa.Table, most: int, past: pa.Table = _NO_PAST, since: datetime | None = None) -> None:
        """The `past` is older than all of `reads`, and what it has from before `since` is dropped."""
        reads = reads.sort_by([("time", "ascending"), ("news_id", "ascending")])
        readers = _coded(past["user_id"], reads["user_id"])
        articles = _coded(pc.list_flatten(past["news_ids"]), reads["news_id"])
        reader = np.repeat(numbers(readers.indices), np.r_[lengths(past["times"]), np.ones(len(reads), int)])
        time = np.r_[numbers(pc.list_flatten(past["times"])), numbers(reads["time"])]
        order = np.flatnonzero(time >= _instant(since)) if since else np.arange(len(time))
        order = order[np.argsort(reader[order], kind="stable")]
        self._most, self._readers, self._articles = most, readers.dictionary, articles.dictionary
        self._reader, self._time = reader[order].astype(np.int64), time[order]
        self._article = numbers(articles.indices)[order]

    def histories(self, moments: pa.Table) -> pa.ChunkedArray:
        """For each row's `user_id`, the latest reads strictly before its `time`.

        They come oldest first, with each article at its last read.
        """
        reader = numbers(pc.index_in(moments["user_id"], self._readers).fill_null(-1)).astype(np.int64)
        pairs = self._reader << 32 | self._article
        order = np.argsort(pairs, kind="stable")
        again, repeated = np.full(len(order), len(order)), np.flatnonzero(np.diff(pairs[order]) == 0)
        again[order[repeated]] = order[repeated + 1]
        starts, stops = self._spans(reader, numbers(moments["time"]))
        blocks, size = [], max(_BLOCK_ENTRIES // self._most, 1)
        for at in range(0, len(moments), size):
            until = stops[at : at + size]
            row, entry = _spread(starts[at : at + size], until)
            latest = again[entry] >= until[row]
            blocks.append(_lists(row[latest], len(until), self._articles.take(self._article[entry[latest]])))
        return pa.chunked_array(blocks, IDS)

    def before(self, midnight: datetime) -> pa.Table:
        """What later histories may need of the reads before that time, for `past_reads`."""
        count = len(self._readers)
        since, until = self._spans(np.arange(count), np.full(count, _instant(midnight)))
        row, entry = _spread(since, until)
        values = pa.array(self._time[entry], TIME), self._articles.take(self._article[entry])
        columns = [self._readers, *(_lists(row, count, one) for one in values)]
        return pa.table(columns, schema=past_reads.SCHEMA).filter(pa.array(since < until))

    def _spans(self, reader: np.ndarray, time: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # A reader and a time do not fit in one number, but a reader and the time's rank among those asked for do.
        asked, rank = np.unique(time, return_inverse=True)
        keys = self._reader << 32 | np.searchsorted(asked, self._time, "right")
        until = np.searchsorted(keys, reader << 32 | rank, "right")
        return np.maximum(np.searchsorted(keys, reader << 32), until - self._most), until


def as_of(db: Database, moments: TempTable, key: str, day: date, settings: Settings) -> pa.Table:
    """Return the column `key` and a `history` for each row of `moments`, which has a `user_id` and a `time` on `day`.

    This works in the caller's process, and holds all of these readers' reads in memory.
    """
    asked, logged = (
        db.select("FROM moments", moments=moments),
        db.lake.dataset("reads", source_days(db.lake, day, settings)),
    )
    query = "SELECT user_id, time, news_id FROM logged SEMI JOIN moments USING (user_id)"
    reads = Reads(db.select(query, logged=logged, moments=moments), reads_used(settings.samples.history))
    return pa.table({key: asked[key], "history": reads.histories(asked)})


def _coded(first: pa.ChunkedArray, second: pa.ChunkedArray) -> pa.DictionaryArray:
    return pc.dictionary_encode(pa.chunked_array([*first.chunks, *second.chunks], TEXT).combine_chunks())


def _instant(moment: datetime) -> np.datetime64:
    return np.datetime64(pa.scalar(moment, TIME).value, "us")


def _spread(since: np.ndarray, until: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For every number in each of these spans, which span it is in, and the number."""
    spans = Ragged.places(until - since)
    return spans.rows, since[spans.rows] + spans.positions


def _lists(row: np.ndarray, count: int, values: pa.Array) -> pa.Array:
    return pa.ListArray.from_arrays(np.r_[0, np.cumsum(np.bincount(row, minlength=count))].astype(np.int32), values)
