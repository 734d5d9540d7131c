"""The collector: keeps each query's k best rows, in the order (distance, row).

While a search runs, a query's ``distances`` and ``rows`` form a max-heap, so position 0 holds the
entry to beat. They start as k copies of (radius, NO_ROW), which any row within the radius beats.
A heap that fits a vector is kept fully sorted, and takes a row without a branch.
"""

from typing import NamedTuple

import numpy as np

from knn_numba.runtime.arrays import Array
from knn_numba.runtime.instructions import lowest_bit
from knn_numba.runtime.jit import helper, kernel, subroutine, unsigned
from knn_numba.runtime.threads import parallel_map, spans
from knn_numba.runtime.vector import Lanes, bits, load, load_first, select, shift_down, store, zeros

NO_ROW = np.iinfo(np.int64).max

_LANES = 16
_TASK_VALUES = 2**18


class Best(NamedTuple):
    """The best rows so far, one heap for each query of a block."""

    distances: Array  # Short heaps are padded to a whole vector, with entries that nothing beats.
    rows: Array
    k: int


class Found(NamedTuple):
    """Each query's neighbours, nearest first."""

    distances: Array
    rows: Array


def room_for(n_queries: int, k: int) -> Found:
    return Found(np.empty((n_queries, k)), np.empty((n_queries, k), np.int64))


def start(radii: Array, k: int) -> Best:
    """Make empty heaps that admit rows up to each query's radius."""
    best = Best(*room_for(len(radii), max(k, _LANES)), int(k))
    best.distances[:] = radii[:, None]
    best.distances[:, k:] = -np.inf
    best.rows[:] = NO_ROW
    return best


@helper
def _before(distance: float, row: int, other_distance: Lanes, other_row: Lanes) -> Lanes:
    return (distance < other_distance) | ((distance == other_distance) & (row < other_row))


@helper
def worst(best: Best, query: int) -> float:
    """Return the distance that a row must not exceed to have a chance."""
    return best.distances[query, 0]  # type: ignore[no-any-return]


@helper
def admits(best: Best, query: int, distance: float, row: int) -> bool:
    """Say whether this row would enter."""
    return _before(distance, row, best.distances[query, 0], best.rows[query, 0])  # type: ignore[no-any-return]


@subroutine
def _sink(distances: Array, rows: Array, size: int, distance: float, row: int) -> None:
    """Put an entry in place of the root of the heap ``[:size]``."""
    hole = unsigned(0)
    one, end = unsigned(1), unsigned(size)
    while hole + hole + one < end:
        left = hole + hole + one
        right = min(left + one, end - one)
        child = left + unsigned(_before(distances[left], rows[left], distances[right], rows[right]))
        if not _before(distance, row, distances[child], rows[child]):
            break
        distances[hole], rows[hole] = distances[child], rows[child]
        hole = child
    distances[hole], rows[hole] = distance, row


@helper
def offer(best: Best, query: int, distance: float, row: int) -> None:
    """Keep this row if it beats the worst that is held."""
    if best.k > _LANES:
        if admits(best, query, distance, row):
            _sink(best.distances[query], best.rows[query], best.k, distance, row)
        return
    distances = load(best.distances, (query, 0), zeros(np.float64, _LANES))
    rows = load(best.rows, (query, 0), zeros(np.int64, _LANES))
    beaten = _before(distance, row, distances, rows)
    moves = shift_down(beaten)
    distances = select(moves, shift_down(distances), select(beaten, distance, distances))
    store(best.distances, (query, 0), distances)
    store(best.rows, (query, 0), select(moves, shift_down(rows), select(beaten, row, rows)))


@kernel
def finish(best: Best, ids: Array, out: Found) -> None:
    """Write the heap of each query, nearest first, to its row ``ids[query]`` of ``out``."""
    for query in range(len(ids)):
        distances, rows = best.distances[query], best.rows[query]
        out_distances, out_rows = out.distances[ids[query]], out.rows[ids[query]]
        for last in range(best.k - 1, -1, -1):
            top = 0 if best.k > _LANES else best.k - 1 - last
            out_distances[last], out_rows[last] = distances[top], rows[top]
            if best.k > _LANES:
                _sink(distances, rows, last, distances[last], rows[last])


@kernel
def merge(best: Best, other: Best) -> None:
    """Add to each heap the entries of ``other``, which were found among different rows."""
    for query in range(len(best.rows)):
        for position in range(other.k):
            offer(best, query, other.distances[query, position], other.rows[query, position])


@kernel
def offer_table(best: Best, table: Array) -> None:
    """Offer ``table[query, row]`` for every query and row."""
    like = zeros(np.float64, _LANES)
    for query in range(len(table)):
        for first in range(0, table.shape[1], _LANES):
            count = min(_LANES, table.shape[1] - first)
            values = load_first(table, (query, first), like, count)
            hits = bits(values <= worst(best, query)) & ((1 << count) - 1)
            while hits:
                row = first + lowest_bit(hits)
                offer(best, query, table[query, row], row)
                hits &= hits - 1


def smallest(values: Array, k: int, n_threads: int) -> tuple[Array, Array]:
    """Return each row's k smallest values, ascending, and their columns; ties go by column."""
    out = room_for(len(values), k)

    def pick(span: slice) -> None:
        best = start(np.full(span.stop - span.start, np.inf), k)
        offer_table(best, np.require(values[span], np.float64, ["C", "A", "W"]))
        finish(best, np.arange(span.start, span.stop), out)

    parallel_map(pick, spans(len(values), max(1, _TASK_VALUES // values.shape[1])), n_threads)
    return out
