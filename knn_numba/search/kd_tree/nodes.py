"""How leaves are gathered into nodes, and nodes into trees. Only the trees' sizes decide that.

The trees of a *forest* share their arrays. Each starts on a leaf of its own, and a node's number is
higher than those of its children.
"""

from typing import NamedTuple

import numpy as np

from knn_numba.runtime.arrays import Array, aligned_zeros
from knn_numba.runtime.jit import kernel

LEAF_ROWS = 32
FAN = 16
MOST_LEVELS = 15  # So many hold more rows than an int64 can count.

FIRST_CHILD, N_CHILDREN, PARENT, LEVEL = range(4)  # The columns of `Shape.nodes`.
START, STOP, ROOT = range(3)  # The columns of `Shape.trees`.


class Shape(NamedTuple):
    nodes: Array  # The children of a node at level 0 are leaves.
    trees: Array  # A tree's rows lie from ``START`` to ``STOP`` among the lanes of all the leaves.


@kernel
def _link(sizes: Array, nodes: Array, trees: Array) -> int:
    """Fill a `Shape`, and count its nodes."""
    n_leaves = n_nodes = 0
    for tree, size in enumerate(sizes):
        trees[tree, START], trees[tree, STOP] = n_leaves * LEAF_ROWS, n_leaves * LEAF_ROWS + size
        first, level = n_leaves, 0
        stop = n_leaves = first + -(-size // LEAF_ROWS)
        while level == 0 or stop - first > 1:
            first_parent = n_nodes
            for child in range(first, stop, FAN):
                node, count = nodes[n_nodes], min(FAN, stop - child)
                node[FIRST_CHILD], node[N_CHILDREN], node[LEVEL] = child, count, level
                for below in range(child, child + count if level else child):
                    nodes[below, PARENT] = n_nodes
                n_nodes += 1
            first, stop, level = first_parent, n_nodes, level + 1
        trees[tree, ROOT] = first
    return n_nodes


def shape_of(sizes: Array) -> Shape:
    """Return the shape of trees with these numbers of rows."""
    # A tree of n leaves has at most 1 + n // (FAN // 2) nodes.
    most = len(sizes) + (int(sizes.sum()) // LEAF_ROWS + len(sizes)) // (FAN // 2)
    nodes, trees = np.zeros((most, 4), np.int64), np.empty((len(sizes), 3), np.int64)
    return Shape(nodes[: _link(sizes, nodes, trees)], trees)


@kernel
def _enclose(nodes: Array, of_leaves: Array, is_least: bool, out: Array) -> None:
    for node in range(len(nodes)):
        for child in range(nodes[node, N_CHILDREN]):
            below = nodes[node, FIRST_CHILD] + child
            for column in range(out.shape[1]):
                if nodes[node, LEVEL] == 0:
                    out[node, column, child] = of_leaves[below, column]
                    continue
                end = out[below, column, 0]
                for value in out[below, column, : nodes[below, N_CHILDREN]]:
                    end = min(end, value) if is_least else max(end, value)
                out[node, column, child] = end


def enclose(shape: Shape, of_leaves: Array, *, is_least: bool) -> Array:
    """Return the least or greatest ``of_leaves[leaf, column]`` below ``[node, column, child]``."""
    out = aligned_zeros((len(shape.nodes), of_leaves.shape[1], FAN), of_leaves.dtype)
    _enclose(shape.nodes, of_leaves, is_least, out)
    return out
