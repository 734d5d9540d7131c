"""The filtered scan of one block of queries, on one thread."""

import math
from typing import NamedTuple

import numpy as np

from knn_numba.distances.metric import Metric
from knn_numba.runtime.arrays import Array, aligned_zeros
from knn_numba.runtime.instructions import lowest_bit
from knn_numba.runtime.jit import helper, kernel, signed, unsigned
from knn_numba.search.brute import pack
from knn_numba.search.brute.codes import TILE_QUERIES, aim, bracket, fixed_terms
from knn_numba.search.brute.pack import ERROR, NORM, WILD, Layout, round_row
from knn_numba.search.brute.pool import Pools, empty_pools, measured_reach, refine, review
from knn_numba.search.brute.tile import GAIN, LIMIT, PULL, Hits, Probes, tile
from knn_numba.search.index import MARGIN
from knn_numba.search.topk import Best

_LARGEST_RADIUS = WILD / 32


class Work(NamedTuple):
    probes: Probes
    hits: Hits
    pools: Pools


@helper
def _aim(layout: Layout, work: Work, query: int) -> None:
    """Set the tile's test for this query from its reach."""
    state, terms = work.pools.states[query], work.probes.terms[query]
    radius = state.reach + state.error
    if state.given_up:
        terms[LIMIT] = math.nan
    elif radius < _LARGEST_RADIUS:
        terms[PULL], terms[LIMIT] = aim(layout.codec, radius, state.norm)
    else:
        terms[PULL], terms[LIMIT] = 0.0, math.inf


@kernel
def _begin(
    metric: Metric, layout: Layout, queries: Array, best: Best, work: Work, scratch: pack.Scratch
) -> None:
    """Round the queries and open their pools."""
    depth = layout.panels.shape[1]
    for query in range(len(queries)):
        scale, norm, error, start = round_row(metric, layout, queries[query], True, scratch)
        for word in range(depth):
            work.probes.words[query, word] = scratch.words[word]
        work.probes.words[query, depth] = start
        work.probes.terms[query, GAIN] = fixed_terms(layout.codec, scale, norm, error)[1]
        state = work.pools.states[query]
        state.norm, state.error, state.given_up = norm, error, error == WILD
        state.reach = measured_reach(metric, layout.grid.unit, best, query)
        state.next_review = best.k
        _aim(layout, work, query)


@helper
def _admit(layout: Layout, panel: int, work: Work, hit: int) -> int:
    """Put the rows of one hit in its query's pool, and return that query."""
    hits, pools, terms = work.hits, work.pools, layout.terms[unsigned(panel)]
    query, mask = hits.queries[hit], hits.masks[hit]
    own = unsigned(query)
    state, gain = pools.states[own], np.float64(work.probes.terms[own, GAIN])
    while mask:
        lane = unsigned(lowest_bit(mask))
        mask &= mask - 1
        product, norms = hits.products[hit, lane] * gain, state.norm + terms[NORM, lane]
        lower, upper = bracket(layout.codec, product, norms)
        error, entry = (state.error + terms[ERROR, lane]) * MARGIN, unsigned(state.size)
        pools.lowers[own, entry], pools.uppers[own, entry] = lower - error, upper + error
        pools.rows[own, entry] = panel * terms.shape[1] + signed(lane)
        state.size += 1
        state.n_passed += 1
    return query  # type: ignore[no-any-return]


@kernel
def _scan(
    metric: Metric,
    rows: Array,
    layout: Layout,
    panels: Array,
    queries: Array,
    best: Best,
    work: Work,
    budget: int,
) -> None:
    pools, unit, k = work.pools, layout.grid.unit, best.k
    # Room is always left for one more panel, and for the vector that `review` writes.
    capacity = pools.rows.shape[1] - 2 * layout.panels.shape[2] - 16
    n_given_up = 0
    for panel in panels:
        n_hits = 0
        for first in range(0, len(queries), TILE_QUERIES):
            n_hits = tile(layout, panel, work.probes, first, work.hits, n_hits)
        for hit in range(n_hits):
            query = _admit(layout, panel, work, hit)
            state = pools.states[query]
            if state.size < state.next_review:
                continue
            review(pools, query, k)
            if state.n_passed > budget:
                state.given_up = True
                n_given_up += 1
            elif 4 * state.size > 3 * capacity:
                refine(metric, rows, unit, queries, query, pools, best)
            state.next_review = min(capacity, state.size + max(12, k // 2))
            _aim(layout, work, query)
        if n_given_up == len(queries):
            return
    for query in range(len(queries)):
        if not pools.states[query].given_up:
            review(pools, query, k)
            refine(metric, rows, unit, queries, query, pools, best)


def scan(
    metric: Metric,
    rows: Array,
    layout: Layout,
    panels: Array,
    queries: Array,
    best: Best,
    budget: int,
) -> Array:
    """Search the listed panels and return each query's final state.

    A query is ``given_up``, with its heap incomplete, once more than ``budget`` rows have passed.
    """
    _, depth, n_lanes = layout.panels.shape
    n_padded, k = len(queries) + -len(queries) % TILE_QUERIES, best.k
    work = Work(
        Probes(
            np.zeros((n_padded, depth + 1), layout.codec.word),
            np.full((n_padded, 3), np.nan, np.float32),
        ),
        Hits(
            np.empty(n_padded, np.int64),
            np.empty(n_padded, np.int64),
            aligned_zeros((n_padded, n_lanes), np.float32),
        ),
        empty_pools(len(queries), k),
    )
    _begin(metric, layout, queries, best, work, pack.scratch_for(layout))
    _scan(metric, rows, layout, panels, queries, best, work, budget)
    return work.pools.states
