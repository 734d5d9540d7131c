"""The metrics that belong to no family. Their values are SciPy's, or else scikit-learn's."""

import math
from typing import NamedTuple

import numpy as np

from knn_numba.distances.metric import Metric, Space, Tabulated
from knn_numba.distances.summation import Columnwise
from knn_numba.runtime.arrays import Array
from knn_numba.runtime.jit import copy
from knn_numba.runtime.vector import Lanes, select


class _TrueMetric(Metric):
    @property
    def obeys_triangle_inequality(self) -> bool:
        return True


class Hamming(Columnwise, _TrueMetric):
    """The share of columns that differ."""

    name = "hamming"
    space = Space.HAMMING

    def terms(self, q: Lanes, x: Lanes, weight: float) -> tuple[Lanes, Lanes]:
        differs = select(q != x, 1.0, 0.0)
        return differs, differs

    def finish(self, first: Lanes, second: Lanes) -> Lanes:
        return first / len(self.weights)

    def embed(self, row: Array, out: Array) -> float:
        copy(row, out)
        return 0.0

    def reach(self, distance: float) -> float:
        return distance * len(self.weights)


class Jaccard(Columnwise, _TrueMetric):
    """Of the columns where either row is non-zero, the share where only one is; 0 if none."""

    name = "jaccard"

    def terms(self, q: Lanes, x: Lanes, weight: float) -> tuple[Lanes, Lanes]:
        in_query = select(q != 0.0, 1.0, 0.0)
        return select(x != 0.0, 1.0 - in_query, in_query), select(x != 0.0, 1.0, in_query)

    def finish(self, first: Lanes, second: Lanes) -> Lanes:
        return first / max(second, 1.0)


class Canberra(Columnwise, _TrueMetric):
    """The sum of ``|q - x| / (|q| + |x|)``, to which two zeros add nothing."""

    name = "canberra"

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
    """Euclidean over the columns that both rows have, scaled up to all; infinite if none."""

    name = "nan_euclidean"
    may_be_infinite = True

    def terms(self, q: Lanes, x: Lanes, weight: float) -> tuple[Lanes, Lanes]:
        square = (q - x) * (q - x)
        shared = square == square
        return select(shared, square, 0.0), select(shared, 1.0, 0.0)

    def finish(self, first: Lanes, second: Lanes) -> Lanes:
        return select(second > 0.0, math.sqrt(first * (len(self.weights) / second)), math.inf)


class _NoParameters(NamedTuple):
    pass


class Haversine(_NoParameters, _TrueMetric):
    """The angle between two points of (latitude, longitude), all in radians."""

    name = "haversine"
    space = Space.EUCLIDEAN  # The chord through the unit sphere.

    def cost(self, n_features: int) -> float:
        return 500

    def embedded_width(self, n_features: int) -> int:
        return 3

    def distance(self, query: Array, row: Array) -> float:
        latitude, longitude = np.float64(row[0]), np.float64(row[1])
        across = math.sin(0.5 * (query[0] - latitude))
        along = math.sin(0.5 * (query[1] - longitude))
        squared = across * across + math.cos(query[0]) * math.cos(latitude) * along * along
        return 2.0 * math.asin(math.sqrt(min(max(squared, 0.0), 1.0)))

    def embed(self, row: Array, out: Array) -> float:
        latitude, longitude = np.float64(row[0]), np.float64(row[1])
        out[0] = math.cos(latitude) * math.cos(longitude)
        out[1] = math.cos(latitude) * math.sin(longitude)
        out[2] = math.sin(latitude)
        error = 2.0**-48 * (1.0 + abs(latitude) + abs(longitude))
        # Beyond a pole the formula's two terms can cancel, which halves its digits.
        return error if math.cos(latitude) >= 0.0 else math.sqrt(error)

    def reach(self, distance: float) -> float:
        return 2.0 * math.sin(0.5 * distance) if distance < math.pi else distance


class Precomputed(Tabulated):
    """Stands for queries that already are their distances to the training rows."""

    name = "precomputed"

    def tabulate(self, queries: Array, rows: Array) -> Array:
        return queries
