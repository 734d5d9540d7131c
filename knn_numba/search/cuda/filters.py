"""The GPU's low-precision filters: which ones a metric gets, and the search that runs one."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from knn_numba.distances import assorted, boolean, minkowski
from knn_numba.distances.metric import Metric, Space
from knn_numba.runtime import record, steering
from knn_numba.runtime.arrays import Array
from knn_numba.search.brute.codes import INT8_RELATIVE_ERROR, fixed_terms, limit_terms
from knn_numba.search.brute.grid import limit_for
from knn_numba.search.brute.pack import ERROR, NORM, SCALE
from knn_numba.search.costs import Precision
from knn_numba.search.cuda import codes, collect, toolchain
from knn_numba.search.cuda.codes import Coder, Codes, GpuCodec
from knn_numba.search.cuda.collect import Heaps, Lists
from knn_numba.search.cuda.memory import (
    WARP_QUERIES,
    WARP_ROWS,
    Pace,
    Slab,
    round_up,
    rows_per_launch,
)
from knn_numba.search.cuda.toolchain import cuda, gpu_kernel, xp

WIDEST = 2**16  # In columns. The bounds are proved up to here, and 127 * 127 * WIDEST fits int32.

_EPSILON = 2.0**-24  # Float32's unit roundoff.
_POWERS_SLACK = 2.0**-10  # This allows for the approximate logarithm and exponential.
# Higher powers would underflow, and for them the widest gap is a close lower bound anyway.
_HIGHEST_POWER = 16
_FIRST_WITH_INT8 = 75  # Older architectures have no int8 mma.sync.

_BLOCK_WARPS = 4  # As in scan.cu.
_WIDEST_TILE = 2**22  # The limit keeps a launch within CUDA's grid height of 65,535 blocks.
# A thread block takes up to `_TURNS` warps of queries in turn, while its rows stay in its own
# cache. It takes fewer if the launch would otherwise have fewer than `_BUSY_BLOCKS` blocks, which
# is what keeps the largest GPUs busy.
_TURNS, _BUSY_BLOCKS = 8, 2048

# The struct of scan.cu and the codec for each metric, keyed by its space or else by its class.
_FLOAT32_FORMS: dict[object, tuple[str, type[GpuCodec]]] = {
    Space.EUCLIDEAN: ("Euclidean", codes.Float32Gaps),
    Space.MANHATTAN: ("Manhattan", codes.Float32Gaps),
    Space.HAMMING: ("Hamming", codes.Float32Gaps),
    minkowski.Chebyshev: ("Chebyshev", codes.Float32Gaps),
    minkowski.Minkowski: ("Minkowski", codes.Float32Gaps),
    assorted.Canberra: ("Canberra", codes.Float32Ratios),
    assorted.BrayCurtis: ("BrayCurtis", codes.Float32Ratios),
    boolean.Jaccard: ("Jaccard", codes.Float32Flags),
    assorted.NanEuclidean: ("NanEuclidean", codes.Float32WithNans),
}


class GpuFilter(NamedTuple):
    form: str  # The struct of scan.cu that totals a pair.
    codec: GpuCodec


def filters_for(metric: Metric, n_features: int, architecture: int) -> list[GpuFilter]:
    """List the filters that are sound for this metric on this kind of GPU, coarsest first."""
    width, known = metric.embedded_width(n_features), metric.space or type(metric)
    if known is Space.PRODUCT and architecture >= _FIRST_WITH_INT8 and width <= WIDEST:
        return [
            GpuFilter("Int8", codes.Int8Products(16 * _EPSILON, relative_error=INT8_RELATIVE_ERROR))
        ]
    if not architecture or width > WIDEST or known not in _FLOAT32_FORMS:
        return []
    (form, codec), slack = _FLOAT32_FORMS[known], 4 * (width + 16) * _EPSILON
    if isinstance(metric, minkowski.Minkowski):
        if not metric.obeys_triangle_inequality:
            return []
        form, slack = form if metric.p <= _HIGHEST_POWER else "Chebyshev", slack + _POWERS_SLACK
    float32 = GpuFilter(form, codec(slack))
    if metric.space is Space.EUCLIDEAN and architecture >= _FIRST_WITH_INT8:
        return [GpuFilter("Int8", codes.Int8Dots(16 * _EPSILON)), float32]
    return [float32]


@gpu_kernel(32, 1)
def _set_limits(
    coder: Coder, queries: Array, terms: Array, lists: Lists, best: Heaps, limits: Array
) -> None:
    """Empty each list into its heap, and have the scan pass what may beat the new k-th best.

    ``limits`` holds the `QueryTerms` of scan.cu. Their formulas are the CPU's.
    """
    query = cuda.grid(1)
    if query >= len(limits):
        return
    codec, metric, grid = coder
    scale, error, norm = terms[query, SCALE], terms[query, ERROR], terms[query, NORM]
    slope, threshold = 0.0, math.nan
    if query < len(best.rows) and not collect.overflowed(lists, query):
        collect.absorb(lists, best, query)
        limit = limit_for(grid, metric, queries[query], best.distances[query, 0])
        slope, threshold = limit_terms(codec, limit, norm, error)
    limits[query, 0] = fixed_terms(codec, scale, norm, error)[1]
    limits[query, 1], limits[query, 2], limits[query, 3] = slope, threshold, 0.0


class _Scan:
    """A block of queries, coded once, with their limits and their lists."""

    def __init__(
        self, form: str, coder: Coder, queries: Array, best: Heaps, pace: Pace, n_bytes: int
    ) -> None:
        self._kernel = toolchain.scan_kernel(form)
        self._coder, self._values, self._best = coder, queries, best
        self._queries = codes.encode_queries(coder, queries, n_bytes)
        self._limits = xp.empty(self._queries.terms.shape, np.float32)
        self.lists = collect.empty_lists(len(queries), pace.capacity)

    def list_passing(self, slab: Slab, rows: Codes, start: int, count: int) -> None:
        """Absorb what the lists hold, and fill them from ``count`` positions of a slab."""
        coder, best, lists, limits = self._coder, self._best, self.lists, self._limits
        _set_limits[len(limits), 1](coder, self._values, self._queries.terms, lists, best, limits)
        n_warps, down = len(limits) // WARP_QUERIES, -(-count // (_BLOCK_WARPS * WARP_ROWS))
        busy_blocks = steering.size("gpu_busy_blocks", _BUSY_BLOCKS)
        across = max(-(-n_warps // _TURNS), min(n_warps, busy_blocks // down))
        power = min(getattr(coder.metric, "p", 1), _HIGHEST_POWER)
        arguments = (
            *(self._queries.words, limits, np.int32(len(best.rows))),
            *(rows.words, rows.terms, np.int32(start), np.int32(start + count)),
            *(np.int32(rows.words.shape[1]), np.float32(len(coder.grid.centre)), np.float32(power)),
            *(np.int64(slab.first), np.int64(slab.stride), np.int64(len(slab.rows))),
            *(*best.eligible, np.int32(best.eligible.keys.shape[1])),
            *(*lists, np.int32(lists.rows.shape[1])),
        )
        record.count("launches")
        self._kernel((across, down), (32 * _BLOCK_WARPS,), arguments)


def search(
    form: str,
    coder: Coder,
    queries: Array,
    slabs: Iterable[tuple[Slab, Codes]],
    best: Heaps,
    pace: Pace,
    n_bytes: int,
    take: collect.Take = None,
) -> Array:
    """Fill and sort the heaps. Return the queries whose lists overflowed, whose heaps are invalid.

    The host only queues work until the end, when it waits once. Scratch takes ``n_bytes``.
    """
    scan = _Scan(form, coder, queries, best, pace, n_bytes)
    precision: Precision = "int8" if form == "Int8" else "float32"
    most_rows = rows_per_launch(coder.metric, len(queries), queries.shape[1], precision)
    widest = min(round_up(most_rows, WARP_ROWS), _WIDEST_TILE)
    for slab, rows in slabs:
        for start, count in pace.tiles(len(slab.rows), widest):
            scan.list_passing(slab, rows, start, count)
            collect.refine(coder.metric, queries, slab, scan.lists)
            if take:
                take(scan.lists)
    collect.finish[len(queries), 1](scan.lists, best)
    return np.flatnonzero(toolchain.download(scan.lists.counts) > pace.capacity)
