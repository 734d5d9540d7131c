"""Tuned kNN and the baselines on the same folds. No model sees a fold's held-out rows early."""

import math
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from statistics import mean, median_low, pstdev
from typing import Any, NamedTuple

import numpy as np

from knn_numba import baselines
from knn_numba.batch.commands.fit import fit_training_set
from knn_numba.batch.commands.tune import tune
from knn_numba.batch.encoding.preparation import Preparation
from knn_numba.batch.encoding.weights import EQUAL_WEIGHTS
from knn_numba.batch.jobs.validation.folds import targets_of
from knn_numba.batch.jobs.validation.weighting import learn_table_weights
from knn_numba.batch.parsing.training_set import TrainingSet
from knn_numba.estimator.targets import Labels, Targets
from knn_numba.model_selection.grid import Params
from knn_numba.model_selection.scores import (
    Score,
    check_defined,
    named_score,
    take,
    truth_of,
)
from knn_numba.model_selection.separation import NO_SEPARATION, Separation
from knn_numba.model_selection.splits import Split
from knn_numba.runtime.arrays import Array
from knn_numba.runtime.extras import require

KNN, WEIGHTED_KNN = "tuned kNN", "learned-weight kNN"

_MAX_ITER = 1_000


class _Fitted(NamedTuple):
    preparation: Preparation
    estimator: Any
    chosen: Params | None = None


@dataclass
class Result:
    """How one model did, fold by fold. Scores read as people expect, so an error is positive."""

    name: str
    scores: list[float] = field(default_factory=list)
    fit_seconds: list[float] = field(default_factory=list)
    score_seconds: list[float] = field(default_factory=list)
    chosen: list[Params] = field(default_factory=list)  # What tuning picked, if there was any.
    warnings: list[str] = field(default_factory=list)

    @property
    def is_knn(self) -> bool:
        return self.name in (KNN, WEIGHTED_KNN)

    @property
    def mean(self) -> float:
        return mean(self.scores)

    @property
    def spread(self) -> float:
        return pstdev(self.scores)

    @property
    def seconds(self) -> tuple[float, float]:
        """The time to fit and to score a fold. Medians leave out the first fold's compiling."""
        return median_low(self.fit_seconds), median_low(self.score_seconds)


class Comparison(NamedTuple):
    results: list[Result]  # From the best.
    score: Score

    @property
    def knn(self) -> Result:
        """The best kNN."""
        return next(result for result in self.results if result.is_knn)

    @property
    def rival(self) -> Result:
        """The best of the baselines."""
        return next(result for result in self.results if not result.is_knn)


def compare(
    training: TrainingSet,
    grid: Params,
    splits: Sequence[Split],
    *,
    scoring: str | None = None,
    scale: str | None = None,
    separation: Separation = NO_SEPARATION,
    learn_weights: bool = False,
    seed: int = 0,
    on_progress: Callable[[float], None] | None = None,
    **params: Any,
) -> Comparison:
    """Cross-validate every model. ``grid``, ``scale`` and ``params`` are kNN's, as in `tune`.

    With ``learn_weights`` kNN runs a second time, on column weights that each fold learns.
    """
    if any(column.kind == "text" for column in training.columns):
        raise ValueError("The baselines cannot take --text columns. Judge kNN alone with tune.")
    targets = targets_of(training)
    score = named_score(scoring, targets)
    _check_folds(score, targets, splits, separation)

    def fit_knn(learns: bool, fold: TrainingSet, apart: Separation) -> _Fitted:
        n_jobs = params.get("n_jobs")
        weights = learn_table_weights(fold, scale, apart, n_jobs) if learns else EQUAL_WEIGHTS
        chosen = tune(
            fold,
            grid,
            scoring=scoring,
            scale=scale,
            separation=apart,
            column_weights=weights,
            **params,
        ).best
        model = fit_training_set(fold, scale, weights, **params, **chosen)
        return _Fitted(model._preparation, model.estimator, chosen)

    fitters = {KNN: partial(fit_knn, False)}
    if learn_weights:
        fitters[WEIGHTED_KNN] = partial(fit_knn, True)
    for name, make in _baselines(training.schema.task, seed, params.get("n_jobs")).items():
        fitters[name] = partial(_fit_baseline, make)
    results = [Result(name) for name in fitters]
    for number, split in enumerate(splits):
        known, held_out = training.take(split.train), training.take(split.test)
        apart = separation.take(split.train)
        for done, result in enumerate(results, number * len(results)):
            if on_progress:
                on_progress(done / (len(splits) * len(results)))
            fit = partial(fitters[result.name], known, apart)
            _score_fold(result, fit, held_out, take(targets, split.test), score)
    results.sort(key=lambda result: result.mean, reverse=not score.negated)
    return Comparison(results, score)


def _baselines(task: str, seed: int, n_jobs: int | None) -> dict[str, Callable[[], Any]]:
    tree: Params = {"random_state": seed}
    forest: Params = tree | {"n_jobs": n_jobs}
    if task == "regress":
        return {
            "linear regression": baselines.LinearRegression,
            "decision tree": partial(baselines.DecisionTreeRegressor, **tree),
            "random forest": partial(baselines.RandomForestRegressor, **forest),
        }
    require("scipy.optimize", "baselines")  # Now, and not after the first search.
    return {
        "logistic regression": partial(baselines.LogisticRegression, max_iter=_MAX_ITER),
        "decision tree": partial(baselines.DecisionTreeClassifier, **tree),
        "random forest": partial(baselines.RandomForestClassifier, **forest),
    }


def _fit_baseline(make: Callable[[], Any], fold: TrainingSet, _: Separation) -> _Fitted:
    try:
        preparation = Preparation.learn(fold, "standard")
    except ValueError as error:
        error.add_note("The baselines always get standardised columns; --scale is for kNN alone.")
        raise
    return _Fitted(preparation, make().fit(preparation.transform(fold), fold.targets))


def _check_folds(
    score: Score, targets: Targets, splits: Sequence[Split], separation: Separation
) -> None:
    """Refuse, before any fit, folds on which one would fail."""
    for number, split in enumerate(splits, 1):
        known = take(targets, split.train)
        if isinstance(known, Labels) and np.ptp(known.codes) == 0:
            only = known.classes[0].tolist()[known.codes[0, 0]]
            raise ValueError(
                f"Comparing needs two classes of two rows or more, but the training rows of fold "
                f"{number} hold only {only!r}."
            )
        if len(split.train) < 2:
            raise ValueError(f"Choosing k needs two rows or more, but fold {number} leaves one.")
        if not separation.take(split.train).has_neighbors(len(split.train)).any():
            raise ValueError(
                f"Choosing k needs two groups or times, but fold {number} learns from only one. "
                "Use more folds for groups, or fewer for times."
            )
        check_defined(score, take(targets, split.test), f"the test rows of fold {number}")


def _score_fold(
    result: Result,
    fit: Callable[[], _Fitted],
    held_out: TrainingSet,
    truth: Targets,
    score: Score,
) -> None:
    """Add one fold to ``result``."""
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        began = time.perf_counter()
        preparation, estimator, chosen = fit()
        fitted = time.perf_counter()
        predicted = _predict(estimator, preparation.transform(held_out), truth, score)
    result.score_seconds.append(time.perf_counter() - fitted)
    result.fit_seconds.append(fitted - began)
    with np.errstate(all="ignore"):
        value = float(score.measure(truth_of(truth), predicted))
    if not math.isfinite(value):
        raise ValueError(
            f"The {result.name}'s {score.title} is too large for float64. "
            "Look for outliers in the table, or rescale the target."
        )
    result.scores.append(abs(value) if score.negated else value)
    result.chosen += [chosen] if chosen else []
    result.warnings += [str(warning.message) for warning in caught]


def _predict(estimator: Any, rows: Array, truth: Targets, score: Score) -> Array:
    """Predict in the form that ``score`` takes, over all classes: a fold may have missed some."""
    if not isinstance(truth, Labels):
        return np.asarray(estimator.predict(rows))
    (classes,) = truth.classes
    if not score.of_shares:
        return np.asarray(np.searchsorted(classes, estimator.predict(rows)[None]))
    shares = np.zeros((len(rows), len(classes)))
    shares[:, np.searchsorted(classes, estimator.classes_)] = estimator.predict_proba(rows)
    return shares
