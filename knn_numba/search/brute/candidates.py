"""The rows that passed the filter, each with a lower bound on its distance and an estimate of it.

Measuring a row in float64 costs a trip to memory, and most rows that pass early are beaten by later
ones. So the rows wait here as candidates, and their estimates give an *estimated limit* on the
final k-th distance. Only the candidates that are within the limit at the end are measured.

If the k-th measured distance is within every estimated limit that was used, no row was wrongly
dropped and the result is exact. Otherwise the query has *missed*, and must be searched again. A
query for which too many rows pass is *given up*, and left to a later step of the plan.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from knn_numba.distances.metric import Metric
from knn_numba.runtime.arrays import Array
from knn_numba.runtime.instructions import append_where, count_bits
from knn_numba.runtime.jit import copy, helper, kernel, signed, subroutine, unsigned
from knn_numba.runtime.vector import (
    bits,
    fill,
    first_lanes,
    lane_max,
    lane_min,
    load,
    select,
    store,
    zeros,
)
from knn_numba.search.brute.grid import Grid, limit_for
from knn_numba.search.index import MARGIN
from knn_numba.search.topk import Shortlists, n_hits, offer_rows, settle, worst

EXACT, MISSED, GIVEN_UP = range(3)  # A query's outcome.

LIST_LANES = 16
# A list may overrun its capacity by one panel of rows and by one vector's store.
_OVERRUN = 65 + LIST_LANES
_BISECTIONS = 12

# These were fitted to the "k1000" group of the side-by-side benchmark.
_WINDOW_BYTES = 2**24  # A window of this size stays in the last-level cache.
# With fewer of a query's neighbours in each window, cutting the rows into windows does not pay.
_WINDOW_NEIGHBOURS = 64
# Windows pay only if at least this many of a block's queries want the average row.
_LEAST_REUSE = 2.5

_STATE = np.dtype(
    [
        ("limit", np.float32),  # In the grid's units. Farther rows are dropped.
        ("estimate", np.float32),  # The lowest limit so far that rests on estimates alone.
        ("size", np.int32),
        ("next_tightening", np.int32),  # The size at which the list is next tightened.
        ("n_passed", np.int64),
        ("outcome", np.int64),
    ]
)


class Candidates(NamedTuple):
    """A list for each query and part of the rows, numbered ``part * n_queries + query``."""

    states: Array
    lowers: Array  # [list, entry], as are the next two.
    estimates: Array
    rows: Array
    # A list with more entries than its capacity is *overfull*, and is refined before the next
    # panel.
    capacity: int


def candidate_bytes(capacity: int) -> int:
    return 12 * (capacity + _OVERRUN) + _STATE.itemsize


def empty_candidates(n_lists: int, capacity: int, row_dtype: np.dtype[Any]) -> Candidates:
    shape = n_lists, capacity + _OVERRUN
    lowers, estimates = np.empty(shape, np.float32), np.empty(shape, np.float32)
    rows = np.empty(shape, row_dtype)
    return Candidates(np.zeros(n_lists, _STATE), lowers, estimates, rows, capacity)


@helper
def give_up(state: Any) -> None:
    state.outcome, state.size, state.limit = GIVEN_UP, 0, -math.inf


@helper
def add(candidates: Candidates, number: int, row: int, lower: float, estimate: float) -> None:
    """Add a row to a list. A list that has no room left is given up."""
    at, state = unsigned(number), candidates.states[unsigned(number)]
    size = unsigned(state.size)
    candidates.lowers[at, size], candidates.estimates[at, size] = lower, estimate
    candidates.rows[at, size] = row
    state.size += 1
    state.n_passed += 1
    if state.size > candidates.capacity + _OVERRUN - LIST_LANES - 1:
        give_up(state)


@helper
def is_given_up(state: Any) -> bool:
    return state.limit == -math.inf  # type: ignore[no-any-return]


@helper
def value_of_rank(values: Array, size: int, rank: int) -> float:
    """Select a value of roughly this rank among ``values[:size]``, by bisection.

    At least ``rank`` values are at or below the result. A vector's worth of entries after ``size``
    is overwritten.
    """
    like = zeros(np.float32, LIST_LANES)
    lows, highs = fill(like, math.inf), fill(like, -math.inf)
    store(values, size, fill(like, math.nan))  # `min`, `max` and `<=` all pass over a NaN.
    for start in range(0, size, LIST_LANES):
        some = load(values, start, like)
        lows, highs = min(lows, some), max(highs, some)
    low, high = lane_min(lows), lane_max(highs)
    for _ in range(_BISECTIONS):
        middle, count = np.float32(0.5) * (low + high), 0
        for start in range(0, size, LIST_LANES):
            count += count_bits(bits(load(values, start, like) <= middle))
        low, high = (middle, high) if count < rank else (low, middle)
        if rank <= count <= rank + rank // 64:
            break
    return high  # type: ignore[no-any-return]


@helper
def _lower_limit(state: Any, estimate: float) -> None:
    estimate *= MARGIN * MARGIN if estimate > 0.0 else 1.0 / (MARGIN * MARGIN)
    state.estimate, state.limit = min(state.estimate, estimate), min(state.limit, estimate)


@subroutine
def tighten(candidates: Candidates, number: int, rank: int) -> None:
    """Lower a list's limit to the estimate of this rank, and drop the candidates beyond it."""
    state, like = candidates.states[number], zeros(np.float32, LIST_LANES)
    lowers, estimates = candidates.lowers[number], candidates.estimates[number]
    rows, size = candidates.rows[number], signed(state.size)
    if size >= rank:
        _lower_limit(state, value_of_rank(estimates, size, rank))
    n_kept, limit = 0, state.limit
    for start in range(0, size, LIST_LANES):
        some = load(lowers, start, like)
        keep = (some <= limit) & first_lanes(some, size - start)
        append_where(estimates, n_kept, load(estimates, start, like), keep)
        append_where(rows, n_kept, load(rows, start, zeros(rows.dtype, LIST_LANES)), keep)
        n_kept = append_where(lowers, n_kept, some, keep)
    state.size = n_kept


@kernel
def share_limits(
    candidates: Candidates, n_queries: int, span: tuple[int, int], rank: int, values: Array
) -> None:
    """Lower the limits of a span of queries, using the candidates of all the parts together.

    Each of a query's lists gets the estimate of this ``rank`` among all of them. ``values`` is
    scratch, with room for the estimates of all the lists of one query.
    """
    states = candidates.states
    for query in range(*span):
        size, limit, outcome = 0, np.float32(math.inf), EXACT
        for number in range(query, len(states), n_queries):
            copy(candidates.estimates[number, : states[number].size], values[size:])
            size += states[number].size
            limit, outcome = min(limit, states[number].limit), max(outcome, states[number].outcome)
        estimate = value_of_rank(values, size, rank) if size >= rank else math.inf
        for number in range(query, len(states), n_queries):
            states[number].limit = limit
            _lower_limit(states[number], estimate)
            if outcome == GIVEN_UP:
                give_up(states[number])


def count_windows(rows: Array, n_queries: int, k: int) -> int:
    """Return into how many windows `refine` should cut the rows, for a block of queries."""
    if n_queries * k < _LEAST_REUSE * len(rows):
        return 1
    return max(1, min(rows.nbytes // _WINDOW_BYTES, k // _WINDOW_NEIGHBOURS))


@helper
def _enqueue(
    candidates: Candidates, number: int, likely_only: bool, low: int, high: int, queue: Array
) -> int:
    """Move the candidates among rows ``low:high`` from a list to the queue, and count them.

    Only candidates whose lower bound is within the limit are moved. With ``likely_only``, their
    estimate must be within the limit too.
    """
    state, like = candidates.states[number], zeros(np.float32, LIST_LANES)
    lowers = candidates.lowers[number]
    estimates = candidates.estimates[number]
    rows = candidates.rows[number]
    limit, size = state.limit, 0
    largest_estimate = limit if likely_only else np.float32(math.inf)
    for start in range(0, state.size, LIST_LANES):
        some = load(lowers, start, like)
        their_rows = load(rows, start, zeros(rows.dtype, LIST_LANES))
        chosen = (some <= limit) & (load(estimates, start, like) <= largest_estimate)
        chosen = chosen & (low <= their_rows) & (their_rows < high)
        chosen = chosen & first_lanes(like, state.size - start)
        size = append_where(queue, size, their_rows, chosen)
        # NaN marks a candidate as taken, since it is within no limit.
        store(lowers, start, select(chosen, fill(like, math.nan), some))
    return size


@kernel
def refine(
    metric: Metric,
    measurer: Any,
    rows: Array,
    grid: Grid,
    queries: Array,
    values: Array,
    n_windows: int,
    candidates: Candidates,
    best: Shortlists,
    queue: Array,
    distances: Array,
) -> int:
    """Measure the candidates that are within the limit, offer them, and return their count.

    ``queries`` has the numbers of the queries, and ``values`` their coordinates. They take turns on
    one *window* of the rows at a time, so that a row which several of them want is fetched from
    memory only once. Each query's outcome is then set, and is final if every row has been seen.

    ``measurer`` is what `Metric.remembering` gave. ``queue`` and ``distances`` are scratch.
    """
    states, n_queries, n_refined = candidates.states, len(best.rows), 0
    if len(states) == n_queries:  # With several parts, `share_limits` has tightened the limits.
        for query in queries:
            tighten(candidates, query, best.k)
    for sweep in range(2):  # The likely rows go first: their distances rule out many of the others.
        for window in range(n_windows):
            low, high = len(rows) * window // n_windows, len(rows) * (window + 1) // n_windows
            for at, query in enumerate(queries):
                size = 0
                for number in range(query, len(states), n_queries):
                    size += _enqueue(candidates, number, sweep == 0, low, high, queue[size:])
                n_before = n_hits(best, query)
                offer_rows(measurer, rows, queue[:size], values[at], best, query, distances)
                # Any step would have to measure the rows within a radius, so they cost no budget.
                for state in states[query::n_queries]:
                    state.n_passed -= n_hits(best, query) - n_before
                n_refined += size
        for at, query in enumerate(queries):
            settle(best, query)
            limit = limit_for(grid, metric, values[at], worst(best, query))
            for state in states[query::n_queries]:
                state.limit, state.size = min(state.limit, limit), 0 if sweep else state.size
                if state.outcome != GIVEN_UP:
                    state.outcome = MISSED if limit > state.estimate else EXACT
    return n_refined
