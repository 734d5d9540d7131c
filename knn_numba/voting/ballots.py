"""Counting weighted pools against their targets.

Sums run from the nearest pool outwards, so every caller gets the same bits, and a running total
that has reached the k-th rank has the very bits of a vote among k. Wherever there are ``ks``, an
increasing int64 array, the vote is counted at each k in one pass. The kernels do not check bounds.

A tie that straddles the k-th rank has more rows than places, and each of its rows gets that
fraction of a vote. The count avoids the fraction: it multiplies those votes by the tie's places,
and the nearer ones by its rows. Uniform votes so stay whole numbers, and classes that are level on
paper are level here.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from knn_numba.estimator.targets import Labels, Targets
from knn_numba.runtime.arrays import Array, read_only
from knn_numba.runtime.instructions import prefetch
from knn_numba.runtime.jit import helper, on_arrays, plain_kernel
from knn_numba.voting.pools import Pools, Span

EVERY_RANK = 2**62

_QUERIES_AHEAD, _POOLS_AHEAD = 3, 16
_NEARLY = 1 - 2.0**-48  # Votes further apart than this factor cannot round to one share.


class Ballots(NamedTuple):
    """The ``pools`` that vote on each query, whose weights are now their votes.

    A query that has any pool has a positive total. Only its first ``k`` ranks count.
    """

    pools: Pools
    k: int
    targets: Targets
    n_threads: int

    @property
    def n_queries(self) -> int:
        return len(self.pools.offsets) - 1

    def outcomes(self, ks: Array | None = None) -> Array:
        """Return the winning codes, ``(len(ks), n_outputs, n_queries)``, or else the means.

        Those are ``(len(ks), n_queries, *targets.shape[1:])``, and NaN where no one votes. A tie
        between classes goes to the smallest.
        """
        ks = np.array([self.k]) if ks is None else ks
        if isinstance(self.targets, Labels):
            codes, most = read_only(self.targets.codes), max(map(len, self.targets.classes))
            winners = np.empty((len(ks), len(codes), self.n_queries), np.int32)
            self._count(lambda *given: _winners(*given, *np.zeros((2, most))), codes, ks, winners)
            return winners
        columns = self._amounts()
        means = np.empty((len(ks), self.n_queries, columns.shape[1]))
        self._count(_means, columns, ks, means)
        return means.reshape(*means.shape[:2], *self.targets.shape[1:])

    def predictions(self) -> Array:
        """Return the winning labels or the means, in the shape that ``predict`` gives."""
        outcome: Array = self.outcomes()[0]
        return self.targets.decode(outcome) if isinstance(self.targets, Labels) else outcome

    def shares(self, out: list[Array] | None = None) -> list[Array]:
        """Return each output's ``(n_queries, n_classes)`` shares, in any zeroed ``out``."""
        if not isinstance(self.targets, Labels):
            raise AttributeError("A regressor has no predict_proba.")
        classes, codes = self.targets
        tables = out or [np.zeros((self.n_queries, len(known))) for known in classes]
        for own, table in zip(codes, tables, strict=True):
            self._count(_shares, read_only(own), self.k, table)
        return tables

    def spreads(self, means: Array) -> Array:
        """Return the standard deviations of the voters' targets about their ``means``."""
        amounts = self.pools.amounts
        assert amounts.deviations.size == amounts.totals.size, "The vote was not with_spreads."
        flat = means.reshape(self.n_queries, -1)
        self._count(_spreads, self._amounts(), self.k, flat, spreads := np.empty_like(flat))
        return spreads.reshape(means.shape)

    def _count(self, kernel: Callable[..., None], *arguments: object) -> None:
        self.pools.each(self.n_threads, kernel, *arguments)

    def _amounts(self) -> Array:
        assert not isinstance(self.targets, Labels)
        return read_only(self.targets.reshape(len(self.targets), -1))


@on_arrays(lambda *arguments: None)
def _prefetch_ahead(pools: Pools, query: int, targets: Array, stride: int) -> None:
    """Start to bring ``targets[stride * voter]`` into the cache, for a later query's voters."""
    ahead = min(query + _QUERIES_AHEAD, len(pools.offsets) - 2)
    start = pools.offsets[ahead]
    for voter in pools.voters[start : min(start + _POOLS_AHEAD, pools.offsets[ahead + 1])]:
        prefetch(targets, stride * voter)


@helper
def _reach(pools: Pools, query: int, known: int, k: int) -> tuple[int, int, float, float]:
    """Say which of a query's pools vote among k, given that those before ``known`` do in full.

    Return where the whole ties stop, where any tie that straddles the k-th rank stops, and the
    factors for the votes of the former and of the latter.
    """
    start, stop = pools.offsets[query], pools.offsets[query + 1]
    if not len(pools.ends):
        return min(start + k, stop), min(start + k, stop), 1.0, 0.0
    if start == stop or pools.ends[stop - 1] <= k:
        return stop, stop, 1.0, 0.0
    whole = known
    while pools.ends[whole] <= k:
        whole += 1
    first_rank = pools.ends[whole - 1] if whole > start else 0
    if first_rank == k:
        return whole, whole, 1.0, 0.0
    last = whole + 1
    while last < stop and pools.ends[last] == pools.ends[whole]:
        last += 1
    if first_rank == 0:
        return whole, last, 1.0, 1.0
    # A power of two brings both factors below 1, so that no sum overflows.
    n_rows = float(pools.ends[whole] - first_rank)
    unit = math.frexp(n_rows)[0] / n_rows
    return whole, last, n_rows * unit, (k - first_rank) * unit


@plain_kernel(lambda pools, codes, winners: len(pools.voters) * len(codes) + winners.size)
def _winners(
    queries: Span,
    pools: Pools,
    codes: Array,
    ks: Array,
    winners: Array,
    votes: Array,
    with_tie: Array,
) -> None:
    """Fill ``winners`` for a span of queries.

    ``votes`` gathers the whole ties' votes by class, and ``with_tie`` gathers all the votes of the
    classes in a straddling tie. Both are zero on entry and on return. The class with the most
    votes wins outright unless a rival is all but level or a tie straddles. Only then are the shares
    worked out, to find the first class of the largest.
    """
    voters, weights = pools.voters, pools.weights
    for query in range(*queries):
        start = pools.offsets[query]
        _prefetch_ahead(pools, query, codes[0], 1)
        for output in range(len(codes)):
            own, stop, leader, most, rival, total = codes[output], start, 0, 0.0, 0.0, 0.0
            for step in range(len(ks)):
                whole, last, of_whole, of_tie = _reach(pools, query, stop, ks[step])
                for pool in range(stop, whole):
                    code = own[voters[pool]]
                    held = votes[code] = votes[code] + weights[pool]
                    total += weights[pool]
                    # Labels are hard to predict, so this is arithmetic where branches would do.
                    rival = max(rival, min(most, held) * (code != leader))
                    leader += (code - leader) * (held > most)
                    most = max(most, held)
                stop, best, overall = whole, most * of_whole, total * of_whole
                for pool in range(whole, last):
                    with_tie[own[voters[pool]]] = votes[own[voters[pool]]] * of_whole
                for pool in range(whole, last):
                    with_tie[own[voters[pool]]] += weights[pool] * of_tie
                    overall += weights[pool] * of_tie
                    best = max(best, with_tie[own[voters[pool]]])
                winner, first = leader, start if rival * of_whole >= best * _NEARLY else whole
                if first < last:
                    if most * of_whole / overall < best / overall:
                        winner = len(votes)
                    for pool in range(first, last):
                        code = own[voters[pool]]
                        held = max(with_tie[code], votes[code] * of_whole)
                        if code < winner and held / overall == best / overall:
                            winner = code
                    for pool in range(whole, last):
                        with_tie[own[voters[pool]]] = 0.0
                winners[step, output, query] = winner
            for pool in range(start, stop):
                votes[own[voters[pool]]] = 0.0


@helper
def _weighted_amount(pools: Pools, pool: int, targets: Array, output: int) -> float:
    """Return a pool's vote times its mean amount. For uniform votes that is its exact sum."""
    voter, vote, pooled = pools.voters[pool], pools.weights[pool], pools.amounts
    if voter >= 0:
        return vote * targets[voter, output]  # type: ignore[no-any-return]
    return vote / pooled.weights[~voter] * pooled.totals[~voter, output]  # type: ignore[no-any-return]


@plain_kernel(lambda pools, targets, means: len(pools.voters) * targets.shape[1] + means.size)
def _means(queries: Span, pools: Pools, targets: Array, ks: Array, means: Array) -> None:
    """Fill ``means`` for a span of queries from ``targets``, ``(n_rows, n_outputs)``."""
    for query in range(*queries):
        _prefetch_ahead(pools, query, targets[0], targets.shape[1])
        for output in range(targets.shape[1]):
            stop, total, weighted = pools.offsets[query], 0.0, 0.0
            for step in range(len(ks)):
                whole, last, of_whole, of_tie = _reach(pools, query, stop, ks[step])
                for pool in range(stop, whole):
                    weighted += _weighted_amount(pools, pool, targets, output)
                    total += pools.weights[pool]
                stop, above, below = whole, weighted * of_whole, total * of_whole
                for pool in range(whole, last):
                    above += _weighted_amount(pools, pool, targets, output) * of_tie
                    below += pools.weights[pool] * of_tie
                means[step, query, output] = above / below if below > 0 else math.nan


@plain_kernel(lambda pools, shares: len(pools.voters) + shares.size)
def _shares(queries: Span, pools: Pools, codes: Array, k: int, shares: Array) -> None:
    """Turn the zeroed ``shares[query]`` into each class's share of the votes among k."""
    for query in range(*queries):
        own, start, total = shares[query], pools.offsets[query], 0.0
        whole, last, of_whole, of_tie = _reach(pools, query, start, k)
        for pool in range(start, whole):
            own[codes[pools.voters[pool]]] += pools.weights[pool]
            total += pools.weights[pool]
        if whole < last:
            total *= of_whole
            for code in range(len(own)):
                own[code] *= of_whole
        for pool in range(whole, last):
            own[codes[pools.voters[pool]]] += pools.weights[pool] * of_tie
            total += pools.weights[pool] * of_tie
        if total > 0:
            for code in range(len(own)):
                own[code] /= total


@helper
def _mean_and_deviation(
    pools: Pools, pool: int, targets: Array, output: int
) -> tuple[float, float]:
    voter, (weights, totals, deviations) = pools.voters[pool], pools.amounts
    if voter >= 0:
        return targets[voter, output], 0.0
    return totals[~voter, output] / weights[~voter], deviations[~voter, output]


@plain_kernel(lambda pools, targets: 2 * len(pools.voters) * targets.shape[1])
def _spreads(
    queries: Span, pools: Pools, targets: Array, k: int, means: Array, spreads: Array
) -> None:
    """Fill ``spreads[query, output]``. Gaps are scaled, so that no square overflows."""
    for query in range(*queries):
        start = pools.offsets[query]
        whole, last, of_whole, of_tie = _reach(pools, query, start, k)
        for output in range(means.shape[1]):
            mean, widest = means[query, output], 0.0
            for pool in range(start, last):
                if pools.weights[pool] > 0:
                    own_mean, own_deviation = _mean_and_deviation(pools, pool, targets, output)
                    widest = max(widest, abs(own_mean - mean), own_deviation)
            unit = np.ldexp(1.0, math.frexp(widest)[1])
            total, weighted = 0.0, 0.0
            for pool in range(start, last):
                if pools.weights[pool] > 0:
                    own_mean, own_deviation = _mean_and_deviation(pools, pool, targets, output)
                    gap, within = (own_mean - mean) / unit, own_deviation / unit
                    vote = pools.weights[pool] * (of_whole if pool < whole else of_tie)
                    weighted += vote * gap * gap + vote * within * within
                    total += vote
            spreads[query, output] = unit * math.sqrt(weighted / total) if total > 0 else math.nan
