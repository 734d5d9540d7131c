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
    # If the filter only divides the rows into groups, these are the rows' and the queries' groups.
    groups: tuple[np.ndarray, np.ndarray] | None = None


def _mask(mask: np.ndarray, n_queries: int) -> Filter:
    return Filter(mask, lambda query: mask, (mask, np.ones(n_queries, bool)))


def _same(keys: np.ndarray, own_keys: np.ndarray) -> Filter:
    from knn_numba.filters import Same

    return Filter(Same(keys, own_keys), lambda query: keys == own_keys[query], (keys, own_keys))


def _same_twice(keys: np.ndarray, own_keys: np.ndarray) -> Filter:
    """Ask for the same groups as `_same` does, by a condition on each of a key's two digits."""
    tens, ones = map(_same, np.divmod(keys, 10), np.divmod(own_keys, 10))
    return _same(keys, own_keys)._replace(where=tens.where & ones.where)


def different(keys: np.ndarray, own_keys: np.ndarray) -> Filter:
    from knn_numba.filters import Different

    return Filter(Different(keys, own_keys), lambda query: keys != own_keys[query])


def _before(times: np.ndarray, own_times: np.ndarray) -> Filter:
    from knn_numba.filters import Before

    return Filter(Before(times, own_times), lambda query: times < own_times[query])


def _region(rows: np.ndarray) -> np.ndarray:
    """Number the unit squares of the first two columns."""
    return np.floor(rows[:, :2]) @ [1_000, 1]


def draw_filter(work: Workload, name: str) -> Filter:
    """Make a filter. `FILTERS` are random masks of so many rows, or conditions on random keys.

    "other_region" and "earlier" take their keys from the features, and so shut out the very rows
    that are nearest.
    """
    rng, (rows, queries, _) = np.random.default_rng(0), work
    sizes = n_rows, n_queries = rows.shape[0], queries.shape[0]
    half, few = rng.random(n_rows) < 0.5, rng.random(n_rows) < 0.02
    groups = [rng.permutation(size) % N_GROUPS for size in sizes]
    times = [rng.random(size) for size in sizes]
    return {
        "half": lambda: _mask(half, n_queries),
        "fiftieth": lambda: _mask(few, n_queries),
        "different": lambda: different(*groups),
        "before": lambda: _before(*times),
        "same": lambda: _same(*groups),
        "same_twice": lambda: _same_twice(*groups),
        "groups_of_ten": lambda: _same(*(np.arange(size) % (n_rows // 10) for size in sizes)),
        "other_region": lambda: different(_region(rows), _region(queries)),
        "earlier": lambda: _before(rows[:, 0], queries[:, 0] - 1),
    }[name]()


def filtered(work: Workload, name: str, **options: Any) -> Job:
    return searches.search(work, draw_filter(work, name).where, **options)


def first_filtered(work: Workload, name: str, **options: Any) -> Job:
    return searches.first_search(work, draw_filter(work, name).where, **options)


def fit_and_filter(work: Workload, name: str, **options: Any) -> Job:
    return searches.fit_and_search(work, draw_filter(work, name).where, **options)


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
