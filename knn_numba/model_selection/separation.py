"""Preventing leakage: a row is predicted neither from its own group nor from later rows."""

from functools import reduce
from operator import and_
from typing import Any, NamedTuple, Self

import numpy as np

from knn_numba.estimator.validation import InvalidParameterError
from knn_numba.filters import Before, Different, Filter
from knn_numba.filters.columns import check_ordered_by_value, key_array
from knn_numba.filters.keys import rank
from knn_numba.model_selection.splits import Split, k_fold
from knn_numba.runtime.arrays import Array


class Separation(NamedTuple):
    """A row may be predicted only from rows of other ``groups`` and of earlier ``times``.

    Each array holds a float for each row. A row whose group or time is NaN is not predicted, and
    is not a neighbour of any other.
    """

    groups: Array | None = None
    times: Array | None = None

    @classmethod
    def of(cls, n_rows: int, groups: Any, times: Any) -> Self:
        """Take a user's columns of numbers, text or dates."""
        check_ordered_by_value(times, "times")
        return cls(_ranks(groups, "groups", n_rows), _ranks(times, "times", n_rows))

    def take(self, rows: Array) -> "Separation":
        return Separation(*(None if keys is None else keys[rows] for keys in self))

    def where(self) -> Filter | None:
        """Return the filter for a search of the rows among themselves, if it needs one."""
        rules = zip((Different, Before), self, strict=True)
        parts: list[Filter] = [rule(keys) for rule, keys in rules if keys is not None]
        return reduce(and_, parts) if parts else None

    def has_neighbors(self, n_rows: int) -> Array:
        """Say for each row whether `where` leaves it any other to be predicted from."""
        usable = self._usable(n_rows)
        groups = np.arange(n_rows) if self.groups is None else self.groups
        times = np.zeros(n_rows) if self.times is None else self.times
        if not usable.any():
            return usable
        # Find for each row the earliest time in any other group. For most rows that is the time of
        # the earliest row of all. For that row's own group, it is the earliest outside the group.
        is_outside = usable & (groups != groups[np.where(usable, times, np.inf).argmin()])
        earliest = np.where(is_outside, times[usable].min(), times[is_outside].min(initial=np.inf))
        return np.asarray(usable & (earliest < (np.inf if self.times is None else times)))

    def most_folds(self, n_rows: int) -> int:
        """Return the greatest number of folds that the rows can be cut into."""
        limits, usable = [n_rows], self._usable(n_rows)
        if self.groups is not None:
            limits.append(len(np.unique(self.groups[usable])))
        if self.times is not None:
            limits.append(len(np.unique(self.times[usable])) - 1)
        return max(0, min(limits))

    def folds(
        self, n_rows: int, n_folds: int, strata: Array | None = None, seed: int | None = None
    ) -> list[Split]:
        """Return the `usable_folds`, or raise an error if the groups or times do not allow them."""
        is_unconstrained = self.groups is None and self.times is None
        if not is_unconstrained and not 2 <= n_folds <= (most := self.most_folds(n_rows)):
            raise InvalidParameterError(
                f"The number of folds must be at least 2, and the groups or times allow at most "
                f"{most}; got {n_folds}. Each fold needs a group, and a time after the first."
            )
        if not (splits := self.usable_folds(n_rows, n_folds, strata, seed)):
            raise ValueError(
                f"None of the {n_folds} folds has both rows to test and earlier rows of other "
                "groups to learn from. Keep only the groups apart, or only the times."
            )
        return splits

    def usable_folds(
        self, n_rows: int, n_folds: int, strata: Array | None, seed: int | None
    ) -> list[Split]:
        """Cut the rows into folds that respect the groups and times. With neither, use `k_fold`.

        With groups, whole groups are shuffled into the folds. With times, the rows are cut into
        ``n_folds + 1`` periods, and each period but the first is tested, with all the earlier ones
        for training. With both, a fold tests those rows of its period whose group either was
        assigned to the fold or first appears in that period. It trains on the earlier rows of the
        groups that it does not test. A fold with no training rows or no test rows is dropped.
        """
        if self.groups is None and self.times is None:
            return k_fold(n_rows, n_folds, strata, seed)
        rows = np.flatnonzero(self._usable(n_rows))
        periods = None if self.times is None else _balanced_bins(self.times[rows], n_folds + 1)
        # Without groups each row is its own group, which first appears in the row's period.
        keys = rows if self.groups is None else self.groups[rows]
        distinct, groups = np.unique(keys, return_inverse=True)
        shuffled = np.random.RandomState(seed or 0).permutation(len(distinct))[groups]
        group_folds, splits = _balanced_bins(shuffled, n_folds), []
        for fold in range(n_folds):
            is_test, is_past = group_folds == fold, np.ones(len(rows), bool)
            if periods is not None:
                is_past = periods <= fold
                is_test = (periods == fold + 1) & (is_test | ~np.isin(groups, groups[is_past]))
            splits.append(Split(rows[is_past & ~np.isin(groups, groups[is_test])], rows[is_test]))
        return [split for split in splits if len(split.train) and len(split.test)]

    def _usable(self, n_rows: int) -> Array:
        present = (~np.isnan(keys) for keys in self if keys is not None)
        return reduce(and_, present, np.ones(n_rows, bool))


NO_SEPARATION = Separation()


def _ranks(keys: Any, name: str, n_rows: int) -> Array | None:
    if keys is None:
        return None
    _, distinct, codes = rank(key_array(keys, name), name)
    if len(codes) != n_rows:
        raise ValueError(f"{name} must have a value for each of {n_rows} rows, not {len(codes)}.")
    return np.where(codes < len(distinct), codes, np.nan)


def _balanced_bins(keys: Array, n_bins: int) -> Array:
    """Cut the sorted keys into bins of about equally many rows, and return each row's bin.

    Equal keys share a bin, and no bin is empty.
    """
    _, codes, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    steps = np.arange(1, n_bins)
    starts = np.searchsorted(np.cumsum(sizes) - sizes / 2, steps * len(keys) / n_bins)
    starts = np.maximum.accumulate(np.clip(starts - steps, 0, len(sizes) - n_bins)) + steps
    return np.asarray(np.searchsorted(starts, codes, "right"))
