"""The directions along which the rows mostly vary, and how many of them are worth projecting on.

The choice of axes affects only speed, provided that projecting on them makes no vector longer.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from knn_numba.distances.metric import Metric
from knn_numba.rows.sampling import sample_rows
from knn_numba.runtime.arrays import Array, read_only
from knn_numba.runtime.jit import helper, kernel, subroutine
from knn_numba.runtime.threads import parallel_map, spans
from knn_numba.runtime.vector import Vector, lane_sum, load, multiply_add, store, zeros
from knn_numba.search.brute.codes import OUTLIER, POINT_LANES
from knn_numba.search.brute.grid import Grid, ProductGrid, move_row
from knn_numba.search.index import MARGIN
from knn_numba.search.request import Request

# The constants below were set on the "glosses", "fashion" and "descriptors" workloads.
NARROWEST, WIDEST = 64, 2**12  # A sample of wider rows would take more memory than a search may.
FEWEST_ROWS = 512  # The samples below need about this many rows.
MOST_AXES = 192
_MOST_DIRECTIONS = 300  # Of rows that spread in more, that many axes would keep too little.
_PROBE_ROWS, _TRIAL_ROWS = 96, 1024
# The axes are fitted to this many values. Narrow rows give a share of all their values, if that is
# more, since a long scan repays better axes.
_FIT_VALUES, _FIT_ROWS, _FIT_SHARE, _MOST_FIT_ROWS = 2**20, (768, 4096), 1 / 24, 2**14
_ROUNDS = 2
# Up to this width, forming the covariance matrix costs less than those rounds do without it.
# Further rounds are then nearly free.
_WIDEST_COVARIANCE, _COVARIANCE_ROUNDS = 528, 4
_ROUNDING = 0.02  # The short codes' errors add about this share of a query's length to its limit.
_TASK_PRODUCTS = 2**24

# A short test takes the pairs' dot products on some axes, and the squared lengths of the queries
# and of the rows on those axes. It says which pairs pass.
_ShortTest = Callable[[Array, Array, Array], Array]


@helper
def tile_cost(width: int) -> float:
    """Estimate what a pair costs in the tile, in byte products."""
    return width + 30


@helper
def pair_cost(width: int) -> float:
    """Estimate what a pair costs if its whole codes are compared alone, in byte products."""
    return 3.5 * width + 800


@helper
def _add_column(totals: Vector, strip: Vector, a: Array, row: int, column: int) -> Vector:
    return multiply_add(strip, a[min(row, len(a) - 1), column], totals)


@subroutine
def multiply(a: Array, strips: Array, out: Array) -> None:
    """Write the float32 product of ``a`` with a matrix given as ``strips[strip, row, lane]``."""
    for number in range(len(strips)):
        strip = strips[number]
        for i in range(0, len(a), 6):
            t0 = t1 = t2 = t3 = t4 = t5 = zeros(np.float32, POINT_LANES)
            for j in range(len(strip)):
                b = load(strip, (j, 0), t0)
                t0, t1 = _add_column(t0, b, a, i, j), _add_column(t1, b, a, i + 1, j)
                t2, t3 = _add_column(t2, b, a, i + 2, j), _add_column(t3, b, a, i + 3, j)
                t4, t5 = _add_column(t4, b, a, i + 4, j), _add_column(t5, b, a, i + 5, j)
            for offset, totals in enumerate((t0, t1, t2, t3, t4, t5)):
                store(out, (min(i + offset, len(a) - 1), number * POINT_LANES), totals)


@kernel
def _multiply(a: Array, strips: Array, out: Array) -> None:
    multiply(a, strips, out)


def _strips(matrix: Array) -> Array:
    strips = matrix.reshape(len(matrix), -1, POINT_LANES).swapaxes(0, 1)
    return np.ascontiguousarray(strips, np.float32)


def _product(a: Array, b: Array, n_threads: int = 1) -> Array:
    """Return ``a @ b`` in float32, where ``b`` has a multiple of `POINT_LANES` columns.

    BLAS would start threads that ``n_jobs`` does not govern, and leave them spinning.
    """
    strips, out = _strips(b), np.empty((len(a), b.shape[1]), np.float32)
    parallel_map(
        lambda span: _multiply(np.ascontiguousarray(a[span], np.float32), strips, out[span]),
        spans(len(a), 6 * (1 + _TASK_PRODUCTS // b.size // 6)),
        n_threads,
    )
    return out


@helper
def _dot(first: Array, second: Array) -> float:
    sums = zeros(np.float32, POINT_LANES)
    for start in range(0, len(first), POINT_LANES):
        sums = multiply_add(load(first, start, sums), load(second, start, sums), sums)
    return lane_sum(sums)  # type: ignore[no-any-return]


@kernel
def _orthonormalise(basis: Array) -> None:
    """Apply the Gram-Schmidt process to the rows. A row that adds no direction becomes zero."""
    like = zeros(np.float32, POINT_LANES)
    for i in range(len(basis)):
        row = basis[i]
        before = _dot(row, row)
        for j in range(i):
            other = basis[j]
            overlap = _dot(row, other)
            for at in range(0, len(row), POINT_LANES):
                store(row, at, multiply_add(load(other, at, like), -overlap, load(row, at, like)))
        after = _dot(row, row)
        factor = after**-0.5 if after > 2.0**-24 * before else 0.0
        for column in range(len(row)):
            row[column] *= factor


@kernel
def _move(
    metric: Metric, grid: Grid, rows: Array, as_directions: bool, point: Array, out: Array
) -> None:
    """Write the rows' points, or their directions, to the zeroed ``out``. Outliers stay zero."""
    for row in range(len(rows)):
        if move_row(metric, grid, rows[row], 1.0, point) < OUTLIER:
            for column in range(len(point)):
                out[row, column] = point[column]
            if as_directions:
                factor = np.float32((_dot(out[row], out[row]) + 2.0**-100) ** -0.5)
                for column in range(len(point)):
                    out[row, column] *= factor


def _points(metric: Metric, grid: Grid, rows: Array, as_directions: bool = False) -> Array:
    """Return the rows as padded float32 points on the grid.

    With ``as_directions`` each point has unit length, so that far rows do not dominate a fit.
    """
    values, width = read_only(np.ascontiguousarray(rows, np.float64)), len(grid.centre)
    out = np.zeros((len(rows), width), np.float32)
    _move(metric, grid, values, as_directions, np.zeros(width), out)
    return out


def _looks_flat(metric: Metric, grid: Grid, rows: Array, ids: Array) -> bool:
    """Say whether the rows vary along far fewer directions than they have columns.

    Directions drawn evenly from n dimensions have a mean squared cosine of 1 / n.
    """
    some, others = np.split(_points(metric, grid, rows[sample_rows(ids, _PROBE_ROWS)], True), 2)
    most_directions = min(rows.shape[1] / 1.8, _MOST_DIRECTIONS)
    return bool(np.mean(_product(some, others.T) ** 2) > 1 / most_directions)


def _fit(directions: Array, n_axes: int, n_threads: int) -> Array:
    """Return orthonormal axes by subspace iteration, with the most important ones first."""
    basis = directions[:n_axes].copy()
    _orthonormalise(basis)
    factors, n_rounds = [directions, directions.T], _ROUNDS
    if directions.shape[1] <= _WIDEST_COVARIANCE:
        factors, n_rounds = [_product(directions.T, directions, n_threads)], _COVARIANCE_ROUNDS
    for _ in range(n_rounds):
        columns = basis.T
        for factor in factors:
            columns = _product(factor, columns, n_threads)
        basis = columns.T.copy()
        _orthonormalise(basis)
    _orthonormalise(basis)  # One pass leaves rows that were nearly parallel far from orthogonal.
    return basis


def _short_test(grid: Grid, queries: Array, limits: Array, rows: Array) -> _ShortTest:
    """Imitate in NumPy the tile's test on short codes, for these unprojected points."""
    q_squares, x_squares = np.square(queries).sum(axis=1), np.square(rows).sum(axis=1)[:, None]
    if not isinstance(grid, ProductGrid):
        reaches = np.square(limits + _ROUNDING * np.sqrt(q_squares))
        return lambda products, q, x: q + x - 2 * products <= reaches
    q_offsets, x_offsets = (-grid.unit * (p * grid.centre).sum(axis=1) for p in (queries, rows))
    room = limits - q_offsets - x_offsets[:, None]
    q_most, x_most = (1 + _ROUNDING) * q_squares, (1 + _ROUNDING) * x_squares
    return lambda products, q, x: -products - np.sqrt(q_most - q) * np.sqrt(x_most - x) <= room


def _costs_by_depth(
    passes: _ShortTest, queries: Array, rows: Array, width: int, weight: float
) -> dict[int, float]:
    """Do the work of `scan_shares`, given the trial points projected on all the axes."""
    products = np.zeros((len(rows), len(queries)), np.float32)
    q_squares, x_squares = (np.square(each).cumsum(axis=1) for each in (queries, rows))
    shares = {0: 1.0}
    for span in spans(rows.shape[1], POINT_LANES):
        products += _product(rows[:, span], queries[:, span].T)
        passing = passes(products, q_squares[:, span.stop - 1], x_squares[:, span.stop - 1, None])
        cost = tile_cost(span.stop) + float(np.mean(passing)) * weight * pair_cost(width)
        shares[span.stop] = cost / tile_cost(width)
    return shares


def _spectral_bound(axes: Array) -> float:
    """Bound the largest singular value of rows that are nearly orthonormal, or nearly a projection.

    An eigenvalue v of their Gram matrix G has ``v * v - v <= |G @ G - G|``, in Frobenius' norm.
    """
    gram = np.einsum("ik,jk->ij", *[axes.astype(np.float64)] * 2)
    excess = np.einsum("ik,jk->ij", gram, gram) - gram
    return math.sqrt(1 + math.sqrt(np.sum(excess**2))) * MARGIN


class Axes(NamedTuple):
    """Orthonormal directions, most important first, and some rows on which to try them."""

    basis: Array  # [axis, column]
    trial_ids: Array  # These rows had no part in choosing the directions.


@np.errstate(all="ignore")
def find_axes(metric: Metric, grid: Grid, rows: Array, ids: Array, n_threads: int) -> Axes | None:
    """Return the directions along which ``rows[ids]`` mostly vary, or None if there are many."""
    if not _looks_flat(metric, grid, rows, ids):
        return None
    width = metric.embedded_width(rows.shape[1])
    n_fitted = min(max(_FIT_VALUES // width, _FIT_ROWS[0]), _FIT_ROWS[1])
    if width <= _WIDEST_COVARIANCE:
        n_fitted = max(n_fitted, min(int(_FIT_SHARE * len(ids)), _MOST_FIT_ROWS))
    sample = sample_rows(ids, n_fitted + _TRIAL_ROWS)
    fitted, tried = np.split(sample, [len(sample) * n_fitted // (n_fitted + _TRIAL_ROWS)])
    n_axes = min(MOST_AXES, width // 2, len(fitted)) // POINT_LANES * POINT_LANES
    return Axes(_fit(_points(metric, grid, rows[fitted], True), n_axes, n_threads), tried)


@np.errstate(all="ignore")
def scan_shares(
    metric: Metric,
    grid: Grid,
    rows: Array,
    axes: Axes,
    trial: Request,
    limits: Array,
    weight: float,
) -> dict[int, float]:
    """Estimate the time of a scan on each number of the axes, as a share of a plain scan's.

    The ``trial`` has a multiple of `POINT_LANES` queries, each with a typical limit on the grid.
    A pair that passes costs ``weight`` times its `pair_cost`.
    """
    queries = trial.values()
    queries = queries * np.array([grid.query_scale(query) for query in queries])[:, None]
    points = [_points(metric, grid, each) for each in (queries, rows[axes.trial_ids])]
    passes = _short_test(grid, points[0], limits, points[1])
    projected = [_product(each, axes.basis.T, trial.n_threads) for each in points]
    width = metric.embedded_width(rows.shape[1])
    return _costs_by_depth(passes, projected[0], projected[1], width, weight)


@np.errstate(all="ignore")
def leading_axes(axes: Axes, depth: int, width: int) -> Array:
    """Return the first ``depth`` axes for points of this width, as `multiply` takes them."""
    # The leading axes have far larger coordinates than the others. A cosine transform evens them
    # out, so that they lose less to rounding under one shared scale.
    halves = np.arange(depth) + 0.5
    transform = np.cos(np.outer(halves, halves) * np.pi / depth) * math.sqrt(2 / depth)
    turned = _product(transform, axes.basis[:depth])
    return _strips((turned / np.float32(_spectral_bound(turned) * (1 + 2.0**-18))).T[:width])
