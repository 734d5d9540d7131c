"""Estimates how much of a KD-tree a query would visit. It uses NumPy, so nothing is compiled."""

import numpy as np

from knn_numba.distances.metric import Metric
from knn_numba.distances.minkowski import Chebyshev, Manhattan, Minkowski
from knn_numba.distances.summation import Columnwise
from knn_numba.runtime.arrays import Array
from knn_numba.search.embedding import embed_rows
from knn_numba.search.kd_tree.build import SPREAD_SAMPLES
from knn_numba.search.kd_tree.nodes import FAN, LEAF_ROWS

# A query's k-th distance falls during its walk. Its average over the walk is about the k-th
# distance among this many of the nearest leaves.
_FIRST_LEAVES = 8


def _leaves(points: Array) -> Array:
    """Cut the points at medians as the tree does, into ``[lane, leaf, column]``."""
    order, width = np.arange(len(points))[None], points.shape[1]
    while (half := order.shape[1] // 2) >= LEAF_ROWS:
        samples = points.take(order[:, :: 2 * half // SPREAD_SAMPLES].T, axis=0)
        widest = np.abs(samples - samples.sum(0) / SPREAD_SAMPLES).sum(0).argmax(1)
        ranks = points.take(order * width + widest[:, None]).argpartition(half)
        order = order.take(ranks + 2 * half * np.arange(len(order))[:, None]).reshape(-1, half)
    return points.take(order.T, axis=0)


def _totals(metric: Metric, points: Array, targets: Array) -> Array:
    """Return values that order the distances along the last axis. ``points`` is overwritten."""
    gaps = np.subtract(points, targets, out=points)
    if isinstance(metric, Chebyshev):
        return np.abs(gaps, out=gaps).max(axis=-1)  # type: ignore[no-any-return]
    if isinstance(metric, Manhattan | Minkowski):
        np.abs(gaps, out=gaps)
        return np.einsum("...c->...", gaps**metric.p if isinstance(metric, Minkowski) else gaps)  # type: ignore[no-any-return]
    return np.einsum("...c,...c->...", gaps, gaps)  # type: ignore[no-any-return]


def estimate_visits(rows: Array, metric: Metric, queries: Array, k: int) -> float:
    """Return how many leaves and nodes the average query would visit.

    The rows must fill a power of two of leaves, at least `FAN`.
    """
    points = embed_rows(metric, np.concatenate([queries, rows]))[0]
    targets = points[: len(queries), None]
    with np.errstate(all="ignore"):
        leaves = _leaves(points[len(queries) :])
        boxes = _totals(metric, np.clip(targets, leaves.min(axis=0), leaves.max(axis=0)), targets)
        first = boxes.argpartition(_FIRST_LEAVES)[:, :_FIRST_LEAVES]
        totals = _totals(metric, leaves.take(first, axis=1), targets)
    totals = totals.transpose(1, 0, 2).reshape(len(queries), -1)
    limits = np.partition(totals, k - 1)[:, k - 1, None]
    if isinstance(metric, Columnwise) and metric.from_zeros():
        limits[~queries.any(axis=1)] = np.inf  # Such a query is equally far from every row.
    # A box that can at best tie is opened only if it holds a lower row number. That happens about
    # half the time, and hardly ever among duplicates.
    chances = (boxes < limits) + 0.5 * ((boxes == limits) & (limits > 0))
    chances = chances.reshape(len(queries), -1, FAN)
    counts = np.maximum(chances.sum(axis=(1, 2)) + chances.max(axis=2).sum(axis=1), 2)
    has_root = chances.shape[1] > 1
    return float(counts.mean() + has_root)
