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
        widest = max(
            widest, abs((query[column] - as_float64(row, column)) * metric.weights[column])
        )
    if widest == 0.0 or widest == math.inf:
        return widest
    total = 0.0
    for column in range(len(query)):
        gap = (query[column] - as_float64(row, column)) * metric.weights[column]
        total = add(total, terms(metric, gap / widest, 0.0, 1.0)[0])
    return widest * finish(metric, total, total)  # type: ignore[no-any-return]


@helper
def _weigh(row: Array, weights: Array, out: Array) -> None:
    for column in range(len(row)):
        out[column] = as_float64(row, column) * weights[column]


class Norm(Columnwise):
    """A metric that rises with each column's gap, so that a box around rows bounds it."""

    @property
    def obeys_triangle_inequality(self) -> bool:
        return self.p >= 1

    def embed(self, row: Array, out: Array) -> float:
        _weigh(row, self.weights, out)
        return SUBNORMAL_ERROR

    def next_nearer(self, distances: Array) -> Array | None:
        """Below 2**48, the total of whole terms is exact, and is found again from its root."""
        rooted = isinstance(self, Euclidean)
        if (
            self.space is None
            or (self.weights % 1).any()
            or distances.max() > 2.0 ** (24 if rooted else 48)
        ):
            return None
        totals = np.maximum(np.rint(distances**2 if rooted else distances) - 1, 0)
        return np.sqrt(totals) if rooted else totals  # type: ignore[no-any-return]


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
        return maximum(total, term)


class SquaredEuclidean(Norm):
    name = "sqeuclidean"
    space = Space.EUCLIDEAN
    obeys_triangle_inequality = False

    def terms(self, q: Lanes, x: Lanes, weight: float) -> tuple[Lanes, Lanes]:
        gap = (q - x) * weight
        return gap * gap, gap * gap

    def embed(self, row: Array, out: Array) -> float:
        _weigh(row, self.weights, out)
        return UNDERFLOW_ERROR

    def in_space(self, distance: float) -> float:
        return math.sqrt(distance)


class RootedNorm(Norm):
    """A norm whose powers can leave float64 though it does not. Then `finish` gives 0."""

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
    space = Space.EUCLIDEAN
    terms = SquaredEuclidean.terms

    def finish(self, first: Lanes, second: Lanes) -> Lanes:
        return _if_safe(first, sqrt(first))


class Minkowski(RootedNorm):
    name = "minkowski"
    parameters = ("p", "w")
    runs_in_numpy = False  # NumPy's powers have other last bits.

    @classmethod
    def build(cls, given: Parameters, rows: Array) -> Metric:
        p, shape = given["p"], rows.shape[1:]
        w = numbers(given, "w", shape) if "w" in given else np.ones(shape)
        if (w < 0).any():
            raise ValueError("The weights w must not be negative.")
        # SciPy weighs the powers; we weigh the gaps. At p = inf this leaves ones and zeros.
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
        return _if_safe(first, first ** (1.0 / self.p))


class StandardisedEuclidean(Euclidean):
    name = "seuclidean"
    parameters = ("V",)
    learns = "variances"

    @classmethod
    def build(cls, given: Parameters, rows: Array) -> Metric:
        if isinstance(rows, SparseRows) and not given:
            # Learning takes time for every cell, so a column of zeros is refused beforehand.
            cls._check(np.bincount(rows.columns, minlength=rows.shape[1]).astype(np.float64))
        variances = numbers(given, "V", rows.shape[1:]) if given else variance(rows)
        cls._check(variances)
        return Euclidean(1 / np.sqrt(variances))  # So that it shares the compiled kernels.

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
