"""Building the KD-tree.

A run of leaves is always cut after the largest power of two that is less than its length. So the
tree's shape follows from the row count alone, duplicates cannot stall the build, and every leaf but
the last is full. Each aligned run of ``FAN ** level`` leaves is a subtree, and makes one node.
"""

import math
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from knn_numba.runtime.arrays import Array, aligned_zeros
from knn_numba.runtime.halves import for_kernels
from knn_numba.runtime.instructions import append_where, count_bits, lowest_bit, prefetch_row
from knn_numba.runtime.jit import as_float64, copy, helper, kernel, subroutine, unsigned
from knn_numba.runtime.threads import parallel_map, spans
from knn_numba.runtime.vector import bits, fill, lane_max, lane_min, load, load_first, store, zeros
from knn_numba.search.hits import offsets_of
from knn_numba.search.kd_tree.nodes import LEAF_ROWS, START, STOP, Shape, enclose

_LANES = 8
SPREAD_SAMPLES = 16
_TASK_LEAVES = 512


class Cuts(NamedTuple):
    """For each leaf, the column and the value of the cut between that leaf and the one before."""

    columns: Array
    values: Array


class Tree(NamedTuple):
    """One tree, or all those of a forest."""

    order: Array  # [leaf, lane]: the training row. A tree's last leaf repeats its last row.
    leaves: Array  # [leaf, column, lane], in the points' dtype.
    lows: Array  # [node, column, child]
    highs: Array
    first_rows: Array  # [node, 0, child]: the lowest training row below.
    shape: Shape


class _LeafBoxes(NamedTuple):
    lows: Array  # [leaf, column]
    highs: Array
    first_rows: Array


class _Scratch(NamedTuple):
    keys: Array
    spare_keys: Array
    groups: Array  # The rows below, at and above the pivot.


@helper
def middle_leaf(first: int, stop: int) -> int:
    """Return the leaf before which the run ``first:stop`` is cut."""
    half = 1
    while 2 * half < stop - first:
        half *= 2
    return first + half


@helper
def _widest_column(points: Array, weights: Array, order: Array) -> int:
    """Return the column in which a sample of the rows spreads most."""
    widest, greatest, like = 0, 0.0, zeros(np.float64, _LANES)
    stride = max(1, len(order) // (SPREAD_SAMPLES + len(order) // 256))
    for start in range(0, points.shape[1], _LANES):
        count = min(_LANES, points.shape[1] - start)
        total = spreads = like
        for position in range(0, len(order), stride):
            total += load_first(points, (order[position], start), like, count)
        mean = total / len(range(0, len(order), stride))
        for position in range(0, len(order), stride):
            spreads += abs(load_first(points, (order[position], start), like, count) - mean)
        spreads *= load_first(weights, start, like, count)
        if lane_max(spreads) > greatest:
            greatest = lane_max(spreads)
            widest = start + lowest_bit(bits(spreads == greatest))
    return widest


@helper
def _pad(keys: Array, size: int) -> None:
    """End ``keys[:size]`` with NaNs, which no comparison picks."""
    store(keys, size, fill(zeros(np.float64, _LANES), math.nan))


@helper
def _select(keys: Array, size: int, rank: int, spare: Array) -> float:
    """Return the key of this rank among the padded ``keys[:size]``: quickselect, on vectors."""
    source, seed, like = keys, unsigned(size), zeros(np.float64, _LANES)
    while True:
        seed = seed * unsigned(6364136223846793005) + unsigned(1442695040888963407)
        third = unsigned(size // 3)
        offset = ((seed >> unsigned(32)) * third) >> unsigned(32)
        a, b, c = source[offset], source[offset + third], source[offset + third + third]
        pivot = max(min(a, b), min(max(a, b), c))
        n_below = n_above = 0
        for start in range(0, size, _LANES):
            values = load(source, start, like)
            n_below += count_bits(bits(values < pivot))
            n_above += count_bits(bits(values > pivot))
        if n_below <= rank < size - n_above:
            return pivot  # type: ignore[no-any-return]
        sign, n_kept = 1.0 if rank < n_below else -1.0, 0
        for start in range(0, size, _LANES):
            values = load(source, start, like)
            n_kept = append_where(spare, n_kept, values, values * sign < pivot * sign)
        rank -= 0 if rank < n_below else size - n_above
        source, size = spare, n_kept
        _pad(source, size)


@subroutine
def _cut(points: Array, weights: Array, order: Array, n_left: int, scratch: _Scratch) -> Any:
    """Bring the ``n_left`` lowest rows to the front and return (column, value).

    Rows with equal keys keep their order, so duplicates end up sorted by row.
    """
    column, keys, size = _widest_column(points, weights, order), scratch.keys, len(order)
    for position in range(size):
        keys[position] = as_float64(points, (unsigned(order[position]), unsigned(column)))
    _pad(keys, size)
    pivot = _select(keys, size, n_left, scratch.spare_keys)
    below, ties, above = scratch.groups[0], scratch.groups[1], scratch.groups[2]
    n_below = n_ties = n_above = 0
    for start in range(0, size, _LANES):
        values = load(keys, start, zeros(np.float64, _LANES))
        rows = load_first(order, start, zeros(np.int64, _LANES), size - start)
        n_below = append_where(below, n_below, rows, values < pivot)
        n_ties = append_where(ties, n_ties, rows, values == pivot)
        n_above = append_where(above, n_above, rows, values > pivot)
    copy(below[:n_below], order)
    copy(ties[:n_ties], order[n_below:])
    copy(above[:n_above], order[n_below + n_ties :])
    return column, pivot


@kernel
def _cut_runs(
    points: Array,
    weights: Array,
    order: Array,
    runs: Array,
    finest: int,
    cuts: Cuts,
    scratch: _Scratch,
) -> None:
    """Cut each (start, stop) of ``order``, down to the cuts with ``finest`` leaves on the left."""
    for run in range(len(runs)):
        start, stop = runs[run, 0], runs[run, 1]
        first, end = start // LEAF_ROWS, -(-stop // LEAF_ROWS)
        half = middle_leaf(first, end) - first
        while half >= finest:
            for middle in range(first + half, end, 2 * half):
                rows = order[(middle - half) * LEAF_ROWS : min((middle + half) * LEAF_ROWS, stop)]
                column, value = _cut(points, weights, rows, half * LEAF_ROWS, scratch)
                cuts.columns[middle], cuts.values[middle] = column, value
            half //= 2
        order[stop : end * LEAF_ROWS] = order[stop - 1]


@kernel
def _fill_leaves(
    points: Array, order: Array, leaves: Array, boxes: _LeafBoxes, first: int, stop: int
) -> None:
    """Copy rows into leaves ``first:stop`` and draw their boxes."""
    for leaf in range(first, stop):
        for lane in range(LEAF_ROWS):
            prefetch_row(points, order[min(leaf + 2, stop - 1), lane])
            for column in range(points.shape[1]):
                leaves[leaf, column, lane] = points[order[leaf, lane], column]
        boxes.first_rows[leaf, 0] = lane_min(load(order, (leaf, 0), zeros(np.int64, LEAF_ROWS)))
        for column in range(points.shape[1]):
            values = load(leaves, (leaf, column, 0), zeros(np.float64, LEAF_ROWS))
            boxes.lows[leaf, column], boxes.highs[leaf, column] = lane_min(values), lane_max(values)


def _arrange(points: Array, weights: Array, order: Array, runs: Array, n_threads: int) -> Cuts:
    """Order each run's rows by leaf: the top cuts a level at a time, then whole subtrees."""
    n_leaves = len(order) // LEAF_ROWS
    cuts = Cuts(np.zeros(n_leaves, np.int64), np.zeros(n_leaves))

    def cut(some: Array, finest: int) -> None:
        size = (some[:, 1] - some[:, 0]).max() + _LANES
        scratch = _Scratch(np.empty(size), np.empty(size), np.empty((3, size), np.int64))
        _cut_runs(points, weights, order, some, finest, cuts, scratch)

    half = middle_leaf(0, -(-int((runs[:, 1] - runs[:, 0]).max()) // LEAF_ROWS))
    while 2 * half > _TASK_LEAVES:
        long = runs[runs[:, 1] - runs[:, 0] > half * LEAF_ROWS]
        parallel_map(partial(cut, finest=half), [*long[:, None]], n_threads)
        middles = long[:, 0] + half * LEAF_ROWS
        runs = np.sort(np.concatenate([runs.ravel(), middles, middles])).reshape(-1, 2)
        half //= 2
    edges = runs[:, 0].searchsorted(np.arange(0, len(order), _TASK_LEAVES * LEAF_ROWS))
    tasks = [runs[start:stop] for start, stop in pairwise([*edges, len(runs)]) if start < stop]
    parallel_map(partial(cut, finest=1), tasks, n_threads)
    return cuts


def build(
    points: Array, weights: Array, shape: Shape, members: Array | None, n_threads: int
) -> tuple[Tree, Cuts]:
    """Build trees of the ``members``, which are each tree's rows in turn, or one of all the rows.

    ``weights`` says how much each column's spread counts.
    """
    runs, width = shape.trees.take([START, STOP], axis=1), points.shape[1]
    n_leaves = -(-int(runs[-1, 1]) // LEAF_ROWS)
    order: Array = np.arange(n_leaves * LEAF_ROWS)
    if members is not None:  # Each tree's rows move up by the padding of the trees before it.
        spaces = np.diff(runs[:, 0], append=len(order))
        shifts = runs[:, 0] - offsets_of(runs[:, 1] - runs[:, 0])[:-1]
        order = members.take(order - np.repeat(shifts, spaces), mode="clip")
    dtype, points = np.promote_types(points.dtype, np.float32), for_kernels(points)
    cuts = _arrange(points, weights, order, runs, n_threads)
    order = order.reshape(n_leaves, LEAF_ROWS)
    leaves = aligned_zeros((n_leaves, width, LEAF_ROWS), points.dtype)
    lows, highs = np.empty((2, n_leaves, width), dtype)
    boxes = _LeafBoxes(lows, highs, np.empty((n_leaves, 1), np.int64))
    fill_some = partial(_fill_leaves, points, order, leaves, boxes)
    parallel_map(
        lambda run: fill_some(run.start, run.stop), spans(n_leaves, _TASK_LEAVES), n_threads
    )
    lows, highs = enclose(shape, lows, is_least=True), enclose(shape, highs, is_least=False)
    first_rows = enclose(shape, boxes.first_rows, is_least=True)
    return Tree(order, leaves, lows, highs, first_rows, shape), cuts
