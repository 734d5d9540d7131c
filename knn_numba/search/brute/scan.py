"""The filtered scan: tiles over a range of panels, which add to the queries' candidates.

Only `code_queries` knows the metric, so the scan itself is compiled once for each codec.
"""

import math
from typing import NamedTuple

import numpy as np

from knn_numba.distances.metric import Metric
from knn_numba.runtime.arrays import CACHE_LINE, Array
from knn_numba.runtime.instructions import align_stack, lowest_bit, prefetch, without_lowest_bit
from knn_numba.runtime.jit import copy, helper, kernel, signed, unsigned
from knn_numba.search.brute import codes
from knn_numba.search.brute.axes import pair_cost, tile_cost
from knn_numba.search.brute.candidates import Candidates, add, give_up, is_given_up
from knn_numba.search.brute.codes import LONG_LANES, OUTLIER, SHORT_LANES, TILE_QUERIES, Int8
from knn_numba.search.brute.grid import limit_for, move_row, query_scale, restate
from knn_numba.search.brute.pack import ERROR, NORM, SCALE, RowCodes, Scratch, code_point
from knn_numba.search.brute.projection import (
    Points,
    ProjectedQueries,
    list_set_bits,
    unpack_panel,
    whole_total,
)
from knn_numba.search.brute.sweep import Sweep, review
from knn_numba.search.brute.tile import (
    N_TERMS,
    OWN_ERROR,
    OWN_NORM,
    WEIGHT,
    QueryCodes,
    masked_tile,
    pair_passes,
    passing_lanes,
    screened_tile,
    set_lane_limit,
    set_limit,
    store_query,
)
from knn_numba.search.request import Eligible, is_eligible

INT8_LANES, _INT8_COLUMNS = SHORT_LANES, Int8.columns_per_word
_MASK = np.dtype(f"u{max(1, INT8_LANES // 8)}").type
_NOT_LISTED = -1
# When too many pairs pass on short codes, the projection filter is skipped for this many panels.
_SKIPPED_PANELS = 8


class Workspace(NamedTuple):
    """One thread's scratch. A *pair* is numbered ``(query - the block's first) * lanes + lane``."""

    totals: Array  # [member, lane]
    pairs: Array
    pair_totals: Array


class ProjectedWorkspace(NamedTuple):
    queries: ProjectedQueries
    rows: Array  # [lane, word]: the whole codes of the current panel.
    masks: Array  # int64: a bit for each pair of the block that passed on short codes.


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
            copy(scratch.words, projected.whole[query])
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
def _prefetch_piece(packed: RowCodes, panel: int, piece: int) -> None:
    """Prefetch one word of a panel and one row of its terms.

    Each group of queries asks for the next piece, which spreads the loads over a turn.
    """
    for offset in range(0, INT8_LANES * _INT8_COLUMNS, CACHE_LINE):
        if piece < packed.panels.shape[1]:
            prefetch(packed.panels, (panel, piece, offset // packed.panels.itemsize))
        if piece < packed.terms.shape[1]:
            prefetch(packed.terms, (panel, piece, offset // packed.terms.itemsize))


@helper
def _dense_pairs(
    packed: RowCodes,
    panel: int,
    coded: QueryCodes,
    groups: tuple[int, int],
    row_limits: Array | None,
    work: Workspace,
) -> int:
    """List the pairs of a panel and some groups that pass, with their totals, and count them."""
    count, n_lanes = 0, packed.rows.shape[1]
    for group in range(*groups):
        _prefetch_piece(packed, panel + 1, group - groups[0])
        members = screened_tile(packed, panel, coded, group, row_limits, work.totals)
        while members:
            member = lowest_bit(members)
            members = without_lowest_bit(members)
            totals = work.totals[unsigned(member)]
            own = coded.terms[unsigned(group * TILE_QUERIES + member)]
            mask = passing_lanes(packed, panel, totals, own, row_limits)
            while mask:
                lane = lowest_bit(mask)
                mask = without_lowest_bit(mask)
                query = (group - groups[0]) * TILE_QUERIES + member
                work.pairs[unsigned(count)] = query * n_lanes + lane
                work.pair_totals[unsigned(count)] = totals[unsigned(lane)]
                count += 1
    return count


@helper
def _short_pairs(
    packed: RowCodes,
    panel: int,
    groups: tuple[int, int],
    row_limits: Array | None,
    work: Workspace,
    projected: ProjectedWorkspace,
) -> int:
    """List the pairs that pass on short codes, and count them."""
    (short, coded, _, _), n_groups = projected.queries, groups[1] - groups[0]
    words = projected.masks[: -(-n_groups * TILE_QUERIES * INT8_LANES // 64)]
    words[-1], masks = 0, words.view(_MASK)
    for group in range(n_groups):
        if group < packed.panels.shape[1]:
            _prefetch_piece(short, panel + 1, group)
            _prefetch_piece(packed, panel, group)
            _prefetch_piece(packed, panel, group + n_groups)
        own_masks = masks[unsigned(group * TILE_QUERIES) :]
        masked_tile(short, panel, coded, groups[0] + group, row_limits, own_masks)
    return list_set_bits(words, work.pairs)


@helper
def _total_pairs(
    packed: RowCodes,
    panel: int,
    coded: QueryCodes,
    first: int,
    count: int,
    row_limits: Array | None,
    work: Workspace,
    projected: ProjectedWorkspace,
) -> int:
    """Test the listed pairs on their whole codes. Keep those that pass, and count them."""
    unpack_panel(packed, panel, projected.rows)
    terms, (_, _, whole, starts) = packed.terms[unsigned(panel)], projected.queries
    pairs, totals, n_lanes, n_kept = work.pairs, work.pair_totals, unsigned(INT8_LANES), 0
    # All the totals are computed before any is tested, so that no mispredicted branch stalls them.
    for at in range(unsigned(count)):
        query = unsigned(first) + unsigned(pairs[at]) // n_lanes
        lane = unsigned(pairs[at]) % n_lanes
        totals[at] = starts[query] + whole_total(projected.rows[lane], whole[query])
    for at in range(unsigned(count)):
        query = unsigned(first) + unsigned(pairs[at]) // n_lanes
        lane = unsigned(pairs[at]) % n_lanes
        if pair_passes(terms, lane, totals[at], coded.terms[query], row_limits):
            pairs[unsigned(n_kept)], totals[unsigned(n_kept)] = pairs[at], totals[at]
            n_kept += 1
    return n_kept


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
    turn, overfull, n_to_skip, stop = sweep.first_turn, False, 0, 0
    while turn < n_turns and not overfull:
        block, position = divmod(turn, sweep.n_panels)
        panel = sweep.first_panel + position
        seen = sweep.seen + (position + 1) * sweep.seen_per_panel
        turn += 1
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

        count = _NOT_LISTED
        if projected is not None:
            short, n_to_skip = projected.queries.short, n_to_skip - 1
            if n_to_skip < 0:
                _set_lane_limits(short, panel, states, short_row_limits)
                n_short = _short_pairs(packed, panel, groups, short_row_limits, work, projected)
                width, n_pairs = _INT8_COLUMNS * packed.panels.shape[1], (stop - first) * n_lanes
                # ``spare`` is the work saved by totalling only the listed pairs, instead of the
                # whole tile. If that does not repay the short codes, the next panels skip them.
                spare = n_pairs * tile_cost(width) - n_short * pair_cost(width)
                if spare < n_pairs * tile_cost(_INT8_COLUMNS * short.panels.shape[1]):
                    n_to_skip = _SKIPPED_PANELS
                if spare > 0:
                    count = _total_pairs(
                        packed, panel, coded, first, n_short, row_limits, work, projected
                    )
        if count == _NOT_LISTED:
            count = _dense_pairs(packed, panel, coded, groups, row_limits, work)

        for at in range(count):
            query, lane = _pair(packed, first, work.pairs[at])
            number, row = sweep.first_list + query, packed.rows[unsigned(panel), unsigned(lane)]
            own = coded.terms[unsigned(query)]
            bounds = _bounds(packed, panel, lane, own, work.pair_totals[at], sweep)
            if _admit(candidates, number, eligible, query, row, bounds):
                overfull |= review(candidates, number, sweep, seen)
                _set_limits(packed, coded, projected, query, states[number].limit)
                n_active -= is_given_up(states[number])
            if row_limits is not None:
                other, row = panel * n_lanes + lane, packed.rows[divmod(query, n_lanes)]
                if _admit(candidates, other, eligible, other, row, bounds):
                    overfull |= review(candidates, other, sweep, seen)
    return turn
