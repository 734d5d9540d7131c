"""Rows that stay in a small dtype, or in the model's file."""

import mmap
import pickle
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

import knn_numba
from knn_numba import KNeighborsClassifier, NearestNeighbors, batch
from knn_numba.filters import Same
from knn_numba.neighbors.base import fitted_rows
from tests import reference
from tests.reference import assert_same

VALUES = np.random.default_rng(0).integers(-128, 128, (620, 9))
LABELS = np.arange(600) % 3


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.knn"


def is_mapped(array):
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(array, mmap.mmap)


@pytest.mark.parametrize("dtype", [np.float16, np.int8, np.uint8])
def test_rows_keep_their_dtype_and_give_the_bits_of_float64(dtype, path):
    rows, queries = np.split(VALUES.astype(dtype), [600])
    model = NearestNeighbors(algorithm="brute").fit(rows)
    wide = NearestNeighbors(algorithm="brute").fit(rows.astype(np.float64))
    model.save(path)
    stored = knn_numba.load(path), knn_numba.load(path, mmap_mode="r")
    for each in (model, *stored, pickle.loads(pickle.dumps(model))):
        assert fitted_rows(each).rows.dtype == dtype
        assert_same(each.kneighbors(queries), wide.kneighbors(queries.astype(np.float64)))


def test_every_finite_float16_is_widened_exactly():
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    halves = halves[np.isfinite(halves)]
    for width in (1, 8):  # A ragged edge and a whole vector are read in different ways.
        rows = np.pad(halves[:, None], [(0, 0), (width - 1, 0)])
        for n_queries in (1, 4):  # So are a single row and a panel.
            queries = np.eye(width)[[-1] * n_queries] * -(2.0**16)
            found = knn_numba.pairwise_distances(queries, rows)
            assert_same([found[0] - 2.0**16], [halves.astype(np.float64)])


@pytest.mark.parametrize("value", [np.nan, -np.nan, np.inf, -np.inf])
def test_float16_that_is_not_finite_is_refused(value):
    with pytest.raises(ValueError, match="at row 1, column 0"):
        NearestNeighbors().fit(np.array([[-65504, 65504], [value, 0]], np.float16))


def test_a_function_gets_float64_whatever_the_dtypes_of_the_rows_that_were_added():
    wide, more = VALUES[:40] / 7, (VALUES[40:44] / 7).astype(np.float16)
    model = NearestNeighbors(metric=lambda a, b: abs(a[0] - b[1] * 1e5)).fit(wide)
    table = abs(wide[:, :1] - np.r_[wide, more][:, 1] * 1e5)
    assert_same(model.partial_fit(more).kneighbors(wide, 44), reference.nearest(table, 44))


@pytest.mark.parametrize("dtype", [np.float16, np.int8])
def test_a_mapped_model_may_be_filtered_and_changed_and_leaves_its_file_alone(dtype, path):
    rows, queries = np.split(VALUES.astype(dtype), [600])
    NearestNeighbors(algorithm="brute").fit(rows[:590]).save(path)
    written, model = path.read_bytes(), knn_numba.load(path, mmap_mode="r")
    model.partial_fit(rows[590:]).remove([3, 595])
    keys, is_live = np.arange(600) % 50, ~np.isin(np.arange(600), [3, 595])
    eligible = is_live & (keys == keys[:20, None])
    expected = reference.nearest(reference.euclidean(queries, rows), 5, eligible)
    assert_same(model.kneighbors(queries, where=Same(keys, keys[:20])), expected)
    assert path.read_bytes() == written
    model.save(path)
    model = knn_numba.load(path, mmap_mode="r")
    assert fitted_rows(model).rows.dtype == dtype
    assert_same(model.kneighbors(queries, where=Same(keys, keys[:20])), expected)


@pytest.mark.parametrize("name", ["KNeighborsClassifier", "KNeighborsRegressor"])
def test_a_mapped_model_outlives_its_file_and_may_be_saved_over_it(name, path):
    model = getattr(knn_numba, name)().fit(VALUES[:600] * 1.0, LABELS)
    model.save(path)
    written, mapped = path.read_bytes(), knn_numba.load(path, mmap_mode="r")
    assert is_mapped(fitted_rows(mapped).rows)
    assert not is_mapped(fitted_rows(knn_numba.load(path)).rows)
    mapped.save(path)
    assert path.read_bytes() == written
    KNeighborsClassifier().fit(VALUES[:5], LABELS[:5]).save(path)
    path.unlink()
    assert_same(mapped.kneighbors(VALUES[600:]), model.kneighbors(VALUES[600:]))


def test_sparse_rows_an_imputers_and_a_table_models_are_mapped_too(path):
    NearestNeighbors().fit(sparse.eye_array(40, format="csr")).save(path)
    assert is_mapped(fitted_rows(knn_numba.load(path, mmap_mode="r")).rows.values)
    knn_numba.KNNImputer().fit(VALUES[:20] * 1.0).save(path)
    assert is_mapped(knn_numba.load(path, mmap_mode="r")._rows)
    batch.fit(knn_numba.datasets.table_path("iris"), "species").save(path)
    assert is_mapped(fitted_rows(knn_numba.load(path, mmap_mode="r").estimator).rows)


def test_rows_that_are_not_aligned_are_copied(path):
    model = knn_numba.load(Path(__file__).parents[1] / "models/estimator-v1.knn", mmap_mode="r")
    assert model.predict([[4, 3]]).tolist() == ["far"]
    model.save(path)
    assert is_mapped(fitted_rows(knn_numba.load(path, mmap_mode="r")).rows)


@pytest.mark.parametrize("mode", ["r+", "c", True])
def test_a_map_is_only_ever_read(mode, path):
    with pytest.raises(ValueError, match="mmap_mode must be None or 'r'"):
        knn_numba.load(path, mmap_mode=mode)
