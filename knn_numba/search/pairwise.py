"""The full table of distances between two sets of rows."""

from functools import partial

import numpy as np

from knn_numba.distances import sparse
from knn_numba.distances.metric import Metric, Tabulated
from knn_numba.distances.sparse import StagedRows, measure
from knn_numba.distances.summation import Columnwise
from knn_numba.rows.sparse import SparseRows, dense
from knn_numba.runtime.arrays import Array
from knn_numba.runtime.jit import kernel
from knn_numba.runtime.threads import parallel_map, spans
from knn_numba.search import direct, numpy_scan
from knn_numba.search.checks import check_distances
from knn_numba.search.index import TASK_COST
from knn_numba.search.request import Request

_BLOCK_VALUES = 2**16  # A block of queries this large stays in the second-level cache.
_BLOCK_QUERIES = 128
_TILE_ROWS = 4096


@kernel
def _tabulate_sparse(
    metric: Columnwise, queries: StagedRows, rows: StagedRows, out: Array, scratch: sparse.Scratch
) -> None:
    for query in range(len(out)):
        for row in range(out.shape[1]):
            out[query, row] = measure(metric, queries, query, rows, row, scratch)


def _sparse_distances(queries: Array, rows: Array, metric: Columnwise, n_threads: int) -> Array:
    table, staged = np.empty((len(queries), len(rows))), sparse.stage_rows(metric, rows, n_threads)

    def fill(span: slice) -> None:
        block = sparse.stage_queries(metric, queries[span])
        scratch = sparse.scratch_for(metric, block, staged)
        _tabulate_sparse(metric, block, staged, table[span], scratch)
        check_distances(metric, table[span], table[span])

    size = min(_BLOCK_QUERIES, TASK_COST / len(rows) / sparse.pair_cost(metric, staged))
    parallel_map(fill, spans(len(queries), max(1, int(size))), n_threads)
    return table


def all_distances(
    queries: Array, rows: Array, metric: Metric, n_threads: int, gpus: tuple[int, ...] = ()
) -> Array:
    """Return the float64 distance from every query to every row, with a search's very bits."""
    if gpus:
        from knn_numba.search.cuda import several

        return several.all_distances(queries, rows, metric, gpus)
    if isinstance(metric, Tabulated):
        table = metric.tabulate(dense(queries).astype(np.float64), rows)
        check_distances(metric, table, table)
        return table
    if isinstance(rows, SparseRows) and isinstance(metric, Columnwise) and not rows.suits_dense:
        return _sparse_distances(queries, rows, metric, n_threads)

    def in_numpy() -> Array | None:
        if (table := numpy_scan.tabulate(metric, queries, rows)) is not None:
            check_distances(metric, table, table)
        return table

    seconds = numpy_scan.seconds_for(metric, len(rows), *queries.shape)
    compiled = partial(_dense_distances, queries, dense(rows), metric, n_threads)
    return numpy_scan.STAND_IN.run(seconds, compiled, in_numpy)


def _dense_distances(queries: Array, rows: Array, metric: Metric, n_threads: int) -> Array:
    table = np.empty((len(queries), len(rows)))

    def fill(tile: tuple[slice, slice]) -> None:
        block = Request(dense(queries[tile[0]]), 1).values()
        direct.tabulate(metric, rows, tile[1], block, table[tile[0]])
        check_distances(metric, table[tile], table[tile])

    n_queries = max(8, min(_BLOCK_QUERIES, _BLOCK_VALUES // rows.shape[1]))
    n_rows = max(1, min(_TILE_ROWS, int(TASK_COST / n_queries / metric.cost(rows.shape[1]))))
    tiles = [(q, r) for q in spans(len(queries), n_queries) for r in spans(len(rows), n_rows)]
    parallel_map(fill, tiles, n_threads)
    return table
