"""Screening a subset in float32 for the queries that share it, with no index.

A few rows at a time are rounded to float32 points, and each pair gets a *total*, the square of the
distance between its points. A query then measures its rows from the lowest totals up, until the
rest exceed its *ceiling*. ``docs/internals/proofs.md`` shows that no neighbour does.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from knn_numba.distances.metric import Metric, Space, embed, in_space
from knn_numba.runtime import record, steering
from knn_numba.runtime.arrays import Array, aligned_zeros
from knn_numba.runtime.cpu import ISA
from knn_numba.runtime.halves import for_kernels
from knn_numba.runtime.instructions import (
    count_bits,
    lowest_bit,
    prefetch,
    prefetch_row,
    without_lowest_bit,
)
from knn_numba.runtime.jit import helper, kernel, subroutine
from knn_numba.runtime.shuffles import deal, join, repeat, split
from knn_numba.runtime.vector import (
    Vector,
    bits,
    fill,
    lane_max,
    lane_min,
    lane_sum,
    load,
    multiply_add,
    select,
    store,
    zeros,
)
from knn_numba.search.index import MARGIN
from knn_numba.search.request import Request, is_eligible
from knn_numba.search.subsets import row_at
from knn_numba.search.topk import Shortlists, offer_rows, settle, worst

_NARROWEST = 16  # Screening narrower rows would take as long as measuring them.
_LANES, _TILE_QUERIES = 16, 4
_TILE_ROWS = 4 if ISA.register_bytes == 64 else 1  # A tile's sums must stay in registers.
_QUERY_LANES, _ROW_LANES = _TILE_QUERIES * _LANES, _TILE_ROWS * _LANES
_TILE_LANES = _TILE_QUERIES * _ROW_LANES
_QUERIES, _ROWS = 64, 1024  # The totals of this many pairs stay in the second-level cache.
_TOTAL_LANES, _BISECTIONS = 32, 16
_ROUNDING, _SMALLEST = 2.0**-24, 2.0**-149  # Of float32.


class _Scratch(NamedTuple):
    point: Array  # This and the float32 points are padded with zeros to whole vectors.
    queries: Array  # [tile, run of columns, query, lane]
    rows: Array  # [run of columns, row, lane]
    errors: Array  # [query]
    totals: Array  # [query, row]. NaN marks padding, and the rows that a query is done with.
    ids: Array  # [row]
    queue: Array
    distances: Array


def serves(metric: Metric, width: int) -> bool:
    return metric.space is Space.EUCLIDEAN and width >= _NARROWEST


@subroutine
def _round(metric: Metric, row: Array, point: Array, tile: Array, at: int) -> float:
    """Write a row's point in float32 to a tile, and return the error that it had in float64."""
    error = embed(metric, row, point)
    for run in range(len(tile)):
        store(tile, (run, at, 0), load(point, run * _LANES, zeros(np.float64, _LANES)))
    return error if error < math.inf else math.inf


@helper
def _add_adjacent(sums: Vector) -> Vector:
    evens, odds = deal(sums)
    return evens + odds


@helper
def _total_tile(queries: Array, rows: Array, ahead: Array) -> Vector:
    """Total a tile of pairs, as lanes [query, row], and prefetch the row ``ahead`` meanwhile."""
    sums = zeros(np.float32, _TILE_LANES)
    for run in range(len(rows)):
        prefetch(ahead, run * _LANES)
        x = load(rows, (run, 0, 0), zeros(np.float32, _ROW_LANES))
        a, b, c, d = split(load(queries, (run, 0, 0), zeros(np.float32, _QUERY_LANES)), _LANES)
        q = join(join(repeat(a, x), repeat(b, x)), join(repeat(c, x), repeat(d, x)))
        gaps = q - repeat(x, q)
        sums = multiply_add(gaps, gaps, sums)
    return _add_adjacent(_add_adjacent(_add_adjacent(_add_adjacent(sums))))


@helper
def _total(metric: Metric, rows: Array, ids: Array, n_queries: int, scratch: _Scratch) -> float:
    """Write the totals of ``rows[ids]``, and return the largest error among their points."""
    error, last, n_tiles = 0.0, len(ids) - 1, -(-n_queries // _TILE_QUERIES)
    for first in range(0, len(ids), _TILE_ROWS):
        for at, row in enumerate(ids[first : first + _TILE_ROWS]):
            error = max(error, _round(metric, rows[row], scratch.point, scratch.rows, at))
        # Each tile prefetches one of the next rows, since a burst of requests would stall.
        for at in range(n_tiles, _TILE_ROWS):
            prefetch_row(rows, ids[min(first + _TILE_ROWS + at, last)])
        for tile in range(n_tiles):
            ahead = rows[ids[min(first + _TILE_ROWS + min(tile, _TILE_ROWS), last)]]
            totals = split(_total_tile(scratch.queries[tile], scratch.rows, ahead), _TILE_ROWS)
            for at in range(_TILE_QUERIES):
                store(scratch.totals, (tile * _TILE_QUERIES + at, first), totals[at])
    return error


@helper
def _ceiling(metric: Metric, limit: float, error: float, width: int) -> float:
    """Return a total that no row within ``limit`` exceeds, given the errors of the points."""
    reach = in_space(metric, limit) * MARGIN + error
    ceiling = (reach * reach + 2 * width * _SMALLEST) * math.exp((width + 2) * _ROUNDING)
    return np.float32(ceiling if ceiling < math.inf else math.inf)  # type: ignore[return-value]


@helper
def _span(totals: Array, size: int) -> tuple[float, float]:
    """Pad the totals, make any NaN among them 0, and return the least and the greatest."""
    like = zeros(np.float32, _TOTAL_LANES)
    lows, highs = fill(like, math.inf), like
    store(totals, size, fill(like, totals[0]))
    for start in range(0, size, _TOTAL_LANES):
        some = max(like, load(totals, start, like))
        lows, highs = min(lows, some), max(highs, some)
        store(totals, start, some)
    store(totals, size, fill(like, math.nan))
    return lane_min(lows), lane_max(highs)


@helper
def _bisect(totals: Array, count: int, low: float, high: float) -> float:
    """Return a value that about ``count`` of the totals are within, or else ``high``."""
    for _ in range(_BISECTIONS):
        middle: Any = np.float32(0.5 * (low + high))
        n_within = 0
        for start in range(0, len(totals), _TOTAL_LANES):
            n_within += count_bits(
                bits(load(totals, start, zeros(np.float32, _TOTAL_LANES)) <= middle)
            )
        low, high = (low, middle) if n_within >= count else (middle, high)
        if count <= n_within <= count + count // 4:
            break
    return high


@helper
def _enqueue(totals: Array, limit: float, best: Shortlists, query: int, scratch: _Scratch) -> int:
    """Cross out the totals within the limit. Queue their eligible rows, and count those."""
    size = 0
    for start in range(0, len(totals), _TOTAL_LANES):
        some = load(totals, start, zeros(np.float32, _TOTAL_LANES))
        store(totals, start, select(some <= limit, math.nan, some))
        hits = bits(some <= limit)
        while hits:
            scratch.queue[size] = row = scratch.ids[start + lowest_bit(hits)]
            size, hits = size + is_eligible(best.eligible, query, row), without_lowest_bit(hits)
    return size


@kernel
def _screen(
    metric: Metric,
    rows: Array,
    order: Array,
    subsets: Array,
    queries: Array,
    best: Shortlists,
    scratch: _Scratch,
) -> int:
    first, n_measured, width = 0, 0, len(scratch.point)
    while first < len(queries):
        start, length, n_queries = subsets[first, 0], subsets[first, 1], 0
        for query in range(first, min(first + _QUERIES, len(queries))):
            if subsets[query, 0] != start or subsets[query, 1] != length:
                break
            tile, at = divmod(n_queries, _TILE_QUERIES)
            error = _round(metric, queries[query], scratch.point, scratch.queries[tile], at)
            squares = like = zeros(np.float64, _LANES)
            for column in range(0, width, _LANES):
                values = load(scratch.point, column, like)
                squares = multiply_add(values, values, squares)
            scratch.errors[n_queries] = error + 4 * _ROUNDING * math.sqrt(lane_sum(squares))
            n_queries += 1
        for position in range(start, start + length, len(scratch.ids)):
            size = min(len(scratch.ids), start + length - position)
            for at in range(size):
                scratch.ids[at] = row_at(order, position + at)
            row_error = _total(metric, rows, scratch.ids[:size], n_queries, scratch)
            for query in range(first, first + n_queries):
                totals, error = scratch.totals[query - first], scratch.errors[query - first]
                (limit, greatest), count = _span(totals, size), best.k
                totals, error = totals[: size + -size % _TOTAL_LANES], error + row_error
                high = min(greatest, _ceiling(metric, worst(best, query), error, width))
                while limit <= high:
                    # The nearest rows lower the ceiling. More are taken if those were ineligible.
                    limit = _bisect(totals, count, limit, high) if count < size else high
                    ids = scratch.queue[: _enqueue(totals, limit, best, query, scratch)]
                    offer_rows(metric, rows, ids, queries[query], best, query, scratch.distances)
                    settle(best, query)
                    count, n_measured = 2 * count, n_measured + len(ids)
                    high = min(high, _ceiling(metric, worst(best, query), error, width))
                    if limit >= high:
                        break
        first += n_queries
    return n_measured


def screen(
    metric: Metric, rows: Array, order: Array, subsets: Array, block: Request, best: Shortlists
) -> int:
    """As `subsets.measure`, for queries that are sorted by subset. Count the rows measured."""
    width, n_rows = metric.embedded_width(rows.shape[1]), steering.size("screen_rows", _ROWS)
    n_runs = -(-width // _LANES)
    scratch = _Scratch(
        aligned_zeros((n_runs * _LANES,), np.float64),
        aligned_zeros((_QUERIES // _TILE_QUERIES, n_runs, _TILE_QUERIES, _LANES), np.float32),
        aligned_zeros((n_runs, _TILE_ROWS, _LANES), np.float32),
        np.empty(_QUERIES),
        np.empty((_QUERIES, n_rows + _TOTAL_LANES), np.float32),
        np.empty(n_rows, np.int64),
        np.empty(n_rows, np.int64),
        np.empty(n_rows),
    )
    record.count("rows screened", int(subsets[:, 1].sum()))
    return _screen(metric, for_kernels(rows), order, subsets, block.values(), best, scratch)
