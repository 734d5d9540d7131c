"""Searches and votes in Python. Each function takes a workload and the estimator's options."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

import knn_numba
from asv_benchmarks.jobs import Fresh, Job, allocated, counted, ready
from asv_benchmarks.workloads import Workload


def fitted(work: Workload, **options: Any) -> "knn_numba.NearestNeighbors":
    return knn_numba.NearestNeighbors(n_neighbors=work.k, **options).fit(work.rows)


def fit(work: Workload, **options: Any) -> Job:
    return partial(fitted, work, **options)


def fit_and_search(work: Workload, where: Any = None, **options: Any) -> Job:
    return lambda: fitted(work, **options).kneighbors(work.queries, where=where)


def search(work: Workload, where: Any = None, **options: Any) -> Job:
    """Search one model, again and again."""
    return partial(fitted(work, **options).kneighbors, work.queries, where=where)


def search_after(work: Workload, n_earlier: int, **options: Any) -> Job:
    """Search a model that has answered so many queries, and has built what they would repay.

    No step is forced, so that the job does the same work on commits that cannot be steered.
    """
    model = fitted(work, **options)
    model.kneighbors(np.resize(work.queries, (n_earlier, work.queries.shape[1])))
    return partial(model.kneighbors, work.queries)


def first_search(work: Workload, where: Any = None, **options: Any) -> Job:
    """Search a model that has just been fitted."""
    return Fresh(fit(work, **options), lambda model: model.kneighbors(work.queries, where=where))


def one_at_a_time(work: Workload, **options: Any) -> Job:
    model = fitted(work, **options)
    return lambda: [model.kneighbors(query[None]) for query in work.queries]


def graph(work: Workload, **options: Any) -> Job:
    """Search for each row among the others."""
    return fitted(work, **options).kneighbors


def within(work: Workload, radius: float, **options: Any) -> Job:
    return partial(fitted(work, **options).radius_neighbors, work.queries, radius)


def all_distances(work: Workload, library: str = "knn_numba", **options: Any) -> Job:
    """Measure from each query to each row. With no queries, measure among the rows."""
    tables = (work.queries, work.rows) if work.queries.shape[0] else (work.rows,)
    return partial(import_module(library).pairwise_distances, *tables, **options)


def _targets(work: Workload, estimator: str, n_outputs: int | None) -> np.ndarray:
    rng, n_rows = np.random.default_rng(1), work.rows.shape[0]
    shape = (n_rows, n_outputs) if n_outputs else n_rows
    return rng.random(shape) if estimator.endswith("Regressor") else rng.integers(3, size=shape)


def vote(
    work: Workload,
    estimator: str,
    method: str = "predict",
    n_outputs: int | None = None,
    is_weighted: bool = False,
    **options: Any,
) -> Job:
    """Call a method of the ``estimator`` of that name, which is fitted to random targets.

    With many outputs, one search serves as many votes, so the time is nearly all in those.
    """
    weights = np.random.default_rng(2).uniform(1, 2, work.rows.shape[0]) if is_weighted else None
    model = getattr(knn_numba, estimator)(work.k, **options)
    model.fit(work.rows, _targets(work, estimator, n_outputs), sample_weight=weights)
    return partial(getattr(model, method), work.queries)


def first_interval(work: Workload, **options: Any) -> Job:
    """Ask a new regressor for one interval, which makes it calibrate on its training rows."""
    model = knn_numba.KNeighborsRegressor(work.k, **options)
    return Fresh(
        partial(model.fit, work.rows, work.rows[:, 0]),
        lambda new: new.predict_interval(work.rows[:1]),
    )


def rows_refined_per_query(make: Callable[..., Job], work: Workload, **options: Any) -> float:
    """Count the rows that brute force measures in float64, in the first run of a new job."""
    n_queries = len(work.queries) or len(work.rows)  # In a graph, the rows are the queries.
    return counted(ready(make(work, **options)), "rows measured") / n_queries


def float16_bytes_a_value(work: Workload, mapped: bool) -> float:
    """Weigh all that a loaded float16 model holds once it has answered the queries."""

    def used() -> "knn_numba.NearestNeighbors":
        model = knn_numba.load("model.knn", mmap_mode="r" if mapped else None)
        model.kneighbors(work.queries)  # This may build a projection filter.
        return model

    fitted(work._replace(rows=work.rows.astype(np.float16))).save("model.knn")
    used()
    return allocated(used).held / work.rows.size
