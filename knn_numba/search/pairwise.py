"""The full table of distances between two sets of rows."""

import math
import time

import numpy as np

from knn_numba.distances import sparse
from knn_numba.distances.metric import Metric, Tabulated
from knn_numba.distances.panels import PANEL_ROWS
from knn_numba.distances.sparse import StagedRows, measure
from knn_numba.distances.summation import Columnwise
from knn_numba.estimator.validation import in_stored_dtype
from knn_numba.rows.sparse import SparseRows, dense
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

Part = tuple[slice, slice]  # Some queries and some rows.

_BLOCK_QUERIES = 128  # For sparse rows.
_TASKS_PER_THREAD = 4
_LEAST_SHARING = 4  # Fetching a row takes as long as measuring it for this many queries.
_FEW_ROWS = 32  # With more rows, transposing the table costs more than it saves.
# Packing a row costs little once this many queries share it, and they may hold this many values.
_PACKED_QUERIES, _PACKED_VALUES = 256, 2**18
_MIRRORED_COST = 32  # A distance of fewer columns is measured again sooner than it is copied.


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
    queries: Array,
    rows: Array,
    metric: Metric,
    n_threads: int,
    gpus: tuple[int, ...] = (),
    *,
    are_rows: bool = False,
) -> Array:
    """Return the float64 distance from every query to every row, with the same bits as a search.

    If the queries ``are_rows``, with the same values, a symmetric metric measures each pair once.
    """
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
                return _dense_distances(queries, rows, metric, n_threads, are_rows)
        in_numpy = numpy_scan.tabulate(metric, queries, rows)
        charge_since(start)
        if in_numpy is not None:
            check_distances(metric, in_numpy, in_numpy)
            return in_numpy
    return _dense_distances(queries, rows, metric, n_threads, are_rows)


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


def _even_spans(start: int, stop: int, most: float) -> list[slice]:
    """Cut a range into spans of like size, in whole panels where ``most`` allows that."""
    size = math.ceil((stop - start) / math.ceil((stop - start) / max(1.0, most)))
    size += -size % PANEL_ROWS if size > PANEL_ROWS else 0
    return [slice(start + span.start, start + span.stop) for span in spans(stop - start, size)]


def _parts(
    metric: Metric, n_queries: int, n_rows: int, width: int, n_threads: int, mirrors: bool = False
) -> list[Part]:
    """Cut a table into tasks. With ``mirrors``, they leave out what lies below the diagonal."""
    pair_seconds = costs.direct_pair(metric, width)
    seconds = max(n_queries, _LEAST_SHARING) * n_rows * pair_seconds
    seconds = min(max(seconds / (_TASKS_PER_THREAD * n_threads), costs.SHORT_TASK), costs.TASK / 2)
    n_pairs = steering.size("table_pairs", int(seconds / pair_seconds))
    most_queries = max(8, _PACKED_VALUES // width)
    if max(n_queries, _LEAST_SHARING) * n_rows <= n_pairs and n_queries <= most_queries:
        return [(slice(0, n_queries), slice(0, n_rows))]
    # A task takes whole rows of the table, unless its queries would then be too few.
    height = max(n_pairs / n_rows, min(_PACKED_QUERIES, math.sqrt(n_pairs)))
    height = min(height, n_queries, most_queries)
    length = n_pairs / max(height, _LEAST_SHARING)
    return [
        (some, own)
        for some in _even_spans(0, n_queries, height)
        for own in _even_spans(some.start if mirrors else 0, n_rows, length)
    ]


def _dense_distances(
    queries: Array, rows: Array, metric: Metric, n_threads: int, are_rows: bool
) -> Array:
    n_rows, width = rows.shape
    table = np.empty((len(queries), n_rows))
    mirrors = are_rows and metric.is_symmetric and metric.cost(width) >= _MIRRORED_COST

    def fill(part: Part) -> None:
        block = Request(dense(queries[part[0]]), 1).values()
        extremes = direct.tabulate(metric, block, rows, table, part, mirrors)
        check_distances(metric, extremes, extremes)

    def fill_transposed(part: Part) -> None:
        own, some = part
        block = in_stored_dtype(queries[some])
        values = direct.table(metric, Request(rows[own], 1).values(), block)
        check_distances(metric, values, values)
        table[some, own] = values.T

    # A few rows would not repay converting and packing each query, so the two change places.
    is_tall = n_rows <= min(_FEW_ROWS, width) and len(queries) >= _PACKED_QUERIES
    if is_tall and metric.is_symmetric and not isinstance(queries, SparseRows):
        parts = _parts(metric, n_rows, len(queries), width, n_threads)
        parallel_map(fill_transposed, parts, n_threads)
    else:
        parts = _parts(metric, len(queries), n_rows, width, n_threads, mirrors)
        parallel_map(fill, parts, n_threads)
    return table
