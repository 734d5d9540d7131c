"""What is built on searches, and the baselines beside them.

Each takes its estimator from ``library``, so that scikit-learn can be given the same job.
"""

from importlib import import_module
from typing import Any

import numpy as np

from asv_benchmarks.jobs import Job
from asv_benchmarks.workloads import Workload

Table = tuple[np.ndarray, np.ndarray]

_GRID = {"n_neighbors": list(range(1, 50, 2)), "weights": ["uniform", "distance"]}
ON_FOLDS = {"param_grid": _GRID, "cv": 5}


def impute(rows: np.ndarray, library: str = "knn_numba", **options: Any) -> Job:
    make = import_module(library).KNNImputer
    return lambda: make(**options).fit_transform(rows)


def outlier_factors(rows: np.ndarray, library: str = "knn_numba", **options: Any) -> Job:
    make = import_module(library).LocalOutlierFactor
    return lambda: make(n_jobs=-1, **options).fit(rows).negative_outlier_factor_


def count_within(work: Workload, radius: float, library: str = "knn_numba") -> Job:
    make = import_module(library).KDTree
    return lambda: make(work.rows).query_radius(work.queries, radius, count_only=True)


def mean_within(work: Workload, radius: float, library: str = "knn_numba") -> Job:
    """Fit a ``RadiusNeighborsRegressor`` to random targets, and predict."""
    make = import_module(library).RadiusNeighborsRegressor
    targets = np.random.default_rng(1).random(len(work.rows))
    return lambda: make(radius, n_jobs=-1).fit(work.rows, targets).predict(work.queries)


def choose_k(table: Table, settings: dict[str, Any] = ON_FOLDS) -> Job:
    """Score every candidate of a `NeighborsSearchCV` that has these settings."""
    from knn_numba import KNeighborsClassifier
    from knn_numba.model_selection import NeighborsSearchCV

    search = NeighborsSearchCV(KNeighborsClassifier(), **settings)
    return lambda: search.fit(*table).cv_results_["mean_test_score"]


def halves(table: Table) -> tuple[Table, Table]:
    """Split a table into a part to fit and a part to predict."""
    return tuple(zip(*(np.split(part, 2) for part in table), strict=True))


def forest(
    table: Table, task: str, step: str, library: str = "knn_numba.baselines", **options: Any
) -> Job:
    """Fit a random forest to the first of the `halves`, or predict the second."""
    (X, y), (queries, _) = halves(table)
    make = getattr(import_module(library), f"RandomForest{task}")
    model = make(n_jobs=-1, random_state=0, **options)
    if step == "fit":
        return lambda: model.fit(X, y)
    model.fit(X, y)
    return lambda: model.predict(queries)


def for_task(table: Table, task: str, cut: float | None = None) -> Table:
    """For a classifier, label the amounts by whether they pass the ``cut``, or their median."""
    X, y = table
    return (X, y > (np.median(y) if cut is None else cut)) if task == "Classifier" else table
