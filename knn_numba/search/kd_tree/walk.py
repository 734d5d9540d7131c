"""Searching the KD-tree, nearest box first.

Boxes and rows are compared by their *total*, the sum that a norm takes the root of. The *ceiling*
is a total above which nothing that is wanted can enter the shortlist.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from knn_numba.distances.metric import Metric, in_space, measured
from knn_numba.distances.minkowski import SMALLEST_SAFE_TOTAL, Norm
from knn_numba.distances.summation import Boxes, finish, fold_panel, terms
from knn_numba.runtime.arrays import Array
from knn_numba.runtime.instructions import count_bits, lowest_bit, prefetch_row, without_lowest_bit
from knn_numba.runtime.jit import helper, kernel, unsigned
from knn_numba.runtime.vector import (
    Vector,
    bits,
    first_lanes,
    lane_max,
    lane_min,
    load,
    select,
    store,
    zeros,
)
from knn_numba.search.index import MARGIN
from knn_numba.search.kd_tree.build import Cuts, Tree, middle_leaf
from knn_numba.search.kd_tree.keys import KeyBoxes, eligible_boxes, eligible_lanes
from knn_numba.search.kd_tree.nodes import (
    FAN,
    FIRST_CHILD,
    LEAF_ROWS,
    LEVEL,
    N_CHILDREN,
    PARENT,
    ROOT,
    START,
    STOP,
)
from knn_numba.search.topk import Shortlists, admits, offer, offer_lanes, worst

_CHILDREN = np.arange(FAN, dtype=np.float64)
_BISECTIONS = 4
_LARGEST_TOTAL = 2.0**1000  # Boxes are capped here, so that infinity can mark the visited ones.


class Geometry(NamedTuple):
    """How the tree's points relate to the metric."""

    norm: Norm
    is_metric: bool  # The points are the rows and the norm is the metric.
    bounds_exactly: bool  # Whether no rounding can put a box farther away than a row inside it.


class Queries(NamedTuple):
    rows: Array
    points: Array
    errors: Array  # Each is the point's own error plus the largest among the tree's points.
    trees: Array  # The tree that each query searches.
    sure_position: int  # The entry of a shortlist that sets the ceiling.


@kernel
def find_homes(cuts: Cuts, trees: Array, queries: Queries, homes: Array, stops: Array) -> None:
    """Write the leaf of its tree that each query falls in. ``stops`` is scratch."""
    points, last, n_leaves = queries.points, len(cuts.columns) - 1, 0
    for query, number in enumerate(queries.trees):
        homes[query] = trees[number, START] // LEAF_ROWS
        stops[query] = -(-trees[number, STOP] // LEAF_ROWS)
        n_leaves = max(n_leaves, stops[query] - homes[query])
    half = middle_leaf(0, n_leaves)
    # Level by level, so that the loads of different points overlap.
    while half:
        for query in range(len(points)):
            middle = homes[query] + half
            cut = unsigned(min(middle, last))
            gap = cuts.values[cut] - points[query, unsigned(cuts.columns[cut])]
            # The sign bit is spread over the word, since LLVM would compile a comparison to a jump.
            beyond = np.float64(gap).view(np.int64) >> 63
            homes[query] += half & beyond & ((middle - stops[query]) >> 63)
        half //= 2


@helper
def _ceiling(metric: Metric, norm: Norm, limit: float, error: float) -> float:
    # A huge p needs the margin on the distance, and a tiny p needs the margin on the total.
    total = terms(norm, in_space(metric, limit) * MARGIN + error, 0.0, 1.0)[0] * MARGIN
    total += SMALLEST_SAFE_TOTAL
    return total if total < _LARGEST_TOTAL else math.inf


@helper
def _measure_boxes(norm: Norm, tree: Tree, node: int, point: Array) -> Vector:
    like = zeros(np.float64, FAN)
    totals = fold_panel(norm, point, Boxes(tree.lows[node], tree.highs[node]), like)[0]
    exists = first_lanes(like, tree.shape.nodes[node, N_CHILDREN])
    # `max` turns a NaN into 0, so that the nearest box is always one of the lanes.
    return select(exists, min(max(like, totals), _LARGEST_TOTAL), math.inf)


@helper
def _nearest_lanes(totals: Vector, k: int) -> int:
    """Return a bit for each of the k lowest totals, and for a few more."""
    low, high = lane_min(totals), lane_max(totals)
    for _ in range(_BISECTIONS):
        middle = 0.5 * (low + high)
        low, high = (low, middle) if count_bits(bits(totals <= middle)) >= k else (middle, high)
    return bits(totals <= high)  # type: ignore[no-any-return]


@kernel
def walk(
    metric: Metric,
    rows: Array,
    tree: Tree,
    keys: KeyBoxes | None,
    ranges: Any,
    geometry: Geometry,
    queries: Queries,
    best: Shortlists,
    scratch: Array,
    first: int,
    budget: int,
) -> tuple[int, int]:
    """Fill shortlists, as a `Walker` that counts each leaf or node as one visit.

    ``keys`` and ``ranges`` are those of a filter, if there is one. The first line of ``scratch`` is
    for a leaf's totals, and the others are for those of the node at each level of the current path.
    """
    norm, (nodes, trees), n_visits = geometry.norm, tree.shape, 0
    sure = unsigned(queries.sure_position)
    for query in range(first, len(queries.rows)):
        if n_visits > budget:
            return query, n_visits
        point, error = queries.points[query], queries.errors[query]
        ceiling = _ceiling(metric, norm, best.distances[query, sure], error)
        own = trees[unsigned(queries.trees[query])]
        node, stop, entering = unsigned(own[ROOT]), own[STOP], True
        level = top = nodes[node, LEVEL]
        boxes = zeros(np.float64, FAN)
        while True:
            if entering:
                boxes, entering = _measure_boxes(norm, tree, node, point), False
                if keys is not None:
                    boxes = eligible_boxes(keys, ranges, query, node, boxes)
                n_visits += 1
            nearest = lane_min(boxes)
            if nearest > min(ceiling, _LARGEST_TOTAL):
                if level == top:
                    break
                node, level = unsigned(nodes[node, PARENT]), level + 1
                boxes = load(scratch, (level, 0), boxes)
                continue
            child = lowest_bit(bits(boxes == nearest))
            boxes = select(load(_CHILDREN, 0, boxes) == child, math.inf, boxes)
            tied = geometry.bounds_exactly and ceiling <= 1.001 * nearest + SMALLEST_SAFE_TOTAL
            if tied or worst(best, query) == 0.0:
                # The box can at best tie, as among duplicates, so only a lower row could win.
                least = finish(norm, nearest, nearest) if tied else 0.0
                if not admits(best, query, least, tree.first_rows[node, 0, child]):
                    continue
            below = nodes[node, FIRST_CHILD] + child
            if level > 0:
                store(scratch, (level, 0), boxes)
                node, level, entering = unsigned(below), level - 1, True
                continue

            leaf, n_visits = below, n_visits + 1
            # The leaf's row numbers arrive in the cache while its rows are measured.
            prefetch_row(tree.order, leaf)
            like = zeros(np.float64, LEAF_ROWS)
            totals = fold_panel(norm, point, tree.leaves[unsigned(leaf)], like)[0]
            n_lanes = min(LEAF_ROWS, stop - leaf * LEAF_ROWS)
            hits = bits(totals <= ceiling) & ((1 << n_lanes) - 1)
            if keys is not None:
                hits = eligible_lanes(keys, ranges, query, leaf, hits)
            if hits and geometry.is_metric:
                own_rows = load(tree.order, (unsigned(leaf), 0), zeros(np.int64, LEAF_ROWS))
                hits = offer_lanes(best, query, finish(norm, totals, totals), own_rows, hits)
            if not hits:
                continue
            store(scratch, (0, 0), totals)
            # The nearest rows are offered first, since they may rule out the rest of the leaf.
            turn = hits & _nearest_lanes(totals, best.k) if count_bits(hits) > 2 * best.k else hits
            while hits:
                hits &= ~turn
                while turn:
                    lane = unsigned(lowest_bit(turn))
                    turn = without_lowest_bit(turn)
                    row, total = tree.order[unsigned(leaf), lane], scratch[0, lane]
                    value = finish(norm, total, total) if geometry.is_metric else 0.0
                    offer(best, query, measured(value, metric, queries.rows[query], rows[row]), row)
                ceiling = _ceiling(metric, norm, best.distances[query, sure], error)
                turn = hits = hits & bits(load(scratch, (0, 0), like) <= ceiling)
    return len(queries.rows), n_visits
