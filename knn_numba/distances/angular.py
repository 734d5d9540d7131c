"""Cosine and correlation distance, as half the squared distance between rows of unit length.

That equals one minus the cosine, but keeps its precision for rows that almost coincide. A row
with no direction (zeros for cosine, a constant for correlation) is at distance 1 from every row.
"""

import math
from typing import NamedTuple

import numpy as np

from knn_numba.distances.metric import UNDERFLOW_ERROR, Space
from knn_numba.distances.summation import (
    Columnwise,
    ScaledRow,
    fold,
    measure_views,
    scale_like,
    summed,
)
from knn_numba.runtime.arrays import Array
from knn_numba.runtime.jit import as_float64, dispatched, helper, subroutine, unsigned
from knn_numba.runtime.vector import Lanes, maximum, minimum, select, sqrt

# A row whose values are all smaller than this is scaled up first, as its length could be subnormal.
_TINY = 2.0**-500


class _MaxAbs(Columnwise):
    """Not a metric: `_reduce` uses it to find a row's largest magnitude."""

    def terms(self, q: Lanes, x: Lanes, weight: float) -> tuple[Lanes, Lanes]:
        return abs(x), abs(x)

    def combine(self, total: Lanes, term: Lanes) -> Lanes:
        return maximum(total, term)


class _Sums(Columnwise):
    """Not a metric: `_reduce` uses it to find a row's sum and its sum of squares."""

    def terms(self, q: Lanes, x: Lanes, weight: float) -> tuple[Lanes, Lanes]:
        return x, x * x


@helper
def _reduce(totals: Columnwise, row: ScaledRow) -> tuple[float, float]:
    return fold(totals, row, row)


class Cosine(Columnwise):
    name = "cosine"
    adds_differences = True
    space = Space.EUCLIDEAN

    def cost(self, n_features: int) -> float:
        return 4 * n_features

    def embedded_width(self, n_features: int) -> int:
        return n_features + 1  # Rows with no direction get an axis of their own.

    def origin(self, row: Array) -> float:
        """Return a value to subtract before the mean is taken, so that a large offset cancels."""
        return 0.0

    def centre(self, row: ScaledRow) -> float:
        """Return what to subtract from every value before the row is scaled to unit length."""
        return 0.0

    def terms(self, q: Lanes, x: Lanes, weight: float) -> tuple[Lanes, Lanes]:
        return (q - x) * (q - x), (q - x) * (q - x)

    def finish(self, first: Lanes, second: Lanes) -> Lanes:
        # A row with no direction reads as 0 / 0, so its total is NaN.
        return select(first == first, minimum(0.5 * first, 2.0), 1.0)

    def from_zeros(self) -> float:
        return 1.0

    def distance(self, query: Array, row: Array) -> float:
        return summed(self, _normalised(self, query), _normalised(self, row))

    def view(self, row: Array, number: int) -> ScaledRow:
        return _normalised(self, row)

    def remembering(self, n_rows: int) -> "_Remembering":
        return _Remembering(self, np.full((n_rows, 2), np.nan))

    def stage(self, row: Array, out: Array) -> None:
        _write(_normalised(self, row), out)

    def embed(self, row: Array, out: Array) -> float:
        unit = _normalised(self, row)
        has_no_direction = unit.scale == 0.0
        scale = unit.scale + has_no_direction  # Such a row is written as zeros, not as 0 / 0.
        _write(ScaledRow(row, unit.origin, unit.factor, unit.shift, scale), out)
        out[len(row)] = has_no_direction
        return UNDERFLOW_ERROR

    def are_equidistant(self, queries: Array) -> Array:
        return np.count_nonzero(queries, axis=1) == 0  # type: ignore[no-any-return]

    def in_space(self, distance: float) -> float:
        return math.sqrt(2.0 * distance)


class Correlation(Cosine):
    name = "correlation"
    skips_zeros = False

    def origin(self, row: Array) -> float:
        """Return the first value. Subtracting it makes a constant row exactly zero."""
        return as_float64(row, 0)  # type: ignore[no-any-return]

    def are_equidistant(self, queries: Array) -> Array:
        return (queries == queries[:, :1]).all(axis=1)  # type: ignore[no-any-return]

    def centre(self, row: ScaledRow) -> float:
        return _reduce(_Sums(self.weights, self.p), row)[0] / len(row.values)


class _Remembering(NamedTuple):
    """Normalises each row only once, which is most of the work of measuring a pair.

    Threads may share it. They write the same values, and trust a row only once both are there.
    """

    metric: Cosine
    known: Array  # [row, (shift, scale)], NaN at first.

    def view(self, row: Array, number: int) -> ScaledRow:
        has_room = number < unsigned(len(self.known))
        if has_room:
            shift, scale = self.known[number, 0], self.known[number, 1]
            if shift == shift and scale == scale:
                return ScaledRow(row, origin(self.metric, row), 1.0, shift, scale)
        unit = _normalised(self.metric, row)
        if has_room and unit.factor == 1.0:
            self.known[number, 0], self.known[number, 1] = unit.shift, unit.scale
        return unit

    def measure_rows(self, query: Array, rows: Array, ids: Array, out: Array) -> None:
        measure_views(self.metric, self, query, rows, ids, out)


origin = dispatched(Cosine.origin)
centre = dispatched(Cosine.centre)


@subroutine
def _normalised(metric: Cosine, row: Array) -> ScaledRow:
    """Return a view of the row with unit length. Its scale is 0 if the row has no direction.

    The row is divided by its largest magnitude before it is squared, so that no square overflows.
    """
    start = origin(metric, row)
    max_abs = _reduce(_MaxAbs(metric.weights, metric.p), ScaledRow(row, start, 1.0, 0.0, 1.0))[0]
    factor = select(max_abs < _TINY, 1.0 / _TINY, 1.0)
    mean, size = centre(metric, ScaledRow(row, start, factor, 0.0, 1.0)), max_abs * factor
    squares = _reduce(_Sums(metric.weights, metric.p), ScaledRow(row, start, factor, mean, size))[1]
    return ScaledRow(row, start, factor, mean, select(max_abs == 0.0, 0.0, size * sqrt(squares)))


@helper
def _write(row: ScaledRow, out: Array) -> None:
    for column in range(len(row.values)):
        out[column] = scale_like(row, as_float64(row.values, column))
