"""The scan of one block of sparse queries, on one thread.

`rank` gives every row a key for each query, and keeps the rows with the lowest keys. `complete`
measures those rows, which nearly always proves that no other row can be a neighbour. If it does
not, as among ties, the query's keys are computed again and every row within the threshold is
measured. A row that shares no column with the query has a key like any other.

The queries take turns on one *tile* of the rows at a time, so that its columns stay in the cache.
"""

from typing import NamedTuple

import numpy as np

from knn_numba.distances import sparse
from knn_numba.distances.sparse import StagedRows, measure
from knn_numba.distances.summation import Columnwise, from_zeros
from knn_numba.runtime import steering
from knn_numba.runtime.arrays import Array, aligned_zeros
from knn_numba.runtime.instructions import lowest_bit, without_lowest_bit
from knn_numba.runtime.jit import helper, kernel, subroutine, unsigned
from knn_numba.runtime.vector import any_at_most, bits, first_lanes, load, store, zeros
from knn_numba.search.request import NO_ROW, Neighbors, is_eligible
from knn_numba.search.sparse.bounds import OUTLIER, Bound, Points, finish_keys, overlap, threshold
from knn_numba.search.sparse.postings import PANEL_ROWS, Postings
from knn_numba.search.subsets import row_at
from knn_numba.search.topk import Shortlists, admits, offer, worst

_TILE_ROWS = 4096  # The keys of this many rows stay in the first-level cache.

# One of a query's columns. For a frequent column, ``next`` is its slot. For a rare column, the
# postings ``next:end`` are still to be read.
_COLUMN = np.dtype([("next", "u8"), ("end", "u8"), ("coordinate", "f4")], align=True)


class Block(NamedTuple):
    """Some queries, and all that it takes to measure them."""

    queries: StagedRows
    rows: StagedRows
    best: Shortlists
    scratch: sparse.Scratch


class Sweep(NamedTuple):
    """The progress of a block's queries through the tiles."""

    bound: Bound
    postings: Postings
    points: Points  # The points of the queries.
    columns: Array  # One for each of the queries' values, with each query's frequent ones first.
    first_rare: Array  # [query]: a position in ``columns``.
    is_open: Array  # [query]: whether the query needs the second sweep.
    keys: Array  # The keys of one tile of rows, for one query.


def sweep_for(bound: Bound, postings: Postings, points: Points) -> Sweep:
    n_queries, columns = len(points.sizes), np.empty(len(points.coordinates), _COLUMN)
    progress = columns, np.empty(n_queries, np.int64), np.empty(n_queries, bool)
    keys = aligned_zeros((steering.size("sparse_tile_rows", _TILE_ROWS),), np.float32)
    return Sweep(bound, postings, points, *progress, keys)


@subroutine
def _measure(metric: Columnwise, block: Block, query: int, first: int, hits: int) -> None:
    """Measure and offer row ``first + i`` for each bit i of ``hits``."""
    while hits:
        row = first + lowest_bit(hits)
        hits = without_lowest_bit(hits)
        if is_eligible(block.best.eligible, query, row):
            value = measure(metric, block.queries, query, block.rows, row, block.scratch)
            if value <= worst(block.best, query):
                offer(block.best, query, value, row)


@helper
def _rows_of_panel(block: Block, first: int) -> int:
    """Return a bit for each lane of a panel that is not padding."""
    n_rows = len(block.rows.starts) - 1
    return bits(first_lanes(zeros(np.float32, PANEL_ROWS), n_rows - first))  # type: ignore[no-any-return]


@helper
def _measure_all(metric: Columnwise, block: Block, query: int) -> None:
    for first in range(0, len(block.rows.starts) - 1, PANEL_ROWS):
        _measure(metric, block, query, first, _rows_of_panel(block, first))


@kernel
def scan_directly(metric: Columnwise, block: Block) -> None:
    """Offer every row to every query's shortlist."""
    for query in range(len(block.queries.starts) - 1):
        _measure_all(metric, block, query)


@kernel
def scan_subsets(metric: Columnwise, block: Block, order: Array, subsets: Array) -> None:
    """Offer each query every row of its subset."""
    for query in range(len(subsets)):
        for position in range(subsets[query, 0], subsets[query, 0] + subsets[query, 1]):
            _measure(metric, block, query, row_at(order, position), 1)


@subroutine
def _rewind(sweep: Sweep, queries: StagedRows, query: int) -> None:
    """Reset a query's columns to the start of the first tile."""
    postings, front, back = sweep.postings, queries.starts[query], queries.starts[query + 1]
    for entry in range(queries.starts[query], queries.starts[query + 1]):
        number = queries.columns[entry]
        if postings.slots[number] >= 0:
            column, front = sweep.columns[front], front + 1
            column.next = postings.slots[number]
        else:
            column, back = sweep.columns[back - 1], back - 1
            column.next, column.end = postings.starts[number], postings.starts[number + 1]
        column.coordinate = sweep.points.coordinates[entry]
    sweep.first_rare[query] = front


@subroutine
def _fill_keys(
    metric: Columnwise, sweep: Sweep, queries: StagedRows, query: int, start: int, stop: int
) -> None:
    """Write a query's keys for rows ``start:stop``, and move its columns on to the next tile."""
    bound, postings, keys = sweep.bound, sweep.postings, sweep.keys
    frequent = sweep.columns[queries.starts[query] : sweep.first_rare[query]]
    rare = sweep.columns[sweep.first_rare[query] : queries.starts[query + 1]]
    like = zeros(np.float32, PANEL_ROWS)
    for first in range(start, stop, PANEL_ROWS):
        some = load(postings.sizes, first, like)
        for position in range(len(frequent)):
            theirs = load(postings.frequent, (frequent[position].next, first), like)
            some = some - overlap(bound, frequent[position].coordinate, theirs)
        store(keys, first - start, some)
    for position in range(len(rare)):
        at, end, coordinate = rare[position].next, rare[position].end, rare[position].coordinate
        while at < end and postings.rows[at] < stop:
            offset = postings.rows[at] - unsigned(start)
            keys[offset] -= overlap(bound, coordinate, postings.coordinates[at])
            at += unsigned(1)
        rare[position].next = at
    finish_keys(bound, metric, keys, postings.sizes[start:stop], sweep.points.sizes[query])


@helper
def _threshold(metric: Columnwise, block: Block, sweep: Sweep, query: int) -> float:
    """Return the greatest key that could still enter the query's shortlist.

    Rounding the threshold to float32 is safe, since rounding keeps its order with a float32 key.
    """
    limit, size = worst(block.best, query), sweep.points.sizes[query]
    return np.float32(threshold(sweep.bound, metric, limit, size))  # type: ignore[return-value]


@kernel
def rank(metric: Columnwise, block: Block, sweep: Sweep, least: Shortlists) -> None:
    """Offer each query's keys to ``least``, except those that its radius rules out."""
    like, n_rows = zeros(np.float32, PANEL_ROWS), len(sweep.postings.sizes)
    for query in range(len(sweep.is_open)):
        _rewind(sweep, block.queries, query)
    for start in range(0, n_rows, len(sweep.keys)):
        stop = min(start + len(sweep.keys), n_rows)
        for query in range(len(sweep.is_open)):
            if sweep.points.sizes[query] == OUTLIER:
                continue
            _fill_keys(metric, sweep, block.queries, query, start, stop)
            limit = min(_threshold(metric, block, sweep, query), _to_beat(least, query))
            for first in range(start, stop, PANEL_ROWS):
                some = load(sweep.keys, first - start, like)
                if not any_at_most(some, limit):
                    continue
                hits = bits(some <= limit) & _rows_of_panel(block, first)
                while hits:
                    row = first + lowest_bit(hits)
                    hits = without_lowest_bit(hits)
                    offer(least, query, np.float64(sweep.keys[row - start]), row)
                limit = min(limit, _to_beat(least, query))


@helper
def _to_beat(least: Shortlists, query: int) -> float:
    """Return the greatest key that could enter ``least``. Rows come in order, so ties cannot."""
    return np.nextafter(np.float32(worst(least, query)), np.float32(-np.inf))  # type: ignore[no-any-return]


@kernel
def complete(
    metric: Columnwise, block: Block, sweep: Sweep, least: Neighbors, is_equidistant: Array
) -> None:
    """Fill the block's shortlists, given the keys and rows that `rank` kept, if any.

    A query that ``is_equidistant`` from all the rows is done once it has the first of them.
    """
    like, n_rows = zeros(np.float32, PANEL_ROWS), len(sweep.postings.sizes)
    for query in range(len(sweep.is_open)):
        is_open = sweep.points.sizes[query] != OUTLIER
        if not is_open:
            _measure_all(metric, block, query)
        for position in range(least.rows.shape[1] * is_open):
            key, row = least.distances[query, position], least.rows[query, position]
            is_open = row != NO_ROW and key <= _threshold(metric, block, sweep, query)
            if not is_open:
                break
            _measure(metric, block, query, row, 1)
        sweep.is_open[query] = is_open
        _rewind(sweep, block.queries, query)
    for start in range(0, n_rows, len(sweep.keys)):
        stop = min(start + len(sweep.keys), n_rows)
        for query in range(len(sweep.is_open)):
            if not sweep.is_open[query]:
                continue
            _fill_keys(metric, sweep, block.queries, query, start, stop)
            last_key, last_row = -np.inf, -1
            if least.rows.shape[1]:
                last_key, last_row = least.distances[query, -1], least.rows[query, -1]
            for first in range(start, stop, PANEL_ROWS):
                is_full = not admits(block.best, query, from_zeros(metric), first)
                if is_equidistant[query] and is_full:
                    sweep.is_open[query] = False
                    break
                some = load(sweep.keys, first - start, like)
                hits = bits(some <= _threshold(metric, block, sweep, query))
                # The rows that `rank` kept are measured already. They are those up to its last one,
                # in the order (key, row).
                earlier = bits(first_lanes(like, last_row + 1 - first))
                hits &= ~(bits(some < last_key) | (bits(some == last_key) & earlier))
                hits &= _rows_of_panel(block, first)
                if hits:
                    _measure(metric, block, query, first, hits)
