"""Cosine and correlation distance, as half the squared gap between rows of unit length.

That equals one minus the cosine, but keeps its precision for rows that almost coincide. A row
with no direction (zeros for cosine, a constant for correlation) is at distance 1 from every row.
"""

import math

import numpy as np

from knn_numba.distances.metric import UNDERFLOW_ERROR, Space
from knn_numba.distances.summation import Columnwise, Framed, fold, summed
from knn_numba.runtime.arrays import Array
from knn_numba.runtime.jit import dispatched, helper, subroutine
from knn_numba.runtime.vector import Lanes, select

# A row with no direction is embedded at the origin, yet counts as sqrt(2) from another there.
_ERROR_WITHOUT_DIRECTION = 0.71


class Peak(Columnwise):
    """Folds a row to its largest magnitude."""

    def terms(self, q: Lanes, x: Lanes, weight: float) -> tuple[Lanes, Lanes]:
        return abs(x), abs(x)

    def combine(self, total: Lanes, term: Lanes) -> Lanes:
        return max(total, term)


class Moments(Columnwise):
    """Folds a row to its sum and its sum of squares."""

    def terms(self, q: Lanes, x: Lanes, weight: float) -> tuple[Lanes, Lanes]:
        return x, x * x


@helper
def _fold_one(totals: Columnwise, row: Framed) -> tuple[float, float]:
    return fold(totals, row, row)


class Cosine(Columnwise):
    name = "cosine"
    space = Space.EUCLIDEAN

    def cost(self, n_features: int) -> float:
        return 4 * n_features

    def centre(self, row: Array) -> float:
        """Return what to subtract from every value before the row is scaled to unit length."""
        return 0.0

    def terms(self, q: Lanes, x: Lanes, weight: float) -> tuple[Lanes, Lanes]:
        return (q - x) * (q - x), (q - x) * (q - x)

    def finish(self, first: Lanes, second: Lanes) -> Lanes:
        # A row with no direction reads as 0 / 0, so its total is NaN.
        return select(first == first, min(0.5 * first, 2.0), 1.0)

    def distance(self, query: Array, row: Array) -> float:
        return summed(self, unit_frame(self, query), unit_frame(self, row))

    def stage(self, row: Array, out: Array) -> None:
        _write(unit_frame(self, row), out)

    def embed(self, row: Array, out: Array) -> float:
        frame = unit_frame(self, row)
        if frame.scale == 0.0:
            _write(Framed(row, frame.shift, 1.0), out)
            return _ERROR_WITHOUT_DIRECTION
        _write(frame, out)
        return UNDERFLOW_ERROR

    def reach(self, distance: float) -> float:
        return math.sqrt(2.0 * distance)


class Correlation(Cosine):
    name = "correlation"

    def centre(self, row: Array) -> float:
        # Taken about the first value, the mean of a constant row is exactly that constant.
        first = float(np.float64(row[0]))
        return first + _fold_one(Moments(self.weights, self.p), Framed(row, first, 1.0))[0] / len(
            row
        )


@dispatched
def centre(metric: Cosine, row: Array) -> float:
    return metric.centre(row)


@subroutine
def unit_frame(metric: Cosine, row: Array) -> Framed:
    """Frame a row so that it reads with unit length. The scale is 0 if it has no direction."""
    shift = centre(metric, row)
    peak = _fold_one(Peak(metric.weights, metric.p), Framed(row, shift, 1.0))[0]
    if peak == 0.0:
        return Framed(row, shift, 0.0)
    squares = _fold_one(Moments(metric.weights, metric.p), Framed(row, shift, peak))[1]
    return Framed(row, shift, peak * math.sqrt(squares))


@helper
def _write(row: Framed, out: Array) -> None:
    for column in range(len(row.values)):
        out[column] = (row.values[column] - row.shift) / row.scale
