"""Filters, and adding and removing rows."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from asv_benchmarks.jobs import Fresh, Job, searches
from asv_benchmarks.workloads import Workload

N_GROUPS, APPENDED_ROWS = 100, 100
FILTERS = ("half", "fiftieth", "different", "before", "same")


class Filter(NamedTuple):
    """An argument for ``where=``, and a function that masks the rows that one query may choose."""

    where: Any
    eligible_for: Callable[[int], np.ndarray]


def draw_filter(work: Workload, name: str) -> Filter:
    """Make one of `FILTERS`: a random mask of so many rows, or a condition on random keys."""
    from knn_numba.filters import Before, Different, Same

    rng, n_rows, n_queries = np.random.default_rng(0), len(work.rows), len(work.queries)
    half, few = rng.random(n_rows) < 0.5, rng.random(n_rows) < 0.02
    groups, own_groups = (rng.permutation(n) % N_GROUPS for n in (n_rows, n_queries))
    times, own_times = rng.random(n_rows), rng.random(n_queries)
    return {
        "half": Filter(half, lambda query: half),
        "fiftieth": Filter(few, lambda query: few),
        "different": Filter(
            Different(groups, own_groups), lambda query: groups != own_groups[query]
        ),
        "before": Filter(Before(times, own_times), lambda query: times < own_times[query]),
        "same": Filter(Same(groups, own_groups), lambda query: groups == own_groups[query]),
    }[name]


def filtered(work: Workload, name: str, **options: Any) -> Job:
    return searches.search(work, draw_filter(work, name).where, **options)


def first_filtered(work: Workload, name: str, **options: Any) -> Job:
    return searches.first_search(work, draw_filter(work, name).where, **options)


def _grown(work: Workload, n_appends: int, **options: Any) -> Any:
    first = len(work.rows) - n_appends * APPENDED_ROWS
    model = searches.fitted(work._replace(rows=work.rows[:first]), **options)
    for query, more in zip(work.queries, np.split(work.rows[first:], n_appends), strict=False):
        model.partial_fit(more).kneighbors(query[None])
    return model


def appends(work: Workload, n_appends: int, **options: Any) -> Job:
    """Fit on the first rows, and append the others a few at a time, with a query after each."""
    return lambda: _grown(work, n_appends, **options)


def a_tenth(work: Workload) -> np.ndarray:
    return np.random.default_rng(0).permutation(len(work.rows)) < len(work.rows) // 10


def changed(work: Workload, n_appends: int, **options: Any) -> Any:
    """Return the model that `appends` leaves, less `a_tenth` of its rows."""
    return _grown(work, n_appends, **options).remove(a_tenth(work))


def first_after_changes(work: Workload, n_appends: int, **options: Any) -> Job:
    return Fresh(
        lambda: changed(work, n_appends, **options), lambda model: model.kneighbors(work.queries)
    )
