"""The imputer, the outlier factor and the trees, against scikit-learn's."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import impute
from sklearn import neighbors as theirs
from sklearn.utils import estimator_checks

import knn_numba
from knn_numba import KNNImputer, LocalOutlierFactor, NearestNeighbors
from knn_numba.runtime import record
from tests.reference import assert_same

rng = np.random.default_rng(0)
X, QUERIES = rng.standard_normal((300, 6)), 1.5 * rng.standard_normal((40, 6))


def with_gaps(values):
    """One column is complete, one is empty, and two have so few donors that they need a search."""
    gaps = np.random.default_rng(1).random(values.shape) < [0, 0.1, 0.3, 1, 0.9, 0.99]
    return np.where(gaps, np.nan, values)


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"n_neighbors": 1, "add_indicator": True},
        {"n_neighbors": 20, "weights": "distance", "keep_empty_features": True},
        {"n_neighbors": 400, "weights": lambda distances: 1 / (1 + distances)},
        {"missing_values": -9, "add_indicator": True, "keep_empty_features": True},
    ],
)
def test_imputer(params):
    rows, queries = with_gaps(X), with_gaps(QUERIES)
    queries[0] = np.nan  # It shares no column with any donor.
    queries[1, :3], queries[1, 4] = np.nan, 0.5  # It shares one with few.
    rows, queries = (
        np.nan_to_num(a, nan=params.get("missing_values", np.nan)) for a in (rows, queries)
    )
    model, expected = KNNImputer(**params).fit(rows), impute.KNNImputer(**params).fit(rows)
    for given in (queries, rows):
        before = given.copy()
        assert_allclose(model.transform(given), expected.transform(given), atol=1e-9, strict=True)
        assert_array_equal(given, before)
    names = list(expected.get_feature_names_out())
    if model.keep_empty_features and "x3" not in names:  # scikit-learn 1.9 keeps it, unnamed.
        names.insert(3, "x3")
    assert model.get_feature_names_out().tolist() == names


@pytest.mark.parametrize("ties", ["share", "first"])
@pytest.mark.parametrize("n_levels", [6, 10**6])
def test_imputer_searches_a_row_about_once_however_many_of_its_cells_are_missing(n_levels, ties):
    draws = np.random.default_rng(2)
    rows = draws.integers(n_levels, size=(700, 40)).astype(float)
    rows[draws.random(rows.shape) < 0.6] = np.nan
    model = KNNImputer(n_neighbors=20, ties=ties).fit(rows)
    with record.recording() as seen:
        filled = model.transform(rows)
    assert len(rows) ** 2 <= seen.total("rows scanned") < 2 * len(rows) ** 2
    assert_array_equal(filled[:50], model.transform(rows[:50]))  # So few are not sampled.


def test_imputer_with_a_function_that_knows_the_marker():
    def gap(x, y, missing_values):
        return np.abs(x - y)[(x != missing_values) & (y != missing_values)].mean()

    rows = np.nan_to_num(with_gaps(X[:40]), nan=-9)
    found, expected = (
        make(metric=gap, missing_values=-9).fit_transform(rows)
        for make in (KNNImputer, impute.KNNImputer)
    )
    assert_allclose(found, expected)


@pytest.mark.filterwarnings("ignore:Numba cannot compile")
def test_imputer_ignores_a_donor_that_its_function_puts_at_infinity():
    def gap(x, y, missing_values):
        return np.inf if np.isnan(x - y).all() else np.nanmean(np.abs(x - y))

    filled = KNNImputer(metric=gap).fit_transform([[1, np.nan], [np.nan, 2], [3, 4], [5, 7]])
    assert_array_equal(filled[:2], [[1, 5.5], [4, 2]])


@pytest.mark.parametrize(
    "change", [{"missing_values": np.nan}, {"add_indicator": True}, {"metric": np.dot}]
)
def test_an_imputer_is_stored_as_it_was_fitted(change, tmp_path):
    rows = np.nan_to_num(with_gaps(X), nan=-9)
    model = KNNImputer(missing_values=-9).fit(rows)
    expected = model.transform(rows)
    model.set_params(**change).save(path := tmp_path / "model.knn")
    for each in (model, pickle.loads(pickle.dumps(model)), knn_numba.load(path)):
        assert_array_equal(each.transform(rows), expected)


@pytest.mark.parametrize(("dtype", "marker"), [("f2", -9999), ("f2", -999.9), (">f4", -999.9)])
def test_an_imputer_knows_a_marker_that_the_dtype_has_rounded(dtype, marker):
    rows = np.array([[1, marker], [1, 5], [9, 7]], dtype)
    filled = KNNImputer(missing_values=marker, n_neighbors=1).fit_transform(rows)
    assert_array_equal(filled, [[1, 5], [1, 5], [9, 7]])


def test_an_imputer_of_frames_saves_and_loads(tmp_path):
    frame = pd.DataFrame({"a": [1, None, 3], "b": [1, 1, 9]}, index=[7, 8, 9], dtype="Int64")
    model = KNNImputer(missing_values=pd.NA, n_neighbors=1).set_output(transform="pandas")
    model.fit(frame).save(path := tmp_path / "model.knn")
    assert knn_numba.load(path).transform(frame).loc[8, "a"] == 1


def test_imputer_in_place_uses_only_the_values_that_were_given():
    rows = with_gaps(X)
    expected = KNNImputer(keep_empty_features=True).fit_transform(rows)
    assert KNNImputer(copy=False, keep_empty_features=True).fit_transform(rows) is rows
    assert_array_equal(rows, expected)


@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize(
    "check",
    [
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
        "check_set_output_transform",
        "check_set_output_transform_pandas",
        "check_global_output_transform_pandas",
        "check_set_output_transform_polars",
    ],
)
def test_imputer_names_and_frames(check):
    getattr(estimator_checks, check)("KNNImputer", KNNImputer(add_indicator=True))


def test_a_clone_keeps_its_choice_of_output():
    frame = pd.DataFrame({"a": [1, None, 3], "b": [1, 1, 9]}, index=[7, 8, 9], dtype="Int64")
    filled = sklearn.clone(KNNImputer(n_neighbors=1).set_output(transform="pandas"))
    assert filled.fit_transform(frame).loc[8, "a"] == 1


@pytest.mark.parametrize(
    "model",
    [
        KNNImputer(metric="euclidean"),
        KNNImputer(missing_values="?"),
        KNNImputer(n_neighbors=0),
        KNNImputer(add_indicator="yes"),
        LocalOutlierFactor(contamination=0.6),
        LocalOutlierFactor(contamination="some"),
        LocalOutlierFactor(n_neighbors=None),
    ],
)
def test_bad_parameters_are_named(model):
    with pytest.raises(ValueError, match=repr(model).partition("(")[2].partition("=")[0]):
        model.fit(X)


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("params", [{}, {"n_neighbors": 3, "contamination": 0.1}])
def test_outlier_factor(params, store):
    model, expected = LocalOutlierFactor(**params), theirs.LocalOutlierFactor(**params)
    assert_array_equal(model.fit_predict(store(X)), expected.fit_predict(X), strict=True)
    assert_allclose(model.negative_outlier_factor_, expected.negative_outlier_factor_)
    assert model.offset_ == pytest.approx(expected.offset_)
    for method in ("predict", "decision_function", "score_samples"):
        assert not hasattr(model.set_params(novelty=False), method)
        found = getattr(model.set_params(novelty=True), method)(store(QUERIES))
        assert_allclose(found, getattr(expected.set_params(novelty=True), method)(QUERIES))
    assert not hasattr(model, "fit_predict")


def test_outlier_factor_warns_of_few_rows():
    with pytest.warns(UserWarning, match="greater than the total number of samples"):
        assert LocalOutlierFactor().fit(X[:5]).n_neighbors_ == 4


def test_a_failed_search_leaves_the_outlier_factor_as_it_was():
    model = LocalOutlierFactor(2, metric="nan_euclidean", novelty=True).fit(X)
    before = model.score_samples(QUERIES)
    with pytest.raises(ValueError, match="infinitely far"), pytest.warns(UserWarning, match="inf"):
        model.fit(np.where(np.eye(3), 1, np.nan))
    assert_array_equal(model.score_samples(QUERIES), before)


@pytest.mark.parametrize(
    ("model", "rows", "method"),
    [
        (KNNImputer(add_indicator=True), with_gaps(X), "transform"),
        (LocalOutlierFactor(novelty=True, contamination=0.2), X, "decision_function"),
        (knn_numba.RadiusNeighborsTransformer(radius=2), X, "transform"),
    ],
)
def test_tools_save_and_load(model, rows, method, tmp_path):
    model.fit(rows).save(tmp_path / "model.knn")
    answers = (
        getattr(each, method)(rows[:9]) for each in (model, knn_numba.load(tmp_path / "model.knn"))
    )
    assert_array_equal(*(sparse.csr_array(answer).toarray() for answer in answers))


@pytest.mark.parametrize(("name", "params"), [("KDTree", {}), ("BallTree", {"p": 1})])
def test_trees(name, params):
    tree = pickle.loads(pickle.dumps(getattr(knn_numba, name)(X, 10, **params)))
    expected = getattr(theirs, name)(X, 10, **params)
    assert_array_equal(tree.data, X)
    assert_allclose(tree.query(QUERIES, 3), expected.query(QUERIES, 3), strict=True)
    assert_array_equal(*(each.query(QUERIES, return_distance=False) for each in (tree, expected)))
    for r in (3, [3], np.linspace(0, 4, 40)):
        counts = (each.query_radius(QUERIES, r, count_only=True) for each in (tree, expected))
        assert_array_equal(*counts, strict=True)
        found = (each.query_radius(QUERIES, r, True, False, True) for each in (tree, expected))
        for parts, expected_parts in zip(*found, strict=True):
            assert list(map(len, parts)) == list(map(len, expected_parts))
            assert_allclose(np.hstack(parts), np.hstack(expected_parts), strict=True)
    with pytest.raises(ValueError, match="cannot both"):
        tree.query_radius(QUERIES, 1, return_distance=True, count_only=True)
    with pytest.raises(ValueError, match="Expected 2D"):
        tree.query(QUERIES[0])


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("query", (QUERIES, None), "k must be an integer"),
        ("query", (QUERIES, 301), "k = 301 is more than the tree's 300 rows"),
        ("query", (QUERIES[:, :2],), "2 features, but the tree has 6"),
        ("query_radius", (QUERIES, None), "r must be a number"),
        ("query_radius", (QUERIES[:, :2], 1), "2 features, but the tree has 6"),
    ],
)
def test_a_tree_names_mistakes_in_its_own_terms(method, arguments, message):
    with pytest.raises(ValueError, match=message):
        getattr(knn_numba.KDTree(X), method)(*arguments)


def test_a_tree_shows_bytes_as_floats_and_pickles_them_once():
    tree = knn_numba.KDTree(np.uint8([[1], [3]]))
    before = pickle.dumps(tree)
    assert tree.data[0] - tree.data[1] == -2
    assert len(pickle.dumps(tree)) == len(before)


@pytest.mark.parametrize(
    "column",
    [
        lambda rows: pd.Series(list(rows), index=np.arange(len(rows)) + 5),
        lambda rows: pd.Series(rows.tolist()),
        lambda rows: pl.Series(rows.tolist()),
        lambda rows: pl.Series(rows),
        lambda rows: pd.DataFrame({"embedding": list(rows)}),
        lambda rows: pl.DataFrame({"embedding": rows.tolist()}),
    ],
)
def test_a_column_of_vectors_is_taken_as_rows(column):
    model = NearestNeighbors().fit(column(X))
    assert not hasattr(model, "feature_names_in_")
    assert_same(model.kneighbors(column(QUERIES)), NearestNeighbors().fit(X).kneighbors(QUERIES))


def test_a_frame_of_sparse_columns_stays_sparse():
    frame = pd.DataFrame(np.eye(40)).astype(pd.SparseDtype(float, 0))
    model = NearestNeighbors().fit(frame)
    assert not isinstance(model._fitted.rows, np.ndarray)
    assert_same(model.kneighbors(frame), NearestNeighbors().fit(np.eye(40)).kneighbors(np.eye(40)))


def test_any_sparse_format_can_be_split():
    parts = knn_numba.model_selection.train_test_split(sparse.coo_matrix(np.eye(4)), shuffle=False)
    assert_array_equal(sparse.vstack(parts).toarray(), np.eye(4))


@pytest.mark.parametrize("series", [pd.Series, pl.Series])
@pytest.mark.parametrize(("cell", "found"), [(None, "None"), ([1.0], "1 values")])
def test_a_missing_or_short_vector_is_named(series, cell, found):
    with pytest.raises(ValueError, match=rf"row 1 \(counting from 0\) has {found}"):
        NearestNeighbors().fit(series([[1.0, 2.0], cell, [3.0, 4.0]]))
