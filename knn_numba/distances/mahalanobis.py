"""Mahalanobis distance. Its matrix is factored here, since LAPACK's rounding varies by machine."""

import math
from typing import NamedTuple

import numpy as np

from knn_numba.distances.metric import UNDERFLOW_ERROR, Metric, Parameters, Space, numbers
from knn_numba.distances.moments import covariance
from knn_numba.distances.summation import add
from knn_numba.runtime.arrays import Array
from knn_numba.runtime.jit import as_float64, subroutine, vectorised_as
from knn_numba.runtime.vector import lane, load, zeros

_STRIP = 32  # One vector holds this many coordinates of ``row @ W``.
# With both the differences and W scaled by this factor, a finite distance has a finite square.
_SHRINK = 2.0**-300
# A Cholesky pivot below this fraction of its diagonal entry is only rounding error.
_SINGULAR_PIVOT = 2.0**-44


class _Factor(NamedTuple):
    factor: Array  # W, with VI = W @ W.T, padded with zero columns to whole strips.
    row_sums: Array  # The absolute row sums of W.


def _squared_length_in_strips(factor: Array, query: Array, row: Array) -> float:
    total = 0.0
    for start in range(0, factor.shape[1], _STRIP):
        strip = zeros(np.float64, _STRIP)
        for column in range(len(query)):
            gap = query[column] - as_float64(row, column)
            strip += gap * load(factor, (column, start), strip)
        for position in range(min(_STRIP, len(row) - start)):
            total += lane(strip, position) * lane(strip, position)
    return total


@subroutine
def _scaled_squared_length(factor: Array, query: Array, row: Array, scale: float) -> float:
    total = 0.0
    for axis in range(len(row)):
        coordinate = 0.0
        for column in range(len(row)):
            gap = (query[column] - as_float64(row, column)) * scale
            coordinate = add(coordinate, gap * (factor[column, axis] * scale))
        total = add(total, coordinate * coordinate)
    return total


@vectorised_as(_squared_length_in_strips)
def _squared_length(factor: Array, query: Array, row: Array) -> float:
    return _scaled_squared_length(factor, query, row, 1.0)


def _project_in_strips(factor: Array, row: Array, out: Array) -> None:
    for start in range(0, factor.shape[1], _STRIP):
        strip = zeros(np.float64, _STRIP)
        for column in range(len(row)):
            strip += as_float64(row, column) * load(factor, (column, start), strip)
        for position in range(min(_STRIP, len(row) - start)):
            out[start + position] = lane(strip, position)


@vectorised_as(_project_in_strips)
def _project(factor: Array, row: Array, out: Array) -> None:
    for axis in range(len(row)):
        coordinate = 0.0
        for column in range(len(row)):
            coordinate = add(coordinate, as_float64(row, column) * factor[column, axis])
        out[axis] = coordinate


class Mahalanobis(_Factor, Metric):
    """The length of ``(q - x) @ W``, with both of its sums taken from first term to last."""

    name = "mahalanobis"
    parameters = ("V", "VI")
    learns = "covariance matrix"
    space = Space.EUCLIDEAN
    obeys_triangle_inequality = True
    is_symmetric = True  # Negating each difference negates each coordinate exactly.

    @classmethod
    def build(cls, given: Parameters, rows: Array) -> Metric:
        if len(given) > 1:
            raise ValueError("Give mahalanobis either V or VI, not both.")
        for key in given:
            matrix = numbers(given, key, (rows.shape[1], rows.shape[1]))
            return _from_matrix(matrix, key, inverted=key == "VI")
        label = "the covariance of X"
        return _from_matrix(covariance(rows), label, inverted=False, n_summed=len(rows))

    def cost(self, n_features: int) -> float:
        return float(self.factor.size)

    def distance(self, query: Array, row: Array) -> float:
        total = _squared_length(self.factor, query, row)
        if total < math.inf:
            return math.sqrt(total)
        total = _scaled_squared_length(self.factor, query, row, _SHRINK)
        return math.sqrt(total) / (_SHRINK * _SHRINK) if total < math.inf else math.inf

    def embed(self, row: Array, out: Array) -> float:
        _project(self.factor, row, out)
        size = 0.0
        for column in range(len(row)):
            size += abs(as_float64(row, column)) * self.row_sums[column]
        # Half of this bound covers the rounding of ``row @ W``. The other half covers this row's
        # share of the rounding in `distance`.
        return (len(row) + 2) * 2.0**-51 * size + UNDERFLOW_ERROR


def _cholesky(matrix: Array, label: str, tolerance: float) -> Array:
    """Return the lower triangular L with ``L @ L.T == matrix``, by elementwise operations."""
    rest, lower = matrix.copy(), np.zeros_like(matrix)
    for j in range(len(matrix)):
        if not rest[j, j] > tolerance * abs(matrix[j, j]):
            raise ValueError(
                f"Mahalanobis distance needs a positive definite matrix, but {label} is singular "
                f"or indefinite at column {j}. Drop any that is constant or follows from others."
            )
        lower[j:, j] = rest[j:, j] / math.sqrt(rest[j, j])
        rest[j:, j:] -= np.outer(lower[j:, j], lower[j:, j])
    return lower


def _inverse_of_lower(lower: Array) -> Array:
    inverse = np.eye(len(lower))
    for j in range(len(lower)):
        inverse[j] /= lower[j, j]
        inverse[j + 1 :, : j + 1] -= np.outer(lower[j + 1 :, j], inverse[j, : j + 1])
    return inverse


def _from_matrix(matrix: Array, label: str, *, inverted: bool, n_summed: int = 0) -> Mahalanobis:
    """Build the metric from a covariance matrix, or from its inverse.

    ``label`` names the matrix in error messages. ``n_summed`` rows went into the matrix, and each
    may have added a rounding error.
    """
    if not np.isfinite(matrix).all():
        raise ValueError(f"Mahalanobis distance needs {label}, which overflows. Scale X down.")
    scales = np.sqrt(np.abs(np.diag(matrix)))
    if np.any(np.abs(matrix - matrix.T) > 1e-4 * np.outer(scales, scales)):
        raise ValueError(f"Mahalanobis distance needs a symmetric matrix, but {label} is not.")
    # Halving first would lose a subnormal's last bit, and adding first could overflow.
    symmetric = np.where(matrix == matrix.T, matrix, 0.5 * matrix + 0.5 * matrix.T)
    lower = _cholesky(symmetric, label, _SINGULAR_PIVOT + n_summed * 2.0**-52)
    square = lower if inverted else _inverse_of_lower(lower).T
    factor = np.zeros((len(square), len(square) + -len(square) % _STRIP))
    factor[:, : len(square)] = square
    return Mahalanobis(factor, np.abs(square).sum(axis=1))
