import warnings
from fractions import Fraction

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.metrics import pairwise as sklearn_pairwise

from knn_numba import NearestNeighbors, pairwise_distances

RNG = np.random.default_rng(0)


def sample(n_features):
    values = RNG.standard_normal((90, n_features))
    values[:, 2:] *= RNG.random((90, n_features - 2)) < 0.7
    return values[:20], values[20:]


@pytest.mark.parametrize("n_features", [3, 8, 37])
@pytest.mark.parametrize(
    "metric",
    [
        "euclidean",
        "sqeuclidean",
        "cityblock",
        "chebyshev",
        "cosine",
        "correlation",
        "canberra",
        "braycurtis",
        "hamming",
    ],
)
def test_values_are_scipys(metric, n_features):
    queries, rows = sample(n_features)
    table = pairwise_distances(queries, rows, metric=metric)
    np.testing.assert_allclose(table, cdist(queries, rows, metric), rtol=1e-12, atol=1e-15)
    # Few queries are summed along each row and many across rows.
    np.testing.assert_array_equal(pairwise_distances(queries[:2], rows, metric=metric), table[:2])
    assert not np.diag(pairwise_distances(rows, rows.copy(), metric=metric)).any()


@pytest.mark.parametrize("metric", ["dice", "rogerstanimoto", "russellrao", "sokalsneath", "yule"])
def test_boolean_values_are_scipys(metric):
    queries, rows = sample(37)
    table = pairwise_distances(queries, rows, metric=metric)
    np.testing.assert_allclose(table, cdist(queries != 0, rows != 0, metric), rtol=1e-15)
    zeros = np.zeros((1, 37))  # SciPy gives NaN or an error for some of these.
    assert pairwise_distances(zeros, zeros, metric=metric) == (metric == "russellrao")


@pytest.mark.parametrize("p", [0.1, 0.5, 1, 1.5, 2, 3, 7.3, 40, np.inf])
@pytest.mark.parametrize("weighted", [False, True])
def test_minkowski(p, weighted):
    queries, rows = sample(11)
    options = {"p": p, "w": np.r_[0, RNG.random(10)]} if weighted else {"p": p}
    table = pairwise_distances(queries, rows, metric="minkowski", **options)
    np.testing.assert_allclose(table, cdist(queries, rows, "minkowski", **options), rtol=1e-13)


@pytest.mark.parametrize("p", [0.5, 2, 2.5, 3, 500])
@pytest.mark.parametrize("scale", [2.0**-1000, 2.0**-300, 2.0**300, 2.0**980])
def test_powers_that_leave_float64(p, scale):
    queries, rows = sample(5)
    gaps = np.abs(queries[:, None] - rows)
    widest = gaps.max(axis=-1)
    expected = scale * widest * ((gaps / widest[..., None]) ** p).sum(axis=-1) ** (1 / p)
    table = pairwise_distances(queries * scale, rows * scale, metric="minkowski", p=p)
    np.testing.assert_allclose(table, expected, rtol=1e-12)


def test_metrics_with_a_matrix():
    queries, rows = sample(37)
    covariance = np.cov(rows.T)
    expected = cdist(queries, rows, "mahalanobis", VI=np.linalg.inv(covariance))
    for options in ({}, {"V": covariance}, {"VI": np.linalg.inv(covariance)}):
        model = NearestNeighbors(n_neighbors=70, metric="mahalanobis", metric_params=options)
        np.testing.assert_allclose(model.fit(rows).kneighbors(queries)[0], np.sort(expected), 1e-10)
    expected = cdist(queries, rows, "seuclidean", V=np.diag(covariance))
    for options in ({}, {"V": np.diag(covariance)}):
        model = NearestNeighbors(n_neighbors=70, metric="seuclidean", metric_params=options)
        np.testing.assert_allclose(model.fit(rows).kneighbors(queries)[0], np.sort(expected), 1e-12)


def test_jaccard_haversine_and_nan_euclidean():
    queries, rows = sample(12)
    expected = cdist(queries != 0, rows != 0, "jaccard")
    np.testing.assert_allclose(pairwise_distances(queries, rows, metric="jaccard"), expected)
    places = queries[:, :2] / 4, rows[:, :2] / 4
    expected = sklearn_pairwise.haversine_distances(*places)
    np.testing.assert_allclose(pairwise_distances(*places, metric="haversine"), expected, 1e-12)
    gappy = [np.where(part == 0, np.nan, part) for part in (queries, rows)]
    expected = sklearn_pairwise.nan_euclidean_distances(*gappy)
    np.testing.assert_allclose(pairwise_distances(*gappy, metric="nan_euclidean"), expected, 1e-10)


@pytest.mark.parametrize("n_queries", [1, 6])
@pytest.mark.parametrize(
    ("metric", "query", "row", "expected"),
    [
        ("cosine", [0, 0, 0], [1, 2, 3], 1),
        ("cosine", [0, 0, 0], [0, 0, 0], 1),
        ("cosine", [1e-250, 0, 0], [-1e250, 0, 0], 2),
        ("correlation", [0.1, 0.1, 0.1], [1, 2, 4], 1),
        ("jaccard", [0, 0], [0, 0], 0),
        ("canberra", [0, 1], [0, 3], 0.5),
        ("braycurtis", [0, 0], [0, 0], 0),
        ("braycurtis", [1, -2], [-1, 2], np.inf),
        ("nan_euclidean", [np.nan, 1], [1, np.nan], np.inf),
    ],
)
def test_degenerate_rows(metric, query, row, expected, n_queries):
    assert (pairwise_distances([query] * n_queries, [row], metric=metric) == expected).all()


def test_cosine_keeps_its_digits_for_rows_that_almost_coincide():
    angle = Fraction(1, 2**40)
    found = pairwise_distances([[1.0, 0.0]], [[1.0, float(angle)]], metric="cosine")
    assert found.item() == pytest.approx(float(angle**2 / 2), rel=1e-12, abs=0)


@pytest.mark.parametrize(
    ("metric", "scale", "offset"),
    [("cosine", 2.0**-1074, 0), ("correlation", 2.0**-1074, 0), ("correlation", 1, 2.0**50)],
)
def test_angles_survive_tiny_rows_and_large_offsets(metric, scale, offset):
    rows = RNG.integers(0, 9, (6, 7)).astype(float)
    table = pairwise_distances(rows * scale + offset, metric=metric)
    np.testing.assert_allclose(table, cdist(rows, rows, metric), rtol=1e-13, atol=1e-15)


def test_one_hot_columns_are_singular_at_any_row_count():
    for seed in range(8):
        one_hot = np.eye(3)[np.random.default_rng(seed).integers(0, 3, 100_000)]
        with pytest.raises(ValueError, match="singular"):
            NearestNeighbors(metric="mahalanobis").fit(one_hot)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metric": "euclid"}, "metric must be a function or one of"),
        ({"p": 0}, "p must be a number greater than 0"),
        ({"metric_params": {"w": [1, 2]}}, r"w must have shape \(3,\)"),
        ({"metric_params": {"w": [1, -2, 1]}}, "must not be negative"),
        ({"metric_params": {"w": "heavy"}}, "w must be an array of numbers"),
        ({"p": 0.01, "metric_params": {"w": [1, 1e-5, 1]}}, "leave float64"),
        ({"metric": "cosine", "metric_params": {"V": 1}}, "takes no parameters"),
        ({"metric": "haversine"}, "takes 2 columns"),
        ({"metric": "seuclidean", "metric_params": {"V": [1, 0, 1]}}, "column 1 is 0"),
        ({"metric": "mahalanobis"}, "covariance of X is singular or indefinite at column 2"),
        ({"metric": "mahalanobis", "metric_params": {"VI": np.diag([1, -1, 1])}}, "indefinite"),
        ({"metric": "mahalanobis", "metric_params": {"V": np.tri(3)}}, "symmetric"),
    ],
)
def test_bad_metrics_are_refused_at_fit(options, message):
    rows = RNG.standard_normal((30, 2)) @ [[1, 0, 0.3], [0, 1, 0.7]]
    with pytest.raises(ValueError, match=message):
        NearestNeighbors(**options).fit(rows)


def test_a_function_is_compiled_and_sees_copies():
    def scaled_manhattan(a, b, shift=-1e-16, *, factor=1.0):
        a -= b
        return factor * np.abs(a).sum() + shift

    queries, rows = (np.round(8 * part) for part in sample(5))
    queries[0] = rows[0]  # Its distance falls just below 0.
    expected = NearestNeighbors(metric="manhattan").fit(rows).kneighbors(queries)
    for algorithm in ("brute", "cover_tree"):
        options = {"metric": scaled_manhattan, "metric_params": {"factor": 2.0}}
        with warnings.catch_warnings(action="error"):
            found = NearestNeighbors(algorithm=algorithm, **options).fit(rows).kneighbors(queries)
        np.testing.assert_array_equal(found[0], 2 * expected[0])
        np.testing.assert_array_equal(found[1], expected[1])


def test_a_keyword_that_the_function_lacks_is_refused_at_fit():
    with pytest.raises(TypeError, match="wieght"):
        NearestNeighbors(metric=lambda a, b: 0.0, metric_params={"wieght": 1}).fit([[0.0]])


@pytest.mark.parametrize("algorithm", ["auto", "ball_tree"])
def test_a_function_that_numba_rejects_still_works(algorithm):
    queries, rows = sample(4)
    model = NearestNeighbors(metric=lambda a, b: cdist([a], [b]).item(), algorithm=algorithm)
    with pytest.warns(UserWarning, match="slow") as caught:
        found = model.fit(rows).kneighbors(queries, return_distance=False)
    assert len(caught) == 1
    np.testing.assert_array_equal(found, np.argsort(cdist(queries, rows))[:, :5])


@pytest.mark.parametrize("function", [lambda a, b: np.sqrt(a[0] - b[0]), lambda a, b: a[99]])
def test_a_function_that_fails_is_reported(function):
    queries, rows = sample(4)
    with pytest.raises(ValueError, match="raised an error, or returned NaN"):
        NearestNeighbors(metric=function).fit(rows).kneighbors(queries)
