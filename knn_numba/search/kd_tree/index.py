"""The KD-tree index."""

from functools import partial

import numpy as np

from knn_numba.distances.metric import SUBNORMAL_ERROR, Metric, Space
from knn_numba.distances.minkowski import Euclidean, Minkowski, Norm
from knn_numba.runtime.arrays import Array, aligned_zeros, read_only
from knn_numba.runtime.halves import for_kernels
from knn_numba.runtime.threads import parallel_map, spans
from knn_numba.search import costs, topk
from knn_numba.search.embedding import embed_rows
from knn_numba.search.kd_tree.build import FAN, LEAF_ROWS, build
from knn_numba.search.kd_tree.estimate import estimate_visits
from knn_numba.search.kd_tree.walk import Geometry, Queries, Scratch, find_homes, walk
from knn_numba.search.request import Request
from knn_numba.search.tree import TreeIndex, Trial, Walker

_FEWEST_TO_SORT = 256
_HOME_QUERIES, _HOME_VALUES = 4096, 2**19
_ROUNDING = 2.0**-52  # This covers one rounding of an embedded coordinate.


class KDTree(TreeIndex):
    """Serves the Minkowski family on its rows, and metrics that embed in Euclidean space."""

    @staticmethod
    def serves(metric: Metric) -> bool:
        has_boxes = isinstance(metric, Norm) or metric.space is Space.EUCLIDEAN
        return has_boxes and not metric.may_be_negative

    @classmethod
    def trial(cls, sample: Array, metric: Metric, leaf_size: int, request: Request) -> Trial:
        n_visits = estimate_visits(sample, metric, request.queries, request.k)
        visit_seconds = costs.kd_tree_visit(metric, sample.shape[1], LEAF_ROWS)
        return Trial(n_visits, visit_seconds, len(sample) // LEAF_ROWS)

    def __init__(self, rows: Array, metric: Metric, leaf_size: int, n_threads: int) -> None:
        super().__init__(rows, metric, leaf_size, n_threads)
        if isinstance(metric, Norm):
            self._geometry = Geometry(metric, True, not isinstance(metric, Minkowski))
            points, self._error = rows, 0.0
        else:
            points, errors = self._embed(rows, n_threads)
            self._geometry = Geometry(Euclidean(np.ones(points.shape[1])), False, False)
            self._error = float(errors.max())
        self._tree = build(read_only(points), self._geometry.norm.weights, n_threads)
        self.visit_seconds = costs.kd_tree_visit(metric, rows.shape[1], LEAF_ROWS)
        self.most_visits = len(self._tree.leaves)

    def _embed(self, rows: Array, n_threads: int) -> tuple[Array, Array]:
        points, errors = embed_rows(self.metric, rows, n_threads)
        # A point beyond float64 gets an infinite error, which turns pruning off.
        largest = np.abs(points.T, order="C").max(axis=0)  # NumPy reduces short rows slowly.
        errors += np.where(largest < np.inf, _ROUNDING * points.shape[1] * largest, np.inf)
        return np.nan_to_num(points, copy=False), errors

    def _prepare(self, request: Request) -> Queries:
        rows, sure_position = request.values(), topk.sure_position(request)
        if self._geometry.is_metric:
            return Queries(rows, rows, np.full(len(rows), SUBNORMAL_ERROR), sure_position)
        points, errors = self._embed(rows, 1)
        return Queries(rows, read_only(points), errors + self._error, sure_position)

    def _order(self, request: Request) -> Array | None:
        """Order the queries by their *home*, the leaf that each falls in.

        Consecutive queries then find their part of the tree in the cache.
        """
        if len(request.queries) < _FEWEST_TO_SORT:
            return None
        homes = np.empty(len(request.queries), np.uint16)  # NumPy sorts this dtype by radix.

        def locate(span: slice) -> None:
            leaves = np.empty(span.stop - span.start, np.int64)
            find_homes(self._tree.cuts, self._prepare(request.of_queries(span)).points, leaves)
            homes[span] = leaves * 2**16 // len(self._tree.leaves)

        size = min(_HOME_QUERIES, max(1, _HOME_VALUES // self.rows.shape[1]))
        parallel_map(locate, spans(len(homes), size), request.n_threads)
        return np.argsort(homes, kind="stable")

    def _walker(self, request: Request, best: topk.Shortlists) -> Walker:
        n_levels = len(self._tree.level_starts)
        scratch = Scratch(aligned_zeros((n_levels, FAN), np.float64), np.empty(LEAF_ROWS))
        rows, queries = for_kernels(self.rows), self._prepare(request)
        return partial(walk, self.metric, rows, self._tree, self._geometry, queries, best, scratch)
