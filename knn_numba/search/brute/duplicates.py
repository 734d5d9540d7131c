"""Identical rows, which are measured once and then stand in a result for all their copies."""

from typing import NamedTuple

import numpy as np

from knn_numba.rows.equal import first_copies
from knn_numba.rows.sampling import sample_rows
from knn_numba.runtime.arrays import Array, read_only
from knn_numba.runtime.jit import kernel
from knn_numba.runtime.threads import parallel_map
from knn_numba.search import topk
from knn_numba.search.index import Index, query_blocks
from knn_numba.search.request import EVERY_ROW, NO_ROW, Neighbors, Request, empty_neighbors
from knn_numba.search.sorting import before

_SAMPLE_ROWS, _SAMPLE_VALUES = 1024, 2**17
_FEWEST_COPIES = 16  # Fewer copies of the average row cost a search less than finding them would.
_FEWEST_MATCHES = 8  # Fewer pairs of a sample could be chance.


class Copies(NamedTuple):
    """The rows in groups of equal ones."""

    firsts: Array  # Each group's first row, in rising order.
    following: Array  # For each row, the next of its group, or -1.


@kernel
def _link(firsts: Array, following: Array) -> None:
    """Chain the rows of each group in rising order. ``following`` starts as -1s."""
    for row in range(len(firsts) - 1, -1, -1):
        if firsts[row] != row:
            following[row], following[firsts[row]] = following[firsts[row]], row


def find_copies(rows: Array, n_threads: int) -> Copies | None:
    """Group the rows, if a sample shows that the average one has many copies."""
    count = min(_SAMPLE_ROWS, max(64, _SAMPLE_VALUES // rows.shape[1]), len(rows))
    sample = read_only(rows[np.unique(sample_rows(np.arange(len(rows)), count))])
    # Most data stops here, before any kernel need be compiled. Adding 0 turns -0.0 into 0.0.
    if len({row.tobytes() for row in sample + 0}) > len(sample) - 3:
        return None
    sizes = np.bincount(first_copies(sample))
    n_matches = np.sum(sizes * (sizes - 1) // 2)
    if n_matches < max(_FEWEST_MATCHES, _FEWEST_COPIES * len(sample) ** 2 / 2 / len(rows)):
        return None
    firsts, following = first_copies(rows, n_threads), np.full(len(rows), -1)
    _link(firsts, following)
    return Copies(np.flatnonzero(firsts == np.arange(len(rows))), following)


@kernel
def _offer_copies(distinct: Neighbors, following: Array, best: topk.Shortlists) -> None:
    """Offer each distinct row's copies, in rising order, for as long as they can enter."""
    for query in range(len(distinct.rows)):
        for place, row in enumerate(distinct.rows[query]):
            distance = distinct.distances[query, place]
            while 0 <= row < NO_ROW and topk.admits(best, query, distance, row):
                topk.offer(best, query, distance, row)
                row = following[row]


class WithCopies(Index):
    """Searches an index of each group's first row, and expands what it finds.

    Groups tie in the order of their first rows, so the k best rows lie in the k best groups.
    """

    name = "brute"

    def __init__(self, distinct: Index, copies: Copies) -> None:
        super().__init__(distinct.rows, distinct.metric)
        self.distinct, self._copies = distinct, copies

    def search(self, request: Request) -> Neighbors:
        # One spare group covers leaving a row out.
        return self._search_groups(request, request.k + request.eligible.keys.shape[1])

    def takes_all_at_once(self, request: Request) -> bool:
        return self.distinct.takes_all_at_once(request)

    def _search_groups(self, request: Request, n_groups: int) -> Neighbors:
        def expand(ids: Array) -> None:
            best = topk.start(request._replace(queries=request.queries[:, :0]).of_queries(ids))
            _offer_copies(
                Neighbors(groups.distances[ids], groups.rows[ids]), self._copies.following, best
            )
            topk.finish(best, ids, found)

        n_groups = min(n_groups, len(self._copies.firsts))
        groups = self.distinct.search(request._replace(k=n_groups, eligible=EVERY_ROW))
        found = empty_neighbors(len(request.queries), request.k)
        parallel_map(expand, query_blocks(request, 4096, 16 * n_groups), request.n_threads)
        if n_groups < len(self._copies.firsts) and request.eligible.keys.size:
            # With too few eligible copies, the last neighbour may lie beyond the groups found.
            last, edge = (
                Neighbors(each.distances[:, -1], each.rows[:, -1]) for each in (found, groups)
            )
            if len(ids := np.flatnonzero(before(*edge, *last) & (edge.rows != NO_ROW))):
                rest = self._search_groups(request.of_queries(ids), 4 * n_groups)
                found.distances[ids], found.rows[ids] = rest
        return found
