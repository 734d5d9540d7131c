"""The filtered scan of one block of queries, on one thread."""

import math
from typing import NamedTuple

import numpy as np

from knn_numba.distances.metric import Metric
from knn_numba.runtime.arrays import CACHE_LINE, Array, aligned_zeros
from knn_numba.runtime.instructions import count_bits, lowest_bit, prefetch
from knn_numba.runtime.jit import helper, kernel, signed, unsigned
from knn_numba.search.brute import pack
from knn_numba.search.brute.codes import PANEL_BYTES, TILE_QUERIES, aim, bracket, fixed_terms
from knn_numba.search.brute.pack import ERROR, NORM, SCALE, WILD, Layout, round_row, row_at
from knn_numba.search.brute.pool import (
    EXACT,
    GIVEN_UP,
    MISSED,
    Pools,
    empty_pools,
    measured_reach,
    refine,
    review,
)
from knn_numba.search.brute.tile import GAIN, LIMIT, PULL, Probes, tile
from knn_numba.search.index import MARGIN
from knn_numba.search.topk import Best

_LARGEST_RADIUS = WILD / 32


class Plan(NamedTuple):
    """How to run a scan."""

    panels: Array  # In the order of visit.
    budget: int  # A query is given up once more rows than this have passed.
    bold: bool  # Whether to risk guesses that now and then miss.


class Work(NamedTuple):
    probes: Probes
    pools: Pools


@helper
def _aim(layout: Layout, work: Work, query: int) -> None:
    """Set the tile's test for this query from its reach."""
    state, terms = work.pools.states[query], work.probes.terms[divmod(query, TILE_QUERIES)]
    radius = state.reach + state.error
    if state.outcome == GIVEN_UP:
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
        group, member = divmod(query, TILE_QUERIES)
        for word in range(depth):
            work.probes.words[group, word, member] = scratch.words[word]
        work.probes.words[group, depth, member] = start
        work.probes.terms[group, member, GAIN] = fixed_terms(layout.codec, scale, norm, error)[1]
        state = work.pools.states[query]
        state.norm, state.error, state.guess = norm, error, math.inf
        state.outcome = GIVEN_UP if error == WILD else EXACT
        state.reach = measured_reach(metric, layout.grid.unit, best, query)
        _aim(layout, work, query)


@helper
def _admit(layout: Layout, panel: int, work: Work, group: int, member: int, bold: bool) -> None:
    """Add the rows that passed the last tile to a query's pool."""
    probes, pools, terms = work.probes, work.pools, layout.terms[unsigned(panel)]
    own, mask, totals = (
        unsigned(group * TILE_QUERIES + member),
        probes.masks[member],
        probes.totals[member],
    )
    state, gain = pools.states[own], np.float64(probes.terms[group, member, GAIN])
    size, likely = unsigned(state.size), layout.codec.likely if bold else 1.0
    state.n_passed += count_bits(mask)
    while mask:
        lane = unsigned(lowest_bit(mask))
        mask &= mask - 1
        product = totals[lane] * gain * terms[SCALE, lane]
        lower, upper = bracket(layout.codec, product, state.norm + terms[NORM, lane])
        error = (state.error + terms[ERROR, lane]) * MARGIN
        pools.lowers[own, size] = lower - error
        pools.estimates[own, size] = upper + likely * error
        pools.rows[own, size] = row_at(layout, panel, signed(lane))
        size += unsigned(1)
    state.size = size


@helper
def _rank_to_guess(k: int, share_seen: float) -> int:
    """Return more of the k neighbours than a random share of the rows is likely to hold."""
    expected = k * share_seen
    return min(k, int(expected + 2.5 * math.sqrt(expected * (1.0 - share_seen)) + 2.5))


@helper
def _prefetch_piece(layout: Layout, panel: int, piece: int) -> None:
    """Ask for one word of a panel and one row of its terms. Groups ask in turn."""
    for offset in range(0, PANEL_BYTES, CACHE_LINE):
        if piece < layout.panels.shape[1]:
            prefetch(layout.panels, (panel, piece, offset // layout.panels.itemsize))
        if piece < layout.terms.shape[1]:
            prefetch(layout.terms, (panel, piece, offset // layout.terms.itemsize))


@kernel
def _scan(
    metric: Metric, rows: Array, layout: Layout, plan: Plan, queries: Array, best: Best, work: Work
) -> None:
    pools, unit, n_given_up = work.pools, layout.grid.unit, 0
    for step in range(len(plan.panels)):
        panel, upcoming = plan.panels[step], plan.panels[min(step + 1, len(plan.panels) - 1)]
        for group in range(len(work.probes.words)):
            _prefetch_piece(layout, upcoming, group)
            members = tile(layout, panel, work.probes, group)
            while members:
                member = lowest_bit(members)
                members &= members - 1
                _admit(layout, panel, work, group, member, plan.bold)
                query = group * TILE_QUERIES + member
                state = pools.states[query]
                if state.size < state.next_review:
                    continue
                rank = (
                    _rank_to_guess(best.k, (step + 1) / len(plan.panels)) if plan.bold else best.k
                )
                review(pools, query, rank)
                if state.n_passed > plan.budget:
                    state.outcome = GIVEN_UP
                    n_given_up += 1
                elif 4 * state.size > 3 * pools.capacity:
                    refine(metric, rows, unit, queries, query, pools, best)
                state.next_review = min(pools.capacity, state.size + max(8, rank // 2))
                _aim(layout, work, query)
        if n_given_up == len(queries):
            return
    for query in range(len(queries)):
        state = pools.states[query]
        if state.outcome != GIVEN_UP:
            review(pools, query, best.k)
            refine(metric, rows, unit, queries, query, pools, best)
            if measured_reach(metric, unit, best, query) > state.guess:
                state.outcome = MISSED


def scan(
    metric: Metric, rows: Array, layout: Layout, plan: Plan, queries: Array, best: Best
) -> Array:
    """Search the planned panels and return each query's state, of which ``outcome`` is one field.

    A shortlist is complete only if the outcome is EXACT.
    """
    _, depth, n_lanes = layout.panels.shape
    n_groups = -(-len(queries) // TILE_QUERIES)
    probes = Probes(
        np.zeros((n_groups, depth + 1, TILE_QUERIES), layout.codec.word),
        np.full((n_groups, TILE_QUERIES, 3), np.nan, np.float32),
        aligned_zeros((TILE_QUERIES, n_lanes), layout.codec.word),
        np.empty(TILE_QUERIES, np.int64),
    )
    work = Work(probes, empty_pools(len(queries), best.k))
    _begin(metric, layout, queries, best, work, pack.scratch_for(layout))
    _scan(metric, rows, layout, plan, queries, best, work)
    return work.pools.states
