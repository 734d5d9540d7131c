"""What a metric provides.

A metric is a named tuple of its parameters, with plain methods. Kernels take it as an argument
and reach a method through the function of the same name below, which Numba resolves by class.
Only `distance` may produce a result; the rest lets a search skip rows. The class attributes say
what the metric can do, so that no other code need know it by name.
"""

import math
from collections.abc import Mapping
from enum import Enum, auto
from typing import Any, ClassVar

import numpy as np

from knn_numba.runtime.arrays import Array
from knn_numba.runtime.jit import dispatched, helper
from knn_numba.runtime.vector import Lanes, Vector

Parameters = Mapping[str, Any]

FAILED = -math.inf  # Stands for a distance that could not be had. No search can overlook it.

# These absolute errors cover squares that underflow, and values that are subnormal.
UNDERFLOW_ERROR, SUBNORMAL_ERROR = 1e-150, 1e-300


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
    learns: ClassVar[str] = ""  # What it takes from the training rows if it is given no parameters.
    space: ClassVar[Space | None] = None  # Filters and the KD-tree search there, if there is one.
    is_known: ClassVar[bool] = True  # If not, "auto" does not rely on its triangle inequality.
    runs_on_gpu: ClassVar[bool] = True
    runs_in_numpy: ClassVar[bool] = False  # Then `distances` works, and `embed` takes arrays too.
    is_precomputed: ClassVar[bool] = False  # A query is then its distances to the training rows.
    admits_nan: ClassVar[bool] = False
    may_be_infinite: ClassVar[bool] = False  # Elsewhere infinity means overflow.
    may_be_negative: ClassVar[bool] = False  # Only brute force serves such a metric.
    skips_zeros: ClassVar[bool] = False  # A column that is 0 in both rows adds to no total.

    @classmethod
    def build(cls, given: Parameters, rows: Array) -> "Metric":
        """Make the metric for these training rows, from the parameters that were ``given``."""
        return cls()

    @classmethod
    def check_rows(cls, rows: Array) -> None:
        """Refuse a user's training rows or queries if they do not suit the metric."""

    def reading(self, dtype: np.dtype[Any]) -> "Metric":
        """Return the same metric for training rows of this dtype. Most read any."""
        return self

    @property
    def obeys_triangle_inequality(self) -> bool:
        return False

    def cost(self, n_features: int) -> float:
        """Estimate one distance's time, in columns of a Euclidean one. It sizes tasks."""
        return n_features

    def embedded_width(self, n_features: int) -> int:
        return n_features

    def distance(self, query: Array, row: Array) -> float:
        """Return the distance, as defined, or `FAILED`. It is never NaN."""
        raise NotImplementedError

    def distances(self, queries: Array, rows: Array) -> Array | None:
        """Run `distance` in NumPy, on ``queries[column, query, 0]`` and ``rows[column, 0, row]``.

        Return None if some pair would take a rare branch, which is left to the kernels.
        """
        return self.distance(queries, rows)  # type: ignore[return-value]

    def stage(self, row: Array, out: Array) -> None:
        """Write the values that `measure_panel` wants for this row."""

    def measure_panel(self, query: Array, panel: Array, like: Vector) -> Vector:
        """Measure a staged query against staged rows, stored as ``panel[column, lane]``.

        A lane holds the very bits of `distance`, or else a value that `is_unmeasured` and is no
        greater: 0, or `FAILED` if the metric may be negative.
        """
        return like

    def embed(self, row: Array, out: Array) -> float:
        """Write the row's point in `space` and return that point's error.

        Two points lie ``in_space(distance(rows))`` apart, give or take their two errors, one
        rounding of each coordinate, and a relative 2**-27. If they lie nearer, only speed suffers.
        """
        raise NotImplementedError

    def in_space(self, distance: float) -> float:
        """Convert a distance to one in `space`. This function rises with the distance."""
        return distance

    def next_nearer(self, distances: Array) -> Array | None:
        """Return the next smaller distances between rows of whole numbers, if they are known."""
        return None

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
    """Return float64 ``[column, row]``, which a definition reads as it would read one row."""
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
stage = dispatched(Metric.stage)
measure_panel = dispatched(Metric.measure_panel)
embed = dispatched(Metric.embed)
in_space = dispatched(Metric.in_space)


@helper
def is_unmeasured(value: Lanes) -> Lanes:
    """Say whether a value from `measure_panel` means that `distance` must be asked."""
    return (value == 0.0) | (value == FAILED)


@helper
def measured(value: float, metric: Metric, query: Array, row: Array) -> float:
    """Return a value from `measure_panel`, or the distance that it left to be measured."""
    return distance(metric, query, row) if is_unmeasured(value) else value
