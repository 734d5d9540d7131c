"""The collector: each query's list of the rows that a tile passes, and its heap of the best.

The heaps are max-heaps in the order (distance, row), which start as k copies of (radius, NO_ROW).
The result therefore does not depend on the order in which threads fill a list. If all the rows
within a radius are wanted, a heap is that one entry, and `take_hits` empties the lists instead.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from knn_numba.distances.metric import Metric, distance, is_unmeasured
from knn_numba.runtime import steering
from knn_numba.runtime.arrays import Array
from knn_numba.search import lists as host
from knn_numba.search.cuda.memory import Slab
from knn_numba.search.cuda.toolchain import cuda, device_function, download, gpu_kernel, upload, xp
from knn_numba.search.hits import Hits
from knn_numba.search.request import NO_ROW, Eligible, Request
from knn_numba.search.sorting import before

ENTRY_BYTES = 16

_WARP = 32
_BUSY_THREADS = 2**18  # The largest GPUs run about this many threads at once.


class Heaps(NamedTuple):
    """One heap for each query."""

    distances: Array
    rows: Array
    eligible: Eligible


class Lists(NamedTuple):
    """Each query's candidates among the eligible rows of one slab, with their distances.

    A distance for which `is_unmeasured` is true has yet to be computed by `refine`.
    """

    # A count above the capacity marks a list that has overflowed, which is never read or emptied.
    counts: Array
    rows: Array
    distances: Array


# What is done with the lists of each tile once they are measured, before the heaps take the rest.
Take: TypeAlias = Callable[[Lists], None] | None


def empty_lists(n_queries: int, capacity: int) -> Lists:
    shape = (n_queries, capacity)
    return Lists(xp.zeros(n_queries, np.int32), xp.empty(shape, np.int64), xp.empty(shape))


def with_keys_on_gpu(request: Request) -> Request:
    """Upload the rows' keys, which all the blocks of a request share."""
    return request._replace(eligible=request.eligible._replace(keys=upload(request.eligible.keys)))


def empty_heaps(request: Request) -> Heaps:
    """Make heaps that admit rows up to each query's radius. The request's keys are on the GPU."""
    shape = len(request.queries), 1 if request.within else request.k
    keys, ranges = request.eligible
    distances = xp.empty(shape)
    distances[:] = np.inf if request.radii is None else upload(request.radii)[:, None]
    return Heaps(distances, xp.full(shape, NO_ROW, np.int64), Eligible(keys, upload(ranges)))


@device_function
def overflowed(lists: Lists, query: int) -> bool:
    return lists.counts[query] > lists.rows.shape[1]  # type: ignore[no-any-return]


@device_function
def _sink(distances: Array, rows: Array, size: int, value: float, row: int) -> None:
    """Replace the root of the heap ``[:size]`` with an entry, and restore the heap's order."""
    hole = 0
    while 2 * hole + 1 < size:
        child = 2 * hole + 1
        right = min(child + 1, size - 1)
        if before(distances[child], rows[child], distances[right], rows[right]):
            child = right
        if not before(value, row, distances[child], rows[child]):
            break
        distances[hole], rows[hole] = distances[child], rows[child]
        hole = child
    distances[hole], rows[hole] = value, row


@gpu_kernel(_WARP, 4)
def _refine(metric: Metric, queries: Array, slab: Slab, lists: Lists, n_lanes: int) -> None:
    """Thread (lane, query) measures every ``n_lanes``-th entry of that query's list."""
    lane, query = cuda.grid(2)
    if lane >= n_lanes or query >= len(queries) or overflowed(lists, query):
        return
    for slot in range(lane, lists.counts[query], n_lanes):
        if is_unmeasured(lists.distances[query, slot]):
            row = slab.rows[lists.rows[query, slot] - slab.first]
            lists.distances[query, slot] = distance(metric, queries[query], row)


def refine(metric: Metric, queries: Array, slab: Slab, lists: Lists) -> None:
    """Compute the float64 distance of each listed row that lacks one."""
    n_lanes = steering.size("gpu_refining_lanes", max(_WARP, _BUSY_THREADS // len(queries)))
    n_lanes = min(n_lanes, lists.rows.shape[1])
    _refine[n_lanes, len(queries)](metric, queries, slab, lists, n_lanes)


def take_hits(best: Heaps, kept: host.Lists, lists: Lists) -> None:
    """Move the measured rows within each radius to the host, except from lists that overflowed."""
    capacity = lists.rows.shape[1]
    sizes = xp.where(lists.counts > capacity, 0, lists.counts)
    is_hit = (xp.arange(capacity) < sizes[:, None]) & (lists.distances <= best.distances)
    parts = is_hit.sum(axis=1), lists.distances[is_hit], lists.rows[is_hit]
    host.extend(kept, Hits(*map(download, parts)))
    lists.counts[:] -= sizes


@device_function
def absorb(lists: Lists, best: Heaps, query: int) -> None:
    """Move a query's list into its heap. The list must be measured and must not have overflowed."""
    distances, rows = best.distances[query], best.rows[query]
    for slot in range(lists.counts[query]):
        value, row = lists.distances[query, slot], lists.rows[query, slot]
        if before(value, row, distances[0], rows[0]):
            _sink(distances, rows, len(rows), value, row)
    lists.counts[query] = 0


@gpu_kernel(_WARP, 1)
def absorb_all(lists: Lists, best: Heaps) -> None:
    query = cuda.grid(1)
    if query < len(best.rows):
        absorb(lists, best, query)


@gpu_kernel(_WARP, 1)
def finish(lists: Lists, best: Heaps) -> None:
    """Absorb the last lists, and sort each heap in place, nearest first."""
    query = cuda.grid(1)
    if query >= len(best.rows) or overflowed(lists, query):
        return
    absorb(lists, best, query)
    distances, rows = best.distances[query], best.rows[query]
    for last in range(len(rows) - 1, 0, -1):
        value, row = distances[last], rows[last]
        distances[last], rows[last] = distances[0], rows[0]
        _sink(distances, rows, last, value, row)
