"""Search by reading distances: a precomputed table or graph, or those of a Python function."""

import math
from collections.abc import Sequence

import numpy as np

from knn_numba.distances.metric import Tabulated
from knn_numba.rows.sparse import SparseRows
from knn_numba.runtime.arrays import Array, read_only
from knn_numba.runtime.jit import kernel
from knn_numba.runtime.threads import spans
from knn_numba.search import topk
from knn_numba.search.index import Index, query_blocks
from knn_numba.search.request import NO_ROW, Neighbors, Request
from knn_numba.search.topk import Shortlists, offer

_BLOCK_NEIGHBORS = 2**16


@kernel
def _offer_edges(best: Shortlists, starts: Array, rows: Array, distances: Array) -> None:
    for query in range(len(starts) - 1):
        for edge in range(starts[query], starts[query + 1]):
            offer(best, query, distances[edge], np.int64(rows[edge]))


class TableScan(Index):
    """Reads each query's distances. One that a sparse graph leaves out is unknown, not 0."""

    metric: Tabulated

    def blocks(self, request: Request) -> Sequence[topk.Block]:
        if isinstance(request.queries, SparseRows):
            return spans(len(request.queries), 1 + _BLOCK_NEIGHBORS // request.k)
        return query_blocks(request, math.inf, 16 * len(self.rows))

    def fill(self, block: Request, best: Shortlists) -> None:
        if isinstance(graph := block.queries, SparseRows):
            _offer_edges(best, graph.starts, graph.columns, graph.values.astype(np.float64))
        else:
            topk.offer_table(best, read_only(self.metric.tabulate(block.values(), self.rows)))


def check_graph(request: Request, found: Neighbors) -> None:
    """Refuse a request for more neighbours than a precomputed graph stores."""
    if not isinstance(request.queries, SparseRows) or request.radii is not None:
        return
    if (fewest := (found.rows != NO_ROW).sum(axis=1).min()) < request.k:
        raise ValueError(
            f"{request.k} neighbors per sample are required, but the precomputed sparse graph "
            f"offers some samples only {fewest}. Ask for fewer, or make the graph with more."
        )
