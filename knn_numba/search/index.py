"""What the indexes on the CPU have in common: they take blocks of queries, on threads."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from knn_numba.distances.metric import Metric
from knn_numba.runtime.arrays import Array
from knn_numba.runtime.threads import map_on
from knn_numba.search import topk
from knn_numba.search.request import Found, Request, empty_found
from knn_numba.search.topk import Block, Outcome, Shortlists

# Bounds are widened by this factor, which dwarfs every relative rounding error in a distance.
MARGIN = 1.0 + 2.0**-20

_SCRATCH_BYTES = 2**24  # The most scratch memory that one thread may use.


class Index(ABC):
    """Training rows arranged for search. An index never changes, so threads may share it."""

    def __init__(self, rows: Array, metric: Metric) -> None:
        self.rows, self.metric = rows, metric

    @abstractmethod
    def blocks(self, request: Request) -> Sequence[Block]:
        """Cut a request's queries into tasks."""

    @abstractmethod
    def fill(self, block: Request, best: Shortlists) -> Any:
        """Offer a block's queries every row that cannot be ruled out."""


def fill_blocks(
    fill: Callable[[Request, Shortlists], Outcome], request: Request, blocks: Sequence[Block]
) -> tuple[Found, list[Outcome]]:
    """Run ``fill`` on each block of queries. Return the neighbours, and what each run returned."""
    found = empty_found(request)
    on_threads = map_on(min(request.n_threads, len(blocks)))
    return found, list(on_threads(partial(topk.collect, fill, request, found), blocks))


def query_blocks(
    request: Request, most: float, scratch_bytes: int = 0, unit: int = 1, order: Array | None = None
) -> list[Array]:
    """Share the queries evenly among tasks of at most ``most`` queries, in multiples of ``unit``.

    Each query needs ``scratch_bytes`` besides its own copy and its shortlist.
    """
    n_queries, n_features = request.queries.shape
    if n_queries == 1:  # Sizing the tasks would be a noticeable part of a single query's time.
        return [np.arange(1) if order is None else order]
    scratch_bytes += 16 * n_features + topk.shortlist_bytes(request.k)
    most = max(unit, int(min(most, _SCRATCH_BYTES / scratch_bytes)))
    n_tasks = -(-n_queries // most)
    if n_tasks > request.n_threads:
        n_tasks += -n_tasks % request.n_threads
    size = max(1, -(-n_queries // max(1, n_tasks)))
    size += -size % unit
    ids = np.arange(n_queries) if order is None else order
    return [ids[start : start + size] for start in range(0, n_queries, size)]


def scrambling_stride(count: int) -> int:
    """Return a stride that visits each of ``count`` items once, in a well-scattered order."""
    return next(s for s in range(int(count * 0.618034) + 1, count + 2) if math.gcd(s, count) == 1)
