"""Identical rows, which are measured once and then stand in a result for all their copies."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from knn_numba.rows.equal import first_copies
from knn_numba.rows.sampling import sample_rows
from knn_numba.runtime.arrays import Array
from knn_numba.runtime.jit import kernel
from knn_numba.search import topk
from knn_numba.search.hits import Hits
from knn_numba.search.request import NO_ROW, Found, Neighbors, Request
from knn_numba.search.sorting import before

_SAMPLE_ROWS, _SAMPLE_VALUES = 1024, 2**17
_FEWEST_MATCHES = 8  # Fewer equal pairs than this in a sample could be chance.


class Copies(NamedTuple):
    """The rows in groups of equal ones."""

    firsts: Array  # Each group's first row, in rising order.
    following: Array  # For each row, the next row of its group, or -1.


@kernel
def _link(firsts: Array, following: Array) -> None:
    """Chain the rows of each group in rising order. ``following`` starts as -1s."""
    for row in range(len(firsts) - 1, -1, -1):
        if firsts[row] != row:
            following[row], following[firsts[row]] = following[firsts[row]], row


def typical_copies(rows: Array) -> float:
    """Estimate from a sample how many copies the average row has. No kernel is needed."""
    count = min(_SAMPLE_ROWS, max(64, _SAMPLE_VALUES // rows.shape[1]), len(rows))
    # Most data stops here, since rows with different sums are different.
    with np.errstate(all="ignore"):
        sample = rows if count == len(rows) else sample_rows(rows, count)
        sums = np.sort(np.einsum("ij->i", sample, dtype=np.float64))
    if np.count_nonzero(sums[1:] > sums[:-1]) > count - 4:
        return 0.0
    sample = rows[np.unique(sample_rows(np.arange(len(rows)), count))] + 0  # -0.0 becomes 0.0.
    sizes = Counter(map(np.ndarray.tobytes, sample))
    if len(sizes) > len(sample) - 3:
        return 0.0
    n_matches = sum(size * (size - 1) // 2 for size in sizes.values())
    return 2 * n_matches * len(rows) / len(sample) ** 2 if n_matches >= _FEWEST_MATCHES else 0.0


def group_copies(rows: Array, n_threads: int) -> Copies:
    firsts, following = first_copies(rows, n_threads), np.full(len(rows), -1)
    _link(firsts, following)
    return Copies(np.flatnonzero(firsts == np.arange(len(rows))), following)


@kernel
def _offer_copies(
    groups: Hits, starts: Array, ids: Array, following: Array, best: topk.Shortlists
) -> None:
    """Offer each distinct row's copies in rising order, until the shortlist refuses one."""
    for query, own in enumerate(ids):
        for at in range(starts[own], starts[own + 1]):
            distance, row = groups.distances[at], groups.rows[at]
            while row >= 0 and topk.admits(best, query, distance, row):
                topk.offer(best, query, distance, row)
                row = following[row]


def expand(
    copies: Copies, groups: Hits, starts: Array, request: Request, found: Found, ids: Array
) -> None:
    """Write the neighbours of the queries ``ids`` to ``found``, given their nearest ``groups``.

    Groups tie in the order of their first rows, so the k best rows lie in the k best groups.
    """
    best = topk.start(request._replace(queries=request.queries[:, :0]).of_queries(ids))
    _offer_copies(groups, starts, ids, copies.following, best)
    topk.finish(best, ids, found)


def unfinished(groups: Neighbors, found: Neighbors) -> Array:
    """Return the queries that need more groups, since too many of the copies were ineligible."""
    last, edge = (Neighbors(each.distances[:, -1], each.rows[:, -1]) for each in (found, groups))
    return np.flatnonzero(before(*edge, *last) & (edge.rows != NO_ROW))
