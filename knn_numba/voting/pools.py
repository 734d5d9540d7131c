"""Rows that are equally far from a query, joined so that their order leaves no trace.

A query's neighbours have the *ranks* 0, 1, 2 and so on. The rows at one distance form a *tie*. A
*pool* is those rows of a tie that vote as one: all that have the same labels or, in a regressor,
all of them. Most pools are a single row. The others are summed exactly, by `sums`.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from knn_numba.runtime import steering
from knn_numba.runtime.arrays import Array, read_only
from knn_numba.runtime.jit import helper, plain_kernel
from knn_numba.runtime.threads import parallel_map, spans
from knn_numba.search.request import NO_ROW, Neighbors, offsets_of
from knn_numba.voting.sums import (
    Terms,
    TieSums,
    add_row,
    deviation,
    prefetch_terms,
    total_amount,
    total_weight,
)

Span = tuple[int, int]

_TASK_NEIGHBORS = 1 << 16
_PREFETCHED_RANKS = 24


class PooledAmounts(NamedTuple):
    """A regressor's pools of several rows. Their sums are scaled down, so that none overflows."""

    weights: Array  # [pool]: the total weight, divided by the next greater power of two.
    totals: Array  # [pool, output]: the weighted sum of the amounts, divided by the same.
    deviations: Array  # [pool, output]: their standard deviation, if it was asked for.


_NO_AMOUNTS = PooledAmounts(np.empty(0), np.empty((0, 0)), np.empty((0, 0)))


class Pools(NamedTuple):
    """Query ``i`` has the pools ``offsets[i]:offsets[i + 1]``, nearest first.

    Some at its end may have a weight of 0, and merely fill the room that was set aside for it.
    """

    offsets: Array
    voters: Array  # A row that has the pool's targets or, as ``~place``, its place in ``amounts``.
    weights: Array  # The total weight of its rows.
    ends: Array  # The rank that follows its tie. It is empty if no rows share their ranks.
    amounts: PooledAmounts = _NO_AMOUNTS

    @classmethod
    def of_rows(cls, offsets: Array, rows: Array, weights: Array | None) -> "Pools":
        """Make a pool of each row, with a rank of its own even if it ties."""
        own = np.ones(len(rows)) if weights is None else weights[rows]
        return cls(offsets, rows, own, np.empty(0, np.int64))

    @classmethod
    def joined(cls, parts: Sequence["Pools"]) -> "Pools":
        """Put together the pools of successive queries."""
        if len(parts) == 1:
            return parts[0]
        offsets, voters, weights, ends, amounts = zip(*parts, strict=True)
        above = offsets_of(np.array([len(each.weights) for each in amounts]))
        moved = [np.where(own < 0, own - n, own) for own, n in zip(voters, above, strict=False)]
        return cls(
            offsets_of(np.concatenate(list(map(np.diff, offsets)))),
            np.concatenate(moved),
            np.concatenate(weights),
            np.concatenate(ends),
            PooledAmounts(*map(np.concatenate, zip(*amounts, strict=True))),
        )

    def each(self, n_threads: int, kernel: Callable[..., None], *arguments: object) -> None:
        """Call ``kernel(queries, pools, *arguments)`` on spans of the queries, side by side."""
        tasks = _tasks(len(self.offsets) - 1, len(self.voters), n_threads)
        parallel_map(lambda task: kernel(task, self, *arguments), tasks, n_threads)

    def owners(self) -> Array:
        """Return the query of each pool."""
        return np.repeat(np.arange(len(self.offsets) - 1), np.diff(self.offsets))


class _Scratch(NamedTuple):
    """The tie that a thread is adding up. Between ties, ``sums`` is all zeros."""

    sums: Array  # [kind, position]
    examples: Array  # [kind]: one of its rows.
    kinds: Array  # Those that the tie has.
    product: Array  # For `deviation`.

    @classmethod
    def of(cls, terms: Terms) -> "_Scratch":
        sums = np.zeros((terms.n_kinds, terms.width), np.int64)
        examples, kinds = np.empty((2, terms.n_kinds + 1), np.int64)
        return cls(sums, examples, kinds, np.empty(2 * terms.n_limbs, np.int64))


class _Given(NamedTuple):
    """Query ``i`` has the entries ``starts[i]:starts[i] + counts[i]`` of some `TieSums`."""

    starts: Array
    counts: Array
    examples: Array
    sums: Array


def pool_ties(found: Neighbors, k: int, terms: Terms, last: TieSums, n_threads: int) -> Pools:
    """Pool the ties that reach into each query's first k ranks.

    ``found`` must list every row of those ties, except for the ties that ``last`` has summed.
    Those sums are overwritten.
    """
    (n_queries, depth), found = found.rows.shape, _for_kernels(found)
    starts = np.empty(n_queries, np.int64)
    starts[last.queries[::-1]] = np.arange(len(last.queries))[::-1]
    given = _Given(starts, np.bincount(last.queries, minlength=n_queries), *last[1:])
    tasks = _tasks(n_queries, n_queries * depth, n_threads)

    offsets, places = room = np.zeros((2, n_queries + 1), np.int64)
    parallel_map(
        lambda task: _count_pools(task, found, k, terms.n_kinds, given.counts, offsets, places),
        tasks,
        n_threads,
    )
    room.cumsum(axis=1, out=room)
    n_pools, n_outputs = offsets[-1], terms.amounts.shape[1]
    n_pooled = places[-1] if n_outputs else 0
    totals, deviations = (np.empty((n_pooled, n_outputs * n)) for n in (1, terms.with_squares))
    voters, ends = np.empty((2, n_pools), np.int64)
    amounts = PooledAmounts(np.empty(n_pooled), totals, deviations)
    pools = Pools(offsets, voters, np.empty(n_pools), ends, amounts)
    parallel_map(
        lambda task: _fill_pools(task, found, k, terms, given, places, _Scratch.of(terms), pools),
        tasks,
        n_threads,
    )
    return pools


def sum_ties(found: Neighbors, radii: Array, terms: Terms, n_threads: int) -> TieSums:
    """Add up the rows that lie at exactly each query's radius. With NaN, a query gets no sums."""

    def add_up(task: Span) -> TieSums:
        room = (task[1] - task[0]) * min(depth, terms.n_kinds)
        queries, examples = np.full((2, room), -1)
        out = TieSums(queries, examples, np.empty((room, terms.width), np.int64))
        _sum_at_radii(task, found, radii, terms, _Scratch.of(terms), out)
        return TieSums(*(field[: np.count_nonzero(queries >= 0)] for field in out))

    if not found.rows.size:
        return TieSums.none(terms)
    depth, found, radii = found.rows.shape[1], _for_kernels(found), read_only(radii)
    tasks = _tasks(len(radii), found.rows.size, n_threads)
    return TieSums.joined(parallel_map(add_up, tasks, n_threads))


def _tasks(n_queries: int, n_neighbors: int, n_threads: int) -> list[Span]:
    """Cut the queries into equal spans, as many for each thread if there are enough."""
    n_tasks = 1 + n_neighbors // steering.size("vote_task_neighbors", _TASK_NEIGHBORS)
    n_tasks += -n_tasks % n_threads if n_tasks > n_threads else 0
    return [(span.start, span.stop) for span in spans(n_queries, 1 + n_queries // n_tasks)]


def _for_kernels(found: Neighbors) -> Neighbors:
    return Neighbors(*(read_only(np.ascontiguousarray(part)) for part in found))


@helper
def _is_untied(found: Neighbors, query: int, k: int) -> bool:
    """Say whether a query has k rows, each at a distance of its own."""
    distances, n_equal = found.distances[query], 0
    for rank in range(min(k, len(distances) - 1)):
        n_equal += distances[rank] == distances[rank + 1]
    return n_equal == 0 and bool(found.rows[query, k - 1] != NO_ROW)


@helper
def _tie_end(found: Neighbors, query: int, rank: int) -> int:
    """Return the rank that follows the listed rows at the same distance as this one."""
    distances, end = found.distances[query], rank + 1
    while end < len(distances) and distances[end] == distances[rank]:
        if found.rows[query, end] == NO_ROW:
            break
        end += 1
    return end


@helper
def _add_rows(rows: Array, terms: Terms, scratch: _Scratch) -> int:
    """Sum some rows by kind. Return how many kinds there are, which are then listed in order."""
    kinds, count = scratch.kinds, 0
    for row in rows:
        kind = terms.kinds[row] if len(terms.kinds) else 0
        # The kind is written in any case, and counted if it is new, which spares a branch.
        kinds[count], scratch.examples[kind] = kind, row
        count += scratch.sums[kind, 0] == 0
        add_row(scratch.sums[kind], terms, row, 1)
    gap = count
    while gap > 1:  # This is Shell's sort, which needs no memory of its own.
        gap = gap // 3 + 1 if gap > 3 else 1
        for start in range(gap, count):
            at, kind = start, kinds[start]
            while at >= gap and kinds[at - gap] > kind:
                kinds[at], at = kinds[at - gap], at - gap
            kinds[at] = kind
    return count


@helper
def _move(source: Array, target: Array) -> None:
    """Copy some sums, and leave zeros in their place."""
    for position in range(len(source)):
        target[position], source[position] = source[position], 0


@plain_kernel(lambda queries, found: (queries[1] - queries[0]) * found.rows.shape[1] // 4)
def _sum_at_radii(
    queries: Span, found: Neighbors, radii: Array, terms: Terms, scratch: _Scratch, out: TieSums
) -> None:
    entry = 0
    for query in range(*queries):
        rank, depth = 0, found.rows.shape[1]
        if query + 2 < queries[1]:
            prefetch_terms(terms, found.rows[query + 2, :_PREFETCHED_RANKS])
        while rank < depth and found.distances[query, rank] < radii[query]:
            rank += 1
        is_tied = rank < depth and found.distances[query, rank] == radii[query]
        if not is_tied or found.rows[query, rank] == NO_ROW:
            continue
        rows = found.rows[query, rank : _tie_end(found, query, rank)]
        for kind in scratch.kinds[: _add_rows(rows, terms, scratch)]:
            out.queries[entry], out.examples[entry] = query, scratch.examples[kind]
            _move(scratch.sums[kind], out.sums[entry])
            entry += 1


@plain_kernel(lambda queries, k: (queries[1] - queries[0]) * k)
def _count_pools(
    queries: Span,
    found: Neighbors,
    k: int,
    n_kinds: int,
    n_given: Array,
    n_pools: Array,
    n_ties: Array,
) -> None:
    """Write, at ``query + 1``, the most pools that it can have, and its ties of several rows."""
    for query in range(*queries):
        if _is_untied(found, query, k):
            n_pools[query + 1] = k
            continue
        rank = pools = ties = 0
        while rank < k and found.rows[query, rank] != NO_ROW:
            end = _tie_end(found, query, rank)
            is_given = end >= k and n_given[query] > 0
            pools += n_given[query] if is_given else min(end - rank, n_kinds)
            ties += end - rank > 1
            rank = end
        n_pools[query + 1], n_ties[query + 1] = pools, ties


@helper
def _write_pool(
    sums: Array, example: int, terms: Terms, product: Array, pools: Pools, pool: int, place: int
) -> None:
    """Round the sums of one kind of row. A regressor's go to this ``place`` among the amounts."""
    weight, amounts = total_weight(sums, terms), pools.amounts
    pools.voters[pool], pools.weights[pool] = example, weight
    if terms.amounts.shape[1]:
        pools.voters[pool] = ~place
        amounts.weights[place], exponent = math.frexp(weight)
        for output in range(terms.amounts.shape[1]):
            amounts.totals[place, output] = total_amount(sums, terms, output, exponent)
            if terms.with_squares:
                amounts.deviations[place, output] = deviation(sums, terms, output, product)
    for position in range(len(sums)):
        sums[position] = 0


@helper
def _fill_untied(rows: Array, terms: Terms, pools: Pools, start: int, stop: int) -> None:
    voters, weights, ends = pools.voters[start:stop], pools.weights[start:], pools.ends[start:]
    for rank in range(len(voters)):
        voters[rank], weights[rank], ends[rank] = rows[rank], 1.0, rank + 1
    for rank in range(len(voters) if len(terms.weights) else 0):
        weights[rank] = terms.weights[rows[rank]]


@plain_kernel(lambda queries, k: (queries[1] - queries[0]) * k)
def _fill_pools(
    queries: Span,
    found: Neighbors,
    k: int,
    terms: Terms,
    given: _Given,
    places: Array,
    scratch: _Scratch,
    pools: Pools,
) -> None:
    """Write the pools of some queries, into the room that `_count_pools` asked for."""
    for query in range(*queries):
        rows, pool, place, rank = found.rows[query], pools.offsets[query], places[query], 0
        if places[query + 1] == place:  # Nothing ties, so each row is a pool.
            _fill_untied(rows, terms, pools, pool, pools.offsets[query + 1])
            continue
        while rank < k and rows[rank] != NO_ROW:
            end = _tie_end(found, query, rank)
            if end == rank + 1:
                pools.voters[pool], pools.ends[pool] = rows[rank], end
                pools.weights[pool] = terms.weights[rows[rank]] if len(terms.weights) else 1.0
                pool, rank = pool + 1, end
                continue
            is_given = end >= k and given.counts[query] > 0
            count = given.counts[query] if is_given else _add_rows(rows[rank:end], terms, scratch)
            for number in range(count):
                entry = given.starts[query] + number if is_given else scratch.kinds[number]
                sums = given.sums[entry] if is_given else scratch.sums[entry]
                example = given.examples[entry] if is_given else scratch.examples[entry]
                rank += sums[0]
                _write_pool(sums, example, terms, scratch.product, pools, pool + number, place)
            for number in range(count):
                pools.ends[pool + number] = rank
            pool, place = pool + count, place + 1
        if query + 2 < queries[1]:  # Later queries may well tie too.
            prefetch_terms(terms, found.rows[query + 2, :_PREFETCHED_RANKS])
        for spare in range(pool, pools.offsets[query + 1]):
            pools.voters[spare], pools.weights[spare], pools.ends[spare] = rows[0], 0.0, rank
