"""The metrics that belong to no family. Their values are SciPy's, or else scikit-learn's."""

import math
from typing import NamedTuple

import numpy as np

from knn_numba.distances.metric import Metric, Parameters, Space, Tabulated
from knn_numba.distances.summation import Columnwise, ScaledRow, finish, fold, summed
from knn_numba.rows.sparse import dense
from knn_numba.runtime.arrays import Array
from knn_numba.runtime.jit import as_float64, copy, subroutine
from knn_numba.runtime.vector import Lanes, maximum, select, sqrt

_SHRINK = 2.0**-600  # With both rows scaled by this factor, no squared difference can overflow.


class Hamming(Columnwise):
    """The share of columns that differ."""

    name = "hamming"
    obeys_triangle_inequality = True
    space = Space.HAMMING

    def terms(self, q: Lanes, x: Lanes, weight: float) -> tuple[Lanes, Lanes]:
        differs = select(q != x, 1.0, 0.0)
        return differs, differs

    def finish(self, first: Lanes, second: Lanes) -> Lanes:
        return first / len(self.weights)

    def embed(self, row: Array, out: Array) -> float:
        copy(row, out)
        return 0.0

    def in_space(self, distance: float) -> float:
        return distance * len(self.weights)

    def next_smaller_distances(self, distances: Array) -> Array | None:
        return np.maximum(np.rint(distances * len(self.weights)) - 1, 0) / len(self.weights)  # type: ignore[no-any-return]


class Canberra(Columnwise):
    """The sum of ``|q - x| / (|q| + |x|)``, to which two zeros add nothing."""

    name = "canberra"
    obeys_triangle_inequality = True

    def cost(self, n_features: int) -> float:
        return 4 * n_features

    def terms(self, q: Lanes, x: Lanes, weight: float) -> tuple[Lanes, Lanes]:
        size = abs(q) + abs(x)
        share = abs(q - x) / select(size > 0.0, size, 1.0)
        return share, share


class BrayCurtis(Columnwise):
    """``sum(|q - x|) / sum(|q + x|)``: 0 between equal rows, infinite between opposite ones."""

    name = "braycurtis"
    may_be_infinite = True

    def terms(self, q: Lanes, x: Lanes, weight: float) -> tuple[Lanes, Lanes]:
        return abs(q - x), abs(q + x)

    def finish(self, first: Lanes, second: Lanes) -> Lanes:
        return select(first > 0.0, first / second, 0.0)


class NanEuclidean(Columnwise):
    """Euclidean distance over the columns where neither row is NaN, scaled up to the full width.

    It is infinite if the rows have no such column.
    """

    name = "nan_euclidean"
    admits_nan = may_be_infinite = has_placeholders = True
    skips_zeros = False

    def terms(self, q: Lanes, x: Lanes, weight: float) -> tuple[Lanes, Lanes]:
        square = (q - x) * (q - x)
        shared = square == square
        return select(shared, square, 0.0), select(shared, 1.0, 0.0)

    def finish(self, first: Lanes, second: Lanes) -> Lanes:
        root = sqrt(first * (len(self.weights) / maximum(second, 1.0)))
        return select(second > 0.0, select(root < math.inf, root, 0.0), math.inf)

    def distance(self, query: Array, row: Array) -> float:
        first, second = fold(self, query, row)
        if first > 0.0 and first * (len(self.weights) / second) == math.inf:
            return _without_overflow(self, query, row)
        return finish(self, first, second)  # type: ignore[no-any-return]

    def distances(self, queries: Array, rows: Array) -> Array | None:
        first, second = fold(self, queries, rows)
        may_overflow = np.max(first) * len(self.weights) == math.inf
        return None if may_overflow else finish(self, first, second)


@subroutine
def _without_overflow(metric: Columnwise, query: Array, row: Array) -> float:
    small_query = ScaledRow(query, 0.0, _SHRINK, 0.0, 1.0)
    small_row = ScaledRow(row, 0.0, _SHRINK, 0.0, 1.0)
    return summed(metric, small_query, small_row) / _SHRINK


class _NoParameters(NamedTuple):
    pass


class Haversine(_NoParameters, Metric):
    """The angle between two points of (latitude, longitude), all in radians."""

    name = "haversine"
    obeys_triangle_inequality = True
    space = Space.EUCLIDEAN  # Rows embed on the unit sphere, where the chord rises with the angle.
    runs_on_gpu = False

    @classmethod
    def build(cls, given: Parameters, rows: Array) -> "Haversine":
        cls._check_width(rows)
        return cls()

    @classmethod
    def check_rows(cls, rows: Array) -> None:
        cls._check_width(rows)
        columns = dense(rows).T
        latitude, longitude = (max(float(each.max()), -float(each.min())) for each in columns)
        if latitude > 1.001 * math.pi / 2 or longitude > 1.001 * 2 * math.pi:
            raise ValueError(
                "haversine takes latitude and then longitude, in radians, but these reach "
                f"{latitude:.4g} and {longitude:.4g}. If they are degrees, use numpy.radians, "
                "and fit again any model that was fitted on degrees."
            )

    @staticmethod
    def _check_width(rows: Array) -> None:
        if rows.shape[1] != 2:
            raise ValueError(
                "haversine takes 2 columns, latitude and longitude in radians, "
                f"got {rows.shape[1]}."
            )

    def cost(self, n_features: int) -> float:
        return 500

    def embedded_width(self, n_features: int) -> int:
        return 3

    def distance(self, query: Array, row: Array) -> float:
        latitude, longitude = as_float64(row, 0), as_float64(row, 1)
        across = math.sin(0.5 * (query[0] - latitude))
        along = math.sin(0.5 * (query[1] - longitude))
        squared = across * across + math.cos(query[0]) * math.cos(latitude) * along * along
        return 2.0 * math.asin(math.sqrt(min(max(squared, 0.0), 1.0)))

    def embed(self, row: Array, out: Array) -> float:
        latitude, longitude = as_float64(row, 0), as_float64(row, 1)
        out[0] = math.cos(latitude) * math.cos(longitude)
        out[1] = math.cos(latitude) * math.sin(longitude)
        out[2] = math.sin(latitude)
        error = 2.0**-48 * (1.0 + abs(latitude) + abs(longitude))
        # At a latitude beyond a pole the cosine is negative, so the two terms in `distance` can
        # cancel, and only half of the result's digits are then right.
        return error if math.cos(latitude) >= 0.0 else math.sqrt(error)

    def in_space(self, distance: float) -> float:
        return 2.0 * math.sin(0.5 * distance) if distance < math.pi else distance

    def absolute_errors(self, point_errors: Array) -> Array:
        # Between opposite points, an error of e in the chord moves the angle by about 2 * sqrt(e).
        return 3.0 * np.sqrt(point_errors)


class Precomputed(Tabulated):
    """The metric for queries that already hold their distances to the training rows."""

    name = "precomputed"
    is_precomputed = True

    def tabulate(self, queries: Array, rows: Array) -> Array:
        return queries
