"""Rows of unequal length, held as one flat array and the length of each row."""

from typing import NamedTuple

import numpy as np


class Ragged(NamedTuple):
    values: np.ndarray
    lengths: np.ndarray


def rows_and_places(lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each flat entry's row and its place in that row: [2, 1] gives [0, 0, 1] and [0, 1, 0]."""
    rows = np.repeat(np.arange(len(lengths)), lengths)
    starts = np.cumsum(lengths) - lengths
    return rows, np.arange(len(rows)) - starts[rows]


def first_occurrences(keys: np.ndarray) -> np.ndarray:
    """The positions, ascending, at which each distinct key first appears."""
    return np.sort(np.unique(keys, return_index=True)[1])
