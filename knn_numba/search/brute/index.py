"""The brute-force index: which steps a query meets, and when each is worth building."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from knn_numba.distances.metric import Metric, Space
from knn_numba.rows.sampling import sample_rows
from knn_numba.runtime.arrays import Array
from knn_numba.runtime.cpu import ISA
from knn_numba.runtime.threads import Once
from knn_numba.search import direct
from knn_numba.search.brute import axes, few, join
from knn_numba.search.brute.blocks import search_in_blocks
from knn_numba.search.brute.candidates import EXACT, GIVEN_UP, MISSED
from knn_numba.search.brute.clusters import Clusters, find_clusters
from knn_numba.search.brute.codes import Codec, Int8, codecs_for
from knn_numba.search.brute.duplicates import WithCopies, find_copies
from knn_numba.search.brute.pack import RowCodes, pack
from knn_numba.search.brute.projection import Projection, project_rows
from knn_numba.search.brute.search import Filter
from knn_numba.search.brute.ties import are_whole, search_past_ties
from knn_numba.search.embedding import embed_rows
from knn_numba.search.index import TASK_COST, Index
from knn_numba.search.request import NO_ROW, Neighbors, Request

# No filter repays its overhead on fewer rows than this, in all or for each neighbour.
_FEWEST_ROWS, _ROWS_PER_NEIGHBOUR = 512, 8
SCANS_PER_PACK = 16  # Packing takes about as long as this many direct scans.
_MOST_MISSED = 1 / 8  # Past this share of the queries, optimistic limits cost more than they save.
_TEST_COLUMNS = 24  # What a pair costs a filter besides its columns, counted in columns.
_WIDE = 1536  # Narrower rows are not worth the check that int8 can tell them apart.
_FEWEST_TO_DIVIDE = 8192  # The clusters of fewer rows would be too small to have filters.
_TIE_ROWS = 64  # The direct scan that finds the earliest ties covers this many rows per neighbour.

# These were set on the "glosses" and "fashion" workloads.
_SCANS_PER_PROJECTION = 1536  # Projecting the rows takes as long as it saves on this many queries.
_AXES_COST = 2.0**31  # Choosing the axes is worth trying once the scans have cost this much more.
_FEWEST_TO_PROJECT = 32  # Fewer queries than this do not repay unpacking the panels.


@dataclass
class History:
    """What earlier searches have shown. It steers speed alone, so threads may race to update it."""

    n_unsettled: int = 0  # Queries that the first filter could not settle.
    n_optimistic: int = 0
    n_missed: int = 0
    n_projectable: int = 0  # Queries that the projection filter could have served.
    n_refined: int = 0  # Rows measured in float64, which benchmarks track.

    @property
    def favours_optimism(self) -> bool:
        return self.n_missed <= _MOST_MISSED * self.n_optimistic + 8


def _codecs_for(rows: Array, n_rows: int, metric: Metric) -> list[Codec]:
    if n_rows < _FEWEST_ROWS:
        return []
    if metric.space is Space.HAMMING and np.isin(sample_rows(rows, 64), (0, 1)).mean() < 0.99:
        return []
    codecs = codecs_for(metric.space, metric.embedded_width(rows.shape[1]))
    return codecs[1:] if len(codecs) > 1 and _too_wide_for_bytes(rows, metric) else codecs


def _too_wide_for_bytes(rows: Array, metric: Metric) -> bool:
    """Say whether the errors of int8, which grow with the width, would blur most distances."""
    if rows.shape[1] < _WIDE:
        return False
    points = embed_rows(metric, sample_rows(rows, 24))[0]
    with np.errstate(all="ignore"):
        points -= points.mean(axis=0)
        gaps = np.array([np.sort(np.linalg.norm(points - each, axis=1))[1:] for each in points[:6]])
        error = np.median(np.abs(points).max(axis=1)) / 127 * math.sqrt(rows.shape[1] / 12)
        # A query's codes are coarser where their products must be added in 16 bits.
        return bool(np.mean(gaps <= gaps[:, :1] + (2 if ISA.byte_dot else 3.6) * error) > 0.5)


def _row_cost(metric: Metric, n_features: int, codec: Codec) -> float:
    """Estimate what one row costs one query in a filter, in the units of `Metric.cost`."""
    return codec.cost * (metric.embedded_width(n_features) + _TEST_COLUMNS)


def query_cost(rows: Array, metric: Metric) -> float:
    """Estimate what brute force would spend on one query, if its first filter works."""
    for codec in _codecs_for(rows, len(rows), metric):
        return len(rows) * _row_cost(metric, rows.shape[1], codec)
    return len(rows) * direct.row_cost(metric, rows.shape[1])


def brute_force(rows: Array, metric: Metric, n_threads: int) -> Index:
    """Index the rows, or only the distinct ones if there are many copies."""
    # A user's function might tell zeros of different signs apart.
    copies = metric.is_known and len(rows) >= _FEWEST_ROWS and find_copies(rows, n_threads)
    index = BruteForce(rows, metric, n_threads, copies.firsts if copies else None)
    return WithCopies(index, copies) if copies else index


class BruteForce(Index):
    """Tests every row, or those in the rising ``ids``, by the coarsest filter that works."""

    name = "brute"

    def __init__(
        self, rows: Array, metric: Metric, n_threads: int, ids: Array | None = None
    ) -> None:
        super().__init__(rows, metric)
        dtype = np.int32 if len(rows) < 2**31 else np.int64
        self._ids = np.arange(len(rows), dtype=dtype) if ids is None else ids.astype(dtype)
        self.history = History()
        self._codes = [
            (codec, Once[RowCodes]()) for codec in _codecs_for(rows, len(self._ids), metric)
        ]
        self._projection, self._clusters = Once[Projection | None](), Once[Clusters | None]()
        self._is_whole = Once[bool]()
        if self._codes:
            self.codes(0, n_threads)

    def codes(self, level: int, n_threads: int) -> RowCodes:
        """Return the rows as one of the filters reads them, coarsest first."""
        codec, once = self._codes[level]
        return once.get(lambda: pack(self.metric, self.rows, self._ids, codec, n_threads))

    def search(self, request: Request) -> Neighbors:
        if not self._codes or request.k * _ROWS_PER_NEIGHBOUR > len(self._ids):
            return self._scan_directly(request, self._ids)
        if few.suits(packed := self.codes(0, request.n_threads), request):
            found, n_refined = few.search(self.metric, self.rows, packed, request)
            self.history.n_refined += n_refined
            return found
        return self._filter(0, request, self._past_ties)

    def takes_all_at_once(self, request: Request) -> bool:
        if not self._codes or request.queries is not self.rows:
            return False
        return join.pays(self.rows, request.k, self._query_cost(self._codes[0][0]))

    def among(self, ids: Array, n_threads: int) -> Index:
        return BruteForce(self.rows, self.metric, n_threads, ids)

    def rehearse(self) -> None:
        """Run every filter in every way, whether or not it would pay."""
        request = Request(self.rows, 1)
        for level in range(len(self._codes)):
            packed = self.codes(level, 1)
            plain = Filter(self.metric, self.rows, len(self._ids), packed, None, True)
            projection = self._project(request, packed) if isinstance(packed.codec, Int8) else None
            for filtered in (plain, plain._replace(projection=projection)):
                for run in (search_in_blocks, join.join):
                    run(filtered, request, self._query_cost(packed.codec))
            in_parts = Request(self.rows[:1], 1, n_threads=2)
            search_in_blocks(plain, in_parts, TASK_COST / 8)

    def _query_cost(self, codec: Codec) -> float:
        return len(self._ids) * _row_cost(self.metric, self.rows.shape[1], codec)

    def _filter(
        self, level: int, request: Request, next_step: Callable[[Request], Neighbors]
    ) -> Neighbors:
        """Search with one filter, and pass on the queries that it cannot settle."""
        history, packed = self.history, self.codes(level, request.n_threads)
        projection = self._projection_for(request, packed)
        optimistic = history.favours_optimism
        filtered = Filter(self.metric, self.rows, len(self._ids), packed, projection, optimistic)
        cost = self._query_cost(packed.codec) / (2 if projection else 1)
        joined = self.takes_all_at_once(request)
        run = join.join if joined else search_in_blocks
        found, outcomes, n_refined = run(filtered, request, cost)
        history.n_optimistic += optimistic * len(outcomes)
        history.n_refined += n_refined
        if optimistic and len(ids := np.flatnonzero(outcomes == MISSED)):
            cautious = filtered._replace(optimistic=False, projection=None)
            missed = request.of_queries(ids)
            again, outcomes[ids], n_refined = search_in_blocks(cautious, missed, cost)
            found.distances[ids], found.rows[ids] = again
            history.n_missed += len(ids)
            history.n_refined += n_refined
        if len(ids := np.flatnonzero(outcomes != EXACT)):
            rest = request.of_queries(ids)
            # A join gives up the rows that are not packed, and any that outgrow its short lists.
            settled = self._filter(level, rest, next_step) if joined else next_step(rest)
            found.distances[ids], found.rows[ids] = settled
        return found

    def _past_ties(self, request: Request) -> Neighbors:
        """Take the queries that the first filter gave up, once they have been enough to matter."""
        self.history.n_unsettled += len(request.queries)
        if self.history.n_unsettled < SCANS_PER_PACK:
            return self._scan_directly(request, self._ids)
        n_first = min(_TIE_ROWS * max(request.k, 8), max(2 * request.k, len(self._ids) // 8))
        first_rows, next_nearer = self._ids[:n_first], self.metric.next_nearer
        if next_nearer(np.ones(1)) is None:
            return self._by_clusters(request)
        check_rows = partial(are_whole, self.rows, request.n_threads)
        if are_whole(request.queries) and self._is_whole.get(check_rows):
            earliest = self._scan_directly(request, first_rows)
            nearer = next_nearer(earliest.distances[:, -1])
            if nearer is not None and (earliest.rows != NO_ROW).all():
                search = partial(self._filter, 0, next_step=self._by_clusters)
                return search_past_ties(request, earliest, nearer, search)
        return self._by_clusters(request)

    def _by_clusters(self, request: Request) -> Neighbors:
        """Search each tight cluster apart or, if there are none, take the finer steps."""

        def index_of(ids: Array) -> Index:
            # A part that is nearly all the rows could be divided in the same way for ever.
            part = BruteForce(self.rows, self.metric, request.n_threads, ids)
            part.history = self.history
            if 8 * len(ids) > 7 * len(self._ids):
                part._clusters.get(lambda: None)
            return part

        find = partial(find_clusters, self._ids, self.rows.shape[1], index_of, request.n_threads)
        # Rows that are near by inner product need not be near in space.
        divides = len(self._ids) >= _FEWEST_TO_DIVIDE and self.metric.space is not Space.PRODUCT
        if divides and (clusters := self._clusters.get(find)):
            return clusters.search(request)
        scan_all = partial(self._scan_directly, ids=self._ids)
        return self._filter(1, request, scan_all) if len(self._codes) > 1 else scan_all(request)

    def _scan_directly(self, request: Request, ids: Array) -> Neighbors:
        self.history.n_refined += len(ids) * len(request.queries)
        return direct.search(self.metric, self.rows, ids, request)

    def _projection_for(self, request: Request, packed: RowCodes) -> Projection | None:
        """Return the projection filter, if there is one. It is tried once it could have paid."""
        if len(request.queries) < _FEWEST_TO_PROJECT or not isinstance(packed.codec, Int8):
            return None
        self.history.n_projectable += len(request.queries)
        spare = self.history.n_projectable - _SCANS_PER_PROJECTION
        if spare * self._query_cost(packed.codec) < _AXES_COST:
            return None
        return self._projection.get(lambda: self._project(request, packed))

    def _project(self, request: Request, packed: RowCodes) -> Projection | None:
        """Choose axes for the limits that some of these queries have, and project the rows."""
        sample = self.metric, packed.grid, self.rows, self._ids
        if not axes.NARROWEST <= self.rows.shape[1] <= axes.WIDEST or not axes.looks_flat(*sample):
            return None
        trial = request.of_queries(sample_rows(np.arange(len(request.queries)), _FEWEST_TO_PROJECT))
        # On average over a scan, a limit is that of a somewhat larger k.
        # In a join a pair has two chances to pass, as it would at a larger k still.
        k = (request.k + 20) * (3 if self.takes_all_at_once(request) else 1)
        trial = trial._replace(k=min(k, len(self._ids)))
        filtered = Filter(self.metric, self.rows, len(self._ids), packed, None, True)
        found, outcomes, _ = search_in_blocks(filtered, trial, self._query_cost(packed.codec))
        queries, farthest = trial.values(), found.distances[:, -1].tolist()
        with np.errstate(over="ignore"):
            limits = np.array(
                [*map(partial(packed.grid.limit_for, self.metric), queries, farthest)]
            )
        limits[outcomes == GIVEN_UP] = np.inf
        chosen = axes.leading_axes(*sample, queries, limits, request.n_threads)
        return None if chosen is None else project_rows(packed, chosen, request.n_threads)
