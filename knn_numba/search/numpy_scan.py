"""The stand-in for every index: all distances by NumPy, for jobs too small to repay compiling.

NumPy runs the metric's own definition, a column at a time on a whole table of pairs. Each of its
operations rounds as a kernel's does, so the bits are the same.
"""

import numpy as np

from knn_numba.distances.metric import Metric, by_column
from knn_numba.rows.gpu import to_host
from knn_numba.rows.sparse import dense
from knn_numba.runtime.arrays import Array
from knn_numba.runtime.threads import spans
from knn_numba.search.hits import Runs
from knn_numba.search.request import NO_ROW, Found, Neighbors, Request, empty_found, unpadded

_TILE_PAIRS, _TILE_ROWS = 2**14, 2**11  # A tile's totals stay in the second-level cache.
_BLOCK_PAIRS = _TILE_VALUES = 2**20


@np.errstate(all="ignore")  # Kernels do not warn either.
def tabulate(metric: Metric, queries: Array, rows: Array) -> Array | None:
    """Return the distance from every query to every row, or None if a pair needs the kernels."""
    table, most = np.empty((len(queries), len(rows))), 1 + _TILE_VALUES // rows.shape[1]
    for own in spans(len(rows), _TILE_ROWS):
        columns = by_column(dense(rows[own]))[:, None]
        for some in spans(len(table), min(most, _TILE_PAIRS // columns.shape[2])):
            tile = metric.distances(by_column(dense(queries[some]))[:, :, None], columns)
            if tile is None:
                return None
            table[some, own] = tile
    return table


def search(metric: Metric, rows: Array, request: Request) -> Found | None:
    """Answer a request, or return None if some pair needs the kernels."""
    found = empty_found(request)
    for span in spans(len(request.queries), 1 + _BLOCK_PAIRS // len(rows)):
        queries, k, _, radii, (keys, ranges), *_ = request.of_queries(span)
        if (table := tabulate(metric, to_host(queries), rows)) is None:
            return None
        if radii is not None:
            table[table > radii[:, None]] = np.nan  # NaN sorts last.
        for condition in range(keys.shape[1]):
            firsts, counts = ranges[:, condition, :1], ranges[:, condition, 1:]
            table[keys[:, condition] - firsts >= counts] = np.nan
        nearest = table.argsort(axis=1, kind="stable")[:, : None if request.within else k]
        distances = np.take_along_axis(table, nearest, 1)
        is_padding = np.isnan(distances)
        nearest[is_padding] = NO_ROW
        np.copyto(distances, np.inf if radii is None else radii[:, None], where=is_padding)
        own = Neighbors(distances, nearest)
        found.put(span, Runs.of(unpadded(own)) if request.within else own)
    return found
