"""What every index offers, and the parts of it that they share."""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

import numpy as np

from knn_numba.distances.metric import Metric
from knn_numba.runtime.arrays import Array
from knn_numba.runtime.threads import spans
from knn_numba.search.topk import NO_ROW, Found, room_for

# Bounds are widened by this factor, which dwarfs every relative rounding error in a distance.
MARGIN = 1.0 + 2.0**-20

TASK_COST = 2.0**30  # In the units of `Metric.cost`: about a tenth of a second.
INLINE_COST = 2.0**19  # Less than it takes to wake a thread.

_BATCH_QUERIES = 2**20  # Bounds what a search keeps for each query.
_SCRATCH_BYTES = 2**25  # For all threads together.
_FIRST_CAPACITY = 16
_RADIUS_ENTRIES = 2**21


class Batch(NamedTuple):
    """Queries in any real dtype and order, their radii, and the place for their results."""

    queries: Array
    radii: Array
    out: Found
    n_threads: int

    @property
    def k(self) -> int:
        return int(self.out.rows.shape[1])

    def take(self, ids: Array) -> Array:
        """Copy some queries into the form that kernels want."""
        # `take` is the faster by far on narrow rows, but first copies all of a strided array.
        chosen = self.queries.take(ids, 0) if self.queries.flags.c_contiguous else self.queries[ids]
        return np.ascontiguousarray(chosen, np.float64)

    def blocks(self, ids: Array, most: float, scratch_bytes: int = 0, unit: int = 1) -> list[Array]:
        """Share ``ids`` evenly among tasks of at most ``most`` queries, in multiples of ``unit``.

        Each query needs ``scratch_bytes`` besides its own copy and its heap.
        """
        scratch_bytes += 16 * (self.queries.shape[1] + self.k + 16)
        most = max(unit, int(min(most, _SCRATCH_BYTES / self.n_threads / scratch_bytes)))
        n_tasks = -(-len(ids) // most)
        if n_tasks > 1:
            n_tasks += -n_tasks % self.n_threads
        size = -(-len(ids) // max(1, n_tasks))
        return [ids[span] for span in spans(len(ids), max(1, size + -size % unit))]


def check_distances(metric: Metric, nearest: Array, farthest: Array) -> None:
    """Raise if a user's function failed, or if a distance is too large for float64."""
    if nearest.min(initial=0.0) < 0.0:
        raise ValueError(
            "The metric function raised an error, or returned NaN or a negative number, "
            "for a pair of rows."
        )
    if not metric.may_be_infinite and farthest.max(initial=0.0) == np.inf:
        raise ValueError(f"A {metric.name} distance overflows float64. Scale the data down.")


class Index(ABC):
    """Training rows arranged for search. Any number of threads may query one at once."""

    name: ClassVar[str]

    def __init__(self, rows: Array, metric: Metric) -> None:
        self.rows, self.metric = rows, metric

    @abstractmethod
    def _search(self, batch: Batch) -> None:
        """Write each query's k best rows within its radius, padded with (radius, NO_ROW)."""

    def _best(self, queries: Array, radii: Array, k: int, n_threads: int) -> Found:
        distances, rows = room_for(len(queries), k)
        for span in spans(len(queries), _BATCH_QUERIES):
            out = Found(distances[span], rows[span])
            self._search(Batch(queries[span], radii[span], out, n_threads))
        return Found(distances, rows)

    def nearest(self, queries: Array, k: int, n_threads: int) -> tuple[Array, Array]:
        """Return the distances and rows of each query's k nearest, ordered by (distance, row)."""
        unbounded = np.ndarray(len(queries), np.float64, np.array(np.inf), strides=(0,))
        distances, rows = self._best(queries, unbounded, k, n_threads)
        check_distances(self.metric, distances[:, 0], distances[:, -1])
        return distances, rows

    def within(
        self, queries: Array, radius: float | Array, n_threads: int
    ) -> tuple[Array, Array, Array]:
        """Return (offsets, distances, rows) for all rows at most ``radius`` from each query.

        Query ``i`` owns ``offsets[i]:offsets[i + 1]``, ordered by (distance, row).
        """
        radii = np.broadcast_to(np.asarray(radius, np.float64), len(queries))
        parts = [(np.zeros(1, np.int64), np.empty(0), np.empty(0, np.int64))]
        first, size, capacity = 0, 64, _FIRST_CAPACITY
        while first < len(queries):
            span = slice(first, first + size)
            parts.append(self._gather(queries[span], radii[span], capacity, n_threads))
            # The next queries are probably like these.
            capacity = _FIRST_CAPACITY + int(1.25 * np.quantile(parts[-1][0], 0.9))
            first, size = span.stop, min(16 * size, max(1, _RADIUS_ENTRIES // capacity))
        counts, distances, rows = map(np.concatenate, zip(*parts, strict=True))
        check_distances(self.metric, distances, distances)
        return np.cumsum(counts), distances, rows

    def _gather(
        self, queries: Array, radii: Array, capacity: int, n_threads: int
    ) -> tuple[Array, Array, Array]:
        """Return (counts, distances, rows), searching again with more room where it ran out."""
        capacity = min(capacity, len(self.rows))
        best = self._best(queries, radii, capacity, n_threads)
        held = best.rows != NO_ROW
        full = np.flatnonzero(held[:, -1] & (capacity < len(self.rows)))
        held[full] = False
        counts, distances, rows = held.sum(axis=1), best.distances[held], best.rows[held]
        if len(full) == 0:
            return counts, distances, rows
        capacity *= 8
        groups = [full[span] for span in spans(len(full), max(1, _RADIUS_ENTRIES // capacity))]
        parts = [self._gather(queries[ids], radii[ids], capacity, n_threads) for ids in groups]
        more_counts, more_distances, more_rows = map(np.concatenate, zip(*parts, strict=True))
        gaps = np.repeat(np.cumsum(counts)[full], more_counts)
        counts[full] = more_counts
        return counts, np.insert(distances, gaps, more_distances), np.insert(rows, gaps, more_rows)
