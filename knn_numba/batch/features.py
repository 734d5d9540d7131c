"""From a table's columns to the scaled rows that the estimator sees."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from knn_numba.batch.cells import as_numbers
from knn_numba.batch.reading import Chunk
from knn_numba.runtime.arrays import Array


def numeric_rows(chunk: Chunk, names: Sequence[str]) -> Array:
    """Gather the named columns into float64 rows."""
    return np.ascontiguousarray(np.array([as_numbers(chunk.columns[name]) for name in names]).T)


@dataclass(frozen=True)
class Features:
    """The columns that a model reads, each as ``(value - offset) / spread``."""

    names: list[str]
    offset: Array
    spread: Array

    @classmethod
    def learn(cls, names: list[str], rows: Array, scale: str) -> Self:
        """Measure the training ``rows``. A constant column is shifted but not stretched."""
        low, high = rows.min(axis=0), rows.max(axis=0)
        with np.errstate(all="ignore"):
            match scale:
                case "standard":
                    offset, spread = rows.mean(axis=0), rows.std(axis=0)
                case "minmax":
                    offset, spread = low, high - low
                case "none":
                    offset, spread = np.zeros(len(names)), np.ones(len(names))
                case _:
                    raise ValueError(f"scale must be standard, minmax or none, got {scale!r}.")
        spread = np.where(low == high, 1.0, spread)
        usable = np.isfinite(offset) & np.isfinite(spread) & (spread > 0)
        if not usable.all():
            raise ValueError(
                f"The values in column {names[usable.argmin()]!r} are too large or too small "
                f"for --scale {scale}."
            )
        return cls(names, offset, spread)

    def scale_in_place(self, rows: Array) -> Array:
        """Scale ``rows`` and return them."""
        rows -= self.offset
        rows /= self.spread
        return rows

    def prepare(self, chunk: Chunk) -> Array:
        """Turn a chunk of a table into queries."""
        return self.scale_in_place(numeric_rows(chunk, self.names))
