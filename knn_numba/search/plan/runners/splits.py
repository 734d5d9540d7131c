"""The steps that split a search, by its rows or by its queries, and join the results."""

from functools import partial

from knn_numba.rows.gpu import to_host
from knn_numba.rows.sparse import dense
from knn_numba.runtime import steering
from knn_numba.runtime.threads import spans
from knn_numba.search import costs
from knn_numba.search.merge import merge_found
from knn_numba.search.plan.row_set import RowSet
from knn_numba.search.plan.runners.subsearch import Runner, Subsearch, Together
from knn_numba.search.plan.segments import Segments
from knn_numba.search.plan.steps import Step
from knn_numba.search.request import (
    Answer,
    Eligible,
    Neighbors,
    Request,
    empty_found,
    renumbered,
)

_DENSE_CELLS = 2**23


def compact(rows: Segments, request: Request, step: Step) -> Answer:
    rows.compact(request.n_threads)
    return Answer()


def segments(rows: Segments, request: Request, step: Step) -> Runner:
    """Search the largest segment first, since its k-th distances rule out most other rows."""
    request, parts = request._replace(queries=to_host(request.queries)), []
    for segment, keys, first in rows.with_keys(request.eligible.keys):
        found = yield Subsearch(segment.row_set, segment.own_request(request, keys))
        parts.append(segment.numbered_from(first, found))
        # The kernel for few queries is the faster, and takes no radius.
        if not first and len(request.queries) > costs.FEW_QUERIES and not request.within:
            request = request._replace(radii=found.distances[:, -1].copy())
    return Answer(merge_found(parts, request))


def gpu_split(rows: RowSet, request: Request, step: Step) -> Runner:
    """Have each GPU search its own rows for all the queries. The result is on the host."""
    shares, (keys, ranges) = rows.on_each_gpu(), request.eligible
    searches = [
        partial(Subsearch, own, request._replace(eligible=Eligible(keys[span], ranges)))
        for own, span in shares
    ]
    results = yield Together(searches, steering.size("gpu_threads", len(shares)))
    parts = [
        renumbered(found if request.within else Neighbors(*map(to_host, found)), span.start)
        for found, (_, span) in zip(results, shares, strict=True)
    ]
    return Answer(merge_found(parts, request))


def dense_queries(rows: RowSet, request: Request, step: Step) -> Runner:
    """Make sparse queries dense, a block at a time."""
    n_queries, width = request.queries.shape
    found = empty_found(request)
    for span in spans(n_queries, max(request.n_threads, _DENSE_CELLS // width)):
        block = request.of_queries(span)
        block = block._replace(queries=dense(block.queries))
        found.put(span, (yield Subsearch(rows, block)))
    return Answer(found)
