"""An index whose rows come and go.

The rows lie in *segments*, oldest first, each with an index of its own. New rows make a new
segment, which takes in the latest ones unless they are several times its size. So there are
O(log n) segments, and a row is indexed O(log n) times. A removed row is ineligible until its
segment is rebuilt. To the outside the live rows are numbered from 0, as in an index of them alone.
"""

from collections.abc import Callable
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from knn_numba.rows.gpu import to_host
from knn_numba.rows.sparse import stacked
from knn_numba.runtime.arrays import Array, read_only
from knn_numba.runtime.threads import Once
from knn_numba.search.densify import index_for
from knn_numba.search.index import Index
from knn_numba.search.merge import merge
from knn_numba.search.narrowing import CALL_COST, Build, Narrowing, RowCosts, search_rows
from knn_numba.search.numpy_scan import unless_compiled
from knn_numba.search.request import Eligible, Neighbors, Request

_GROWTH = 2  # A segment is at least this many times as large as the next.
_QUERY_COST = 2.0**14  # What a further segment costs a query besides its rows.
_FEW_QUERIES = 3  # So few are served faster with no radius.


class _Tombstones(NamedTuple):
    """Which of a segment's rows are live."""

    is_live: Array  # [row, 1]: 1 or 0, as `Eligible.keys` has it.
    places: Array  # Each live row's place among the live ones.


class _Segment(NamedTuple):
    rows: Array  # As they were given. The index may have made sparse ones dense.
    plain: Index
    filtering: Index  # What takes a filtered request.
    n_live: int
    tombstones: _Tombstones | None = None

    def live_rows(self) -> Array:
        rows: Array = to_host(self.rows)
        if self.tombstones is not None:
            rows = rows[np.flatnonzero(self.tombstones.is_live)]
        return rows

    def index_for(self, request: Request) -> Index:
        return self.filtering if request.is_filtered else self.plain

    def own_keys(self, keys: Array, first: int) -> Array:
        """Pick `Eligible.keys` for these rows. Being live is a last condition, if some are not."""
        keys = keys[first : first + self.n_live]
        if self.tombstones is None:
            return keys
        if not keys.size:
            return self.tombstones.is_live
        return read_only(
            np.hstack([keys.take(self.tombstones.places, axis=0), self.tombstones.is_live])
        )

    def search(self, request: Request, keys: Array, first: int) -> Neighbors:
        """Answer a request, given `own_keys`. The live rows are numbered from ``first``."""
        index, wanted = self.index_for(request), request.eligible.ranges
        if self.tombstones is None:
            return search_rows(index, request._replace(eligible=Eligible(keys, wanted)), first)
        live = np.ones((len(request.queries), 1, 2), np.uint64)
        eligible = Eligible(keys, np.hstack([wanted, live]) if wanted.size else live)
        found = search_rows(index, request._replace(eligible=eligible), self.tombstones.places)
        found.rows[found.rows < self.n_live] += first
        return found


class _SplitKeys(NamedTuple):
    """A table of keys, and each segment with its `own_keys` and the number of its first row."""

    keys: Array
    parts: list[tuple[_Segment, Array, int]]


class Segments(Index):
    """The ``index`` of some ``rows``, from which others are made by `extended` and `without`.

    Its answers never change. ``build`` indexes rows that ``store`` has put in the right form.
    """

    takes_sparse = True

    def __init__(
        self, rows: Array, index: Index, build: Build, store: Callable[[Array], Array]
    ) -> None:
        self._build, self._store = build, store
        self.metric, self._costs = index.metric, RowCosts.of(rows, index.metric)
        self._uses_kernels = index.device != "cpu"  # Until then, small jobs may run in NumPy.
        self._set([self._segment(rows, index)])

    def _segment(self, rows: Array, index: Index) -> _Segment:
        # A GPU scans all its rows sooner than the host could pick among them.
        narrows = index.device == "cpu" and not index.metric.is_precomputed
        return _Segment(rows, index, Narrowing(index, self._build) if narrows else index, len(rows))

    def _indexed(self, rows: Array, n_threads: int) -> _Segment:
        return self._segment(rows, self._build(rows, n_threads))

    def _set(self, segments: list[_Segment]) -> None:
        self._segments, self._n_rows = segments, sum(each.n_live for each in segments)
        self._joined = Once[_Segment]()
        self._latest: _SplitKeys | None = None
        self._forgone = 0.0  # What one segment would have saved so far.

    def _with(self, segments: list[_Segment]) -> "Segments":
        other = object.__new__(Segments)
        vars(other).update(vars(self))
        other._set(segments)
        return other

    def _rebuilt(self, parts: list[Array], n_threads: int) -> _Segment:
        return self._indexed(self._store(stacked(parts)), n_threads)

    @property
    def n_rows(self) -> int:
        return self._n_rows

    @property
    def largest(self) -> Index:
        return self._segments[0].plain

    @property
    def is_whole(self) -> bool:
        """Say whether there is one segment, with no row removed."""
        return len(segments := self._segments) == 1 and segments[0].tombstones is None

    @property
    def rows(self) -> Array:  # type: ignore[override]
        """The live rows, which are a copy unless the index `is_whole`."""
        if self.is_whole:
            return self._segments[0].rows
        return self._store(stacked([each.live_rows() for each in self._segments]))

    def extended(self, rows: Array, n_threads: int) -> "Segments":
        """Return an index of these rows and then some more, which it copies."""
        segments, parts = [*self._segments], [rows]
        while segments and segments[-1].n_live < _GROWTH * sum(map(len, parts)):
            parts.insert(0, segments.pop().live_rows())
        return self._with([*segments, self._rebuilt(parts, n_threads)])

    def without(self, is_kept: Array, n_threads: int) -> "Segments":
        """Return an index of the rows where ``is_kept`` is true. Some row must be."""
        ends = list(accumulate(each.n_live for each in self._segments))
        segments = []
        for segment, kept in zip(self._segments, np.split(is_kept, ends[:-1]), strict=False):
            if 0 < (n_live := int(kept.sum())) < segment.n_live:
                is_live = np.ones((len(segment.rows), 1), np.uint64)
                if segment.tombstones is not None:
                    is_live[:] = segment.tombstones.is_live
                is_live[is_live != 0] = kept
                places = np.maximum(np.cumsum(is_live, dtype=np.int64) - 1, 0)
                segment = segment._replace(
                    n_live=n_live, tombstones=_Tombstones(read_only(is_live), places)
                )
                if 2 * n_live < len(segment.rows):
                    segment = self._rebuilt([segment.live_rows()], n_threads)
            if n_live:
                segments.append(segment)
        return self._with(segments)

    def whole(self, n_threads: int) -> Index:
        """Become one segment with no removed rows, and return its index."""
        if not self.is_whole:
            self._segments = [self._joined.get(lambda: self._indexed(self.rows, n_threads))]
            self._latest = None
        return self.largest

    def takes_all_at_once(self, request: Request) -> bool:
        return self.is_whole and self._segments[0].index_for(request).takes_all_at_once(request)

    def search(self, request: Request) -> Neighbors:
        if self._uses_kernels:
            return self._search(request)
        return unless_compiled(self, request, self._move_to_kernels)

    def _move_to_kernels(self, request: Request) -> Neighbors:
        found = self._search(request)
        self._uses_kernels = not request.is_filtered  # A filter may leave nothing to search.
        return found

    def _search(self, request: Request) -> Neighbors:
        if not self.is_whole:
            self._join_if_it_pays(len(request.queries), request.n_threads)
        segments = self._segments
        if len(segments) == 1 and segments[0].tombstones is None and not request.is_filtered:
            return index_for(segments[0].plain, request).search(request)
        request = request._replace(queries=to_host(request.queries))
        if len(segments) == 1 and segments[0].tombstones is None:
            return search_rows(segments[0].filtering, request, 0)
        found: list[Neighbors] = []
        for segment, keys, first in self._split_keys(segments, request.eligible.keys).parts:
            found.append(segment.search(request, keys, first))
            if not first and len(request.queries) > _FEW_QUERIES:
                # The largest segment rules out most other rows.
                request = request._replace(radii=found[0].distances[:, -1].copy())
        return merge(found, request.k)[0] if len(found) > 1 else found[0]

    def _split_keys(self, segments: list[_Segment], keys: Array) -> _SplitKeys:
        """Share out a table of keys. That costs more than a few queries, so the latest is kept."""
        if (latest := self._latest) and latest.keys is keys:
            return latest
        firsts = accumulate((each.n_live for each in segments), initial=0)
        pairs = zip(segments, firsts, strict=False)
        split = _SplitKeys(keys, [(each, each.own_keys(keys, at), at) for each, at in pairs])
        if keys.size:
            self._latest = split
        return split

    def _join_if_it_pays(self, n_queries: int, n_threads: int) -> None:
        """Rebuild as one segment, once the others and removed rows have cost more than that."""
        segments = self._segments
        n_stored, n_further = sum(len(each.rows) for each in segments), len(segments) - 1
        # Small segments are scanned less well, so their rows count as half wasted.
        n_wasted = n_stored - self.n_rows + (self.n_rows - segments[0].n_live) / 2
        query_cost = n_wasted * self._costs.to_scan + n_further * _QUERY_COST
        self._forgone += n_queries * query_cost + n_further * CALL_COST
        if self._forgone > self.n_rows * self._costs.to_index:
            self.whole(n_threads)
