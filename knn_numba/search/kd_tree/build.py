"""Building the KD-tree.

A run of leaves is always cut after the largest power of two that is less than its length. So the
tree's shape follows from the row count alone, duplicates cannot stall the build, and every leaf but
the last is full. Each aligned run of ``FAN ** level`` leaves is a subtree, so no node has pointers.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from knn_numba.runtime.arrays import Array, aligned_zeros
from knn_numba.runtime.halves import for_kernels
from knn_numba.runtime.instructions import append_where, count_bits, lowest_bit, prefetch_row
from knn_numba.runtime.jit import as_float64, copy, helper, kernel, subroutine, unsigned
from knn_numba.runtime.threads import parallel_map, spans
from knn_numba.runtime.vector import bits, fill, lane_max, lane_min, load, load_first, store, zeros

LEAF_ROWS = 32
FAN = 16

_LANES = 8
SPREAD_SAMPLES = 16
_TASK_LEAVES = 512


class Cuts(NamedTuple):
    """For each leaf, the column and the value of the cut between that leaf and the one before."""

    columns: Array
    values: Array


class Tree(NamedTuple):
    """A node at level 0 has leaves for children; child ``c`` of node ``n`` is ``n * FAN + c``."""

    order: Array  # [leaf, lane]: the training row. The last leaf repeats its last row.
    leaves: Array  # [leaf, column, lane], in the points' dtype.
    lows: Array  # [slot, column, child], where slot = level_starts[level] + node.
    highs: Array
    first_rows: Array  # [slot, child]: the lowest training row below.
    level_starts: Array
    level_children: Array  # How many children each level has in all.
    n_rows: int
    cuts: Cuts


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
def _cut_run(
    points: Array,
    weights: Array,
    order: Array,
    run: tuple[int, int],
    finest: int,
    cuts: Cuts,
    scratch: _Scratch,
) -> None:
    """Make the cuts within a run of leaves, down to those with ``finest`` leaves on their left."""
    half = middle_leaf(run[0], run[1]) - run[0]
    while half >= finest:
        for middle in range(run[0] + half, run[1], 2 * half):
            rows = order[(middle - half) * LEAF_ROWS : min(middle + half, run[1]) * LEAF_ROWS]
            column, value = _cut(points, weights, rows, half * LEAF_ROWS, scratch)
            cuts.columns[middle], cuts.values[middle] = column, value
        half //= 2


@kernel
def _fill_leaves(points: Array, tree: Tree, first: int, stop: int) -> None:
    """Copy rows into leaves ``first:stop`` and draw their boxes."""
    for leaf in range(first, stop):
        for lane in range(LEAF_ROWS):
            prefetch_row(points, tree.order[min(leaf + 2, stop - 1), lane])
            for column in range(points.shape[1]):
                tree.leaves[leaf, column, lane] = points[tree.order[leaf, lane], column]
        node, child = leaf // FAN, leaf % FAN
        rows = load(tree.order, (leaf, 0), zeros(np.int64, LEAF_ROWS))
        tree.first_rows[node, child] = lane_min(rows)
        for column in range(points.shape[1]):
            values = load(tree.leaves, (leaf, column, 0), zeros(np.float64, LEAF_ROWS))
            tree.lows[node, column, child] = lane_min(values)
            tree.highs[node, column, child] = lane_max(values)


def _arrange(points: Array, weights: Array, n_leaves: int, n_threads: int) -> tuple[Array, Cuts]:
    """Order the rows by leaf: the top cuts a level at a time, then whole subtrees."""
    order = np.arange(n_leaves * LEAF_ROWS)
    cuts = Cuts(np.zeros(n_leaves, np.int64), np.zeros(n_leaves))

    def cut(run: slice, finest: int) -> None:
        size = (run.stop - run.start) * LEAF_ROWS + _LANES
        scratch = _Scratch(np.empty(size), np.empty(size), np.empty((3, size), np.int64))
        rows = order[: len(points)]
        _cut_run(points, weights, rows, (run.start, run.stop), finest, cuts, scratch)

    half = middle_leaf(0, n_leaves)
    while 2 * half > _TASK_LEAVES:
        parallel_map(partial(cut, finest=half), spans(n_leaves, 2 * half), n_threads)
        half //= 2
    parallel_map(partial(cut, finest=1), spans(n_leaves, 2 * half), n_threads)
    order[len(points) :] = order[len(points) - 1]
    return order.reshape(n_leaves, LEAF_ROWS), cuts


def _enclose(children: Array, n_children: int, combine: np.ufunc, parents: Array) -> None:
    """Reduce each node's children to one child of the level above."""
    children[-1, ..., (n_children - 1) % FAN + 1 :] = children[-1, ..., :1]
    nodes = np.arange(len(children))
    parents[nodes // FAN, ..., nodes % FAN] = combine.reduce(children, axis=-1)


def build(points: Array, weights: Array, n_threads: int) -> Tree:
    """Build the tree; ``weights`` says how much each column's spread counts."""
    n_rows, width = points.shape
    counts = [-(-n_rows // LEAF_ROWS)]
    while len(counts) == 1 or counts[-1] > 1:
        counts.append(-(-counts[-1] // FAN))
    starts = np.cumsum([0, *counts[1:]])
    n_slots, dtype = int(starts[-1]), np.promote_types(points.dtype, np.float32)
    points = for_kernels(points)
    order, cuts = _arrange(points, weights, counts[0], n_threads)
    tree = Tree(
        order,
        aligned_zeros((counts[0], width, LEAF_ROWS), points.dtype),
        aligned_zeros((n_slots, width, FAN), dtype),
        aligned_zeros((n_slots, width, FAN), dtype),
        np.zeros((n_slots, FAN), np.int64),
        starts[:-1],
        np.array(counts[:-1]),
        n_rows,
        cuts,
    )
    runs = spans(counts[0], _TASK_LEAVES)
    parallel_map(lambda run: _fill_leaves(points, tree, run.start, run.stop), runs, n_threads)
    summaries = (tree.lows, np.minimum), (tree.highs, np.maximum), (tree.first_rows, np.minimum)
    for level in range(len(starts) - 2):
        start, stop = starts[level : level + 2]
        for array, combine in summaries:
            _enclose(array[start:stop], counts[level], combine, array[stop:])
    return tree
