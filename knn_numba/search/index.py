"""What every index offers, and the parts of it that they share."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import ClassVar, NamedTuple

import numpy as np

from knn_numba.distances.metric import Metric
from knn_numba.runtime.arrays import Array
from knn_numba.runtime.threads import spans
from knn_numba.search.topk import NO_ROW, Found, room_for, shortlist_bytes

# Bounds are widened by this factor, which dwarfs every relative rounding error in a distance.
MARGIN = 1.0 + 2.0**-20

TASK_COST = 2.0**30  # In the units of `Metric.cost`: about a tenth of a second.
INLINE_COST = 2.0**19  # Less than it takes to wake a thread.

_BATCH_QUERIES = 2**20  # Bounds what a search keeps for each query.
_SCRATCH_BYTES = 2**25  # For all threads together.
_FIRST_SIZE, _LEAST_CAPACITY, _RADIUS_ENTRIES = 96, 16, 2**20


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

        Each query needs ``scratch_bytes`` besides its own copy and its shortlist.
        """
        scratch_bytes += 16 * self.queries.shape[1] + shortlist_bytes(self.k)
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
        blocks = [(np.zeros(1, np.int64), np.empty(0), np.empty(0, np.int64))]
        blocks += self.blocks_within(queries, radius, n_threads)
        counts, distances, rows = map(np.concatenate, zip(*blocks, strict=True))
        return np.cumsum(counts), distances, rows

    def blocks_within(
        self, queries: Array, radius: float | Array, n_threads: int
    ) -> Iterator[tuple[Array, Array, Array]]:
        """Yield `within` as (counts, distances, rows) for successive queries, in bounded memory."""
        radii = np.broadcast_to(np.asarray(radius, np.float64), len(queries))
        first, size, capacity = 0, _FIRST_SIZE, _LEAST_CAPACITY
        while first < len(queries):
            capacity = min(capacity, len(self.rows))
            size = min(size, max(1, _RADIUS_ENTRIES // capacity))
            span = slice(first, first + size)
            found = self._best(queries[span], radii[span], capacity, n_threads)
            held = found.rows != NO_ROW
            counts, distances = held.sum(axis=1), found.distances[held]
            most = int(counts.max())
            if most == capacity < len(self.rows):
                capacity *= 8  # There may be more: ask again.
                continue
            check_distances(self.metric, distances, distances)
            yield counts, distances, found.rows[held]
            first, size = span.stop, 4 * size
            capacity = max(_LEAST_CAPACITY, 2 * most, capacity // 2)
