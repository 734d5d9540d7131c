"""What a metric provides.

A metric is a named tuple of its parameters, with plain methods. Kernels take it as an argument
and reach a method through the function of the same name below, which Numba resolves by class.
Only `distance` may produce a result; the rest lets a search skip rows.
"""

from enum import Enum, auto
from typing import ClassVar

from knn_numba.runtime.arrays import Array
from knn_numba.runtime.jit import dispatched
from knn_numba.runtime.vector import Vector

# Covers squares that underflow, and so tie where their embedded rows do not.
UNDERFLOW_ERROR = 1e-150


class Space(Enum):
    """How the distance between embedded rows is measured."""

    EUCLIDEAN = auto()
    MANHATTAN = auto()
    HAMMING = auto()  # The number of columns that differ.


class Metric:
    """A distance between a float64 query and a training row of any real dtype."""

    name: ClassVar[str]
    space: ClassVar[Space | None] = None  # None: there is no embedding.
    may_be_infinite: ClassVar[bool] = False  # Elsewhere infinity means overflow.

    @property
    def obeys_triangle_inequality(self) -> bool:
        return False

    def cost(self, n_features: int) -> float:
        """Estimate one distance's time, in columns of a Euclidean one. It sizes tasks."""
        return n_features

    def embedded_width(self, n_features: int) -> int:
        return n_features

    def distance(self, query: Array, row: Array) -> float:
        """Return the distance, as defined. It is never NaN; a negative value reports a failure."""
        raise NotImplementedError

    def stage(self, row: Array, out: Array) -> None:
        """Write the values that `measure_panel` wants for this row."""

    def measure_panel(self, query: Array, panel: Array, like: Vector) -> Vector:
        """Measure a staged query against staged rows, stored as ``panel[column, lane]``.

        A lane holds the very bits of `distance`, or 0, which means that `distance` must be asked.
        """
        return like

    def embed(self, row: Array, out: Array) -> float:
        """Write the row's point in `space` and return that point's error.

        Two points lie ``reach(distance(rows))`` apart, give or take their two errors, one rounding
        of each coordinate, and a relative 2**-27. They may lie nearer, which only costs speed.
        """
        raise NotImplementedError

    def reach(self, distance: float) -> float:
        """Convert a distance to one in `space`. This function rises with the distance."""
        return distance


class Tabulated(Metric):
    """A metric that kernels cannot evaluate. Python supplies whole tables of it."""

    thread_safe: ClassVar[bool] = True

    def tabulate(self, queries: Array, rows: Array) -> Array:
        """Return the distance from every float64 query to every training row."""
        raise NotImplementedError


@dispatched
def distance(metric: Metric, query: Array, row: Array) -> float:
    return metric.distance(query, row)


@dispatched
def stage(metric: Metric, row: Array, out: Array) -> None:
    metric.stage(row, out)


@dispatched
def measure_panel(metric: Metric, query: Array, panel: Array, like: Vector) -> Vector:
    return metric.measure_panel(query, panel, like)


@dispatched
def embed(metric: Metric, row: Array, out: Array) -> float:
    return metric.embed(row, out)


@dispatched
def reach(metric: Metric, distance: float) -> float:
    return metric.reach(distance)
