"""Searching the cover tree, depth first and nearest child first."""

import math
from functools import partial

import numpy as np

from knn_numba.distances.metric import UNDERFLOW_ERROR, Metric, Space, distance
from knn_numba.distances.minkowski import Norm
from knn_numba.runtime.arrays import Array, read_only
from knn_numba.runtime.halves import for_kernels
from knn_numba.runtime.jit import helper, kernel
from knn_numba.search import costs
from knn_numba.search.cover_tree.build import MAX_CHILDREN, Tree, build
from knn_numba.search.embedding import embed_rows
from knn_numba.search.index import MARGIN
from knn_numba.search.request import Request
from knn_numba.search.topk import Shortlists, admits, offer, worst
from knn_numba.search.tree import TreeIndex, Walker

_PENDING = np.dtype([("node", np.int64), ("distance", np.float64)])


@helper
def _rules_out(first: float, second: float, allowed: float) -> bool:
    """Say whether two distances to one centre differ by more than ``allowed``, rounding aside.

    An infinite distance may be an overflow, and proves nothing.
    """
    return (min(first, second) + allowed) * MARGIN < max(first, second) < math.inf


@kernel
def _walk(
    metric: Metric,
    rows: Array,
    tree: Tree,
    queries: Array,
    errors: Array,
    best: Shortlists,
    stack: Array,
    first: int,
    budget: int,
) -> tuple[int, int]:
    """Fill shortlists, as a `Walker` that counts each distance as one visit.

    ``rows`` are in the order of the tree.
    """
    n_measured = 0
    for query in range(first, len(queries)):
        if n_measured > budget:
            return query, n_measured
        point, error = queries[query], errors[query]
        stack[0].node, stack[0].distance = 0, distance(metric, point, rows[0])
        offer(best, query, stack[0].distance, tree.order[0])
        size = 1
        while size:
            size -= 1
            node, to_centre = tree.nodes[stack[size].node], stack[size].distance
            if _rules_out(to_centre, 0.0, node.radius + worst(best, query) + error):
                continue
            for position in range(node.loose, node.stop):
                row = tree.order[position]
                if _rules_out(to_centre, tree.gaps[position], worst(best, query) + error):
                    continue
                # A row that could not enter even at distance 0 has lost to k duplicates of the
                # query.
                if admits(best, query, 0.0, row):
                    offer(best, query, distance(metric, point, rows[position]), row)
                    n_measured += 1
            bottom = size
            for number in range(node.first_child, node.first_child + node.n_children):
                child, to_child = tree.nodes[number], to_centre
                allowed = child.radius + worst(best, query) + error
                if number > node.first_child:
                    if _rules_out(to_centre, child.offset, allowed):
                        continue
                    to_child = distance(metric, point, rows[child.start])
                    offer(best, query, to_child, tree.order[child.start])
                    n_measured += 1
                if _rules_out(to_child, 0.0, allowed):
                    continue
                slot = size
                while slot > bottom and stack[slot - 1].distance < to_child:
                    stack[slot] = stack[slot - 1]
                    slot -= 1
                stack[slot].node, stack[slot].distance = number, to_child
                size += 1
    return len(queries), n_measured


class CoverTree(TreeIndex):
    """Serves any metric that obeys the triangle inequality."""

    @staticmethod
    def serves(metric: Metric) -> bool:
        return metric.obeys_triangle_inequality and not metric.may_be_negative

    def __init__(self, rows: Array, metric: Metric, leaf_size: int, n_threads: int) -> None:
        super().__init__(rows, metric, leaf_size, n_threads)
        self.tree = build(rows, metric, leaf_size, n_threads)
        self._ordered = for_kernels(read_only(rows[self.tree.order]))
        self._error = float(self._errors(rows, n_threads).max())
        self.visit_seconds = costs.cover_tree_visit(metric, rows.shape[1])
        self.most_visits = len(rows)

    def _errors(self, rows: Array, n_threads: int) -> Array:
        """Bound what each row adds to the absolute rounding error of a distance."""
        if self.metric.space is Space.EUCLIDEAN and not isinstance(self.metric, Norm):
            return self.metric.absolute_errors(embed_rows(self.metric, rows, n_threads)[1])
        return np.full(len(rows), UNDERFLOW_ERROR)

    def walker(self, request: Request, best: Shortlists) -> Walker:
        queries = request.values()
        # A bound rests on up to four distances, and each distance has the errors of two rows.
        errors = 8 * np.maximum(self._errors(queries, 1), self._error)
        stack = np.empty(self.tree.depth * MAX_CHILDREN, _PENDING)
        return partial(_walk, self.metric, self._ordered, self.tree, queries, errors, best, stack)
