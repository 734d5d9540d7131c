"""Search under a boolean metric. Counting bits gives exact distances, so nothing is refined."""

from typing import NamedTuple

import numpy as np

from knn_numba.distances.boolean import Boolean, of_counts
from knn_numba.runtime.arrays import Array
from knn_numba.runtime.instructions import add_bit_differences, lowest_bit, without_lowest_bit
from knn_numba.runtime.jit import kernel
from knn_numba.runtime.threads import parallel_map, spans
from knn_numba.runtime.vector import bits, cast, first_lanes, load, store, zeros
from knn_numba.search import costs
from knn_numba.search.index import Index, query_blocks
from knn_numba.search.request import Request
from knn_numba.search.topk import Shortlists, admits, offer, worst

_PANEL_ROWS, _WORD_BITS = 16, 32
_BLOCK_QUERIES, _TASK_CELLS = 256, 2**20


class _Bits(NamedTuple):
    words: Array  # int32: [query, word], or for training rows [panel, word, lane].
    counts: Array  # float64: the number of true columns in each row.


def _packed(rows: Array, n_spare: int, n_threads: int) -> _Bits:
    """Pack rows into bits, and add some spare rows of zeros."""
    words = np.zeros((len(rows) + n_spare, -(-rows.shape[1] // _WORD_BITS)), np.uint32)

    def pack(span: slice) -> None:
        packed = np.packbits(rows[span] != 0, axis=1)
        words.view(np.uint8)[span, : packed.shape[1]] = packed

    parallel_map(pack, spans(len(rows), max(1, _TASK_CELLS // rows.shape[1])), n_threads)
    return _Bits(words.view(np.int32), np.bitwise_count(words).sum(axis=1, dtype=np.float64))


@kernel
def _scan(
    metric: Boolean, rows: _Bits, n_rows: int, queries: _Bits, best: Shortlists, scratch: Array
) -> None:
    like = zeros(np.float64, _PANEL_ROWS)
    for panel in range(len(rows.words)):
        first = panel * _PANEL_ROWS
        in_rows, real = load(rows.counts, first, like), bits(first_lanes(like, n_rows - first))
        for query in range(len(queries.words)):
            differing = zeros(np.int32, _PANEL_ROWS)
            for word in range(queries.words.shape[1]):
                theirs = load(rows.words, (panel, word, 0), differing)
                differing = add_bit_differences(differing, theirs, queries.words[query, word])
            in_query, limit = queries.counts[query], worst(best, query)
            both = (in_rows + in_query - cast(differing, np.float64)) * 0.5
            values = of_counts(metric, in_query - both, in_rows - both, both)
            hits = bits(values <= limit) & real
            if hits:
                # Rows come in order, so if the panel's first row would lose a tie, all its rows
                # would.
                if not admits(best, query, limit, first):
                    hits &= bits(values < limit)
                store(scratch, 0, values)
                while hits:
                    offer(best, query, scratch[lowest_bit(hits)], first + lowest_bit(hits))
                    hits = without_lowest_bit(hits)


class BitScan(Index):
    """Keeps a bit for each cell, and counts the bits in which each row differs from a query."""

    metric: Boolean

    def __init__(self, rows: Array, metric: Boolean, n_threads: int) -> None:
        super().__init__(rows, metric)
        words, counts = _packed(rows, -len(rows) % _PANEL_ROWS, n_threads)
        panels = words.reshape(-1, _PANEL_ROWS, words.shape[1]).transpose(0, 2, 1)
        self._bits = _Bits(panels.copy(), counts)

    def blocks(self, request: Request) -> list[Array]:
        seconds = len(self.rows) * costs.bit_pair(self.rows.shape[1])
        return query_blocks(request, min(_BLOCK_QUERIES, costs.TASK / seconds))

    def fill(self, block: Request, best: Shortlists) -> None:
        queries = _packed(block.queries, 0, 1)
        _scan(self.metric, self._bits, len(self.rows), queries, best, np.empty(_PANEL_ROWS))
