"""Selecting and sorting entries in the order (distance, row), on vectors.

No two entries may share a row. Every array needs `PADDING` spare slots after its last entry.
"""

from typing import NamedTuple

import numpy as np

from knn_numba.runtime.arrays import Array
from knn_numba.runtime.instructions import append_where, count_bits
from knn_numba.runtime.jit import copy, helper, subroutine, unsigned
from knn_numba.runtime.vector import (
    Lanes,
    bits,
    fill,
    first_lanes,
    lane_max,
    lane_min,
    load,
    store,
    zeros,
)

PADDING = 32  # This is also the longest run that is sorted by counting each entry's predecessors.
_LANES = 8
_FULLEST_BUCKETS = 64  # Quicksort is the faster if the average entry shares its bucket with more.


class Spare(NamedTuple):
    """Room for the two sides of a partition, and for the runs that await sorting."""

    distances: Array
    rows: Array
    runs: Array


def spare_for(size: int) -> Spare:
    shape = 2, size + PADDING
    return Spare(np.empty(shape), np.empty(shape, np.int64), np.empty((64, 2), np.int64))


@helper
def before(distance: Lanes, row: Lanes, other_distance: Lanes, other_row: Lanes) -> Lanes:
    """Say whether one entry precedes another in the order (distance, row) of all results."""
    return (distance < other_distance) | ((distance == other_distance) & (row < other_row))


@subroutine
def _partition(distances: Array, rows: Array, start: int, stop: int, spare: Spare) -> int:
    """Partition ``start:stop`` about a median-of-three pivot, and return the pivot's position."""
    a, b, c = (3 * start + stop) >> 2, (start + stop) >> 1, (start + 3 * stop) >> 2
    a_first = before(distances[a], rows[a], distances[b], rows[b])
    if a_first != before(distances[b], rows[b], distances[c], rows[c]):
        b = c if a_first == before(distances[a], rows[a], distances[c], rows[c]) else a
    distance, row = distances[b], rows[b]
    n_low = n_high = 0
    for first in range(start, stop, _LANES):
        some = load(distances, first, zeros(np.float64, _LANES))
        their_rows = load(rows, first, zeros(np.int64, _LANES))
        inside = first_lanes(some, stop - first)
        low = inside & before(some, their_rows, distance, row)
        high = inside & before(distance, row, some, their_rows)
        append_where(spare.distances[0], n_low, some, low)
        append_where(spare.distances[1], n_high, some, high)
        n_low = append_where(spare.rows[0], n_low, their_rows, low)
        n_high = append_where(spare.rows[1], n_high, their_rows, high)
    position = start + n_low
    copy(spare.distances[0, :n_low], distances[start:])
    copy(spare.rows[0, :n_low], rows[start:])
    distances[position], rows[position] = distance, row
    copy(spare.distances[1, :n_high], distances[position + 1 :])
    copy(spare.rows[1, :n_high], rows[position + 1 :])
    return position


@helper
def bring_forward(distances: Array, rows: Array, size: int, k: int, spare: Spare) -> None:
    """Bring the best k of ``size`` entries to the front, with the k-th best last among them."""
    start, stop = 0, size
    while stop - start > 1:
        pivot = _partition(distances, rows, start, stop, spare)
        start, stop = start if pivot > k - 1 else pivot + 1, stop if pivot < k - 1 else pivot


@subroutine
def _sorts_by_buckets(
    distances: Array, rows: Array, size: int, out_distances: Array, out_rows: Array, spare: Spare
) -> bool:
    """As `sort_into`, in linear time. If the distances are too uneven for that, return False.

    The range of the distances is cut into as many equal *buckets* as there are entries. An entry's
    place is then the start of its bucket, plus the number of its predecessors there.
    """
    like, row_like = zeros(np.float64, _LANES), zeros(np.int64, _LANES)
    lows = highs = load(distances, size - _LANES, like)
    for first in range(0, size - _LANES, _LANES):
        lows = min(lows, load(distances, first, like))
        highs = max(highs, load(distances, first, like))
    low = lane_min(lows)
    scale = (size - 1) / (lane_max(highs) - low)
    if not 0 < scale < np.inf:
        return False
    starts, some, their_rows = spare.rows[1], spare.distances[0], spare.rows[0]
    starts[: size + 1] = 0
    for entry in range(unsigned(size)):
        starts[unsigned(int((distances[entry] - low) * scale))] += 1
    end = n_pairs = 0
    for bucket in range(unsigned(size + 1)):
        n_pairs, end = n_pairs + starts[bucket] * starts[bucket], end + starts[bucket]
        starts[bucket] = end
    if n_pairs > _FULLEST_BUCKETS * size:
        return False
    for entry in range(unsigned(size)):
        bucket = unsigned(int((distances[entry] - low) * scale))
        place = starts[bucket] = starts[bucket] - 1
        some[unsigned(place)], their_rows[unsigned(place)] = distances[entry], rows[entry]
    # What follows a bucket is farther than all of it, so a vector may run past the bucket's end.
    store(some, size, fill(like, np.inf))
    for entry in range(unsigned(size)):
        distance, row = some[entry], their_rows[entry]
        bucket = unsigned(int((distance - low) * scale))
        place = first = starts[bucket]
        while first < starts[bucket + unsigned(1)]:
            others = load(some, unsigned(first), like), load(their_rows, unsigned(first), row_like)
            place += count_bits(bits(before(others[0], others[1], distance, row)))
            first += _LANES
        out_distances[unsigned(place)], out_rows[unsigned(place)] = distance, row
    return True


@helper
def sort_into(
    distances: Array, rows: Array, size: int, out_distances: Array, out_rows: Array, spare: Spare
) -> None:
    """Write the ``size`` entries in order, by buckets or else by quicksort."""
    if size > PADDING and _sorts_by_buckets(distances, rows, size, out_distances, out_rows, spare):
        return
    start, stop, n_runs = 0, size, 0
    while True:
        while stop - start > PADDING:
            pivot = _partition(distances, rows, start, stop, spare)
            out_distances[pivot], out_rows[pivot] = distances[pivot], rows[pivot]
            # The longer side goes on the stack, which so holds at most log2(size) runs.
            if pivot - start > stop - pivot:
                spare.runs[n_runs, 0], spare.runs[n_runs, 1], start = start, pivot, pivot + 1
            else:
                spare.runs[n_runs, 0], spare.runs[n_runs, 1], stop = pivot + 1, stop, pivot
            n_runs += 1
        run = load(distances, start, zeros(np.float64, PADDING))
        run_rows = load(rows, start, zeros(np.int64, PADDING))
        for entry in range(start, stop):
            earlier = bits(before(run, run_rows, distances[entry], rows[entry]))
            position = start + count_bits(earlier & ((1 << (stop - start)) - 1))
            out_distances[position], out_rows[position] = distances[entry], rows[entry]
        if n_runs == 0:
            return
        n_runs -= 1
        start, stop = spare.runs[n_runs, 0], spare.runs[n_runs, 1]
