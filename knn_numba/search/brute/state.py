"""The state of one scan: the queries' codes, their candidates and their shortlists."""

import math
from typing import NamedTuple

import numpy as np

from knn_numba.distances.metric import Metric
from knn_numba.runtime import steering
from knn_numba.runtime.arrays import Array
from knn_numba.runtime.halves import for_kernels
from knn_numba.runtime.threads import checkpoint
from knn_numba.search import costs, topk
from knn_numba.search.brute.candidates import count_windows, empty_candidates, refine, share_limits
from knn_numba.search.brute.codes import TILE_QUERIES
from knn_numba.search.brute.pack import RowCodes, scratch_for
from knn_numba.search.brute.pairs import projected_workspace, workspace
from knn_numba.search.brute.projection import (
    Projection,
    empty_projected_queries,
    room_for_points,
    shorten_queries,
)
from knn_numba.search.brute.scan import code_queries
from knn_numba.search.brute.scan import scan as scan_panels
from knn_numba.search.brute.sweep import Sweep
from knn_numba.search.brute.tile import empty_query_codes
from knn_numba.search.request import UNLIMITED, Request

_BLOCK_QUERIES, _PROJECTED_BLOCK_QUERIES = 384, 1152
_FEWEST_BLOCK_QUERIES = 48  # With fewer queries, wide panels would be fetched too often.
_BLOCK_BYTES = 2**19  # This much of the queries' codes stays in the second-level cache.


class Scan(NamedTuple):
    """Training rows with their codes, and the choices that hold for a whole request."""

    metric: Metric
    rows: Array
    n_rows: int  # The number of rows that are packed, which may be only some of ``rows``.
    packed: RowCodes
    projection: Projection | None
    optimistic: bool  # Whether limits are optimistic or cautious; see `optimistic_rank`.

    @property
    def query_seconds(self) -> float:
        """The estimated time of one query."""
        pair = costs.scanned_pair(self.metric, self.rows.shape[1], self.packed.codec.precision)
        return self.n_rows * pair * (costs.PROJECTED_SHARE if self.projection else 1)

    @property
    def code_bytes(self) -> int:
        """The bytes of codes that a scan reads for each query."""
        short = self.projection.depth if self.projection else 0
        return int(self.packed.panels.shape[1] * self.packed.panels.itemsize + short)

    @property
    def block_queries(self) -> int:
        """The number of queries that meet each panel together.

        A turn on short codes is quicker, so their blocks are larger.
        """
        most = _PROJECTED_BLOCK_QUERIES if self.projection else _BLOCK_QUERIES
        count = min(most, max(_FEWEST_BLOCK_QUERIES, _BLOCK_BYTES // self.code_bytes))
        return count - count % TILE_QUERIES


class ScanState:
    """The state of a search in which each query has a list of candidates for each of ``n_parts``.

    Threads may share a state, provided that they take different queries or different parts.
    """

    def __init__(self, scan: Scan, request: Request, n_parts: int, capacity: int) -> None:
        self.scan, self.n_parts, self.n_queries = scan, n_parts, len(request.queries)
        packed, projection = scan.packed, scan.projection
        self.best, self._n_expected = topk.start(request), request.k
        self._radii = self.best.distances[:, 0].copy()
        self.candidates = empty_candidates(n_parts * self.n_queries, capacity, packed.rows.dtype)
        self._coded = empty_query_codes(packed, self.n_queries)
        self.projected = projection and empty_projected_queries(projection, self.n_queries)
        self.n_measured = 0
        meets_rows_again = self.n_queries * request.k >= len(scan.rows) // 2
        self._measurer = scan.metric.remembering(len(scan.rows) * meets_rows_again)

    def code(self, first: int, values: Array) -> None:
        """Encode the queries from ``first`` on, whose coordinates are ``values``."""
        metric, _, _, packed, projection, _ = self.scan
        arguments = metric, packed, values, first, self._coded, self._radii, self.candidates.states
        if projection and self.projected:
            points = room_for_points(len(values), projection)
            code_queries(*arguments, scratch_for(packed), (self.projected, points))
            scratch = scratch_for(packed, projection.depth)
            shorten_queries(
                packed.codec, projection.axes, points, first, self.projected.coded, scratch
            )
        else:
            code_queries(*arguments, scratch_for(packed), None)

    def sweep(
        self, panels: range, queries: range, seen: float, part: int = 0, extra_ranks: int = 0
    ) -> Sweep:
        """Describe a sweep for lists that have already seen the share ``seen`` of the rows."""
        scan, k = self.scan, self.best.k
        block = math.ceil(len(queries) / math.ceil(len(queries) / scan.block_queries))
        block += -block % TILE_QUERIES
        # Even a perfect filter passes about k * log(n / k) rows on the way to its limit.
        # Within a radius, `refine` forgives the hits, so only those in the list need allowing for.
        least = 3 * (k + 16) * math.log(2 + scan.n_rows / k)
        least = self.candidates.rows.shape[1] if k == UNLIMITED else least
        return Sweep(
            first_panel=panels.start,
            n_panels=len(panels),
            first_query=queries.start,
            n_queries=len(queries),
            block_queries=block,
            first_list=part * self.n_queries,
            k=k,
            extra_ranks=extra_ranks if scan.optimistic else k,
            seen=seen,
            seen_per_panel=1 / len(scan.packed.rows),
            base_budget=least,
            extra_budget=scan.packed.codec.most_passed * scan.n_rows,
        )

    def run(self, sweep: Sweep, both_sides: bool = False) -> Sweep | None:
        """Run a sweep. If a list gets overfull first, stop, and return the rest of the sweep."""
        checkpoint()
        packed, coded, queries = self.scan.packed, self._coded, self.projected
        if self.n_parts > 1:  # Each part has limits of its own.
            coded = coded._replace(terms=coded.terms.copy())
            queries = queries and queries._replace(
                coded=queries.coded._replace(terms=queries.coded.terms.copy())
            )
        n_lanes, work = packed.rows.shape[1], workspace(packed, sweep.block_queries)
        projected = queries and projected_workspace(queries, sweep.block_queries)
        row_limits = np.empty((2, 2, n_lanes), np.float32) if both_sides else (None, None)
        arguments = packed, coded, self.candidates, self.best.eligible, sweep, work, projected
        turn = scan_panels(*arguments, row_limits[0], row_limits[1])
        n_turns = sweep.n_panels * -(-sweep.n_queries // sweep.block_queries)
        return sweep._replace(first_turn=turn) if turn < n_turns else None

    def share_limits(self, span: slice, rank: int) -> None:
        """Lower the limits of some queries to the estimate of this rank among all their lists."""
        values = np.empty(self.n_parts * self.candidates.rows.shape[1], np.float32)
        share_limits(self.candidates, self.n_queries, (span.start, span.stop), rank, values)

    def overfull(self, span: slice) -> Array:
        """Return the queries in a span that have a list which is overfull, or half way there."""
        sizes = self.candidates.states["size"].reshape(self.n_parts, -1)[:, span]
        return span.start + np.flatnonzero(sizes.max(axis=0) > self.candidates.capacity // 2)  # type: ignore[no-any-return]

    def refine(self, queries: Array, values: Array, shared: bool = True) -> None:
        """Measure the candidates of some queries.

        ``shared`` says that other threads may be refining too, so this one needs its own scratch.
        """
        metric, rows, _, packed, _, _ = self.scan
        best = topk.of_queries(self.best, slice(None)) if shared else self.best
        queue = np.empty(self.n_parts * self.candidates.rows.shape[1], packed.rows.dtype)
        n_windows = count_windows(rows, len(queries), self._n_expected)
        n_windows = steering.size("refine_windows", n_windows)
        rows = for_kernels(rows)
        arguments = metric, self._measurer, rows, packed.grid, queries, values, n_windows
        count = refine(*arguments, self.candidates, best, queue, np.empty(len(queue)))
        self.n_measured += count

    def refine_at_end(self, values: Array, shared: bool, span: slice) -> None:
        """Refine a span of the queries, once every part has been scanned."""
        if self.n_parts > 1:
            self.share_limits(span, self.best.k)
        self.refine(np.arange(span.start, span.stop), values[span], shared)

    def outcomes(self) -> Array:
        outcomes: Array = self.candidates.states["outcome"]
        return outcomes if self.n_parts == 1 else outcomes.reshape(self.n_parts, -1).max(axis=0)
