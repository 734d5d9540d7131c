"""Rounding rows and queries on the GPU, to the codes that ``scan.cu`` reads.

The codecs are those of ``search.brute.codes``, with its terms, its grid and its sum of errors. Only
the rounding is written again here, for one thread and without vectors.
"""

import math
from typing import ClassVar, NamedTuple

import numpy as np

from knn_numba.distances.metric import Metric, embed
from knn_numba.rows.gpu import to_host
from knn_numba.runtime.arrays import Array
from knn_numba.runtime.jit import copy
from knn_numba.runtime.threads import spans
from knn_numba.search.brute.codes import (
    LARGEST_PEAK,
    OUTLIER,
    Codec,
    Int8,
    NegatedProducts,
    fixed_terms,
)
from knn_numba.search.brute.grid import Grid, choose_grid, query_scale, restate
from knn_numba.search.brute.pack import BASE, ERROR, NORM, SCALE
from knn_numba.search.cuda.memory import WARP_QUERIES, WARP_ROWS, Slab, round_up, row_at
from knn_numba.search.cuda.toolchain import (
    cuda,
    device_function,
    device_method,
    gpu_kernel,
    upload_fields,
    xp,
)
from knn_numba.search.index import MARGIN

GROUP = 8  # The codes of this many points are interleaved in memory.

_SAMPLE_ROWS = 256
_SMALLEST_PEAK = 1 / LARGEST_PEAK
_SQUARES_UNDERFLOW = 2.0**-60  # This covers the float32 squares that are subnormal.


class GpuCodec(Codec):
    """A codec that one GPU thread can apply."""

    words_per_chunk: ClassVar[int]
    # If this is false, the points are the rows themselves, neither centred nor scaled.
    embeds: ClassVar[bool] = True

    def locate(self, metric: Metric, row: Array, point: Array) -> float:
        """Write the row's point, and return that point's error."""
        return embed(metric, row, point)

    def magnitude(self, value: float) -> float:
        return abs(value)

    def round_point(self, point: Array, peak: float, out: Array) -> tuple[float, float, float]:
        """Fill ``out[chunk, word]``, and return the scale, the norm and the error of the code."""
        raise NotImplementedError


class Int8Dots(GpuCodec):
    """The CPU's int8 codes, with the rows signed too, since tensor cores allow that."""

    word, columns_per_word, words_per_chunk = np.uint32, 4, 16
    fixed_terms, query_terms = Int8.fixed_terms, Int8.query_terms

    def round_point(self, point: Array, peak: float, out: Array) -> tuple[float, float, float]:
        scale = np.float64(np.float32(max(peak, _SMALLEST_PEAK) / 127))
        inverse, squares, residuals = 1.0 / scale, 0, 0.0
        for word in range(out.size):
            packed = 0
            for column in range(4 * word, min(4 * word + 4, len(point))):
                exact = point[column] * inverse
                code = round(exact)
                packed |= (code & 255) << 8 * (column & 3)
                squares += code * code
                residuals += (exact - code) * (exact - code)
            out[word >> 4, word & 15] = packed
        # A code is at most 127, so each residual was computed to within 2**-44.
        error = math.sqrt(residuals) * MARGIN + len(point) * 2.0**-44
        return scale, scale * scale * squares, scale * error


class Int8Products(NegatedProducts, Int8Dots):  # type: ignore[misc]
    pass


class Float32Gaps(GpuCodec):
    """A float32 for each column. The total is the distance between two codes, in any norm."""

    word, columns_per_word, words_per_chunk = np.float32, 1, 4

    def round_point(self, point: Array, peak: float, out: Array) -> tuple[float, float, float]:
        residuals = 0.0
        for column in range(out.size):
            value = point[column] if column < len(point) else 0.0
            code = out[column >> 2, column & 3] = np.float32(value)
            residuals += magnitude(self, value - np.float64(code))
        return 1.0, 0.0, rounding_error(self, residuals, len(point))

    def rounding_error(self, residuals: float, width: int) -> float:
        """Bound what rounding a point does to a distance, given the sum of its residuals."""
        return residuals + _SQUARES_UNDERFLOW


class Float32Ratios(Float32Gaps):
    """For metrics that divide gaps by sizes, so that only relative rounding errors count."""

    embeds = False

    def locate(self, metric: Metric, row: Array, point: Array) -> float:
        copy(row, point)
        return 0.0

    def rounding_error(self, residuals: float, width: int) -> float:
        return width * 2.0**-23


class Float32Flags(Float32Ratios):
    """1 for each column that is not 0."""

    def locate(self, metric: Metric, row: Array, point: Array) -> float:
        for column in range(len(row)):
            point[column] = 1.0 if np.float64(row[column]) != 0 else 0.0
        return 0.0


class Float32WithNans(Float32Gaps):
    """For ``nan_euclidean``, which skips NaNs and scales the other gaps up to the full width."""

    embeds, locate = False, Float32Ratios.locate

    def magnitude(self, value: float) -> float:
        return abs(value) if value == value else 0.0

    def rounding_error(self, residuals: float, width: int) -> float:
        return (residuals + _SQUARES_UNDERFLOW) * math.sqrt(width)


locate = device_method(GpuCodec.locate)
magnitude = device_method(GpuCodec.magnitude)
round_point = device_method(GpuCodec.round_point)
rounding_error = device_method(Float32Gaps.rounding_error)


class Coder(NamedTuple):
    """All that turns a row into a code. Its arrays are on the GPU."""

    codec: GpuCodec
    metric: Metric
    grid: Grid  # Its centre is not padded.


class Codes(NamedTuple):
    """The codes of points in the order of their visit. NaN bases pad them to whole warps."""

    words: Array  # [group, chunk, point, word]
    terms: Array  # [position, term], with the terms of the CPU's `RowCodes`.


def coder_for(codec: GpuCodec, metric: Metric, rows: Array) -> Coder:
    """Fit a grid to a sample of the rows, which may be on a GPU."""
    width = metric.embedded_width(rows.shape[1])
    grid = Grid(np.zeros(width), 1.0, 0.0)
    if codec.embeds:
        sample = to_host(rows[:: len(rows) // _SAMPLE_ROWS | 1])
        grid = choose_grid(metric, np.ascontiguousarray(sample))
    grid = grid._replace(centre=grid.centre[:width])
    return Coder(codec, upload_fields(metric), upload_fields(grid))


def _count_chunks(codec: GpuCodec, width: int) -> int:
    return -(-width // (codec.columns_per_word * codec.words_per_chunk))


def code_bytes(codec: GpuCodec, width: int) -> int:
    """Return the size of a row's code, with its terms."""
    return 4 * codec.words_per_chunk * _count_chunks(codec, width) + 16


@device_function
def _clear(out: Array) -> None:
    for chunk in range(out.shape[0]):
        for word in range(out.shape[1]):
            out[chunk, word] = 0


@device_function
def _round_row(
    coder: Coder, row: Array, factor: float, point: Array, out: Array
) -> tuple[float, float, float]:
    """Do what `move_row` and `code_point` do on the CPU. Return the scale, norm and error."""
    codec, metric, grid = coder
    error = locate(codec, metric, row, point) * factor * grid.unit + grid.error
    size = peak = 0.0
    for column in range(len(point)):
        moved = point[column] = (point[column] * factor - grid.centre[column]) * grid.unit
        size, peak = size + magnitude(codec, moved), max(peak, magnitude(codec, moved))
    if not size + error <= LARGEST_PEAK:
        _clear(out)
        return 0.0, 0.0, OUTLIER
    scale, norm, rounding = round_point(codec, point, peak, out)
    error = (rounding + error + size * 2.0**-50) * MARGIN
    norm, error = restate(grid, metric, codec, point, norm, error)
    return scale, norm, error


@gpu_kernel(128, 1)
def _encode(
    coder: Coder, slab: Slab, are_queries: bool, start: int, count: int, points: Array, codes: Codes
) -> None:
    """Code ``count`` positions from ``start``. ``points[:, thread]`` is scratch."""
    thread = cuda.grid(1)
    if thread >= count:
        return
    position = start + thread
    out, terms = codes.words[position // GROUP, :, position % GROUP], codes.terms[position]
    if position < len(slab.rows):
        row = slab.rows[row_at(slab, position)]
        factor = query_scale(coder.grid, row) if are_queries else 1.0
        scale, norm, error = _round_row(coder, row, factor, points[:, thread], out)
        base = fixed_terms(coder.codec, scale, norm, error)[0]
    else:
        _clear(out)
        base, scale, norm, error = math.nan, 0.0, 0.0, 0.0
    terms[BASE], terms[SCALE], terms[ERROR], terms[NORM] = base, scale, error, norm


def _encode_all(coder: Coder, slab: Slab, are_queries: bool, n_bytes: int) -> Codes:
    unit, term = (WARP_QUERIES, np.float64) if are_queries else (WARP_ROWS, np.float32)
    codec, width, padded = coder.codec, len(coder.grid.centre), round_up(len(slab.rows), unit)
    shape = padded // GROUP, _count_chunks(codec, width), GROUP, codec.words_per_chunk
    codes = Codes(xp.empty(shape, codec.word), xp.empty((padded, 4), term))
    points = xp.empty((width, min(padded, max(1, n_bytes // (8 * width)))))
    for span in spans(padded, points.shape[1]):
        count = span.stop - span.start
        _encode[count, 1](coder, slab, are_queries, span.start, count, points, codes)
    return codes


def encode_rows(coder: Coder, slab: Slab, n_bytes: int) -> Codes:
    """Code a slab, with ``n_bytes`` of scratch."""
    return _encode_all(coder, slab, False, n_bytes)


def encode_queries(coder: Coder, queries: Array, n_bytes: int) -> Codes:
    """Code a block of queries. As on the CPU, their terms stay in float64."""
    return _encode_all(coder, Slab(queries), True, n_bytes)
