"""Choosing among the methods of weighting, and dropping the columns that do not help.

The more a method can learn, the more noise it learns too, so the methods are compared on rows that
they did not see. Those rows are split off here, from the rows that the caller gave.
"""

from functools import partial

import numpy as np

from knn_numba.estimator.targets import Labels, Targets
from knn_numba.model_selection.separation import Separation
from knn_numba.model_selection.splits import Split
from knn_numba.model_selection.weighting.columns import ColumnWeights
from knn_numba.model_selection.weighting.loss import (
    Pairs,
    Sample,
    TargetVectors,
    pairs_across,
    pairs_within,
    soft_vote,
)
from knn_numba.model_selection.weighting.methods import Method, equal, group_variances, methods_for
from knn_numba.runtime.arrays import Array
from knn_numba.runtime.threads import parallel_map

_MIN_ROWS = 20  # With fewer rows nothing can be learned, and the weights stay equal.
# The weights are learned from a sample of at most _MAX_ROWS rows. A wide table's sample is cut
# further, to _MAX_CELLS values, but not below _ROWS_IF_WIDE rows.
_MAX_ROWS, _MAX_CELLS, _ROWS_IF_WIDE = 16_000, 1 << 22, 2_000
# Cross-validation of the methods skips its remaining folds once it has scored _ENOUGH_SCORED rows.
_FOLDS, _ENOUGH_SCORED = 5, 700
# Thresholds on the difference between two losses, in standard errors. `_pruned` uses the first,
# and `_best_method` explains the others.
_Z_TO_KEEP, _Z_TO_BEAT_SIMPLER, _Z_TO_BEAT_EQUAL, _Z_TO_STOP = 0.5, 1.0, 2.0, 3.0
_SHARPNESSES = 2.0 ** np.arange(8)
# Each trial of dropping some columns costs a search for the neighbours of _PRUNING_QUERIES rows.
_MAX_PRUNING_TRIALS, _PRUNING_QUERIES = 16, 2_000


def learn_weights(
    rows: Array,
    targets: Targets,
    groups: Array,
    separation: Separation,
    n_threads: int,
    *,
    mix: bool = True,
) -> ColumnWeights:
    """Weigh the columns of finite, dense ``rows`` for predicting ``targets`` by Euclidean distance.

    ``groups`` numbers each column's group from 0, with no gaps. A group's columns get one weight.
    """
    size = min(_MAX_ROWS, max(_ROWS_IF_WIDE, _MAX_CELLS // len(groups)))
    # The sample is shuffled, because ties in distance go to the earliest row, and tables are often
    # sorted.
    chosen = np.random.RandomState(0).permutation(len(rows))[:size]
    sample = Sample(rows, TargetVectors.of(targets), separation).take(chosen)
    # Scaling all the columns alike does not change the weights. Scaling by a power of two, until
    # every value is below 1, is exact and keeps the squares from overflowing.
    values = np.ascontiguousarray(sample.rows, np.float64)
    sample = sample._replace(rows=np.ldexp(values, -np.frexp(np.abs(values).max())[1]))
    n_folds = min(_FOLDS, sample.separation.most_folds(len(chosen)))
    if len(chosen) < _MIN_ROWS or n_folds < 2 or not groups.any():
        return equal(sample, groups, n_threads)
    strata = targets.codes[0, chosen] if isinstance(targets, Labels) else None
    folds = sample.separation.usable_folds(len(chosen), n_folds, strata, seed=0)
    method = _best_method(methods_for(sample, groups, mix), sample, groups, folds, n_threads)
    weights = method(sample, groups, n_threads)
    if method is equal:
        return weights
    return _pruned(weights, sample, groups, n_threads).shared_within(groups)


def _best_method(
    methods: list[Method], sample: Sample, groups: Array, folds: list[Split], n_threads: int
) -> Method:
    """Return the simplest method whose held-out loss is near the best one's.

    Near means within `_Z_TO_BEAT_SIMPLER` standard errors. Equal weights, which come first, are
    kept up to `_Z_TO_BEAT_EQUAL`, because any of their several rivals may lead by luck. No more
    folds are tried once the best method leads all the others by `_Z_TO_STOP`.
    """

    def held_out_losses(fold: Split, method: Method) -> Array:
        method = method if 2 * len(fold.train) >= _MIN_ROWS else equal
        rows = method(sample.take(fold.train), groups, n_threads).apply(sample.rows)
        return _losses(*pairs_across(rows, fold.test, fold.train, n_threads), sample.targets)

    losses = np.empty((len(methods), len(_SHARPNESSES), 0))
    z_scores = np.zeros(len(methods))
    for fold in reversed(folds):  # With times, the last folds have the most training rows.
        found = parallel_map(partial(held_out_losses, fold), methods, n_threads)
        losses = np.concatenate([losses, found], axis=2)
        at_best = list(map(_at_best_sharpness, losses))
        best = min(at_best, key=lambda each: each.sum())
        z_scores = np.array([_z_score(best, other) for other in at_best])
        if losses.shape[2] >= _ENOUGH_SCORED or np.sort(z_scores)[1] > _Z_TO_STOP:
            break
    simplest_near_best = methods[np.argmax(z_scores <= _Z_TO_BEAT_SIMPLER)]
    return equal if z_scores[0] <= _Z_TO_BEAT_EQUAL else simplest_near_best


def _pruned(weights: ColumnWeights, sample: Sample, groups: Array, n_threads: int) -> ColumnWeights:
    """Try dropping groups of columns, from the lowest weighted variance up.

    A group is kept if dropping it worsens the leave-one-out loss by more than `_Z_TO_KEEP` standard
    errors. The heaviest group is always kept.
    """
    # A constant group has no effect on the loss, so it is dropped without a trial.
    if not (variances := group_variances(sample, groups)).all():
        weights = weights.without(variances == 0)
    queries = np.arange(min(len(sample.rows), _PRUNING_QUERIES))

    def losses_of(candidate: ColumnWeights) -> Array:
        found = pairs_within(candidate.apply(sample.rows), queries, sample.separation, n_threads)
        return _at_best_sharpness(_losses(*found, sample.targets))

    weighted = np.bincount(groups, np.square(weights.weights) * sample.rows.var(axis=0))
    lightest_first, best = np.argsort(weighted, kind="stable")[:-1], losses_of(weights)
    n_trials = min(len(lightest_first), _MAX_PRUNING_TRIALS)
    for dropped in np.array_split(lightest_first, n_trials) if len(best) else ():
        losses = losses_of(candidate := weights.without(np.isin(groups, dropped)))
        if _z_score(best, losses) <= _Z_TO_KEEP:
            weights, best = candidate, min(best, losses, key=lambda each: each.sum())
    return weights


def _losses(pairs: Pairs, squares: Array, targets: TargetVectors) -> Array:
    """Return each query's loss at each sharpness, which plays the part of k."""
    return np.array([soft_vote(pairs, squares, targets, each).losses for each in _SHARPNESSES])


def _at_best_sharpness(losses: Array) -> Array:
    return np.asarray(losses[losses.sum(axis=1).argmin()])


def _z_score(losses: Array, others: Array) -> float:
    """Return by how many standard errors ``losses`` are below ``others``, paired by query."""
    differences = others - losses
    return float(differences.sum() / (np.sqrt(np.square(differences).sum()) + 1e-9))
