"""The brute-force index: which filter a query meets, in what blocks, on which threads."""

import functools
import math
from collections.abc import Callable

import numpy as np

from knn_numba.distances.metric import Metric, Space
from knn_numba.runtime.arrays import Array
from knn_numba.runtime.threads import checkpoint, parallel_map
from knn_numba.search import direct, topk
from knn_numba.search.brute.axes import leading_axes
from knn_numba.search.brute.codes import TILE_QUERIES, Codec, Int8, codecs_for
from knn_numba.search.brute.pack import Layout, pack
from knn_numba.search.brute.pool import EXACT, MISSED, count_windows, pool_bytes
from knn_numba.search.brute.scan import Plan, scan
from knn_numba.search.brute.sieve import Sieve, make_sieve
from knn_numba.search.embedding import sample_rows
from knn_numba.search.index import INLINE_COST, TASK_COST, Batch, Index

_FEWEST_ROWS = 512  # Below this, or at fewer than this many rows for each neighbour...
_ROWS_PER_NEIGHBOUR = 8  # ...no filter repays its overhead.
_SCANS_PER_PACK = 16  # Packing takes about as long as this many direct scans.
_MOST_MISSED = 1 / 8  # Past this share of the queries, bold guesses cost more than they save.
_SCANS_PER_SIEVE = 1024  # Making a sieve takes about as long as it saves on this many queries...
_SIEVE_COST = 2.0**31  # ...and on this much more work, for choosing its axes.
_SIEVE_GAIN = 3  # In speed, on the "fashion" workload.
_FEWEST_TO_SIFT = 32  # Fewer queries than this do not repay unpacking the panels.
_BLOCK_QUERIES = 384
_BLOCK_BYTES = 2**19  # Of the queries' codes or values: they stay in the second-level cache.
_PAIR_COST = 4  # What a pair costs the direct scan besides its columns.
_TEST_COLUMNS = 24  # And a filter, counted in columns.

# (queries, shortlists, part, number of parts) -> each query's outcome.
_PartScan = Callable[[Array, topk.Best, int, int], Array | int]


@functools.lru_cache(maxsize=8)
def _scrambled(n_panels: int) -> Array:
    """Order panels so that any stretch is spread over them all, even if the rows are sorted."""
    stride = int(n_panels * (math.sqrt(5) - 1) / 2) + 1
    while math.gcd(stride, n_panels) > 1:
        stride += 1
    return np.arange(n_panels) * stride % n_panels


def _run(batch: Batch, blocks: list[Array], query_cost: float, scan_part: _PartScan) -> Array:
    """Search the blocks and return each query's outcome.

    The training rows are cut into parts too, if the blocks are too few for the threads or too
    slow for Ctrl-C.
    """
    block_cost = query_cost * len(blocks[0])
    n_for_threads = min(batch.n_threads // len(blocks), int(block_cost / INLINE_COST))
    n_parts = max(1, n_for_threads, int(block_cost / TASK_COST / 2))
    inner_threads = max(1, batch.n_threads // len(blocks))

    def search_block(ids: Array) -> Array:
        queries, radii = batch.take(ids), batch.radii[ids]
        outcomes, best = np.full(len(ids), EXACT), None

        def search_part(part: int) -> tuple[topk.Best, Array | int]:
            checkpoint()
            found = topk.start(radii, batch.k)
            return found, scan_part(queries, found, part, n_parts)

        for first in range(0, n_parts, inner_threads):
            parts = range(first, min(first + inner_threads, n_parts))
            for found, outcome in parallel_map(search_part, parts, inner_threads):
                np.maximum(outcomes, outcome, out=outcomes)
                if best is None:
                    best = found
                else:
                    topk.merge(best, found)
        assert best is not None
        topk.finish(best, ids, batch.out)
        return outcomes

    return np.concatenate(parallel_map(search_block, blocks, batch.n_threads))


def _filters_for(rows: Array, metric: Metric) -> list[Codec]:
    if len(rows) < _FEWEST_ROWS:
        return []
    if metric.space is Space.HAMMING and np.isin(sample_rows(rows, 64), (0, 1)).mean() < 0.99:
        return []
    return codecs_for(metric.space, metric.embedded_width(rows.shape[1]))


def _row_cost(metric: Metric, n_features: int, codec: Codec | None) -> float:
    """Estimate what one row costs one query, in the units of `Metric.cost`."""
    if codec is None:
        return metric.cost(n_features) + _PAIR_COST
    return codec.cost * (metric.embedded_width(n_features) + _TEST_COLUMNS)


def query_cost(rows: Array, metric: Metric) -> float:
    """Estimate what brute force would spend on one query, if its first filter works."""
    return len(rows) * _row_cost(
        metric, rows.shape[1], next(iter(_filters_for(rows, metric)), None)
    )


class BruteForce(Index):
    """Tests every row, by the coarsest filter that works for each query."""

    name = "brute"

    def __init__(self, rows: Array, metric: Metric, n_threads: int) -> None:
        super().__init__(rows, metric)
        self._codecs = _filters_for(rows, metric)
        self._layouts = [pack(metric, rows, codec, n_threads) for codec in self._codecs[:1]]
        self._n_scanned_directly = self._n_guessed = self._n_missed = 0
        self._sieve: Sieve | None = None
        self._work_until_sieve = _SCANS_PER_SIEVE * query_cost(rows, metric) + _SIEVE_COST
        self.n_refined = 0  # Rows measured in float64 so far: a gauge for benchmarks.

    def _search(self, batch: Batch) -> None:
        ids = np.arange(len(batch.queries))
        if batch.k * _ROWS_PER_NEIGHBOUR <= len(self.rows):
            for level, codec in enumerate(self._codecs):
                layouts = self._layouts
                if level == len(layouts):
                    if self._n_scanned_directly + len(ids) < _SCANS_PER_PACK:
                        break
                    layouts = [*layouts, pack(self.metric, self.rows, codec, batch.n_threads)]
                    self._layouts = layouts
                ids = self._filter(batch, ids, layouts[level])
                if len(ids) == 0:
                    return
            self._n_scanned_directly += len(ids)
        self._scan_directly(batch, ids)

    def _filter(self, batch: Batch, ids: Array, layout: Layout) -> Array:
        """Search with one filter and return the queries that it could not settle."""
        bold = self._n_missed <= _MOST_MISSED * self._n_guessed + 8
        outcomes = self._scan(batch, ids, layout, bold)
        missed = outcomes == MISSED
        if bold:
            self._n_guessed += len(ids)
            if missed.any():
                self._n_missed += int(missed.sum())
                outcomes[missed] = self._scan(batch, ids[missed], layout, bold=False)
        return ids[outcomes != EXACT]  # type: ignore[no-any-return]

    def _sieve_for(self, layout: Layout, n_queries: int, n_threads: int) -> Sieve | None:
        """Return the sieve, if there is one. It is tried once enough queries have come to pay."""
        if n_queries < _FEWEST_TO_SIFT or not isinstance(layout.codec, Int8):
            return None
        self._work_until_sieve -= n_queries * query_cost(self.rows, self.metric)
        if self._work_until_sieve <= 0:
            self._work_until_sieve = math.inf
            if axes := leading_axes(self.metric, self.rows, layout.grid):
                self._sieve = make_sieve(layout, axes, n_threads)
        return self._sieve

    def _scan(self, batch: Batch, ids: Array, layout: Layout, bold: bool) -> Array:
        panels = _scrambled(len(layout.panels))
        sieve = self._sieve_for(layout, len(ids), batch.n_threads)

        def scan_part(queries: Array, best: topk.Best, part: int, n_parts: int) -> Array:
            share = panels[len(panels) * part // n_parts : len(panels) * (part + 1) // n_parts]
            # Even a perfect filter passes about k * log(n / k) rows on the way to its limit.
            n_rows, k = len(self.rows) / n_parts, batch.k
            budget = layout.codec.most_passed * n_rows + 3 * (k + 16) * math.log(2 + n_rows / k)
            plan = Plan(share, int(budget), bold, count_windows(self.rows, len(queries), k))
            states = scan(self.metric, self.rows, layout, plan, queries, best, sieve)
            self.n_refined += int(states["n_refined"].sum())
            return states["outcome"]

        # Refinement is charged as if a query used a tenth of its budget.
        pair_cost = _row_cost(self.metric, self.rows.shape[1], layout.codec)
        pair_cost += layout.codec.most_passed / 10 * self.metric.cost(self.rows.shape[1])
        cost = len(self.rows) * pair_cost
        code_bytes = layout.panels[0, :, 0].nbytes
        most = min(_BLOCK_QUERIES, max(8 * TILE_QUERIES, TASK_COST / cost))
        if sieve is not None:  # More queries then share the unpacking of each panel.
            most, cost = most * _SIEVE_GAIN, cost / _SIEVE_GAIN
        most = min(most, _BLOCK_BYTES / code_bytes)
        blocks = batch.blocks(ids, most, pool_bytes(batch.k) + code_bytes, TILE_QUERIES)
        return _run(batch, blocks, cost * max(1, TILE_QUERIES // len(ids)), scan_part)

    def _scan_directly(self, batch: Batch, ids: Array) -> None:
        n_rows, n_features = self.rows.shape

        def scan_part(queries: Array, best: topk.Best, part: int, n_parts: int) -> int:
            start, stop = n_rows * part // n_parts, n_rows * (part + 1) // n_parts
            direct.scan(
                self.metric, self.rows, start, stop, queries, best, direct.scratch_for(queries)
            )
            return EXACT

        cost = n_rows * _row_cost(self.metric, n_features, None)
        most = min(_BLOCK_BYTES / (8 * n_features + 16 * batch.k), max(32, TASK_COST / 4 / cost))
        _run(batch, batch.blocks(ids, most), cost, scan_part)
        self.n_refined += n_rows * len(ids)
