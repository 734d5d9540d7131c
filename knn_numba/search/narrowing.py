"""Searching only the rows that a filter may admit, where those are few.

Sorted by their keys for one condition, the rows that a query wants form a *stretch*. Each query
takes its shortest stretch, and is served in the cheapest of three ways: by an index of that stretch
alone, by measuring every row of it, or by the index of all the rows. All three still obey the whole
request, so the choice affects only speed.
"""

from collections.abc import Callable
from itertools import compress
from typing import NamedTuple, TypeAlias

import numpy as np

from knn_numba.distances.metric import Metric, Tabulated, distance
from knn_numba.rows.sparse import SparseRows
from knn_numba.runtime.arrays import Array, read_only
from knn_numba.runtime.halves import for_kernels
from knn_numba.runtime.instructions import prefetch_row
from knn_numba.runtime.jit import kernel
from knn_numba.runtime.threads import Once, parallel_map
from knn_numba.search import topk
from knn_numba.search.densify import index_for
from knn_numba.search.index import TASK_COST, Index, query_blocks
from knn_numba.search.request import (
    EVERY_ROW,
    NO_ROW,
    Neighbors,
    Request,
    is_eligible,
    no_neighbors,
)

Build: TypeAlias = Callable[[Array, int], Index]  # Indexes some rows, on so many threads.

_LONGEST = 0.75  # A stretch with more of the rows than this gains too little from its own index.
_KEPT_TIMES = 2  # The indexes that are kept may hold the rows this many times over.
_COLUMN_BYTES = 20  # What an index of sparse rows takes for each column, however few its rows.
_PREFETCH_ROWS = 4

# These are in the units of `Metric.cost`, and were set on the "glosses" and "flights" workloads.
CALL_COST = 2.0**21  # What asking an index costs, however small the request.
_REFUSAL_COST = 2_000  # An index meets about k * n / m ineligible rows ten times over, at 200 each.


class RowCosts(NamedTuple):
    """What one row costs, roughly, in the units of `Metric.cost`."""

    to_measure: float  # For one query, fetched from anywhere in memory.
    to_scan: float  # For one query, in an index.
    to_index: float

    @classmethod
    def of(cls, rows: Array, metric: Metric) -> "RowCosts":
        width = 8 * len(rows.values) // len(rows) if isinstance(rows, SparseRows) else rows.shape[1]
        cost = metric.cost(width)
        return cls(2 * cost + 300, cost / 32 + 1, 16 * cost + 1000)


@kernel
def _measure_stretches(
    metric: Metric,
    rows: Array,
    order: Array,
    stretches: Array,
    queries: Array,
    best: topk.Shortlists,
) -> None:
    """Offer each query its stretch of ``order``, a (start, length) that may wrap around the end."""
    for query in range(len(queries)):
        start, length = stretches[query, 0], stretches[query, 1]
        for place in range(start, start + length):
            prefetch_row(rows, order[min(place + _PREFETCH_ROWS, len(order) - 1)])
            row = order[place if place < len(order) else place - len(order)]
            if is_eligible(best.eligible, query, row):
                topk.offer(best, query, distance(metric, queries[query], rows[row]), row)


def search_rows(index: Index, request: Request, numbers: Array | int) -> Neighbors:
    """Ask an index that may have fewer than k rows, and give its rows these ``numbers``.

    They are the number of each row, or that of the first.
    """
    asked = request._replace(k=min(request.k, index.n_rows))
    found = index_for(index, asked).search(asked)
    if isinstance(numbers, np.ndarray) or numbers:
        held = found.rows != NO_ROW
        rows = found.rows[held]
        found.rows[held] = numbers[rows] if isinstance(numbers, np.ndarray) else numbers + rows
    if asked.k == request.k:
        return found
    padded = no_neighbors(request)
    padded.distances[:, : asked.k], padded.rows[:, : asked.k] = found
    return padded


class _Part(NamedTuple):
    """The index of a stretch. ``ids`` are its rows' numbers, if it does not use those itself."""

    own_index: Index
    ids: Array | None

    def search(self, request: Request) -> Neighbors:
        if self.ids is None:
            return search_rows(self.own_index, request, 0)
        eligible = request.eligible.of_rows(self.ids)
        return search_rows(self.own_index, request._replace(eligible=eligible), self.ids)


class _Task(NamedTuple):
    """Some queries, and the stretch whose index is to answer them."""

    stretch: tuple[int, int]
    queries: Array
    is_implied: bool  # Whether every row of the stretch is eligible for all of them.


class _Order:
    """The rows in the order of one condition's keys, and what is known of its stretches."""

    def __init__(self, keys: Array) -> None:
        self.keys = keys
        small = keys.astype(np.min_scalar_type(keys.max()))  # NumPy sorts 16 bits in linear time.
        self.rows = np.argsort(small, kind="stable")
        self._sorted = keys[self.rows]
        self.parts: dict[tuple[int, int], Once[_Part]] = {}
        self.forgone: dict[tuple[int, int], float] = {}  # What an index would have saved so far.
        self.kept_bytes = 0.0

    def stretches(self, ranges: Array) -> Array:
        """Return the (start, length) of each (first, count) of keys."""
        first, end = ranges[:, 0], ranges[:, 0] + ranges[:, 1]
        start, stop = self._sorted.searchsorted(first), self._sorted.searchsorted(end)
        return np.stack([start, stop - start + len(self.rows) * (end < first)], axis=1)

    def ids(self, start: int, length: int) -> Array:
        return np.sort(self.rows.take(np.arange(start, start + length), mode="wrap"))


class Narrowing(Index):
    """Stands before an index, and takes from it the queries that few rows are eligible for.

    It keeps what it has built for the latest keys. That steers speed alone, so threads may race.
    """

    def __init__(self, index: Index, build: Build) -> None:
        super().__init__(index.rows, index.metric)
        self._index, self._build, self.takes_sparse = index, build, index.takes_sparse
        self._costs = RowCosts.of(self.rows, self.metric)
        self._measures = not (isinstance(self.metric, Tabulated) or index.takes_sparse)
        self._latest: tuple[Array | None, list[_Order]] = None, []

    def takes_all_at_once(self, request: Request) -> bool:
        if not self._index.takes_all_at_once(request):
            return False
        return bool(np.mean(self._shortest(request)[2][:, 1] > _LONGEST * self.n_rows) == 1)

    def search(self, request: Request) -> Neighbors:
        orders, chosen, stretches = self._shortest(request)
        found, is_left = no_neighbors(request), stretches[:, 1] > 0
        for condition in np.unique(chosen).tolist():
            ids = np.flatnonzero(is_left & (chosen == condition))
            ids = ids[stretches[ids, 1] <= _LONGEST * self.n_rows]
            if len(ids):
                is_left[ids] = False
                rest = self._serve(request, orders[condition], condition, ids, stretches, found)
                is_left[rest] = True
        if is_left.all():
            return self._index.search(request)
        if len(ids := np.flatnonzero(is_left)):
            found.distances[ids], found.rows[ids] = self._index.search(request.of_queries(ids))
        return found

    def _shortest(self, request: Request) -> tuple[list[_Order], Array, Array]:
        """Return the conditions' orders, and each query's narrowest condition and its stretch."""
        (keys, ranges), (known, orders) = request.eligible, self._latest
        if keys is not known:
            orders = [
                next((each for each in orders if np.array_equal(each.keys, column)), None)
                or _Order(column)
                for column in np.ascontiguousarray(keys.T)
            ]
            self._latest = keys, orders
        each = np.stack([order.stretches(ranges[:, at]) for at, order in enumerate(orders)])
        chosen = each[:, :, 1].argmin(axis=0)
        return orders, chosen, each[chosen, np.arange(len(chosen))]

    def _serve(
        self,
        request: Request,
        order: _Order,
        condition: int,
        ids: Array,
        stretches: Array,
        found: Neighbors,
    ) -> Array:
        """Answer those of the queries ``ids`` that are better off without the whole index.

        Return the others.
        """
        n_rows, costs, (starts, lengths) = self.n_rows, self._costs, stretches[ids].T
        by_whole = n_rows * (costs.to_scan + _REFUSAL_COST * np.minimum(request.k / lengths, 0.1))
        by_measure = lengths * costs.to_measure if self._measures else np.full(len(ids), np.inf)
        # The queries of `Before` all want different stretches. Rounded up, those are few.
        counts = request.eligible.ranges[ids, condition, 1]
        is_shared = (counts == 1) | (counts == np.iinfo(np.uint64).max)
        lengths = np.where(is_shared, lengths, n_rows >> np.log2(n_rows / lengths).astype(int))
        names, members = np.unique(starts * (n_rows + 1) + lengths, return_inverse=True)
        savings = np.minimum(by_whole, by_measure) - lengths * costs.to_scan
        savings = np.bincount(members, np.where(lengths < n_rows, savings, 0)) - CALL_COST

        tasks, is_served = [], np.zeros(len(ids), bool)
        by_member, ends = np.argsort(members, kind="stable"), np.cumsum([0, *np.bincount(members)])
        for number in np.flatnonzero(savings > 0).tolist():
            stretch = divmod(int(names[number]), n_rows + 1)
            if self._is_worth_an_index(order, stretch, savings[number]):
                own = by_member[ends[number] : ends[number + 1]]
                is_implied = request.eligible.keys.shape[1] == 1 and is_shared[own].all()
                tasks.append(_Task(stretch, ids[own], bool(is_implied)))
                is_served[own] = True
        self._search_parts(request, order, tasks, found)
        is_measured = ~is_served & (by_measure < by_whole)
        self._measure(request, order, ids[is_measured], stretches, found)
        return ids.compress(~is_served & ~is_measured)

    def _is_worth_an_index(self, order: _Order, stretch: tuple[int, int], saving: float) -> bool:
        """Say whether going without has cost more than an index. Keep a place for it, if any."""
        if stretch in order.parts:
            return True
        fixed_bytes = _COLUMN_BYTES * self.rows.shape[1]
        price = stretch[1] * self._costs.to_index + 2 * CALL_COST + fixed_bytes
        n_bytes = self.rows.nbytes * stretch[1] / self.n_rows + fixed_bytes
        if order.kept_bytes + n_bytes > _KEPT_TIMES * (self.rows.nbytes + fixed_bytes):
            return bool(saving > price)
        order.forgone[stretch] = order.forgone.get(stretch, 0.0) + saving
        if order.forgone[stretch] < price:
            return False
        order.kept_bytes += n_bytes
        order.parts.setdefault(stretch, Once())
        return True

    def _search_parts(
        self, request: Request, order: _Order, tasks: list[_Task], found: Neighbors
    ) -> None:
        """Give each large task all the threads in turn, and then each small one a thread."""

        def index_stretch(stretch: tuple[int, int], n_threads: int) -> _Part:
            ids = order.ids(*stretch)
            if index := self._index.among(ids, n_threads):
                return _Part(index, None)
            rows = self.rows[ids]
            rows = rows if isinstance(rows, SparseRows) else read_only(rows)
            return _Part(self._build(rows, n_threads), ids)

        def run(task: _Task, n_threads: int = 1) -> None:
            once = order.parts.get(task.stretch, Once())
            part = once.get(lambda: index_stretch(task.stretch, n_threads))
            block = request.of_queries(task.queries)._replace(n_threads=n_threads)
            block = block._replace(eligible=EVERY_ROW) if task.is_implied else block
            found.distances[task.queries], found.rows[task.queries] = part.search(block)

        sizes = np.array([task.stretch[1] * (len(task.queries) + 32) for task in tasks])
        is_large = 4 * request.n_threads * sizes > sizes.sum()
        for task in compress(tasks, is_large):
            run(task, request.n_threads)
        parallel_map(run, [*compress(tasks, ~is_large)], request.n_threads)

    def _measure(
        self, request: Request, order: _Order, ids: Array, stretches: Array, found: Neighbors
    ) -> None:
        def measure_block(own: Array) -> None:
            best = topk.start(block := request.of_queries(own))
            _measure_stretches(self.metric, rows, order.rows, stretches[own], block.values(), best)
            topk.finish(best, own, found)

        if len(ids):
            rows = for_kernels(self.rows)
            ids = ids[np.argsort(stretches[ids, 0], kind="stable")]  # Like queries share rows.
            most = TASK_COST / 16 / self._costs.to_measure / stretches[ids, 1].mean()
            some = request._replace(queries=np.broadcast_to(0, (len(ids), self.rows.shape[1])))
            parallel_map(measure_block, query_blocks(some, most, order=ids), request.n_threads)
