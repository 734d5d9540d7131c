"""Finding and summing all the rows that are exactly as far as a query's k-th nearest.

Most such ties are short, and one more search within that distance lists them. A tie that fills that
search is *long*, and usually has one of two causes. If the training rows have many copies, they are
split into groups of equal rows and the rest, and an index of one row for each group is searched. If
equal queries tie with many different rows, as rows of zeros do under the cosine, one search serves
them all. Either way, `cells` sums the rows without visiting them again for each query.
"""

from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from knn_numba.rows.equal import first_copies
from knn_numba.rows.gpu import to_host
from knn_numba.runtime import steering
from knn_numba.runtime.arrays import Array
from knn_numba.runtime.threads import Once, spans
from knn_numba.search import costs
from knn_numba.search.plan import execute
from knn_numba.search.plan.segments import Segments
from knn_numba.search.request import EVERY_ROW, NO_ROW, Neighbors, Request, empty_neighbors
from knn_numba.voting.cells import Cells
from knn_numba.voting.pools import sum_ties
from knn_numba.voting.sums import Terms, TieSums

Derived = TypeVar("Derived")

_BLOCK_ENTRIES = 1 << 20
_FEWEST_MEMBERS = 4  # Fewer equal rows, or equal queries, are not worth a group.

# A search within a radius has room for this many times the rows that its query is known to have,
# and then for `_GROWTH` times as many each time it fills. A tree repeats a search cheaply. A scan
# reads every row again, so it is given more room at once.
_TREE_ROOM, _SCAN_ROOM, _GROWTH = 3, 16, 32
_SCOUTS, _FEWEST_FOR_SCOUTS = 16, 128


class IndexedRows(Protocol):
    """What a vote needs of the training rows. `neighbors.fitted.FittedRows` has it."""

    segments: Segments

    def unchecked_blocks(self, request: Request) -> Iterator[tuple[slice, Neighbors]]: ...

    def derived(self, name: Hashable, make: Callable[[], Derived]) -> Derived: ...

    def reindexed(self, rows: Array, n_threads: int, algorithm: str = "") -> "IndexedRows": ...


class _Part(NamedTuple):
    """An index of some of the training rows, and the ``numbers`` that results are to give them."""

    own_index: Segments
    numbers: Array | int = 0


class _Copies(NamedTuple):
    """Training rows, split into groups of equal ones and the rest."""

    members: Array
    groups: Array  # The group of each member.
    of_groups: Segments  # It has one row of each.
    rest: Array
    of_rest: Segments | None


class _Answer(NamedTuple):
    """Some of a request's ``queries``, and the rows that were found within their ``radii``."""

    queries: Array
    found: Neighbors
    radii: Array  # A query whose results filled up has NaN, at which no row lies.

    def unfinished(self) -> Array:
        return self.queries.compress(np.isnan(self.radii))

    def counts(self) -> Array:
        """Count the rows of each query that has all of its own."""
        return np.asarray((self.found.rows[~np.isnan(self.radii)] != NO_ROW).sum(axis=1))

    def at_radii(self) -> tuple[Array, Array]:
        """Return each row that is exactly at a radius, after its query's position here."""
        distances, rows = self.found
        owners, ranks = np.nonzero((distances == self.radii[:, None]) & (rows != NO_ROW))
        return owners, rows[owners, ranks]


def is_tree(index: Segments) -> bool:
    return index.largest.algorithm != "brute"


class TieFinder:
    """Sums the ties among some training rows. Any number of threads may use it at once.

    The rows keep their finder, so it does not keep them: that cycle would hold on to their memory.
    """

    def __init__(self, terms: Terms) -> None:
        self.terms, self._cells = terms, Once[Cells]()

    def sums(self, fitted: IndexedRows, request: Request) -> TieSums:
        """Sum the eligible rows at each query's radius. It is known to have k within that."""
        index, queries = fitted.segments, np.arange(len(request.queries))
        request = request._replace(
            k=request.k * (_TREE_ROOM if is_tree(index) else steering.size("tie_room", _SCAN_ROOM))
        )
        parts = [TieSums.none(self.terms)]
        if not self._cells:  # Finding the copies reads every row, so it waits for a long tie.
            long = []
            for answer in _search_within(_Part(index), request, queries, grows=False):
                parts.append(self._visit(answer, request))
                long.append(answer.unfinished())
            queries = np.sort(np.concatenate(long))
        if not len(queries):
            return TieSums.joined(parts)
        if (copies := _copies_of(fitted, request.n_threads)) is None:
            request = request._replace(k=_grown(index, request.k, queries))
            return TieSums.joined([*parts, *self._sum_rows(_Part(index), request, queries)])
        parts += self._sum_groups(copies, request, queries)
        if copies.of_rest:
            parts += self._sum_rows(_Part(copies.of_rest, copies.rest), request, queries)
        return self._merged(TieSums.joined(parts))

    def _visit(self, answer: _Answer, request: Request) -> TieSums:
        sums = sum_ties(answer.found, answer.radii, self.terms, request.n_threads)
        return sums._replace(queries=answer.queries[sums.queries])

    def _merged(self, sums: TieSums) -> TieSums:
        return sums.merged(self.terms.kinds_of(sums.examples))

    def _sum_groups(self, copies: _Copies, request: Request, queries: Array) -> Iterator[TieSums]:
        """Sum the groups of equal rows that these queries tie with."""
        members, groups, of_groups, _, _ = copies
        cells = self._cells.get(lambda: Cells(members, groups, of_groups.n_rows, self.terms))
        arrangement = cells.arranged_for(request.eligible)
        for answer in _search_within(_Part(of_groups), _unfiltered(request), queries):
            owners, tied = answer.at_radii()
            for span in spans(len(tied), 1 + _BLOCK_ENTRIES // cells.most_in_a_group):
                sums = cells.sums(arrangement, answer.queries[owners[span]], tied[span])
                yield self._merged(sums)

    def _sum_rows(self, part: _Part, request: Request, queries: Array) -> Iterator[TieSums]:
        """Sum the rows of a part that these queries tie with, searching once for equal queries."""
        some = request.of_queries(queries)
        assert some.radii is not None
        firsts = np.arange(len(queries))
        if not part.own_index.metric.is_precomputed:  # In a graph, a stored 0 is unlike a gap.
            firsts = first_copies(some.queries, request.n_threads, [some.radii])
        sizes = np.bincount(firsts)
        for answer in _search_within(part, request, queries[sizes[firsts] < _FEWEST_MEMBERS]):
            yield self._visit(answer, request)
        leaders = queries[np.flatnonzero(sizes >= _FEWEST_MEMBERS)]
        for answer in _search_within(part, _unfiltered(request), leaders):
            owners, rows = answer.at_radii()
            cells = Cells(rows, owners, len(answer.queries), self.terms)
            followers = np.flatnonzero(np.isin(queries[firsts], answer.queries))
            groups = answer.queries.searchsorted(queries[firsts[followers]])
            yield cells.sums(cells.arranged_for(request.eligible), queries[followers], groups)


def _unfiltered(request: Request) -> Request:
    return request._replace(eligible=EVERY_ROW, is_filtered=False)


def _search_within(
    part: _Part, request: Request, queries: Array, grows: bool = True
) -> Iterator[_Answer]:
    """Search for these rising queries, and again with more room for those whose results fill up.

    A few of many queries go ahead, to show how much room the others need. If the room may not grow
    and most of those few fill it, the others are not searched, and are reported as full.
    """
    index, numbers = part
    request = request._replace(k=min(request.k, index.n_rows))
    among = request.eligible
    if isinstance(numbers, np.ndarray) and len(queries):
        among = among.of_rows(numbers)

    def search(some: Array, room: int) -> Iterator[_Answer]:
        for span in spans(len(some), 1 + _BLOCK_ENTRIES // room):
            block = request._replace(k=room, eligible=among).of_queries(some[span])
            found = execute.search(index, block, numbers=numbers)
            is_full = (found.rows[:, -1] != NO_ROW) & (room < index.n_rows)
            assert block.radii is not None
            yield (answer := _Answer(some[span], found, np.where(is_full, np.nan, block.radii)))
            if grows and len(full := answer.unfinished()):
                yield from _search_within(part, request._replace(k=_grown(index, room, full)), full)

    room = request.k
    if len(queries) >= _FEWEST_FOR_SCOUTS:
        counts, is_scout = [], np.arange(len(queries)) % (len(queries) // _SCOUTS) == 0
        for answer in search(queries[is_scout], room):
            yield answer
            counts += answer.counts().tolist()
        queries = queries[~is_scout]
        if not grows and 2 * len(counts) < _SCOUTS:
            yield _Answer(queries, empty_neighbors(len(queries), 0), np.full(len(queries), np.nan))
            return
        # One long tie does not enlarge the room, but it does keep the room from shrinking.
        room = min(index.n_rows, max(2 * int(np.median(counts)), min(room, 2 * max(counts)), 1))
    yield from search(queries, room)


def _grown(index: Segments, room: int, queries: Array) -> int:
    """Return the room for some queries that filled ``room``.

    Among sparse rows, a query with a long tie has to measure most of the rows each time that it is
    asked. If there are few such queries, it costs less to give them room for every row at once.
    """
    is_sparse = index.largest.survey.method == "inverted_index" or index.metric.is_precomputed
    return index.n_rows if is_sparse and len(queries) < _FEWEST_FOR_SCOUTS else _GROWTH * room


def _copies_of(fitted: IndexedRows, n_threads: int) -> _Copies | None:
    """Split the rows, if so many are equal that it pays. That is done once for all votes."""

    def split() -> _Copies | None:
        if fitted.segments.metric.is_precomputed:
            return None
        firsts = first_copies(rows := to_host(fitted.segments.rows), n_threads)
        sizes = np.bincount(firsts)
        is_leader, pays = sizes >= _FEWEST_MEMBERS, sizes @ sizes >= costs.FEWEST_COPIES * len(rows)
        if not (steering.decides("tie_groups", bool(pays)) and is_leader.any()):
            return None
        leaders, is_member = np.flatnonzero(is_leader), is_leader[firsts]
        members, rest = np.flatnonzero(is_member), np.flatnonzero(~is_member)
        groups = (np.cumsum(is_leader) - 1)[firsts[members]]
        of_rest = fitted.reindexed(rows[rest], n_threads).segments if len(rest) else None
        of_groups = fitted.reindexed(rows[leaders], n_threads).segments
        return _Copies(members, groups, of_groups, rest, of_rest)

    return fitted.derived("copies", split)


def for_first_search(fitted: IndexedRows, n_threads: int) -> IndexedRows:
    """Index the rows by brute force, which measures copies once, where a cover tree would lose."""

    def choose() -> IndexedRows | None:
        if not (copies := _copies_of(fitted, n_threads)):
            return None
        sizes = np.bincount(copies.groups)
        if costs.ROWS_SCANNED_PER_VISIT * (sizes @ sizes) / fitted.segments.n_rows < len(
            sizes
        ) + len(copies.rest):
            return None
        return fitted.reindexed(fitted.segments.rows, n_threads, "brute")

    is_cover_tree = fitted.segments.largest.algorithm == "cover_tree"
    return (fitted.derived("brute", choose) if is_cover_tree else None) or fitted
