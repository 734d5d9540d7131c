"""How leaves are gathered into nodes, and nodes into trees. Only the trees' sizes decide that.

The trees of a *forest* share their arrays. Each starts on a leaf of its own, and the nodes of all
are numbered level by level, from those whose children are leaves.
"""

from typing import NamedTuple

import numpy as np

from knn_numba.runtime.arrays import Array, aligned_zeros
from knn_numba.search.hits import offsets_of

LEAF_ROWS = 32
FAN = 16

FIRST_CHILD, N_CHILDREN, PARENT = range(3)  # The columns of `Shape.nodes`.
START, STOP, ROOT = range(3)  # The columns of `Shape.trees`.


class Shape(NamedTuple):
    nodes: Array  # A root is its own parent.
    trees: Array  # A tree's rows lie from ``START`` to ``STOP`` among the lanes of all the leaves.
    n_lowest: int  # The children of this many nodes are leaves.


class Layout:
    """The shape of trees with these numbers of rows."""

    def __init__(self, sizes: Array) -> None:
        counts = -(-sizes // LEAF_ROWS)
        firsts = offsets_of(counts)
        self.n_leaves = int(firsts[-1])
        trees = np.empty((len(sizes), 3), np.int64)
        trees[:, START] = firsts[:-1] * LEAF_ROWS
        trees[:, STOP] = trees[:, START] + sizes
        # Each level is [node, child]: a position in the level below. A node's last child repeats.
        self.levels: list[Array] = []
        unfinished, firsts, links, n_below, n_nodes = np.arange(len(sizes)), firsts[:-1], [], 0, 0
        while len(unfinished):
            n_parents = -(-counts // FAN)
            offsets = offsets_of(n_parents)
            first = np.repeat(firsts - FAN * offsets[:-1], n_parents) + FAN * np.arange(offsets[-1])
            count = np.minimum(np.repeat(firsts + counts, n_parents) - first, FAN)
            self.levels.append(first[:, None] + np.minimum(np.arange(FAN), count[:, None] - 1))
            own = n_nodes + np.arange(len(first))
            if links:
                links[-1][self.levels[-1], PARENT] = own[:, None]
            links.append(np.stack([n_below + first, count, own], axis=1))
            trees[unfinished, ROOT] = n_nodes + offsets[:-1]
            goes_on, n_below, n_nodes = n_parents > 1, n_nodes, n_nodes + len(first)
            unfinished, firsts, counts = (a[goes_on] for a in (unfinished, offsets[:-1], n_parents))
        self.shape = Shape(np.concatenate(links), trees, len(links[0]))

    def enclose(self, of_leaves: Array, combine: np.ufunc) -> Array:
        """Turn a value for each ``[leaf, ...]`` into one for each ``[node, ..., child]``."""
        nodes = aligned_zeros((len(self.shape.nodes), *of_leaves.shape[1:], FAN), of_leaves.dtype)
        start, below = 0, of_leaves
        for children in self.levels:
            level = nodes[start : start + len(children)]
            level[:] = below.take(children, axis=0).swapaxes(1, -1)
            start, below = start + len(children), combine.reduce(level, axis=-1)
        return nodes
