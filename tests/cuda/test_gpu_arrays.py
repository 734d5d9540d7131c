"""GPU arrays in and out: CuPy's on a card, and in the simulator a stand-in as strict as CuPy's."""

import contextlib
import pickle
import sys
from types import SimpleNamespace
from unittest import mock

import numba
import numpy as np
import pytest

import knn_numba
from knn_numba import KNeighborsClassifier, KNeighborsRegressor, NearestNeighbors
from knn_numba.filters import Same
from tests.reference import assert_same

ROWS = np.random.default_rng(0).standard_normal((20, 3)).astype(np.float32)
QUERIES = ROWS[:2] + 0.5
LABELS = np.arange(20) % 3


class StandIn:
    """Has only what the search may use of a CuPy array, and refuses to pass for NumPy's."""

    __cuda_array_interface__ = None
    device = contextlib.nullcontext()

    def __init__(self, values):
        while not isinstance(values, np.ndarray):
            values = values.values
        self.values = values
        self.flags = values.flags
        for name in ("shape", "ndim", "size", "dtype", "itemsize", "nbytes", "min", "max"):
            setattr(self, name, getattr(values, name))

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __len__(self):
        return len(self.values)

    def __getitem__(self, place):
        return StandIn(self.values[place])

    def take(self, places, axis):
        return StandIn(self.values.take(places, axis))

    def astype(self, *args, **kwargs):
        return StandIn(self.values.astype(*args, **kwargs))

    def get(self):
        return self.values.copy()


class OnlyDLPack:
    def __init__(self, values):
        self.values = values

    def __dlpack__(self, **options):
        return self.values.__dlpack__(**options)

    def __dlpack_device__(self):
        return 2, 0


class OnlyInterface:
    def __init__(self, values):
        self.values, self.__cuda_array_interface__ = values, values.__cuda_array_interface__


@pytest.fixture
def cupy(cuda, monkeypatch):
    if numba.config.ENABLE_CUDASIM:
        makers = dict.fromkeys(["ndarray", "asarray", "from_dlpack"], StandIn)
        monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(cuda=mock.MagicMock(), **makers))
    return sys.modules["cupy"]


def fetched(cupy, results):
    assert all(isinstance(result, cupy.ndarray) for result in results)
    return [result.get() for result in results]


@pytest.mark.parametrize("wrap", [lambda array: array, OnlyDLPack, OnlyInterface])
@pytest.mark.parametrize("device", ["cuda", "cpu", "auto"])
def test_results_are_where_the_queries_are(cupy, wrap, device):
    rows, queries = wrap(cupy.asarray(ROWS)), wrap(cupy.asarray(QUERIES))
    model = NearestNeighbors(device=device).fit(rows)
    expected = NearestNeighbors().fit(ROWS).kneighbors(QUERIES)
    assert isinstance(model._fitted.rows, cupy.ndarray) == (device != "cpu")
    assert_same(fetched(cupy, model.kneighbors(queries)), expected)
    assert_same(fetched(cupy, [model.kneighbors(queries, return_distance=False)]), expected[1:])
    assert_same(model.kneighbors(QUERIES), expected)
    table = knn_numba.pairwise_distances(queries, rows, device=device)
    assert_same(fetched(cupy, [table]), [knn_numba.pairwise_distances(QUERIES, ROWS)])


def test_auto_takes_gpu_queries_for_rows_on_the_host(cupy, steer):
    model = NearestNeighbors(device="auto").fit(ROWS)
    expected = model.kneighbors(QUERIES)
    for force, device in [([], "cpu"), (["gpu"], "cuda:0")]:
        steer(force=force)
        assert_same(fetched(cupy, model.kneighbors(cupy.asarray(QUERIES))), expected)
        assert model.device_ == device


@pytest.mark.parametrize("kind", [KNeighborsClassifier, KNeighborsRegressor])
def test_predictions(cupy, kind):
    model = kind(metric="seuclidean", device="cuda").fit(cupy.asarray(ROWS), cupy.asarray(LABELS))
    expected = kind(metric="seuclidean").fit(ROWS, LABELS)
    queries = cupy.asarray(QUERIES)
    assert_same(fetched(cupy, [model.predict(queries)]), [expected.predict(QUERIES)])
    assert model.score(queries, cupy.asarray(LABELS[:2])) == expected.score(QUERIES, LABELS[:2])
    assert (model.kneighbors_graph(queries) != expected.kneighbors_graph(QUERIES)).nnz == 0


def test_filters_and_changes_take_and_give_gpu_arrays(cupy):
    def answers(device, wrap):
        model = KNeighborsRegressor(device=device).fit(wrap(ROWS[:17]), LABELS[:17])
        model.partial_fit(wrap(ROWS[17:]), wrap(LABELS[17:])).remove(wrap(np.array([4])))
        queries, where = wrap(QUERIES), Same(wrap(LABELS), wrap(LABELS[:2])) & wrap(ROWS[:, 0] < 1)
        return *model.kneighbors(queries, 8, where=where), model.predict(queries, where=where)

    assert_same(fetched(cupy, answers("cuda", cupy.asarray)), answers("cpu", np.asarray))


def test_gpu_queries_with_many_rows_within_their_radius(cupy):
    radii = np.array([1.0, 9.0])  # The second holds every row.
    model = NearestNeighbors(device="cuda").fit(cupy.asarray(ROWS))
    found = model.radius_neighbors(cupy.asarray(QUERIES), cupy.asarray(radii))
    expected = NearestNeighbors().fit(ROWS).radius_neighbors(QUERIES, radii)
    for ours, theirs in zip(found, expected, strict=True):
        assert_same(ours, theirs)


def test_text_labels_come_back_as_numpy(cupy):
    model = KNeighborsClassifier(1, device="cuda").fit(ROWS, LABELS.astype(str))
    assert model.predict(cupy.asarray(ROWS[:2])).tolist() == ["0", "1"]


def test_a_model_fitted_on_the_gpu_is_stored_and_moved_without_it(cupy, tmp_path):
    model = KNeighborsRegressor(device="cuda").fit(cupy.asarray(ROWS), LABELS)
    expected = KNeighborsRegressor().fit(ROWS, LABELS).predict(QUERIES)
    model.save(tmp_path / "model")
    for each in (knn_numba.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)), model):
        assert_same([each.set_params(device="cpu").predict(QUERIES)], [expected])
        assert type(each._fitted.rows) is np.ndarray


def test_bad_values_are_refused_by_place(cupy):
    rows = ROWS.copy()
    rows[5, 2] = np.nan
    with pytest.raises(ValueError, match="NaN at row 5, column 2"):
        NearestNeighbors(device="cuda").fit(cupy.asarray(rows))
    with pytest.raises(ValueError, match="NaN at row 5, column 2"):
        NearestNeighbors(device="cuda").fit(ROWS).kneighbors(cupy.asarray(rows))
    with pytest.raises(ValueError, match="Complex data"):
        NearestNeighbors(device="cuda").fit(cupy.asarray(ROWS * 1j))
