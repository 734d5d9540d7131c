"""What choosing k costs, beside scikit-learn's grid search and beside one neighbour search."""

from functools import partial

import numpy as np

from asv_benchmarks import datasets
from asv_benchmarks.jobs import Job, searches
from asv_benchmarks.jobs.tools import ON_FOLDS, Table, choose_k
from asv_benchmarks.side_by_side.race import US, Case, agreement
from asv_benchmarks.workloads import Workload, labelled


def _grid_search(table: Table, n_jobs: int | None) -> Job:
    from sklearn.model_selection import GridSearchCV
    from sklearn.neighbors import KNeighborsClassifier

    search = GridSearchCV(KNeighborsClassifier(), n_jobs=n_jobs, **ON_FOLDS)
    return lambda: search.fit(*table).cv_results_["mean_test_score"]


def _folds_case(n_rows: int) -> Case:
    contenders = {
        US: choose_k,
        "sklearn": partial(_grid_search, n_jobs=None),
        "sklearn-parallel": partial(_grid_search, n_jobs=-1),
    }
    judge = agreement(2.5 / n_rows)  # scikit-learn's float32 distances may misjudge a row or two.
    return Case("choosing_k", f"folds-{n_rows}", partial(labelled, n_rows), contenders, 50, judge)


def _fashion() -> Table:
    rows = slice(datasets.FASHION_TRAINING_ROWS)
    return datasets.fashion_images()[rows].astype(np.float32), datasets.fashion_labels()[rows]


def _one_search(table: Table) -> Job:
    return searches.search(Workload(table[0], table[0], 50))


_LEAVE_ONE_OUT = {US: partial(choose_k, settings={}), "knn_numba-kneighbors": _one_search}

CASES = [
    *map(_folds_case, (4_000, 8_000)),
    Case("choosing_k", "leave-one-out", _fashion, _LEAVE_ONE_OUT, 1 / 1.3),
]
