"""A filter ahead of the int8 filter, on *short codes*: the points projected on a few axes.

Projection moves no two points farther apart, and it changes their inner product by no more than the
product of the lengths that it drops. So a row that fails the test on short codes is beyond the
limit. The tile runs on the short codes, and only the pairs that pass are compared on their *whole*
codes, which have every column.
"""

import math
from typing import NamedTuple

import numpy as np

from knn_numba.runtime.arrays import Array, aligned_zeros
from knn_numba.runtime.instructions import (
    LANE_BYTE,
    LANE_OFFSET,
    PRODUCT_WORD,
    SQUARE,
    add_vector_byte_products,
    count_bits,
    lowest_bit,
    transpose_square,
    without_lowest_bit,
)
from knn_numba.runtime.jit import copy, helper, kernel, unsigned
from knn_numba.runtime.threads import parallel_map, spans
from knn_numba.runtime.vector import lane_sum, load, multiply_add, store, zeros
from knn_numba.search.brute.axes import multiply
from knn_numba.search.brute.codes import OUTLIER, POINT_LANES, Codec, Int8, Rounded, shortened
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
from knn_numba.search.brute.tile import QueryCodes, empty_query_codes, store_query
from knn_numba.search.index import MARGIN

_WORDS = 64 // Int8.columns_per_word  # Whole codes are padded with zeros to a multiple of this.
_BATCH_ROWS, _TASK_ROWS = 192, 3072


class Projection(NamedTuple):
    """The short codes of the training rows, and the axes that make them."""

    short: RowCodes
    axes: Array  # The axes, in the layout that `multiply` takes.

    @property
    def depth(self) -> int:
        return len(self.axes) * POINT_LANES


class ProjectedQueries(NamedTuple):
    """What the projection filter reads, for some queries."""

    short: RowCodes
    coded: QueryCodes  # The queries' short codes.
    whole: Array  # [query, word]: their whole codes.
    starts: Array  # [query]: the initial value of a total on whole codes.


class Points(NamedTuple):
    """A batch of points that are being projected, before they are rounded to short codes."""

    values: Array  # [point, column], float32
    norms: Array
    errors: Array
    projected: Array  # [point, axis], float32


def room_for_codes(count: int, whole: RowCodes) -> Array:
    depth = whole.panels.shape[1]
    return aligned_zeros((count, depth + -depth % _WORDS), PRODUCT_WORD)


def room_for_points(count: int, whole: RowCodes, projection: Projection) -> Points:
    values = np.zeros((count, len(whole.grid.centre)), np.float32)
    projected = np.empty((count, projection.depth), np.float32)
    return Points(values, np.empty(count), np.empty(count), projected)


def empty_projected_queries(
    whole: RowCodes, projection: Projection, count: int
) -> ProjectedQueries:
    coded, starts = empty_query_codes(projection.short, count), np.empty(count, np.int32)
    return ProjectedQueries(projection.short, coded, room_for_codes(count, whole), starts)


@helper
def whole_total(row: Array, query: Array) -> int:
    totals, like = zeros(np.int32, _WORDS), zeros(PRODUCT_WORD, _WORDS)
    for start in range(0, len(query), _WORDS):
        totals = add_vector_byte_products(totals, load(row, start, like), load(query, start, like))
    return lane_sum(totals)  # type: ignore[no-any-return]


@helper
def unpack_panel(whole: RowCodes, panel: int, rows: Array) -> None:
    """Copy a panel's codes to ``rows[lane, word]``."""
    words = whole.panels[unsigned(panel)]
    for word in range(0, len(words), SQUARE):
        for lane in range(0, len(rows), SQUARE):
            transpose_square(words, rows, min(word, len(words) - SQUARE), lane)


@helper
def list_set_bits(words: Array, positions: Array) -> int:
    """List the positions of the set bits, and count them. ``positions`` needs four spare entries.

    Most words have only a few bits set. Positions are written four at a time, even if fewer bits
    are left, which saves a branch that could not be predicted.
    """
    count = 0
    for number, word in enumerate(words):
        at, count = unsigned(count), count + count_bits(word)
        while True:
            for _ in range(4):
                positions[at] = 64 * number + lowest_bit(word | (-1 << 63))
                word, at = without_lowest_bit(word), at + unsigned(1)
            if not word:
                break
    return count


@helper
def _length(values: Array) -> float:
    squares = zeros(np.float64, POINT_LANES)
    for start in range(0, len(values), POINT_LANES):
        squares = multiply_add(load(values, start, squares), load(values, start, squares), squares)
    return math.sqrt(lane_sum(squares))


@helper
def _shorten(codec: Codec, points: Points, at: int, is_query: bool, scratch: Scratch) -> Rounded:
    """Leave the short code of a projected point in ``scratch``."""
    if not points.errors[at] < OUTLIER:
        return Rounded(0.0, 0.0, OUTLIER, 0)
    length, width = _length(points.values[at]), points.values.shape[1]
    # This bounds the float32 error of projecting: one rounding of the point itself, and for each
    # axis one rounding for each term of a dot product.
    rounding = math.sqrt(len(scratch.point)) * length * (width + 2) * 1.125 * 2.0**-24
    copy(points.projected[at], scratch.point)
    kept = max(_length(scratch.point) - rounding, 0.0)
    dropped = length * length * MARGIN - kept * kept
    short = round_point(codec, rounding, is_query, scratch)
    norm, error = shortened(codec, short, (points.norms[at], points.errors[at]), max(dropped, 0.0))
    return Rounded(short.scale, norm, error, short.start)


@kernel
def shorten_queries(
    projection: Projection, points: Points, first: int, coded: QueryCodes, scratch: Scratch
) -> None:
    """Make the short codes of the queries from ``first`` on."""
    codec = projection.short.codec
    multiply(points.values, projection.axes, points.projected)
    for at in range(len(points.errors)):
        rounded = _shorten(codec, points, at, True, scratch)
        store_query(codec, coded, first + at, scratch.words, rounded)


@kernel
def _shorten_panels(
    whole: RowCodes,
    span: tuple[int, int],
    projection: Projection,
    codes: Array,
    points: Points,
    scratch: Scratch,
) -> None:
    """Make the short codes of a span of panels.

    The points are decoded from the whole codes, which lie in order in memory and are far smaller
    than the rows.
    """
    short, n_lanes, like = projection.short, len(codes), zeros(np.float32, POINT_LANES)
    for first in range(span[0], span[1], len(points.errors) // n_lanes):
        count = min(len(points.errors), (span[1] - first) * n_lanes)
        for at in range(count):
            panel, lane = first + at // n_lanes, at % n_lanes
            if lane == 0:
                unpack_panel(whole, panel, codes)
            scale = whole.terms[panel, SCALE, lane]
            points.norms[at] = whole.terms[panel, NORM, lane]
            points.errors[at] = whole.terms[panel, ERROR, lane]
            parts = codes[lane].view(LANE_BYTE)
            for start in range(0, points.values.shape[1], POINT_LANES):
                store(points.values, (at, start), (load(parts, start, like) - LANE_OFFSET) * scale)
        multiply(points.values[:count], projection.axes, points.projected)
        for at in range(count):
            panel, lane = first + at // n_lanes, at % n_lanes
            rounded = _shorten(short.codec, points, at, False, scratch)
            store_row(short, panel, lane, scratch.words, rounded)
            if whole.rows[panel, lane] < 0:
                short.terms[panel, BASE, lane] = math.nan


def project_rows(whole: RowCodes, axes: Array, n_threads: int) -> Projection:
    """Make the short codes of int8 rows."""
    depth, n_lanes = len(axes) * POINT_LANES, whole.rows.shape[1]
    projection = Projection(empty_row_codes(whole.codec, whole.grid, whole.rows, depth), axes)

    def shorten(span: slice) -> None:
        codes = room_for_codes(n_lanes, whole)
        points = room_for_points(_BATCH_ROWS, whole, projection)
        scratch = scratch_for(whole, depth)
        _shorten_panels(whole, (span.start, span.stop), projection, codes, points, scratch)

    parallel_map(shorten, spans(len(whole.rows), _TASK_ROWS // n_lanes), n_threads)
    return projection
