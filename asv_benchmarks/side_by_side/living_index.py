"""Filters, and adding and removing rows."""

from collections.abc import Callable
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np

from asv_benchmarks import datasets
from asv_benchmarks.jobs import Fresh, Job, searches
from asv_benchmarks.jobs.living_index import (
    APPENDED_ROWS,
    FILTERS,
    N_GROUPS,
    Filter,
    a_tenth,
    appends,
    different,
    draw_filter,
    filtered,
    first_after_changes,
)
from asv_benchmarks.side_by_side.race import US, Case, agreement
from asv_benchmarks.side_by_side.searches import search_case
from asv_benchmarks.workloads import WORKLOADS, Workload, events, gaussian, hashed

_GLOSSES, _DISTANCES = WORKLOADS["glosses"], itemgetter(0)
_N_APPENDS = 1_000
_UNFILTERED, _TREE_LOOPS = ("knn_numba-unfiltered",), ("ckdtree", "ckdtree-serial")


def _filter_case(name: str) -> Case:
    """Search a fitted model of glosses, with a filter and without."""
    settings = {"where": partial(draw_filter, name=name), "times_fit": False, "n_checked": 20}
    return search_case("filters", f"filter-{name}", _GLOSSES, _UNFILTERED, None, **settings)


def _awkward_case(
    name: str,
    workload: Callable[[], Workload],
    where: str | Callable[[Workload], Filter],
    most_times: float,
    beside: tuple[str, ...] = _UNFILTERED,
    **settings: Any,
) -> Case:
    """Race a filtered search that may take ``most_times`` as long as the search beside it."""
    where = partial(draw_filter, name=where) if isinstance(where, str) else where
    return search_case(
        "awkward_filters", name, workload, beside, 1 / most_times, where=where, **settings
    )


def _all_cities() -> Workload:
    """Each city counts towards its own k, so k = 2 asks for its nearest other."""
    return Workload(rows := datasets.cities(), rows, 2)


def _another_country(work: Workload) -> Filter:
    countries = datasets.city_countries()[: len(work.rows)]
    return different(countries, countries)


def _faiss_by_group(work: Workload) -> Job:
    import faiss

    (rows, queries, k), same = work, draw_filter(work, "same").where
    (groups,), (own_groups,) = same.row_columns(), same.query_columns()
    (index := faiss.IndexFlatL2(rows.shape[1])).add(rows)
    bitmaps = [np.packbits(groups == group, bitorder="little") for group in range(N_GROUPS)]

    def search() -> tuple[np.ndarray]:
        squares = np.empty((len(queries), k))
        for group, bitmap in enumerate(bitmaps):
            params = faiss.SearchParameters(sel=faiss.IDSelectorBitmap(bitmap))
            own = own_groups == group
            squares[own] = index.search(queries[own], k, params=params)[0]
        return (np.sqrt(squares),)

    return search


def _refits(work: Workload) -> Job:
    """Fit anew in place of each append."""

    def run() -> None:
        for size in len(work.rows) - APPENDED_ROWS * np.arange(_N_APPENDS)[::-1]:
            searches.fitted(work._replace(rows=work.rows[:size])).kneighbors(work.queries[:1])

    return run


def _first_on_live_rows(work: Workload) -> Job:
    """Search a fresh fit, and give its neighbours the numbers that they have among all the rows."""
    live = np.flatnonzero(~a_tenth(work))
    fit, search = searches.first_search(work._replace(rows=work.rows[live]))

    def renumbered(model: Any) -> tuple[np.ndarray, np.ndarray]:
        distances, found = search(model)
        return distances, live[found]

    return Fresh(fit, renumbered)


def _next(first: Fresh) -> Job:
    """Return the search that follows a first one, on the same model."""
    first.run(model := first.make_state())
    return partial(first.run, model)


_FIRST = {
    US: partial(first_after_changes, n_appends=_N_APPENDS),
    "knn_numba-fresh": _first_on_live_rows,
}
_NEXT = {name: lambda work, make=make: _next(make(work)) for name, make in _FIRST.items()}
_SAME = {US: partial(filtered, name="same"), "faiss": _faiss_by_group}
_APPENDS = {US: partial(appends, n_appends=_N_APPENDS), "knn_numba-fresh": _refits}

_PLANE, _HASHED = partial(gaussian, 200_000, 2, 20_000), partial(hashed, 50_000, 0)

CASES = [
    *map(_filter_case, FILTERS),
    Case("filters", "filter-same-faiss", _GLOSSES, _SAME, None, agreement(1e-3), _DISTANCES),
    _awkward_case("another-country", _all_cities, _another_country, 3, graph=True),
    _awkward_case("earlier-events", partial(events, 200_000, 0), "earlier", 5, graph=True),
    _awkward_case("same-narrow", _PLANE, "same", 0.5, _TREE_LOOPS),
    _awkward_case("same-twice-narrow", _PLANE, "same_twice", 0.5, _TREE_LOOPS),
    _awkward_case("same-hashed", _HASHED, "groups_of_ten", 0.2, metric="cosine", k=6, graph=True),
    _awkward_case(
        "same-embeddings", _GLOSSES, "same", 0.125, n_rows=50_000, n_queries=2_000, times_fit=False
    ),
    Case("changes", "appends", _GLOSSES, _APPENDS, answer=None, is_long=True),
    Case("changes", "first-after-changes", _GLOSSES, _FIRST, None, agreement(), np.hstack),
    Case("changes", "next-after-changes", _GLOSSES, _NEXT, None, agreement(), np.hstack),
]
