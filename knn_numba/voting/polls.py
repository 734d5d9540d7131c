"""From a request for k neighbours to ballots, a block of queries at a time."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from knn_numba.estimator.targets import Labels, Targets
from knn_numba.neighbors.fitted import FittedRows
from knn_numba.runtime.arrays import Array
from knn_numba.runtime.gpu_arrays import to_host
from knn_numba.runtime.jit import plain_kernel
from knn_numba.search.request import NO_ROW, Eligible, Neighbors, Request, empty_neighbors
from knn_numba.voting.ballots import Ballots, rescale
from knn_numba.voting.pools import Pools
from knn_numba.voting.ties import first_ranks, nearest_and_pools
from knn_numba.voting.vote import Vote, among_voters, flat_neighbors


class Poll(NamedTuple):
    """Who votes on a ``span`` of a request's queries, however their votes are to be weighed."""

    span: slice
    nearest: Neighbors  # A filter, or weights of 0, may leave them padded.
    pools: Pools | None  # With shared ties, all the rows that are as near.
    left_out: slice | Array | None  # The training rows that the queries are, if they are left out.
    among: Eligible | None  # What a filter allows them.

    @property
    def has_voters(self) -> Array:
        """Say for each query whether any row votes on it."""
        return np.asarray(self.nearest.rows[:, 0] != NO_ROW)

    def without_unanswered(self) -> "Poll":
        """Drop the queries that no row votes on. The `span` stays as it was."""
        if len(kept := np.flatnonzero(self.has_voters)) == len(self.nearest.rows):
            return self
        span, nearest, pools, left_out, among = self
        if pools is not None:
            owners, ranks = np.divmod(pools.ranks, k := nearest.rows.shape[1])
            pools = pools._replace(ranks=k * kept.searchsorted(owners) + ranks)
        nearest = Neighbors(nearest.distances[kept], nearest.rows[kept])
        left_out = None if left_out is None else span.start + kept
        return Poll(span, nearest, pools, left_out, among and among.of_queries(kept))

    def ballots(self, vote: Vote) -> Ballots:
        """Weigh the voters."""
        if self.pools is None:
            return vote.cast_padded(self.nearest, self.span.start, self.among, self.left_out)
        return next(self.ballots_at(vote, [self.nearest.rows.shape[1]]))

    def ballots_at(self, vote: Vote, ks: Iterable[int]) -> Iterator[Ballots]:
        """Yield the ballots that a request for each k, up to this one's, would have had."""
        if (pools := self.pools) is None:
            yield from (self._replace(nearest=self._first(k)).ballots(vote) for k in ks)
            return
        n_queries, n_ranks = self.nearest.rows.shape
        starts = pools.ranks.searchsorted(n_ranks * np.arange(n_queries + 1))
        sizes = np.bincount(pools.ranks, pools.counts)[pools.ranks]
        ties = _Ties(starts, pools.ranks % n_ranks, sizes, self._strengths(vote, pools))
        targets, deviations = _targets_of(pools, vote.targets), pools.deviations
        # A function may weigh a neighbour by those beyond it, so it is asked afresh for each k.
        named = None if callable(vote.weights) else self._rank_votes(vote, n_ranks)
        for k in ks:
            offsets = np.zeros(n_queries + 1, np.int64)
            rows, weights = np.empty(len(sizes), np.int64), np.empty(len(sizes))
            votes = self._rank_votes(vote, k) if named is None else named
            _share_ranks(ties, votes, k, offsets, rows, weights)
            cast = offsets, rows[: offsets[-1]], weights[: offsets[-1]]
            yield Ballots(*cast, targets, vote.n_threads, deviations)

    def shares(self, vote: Vote, ballots: Ballots) -> Array:
        """Return the share that each of the nearest has in this poll's ballots."""
        is_held, shares = self.nearest.rows != NO_ROW, np.zeros(self.nearest.rows.shape)
        if (pools := self.pools) is None:
            shares[is_held] = ballots.weights
            shares /= shares.cumsum(axis=1)[:, -1:]  # This sums in the vote's own order.
            return shares
        votes: Array = np.bincount(pools.ranks, ballots.weights, shares.size).reshape(shares.shape)
        votes = votes / votes.sum(axis=1, keepdims=True)
        of_ties = np.bincount(pools.ranks, self._strengths(vote, pools))
        ranks = first_ranks(self.nearest.distances)[is_held]
        own = self._strengths(vote, vote.pools(ranks, self.nearest.rows[is_held]))
        shares[is_held] = votes.ravel()[ranks] * (own / of_ties[ranks])
        return shares

    def _first(self, k: int) -> Neighbors:
        return Neighbors(*(part[:, :k] for part in self.nearest))

    def _rank_votes(self, vote: Vote, k: int) -> Array:
        """Return the vote that goes with each of the first k ranks, by its distance alone."""
        distances, _, offsets = flat_neighbors(nearest := self._first(k), self.span.start)
        votes = np.zeros(nearest.rows.shape)
        votes[nearest.rows != NO_ROW] = vote.by_distance(distances, offsets)
        return votes

    def _strengths(self, vote: Vote, pools: Pools) -> Array:
        """Return the pools' weights, times those of their classes."""
        if vote.class_weight is None:
            return pools.weights
        n_queries, n_ranks = self.nearest.rows.shape
        offsets = pools.ranks.searchsorted(n_ranks * np.arange(n_queries + 1))
        factors = vote.by_class(pools.targets[:, 0], offsets, self.left_out, self.among)
        strengths: Array = pools.weights * factors
        return strengths


def polls(fitted: FittedRows, request: Request, vote: Vote, leave_out: bool) -> Iterator[Poll]:
    """Search block by block. With ``leave_out``, the queries are the training rows."""
    found: Iterator[tuple[slice, Neighbors, Pools | None]]
    if vote.ties == "share":
        found = nearest_and_pools(fitted, request, vote)
    else:
        blocks = fitted.nearest_blocks(among_voters(request, vote.row_weights))
        found = ((*block, None) for block in blocks)
    for span, nearest, pools in found:
        among = request.eligible.of_queries(span) if request.is_filtered else None
        yield Poll(span, nearest, pools, span if leave_out else None, among)


def whole_poll(fitted: FittedRows, request: Request, vote: Vote, leave_out: bool) -> Poll:
    """As `polls`, in one block."""
    span, pools = slice(0, len(request.queries)), None
    if vote.ties == "share":
        nearest, parts = empty_neighbors(span.stop, request.k), []
        for block, found, own in nearest_and_pools(fitted, request, vote):
            nearest.distances[block], nearest.rows[block] = found
            parts.append(own._replace(ranks=own.ranks + block.start * request.k))
        pools = Pools.joined(parts)
    else:
        nearest = Neighbors(*map(to_host, fitted.nearest(among_voters(request, vote.row_weights))))
    among = request.eligible if request.is_filtered else None
    return Poll(span, nearest, pools, span if leave_out else None, among)


def _targets_of(pools: Pools, like: Targets) -> Targets:
    """Return the pools' targets as if each were a training row."""
    if isinstance(like, Labels):
        return Labels(like.classes, np.ascontiguousarray(pools.targets.T))
    return pools.targets.reshape(-1, *like.shape[1:])


class _Ties(NamedTuple):
    """Query ``i`` has the pools ``starts[i]:starts[i + 1]``. The other arrays are by pool."""

    starts: Array
    ranks: Array  # Its tie's first rank.
    sizes: Array  # Its tie's rows.
    strengths: Array


@plain_kernel(lambda votes, weights: votes.size + len(weights))
def _share_ranks(
    ties: _Ties, votes: Array, k: int, offsets: Array, rows: Array, weights: Array
) -> None:
    """Write ballots in which a tie's rows have equal parts of the ``votes`` of its ranks below k.

    All of a query's are multiplied by the size of its last tie. That keeps uniform votes whole
    numbers, so that classes which are level on paper are level here.
    """
    for query in range(len(votes)):
        start = stop = ties.starts[query]
        while stop < ties.starts[query + 1] and ties.ranks[stop] < k:
            stop += 1
        at, each = offsets[query], 0.0
        for pool in range(start, stop):
            first, size = ties.ranks[pool], ties.sizes[pool]
            if pool == start or first != ties.ranks[pool - 1]:
                total = 0.0
                for rank in range(first, min(first + int(size), k)):
                    total += votes[query, rank]
                each = total * ties.sizes[stop - 1] / size
            rows[at], weights[at] = pool, each * ties.strengths[pool]
            at += 1
        offsets[query + 1] = at
        rescale(weights, offsets[query], at)
