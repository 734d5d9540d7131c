"""The rows that a filter may admit, found without reading the others.

Once the rows are sorted by their keys for one condition, those that a query wants lie next to one
another. They are the query's *subset*, given as a (start, length) that may wrap around the end.
"""

import numpy as np

from knn_numba.distances.metric import Metric, distance
from knn_numba.runtime.arrays import Array
from knn_numba.runtime.halves import for_kernels
from knn_numba.runtime.instructions import prefetch_row
from knn_numba.runtime.jit import kernel
from knn_numba.search import topk
from knn_numba.search.request import Found, Request, is_eligible

_PREFETCH_ROWS = 4


class KeyOrder:
    """The rows in the order of one condition's keys."""

    def __init__(self, keys: Array) -> None:
        self.keys = keys
        small = keys.astype(np.min_scalar_type(keys.max()))  # NumPy sorts 16 bits in linear time.
        self.rows = np.argsort(small, kind="stable")
        self._sorted = keys[self.rows]

    def subsets(self, ranges: Array) -> Array:
        """Return the subset of each range of keys, which is a (first, count)."""
        first, end = ranges[:, 0], ranges[:, 0] + ranges[:, 1]
        start, stop = self._sorted.searchsorted(first), self._sorted.searchsorted(end)
        return np.stack([start, stop - start + len(self.rows) * (end < first)], axis=1)

    def ids(self, start: int, length: int) -> Array:
        """Return the rows of one subset, in rising order."""
        return np.sort(self.rows.take(np.arange(start, start + length), mode="wrap"))


@kernel
def _measure(
    metric: Metric, rows: Array, order: Array, subsets: Array, queries: Array, best: topk.Shortlists
) -> None:
    for query in range(len(queries)):
        start, length = subsets[query, 0], subsets[query, 1]
        for position in range(start, start + length):
            prefetch_row(rows, order[min(position + _PREFETCH_ROWS, len(order) - 1)])
            row = order[position if position < len(order) else position - len(order)]
            if is_eligible(best.eligible, query, row):
                topk.offer(best, query, distance(metric, queries[query], rows[row]), row)


def measure(
    metric: Metric,
    rows: Array,
    order: KeyOrder,
    subsets: Array,
    request: Request,
    found: Found,
    ids: Array,
) -> None:
    """Measure every row in the subsets of the queries ``ids``, and write them to ``found``."""
    best = topk.start(block := request.of_queries(ids))
    _measure(metric, for_kernels(rows), order.rows, subsets[ids], block.values(), best)
    topk.finish(best, ids, found)
