"""The Minkowski family: norms of ``(q - x) * weights``."""

import math

from knn_numba.distances.metric import UNDERFLOW_ERROR, Space
from knn_numba.distances.summation import Columnwise, add, finish, summed, terms
from knn_numba.runtime.arrays import Array
from knn_numba.runtime.jit import helper, subroutine
from knn_numba.runtime.power import power
from knn_numba.runtime.vector import Lanes, select

# Above this, terms lost to underflow cannot reach a total's last bit.
SMALLEST_SAFE_TOTAL = 2.0**-900


@helper
def _if_safe(total: Lanes, root: Lanes) -> Lanes:
    """Pass the root of a total that kept its precision, and give 0 for any other."""
    return select((total > SMALLEST_SAFE_TOTAL) & (total < math.inf), root, 0.0)


@subroutine
def rescaled(metric: Columnwise, query: Array, row: Array) -> float:
    """Measure a pair whose powers leave float64, in units of its widest gap, column by column."""
    widest = 0.0
    for column in range(len(query)):
        widest = max(widest, abs((query[column] - row[column]) * metric.weights[column]))
    if widest == 0.0 or widest == math.inf:
        return widest
    total = 0.0
    for column in range(len(query)):
        gap = (query[column] - row[column]) * metric.weights[column]
        total = add(total, terms(metric, gap / widest, 0.0, 1.0)[0])
    return widest * finish(metric, total, total)  # type: ignore[no-any-return]


@helper
def _weigh(row: Array, weights: Array, out: Array) -> None:
    for column in range(len(row)):
        out[column] = row[column] * weights[column]


class Norm(Columnwise):
    """A metric that rises with each column's gap, so that a box around rows bounds it."""

    @property
    def obeys_triangle_inequality(self) -> bool:
        return self.p >= 1

    def embed(self, row: Array, out: Array) -> float:
        _weigh(row, self.weights, out)
        return 1e-300  # Covers subnormal products and results.


class Manhattan(Norm):
    name = "manhattan"
    space = Space.MANHATTAN

    def terms(self, q: Lanes, x: Lanes, weight: float) -> tuple[Lanes, Lanes]:
        gap = abs((q - x) * weight)
        return gap, gap


class Chebyshev(Norm):
    name = "chebyshev"
    terms = Manhattan.terms

    def combine(self, total: Lanes, term: Lanes) -> Lanes:
        return max(total, term)


class SquaredEuclidean(Norm):
    name = "sqeuclidean"
    space = Space.EUCLIDEAN

    @property
    def obeys_triangle_inequality(self) -> bool:
        return False

    def terms(self, q: Lanes, x: Lanes, weight: float) -> tuple[Lanes, Lanes]:
        gap = (q - x) * weight
        return gap * gap, gap * gap

    def embed(self, row: Array, out: Array) -> float:
        _weigh(row, self.weights, out)
        return UNDERFLOW_ERROR

    def reach(self, distance: float) -> float:
        return math.sqrt(distance)


class RootedNorm(Norm):
    """A norm whose powers can leave float64 though it does not. Then `finish` gives 0."""

    def distance(self, query: Array, row: Array) -> float:
        plain = summed(self, query, row)
        return plain if plain > 0.0 else rescaled(self, query, row)


class Euclidean(RootedNorm):
    name = "euclidean"
    space = Space.EUCLIDEAN
    terms = SquaredEuclidean.terms

    def finish(self, first: Lanes, second: Lanes) -> Lanes:
        return _if_safe(first, math.sqrt(first))


class Minkowski(RootedNorm):
    name = "minkowski"

    def cost(self, n_features: int) -> float:
        return 20 * n_features + 200

    def terms(self, q: Lanes, x: Lanes, weight: float) -> tuple[Lanes, Lanes]:
        term = power(abs((q - x) * weight), self.p)
        return term, term

    def finish(self, first: Lanes, second: Lanes) -> Lanes:
        return _if_safe(first, first ** (1.0 / self.p))
