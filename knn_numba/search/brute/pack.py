"""Packing: rows become panels of codes, with one row in each SIMD lane."""

import math
from typing import NamedTuple

import numpy as np

from knn_numba.distances.metric import Metric
from knn_numba.rows.sampling import sample_rows
from knn_numba.runtime import record
from knn_numba.runtime.arrays import Array, aligned_zeros
from knn_numba.runtime.halves import for_kernels
from knn_numba.runtime.instructions import prefetch_row
from knn_numba.runtime.jit import helper, kernel
from knn_numba.runtime.threads import parallel_map, spans
from knn_numba.search import costs
from knn_numba.search.brute.codes import OUTLIER, PANEL_BYTES, Codec, Rounded, encode, fixed_terms
from knn_numba.search.brute.grid import Grid, choose_grid, move_row, restate, sample_size
from knn_numba.search.index import MARGIN, scrambling_stride

BASE, SCALE, ERROR, NORM = range(4)  # The rows of `RowCodes.terms`.


class RowCodes(NamedTuple):
    """The codes of the training rows, with all else that the filter knows of them."""

    codec: Codec
    grid: Grid
    rows: Array  # [panel, lane]: the training row, or -1 in a panel's last lanes if they are empty.
    panels: Array  # [panel, word, lane]
    terms: Array  # [panel, term, lane], float32. An empty lane has a NaN base.
    largest_errors: Array  # [panel], float32


class Scratch(NamedTuple):
    point: Array
    parts: Array  # The code, as `encode` writes it.
    words: Array  # The same memory, as the tile reads it.


def scratch_for(packed: RowCodes, width: int = 0) -> Scratch:
    """Allocate scratch for one point of this ``width``, which by default is the grid's."""
    codec, width = packed.codec, width or len(packed.grid.centre)
    words: Array = np.zeros(-(-width // codec.columns_per_word), codec.word)
    return Scratch(np.zeros(width), words.view(codec.part), words)


@helper
def round_point(codec: Codec, error: float, is_query: bool, scratch: Scratch) -> Rounded:
    """Encode the point in ``scratch``, and add the rounding error to its ``error`` so far."""
    if not error < OUTLIER:
        return Rounded(0.0, 0.0, OUTLIER, 0)
    scale, norm, rounding, start = encode(codec, scratch.point, is_query, scratch.parts)
    return Rounded(scale, norm, (rounding + error) * MARGIN, start)


@helper
def code_point(
    metric: Metric, packed: RowCodes, error: float, is_query: bool, scratch: Scratch
) -> Rounded:
    """As `round_point` for a point on the grid, with the terms that the codec's test wants."""
    scale, norm, error, start = round_point(packed.codec, error, is_query, scratch)
    norm, error = restate(packed.grid, metric, packed.codec, scratch.point, norm, error)
    return Rounded(scale, norm, error, start)


@helper
def store_row(packed: RowCodes, panel: int, lane: int, code: Array, rounded: Rounded) -> None:
    words, terms = packed.panels[panel], packed.terms[panel]
    scale, norm, error, _ = rounded
    terms[BASE, lane] = fixed_terms(packed.codec, scale, norm, error)[0]
    terms[SCALE, lane], terms[ERROR, lane], terms[NORM, lane] = scale, error, norm
    packed.largest_errors[panel] = max(packed.largest_errors[panel], terms[ERROR, lane])
    for word in range(len(words)):
        words[word, lane] = code[word]


@kernel
def _pack(metric: Metric, rows: Array, panels: Array, packed: RowCodes, scratch: Scratch) -> None:
    """Fill these panels with the codes of the rows that ``packed.rows`` assigns to them."""
    n_lanes = packed.rows.shape[1]
    for at, panel in enumerate(panels):
        for lane in range(n_lanes):
            row, (skip, ahead) = packed.rows[panel, lane], divmod(lane + 4, n_lanes)
            prefetch_row(rows, packed.rows[panels[min(at + skip, len(panels) - 1)], ahead])
            if row >= 0:
                error = move_row(metric, packed.grid, rows[row], 1.0, scratch.point)
                rounded = code_point(metric, packed, error, False, scratch)
                store_row(packed, panel, lane, scratch.words, rounded)
            else:
                packed.terms[panel, BASE, lane] = math.nan


def empty_row_codes(codec: Codec, grid: Grid, rows: Array, width: int) -> RowCodes:
    (n_panels, n_lanes), depth = rows.shape, -(-width // codec.columns_per_word)
    panels = aligned_zeros((n_panels, depth + -depth % codec.run_words(), n_lanes), codec.word)
    terms = aligned_zeros((n_panels, 4, n_lanes), np.float32)
    return RowCodes(codec, grid, rows, panels, terms, np.zeros(n_panels, np.float32))


def pack(metric: Metric, rows: Array, ids: Array, codec: Codec, n_threads: int) -> RowCodes:
    """Round ``rows[ids]`` with ``codec``, so that any range of panels is a fair sample of them.

    Adjacent rows are often alike, which would mislead the estimated limits. So the rows are dealt
    out like cards, and the panels receive them in a scrambled order.
    """
    n_lanes = PANEL_BYTES // np.dtype(codec.total).itemsize
    n_panels = -(-len(ids) // n_lanes)
    order = np.arange(n_panels) * scrambling_stride(n_panels) % n_panels
    deck = np.full(n_panels * n_lanes, -1, ids.dtype)
    deck[: len(ids)] = ids
    dealt = np.empty((n_panels, n_lanes), ids.dtype)
    dealt[order] = deck.reshape(n_lanes, n_panels).T
    grid = choose_grid(metric, rows[sample_rows(ids, sample_size(metric, len(ids)))])
    codes = empty_row_codes(codec, grid, dealt, metric.embedded_width(rows.shape[1]))
    panel_seconds = n_lanes * costs.packed_row(metric, rows.shape[1])
    parallel_map(
        lambda span: _pack(metric, for_kernels(rows), order[span], codes, scratch_for(codes)),
        spans(n_panels, max(1, int(costs.SHORT_TASK / panel_seconds))),
        n_threads,
    )
    record.count("rows packed", len(ids))
    return codes
