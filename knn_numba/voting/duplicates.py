"""Identical rows, which tie for every query, counted without being visited.

A *group* is many copies of one row, and a *cell* is those of them that can form one pool. Each
member's part in its cell's sums is written in fixed point. Those sums are exact, so they do not
depend on the order of rows, and the sum of any run of members is a difference of running totals.
"""

from typing import NamedTuple

import numpy as np

from knn_numba.estimator.targets import Labels, Targets
from knn_numba.runtime.arrays import Array, read_only
from knn_numba.runtime.jit import helper, kernel
from knn_numba.search.equal_rows import first_copies
from knn_numba.search.request import EVERY_ROW, Eligible, is_eligible, offsets_of
from knn_numba.voting.pools import Pools, run_starts, targets_by_row, units_of

_FEWEST_MEMBERS = 4
_FEWEST_COPIES = 16  # If the average row has fewer, visiting them costs less than new indexes.
_LIMBS, _LIMB = 3, 2.0**31  # A term has 93 bits, and 2**32 of them can be added up.
_LEAST_WEIGHT = 2.0**-62  # Of the largest in its cell. A smaller one is raised to this.
_ALL_BUT_ONE = np.iinfo(np.uint64).max


def find_duplicates(rows: Array) -> tuple[Array, Array] | None:
    """Return the rows that are in groups, group by group, and the size of each, if that pays."""
    firsts = first_copies(rows)
    sizes = np.bincount(firsts)
    if sizes @ sizes < _FEWEST_COPIES * len(rows):
        return None
    members = np.flatnonzero(sizes[firsts] >= _FEWEST_MEMBERS)
    return members[np.argsort(firsts[members], kind="stable")], sizes[sizes >= _FEWEST_MEMBERS]


class PrefixSums(NamedTuple):
    """The members that some queries may have, cell by cell and then by their first key."""

    starts: Array  # Where each cell starts, and then where the last one ends.
    running: Array  # [member + 1, limb]: the totals of the members before.
    eligible: Eligible  # The conditions that differ among the queries, with keys by member.
    skipped: Array  # One more member that each query may not have, or -1. It may be empty.


class Cells:
    """The votes of the ``members`` of groups of these ``sizes``."""

    def __init__(self, members: Array, sizes: Array, targets: Targets, weights: Array | None):
        groups, own = np.repeat(np.arange(len(sizes)), sizes), targets_by_row(targets)[members]
        self._has_amounts = not isinstance(targets, Labels)
        codes = () if self._has_amounts else own.T
        order = np.lexsort([*codes, groups])
        if weights is not None:
            order = order[weights[members[order]] > 0]
        members, groups, own = members[order], groups[order], own[order]
        starts = run_starts(groups, *(() if self._has_amounts else own.T))
        lengths = np.diff(starts, append=len(members))
        self._members, self._cells = members, np.repeat(np.arange(len(starts)), lengths)
        self._first_cells = groups[starts].searchsorted(np.arange(len(sizes) + 1))
        self.most_in_a_group = int(np.diff(self._first_cells).max())

        shares = np.ones(len(members)) if weights is None else weights[members]
        self._weight_units = units_of(np.maximum.reduceat(shares, starts))
        shares = np.maximum(shares / self._weight_units[self._cells], _LEAST_WEIGHT)[:, None]
        self._centres, self._terms = own[starts], shares
        if self._has_amounts:  # They are measured from their median, which no outlier moves.
            for output, amounts in enumerate(own.T):
                by_amount = np.lexsort([amounts, self._cells])
                self._centres[:, output] = amounts[by_amount[starts + lengths // 2]]
            gaps = own - self._centres[self._cells]
            self._units = units_of(np.maximum.reduceat(np.abs(gaps), starts))
            gaps /= self._units[self._cells]
            self._terms = np.hstack([shares, shares * gaps, shares * gaps**2])
        self._whole = self._summed(np.arange(len(members)), EVERY_ROW)

    def prefix_sums(self, eligible: Eligible) -> PrefixSums:
        """Arrange the members for the queries of one request."""
        if not eligible.keys.size:
            return self._whole
        (keys, ranges), is_kept = eligible, np.ones(len(self._members), bool)
        differing, left_out = [], None
        for condition, (first, count) in enumerate(ranges.transpose(1, 2, 0)):
            own = keys[:, condition]
            if left_out is None and (count == _ALL_BUT_ONE).all() and _are_row_numbers(own):
                left_out = np.minimum(first - 1, len(keys))
            elif (first == first[0]).all() and (count == count[0]).all():
                is_kept &= own[self._members] - first[0] < count[0]
            else:
                differing.append(condition)
        order, prefix = np.flatnonzero(is_kept), self._whole
        if differing:
            order = order[
                np.lexsort([keys[self._members[order], differing[0]], self._cells[order]])
            ]
            own = np.ascontiguousarray(keys[self._members[order]][:, differing])
            wanted = np.ascontiguousarray(ranges[:, differing])
            prefix = self._summed(order, Eligible(read_only(own), wanted))
        elif not is_kept.all():
            prefix = self._summed(order, EVERY_ROW)
        if left_out is None:
            return prefix
        places = np.full(len(keys) + 1, -1)
        places[self._members[order]] = np.arange(len(order))
        return prefix._replace(skipped=places[left_out])

    def _summed(self, order: Array, eligible: Eligible) -> PrefixSums:
        """Total the members at these places: first their count, and then the limbs of each term."""
        rest = self._terms[order]
        running = np.zeros((len(order) + 1, 1 + _LIMBS * rest.shape[1]), np.int64)
        running[1:, 0] = 1
        for limb in range(_LIMBS):
            rest *= _LIMB
            running[1:, 1 + limb :: _LIMBS] = whole = np.rint(rest)
            rest -= whole
        starts = self._cells[order].searchsorted(np.arange(len(self._centres) + 1))
        return PrefixSums(
            starts, running.cumsum(axis=0, out=running), eligible, np.empty(0, np.int64)
        )

    def pools(self, prefix: PrefixSums, queries: Array, groups: Array, ranks: Array) -> Pools:
        """Return the members of ``groups[i]`` that ``queries[i]`` may have, for ``ranks[i]``."""
        firsts = self._first_cells[groups]
        lengths = self._first_cells[groups + 1] - firsts
        pairs = np.repeat(np.arange(len(groups)), lengths)
        cells = np.arange(len(pairs)) + (firsts - offsets_of(lengths)[:-1])[pairs]
        totals = np.zeros((len(pairs), prefix.running.shape[1]), np.int64)
        _total_eligible(prefix, queries[pairs], cells, totals)
        held = np.flatnonzero(totals[:, 0])
        pairs, cells, totals = pairs[held], cells[held], totals[held]
        sums = np.zeros((len(cells), self._terms.shape[1]))
        for limb in reversed(range(_LIMBS)):
            sums = (sums + totals[:, 1 + limb :: _LIMBS]) / _LIMB
        targets, deviations = self._centres[cells], np.empty((len(cells), 0))
        if self._has_amounts:
            means, squares = np.hsplit(sums[:, 1:] / sums[:, :1], 2)
            targets += self._units[cells] * means
            deviations = self._units[cells] * np.sqrt(np.maximum(squares - means**2, 0))
        weights = sums[:, 0] * self._weight_units[cells]
        return Pools(ranks[pairs], totals[:, 0], weights, targets, deviations)


def _are_row_numbers(keys: Array) -> bool:
    return np.array_equal(keys, np.arange(len(keys), dtype=np.uint64))


@helper
def _first_from(keys: Array, start: int, stop: int, key: int) -> int:
    """Return the first of a sorted run of members whose first key is at least ``key``."""
    while start < stop:
        middle = (start + stop) // 2
        start, stop = (middle + 1, stop) if keys[middle, 0] < key else (start, middle)
    return start


@helper
def _add_run(running: Array, start: int, stop: int, totals: Array) -> None:
    for limb in range(len(totals)):
        totals[limb] += running[stop, limb] - running[start, limb]


@helper
def _add_eligible(prefix: PrefixSums, query: int, start: int, stop: int, totals: Array) -> None:
    """Add those of a run that the query may have, given that all meet its first condition."""
    if prefix.eligible.keys.shape[1] == 1:
        _add_run(prefix.running, start, stop, totals)
        return
    for member in range(start, stop):
        if is_eligible(prefix.eligible, query, member):
            _add_run(prefix.running, member, member + 1, totals)


@kernel
def _total_eligible(prefix: PrefixSums, queries: Array, cells: Array, totals: Array) -> None:
    """Add to ``totals[i]`` the members of ``cells[i]`` that ``queries[i]`` may have."""
    keys, ranges = prefix.eligible
    for pair, query in enumerate(queries):
        start, stop, own = prefix.starts[cells[pair]], prefix.starts[cells[pair] + 1], totals[pair]
        if keys.shape[1] == 0:
            _add_run(prefix.running, start, stop, own)
        else:
            first, end = ranges[query, 0, 0], ranges[query, 0, 0] + ranges[query, 0, 1]
            low, high = _first_from(keys, start, stop, first), _first_from(keys, start, stop, end)
            if end < first:  # The range wraps around.
                _add_eligible(prefix, query, start, high, own)
                high = stop
            _add_eligible(prefix, query, low, high, own)
        skipped = prefix.skipped[query] if len(prefix.skipped) else -1
        if start <= skipped < stop and is_eligible(prefix.eligible, query, skipped):
            _add_run(prefix.running, skipped + 1, skipped, own)  # A run backwards is taken away.
