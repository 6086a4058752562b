"""Sentence vectors of titles, kept so that each title is encoded once ever."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from evenfeed.lake import disk
from evenfeed.lake.store import Lake


class TitleVectors:
    """One encoder's vectors. Files are only ever added, and the folder can be deleted at the cost of time."""

    def __init__(self, lake: Lake, encoder: str) -> None:
        self._lake = lake
        self._folder = lake.title_vectors / encoder

    def find(self, titles: pa.Array) -> list[tuple[np.ndarray, np.ndarray]]:
        """Batches of places in `titles`, which are distinct, with the vectors stored for them."""
        found = []
        for path in sorted(self._folder.glob("*.parquet")):
            places = pc.index_in(pq.read_table(path, columns=["title"])["title"], titles)
            if places.null_count < len(places):
                vectors = pq.read_table(path, columns=["vector"])["vector"].filter(places.is_valid())
                flat = pc.list_flatten(vectors).to_numpy()
                found.append((places.drop_null().to_numpy(), flat.reshape(len(vectors), -1)))
        return found

    def add(self, titles: pa.Array, vectors: np.ndarray) -> None:
        rows = pa.table(
            {"title": titles, "vector": pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])}
        )
        with self._lake.scratch() as scratch:
            pq.write_table(rows, scratch / "vectors", use_dictionary=False, compression="none")
            disk.move(scratch / "vectors", self._folder / f"{scratch.name}.parquet")
