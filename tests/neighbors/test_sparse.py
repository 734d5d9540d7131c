"""Sparse input through the public API. The searches themselves are in ``tests/differential``."""

import pickle
import tracemalloc
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.model_selection import GroupKFold
from sklearn.pipeline import make_pipeline

import knn_numba
from knn_numba import KNeighborsClassifier, KNeighborsRegressor, NearestNeighbors
from knn_numba.estimator.model_file import read_record, write_record
from knn_numba.model_selection import NeighborsSearchCV
from tests import reference
from tests.reference import assert_same

rng = np.random.default_rng(0)
DENSE = rng.standard_normal((150, 400)) * (rng.random((150, 400)) < 0.02)
ROWS, QUERIES = DENSE[:120], DENSE[120:]
X, Q, Y = sparse.csr_array(ROWS), sparse.csr_array(QUERIES), rng.integers(3, size=120)
NEAREST = reference.nearest(reference.euclidean(QUERIES, ROWS), 5)


@pytest.mark.filterwarnings("ignore:Constructing a DIA")
@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("form", ["csr", "csc", "coo", "lil", "dok", "bsr", "dia"])
def test_every_format(form, kind):
    make = getattr(sparse, f"{form}_{kind}")
    assert_same(NearestNeighbors().fit(make(ROWS)).kneighbors(make(QUERIES)), NEAREST)


@pytest.mark.parametrize("form", ["csr", "csc", "coo"])
def test_repeated_entries_add_up_as_in_toarray_and_the_input_stays(form):
    rng = np.random.default_rng(1)
    values = rng.standard_normal(3000) * 10.0 ** rng.integers(-9, 9, 3000)
    minor, starts = 40 * rng.integers(5, size=3000), np.r_[np.arange(0, 3000, 100), [3000] * 171]
    if form == "coo":
        matrix = sparse.coo_array((values, (rng.integers(30, size=3000), minor)), (200, 200))
    else:
        matrix = getattr(sparse, f"{form}_array")((values, minor, starts), (200, 200))
    before, cells = values.copy(), matrix.toarray()
    assert_array_equal(
        knn_numba.pairwise_distances(matrix, matrix), reference.euclidean(cells, cells)
    )
    assert_array_equal(matrix.data, before)


def test_fit_copies_the_matrix():
    model = NearestNeighbors().fit(own := X.copy())
    own.data[:], own.indices[:], own.indptr[:] = 0, 0, 0
    assert_same(model.kneighbors(Q), NEAREST)


def test_a_million_columns_take_memory_only_for_what_is_stored():
    def widened(matrix):  # Each column keeps its partial sum.
        columns = matrix.indices.astype(np.int64) * 2497
        return sparse.csr_array((matrix.data, columns, matrix.indptr), (matrix.shape[0], 10**6))

    NearestNeighbors().fit(X).kneighbors(Q)  # Compiling takes memory too.
    tracemalloc.start()
    found = NearestNeighbors().fit(widened(X)).kneighbors(widened(Q))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_same(found, NEAREST)
    assert peak < 60e6  # Dense, the queries alone would take 240 MB.


def test_learned_variances_have_the_dense_bits():
    rows = ROWS[:, ROWS.any(axis=0)]
    found, expected = (
        NearestNeighbors(metric="seuclidean").fit(each).kneighbors()
        for each in (sparse.csr_array(rows), rows)
    )
    assert_same(found, expected)


def out_of_range():
    matrix = X.copy()
    matrix.indices[7] = 400
    return matrix


@pytest.mark.parametrize(
    ("params", "rows", "message"),
    [
        ({"metric": "correlation"}, X, "'correlation' cannot be fitted on sparse rows.*cosine"),
        ({"metric": lambda q, x: 0.0}, X, "A metric function cannot be fitted on sparse"),
        ({"metric": "seuclidean"}, X, r"variance V in every column, but that of column \d+ is 0"),
        ({"device": "cuda"}, X, "Sparse rows stay on the CPU"),
        ({}, sparse.coo_array(([1, np.nan], ([0, 2], [0, 77]))), "NaN at row 2, column 77"),
        ({}, X * 1j, "Complex data"),
        ({}, out_of_range(), "not a valid sparse matrix"),
        ({}, sparse.csr_array((0, 5)), "0 sample"),
        ({}, sparse.coo_array([1.0, 2.0]), "Expected 2D"),
        ({}, sparse.csr_array((2, 2**40)), "limit for sparse data is 67,108,864"),
        ({"metric": "precomputed"}, -sparse.eye(3, format="csr"), "Negative values"),
    ],
)
def test_refusals(params, rows, message):
    with pytest.raises(ValueError, match=message):
        NearestNeighbors(**params).fit(rows)


def test_a_dense_fit_takes_sparse_queries_under_any_metric():
    model = NearestNeighbors(metric="correlation").fit(ROWS)
    assert_same(model.kneighbors(Q), model.kneighbors(QUERIES))


def test_trees_and_devices_give_way():
    with pytest.warns(UserWarning, match="using brute force"):
        model = NearestNeighbors(algorithm="kd_tree", device="auto").fit(X)
    assert (model.algorithm_, model.device_) == ("brute", "cpu")
    assert_same(model.kneighbors(Q), NEAREST)


def test_saving_and_pickling(tmp_path):
    model = KNeighborsClassifier(weights="distance").fit(X, Y)
    model.save(path := tmp_path / "sparse.knn")
    expected = KNeighborsClassifier(weights="distance").fit(ROWS, Y)
    assert zipfile.ZipFile(path).getinfo("rows.2.npy").file_size < 8 * X.nnz + 200
    for copy in (knn_numba.load(path), pickle.loads(pickle.dumps(model))):
        assert_array_equal(copy.predict_proba(Q), expected.predict_proba(QUERIES))


@pytest.mark.parametrize(
    ("member", "damage"),
    [
        ("rows.0", lambda starts: starts + 1),
        ("rows.0", lambda starts: starts[:0]),
        ("rows.1", lambda columns: columns + 2**32 * np.ones(1, np.int64)),
        ("rows.1", lambda columns: columns[::-1]),
        ("rows.2", lambda values: values[:-1]),
        ("rows.2", lambda values: values * np.inf),
    ],
)
def test_a_damaged_sparse_file_is_refused(member, damage, tmp_path):
    NearestNeighbors().fit(X).save(path := tmp_path / "model.knn")
    record = read_record(path)
    record.arrays[member] = damage(record.arrays[member])
    write_record(path, record)
    with pytest.raises(ValueError, match="is damaged"):
        knn_numba.load(path)


@pytest.mark.parametrize("scoring", [None, "f1_macro", "roc_auc_ovo", lambda m, X, y: X.shape[1]])
@pytest.mark.parametrize("cv", [None, 3, GroupKFold(2)])
def test_choosing_k(cv, scoring):
    groups = np.arange(120) % 4 if isinstance(cv, GroupKFold) else None
    found, expected = (
        NeighborsSearchCV(KNeighborsClassifier(), {"n_neighbors": [1, 4]}, cv=cv, scoring=scoring)
        .fit(rows, Y, groups=groups)
        .cv_results_["mean_test_score"]
        for rows in (X, ROWS)
    )
    assert_array_equal(found, expected)


@pytest.mark.parametrize(
    ("transformer", "estimator", "reach", "less"),
    [
        ("KNeighborsTransformer", "KNeighborsRegressor", {"n_neighbors": 6}, {"n_neighbors": 5}),
        ("RadiusNeighborsTransformer", "RadiusNeighborsRegressor", {"radius": 2}, {"radius": 1.5}),
    ],
)
def test_our_transformers_feed_our_estimators(transformer, estimator, reach, less):
    rows, queries = np.split(np.random.default_rng(2).random((150, 4)).round(1), [120])
    rows[1] = rows[0]  # A stored 0 is a distance.
    make = getattr(knn_numba, estimator)
    if "n_neighbors" in make().get_params():  # A graph does not hold all the rows of its last tie.
        less = less | {"ties": "first"}
    direct, fed = make(weights="distance", **less), make(weights="distance", **less)
    graph = getattr(knn_numba, transformer)(**reach)
    pipeline = make_pipeline(graph, fed.set_params(metric="precomputed")).fit(rows, Y)
    assert_array_equal(pipeline.predict(queries), direct.fit(rows, Y).predict(queries))
    assert_array_equal(fed.predict(None), direct.predict(None))


def test_what_a_graph_leaves_out_is_not_zero():
    graph = knn_numba.kneighbors_graph(ROWS, 3, mode="distance")
    for fitted_on in (graph, knn_numba.pairwise_distances(ROWS)):
        model = NearestNeighbors(n_neighbors=3, metric="precomputed").fit(fitted_on)
        assert_same(model.kneighbors(graph), NearestNeighbors().fit(ROWS).kneighbors(None, 3))
        with pytest.raises(ValueError, match=r"4 neighbors per sample are required.*only 3"):
            model.kneighbors(graph, 4)
    with pytest.raises(ValueError, match="bsr format"):
        model.kneighbors(graph.tobsr())


def test_choosing_k_on_a_graph():
    grid, graph = {"n_neighbors": [1, 3]}, knn_numba.kneighbors_graph(ROWS, 100, mode="distance")
    found = NeighborsSearchCV(KNeighborsRegressor(metric="precomputed"), grid, cv=3).fit(graph, Y)
    expected = NeighborsSearchCV(KNeighborsRegressor(), grid, cv=3).fit(ROWS, Y)
    assert_allclose(found.best_score_, expected.best_score_, rtol=0)
