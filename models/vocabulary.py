"""Numbering the names that a model has a vector for."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np

from evenfeed.models.data import UNKNOWN


class Vocabulary:
    """Names numbered from 1, in sorted order. Any other name is `UNKNOWN`."""

    def __init__(self, names: Iterable[str | None] = ()) -> None:
        self.names = sorted({name for name in names if name is not None})

    def __len__(self) -> int:
        return len(self.names) + 1

    @cached_property
    def numbers(self) -> dict[str | None, int]:
        return {name: number for number, name in enumerate(self.names, start=1)}

    def index(self, names: Iterable[str | None]) -> np.ndarray:
        return np.array([self.numbers.get(name, UNKNOWN) for name in names], dtype=np.int64)
