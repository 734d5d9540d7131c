"""Building the cover tree.

A node is a training row, its *centre*, with the rows below it. Its level is the least ``i`` for
which they all lie within ``BASE ** i`` of the centre. Only levels that split are stored.

Nesting     A node's first child has the same centre.
Covering    Every row below a child is within ``BASE ** (i - 1)`` of that child's centre.
Separation  The children's centres are more than ``BASE ** (i - 1)`` apart.

Rows that no child takes are *loose*, and are scanned. These are the rows of a small node, the
duplicates of a centre, and any rows left over after `MAX_CHILDREN`. Without that cap, nearly every
row in many dimensions would become a child, which takes quadratic time and prunes nothing.
"""

import itertools
from typing import Any, NamedTuple

import numpy as np

from knn_numba.distances.metric import FAILED, Metric, distance
from knn_numba.runtime.arrays import Array
from knn_numba.runtime.halves import for_kernels
from knn_numba.runtime.jit import copy, helper, kernel
from knn_numba.runtime.threads import checkpoint, parallel_map
from knn_numba.search.checks import check_distances

BASE = 1.3  # This is the authors' own choice, which gives each node few children.
MAX_CHILDREN = 64

_TASK_ROWS = 4096

NODE = np.dtype(
    [
        ("start", np.int64),  # The centre's position. The node's rows are start:stop.
        ("loose", np.int64),  # Its loose rows are loose:stop.
        ("stop", np.int64),
        ("first_child", np.int64),
        ("n_children", np.int64),
        ("radius", np.float64),  # The greatest distance from the centre to a row below.
        ("offset", np.float64),  # The distance from the centre to the parent's.
    ]
)


class Tree(NamedTuple):
    nodes: Array  # The root first; siblings together.
    order: Array  # The training row at each position.
    gaps: Array  # For a loose row, its distance to its node's centre.
    depth: int


class _Work(NamedTuple):
    """The build's scratch. It is indexed by position, so tasks on different nodes never overlap."""

    order: Array
    gaps: Array
    owners: Array
    nearest: Array
    spare_order: Array
    spare_gaps: Array
    children: Array  # A node writes its children here, from its own start on.


@kernel
def _measure_from_first(metric: Metric, rows: Array, centre: Array, gaps: Array) -> None:
    for row in range(len(rows)):
        gaps[row] = distance(metric, centre, rows[row])


@helper
def _add_centre(
    metric: Metric, rows: Array, node: Any, chosen: int, work: _Work, centre: Array
) -> None:
    """Make a row the centre of a new child, which takes the rows that are nearest to it."""
    child = node.n_children
    node.n_children += 1
    # Until the child is split itself, ``first_child`` holds the position of its centre.
    work.children[node.start + child].first_child = chosen
    work.owners[chosen], work.nearest[chosen] = child, 0.0
    copy(rows[work.order[chosen]], centre)
    for position in range(node.start, node.stop):
        if abs(work.gaps[position] - work.gaps[chosen]) < work.nearest[position]:
            gap = distance(metric, centre, rows[work.order[position]])
            if FAILED < gap < work.nearest[position]:
                work.owners[position], work.nearest[position] = child, gap


@kernel
def _add_centres(
    metric: Metric, rows: Array, nodes: Array, covers: Array, work: _Work, centre: Array
) -> bool:
    """Give each node that has uncovered rows one more child, centred on the farthest of them.

    Return whether any child was added.
    """
    added = False
    for number in range(len(nodes)):
        node, cover = nodes[number], covers[number]
        if not cover < node.radius or node.n_children == MAX_CHILDREN:
            continue
        if node.n_children == 0:
            node.n_children, work.children[node.start].first_child = 1, node.start
            for position in range(node.start, node.stop):
                work.owners[position], work.nearest[position] = 0, work.gaps[position]
        farthest = node.start
        for position in range(node.start, node.stop):
            farthest = position if work.nearest[position] > work.nearest[farthest] else farthest
        if work.nearest[farthest] > cover:
            _add_centre(metric, rows, node, farthest, work, centre)
            added = True
    return added


@kernel
def _group(nodes: Array, covers: Array, work: _Work) -> None:
    """Order each node's rows by child, with loose rows last, and describe the children."""
    for number in range(len(nodes)):
        node, cover = nodes[number], covers[number]
        if node.n_children == 0:
            continue
        children = work.children[node.start : node.start + node.n_children]
        for child in children:
            child.stop, child.radius = 0, 0.0
        for position in range(node.start, node.stop):
            if work.nearest[position] <= cover:
                child = children[work.owners[position]]
                child.stop += 1
                child.radius = max(child.radius, work.nearest[position])
        node.loose = node.start
        for child in children:
            size = child.stop
            child.start, child.loose, child.stop = node.loose, node.loose + 1, node.loose + 1
            child.offset, child.n_children = work.gaps[child.first_child], 0
            node.loose += size
        next_loose = node.loose
        for position in range(node.start, node.stop):
            child, gap = children[work.owners[position]], work.nearest[position]
            if position == child.first_child:
                target = child.start
            elif gap <= cover:
                target = child.stop
                child.stop += 1
            else:
                target, gap = next_loose, work.gaps[position]
                next_loose += 1
            work.spare_order[target], work.spare_gaps[target] = work.order[position], gap
        copy(work.spare_order[node.start : node.stop], work.order[node.start :])
        copy(work.spare_gaps[node.start : node.stop], work.gaps[node.start :])


def cover_of(radii: Array) -> Array:
    """Return ``BASE ** (level - 1)`` for nodes of these radii."""
    with np.errstate(all="ignore"):
        covers = BASE ** (np.ceil(np.log(radii) / np.log(BASE)) - 1)
    return np.where(covers < radii, covers, covers / BASE)  # type: ignore[no-any-return]


def build(rows: Array, metric: Metric, leaf_size: int, n_threads: int) -> Tree:
    """Build the tree. A node of at most ``leaf_size`` rows is not split."""
    n_rows, n_features = rows.shape
    owners, spare_order = np.empty((2, n_rows), np.int64)
    (gaps, nearest, spare_gaps), children = np.empty((3, n_rows)), np.zeros(n_rows, NODE)
    work = _Work(np.arange(n_rows), gaps, owners, nearest, spare_order, spare_gaps, children)
    first, rows = rows[0].astype(np.float64), for_kernels(rows)
    _measure_from_first(metric, rows, first, work.gaps)
    check_distances(metric, work.gaps, np.zeros(1))  # An infinite gap does no harm here.
    work.gaps[0] = 0.0
    generation = np.array([(0, 1, n_rows, 0, 0, work.gaps.max(), 0.0)], NODE)

    def split(nodes: Array) -> None:
        is_large = nodes["stop"] - nodes["start"] > leaf_size
        covers = np.where(is_large, cover_of(nodes["radius"]), np.inf)
        while _add_centres(metric, rows, nodes, covers, work, np.empty(n_features)):
            checkpoint()
        _group(nodes, covers, work)

    generations, n_nodes = [], 0
    while len(generation):
        tasks = np.cumsum(generation["stop"] - generation["start"]) // _TASK_ROWS
        bounds = [0, *(np.flatnonzero(np.diff(tasks)) + 1), len(generation)]
        parallel_map(split, [generation[a:b] for a, b in itertools.pairwise(bounds)], n_threads)
        counts = generation["n_children"]
        firsts = np.cumsum(counts) - counts
        n_nodes += len(generation)
        generation["first_child"] = n_nodes + firsts
        generations.append(generation)
        positions = np.repeat(generation["start"] - firsts, counts) + np.arange(counts.sum())
        generation = work.children[positions]
    return Tree(np.concatenate(generations), work.order, work.gaps, len(generations))
