"""Mahalanobis distance, and the statistics that metrics learn from training rows.

LAPACK and BLAS round differently from one machine to the next, so the covariance and its
factor are computed here, in a fixed order.
"""

import math
from typing import NamedTuple

import numpy as np

from knn_numba.distances.metric import UNDERFLOW_ERROR, Metric, Space
from knn_numba.distances.summation import add
from knn_numba.runtime.arrays import Array
from knn_numba.runtime.jit import helper, kernel, vectorised_as
from knn_numba.runtime.threads import spans
from knn_numba.runtime.vector import Vector, lane, load, zeros

_STRIP = 32  # Coordinates computed at once.
_TASK_PRODUCTS = 2**24  # Between two chances for Ctrl-C.
_SINGULAR = 2.0**-44  # A pivot this far below its diagonal entry is rounding noise.


class _Factor(NamedTuple):
    # W, with VI = W @ W.T, padded with zero columns to whole strips.
    factor: Array
    # The absolute row sums of W.
    sizes: Array


@helper
def _add_column(total: Vector, value: float, factor: Array, column: int, start: int) -> Vector:
    return total + value * load(factor, (column, start), total)


def _squared_length_in_strips(factor: Array, query: Array, row: Array) -> float:
    total = 0.0
    for start in range(0, factor.shape[1], _STRIP):
        strip = zeros(np.float64, _STRIP)
        for column in range(len(query)):
            strip = _add_column(strip, query[column] - row[column], factor, column, start)
        for position in range(min(_STRIP, len(row) - start)):
            total += lane(strip, position) * lane(strip, position)
    return total


@vectorised_as(_squared_length_in_strips)
def _squared_length(factor: Array, query: Array, row: Array) -> float:
    total = 0.0
    for axis in range(len(row)):
        along = 0.0
        for column in range(len(row)):
            along = add(along, (query[column] - row[column]) * factor[column, axis])
        total = add(total, along * along)
    return total


def _project_in_strips(factor: Array, row: Array, out: Array) -> None:
    for start in range(0, factor.shape[1], _STRIP):
        strip = zeros(np.float64, _STRIP)
        for column in range(len(row)):
            strip = _add_column(strip, row[column], factor, column, start)
        for position in range(min(_STRIP, len(row) - start)):
            out[start + position] = lane(strip, position)


@vectorised_as(_project_in_strips)
def _project(factor: Array, row: Array, out: Array) -> None:
    for axis in range(len(row)):
        along = 0.0
        for column in range(len(row)):
            along = add(along, row[column] * factor[column, axis])
        out[axis] = along


class Mahalanobis(_Factor, Metric):
    """The length of ``(q - x) @ W``, with both of its sums taken from first term to last."""

    name = "mahalanobis"
    space = Space.EUCLIDEAN

    @property
    def obeys_triangle_inequality(self) -> bool:
        return True

    def cost(self, n_features: int) -> float:
        return float(self.factor.size)

    def distance(self, query: Array, row: Array) -> float:
        total = _squared_length(self.factor, query, row)
        return math.sqrt(total) if total == total else math.inf

    def embed(self, row: Array, out: Array) -> float:
        _project(self.factor, row, out)
        size = 0.0
        for column in range(len(row)):
            size += abs(np.float64(row[column])) * self.sizes[column]
        # Half covers the rounding of this product, half this row's share in `distance`.
        return (len(row) + 2) * 2.0**-51 * size + UNDERFLOW_ERROR


@kernel
def _add_products(centred: Array, totals: Array) -> None:
    """Add each row's outer product to the lower triangle of ``totals``, in row order."""
    for i in range(centred.shape[1]):
        for row in range(len(centred)):
            for j in range(i + 1):
                totals[i, j] += centred[row, i] * centred[row, j]


@kernel
def _add_powers(rows: Array, mean: Array, sums: Array, squares: Array) -> None:
    """Add each column's deviations from ``mean``, and their squares, in row order."""
    for row in range(len(rows)):
        for column in range(rows.shape[1]):
            deviation = rows[row, column] - mean[column]
            sums[column] += deviation
            squares[column] += deviation * deviation


def _moments(rows: Array, about: Array) -> tuple[Array, Array]:
    if len(rows) < 2:
        raise ValueError("Learning a variance takes at least 2 rows, got 1 sample.")
    sums, squares = np.zeros((2, rows.shape[1]))
    for span in spans(len(rows), max(1, _TASK_PRODUCTS // rows.shape[1])):
        _add_powers(rows[span], about, sums, squares)
    return sums, squares


def _mean(rows: Array) -> Array:
    first = rows[0].astype(np.float64)  # About a row, a constant column's mean is exact.
    return first + _moments(rows, first)[0] / len(rows)  # type: ignore[no-any-return]


def variance(rows: Array) -> Array:
    """Return each column's sample variance."""
    return _moments(rows, _mean(rows))[1] / (len(rows) - 1)


def covariance(rows: Array) -> Array:
    """Return the sample covariance of the columns."""
    mean, n_features = _mean(rows), rows.shape[1]
    totals = np.zeros((n_features, n_features))
    for span in spans(len(rows), max(1, min(256, _TASK_PRODUCTS // totals.size))):
        _add_products(rows[span] - mean, totals)
    return (totals + np.tril(totals, -1).T) / (len(rows) - 1)


def _cholesky(matrix: Array, label: str, noise: float) -> Array:
    """Return the lower triangular L with ``L @ L.T == matrix``, by elementwise operations."""
    rest, lower = matrix.copy(), np.zeros_like(matrix)
    for j in range(len(matrix)):
        if not rest[j, j] > noise * abs(matrix[j, j]):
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


def from_matrix(matrix: Array, label: str, *, inverted: bool, n_summed: int = 0) -> Mahalanobis:
    """Build the metric from a covariance matrix, or from its inverse. Errors call it ``label``.

    ``n_summed`` rows went into the matrix, and each may have added a rounding error.
    """
    if not np.isfinite(matrix).all():
        raise ValueError(f"Mahalanobis distance needs {label}, which overflows. Scale X down.")
    scales = np.sqrt(np.abs(np.diag(matrix)))
    if np.any(np.abs(matrix - matrix.T) > 1e-4 * np.outer(scales, scales)):
        raise ValueError(f"Mahalanobis distance needs a symmetric matrix, but {label} is not.")
    lower = _cholesky(0.5 * (matrix + matrix.T), label, _SINGULAR + n_summed * 2.0**-52)
    square = lower if inverted else _inverse_of_lower(lower).T
    factor = np.zeros((len(square), len(square) + -len(square) % _STRIP))
    factor[:, : len(square)] = square
    return Mahalanobis(factor, np.abs(square).sum(axis=1))
