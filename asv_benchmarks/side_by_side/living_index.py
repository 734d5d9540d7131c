"""Filters, and adding and removing rows, on the "glosses" workload."""

from collections.abc import Callable, Mapping
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np

from asv_benchmarks.jobs import Fresh, Job, searches
from asv_benchmarks.jobs.living_index import (
    APPENDED_ROWS,
    FILTERS,
    N_GROUPS,
    a_tenth,
    appends,
    draw_filter,
    filtered,
    first_after_changes,
    first_filtered,
)
from asv_benchmarks.side_by_side.race import US, Case, agreement
from asv_benchmarks.workloads import WORKLOADS, Workload

_GLOSSES, _DISTANCES = WORKLOADS["glosses"], itemgetter(0)
_N_APPENDS, _CHECKED_QUERIES = 1_000, 3


def _as_fresh_fits(name: str, work: Workload, answers: Mapping[str, Any]) -> dict[str, float]:
    """Check our first queries' neighbours against those of a fit on each one's eligible rows."""
    eligible_for, is_wrong = draw_filter(work, name).eligible_for, []
    for query in range(_CHECKED_QUERIES):
        own = np.flatnonzero(eligible_for(query))
        model = searches.fitted(work._replace(rows=work.rows[own]))
        is_wrong.append(
            any(answers[US][query] != own[model.kneighbors(work.queries[[query]])[1][0]])
        )
    return {US: float(np.mean(is_wrong))}


def _filter_case(name: str, make: Callable[..., Job], suffix: str = "") -> Case:
    contenders = {US: partial(make, name=name), "knn_numba-unfiltered": searches.search}
    judge = partial(_as_fresh_fits, name)
    return Case(
        "filters", f"filter-{name}{suffix}", _GLOSSES, contenders, None, judge, itemgetter(1)
    )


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

CASES = [
    *(_filter_case(name, filtered) for name in FILTERS),
    _filter_case("same", first_filtered, "-first"),
    Case("filters", "filter-same-faiss", _GLOSSES, _SAME, None, agreement(1e-3), _DISTANCES),
    Case("changes", "appends", _GLOSSES, _APPENDS, answer=None, is_long=True),
    Case("changes", "first-after-changes", _GLOSSES, _FIRST, None, agreement(), np.hstack),
    Case("changes", "next-after-changes", _GLOSSES, _NEXT, None, agreement(), np.hstack),
]
