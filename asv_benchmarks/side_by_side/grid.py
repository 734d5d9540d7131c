"""A search for cliffs: every public search against its best peers, on a sample of ``cells``.

``KNN_NUMBA_SEED`` draws another sample. Any cell can be raced by its name, drawn or not.
"""

import os
from dataclasses import replace
from functools import cache, partial
from itertools import islice
from typing import Any

import numpy as np

from asv_benchmarks import kinds
from asv_benchmarks.jobs import searches, tools
from asv_benchmarks.jobs.living_index import draw_filter
from asv_benchmarks.side_by_side import answers, cells
from asv_benchmarks.side_by_side.cells import Cell
from asv_benchmarks.side_by_side.contenders import FAISS_METRICS, Search, job_of
from asv_benchmarks.side_by_side.race import US, Case, agreement
from asv_benchmarks.side_by_side.searches import search_case
from asv_benchmarks.workloads import Workload, metric_keywords, metric_options

GROUP = "grid"
_TARGET, _N_CASES, _N_CHECKED = 2, 200, 8
_WIDEST_FOR_TREES = 12
_FEW_QUERIES = 100  # Beyond this many, intelex takes a fraction of scikit-learn's time.


def _peers(cell: Cell) -> tuple[str, ...]:
    """Name every library that could be the fastest on a search."""
    is_dense, is_nearest = cell.kind not in kinds.SPARSE, cell.search != "radius"
    has_tree = cell.width <= _WIDEST_FOR_TREES and cell.metric in cells.NORMS and is_nearest
    is_usable = {
        "pykdtree": has_tree and cell.metric == "euclidean",
        "ckdtree": has_tree,
        "faiss": is_dense and cell.metric in FAISS_METRICS and not cell.suits_trees,
        "faiss-binary": cell.metric == "hamming" and is_nearest,
        "intelex": is_dense and cell.metric in ("euclidean", "cosine") and is_nearest,
        "sklearn": cell.suits_trees and not has_tree,
        "sklearn-brute": cell.metric != "inner_product" and not cell.suits_trees,
    }
    if is_usable["intelex"] and not 0 < cell.n_queries <= _FEW_QUERIES:
        del is_usable["sklearn-brute"]
    return tuple(name for name in is_usable if is_usable[name])


def _search_case(cell: Cell) -> Case:
    settings = {
        "graph": {"graph": True},
        "singly": {"times_fit": False, "batch": 1},
        **{name: {"where": partial(draw_filter, name=name)} for name in cells.FILTERED},
    }.get(cell.search, {})
    settings |= {"metric": cell.metric, "n_checked": _N_CHECKED}
    return search_case(GROUP, cell.name, cell.load, _peers(cell), _TARGET, **settings)


def _radius_case(cell: Cell) -> Case:
    @cache
    def asked() -> Search:
        """Find a radius within which the average query has k rows, and on which no row lies."""
        rows, queries, k = cell.load()
        distances = list(answers.distances(cell.metric, rows, queries[:_N_CHECKED]))
        edge = np.quantile(distances, k / cell.n_rows, method="lower")
        radius = float(edge - 1e-6 * abs(edge)) if abs(edge) > 1e-9 else 1e-9
        return Search(cell.load, cell.metric, radius=radius, n_checked=_N_CHECKED)

    return replace(
        case := _search_case(cell),
        contenders={
            name: lambda work, name=name: job_of(name, asked(), work) for name in case.contenders
        },
        judge=lambda work, found: answers.share_wrong(asked(), work, found),
    )


def _tool_case(cell: Cell, contenders: dict[str, Any], **settings: Any) -> Case:
    shrink = Search(cell.load).shrink
    return Case(GROUP, cell.name, cell.load, contenders, _TARGET, shrink=shrink, **settings)


def _pairwise_case(cell: Cell) -> Case:
    def job(work: Workload, library: str = US, n_jobs: int | None = -1) -> Any:
        keywords = metric_keywords(cell.metric, work.rows)
        return searches.all_distances(work, library, n_jobs=n_jobs, **keywords)

    theirs = partial(job, library="sklearn.metrics")
    contenders = {US: job, "sklearn": theirs, "sklearn-serial": partial(theirs, n_jobs=None)}
    return _tool_case(cell, contenders, judge=partial(answers.wrong_distances, cell.metric))


def _imputer_case(cell: Cell) -> Case:
    def job(work: Workload, library: str = US) -> Any:
        return tools.impute(work.rows, library, n_neighbors=work.k)

    contenders = {US: job, "sklearn": partial(job, library="sklearn.impute")}
    return _tool_case(cell, contenders, judge=answers.wrong_cells)


def _outliers_case(cell: Cell) -> Case:
    def job(work: Workload, library: str = US, algorithm: str = "auto") -> Any:
        options = metric_options(cell.metric, work.rows) | {"algorithm": algorithm}
        return tools.outlier_factors(work.rows, library, n_neighbors=work.k, **options)

    algorithm = "auto" if cell.suits_trees else "brute"
    contenders = {
        US: job,
        "sklearn": partial(job, library="sklearn.neighbors", algorithm=algorithm),
    }
    if "intelex" in _peers(cell):
        contenders["intelex"] = partial(job, library="sklearnex.neighbors")
    # The libraries break ties differently, and their float32 may misjudge a last neighbour.
    has_ties = cell.kind in kinds.TIED or cell.metric in (*cells.BOOLEAN, "chebyshev")
    judge = None if has_ties else agreement(0.05, slack=0.05)
    return _tool_case(cell, contenders, judge=judge, answer=lambda factors: np.log(-factors))


_MAKERS = {
    "radius": _radius_case,
    "pairwise": _pairwise_case,
    "imputer": _imputer_case,
    "outliers": _outliers_case,
}


def case_of(cell: Cell) -> Case:
    return replace(_MAKERS.get(cell.search, _search_case)(cell), shares_process=True)


_SAMPLE = islice(cells.sample(int(os.environ.get("KNN_NUMBA_SEED", 0))), _N_CASES)
CASES = list(map(case_of, dict.fromkeys(_SAMPLE)))
