"""The register tile: six queries against one panel, with no table of distances ever stored.

The six queries are a *group*, and each is a *member* of it. A pair is tested against its query's
limit. In a self-join it is tested against its row's limit too, by the same test with the two sides
exchanged. ``row_limits`` then holds the slope and threshold of each row, and is otherwise None.
"""

from typing import Any, NamedTuple

import numpy as np

from knn_numba.runtime.arrays import CACHE_LINE, Array
from knn_numba.runtime.cpu import ISA
from knn_numba.runtime.instructions import add_paired_products, forget_loads, prefetch, unpair
from knn_numba.runtime.jit import helper, implement, signed, unsigned
from knn_numba.runtime.vector import (
    Vector,
    any_at_most,
    bits,
    cast,
    fill,
    load,
    multiply_add,
    store,
    zeros,
)
from knn_numba.search.brute.codes import (
    PANEL_BYTES,
    SHORT_LANES,
    TILE_QUERIES,
    Codec,
    Int8,
    Rounded,
    accumulate,
    close_run,
    fixed_terms,
    lanes,
    limit_terms,
    open_run,
    run_words,
)
from knn_numba.search.brute.pack import BASE, ERROR, NORM, SCALE, RowCodes

# The columns of `QueryCodes.terms`. The first two are also the rows of ``row_limits``.
SLOPE, THRESHOLD, WEIGHT, OWN_BASE, OWN_ERROR, OWN_NORM = range(N_TERMS := 6)

assert TILE_QUERIES == 6, "`group_totals` names one total for each query"
_HALF_LANES = SHORT_LANES // 2
_PREFETCHES = max(1, PANEL_BYTES // CACHE_LINE // 2)  # For each run of words in a tile.


class QueryCodes(NamedTuple):
    """Queries as the tile reads them, in groups of six."""

    words: Array  # [group, word, member]. The last word is a total's initial value.
    terms: Array  # [query, term], float32. The last group is padded with NaNs, which pass no row.


class Ahead(NamedTuple):
    """The codes that the next turn reads, which the tiles of this turn prefetch as they go.

    The processor would drop most of a burst of prefetches, so they are spread evenly.
    """

    words: Array  # It has two dimensions, but is walked as if it had one.
    share: int  # The words that each tile prefetches.
    step: int


def empty_query_codes(packed: RowCodes, n_queries: int) -> QueryCodes:
    n_groups = -(-n_queries // TILE_QUERIES)
    words: Array = np.zeros((n_groups, packed.panels.shape[1] + 1, TILE_QUERIES), packed.codec.word)
    terms = np.empty((n_groups * TILE_QUERIES, N_TERMS), np.float32)
    terms[n_queries:] = np.nan
    return QueryCodes(words, terms)


@helper
def store_query(codec: Codec, coded: QueryCodes, query: int, code: Array, rounded: Rounded) -> None:
    (group, member), depth = divmod(query, TILE_QUERIES), coded.words.shape[1] - 1
    (scale, norm, error, start), own = rounded, coded.terms[query]
    for word in range(depth):
        coded.words[group, word, member] = code[word]
    coded.words[group, depth, member] = start
    own[OWN_BASE], own[WEIGHT] = fixed_terms(codec, scale, norm, error)
    own[OWN_ERROR], own[OWN_NORM] = error, norm


@helper
def set_limit(codec: Codec, coded: QueryCodes, query: int, limit: float) -> None:
    """Have the tile pass every row whose point may lie within ``limit`` of this query."""
    own = coded.terms[unsigned(query)]
    own[SLOPE], own[THRESHOLD] = limit_terms(codec, limit, own[OWN_NORM], own[OWN_ERROR])


@helper
def set_lane_limit(
    packed: RowCodes, panel: int, lane: int, limit: float, row_limits: Array
) -> None:
    """Have the tile pass every query whose point may lie within ``limit`` of this row."""
    error, norm = packed.terms[panel, ERROR, lane], packed.terms[panel, NORM, lane]
    terms = limit_terms(packed.codec, limit, norm, error)
    row_limits[SLOPE, lane], row_limits[THRESHOLD, lane] = terms


@helper
def ahead_of(words: Array, n_tiles: int, depth: int) -> Ahead:
    """Share the prefetching of ``words`` among tiles that each run over ``depth`` words."""
    share = -(-words.size // n_tiles)
    return Ahead(words, share, -(-share // (depth * _PREFETCHES)))


@helper
def _prefetch_ahead(ahead: Ahead, tile: int, word: int) -> None:
    for each in range(_PREFETCHES):
        place = tile * ahead.share + (signed(word) * _PREFETCHES + each) * ahead.step
        prefetch(ahead.words, (0, place))


def group_totals(codec: Codec, rows: Array, q: Array, ahead: Ahead, tile: int) -> Any:
    """Return a vector of totals for each member, given a panel's words and a group's.

    ``tile`` counts the tiles of this turn, from 0.
    """
    like, end = lanes(codec), unsigned(len(rows))
    t0, t1, t2 = fill(like, q[end, 0]), fill(like, q[end, 1]), fill(like, q[end, 2])
    t3, t4, t5 = fill(like, q[end, 3]), fill(like, q[end, 4]), fill(like, q[end, 5])
    for first in range(unsigned(0), end, unsigned(run_words(codec))):
        s0, s1, s2 = open_run(codec, t0), open_run(codec, t1), open_run(codec, t2)
        s3, s4, s5 = open_run(codec, t3), open_run(codec, t4), open_run(codec, t5)
        _prefetch_ahead(ahead, tile, first)
        for offset in range(run_words(codec)):
            x, own = load(rows, (first + unsigned(offset), 0), like), q[first + unsigned(offset)]
            s0, s1 = accumulate(codec, s0, x, own[0]), accumulate(codec, s1, x, own[1])
            s2, s3 = accumulate(codec, s2, x, own[2]), accumulate(codec, s3, x, own[3])
            s4, s5 = accumulate(codec, s4, x, own[4]), accumulate(codec, s5, x, own[5])
        t0, t1, t2 = close_run(codec, t0, s0), close_run(codec, t1, s1), close_run(codec, t2, s2)
        t3, t4, t5 = close_run(codec, t3, s3), close_run(codec, t4, s4), close_run(codec, t5, s5)
    return t0, t1, t2, t3, t4, t5


def _totals_in_pairs(codec: Codec, rows: Array, q: Array, ahead: Ahead, tile: int) -> Any:
    """As `group_totals`, where one instruction multiplies two members by two rows."""
    half, pair = zeros(np.int64, _HALF_LANES), zeros(np.int64, 2)
    low0 = low2 = low4 = high0 = high2 = high4 = zeros(np.int32, SHORT_LANES)
    for word in range(unsigned(len(rows))):
        _prefetch_ahead(ahead, tile, word)
        q0, q2, q4 = load(q, (word, 0), pair), load(q, (word, 2), pair), load(q, (word, 4), pair)
        # The totals leave too few registers for a whole panel's words, so half is loaded at a time.
        x = load(rows, (word, 0), half)
        low0 = add_paired_products(low0, x, q0)
        low2 = add_paired_products(low2, x, q2)
        low4 = add_paired_products(low4, x, q4)
        x = load(rows, (word, _HALF_LANES), half)
        high0 = add_paired_products(high0, x, q0)
        high2 = add_paired_products(high2, x, q2)
        high4 = add_paired_products(high4, x, q4)
    return unpair(low0, high0) + unpair(low2, high2) + unpair(low4, high4)


def _takes_pairs(codec_type: Any) -> bool:
    return bool(ISA.byte_matrix) and issubclass(codec_type.instance_class, Int8)


implement(group_totals, lambda *types: _totals_in_pairs if _takes_pairs(types[0]) else group_totals)


@helper
def _exchanged_scores(products: Vector, own: Array, row_limits: Array, first: int) -> Vector:
    """Score the test with the sides exchanged. A pair passes at or below ``-own[OWN_BASE]``."""
    slopes = load(row_limits, (SLOPE, first), products)
    thresholds = load(row_limits, (THRESHOLD, first), products)
    rest = multiply_add(slopes, own[OWN_ERROR], -1.0 * thresholds)
    return multiply_add(products, own[WEIGHT], rest)


@helper
def _test(
    totals: Vector, terms: Array, first: int, own: Array, row_limits: Array | None
) -> tuple[int, int]:
    """Test the lanes from ``first`` on against the query's limit, and against their rows' limits.

    Return a bit for each lane that passes each test. ``own`` is the query's terms.
    """
    floats = cast(totals, np.float32)
    base, error = load(terms, (BASE, first), floats), load(terms, (ERROR, first), floats)
    products = floats * load(terms, (SCALE, first), floats)
    scores = multiply_add(products, own[WEIGHT], multiply_add(error, own[SLOPE], base))
    exchanged = 0
    if row_limits is not None:
        exchanged = bits(_exchanged_scores(products, own, row_limits, first) <= -own[OWN_BASE])
    return bits(scores <= own[THRESHOLD]), exchanged


@helper
def _screen(totals: Vector, panel: Any, group: Any, row_limits: Array | None, member: int) -> int:
    """Make a cheaper form of `_test`, which charges every row the panel's largest error.

    If any row passes, store the totals and return the member's bit. Otherwise return 0.
    """
    forget_loads()  # The totals leave no registers for the panel's terms.
    (terms, largest_error, out), floats = panel, cast(totals, np.float32)
    own = group[0][unsigned(group[1] + member)]
    products = floats * load(terms, (SCALE, 0), floats)
    scores = multiply_add(products, own[WEIGHT], load(terms, (BASE, 0), floats))
    passes = any_at_most(scores, own[THRESHOLD] - largest_error * own[SLOPE])
    if row_limits is not None:
        scores = _exchanged_scores(products, own, row_limits, 0)
        passes |= any_at_most(scores, -own[OWN_BASE])
    if not passes:
        return 0
    store(out, (member, 0), totals)
    return 1 << member


@helper
def screen_totals(
    packed: RowCodes,
    panel: int,
    totals: tuple[Vector, ...],
    coded: QueryCodes,
    group: int,
    row_limits: Array | None,
    out: Array,
) -> int:
    """Return a bit for each member that may pass a row, and leave its totals in ``out[member]``."""
    t0, t1, t2, t3, t4, t5 = totals
    at = packed.terms[unsigned(panel)], packed.largest_errors[unsigned(panel)], out
    own = coded.terms, group * TILE_QUERIES
    members = _screen(t0, at, own, row_limits, 0) | _screen(t1, at, own, row_limits, 1)
    members |= _screen(t2, at, own, row_limits, 2) | _screen(t3, at, own, row_limits, 3)
    return members | _screen(t4, at, own, row_limits, 4) | _screen(t5, at, own, row_limits, 5)


@helper
def _mask(totals: Vector, terms: Array, own: Array, row_limits: Array | None) -> int:
    forget_loads()
    passes = _test(totals, terms, 0, own, row_limits)
    return passes[0] | passes[1]


@helper
def mask_totals(
    packed: RowCodes,
    panel: int,
    totals: tuple[Vector, ...],
    coded: QueryCodes,
    group: int,
    row_limits: Array | None,
    masks: Array,
) -> None:
    """Write in ``masks[member]`` a bit for each row that passes, without branching on any test."""
    t0, t1, t2, t3, t4, t5 = totals
    terms, own = packed.terms[unsigned(panel)], coded.terms[unsigned(group * TILE_QUERIES) :]
    masks[0], masks[1] = _mask(t0, terms, own[0], row_limits), _mask(t1, terms, own[1], row_limits)
    masks[2], masks[3] = _mask(t2, terms, own[2], row_limits), _mask(t3, terms, own[3], row_limits)
    masks[4], masks[5] = _mask(t4, terms, own[4], row_limits), _mask(t5, terms, own[5], row_limits)


@helper
def passing_lanes(
    packed: RowCodes, panel: int, totals: Array, own: Array, row_limits: Array | None
) -> tuple[int, int]:
    """Apply `_test` to the ``totals`` that `screen_totals` left."""
    terms = packed.terms[unsigned(panel)]
    return _test(load(totals, 0, lanes(packed.codec)), terms, 0, own, row_limits)


@helper
def pair_passes(
    terms: Array, lane: int, total: int, own: Array, row_limits: Array | None
) -> tuple[int, int]:
    """Apply `_test` to one row, given its panel's terms and its total with a query."""
    return _test(fill(zeros(np.int32, 1), total), terms, lane, own, row_limits)
