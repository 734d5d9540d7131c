"""Every way of measuring several pairs at once gives the bits of `distance`."""

import numpy as np
import pytest

from knn_numba.distances.metric import distance, measure_rows
from knn_numba.distances.resolve import choose_metric
from knn_numba.runtime.halves import for_kernels
from knn_numba.runtime.jit import kernel

CASES = [
    ("euclidean", "f2"),
    ("euclidean", "f8"),
    ("inner_product", "f8"),
    ("correlation", "f4"),
    ("chebyshev", "i1"),
    ("braycurtis", "f4"),
    ("minkowski", "f8"),
    ("mahalanobis", "f4"),
]


@kernel
def one_by_one(metric, queries, rows, out):
    for query in range(len(queries)):
        for row in range(len(rows)):
            out[query, row] = distance(metric, queries[query], rows[row])


@kernel
def scattered(metric, query, rows, ids, out):
    measure_rows(metric, query, rows, ids, out)


def sample(name, dtype, n_rows, width):
    """Return a metric, and rows among which are copies, zeros, and sums that leave float64."""
    rng = np.random.default_rng(width)
    rows = (10 * rng.standard_normal((n_rows, width))).astype(dtype)
    parameters = {"minkowski": {"w": rng.random(width)}, "mahalanobis": {"VI": np.eye(width)}}
    metric = choose_metric(name, 2.5, parameters.get(name)).build(rows)
    rows[5], rows[6] = rows[1], 0
    if dtype == "f8":
        rows[7], rows[8] = rows[7] * 1e-200, rows[8] * (1e150 if metric.may_be_negative else 1e200)
    return metric, rows


def expected_table(metric, queries, rows):
    table = np.empty((len(queries), len(rows)))
    one_by_one(metric, queries.astype(np.float64), for_kernels(rows), table)
    return table


@pytest.mark.parametrize(("name", "dtype"), CASES)
@pytest.mark.parametrize("width", [3, 8, 45])
def test_scattered_rows(name, dtype, width):
    metric, rows = sample(name, dtype, 11, width)
    for query, expected in zip(rows.astype("f8"), expected_table(metric, rows, rows), strict=True):
        for count in range(len(rows) + 1):
            ids, out = np.random.default_rng(count).permutation(len(rows))[:count], np.ones(12)
            scattered(metric, query, for_kernels(rows), ids, out)
            assert out.tobytes() == np.r_[expected[ids], np.ones(12 - count)].tobytes()
