"""Lower bounds on the distance between sparse rows, from the columns that they share.

Each stored value becomes a float32 *coordinate*, and each row has a *size*, such as its squared
length. The sum of two rows' sizes, less the *overlap* of each column that they share, bounds their
distance in the metric's space. A row's *key* is the part of that bound which depends on the row:
its size less the overlaps. The names are those of ``docs/internals/proofs.md``.
"""

import math
from typing import NamedTuple

import numpy as np

from knn_numba.distances.boolean import Boolean, of_counts
from knn_numba.distances.metric import SUBNORMAL_ERROR, UNDERFLOW_ERROR, Space, in_space
from knn_numba.distances.sparse import StagedRows
from knn_numba.distances.summation import Columnwise, from_zeros
from knn_numba.rows.sampling import sample_rows
from knn_numba.runtime.arrays import Array, read_only
from knn_numba.runtime.jit import dispatched, kernel
from knn_numba.runtime.threads import parallel_map, spans
from knn_numba.runtime.vector import Lanes, load, select, store, zeros

# A row that cannot be bounded is given this size, so that its key passes every threshold.
OUTLIER = -math.inf

_EPSILON = 2.0**-24  # Float32's unit roundoff.
_LANES = 16
_SAMPLE_VALUES = 255
_TASK_ROWS = 2**13
_LOWEST = float(np.finfo(np.float64).min)


class _Allowances(NamedTuple):
    unit: float = 1.0  # A power of two that brings a typical coordinate near 1.
    # A row's relative allowance, eta, is ``slack`` plus ``slack_per_value`` for each stored value.
    slack: float = 8 * _EPSILON
    slack_per_value: float = 2.25 * _EPSILON
    float32_underflow: float = 2.0**-100
    float64_underflow: float = UNDERFLOW_ERROR
    largest_size: float = 2.0**80
    most_values: int = 2**18


class Bound(_Allowances):
    def coordinate(self, staged: float, weight: float) -> float:
        raise NotImplementedError

    def size_of(self, length: float) -> float:
        """Convert a coordinate, or a distance in the metric's space, to the units of a size."""
        return length

    def lowered(self, size: float, slack: float) -> float:
        """Return the key of a row that shares no column, less its allowance."""
        return size * (1.0 - slack)

    def overlap(self, q: float, x: Lanes) -> Lanes:
        """Return what a shared column subtracts from the sizes, in float32. That is 0 if x is."""
        least = min(q, x)
        return least + least

    def finish_keys(self, metric: Columnwise, keys: Array, sizes: Array, size: float) -> None:
        """Convert the keys to the units of `threshold`, given the rows' sizes and the query's."""

    def threshold(self, metric: Columnwise, limit: float, size: float) -> float:
        """Return a key that no row within ``limit`` of a query of this size exceeds."""
        reach = (in_space(metric, limit) + self.float64_underflow) * self.unit
        return size_of(self, reach) - size + self.float32_underflow


class Products(Bound):
    """The squared Euclidean distance is ``|q|**2 + |x|**2 - 2 q.x``."""

    def coordinate(self, staged: float, weight: float) -> float:
        return staged * weight * self.unit

    def size_of(self, length: float) -> float:
        return length * length

    def overlap(self, q: float, x: Lanes) -> Lanes:
        return (q + q) * x


class NegatedProducts(Products):
    """The distance is ``-q.x``, so the sizes only set the allowance."""

    def lowered(self, size: float, slack: float) -> float:
        return size * -slack

    def overlap(self, q: float, x: Lanes) -> Lanes:
        return q * x

    def threshold(self, metric: Columnwise, limit: float, size: float) -> float:
        # A product that overflows is within a limit of -inf, although its key is finite.
        reach = (max(limit, _LOWEST) + self.float64_underflow) * self.unit * self.unit
        return reach - size + self.float32_underflow


class Minima(Bound):
    """``|q - x|`` is at least ``|q| + |x| - 2 min(|q|, |x|)``, and equal if the signs agree."""

    def coordinate(self, staged: float, weight: float) -> float:
        return abs(staged * weight) * self.unit


class Patterns(Bound):
    """Two rows differ at least in the columns where only one of them is 0."""

    def coordinate(self, staged: float, weight: float) -> float:
        return 1.0 if staged != 0.0 else 0.0


class Counts(Patterns):
    """A boolean metric's counts are exact in float32, so a key is the distance itself, rounded."""

    def finish_keys(self, metric: Columnwise, keys: Array, sizes: Array, size: float) -> None:
        like = zeros(np.float64, _LANES)
        for first in range(0, len(sizes), _LANES):
            theirs = load(sizes, first, like)
            both = (theirs - load(keys, first, like)) * 0.5
            distances = of_counts(metric, size - both, theirs - both, both)  # type: ignore[arg-type]
            store(keys, first, select(theirs == OUTLIER, theirs, distances))

    def threshold(self, metric: Columnwise, limit: float, size: float) -> float:
        return limit


coordinate = dispatched(Bound.coordinate)
size_of = dispatched(Bound.size_of)
lowered = dispatched(Bound.lowered)
overlap = dispatched(Bound.overlap)
finish_keys = dispatched(Bound.finish_keys)
threshold = dispatched(Bound.threshold)


def bound_for(metric: Columnwise, rows: StagedRows) -> Bound | None:
    """Return the bound that suits a metric, if any does, scaled to a sample of the rows."""
    if isinstance(metric, Boolean):
        return Counts(slack=0.0, slack_per_value=0.0)
    if metric.space is Space.HAMMING:
        return Patterns()
    if metric.space is None:
        return None
    columns, staged = (sample_rows(each, _SAMPLE_VALUES) for each in (rows.columns, rows.staged))
    with np.errstate(over="ignore"):
        lengths = np.abs(staged * metric.weights[columns])
    lengths = np.sort(lengths[lengths > 0])
    typical = min(max(lengths[len(lengths) // 2], 2.0**-1000), 2.0**1000) if len(lengths) else 1.0
    unit = 2.0 ** -math.frexp(typical)[1]
    if metric.space is Space.PRODUCT:
        return NegatedProducts(unit, float64_underflow=SUBNORMAL_ERROR)
    return Products(unit) if metric.space is Space.EUCLIDEAN else Minima(unit)


class Points(NamedTuple):
    """Sparse rows as a bound sees them."""

    coordinates: Array  # float32, one for each stored value. An outlier's are 0.
    sizes: Array  # float64, each less its allowance.


@kernel
def _fill_points(
    metric: Columnwise, bound: Bound, rows: StagedRows, first: int, stop: int, points: Points
) -> None:
    for row in range(first, stop):
        start, end = rows.starts[row], rows.starts[row + 1]
        size, is_zero = 0.0, True
        for entry in range(start, end):
            length = coordinate(bound, rows.staged[entry], metric.weights[rows.columns[entry]])
            points.coordinates[entry] = length
            size += size_of(bound, length)
            is_zero &= rows.values[entry] == 0.0
        # Under cosine a row of zeros has no direction. It counts as a unit row that overlaps no
        # other.
        if is_zero and from_zeros(metric):
            size = size_of(bound, bound.unit)
        is_outlier = not size <= bound.largest_size or end - start > bound.most_values
        for entry in range(start, end if is_zero or is_outlier else start):
            points.coordinates[entry] = 0.0
        slack = bound.slack + bound.slack_per_value * (end - start)
        points.sizes[row] = OUTLIER if is_outlier else lowered(bound, size, slack)


def points_of(metric: Columnwise, bound: Bound, rows: StagedRows, n_threads: int = 1) -> Points:
    points = Points(np.empty(len(rows.values), np.float32), np.empty(len(rows.starts) - 1))
    values = read_only(rows.values.astype(np.float64, copy=False))  # One kernel serves every dtype.
    staged = values if rows.staged is rows.values else rows.staged
    rows = rows._replace(values=values, staged=staged)
    parallel_map(
        lambda span: _fill_points(metric, bound, rows, span.start, span.stop, points),
        spans(len(points.sizes), _TASK_ROWS),
        n_threads,
    )
    return points
