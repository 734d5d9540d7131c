"""Search by reading a table of distances: precomputed ones, or those of a Python function."""

import numpy as np

from knn_numba.distances.metric import Tabulated
from knn_numba.runtime.threads import parallel_map
from knn_numba.search import topk
from knn_numba.search.index import TASK_COST, Batch, Index


class TableScan(Index):
    name = "brute"
    metric: Tabulated

    def _search(self, batch: Batch) -> None:
        def scan(ids: np.ndarray) -> None:
            best = topk.start(batch.radii[ids], batch.k)
            topk.offer_table(best, self.metric.tabulate(batch.take(ids), self.rows))
            topk.finish(best, ids, batch.out)

        blocks = batch.blocks(np.arange(len(batch.queries)), TASK_COST, 16 * len(self.rows))
        parallel_map(scan, blocks, batch.n_threads if self.metric.thread_safe else 1)
