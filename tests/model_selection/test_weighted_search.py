"""Shared ties and row weights in a search, against fitting each candidate."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import get_scorer
from sklearn.model_selection import KFold

from knn_numba import KNeighborsClassifier, KNeighborsRegressor, metrics
from knn_numba.filters import Before
from knn_numba.model_selection import NeighborsSearchCV

rng = np.random.default_rng(0)
X = rng.integers(3, size=(200, 2)).astype(float)
Y = (X[:, 0] + rng.integers(2, size=200)).astype(int) % 3
WEIGHTS, DAYS = rng.random(200) * (rng.random(200) < 0.9), rng.integers(9, size=200)
GRID = {"n_neighbors": [1, 4, 30], "weights": ["uniform", "distance"], "ties": ["first", "share"]}


@pytest.mark.parametrize(
    ("kind", "scoring"),
    [
        (KNeighborsClassifier, "accuracy"),
        (KNeighborsClassifier, "balanced_accuracy"),
        (KNeighborsClassifier, "f1_macro"),
        (KNeighborsRegressor, "r2"),
        (KNeighborsRegressor, "neg_mean_absolute_error"),
        (KNeighborsRegressor, "neg_root_mean_squared_error"),
    ],
)
def test_folds_score_as_fitted_candidates(kind, scoring):
    search = NeighborsSearchCV(kind(), GRID, cv=KFold(2), scoring=scoring)
    results = search.fit(X, Y, sample_weight=WEIGHTS).cv_results_
    for params, score in zip(results["params"], results["split1_test_score"], strict=True):
        model = kind(**params).fit(X[:100], Y[:100], WEIGHTS[:100])
        expected = get_scorer(scoring)(model, X[100:], Y[100:], sample_weight=WEIGHTS[100:])
        assert_allclose(score, expected)
    best = kind(**search.best_params_).fit(X, Y, WEIGHTS)
    assert_array_equal(search.predict(X), best.predict(X))
    assert_allclose(
        search.score(X, Y, WEIGHTS), get_scorer(scoring)(best, X, Y, sample_weight=WEIGHTS)
    )
    assert hasattr(search, "predict_interval") == (kind is KNeighborsRegressor)


def test_times_leave_the_earliest_rows_unscored(steer):
    steer(vote_block_values=1000)
    blank, later = KNeighborsClassifier(class_weight="balanced"), DAYS > 0
    search = NeighborsSearchCV(blank, GRID, scoring="roc_auc")
    results = search.fit(X, Y, times=DAYS, sample_weight=WEIGHTS).cv_results_
    for params, score in zip(results["params"], results["mean_test_score"], strict=True):
        model = blank.set_params(**params).fit(X, Y, WEIGHTS)
        shares = model.predict_proba(X[later], where=Before(DAYS, DAYS[later]))
        expected = metrics.roc_auc_score(Y[later], shares, sample_weight=WEIGHTS[later])
        assert_allclose(score, expected, rtol=1e-3)  # Rounding may part shares that are level.


def test_scores_do_not_depend_on_the_order_of_rows():
    search = NeighborsSearchCV(KNeighborsClassifier(ties="share"))
    shuffled, in_order = (
        search.fit(X[order], Y[order]).cv_results_["mean_test_score"]
        for order in (np.arange(200), np.argsort(Y))
    )
    assert_array_equal(shuffled, in_order)
