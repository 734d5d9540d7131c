"""Gradient descent on the soft vote's leave-one-out loss, from equal weights.

It minimises the logarithm of the loss, plus an L2 penalty that pulls towards the starting point and
weakens as the number of rows grows. ``docs/column-weights.md`` names the tables that the constants
were tuned on.
"""

from typing import NamedTuple

import numpy as np

from knn_numba.distances.moments import covariance
from knn_numba.model_selection.weighting.columns import ColumnWeights, matmul, triangular_factor
from knn_numba.model_selection.weighting.loss import (
    LANES,
    Pairs,
    Sample,
    add_gradients,
    exp,
    pairs_within,
    soft_vote,
    squared_distances,
)
from knn_numba.runtime.arrays import Array
from knn_numba.runtime.threads import checkpoint

# The descent alternates a search for neighbours under the current weights with a few steps, each on
# one batch of queries, during which those neighbours stay fixed.
_SEARCHES, _STEPS_PER_SEARCH, _BATCH = 12, 5, 512
# The learning rates and L2 penalties, for the log weights and for the cross terms.
_WEIGHT_RATE, _CROSS_RATE = 0.15, 0.03
_WEIGHT_PENALTY, _CROSS_PENALTY = 1.0, 20.0
_FIRST_SHARPNESS = 4.0
_RIDGE = 0.01  # Whitening adds this fraction of each column's variance to the diagonal.
_BETA1, _BETA2 = 0.7, 0.9  # Adam's decay rates. They are low because there are few steps.


class Point(NamedTuple):
    """A value for each variable that the descent optimises, or the gradient at such a point."""

    log_weights: Array  # One for each group.
    log_sharpness: Array  # A scalar, as an array of shape ().
    cross: Array  # The cross terms: how much of each whitened column is added to each mixed one.


class Objective:
    """The loss on a sample whose columns are in ``groups``, as a function of a `Point`.

    Before it is weighted, each ``mixed`` column has a linear combination of all the mixed columns
    added to it. The combination is of whitened columns, so that the descent finds the small
    difference between two correlated columns as easily as it finds their sum.
    """

    def __init__(self, sample: Sample, groups: Array, mixed: Array) -> None:
        self.sample, self.groups, self.mixed = sample, groups, mixed
        n_mixed, width = len(mixed), len(groups)
        self.start = Point(np.zeros(groups.max() + 1), np.zeros(()), np.zeros((n_mixed, n_mixed)))
        # For the kernels, the rows are padded and their mixed columns come first.
        self._order = np.r_[mixed, np.setdiff1d(np.arange(width), mixed)]
        self._rows = np.zeros((len(sample.rows), _padded(width)))
        self._rows[:, :width] = sample.rows[:, self._order]
        if n_mixed:
            self._centred = sample.rows[:, mixed] - sample.rows[:, mixed].mean(axis=0)
            self._centred = np.ascontiguousarray(self._centred)
            covariances = covariance(self._centred)
            self._deviations = np.sqrt(np.diag(covariances))
            ridge = _RIDGE * np.diag(np.diag(covariances))
            self._whitening = triangular_factor(covariances + ridge, inverted=True)

    def weights_at(self, point: Point) -> ColumnWeights:
        weights = exp(point.log_weights)[self.groups]
        matrix = self._linear_map(point) * weights[self.mixed] if len(self.mixed) else point.cross
        return ColumnWeights.of_map(weights, self.mixed, matrix)

    def loss_at(self, point: Point, pairs: Pairs) -> tuple[float, Point]:
        """Return the sum of the queries' losses, and its gradient."""
        rows, n_mixed, groups = self._rows, len(self.mixed), self.groups[self._order]
        if n_mixed:
            rows[:, :n_mixed] = matmul(self._centred, self._linear_map(point))
        factors, grad_factors = np.zeros((2, rows.shape[1]))
        factors[: len(groups)] = np.square(exp(point.log_weights))[groups]
        squared_distances(rows, factors, pairs, squares := np.empty(pairs.neighbors.shape))
        sharpness = float(_FIRST_SHARPNESS * exp(point.log_sharpness))
        vote = soft_vote(pairs, squares, self.sample.targets, sharpness)

        grad_rows = np.zeros((len(rows), _padded(n_mixed)))
        add_gradients(rows, pairs, vote.grad_squares, grad_factors, grad_rows)
        grad_log_weights = np.bincount(groups, (2 * factors * grad_factors)[: len(groups)])
        grad_cross = point.cross
        if n_mixed:
            grad_matrix = matmul(self._centred.T, grad_rows)[:, :n_mixed] * 2 * factors[:n_mixed]
            grad_cross = matmul(self._whitening.T, grad_matrix) * self._deviations
        gradient = Point(grad_log_weights, np.array(vote.grad_log_sharpness), grad_cross)
        return float(vote.losses.sum()), gradient

    def _linear_map(self, point: Point) -> Array:
        added = matmul(self._whitening, point.cross) * self._deviations
        return np.asarray(np.eye(len(added)) + added)


def _padded(width: int) -> int:
    return width + -width % LANES


class _Adam:
    """The Adam optimiser of Kingma and Ba, for one of the arrays in a `Point`.

    With ``shared_scale``, all the entries are divided by the same root mean square gradient. An
    entry whose gradient is only noise then stays small, where plain Adam would scale its steps up.
    """

    def __init__(self, rate: float, penalty: float, *, shared_scale: bool = False) -> None:
        self._rate, self._penalty, self._shared_scale = rate, penalty, shared_scale
        self._mean = self._square = np.zeros(())
        self._mean_norm = self._square_norm = 0.0  # The sums of the two moving averages' weights.

    def step(self, values: Array, grad: Array, decay: float) -> Array:
        grad = grad + self._penalty * values
        squares = np.square(grad).mean() if self._shared_scale and grad.size else np.square(grad)
        self._mean = _BETA1 * self._mean + grad
        self._mean_norm = _BETA1 * self._mean_norm + 1
        self._square = _BETA2 * self._square + squares
        self._square_norm = _BETA2 * self._square_norm + 1
        size = np.sqrt(self._square / self._square_norm) + 1e-9
        return np.asarray(values - decay * self._rate * self._mean / self._mean_norm / size)


def descend(sample: Sample, groups: Array, mixed: Array, n_threads: int) -> ColumnWeights:
    """Learn a weight for each group of columns, and a linear map of any ``mixed`` ones."""
    objective, n_rows = Objective(sample, groups, mixed), len(sample.rows)
    point, shuffler, mean_loss = objective.start, np.random.RandomState(0), 0.0
    optimisers = (
        _Adam(_WEIGHT_RATE, _WEIGHT_PENALTY / n_rows),
        _Adam(_WEIGHT_RATE, 0.0),
        _Adam(_CROSS_RATE, _CROSS_PENALTY / n_rows, shared_scale=True),
    )
    for search in range(_SEARCHES):
        checkpoint()
        queries = shuffler.permutation(n_rows)[: _STEPS_PER_SEARCH * _BATCH]
        rows = objective.weights_at(point).apply(sample.rows)
        pairs, _ = pairs_within(rows, queries, sample.separation, n_threads)
        if not (count := len(pairs.queries)):
            continue
        for step in range(_STEPS_PER_SEARCH):
            batch = pairs.take((step * _BATCH + np.arange(min(_BATCH, count))) % count)
            loss, gradient = objective.loss_at(point, batch)
            mean_loss = _BETA1 * (mean_loss or loss) + (1 - _BETA1) * loss
            # The learning rate is constant for the first half, and then falls linearly to 0.
            decay = min(1, 2 - 2 * (search + step / _STEPS_PER_SEARCH) / _SEARCHES)
            # Dividing by the loss gives the gradient of its logarithm.
            grads = [part / (mean_loss + 1e-9) for part in gradient]
            parts = zip(optimisers, point, grads, strict=True)
            point = Point(*(adam.step(values, grad, decay) for adam, values, grad in parts))
    return objective.weights_at(point)
