"""Checks for results that cannot be right. The indexes leave these to their callers."""

import math

import numpy as np

from knn_numba.distances.metric import FAILED, Metric
from knn_numba.rows.gpu import on_device_of
from knn_numba.runtime.arrays import Array
from knn_numba.runtime.warning import warn_caller
from knn_numba.search.request import NO_ROW, Neighbors


def check_distances(metric: Metric | type[Metric], nearest: Array, farthest: Array) -> bool:
    """Raise if a user's function failed or a distance overflowed, and say if any is infinite."""
    if not nearest.size:
        return False
    with on_device_of(nearest):
        failed, infinite = float(nearest.min()) == FAILED, float(farthest.max()) == np.inf
    if failed and not metric.is_builtin:
        raise ValueError(
            "The metric function raised an error, or returned NaN or a negative number, "
            "for a pair of rows."
        )
    if failed or (infinite and not metric.may_be_infinite):
        raise ValueError(f"A {metric.name} distance overflows float64. Scale the data down.")
    return bool(infinite)


def check_neighbors(metric: Metric | type[Metric], nearest: Array, farthest: Array) -> None:
    """As `check_distances`, and warn of neighbours that are infinitely far."""
    if check_distances(metric, nearest, farthest):
        cause = ", since they share no column that is not NaN" if metric.admits_nan else ""
        warn_caller(
            f"Some queries have neighbours at an infinite distance{cause}. Those are merely the "
            "first such training rows."
        )


def check_nearest(
    metric: Metric | type[Metric], found: Neighbors, padded: bool = False, *, warns: bool = True
) -> None:
    """As `check_neighbors`, for a search's result.

    A result on the host may be ``padded``, and the infinite distances of its padding are ignored.
    """
    is_single = len(distances := found.distances) == 1 and type(distances) is np.ndarray
    if is_single and FAILED < distances.item(0) <= distances.item(-1) < math.inf:
        return  # A single query is spared the reductions.
    nearest, farthest = distances[:, 0], distances[:, -1]
    if padded and (is_short := found.rows[:, -1] == NO_ROW).any():
        held = distances[is_short][found.rows[is_short] != NO_ROW]
        nearest, farthest = (np.append(ends[~is_short], held) for ends in (nearest, farthest))
    (check_neighbors if warns else check_distances)(metric, nearest, farthest)
