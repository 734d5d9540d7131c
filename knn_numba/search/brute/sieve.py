"""A filter ahead of the int8 filter, on short codes: the whole codes projected on a few axes.

Projection brings no two points farther apart, so a row that fails on short codes would fail on
whole ones. The tile runs on the short codes, and only the pairs that pass get their whole totals.
"""

from typing import NamedTuple

import numpy as np

from knn_numba.runtime.arrays import Array, aligned_zeros
from knn_numba.runtime.instructions import (
    SQUARE,
    add_byte_products,
    count_bits,
    lowest_bit,
    transpose_square,
    without_lowest_bit,
)
from knn_numba.runtime.jit import helper, kernel, unsigned
from knn_numba.runtime.threads import parallel_map, spans
from knn_numba.runtime.vector import lane_sum, load, zeros
from knn_numba.search.brute.axes import Axes
from knn_numba.search.brute.codes import TILE_QUERIES, Rounded, encode
from knn_numba.search.brute.pack import ERROR, SCALE, Layout, Scratch, empty_layout, place_row
from knn_numba.search.brute.tile import (
    Probes,
    empty_probes,
    pair_passes,
    place_query,
    tested,
    tile,
)
from knn_numba.search.index import MARGIN

_WORDS = 16  # Whole codes are padded with zeros to a multiple of this.
_TASK_PANELS = 32
_UNSIGN = np.int32(-0x7F7F7F80)  # 0x80808080: adds 128 to each signed byte.
_PAIR_COST = 4  # Of a pair that is totalled alone, against one in a tile.


class Sieve(NamedTuple):
    """The short codes of the training rows, and how to make those of queries."""

    short: Layout
    axes: Array  # [axis, word]
    starts: Array  # What each axis's total starts from.
    unit: float


class Sifting(NamedTuple):
    """A sieve at work on a block of queries. Whole codes are held one to a row."""

    sieve: Sieve
    probes: Probes  # The queries' short codes.
    queries: Array  # [query, word]
    rows: Array  # [lane, word], for the current panel.
    masks: Array  # [member]: a bit for each lane that passed the last `sift`.
    scratch: Scratch


def _room_for_codes(count: int, whole: Layout) -> Array:
    depth = whole.panels.shape[1]
    return aligned_zeros((count, depth + -depth % _WORDS), np.int32)


def start_sifting(sieve: Sieve, whole: Layout, n_queries: int) -> Sifting:
    words = np.zeros(sieve.short.panels.shape[1], np.int32)
    return Sifting(
        sieve,
        empty_probes(sieve.short, n_queries),
        _room_for_codes(n_queries, whole),
        _room_for_codes(whole.panels.shape[2], whole),
        np.empty(TILE_QUERIES, np.int64),
        Scratch(np.empty(len(sieve.axes)), words.view(np.uint8), words),
    )


@helper
def _dot(unsigned_codes: Array, signed_codes: Array) -> int:
    totals = zeros(np.int32, _WORDS)
    for start in range(0, len(signed_codes), _WORDS):
        some = load(unsigned_codes, start, totals)
        totals = add_byte_products(totals, some, load(signed_codes, start, totals))
    return lane_sum(totals)  # type: ignore[no-any-return]


@helper
def unpack_panel(whole: Layout, panel: int, sifting: Sifting) -> None:
    """Copy a panel's codes to ``sifting.rows``."""
    words, rows = whole.panels[unsigned(panel)], sifting.rows
    for word in range(0, len(words), SQUARE):
        for lane in range(0, len(rows), SQUARE):
            transpose_square(words, rows, min(word, len(words) - SQUARE), lane)


@helper
def _shorten(sifting: Sifting, code: Array, scale: float, error: float, is_query: bool) -> Rounded:
    """Project a code of unsigned bytes, and leave the short code in ``sifting.scratch``."""
    sieve, point, size = sifting.sieve, sifting.scratch.point, 0.0
    for axis in range(len(point)):
        point[axis] = (sieve.starts[axis] + _dot(code, sieve.axes[axis])) * (scale * sieve.unit)
        size += abs(point[axis])
    scale, norm, missed, start = encode(sieve.short.codec, point, is_query, sifting.scratch.parts)
    return Rounded(scale, norm, (error + missed + size * 2.0**-50) * MARGIN, start)


@kernel
def _shorten_panels(whole: Layout, start: int, stop: int, sifting: Sifting) -> None:
    for panel in range(start, stop):
        unpack_panel(whole, panel, sifting)
        for lane in range(len(sifting.rows)):
            scale, error = whole.terms[panel, SCALE, lane], whole.terms[panel, ERROR, lane]
            rounded = _shorten(sifting, sifting.rows[lane], float(scale), float(error), False)
            place_row(sifting.sieve.short, panel, lane, sifting.scratch.words, rounded)


def make_sieve(whole: Layout, axes: Axes, n_threads: int) -> Sieve:
    """Shorten the codes of an int8 layout."""
    n_axes, width = axes.codes.shape
    words = _room_for_codes(n_axes, whole)
    words.view(np.int8)[:, :width] = axes.codes
    short = empty_layout(whole.codec, whole.grid, len(whole.panels), n_axes)
    sieve = Sieve(short, words, -128 * axes.codes.sum(axis=1, dtype=np.int64), axes.unit)
    parallel_map(
        lambda span: _shorten_panels(whole, span.start, span.stop, start_sifting(sieve, whole, 0)),
        spans(len(whole.panels), _TASK_PANELS),
        n_threads,
    )
    return sieve


@helper
def add_query(sifting: Sifting, query: int, words: Array, rounded: Rounded) -> None:
    """Keep a query's whole code, and make its short one."""
    for word in range(len(words)):
        sifting.queries[query, word], sifting.rows[0, word] = words[word], words[word] ^ _UNSIGN
    short = _shorten(sifting, sifting.rows[0], rounded.scale, rounded.error, True)
    place_query(sifting.sieve.short, sifting.probes, query, sifting.scratch.words, short)


@helper
def sift(whole: Layout, panel: int, probes: Probes, group: int, sifting: Sifting) -> int:
    """Do what `tile` does, for an unpacked panel, but sooner if few pairs pass on short codes.

    Only the totals of the lanes left in ``sifting.masks`` are set.
    """
    short, masks = sifting.sieve.short, sifting.masks
    candidates, members, n_pairs = tile(short, panel, sifting.probes, group), 0, 0
    while candidates:
        member = lowest_bit(candidates)
        candidates = without_lowest_bit(candidates)
        at, mask = unsigned(member), tested(short, panel, sifting.probes, group, member)
        masks[at], n_pairs = mask, n_pairs + count_bits(mask)
        if n_pairs * _PAIR_COST > probes.totals.size:
            masks[:] = -1
            return tile(whole, panel, probes, group)
        query = sifting.queries[unsigned(group * TILE_QUERIES + member)]
        start, passed = probes.words[unsigned(group), -1, at], False
        while mask:
            lane = unsigned(lowest_bit(mask))
            mask = without_lowest_bit(mask)
            total = probes.totals[at, lane] = start + _dot(sifting.rows[lane], query)
            passed |= pair_passes(whole, panel, lane, total, probes.terms[unsigned(group), at])
        members |= passed << member
    return members
