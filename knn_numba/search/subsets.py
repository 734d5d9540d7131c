"""The rows that a filter may admit, found without reading the others.

Once the rows are sorted by their keys for one condition, those that a query wants lie next to one
another. They are the query's *subset*, given as a (start, length) that may wrap around the end.
"""

from functools import cached_property

import numpy as np

from knn_numba.distances.metric import Metric
from knn_numba.runtime.arrays import Array
from knn_numba.runtime.halves import for_kernels
from knn_numba.runtime.jit import helper, kernel
from knn_numba.search.hits import offsets_of
from knn_numba.search.request import Request, is_eligible
from knn_numba.search.topk import Shortlists, offer_rows

_QUEUE_ROWS = 256


class KeyOrder:
    """The rows in the order of one condition's keys. Those are ranks, and so are small."""

    def __init__(self, keys: Array) -> None:
        self.keys = keys
        self.starts = offsets_of(np.bincount(keys.view(np.int64)))  # Where each key's rows start.

    @cached_property
    def rows(self) -> Array:
        """The rows by key, and then by number."""
        n_bits = len(self.keys).bit_length()
        if len(self.starts).bit_length() + n_bits > 63:
            return np.argsort(self.keys, kind="stable")
        # NumPy sorts values on vectors, several times as fast as it would sort their positions.
        both = self.keys.view(np.int64) << n_bits | np.arange(len(self.keys))
        both.sort()
        return both & (1 << n_bits) - 1

    def subsets(self, ranges: Array) -> tuple[Array, Array]:
        """Return the start and the length of the subset of each (first, count) of keys."""
        first, end, last = ranges[:, 0], ranges[:, 0] + ranges[:, 1], len(self.starts) - 1
        start = self.starts.take(np.minimum(first, last).view(np.int64))
        stop = self.starts.take(np.minimum(end, last).view(np.int64))
        return start, stop - start + len(self.keys) * (end < first)

    def ids(self, start: int, length: int) -> Array:
        """Return the rows of one subset, in rising order."""
        return np.sort(self.rows.take(np.arange(start, start + length), mode="wrap"))


@helper
def row_at(order: Array, position: int) -> int:
    """Return the row at a position of a subset, which may lie past the end of `KeyOrder.rows`."""
    return order[position if position < len(order) else position - len(order)]  # type: ignore[no-any-return]


@kernel
def _measure(
    metric: Metric,
    rows: Array,
    order: Array,
    subsets: Array,
    queries: Array,
    best: Shortlists,
    queue: Array,
    distances: Array,
) -> None:
    for query in range(len(queries)):
        stop = subsets[query, 0] + subsets[query, 1]
        for first in range(subsets[query, 0], stop, len(queue)):
            size = 0
            for position in range(first, min(first + len(queue), stop)):
                queue[size] = row = row_at(order, position)
                size += is_eligible(best.eligible, query, row)
            offer_rows(metric, rows, queue[:size], queries[query], best, query, distances)


def measure(
    metric: Metric, rows: Array, order: Array, subsets: Array, block: Request, best: Shortlists
) -> int:
    """Offer each query every row of its subset of `KeyOrder.rows`, and count the rows."""
    scratch = np.empty(_QUEUE_ROWS, np.int64), np.empty(_QUEUE_ROWS)
    _measure(metric, for_kernels(rows), order, subsets, block.values(), best, *scratch)
    return int(subsets[:, 1].sum())
