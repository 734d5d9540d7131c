"""The rows that passed the filter, each held with bounds on its distance.

Measuring a row in float64 costs a trip to memory, and most rows that pass early are outdone
later. So they wait here. The k-th smallest upper bound tightens the query's *reach* just as a
measured distance would, and only rows still within reach at the end are measured.
"""

import math
from typing import NamedTuple

import numpy as np

from knn_numba.distances.metric import Metric, distance, reach
from knn_numba.runtime.arrays import Array
from knn_numba.runtime.instructions import count_bits, prefetch
from knn_numba.runtime.jit import helper, subroutine, unsigned
from knn_numba.runtime.vector import bits, fill, lane_max, lane_min, load, store, zeros
from knn_numba.search.index import MARGIN
from knn_numba.search.topk import Best, offer, worst

_LANES = 16
_BISECTIONS = 12
_PREFETCH_ROWS, _PREFETCH_BYTES = 4, 1024

_STATE = np.dtype(
    [
        ("reach", np.float64),  # In the grid's units. No farther row can be a neighbour.
        ("norm", np.float64),
        ("error", np.float64),
        ("size", np.int64),
        ("next_review", np.int64),
        ("n_passed", np.int64),
        ("n_refined", np.int64),
        ("given_up", np.int64),
    ]
)


class Pools(NamedTuple):
    """One pool for each query of a block."""

    states: Array
    lowers: Array
    uppers: Array
    rows: Array


def capacity_for(k: int) -> int:
    return (4 * k + 256) // _LANES * _LANES


def empty_pools(n_queries: int, k: int) -> Pools:
    shape = n_queries, capacity_for(k) + _LANES  # `_kth_upper` writes a vector past the end.
    bounds = np.empty((2, *shape), np.float32)
    return Pools(np.zeros(n_queries, _STATE), bounds[0], bounds[1], np.empty(shape, np.int64))


@helper
def measured_reach(metric: Metric, unit: float, best: Best, query: int) -> float:
    """Return the reach that the query's heap allows."""
    return reach(metric, worst(best, query)) * unit * MARGIN


@helper
def _kth_upper(uppers: Array, size: int, k: int) -> float:
    """Return a value that at least k of ``uppers[:size]`` do not exceed, and not many more."""
    like = zeros(np.float32, _LANES)
    lows = highs = fill(like, uppers[0])
    store(uppers, size, fill(like, math.nan))  # Which `min`, `max` and `<=` all pass over.
    for start in range(0, size, _LANES):
        values = load(uppers, start, like)
        lows, highs = min(lows, values), max(highs, values)
    low, high = lane_min(lows), lane_max(highs)
    for _ in range(_BISECTIONS):
        middle, count = np.float32(0.5) * (low + high), 0
        for start in range(0, size, _LANES):
            count += count_bits(bits(load(uppers, start, like) <= middle))
        low, high = (middle, high) if count < k else (low, middle)
        if k <= count <= k + k // 32:
            break
    return high  # type: ignore[no-any-return]


@subroutine
def review(pools: Pools, query: int, k: int) -> None:
    """Tighten the query's reach from the upper bounds, and drop the rows beyond it."""
    state = pools.states[query]
    lowers, uppers, rows = pools.lowers[query], pools.uppers[query], pools.rows[query]
    if state.size >= k:
        state.reach = min(state.reach, _kth_upper(uppers, state.size, k) * MARGIN)
    kept, limit = unsigned(0), state.reach
    for entry in range(state.size):
        lower = lowers[entry]
        lowers[kept], uppers[kept], rows[kept] = lower, uppers[entry], rows[entry]
        kept += unsigned(lower <= limit)
    state.size = kept


@subroutine
def refine(
    metric: Metric, rows: Array, unit: float, queries: Array, query: int, pools: Pools, best: Best
) -> None:
    """Empty the pool into the query's heap, measuring each row that is still within reach."""
    state = pools.states[query]
    lowers, uppers, held = pools.lowers[query], pools.uppers[query], pools.rows[query]
    # The surest rows go first: their distances rule out many of the others.
    n_sure = 0
    for entry in range(state.size):
        lower, row = lowers[entry], held[entry]
        swap = n_sure if uppers[entry] <= state.reach else entry
        lowers[entry], held[entry] = lowers[swap], held[swap]
        lowers[swap], held[swap] = lower, row
        n_sure += uppers[entry] <= state.reach
    n_columns = min(rows.shape[1], _PREFETCH_BYTES // rows.itemsize)
    for entry in range(-_PREFETCH_ROWS, state.size):
        ahead = entry + _PREFETCH_ROWS
        if ahead < state.size and lowers[ahead] <= state.reach:
            for column in range(0, n_columns, 64 // rows.itemsize):
                prefetch(rows, (held[ahead], column))
        if entry >= 0 and lowers[entry] <= state.reach:
            offer(best, query, distance(metric, queries[query], rows[held[entry]]), held[entry])
            state.reach = min(state.reach, measured_reach(metric, unit, best, query))
            state.n_refined += 1
    state.size = 0
