"""A query or two on few rows, in one kernel. Setting up the full scan would take far longer.

Every row gets a lower bound. The k lowest are measured, and then all that their distances allow.
"""

import math

import numpy as np

from knn_numba.distances.metric import Metric, distance
from knn_numba.runtime.arrays import Array
from knn_numba.runtime.halves import for_kernels
from knn_numba.runtime.instructions import lowest_bit, without_lowest_bit
from knn_numba.runtime.jit import helper, kernel, unsigned
from knn_numba.runtime.vector import bits, cast, fill, load, select, store, zeros
from knn_numba.search import topk
from knn_numba.search.brute.candidates import LIST_LANES, value_of_rank
from knn_numba.search.brute.codes import (
    Codec,
    Rounded,
    accumulate,
    bounds,
    close_run,
    fixed_terms,
    lanes,
    open_run,
    run_words,
    word_lanes,
)
from knn_numba.search.brute.grid import limit_for, move_row, query_scale
from knn_numba.search.brute.pack import ERROR, NORM, SCALE, RowCodes, Scratch, code_point
from knn_numba.search.request import ALL_ANSWERED, EVERY_ROW, Answer, Request, empty_neighbors


def serves(request: Request) -> bool:
    """Say whether the kernel can answer a request. It takes no radius, filter or large k."""
    return request.radii is None and request.eligible is EVERY_ROW and request.k <= topk.SORTED_K


def code_bytes(codec: Codec, width: int) -> int:
    """Return the bytes in the code of one point."""
    return -(-width // codec.columns_per_word) * np.dtype(codec.word).itemsize


@helper
def _bound_rows(packed: RowCodes, words: Array, rounded: Rounded, lowers: Array) -> None:
    """Write a lower bound for each lane of each panel. That of an empty lane is NaN."""
    codec, (scale, norm, error, start) = packed.codec, rounded
    weight, n_lanes = fixed_terms(codec, scale, norm, error)[1], packed.rows.shape[1]
    for panel in range(len(packed.rows)):
        totals, rows, terms = fill(lanes(codec), start), packed.panels[panel], packed.terms[panel]
        for first in range(unsigned(0), unsigned(len(rows)), unsigned(run_words(codec))):
            sums = open_run(codec, totals)
            for offset in range(run_words(codec)):
                at = first + unsigned(offset)
                sums = accumulate(codec, sums, load(rows, (at, 0), word_lanes(codec)), words[at, 0])
            totals = close_run(codec, totals, sums)
        like = cast(totals, np.float64)
        products = like * weight * load(terms, (SCALE, 0), like)
        theirs = load(terms, (NORM, 0), like), load(terms, (ERROR, 0), like)
        lower = bounds(codec, products, (norm, error), theirs, 1.0)[0]
        store(
            lowers,
            panel * n_lanes,
            select(load(packed.rows, (panel, 0), like) < 0.0, math.nan, lower),
        )


@kernel
def _search(
    metric: Metric,
    rows: Array,
    packed: RowCodes,
    queries: Array,
    floats: Array,
    words: Array,
    code: Array,
    distances: Array,
    found: Array,
) -> int:
    """Write each query's k best to ``distances`` and ``found``, and count the rows measured.

    ``floats`` and ``words`` are zeroed scratch, and ``code`` is the same memory as ``words``. Each
    argument costs about a microsecond to pass, so the other scratch is cut from ``floats``.
    """
    width, (n_panels, n_lanes), k = len(packed.grid.centre), packed.rows.shape, found.shape[1]
    scratch, like = Scratch(floats[0, :width], code, code), zeros(np.float32, LIST_LANES)
    lowers, n_measured = floats[3].view(np.float32), 0
    for query in range(len(queries)):
        best = topk.start_sorted(floats[1:2], floats[2:3].view(np.int64), k)
        values = queries[query]
        factor = query_scale(packed.grid, values)
        error = move_row(metric, packed.grid, values, factor, scratch.point)
        _bound_rows(packed, words, code_point(metric, packed, error, True, scratch), lowers)
        limit = value_of_rank(lowers, n_panels * n_lanes, k)
        for _ in range(2):
            for start in range(0, n_panels * n_lanes, LIST_LANES):
                chosen = bits(load(lowers, start, like) <= limit)
                while chosen:
                    slot = start + lowest_bit(chosen)
                    chosen, lowers[slot] = without_lowest_bit(chosen), math.nan
                    row = packed.rows[divmod(slot, n_lanes)]
                    topk.offer(best, 0, distance(metric, values, rows[row]), row)
                    n_measured += 1
            limit = limit_for(packed.grid, metric, values, topk.worst(best, 0))
        for rank in range(k):
            distances[query, rank] = best.distances[0, k - 1 - rank]
            found[query, rank] = best.rows[0, k - 1 - rank]
    return n_measured


def search(metric: Metric, rows: Array, packed: RowCodes, request: Request) -> Answer:
    """Answer a request that the kernel `serves`."""
    width, codec = len(packed.grid.centre), packed.codec
    floats = np.zeros((4, max(width, packed.rows.size // 2 + LIST_LANES)))
    words: Array = np.zeros((width, 1), codec.word)
    found = empty_neighbors(len(request.queries), request.k)
    n_measured = _search(
        metric,
        for_kernels(rows),
        packed,
        request.values(),
        floats,
        words,
        words.ravel().view(codec.part),
        *found,
    )
    return Answer(found, ALL_ANSWERED, {"rows measured": n_measured})
