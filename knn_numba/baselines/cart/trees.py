"""Grown trees: their arrays, the checks that make saved ones safe to walk, and the walk."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from knn_numba.estimator.encoding import saved_array
from knn_numba.runtime.arrays import Array, read_only
from knn_numba.runtime.jit import helper, kernel, signed, unsigned
from knn_numba.runtime.threads import parallel_map, spans

# A block passes through one tree at a time. It must be long, to repay fetching the tree.
_BLOCK_VALUES = 1 << 18
_MOST_ROWS = 1 << 14
_LANES = 256  # Rows that descend together, so that their cache misses overlap.


class Trees(NamedTuple):
    """One tree or many, end to end.

    Tree ``t`` has the splits ``starts[t]:starts[t + 1]``, its root first, and one leaf more than
    that, from ``starts[t] + t``. Children count from their tree's start: ``c >= 0`` is a later
    split, and ``c < 0`` is the leaf ``~c``.
    """

    starts: Array  # int64 (n_trees + 1,)
    features: Array  # int32 (n_splits,)
    thresholds: Array  # float64 (n_splits,): a greater value goes to the second child
    children: Array  # int32 (n_splits, 2)
    leaves: Array  # float64 (n_splits + n_trees, n_slots)


def join(trees: Sequence[Trees]) -> Trees:
    """Lay single trees end to end."""
    starts = np.cumsum([0, *(len(tree.features) for tree in trees)], dtype=np.int64)
    _, *parts = zip(*trees, strict=True)
    return Trees(starts, *map(np.concatenate, parts))


def checked_trees(state: dict[str, Any], n_features: int, n_slots: int) -> Trees:
    """Rebuild saved trees, making sure that every walk stays in bounds and ends."""
    starts = saved_array(state, "starts", np.int64, (None,))
    features = saved_array(state, "features", np.int32, (None,))
    n_trees, n_splits = len(starts) - 1, len(features)
    if n_trees < 1 or starts[0] != 0 or starts[-1] != n_splits or np.any(starts[1:] < starts[:-1]):
        raise ValueError("the trees' starts point out of range")
    if np.any((features < 0) | (features >= n_features)):
        raise ValueError("a tree's features point out of range")
    children = saved_array(state, "children", np.int32, (n_splits, 2))
    for tree in np.split(children, starts[1:-1]):
        is_later_split = (np.arange(len(tree))[:, None] < tree) & (tree < len(tree))
        if not np.all(np.where(tree < 0, ~tree <= len(tree), is_later_split)):
            raise ValueError("a tree's children point out of range")
    thresholds = saved_array(state, "thresholds", np.float64, (n_splits,))
    leaves = saved_array(state, "leaves", np.float64, (n_splits + n_trees, n_slots))
    return Trees(starts, features, thresholds, children, leaves)


def mean_leaves(trees: Trees, matrix: Array, n_threads: int, muted: Array | None = None) -> Array:
    """Average the leaves that each row reaches, adding them in the trees' order.

    ``muted[t, row]`` leaves tree ``t`` out of that row's mean. With no tree left, it is NaN.
    """
    n_rows, n_trees = len(matrix), len(trees.starts) - 1
    trees = Trees(*map(read_only, trees))
    sums = np.zeros((n_rows, trees.leaves.shape[1]))

    def add(span: slice) -> None:
        block = read_only(np.require(matrix[span], np.float64, ["C", "A"]))
        skipped = np.empty((0, 0), bool) if muted is None else muted[:, span].copy()
        _add_leaves(trees, block, skipped, np.empty((2, _LANES), np.int32), sums[span])

    longest = min(_BLOCK_VALUES / matrix.shape[1], _MOST_ROWS)
    n_blocks = n_threads * math.ceil(n_rows / longest / n_threads)  # As many for each thread.
    parallel_map(add, spans(n_rows, max(math.ceil(n_rows / n_blocks), _LANES)), n_threads)
    with np.errstate(invalid="ignore"):
        sums /= n_trees if muted is None else n_trees - muted.sum(axis=0)[:, None]
    return sums


@kernel
def _add_leaves(trees: Trees, block: Array, muted: Array, scratch: Array, sums: Array) -> None:
    """Add each tree's leaf to each row of ``sums``. ``muted`` may be empty."""
    for tree in range(len(trees.starts) - 1):
        start, stop = trees.starts[tree], trees.starts[tree + 1]
        for first in range(0, len(block), _LANES):
            rows, reached = block[first : first + _LANES], scratch[0]
            _descend(trees, start, stop, rows, reached, scratch[1])
            for lane in range(len(rows)):
                if not (len(muted) and muted[tree, first + lane]):
                    leaf = start + tree + ~reached[lane]
                    for slot in range(sums.shape[1]):
                        sums[first + lane, slot] += trees.leaves[leaf, slot]


@helper
def _descend(trees: Trees, start: int, stop: int, rows: Array, at: Array, moving: Array) -> None:
    """Take all ``rows`` down a tree, a level at a time, with no branch that depends on them."""
    for lane in range(len(rows)):
        at[lane], moving[lane] = (0 if start < stop else ~0), lane
    n_moving = len(rows) if start < stop else 0
    while n_moving:
        for i in range(n_moving):
            lane = unsigned(moving[i])
            split = unsigned(start + at[lane])
            side = rows[lane, unsigned(trees.features[split])] > trees.thresholds[split]
            at[lane] = trees.children[split, unsigned(side)]
        # A loop of its own: a store whose place hangs on a cache miss holds up the loads after it.
        n_kept = 0
        for i in range(n_moving):
            lane = unsigned(moving[i])
            moving[unsigned(n_kept)] = signed(lane)
            n_kept += at[lane] >= 0
        n_moving = n_kept
