"""The filtered scan of one block of queries, on one thread."""

import math
from typing import NamedTuple

import numpy as np

from knn_numba.distances.metric import Metric
from knn_numba.runtime.arrays import CACHE_LINE, Array
from knn_numba.runtime.instructions import count_bits, lowest_bit, prefetch, without_lowest_bit
from knn_numba.runtime.jit import helper, kernel, signed, unsigned
from knn_numba.search.brute import pack
from knn_numba.search.brute.codes import PANEL_BYTES, TILE_QUERIES, bracket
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
from knn_numba.search.brute.sieve import (
    Sieve,
    Sifting,
    add_query,
    sift,
    start_sifting,
    unpack_panel,
)
from knn_numba.search.brute.tile import (
    GAIN,
    Probes,
    empty_probes,
    place_query,
    set_reach,
    tested,
    tile,
)
from knn_numba.search.index import MARGIN
from knn_numba.search.topk import Best


class Plan(NamedTuple):
    """How to run a scan."""

    panels: Array  # In the order of visit.
    budget: int  # A query is given up once more rows than this have passed.
    bold: bool  # Whether to risk guesses that now and then miss.
    n_windows: int = 1  # For the last `refine`.


class Work(NamedTuple):
    probes: Probes
    pools: Pools


@helper
def _aim(layout: Layout, work: Work, sifting: Sifting | None, query: int) -> None:
    """Set the tests for this query from its reach."""
    state = work.pools.states[query]
    reach = math.nan if state.outcome == GIVEN_UP else state.reach
    set_reach(layout, work.probes, query, reach)
    if sifting is not None:
        set_reach(sifting.sieve.short, sifting.probes, query, reach)


@kernel
def _begin(
    metric: Metric,
    layout: Layout,
    queries: Array,
    best: Best,
    work: Work,
    sifting: Sifting | None,
    scratch: pack.Scratch,
) -> None:
    """Round the queries and open their pools."""
    for query in range(len(queries)):
        rounded = round_row(metric, layout, queries[query], True, scratch)
        place_query(layout, work.probes, query, scratch.words, rounded)
        if sifting is not None:
            add_query(sifting, query, scratch.words, rounded)
        state = work.pools.states[query]
        state.outcome = GIVEN_UP if rounded.error == WILD else EXACT
        state.reach, state.guess = measured_reach(metric, layout.grid.unit, best, query), math.inf
        _aim(layout, work, sifting, query)


@helper
def _admit(
    layout: Layout, panel: int, mask: int, work: Work, group: int, member: int, bold: bool
) -> None:
    """Add the rows that passed the last tile to a query's pool."""
    probes, pools, terms = work.probes, work.pools, layout.terms[unsigned(panel)]
    own, totals = unsigned(group * TILE_QUERIES + member), probes.totals[member]
    state, gain = pools.states[own], np.float64(probes.terms[group, member, GAIN])
    size, likely = unsigned(state.size), layout.codec.likely if bold else 1.0
    state.n_passed += count_bits(mask)
    while mask:
        lane = unsigned(lowest_bit(mask))
        mask = without_lowest_bit(mask)
        product = totals[lane] * gain * terms[SCALE, lane]
        lower, upper = bracket(layout.codec, product, probes.norms[own] + terms[NORM, lane])
        error = (probes.errors[own] + terms[ERROR, lane]) * MARGIN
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
    metric: Metric,
    rows: Array,
    layout: Layout,
    plan: Plan,
    queries: Array,
    best: Best,
    work: Work,
    sifting: Sifting | None,
) -> None:
    n_groups = len(work.probes.words)
    pools, unit, n_given_up = work.pools, layout.grid.unit, 0
    for step in range(len(plan.panels)):
        panel, upcoming = plan.panels[step], plan.panels[min(step + 1, len(plan.panels) - 1)]
        if sifting is not None:
            unpack_panel(layout, panel, sifting)
        for group in range(n_groups):
            if sifting is None:
                _prefetch_piece(layout, upcoming, group)
                members = tile(layout, panel, work.probes, group)
            else:
                _prefetch_piece(sifting.sieve.short, upcoming, group)
                for piece in range(group, layout.panels.shape[1], n_groups):
                    _prefetch_piece(layout, upcoming, piece)
                members = sift(layout, panel, work.probes, group, sifting)
            while members:
                member = lowest_bit(members)
                members = without_lowest_bit(members)
                mask = tested(layout, panel, work.probes, group, member)
                if sifting is not None:
                    mask &= sifting.masks[member]
                _admit(layout, panel, mask, work, group, member, plan.bold)
                query = group * TILE_QUERIES + member
                state = pools.states[query]
                if state.size < state.next_review:
                    continue
                rank = (
                    _rank_to_guess(best.k, (step + 1) / len(plan.panels)) if plan.bold else best.k
                )
                review(pools, query, rank)
                if state.n_passed > plan.budget:
                    state.outcome, state.size = GIVEN_UP, 0
                    n_given_up += 1
                elif 4 * state.size > 3 * pools.capacity:
                    refine(metric, rows, unit, queries, (query, query + 1), 1, pools, best)
                state.next_review = min(pools.capacity, state.size + max(8, rank // 2))
                _aim(layout, work, sifting, query)
        if n_given_up == len(queries):
            return
    for query in range(len(queries)):
        review(pools, query, best.k)
    refine(metric, rows, unit, queries, (0, len(queries)), plan.n_windows, pools, best)
    for query in range(len(queries)):
        state = pools.states[query]
        if state.outcome != GIVEN_UP and measured_reach(metric, unit, best, query) > state.guess:
            state.outcome = MISSED


def scan(
    metric: Metric,
    rows: Array,
    layout: Layout,
    plan: Plan,
    queries: Array,
    best: Best,
    sieve: Sieve | None = None,
) -> Array:
    """Search the planned panels and return each query's state, of which ``outcome`` is one field.

    A shortlist is complete only if the outcome is EXACT.
    """
    work = Work(empty_probes(layout, len(queries)), empty_pools(len(queries), best.k))
    sifting = None if sieve is None else start_sifting(sieve, layout, len(queries))
    _begin(metric, layout, queries, best, work, sifting, pack.scratch_for(layout))
    _scan(metric, rows, layout, plan, queries, best, work, sifting)
    return work.pools.states
