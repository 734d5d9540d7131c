"""The full table of distances between two sets of rows."""

import time

import numpy as np

from knn_numba.distances import sparse
from knn_numba.distances.metric import Metric, Tabulated
from knn_numba.distances.sparse import StagedRows, measure
from knn_numba.distances.summation import Columnwise
from knn_numba.rows.sparse import dense
from knn_numba.runtime import steering
from knn_numba.runtime.arrays import Array
from knn_numba.runtime.compiling import unless_compiling
from knn_numba.runtime.jit import kernel
from knn_numba.runtime.threads import parallel_map, spans
from knn_numba.search import costs, direct, numpy_scan
from knn_numba.search.checks import check_distances
from knn_numba.search.plan.devices import shares
from knn_numba.search.plan.small_jobs import charge_since, suits_numpy
from knn_numba.search.plan.survey import stay_sparse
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

    pair_seconds = costs.columns(sparse.pair_cost(metric, staged))
    size = min(_BLOCK_QUERIES, costs.TASK / len(rows) / pair_seconds)
    parallel_map(fill, spans(len(queries), max(1, int(size))), n_threads)
    return table


def all_distances(
    queries: Array, rows: Array, metric: Metric, n_threads: int, gpus: tuple[int, ...] = ()
) -> Array:
    """Return the float64 distance from every query to every row, with the same bits as a search."""
    if gpus:
        return _on_gpus(queries, rows, metric, gpus)
    if isinstance(metric, Tabulated):
        table = metric.tabulate(dense(queries).astype(np.float64), rows)
        check_distances(metric, table, table)
        return table
    if isinstance(metric, Columnwise) and stay_sparse(rows, type(metric)):
        return _sparse_distances(queries, rows, metric, n_threads)
    rows = dense(rows)
    if suits_numpy(metric, len(rows), *queries.shape):
        start = time.thread_time()
        if "numpy" not in steering.current().force:
            with unless_compiling():
                return _dense_distances(queries, rows, metric, n_threads)
        in_numpy = numpy_scan.tabulate(metric, queries, rows)
        charge_since(start)
        if in_numpy is not None:
            check_distances(metric, in_numpy, in_numpy)
            return in_numpy
    return _dense_distances(queries, rows, metric, n_threads)


def _on_gpus(queries: Array, rows: Array, metric: Metric, gpus: tuple[int, ...]) -> Array:
    """Make the table on GPUs. Several GPUs share the queries, and fill an array on the host."""
    from knn_numba.search.cuda.index import all_distances as on_gpu  # This loads CUDA.

    if len(gpus) == 1:
        return on_gpu(queries, rows, metric, *gpus)
    table, parts = np.empty((len(queries), len(rows))), shares(len(queries), gpus)
    parallel_map(
        lambda part: on_gpu(queries[part[1]], rows, metric, part[0], table[part[1]]),
        parts,
        steering.size("gpu_threads", len(gpus)),
    )
    return table


def _dense_distances(queries: Array, rows: Array, metric: Metric, n_threads: int) -> Array:
    table = np.empty((len(queries), len(rows)))

    def fill(tile: tuple[slice, slice]) -> None:
        block = Request(dense(queries[tile[0]]), 1).values()
        direct.tabulate(metric, rows, tile[1], block, table[tile[0]])
        check_distances(metric, table[tile], table[tile])

    n_queries = max(8, min(_BLOCK_QUERIES, _BLOCK_VALUES // rows.shape[1]))
    affordable_rows = int(costs.TASK / n_queries / costs.distance(metric, rows.shape[1]))
    n_rows = max(1, min(_TILE_ROWS, affordable_rows))
    tiles = [(q, r) for q in spans(len(queries), n_queries) for r in spans(len(rows), n_rows)]
    parallel_map(fill, tiles, n_threads)
    return table
