"""The KD-tree index."""

import copy
from functools import partial
from typing import Self

import numpy as np

from knn_numba.distances.metric import SUBNORMAL_ERROR, Metric, Space
from knn_numba.distances.minkowski import Euclidean, Minkowski, Norm
from knn_numba.runtime.arrays import Array, aligned_zeros, read_only
from knn_numba.runtime.halves import for_kernels
from knn_numba.runtime.threads import parallel_map, spans
from knn_numba.search import costs, topk
from knn_numba.search.embedding import embed_rows
from knn_numba.search.kd_tree.build import build
from knn_numba.search.kd_tree.estimate import estimate_visits
from knn_numba.search.kd_tree.keys import KeyBoxes, key_boxes
from knn_numba.search.kd_tree.nodes import LEAF_ROWS, MOST_LEVELS, shape_of
from knn_numba.search.kd_tree.walk import Geometry, Queries, find_homes, walk
from knn_numba.search.request import EVERY_ROW, Request
from knn_numba.search.tree import TreeIndex, Trial, Walker

_FEWEST_TO_SORT = 256
_HOME_QUERIES, _HOME_VALUES = 4096, 2**19
_CACHED_VALUES = 2**15
_ROUNDING = 2.0**-52  # This covers one rounding of an embedded coordinate.


class KDTree(TreeIndex):
    """Serves the Minkowski family on its rows, and metrics that embed in Euclidean space.

    With ``subsets``, which are the rows of each in turn and their numbers, it is a forest with a
    tree for each. Every query must then be given its tree.
    """

    @staticmethod
    def serves(metric: Metric) -> bool:
        has_boxes = isinstance(metric, Norm) or metric.space is Space.EUCLIDEAN
        return has_boxes and not metric.may_be_negative

    @classmethod
    def trial(cls, sample: Array, metric: Metric, leaf_size: int, request: Request) -> Trial:
        n_visits = estimate_visits(sample, metric, request.queries, request.k)
        visit_seconds = costs.kd_tree_visit(metric, sample.shape[1], LEAF_ROWS)
        return Trial(n_visits, visit_seconds, len(sample) // LEAF_ROWS)

    def __init__(
        self,
        rows: Array,
        metric: Metric,
        leaf_size: int,
        n_threads: int,
        subsets: tuple[Array, Array] | None = None,
    ) -> None:
        super().__init__(rows, metric, leaf_size, n_threads)
        if isinstance(metric, Norm):
            self._geometry = Geometry(metric, True, not isinstance(metric, Minkowski))
            points, self._error = rows, 0.0
        else:
            points, errors = self._embed(rows, n_threads)
            self._geometry = Geometry(Euclidean(np.ones(points.shape[1])), False, False)
            self._error = float(errors.max())
        members, sizes = subsets or (None, np.array([len(rows)]))
        weights, shape = self._geometry.norm.weights, shape_of(sizes)
        self._tree, self._cuts = build(read_only(points), weights, shape, members, n_threads)
        self._keys: KeyBoxes | None = None
        self.visit_seconds = costs.kd_tree_visit(metric, rows.shape[1], LEAF_ROWS)
        self.most_visits = -(-int(sizes.max()) // LEAF_ROWS)

    def with_keys(self, keys: Array) -> Self:
        keyed = copy.copy(self)
        keyed._keys = key_boxes(self._tree.shape, self._tree.order, keys)
        return keyed

    def _embed(self, rows: Array, n_threads: int) -> tuple[Array, Array]:
        points, errors = embed_rows(self.metric, rows, n_threads)
        # A point beyond float64 gets an infinite error, which turns pruning off.
        blocks = spans(len(points), max(1, _CACHED_VALUES // points.shape[1]))
        with np.errstate(over="ignore"):  # The sum of magnitudes bounds the length of a point.
            sizes = np.concatenate([np.einsum("ij->i", abs(points[span])) for span in blocks])
        is_finite = sizes < np.inf
        errors += np.where(is_finite, _ROUNDING * sizes, np.inf)
        return points if is_finite.all() else np.nan_to_num(points, copy=False), errors

    def _prepare(self, request: Request, trees: Array | None) -> Queries:
        rows = request.values()
        trees = np.zeros(len(rows), np.int64) if trees is None else trees
        sure_position = topk.sure_position(request)
        if self._geometry.is_metric:
            return Queries(rows, rows, np.full(len(rows), SUBNORMAL_ERROR), trees, sure_position)
        points, errors = self._embed(rows, 1)
        return Queries(rows, read_only(points), errors + self._error, trees, sure_position)

    def order(self, request: Request, trees: Array | None = None) -> Array | None:
        """Order the queries by their *home*, the leaf that each falls in.

        Consecutive queries then find their part of the tree in the cache.
        """
        if len(request.queries) < _FEWEST_TO_SORT:
            return None
        homes = np.empty(len(request.queries), np.uint16)  # NumPy sorts this dtype by radix.

        def locate(span: slice) -> None:
            queries = self._prepare(
                request.of_queries(span), None if trees is None else trees[span]
            )
            leaves, stops = np.empty((2, span.stop - span.start), np.int64)
            find_homes(self._cuts, self._tree.shape.trees, queries, leaves, stops)
            homes[span] = leaves * 2**16 // len(self._tree.leaves)

        size = min(_HOME_QUERIES, max(1, _HOME_VALUES // self.rows.shape[1]))
        parallel_map(locate, spans(len(homes), size), request.n_threads)
        return np.argsort(homes, kind="stable")

    def walker(self, request: Request, best: topk.Shortlists, trees: Array | None = None) -> Walker:
        # Aligning the scratch would be a noticeable part of a single query's time.
        allocate = aligned_zeros if len(request.queries) > 1 else np.empty
        scratch, ranges = allocate((MOST_LEVELS, LEAF_ROWS), np.float64), None
        if self._keys:  # The walk offers only eligible rows, so the collector need not check them.
            ranges, best = request.eligible.ranges, best._replace(eligible=EVERY_ROW)
        rows, queries = for_kernels(self.rows), self._prepare(request, trees)
        tree = rows, self._tree, self._keys, ranges, self._geometry
        return partial(walk, self.metric, *tree, queries, best, scratch)
