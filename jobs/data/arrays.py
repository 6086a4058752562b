"""From the lake's Arrow tables of ids to the arrays of row numbers that `models` reads."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from evenfeed.models import metrics
from evenfeed.models.ragged import Ragged

type Strings = pa.Array | pa.ChunkedArray

MISSING = 0
"""The row of a `Catalogue` that stands for every id with no article."""
# Ranking this many impressions at once takes about a gigabyte.
_BLOCK = 50_000
_FEWEST_FOR_A_MOOD = 5
BY_TIME = [("time", "ascending"), ("impression_key", "ascending")]


def numbers(column: Strings) -> np.ndarray:
    """A column as NumPy. Null becomes NaN."""
    return column.to_numpy(zero_copy_only=False)


def seconds(times: Strings) -> np.ndarray:
    """Times as Unix seconds. Null becomes NaN."""
    return numbers(times.cast(pa.int64())) / 1e6


def lengths(lists: Strings) -> np.ndarray:
    return numbers(pc.list_value_length(lists).fill_null(0)).astype(np.int64)


def codes(column: Strings) -> np.ndarray:
    """Give equal values equal numbers, from 0, in order of first appearance."""
    return numbers(pc.index_in(column, pc.unique(column))).astype(np.int64)


def run_codes(column: pa.ChunkedArray) -> tuple[np.ndarray, pa.Array]:
    """Number the values as `codes` does, and give the distinct ones. It is quick where equal values stand together."""
    runs = [pc.run_end_encode(chunk) for chunk in column.chunks]
    coded = pc.dictionary_encode(pa.concat_arrays([pa.array([], column.type), *(one.values for one in runs)]))
    sizes = [np.diff(numbers(one.run_ends), prepend=0) for one in runs]
    return np.repeat(numbers(coded.indices), np.concatenate([np.zeros(0, np.int32), *sizes])), coded.dictionary


def as_lists(rows: Ragged, values: np.ndarray | pa.Array) -> pa.Array:
    return pa.LargeListArray.from_arrays(rows.offsets, values)


def hashes(column: Strings) -> np.ndarray:
    """64 bits for each text, the same in every process."""
    distinct = pc.unique(column)
    return pd.util.hash_array(numbers(distinct), categorize=False)[numbers(pc.index_in(column, distinct))]


def mix(first: np.ndarray, second: np.ndarray | int) -> np.ndarray:
    """64 bits that depend on both arguments, and look unrelated to either."""
    return pd.util.hash_array(first + pd.util.hash_array(np.atleast_1d(second).astype(np.uint64)))


def entry_hashes(impressions: pa.Table, column: str) -> np.ndarray:
    """64 bits for each id in a column of lists, which stand for that id in that impression."""
    keys = np.repeat(hashes(impressions["impression_key"]), lengths(impressions[column]))
    return mix(hashes(pc.list_flatten(impressions[column])), keys)


@lru_cache(maxsize=16)
def _blank(schema: pa.Schema) -> pa.Table:
    return pa.Table.from_pylist([{"title": ""}], schema)


class Catalogue:
    """Articles by row number. Row `MISSING` has an empty title and no sentiment."""

    def __init__(self, articles: pa.Table) -> None:
        self.table = pa.concat_tables([_blank(articles.schema), articles]).combine_chunks()

    @classmethod
    def with_missing(cls, table: pa.Table) -> Catalogue:
        """Wrap a table that has the row `MISSING` already, as that of another catalogue does."""
        catalogue = cls.__new__(cls)
        catalogue.table = table
        return catalogue

    @classmethod
    def of(cls, articles: pa.Table, *needed: Strings) -> Catalogue:
        """Keep only the articles that these columns of ids, or of lists of ids, name."""
        flat = (pc.list_flatten(ids) if pa.types.is_nested(ids.type) else ids for ids in needed)
        named = pa.concat_arrays([pc.unique(ids).cast(pa.string()) for ids in flat])
        return cls(articles.filter(pc.is_in(articles["news_id"], named)))

    @classmethod
    def shown_in(cls, impressions: pa.Table, articles: pa.Table) -> Catalogue:
        """Keep the articles of these impressions and their histories, and mark each that is a `candidate`."""
        kept = cls.of(articles, impressions["candidates"], impressions["history"]).table[1:]
        return cls(
            kept.append_column(
                "candidate", pc.is_in(kept["news_id"], pc.unique(pc.list_flatten(impressions["candidates"])))
            )
        )

    def __len__(self) -> int:
        return len(self.table)

    @cached_property
    def sentiment(self) -> np.ndarray:
        return numbers(self.table["sentiment"])

    @cached_property
    def tone(self) -> np.ndarray:
        """It needs the columns that `tones.with_tones` adds."""
        return numbers(self.table["tone"])

    def mood(self, history: Ragged) -> np.ndarray:
        """Compute each reader's mood: the mean tone of their history, or 0 if too few of its articles have one."""
        tones = self.tone[history.values]
        return history.mean(tones) * (history.sum(~np.isnan(tones)) >= _FEWEST_FOR_A_MOOD)

    def sentiment_mood(self, history: Ragged) -> np.ndarray:
        """Compute the mood of SentiRec's measures: the mean sentiment of the scored articles, or 0 with none."""
        return history.mean(self.sentiment[history.values])

    def rows(self, ids: Strings) -> np.ndarray:
        return numbers(pc.index_in(ids, self.table["news_id"]).fill_null(MISSING)).astype(np.int64)

    def lists(self, ids: Strings) -> Ragged:
        return Ragged.from_lengths(self.rows(pc.list_flatten(ids)), lengths(ids))

    def histories(self, ids: Strings, limit: int) -> Ragged:
        """The latest `limit` entries of each history, less those with no article."""
        latest = self.lists(ids).latest(limit)
        return latest.keep(latest.values != MISSING)


@dataclass(frozen=True)
class Visitors:
    """The distinct pairs of reader and history in a table, and the pair of each of its rows."""

    user_id: list[str]
    history: Ragged
    of_row: np.ndarray

    @classmethod
    def of(cls, table: pa.Table, catalogue: Catalogue, limit: int) -> Visitors:
        pair = codes(table["user_id"]) * len(table) + codes(pc.binary_join(table["history"], " "))
        _, first, of_row = np.unique(pair, return_index=True, return_inverse=True)
        distinct = table.select(["user_id", "history"]).take(first)
        return cls(distinct["user_id"].to_pylist(), catalogue.histories(distinct["history"], limit), of_row)


@dataclass(frozen=True)
class Impressions:
    """Logged impressions, ready to be ranked and measured. Flat arrays have one entry for each candidate."""

    table: pa.Table
    catalogue: Catalogue
    visitors: Visitors
    candidates: Ragged
    clicked: np.ndarray
    """All false in an unlabelled impression."""
    tiebreak: np.ndarray
    """A draw for each candidate that depends on neither its label nor its place in the log."""

    @classmethod
    def of(cls, table: pa.Table, articles: pa.Table, limit: int) -> Impressions:
        return cls.among(table, Catalogue.shown_in(table, articles), limit)

    @classmethod
    def blocks(cls, table: pa.Table, catalogue: Catalogue, limit: int) -> Iterator[Impressions]:
        """Yield as many at a time as can be ranked together. They share the catalogue, so it is encoded once."""
        return (cls.among(table.slice(start, _BLOCK), catalogue, limit) for start in range(0, len(table), _BLOCK))

    @classmethod
    def among(cls, table: pa.Table, catalogue: Catalogue, limit: int) -> Impressions:
        candidates = catalogue.lists(table["candidates"])
        tiebreak, clicks = entry_hashes(table, "candidates"), entry_hashes(table, "clicks")
        clicked = numbers(pc.is_in(pa.array(tiebreak), pa.array(clicks)))
        return cls(table, catalogue, Visitors.of(table, catalogue, limit), candidates, clicked, tiebreak)

    def __len__(self) -> int:
        return len(self.table)

    def ranks(self, scores: np.ndarray) -> np.ndarray:
        """Rank each impression's candidates from 1, highest score first."""
        return metrics.rank(self.candidates.with_values(scores), self.tiebreak).values

    @cached_property
    def reader(self) -> np.ndarray:
        """A number for each impression's reader."""
        return codes(self.table["user_id"])

    @property
    def labels(self) -> pa.Array:
        """`clicked`, but null in an unlabelled impression."""
        return pa.array(self.clicked, mask=numbers(self.table["clicks"].is_null())[self.candidates.rows])

    @cached_property
    def cold(self) -> np.ndarray:
        """Whether each impression's reader has no history."""
        return self.visitors.history.lengths[self.visitors.of_row] == 0

    @cached_property
    def sentiment_mood(self) -> np.ndarray:
        return self.catalogue.sentiment_mood(self.visitors.history)[self.visitors.of_row]

    @cached_property
    def sentiment(self) -> np.ndarray:
        return self.catalogue.sentiment[self.candidates.values]
