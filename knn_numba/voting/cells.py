"""Summing groups of rows that tie for many queries, such as equal rows, without visiting them.

A *cell* is those members of a group that are of one kind, which means that they have the same
labels. The members are listed cell by cell, and within a cell by their key for a filter, so the
members that are eligible for a query form one run. Sums are exact, so the sums of a run are the
difference of two running totals.
"""

from typing import NamedTuple

import numpy as np

from knn_numba.runtime.arrays import Array, read_only
from knn_numba.runtime.jit import helper, plain_kernel, subroutine
from knn_numba.search.hits import offsets_of
from knn_numba.search.request import EVERY_ROW, Eligible, is_eligible
from knn_numba.voting.sums import Terms, TieSums, add_row

# Running totals are kept where each cell starts, and at this spacing within it. A row's sums may
# take hundreds of limbs, so keeping them for every member could take far more memory than the rows.
_MARK_SPACING = 16
_ALL_BUT_ONE = np.iinfo(np.uint64).max


class Arrangement(NamedTuple):
    """The members that are eligible for a request's queries, in order, with running totals."""

    members: Array
    starts: Array  # Where each cell starts, and then where the last one ends.
    marks: Array  # The positions among the members at which there are running totals.
    last_marks: Array  # For each position, the last of the marks that is not beyond it.
    running: Array  # [mark, position]: the sums of the members before the mark.
    eligible: Eligible  # The conditions that differ among the queries, with keys by member.
    # For each query, the position of one member that is left out, or -1. The array is empty if no
    # query leaves a row out.
    skipped: Array


class Cells:
    """The cells of some training rows. ``groups`` has the group of each member, counted from 0."""

    def __init__(self, members: Array, groups: Array, n_groups: int, terms: Terms) -> None:
        if len(terms.weights):
            members, groups = (each[terms.weights[members] > 0] for each in (members, groups))
        keys = groups << 32 | terms.kinds_of(members)
        order = np.argsort(keys, kind="stable")
        is_start = np.diff(keys[order], prepend=-1) != 0
        self._terms, self._members, self._cells = terms, members[order], is_start.cumsum() - 1
        self._examples = self._members[is_start]
        self._first_cells = groups[order[is_start]].searchsorted(np.arange(n_groups + 1))
        self.most_in_a_group = int(np.diff(self._first_cells).max(initial=1))
        self._whole = self._arranged(np.arange(len(members)), EVERY_ROW)

    def arranged_for(self, eligible: Eligible) -> Arrangement:
        """Arrange the members for the queries of one request.

        The members are sorted by the first condition that differs among the queries, which gives
        each query one run. Leaving each row out of its own vote costs nothing more. Under any
        further condition, the members of a run must be visited one by one.
        """
        if not eligible.keys.size:
            return self._whole
        (keys, ranges), is_kept = eligible, np.ones(len(self._members), bool)
        differing, left_out = [], None
        for condition, (first, count) in enumerate(ranges.transpose(1, 2, 0)):
            own = keys[:, condition]
            if (first == first[0]).all() and (count == count[0]).all():
                is_kept &= own[self._members] - first[0] < count[0]
            elif left_out is None and (count == _ALL_BUT_ONE).all() and self._number_rows(own):
                left_out = np.minimum(first - 1, len(keys))
            else:
                differing.append(condition)
        order, arrangement = np.flatnonzero(is_kept), self._whole
        if differing:
            own = keys[self._members[order]][:, differing]
            by_key = np.lexsort([own[:, 0], self._cells[order]])
            order, wanted = order[by_key], np.ascontiguousarray(ranges[:, differing])
            own = read_only(np.ascontiguousarray(own[by_key]))
            arrangement = self._arranged(order, Eligible(own, wanted))
        elif not is_kept.all():
            arrangement = self._arranged(order, EVERY_ROW)
        if left_out is None:
            return arrangement
        positions = np.full(len(keys) + 1, -1)
        positions[arrangement.members] = np.arange(len(order))
        return arrangement._replace(skipped=positions[left_out])

    def sums(self, arrangement: Arrangement, queries: Array, groups: Array) -> TieSums:
        """Sum the members of ``groups[i]`` that are eligible for ``queries[i]``, for each ``i``."""
        firsts = self._first_cells[groups]
        lengths = self._first_cells[groups + 1] - firsts
        queries = np.repeat(queries, lengths)
        cells = np.arange(len(queries)) + np.repeat(firsts - offsets_of(lengths)[:-1], lengths)
        sums = np.zeros((len(cells), self._terms.width), np.int64)
        _sum_eligible(arrangement, self._terms, queries, cells, sums)
        held = np.flatnonzero(sums[:, 0])
        return TieSums(queries[held], self._examples[cells[held]], sums.take(held, axis=0))

    def _number_rows(self, keys: Array) -> bool:
        """Say whether a condition's keys are the rows' numbers, so that each names one member."""
        are_numbers = np.array_equal(keys, np.arange(len(keys), dtype=np.uint64))
        return are_numbers and bool(np.bincount(self._members).max(initial=0) <= 1)

    def _arranged(self, order: Array, eligible: Eligible) -> Arrangement:
        members = self._members[order]
        starts = self._cells[order].searchsorted(np.arange(len(self._examples) + 1))
        is_mark = np.zeros(len(members) + 1, bool)
        is_mark[::_MARK_SPACING] = is_mark[starts] = True
        marks = np.flatnonzero(is_mark)
        running = np.zeros((len(marks), self._terms.width), np.int64)
        _sum_between_marks(members, marks, self._terms, running)
        running.cumsum(axis=0, out=running)
        parts = members, starts, marks, is_mark.cumsum() - 1, running
        return Arrangement(*parts, eligible, np.empty(0, np.int64))


@plain_kernel(lambda members: 4 * len(members))
def _sum_between_marks(members: Array, marks: Array, terms: Terms, sums: Array) -> None:
    for mark in range(1, len(marks)):
        _add_each(members[marks[mark - 1] : marks[mark]], terms, 1, sums[mark])


@helper
def _first_from(keys: Array, start: int, stop: int, key: int) -> int:
    """Return the first of a sorted run of members whose first key is at least ``key``."""
    while start < stop:
        middle = (start + stop) // 2
        start, stop = (middle + 1, stop) if keys[middle, 0] < key else (start, middle)
    return start


@subroutine
def _add_each(rows: Array, terms: Terms, sign: int, sums: Array) -> None:
    for row in rows:
        add_row(sums, terms, row, sign)


@helper
def _add_before(cells: Arrangement, terms: Terms, position: int, sign: int, sums: Array) -> None:
    """Add all the members before a position or, with a ``sign`` of -1, take them away."""
    mark = cells.last_marks[position]
    for limb in range(len(sums)):
        sums[limb] += sign * cells.running[mark, limb]
    if cells.marks[mark] < position:
        _add_each(cells.members[cells.marks[mark] : position], terms, sign, sums)


@helper
def _add_run(
    cells: Arrangement, terms: Terms, query: int, run: tuple[int, int], sums: Array
) -> None:
    """Add the members of a run that are eligible for a query. All meet its first condition."""
    if cells.eligible.keys.shape[1] <= 1:
        _add_before(cells, terms, run[1], 1, sums)
        _add_before(cells, terms, run[0], -1, sums)
        return
    for position in range(*run):
        if is_eligible(cells.eligible, query, position):
            _add_each(cells.members[position : position + 1], terms, 1, sums)


@plain_kernel(lambda sums: 2 * sums.size)
def _sum_eligible(
    cells: Arrangement, terms: Terms, queries: Array, wanted: Array, sums: Array
) -> None:
    """Add to ``sums[i]`` the members of cell ``wanted[i]`` that are eligible for ``queries[i]``."""
    keys, ranges = cells.eligible
    for pair, query in enumerate(queries):
        start, stop = cells.starts[wanted[pair]], cells.starts[wanted[pair] + 1]
        low, high = start, stop
        if keys.shape[1]:
            first, end = ranges[query, 0, 0], ranges[query, 0, 0] + ranges[query, 0, 1]
            low, high = _first_from(keys, start, stop, first), _first_from(keys, start, stop, end)
            if end < first:  # The range wraps around.
                _add_run(cells, terms, query, (start, high), sums[pair])
                high = stop
        _add_run(cells, terms, query, (low, high), sums[pair])
        skipped = cells.skipped[query] if len(cells.skipped) else -1
        if start <= skipped < stop and is_eligible(cells.eligible, query, skipped):
            _add_each(cells.members[skipped : skipped + 1], terms, -1, sums[pair])
