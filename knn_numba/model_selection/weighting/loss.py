"""The error of a soft vote among each query's neighbours, and its gradient.

A neighbour at squared distance s has a vote in proportion to ``exp(-sharpness * s / mean)``, where
the mean is of s over that query's neighbours. The *sharpness* is thus the inverse temperature of a
softmax, and a larger one acts as a smaller k.

The vote is smooth, as in neighbourhood components analysis. Dividing by the mean makes it reach
further where rows are sparse, as a vote among k neighbours does, and means that scaling all the
weights alike has no effect. The loss is the vote's squared error: for classes, Brier's score.
"""

from typing import Any, NamedTuple, Self

import numpy as np

from knn_numba.estimator.targets import Labels, Targets
from knn_numba.model_selection.separation import Separation
from knn_numba.neighbors.fitted import FittedRows, IndexParams
from knn_numba.runtime.arrays import Array
from knn_numba.runtime.jit import helper, kernel
from knn_numba.runtime.vector import lane_sum, load, store, zeros
from knn_numba.search.request import NO_ROW

LANES = 8  # The kernels take rows that are padded to a multiple of this width.

_NEIGHBORS = 48
_EUCLIDEAN = IndexParams("euclidean", 2, None, "auto", 30)


class TargetVectors(NamedTuple):
    """Each row's targets as a sparse vector of ``size`` numbers, with one entry for each output.

    Classes are one-hot encoded. A regression target has one position, which holds its standardised
    value.
    """

    indices: Array  # [row, output], int64.
    values: Array  # [row, output], float64.
    size: int

    @classmethod
    def of(cls, targets: Targets) -> Self:
        if isinstance(targets, Labels):
            ends = np.cumsum([0, *map(len, targets.classes)])
            indices = np.ascontiguousarray(targets.codes.T + ends[:-1], np.int64)
            return cls(indices, np.ones(indices.shape), int(ends[-1]))
        values = targets.reshape(len(targets), -1)
        # Scale each output by a power of two, so that its squares cannot overflow.
        values = np.ldexp(values, -np.frexp(np.abs(values).max(axis=0))[1])
        deviations = np.where(np.ptp(values, axis=0) > 0, values.std(axis=0), np.inf)
        indices = np.tile(np.arange(len(deviations), dtype=np.int64), (len(values), 1))
        return cls(indices, (values - values.mean(axis=0)) / deviations, len(deviations))


class Sample(NamedTuple):
    """Rows to learn from, as C-contiguous float64."""

    rows: Array
    targets: TargetVectors
    separation: Separation

    def take(self, chosen: Array) -> "Sample":
        indices, values, size = self.targets
        targets = TargetVectors(indices[chosen], values[chosen], size)
        return Sample(self.rows[chosen], targets, self.separation.take(chosen))


class Pairs(NamedTuple):
    """Row numbers in a sample: ``neighbors[i]`` are the rows that vote on row ``queries[i]``."""

    queries: Array
    neighbors: Array

    def take(self, chosen: Array) -> "Pairs":
        return Pairs(self.queries[chosen], self.neighbors[chosen])


def pairs_within(
    rows: Array, queries: Array, separation: Separation, n_threads: int
) -> tuple[Pairs, Array]:
    """Find some rows' neighbours among the others, and their squared distances.

    A query is left out if the separation allows it too few neighbours.
    """
    fitted = FittedRows(rows, _EUCLIDEAN, "cpu", n_threads)
    request = fitted.request(None, _neighbor_count(len(rows)), n_threads, separation.where())
    distances, neighbors = fitted.nearest(request.of_queries(queries))
    is_full = neighbors[:, -1] != NO_ROW
    return Pairs(queries[is_full], neighbors[is_full]), np.square(distances[is_full])


def pairs_across(rows: Array, queries: Array, among: Array, n_threads: int) -> tuple[Pairs, Array]:
    """Find some rows' neighbours ``among`` others, and their squared distances."""
    fitted = FittedRows(rows[among], _EUCLIDEAN, "cpu", n_threads)
    request = fitted.request(rows[queries], _neighbor_count(len(among)), n_threads)
    distances, neighbors = fitted.nearest(request)
    return Pairs(queries, among[neighbors]), np.square(distances)


def _neighbor_count(n_rows: int) -> int:
    return max(1, min(_NEIGHBORS, n_rows // 3))


@helper
def exp(x: Any) -> Any:
    """Approximate ``e ** x`` by ``(1 + x / 1024) ** 1024``, for a number or an array.

    Unlike the C library's ``exp``, this gives the same bits on every machine.
    """
    power = np.maximum(1 + x / 1024, 0.0)
    for _ in range(10):
        power = power * power
    return power


class SoftVote(NamedTuple):
    """Each query's loss, and the gradient of the losses' sum."""

    losses: Array
    grad_squares: Array  # With respect to each pair's squared distance.
    grad_log_sharpness: float


def soft_vote(pairs: Pairs, squares: Array, targets: TargetVectors, sharpness: float) -> SoftVote:
    """Score the votes of neighbours that lie at the squared distances ``squares``."""
    losses, grads = np.empty(len(squares)), np.empty(squares.shape)
    scratch = np.empty(squares.shape[1]), np.zeros(targets.size)
    grad_log_sharpness = _vote(pairs, squares, targets, sharpness, losses, grads, *scratch)
    return SoftVote(losses, grads, grad_log_sharpness)


@kernel
def _vote(
    pairs: Pairs,
    squares: Array,
    targets: TargetVectors,
    sharpness: float,
    losses: Array,
    grads: Array,
    shares: Array,
    error: Array,
) -> float:
    """Fill the two arrays of a `SoftVote`, and return its ``grad_log_sharpness``.

    ``shares`` and ``error`` are scratch space for one query: its neighbours' shares of the vote,
    and its predicted target vector minus the true one. ``error`` is all zeros before and after.
    """
    k, grad_log_sharpness = squares.shape[1], 0.0
    for i in range(len(squares)):
        query, least, mean, total = pairs.queries[i], np.inf, 0.0, 0.0
        for j in range(k):
            least, mean = min(least, squares[i, j]), mean + squares[i, j]
        inverse_mean = k / mean if mean > 1e-300 else 0.0
        for j in range(k):
            shares[j] = exp((least - squares[i, j]) * inverse_mean * sharpness)
        for j in range(k):
            total += shares[j]

        _add_target(targets, query, -1.0, error)
        for j in range(k):
            shares[j] /= total
            _add_target(targets, pairs.neighbors[i, j], shares[j], error)
        error_dot_vote = 0.0
        for j in range(k):
            grads[i, j] = _dot_target(targets, pairs.neighbors[i, j], error)
            error_dot_vote += shares[j] * grads[i, j]
        losses[i] = error_dot_vote - _dot_target(targets, query, error)

        # A squared distance changes its own neighbour's share directly, which is the first loop.
        # It also changes every share through the mean, which is the second.
        grad_scale = 0.0
        for j in range(k):
            grads[i, j] = 2 * sharpness * inverse_mean * shares[j] * (error_dot_vote - grads[i, j])
            grad_scale += grads[i, j] * squares[i, j]
        for j in range(k):
            grads[i, j] -= grad_scale * inverse_mean / k
            _clear_target(targets, pairs.neighbors[i, j], error)
        _clear_target(targets, query, error)
        grad_log_sharpness += grad_scale
    return grad_log_sharpness


@helper
def _add_target(targets: TargetVectors, row: int, factor: float, vector: Array) -> None:
    for output in range(targets.indices.shape[1]):
        vector[targets.indices[row, output]] += factor * targets.values[row, output]


@helper
def _dot_target(targets: TargetVectors, row: int, vector: Array) -> float:
    total = 0.0
    for output in range(targets.indices.shape[1]):
        total += vector[targets.indices[row, output]] * targets.values[row, output]
    return total


@helper
def _clear_target(targets: TargetVectors, row: int, vector: Array) -> None:
    for output in range(targets.indices.shape[1]):
        vector[targets.indices[row, output]] = 0.0


@kernel
def squared_distances(rows: Array, factors: Array, pairs: Pairs, squares: Array) -> None:
    """Fill ``squares`` with each pair's sum of ``factors * difference ** 2``, on padded rows."""
    for i in range(len(squares)):
        query = rows[pairs.queries[i]]
        for j in range(squares.shape[1]):
            neighbor, total = rows[pairs.neighbors[i, j]], zeros(np.float64, LANES)
            for column in range(0, len(factors), LANES):
                gap = load(query, column, total) - load(neighbor, column, total)
                total += load(factors, column, total) * gap * gap
            squares[i, j] = lane_sum(total)


@kernel
def add_gradients(
    rows: Array, pairs: Pairs, grad_squares: Array, grad_factors: Array, grad_rows: Array
) -> None:
    """Backpropagate ``grad_squares`` through `squared_distances`, to its factors and its rows.

    ``grad_rows`` covers as many leading columns as it is wide, which is a multiple of `LANES`. The
    caller must multiply each of its columns by twice that column's factor to get the gradient.
    """
    like = zeros(np.float64, LANES)
    for i in range(len(grad_squares)):
        query = pairs.queries[i]
        for j in range(grad_squares.shape[1]):
            row, grad = pairs.neighbors[i, j], grad_squares[i, j]
            for column in range(0, len(grad_factors), LANES):
                gap = load(rows[query], column, like) - load(rows[row], column, like)
                term = gap * grad
                store(grad_factors, column, load(grad_factors, column, like) + term * gap)
                if column < grad_rows.shape[1]:
                    store(grad_rows[query], column, load(grad_rows[query], column, like) + term)
                    store(grad_rows[row], column, load(grad_rows[row], column, like) - term)
