"""What the trees share: sending queries down in blocks, on threads."""

from abc import abstractmethod
from collections.abc import Callable

import numpy as np

from knn_numba.distances.metric import Metric
from knn_numba.runtime.arrays import Array
from knn_numba.runtime.threads import checkpoint, parallel_map
from knn_numba.search import topk
from knn_numba.search.index import TASK_COST, Batch, Index

_BLOCK_QUERIES = 1024
_BLOCKS_PER_THREAD = 16

# (first query, units of work after which to pause) -> (next query, units of work done).
Walker = Callable[[int, int], tuple[int, int]]


class TreeIndex(Index):
    """An index that searches one query at a time, at a cost that depends on the data."""

    @staticmethod
    @abstractmethod
    def serves(metric: Metric) -> bool:
        """Say whether the tree is exact under this metric."""

    @property
    @abstractmethod
    def visit_cost(self) -> float:
        """The cost of a unit of work, in the units of `Metric.cost`."""

    @property
    @abstractmethod
    def most_visits(self) -> int:
        """The units of work in a query that prunes nothing."""

    @abstractmethod
    def _walker(self, batch: Batch, ids: Array, best: topk.Best) -> Walker:
        """Return the function that fills the shortlists of these queries."""

    def _visit(self, batch: Batch, ids: Array, best: topk.Best) -> int:
        """Fill the shortlists, with pauses for Ctrl-C, and return the units of work taken."""
        walk, query, total = self._walker(batch, ids, best), 0, 0
        while query < len(ids):
            checkpoint()
            query, n_visits = walk(query, int(TASK_COST / self.visit_cost))
            total += n_visits
        return total

    def count_visits(self, queries: Array, k: int) -> int:
        """Return the units of work that these queries take."""
        radii = np.full(len(queries), np.inf)
        batch = Batch(queries, radii, topk.room_for(len(queries), k), 1)
        return self._visit(batch, np.arange(len(queries)), topk.start(radii, k))

    def _order(self, batch: Batch) -> Array:
        return np.arange(len(batch.queries))

    def _search(self, batch: Batch) -> None:
        def search_block(ids: Array) -> None:
            best = topk.start(batch.radii[ids], batch.k)
            self._visit(batch, ids, best)
            topk.finish(best, ids, batch.out)

        # Blocks are cut small for the threads' sake only if they might be slow.
        surely_quick = 4 * TASK_COST / (self.most_visits * self.visit_cost)
        share = len(batch.queries) / (_BLOCKS_PER_THREAD * batch.n_threads)
        blocks = batch.blocks(self._order(batch), min(_BLOCK_QUERIES, max(surely_quick, share)))
        parallel_map(search_block, blocks, batch.n_threads)
