"""Metrics that add up one term for each column, and the one order in which they do it.

Column ``j`` goes to partial sum ``j % N_PARTIALS``, in rising ``j``; the partial sums are then
added from first to last. No product is fused with a sum.

`fold` states that order. NumPy runs `fold` as written, and a GPU keeps the same order. On the CPU,
`_fold_lanes` vectorises it along one pair of rows, and `fold_panel` across many rows.
"""

from typing import Any, NamedTuple

import numpy as np

from knn_numba.distances.metric import Metric, Parameters
from knn_numba.runtime.arrays import Array
from knn_numba.runtime.jit import array_or, as_float64, copy, dispatched, helper, vectorised_as
from knn_numba.runtime.vector import (
    Lanes,
    Vector,
    first_lanes,
    lane,
    load,
    load_first,
    select,
    zeros,
)

N_PARTIALS = 8


@helper
def add(total: Lanes, term: Lanes) -> Lanes:
    """Add a term that may be a product. On a GPU a plain ``+`` would be fused with it."""
    return total + term


class _Parameters(NamedTuple):
    weights: Array  # One factor for each column; ones where the user gave none.
    p: float = 2.0


class Columnwise(_Parameters, Metric):
    """A metric made of `terms`, `combine` and `finish`, for scalars, vectors and arrays alike."""

    skips_zeros = runs_in_numpy = True

    @classmethod
    def build(cls, given: Parameters, rows: Array) -> Metric:
        return cls(np.ones(rows.shape[1]))

    def terms(self, q: Lanes, x: Lanes, weight: float) -> tuple[Lanes, Lanes]:
        """Return what one column adds to each of two totals, given its query and row values.

        A metric that needs only one total returns the same term twice.
        """
        raise NotImplementedError

    def combine(self, total: Lanes, term: Lanes) -> Lanes:
        return add(total, term)

    def finish(self, first: Lanes, second: Lanes) -> Lanes:
        """Turn the two totals into the distance."""
        return first

    def from_zeros(self) -> float:
        """Return the distance from a row of zeros to any row if that is a constant, or else 0."""
        return 0.0

    def distance(self, query: Array, row: Array) -> float:
        return summed(self, query, row)

    def stage(self, row: Array, out: Array) -> None:
        copy(row, out)

    def measure_panel(self, query: Array, panel: Array, like: Vector) -> Vector:
        first, second = fold_panel(self, query, panel, like)
        return finish(self, first, second)


terms = dispatched(Columnwise.terms)
combine = dispatched(Columnwise.combine)
finish = dispatched(Columnwise.finish)
from_zeros = dispatched(Columnwise.from_zeros)


class ScaledRow(NamedTuple):
    """A view of a row as ``((values - origin) * factor - shift) / scale``, computed on reading.

    Kernels cannot allocate, so this is how they centre, normalise or shrink a row.
    """

    values: Array
    origin: float
    factor: float  # A power of two, so that a fused multiply-add gives the same bits.
    shift: float
    scale: float


Row = Array | ScaledRow


@helper
def scale_like(row: ScaledRow, values: Lanes) -> Lanes:
    """Apply the row's shifts and scales to values that were read from ``row.values``."""
    return ((values - row.origin) * row.factor - row.shift) / row.scale


def _read_array(row: Array, start: int, like: Vector, count: int) -> Vector:
    return load(row, start, like) if count == N_PARTIALS else load_first(row, start, like, count)


def _read_scaled(row: ScaledRow, start: int, like: Vector, count: int) -> Vector:
    return scale_like(row, _read(row.values, start, like, count))


# Reads a vector from ``row[start:]``, touching at most ``count`` columns.
_read = array_or(_read_array, _read_scaled)


@helper
def _terms_at(metric: Columnwise, query: Any, row: Any, start: int, count: int) -> Any:
    like = zeros(np.float64, N_PARTIALS)
    q, x = _read(query, start, like, count), _read(row, start, like, count)
    return terms(metric, q, x, _read(metric.weights, start, like, count))


def _fold_lanes(metric: Columnwise, query: Any, row: Any) -> tuple[float, float]:
    """As `fold`, with each partial sum in one lane of a vector."""
    n_left = len(metric.weights) & (N_PARTIALS - 1)
    n_whole = len(metric.weights) - n_left
    firsts = seconds = zeros(np.float64, N_PARTIALS)
    for start in range(0, n_whole, N_PARTIALS):
        a, b = _terms_at(metric, query, row, start, N_PARTIALS)
        firsts, seconds = combine(metric, firsts, a), combine(metric, seconds, b)
    if n_left:
        a, b = _terms_at(metric, query, row, n_whole, n_left)
        firsts = combine(metric, firsts, select(first_lanes(a, n_left), a, 0.0))
        seconds = combine(metric, seconds, select(first_lanes(b, n_left), b, 0.0))
    first = second = 0.0
    for partial in range(N_PARTIALS):
        first = combine(metric, first, lane(firsts, partial))
        second = combine(metric, second, lane(seconds, partial))
    return first, second


def _scaled_value_at(row: ScaledRow, column: int) -> Any:
    return scale_like(row, as_float64(row.values, column))


value_at = array_or(as_float64, _scaled_value_at)  # Reads one column as float64.


@vectorised_as(_fold_lanes)
def fold(metric: Columnwise, query: Row, row: Row) -> tuple[float, float]:
    """Return the metric's two totals over a pair of rows."""
    first = second = 0.0
    for partial in range(N_PARTIALS):
        firsts = seconds = 0.0
        for column in range(partial, len(metric.weights), N_PARTIALS):
            q, x = value_at(query, column), value_at(row, column)
            a, b = terms(metric, q, x, metric.weights[column])
            firsts, seconds = combine(metric, firsts, a), combine(metric, seconds, b)
        first, second = combine(metric, first, firsts), combine(metric, second, seconds)
    return first, second


@helper
def summed(metric: Columnwise, query: Row, row: Row) -> float:
    """Return the distance that `finish` makes of a pair's two totals."""
    first, second = fold(metric, query, row)
    return finish(metric, first, second)  # type: ignore[no-any-return]


class Boxes(NamedTuple):
    """A panel of bounding boxes. `fold_panel` measures to each box's point nearest the query."""

    lows: Array
    highs: Array


def _column_of_rows(panel: Array, column: int, q: float, like: Vector) -> Vector:
    return load(panel, (column, 0), like)


def _column_of_boxes(panel: Boxes, column: int, q: float, like: Vector) -> Vector:
    return min(max(load(panel.lows, (column, 0), like), q), load(panel.highs, (column, 0), like))


_column = array_or(_column_of_rows, _column_of_boxes)  # Reads one column of a panel.


@helper
def fold_panel(metric: Columnwise, query: Array, panel: Array | Boxes, like: Vector) -> Any:
    """Return the two totals for every row of ``panel[column, lane]``. ``like`` holds zeros."""
    n_features = len(metric.weights)
    first = second = like
    for partial in range(min(N_PARTIALS, n_features)):
        x = _column(panel, partial, query[partial], like)
        firsts, seconds = terms(metric, query[partial], x, metric.weights[partial])
        column = partial + N_PARTIALS
        while column < n_features:
            x = _column(panel, column, query[column], like)
            a, b = terms(metric, query[column], x, metric.weights[column])
            firsts, seconds = combine(metric, firsts, a), combine(metric, seconds, b)
            column += N_PARTIALS
        first, second = combine(metric, first, firsts), combine(metric, second, seconds)
    return first, second
