"""Clusters so tight that codes about one centre cannot tell their rows apart.

Each cluster gets an index of its own, and so a centre of its own. How the rows are divided affects
only speed, since every part is searched exactly and the results are merged.
"""

import math
from collections.abc import Callable

import numpy as np

from knn_numba.rows.sampling import sample_rows
from knn_numba.runtime.arrays import Array, read_only
from knn_numba.runtime.threads import parallel_map, spans
from knn_numba.search import direct
from knn_numba.search.index import Index
from knn_numba.search.merge import merge
from knn_numba.search.request import Neighbors, Request, no_neighbors

_SAMPLE_ROWS, _SAMPLE_PRODUCTS = 256, 2**24
_FEWEST_MEMBERS = 4  # The rows of a cluster with fewer in the sample cost little to measure.
_TASK_ROWS = 4096
_TIGHTNESS = 12  # A cluster is this many times smaller than the distances across the data.


class Clusters:
    """An index for each cluster of ``rows[ids]``, and a last one for the rows in none."""

    def __init__(
        self,
        sample: Index,
        centres: Array,
        radius: float,
        ids: Array,
        index_of: Callable[[Array], Index],
        n_threads: int,
    ) -> None:
        self._metric = sample.metric
        self._centres = Request(centres, 1).values()
        self._radius = radius
        rows = sample.rows
        homes = self._homes(rows if len(ids) == len(rows) else read_only(rows[ids]), n_threads)
        self._parts = {home: index_of(ids[homes == home]) for home in np.unique(homes).tolist()}

    def _homes(self, rows: Array, n_threads: int) -> Array:
        """Return the number of each row's cluster, or -1."""

        def locate(span: slice) -> Array:
            table = np.empty((len(self._centres), span.stop - span.start))
            direct.tabulate(
                self._metric, rows[span], slice(0, table.shape[1]), self._centres, table
            )
            return np.where(table.min(axis=0) <= self._radius, table.argmin(axis=0), -1)

        return np.concatenate(parallel_map(locate, spans(len(rows), _TASK_ROWS), n_threads))

    def search(self, request: Request) -> Neighbors:
        """Search each query's own cluster first. Its k-th distance there rules out the others."""
        homes = self._homes(request.values(), request.n_threads)
        found = no_neighbors(request)
        for at_home in (True, False):
            for home, index in self._parts.items():
                if len(ids := np.flatnonzero((homes == home) == at_home)):
                    so_far = Neighbors(found.distances[ids], found.rows[ids])
                    more = index.search(
                        request.of_queries(ids)._replace(radii=so_far.distances[:, -1])
                    )
                    found.distances[ids], found.rows[ids] = merge([so_far, more], request.k)[0]
        return found


def find_clusters(
    ids: Array, width: int, index_of: Callable[[Array], Index], n_threads: int
) -> Clusters | None:
    """Divide the rows ``ids``, if a sample of them shows tight clusters."""
    sample = np.unique(
        sample_rows(ids, min(_SAMPLE_ROWS, 16 + math.isqrt(_SAMPLE_PRODUCTS // width)))
    )
    index = index_of(sample)
    distances, rows = index.search(Request(index.rows[sample], len(sample), n_threads))
    radius = float(np.sort(distances, axis=None)[distances.size * 9 // 10]) / _TIGHTNESS
    leaders, taken = [], set[int]()
    for leader, near, members in zip(sample, distances <= radius, rows, strict=True):
        if len(own := set(members[near].tolist()) - taken) >= _FEWEST_MEMBERS and leader in own:
            leaders.append(leader)
            taken |= own
    if not leaders or not 0 < radius < np.inf:
        return None
    return Clusters(index, index.rows[leaders], radius, ids, index_of, n_threads)
