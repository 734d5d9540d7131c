"""The Minkowski family: norms of ``(q - x) * weights``."""

import math

import numpy as np

from knn_numba.distances.metric import (
    SUBNORMAL_ERROR,
    UNDERFLOW_ERROR,
    Metric,
    Parameters,
    Space,
    numbers,
)
from knn_numba.distances.moments import variance
from knn_numba.distances.power import power
from knn_numba.distances.summation import Columnwise, add, finish, summed, terms
from knn_numba.rows.sparse import SparseRows
from knn_numba.runtime.arrays import Array
from knn_numba.runtime.jit import as_float64, helper, subroutine
from knn_numba.runtime.vector import Lanes, maximum, select, sqrt

# In a total above this, the terms that were lost to underflow are too small to change the last bit.
SMALLEST_SAFE_TOTAL = 2.0**-900


@helper
def _root_if_precise(total: Lanes, root: Lanes) -> Lanes:
    """Return ``root``, or 0 if its ``total`` overflowed or may have lost bits to underflow."""
    return select((total > SMALLEST_SAFE_TOTAL) & (total < math.inf), root, 0.0)


@subroutine
def rescaled(metric: Columnwise, query: Array, row: Array) -> float:
    """Measure a pair whose powers overflow or underflow, as ``hypot`` does.

    Each column's difference is divided by the largest one, and the result is scaled back.
    """
    largest = 0.0
    for column in range(len(query)):
        gap = (query[column] - as_float64(row, column)) * metric.weights[column]
        largest = max(largest, abs(gap))
    if largest == 0.0 or largest == math.inf:
        return largest
    total = 0.0
    for column in range(len(query)):
        gap = (query[column] - as_float64(row, column)) * metric.weights[column]
        total = add(total, terms(metric, gap / largest, 0.0, 1.0)[0])
    return largest * finish(metric, total, total)  # type: ignore[no-any-return]


@helper
def _apply_weights(row: Array, weights: Array, out: Array) -> None:
    for column in range(len(row)):
        out[column] = as_float64(row, column) * weights[column]


class Norm(Columnwise):
    """A metric that rises with each column's difference, so that a bounding box bounds it."""

    @property
    def obeys_triangle_inequality(self) -> bool:
        return self.p >= 1

    def embed(self, row: Array, out: Array) -> float:
        _apply_weights(row, self.weights, out)
        return SUBNORMAL_ERROR

    def next_smaller_distances(self, distances: Array) -> Array | None:
        """Subtract 1 from the total behind each distance.

        With whole values and weights the total is a whole number. Up to 2**48 it is exact, and can
        be recovered by squaring a Euclidean distance and rounding.
        """
        rooted = isinstance(self, Euclidean)
        largest_exact = 2.0 ** (24 if rooted else 48)
        if self.space is None or (self.weights % 1).any() or distances.max() > largest_exact:
            return None
        totals = np.maximum(np.rint(distances**2 if rooted else distances) - 1, 0)
        return np.sqrt(totals) if rooted else totals  # type: ignore[no-any-return]


class Manhattan(Norm):
    name = "manhattan"
    adds_differences = True
    space = Space.MANHATTAN

    def terms(self, q: Lanes, x: Lanes, weight: float) -> tuple[Lanes, Lanes]:
        gap = abs((q - x) * weight)
        return gap, gap


class Chebyshev(Norm):
    name = "chebyshev"
    terms = Manhattan.terms

    def combine(self, total: Lanes, term: Lanes) -> Lanes:
        return maximum(total, term)


class SquaredEuclidean(Norm):
    name = "sqeuclidean"
    adds_differences = True
    space = Space.EUCLIDEAN
    obeys_triangle_inequality = False

    def terms(self, q: Lanes, x: Lanes, weight: float) -> tuple[Lanes, Lanes]:
        gap = (q - x) * weight
        return gap * gap, gap * gap

    def embed(self, row: Array, out: Array) -> float:
        _apply_weights(row, self.weights, out)
        return UNDERFLOW_ERROR

    def in_space(self, distance: float) -> float:
        return math.sqrt(distance)


class RootedNorm(Norm):
    """A norm that is the root of a sum of powers.

    The powers can overflow or underflow even where the distance itself fits float64. `finish` then
    gives 0, and `distance` measures the pair again with `rescaled`.
    """

    def distance(self, query: Array, row: Array) -> float:
        plain = summed(self, query, row)
        return plain if plain > 0.0 else rescaled(self, query, row)

    def distances(self, queries: Array, rows: Array) -> Array | None:
        plain: Array = summed(self, queries, rows)  # type: ignore[assignment]
        query, row = np.nonzero(plain == 0.0)
        columns = zip(queries[:, :, 0], rows[:, 0], self.weights, strict=True)
        differs = len(row) and any(((q[query] - x[row]) * w).any() for q, x, w in columns)
        return None if differs else plain


class Euclidean(RootedNorm):
    name = "euclidean"
    adds_differences = True
    space = Space.EUCLIDEAN
    terms = SquaredEuclidean.terms

    def finish(self, first: Lanes, second: Lanes) -> Lanes:
        return _root_if_precise(first, sqrt(first))


class Minkowski(RootedNorm):
    name = "minkowski"
    parameters = ("p", "w")
    runs_in_numpy = False  # NumPy's powers differ from those of `power` in their last bits.

    @classmethod
    def build(cls, given: Parameters, rows: Array) -> Metric:
        p, shape = given["p"], rows.shape[1:]
        w = numbers(given, "w", shape) if "w" in given else np.ones(shape)
        if (w < 0).any():
            raise ValueError("The weights w must not be negative.")
        # SciPy multiplies each |q - x| ** p by w. We multiply q - x itself, and so by w ** (1 / p).
        # At p = inf, that makes every weight 1 or 0.
        with np.errstate(all="ignore"):
            weights = np.where(w > 0, np.sqrt(w) if p == 2 else w ** (1 / p), 0.0)
        if np.isinf(weights).any() or (weights[w > 0] < np.finfo(float).smallest_normal).any():
            raise ValueError(f"The weights w leave float64 when raised to 1 / p, with p = {p}.")
        return BY_ORDER.get(p, cls)(weights, p)

    def cost(self, n_features: int) -> float:
        return 20 * n_features + 200

    def terms(self, q: Lanes, x: Lanes, weight: float) -> tuple[Lanes, Lanes]:
        term = power(abs((q - x) * weight), self.p)
        return term, term

    def finish(self, first: Lanes, second: Lanes) -> Lanes:
        return _root_if_precise(first, first ** (1.0 / self.p))


class StandardisedEuclidean(Euclidean):
    name = "seuclidean"
    parameters = ("V",)
    learns = "variances"

    @classmethod
    def build(cls, given: Parameters, rows: Array) -> Metric:
        if isinstance(rows, SparseRows) and not given:
            # Computing variances visits every cell, stored or not, which is slow for a wide matrix.
            # A column with no stored value would be refused afterwards, so it is refused first.
            cls._check(np.bincount(rows.columns, minlength=rows.shape[1]).astype(np.float64))
        variances = numbers(given, "V", rows.shape[1:]) if given else variance(rows)
        cls._check(variances)
        return Euclidean(1 / np.sqrt(variances))  # A plain Euclidean reuses its compiled kernels.

    @staticmethod
    def _check(variances: Array) -> None:
        usable = np.isfinite(variances) & (variances > 0)
        if not usable.all():
            column = int(np.argmin(usable))
            raise ValueError(
                "seuclidean needs a positive, finite variance V in every column, but that of "
                f"column {column} is {variances[column]}. Drop a constant column; rescale a tiny "
                "or huge one."
            )


BY_ORDER: dict[float, type[Norm]] = {1: Manhattan, 2: Euclidean, math.inf: Chebyshev}
