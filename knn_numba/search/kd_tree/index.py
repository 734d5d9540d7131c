"""The KD-tree index."""

from functools import partial

import numpy as np

from knn_numba.distances.metric import Metric, Space
from knn_numba.distances.minkowski import Euclidean, Minkowski, Norm
from knn_numba.runtime.arrays import Array, aligned_zeros, read_only
from knn_numba.runtime.threads import parallel_map
from knn_numba.search import topk
from knn_numba.search.embedding import embed_rows
from knn_numba.search.index import Batch
from knn_numba.search.kd_tree.build import FAN, LEAF_ROWS, build
from knn_numba.search.kd_tree.walk import Geometry, Queries, Scratch, find_homes, walk
from knn_numba.search.tree import TreeIndex, Walker

_FEWEST_TO_SORT = 256
_HOME_BLOCK = 4096
_ROUNDING = 2.0**-52  # Of each embedded coordinate.


class KDTree(TreeIndex):
    """Serves the Minkowski family on its rows, and metrics that embed in Euclidean space."""

    name = "kd_tree"

    @staticmethod
    def serves(metric: Metric) -> bool:
        return isinstance(metric, Norm) or metric.space is Space.EUCLIDEAN

    def __init__(self, rows: Array, metric: Metric, leaf_size: int, n_threads: int) -> None:
        super().__init__(rows, metric)
        if isinstance(metric, Norm):
            self._geometry = Geometry(metric, True, not isinstance(metric, Minkowski))
            points, self._error = rows, 0.0
        else:
            points, errors = self._embed(rows, n_threads)
            self._geometry = Geometry(Euclidean(np.ones(points.shape[1])), False, False)
            self._error = float(errors.max())
        self._tree = build(read_only(points), self._geometry.norm.weights, n_threads)

    @property
    def visit_cost(self) -> float:
        return 2 * LEAF_ROWS * self._geometry.norm.cost(len(self._geometry.norm.weights)) + 400

    @property
    def most_visits(self) -> int:
        return len(self._tree.leaves)

    def _embed(self, rows: Array, n_threads: int) -> tuple[Array, Array]:
        points, errors = embed_rows(self.metric, rows, n_threads)
        # A point beyond float64 gets an infinite error, which turns pruning off.
        largest = np.maximum(points.max(axis=1), -points.min(axis=1))
        errors += np.where(largest < np.inf, _ROUNDING * points.shape[1] * largest, np.inf)
        return np.nan_to_num(points, copy=False), errors

    def _prepare(self, batch: Batch, ids: Array) -> Queries:
        rows = batch.take(ids)
        if self._geometry.is_metric:
            return Queries(rows, rows, np.zeros(len(rows)))
        points, errors = self._embed(rows, 1)
        return Queries(rows, points, errors + self._error)

    def _order(self, batch: Batch) -> Array:
        """Order queries by home leaf, so that each finds its part of the tree in the cache."""
        ids = np.arange(len(batch.queries))
        if len(ids) < _FEWEST_TO_SORT:
            return ids
        homes = np.empty(len(ids), np.uint16)  # Which NumPy sorts by radix.

        def locate(block: Array) -> None:
            leaves = np.empty(len(block), np.int64)
            find_homes(self._tree.cuts, self._prepare(batch, block).points, leaves)
            homes[block] = leaves * 2**16 // len(self._tree.leaves)

        parallel_map(locate, batch.blocks(ids, _HOME_BLOCK), batch.n_threads)
        return np.argsort(homes, kind="stable")

    def _walker(self, batch: Batch, ids: Array, best: topk.Best) -> Walker:
        n_levels = len(self._tree.level_starts)
        scratch = Scratch(aligned_zeros((n_levels, FAN), np.float64), np.empty(LEAF_ROWS))
        queries = self._prepare(batch, ids)
        return partial(
            walk, self.metric, self.rows, self._tree, self._geometry, queries, best, scratch
        )
