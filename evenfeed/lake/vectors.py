"""Sentence vectors of titles, kept so that each title is encoded once ever."""

from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from evenfeed.lake import disk
from evenfeed.lake.store import Lake

# Every refresh adds a file, and every search opens them all. So once this many are small, they become one.
_MOST_SMALL_FILES = 32
# About 5,000 titles. A file of this size is never written again.
_SMALL_BYTES = 4_000_000


class TitleVectors:
    """One encoder's vectors. No title is ever dropped, and the folder can be deleted at the cost of time.

    Neither reading nor adding needs a lock. A merged file is in place before its parts go, so a title may be in two
    files, but never in none.
    """

    def __init__(self, lake: Lake, encoder: str) -> None:
        self._lake = lake
        self._folder = lake.title_vectors / encoder

    def find(self, titles: pa.Array) -> list[tuple[np.ndarray, np.ndarray]]:
        """Batches of places in `titles`, which are distinct, with the vectors stored for them. A place may recur."""
        paths = self._files()
        while True:
            try:
                return [batch for path in paths if (batch := _find_in(path, titles))]
            except FileNotFoundError:  # it has been merged into a file that was not listed
                listed, paths = paths, self._files()
                if paths == listed:
                    raise

    def add(self, titles: pa.Array, vectors: np.ndarray) -> None:
        """Store these titles' vectors, and merge the small files if there are many."""
        column = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
        self._write(pa.table({"title": titles, "vector": column}))
        with suppress(FileNotFoundError):  # another process is merging them
            small = [path for path in self._files() if path.stat().st_size < _SMALL_BYTES]
            if len(small) >= _MOST_SMALL_FILES:
                self._merge(small)

    def _merge(self, paths: list[Path]) -> None:
        rows = pa.concat_tables([pq.ParquetFile(path).read() for path in paths], promote_options="permissive")
        self._write(rows.take(pc.index_in(pc.unique(rows["title"]), rows["title"])))
        for path in paths:
            path.unlink(missing_ok=True)

    def _files(self) -> list[Path]:
        return sorted(self._folder.glob("*.parquet"))

    def _write(self, rows: pa.Table) -> None:
        with self._lake.scratch() as scratch:
            pq.write_table(rows, scratch / "vectors", use_dictionary=False, compression="none")
            disk.move(scratch / "vectors", self._folder / f"{scratch.name}.parquet")


def _find_in(path: Path, titles: pa.Array) -> tuple[np.ndarray, np.ndarray] | None:
    with pq.ParquetFile(path) as file:
        places = pc.index_in(file.read(["title"])["title"], titles)
        if places.null_count == len(places):
            return None
        vectors = file.read(["vector"])["vector"].filter(places.is_valid())
    return places.drop_null().to_numpy(), pc.list_flatten(vectors).to_numpy().reshape(len(vectors), -1)
