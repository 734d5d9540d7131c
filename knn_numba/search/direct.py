"""The direct scan: every distance in float64, a *band* of rows at a time.

A band is packed into panels once, and every panel of queries then meets it in the cache. A few
queries would not repay the packing, so they read the rows where they lie, with the same bits.
"""

import math
from typing import NamedTuple

import numpy as np

from knn_numba.distances.metric import Metric, is_unmeasured, measure_rows, measured
from knn_numba.distances.panels import (
    PANEL_QUERIES,
    PANEL_ROWS,
    empty_panels,
    is_unweighted,
    measure_panels,
    measure_unweighted,
    pack,
)
from knn_numba.distances.summation import Columnwise
from knn_numba.runtime import steering
from knn_numba.runtime.arrays import Array
from knn_numba.runtime.cpu import ISA
from knn_numba.runtime.halves import for_kernels
from knn_numba.runtime.instructions import lowest_bit, without_lowest_bit
from knn_numba.runtime.jit import helper, kernel, unsigned
from knn_numba.runtime.threads import checkpoint
from knn_numba.runtime.vector import bits, load, store, zeros
from knn_numba.search import costs
from knn_numba.search.index import query_blocks
from knn_numba.search.request import Request
from knn_numba.search.topk import Shortlists, offer, worst

_FEWEST_PAIRS = 1024  # Fewer pairs would not repay making room for panels.
_NARROW_COLUMNS = 12  # Even a few queries repay packing this many columns each.
_BLOCK_BYTES = 2**19  # This much of the queries' values stays in the second-level cache.
_BAND_ROWS, _BAND_VALUES = 256, 2**12  # A band of narrow rows stays in the first-level cache.
_LANES = (
    ISA.register_bytes // 2
)  # Distances are tested this many at a time. A band is a multiple of it.


class Scratch(NamedTuple):
    numbers: Array  # The numbers of the queries, from 0 on.
    queries: Array  # Panels, as are the rows. There are none if rows are read where they lie.
    rows: Array
    is_unweighted: bool
    values: Array  # The distances from a panel of queries to a band, as ``[query, row]``.


_UNPACKED = np.arange(0), np.empty((0, 0, 0, 0)), np.empty((0, 0, 0, 0)), False


def _repays_packing(n_queries: int, n_rows: int, width: int) -> bool:
    is_shared = n_queries >= PANEL_QUERIES or width <= _NARROW_COLUMNS * n_queries
    return is_shared and n_queries * n_rows >= steering.size("fewest_packed_pairs", _FEWEST_PAIRS)


def scratch_for(metric: Metric, queries: Array, n_rows: int) -> Scratch:
    n_queries, width = queries.shape
    if not (isinstance(metric, Columnwise) and _repays_packing(n_queries, n_rows, width)):
        return Scratch(*_UNPACKED, np.empty((PANEL_QUERIES, _BAND_ROWS)))
    band = min(n_rows, _BAND_ROWS, 1 + (_BAND_VALUES - 1) // width)
    band += -band % _LANES
    return Scratch(
        np.arange(n_queries),
        empty_panels(n_queries, width, PANEL_QUERIES),
        empty_panels(band, width, PANEL_ROWS),
        is_unweighted(metric),
        np.empty((PANEL_QUERIES, band)),
    )


@helper
def _pack_band(metric: Metric, rows: Array, band: Array, scratch: Scratch) -> None:
    if len(scratch.rows):
        pack(metric, rows, band, scratch.rows)


@helper
def _measure(
    metric: Metric, rows: Array, band: Array, queries: Array, query: int, scratch: Scratch
) -> int:
    """Measure a query against a band, and return which row of ``scratch.values`` has the result.

    The queries must come in order from 0, since the first of each panel measures for them all.
    """
    number, turn = divmod(query, PANEL_QUERIES)
    if not len(scratch.rows):
        measure_rows(metric, queries[query], rows, band, scratch.values[turn])
    elif turn == 0:
        panels = scratch.rows[: -(-len(band) // PANEL_ROWS)]
        if scratch.is_unweighted:
            measure_unweighted(metric, scratch.queries[number], panels, scratch.values)
        else:
            measure_panels(metric, scratch.queries[number], panels, scratch.values)
    return turn


@helper
def _distance(metric: Metric, query: Array, row: Array, value: float, scratch: Scratch) -> float:
    """Return the distance for a value from `_measure`. Only panels give placeholders."""
    return measured(value, metric, query, row) if len(scratch.rows) else value


@helper
def _first_bits(count: int) -> int:
    """Return the bits of those lanes that hold one of ``count`` remaining rows."""
    return (1 << min(count, _LANES)) - 1


@kernel
def _scan(
    metric: Metric, rows: Array, ids: Array, queries: Array, best: Shortlists, scratch: Scratch
) -> None:
    """Offer the rows in the rising ``ids`` to every query. No shortlist may hold a later row."""
    pack(metric, queries, scratch.numbers, scratch.queries)
    for first in range(0, len(ids), scratch.values.shape[1]):
        band = ids[first : first + scratch.values.shape[1]]
        _pack_band(metric, rows, band, scratch)
        for query in range(len(queries)):
            values = scratch.values[_measure(metric, rows, band, queries, query, scratch)]
            for start in range(0, len(band), _LANES):
                some, limit = (
                    load(values, unsigned(start), zeros(np.float64, _LANES)),
                    worst(best, query),
                )
                if not bits(some <= limit):
                    continue
                # Rows come in order, so a row that ties can enter only while there is room.
                has_room = best.rows[query, 0] > band[start]
                hits = bits(some <= limit) if has_room else bits(some < limit)
                hits &= _first_bits(len(band) - start)
                while hits:
                    at = start + lowest_bit(hits)
                    hits = without_lowest_bit(hits)
                    value = _distance(metric, queries[query], rows[band[at]], values[at], scratch)
                    offer(best, query, value, band[at])


def fill(metric: Metric, rows: Array, ids: Array, block: Request, best: Shortlists) -> None:
    """Offer the rows in the rising ``ids`` to a block's queries, with pauses for Ctrl-C."""
    values = block.values()
    scratch = scratch_for(metric, values, len(ids))
    count = 1 + int(costs.TASK / costs.direct_pair(metric, rows.shape[1]) / len(values))
    for first in range(0, len(ids), count):
        checkpoint()
        _scan(metric, for_kernels(rows), ids[first : first + count], values, best, scratch)


def blocks(request: Request, query_seconds: float) -> list[Array]:
    """Cut a request's queries into tasks."""
    cached = _BLOCK_BYTES / (8 * request.queries.shape[1] + 16 * request.k)
    return query_blocks(request, min(cached, max(32, costs.TASK / 4 / query_seconds)))


def table(metric: Metric, queries: Array, rows: Array) -> Array:
    """Return the distance from every query to every row, on the calling thread."""
    out = np.empty((len(queries), len(rows)))
    tabulate(metric, queries, rows, out, (slice(0, len(queries)), slice(0, len(rows))))
    return out


def tabulate(
    metric: Metric,
    queries: Array,
    rows: Array,
    out: Array,
    part: tuple[slice, slice],
    mirrors: bool = False,
) -> Array:
    """Fill ``out[part]``, given that part's queries. Return two numbers that show any infinity.

    If the queries are among the rows and the metric is symmetric, ``mirrors`` may be true. Only
    the pairs from the diagonal on are then measured, and each is written on both sides.
    """
    ids = np.arange(part[1].start, part[1].stop)
    scratch = scratch_for(metric, queries, len(ids))
    rows, top = for_kernels(rows), part[0].start
    return np.array(_tabulate(metric, rows, ids, queries, top, out, mirrors, scratch))


@kernel
def _tabulate(
    metric: Metric,
    rows: Array,
    ids: Array,
    queries: Array,
    top: int,
    out: Array,
    mirrors: bool,
    scratch: Scratch,
) -> tuple[float, float]:
    pack(metric, queries, scratch.numbers, scratch.queries)
    least = most = 0.0
    for first in range(0, len(ids), scratch.values.shape[1]):
        band = ids[first : first + scratch.values.shape[1]]
        _pack_band(metric, rows, band, scratch)
        n_queries = min(len(queries), band[-1] + 1 - top) if mirrors else len(queries)
        for query in range(n_queries):
            values = scratch.values[_measure(metric, rows, band, queries, query, scratch)]
            own = out[top + query][band[0] :]
            for start in range(0, len(band), _LANES):
                some = load(values, unsigned(start), zeros(np.float64, _LANES))
                if start + _LANES <= len(band):
                    store(own, unsigned(start), some)
                else:
                    for at in range(start, len(band)):
                        own[at] = values[at]
                doubts = bits(is_unmeasured(some) | (some == math.inf))
                doubts &= _first_bits(len(band) - start)
                while doubts:
                    at = start + lowest_bit(doubts)
                    doubts = without_lowest_bit(doubts)
                    own[at] = _distance(metric, queries[query], rows[band[at]], values[at], scratch)
                    least, most = min(least, own[at]), max(most, own[at])
        if mirrors:
            _mirror(out, top, top + n_queries, band)
    return least, most


@helper
def _mirror(out: Array, top: int, bottom: int, columns: Array) -> None:
    """Copy ``out[top:bottom, columns]`` across the diagonal, a cache line at a time."""
    for start in range(top, bottom, 8):
        for column in columns:
            for row in range(start, min(start + 8, bottom)):
                out[unsigned(column), unsigned(row)] = out[unsigned(row), unsigned(column)]
