"""Every baseline keeps scikit-learn's contract, and comes back from a file."""

import pickle
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn import ensemble, linear_model, tree
from sklearn.utils import estimator_checks

import knn_numba
from knn_numba import baselines
from knn_numba.estimator.model_file import read_record, write_record

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.random((60, 3)), columns=["width", "höhe", "depth"])
Y = np.arange(60) % 3


def small(name):
    return getattr(baselines, name)(**({"n_estimators": 10} if "Forest" in name else {}))


with warnings.catch_warnings():
    warnings.filterwarnings("ignore", ".* does not inherit from `sklearn.base.BaseEstimator`")
    every_check = estimator_checks.parametrize_with_checks(list(map(small, baselines.__all__)))


@pytest.mark.filterwarnings("ignore:lbfgs failed to converge")
@every_check
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("name", baselines.__all__)
def test_defaults_and_column_names(name):
    theirs = next(getattr(m, name) for m in (ensemble, linear_model, tree) if hasattr(m, name))
    ours = getattr(baselines, name)().get_params()
    ours.pop("solver", None)
    assert ours.items() <= theirs().get_params().items()
    estimator_checks.check_dataframe_column_names_consistency(name, small(name))


@pytest.mark.parametrize(
    ("name", "parameter", "values"),
    [
        ("LinearRegression", "solver", ["lu", None]),
        ("LinearRegression", "fit_intercept", ["no"]),
        ("LogisticRegression", "C", [0, -1, np.nan, "1"]),
        ("LogisticRegression", "tol", [-1, np.inf]),
        ("LogisticRegression", "max_iter", [-1, 1.5]),
        ("DecisionTreeClassifier", "criterion", ["squared_error"]),
        ("DecisionTreeRegressor", "criterion", ["gini"]),
        ("DecisionTreeRegressor", "max_depth", [0, 2.0]),
        ("DecisionTreeRegressor", "min_samples_split", [1, 1.5, None]),
        ("DecisionTreeRegressor", "min_samples_leaf", [0, 0.0]),
        ("DecisionTreeRegressor", "max_features", [0, 1.5, "auto", np.array([1, 2])]),
        ("DecisionTreeRegressor", "random_state", [-1, 2**32, 0.5]),
        ("RandomForestClassifier", "n_estimators", [0]),
        ("RandomForestClassifier", "oob_score", ["yes"]),
    ],
)
def test_bad_parameters_are_refused_by_name_and_lose_nothing(name, parameter, values):
    model = small(name).fit(X, Y)
    before = model.predict(X)
    for value in values:
        with pytest.raises(ValueError, match=f"The '{parameter}' parameter of {name} must be"):
            model.set_params(**{parameter: value}).fit(X.iloc[:, :2], Y > 0)
    assert_array_equal(model.predict(X), before, strict=True)


@pytest.mark.parametrize("name", baselines.__all__)
def test_saving_and_pickling(name, tmp_path):
    labels = [np.array(["007", "é", ""], object)[Y], Y > 0]
    several = [] if name == "LogisticRegression" else [np.column_stack([Y, Y > 0])]
    for y in ([Y] if "Regressor" in name or "Linear" in name else labels) + several:
        model = small(name).fit(X, y)
        model.save(tmp_path / "model.knn")
        for twin in (knn_numba.load(tmp_path / "model.knn"), pickle.loads(pickle.dumps(model))):
            assert repr(twin) == repr(model)
            for attribute in (key for key in vars(model) if key.endswith("_")):
                np.testing.assert_equal(getattr(twin, attribute), getattr(model, attribute))
            assert_array_equal(twin.predict(X), model.predict(X), strict=True)


def test_a_forest_is_saved_with_its_score_and_without_its_generator(tmp_path):
    model = baselines.RandomForestRegressor(oob_score=True, random_state=np.random.RandomState(0))
    model.fit(X, Y).save(tmp_path / "model.knn")
    twin = knn_numba.load(tmp_path / "model.knn")
    assert (twin.oob_score_, twin.random_state) == (model.oob_score_, None)


def put(place, value):
    def change(array):
        array[place] = value
        return array

    return change


@pytest.mark.parametrize(
    ("name", "array", "change", "message"),
    [
        ("RandomForestClassifier", *case)
        for case in [
            ("children", put((0, 1), 100), "children point out of range"),  # Into another tree.
            ("children", put((0, 1), -100), "children point out of range"),
            ("children", put((-1, 0), -(2**31)), "children point out of range"),
            ("children", put((1, 0), 1), "children point out of range"),  # A walk without end.
            ("children", put((1, 0), 0), "children point out of range"),
            ("children", lambda a: a.astype(np.int64), "not an array of int32"),
            ("children", lambda a: a[:-1], "shape of 'children'"),
            ("features", put(0, 3), "features point out of range"),
            ("features", put(-1, -1), "features point out of range"),
            ("starts", put(0, -1), "starts point out of range"),
            ("starts", put(1, 10**6), "starts point out of range"),
            ("starts", put(-1, 10**6), "starts point out of range"),
            ("starts", lambda a: a[:0], "starts point out of range"),
            ("thresholds", put(0, np.nan), "holds NaN"),
            ("thresholds", lambda a: a[:-1], "shape of 'thresholds'"),
            ("leaves", lambda a: a[:-1], "shape of 'leaves'"),
            ("classes.0", lambda a: a[:-1], "shape of 'leaves'"),
            ("classes.0", lambda a: a[::-1], "out of order"),
            ("importances", lambda a: a[:1], "features point out of range"),
        ]
    ]
    + [
        ("DecisionTreeRegressor", "leaves", lambda a: a[:, :0], "n_outputs"),
        ("LinearRegression", "intercept", lambda a: np.zeros(2), "shape of 'intercept'"),
        ("LinearRegression", "coef", put(0, np.inf), "holds NaN or infinity"),
        ("LogisticRegression", "coef", lambda a: a[:2], "shape of 'coef'"),
    ],
)
def test_a_file_whose_parts_disagree_is_refused(name, array, change, message, tmp_path):
    path = tmp_path / "model.knn"
    small(name).fit(X, Y).save(path)
    record = read_record(path)
    record.arrays[array] = change(record.arrays[array])
    write_record(path, record)
    with pytest.raises(ValueError, match=f"is damaged.*{message}"):
        knn_numba.load(path)


WITHOUT_EXTRAS = """
import sys
sys.modules.update(sklearn=None, scipy=None, pandas=None)
from knn_numba import KNeighborsClassifier, load
assert "knn_numba.baselines" not in sys.modules
from knn_numba import baselines
X, y = [[0.0], [1.0]], [0, 1]
for model in baselines.LinearRegression(), baselines.DecisionTreeRegressor():
    assert model.fit(X, y).score(X, y) > 0.999
assert load(sys.argv[1]).predict(X).tolist() == y
try:
    baselines.LogisticRegression().fit(X, y)
except ImportError as error:
    print(error)
"""


def test_only_fitting_a_logistic_regression_needs_scipy(tmp_path):
    baselines.LogisticRegression().fit([[0], [1]], [0, 1]).save(tmp_path / "model.knn")
    command = [sys.executable, "-c", WITHOUT_EXTRAS, tmp_path / "model.knn"]
    assert "knn_numba[baselines]" in subprocess.check_output(command, text=True)
