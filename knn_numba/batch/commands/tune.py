"""Choosing a table model's parameters. Each fold learns its own preparation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from knn_numba.batch.commands.fit import fit_training_set
from knn_numba.batch.encoding.weights import EQUAL_WEIGHTS, FeatureWeights
from knn_numba.batch.jobs.validation.folds import targets_of
from knn_numba.batch.jobs.validation.weighting import learn_table_weights
from knn_numba.batch.jobs.votes import within
from knn_numba.batch.model import ESTIMATORS
from knn_numba.batch.parsing.training_set import TrainingSet
from knn_numba.filters.conditions import Where
from knn_numba.model_selection.grid import Params, default_candidates
from knn_numba.model_selection.scores import Score, named_score
from knn_numba.model_selection.separation import NO_SEPARATION, Separation
from knn_numba.model_selection.splits import Split
from knn_numba.model_selection.sweep import fewest_training_rows, sweep
from knn_numba.neighbors.base import fitted_rows
from knn_numba.neighbors.fitted import FittedRows
from knn_numba.runtime.arrays import Array
from knn_numba.runtime.sparse_rows import SparseRows
from knn_numba.search.request import NO_ROW, Request


@dataclass(frozen=True)
class Tuning:
    """How each candidate did. Scores read as people expect, so an error is positive."""

    candidates: list[Params]
    scores: Array
    spreads: Array | None  # The standard deviation over the folds, if there were several.
    ranking: Array  # Positions among the candidates, from the best.
    score: Score

    @property
    def best(self) -> Params:
        return self.candidates[int(self.ranking[0])]

    @property
    def best_score(self) -> float:
        return float(self.scores[self.ranking[0]])


def tune(
    training: TrainingSet,
    grid: Params,
    splits: Sequence[Split] | None = None,
    *,
    scoring: str | None = None,
    scale: str | None = None,
    separation: Separation = NO_SEPARATION,
    column_weights: FeatureWeights | None = EQUAL_WEIGHTS,
    on_progress: Callable[[float], None] | None = None,
    **params: Any,
) -> Tuning:
    """Score the default grid, as ``grid`` amends it, for an estimator with ``params``.

    Without ``splits`` each row is left out in turn, under a preparation learned from them all.
    With None for ``column_weights``, each of the ``splits`` learns its own.
    """
    learned: dict[int, FeatureWeights] = {}  # By the fold's identity, since its metrics share them.

    def weights_for(split: Split | None) -> FeatureWeights:
        if column_weights is not None:
            return column_weights
        assert split is not None
        if id(split) not in learned:
            known, apart = training.take(split.train), separation.take(split.train)
            learned[id(split)] = learn_table_weights(known, scale, apart, params.get("n_jobs"))
        return learned[id(split)]

    def fit_fold(settings: Params, split: Split | None) -> tuple[FittedRows, Array | None]:
        known = training if split is None else training.take(split.train)
        model = fit_training_set(known, scale, weights_for(split), **settings)
        fitted, preparation = fitted_rows(model.estimator), model._preparation
        if preparation.reach is not None:
            fitted = _WithinReach(fitted, preparation.reach)
        return fitted, None if split is None else preparation.transform(training.take(split.test))

    estimator = ESTIMATORS[training.schema.task]().set_params(**params)
    n_rows = fewest_training_rows(len(training), splits)
    candidates = default_candidates(n_rows, estimator.metric, grid)
    targets = targets_of(training)
    results = sweep(
        estimator,
        candidates,
        targets,
        splits,
        scoring,
        fit_fold,
        on_progress,
        separation,
        training.row_weights,
    )
    score, means = named_score(scoring, targets), results["mean_test_score"]
    spreads = None if splits is None or len(splits) == 1 else results["std_test_score"]
    ranking = results["rank_test_score"].argsort(kind="stable")
    return Tuning(candidates, abs(means) if score.negated else means, spreads, ranking, score)


class _WithinReach(FittedRows):
    """Rows of text, on whose requests a sweep takes the votes that `take_votes` would.

    A query with no row in ``reach`` becomes a row of zeros, which the cosine puts at exactly 1 from
    every row. Shared ties then give it the overall shares.
    """

    def __init__(self, fitted: FittedRows, reach: float) -> None:
        vars(self).update(vars(fitted))
        self._reach = reach

    def request(
        self, queries: Array | None, k: int, n_threads: int, where: Where = None
    ) -> Request:
        request = within(super().request(queries, k, n_threads, where), self._reach)
        is_related = self.nearest(request._replace(k=1)).rows[:, 0] != NO_ROW
        if is_related.all():
            return request
        radii = np.where(is_related, self._reach, 1.0)
        return request._replace(queries=_zeroed(request.queries, is_related), radii=radii)


def _zeroed(rows: Any, is_kept: Array) -> Any:
    if not isinstance(rows, SparseRows):
        return rows * is_kept[:, None]
    values = rows.values * is_kept[rows.owners()]
    return SparseRows(rows.starts, rows.columns, values, rows.shape[1])
