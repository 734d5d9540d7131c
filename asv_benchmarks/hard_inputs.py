"""Inputs on which exact nearest-neighbour searches tend to go wrong.

``HARD_INPUTS`` maps a name to ``maker(seed, n_rows=2000)``, which returns ``(X, Q, k)``:
training rows, query rows of the same dtype (a tenth as many), and the number of
neighbours. A case whose point is its size says so and keeps that size.
Every value is finite. The right answer is defined on the values as stored, so
rounding to float32 is part of the input and never part of the error.

Many cases contain ties: compare distances, not indices, unless a tie rule is
under test. In the ``f64_huge``, ``f64_tiny`` and ``f64_outlier`` cases squared
differences leave the float64 range, so a reference must rescale each pair of
rows (or use ``np.hypot.reduce``).
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[np.floating[Any]]
Case = tuple[Array, Array, int]
Maker = Callable[..., Case]

HARD_INPUTS: dict[str, Maker] = {}

_N_ROWS = 2000


def _register(maker: Maker) -> Maker:
    HARD_INPUTS[maker.__name__] = maker
    return maker


def _n_queries(n_rows: int) -> int:
    return max(1, n_rows // 10)


def _with_queries(n_rows: int) -> int:
    return n_rows + _n_queries(n_rows)


def _normal(seed: int, n_rows: int, n_features: int) -> NDArray[np.float64]:
    return np.random.default_rng(seed).standard_normal((_with_queries(n_rows), n_features))


def _split(rows: NDArray[Any], n_rows: int, dtype: DTypeLike) -> Case:
    return rows[:n_rows].astype(dtype), rows[n_rows:].astype(dtype), 5


@_register
def f32_control(seed: int, n_rows: int = _N_ROWS) -> Case:
    """Not hard: centred Gaussian rows, on which every method should agree."""
    return _split(_normal(seed, n_rows, 16), n_rows, np.float32)


@_register
def f32_lat_lon(seed: int, n_rows: int = _N_ROWS) -> Case:
    """Degrees within one city: neighbour gaps are about 1e-5 of the norm."""
    return _split(_normal(seed, n_rows, 2) * 0.03 + [-33.87, 151.21], n_rows, np.float32)


@_register
def f32_timestamps(seed: int, n_rows: int = _N_ROWS) -> Case:
    """Epoch seconds, rounded to 128 s steps, beside three unit-scale readings."""
    return _split(_normal(seed, n_rows, 4) * [3600, 1, 1, 1] + [1.7e9, 0, 0, 0], n_rows, np.float32)


@_register
def f32_offset_1e3(seed: int, n_rows: int = _N_ROWS) -> Case:
    """An offset of only 1000 standard deviations defeats float32 dot products."""
    return _split(_normal(seed, n_rows, 32) + 1e3, n_rows, np.float32)


@_register
def f64_timestamps(seed: int, n_rows: int = _N_ROWS) -> Case:
    """Epoch seconds over about a day, beside 19 unit-scale readings."""
    rows = _normal(seed, n_rows, 20)
    rows[:, 0] = 1.7e9 + np.random.default_rng([seed, 1]).uniform(0, 86_400, len(rows))
    return _split(rows, n_rows, np.float64)


@_register
def f64_offset_1e8(seed: int, n_rows: int = _N_ROWS) -> Case:
    """Unit spread around 1e8: expanding the square cancels every float64 digit."""
    return _split(_normal(seed, n_rows, 16) + 1e8, n_rows, np.float64)


@_register
def f32_two_far_clusters(seed: int, n_rows: int = _N_ROWS) -> Case:
    """Clusters at -1e4 and +1e4: the mean is near zero, so centring cannot help."""
    rows = _normal(seed, n_rows, 16)
    rows[::2] += 1e4
    rows[1::2] -= 1e4
    return _split(rows, n_rows, np.float32)


@_register
def f32_near_duplicates(seed: int, n_rows: int = _N_ROWS) -> Case:
    """Forty groups of rows 1e-4 apart: too many to fix by re-ranking a short list."""
    rng = np.random.default_rng(seed)
    total = _with_queries(n_rows)
    centres = rng.standard_normal((40, 32))[np.arange(total) % 40]
    return _split(centres + 1e-4 * rng.standard_normal((total, 32)), n_rows, np.float32)


@_register
def f32_self_query(seed: int, n_rows: int = _N_ROWS) -> Case:
    """Queries are copies of training rows, so the first distance must be exactly 0."""
    X, Q, k = _split(_normal(seed, n_rows, 64) * 10 + 50, n_rows, np.float32)
    return X, X[: len(Q)].copy(), k


@_register
def f64_self_query(seed: int, n_rows: int = _N_ROWS) -> Case:
    """As ``f32_self_query``, in float64, where the residue is small but not 0."""
    X, Q, k = _split(_normal(seed, n_rows, 64) * 10 + 50, n_rows, np.float64)
    return X, X[: len(Q)].copy(), k


@_register
def f32_huge_1e20(seed: int, n_rows: int = _N_ROWS) -> Case:
    """Distances fit in float32 but their squares overflow it."""
    return _split(_normal(seed, n_rows, 8) * 1e20, n_rows, np.float32)


@_register
def f64_huge_1e160(seed: int, n_rows: int = _N_ROWS) -> Case:
    """Distances fit in float64 but their squares overflow it."""
    return _split(_normal(seed, n_rows, 8) * 1e160, n_rows, np.float64)


@_register
def f64_tiny_1e_170(seed: int, n_rows: int = _N_ROWS) -> Case:
    """Distances fit in float64 but their squares underflow it to 0."""
    return _split(_normal(seed, n_rows, 8) * 1e-170, n_rows, np.float64)


@_register
def f32_outlier(seed: int, n_rows: int = _N_ROWS) -> Case:
    """One training row at 1e12 ruins any mean, scale or error bound shared by all."""
    X, Q, k = _split(_normal(seed, n_rows, 8), n_rows, np.float32)
    X[n_rows // 2] = 1e12
    return X, Q, k


@_register
def f64_outlier(seed: int, n_rows: int = _N_ROWS) -> Case:
    """One training row at 1e300: a global rescale flushes all other distances to 0."""
    X, Q, k = _split(_normal(seed, n_rows, 8), n_rows, np.float64)
    X[n_rows // 2] = 1e300
    return X, Q, k


@_register
def f32_dominant_feature(seed: int, n_rows: int = _N_ROWS) -> Case:
    """One continuous feature is 1e6 times wider than the other seven."""
    rows = _normal(seed, n_rows, 8)
    rows[:, 0] *= 1e6
    return _split(rows, n_rows, np.float32)


@_register
def ties_integer_grid(seed: int, n_rows: int = _N_ROWS) -> Case:
    """Ratings from 1 to 5 in four columns: most queries tie at the k-th place."""
    rows = np.random.default_rng(seed).integers(1, 6, (_with_queries(n_rows), 4))
    return _split(rows, n_rows, np.float64)


@_register
def ties_binary(seed: int, n_rows: int = _N_ROWS) -> Case:
    """Twenty-four 0/1 flags: few distinct distances, and no useful median split."""
    rows = np.random.default_rng(seed).integers(0, 2, (_with_queries(n_rows), 24))
    return _split(rows, n_rows, np.float32)


@_register
def all_rows_identical(seed: int, n_rows: int = _N_ROWS) -> Case:
    """No split separates the rows, and every one of them ties. At least 5,000 rows."""
    _, Q, k = _split(_normal(seed, n_rows, 4), n_rows, np.float64)
    return np.tile(Q[0], (max(n_rows, 5000), 1)), Q, k


@_register
def mostly_duplicates(seed: int, n_rows: int = _N_ROWS) -> Case:
    """Nine rows in ten are the origin: zero distances far outnumber k."""
    rows = _normal(seed, n_rows, 3)
    rows[np.arange(len(rows)) % 10 != 0] = 0
    return _split(rows, n_rows, np.float64)


@_register
def geometric_spacing(seed: int, n_rows: int = _N_ROWS) -> Case:
    """Points at successive powers of two make midpoint and cover trees 900 deep."""
    rng = np.random.default_rng(seed)
    n_points = n_rows if n_rows > _N_ROWS else 900  # A larger case fills in between the powers.
    X = rng.permutation(2.0 ** np.linspace(-450, 450, n_points, endpoint=False))[:, None]
    Q = X[: _n_queries(n_rows)]
    return X, Q * rng.uniform(0.8, 1.2, Q.shape), 5


@_register
def k_equals_n(seed: int, n_rows: int = _N_ROWS) -> Case:
    """Every one of 257 training rows must come back, in order, with no padding."""
    X, Q, _ = _split(_normal(seed, n_rows, 5), n_rows, np.float32)
    return X[:257].copy(), Q, min(n_rows, 257)


@_register
def single_row(seed: int, n_rows: int = _N_ROWS) -> Case:
    """One training row with one feature: the smallest possible index."""
    X, Q, _ = _split(_normal(seed, n_rows, 1), n_rows, np.float64)
    return X[:1].copy(), Q, 1


@_register
def sphere_around_query(seed: int, n_rows: int = _N_ROWS) -> Case:
    """Rows at almost one distance from the queries: too tight a bound drops a neighbour."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, 24))
    X *= (1 + 1e-7 * rng.random((n_rows, 1))) / np.linalg.norm(X, axis=1, keepdims=True)
    return X, 1e-9 * rng.standard_normal((_n_queries(n_rows), 24)), 5


@_register
def farthest_first(seed: int, n_rows: int = _N_ROWS) -> Case:
    """Rows sorted so that each beats all before it, as in data stored by time."""
    X, Q, k = _split(_normal(seed, n_rows, 16) * 0.01, n_rows, np.float32)
    X[:, 0] += np.linspace(100, 0, n_rows, dtype=np.float32)
    return X, Q, k
