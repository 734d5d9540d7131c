"""The low-precision forms of a row, and the bounds that each gives on a distance.

A *codec* rounds a point x, already centred and scaled, to x' and reports ``error >= |x - x'|``.
A code is stored as *words*, each of which fills one SIMD lane. The tile sums one *total* over the
words of two codes, such as their dot product, and keeps a row unless

    total * row.scale * weight + row.error * slope + row.base > threshold

``scale`` and ``error`` come from `encode`, ``base`` and ``weight`` from `fixed_terms`, and
``slope`` and ``threshold`` from `query_terms`. The names follow ``docs/internals/proofs.md``.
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
# The bytes in the totals of one query against one panel.
PANEL_BYTES = ISA.register_bytes * ISA.panel_registers
POINT_LANES = 16  # Points are padded with zeros to a multiple of this.
# The typical rounding error of an int8 code, over the length of its point. It was set on the
# "glosses" and "tokens" workloads.
INT8_RELATIVE_ERROR = 2.0**-7

# The number of rows in a panel of 4-byte words, and in a panel of 8-byte words.
SHORT_LANES = PANEL_BYTES // 4
LONG_LANES = SHORT_LANES if ISA.byte_matrix else PANEL_BYTES // 8

_DIFFERENCE_LANES = PANEL_BYTES // np.dtype(DIFFERENCE_WORD).itemsize
_EPSILON = 2.0**-24  # Float32's unit roundoff.
# A point's *peak* is its largest magnitude. For peaks in this range, float32 holds every product.
_SMALLEST_PEAK, LARGEST_PEAK = 2.0**-40, 2.0**40
_UNDERFLOW = 2.0**-100

# A point too far out for float32 is given this error, which exceeds every radius that is tested.
OUTLIER = 2.0**60
_LARGEST_RADIUS = OUTLIER / 32
# Under inner products no limit is set below `LOWEST_LIMIT`. An outlier is given a lower bound that
# is lower still, so that it passes every test.
LOWEST_LIMIT, _OUTLIER_BOUND = -(2.0**100), -(2.0**110)


Terms = tuple[Lanes, Lanes]  # A point's norm and its error.


class Rounded(NamedTuple):
    """What rounding did to a point.

    Under inner products, `ProductGrid.restate` replaces ``norm`` with the point's offset, and
    ``error`` with its uncertainty.
    """

    scale: float  # x' = scale * code
    norm: float  # |x'|**2, or 0 if the codec's test has no use for it.
    error: float  # An upper bound on |x - x'|.
    start: Any  # The initial value of each total, if the point is a query.


class _Allowances(NamedTuple):
    slack: float  # Eta: the relative allowance for the filter's own float32 arithmetic.
    # The share of a pair's error bound that its true error seldom exceeds.
    likely_share: float = 1.0
    # Kappa, for inner products: a typical rounding error over the length of its point.
    relative_error: float = 1.0


class Codec(_Allowances):
    word: ClassVar[type]  # The unit that a lane reads.
    part: ClassVar[type]  # The unit that `encode` writes.
    total: ClassVar[type]
    columns_per_word: ClassVar[int]
    precision: ClassVar[Precision]  # The name under which `search.costs` knows the codec.
    # A query for which more than this share of the rows pass is given up, since a finer codec will
    # serve it better.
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
        """Return the ``base`` that a point has as a row, and the ``weight`` it has as a query."""
        return 0.0, 1.0

    def query_terms(self, limit: float, norm: float, error: float) -> tuple[float, float]:
        """Return the ``slope`` and ``threshold`` that keep every row within the limit."""
        return -1.0 - self.slack, (limit + error) * (1.0 + self.slack) + _UNDERFLOW

    def bracket(self, product: float, norms: float) -> tuple[float, float]:
        """Return a lower and an upper bound on ``|q' - x'|``.

        ``product`` is the first term of the tile's test, and ``norms`` is the sum of the two norms.
        """
        return product * (1.0 - self.slack), product * (1.0 + self.slack)

    def bounds(self, product: Lanes, query: Terms, row: Terms, share: float) -> tuple[Lanes, Lanes]:
        """Return a pair's lower bound, and an estimate that allows for a share of its errors."""
        lower, upper = bracket(self, product, query[0] + row[0])
        error = (query[1] + row[1]) * MARGIN
        return lower - error, upper + share * error

    def shortened(self, short: Rounded, whole: Terms, dropped: float) -> Terms:
        """Return the norm and the error of a short code, given those of the whole code.

        Projecting the point on the axes took at most ``dropped`` from its squared length.
        """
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
def _summarise(scale: float, squares: Vector, residuals: Vector, width: int, start: Any) -> Rounded:
    # A code is at most 127, so each residual was computed to within 2**-44.
    error = math.sqrt(lane_sum(residuals)) * MARGIN + width * 2.0**-44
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
        square, allowance = norms + product, self.slack * norms + _UNDERFLOW
        return math.sqrt(max(square - allowance, 0.0)), math.sqrt(square + allowance)


@helper
def _round_to_bytes(point: Array, scale: float, is_query: bool, out: Array) -> Rounded:
    # Some instructions need one unsigned operand, so a row's bytes are stored with `LANE_OFFSET`
    # added. That adds LANE_OFFSET * sum(query) to each total, which a query's start cancels.
    inverse, shift = 1.0 / scale, 0.0 if is_query else float(LANE_OFFSET)
    sums = squares = residuals = zeros(np.float64, POINT_LANES)
    for start in range(0, len(point), POINT_LANES):
        exact = load(point, start, sums) * inverse
        codes = round(exact)
        store(out, start, codes + shift)
        sums, squares = sums + codes, multiply_add(codes, codes, squares)
        residuals = multiply_add(exact - codes, exact - codes, residuals)
    return _summarise(scale, squares, residuals, len(point), -LANE_OFFSET * int(lane_sum(sums)))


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
    """Return the largest sum of magnitudes that one 16-bit half of a lane would meet in a run.

    Positive and negative coordinates are summed apart.
    """
    low, peak = load(_LOW_HALF, 0, zeros(np.float64, POINT_LANES)), 0.0
    for start in range(0, len(point), POINT_LANES):
        values = load(point, start, low)
        for half in (values * low, values * (1.0 - low)):
            peak = max(peak, lane_sum(max(half, 0.0)), -lane_sum(min(half, 0.0)))
    return peak


class Int8InHalves(Int8):
    """`Int8` for AVX2, which multiplies bytes into 16-bit sums that are costly to widen.

    Each 16-bit half of a lane therefore sums eight products, over a *run* of four words, before it
    is widened. A query is rounded so coarsely that those sums cannot overflow: among its eight
    codes, those of one sign sum to at most 123, plus 4 for their rounding. A row's bytes are at
    most 255, and 127 * 255 fits in 16 bits.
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
        squares = residuals = zeros(np.float64, POINT_LANES)
        for start in range(0, len(point), POINT_LANES):
            exact = load(point, start, squares) * inverse
            codes = cast(cast(exact, np.float32), np.float64)
            store(out, start, codes)
            squares = multiply_add(codes, codes, squares)
            residuals = multiply_add(exact - codes, exact - codes, residuals)
        return _summarise(scale, squares, residuals, len(point), 0)

    def accumulate(self, sums: Vector, words: Vector, word: Any) -> Vector:
        return multiply_add(words, word, sums)


@helper
def squared_uncertainty(codec: Codec, length: float, error: float) -> float:
    """Return the part of a point's squared uncertainty that is due to its code and to the tile."""
    kappa = codec.relative_error
    return (kappa + codec.slack) * length * length + error * error / kappa


class NegatedProducts(Codec):
    """The negated inner product, as ``q.offset + x.offset - q'.x'``.

    The offsets make up for the centring of the points. Each point also has an *uncertainty*, chosen
    so that the value for a pair is off by at most the product of its two uncertainties. The methods
    receive the offset as ``norm`` and the uncertainty as ``error``.
    """

    def fixed_terms(self, scale: float, norm: float, error: float) -> tuple[float, float]:
        return norm - self.slack * abs(norm) if error < OUTLIER else _OUTLIER_BOUND, -scale

    def query_terms(self, limit: float, norm: float, error: float) -> tuple[float, float]:
        allowance = self.slack * (abs(limit) + abs(norm)) + _UNDERFLOW
        return -error * (1.0 + self.slack), limit - norm + allowance

    def bounds(self, product: Lanes, query: Terms, row: Terms, share: float) -> tuple[Lanes, Lanes]:
        value = query[0] + row[0] + product
        allowance = self.slack * (abs(query[0]) + abs(row[0])) + _UNDERFLOW
        error = query[1] * row[1] * (1.0 + self.slack)
        error = select(query[1] + row[1] < OUTLIER, error, -_OUTLIER_BOUND)
        return value - allowance - error, value + allowance + share * error

    def shortened(self, short: Rounded, whole: Terms, dropped: float) -> Terms:
        rounding = squared_uncertainty(self, math.sqrt(short.norm) + short.error, short.error)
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
        residuals = zeros(np.float64, POINT_LANES)
        for start in range(0, len(point), POINT_LANES):
            exact = load(point, start, residuals)
            codes = min(max(round(exact), 0.0), fill(exact, 255.0))
            store(out, start, codes)
            residuals += abs(exact - codes)
        return Rounded(1.0, 0.0, lane_sum(residuals) * MARGIN, 0)

    def accumulate(self, sums: Vector, words: Vector, word: Any) -> Vector:
        return instructions.add_byte_differences(sums, words, word)


class Bits(Codec):
    """Hamming distance between bits. Each value other than 0 and 1 is an error of one column."""

    word, part, total, columns_per_word = np.int32, np.uint8, np.int32, 32
    precision = "bits"

    def encode(self, point: Array, is_query: bool, out: Array) -> Rounded:
        residuals = 0
        for byte in range(len(point) // 8):
            values = load(point, 8 * byte, zeros(np.float64, 8))
            out[byte] = bits(values == 1.0)
            residuals += instructions.count_bits(bits((values != 0.0) & (values != 1.0)))
        return Rounded(1.0, 0.0, float(residuals), 0)

    def accumulate(self, sums: Vector, words: Vector, word: Any) -> Vector:
        return instructions.add_bit_differences(sums, words, word)


_BY_DOT_PRODUCTS: dict[Space | None, tuple[type[Codec], ...]] = {
    Space.EUCLIDEAN: (Int8, Int8InHalves, Float32),
    Space.PRODUCT: (Int8Products, Int8ProductsInHalves, Float32Products),
}


def codecs_for(space: Space | None, width: int) -> list[Codec]:
    """List the codecs that are sound for points of this width on this CPU, coarsest first."""
    slack = 16 * _EPSILON
    sound: list[tuple[bool, Codec]] = []
    if space in _BY_DOT_PRODUCTS:
        int8, in_halves, float32 = _BY_DOT_PRODUCTS[space]
        # A rounding error points in a random direction, so in many dimensions only a small share of
        # it lies along the gap between two points.
        likely_share = min(1.0, 3 / math.sqrt(width))
        first = (int8 if ISA.byte_dot else in_halves)(slack, likely_share, INT8_RELATIVE_ERROR)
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
    """As `query_terms`, but a limit of -inf passes no row, and a huge limit passes every row."""
    if limit == -math.inf or max(limit, 0.0) + error >= _LARGEST_RADIUS:
        return 0.0, -math.inf if limit == -math.inf else math.inf
    return query_terms(codec, np.float64(limit), np.float64(norm), np.float64(error))
