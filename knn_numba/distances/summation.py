"""Metrics that add up one term for each column, and the one order in which they do it.

Column ``j`` goes to partial sum ``j % N_PARTIALS``, in rising ``j``; the partial sums are then
added from first to last. No product is fused with a sum.

`fold` states that order. NumPy runs `fold` as written, and a GPU keeps the same order. On the CPU,
`_fold_lanes` vectorises it along one pair of rows, `measure_tile` along several pairs at once, and
`fold_panel` across many rows.
"""

from typing import Any, NamedTuple

import numpy as np

from knn_numba.distances.metric import ROWS_AT_ONCE, Metric, Parameters, measured
from knn_numba.runtime.arrays import Array
from knn_numba.runtime.instructions import prefetch
from knn_numba.runtime.jit import (
    array_or,
    as_float64,
    copy,
    dispatched,
    helper,
    implement,
    unsigned,
    vectorised_as,
)
from knn_numba.runtime.shuffles import deal, join, repeat, stretch
from knn_numba.runtime.vector import (
    Lanes,
    Vector,
    fill,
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

    def view(self, row: Array) -> "Row":
        """Return the values that `stage` would write, without writing them."""
        return row

    def measure_rows(self, query: Array, rows: Array, ids: Array, out: Array) -> None:
        values = view(self, query)
        for start in range(0, len(ids), ROWS_AT_ONCE):
            a, b, c, d = _four_rows(rows, ids, start)
            group = (view(self, a), view(self, b)), (view(self, c), view(self, d))
            found = measure_tile(self, values, group, _four_rows(rows, ids, start + ROWS_AT_ONCE))
            for at in range(start, min(start + ROWS_AT_ONCE, len(ids))):
                out[at] = measured(lane(found, at - start), self, query, rows[ids[at]])

    def stage(self, row: Array, out: Array) -> None:
        copy(row, out)

    def measure_panel(self, query: Array, panel: Array, like: Vector) -> Vector:
        first, second = fold_panel(self, query, panel, like)
        return finish(self, first, second)


terms = dispatched(Columnwise.terms)
combine = dispatched(Columnwise.combine)
finish = dispatched(Columnwise.finish)
from_zeros = dispatched(Columnwise.from_zeros)
view = dispatched(Columnwise.view)


@helper
def _four_rows(rows: Array, ids: Array, start: int) -> tuple[Array, Array, Array, Array]:
    """Return the rows of ``ids[start:][:4]``. The last of ``ids`` stands in for any beyond it."""
    a, b = _id_at(ids, start), _id_at(ids, start + 1)
    c, d = _id_at(ids, start + 2), _id_at(ids, start + 3)
    return rows[a], rows[b], rows[c], rows[d]


@helper
def _id_at(ids: Array, at: int) -> int:
    return unsigned(ids[unsigned(min(at, len(ids) - 1))])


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
Group = Any  # A row, or a tuple of two groups of one type.


@helper
def scale_like(row: ScaledRow, values: Lanes) -> Lanes:
    """Apply the row's shifts and scales to values that were read from ``row.values``."""
    return ((values - row.origin) * row.factor - row.shift) / row.scale


def _read_array(row: Array, start: int, like: Vector, count: int) -> Vector:
    return load(row, start, like) if count == N_PARTIALS else load_first(row, start, like, count)


def _read_scaled(row: ScaledRow, start: int, like: Vector, count: int) -> Vector:
    return scale_like(row, _read(row.values, start, like, count))


def _read_group(group: Group, start: int, like: Vector, count: int) -> Vector:
    return join(_read(group[0], start, like, count), _read(group[1], start, like, count))


def _read(rows: Group, start: int, like: Vector, count: int) -> Vector:
    """Read a vector from ``start`` on in each row, touching at most ``count`` of its columns."""


def _reader(*types: Any) -> Any:
    if hasattr(types[0], "ndim"):
        return _read_array
    return _read_scaled if hasattr(types[0], "instance_class") else _read_group


implement(_read, _reader)


@helper
def _terms_at(metric: Columnwise, queries: Group, rows: Group, start: int, count: int) -> Any:
    """Return the terms of `N_PARTIALS` columns, as lanes in the order [query, row, column]."""
    like = zeros(np.float64, N_PARTIALS)
    x = _read(rows, start, like, count)
    q = stretch(_read(queries, start, like, count), N_PARTIALS, x)
    return terms(metric, q, repeat(x, q), repeat(_read(metric.weights, start, like, count), q))


@helper
def _prefetch(rows: tuple[Array, ...] | None, column: int) -> None:
    if rows is not None:
        for row in rows:
            prefetch(row, column)


@helper
def _partial_sums(
    metric: Columnwise, queries: Group, rows: Group, ahead: Any
) -> tuple[Vector, Vector]:
    """Return the partial sums of both totals, as lanes in the order [query, row, partial]."""
    n_left = len(metric.weights) & (N_PARTIALS - 1)
    n_whole = len(metric.weights) - n_left
    # These terms only supply the vector's type, and are never computed.
    firsts = seconds = fill(_terms_at(metric, queries, rows, 0, n_left)[0], 0.0)
    for start in range(0, n_whole, N_PARTIALS):
        _prefetch(ahead, start)
        a, b = _terms_at(metric, queries, rows, start, N_PARTIALS)
        firsts, seconds = combine(metric, firsts, a), combine(metric, seconds, b)
    _prefetch(ahead, len(metric.weights) - 1)
    if n_left:
        a, b = _terms_at(metric, queries, rows, n_whole, n_left)
        is_column = repeat(first_lanes(zeros(np.float64, N_PARTIALS), n_left), a)
        firsts = combine(metric, firsts, select(is_column, a, 0.0))
        seconds = combine(metric, seconds, select(is_column, b, 0.0))
    return firsts, seconds


@helper
def _totals(metric: Columnwise, sums: Vector) -> Vector:
    """Combine each pair's partial sums, from first to last, into one lane."""
    evens, odds = deal(sums)
    (s04, s26), (s15, s37) = deal(evens), deal(odds)
    (s0, s4), (s1, s5), (s2, s6), (s3, s7) = deal(s04), deal(s15), deal(s26), deal(s37)
    total = s0
    for partial in (s1, s2, s3, s4, s5, s6, s7):
        total = combine(metric, total, partial)
    return total


@helper
def measure_tile(metric: Columnwise, queries: Group, rows: Group, ahead: Any) -> Vector:
    """Measure staged queries against staged rows, as lanes in the order [query, row].

    The lanes are as those of `Metric.measure_panel`. The pairs' sums do not wait for one another,
    and each value that is read serves several of them. ``ahead`` is None, or a tuple of rows to
    prefetch. They are asked for a line at a time, since a burst of requests would stall the sums.
    """
    firsts, seconds = _partial_sums(metric, queries, rows, ahead)
    return finish(metric, _totals(metric, firsts), _totals(metric, seconds))


def _fold_lanes(metric: Columnwise, query: Any, row: Any) -> tuple[float, float]:
    """As `fold`, with each partial sum in one lane of a vector."""
    firsts, seconds = _partial_sums(metric, query, row, None)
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
