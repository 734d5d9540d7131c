"""The direct search: every distance in float64.

A tile of rows and the block of queries are staged as panels, ``[column, position]``, so that a
warp reads consecutive addresses. A thread sets one row against a strip of queries in registers,
and a block's threads share both through the cache. As on the CPU, a panel may leave a pair to the
metric's `distance`; a metric that is not `Columnwise` is asked about every pair.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from knn_numba.distances.metric import Metric, distance, is_unmeasured, stage
from knn_numba.distances.summation import N_PARTIALS, Columnwise, combine, finish, terms
from knn_numba.runtime.arrays import Array
from knn_numba.runtime.threads import spans
from knn_numba.search.cuda import collect
from knn_numba.search.cuda.collect import Heaps, Lists
from knn_numba.search.cuda.memory import Pace, Slab, round_up, row_at, rows_per_launch
from knn_numba.search.cuda.toolchain import cuda, device_function, gpu_kernel, xp
from knn_numba.search.request import is_eligible
from knn_numba.search.sorting import before

_STRIP = 8


class _Tile(NamedTuple):
    """Staged queries, padded to whole strips, and staged rows from position ``start`` on."""

    queries: Array
    rows: Array
    start: int
    n_rows: int


@gpu_kernel(128, 1)
def _stage(metric: Columnwise, slab: Slab, start: int, count: int, panel: Array) -> None:
    position = cuda.grid(1)
    if position < count:
        stage(metric, slab.rows[row_at(slab, start + position)], panel[:, position])


@device_function
def _append(lists: Lists, best: Heaps, query: int, row: int, value: float) -> None:
    """List a row if it is eligible. The list must have room."""
    if is_eligible(best.eligible, query, row):
        slot = cuda.atomic.add(lists.counts, query, 1)
        lists.rows[query, slot], lists.distances[query, slot] = row, value


@device_function
def _fold_strip(
    metric: Columnwise, tile: _Tile, position: int, first: int, partials: Array, totals: Array
) -> None:
    """Do `fold` for one row and the queries from ``first``, into ``totals[lane, :]``."""
    for lane in range(_STRIP):
        totals[lane, 0] = totals[lane, 1] = 0.0
    for partial in range(N_PARTIALS):
        for lane in range(_STRIP):
            partials[lane, 0] = partials[lane, 1] = 0.0
        for column in range(partial, len(metric.weights), N_PARTIALS):
            x, weight = tile.rows[column, position], metric.weights[column]
            queries = tile.queries[column, first:]
            for lane in range(_STRIP):
                a, b = terms(metric, queries[lane], x, weight)
                partials[lane, 0] = combine(metric, partials[lane, 0], a)
                partials[lane, 1] = combine(metric, partials[lane, 1], b)
        for lane in range(_STRIP):
            totals[lane, 0] = combine(metric, totals[lane, 0], partials[lane, 0])
            totals[lane, 1] = combine(metric, totals[lane, 1], partials[lane, 1])


@gpu_kernel(64, 4)
def _scan(metric: Columnwise, tile: _Tile, slab: Slab, best: Heaps, lists: Lists) -> None:
    """List the rows that beat a query's k-th best. A list must have room for the whole tile."""
    position, strip = cuda.grid(2)
    first = strip * _STRIP
    if position >= tile.n_rows or first >= len(best.rows):
        return
    partials = cuda.local.array((_STRIP, 2), np.float64)
    totals = cuda.local.array((_STRIP, 2), np.float64)
    _fold_strip(metric, tile, position, first, partials, totals)
    row = slab.first + row_at(slab, tile.start + position)
    for lane in range(_STRIP):
        query, value = first + lane, finish(metric, totals[lane, 0], totals[lane, 1])
        if query < len(best.rows) and before(
            value, row, best.distances[query, 0], best.rows[query, 0]
        ):
            _append(lists, best, query, row, value)


@gpu_kernel(64, 4)
def _list_all(slab: Slab, start: int, count: int, best: Heaps, lists: Lists) -> None:
    """List a whole tile for every query, unmeasured."""
    position, query = cuda.grid(2)
    if position < count and query < len(best.rows):
        _append(lists, best, query, slab.first + row_at(slab, start + position), 0.0)


@gpu_kernel(64, 4)
def _tabulate(metric: Columnwise, tile: _Tile, out: Array) -> None:
    """Write the panels' distances in ``out[:, start : start + n_rows]``."""
    position, strip = cuda.grid(2)
    first = strip * _STRIP
    if position >= tile.n_rows or first >= len(out):
        return
    partials = cuda.local.array((_STRIP, 2), np.float64)
    totals = cuda.local.array((_STRIP, 2), np.float64)
    _fold_strip(metric, tile, position, first, partials, totals)
    for lane in range(_STRIP):
        value = finish(metric, totals[lane, 0], totals[lane, 1])
        if first + lane < len(out):
            out[first + lane, tile.start + position] = value


@gpu_kernel(64, 4)
def _measure_the_rest(metric: Metric, queries: Array, rows: Array, out: Array) -> None:
    row, query = cuda.grid(2)
    if row < len(rows) and query < len(queries) and is_unmeasured(out[query, row]):
        out[query, row] = distance(metric, queries[query], rows[row])


class _Panels:
    """A block of queries, staged once, and room to stage ``widest`` rows."""

    def __init__(self, metric: Columnwise, queries: Array, widest: int) -> None:
        n_queries, n_features = queries.shape
        self.metric, self.n_strips = metric, round_up(n_queries, _STRIP) // _STRIP
        self._queries = xp.zeros((n_features, self.n_strips * _STRIP))
        self._rows = xp.empty((n_features, widest))
        _stage[n_queries, 1](metric, Slab(queries), 0, n_queries, self._queries)

    def load(self, slab: Slab, start: int, count: int) -> _Tile:
        _stage[count, 1](self.metric, slab, start, count, self._rows)
        return _Tile(self._queries, self._rows, start, count)


def search(
    metric: Metric,
    queries: Array,
    slabs: Iterable[Slab],
    best: Heaps,
    pace: Pace,
    most_rows: int,
    n_bytes: int,
    take: collect.Take = None,
) -> None:
    """Fill and sort the heaps, with tiles of ``n_bytes``. No slab has more than ``most_rows``."""
    n_queries, n_features = queries.shape
    fitting = max(1, n_bytes // (collect.ENTRY_BYTES * n_queries + 8 * n_features))
    widest = min(most_rows, fitting, rows_per_launch(metric, n_queries, n_features, "float64"))
    lists = collect.empty_lists(n_queries, widest)
    panels = _Panels(metric, queries, widest) if isinstance(metric, Columnwise) else None
    for slab in slabs:
        for start, count in pace.tiles(len(slab.rows), widest):
            collect.absorb_all[n_queries, 1](lists, best)
            if panels is None:
                _list_all[count, n_queries](slab, start, count, best, lists)
            else:
                tile = panels.load(slab, start, count)
                _scan[count, panels.n_strips](panels.metric, tile, slab, best, lists)
            collect.refine(metric, queries, slab, lists)
            if take:
                take(lists)
    collect.finish[n_queries, 1](lists, best)


def table(metric: Metric, queries: Array, rows: Array, n_bytes: int) -> Array:
    """Return the distance from every query to every row, with panels of ``n_bytes``."""
    out: Array = xp.zeros((len(queries), len(rows)))
    if isinstance(metric, Columnwise):
        widest = min(len(rows), max(1, n_bytes // (8 * rows.shape[1])))
        panels = _Panels(metric, queries, widest)
        for span in spans(len(rows), widest):
            tile = panels.load(Slab(rows), span.start, span.stop - span.start)
            _tabulate[tile.n_rows, panels.n_strips](metric, tile, out)
    _measure_the_rest[len(rows), len(queries)](metric, queries, rows, out)
    return out
