"""The filtered scan: tiles over a range of panels, which add to the queries' candidates.

Only `code_queries` knows the metric, so the scan itself is compiled once for each codec.
"""

import math
from typing import NamedTuple

import numpy as np

from knn_numba.distances.metric import Metric
from knn_numba.runtime.arrays import Array
from knn_numba.runtime.instructions import align_stack, prefetch, transpose
from knn_numba.runtime.jit import copy, helper, kernel, signed, unsigned
from knn_numba.search.brute import codes
from knn_numba.search.brute.axes import pair_cost, tile_cost
from knn_numba.search.brute.candidates import LIST_LANES, Candidates, add, give_up, is_given_up
from knn_numba.search.brute.codes import LONG_LANES, OUTLIER, SHORT_LANES, TILE_QUERIES, Int8
from knn_numba.search.brute.grid import limit_for, move_row, query_scale, restate
from knn_numba.search.brute.pack import ERROR, NORM, SCALE, RowCodes, Scratch, code_point
from knn_numba.search.brute.pairs import (
    ProjectedWorkspace,
    Workspace,
    list_masked_pairs,
    mask_panel,
    tile_pairs,
    total_pairs,
)
from knn_numba.search.brute.projection import Points, ProjectedQueries
from knn_numba.search.brute.sweep import Sweep, review
from knn_numba.search.brute.tile import (
    N_TERMS,
    OWN_ERROR,
    OWN_NORM,
    WEIGHT,
    QueryCodes,
    set_lane_limit,
    set_limit,
    store_query,
)
from knn_numba.search.costs import STREAMED_QUERIES
from knn_numba.search.request import Eligible, is_eligible

_INT8_COLUMNS = Int8.columns_per_word
_NOT_LISTED = -1, -1
# When too many pairs pass on short codes, the projection *rests* for this many panels.
_RESTING_PANELS = 8


class _Run(NamedTuple):
    """The turns whose masks are made, and when to make more.

    Runs grow while the projection pays, since their masks are made with the limits at their start.
    """

    start: int
    stop: int
    next_start: int  # This lies beyond ``stop`` if the projection is to rest.
    next_length: int


@kernel
def code_queries(
    metric: Metric,
    packed: RowCodes,
    values: Array,
    first: int,
    coded: QueryCodes,
    radii: Array,
    states: Array,
    scratch: Scratch,
    for_projection: tuple[ProjectedQueries, Points] | None,
) -> None:
    """Encode the queries from ``first`` on, and give each list the limit of its query's radius."""
    grid = packed.grid
    for at in range(len(values)):
        error = move_row(metric, grid, values[at], query_scale(grid, values[at]), scratch.point)
        query, rounded = first + at, code_point(metric, packed, error, True, scratch)
        store_query(packed.codec, coded, query, scratch.words, rounded)
        if for_projection is not None:
            projected, points = for_projection
            copy(scratch.words, projected.codes[query])
            projected.starts[query] = rounded.start
            if error < OUTLIER:
                copy(scratch.point, points.values[at])
            terms = restate(grid, metric, packed.codec, scratch.point, 0.0, error)
            points.norms[at], points.errors[at] = terms
        for state in states[query :: len(radii)]:
            state.limit = limit_for(grid, metric, values[at], radii[query])
            state.estimate = math.inf
            if rounded.error == OUTLIER:
                give_up(state)


@helper
def _set_limits(
    packed: RowCodes,
    coded: QueryCodes,
    projected: ProjectedWorkspace | None,
    query: int,
    limit: float,
) -> None:
    set_limit(packed.codec, coded, query, limit)
    if projected is not None:
        set_limit(packed.codec, projected.queries.coded, query, limit)


@helper
def _set_lane_limits(packed: RowCodes, panel: int, states: Array, row_limits: Array | None) -> None:
    if row_limits is not None:
        for lane in range(row_limits.shape[1]):
            limit = states[panel * row_limits.shape[1] + lane].limit
            set_lane_limit(packed, panel, lane, limit, row_limits)


@helper
def _lane_count(packed: RowCodes) -> int:
    """Return the number of rows in a panel, in a form that the compiler sees as a constant."""
    return LONG_LANES if packed.panels.itemsize == 8 else SHORT_LANES


@helper
def _pair(packed: RowCodes, first: int, pair: int) -> tuple[int, int]:
    """Return a pair's query and lane. The divisor is a constant, so that dividing is a shift."""
    n_lanes = unsigned(_lane_count(packed))
    return first + signed(unsigned(pair) // n_lanes), signed(unsigned(pair) % n_lanes)


@helper
def _bounds(
    packed: RowCodes, panel: int, lane: int, own: Array, total: float, sweep: Sweep
) -> tuple[float, float]:
    """Return a lower bound on a pair's distance, and an estimate that is seldom too low."""
    terms, at = packed.terms[unsigned(panel)], unsigned(lane)
    product = total * np.float64(own[WEIGHT]) * terms[SCALE, at]
    query = np.float64(own[OWN_NORM]), np.float64(own[OWN_ERROR])
    row = np.float64(terms[NORM, at]), np.float64(terms[ERROR, at])
    share = packed.codec.likely_share if sweep.extra_ranks < sweep.k else 1.0
    return codes.bounds(packed.codec, product, query, row, share)


@helper
def _judge_projection(
    projected: ProjectedWorkspace, n_queries: int, count: int
) -> tuple[bool, bool]:
    """Weigh ``count`` pairs that have passed on short codes against a tile on the whole codes.

    Say whether totalling just those pairs is the cheaper, and whether it repays the short tile too.
    """
    width, depth = len(projected.panel), projected.queries.short.panels.shape[1]
    n_pairs = max(n_queries, STREAMED_QUERIES) * SHORT_LANES
    saving = n_pairs * tile_cost(_INT8_COLUMNS * width) - count * pair_cost(_INT8_COLUMNS * width)
    return saving > 0, saving >= n_pairs * tile_cost(_INT8_COLUMNS * depth)


@helper
def _entry(packed: RowCodes, panel: int, query: int, lane: int, side: int) -> tuple[int, int]:
    """Return the query that a pair concerns on one side, and the row that it is offered."""
    if side:
        return panel * _lane_count(packed) + lane, packed.rows[_pair(packed, 0, query)]
    return query, packed.rows[unsigned(panel), unsigned(lane)]


@helper
def _prefetch_admission(candidates: Candidates, eligible: Eligible, number: int, row: int) -> None:
    """Prefetch a row's keys and the end of a list, or all of it if it is about to be tightened."""
    prefetch(eligible.keys, (row, 0))
    prefetch(eligible.ranges, (number, 0, 0))
    state = candidates.states[unsigned(number)]
    start = state.size if state.size + 1 < state.next_tightening else 0
    for entry in range(start, state.size + 1 + (start == 0) * LIST_LANES, LIST_LANES):
        prefetch(candidates.estimates, (number, entry))
        prefetch(candidates.lowers, (number, entry))
        prefetch(candidates.rows, (number, entry))


@helper
def _admit(
    candidates: Candidates,
    number: int,
    eligible: Eligible,
    query: int,
    row: int,
    bounds: tuple[float, float],
) -> bool:
    """Add a row to a list if it may belong there, and say whether the list is due for `review`."""
    state = candidates.states[unsigned(number)]
    if not (bounds[0] <= state.limit and row >= 0 and is_eligible(eligible, query, row)):
        return False
    add(candidates, number, row, bounds[0], bounds[1])
    return state.size >= state.next_tightening or is_given_up(state)


@kernel
def scan(
    packed: RowCodes,
    coded: QueryCodes,
    candidates: Candidates,
    eligible: Eligible,
    sweep: Sweep,
    work: Workspace,
    projected: ProjectedWorkspace | None,
    row_limits: Array | None,
    short_row_limits: Array | None,
) -> int:
    """Take a sweep's remaining turns until a list is overfull, and return the next turn.

    ``row_limits`` is given only in a self-join. Query ``panel * n_lanes + lane`` is then the row in
    that lane, and a pair that passes is offered to the lists of both its rows.
    """
    align_stack()
    states, n_lanes = candidates.states, _lane_count(packed)
    # Once these are checked, the compiler gives the tile constant strides.
    assert packed.panels.shape[2] == packed.terms.shape[2] == packed.rows.shape[1] == n_lanes
    assert coded.words.shape[2] == TILE_QUERIES
    assert coded.terms.shape[1] == N_TERMS
    n_turns, first, n_active = sweep.n_panels * -(-sweep.n_queries // sweep.block_queries), -1, 0
    next_turn, overfull, stop, run = sweep.first_turn, False, 0, _Run(0, 0, 0, 1)
    while next_turn < n_turns and not overfull:
        turn, next_turn = next_turn, next_turn + 1
        block, position = divmod(turn, sweep.n_panels)
        panel = sweep.first_panel + position
        seen = sweep.seen + (position + 1) * sweep.seen_per_panel
        if first != sweep.first_query + block * sweep.block_queries:
            first, n_active = sweep.first_query + block * sweep.block_queries, 0
            stop = min(first + sweep.block_queries, sweep.first_query + sweep.n_queries)
            for query in range(first, stop):
                _set_limits(packed, coded, projected, query, states[sweep.first_list + query].limit)
                n_active += not is_given_up(states[sweep.first_list + query])
        groups = first // TILE_QUERIES, -(-stop // TILE_QUERIES)
        if row_limits is None and n_active == 0:
            continue
        _set_lane_limits(packed, panel, states, row_limits)

        counts = _NOT_LISTED
        if projected is None:
            words = packed.panels[unsigned(panel)]
            next_words = packed.panels[min(panel + 1, len(packed.panels) - 1)]
        else:
            short, masks, words = projected.queries.short, projected.masks, projected.panel
            if turn >= run.next_start:
                length = min(run.next_length, sweep.n_panels - position)
                longest = len(masks) if row_limits is None else 1
                run = _Run(turn, turn + length, turn + length, min(2 * length, longest))
                _set_lane_limits(short, panel, states, short_row_limits)
                for at in range(length):
                    mask_panel(panel + at, groups, short_row_limits, projected, masks[at])
            if turn < run.stop:
                count = list_masked_pairs(masks[turn - run.start], groups, projected)
                is_cheaper, repays = _judge_projection(projected, stop - first, count)
                if not repays:
                    run = _Run(run.start, run.stop, max(run.stop, turn + 1 + _RESTING_PANELS), 1)
                if is_cheaper:
                    counts = total_pairs(panel, coded, first, count, row_limits, work, projected)
            by_row = projected.queries.whole.by_row[panel * n_lanes :]
            next_words = by_row[n_lanes : 2 * n_lanes]
            if counts == _NOT_LISTED:
                transpose(by_row, words)
        if counts == _NOT_LISTED:
            counts = tile_pairs(packed, panel, words, next_words, coded, groups, row_limits, work)

        for side in range(1 if row_limits is None else 2):
            if row_limits is not None:  # A self-join has far too many lists for any cache.
                for pair in work.pairs[side, : counts[side]]:
                    query, lane = _pair(packed, first, pair)
                    number, row = _entry(packed, panel, query, lane, side)
                    _prefetch_admission(candidates, eligible, number, row)
            for at in range(counts[side]):
                query, lane = _pair(packed, first, work.pairs[side, at])
                own = coded.terms[unsigned(query)]
                bounds = _bounds(packed, panel, lane, own, work.pair_totals[side, at], sweep)
                query, row = _entry(packed, panel, query, lane, side)
                number = sweep.first_list + query
                if _admit(candidates, number, eligible, query, row, bounds):
                    overfull |= review(candidates, number, sweep, seen)
                    if not side:
                        _set_limits(packed, coded, projected, query, states[number].limit)
                        n_active -= is_given_up(states[number])
    return next_turn
