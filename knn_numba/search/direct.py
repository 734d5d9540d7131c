"""The direct scan: every distance in float64, a panel of rows at a time."""

from typing import NamedTuple

import numpy as np

from knn_numba.distances.metric import Metric, is_unmeasured, measure_panel, measured, stage
from knn_numba.runtime.arrays import Array, aligned_zeros
from knn_numba.runtime.cpu import ISA
from knn_numba.runtime.halves import for_kernels
from knn_numba.runtime.instructions import lowest_bit, without_lowest_bit
from knn_numba.runtime.jit import helper, kernel
from knn_numba.runtime.threads import checkpoint
from knn_numba.runtime.vector import Vector, bits, store, zeros
from knn_numba.search import costs
from knn_numba.search.index import query_blocks
from knn_numba.search.request import Request
from knn_numba.search.topk import Shortlists, offer, worst

PANEL_ROWS = ISA.register_bytes // 2  # One column of a panel fills four registers.

_FEWEST_QUERIES = 4  # With fewer queries, transposing the rows into a panel does not pay.
_BLOCK_BYTES = 2**19  # This much of the queries' values stays in the second-level cache.


class Scratch(NamedTuple):
    staged: Array  # The queries as `stage` prepares them. It is empty if panels are not used.
    row: Array
    panel: Array
    values: Array


def scratch_for(metric: Metric, queries: Array) -> Scratch:
    n_queries, n_features = queries.shape
    # Without panels every pair gets the value 0, which marks it as still to be measured. That value
    # must be a lower bound, so a metric that may be negative always uses panels.
    paneled = n_queries >= _FEWEST_QUERIES or metric.may_be_negative
    return Scratch(
        np.empty((n_queries if paneled else 0, n_features)),
        np.empty(n_features),
        aligned_zeros((n_features if paneled else 0, PANEL_ROWS), np.float64),
        np.empty(PANEL_ROWS),
    )


@helper
def _stage_queries(metric: Metric, queries: Array, scratch: Scratch) -> None:
    for query in range(len(scratch.staged)):
        stage(metric, queries[query], scratch.staged[query])


@helper
def _load_row(metric: Metric, row: Array, lane: int, scratch: Scratch) -> None:
    if len(scratch.staged):
        stage(metric, row, scratch.row)
        for column in range(len(scratch.row)):
            scratch.panel[column, lane] = scratch.row[column]


@helper
def _measure(metric: Metric, query: int, scratch: Scratch) -> Vector:
    """Return what `measure_panel` gives, and leave it in ``scratch.values`` too."""
    values = zeros(np.float64, PANEL_ROWS)
    if len(scratch.staged):
        values = measure_panel(metric, scratch.staged[query], scratch.panel, values)
    store(scratch.values, 0, values)
    return values


@kernel
def _scan(
    metric: Metric, rows: Array, ids: Array, queries: Array, best: Shortlists, scratch: Scratch
) -> None:
    """Offer the rows in the rising ``ids`` to every query. No shortlist may hold a later row."""
    _stage_queries(metric, queries, scratch)
    for first in range(0, len(ids), PANEL_ROWS):
        own = ids[first : first + PANEL_ROWS]
        for lane, row in enumerate(own):
            _load_row(metric, rows[row], lane, scratch)
        for query in range(len(queries)):
            values, limit = _measure(metric, query, scratch), worst(best, query)
            # Rows come in order, so a row that ties can enter only while the shortlist has room.
            has_room = best.rows[query, 0] > own[0]
            hits = bits(values <= limit) if has_room else bits(values < limit)
            hits &= (1 << len(own)) - 1
            while hits:
                lane = lowest_bit(hits)
                hits = without_lowest_bit(hits)
                value = measured(scratch.values[lane], metric, queries[query], rows[own[lane]])
                offer(best, query, value, own[lane])


def fill(metric: Metric, rows: Array, ids: Array, block: Request, best: Shortlists) -> None:
    """Offer the rows in the rising ``ids`` to a block's queries, with pauses for Ctrl-C."""
    values = block.values()
    scratch = scratch_for(metric, values)
    count = 1 + int(costs.TASK / costs.direct_pair(metric, rows.shape[1]) / len(values))
    for first in range(0, len(ids), count):
        checkpoint()
        _scan(metric, for_kernels(rows), ids[first : first + count], values, best, scratch)


def blocks(request: Request, query_seconds: float) -> list[Array]:
    """Cut a request's queries into tasks."""
    cached = _BLOCK_BYTES / (8 * request.queries.shape[1] + 16 * request.k)
    return query_blocks(request, min(cached, max(32, costs.TASK / 4 / query_seconds)))


def table(metric: Metric, queries: Array, rows: Array) -> Array:
    """Return the distance from every query to every row, on the calling thread."""
    tabulate(metric, rows, slice(0, len(rows)), queries, out := np.empty((len(queries), len(rows))))
    return out


def tabulate(metric: Metric, rows: Array, span: slice, queries: Array, out: Array) -> None:
    """Write the distance from every query to ``rows[span]`` in ``out[:, span]``."""
    scratch = scratch_for(metric, queries)
    _tabulate(metric, for_kernels(rows), span.start, span.stop, queries, out, scratch)


@kernel
def _tabulate(
    metric: Metric, rows: Array, start: int, stop: int, queries: Array, out: Array, scratch: Scratch
) -> None:
    _stage_queries(metric, queries, scratch)
    for first in range(start, stop, PANEL_ROWS):
        count = min(PANEL_ROWS, stop - first)
        for lane in range(count):
            _load_row(metric, rows[first + lane], lane, scratch)
        for query in range(len(queries)):
            values = _measure(metric, query, scratch)
            if count == PANEL_ROWS and not bits(is_unmeasured(values)):
                store(out, (query, first), values)
                continue
            for row in range(first, first + count):
                value = scratch.values[row - first]
                out[query, row] = measured(value, metric, queries[query], rows[row])
