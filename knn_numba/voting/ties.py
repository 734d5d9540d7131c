"""Finding every row that is as far as a query's k-th nearest, for ``ties="share"``.

One neighbour more than k shows which queries have such rows left over. Those ask again, for all
within that distance. Where rows have many copies, they ask an index of one row for each group and
an index of the other rows, so that the answer is never much longer than the distinct rows in it.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from knn_numba.neighbors.fitted import FittedRows
from knn_numba.runtime.arrays import Array
from knn_numba.runtime.gpu_arrays import to_host
from knn_numba.runtime.threads import Once, spans
from knn_numba.search.index import Index
from knn_numba.search.radius import blocks_within
from knn_numba.search.request import EVERY_ROW, NO_ROW, Neighbors, Request, offsets_of
from knn_numba.voting.duplicates import Cells, find_duplicates
from knn_numba.voting.pools import Pools, pooled
from knn_numba.voting.vote import Vote, among_voters

_BLOCK_POOLS = 1 << 20
_VISIT_COST = 32  # Brute force scans about this many rows while a tree measures one.


class _Deduplicated(NamedTuple):
    """Training rows, split into groups of duplicates and the rest."""

    cells: Cells
    of_groups: Index
    rest: Array
    of_rest: Index | None
    mean_copies: float  # Of a row, counting those in groups alone.


def first_ranks(distances: Array) -> Array:
    """Return ``query * k + rank`` for the first rank of each neighbour's tie."""
    ranks = np.arange(distances.size).reshape(distances.shape)
    ranks[:, 1:][distances[:, 1:] == distances[:, :-1]] = 0
    return np.maximum.accumulate(ranks, axis=1)


def nearest_and_pools(
    fitted: FittedRows, request: Request, vote: Vote
) -> Iterator[tuple[slice, Neighbors, Pools]]:
    """Yield successive queries' k nearest, and the pools of all the rows that are as near."""
    k, last_ties = request.k, Once[_LastTies]()
    request = request._replace(queries=to_host(request.queries))
    # A precomputed graph need not hold a further neighbour, and is as cheap to ask again.
    has_spare = k + 1 < fitted.segments.n_rows and not fitted.choice.kind.is_precomputed
    asked = among_voters(request, vote.row_weights)._replace(k=k + has_spare)
    for block, found in _for_first_search(fitted, vote).nearest_blocks(asked):
        is_open = found.distances[:, -1] == found.distances[:, k - 1]
        is_open &= found.rows[:, -1] != NO_ROW
        last = last_ties.get(partial(_LastTies, fitted, request, vote)) if is_open.any() else None
        for span in spans(len(is_open), 1 + _BLOCK_POOLS // (k + (last.width if last else 0))):
            nearest = Neighbors(*(np.ascontiguousarray(part[span, :k]) for part in found))
            first, ranks = block.start + span.start, first_ranks(nearest.distances)
            is_whole = (nearest.rows != NO_ROW) & ((ranks < ranks[:, -1:]) | ~is_open[span, None])
            parts = [vote.pools(ranks[is_whole], nearest.rows[is_whole])]
            if last and len(ids := np.flatnonzero(is_open[span])):
                parts += last.pools(first + ids, nearest.distances[ids, -1], ranks[ids, -1])
            yield slice(first, block.start + span.stop), nearest, pooled(parts)


def _for_first_search(fitted: FittedRows, vote: Vote) -> FittedRows:
    """Index the rows by brute force, which measures copies once, where a cover tree would lose."""
    if fitted.index.name != "cover_tree" or not (split := _deduplicated(fitted, vote)):
        return fitted
    if _VISIT_COST * split.mean_copies < split.of_groups.n_rows + len(split.rest):
        return fitted
    settings = fitted.params._replace(algorithm="brute"), fitted.device, vote.n_threads
    return fitted.derived("brute", lambda: FittedRows(fitted.rows, *settings, metric=fitted.metric))


class _LastTies:
    """Finds whole ties for the queries of one request."""

    def __init__(self, fitted: FittedRows, request: Request, vote: Vote) -> None:
        self._request = among_voters(request, vote.row_weights)
        self._vote = vote
        self._deduplicated = _deduplicated(fitted, vote)
        self._of_rest: Index | None = fitted.segments
        self.width = 1  # The pools that one row of an index may stand for.
        if split := self._deduplicated:
            self._of_rest, self.width = split.of_rest, split.cells.most_in_a_group
            self._prefix = split.cells.prefix_sums(request.eligible)
            eligible = self._request.eligible.of_rows(split.rest)
            self._request = self._request._replace(eligible=eligible)

    def pools(self, queries: Array, distances: Array, ranks: Array) -> Iterator[Pools]:
        """Yield the rows at each query's distance, as pools for its rank."""
        request = self._request.of_queries(queries)._replace(radii=distances)
        split = self._deduplicated
        for owners, rows in _at_radius(self._of_rest, request) if self._of_rest else ():
            yield pooled([self._vote.pools(ranks[owners], split.rest[rows] if split else rows)])
        if split:
            request = request._replace(eligible=EVERY_ROW, is_filtered=False)
            for owners, groups in _at_radius(split.of_groups, request):
                yield pooled(
                    [split.cells.pools(self._prefix, queries[owners], groups, ranks[owners])]
                )


def _deduplicated(fitted: FittedRows, vote: Vote) -> _Deduplicated | None:
    return fitted.derived("duplicates", partial(_deduplicate, fitted, vote))


def _deduplicate(fitted: FittedRows, vote: Vote) -> _Deduplicated | None:
    def index(ids: Array) -> Index:
        settings = fitted.params, fitted.device, vote.n_threads
        return FittedRows(rows[ids], *settings, metric=fitted.metric).segments

    rows = to_host(fitted.rows)
    if fitted.choice.kind.is_precomputed or not (groups := find_duplicates(rows)):
        return None
    members, sizes = groups
    rest = np.delete(np.arange(len(rows)), members)
    cells = Cells(members, sizes, vote.targets, vote.row_weights)
    of_groups = index(members[offsets_of(sizes)[:-1]])
    of_rest = index(rest) if len(rest) else None
    return _Deduplicated(cells, of_groups, rest, of_rest, sizes @ sizes / len(rows))


def _at_radius(index: Index, request: Request) -> Iterator[tuple[Array, Array]]:
    """Yield the queries and the rows of the pairs that lie exactly at the query's radius."""
    assert request.radii is not None
    first = 0
    for counts, distances, rows in blocks_within(index, request):
        owners = np.repeat(np.arange(first, first := first + len(counts)), counts)
        is_tied = distances == request.radii[owners]
        yield owners[is_tied], rows[is_tied]
