"""A filter's keys in the layout of a tree, so that a walk passes over ineligible rows unread."""

from typing import NamedTuple

import numpy as np

from knn_numba.runtime.arrays import Array, aligned_zeros
from knn_numba.runtime.jit import helper, signed, unsigned
from knn_numba.runtime.vector import Vector, bits, load, select, zeros
from knn_numba.search.kd_tree.nodes import FAN, LEAF_ROWS, Shape, enclose

_ABOVE_KEYS = 2**63 - 1  # Every key is less. Vectors compare only signed integers.


class KeyBoxes(NamedTuple):
    leaves: Array  # [leaf, condition, lane]
    lows: Array  # [node, condition, child]
    highs: Array


def key_boxes(shape: Shape, order: Array, keys: Array) -> KeyBoxes:
    """Lay out `Eligible.keys` for a tree whose rows are ``order[leaf, lane]``."""
    leaves = aligned_zeros((len(order), keys.shape[1], LEAF_ROWS), np.int64)
    leaves[:] = keys.view(np.int64).take(order, axis=0).swapaxes(1, 2)
    starts = np.arange(0, leaves.size, LEAF_ROWS)
    lows, highs = (
        extreme.reduceat(leaves.ravel(), starts).reshape(len(order), -1)
        for extreme in (np.minimum, np.maximum)
    )
    return KeyBoxes(
        leaves, enclose(shape, lows, is_least=True), enclose(shape, highs, is_least=False)
    )


@helper
def _overlaps(ranges: Array, query: int, condition: int, least: Vector, greatest: Vector) -> Vector:
    """Say in which lanes a query wants some key from ``least`` to ``greatest``."""
    first = ranges[query, condition, 0]
    end = first + ranges[query, condition, 1]
    reaches_first = signed(min(first, unsigned(_ABOVE_KEYS))) <= greatest
    precedes_end = least < signed(min(end, unsigned(_ABOVE_KEYS)))
    return reaches_first | precedes_end if end < first else reaches_first & precedes_end


@helper
def eligible_boxes(keys: KeyBoxes, ranges: Array, query: int, node: int, totals: Vector) -> Vector:
    """Make infinite the totals of a node's children that can hold no eligible row."""
    for condition in range(keys.leaves.shape[1]):
        least = load(keys.lows, (node, condition, 0), zeros(np.int64, FAN))
        greatest = load(keys.highs, (node, condition, 0), least)
        totals = select(_overlaps(ranges, query, condition, least, greatest), totals, np.inf)
    return totals


@helper
def eligible_lanes(keys: KeyBoxes, ranges: Array, query: int, leaf: int, hits: int) -> int:
    """Clear the bits of a leaf's ineligible rows."""
    for condition in range(keys.leaves.shape[1]):
        own = load(keys.leaves, (leaf, condition, 0), zeros(np.int64, LEAF_ROWS))
        hits &= bits(_overlaps(ranges, query, condition, own, own))
    return hits
