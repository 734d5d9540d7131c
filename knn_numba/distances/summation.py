"""Metrics that add up one term for each column, and the one order in which they do it.

Column ``j`` goes to partial sum ``j % N_PARTIALS``, in rising ``j``; the partial sums are then
added from first to last. No product is fused with a sum.

`fold` states that order. NumPy runs `fold` as written, and a GPU keeps the same order. On the CPU,
`_partial_sums` vectorises it along one row or a few, and `fold_panel` across many rows.
"""

from typing import Any, ClassVar, NamedTuple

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
from knn_numba.runtime.shuffles import by_position, join, repeat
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

    is_symmetric = skips_zeros = runs_in_numpy = True
    # Whether the metric adds up a term that is made of one subtraction and at most one product
    # besides its weight. `panels` has a quicker way to do that.
    adds_differences: ClassVar[bool] = False
    # Whether `finish` may give a placeholder (see `is_unmeasured`), which `distance` then replaces.
    has_placeholders: ClassVar[bool] = False

    @classmethod
    def build(cls, given: Parameters, rows: Array) -> Metric:
        return cls(np.ones(rows.shape[1]))

    def terms(self, q: Lanes, x: Lanes, weight: float) -> tuple[Lanes, Lanes]:
        """Return what one column adds to each of two totals, given its query and row values.

        A metric that needs only one total returns the same term twice. Exchanging ``q`` and
        ``x`` must change no bit of the distance, unless the metric sets `is_symmetric` to False.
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

    def view(self, row: Array, number: int) -> "Row":
        """Return the values that `stage` would write, without writing them.

        The row's ``number`` matters only to the owner that `remembering` makes.
        """
        return row

    def measure_rows(self, query: Array, rows: Array, ids: Array, out: Array) -> None:
        measure_views(self, self, query, rows, ids, out)

    def stage(self, row: Array, out: Array) -> None:
        copy(row, out)


terms = dispatched(Columnwise.terms)
combine = dispatched(Columnwise.combine)
finish = dispatched(Columnwise.finish)
from_zeros = dispatched(Columnwise.from_zeros)
view = dispatched(Columnwise.view)


@helper
def four_rows(rows: Array, ids: Array, start: int) -> tuple[Array, Array, Array, Array]:
    """Return the rows of ``ids[start:][:4]``. The last of ``ids`` stands in for any beyond it."""
    a, b, c, d = _four_ids(ids, start)
    return rows[a], rows[b], rows[c], rows[d]


@helper
def _four_ids(ids: Array, start: int) -> tuple[int, int, int, int]:
    a, b = _id_at(ids, start), _id_at(ids, start + 1)
    return a, b, _id_at(ids, start + 2), _id_at(ids, start + 3)


@helper
def _id_at(ids: Array, at: int) -> int:
    return unsigned(ids[unsigned(min(at, len(ids) - 1))])


@helper
def viewed(viewer: Any, rows: Array, ids: Array, start: int) -> "Group":
    """Return `four_rows` as a group of what the viewer's ``view`` makes of each."""
    a, b, c, d = _four_ids(ids, start)
    upper = view(viewer, rows[a], a), view(viewer, rows[b], b)
    return upper, (view(viewer, rows[c], c), view(viewer, rows[d], d))


@helper
def measure_views(
    metric: Columnwise, viewer: Any, query: Array, rows: Array, ids: Array, out: Array
) -> None:
    """Do `Metric.measure_rows`, on the rows as they are `viewed`."""
    values = view(metric, query, 0)
    for start in range(0, len(ids), ROWS_AT_ONCE):
        group, ahead = viewed(viewer, rows, ids, start), four_rows(rows, ids, start + ROWS_AT_ONCE)
        firsts, seconds = _partial_sums(metric, values, group, ahead)
        found = finish(metric, _totals(metric, firsts), _totals(metric, seconds))
        for at in range(start, min(start + ROWS_AT_ONCE, len(ids))):
            out[at] = measured(lane(found, at - start), metric, query, rows[ids[at]])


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
    return scale_like(row, read(row.values, start, like, count))


def _read_group(group: Group, start: int, like: Vector, count: int) -> Vector:
    return join(read(group[0], start, like, count), read(group[1], start, like, count))


def read(rows: Group, start: int, like: Vector, count: int) -> Vector:
    """Read a vector from ``start`` on in each row, touching at most ``count`` of its columns."""


def _reader(*types: Any) -> Any:
    if hasattr(types[0], "ndim"):
        return _read_array
    return _read_scaled if hasattr(types[0], "instance_class") else _read_group


implement(read, _reader)


@helper
def _terms_at(metric: Columnwise, query: Row, rows: Group, start: int, count: int) -> Any:
    like = zeros(np.float64, N_PARTIALS)
    q, x = read(query, start, like, count), read(rows, start, like, count)
    return terms(metric, repeat(q, x), x, repeat(read(metric.weights, start, like, count), x))


@helper
def prefetch_column(rows: tuple[Array, ...] | None, column: int) -> None:
    """Start to bring one column of each row into the cache."""
    if rows is not None:
        for row in rows:
            prefetch(row, column)


@helper
def _partial_sums(metric: Columnwise, query: Row, rows: Group, ahead: Any) -> tuple[Vector, Vector]:
    """Return the partial sums of both totals, as lanes in the order [row, partial].

    ``ahead`` is None, or a tuple of rows to prefetch. They are asked for a line at a time, since
    a burst of requests would stall the sums.
    """
    n_left = len(metric.weights) & (N_PARTIALS - 1)
    n_whole = len(metric.weights) - n_left
    # These terms only supply the vector's type, and are never computed.
    firsts = seconds = fill(_terms_at(metric, query, rows, 0, n_left)[0], 0.0)
    for start in range(0, n_whole, N_PARTIALS):
        prefetch_column(ahead, start)
        a, b = _terms_at(metric, query, rows, start, N_PARTIALS)
        firsts, seconds = combine(metric, firsts, a), combine(metric, seconds, b)
    prefetch_column(ahead, len(metric.weights) - 1)
    if n_left:
        a, b = _terms_at(metric, query, rows, n_whole, n_left)
        is_column = repeat(first_lanes(zeros(np.float64, N_PARTIALS), n_left), a)
        firsts = combine(metric, firsts, select(is_column, a, 0.0))
        seconds = combine(metric, seconds, select(is_column, b, 0.0))
    return firsts, seconds


@helper
def _totals(metric: Columnwise, sums: Vector) -> Vector:
    """Combine each pair's partial sums, from first to last, into one lane."""
    partials = by_position(sums)
    total = partials[0]
    for partial in partials[1:]:
        total = combine(metric, total, partial)
    return total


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

    def column(self, column: int, q: Lanes, like: Vector) -> Vector:
        return min(max(load(self.lows, (column, 0), like), q), load(self.highs, (column, 0), like))


def _column_of_rows(panel: Array, column: int, q: Lanes, like: Vector) -> Vector:
    return load(panel, (column, 0), like)


def _column_of_query(query: Array, column: int, q: Lanes, like: Vector) -> Any:
    return query[column]


_own_column = dispatched(Boxes.column)


def _column_of_tuple(side: Any, column: int, q: Lanes, like: Vector) -> Vector:
    return _own_column(side, column, q, like)


_column = array_or(_column_of_rows, _column_of_tuple)  # Reads one column of a panel.
_query_column = array_or(_column_of_query, _column_of_tuple)  # An array gives just a scalar.


@helper
def _terms_of_column(metric: Columnwise, query: Any, panel: Any, column: int, like: Vector) -> Any:
    q = _query_column(query, column, 0.0, like)
    return terms(metric, q, _column(panel, column, q, like), metric.weights[unsigned(column)])


@helper
def fold_panel(metric: Columnwise, query: Any, panel: Any, like: Vector) -> Any:
    """Return the two totals for every row of ``panel[column, lane]``. ``like`` holds zeros.

    Either side may instead be a named tuple whose method ``column`` gives the lanes of a column.
    """
    n_features = len(metric.weights)
    first = second = like
    for partial in range(min(N_PARTIALS, n_features)):
        firsts, seconds = _terms_of_column(metric, query, panel, partial, like)
        column = partial + N_PARTIALS
        while column < n_features:
            a, b = _terms_of_column(metric, query, panel, column, like)
            firsts, seconds = combine(metric, firsts, a), combine(metric, seconds, b)
            column += N_PARTIALS
        first, second = combine(metric, first, firsts), combine(metric, second, seconds)
    return first, second
