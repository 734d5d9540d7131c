import datetime
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from knn_numba import (
    KNeighborsClassifier,
    KNeighborsRegressor,
    NearestNeighbors,
    RadiusNeighborsClassifier,
    RadiusNeighborsRegressor,
    pairwise_distances,
    top_k,
)

LINE = np.arange(4.0)[:, None]


@pytest.mark.parametrize(
    "y",
    [
        ["b", "a", "ccc", "a"],
        [True, False, False, True],
        [2**63 + 1, 2**63 + 2, 2**63 + 3, 2**63 + 1],
        [datetime.date(2020, 1, day) for day in (4, 2, 3, 2)],
        pd.Series(["b", "a", "c", "a"], dtype="category"),
        pl.Series(["b", "a", "c", "a"]),
        pd.DataFrame({"name": ["b", "a", "c", "a"], "size": [3, 1, 1, 2]}),
    ],
)
def test_labels_come_back_as_given(y):
    predicted = KNeighborsClassifier(1).fit(LINE, y).predict(LINE)
    assert_array_equal(predicted, np.asarray(y), strict=True)


def test_changing_the_inputs_after_fit_changes_nothing():
    X, y = LINE.copy(), np.arange(4.0)
    model = KNeighborsRegressor(1).fit(X, y)
    X[:], y[:] = 0, 0
    assert model.predict(LINE).tolist() == [0, 1, 2, 3]


def test_a_failed_fit_keeps_the_old_model():
    model = KNeighborsClassifier(1).fit(LINE, list("abcd"))
    with pytest.raises(ValueError, match="NaN at row 0, column 1"):
        model.fit([[0, np.nan]], ["z"])
    assert model.predict(LINE).tolist() == list("abcd")


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_column_names_are_checked(frame):
    X = frame({"a": [0.0, 1.0], "b": [5, 6]})
    model = NearestNeighbors(n_neighbors=1).fit(X)
    assert model.feature_names_in_.tolist() == ["a", "b"]
    with pytest.raises(ValueError, match="same order"):
        model.kneighbors(X[["b", "a"]])
    with pytest.warns(UserWarning, match="valid feature names") as caught:
        model.kneighbors([[0, 5]])
    assert caught[0].filename == __file__
    assert not hasattr(model.fit(LINE), "feature_names_in_")


def test_a_row_is_left_out_even_among_duplicates():
    model = NearestNeighbors(n_neighbors=2).fit(np.zeros((4, 1)))
    assert model.kneighbors(return_distance=False).tolist() == [[1, 2], [0, 2], [0, 1], [0, 1]]
    assert model.radius_neighbors(return_distance=False)[2].tolist() == [0, 1, 3]


@pytest.mark.parametrize("model", [KNeighborsClassifier(), RadiusNeighborsClassifier(0.5)])
def test_blocks_do_not_show_in_the_result(model, steer):
    rng = np.random.default_rng(0)
    X = rng.random((90, 2))
    model.fit(X, rng.integers(4, size=90))

    def results():
        return [f(queries) for f in (model.predict, model.predict_proba) for queries in (X, None)]

    whole = results()
    steer(block_neighbors=100)
    np.testing.assert_equal(results(), whole)


def test_predict_holds_neither_all_neighbours_nor_all_shares():
    rng = np.random.default_rng(0)
    model = KNeighborsClassifier(40, weights="distance").fit(rng.random((200, 1)), np.arange(200))
    queries = rng.random((150_000, 1))
    model.predict(queries[:1])
    tracemalloc.start()
    model.predict(queries)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6


def test_a_radius_for_each_query_includes_its_boundary():
    rows = NearestNeighbors().fit(LINE).radius_neighbors([[1], [1]], [0, 1], return_distance=False)
    assert [part.tolist() for part in rows] == [[1], [1, 0, 2]]


def test_queries_without_neighbours():
    queries = [[0], [9]]
    with pytest.raises(ValueError, match="No neighbors found for row 1"):
        RadiusNeighborsClassifier().fit(LINE, list("aabb")).predict(queries)
    model = RadiusNeighborsClassifier(outlier_label="far").fit(LINE, list("aabb"))
    assert model.predict(queries).tolist() == ["a", "far"]
    with pytest.warns(UserWarning, match="not in training classes"):
        assert model.predict_proba(queries).tolist() == [[1, 0], [0, 0]]
    with pytest.raises(TypeError, match="outlier_label"):
        model.fit(LINE, [0, 0, 1, 1])
    with pytest.warns(UserWarning, match="predicting NaN"):
        predicted = RadiusNeighborsRegressor().fit(LINE, [1, 2, 3, 4]).predict(queries)
    assert_array_equal(predicted, [1.5, np.nan])


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda m: m.kneighbors(LINE, 5), "n_neighbors = 5, n_samples_fit = 4"),
        (lambda m: m.kneighbors(None, 4), "n_neighbors < n_samples_fit"),
        (lambda m: m.kneighbors(LINE, 1.5), "n_neighbors must be an integer"),
        (lambda m: m.kneighbors([[1, 2]]), "X has 2 features"),
        (lambda m: m.kneighbors([[0], [np.inf]]), "infinity at row 1, column 0"),
        (lambda m: m.radius_neighbors(LINE, np.nan), "radius must be"),
        (lambda m: m.radius_neighbors(LINE, [1, 2]), "one per row"),
        (lambda m: m.kneighbors_graph(mode="edges"), "mode must be"),
        (lambda m: m.set_params(k=3), "Invalid parameter 'k'"),
        (lambda m: m.set_params(n_neighbors=0).fit(LINE), "n_neighbors must be"),
        (lambda m: m.set_params(metric="precomputed").fit(LINE), "square"),
        (lambda m: m.set_params(metric="precomputed").fit([[-1]]), "Negative values"),
        (lambda m: pairwise_distances(LINE, [[1, 2]]), "Y has 2"),
        (lambda m: pairwise_distances(LINE, [[np.nan]]), "Y contains NaN"),
        (lambda m: pairwise_distances(LINE, p=1), "euclidean takes no parameters"),
        (lambda m: top_k(LINE, 2), "k = 2"),
        (lambda m: top_k([[1, np.nan]], 1), "NaN at row 0, column 1"),
    ],
)
def test_mistakes_are_named(use, message):
    with pytest.raises(ValueError, match=message):
        use(NearestNeighbors(n_neighbors=1).fit(LINE))


def test_nan_euclidean_admits_nan():
    model = KNeighborsRegressor(2, weights="distance", metric="nan_euclidean")
    assert model.fit([[0, np.nan], [np.nan, 0]], [3, 7]).predict([[1, np.nan]]) == 3


def test_pairwise_distances():
    X, Y = np.random.default_rng(0).random((2, 7, 3))
    assert_allclose(pairwise_distances(X, Y), cdist(X, Y))
    assert_allclose(pairwise_distances(X, metric="minkowski", p=3), cdist(X, X, "minkowski", p=3))
    assert pairwise_distances([[0.0, 0], [1, 0]], metric="cosine").tolist() == [[0, 1], [1, 0]]


def test_top_k_orders_ties_by_column():
    values, columns = top_k([[np.inf, 2, -np.inf, 2]], 3)
    assert (values.tolist(), columns.tolist()) == ([[-np.inf, 2, 2]], [[2, 1, 3]])


def test_a_subclass_may_keep_its_parameters_on_the_class():
    class Manhattan(KNeighborsClassifier):
        metric = property(lambda self: "manhattan")

        def __init__(self, n_neighbors=1):
            self.n_neighbors = n_neighbors

    assert Manhattan().fit([[0, 0]], ["a"]).kneighbors([[3, 4]])[0] == 7
