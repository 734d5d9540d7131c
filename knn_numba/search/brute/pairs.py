"""Which pairs of one panel and one block of queries pass the filter, and with what totals.

A *pair* is numbered ``(query - the block's first) * lanes + lane``. It passes on *side* 0 if it may
be within its query's limit and, in a self-join, on side 1 if it may be within its row's.

The tile can run on the whole codes. Under a projection it runs on the short codes instead, and the
pairs that pass there are then totalled one by one on their whole codes.
"""

from typing import NamedTuple

import numpy as np

from knn_numba.runtime.arrays import CACHE_LINE, Array, aligned_zeros
from knn_numba.runtime.instructions import (
    PRODUCT_WORD,
    add_vector_byte_products,
    forget_loads,
    lowest_bit,
    prefetch,
    without_lowest_bit,
)
from knn_numba.runtime.jit import helper, implement, signed, subroutine, unsigned
from knn_numba.runtime.shuffles import deal, join
from knn_numba.runtime.vector import Vector, fill, load, store, zeros
from knn_numba.search.brute.codes import SHORT_LANES, TILE_QUERIES
from knn_numba.search.brute.pack import NORM, RowCodes
from knn_numba.search.brute.projection import LINE_WORDS, ProjectedQueries
from knn_numba.search.brute.tile import (
    QueryCodes,
    ahead_of,
    group_totals,
    mask_totals,
    pair_passes,
    passing_lanes,
    screen_totals,
)

_MASK = np.dtype(f"u{max(1, SHORT_LANES // 8)}").type
# A small block's masks are made for a *run* of several panels, so that the whole codes of the rows
# that pass can arrive from memory meanwhile. A run has about this many queries' masks in all.
_RUN_QUERIES, _LONGEST_RUN = 192, 16


class Workspace(NamedTuple):
    """One thread's scratch."""

    totals: Array  # [member, lane]
    pairs: Array  # [side, entry]: the pairs that pass on their whole codes.
    pair_totals: Array


class ProjectedWorkspace(NamedTuple):
    """One thread's further scratch under a projection."""

    queries: ProjectedQueries
    panel: Array  # [word, lane]: one panel of whole codes, for when the projection rests.
    masks: Array  # [panel of the run, word], int64: a bit for each pair that passes on short codes.
    pairs: Array  # The pairs that pass on short codes.
    pair_totals: Array


def workspace(packed: RowCodes, n_queries: int) -> Workspace:
    """Allocate scratch for a block of this many queries."""
    n_lanes, total = packed.rows.shape[1], packed.codec.total
    shape = 2, n_queries * n_lanes + 1
    totals: Array = np.empty((TILE_QUERIES, n_lanes), total)
    return Workspace(totals, np.empty(shape, np.int32), np.empty(shape, total))


def projected_workspace(queries: ProjectedQueries, n_queries: int) -> ProjectedWorkspace:
    """Allocate the further scratch for a block of this many queries."""
    n_pairs, run = n_queries * SHORT_LANES, min(max(1, _RUN_QUERIES // n_queries), _LONGEST_RUN)
    panel = aligned_zeros(queries.whole.packed.panels.shape[1:], PRODUCT_WORD)
    pairs, totals = np.empty((2, n_pairs + 4), np.int32)
    masks = np.empty((run, -(-n_pairs // 64)), np.int64)
    return ProjectedWorkspace(queries, panel, masks, pairs, totals)


@helper
def _prefetch_terms(packed: RowCodes, panel: int, tile: int, n_tiles: int) -> None:
    """Prefetch one tile's share of a panel's terms."""
    term = tile
    while term < packed.terms.shape[1]:  # A `range` with this step would divide, in every tile.
        for lane in range(0, packed.terms.shape[2], CACHE_LINE // 4):
            prefetch(packed.terms, (panel, term, lane))
        term += n_tiles


@helper
def _prefetch_code(by_row: Array, slot: int) -> None:
    for word in range(0, by_row.shape[1], LINE_WORDS):
        prefetch(by_row, (slot, word))


@helper
def _append(work: Workspace, side: int, count: int, first: int, totals: Array, mask: int) -> int:
    """List the lanes in ``mask`` as the pairs from ``first`` on, and return the new count."""
    while mask:
        lane, mask = lowest_bit(mask), without_lowest_bit(mask)
        work.pairs[side, unsigned(count)] = first + lane
        work.pair_totals[side, unsigned(count)] = totals[unsigned(lane)]
        count += 1
    return count


@helper
def tile_pairs(
    packed: RowCodes,
    panel: int,
    words: Array,
    next_words: Array,
    coded: QueryCodes,
    groups: tuple[int, int],
    row_limits: Array | None,
    work: Workspace,
) -> tuple[int, int]:
    """List the pairs that pass the tile on a panel's ``words``, and count those of each side."""
    n_own, n_other, n_lanes = 0, 0, packed.rows.shape[1]
    n_tiles = groups[1] - groups[0]
    ahead = ahead_of(next_words, n_tiles, len(words))
    for tile, group in enumerate(range(*groups)):
        _prefetch_terms(packed, panel + 1, tile, n_tiles)
        six = group_totals(packed.codec, words, coded.words[unsigned(group)], ahead, tile)
        members = screen_totals(packed, panel, six, coded, group, row_limits, work.totals)
        while members:
            member, members = lowest_bit(members), without_lowest_bit(members)
            totals = work.totals[unsigned(member)]
            own = coded.terms[unsigned(group * TILE_QUERIES + member)]
            masks = passing_lanes(packed, panel, totals, own, row_limits)
            first = (tile * TILE_QUERIES + member) * n_lanes
            n_own = _append(work, 0, n_own, first, totals, masks[0])
            if row_limits is not None:
                n_other = _append(work, 1, n_other, first, totals, masks[1])
    return n_own, n_other


@helper
def _count_mask_words(groups: tuple[int, int]) -> int:
    return -(-(groups[1] - groups[0]) * TILE_QUERIES * SHORT_LANES // 64)


@helper
def mask_panel(
    panel: int,
    groups: tuple[int, int],
    row_limits: Array | None,
    projected: ProjectedWorkspace,
    out: Array,
) -> None:
    """Set a bit in ``out`` for each pair that passes on short codes, and prefetch their rows."""
    (short, coded, (whole, by_row), _, _), n_tiles = projected.queries, groups[1] - groups[0]
    out[_count_mask_words(groups) - 1] = 0
    masks, words, first_slot = out.view(_MASK), short.panels[unsigned(panel)], panel * SHORT_LANES
    ahead = ahead_of(short.panels[min(panel + 1, len(short.panels) - 1)], n_tiles, len(words))
    wants_all = len(projected.masks) == 1  # A large block wants nearly all the rows.
    for tile, group in enumerate(range(*groups)):
        _prefetch_terms(short, panel + 1, tile, n_tiles)
        if wants_all:
            _prefetch_terms(whole, panel, tile, n_tiles)
            for lane in range(tile, SHORT_LANES, n_tiles):
                _prefetch_code(by_row, first_slot + lane)
        six = group_totals(short.codec, words, coded.words[unsigned(group)], ahead, tile)
        own_masks = masks[unsigned(tile * TILE_QUERIES) :]
        mask_totals(short, panel, six, coded, group, row_limits, own_masks)
    wanted = 0
    for query in range(0 if wants_all else n_tiles * TILE_QUERIES):
        wanted |= signed(masks[query])
    while wanted:
        lane, wanted = lowest_bit(wanted), without_lowest_bit(wanted)
        _prefetch_code(by_row, first_slot + lane)
        for term in range(NORM):
            prefetch(whole.terms, (panel, term, lane))


@helper
def list_masked_pairs(words: Array, groups: tuple[int, int], projected: ProjectedWorkspace) -> int:
    """List the pairs that `mask_panel` set in ``words``, which are overwritten, and count them.

    No branch could predict how many bits a word has. So each round takes one bit from every word
    that has any left, and moves those words to the front.
    """
    # The pairs have no totals yet, so that array is free to hold each word's first position.
    pairs, firsts, count, n_words = projected.pairs, projected.pair_totals, unsigned(0), unsigned(0)
    for at in range(unsigned(_count_mask_words(groups))):
        word = words[at]
        words[n_words], firsts[n_words] = word, unsigned(64) * at
        n_words += unsigned(word != 0)
    while n_words:
        n_left = unsigned(0)
        for at in range(n_words):
            word, first = words[at], firsts[at]
            pairs[count + at], rest = first + lowest_bit(word), without_lowest_bit(word)
            words[n_left], firsts[n_left] = rest, first
            n_left += unsigned(rest != 0)
        count, n_words = count + n_words, n_left
    return signed(count)


@helper
def _codes_of(pair: int, rows: Array, queries: Array) -> tuple[Array, Array]:
    n_lanes = unsigned(SHORT_LANES)
    return rows[unsigned(pair) % n_lanes], queries[unsigned(pair) // n_lanes]


@helper
def _add_line(totals: Vector, codes: tuple[Array, Array], start: int) -> Vector:
    like = zeros(PRODUCT_WORD, LINE_WORDS)
    return add_vector_byte_products(
        totals, load(codes[0], start, like), load(codes[1], start, like)
    )


@helper
def _halved(totals: Vector) -> Vector:
    even, odd = deal(totals)
    return even + odd


def _quarters(totals: Vector) -> Vector:
    """Return the sum of each quarter of a vector of 16 lanes or, by `_halved`, of 8."""
    return _halved(_halved(totals))


implement(_quarters, lambda *types: _quarters if LINE_WORDS == 16 else _halved)


@subroutine
def _multiply_pairs(pairs: Array, rows: Array, queries: Array, out: Array) -> None:
    """Write the pairs' dot products. Four at a time share the work of adding up their lanes."""
    for at in range(0, len(pairs), 4):
        four = pairs[unsigned(at) : unsigned(at + 4)]
        a, b = _codes_of(four[0], rows, queries), _codes_of(four[1], rows, queries)
        c, d = _codes_of(four[2], rows, queries), _codes_of(four[3], rows, queries)
        t0 = t1 = t2 = t3 = zeros(np.int32, LINE_WORDS)
        for start in range(0, rows.shape[1], LINE_WORDS):
            forget_loads()  # This keeps LLVM from unrolling a loop that is too short for that.
            t0, t1 = _add_line(t0, a, start), _add_line(t1, b, start)
            t2, t3 = _add_line(t2, c, start), _add_line(t3, d, start)
        store(out, at, _quarters(_halved(join(_halved(join(t0, t1)), _halved(join(t2, t3))))))


@helper
def total_pairs(
    panel: int,
    coded: QueryCodes,
    first: int,
    count: int,
    row_limits: Array | None,
    work: Workspace,
    projected: ProjectedWorkspace,
) -> tuple[int, int]:
    """As `tile_pairs`, among the ``count`` pairs that have passed on short codes."""
    _, _, (whole, by_row), queries, starts = projected.queries
    pairs, totals, n_lanes = projected.pairs, projected.pair_totals, unsigned(SHORT_LANES)
    rows, terms = by_row[unsigned(panel) * n_lanes :], whole.terms[unsigned(panel)]
    # The padding repeats a pair, since any other row would have to be fetched.
    store(pairs, count, fill(zeros(np.int32, 4), pairs[0]))
    _multiply_pairs(pairs[: count + -count % 4], rows, queries[first:], totals)
    n_own = n_other = 0
    for at in range(unsigned(count)):
        pair = unsigned(pairs[at])
        query, lane = unsigned(first) + pair // n_lanes, pair % n_lanes
        total = starts[query] + totals[at]
        passes = pair_passes(terms, lane, total, coded.terms[query], row_limits)
        if passes[0] | passes[1]:  # No branch could predict the side, so both lists are written.
            work.pairs[0, unsigned(n_own)], work.pair_totals[0, unsigned(n_own)] = pair, total
            work.pairs[1, unsigned(n_other)], work.pair_totals[1, unsigned(n_other)] = pair, total
            n_own, n_other = n_own + passes[0], n_other + passes[1]
    return n_own, n_other
