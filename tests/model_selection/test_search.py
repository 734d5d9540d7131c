"""NeighborsSearchCV gives what a grid search gives, from far fewer searches."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics, neighbors
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, GroupKFold, ShuffleSplit, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import knn_numba
from knn_numba import KNeighborsClassifier, KNeighborsRegressor, pairwise_distances
from knn_numba.model_selection import NeighborsSearchCV
from knn_numba.runtime import record

rng = np.random.default_rng(0)
X = rng.random((90, 3))
AMOUNTS = X.sum(axis=1) + rng.normal(0, 0.3, 90)
THREE = np.array(["mid", "low", "high"])[np.digitize(AMOUNTS, [1.2, 1.6])]
TWO = (AMOUNTS > 1.8).astype(int)
GRID = {"n_neighbors": [7, 1, 2, 4], "weights": ["uniform", "distance"]}
TIED = rng.integers(3, size=(24, 2)).astype(float)  # Most rows have several duplicates.


def assert_same_results(ours, theirs):
    assert list(ours.cv_results_) == list(theirs.cv_results_)
    assert ours.cv_results_["params"] == theirs.cv_results_["params"]
    for name, expected in theirs.cv_results_.items():
        if name.endswith("_test_score") and name != "rank_test_score":
            assert_allclose(ours.cv_results_[name], expected, rtol=1e-12, atol=1e-14, err_msg=name)
        elif name.startswith("param_") or name == "rank_test_score":
            assert ours.cv_results_[name].tolist() == expected.tolist()
    assert (ours.best_params_, ours.n_splits_) == (theirs.best_params_, theirs.n_splits_)
    assert ours.best_score_ == pytest.approx(theirs.best_score_)


@pytest.mark.parametrize(
    ("kind", "y", "scoring"),
    [
        ("Classifier", THREE, "roc_auc_ovo"),
        ("Classifier", THREE, "f1_macro"),
        ("Classifier", THREE, None),
        ("Classifier", THREE, "balanced_accuracy"),
        ("Classifier", THREE, "roc_auc_ovr"),
        ("Classifier", THREE, metrics.get_scorer("f1_macro")),
        ("Classifier", TWO, "roc_auc"),
        ("Classifier", TWO, metrics.get_scorer("neg_brier_score")),
        ("Classifier", np.c_[TWO, X[:, 0] > 0.5], None),
        ("Regressor", AMOUNTS, None),
        ("Regressor", AMOUNTS, "neg_mean_absolute_error"),
        ("Regressor", AMOUNTS, "neg_mean_squared_error"),
        ("Regressor", AMOUNTS, lambda model, X, y: model.score(X, y)),
        ("Regressor", np.c_[AMOUNTS, TWO], "neg_root_mean_squared_error"),
    ],
)
def test_results_equal_grid_search(kind, y, scoring):
    ours, theirs = (
        search(getattr(package, f"KNeighbors{kind}")(), GRID, cv=4, scoring=scoring).fit(X, y)
        for search, package in ((NeighborsSearchCV, knn_numba), (GridSearchCV, neighbors))
    )
    assert_same_results(ours, theirs)
    assert ours.score(X + 0.05, y) == pytest.approx(theirs.score(X + 0.05, y))


@pytest.mark.parametrize(
    ("cv", "groups"),
    [
        (ShuffleSplit(2, test_size=0.3, random_state=0), None),
        (GroupKFold(3), np.arange(90) % 7),
        ([(np.flatnonzero(THREE != "low"), np.arange(0, 90, 2))], None),  # A class is not learned.
    ],
)
def test_any_folds_and_any_parameters(cv, groups):
    grid = [
        {"n_neighbors": [3, 6], "p": [1, 2], "class_weight": [None, "balanced"]},
        {"weights": [lambda d: 1.5 - d / d[:, -1:]], "n_neighbors": [2, 9]},
        {"metric_params": [{"w": np.array([1, 2, 9])}]},
    ]
    ours, theirs = (
        search(KNeighborsClassifier(), grid, cv=cv).fit(X, THREE, groups=groups)
        for search in (NeighborsSearchCV, GridSearchCV)
    )
    assert_same_results(ours, theirs)


def left_out(model, method, X, y):
    """Refit without each row in turn."""
    rows = np.arange(len(X))
    fits = (model.fit(X[rows != i], y[rows != i]) for i in rows)
    return np.concatenate([getattr(fit, method)(X[i : i + 1]) for i, fit in enumerate(fits)])


@pytest.mark.parametrize(
    ("model", "scoring", "method", "score"),
    [
        (KNeighborsClassifier(), None, "predict", metrics.accuracy_score),
        (KNeighborsClassifier(class_weight="balanced"), None, "predict", metrics.accuracy_score),
        (
            KNeighborsClassifier(),
            "roc_auc",
            "predict_proba",
            lambda y, shares: metrics.roc_auc_score(y, shares, multi_class="ovr"),
        ),
        (KNeighborsRegressor(), None, "predict", metrics.r2_score),
    ],
)
def test_leave_one_out_equals_refitting_even_with_duplicates(model, scoring, method, score):
    y = np.random.default_rng(1).permutation(24) % 3
    search = NeighborsSearchCV(model, GRID, scoring=scoring).fit(TIED, y)
    expected = [
        score(y, left_out(clone(model).set_params(**params), method, TIED, y))
        for params in search.cv_results_["params"]
    ]
    assert_allclose(search.cv_results_["mean_test_score"], expected, rtol=1e-12)
    assert search.n_splits_ == 1


@pytest.mark.parametrize(("cv", "n_searches"), [(None, 2), (3, 6)])
def test_one_search_for_each_fold_and_metric(cv, n_searches):
    grid = GRID | {"p": [1, 2], "class_weight": [None, "balanced", {"low": 2}]}
    with record.recording() as seen:
        NeighborsSearchCV(KNeighborsClassifier(), grid, cv=cv).fit(X, THREE)
    assert len(seen.entries("search")) == n_searches


@pytest.mark.parametrize(("n_rows", "cv", "largest"), [(90, None, 50), (9, None, 8), (10, 3, 6)])
def test_default_grid_is_cut_to_the_data(n_rows, cv, largest):
    search = NeighborsSearchCV(KNeighborsRegressor(), cv=cv).fit(X[:n_rows], AMOUNTS[:n_rows])
    assert search.cv_results_["params"] == [
        {"n_neighbors": k, "weights": weights}
        for k in range(1, largest + 1)
        for weights in ("uniform", "distance")
    ]


@pytest.mark.parametrize("cv", [None, 3])
def test_precomputed_distances(cv):
    direct, precomputed = (
        NeighborsSearchCV(KNeighborsClassifier(metric=metric), GRID, cv=cv).fit(rows, THREE)
        for metric, rows in (("euclidean", X), ("precomputed", pairwise_distances(X)))
    )
    assert_same_results(precomputed, direct)


def test_the_search_stands_for_its_best_estimator(tmp_path):
    frame, estimator = pd.DataFrame(X, columns=list("abc")), KNeighborsClassifier()
    search = NeighborsSearchCV(estimator).fit(frame, THREE)
    best = KNeighborsClassifier(**search.best_params_).fit(frame, THREE)
    search.save(tmp_path / "model.knn")
    for model in (
        search,
        pickle.loads(pickle.dumps(search)),
        knn_numba.load(tmp_path / "model.knn"),
    ):
        assert_array_equal(model.predict(frame / 2), best.predict(frame / 2))
        assert_array_equal(model.predict_proba(frame / 2), best.predict_proba(frame / 2))
        assert_array_equal(model.explain(frame).rows, best.explain(frame).rows)
        assert_array_equal(model.classes_, best.classes_)
        assert model.feature_names_in_.tolist() == ["a", "b", "c"]
    assert len(pd.DataFrame(search.cv_results_)) == 100
    assert vars(estimator) == vars(KNeighborsClassifier())

    search.set_params(refit=False).fit(frame, THREE)
    with pytest.raises(AttributeError, match="refit was False"):
        search.predict(frame)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("estimator", [KNeighborsClassifier(), KNeighborsRegressor()], ids=repr)
def test_scikit_learns_checks(estimator):
    search = NeighborsSearchCV(estimator, {"n_neighbors": [1, 3]})
    checks = (f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse"))
    reason = "A heavy row takes one of the k places, unlike its copies."
    check_estimator(search, expected_failed_checks=dict.fromkeys(checks, reason))
    assert repr(search).startswith(f"NeighborsSearchCV(estimator={estimator}, param_grid=")


def test_in_a_pipeline_and_in_nested_folds():
    ours, theirs = (
        make_pipeline(StandardScaler(), search(KNeighborsRegressor(), GRID, cv=3))
        for search in (NeighborsSearchCV, GridSearchCV)
    )
    ours.set_params(neighborssearchcv__estimator__p=1)
    theirs.set_params(gridsearchcv__estimator__p=1)
    assert_allclose(*(cross_val_score(model, X, AMOUNTS, cv=2) for model in (ours, theirs)))
    assert not hasattr(ours, "predict_proba")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"param_grid": {"k": [1]}}, "names 'k', which is not a parameter.*n_neighbors"),
        ({"param_grid": {"n_neighbors": 3}}, "a list of one or more values"),
        ({"param_grid": {"weights": "distance"}}, "a list of one or more values"),
        ({"param_grid": []}, "a dict or a list of them"),
        ({"param_grid": {"n_neighbors": [0]}}, "at least 1"),
        ({"param_grid": {"n_neighbors": [90]}}, "= 90, but leaving one row out leaves only 89"),
        ({"param_grid": {"n_neighbors": range(1, 200)}}, "up to n_neighbors = 199"),
        ({"scoring": "f2"}, "get_scorer"),
        ({"scoring": metrics.accuracy_score}, r"called as scorer\(model, X, y\)"),
        ({"scoring": knn_numba.metrics.accuracy_score}, r"called as scorer\(model, X, y\)"),
        ({"cv": ShuffleSplit}, "cv must be None"),
        ({"cv": [0, 1]}, r"\(train, test\) pairs"),
        ({"cv": [([0], [1], [2])]}, r"\(train, test\) pairs"),
        ({"param_grid": {"n_neighbors": [61]}, "cv": 3}, "the smallest fold leaves only 60"),
        ({"param_grid": {"metric": ["euclidean", "manhatan"]}}, "got 'manhatan'"),
        ({"param_grid": {"class_weight": [{2: 1.0}]}}, "names 2, which is not among"),
        ({"scoring": "r2"}, "must be one of accuracy"),
        ({"scoring": "roc_auc", "cv": [(range(90), np.flatnonzero(TWO))]}, "fold 1 hold only 1"),
        ({"cv": 1}, "from 2 to the number of rows"),
        ({"cv": "loo"}, "cv must be None"),
        ({"cv": [([0, 90], [1])]}, "not those of X's rows"),
        ({"cv": [([0], [])]}, "each needs rows"),
        ({"estimator": neighbors.KNeighborsClassifier()}, "must be knn_numba's"),
        ({"estimator": KNeighborsRegressor(), "cv": 90}, "R2 needs two rows"),
    ],
)
def test_mistakes_are_refused_before_any_search(options, message):
    with record.recording() as seen, pytest.raises(ValueError, match=message):
        NeighborsSearchCV(**{"estimator": KNeighborsClassifier()} | options).fit(X, TWO)
    assert not seen.entries("search")


def test_score_needs_the_outputs_that_were_fitted():
    search = NeighborsSearchCV(KNeighborsRegressor(), GRID).fit(X, AMOUNTS)
    assert search.score(X, AMOUNTS[:, None]) == search.score(X, AMOUNTS)
    with pytest.raises(ValueError, match=r"y has shape \(90, 2\), but the predictions \(90,\)"):
        search.score(X, np.c_[AMOUNTS, AMOUNTS])


def test_bad_data_is_refused():
    search, gapped = NeighborsSearchCV(KNeighborsClassifier(), cv=3), X.copy()
    gapped[70, 1] = np.nan
    with pytest.raises(ValueError, match="NaN at row 70, column 1"):
        search.fit(gapped, TWO)
    with pytest.raises(ValueError, match="groups must have a value for each of 90 rows, not 89"):
        search.fit(X, TWO, groups=TWO[1:])
    with pytest.raises(ValueError, match="AUC needs two classes or more, but the rows hold only"):
        search.set_params(scoring="roc_auc").fit(X, ["a"] * 90)
    with pytest.raises(ValueError, match="only the X that it is given"):
        search.set_params(scoring=lambda model, rows, y: model.score(X, TWO)).fit(X, TWO)
