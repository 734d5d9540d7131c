import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model
from sklearn.datasets import load_breast_cancer, load_diabetes, load_iris, load_wine
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import scale

from knn_numba.baselines import LinearRegression, LogisticRegression

rng = np.random.default_rng(0)
A, B, NOISE = rng.standard_normal((3, 200))

either_solver = pytest.mark.parametrize("solver", ["svd", "qr"])


@either_solver
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("outputs", [0, slice(1), slice(2)], ids=["vector", "column", "two"])
def test_coefficients_equal_scikit_learns(solver, fit_intercept, outputs):
    X, y = load_diabetes(return_X_y=True, scaled=False)
    y = np.column_stack([y, np.log(y)])[:, outputs]
    model = LinearRegression(solver=solver, fit_intercept=fit_intercept).fit(X, y)
    expected = linear_model.LinearRegression(fit_intercept=fit_intercept).fit(X, y)
    assert_allclose(model.coef_, expected.coef_, rtol=0, atol=1e-8, strict=True)
    assert_allclose(model.intercept_, expected.intercept_, rtol=0, atol=1e-8)
    assert_allclose(model.predict(X), expected.predict(X), strict=True)


@pytest.mark.parametrize(
    ("X", "rank"),
    [
        (np.column_stack([A, B, 1000 * A - B]), 2),
        (np.column_stack([A, np.full(200, 0.1), B]), 2),
        (np.column_stack([A, np.eye(4)[np.arange(200) % 4]]), 4),
        (rng.standard_normal((5, 30)), 4),
        (np.ones((3, 2)), 0),
        (np.ones((1, 2)), 0),
    ],
    ids=["sum", "constant", "one-hot", "wide", "all constant", "one row"],
)
def test_collinear_columns_get_the_least_norm_or_a_refusal(X, rank):
    y = (A + NOISE)[: len(X)]
    model = LinearRegression().fit(X, y)
    expected = np.linalg.pinv((X - X.mean(axis=0)).round(13), rcond=1e-10) @ (y - y.mean())
    assert_allclose(model.coef_, expected, atol=1e-10)
    assert model.rank_ == rank
    with pytest.raises(ValueError, match=f"of rank {rank}"):
        LinearRegression(solver="qr").fit(X, y)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_columns_that_differ_by_rounding_alone_are_collinear(dtype):
    X = pd.DataFrame({"kelvin": A + 273.15, "wind": B, "celsius": A, "one": 1.0}).astype(dtype)
    assert_allclose(LinearRegression().fit(X, 2 * A + B).coef_, [1, 1, 1, 0], atol=1e-4)
    with pytest.raises(ValueError, match=r"collinear: 'kelvin', 'celsius', 'one'\."):
        LinearRegression(solver="qr").fit(X, A)


@either_solver
@pytest.mark.parametrize("units", [(1e9, 1e-9), (1e290, 1e-290)])
def test_units_do_not_make_columns_collinear(solver, units):
    model = LinearRegression(solver=solver).fit(np.column_stack([A, B]) * units, 2 * A + 3 * B)
    assert_allclose(model.coef_ * units, [2, 3])


@pytest.mark.parametrize("unit", [1e3, 1e6, 1e9, 1e12, 1e18, 1e200])
def test_collinear_columns_in_far_units_still_fit(unit):
    X = np.column_stack([A * unit, B, 3 * A * unit, 2 * B, NOISE / unit])
    assert_allclose(LinearRegression().fit(X, A + B + NOISE).predict(X), A + B + NOISE, atol=1e-6)


@either_solver
def test_timestamps_beside_fractions(solver):
    seconds = np.arange(200.0)
    model = LinearRegression(solver=solver).fit(np.c_[1.7e9 + seconds, B / 1e6], seconds + B)
    assert_allclose(model.coef_, [1, 1e6])


def test_coefficients_past_float64_are_refused():
    with pytest.raises(ValueError, match="too large for float64"):
        LinearRegression().fit(A[:, None] * 1e-200, A * 1e200)


@pytest.mark.parametrize("load", [load_breast_cancer, load_wine])
@pytest.mark.parametrize("params", [{}, {"C": 0.01, "fit_intercept": False, "tol": 1e-6}])
def test_probabilities_equal_scikit_learns(load, params):
    X, y = load(return_X_y=True)
    X, y = scale(X), y.astype(str)
    model = LogisticRegression(**params).fit(X, y)
    expected = linear_model.LogisticRegression(**params).fit(X, y)
    assert_allclose(model.predict_proba(X), expected.predict_proba(X), atol=1e-3, strict=True)
    assert_allclose(model.coef_, expected.coef_, atol=1e-3, strict=True)
    assert_allclose(model.intercept_, expected.intercept_, atol=1e-3, strict=True)
    assert_array_equal(model.predict(X), expected.predict(X), strict=True)


def test_without_a_penalty_the_odds_are_the_observed_ones():
    model = LogisticRegression(C=np.inf, tol=1e-10).fit([[0]] * 4 + [[1]] * 5, list("aaababbbb"))
    assert_allclose(model.predict_proba([[0], [1]])[:, 1], [1 / 4, 4 / 5], atol=1e-6)
    assert np.isfinite(model.predict_log_proba([[1e6], [-1e6]])).all()


def test_it_warns_when_it_has_not_converged():
    with pytest.warns(ConvergenceWarning, match="after 3 iteration"):
        model = LogisticRegression(max_iter=3).fit(*load_iris(return_X_y=True))
    assert model.n_iter_.tolist() == [3]


def test_one_class_and_several_outputs_are_refused():
    with pytest.raises(ValueError, match="only one class: 'a'"):
        LogisticRegression().fit([[0], [1]], ["a", "a"])
    with pytest.raises(ValueError, match=r"1d array, got an array of shape \(2, 2\)"):
        LogisticRegression().fit([[0], [1]], [[0, 1], [1, 0]])
