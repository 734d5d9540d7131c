"""Metadata reach our estimators through scikit-learn's meta-estimators, as they reach its own."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
import sklearn
from sklearn.base import clone
from sklearn.exceptions import UnsetMetadataPassedError
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import knn_numba
from knn_numba import KNeighborsClassifier, KNeighborsRegressor, KNNImputer
from knn_numba.baselines import LinearRegression
from knn_numba.model_selection import NeighborsSearchCV

X, Y, WEIGHTS = [[0.0], [1], [2]], [0.0, 0, 10], [1, 1, 8]


@pytest.fixture(autouse=True)
def _routing():
    with sklearn.config_context(enable_metadata_routing=True):
        yield


def piped(model):
    return make_pipeline(FunctionTransformer(), model)


@pytest.mark.parametrize("copied", [clone, lambda model: pickle.loads(pickle.dumps(model))])
@pytest.mark.parametrize(("asked", "name"), [(True, "sample_weight"), ("trust", "trust")])
def test_weights_reach_fit(copied, asked, name):
    pipeline = copied(piped(KNeighborsRegressor(3).set_fit_request(sample_weight=asked)))
    assert pipeline.fit(X, Y, **{name: WEIGHTS}).predict([[1]]) == [8]


def test_weights_that_were_not_requested_are_an_error():
    with pytest.raises(UnsetMetadataPassedError, match=r"KNeighborsRegressor\.set_fit_request"):
        piped(KNeighborsRegressor(3)).fit(X, Y, sample_weight=WEIGHTS)
    model = KNeighborsRegressor(3).set_fit_request(sample_weight=True)
    with pytest.raises(UnsetMetadataPassedError, match=r"KNeighborsRegressor\.score"):
        GridSearchCV(model, {}, cv=[([0, 1, 2], [0, 2])]).fit(X, Y, sample_weight=WEIGHTS)


def test_weights_reach_partial_fit():
    model = MultiOutputRegressor(KNeighborsRegressor(3).set_partial_fit_request(sample_weight=True))
    model.partial_fit(X, np.c_[Y, Y], sample_weight=WEIGHTS)
    assert model.predict([[1]]).tolist() == [[8, 8]]


@pytest.mark.parametrize(("in_fit", "accuracy"), [(True, 0.8), (False, 0.2)])
def test_weights_reach_score(in_fit, accuracy):
    model = KNeighborsClassifier(3).set_score_request(sample_weight=True)
    model.set_fit_request(sample_weight=in_fit)
    given, every = {"sample_weight": np.array(WEIGHTS)}, [([0, 1, 2], [0, 1, 2])]
    scores = cross_validate(model, X, ["a", "a", "b"], cv=every, params=given)["test_score"]
    assert scores == pytest.approx([accuracy])


def test_a_filter_reaches_predict():
    pipeline = piped(KNeighborsRegressor(1).set_predict_request(where=True)).fit(X, Y)
    assert pipeline.predict([[0]], where=[False, False, True]) == [10]


def test_groups_and_times_reach_a_search():
    rows = np.arange(12.0)[:, None]
    given = {"groups": np.arange(12) // 2, "times": np.arange(12)}
    search = NeighborsSearchCV(KNeighborsRegressor(), {"n_neighbors": [1]})
    direct = clone(search).fit(rows, rows[:, 0], **given).best_score_
    routed = piped(clone(search).set_fit_request(groups=True, times=True))
    assert routed.fit(rows, rows[:, 0], **given)[-1].best_score_ == direct
    assert search.fit(rows, rows[:, 0]).best_score_ != direct


def test_only_a_method_with_metadata_takes_requests():
    assert hasattr(LinearRegression(), "set_score_request")
    assert not hasattr(LinearRegression(), "set_fit_request")
    assert not hasattr(KNNImputer(), "set_score_request")
    with pytest.raises(TypeError, match="Unexpected args"):
        KNeighborsRegressor().set_fit_request(groups=True)
    with sklearn.config_context(enable_metadata_routing=False), pytest.raises(RuntimeError):
        KNeighborsRegressor().set_fit_request(sample_weight=True)


def test_a_model_with_requests_can_be_saved(tmp_path):
    model = KNeighborsRegressor(3).set_fit_request(sample_weight=True).fit(X, Y, WEIGHTS)
    assert model.get_metadata_routing().fit.requests == {"sample_weight": True}
    model.save(tmp_path / "m.knn")
    assert knn_numba.load(tmp_path / "m.knn").predict([[1]]) == [8]


def test_scikit_learn_is_not_imported_until_a_request_is_set():
    code = "import sys, knn_numba; knn_numba.KNeighborsRegressor().set_fit_request; "
    done = subprocess.run([sys.executable, "-c", code + "sys.exit('sklearn' in sys.modules)"])
    assert done.returncode == 0
