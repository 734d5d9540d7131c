"""Sparse queries for an index of dense rows."""

from knn_numba.rows.sparse import SparseRows, dense
from knn_numba.runtime.threads import spans
from knn_numba.search.index import Index
from knn_numba.search.request import Neighbors, Request, empty_neighbors

_BLOCK_CELLS = 2**23


class _Densifying(Index):
    """Makes the queries dense, a block at a time, and hands them on."""

    def __init__(self, index: Index) -> None:
        super().__init__(index.rows, index.metric)
        self._index = index

    def search(self, request: Request) -> Neighbors:
        n_queries, width = request.queries.shape
        found = empty_neighbors(n_queries, request.k)
        for span in spans(n_queries, max(request.n_threads, _BLOCK_CELLS // width)):
            block = request.of_queries(span)
            block = block._replace(queries=dense(block.queries))
            found.distances[span], found.rows[span] = self._index.search(block)
        return found


def index_for(index: Index, request: Request) -> Index:
    """Return ``index`` or, if it cannot take the request's queries as they are, an adapter."""
    if isinstance(request.queries, SparseRows) and not index.takes_sparse:
        return _Densifying(index)
    return index
