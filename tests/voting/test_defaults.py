"""Under default settings, no answer hangs on the order of rows or on their being repeated."""

import numpy as np
import pytest
import sklearn.neighbors
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.metrics.pairwise import nan_euclidean_distances

import knn_numba
from knn_numba import (
    KNeighborsClassifier,
    KNeighborsRegressor,
    KNNImputer,
    LocalOutlierFactor,
    RadiusNeighborsClassifier,
)
from knn_numba.filters import Same

RNG = np.random.default_rng


def test_equal_rows_vote_by_their_shares():
    X, y = np.zeros((100, 1)), np.r_[[1] * 7, [0] * 93]
    assert KNeighborsClassifier().fit(X, y).predict_proba([[0]]).tolist() == [[0.93, 0.07]]
    assert KNeighborsRegressor().fit(X, y).predict([[0]]) == 0.07
    assert KNeighborsClassifier(ties="first").fit(X, y).predict([[0]]) == 1


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("metric", "query", "form"),
    [
        ("cosine", [0, 0], np.array),
        ("cosine", [0, 0], lambda rows: sparse.csr_array(np.pad(rows, [(0, 0), (0, 99)]))),
        ("correlation", [3, 3], np.array),
        ("nan_euclidean", [np.nan, np.nan], np.array),
    ],
)
def test_a_query_that_says_nothing_gets_the_overall_shares(metric, query, form):
    X, y = np.r_[[[1, 0]] * 5, RNG(0).random((45, 2))], ["rare"] * 5 + ["usual"] * 45
    model = KNeighborsClassifier(metric=metric).fit(form(X), y)
    assert model.predict_proba(form([query] * 9)).tolist() == [[0.1, 0.9]] * 9


@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_ties_within_the_first_k_keep_scikit_learns_values(weights):
    rng = RNG(0)
    X, y, queries = rng.random((50, 2)).repeat(3, 0), rng.integers(4, size=150), rng.random((99, 2))
    ours, theirs = (
        module.KNeighborsClassifier(6, weights=weights).fit(X, y).predict_proba(queries)
        for module in (knn_numba, sklearn.neighbors)
    )
    assert_allclose(ours, theirs, rtol=0 if weights == "uniform" else 1e-12)
    ours, theirs = (
        module.KNeighborsRegressor(6, weights=weights).fit(X, y).predict(queries)
        for module in (knn_numba, sklearn.neighbors)
    )
    assert_allclose(ours, theirs, rtol=0 if weights == "uniform" else 1e-12)


def test_tied_donors_share():
    X = np.c_[np.zeros(101), np.r_[np.arange(100.0), np.nan]]
    assert KNNImputer().fit_transform(X)[-1, 1] == 49.5
    assert KNNImputer(ties="first").fit_transform(X)[-1, 1] == 2
    with pytest.raises(ValueError, match="ties must be"):
        KNNImputer(ties="all").fit(X)


@pytest.mark.parametrize("n_levels", [2, 9])
@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_the_imputer_follows_the_definition_in_any_order(weights, n_levels):
    rng = RNG(0)
    X = rng.integers(n_levels, size=(400, 3)) / 4
    X[rng.random(X.shape) < 0.25] = np.nan
    table, expected = nan_euclidean_distances(X), X.copy()
    for row, column in np.argwhere(np.isnan(X)):
        is_donor = ~np.isnan(X[:, column])
        donors = np.flatnonzero(is_donor & ~np.isnan(table[row]))
        if not len(donors):
            expected[row, column] = X[is_donor, column].mean()
            continue
        distances = table[row, donors]
        ranked = np.sort(distances)[:5]
        votes = 1 / ranked if ranked[0] else 1.0 * (ranked == 0)
        means = [X[donors[distances == each], column].mean() for each in ranked]
        expected[row, column] = np.average(means, weights=votes if weights == "distance" else None)
    filled = KNNImputer(weights=weights).fit_transform(X)
    assert_allclose(filled, expected)
    assert_array_equal(KNNImputer(weights=weights).fit(rng.permutation(X)).transform(X), filled)


@pytest.mark.filterwarnings("error")
def test_copies_do_not_make_their_neighbours_outliers():
    X = np.r_[[5.0] * 30, np.linspace(5.01, 6, 60)][:, None]
    model = LocalOutlierFactor(novelty=True).fit(X)
    beside, far = model.score_samples([[5.001], [60]])
    assert beside == pytest.approx(-1)
    assert far < -100
    assert (LocalOutlierFactor().fit_predict(X) == 1).all()
    assert_array_equal(model._k_distances[:30], X[49, 0] - 5)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "precomputed"])
def test_rows_at_no_distance_count_as_copies(metric):
    X = np.r_[[[1.0, 1.0]] * 12, 1 + RNG(0).normal(size=(80, 2)) / 10, [[9, -3]]]
    if metric == "cosine":
        X[:12] *= 2.0 ** np.arange(12)[:, None]
    X = knn_numba.pairwise_distances(X) if metric == "precomputed" else X
    scores = LocalOutlierFactor(5, metric=metric).fit(X).negative_outlier_factor_
    assert scores.argmin() == 92
    assert scores[:92].min() > -100


@pytest.mark.parametrize(
    "locations",
    [[[0.0]], [[1.0], [2], [3], [4], [5]], *(list(np.ndindex(side, side)) for side in (4, 5))],
    ids=["one", "five", "4 by 4", "5 by 5"],
)
@pytest.mark.parametrize("n_outliers", [1, 6])
def test_outliers_stand_out_from_a_few_crowded_locations(locations, n_outliers):
    crowd = np.repeat(locations, 100, axis=0)
    X = np.r_[crowd, 1e6 + RNG(0).random((n_outliers, crowd.shape[1])) * 1e6]
    found = LocalOutlierFactor().fit_predict(X)
    assert found.tolist() == [1] * len(crowd) + [-1] * n_outliers


def test_a_graph_must_reach_past_the_copies():
    X = np.r_[[5.0] * 30, np.linspace(5.01, 6, 60)][:, None]
    shallow, deep = (knn_numba.KNeighborsTransformer(n_neighbors=n) for n in (20, 50))
    model = LocalOutlierFactor(metric="precomputed")
    with pytest.raises(ValueError, match="Build it with more neighbours"):
        model.fit(shallow.fit_transform(X))
    expected = LocalOutlierFactor().fit(X).negative_outlier_factor_
    assert_allclose(model.fit(deep.fit_transform(X)).negative_outlier_factor_, expected)


def test_fewer_copies_than_k_keep_scikit_learns_factors():
    X = np.r_[[[0.5, 0.5]] * 20, RNG(0).random((200, 2))]
    ours, theirs = (
        module.LocalOutlierFactor(20).fit(X).negative_outlier_factor_
        for module in (knn_numba, sklearn.neighbors)
    )
    assert_allclose(ours, theirs)
    assert_array_equal(LocalOutlierFactor(3).fit(np.ones((9, 2))).negative_outlier_factor_, -1)


def test_the_most_frequent_label_is_that_of_the_eligible_rows():
    X, y = np.arange(6.0)[:, None], np.array([list("abbbcc"), list("xxyyyz")]).T
    model = RadiusNeighborsClassifier(1, outlier_label="most_frequent").fit(X, y)
    where = Same([0, 1, 1, 1, 2, 2], [0, 1, 2])
    assert model.predict([[9]] * 3, where=where).tolist() == [["a", "x"], ["b", "y"], ["c", "y"]]
    assert model.predict_proba([[9]] * 3, where=where)[0].tolist() == np.eye(3).tolist()
    with pytest.raises(ValueError, match="No training row is eligible for query 1"):
        model.predict([[9]] * 2, where=Same([0] * 6, [0, 1]))


@pytest.mark.parametrize("n_copies", [2, 30])
@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_repeated_rows_do_not_narrow_an_interval(weights, n_copies):
    rng = RNG(0)
    X, queries = rng.random((400, 1)), rng.random((2000, 1))
    y, truth = (rows[:, 0] + rng.normal(size=len(rows)) for rows in (X, queries))
    model = KNeighborsRegressor(weights=weights).fit(X.repeat(n_copies, 0), y.repeat(n_copies))
    low, high = model.predict_interval(queries)
    assert np.mean((low <= truth) & (truth <= high)) == pytest.approx(0.9, abs=0.04)


def test_rows_that_agree_by_chance_do_not_widen_an_interval():
    rng = RNG(0)
    X = rng.integers(10, size=(3000, 1))
    y = X[:, 0] + rng.choice([-3, -1, 0, 1, 3], 3000, p=[0.03, 0.27, 0.4, 0.27, 0.03])
    low, high = KNeighborsRegressor().fit(X, y).predict_interval(X[:50])
    assert_allclose(high - low, 2.1, atol=0.3)  # From -1 to 1 is the least that covers 90%.


def test_a_target_that_a_few_categories_fix_has_no_margin():
    X = np.arange(5).repeat(200)[:, None]
    low, high = KNeighborsRegressor().fit(X, 10 * X[:, 0]).predict_interval([[0], [3]])
    assert low.tolist() == high.tolist() == [0, 30]
