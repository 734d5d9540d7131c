"""All the rows within a radius, by requests for the k best.

A query that fills all k ranks may have more rows within its radius, so the search is repeated for
that query with a larger k.
"""

from collections.abc import Iterator

import numpy as np

from knn_numba.rows.gpu import to_host
from knn_numba.runtime import steering
from knn_numba.runtime.arrays import Array
from knn_numba.runtime.threads import spans
from knn_numba.search.checks import check_neighbors
from knn_numba.search.plan.execute import search
from knn_numba.search.plan.segments import Segments
from knn_numba.search.request import NO_ROW, Request

_FIRST_QUERIES, _LEAST_K, _GROWTH = 192, 16, 16
_BLOCK_ENTRIES = 2**20

Hits = tuple[Array, Array, Array]  # Each query's count, and then all their distances and rows.


def _block_queries(k: int) -> int:
    return max(1, steering.size("block_neighbors", _BLOCK_ENTRIES) // k)


def _ask(rows: Segments, request: Request) -> Iterator[Hits]:
    """Yield the hits of successive queries. Those that fill all k ranks are asked again."""
    distances, found = map(to_host, search(rows, request))
    held = found != NO_ROW
    full = np.flatnonzero(held[:, -1]) if request.k < rows.n_rows else np.empty(0, np.int64)
    held[full], done = False, 0
    k = min(_GROWTH * request.k, rows.n_rows)
    for span in spans(len(full), _block_queries(k)):
        ids = full[span]
        for counts, *more in _ask(rows, request.of_queries(ids)._replace(k=k)):
            # The queries ``own`` now have their hits. Yield every query up to the last of them,
            # with the new hits inserted among those of the queries that needed no second search.
            own, ids = ids[: len(counts)], ids[len(counts) :]
            some = slice(done, own[-1] + 1)
            totals = np.count_nonzero(held[some], axis=1)
            positions = np.repeat(np.cumsum(totals)[own - done], counts)
            totals[own - done], done = counts, some.stop
            yield (
                totals,
                np.insert(distances[some][held[some]], positions, more[0]),
                np.insert(found[some][held[some]], positions, more[1]),
            )
    if len(rest := held[done:]):
        yield np.count_nonzero(rest, axis=1), distances[done:][rest], found[done:][rest]


def blocks_within(rows: Segments, request: Request) -> Iterator[Hits]:
    """Yield the hits of successive queries, in bounded memory. The request's own k is not used."""
    first, size, k = 0, _FIRST_QUERIES, _LEAST_K
    while first < len(request.queries):
        k = min(k, rows.n_rows)
        size, all_counts = min(size, _block_queries(k)), []
        for hits in _ask(rows, request.of_queries(slice(first, first + size))._replace(k=k)):
            check_neighbors(rows.metric, hits[1], hits[1])
            all_counts.append(hits[0])
            yield hits
        # The next block gets twice the k that 95% of these queries needed. A few queries with far
        # more rows are cheaper to ask again than to make room for.
        counts = np.concatenate(all_counts)
        typical = int(np.partition(counts, len(counts) * 19 // 20)[len(counts) * 19 // 20])
        first, size, k = first + size, 8 * size, max(_LEAST_K, 2 * typical)
