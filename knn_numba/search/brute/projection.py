"""A filter ahead of the int8 filter, on *short codes*: the points projected on a few axes.

Projection moves no two points farther apart, and it changes their inner product by no more than the
product of the lengths that it drops. So a row that fails the test on short codes is beyond the
limit. The tile runs on the short codes, and only the pairs that pass are compared on their *whole*
codes, which have every column. Those are then wanted one row at a time, so a projection keeps them
row by row, and has no need of their panels.
"""

import math
from typing import NamedTuple

import numpy as np

from knn_numba.runtime.arrays import CACHE_LINE, Array, aligned_zeros
from knn_numba.runtime.cpu import ISA
from knn_numba.runtime.instructions import (
    LANE_BYTE,
    LANE_OFFSET,
    PRODUCT_WORD,
    transpose,
)
from knn_numba.runtime.jit import copy, helper, kernel
from knn_numba.runtime.threads import parallel_map, spans
from knn_numba.runtime.vector import cast, lane_sum, load, multiply_add, store, zeros
from knn_numba.search.brute.axes import multiply
from knn_numba.search.brute.codes import (
    OUTLIER,
    POINT_LANES,
    SHORT_LANES,
    TILE_QUERIES,
    Codec,
    Int8,
    Rounded,
    Terms,
    encode,
    shortened,
)
from knn_numba.search.brute.pack import (
    BASE,
    ERROR,
    NORM,
    SCALE,
    RowCodes,
    Scratch,
    empty_row_codes,
    round_point,
    scratch_for,
    store_row,
)
from knn_numba.search.brute.tile import (
    QueryCodes,
    ahead_of,
    empty_query_codes,
    group_totals,
    store_query,
)
from knn_numba.search.index import MARGIN

LINE_WORDS = CACHE_LINE // Int8.columns_per_word
# The tile projects the rows' codes, with the axes for its queries. An axis is the sum of this many
# int8 *layers*, each of which rounds what those before it have left. AVX2 rounds queries coarsely.
_LAYERS = 2 if ISA.byte_dot else 3
_TASK_PANELS = 3072 // SHORT_LANES


class WholeCodes(NamedTuple):
    """The whole codes of the training rows, row by row."""

    packed: RowCodes  # It has no panels of words.
    by_row: Array  # [panel * lanes + lane, word], padded with zeros to whole cache lines.


class Projection(NamedTuple):
    """The codes of the training rows, and the axes that make the short ones."""

    short: RowCodes
    whole: WholeCodes
    axes: Array  # The axes, in the layout that `multiply` takes.

    @property
    def depth(self) -> int:
        return len(self.axes) * POINT_LANES


class ProjectedQueries(NamedTuple):
    """What the projection filter reads, for some queries."""

    short: RowCodes
    coded: QueryCodes  # The queries' short codes.
    whole: WholeCodes
    codes: Array  # [query, word]: their whole codes.
    starts: Array  # [query]: the initial value of a total on whole codes.


class Points(NamedTuple):
    """A batch of queries that are being projected, before they are rounded to short codes."""

    values: Array  # [point, column], float32
    norms: Array
    errors: Array
    projected: Array  # [point, axis], float32


class _Layers(NamedTuple):
    """The axes as the tile reads them. Query ``layer * depth + axis`` is one layer of an axis."""

    coded: QueryCodes
    scales: Array  # [query], float32
    error: float = 0.0  # The layers' sum differs from the axes by this, in Frobenius' norm.


def _room_for_codes(count: int, whole: RowCodes) -> Array:
    depth = whole.panels.shape[1]
    return aligned_zeros((count, depth + -depth % LINE_WORDS), PRODUCT_WORD)


def room_for_points(count: int, projection: Projection) -> Points:
    values = np.zeros((count, len(projection.short.grid.centre)), np.float32)
    projected = np.empty((count, projection.depth), np.float32)
    return Points(values, np.empty(count), np.empty(count), projected)


def empty_projected_queries(projection: Projection, count: int) -> ProjectedQueries:
    short, whole, _ = projection
    codes, starts = _room_for_codes(count, whole.packed), np.empty(count, np.int32)
    return ProjectedQueries(short, empty_query_codes(short, count), whole, codes, starts)


@kernel
def _unpack(panels: Array, by_row: Array) -> None:
    for panel in range(len(panels)):
        transpose(panels[panel], by_row[panel * SHORT_LANES :])


def unpacked(packed: RowCodes, n_threads: int) -> WholeCodes:
    """Lay int8 codes out row by row."""
    by_row = _room_for_codes(packed.rows.size, packed)
    parallel_map(
        lambda span: _unpack(packed.panels[span], by_row[span.start * SHORT_LANES :]),
        spans(len(packed.rows), _TASK_PANELS),
        n_threads,
    )
    return WholeCodes(packed._replace(panels=packed.panels[:0].copy()), by_row)


@helper
def _length(values: Array) -> float:
    squares = zeros(np.float64, POINT_LANES)
    for start in range(0, len(values), POINT_LANES):
        squares = multiply_add(load(values, start, squares), load(values, start, squares), squares)
    return math.sqrt(lane_sum(squares))


@helper
def _float32_error(depth: int, width: int) -> float:
    """Bound the float32 error of projecting a point, over its length.

    That is one rounding of the point itself, and for each axis one for each term of a dot product.
    """
    return math.sqrt(depth) * (width + 2) * 1.125 * 2.0**-24


@helper
def _shorten(
    codec: Codec, whole: Terms, length: float, error: float, is_query: bool, scratch: Scratch
) -> Rounded:
    """Round the projected point in ``scratch``, which is off by ``error`` times its ``length``."""
    if not whole[1] < OUTLIER:
        return Rounded(0.0, 0.0, OUTLIER, 0)
    kept = max(_length(scratch.point) - error * length, 0.0)
    dropped = length * length * MARGIN - kept * kept
    short = round_point(codec, error * length, is_query, scratch)
    norm, error = shortened(codec, short, whole, max(dropped, 0.0))
    return Rounded(short.scale, norm, error, short.start)


@kernel
def shorten_queries(
    codec: Codec, axes: Array, points: Points, first: int, coded: QueryCodes, scratch: Scratch
) -> None:
    """Make the short codes of the queries from ``first`` on."""
    multiply(points.values, axes, points.projected)
    error = _float32_error(len(scratch.point), points.values.shape[1])
    for at in range(len(points.errors)):
        copy(points.projected[at], scratch.point)
        whole = points.norms[at], points.errors[at]
        rounded = _shorten(codec, whole, _length(points.values[at]), error, True, scratch)
        store_query(codec, coded, first + at, scratch.words, rounded)


@kernel
def _round_axes(codec: Codec, axes: Array, layers: _Layers, scratch: Scratch) -> float:
    """Fill in the layers, and return their error."""
    rest, codes, depth = scratch.point, scratch.words.view(np.int8), len(axes) * POINT_LANES
    squares = 0.0
    for axis in range(depth):
        copy(axes[axis // POINT_LANES, :, axis % POINT_LANES], rest)
        for query in range(axis, _LAYERS * depth, depth):
            rounded = encode(codec, rest, True, scratch.parts)
            store_query(codec, layers.coded, query, scratch.words, rounded)
            layers.scales[query] = rounded.scale
            for column in range(len(rest)):
                rest[column] -= rounded.scale * codes[column]
        squares += _length(rest) ** 2
    return math.sqrt(squares)


@helper
def _code_length(code: Array) -> float:
    squares = np.int32(0)
    for part in code.view(LANE_BYTE):
        squares += (np.int32(part) - LANE_OFFSET) ** 2
    return math.sqrt(squares)


@kernel
def _shorten_panels(
    projection: Projection,
    span: tuple[int, int],
    layers: _Layers,
    words: Array,
    by_axis: Array,
    by_lane: Array,
    scratch: Scratch,
) -> None:
    """Make the short codes of a span of panels, from their whole codes. The rest is scratch."""
    (short, (whole, by_row), _), like = projection, zeros(np.float32, SHORT_LANES)
    depth, n_groups = len(scratch.point), len(layers.coded.words)
    error = layers.error + _float32_error(depth, len(whole.grid.centre))
    for panel in range(*span):
        terms, first = whole.terms[panel], panel * SHORT_LANES
        transpose(by_row[first:], words)
        ahead = ahead_of(by_row[first + SHORT_LANES :][:SHORT_LANES], n_groups, len(words))
        for group in range(n_groups):
            totals = group_totals(short.codec, words, layers.coded.words[group], ahead, group)
            for member, each in enumerate(totals):
                query = group * TILE_QUERIES + member
                store(by_axis, (query, 0), cast(each, np.float32) * layers.scales[query])
        for axis in range(depth):
            sums = load(by_axis, (axis, 0), like)
            for layer in range(1, _LAYERS):
                sums += load(by_axis, (layer * depth + axis, 0), like)
            store(by_axis, (axis, 0), sums * load(terms, (SCALE, 0), like))
        transpose(by_axis, by_lane)
        for lane in range(SHORT_LANES):
            copy(by_lane[lane], scratch.point)
            length = _code_length(by_row[first + lane, : len(words)]) * terms[SCALE, lane]
            own = np.float64(terms[NORM, lane]), np.float64(terms[ERROR, lane])
            rounded = _shorten(short.codec, own, length, error, False, scratch)
            store_row(short, panel, lane, scratch.words, rounded)
            if whole.rows[panel, lane] < 0:
                short.terms[panel, BASE, lane] = math.nan


def project_rows(whole: WholeCodes, axes: Array, n_threads: int) -> Projection:
    """Make the short codes of int8 rows."""
    packed, depth = whole.packed, len(axes) * POINT_LANES
    short = empty_row_codes(packed.codec, packed.grid, packed.rows, depth)
    projection, coded = Projection(short, whole, axes), empty_query_codes(packed, _LAYERS * depth)
    layers = _Layers(coded, np.zeros(len(coded.terms), np.float32))
    layers = layers._replace(error=_round_axes(packed.codec, axes, layers, scratch_for(packed)))

    def shorten(span: slice) -> None:
        words = aligned_zeros(packed.panels.shape[1:], PRODUCT_WORD)
        by_axis = aligned_zeros((len(coded.terms), SHORT_LANES), np.float32)
        by_lane = aligned_zeros((SHORT_LANES, depth), np.float32)
        scratch = words, by_axis, by_lane, scratch_for(packed, depth)
        _shorten_panels(projection, (span.start, span.stop), layers, *scratch)

    parallel_map(shorten, spans(len(packed.rows), _TASK_PANELS), n_threads)
    return projection
