"""What a metric provides.

A metric is a named tuple of its parameters, with plain methods. Kernels take it as an argument
and reach a method through the function of the same name below, which Numba resolves by class.
Only `distance` may produce a result; the other methods let a search skip rows. The class
attributes say what the metric can do, so that no other code need know a metric by name.

Two terms recur. A *panel* is a group of training rows stored as ``[column, lane]``, so that one
SIMD vector holds the same column of all of them. To *stage* a row is to convert it, once, to the
float64 values that the metric sums: for cosine, say, the row scaled to unit length.
"""

import math
from collections.abc import Mapping
from enum import Enum, auto
from typing import Any, ClassVar

import numpy as np

from knn_numba.runtime.arrays import Array
from knn_numba.runtime.instructions import prefetch_row
from knn_numba.runtime.jit import dispatched, helper
from knn_numba.runtime.vector import Lanes

Parameters = Mapping[str, Any]

# The result for a pair whose distance could not be computed. It sorts before every true distance,
# so it always reaches a search's results, where it is reported as an error.
FAILED = -math.inf

# Bounds on the absolute error that `Metric.embed` reports. The first covers squares that underflow,
# and the second covers values that are subnormal.
UNDERFLOW_ERROR, SUBNORMAL_ERROR = 1e-150, 1e-300

ROWS_AT_ONCE = 4  # `Metric.measure_rows` is quickest for a multiple of this many rows.


class Space(Enum):
    """How the distance between embedded rows is measured."""

    EUCLIDEAN = auto()
    MANHATTAN = auto()
    HAMMING = auto()  # The number of columns that differ.
    PRODUCT = auto()  # The negated inner product.


class Metric:
    """A distance between a float64 query and a training row of any real dtype."""

    name: ClassVar[str]
    parameters: ClassVar[tuple[str, ...]] = ()  # The keys that ``metric_params`` may have.
    # The statistic that the metric computes from the training rows when it is given no parameters,
    # as messages name it. It is empty for a metric that learns nothing.
    learns: ClassVar[str] = ""
    # The space into which `embed` maps rows, if there is one. Filters and the KD-tree search there.
    space: ClassVar[Space | None] = None
    # False for a user's own function, whose triangle inequality "auto" does not rely on.
    is_builtin: ClassVar[bool] = True
    runs_on_gpu: ClassVar[bool] = True
    # Whether NumPy can do without the kernels: `distances` works, and `embed` takes arrays too.
    runs_in_numpy: ClassVar[bool] = False
    is_precomputed: ClassVar[bool] = False  # Each query holds its distances to the training rows.
    # Whether exchanging the query and the row is known to change no bit of `distance`.
    is_symmetric: ClassVar[bool] = False
    admits_nan: ClassVar[bool] = False
    may_be_infinite: ClassVar[bool] = False  # If False, an infinite distance means an overflow.
    may_be_negative: ClassVar[bool] = False  # Only brute force serves such a metric.
    # Whether a column that is 0 in both rows adds nothing to the sums, as sparse rows require.
    skips_zeros: ClassVar[bool] = False

    @classmethod
    def build(cls, given: Parameters, rows: Array) -> "Metric":
        """Make the metric for these training rows, from the parameters that were ``given``."""
        return cls()

    @classmethod
    def check_rows(cls, rows: Array) -> None:
        """Refuse a user's training rows or queries if they do not suit the metric."""

    def for_row_dtype(self, dtype: np.dtype[Any]) -> "Metric":
        """Return the metric for training rows of this dtype. Only a user's function varies."""
        return self

    @property
    def obeys_triangle_inequality(self) -> bool:
        return False

    def cost(self, n_features: int) -> float:
        """Estimate the time of one distance, so that work can be cut into tasks of a good size.

        The unit is the time that Euclidean distance takes for one column.
        """
        return n_features

    def embedded_width(self, n_features: int) -> int:
        return n_features

    def distance(self, query: Array, row: Array) -> float:
        """Return the distance, as defined, or `FAILED`. It is never NaN."""
        raise NotImplementedError

    def distances(self, queries: Array, rows: Array) -> Array | None:
        """Run `distance` in NumPy, on ``queries[column, query, 0]`` and ``rows[column, 0, row]``.

        Return None if some pair needs special handling, as for an overflow, which only kernels do.
        """
        return self.distance(queries, rows)  # type: ignore[return-value]

    def measure_rows(self, query: Array, rows: Array, ids: Array, out: Array) -> None:
        """Write the `distance` from a query to each of ``rows[ids]``, at the start of ``out``."""
        for at, row in enumerate(ids):
            for later in ids[at + ROWS_AT_ONCE if at else 0 : at + ROWS_AT_ONCE + 1]:
                prefetch_row(rows, later)
            out[at] = distance(self, query, rows[row])

    def stage(self, row: Array, out: Array) -> None:
        """Convert a row to the float64 values that the metric sums, and write them out."""

    def embed(self, row: Array, out: Array) -> float:
        """Map the row to a point in `space`, write it to ``out``, and return a bound on its error.

        Two points lie ``in_space(distance(rows))`` apart, give or take their two errors, one
        rounding of each coordinate, and a relative 2**-27. Points that lie nearer than that do no
        harm to the results: a search just rules out fewer rows.
        """
        raise NotImplementedError

    def in_space(self, distance: float) -> float:
        """Convert a distance to one in `space`. This function rises with the distance."""
        return distance

    def next_smaller_distances(self, distances: Array) -> Array | None:
        """For each distance, return a smaller one such that no pair of rows can lie in between.

        This holds for rows of whole numbers, whose distances are discrete, and lets a search skip
        the rows that tie. Return None if the metric cannot tell.
        """
        return None

    def are_equidistant(self, queries: Array) -> Array:
        """Mark the queries that are known to be equally far from every row, to the last bit."""
        return np.zeros(len(queries), bool)

    def absolute_errors(self, point_errors: Array) -> Array:
        """Bound each row's share in the error of a distance, given the errors from `embed`."""
        return point_errors


class Tabulated(Metric):
    """A metric that kernels cannot evaluate. Python supplies whole tables of it."""

    runs_on_gpu = False
    thread_safe: ClassVar[bool] = True

    def tabulate(self, queries: Array, rows: Array) -> Array:
        """Return the distance from every float64 query to every training row."""
        raise NotImplementedError


def by_column(rows: Array) -> Array:
    """Transpose rows to float64 ``[column, row]``, so that a metric's code runs on all at once."""
    return np.ascontiguousarray(rows.T, np.float64)


def numbers(given: Parameters, key: str, shape: tuple[int, ...]) -> Array:
    """Return a parameter as a finite float64 array of this shape, or refuse it."""
    try:
        values = np.array(given[key], np.float64)
    except (TypeError, ValueError):
        raise ValueError(f"{key} must be an array of numbers, got {given[key]!r}.") from None
    if values.shape != shape:
        raise ValueError(f"{key} must have shape {shape} to match X, got {values.shape}.")
    if not np.isfinite(values).all():
        raise ValueError(f"{key} contains NaN or infinity.")
    return values


distance = dispatched(Metric.distance)
measure_rows = dispatched(Metric.measure_rows)
stage = dispatched(Metric.stage)
embed = dispatched(Metric.embed)
in_space = dispatched(Metric.in_space)


@helper
def is_unmeasured(value: Lanes) -> Lanes:
    """Say whether a value that was summed from staged rows may be a placeholder.

    Any other such value has exactly the bits of `distance`. A placeholder is never greater than
    the distance: it is 0, or `FAILED` if the metric may be negative.
    """
    return (value == 0.0) | (value == FAILED)


@helper
def measured(value: float, metric: Metric, query: Array, row: Array) -> float:
    """Return a value summed from staged rows or, if it may be a placeholder, call `distance`."""
    return distance(metric, query, row) if is_unmeasured(value) else value
