"""The ways of weighting columns, from the one that can learn least to the one that can learn most.

Each takes a sample, the group of each column, and a number of threads.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from knn_numba.distances.moments import covariance
from knn_numba.model_selection.weighting.columns import ColumnWeights, matmul, triangular_factor
from knn_numba.model_selection.weighting.descent import descend
from knn_numba.model_selection.weighting.loss import Sample
from knn_numba.runtime.arrays import Array

Method: TypeAlias = Callable[[Sample, Array, int], ColumnWeights]

# The cost of mixing columns goes with the square of their number.
_MAX_TREND_COLUMNS, _MAX_MAP_COLUMNS, _MAX_TREND_TARGETS = 256, 64, 64
_RIDGE = 0.02  # A column's ridge penalty is this fraction of its group's variance.


def methods_for(sample: Sample, groups: Array, mix: bool) -> list[Method]:
    """List the methods that suit a sample."""
    methods: list[Method] = [equal, weighted]
    if mix and len(groups) <= _MAX_TREND_COLUMNS and sample.targets.size <= _MAX_TREND_TARGETS:
        methods.append(with_trend)
    if mix and 2 <= len(_ungrouped_columns(sample, groups)) <= _MAX_MAP_COLUMNS:
        methods.append(with_map)
    return methods


def equal(sample: Sample, groups: Array, n_threads: int) -> ColumnWeights:
    """Learn nothing."""
    return ColumnWeights(np.ones(len(groups)))


def weighted(sample: Sample, groups: Array, n_threads: int) -> ColumnWeights:
    """Learn one weight for each group."""
    return descend(sample, groups, np.empty(0, np.int64), n_threads)


def with_trend(sample: Sample, groups: Array, n_threads: int) -> ColumnWeights:
    """Add a ridge regression's prediction of the target, the *trend*, as one more group to weigh.

    The trend adds up the evidence of many weak columns, and acts as a target encoding of every
    category. It is linear in the columns, so it can be folded into their linear map, and the result
    needs no extra columns.
    """
    variances = group_variances(sample, groups)
    if not len(mixed := np.flatnonzero(variances)):
        return equal(sample, groups, n_threads)
    coefficients, trends = _ridge(sample, mixed, _RIDGE * variances[mixed])
    # The trend starts with as much variance as all the other columns together.
    trend_scale = np.sqrt(sample.rows.var(axis=0).sum() / (trends.var(axis=0).sum() + 1e-9))
    wider = sample._replace(rows=np.hstack([sample.rows, trend_scale * trends]))
    wider_groups = np.r_[groups, np.full(trends.shape[1], groups.max() + 1)]
    weights = weighted(wider, wider_groups, n_threads).weights
    matrix = np.hstack([np.diag(weights[mixed]), weights[-1] * trend_scale * coefficients])
    return ColumnWeights.of_map(weights[: len(groups)], mixed, matrix)


def with_map(sample: Sample, groups: Array, n_threads: int) -> ColumnWeights:
    """Also learn a full linear map of the columns that are groups by themselves."""
    return descend(sample, groups, _ungrouped_columns(sample, groups), n_threads)


def _ridge(sample: Sample, columns: Array, penalties: Array) -> tuple[Array, Array]:
    """Return a ridge regression's coefficients, and its leave-one-out prediction for each row."""
    (indices, values, size), n_rows = sample.targets, len(sample.rows)
    targets = np.zeros((n_rows, size))
    np.put_along_axis(targets, indices, values, axis=1)
    rows = np.ascontiguousarray(sample.rows[:, columns])
    rows, targets = rows - rows.mean(axis=0), targets - targets.mean(axis=0)
    penalised = covariance(rows) + np.diag(penalties)
    whitening = triangular_factor(penalised, inverted=True) / np.sqrt(n_rows - 1)
    whitened = matmul(rows, whitening)
    slopes = matmul(whitened.T, targets)
    leverages = np.square(whitened).sum(axis=1, keepdims=True)
    trends = (matmul(whitened, slopes) - leverages * targets) / (1 - leverages)
    return matmul(whitening, slopes), trends


def group_variances(sample: Sample, groups: Array) -> Array:
    """Return for each column its group's total variance, or 0 if that is only rounding error."""
    variances = np.bincount(groups, (sample.rows - sample.rows[0]).var(axis=0))[groups]
    return np.where(variances > max(1e-20 * variances.max(), 1e-200), variances, 0)


def _ungrouped_columns(sample: Sample, groups: Array) -> Array:
    """Return the positions of the columns that vary, and are groups by themselves."""
    return np.flatnonzero(group_variances(sample, groups) * (np.bincount(groups)[groups] == 1))
