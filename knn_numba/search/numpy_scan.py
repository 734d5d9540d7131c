"""The stand-in for every index: all distances by NumPy, for jobs too small to repay compiling.

NumPy runs the metric's own definition, a column at a time on a whole table of pairs. Each of its
operations rounds as a kernel's does, so the bits are the same.
"""

from collections.abc import Callable

import numpy as np

from knn_numba.distances.metric import Metric, by_column
from knn_numba.rows.gpu import to_host
from knn_numba.rows.sparse import dense
from knn_numba.runtime.arrays import Array
from knn_numba.runtime.compiling import StandIn
from knn_numba.runtime.threads import Once, spans
from knn_numba.search.index import Index
from knn_numba.search.request import NO_ROW, Neighbors, Request, no_neighbors

STAND_IN = StandIn(1.0)  # An index's kernels take several seconds to compile.

_TILE_PAIRS, _TILE_ROWS = 2**14, 2**11  # A tile's totals stay in the second-level cache.
_BLOCK_PAIRS = _TILE_VALUES = 2**20
_MOST_VALUES = 2**24  # More rows than this are taken to be meant for jobs that are not small.

# What each column costs a pair, a row or query, and a tile, and what sorting costs a pair.
_PAIR_SECONDS, _ROW_SECONDS, _TILE_SECONDS, _SORT_SECONDS = 3e-9, 1e-8, 2e-5, 8e-8


def seconds_for(metric: Metric, n_rows: int, n_queries: int, n_features: int) -> float:
    """Estimate how long a search would take here. That is for ever if it cannot be done."""
    if not metric.runs_in_numpy or n_rows * n_features > _MOST_VALUES:
        return np.inf
    n_pairs, n_tiles = n_rows * n_queries, 1 + n_rows // _TILE_ROWS
    n_tiles *= 1 + n_queries * n_features // _TILE_VALUES
    each_column = n_pairs * _PAIR_SECONDS + n_tiles * _TILE_SECONDS
    each_column += (n_rows + n_queries) * _ROW_SECONDS
    return n_features * each_column + n_pairs * _SORT_SECONDS


def tabulate(metric: Metric, queries: Array, rows: Array) -> Array | None:
    """Return the distance from every query to every row, unless some pair needs the kernels."""
    table, most = np.empty((len(queries), len(rows))), 1 + _TILE_VALUES // rows.shape[1]
    for own in spans(len(rows), _TILE_ROWS):
        columns = by_column(dense(rows[own]))[:, None]
        for some in spans(len(table), min(most, _TILE_PAIRS // columns.shape[2])):
            tile = metric.distances(by_column(dense(queries[some]))[:, :, None], columns)
            if tile is None:
                return None
            table[some, own] = tile
    return table


def search(metric: Metric, rows: Array, request: Request) -> Neighbors | None:
    """Answer a request, unless some pair needs the kernels."""
    found = no_neighbors(request)
    for span in spans(len(request.queries), 1 + _BLOCK_PAIRS // len(rows)):
        queries, k, _, radii, (keys, ranges), *_ = request.of_queries(span)
        if (table := tabulate(metric, to_host(queries), rows)) is None:
            return None
        if radii is not None:
            table[table > radii[:, None]] = np.nan  # It sorts last.
        for condition in range(keys.shape[1]):
            firsts, counts = ranges[:, condition, :1], ranges[:, condition, 1:]
            table[keys[:, condition] - firsts >= counts] = np.nan
        nearest = table.argsort(axis=1, kind="stable")[:, :k]
        distances, places = np.take_along_axis(table, nearest, 1), (span, slice(nearest.shape[1]))
        found.rows[places] = np.where(np.isnan(distances), NO_ROW, nearest)
        np.copyto(found.distances[places], distances, where=~np.isnan(distances))
    return found


def unless_compiled(
    index: Index, request: Request, compiled: Callable[[Request], Neighbors]
) -> Neighbors:
    """Answer a request by an index's ``compiled`` search, or here if it is small and that isn't."""
    return STAND_IN.run(
        seconds_for(index.metric, index.n_rows, *request.queries.shape),
        lambda: compiled(request),
        lambda: search(index.metric, index.rows, request),
    )


class Postponed(Index):
    """An index whose building would have to compile, and so waits for a job that needs it."""

    def __init__(self, name: str, rows: Array, metric: Metric, build: Callable[[], Index]) -> None:
        super().__init__(rows, metric)
        self.name = name  # type: ignore[misc]
        self._build, self._index = build, Once[Index]()

    def search(self, request: Request) -> Neighbors:
        return self._index.get(self._build).search(request)

    def takes_all_at_once(self, request: Request) -> bool:
        if STAND_IN.affords(seconds_for(self.metric, self.n_rows, *request.queries.shape)):
            return False
        return self._index.get(self._build).takes_all_at_once(request)

    def among(self, ids: Array, n_threads: int) -> Index | None:
        return self._index.get(self._build).among(ids, n_threads)


def built_or_postponed(name: str, rows: Array, metric: Metric, build: Callable[[], Index]) -> Index:
    """Build the index of this name now, unless that would compile and small jobs may yet do."""
    seconds = seconds_for(metric, len(rows), 1, rows.shape[1])
    return STAND_IN.run(seconds, build, lambda: Postponed(name, rows, metric, build))
