"""Every way of measuring several pairs at once gives the bits of `distance`."""

import numpy as np
import pytest

from knn_numba import NearestNeighbors, pairwise_distances
from knn_numba.distances.metric import distance, measure_rows
from knn_numba.distances.resolve import METRICS, choose_metric
from knn_numba.runtime.halves import for_kernels
from knn_numba.runtime.jit import kernel
from knn_numba.search.pairwise import all_distances

CASES = [
    ("euclidean", "f2"),
    ("euclidean", "f8"),
    ("seuclidean", "f8"),
    ("manhattan", "f4"),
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
    weights = 0.5 + rng.random(width)
    parameters = {
        "minkowski": {"w": weights},
        "seuclidean": {"V": weights},
        "mahalanobis": {"VI": np.diag(weights) + 0.1},
    }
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


@pytest.mark.parametrize("name", ["cosine", "correlation"])
@pytest.mark.parametrize("n_remembered", [0, 11])
def test_rows_that_are_remembered_keep_their_bits(name, n_remembered):
    metric, rows = sample(name, "f8", 11, 45)
    measurer, out = metric.remembering(n_remembered), np.empty(len(rows))
    for query, expected in zip(rows, expected_table(metric, rows, rows), strict=True):
        scattered(measurer, query, for_kernels(rows), np.arange(len(rows)), out)
        assert out.tobytes() == expected.tobytes()
    n_kept = np.isfinite(measurer.known).all(axis=1).sum()
    assert n_kept == max(0, n_remembered - 2)  # Two of the rows are too small to be kept.


@pytest.mark.parametrize(("name", "dtype"), CASES)
@pytest.mark.parametrize("width", [3, 45, 136])
@pytest.mark.parametrize("table_pairs", [50, 3000, 10**6])
@pytest.mark.parametrize("fewest_packed_pairs", [1, 10**9])
def test_tables(name, dtype, width, table_pairs, fewest_packed_pairs, steer):
    metric, rows = sample(name, dtype, 70 if width > 3 else 291, width)
    expected = expected_table(metric, rows, rows)
    steer(fewest_packed_pairs=fewest_packed_pairs, table_pairs=table_pairs)
    assert all_distances(rows, rows, metric, 2, are_rows=True).tobytes() == expected.tobytes()
    for n_queries, n_rows in [(1, 70), (3, 33), (9, 32), (70, 17), (8, 1)]:
        found = all_distances(rows[:n_queries], rows[:n_rows], metric, 2)
        assert found.tobytes() == expected[:n_queries, :n_rows].tobytes()


@pytest.mark.parametrize("name", [name for name, kind in METRICS.items() if kind.is_symmetric])
def test_a_metric_that_says_so_is_symmetric(name):
    metric, rows = sample(name, "f4", 40, 45)
    rows[::2, ::3], rows[1::3, ::4] = 0, np.nan if metric.admits_nan else 0
    table = expected_table(metric, rows, rows)
    assert table.tobytes() == table.T.tobytes()


def test_a_function_is_not_taken_to_be_symmetric():
    rows = np.arange(50.0)[:, None] * np.ones(40)
    table = pairwise_distances(rows, metric=lambda a, b: a[0])
    np.testing.assert_array_equal(table, np.broadcast_to(rows[:, :1], (50, 50)))


@pytest.mark.parametrize("name", ["euclidean", "inner_product", "correlation"])
@pytest.mark.parametrize("dtype", ["f4", "i8"])
def test_many_queries_against_a_few_rows(name, dtype, steer):
    metric, queries = sample(name, dtype, 700, 13)
    rows = queries[:7].astype("f4")
    steer(table_pairs=1000)
    found = pairwise_distances(np.asfortranarray(queries), rows, name)
    assert found.tobytes() == expected_table(metric, queries, rows).tobytes()


@pytest.mark.parametrize("name", ["sqeuclidean", "inner_product"])
@pytest.mark.parametrize(("n_queries", "n_rows"), [(2, 9), (40, 64), (40, 37), (300, 3), (70, 0)])
def test_one_overflow_anywhere_in_a_table_is_refused(name, n_queries, n_rows):
    queries, rows = np.ones((n_queries, 40)), np.ones((n_rows, 40))
    large = 1.5e153 if name == "sqeuclidean" else 1e160  # It overflows only against its like.
    queries[0], (rows if n_rows else queries)[-1] = large, -large
    with pytest.raises(ValueError, match="overflows"):
        pairwise_distances(queries, rows if n_rows else None, name)


@pytest.mark.parametrize("name", ["euclidean", "inner_product"])
@pytest.mark.parametrize("width", [3, 136])
@pytest.mark.parametrize("fewest_packed_pairs", [1, 10**9])
def test_the_direct_scan_keeps_the_first_of_tied_rows(name, width, fewest_packed_pairs, steer):
    metric, rows = sample(name, "f4", 23, width)
    queries, rows = rows[:9], np.tile(rows, (13, 1))
    steer(force=["direct"], fewest_packed_pairs=fewest_packed_pairs)
    model = NearestNeighbors(n_neighbors=15, metric=name, algorithm="brute").fit(rows)
    expected = expected_table(metric, queries, rows).argsort(axis=1, kind="stable")[:, :15]
    np.testing.assert_array_equal(model.kneighbors(queries, return_distance=False), expected)


def test_gappy_rows_whose_squares_overflow_are_measured_again():
    metric, rows = sample("nan_euclidean", "f8", 40, 5)
    rows[::3, 1] = np.nan
    assert (
        all_distances(rows, rows, metric, 1).tobytes()
        == expected_table(metric, rows, rows).tobytes()
    )
