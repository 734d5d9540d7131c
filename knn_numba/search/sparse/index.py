"""The index of sparse rows: which bound its queries meet, in what blocks, on which threads."""

from typing import Any

import numpy as np

from knn_numba.distances.sparse import pair_cost, scratch_for, stage_queries, stage_rows
from knn_numba.distances.summation import Columnwise
from knn_numba.runtime.arrays import Array
from knn_numba.runtime.threads import spans
from knn_numba.search import costs, topk
from knn_numba.search.index import Index
from knn_numba.search.request import Request, empty_neighbors
from knn_numba.search.sparse.bounds import bound_for, points_of
from knn_numba.search.sparse.postings import invert
from knn_numba.search.sparse.scan import (
    Block,
    complete,
    rank,
    scan_directly,
    scan_subsets,
    sweep_for,
)

_BLOCK_QUERIES, _BLOCK_NEIGHBORS = 128, 2**18
# Keeping this many keys beyond k saves a second sweep if a few rows tie at the limit.
_SPARE_KEYS = 5
_MOST_KEYS_WITH_RADIUS = 256


class InvertedIndex(Index):
    """Bounds every row from the columns that it shares with a query. Queries may be dense too."""

    metric: Columnwise

    def __init__(self, rows: Any, metric: Columnwise, n_threads: int) -> None:
        super().__init__(rows, metric)
        self._staged = stage_rows(metric, rows, n_threads)
        self._bound = bound_for(metric, self._staged)
        if self._bound is not None:
            points = points_of(metric, self._bound, self._staged, n_threads)
            self._postings = invert(self._staged, points, rows.shape[1])
        self._zeros_are_equidistant = metric.are_equidistant(np.zeros((1, 1)))
        self.pair_seconds = pair = costs.columns(pair_cost(metric, self._staged))
        self.query_seconds = len(rows) * pair * (1 if self._bound is None else costs.BOUNDED_SHARE)

    def blocks(self, request: Request) -> list[slice]:
        share = -(-len(request.queries) // request.n_threads)
        most = min(_BLOCK_QUERIES, _BLOCK_NEIGHBORS / request.k, costs.TASK / self.query_seconds)
        return spans(len(request.queries), max(1, int(min(most, share))))

    def _block(self, request: Request, best: topk.Shortlists) -> Block:
        queries = stage_queries(self.metric, request.queries)
        return Block(queries, self._staged, best, scratch_for(self.metric, queries, self._staged))

    def measure(self, order: Array, subsets: Array, block: Request, best: topk.Shortlists) -> int:
        """Do as `subsets.measure` does for dense rows."""
        scan_subsets(self.metric, self._block(block, best), order, subsets)
        return int(subsets[:, 1].sum())

    def fill(self, request: Request, best: topk.Shortlists) -> None:
        metric, bound, block = self.metric, self._bound, self._block(request, best)
        if bound is None:
            scan_directly(metric, block)
            return
        sweep = sweep_for(bound, self._postings, points_of(metric, bound, block.queries))
        starts = block.queries.starts
        is_equidistant = (starts[1:] == starts[:-1]) & self._zeros_are_equidistant
        if request.within:  # The radius is the final limit, so no keys need ranking first.
            complete(metric, block, sweep, empty_neighbors(len(request.queries), 0), is_equidistant)
            return
        n_queries, n_kept = len(request.queries), request.k + request.k // 8 + _SPARE_KEYS
        # With a radius k may be huge, but the radius itself rules rows out, so few keys are needed.
        if request.radii is not None:
            n_kept = min(n_kept, _MOST_KEYS_WITH_RADIUS)
        rank(metric, block, sweep, keys := topk.start(request._replace(k=n_kept, radii=None)))
        topk.finish(keys, np.arange(n_queries), least := empty_neighbors(n_queries, n_kept))
        complete(metric, block, sweep, least, is_equidistant)
