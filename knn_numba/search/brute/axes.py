"""The few directions along which wide data mostly varies, if a sample shows that there are any.

Whatever is chosen here affects only speed, provided that `Axes.unit` is as stated.
"""

from typing import NamedTuple

import numpy as np

from knn_numba.distances.metric import Metric
from knn_numba.runtime.arrays import Array
from knn_numba.runtime.instructions import MAX_SIGNED_BYTE
from knn_numba.search.brute.codes import LARGEST_PEAK, POINT_LANES
from knn_numba.search.brute.pack import Grid
from knn_numba.search.embedding import embed_rows, sample_rows

# These were set on the "fashion" and "tokens" workloads.
_COLUMNS_PER_AXIS, _FEWEST_AXES, _MOST_AXES = 8, 32, 192
_GLANCE_ROWS, _FIT_ROWS, _TRIAL_ROWS, _TRIAL_QUERIES = 64, 1024, 512, 32
_MOST_PASSED = 1 / 8
_WIDEST = 2**12  # Which keeps the sample within the memory allowed to a query.


class Axes(NamedTuple):
    """The matrix ``codes * unit``, which makes no vector longer."""

    codes: Array  # [axis, column], int8
    unit: float


def _sample(metric: Metric, rows: Array, grid: Grid, count: int) -> Array:
    """Return some points on the grid, as float32. Wild coordinates become zero."""
    points = embed_rows(metric, sample_rows(rows, count))[0]
    with np.errstate(over="ignore", invalid="ignore"):
        points = ((points - grid.centre[: points.shape[1]]) * grid.unit).astype(np.float32)
    points[~(np.abs(points) <= LARGEST_PEAK)] = 0.0
    return points


def _directions(points: Array) -> Array:
    """Scale points to unit length, so that an outlier has no more say than any other."""
    return points / (np.linalg.norm(points, axis=1, keepdims=True) + 2.0**-60)  # type: ignore[no-any-return]


def _looks_flat(points: Array, n_axes: int) -> bool:
    """Directions drawn evenly from n dimensions have a mean squared cosine of 1 / n."""
    cosines = np.einsum("ik,jk->ij", *np.array_split(_directions(points), 2))
    return bool(np.mean(cosines**2) > 2 / n_axes)


def _fit(points: Array, n_axes: int) -> Axes:
    sample = _directions(points)
    basis = np.linalg.qr(sample.T @ (sample @ sample[:n_axes].T))[0]  # Subspace iteration.
    # A cosine transform evens out the coordinates, which then lose less to rounding.
    halves = np.arange(n_axes) + 0.5
    mixed = np.cos(np.outer(halves, halves) * np.pi / n_axes) @ basis.T
    codes = np.rint(mixed * (MAX_SIGNED_BYTE / np.abs(mixed).max()))
    stretch = np.linalg.eigvalsh(codes @ codes.T)[-1] ** 0.5
    return Axes(codes.astype(np.int8), float(1.0 / (stretch * (1.0 + 2.0**-20))))


def _share_passed(points: Array, axes: Axes) -> float:
    """Return the share of pairs that project to within the nearest neighbour's distance."""

    def squares(points: Array) -> Array:
        queries, rows = np.split(points, [_TRIAL_QUERIES])
        norms = np.add.outer((queries**2).sum(axis=1), (rows**2).sum(axis=1))
        return norms - 2 * queries @ rows.T  # type: ignore[no-any-return]

    projected = points @ (axes.codes.T * np.float32(axes.unit))
    return float(np.mean(squares(projected) <= squares(points).min(axis=1, keepdims=True)))


def leading_axes(metric: Metric, rows: Array, grid: Grid) -> Axes | None:
    """Return axes on which few rows look near when they are not, or None."""
    width = metric.embedded_width(rows.shape[1])
    n_axes = min(_MOST_AXES, width // _COLUMNS_PER_AXIS // POINT_LANES * POINT_LANES)
    if n_axes < _FEWEST_AXES or width > _WIDEST or len(rows) < _FIT_ROWS + _TRIAL_ROWS:
        return None
    if not _looks_flat(_sample(metric, rows, grid, _GLANCE_ROWS), n_axes):
        return None
    fitted, tried = np.split(_sample(metric, rows, grid, _FIT_ROWS + _TRIAL_ROWS), [_FIT_ROWS])
    axes = _fit(fitted, n_axes)
    return axes if _share_passed(tried, axes) <= _MOST_PASSED else None
