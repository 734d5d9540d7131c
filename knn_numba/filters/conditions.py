"""The filters, and what they mean to a search: an integer for each row, a range for each query."""

import operator
from collections.abc import Callable
from functools import partial, reduce
from itertools import accumulate
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from knn_numba.filters.columns import (
    as_mask,
    check_ordered_by_value,
    is_single,
    key_array,
    mask_array,
)
from knn_numba.filters.keys import Ranks, locate, rank
from knn_numba.filters.recent import RecentColumns
from knn_numba.runtime.arrays import Array, read_only

Where: TypeAlias = Any  # A `Filter`, a boolean mask, or None.

# The first rank that each query wants, and how many from there on. Ranges wrap around at 2**64, so
# -1 of them are all but the one before.
_Range: TypeAlias = tuple[Array, Array]
# A function of what `locate` returns, and of the number of ranks.
_Wanted: TypeAlias = Callable[[Array, Array, int], _Range]


class _Comparison(NamedTuple):
    wanted: _Wanted
    row_keys: Any
    query_keys: Any

    @property
    def has_one_key(self) -> bool:
        """Say whether a single key stands for every query's."""
        return self.query_keys is not None and is_single(self.query_keys)


class Filter:
    """Conditions that a row must all meet. ``&`` joins filters and boolean masks into one.

    Keys and masks go by position, and are read when the filter is used.
    """

    # With these, a mask on the left of ``&`` leaves the work to the filter.
    __array_ufunc__ = None
    __pandas_priority__ = 5000

    def __init__(
        self, masks: tuple[Any, ...] = (), comparisons: tuple[_Comparison, ...] = ()
    ) -> None:
        self.masks, self.comparisons = masks, comparisons

    def __and__(self, other: Where) -> "Filter":
        other = as_filter(other)
        return Filter(self.masks + other.masks, self.comparisons + other.comparisons)

    __rand__ = __and__

    def __bool__(self) -> bool:
        raise TypeError("A filter has no truth value. Join filters with &, not with 'and'.")

    def row_columns(self) -> list[Any]:
        """List all that has a value for each row."""
        return [*self.masks, *(each.row_keys for each in self.comparisons)]

    def query_columns(self) -> list[Any]:
        """List all that has a value for each query."""
        return [each.query_keys for each in self.comparisons if not each.has_one_key]

    def with_columns(self, of_rows: list[Any], of_queries: list[Any]) -> "Filter":
        """Return the same conditions on other `row_columns` and `query_columns`."""
        n_masks, given = len(self.masks), iter(of_queries)
        comparisons = (
            _Comparison(each.wanted, keys, each.query_keys if each.has_one_key else next(given))
            for each, keys in zip(self.comparisons, of_rows[n_masks:], strict=True)
        )
        return Filter(tuple(of_rows[:n_masks]), tuple(comparisons))

    def for_own_rows(self, sizes: "Sizes") -> "Filter":
        """Return the same conditions with the live rows as queries, by default under their keys."""
        keys = [
            sizes.of_queries(each.row_keys if each.query_keys is None else each.query_keys)
            for each in self.comparisons
            if not each.has_one_key
        ]
        return self.with_columns(self.row_columns(), keys)


def _equal(below: Array, through: Array, n_ranks: int) -> tuple[Array, Array]:
    return below, through - below


def _unequal(below: Array, through: Array, n_ranks: int) -> tuple[Array, Array]:
    is_known = through > below
    return np.where(is_known, through, 0), np.where(is_known, -1, n_ranks)


def _less(below: Array, through: Array, n_ranks: int) -> tuple[Array, Array]:
    return np.zeros_like(below), below


class Same(Filter):
    """Admit the rows whose key equals the query's.

    Parameters
    ----------
    row_keys : array-like of shape (n_samples_seen_,)
        Numbers, text or dates. A missing key (None, NaN, NaT or NA) matches nothing, as in SQL.
    query_keys : array-like of shape (n_queries,), or one key for every query, optional
        With ``X=None`` they are by default the rows' own.
    """

    def __init__(self, row_keys: Any, query_keys: Any = None) -> None:
        super().__init__((), (_Comparison(_equal, row_keys, query_keys),))


class Different(Filter):
    """Admit the rows whose key is not the query's, unless either is missing. See `Same`."""

    def __init__(self, row_keys: Any, query_keys: Any = None) -> None:
        super().__init__((), (_Comparison(_unequal, row_keys, query_keys),))


class Before(Filter):
    """Admit the rows whose key is strictly less than the query's. See `Same`."""

    def __init__(self, row_keys: Any, query_keys: Any = None) -> None:
        check_ordered_by_value(row_keys, "Before")
        check_ordered_by_value(query_keys, "Before")
        super().__init__((), (_Comparison(_less, row_keys, query_keys),))


def as_filter(where: Where) -> Filter:
    """Return ``where``, or the filter that a mask stands for."""
    if isinstance(where, Filter):
        return where
    return Filter(() if where is None else (where,))


class Sizes(NamedTuple):
    """The rows and queries that a filter's columns must match."""

    n_rows: int  # With those that were removed.
    live: Array | None  # The numbers of the rows that remain, unless all do.
    n_queries: int
    are_own: bool  # Whether the queries are those rows.

    def check_rows(self, column: Array, name: str) -> None:
        """Refuse a column unless it has a value for each row."""
        if len(column) != self.n_rows:
            removed = "" if self.live is None else ", counting those that were removed"
            raise ValueError(
                f"{name} must have a value for each of the {self.n_rows} training rows{removed}, "
                f"but has {len(column)}."
            )

    def of_rows(self, column: Array, name: str) -> Array:
        """Return a column's values for the rows that remain."""
        self.check_rows(column, name)
        return column if self.live is None else column[self.live]

    def of_queries(self, keys: Any) -> Array:
        """Return a key for each query."""
        if keys is None:
            raise ValueError("The filter needs query_keys, unless X is None.")
        column = key_array(keys, "query_keys")
        if self.are_own and len(column) == self.n_rows:
            return self.of_rows(column, "query_keys")
        if len(column) != self.n_queries:
            raise ValueError(
                f"query_keys must have a value for each of the {self.n_queries} queries, "
                f"but has {len(column)}."
            )
        return column


class Translator:
    """Turns filters into integers. Any number of threads may ask at once.

    While the rows' columns stay the same it gives the very same table of keys, by which an index
    knows that what it has built for them still serves.
    """

    def __init__(self) -> None:
        self._masks = RecentColumns(mask_array, as_mask)
        self._ranks = RecentColumns(
            partial(key_array, name="row_keys"), partial(rank, name="row_keys")
        )
        self._latest: tuple[list[Any], Array, list[Ranks]] = [], np.empty(0), []

    def translate(self, where: Filter, sizes: Sizes) -> tuple[Array, Array]:
        """Return, as uint64, ``keys[row, condition]`` and ``ranges[query, condition]``.

        A range is the first key that the query wants, and their count. All the comparisons by
        `Same` make one condition, so that the rows of a group lie together when sorted by its keys.
        """
        comparisons = sorted(where.comparisons, key=lambda each: each.wanted is not _equal)
        masks = self._masks.of([*where.masks])
        all_ranks = self._ranks.of([each.row_keys for each in comparisons])
        for mask in masks:
            sizes.check_rows(mask, "The mask")
        for ranks in all_ranks:
            sizes.check_rows(ranks.codes, "row_keys")
        sources = [sizes.live, *masks, *all_ranks, *(each.wanted for each in comparisons)]
        known, keys, joints = self._latest
        if len(known) != len(sources) or not all(map(operator.is_, known, sources)):
            n_equal = sum(each.wanted is _equal for each in comparisons)
            joints = [*accumulate(all_ranks[:n_equal], _joint)][1:]
            keys = _key_table(comparisons, masks, all_ranks, joints, sizes)
            self._latest = sources, keys, joints
        wanted = [_range(*each, sizes) for each in zip(comparisons, all_ranks, strict=True)]
        for joint, ranks in zip(joints, all_ranks[1:], strict=False):
            wanted[:2] = [_joint_range(joint, ranks, *wanted[:2])]
        ranges = np.ones((sizes.n_queries, keys.shape[1], 2), np.uint64)  # As a mask has them.
        for at, (first, count) in enumerate(wanted):
            ranges[:, at, 0], ranges[:, at, 1] = first, count
        return keys, ranges


def _range(comparison: _Comparison, ranks: Ranks, sizes: Sizes) -> _Range:
    below, through = locate(ranks, _query_ranks(comparison, ranks, sizes))
    first, count = comparison.wanted(below, through, len(ranks.distinct))
    return first, np.where(below < 0, 0, count)


def _pair(first: Array, second: Array, of_second: Ranks) -> Array:
    """Give each pair of ranks a number of its own, counting the rank of a missing key too."""
    return first * (len(of_second.distinct) + 1) + second  # type: ignore[no-any-return]


def _joint(first: Ranks, second: Ranks) -> Ranks:
    """Rank the rows by a pair of keys."""
    return rank(_pair(first.codes, second.codes, second), "row_keys")


def _joint_range(joint: Ranks, of_second: Ranks, first: _Range, second: _Range) -> _Range:
    """Return the range of the `_joint` ranks for queries that want one key, or none, of each."""
    pairs = np.where(first[1] & second[1], _pair(first[0], second[0], of_second), -1)
    below, through = locate(joint, rank(pairs, "query_keys"))
    return below, through - below


def _query_ranks(comparison: _Comparison, of_rows: Ranks, sizes: Sizes) -> Ranks:
    keys = comparison.query_keys
    if keys is None and sizes.are_own:
        return of_rows._replace(codes=sizes.of_rows(of_rows.codes, "row_keys"))
    column = key_array([keys], "query_keys") if comparison.has_one_key else sizes.of_queries(keys)
    return rank(column, "query_keys")


def _key_table(
    comparisons: list[_Comparison],
    masks: list[Array],
    all_ranks: list[Ranks],
    joints: list[Ranks],
    sizes: Sizes,
) -> Array:
    """Give each condition a column. All the masks together make the last."""
    columns = [ranks.codes for ranks in all_ranks[len(joints) :]]
    if joints:
        columns[0] = joints[-1].codes
    for comparison, (_, distinct, codes) in zip(comparisons, all_ranks, strict=True):
        # Only a range that wraps around can reach the rank of a missing key.
        if comparison.wanted is _unequal and not (has_key := codes < len(distinct)).all():
            masks = [*masks, has_key]
    if masks:
        columns.append(reduce(operator.and_, masks))
    live = [sizes.of_rows(column, "row_keys") for column in columns]
    return read_only(np.stack(live, axis=1, dtype=np.uint64, casting="unsafe"))
