"""The steps for data that defeat a plain scan: zeros, copies, long ties and tight clusters."""

from functools import partial
from itertools import product
from typing import Any

import numpy as np

from knn_numba.runtime.threads import map_on
from knn_numba.search.brute import duplicates, ties
from knn_numba.search.hits import offsets_of
from knn_numba.search.index import query_blocks
from knn_numba.search.merge import merge, merge_found
from knn_numba.search.plan.row_set import RowSet
from knn_numba.search.plan.runners.subsearch import Runner, Subsearch
from knn_numba.search.plan.steps import Step
from knn_numba.search.plan.survey import are_mostly_zeros
from knn_numba.search.request import (
    EVERY_ROW,
    NO_ROW,
    Answer,
    Neighbors,
    Request,
    empty_found,
    no_neighbors,
    unpadded,
)

_EXPANDED_QUERIES = 4096


def distinct_rows(rows: RowSet, request: Request, step: Step) -> Runner:
    """Search the first row of each group of copies, and let it stand for the others."""
    copies, distinct = rows.distinct(request.n_threads)
    found, ids = empty_found(request), np.arange(len(request.queries))
    n_groups = request.k + request.eligible.keys.shape[1]  # A spare one covers leaving a row out.
    own = found
    while True:
        n_groups = min(n_groups, distinct.n_rows)
        unfiltered = request._replace(k=n_groups, eligible=EVERY_ROW, is_filtered=False)
        listing = request.within and request.within._replace(only_counts=False)
        groups = yield Subsearch(distinct, unfiltered._replace(within=listing))
        hits = groups.joined() if listing else unpadded(groups)
        blocks = query_blocks(request, _EXPANDED_QUERIES, 16 * n_groups)
        expand = partial(duplicates.expand, copies, hits, offsets_of(hits.counts), request, own)
        list(map_on(min(request.n_threads, len(blocks)))(expand, blocks))
        if own is not found:
            found.put(ids, own)
        may_be_short = n_groups < distinct.n_rows and request.eligible.keys.size and not listing
        if not may_be_short or not len(short := duplicates.unfinished(groups, own)):
            return Answer(found)
        ids, request, n_groups = ids[short], request.of_queries(short), 4 * n_groups
        own = empty_found(request)


def compressed(rows: RowSet, request: Request, step: Step) -> Runner:
    """Search a sparse copy of rows that are mostly zeros, if the queries are so too."""
    if not (step.is_forced or are_mostly_zeros(request.queries)):
        return Answer()
    sparse = rows.compressed(request.n_threads)
    return Answer((yield Subsearch(sparse, request._replace(is_filtered=False))))


def past_ties(rows: RowSet, request: Request, step: Step) -> Runner:
    """Take the earliest tied rows from a direct scan, and search only for nearer ones."""
    are_equidistant = rows.metric.are_equidistant(request.queries)
    if not (are_equidistant.any() or _are_discrete(rows, request)):
        return Answer()
    first_rows = rows.among(rows.ids[: ties.n_earliest(rows.n_rows, request.k)], "")
    direct = step.inner[-1]._replace(reason="a tie goes to the earliest rows", seconds=0.0)
    if len(ids := np.flatnonzero(are_equidistant)):  # No row is nearer than the earliest.
        found = no_neighbors(request)
        found.put(ids, (yield Subsearch(first_rows, request.of_queries(ids), (direct,))))
        return Answer(found, np.flatnonzero(found.rows[:, -1] == NO_ROW))
    earliest = yield Subsearch(first_rows, request, (direct,))
    nearer = rows.metric.next_smaller_distances(earliest.distances[:, -1])
    if nearer is None or (earliest.rows == NO_ROW).any():
        return Answer()
    inside = yield Subsearch(rows, request._replace(radii=nearer), step.inner)
    return Answer(ties.join_past_ties(earliest, nearer, inside))


def _are_discrete(rows: RowSet, request: Request) -> bool:
    """Say whether the metric can tell the next smaller distance between these queries and rows."""
    if rows.metric.next_smaller_distances(np.ones(1)) is None:
        return False
    check_rows = partial(ties.are_whole, rows.rows, request.n_threads)
    return ties.are_whole(request.queries) and rows.ledger.get("are whole", check_rows)


def by_clusters(rows: RowSet, request: Request, step: Step) -> Runner:
    """Search each query's own cluster first. Its k-th distance there rules out the others."""
    if not (divided := rows.clusters(request.n_threads)):
        return Answer()
    (clusters, members), found = divided, no_neighbors(request)
    request = request._replace(is_filtered=False)
    gaps = clusters.gaps(request.values(), request.n_threads)
    homes, parts = clusters.homes(gaps), []
    for at_home, (home, cluster) in product((True, False), members.items()):
        limits: Any = request.radii if request.within else found.distances[:, -1]
        is_near = clusters.may_hold(rows.metric, home, gaps, limits)
        if not len(ids := np.flatnonzero(is_near & ((homes == home) == at_home))):
            continue
        more = yield Subsearch(cluster, request._replace(radii=limits).of_queries(ids))
        if request.within:
            parts.append(no_neighbors(request))
            parts[-1].put(ids, more)
        else:
            so_far = Neighbors(found.distances[ids], found.rows[ids])
            found.put(ids, more if at_home else merge([so_far, more], request.k)[0])
    return Answer(merge_found(parts or [found], request))
