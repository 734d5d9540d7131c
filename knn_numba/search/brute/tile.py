"""The register tile: six queries against one panel, with no table of distances ever stored."""

from typing import NamedTuple

import numpy as np

from knn_numba.runtime.arrays import Array
from knn_numba.runtime.jit import helper, unsigned
from knn_numba.runtime.vector import Vector, bits, cast, fill, load, multiply_add, store
from knn_numba.search.brute.codes import TILE_QUERIES, accumulate, lanes
from knn_numba.search.brute.pack import BASE, ERROR, SCALE, Layout

GAIN, PULL, LIMIT = range(3)  # The columns of `Probes.terms`.

assert TILE_QUERIES == 6, "`tile` names one total for each query"


class Probes(NamedTuple):
    """A block of queries as the tile reads them, padded to whole tiles."""

    words: Array  # [query, word]. The last word is what a total starts from.
    terms: Array  # [query, term], float32. A NaN limit passes no row.


class Hits(NamedTuple):
    """The queries for which some row of the current panel passed."""

    queries: Array
    masks: Array  # Which lanes passed.
    products: Array  # [hit, lane]: total * row.scale.


@helper
def _test(totals: Vector, terms: Array, probes: Probes, query: int, hits: Hits, n_hits: int) -> int:
    """Note the lanes that pass. There is no branch: a miss is written too, then overwritten."""
    products = cast(totals, np.float32)
    products *= load(terms, (SCALE, 0), products)
    bases, errors = load(terms, (BASE, 0), products), load(terms, (ERROR, 0), products)
    own = probes.terms[unsigned(query)]
    scores = multiply_add(products, own[GAIN], multiply_add(errors, own[PULL], bases))
    mask = bits(scores <= own[LIMIT])
    slot = unsigned(n_hits)
    hits.queries[slot], hits.masks[slot] = query, mask
    store(hits.products, (slot, 0), products)
    return n_hits + (mask != 0)  # type: ignore[no-any-return]


@helper
def tile(layout: Layout, panel: int, probes: Probes, first: int, hits: Hits, n_hits: int) -> int:
    """Test a panel against queries ``first:first + 6``; add to ``hits`` and return their number."""
    codec, like, depth = layout.codec, lanes(layout.codec), layout.panels.shape[1]
    rows, q = layout.panels[unsigned(panel)], probes.words[unsigned(first) :]
    end = unsigned(depth)
    t0, t1, t2 = fill(like, q[0, end]), fill(like, q[1, end]), fill(like, q[2, end])
    t3, t4, t5 = fill(like, q[3, end]), fill(like, q[4, end]), fill(like, q[5, end])
    for word in range(end):
        words = load(rows, (word, 0), like)
        t0 = accumulate(codec, t0, words, q[0, word])
        t1 = accumulate(codec, t1, words, q[1, word])
        t2 = accumulate(codec, t2, words, q[2, word])
        t3 = accumulate(codec, t3, words, q[3, word])
        t4 = accumulate(codec, t4, words, q[4, word])
        t5 = accumulate(codec, t5, words, q[5, word])
    terms = layout.terms[unsigned(panel)]
    n_hits = _test(t0, terms, probes, first, hits, n_hits)
    n_hits = _test(t1, terms, probes, first + 1, hits, n_hits)
    n_hits = _test(t2, terms, probes, first + 2, hits, n_hits)
    n_hits = _test(t3, terms, probes, first + 3, hits, n_hits)
    n_hits = _test(t4, terms, probes, first + 4, hits, n_hits)
    return _test(t5, terms, probes, first + 5, hits, n_hits)
