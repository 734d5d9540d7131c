"""The inner product, negated so that smaller is nearer."""

import math

import numpy as np

from knn_numba.distances.metric import FAILED, Space
from knn_numba.distances.summation import Columnwise, ScaledRow, fold, summed
from knn_numba.runtime.arrays import Array
from knn_numba.runtime.jit import copy, subroutine
from knn_numba.runtime.vector import Lanes, select

_SHRINK = 2.0**-550  # With both rows scaled by this factor, no sum of products can overflow.


class InnerProduct(Columnwise):
    name = "inner_product"
    space = Space.PRODUCT
    may_be_negative = True

    def terms(self, q: Lanes, x: Lanes, weight: float) -> tuple[Lanes, Lanes]:
        return q * x, q * x

    def finish(self, first: Lanes, second: Lanes) -> Lanes:
        # Subtracting from 0 turns a product of 0 into +0.0, where negating it would give -0.0.
        return select(abs(first) < math.inf, 0.0 - first, FAILED)

    def distance(self, query: Array, row: Array) -> float:
        plain = summed(self, query, row)
        return plain if plain != FAILED else _without_overflow(self, query, row)

    def distances(self, queries: Array, rows: Array) -> Array | None:
        plain: Array = summed(self, queries, rows)  # type: ignore[assignment]
        return None if plain.min() == FAILED else plain

    def are_equidistant(self, queries: Array) -> Array:
        return np.count_nonzero(queries, axis=1) == 0  # type: ignore[no-any-return]

    def embed(self, row: Array, out: Array) -> float:
        copy(row, out)
        return 0.0


@subroutine
def _without_overflow(metric: Columnwise, query: Array, row: Array) -> float:
    small_query = ScaledRow(query, 0.0, _SHRINK, 0.0, 1.0)
    small_row = ScaledRow(row, 0.0, _SHRINK, 0.0, 1.0)
    return (0.0 - fold(metric, small_query, small_row)[0]) / _SHRINK / _SHRINK
