"""The low-precision forms of a row, and the bounds that each gives on a distance.

A codec rounds a point x, already centred and scaled, to x' and reports ``error >= |x - x'|``.
The tile sums one *total* over the words of two codes, and keeps a row unless

    total * row.scale * weight + row.error * slope + row.base > threshold

where ``slope`` and ``threshold`` come from `query_terms` and the other terms from `encode`.
The names in the comments below are those of ``docs/exactness.md``.
"""

import math
from typing import Any, ClassVar, NamedTuple

import numpy as np

from knn_numba.distances.metric import Space
from knn_numba.runtime import instructions
from knn_numba.runtime.arrays import Array
from knn_numba.runtime.cpu import ISA
from knn_numba.runtime.instructions import DIFFERENCE_WORD, LANE_BYTE, LANE_OFFSET, PRODUCT_WORD
from knn_numba.runtime.jit import dispatched, helper
from knn_numba.runtime.vector import (
    Lanes,
    Vector,
    bits,
    cast,
    fill,
    lane_max,
    lane_sum,
    load,
    multiply_add,
    select,
    store,
    zeros,
)
from knn_numba.search.costs import Precision
from knn_numba.search.index import MARGIN

TILE_QUERIES = 6
PANEL_BYTES = ISA.register_bytes * ISA.panel_registers  # What one query's totals take.
POINT_LANES = 16  # Points are padded with zeros to a multiple of this.
INT8_BALANCE = 2.0**-7  # This was set on the "glosses" and "tokens" workloads.

# A panel has so many rows if its words have 4 bytes, and if they have 8.
SHORT_LANES = PANEL_BYTES // 4
LONG_LANES = SHORT_LANES if ISA.byte_matrix else PANEL_BYTES // 8

_DIFFERENCE_LANES = PANEL_BYTES // np.dtype(DIFFERENCE_WORD).itemsize
_EPSILON = 2.0**-24  # Float32's unit roundoff.
_SMALLEST_PEAK, LARGEST_PEAK = 2.0**-40, 2.0**40  # Between them float32 holds every product.
_UNDERFLOW = 2.0**-100

# This is the error of a point too far out for float32. It exceeds every radius that is tested.
OUTLIER = 2.0**60
_LARGEST_RADIUS = OUTLIER / 32
# No limit on inner products is lower than the first, so the second is within them all.
LOWEST_LIMIT, _OUTLIER_BOUND = -(2.0**100), -(2.0**110)


Terms = tuple[Lanes, Lanes]  # A point's norm and its error.


class Rounded(NamedTuple):
    """What rounding did to a point."""

    scale: float  # x' = scale * code
    norm: float  # |x'|**2, for the Euclidean codecs. Under inner products it becomes the offset,
    error: float  # and this the doubt.
    start: Any  # What a total starts from, if the point is a query.


class _Allowances(NamedTuple):
    slack: float  # Eta: the relative allowance for the filter's own float32 arithmetic.
    likely: float = 1.0  # The share of a pair's error bound that its true error seldom exceeds.
    balance: float = 1.0  # Kappa, for inner products: a typical error over its point's length.


class Codec(_Allowances):
    word: ClassVar[type]  # The unit that a lane reads.
    part: ClassVar[type]  # The unit that `encode` writes.
    total: ClassVar[type]
    columns_per_word: ClassVar[int]
    precision: ClassVar[Precision]  # Its name among the costs.
    # A query that passes more than this share of the rows is better served by the next filter.
    most_passed: ClassVar[float] = 1 / 24

    def lanes(self) -> Vector:
        """Return a zero total for each row of a panel."""
        return zeros(np.int32, SHORT_LANES)

    def word_lanes(self) -> Vector:
        """Return a zero word for each row of a panel."""
        return lanes(self)

    def encode(self, point: Array, is_query: bool, out: Array) -> Rounded:
        """Write the code of a point whose coordinates lie within `LARGEST_PEAK`."""
        raise NotImplementedError

    def run_words(self) -> int:
        """Return how many words make a *run*, whose sums are added to the totals together."""
        return 1

    def open_run(self, totals: Vector) -> Vector:
        """Return the sums with which a run starts."""
        return totals

    def accumulate(self, sums: Vector, words: Vector, word: Any) -> Vector:
        """Add to each lane's sum what its word and the query's contribute."""
        raise NotImplementedError

    def close_run(self, totals: Vector, sums: Vector) -> Vector:
        """Return the totals after a run."""
        return sums

    # The methods below serve codecs whose total is the distance between the codes.

    def fixed_terms(self, scale: float, norm: float, error: float) -> tuple[float, float]:
        """Return a point's ``base`` as a row, and its ``weight`` as a query."""
        return 0.0, 1.0

    def query_terms(self, limit: float, norm: float, error: float) -> tuple[float, float]:
        """Return the two terms that keep every row whose point may be within the limit."""
        return -1.0 - self.slack, (limit + error) * (1.0 + self.slack) + _UNDERFLOW

    def bracket(self, product: float, norms: float) -> tuple[float, float]:
        """Bound ``|q' - x'|``, given the test's first term and the sum of the two norms."""
        return product * (1.0 - self.slack), product * (1.0 + self.slack)

    def bounds(self, product: Lanes, query: Terms, row: Terms, share: float) -> tuple[Lanes, Lanes]:
        """Return a pair's lower bound, and an estimate that allows for a share of its errors."""
        lower, upper = bracket(self, product, query[0] + row[0])
        error = (query[1] + row[1]) * MARGIN
        return lower - error, upper + share * error

    def shortened(self, short: Rounded, whole: Terms, dropped: float) -> Terms:
        """Return a short code's terms. Projecting took at most ``dropped`` from ``|x|**2``."""
        return short.norm, short.error + whole[1] * MARGIN


@helper
def _peak_of(point: Array) -> float:
    peaks = zeros(np.float64, POINT_LANES)
    for start in range(0, len(point), POINT_LANES):
        values = load(point, start, peaks)
        peaks = max(peaks, abs(values))
    return lane_max(peaks)  # type: ignore[no-any-return]


@helper
def _scale_for(peak: float, largest_code: float) -> float:
    return float(np.float64(np.float32(max(peak, _SMALLEST_PEAK) / largest_code)))


@helper
def _summarise(scale: float, squares: Vector, misses: Vector, width: int, start: Any) -> Rounded:
    # A code is at most 127, so its miss was computed to within 2**-44.
    error = math.sqrt(lane_sum(misses)) * MARGIN + width * 2.0**-44
    return Rounded(scale, scale * scale * lane_sum(squares), scale * error, start)


class _DotProducts(Codec):
    """Euclidean distance through ``|q'|**2 + |x'|**2 - 2 q'.x'``."""

    def fixed_terms(self, scale: float, norm: float, error: float) -> tuple[float, float]:
        return norm * (1.0 - self.slack) - error * error * (1.0 + self.slack), -2.0 * scale

    def query_terms(self, limit: float, norm: float, error: float) -> tuple[float, float]:
        radius = limit + error
        threshold = radius * radius * (1.0 + self.slack) - norm * (1.0 - self.slack) + _UNDERFLOW
        return -2.0 * radius * (1.0 + self.slack), threshold

    def bracket(self, product: float, norms: float) -> tuple[float, float]:
        square, doubt = norms + product, self.slack * norms + _UNDERFLOW
        return math.sqrt(max(square - doubt, 0.0)), math.sqrt(square + doubt)


@helper
def _round_to_bytes(point: Array, scale: float, is_query: bool, out: Array) -> Rounded:
    # Where rows are stored too high, each total starts too low by as much times sum(query).
    inverse, shift = 1.0 / scale, 0.0 if is_query else float(LANE_OFFSET)
    sums = squares = misses = zeros(np.float64, POINT_LANES)
    for start in range(0, len(point), POINT_LANES):
        exact = load(point, start, sums) * inverse
        codes = round(exact)
        store(out, start, codes + shift)
        sums, squares = sums + codes, multiply_add(codes, codes, squares)
        misses = multiply_add(exact - codes, exact - codes, misses)
    return _summarise(scale, squares, misses, len(point), -LANE_OFFSET * int(lane_sum(sums)))


class Int8(_DotProducts):
    """A byte for each column, under each point's own scale."""

    word, part, total = PRODUCT_WORD, LANE_BYTE, np.int32
    columns_per_word = np.dtype(word).itemsize
    precision = "int8"

    def word_lanes(self) -> Vector:
        return zeros(PRODUCT_WORD, SHORT_LANES)

    def encode(self, point: Array, is_query: bool, out: Array) -> Rounded:
        return _round_to_bytes(point, _scale_for(_peak_of(point), 127), is_query, out)

    def accumulate(self, sums: Vector, words: Vector, word: Any) -> Vector:
        return instructions.add_byte_products(sums, words, word)


_LOW_HALF = np.array([column % 4 < 2 for column in range(POINT_LANES)], np.float64)


@helper
def _peak_of_halves(point: Array) -> float:
    """Return the largest sum of coordinates that share a sign, a run, and a half of their words."""
    low, peak = load(_LOW_HALF, 0, zeros(np.float64, POINT_LANES)), 0.0
    for start in range(0, len(point), POINT_LANES):
        values = load(point, start, low)
        for half in (values * low, values * (1.0 - low)):
            peak = max(peak, lane_sum(max(half, 0.0)), -lane_sum(min(half, 0.0)))
    return peak


class Int8InHalves(Int8):
    """`Int8` for AVX2, which multiplies bytes into 16 bits and pays as much again to widen them.

    So each half of a lane sums eight products, over a *run* of four words, before it is widened.
    Of the eight query codes, those of one sign sum to at most 123, plus 4 for their rounding.
    A row's bytes are at most 255, and 127 * 255 fits.
    """

    def encode(self, point: Array, is_query: bool, out: Array) -> Rounded:
        peak, largest = (_peak_of_halves(point), 123) if is_query else (_peak_of(point), 127)
        return _round_to_bytes(point, _scale_for(peak, largest), is_query, out)

    def run_words(self) -> int:
        return POINT_LANES // 4

    def open_run(self, totals: Vector) -> Vector:
        return lanes(self)

    def accumulate(self, sums: Vector, words: Vector, word: Any) -> Vector:
        return instructions.add_byte_products_to_halves(sums, words, word)

    def close_run(self, totals: Vector, sums: Vector) -> Vector:
        return instructions.add_halves(totals, sums)


class Float32(_DotProducts):
    """A float32 for each column, under each point's own scale."""

    word, part, total, columns_per_word = np.float32, np.float32, np.float32, 1
    precision = "float32"
    most_passed = 1 / 16

    def lanes(self) -> Vector:
        return zeros(np.float32, SHORT_LANES)

    def encode(self, point: Array, is_query: bool, out: Array) -> Rounded:
        scale = _scale_for(_peak_of(point), 127)
        inverse = 1.0 / scale
        squares = misses = zeros(np.float64, POINT_LANES)
        for start in range(0, len(point), POINT_LANES):
            exact = load(point, start, squares) * inverse
            codes = cast(cast(exact, np.float32), np.float64)
            store(out, start, codes)
            squares = multiply_add(codes, codes, squares)
            misses = multiply_add(exact - codes, exact - codes, misses)
        return _summarise(scale, squares, misses, len(point), 0)

    def accumulate(self, sums: Vector, words: Vector, word: Any) -> Vector:
        return multiply_add(words, word, sums)


@helper
def squared_doubt(codec: Codec, length: float, error: float) -> float:
    """Return the square of a doubt that covers rounding a point, and the tile's product with it."""
    return (codec.balance + codec.slack) * length * length + error * error / codec.balance


class NegatedProducts(Codec):
    """``q.offset + x.offset - q'.x'``, which is off by at most the product of the two doubts."""

    def fixed_terms(self, scale: float, norm: float, error: float) -> tuple[float, float]:
        return norm - self.slack * abs(norm) if error < OUTLIER else _OUTLIER_BOUND, -scale

    def query_terms(self, limit: float, norm: float, error: float) -> tuple[float, float]:
        allowance = self.slack * (abs(limit) + abs(norm)) + _UNDERFLOW
        return -error * (1.0 + self.slack), limit - norm + allowance

    def bounds(self, product: Lanes, query: Terms, row: Terms, share: float) -> tuple[Lanes, Lanes]:
        value = query[0] + row[0] + product
        allowance = self.slack * (abs(query[0]) + abs(row[0])) + _UNDERFLOW
        doubt = query[1] * row[1] * (1.0 + self.slack)
        doubt = select(query[1] + row[1] < OUTLIER, doubt, -_OUTLIER_BOUND)
        return value - allowance - doubt, value + allowance + share * doubt

    def shortened(self, short: Rounded, whole: Terms, dropped: float) -> Terms:
        rounding = squared_doubt(self, math.sqrt(short.norm) + short.error, short.error)
        return whole[0], math.sqrt(whole[1] * whole[1] + dropped + rounding)


# mypy takes two bases that derive from one named tuple for a conflict.
class Int8Products(NegatedProducts, Int8):  # type: ignore[misc]
    pass


class Int8ProductsInHalves(NegatedProducts, Int8InHalves):  # type: ignore[misc]
    pass


class Float32Products(NegatedProducts, Float32):  # type: ignore[misc]
    pass


class Bytes(Codec):
    """Manhattan distance between bytes on one grid, which all points share."""

    word, part, total = DIFFERENCE_WORD, np.uint8, DIFFERENCE_WORD
    columns_per_word = np.dtype(word).itemsize
    precision = "bytes"

    def lanes(self) -> Vector:
        return zeros(DIFFERENCE_WORD, _DIFFERENCE_LANES)

    def encode(self, point: Array, is_query: bool, out: Array) -> Rounded:
        misses = zeros(np.float64, POINT_LANES)
        for start in range(0, len(point), POINT_LANES):
            exact = load(point, start, misses)
            codes = min(max(round(exact), 0.0), fill(exact, 255.0))
            store(out, start, codes)
            misses += abs(exact - codes)
        return Rounded(1.0, 0.0, lane_sum(misses) * MARGIN, 0)

    def accumulate(self, sums: Vector, words: Vector, word: Any) -> Vector:
        return instructions.add_byte_differences(sums, words, word)


class Bits(Codec):
    """Hamming distance between bits. Each value other than 0 and 1 is an error of one column."""

    word, part, total, columns_per_word = np.int32, np.uint8, np.int32, 32
    precision = "bits"

    def encode(self, point: Array, is_query: bool, out: Array) -> Rounded:
        misses = 0
        for byte in range(len(point) // 8):
            values = load(point, 8 * byte, zeros(np.float64, 8))
            out[byte] = bits(values == 1.0)
            misses += instructions.count_bits(bits((values != 0.0) & (values != 1.0)))
        return Rounded(1.0, 0.0, float(misses), 0)

    def accumulate(self, sums: Vector, words: Vector, word: Any) -> Vector:
        return instructions.add_bit_differences(sums, words, word)


_BY_DOT_PRODUCTS: dict[Space | None, tuple[type[Codec], ...]] = {
    Space.EUCLIDEAN: (Int8, Int8InHalves, Float32),
    Space.PRODUCT: (Int8Products, Int8ProductsInHalves, Float32Products),
}


def codecs_for(space: Space | None, width: int) -> list[Codec]:
    """List the filters that are sound for points of this width here, coarsest first."""
    slack = 16 * _EPSILON
    sound: list[tuple[bool, Codec]] = []
    if space in _BY_DOT_PRODUCTS:
        int8, in_halves, float32 = _BY_DOT_PRODUCTS[space]
        likely = min(1.0, 3 / math.sqrt(width))  # Errors mostly point across the gap, not along it.
        first = (int8 if ISA.byte_dot else in_halves)(slack, likely, INT8_BALANCE)
        sound.append((ISA.multiplies_bytes and 127 * 127 * width < 2**31, first))
        sound.append((True, float32(slack + 1.125 * width * _EPSILON, 1.0, _EPSILON)))
    elif space is Space.MANHATTAN:
        sound.append((bool(ISA.byte_differences), Bytes(slack)))
    elif space is Space.HAMMING:
        sound.append((True, Bits(slack)))
    return [codec for usable, codec in sound if usable and width <= 2**20]


lanes = dispatched(Codec.lanes)
word_lanes = dispatched(Codec.word_lanes)
encode = dispatched(Codec.encode)
run_words = dispatched(Codec.run_words)
open_run = dispatched(Codec.open_run)
accumulate = dispatched(Codec.accumulate)
close_run = dispatched(Codec.close_run)
fixed_terms = dispatched(Codec.fixed_terms)
query_terms = dispatched(Codec.query_terms)
bracket = dispatched(Codec.bracket)
bounds = dispatched(Codec.bounds)
shortened = dispatched(Codec.shortened)


@helper
def limit_terms(codec: Codec, limit: float, norm: float, error: float) -> tuple[float, float]:
    """Return the slope and threshold that pass all within ``limit``, or none if it is -inf."""
    if limit == -math.inf or max(limit, 0.0) + error >= _LARGEST_RADIUS:
        return 0.0, -math.inf if limit == -math.inf else math.inf
    return query_terms(codec, np.float64(limit), np.float64(norm), np.float64(error))
