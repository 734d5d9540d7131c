"""Weights for the columns of a matrix, and their application to its rows."""

from typing import NamedTuple, Self

import numpy as np

from knn_numba.distances.mahalanobis import Mahalanobis
from knn_numba.runtime.arrays import Array, read_only
from knn_numba.runtime.jit import kernel
from knn_numba.runtime.threads import spans

_JITTER = 1e-10  # Added to a diagonal, so that a map of less than full rank can still be factored.
_TASK_PRODUCTS = 2**26  # A kernel returns after this many products, to let Ctrl-C through.


class ColumnWeights(NamedTuple):
    """A linear map: multiply by the ``weights``, and then the ``mixed`` columns by ``mixing``.

    Two rows that differ by 1 in a single column are mapped that column's weight apart, whether or
    not the column is mixed. After `shared_within`, this holds only for the root mean square over
    the columns of a group.
    """

    weights: Array
    mixed: Array = np.empty(0, np.int64)  # Rising positions of columns whose weights are not 0.
    mixing: Array = np.empty((0, 0))

    @classmethod
    def of_map(cls, weights: Array, mixed: Array, matrix: Array) -> Self:
        """Convert a general linear map to this form, which gives the same distances up to scale.

        The map multiplies the ``mixed`` columns by ``matrix``, and the others by their ``weights``.
        ``matrix`` has a row for each mixed column, and any width. The result is scaled so that its
        greatest weight is 1.
        """
        if not len(mixed):
            return cls(weights / weights.max())
        weights = weights.copy()
        weights[mixed] = np.sqrt(np.square(matrix).sum(axis=1))
        unit = matrix / weights[mixed, None]
        mixing = triangular_factor(matmul(unit, unit.T) + _JITTER * np.eye(len(mixed)))
        return cls(weights / weights.max(), mixed, mixing / np.sqrt(1 + _JITTER))

    def without(self, is_dropped: Array) -> Self:
        """Give some columns the weight 0."""
        stays = ~is_dropped[self.mixed]
        matrix = (self.weights[self.mixed, None] * self.mixing)[stays]
        return self.of_map(np.where(is_dropped, 0, self.weights), self.mixed[stays], matrix)

    def shared_within(self, groups: Array) -> "ColumnWeights":
        """Give each group's columns one weight, and change ``mixing`` to keep the same map."""
        weights, mixed = self.weights.copy(), self.mixed
        squares = np.bincount(groups, np.square(weights)) / np.bincount(groups)
        weights[mixed] = np.sqrt(squares)[groups[mixed]]
        mixing = (self.weights[mixed] / weights[mixed])[:, None] * self.mixing
        return ColumnWeights(weights / weights.max(), mixed, mixing)

    def apply(self, rows: Array) -> Array:
        """Map rows to float64 and drop the columns of weight 0. No row's bits depend on another."""
        weighted: Array = rows * self.weights
        if len(self.mixed):
            weighted[:, self.mixed] = matmul(weighted[:, self.mixed], self.mixing)
        return weighted if self.weights.all() else weighted.compress(self.weights != 0, axis=1)

    def check(self) -> None:
        """Refuse weights from a model file unless they are as this class describes."""
        weights, mixed, mixing = self
        is_sound = (
            all(np.isfinite(part).all() for part in self)
            and weights.min() >= 0 < weights.max()
            and np.array_equal(mixed, np.intersect1d(mixed, np.flatnonzero(weights)))
            and mixing.shape == (len(mixed), len(mixed))
        )
        if not is_sound:
            raise ValueError("the weights of the columns make no sense")


def triangular_factor(matrix: Array, *, inverted: bool = False) -> Array:
    """Return a triangular F with ``F @ F.T`` equal to a positive definite matrix or its inverse."""
    metric = Mahalanobis.build({"V" if inverted else "VI": matrix}, matrix)
    assert isinstance(metric, Mahalanobis)
    return metric.factor[:, : len(matrix)]


def matmul(left: Array, right: Array) -> Array:
    """Return ``left @ right``, summed in a fixed order. BLAS's rounding varies by machine."""
    left, right = (read_only(np.ascontiguousarray(each, np.float64)) for each in (left, right))
    result = np.zeros((len(left), right.shape[1]))
    for span in spans(len(left), 1 + _TASK_PRODUCTS // right.size):
        _add_product(left[span], right, result[span])
    return result


@kernel
def _add_product(left: Array, right: Array, result: Array) -> None:
    for row in range(len(left)):
        for term in range(len(right)):
            factor = left[row, term]
            for column in range(right.shape[1]):
                result[row, column] += factor * right[term, column]
