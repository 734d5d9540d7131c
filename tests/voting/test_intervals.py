"""``predict_interval``: its rule, its coverage and its refusals."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import knn_numba
from knn_numba import KNeighborsRegressor

rng = np.random.default_rng(0)
X, QUERIES = rng.random((2, 4000, 3))
Y, TRUTH = (rows[:, 1] + rows[:, 0] ** 2 * rng.standard_normal(4000) for rows in (X, QUERIES))


@pytest.mark.parametrize("coverage", [0.5, 0.9])
@pytest.mark.parametrize(
    "params", [{"n_neighbors": 1}, {"n_neighbors": 20}, {"weights": "distance", "ties": "share"}]
)
def test_held_out_rows_are_covered(params, coverage):
    rng = np.random.default_rng(1)
    rows = rng.random((30_000, 3))  # Only 20,000 of these rows set the intervals' width.
    y = rows[:, 1] + rows[:, 0] ** 2 * rng.standard_normal(len(rows))
    order = np.argsort(y)  # The first rows of a sorted table are no fair sample.
    model = KNeighborsRegressor(**params).fit(rows[order], y[order])
    low, high = model.predict_interval(QUERIES, coverage)
    error = np.sqrt(coverage * (1 - coverage) * (1 / 20_000 + 1 / 4000))
    assert np.mean((low <= TRUTH) & (high >= TRUTH)) == pytest.approx(coverage, abs=3 * error)


def test_it_is_wider_where_the_neighbours_disagree():
    low, high = KNeighborsRegressor(20).fit(X, Y).predict_interval(QUERIES)
    widths = high - low
    assert widths[QUERIES[:, 0] > 0.9].mean() > 3 * widths[QUERIES[:, 0] < 0.1].mean()


def test_the_rule_with_two_outputs_and_a_filter():
    y, mask = np.c_[Y[:99], 100 * X[:99, 2]], np.arange(99) % 2 == 0
    model = KNeighborsRegressor().fit(X[:99], y)
    means, spreads = model.predict(None, return_std=True)
    floor = abs(y - means).mean(axis=0) * 2 / np.sqrt(5)
    score = np.sort(abs(y - means) / (spreads + floor), axis=0)[54]  # It is the 55th of 99 + 1.
    means, spreads = model.predict(QUERIES[:9], return_std=True, where=mask)
    expected = means - score * (spreads + floor), means + score * (spreads + floor)
    assert_allclose(model.predict_interval(QUERIES[:9], 0.55, where=mask), expected)


def test_the_calibration_follows_changes_and_survives_saving(tmp_path):
    def assert_as(fresh):
        assert_array_equal(model.predict_interval(QUERIES[:9]), fresh.predict_interval(QUERIES[:9]))

    model = KNeighborsRegressor().fit(X[:100], Y[:100])
    model.predict_interval(QUERIES[:9])
    model.partial_fit(X[100:200], Y[100:200]).remove(range(10))
    assert_as(KNeighborsRegressor().fit(X[10:200], Y[10:200]))
    model.set_params(n_neighbors=9)
    assert_as(KNeighborsRegressor(9).fit(X[10:200], Y[10:200]))
    model.save(tmp_path / "model.knn")
    assert_as(knn_numba.load(tmp_path / "model.knn"))
    model.fit(X[:200], Y[:200], sample_weight=np.arange(200) >= 10)
    assert_as(KNeighborsRegressor(9).fit(X[10:200], Y[10:200]).set_params(n_jobs=1))


def test_a_constant_target_has_no_width():
    model = KNeighborsRegressor(4).fit(X[:20], np.full(20, 3.0))
    assert_array_equal(model.predict_interval(QUERIES[:2]), [[3, 3], [3, 3]])


@pytest.mark.parametrize(
    ("n_rows", "coverage", "message"),
    [
        (20, 90, "between 0 and 1"),
        (20, "0.9", "between 0 and 1"),
        (8, 0.9, "on 8 training rows, which allow at most 8/9"),
        (5, 0.5, "needs more than n_neighbors = 5"),
    ],
)
def test_refusals(n_rows, coverage, message):
    with pytest.raises(ValueError, match=message):
        KNeighborsRegressor().fit(X[:n_rows], Y[:n_rows]).predict_interval(QUERIES, coverage)
