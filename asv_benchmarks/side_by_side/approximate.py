"""From how many rows and queries an approximate index is faster: faiss's HNSW, on sentences."""

import math
from functools import partial

import numpy as np

from asv_benchmarks.jobs import searches
from asv_benchmarks.side_by_side.race import Probe, Reading, best_seconds, timed
from asv_benchmarks.workloads import WORKLOADS, Workload

_ROWS = (10_000, 100_000, 300_000, 1_000_000)
_EF_SEARCH = (16, 32, 64, 128, 256, 512, 1_024)
_RECALLS = (0.95, 0.98)
_FLOAT32_SLACK = 1e-6  # faiss's squared distance between unit rows is off by less than this.


def queries_to_repay(more_to_build: float, saved_per_query: float) -> float:
    """Count the queries that repay a slower build. None do if they are no faster."""
    return max(0, more_to_build) / saved_per_query if saved_per_query > 0 else math.inf


def _sample(n_rows: int) -> Workload:
    rows, queries, k = WORKLOADS["sentences"]()
    chosen = np.random.default_rng(0).choice(len(rows), n_rows, replace=False)
    return Workload(rows[np.sort(chosen)], queries, k)


def beside_hnsw(work: Workload) -> Reading:
    """Count the queries from which HNSW, with its build, is faster at the highest of `_RECALLS`.

    efSearch doubles until it gives that recall. A row that ties with the k-th counts as found.
    """
    import faiss

    exact, on_fitted = searches.fit_and_search(work), searches.search(work)
    kth = on_fitted()[0][:, -1:]
    whole, search = best_seconds([exact, on_fitted], 2)
    index = faiss.index_factory(work.rows.shape[1], "HNSW32")
    build, _ = timed(partial(index.add, work.rows))
    figures = {"knn_numba's fit plus search": whole, "its search": search, "HNSW's build": build}
    repaid: dict[float, float] = {}
    for depth in _EF_SEARCH:
        index.hnsw.efSearch = depth
        seconds, (squares, _) = timed(partial(index.search, work.queries, work.k))
        recall = np.mean(squares <= kth**2 + _FLOAT32_SLACK)
        figures |= {f"its search at efSearch {depth}": seconds, f"recall at {depth}": recall}
        n_queries = queries_to_repay(build - whole + search, (search - seconds) / len(work.queries))
        repaid = {wanted: n_queries for wanted in _RECALLS if recall >= wanted} | repaid
        if len(repaid) == len(_RECALLS):
            break
    counts = {f"queries at {wanted:.0%}": repaid.get(wanted, math.inf) for wanted in _RECALLS}
    return Reading(counts.popitem()[1], counts | figures)


PROBES = [
    Probe("approximate", f"hnsw-{n}", lambda n=n: beside_hnsw(_sample(n)), "queries at 98%")
    for n in _ROWS
]
