"""Rows that are equally far from a query, pooled so that their order leaves no trace.

A query's k nearest have the *ranks* 0 to k - 1. The rows at one distance form a *tie*, which holds
the ranks at that distance, and only the last tie can have more rows than ranks. A *pool* is some
rows of a tie that vote as one: they have the same labels, or else any amounts.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from knn_numba.estimator.targets import Labels, Targets
from knn_numba.runtime.arrays import Array


class Pools(NamedTuple):
    ranks: Array  # ``query * k + rank``, for the first rank of each pool's tie.
    counts: Array  # Its rows.
    weights: Array  # The sum of their weights, which is positive.
    targets: Array  # [pool, output]: their codes, or the weighted mean of their amounts.
    deviations: Array  # [pool, output]: the amounts' standard deviation. Codes have no columns.

    @classmethod
    def of_rows(cls, ranks: Array, rows: Array, targets: Targets, weights: Array | None) -> "Pools":
        """Make a pool of each row."""
        own = targets_by_row(targets)[rows]
        deviations = np.zeros((len(rows), 0) if isinstance(targets, Labels) else own.shape)
        weights = np.ones(len(rows)) if weights is None else weights[rows]
        return cls(ranks, np.ones(len(rows), np.int64), weights, own, deviations)

    @classmethod
    def joined(cls, parts: Iterable["Pools"]) -> "Pools":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, chosen: Array) -> "Pools":
        return Pools(*(field.take(chosen, 0) for field in self))


def targets_by_row(targets: Targets) -> Array:
    """View codes or amounts as ``[row, output]``."""
    return targets.codes.T if isinstance(targets, Labels) else targets.reshape(len(targets), -1)


def run_starts(*columns: Array) -> Array:
    """Return where each run of entries that are equal in all the columns starts."""
    is_start = np.ones(len(columns[0]), bool)
    is_start[1:] = np.logical_or.reduce([column[1:] != column[:-1] for column in columns])
    return np.flatnonzero(is_start)


def units_of(magnitudes: Array) -> Array:
    """Return the next greater powers of two, by which dividing is exact."""
    return np.ldexp(1.0, np.frexp(magnitudes)[1])


def pooled(parts: Iterable[Pools]) -> Pools:
    """Join all the pools that can be joined, and order them by rank and then by target."""
    pools = _in_order(Pools.joined(parts))
    has_amounts = pools.deviations.shape[1] > 0
    starts = run_starts(pools.ranks, *(() if has_amounts else pools.targets.T))
    if len(starts) == len(pools.ranks):
        return pools
    counts, weights = (np.add.reduceat(field, starts) for field in (pools.counts, pools.weights))
    merged = pools.take(starts)._replace(counts=counts, weights=weights)
    if not has_amounts:
        return merged
    owners = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(pools.ranks)))
    shares = (pools.weights / weights[owners])[:, None]
    # Measured from one of them, equal amounts have exactly their own mean.
    rises = shares * (pools.targets - merged.targets[owners])
    means = merged.targets + np.add.reduceat(rises, starts)
    gaps = np.hypot(pools.targets - means[owners], pools.deviations)
    units = units_of(np.maximum.reduceat(gaps, starts))
    variances = np.add.reduceat(shares * (gaps / units[owners]) ** 2, starts)
    return merged._replace(targets=means, deviations=units * np.sqrt(variances))


def _in_order(pools: Pools) -> Pools:
    """Sort by all that enters a sum, so that pools which still tie may be swapped unnoticed."""
    order = np.argsort(pools.ranks, kind="stable")
    follows = np.diff(pools.ranks[order], prepend=-1, append=-1) == 0
    if len(shared := np.flatnonzero(follows[:-1] | follows[1:])) > 1:
        some = pools.take(order[shared])
        keys = [key for key in (*some.deviations.T, some.weights, *some.targets.T) if np.ptp(key)]
        order[shared] = order[shared][np.lexsort([*keys, some.ranks])]
    return pools.take(order)
