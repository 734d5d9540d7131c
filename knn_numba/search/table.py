"""Search by reading distances: a precomputed table or graph, or those of a Python function."""

import numpy as np

from knn_numba.distances.metric import Metric, Tabulated
from knn_numba.rows.sparse import SparseRows
from knn_numba.runtime.arrays import Array, read_only
from knn_numba.runtime.jit import kernel
from knn_numba.runtime.threads import parallel_map, spans
from knn_numba.search import topk
from knn_numba.search.index import TASK_COST, Index, query_blocks
from knn_numba.search.request import NO_ROW, Neighbors, Request, empty_neighbors
from knn_numba.search.topk import Shortlists, offer

_BLOCK_NEIGHBORS = 2**16


@kernel
def _offer_edges(best: Shortlists, starts: Array, rows: Array, distances: Array) -> None:
    for query in range(len(starts) - 1):
        for edge in range(starts[query], starts[query + 1]):
            offer(best, query, distances[edge], np.int64(rows[edge]))


def _search_graph(graph: SparseRows, request: Request) -> Neighbors:
    """Search among the distances that a graph stores. One that it leaves out is unknown, not 0."""

    def scan(span: slice) -> None:
        best, edges = topk.start(request.of_queries(span)), graph[span]
        _offer_edges(best, edges.starts, edges.columns, edges.values.astype(np.float64))
        topk.finish(best, np.arange(span.start, span.stop), found)

    found = empty_neighbors(len(graph), request.k)
    parallel_map(scan, spans(len(graph), 1 + _BLOCK_NEIGHBORS // request.k), request.n_threads)
    if request.radii is None and (fewest := (found.rows != NO_ROW).sum(axis=1).min()) < request.k:
        raise ValueError(
            f"{request.k} neighbors per sample are required, but the precomputed sparse graph "
            f"offers some samples only {fewest}. Ask for fewer, or make the graph with more."
        )
    return found


class TableScan(Index):
    name = "brute"
    metric: Tabulated

    def __init__(self, rows: Array, metric: Metric) -> None:
        super().__init__(rows, metric)
        self.takes_sparse = metric.is_precomputed

    def search(self, request: Request) -> Neighbors:
        if isinstance(request.queries, SparseRows):
            return _search_graph(request.queries, request)

        def scan(ids: Array) -> None:
            best = topk.start(block := request.of_queries(ids))
            topk.offer_table(best, read_only(self.metric.tabulate(block.values(), self.rows)))
            topk.finish(best, ids, found)

        found = empty_neighbors(len(request.queries), request.k)
        blocks = query_blocks(request, TASK_COST, 16 * len(self.rows))
        parallel_map(scan, blocks, request.n_threads if self.metric.thread_safe else 1)
        return found
