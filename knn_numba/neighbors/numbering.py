"""The numbers by which users know the training rows, which removals do not change.

Everything below the estimators knows a row by its *position* among the live rows.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from knn_numba.estimator.targets import as_label_array
from knn_numba.filters.columns import false_where_missing
from knn_numba.rows.gpu import to_host
from knn_numba.runtime.arrays import Array
from knn_numba.search.request import NO_ROW


class Numbering(NamedTuple):
    n_seen: int  # The rows ever added. This is the next row's number, and that of padding.
    live: Array | None = None  # The rising numbers of the live rows, unless none was removed.

    def numbers(self, positions: Array, padded: bool = False) -> Array:
        """Return the numbers of the rows at these positions, which `NO_ROW` may have ``padded``."""
        if self.live is None:
            return np.minimum(positions, self.n_seen) if padded else positions
        numbers = self.live.take(positions := to_host(positions), mode="clip")
        return np.where(positions == NO_ROW, self.n_seen, numbers) if padded else numbers

    def extended(self, count: int) -> "Numbering":
        """Number some more rows."""
        n_seen = self.n_seen + count
        if self.live is None:
            return Numbering(n_seen)
        return Numbering(n_seen, np.append(self.live, np.arange(self.n_seen, n_seen)))

    def without(self, rows: Any) -> tuple["Numbering", Array]:
        """Drop a user's ``rows``. Also return, for each position, whether its row is kept."""
        live = np.arange(self.n_seen) if self.live is None else self.live
        numbers = self._checked(rows)
        positions = live.searchsorted(numbers)
        if len(gone := numbers[live.take(positions, mode="clip") != numbers]):
            raise ValueError(f"Row {gone[0]} has been removed already.")
        is_kept = np.ones(len(live), bool)
        is_kept[positions] = False
        if not is_kept.any():
            raise ValueError("That would remove every row. A model needs at least one.")
        return self._replace(live=live[is_kept]) if len(numbers) else self, is_kept

    def _checked(self, rows: Any) -> Array:
        """Return row numbers, from any collection of them or from a mask."""
        rows = to_host(rows)
        is_plain = isinstance(rows, Iterable) and not hasattr(rows, "__array__")
        numbers = as_label_array([*rows] if is_plain else rows)
        if numbers.dtype == object and numbers.ndim == 1:
            numbers = np.array(false_where_missing(numbers).tolist())
        if numbers.dtype == bool:
            if numbers.shape != (self.n_seen,):
                raise ValueError(
                    f"A mask must have a value for each of the {self.n_seen} rows ever added, "
                    f"but has shape {numbers.shape}."
                )
            numbers = np.flatnonzero(numbers)
            return numbers if self.live is None else np.intersect1d(numbers, self.live, True)
        if numbers.size and numbers.dtype.kind not in "iu":
            raise TypeError(f"rows must be row numbers or a boolean mask, not {numbers.dtype}.")
        if len(outside := numbers[(numbers < 0) | (numbers >= self.n_seen)]):
            raise ValueError(f"There is no row {outside[0]}: they run from 0 to {self.n_seen - 1}.")
        distinct, counts = np.unique(numbers.astype(np.int64), return_counts=True)
        if len(repeated := distinct[counts > 1]):
            raise ValueError(
                f"Row {repeated[0]} is named more than once. If this is a mask, make it boolean "
                "with astype(bool). If these are row numbers, give numpy.unique of them."
            )
        return distinct

    @classmethod
    def restored(cls, n_seen: Any, live: Any, n_rows: int) -> "Numbering":
        """Check what a model file says of the numbers of its rows."""
        if type(n_seen) is not int or live.dtype != np.int64 or live.shape != (n_rows,):
            raise ValueError("the row numbers do not match the rows")
        if not (live[0] >= 0 and live[-1] < n_seen < NO_ROW and np.all(live[:-1] < live[1:])):
            raise ValueError("the row numbers are out of order")
        return cls(n_seen, np.array(live))
