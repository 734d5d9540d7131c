"""Clusters so tight that codes about one centre cannot tell their rows apart.

Each cluster gets codes of its own, about its own centre. How the rows are divided affects
only speed, since every cluster is searched exactly and the results are merged.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from knn_numba.distances.metric import Metric, Space
from knn_numba.distances.minkowski import Euclidean
from knn_numba.distances.summation import Columnwise
from knn_numba.rows.sampling import sample_rows
from knn_numba.runtime.arrays import Array, read_only
from knn_numba.runtime.threads import parallel_map, spans
from knn_numba.search import direct
from knn_numba.search.request import Request

_SAMPLE_ROWS, _SAMPLE_PRODUCTS = 256, 2**24
# A cluster with fewer rows in the sample is so small that measuring all its rows costs little.
_FEWEST_MEMBERS = 4
_TASK_ROWS = 4096
_TIGHTNESS = 12  # A cluster is this many times smaller than the distances across the data.
_SPACES_WITH_TRIANGLES = Space.EUCLIDEAN, Space.MANHATTAN
_LEAST_RADIUS = 1e-100  # A radius this large dwarfs whatever underflows in a distance.


class Clusters(NamedTuple):
    """The central row of each cluster, as float64, and one radius that serves every cluster."""

    metric: Metric  # The rows were divided by this metric, which may not be that of the search.
    centres: Array
    radius: float

    def gaps(self, rows: Array, n_threads: int) -> Array:
        """Return the distance from each centre to each row."""
        parts = [rows[span] for span in spans(len(rows), _TASK_ROWS)]
        tables = parallel_map(partial(direct.table, self.metric, self.centres), parts, n_threads)
        return np.concatenate(tables, axis=1)

    def homes(self, gaps: Array) -> Array:
        """Return the number of each row's cluster, or -1 for a row that is in none."""
        return np.where(gaps.min(axis=0) <= self.radius, gaps.argmin(axis=0), -1)

    def homes_of(self, rows: Array, n_threads: int) -> Array:
        """Return the `homes` of many rows, without holding all their gaps."""
        parts = [rows[span] for span in spans(len(rows), _TASK_ROWS)]
        each = parallel_map(lambda part: self.homes(self.gaps(part, 1)), parts, n_threads)
        return np.concatenate(each)

    @np.errstate(over="ignore")
    def may_hold(self, metric: Metric, home: int, gaps: Array, limits: Array) -> Array:
        """Mark the queries that may have a row of this cluster within their limits.

        ``docs/internals/proofs.md`` proves the bound, under "Clusters".
        """
        is_bounded = isinstance(metric, Columnwise) and metric.space in _SPACES_WITH_TRIANGLES
        if home < 0 or not (is_bounded and self.radius > _LEAST_RADIUS):
            return np.ones(len(limits), bool)
        return (gaps[home] <= 3 * (self.radius + limits)) | (gaps[home] == np.inf)  # type: ignore[no-any-return]


def find_clusters(metric: Metric, rows: Array, ids: Array) -> Clusters | None:
    """Return the tight clusters that a sample of ``rows[ids]`` shows, if there are any."""
    if metric.space is Space.PRODUCT:  # Codes need rows that are near in space.
        metric = Euclidean(np.ones(rows.shape[1]))
    count = min(_SAMPLE_ROWS, 16 + math.isqrt(_SAMPLE_PRODUCTS // rows.shape[1]))
    sample = read_only(rows[np.unique(sample_rows(ids, count))])
    table = direct.table(metric, Request(sample, 1).values(), sample)
    rank = table.size * 9 // 10
    radius = float(np.partition(table, rank, axis=None)[rank]) / _TIGHTNESS
    leaders, is_free = [], np.ones(len(sample), bool)
    are_near = table <= radius
    for leader in np.flatnonzero(are_near.sum(axis=1) >= _FEWEST_MEMBERS):
        if (own := are_near[leader] & is_free)[leader] and own.sum() >= _FEWEST_MEMBERS:
            leaders.append(leader)
            is_free &= ~own
    if not leaders or not 0 < radius < np.inf:
        return None
    return Clusters(metric, Request(sample[leaders], 1).values(), radius)
