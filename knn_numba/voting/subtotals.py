"""Adding up the rows that are equally far from a query, so that their order leaves no trace.

A query's neighbours have the *ranks* 0, 1, 2 and so on. The rows at one distance form a *tie*. A
*subtotal* adds up those rows of a tie that have the same labels or, in a regressor, all the rows of
the tie. Most subtotals are a single row. The others are summed exactly, by `sums`.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from knn_numba.runtime import steering
from knn_numba.runtime.arrays import Array, read_only
from knn_numba.runtime.jit import helper, plain_kernel
from knn_numba.runtime.threads import parallel_map, spans
from knn_numba.search.hits import offsets_of
from knn_numba.search.request import NO_ROW, Neighbors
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


class SummedAmounts(NamedTuple):
    """A regressor's subtotals of several rows. The sums are scaled down, so that none overflows."""

    weights: Array  # [slot]: the total weight, divided by the next greater power of two.
    totals: Array  # [slot, output]: the weighted sum of the amounts, divided by that same power.
    deviations: Array  # [slot, output]: the amounts' standard deviation, if it was asked for.


_NO_AMOUNTS = SummedAmounts(np.empty(0), np.empty((0, 0)), np.empty((0, 0)))


class Subtotals(NamedTuple):
    """Query ``i`` has the subtotals ``offsets[i]:offsets[i + 1]``, nearest first.

    A query's last few subtotals may have a weight of 0. They only fill the room set aside for it.
    """

    offsets: Array
    # A training row that has the subtotal's targets. A regressor's subtotal of several rows has no
    # such row, and holds ``~slot`` instead, where ``slot`` is its index in ``amounts``.
    voters: Array
    weights: Array  # The total weight of the subtotal's rows.
    # The rank that follows the subtotal's tie. The array is empty if ties are not shared.
    ends: Array
    amounts: SummedAmounts = _NO_AMOUNTS

    @classmethod
    def of_rows(cls, offsets: Array, rows: Array, weights: Array | None) -> "Subtotals":
        """Make a subtotal of each row, with a rank of its own even if it ties."""
        if weights is None:
            (own := np.empty(len(rows))).fill(1.0)  # `np.ones` is slow enough to show in one query.
        else:
            own = weights[rows]
        return cls(offsets, rows, own, np.empty(0, np.int64))

    @classmethod
    def joined(cls, parts: Sequence["Subtotals"]) -> "Subtotals":
        """Put together the subtotals of successive queries."""
        offsets, voters, weights, ends, amounts = zip(*parts, strict=True)
        above = offsets_of(np.array([len(each.weights) for each in amounts]))
        moved = [np.where(own < 0, own - n, own) for own, n in zip(voters, above, strict=False)]
        return cls(
            offsets_of(np.concatenate(list(map(np.diff, offsets)))),
            np.concatenate(moved),
            np.concatenate(weights),
            np.concatenate(ends),
            SummedAmounts(*map(np.concatenate, zip(*amounts, strict=True))),
        )

    def each(self, n_threads: int, kernel: Callable[..., None], *arguments: object) -> None:
        """Call ``kernel(queries, subtotals, *arguments)`` on spans of the queries, in parallel."""
        if (n_queries := len(self.offsets) - 1) == 1:
            return kernel((0, 1), self, *arguments)
        tasks = _tasks(n_queries, len(self.voters), n_threads)
        parallel_map(lambda task: kernel(task, self, *arguments), tasks, n_threads)
        return None

    def owners(self) -> Array:
        """Return the query of each subtotal."""
        return np.repeat(np.arange(len(self.offsets) - 1), np.diff(self.offsets))


class _Scratch(NamedTuple):
    """The tie that a thread is adding up. Between ties, ``sums`` is all zeros."""

    sums: Array  # [kind, position]
    examples: Array  # [kind]: one of its rows.
    kinds: Array  # The kinds of row that the tie has.
    product: Array  # Scratch for `deviation`.

    @classmethod
    def of(cls, terms: Terms) -> "_Scratch":
        sums = np.zeros((terms.n_kinds, terms.width), np.int64)
        examples, kinds = np.empty((2, terms.n_kinds + 1), np.int64)
        return cls(sums, examples, kinds, np.empty(2 * terms.n_limbs, np.int64))


class _Presummed(NamedTuple):
    """The ties that were summed in advance, as `TieSums` arranged by query.

    Query ``i`` has the entries ``starts[i]:starts[i] + counts[i]``.
    """

    starts: Array
    counts: Array
    examples: Array
    sums: Array


def subtotal_ties(
    found: Neighbors, k: int, terms: Terms, last: TieSums, n_threads: int
) -> Subtotals:
    """Subtotal the ties that reach into each query's first k ranks.

    ``found`` must list every row of those ties, except for the ties that ``last`` has summed.
    Those sums are overwritten.
    """
    (n_queries, depth), found = found.rows.shape, _for_kernels(found)
    starts = np.empty(n_queries, np.int64)
    starts[last.queries[::-1]] = np.arange(len(last.queries))[::-1]
    given = _Presummed(starts, np.bincount(last.queries, minlength=n_queries), *last[1:])
    tasks = _tasks(n_queries, n_queries * depth, n_threads)

    offsets, slots = room = np.zeros((2, n_queries + 1), np.int64)
    parallel_map(
        lambda task: _count_subtotals(task, found, k, terms.n_kinds, given.counts, offsets, slots),
        tasks,
        n_threads,
    )
    room.cumsum(axis=1, out=room)
    n_subtotals, n_outputs = offsets[-1], terms.amounts.shape[1]
    n_slots = slots[-1] if n_outputs else 0
    totals, deviations = (np.empty((n_slots, n_outputs * n)) for n in (1, terms.with_squares))
    voters, ends = np.empty((2, n_subtotals), np.int64)
    amounts = SummedAmounts(np.empty(n_slots), totals, deviations)
    subtotals = Subtotals(offsets, voters, np.empty(n_subtotals), ends, amounts)

    def fill(task: Span) -> None:
        _fill_subtotals(task, found, k, terms, given, slots, _Scratch.of(terms), subtotals)

    parallel_map(fill, tasks, n_threads)
    return subtotals


def sum_ties(found: Neighbors, radii: Array, terms: Terms, n_threads: int) -> TieSums:
    """Add up the rows that lie at exactly each query's radius. A radius of NaN gives no sums."""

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
    """Cut the queries into equal spans, in a multiple of ``n_threads`` if there are that many."""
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
        # The kind is always written, but counted only if it is new, which avoids a branch.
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
    """Copy some sums, and zero the source."""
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
def _count_subtotals(
    queries: Span,
    found: Neighbors,
    k: int,
    n_kinds: int,
    n_given: Array,
    n_subtotals: Array,
    n_ties: Array,
) -> None:
    """Count the most subtotals that each query can have, and its ties of several rows.

    Both counts are written at ``query + 1``, so that their running sums are offsets.
    """
    for query in range(*queries):
        if _is_untied(found, query, k):
            n_subtotals[query + 1] = k
            continue
        rank = count = ties = 0
        while rank < k and found.rows[query, rank] != NO_ROW:
            end = _tie_end(found, query, rank)
            is_given = end >= k and n_given[query] > 0
            count += n_given[query] if is_given else min(end - rank, n_kinds)
            ties += end - rank > 1
            rank = end
        n_subtotals[query + 1], n_ties[query + 1] = count, ties


@helper
def _write_subtotal(
    sums: Array, example: int, terms: Terms, product: Array, out: Subtotals, at: int, slot: int
) -> None:
    """Round one kind's sums into subtotal ``at``, and zero them. Any amounts go to ``slot``."""
    weight, amounts = total_weight(sums, terms), out.amounts
    out.voters[at], out.weights[at] = example, weight
    if terms.amounts.shape[1]:
        out.voters[at] = ~slot
        amounts.weights[slot], exponent = math.frexp(weight)
        for output in range(terms.amounts.shape[1]):
            amounts.totals[slot, output] = total_amount(sums, terms, output, exponent)
            if terms.with_squares:
                amounts.deviations[slot, output] = deviation(sums, terms, output, product)
    for position in range(len(sums)):
        sums[position] = 0


@helper
def _fill_untied(rows: Array, terms: Terms, out: Subtotals, start: int, stop: int) -> None:
    voters, weights, ends = out.voters[start:stop], out.weights[start:], out.ends[start:]
    for rank in range(len(voters)):
        voters[rank], weights[rank], ends[rank] = rows[rank], 1.0, rank + 1
    for rank in range(len(voters) if len(terms.weights) else 0):
        weights[rank] = terms.weights[rows[rank]]


@plain_kernel(lambda queries, k: (queries[1] - queries[0]) * k)
def _fill_subtotals(
    queries: Span,
    found: Neighbors,
    k: int,
    terms: Terms,
    given: _Presummed,
    slots: Array,
    scratch: _Scratch,
    out: Subtotals,
) -> None:
    """Write the subtotals of some queries, into the room that `_count_subtotals` asked for."""
    for query in range(*queries):
        rows, at, slot, rank = found.rows[query], out.offsets[query], slots[query], 0
        if slots[query + 1] == slot:  # Nothing ties, so each row is a subtotal.
            _fill_untied(rows, terms, out, at, out.offsets[query + 1])
            continue
        while rank < k and rows[rank] != NO_ROW:
            end = _tie_end(found, query, rank)
            if end == rank + 1:
                out.voters[at], out.ends[at] = rows[rank], end
                out.weights[at] = terms.weights[rows[rank]] if len(terms.weights) else 1.0
                at, rank = at + 1, end
                continue
            is_given = end >= k and given.counts[query] > 0
            count = given.counts[query] if is_given else _add_rows(rows[rank:end], terms, scratch)
            for number in range(count):
                entry = given.starts[query] + number if is_given else scratch.kinds[number]
                sums = given.sums[entry] if is_given else scratch.sums[entry]
                example = given.examples[entry] if is_given else scratch.examples[entry]
                rank += sums[0]
                _write_subtotal(sums, example, terms, scratch.product, out, at + number, slot)
            for number in range(count):
                out.ends[at + number] = rank
            at, slot = at + count, slot + 1
        if query + 2 < queries[1]:  # Later queries may well tie too.
            prefetch_terms(terms, found.rows[query + 2, :_PREFETCHED_RANKS])
        for spare in range(at, out.offsets[query + 1]):
            out.voters[spare], out.weights[spare], out.ends[spare] = (rows[0], 0.0, rank)
