"""The baselines beside scikit-learn's: the forests' speed, and every model's answers."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from asv_benchmarks import datasets
from asv_benchmarks.jobs.tools import Table, for_task, forest, halves
from asv_benchmarks.side_by_side.race import US, Case, Probe, Reading
from asv_benchmarks.workloads import friedman

_N_ROWS, _LATE_MINUTES = 100_000, 15
_TASKS = ("Classifier", "Regressor")
_LEAST_LEAD = -0.005  # A score may fall short of scikit-learn's by this much.


def _scaled(X: np.ndarray) -> np.ndarray:
    from sklearn.preprocessing import scale

    return scale(X)


def _flights(task: str) -> Table:
    """Flights, with the arrival delay in minutes or whether it was late."""
    table = np.random.default_rng(0).permutation(datasets.flights_and_delays())[:_N_ROWS]
    return for_task((_scaled(table[:, :-1]).astype(np.float32), table[:, -1]), task, _LATE_MINUTES)


_LARGE: dict[str, Callable[[str], Table]] = {
    "flights": _flights,
    "generated": lambda task: for_task(friedman(_N_ROWS), task),
}


def _load(name: str, task: str) -> Table:
    from sklearn import datasets as samples

    return (
        _LARGE[name](task) if name in _LARGE else getattr(samples, f"load_{name}")(return_X_y=True)
    )


def _both(name: str, **params: Any) -> list[Any]:
    """Make our estimator of this name, and scikit-learn's."""
    from sklearn import ensemble, linear_model, tree

    from knn_numba import baselines

    theirs = next(module for module in (ensemble, linear_model, tree) if hasattr(module, name))
    return [getattr(module, name)(**params) for module in (baselines, theirs)]


def _forest_case(table: str, task: str, step: str) -> Case:
    ours = partial(forest, task=task, step=step)
    contenders = {US: ours, "sklearn": partial(ours, library="sklearn.ensemble")}
    name, answer = f"forest-{table}-{task.lower()}-{step}", None if step == "fit" else np.asarray
    return Case("forests", name, partial(_load, table, task), contenders, 1.5, answer=answer)


def _lead_in_score(model: str, task: str, name: str, n_seeds: int) -> Reading:
    """Take the mean over seeds: of one split of a large table, or five folds of a small one."""
    from sklearn.model_selection import KFold, cross_val_score

    table = _load(name, task)
    options = {"n_jobs": -1} if model == "RandomForest" and name in _LARGE else {}

    def score(estimator: Any, seed: int) -> float:
        if name in _LARGE:
            known, asked = halves(table)
            return estimator.fit(*known).score(*asked)
        folds = KFold(5, shuffle=True, random_state=seed)
        return cross_val_score(estimator, *table, cv=folds).mean()

    scores = [
        [score(each, seed) for each in _both(model + task, random_state=seed, **options)]
        for seed in range(n_seeds)
    ]
    ours, theirs = np.mean(scores, axis=0)
    return Reading(ours - theirs, {"knn_numba": ours, "scikit-learn": theirs})


def _score_probe(model: str, task: str, table: str, n_seeds: int) -> Probe:
    measure = partial(_lead_in_score, model, task, table, n_seeds)
    return Probe(
        "scores", f"score-{model}{task}-{table}", measure, low=_LEAST_LEAD, checks_answers=True
    )


def _coefficient_gap(table: str, solver: str) -> float:
    (X, y), (ours, theirs) = _load(table, "Regressor"), _both("LinearRegression")
    X = X.astype(np.float64)
    return np.abs(ours.set_params(solver=solver).fit(X, y).coef_ - theirs.fit(X, y).coef_).max()


def _probability_gap(table: str) -> float:
    X, y = _load(table, "Classifier")
    X = _scaled(X.astype(np.float64))
    ours, theirs = (model.fit(X, y).predict_proba(X) for model in _both("LogisticRegression"))
    return np.abs(ours - theirs).max()


_linear_probe = partial(Probe, "linear", checks_answers=True)

CASES = [
    _forest_case(table, task, step)
    for table in _LARGE
    for task in _TASKS
    for step in ("fit", "predict")
]
PROBES = [
    *(
        _score_probe(model, task, table, n_seeds)
        for task, small in zip(_TASKS, ("breast_cancer", "diabetes"), strict=True)
        for model, table, n_seeds in (
            ("DecisionTree", small, 500),
            ("DecisionTree", "flights", 10),
            ("RandomForest", small, 20),
            ("RandomForest", "flights", 1),
            ("RandomForest", "generated", 1),
        )
    ),
    *(
        _linear_probe(
            f"linear-{table}-{solver}",
            partial(_coefficient_gap, table, solver),
            high=1e-8,
        )
        for table in ("flights", "diabetes")
        for solver in ("svd", "qr")
    ),
    *(
        _linear_probe(f"logistic-{table}", partial(_probability_gap, table), high=1e-3)
        for table in ("flights", "breast_cancer", "digits")
    ),
]
