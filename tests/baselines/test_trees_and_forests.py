"""Trees against a plain NumPy statement of CART, and forests against their trees."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import ensemble, tree
from sklearn.datasets import load_breast_cancer, load_diabetes

from knn_numba.baselines import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from knn_numba.baselines.cart import grow, trees
from knn_numba.baselines.forest import _times_drawn

rng = np.random.default_rng(0)
X = np.column_stack([rng.random(150), rng.integers(4, size=150), np.ones(150), rng.random(150)])
VALUES = X[:, :2] + rng.standard_normal((150, 2))
LABELS = np.digitize(VALUES, [0, 1])


def impurity(criterion, y):
    """A node's impurity, summed over its outputs, times its size."""
    if criterion == "squared_error":
        return len(y) * y.var(axis=0).sum()
    p = np.concatenate([np.bincount(column) for column in y.T]) / len(y)
    p = p[p > 0]
    return len(y) * np.sum(p * (1 - p) if criterion == "gini" else -p * np.log(p))


def check_node(model, node, depth, X, y, gains):
    """Assert that no split beats this node's or, at a leaf, that none was allowed."""
    losses = [
        impurity(model.criterion, y[left]) + impurity(model.criterion, y[~left])
        for column in X.T
        for left in column <= np.unique(column)[:, None]
        if min(len(np.unique(X[side], axis=0)) for side in (left, ~left)) >= model.min_samples_leaf
    ]
    may_split = (
        losses
        and np.any(y != y[0])
        and depth != model.max_depth
        and len(np.unique(X, axis=0)) >= model.min_samples_split
    )
    assert bool(may_split) == (node >= 0)
    if node < 0:
        shares = [np.mean(column == label) for column in y.T for label in range(3)]
        expected = y.mean(axis=0) if model.criterion == "squared_error" else shares
        assert_allclose(model._trees.leaves[~node], expected)
        return
    feature, threshold = model._trees.features[node], model._trees.thresholds[node]
    left = X[:, feature] <= threshold
    assert threshold == (X[left, feature].max() + X[~left, feature].min()) / 2
    loss = impurity(model.criterion, y[left]) + impurity(model.criterion, y[~left])
    assert loss == pytest.approx(min(losses))
    gains[feature] += impurity(model.criterion, y) - loss
    for child, side in zip(model._trees.children[node], (left, ~left), strict=True):
        check_node(model, child, depth + 1, X[side], y[side], gains)


@pytest.mark.parametrize("criterion", ["gini", "entropy", "squared_error"])
@pytest.mark.parametrize(
    ("n_outputs", "bootstrap", "params"),
    [
        (1, False, {}),
        (2, False, {"max_depth": 3}),
        (1, True, {"min_samples_leaf": 4}),
        (2, True, {"min_samples_split": 20}),
    ],
)
def test_every_split_is_the_best_allowed(criterion, n_outputs, bootstrap, params):
    numeric = criterion == "squared_error"
    forest = RandomForestRegressor if numeric else RandomForestClassifier
    model = forest(1, criterion=criterion, max_features=None, bootstrap=bootstrap, random_state=0)
    rows, y = X[:80], (VALUES if numeric else LABELS)[:80, :n_outputs]
    model.set_params(**params).fit(rows, y)
    times, gains = _times_drawn(80, *model._seeds(1)) if bootstrap else 1, np.zeros(4)
    check_node(model, 0, 0, rows.repeat(times, axis=0), y.repeat(times, axis=0), gains)
    assert_allclose(model.feature_importances_, gains / gains.sum(), atol=1e-12)


@pytest.mark.parametrize("n_rows", [300, 5_000, 70_000])  # Ranks of one digit, and of two.
def test_large_nodes_split_as_scikit_learns_do(n_rows):
    rng = np.random.default_rng(n_rows)
    rows = rng.integers([5, 1_000, 100_000], size=(n_rows, 3))
    y = np.sin(rows / [1, 200, 20_000]).sum(axis=1) + rng.standard_normal(n_rows)
    params = {"max_depth": 5, "min_samples_leaf": 0.02, "min_samples_split": 0.06}
    model = DecisionTreeRegressor(**params).fit(rows, y)
    expected = tree.DecisionTreeRegressor(**params).fit(rows, y)
    assert_allclose(model.predict(rows), expected.predict(rows))
    assert_allclose(model.feature_importances_, expected.feature_importances_)
    assert (model.get_depth(), model.get_n_leaves()) == (5, expected.get_n_leaves())


@pytest.mark.parametrize(
    "column",
    [
        1 + np.arange(8) * 2.0**-52,
        np.arange(-4, 4) * 5e-324,
        np.linspace(-1e300, 1e300, 8),
        1_700_000_000 + np.arange(8),
        np.arange(248, 256, dtype=np.uint8),
    ],
)
def test_any_two_float64_values_can_be_parted(column):
    y = np.arange(8) % 2
    assert_array_equal(DecisionTreeClassifier().fit(column[:, None], y).predict(column[:, None]), y)


@pytest.mark.parametrize(("unit", "offset"), [(2.0**900, 0), (2.0**-1060, 0), (1, 2.0**50)])
def test_the_targets_unit_and_offset_do_not_change_a_tree(unit, offset):
    y = np.round(100 * VALUES[:, 0])
    model = DecisionTreeRegressor(random_state=0).fit(X, y * unit + offset)
    expected = DecisionTreeRegressor(random_state=0).fit(X, y)
    assert_array_equal(model._trees.thresholds, expected._trees.thresholds)
    assert_array_equal(model.predict(X), y * unit + offset)


def test_rows_that_cannot_be_parted_make_one_leaf():
    model = DecisionTreeClassifier().fit([[0.0], [-0.0], [0.0], [0.0]], ["b", "a", "b", "a"])
    assert (model.get_depth(), model.get_n_leaves(), *model.feature_importances_) == (0, 1, 0)
    assert model.predict([[7]]).tolist() == ["a"]


def test_a_deep_tree_grows_over_several_calls():
    rows = np.arange(6_500)[:, None]
    assert len(rows) ** 2 / 2 > grow._VISITS_PER_CALL
    model = DecisionTreeClassifier().fit(rows, rows % 2)
    assert (model.get_depth(), model.score(rows, rows % 2)) == (len(rows) - 1, 1)


@pytest.mark.parametrize(
    ("max_features", "n_drawn"), [(1, 1), ("log2", 4), ("sqrt", 5), (0.5, 12), (None, 25), (99, 25)]
)
def test_features_are_drawn_evenly(max_features, n_drawn):
    rows = np.random.default_rng(0).random((40, 25))
    model = RandomForestClassifier(1_000, max_depth=1, max_features=max_features, random_state=0)
    model.set_params(bootstrap=False, n_jobs=1).fit(rows, rows[:, 7] > 0.5)
    assert model._feature_count(25) == n_drawn
    assert model.feature_importances_[7] == pytest.approx(n_drawn / 25, rel=0.15, abs=0.015)


def test_constant_features_do_not_stop_a_tree():
    rows = np.column_stack([np.zeros((150, 20)), X[:, 0]])
    assert DecisionTreeClassifier(max_features=1).fit(rows, LABELS).score(rows, LABELS) == 1


@pytest.mark.parametrize(
    ("forest", "y"), [(RandomForestClassifier, LABELS), (RandomForestRegressor, VALUES)]
)
def test_one_seed_gives_one_forest_at_any_thread_count(forest, y, tmp_path):
    queries = np.random.default_rng(0).random((2_000, 4))

    def outcome(seed, n_jobs):
        model = forest(30, oob_score=True, random_state=seed, n_jobs=n_jobs).fit(X, y)
        means = model._mean_leaves(queries)
        assert_array_equal(model._mean_leaves(queries[-1:]), means[-1:])
        model.set_params(n_jobs=None, random_state=None).save(tmp_path / "forest.knn")
        return (tmp_path / "forest.knn").read_bytes(), means.tobytes()

    assert outcome(1, 1) == outcome(1, 2) == outcome(np.random.RandomState(1), 7) != outcome(2, 1)


@pytest.mark.parametrize(
    ("forest", "y", "attribute"),
    [
        (RandomForestClassifier, LABELS, "oob_decision_function_"),
        (RandomForestRegressor, VALUES, "oob_prediction_"),
    ],
)
def test_out_of_bag_estimates_come_from_the_trees_that_missed_the_row(forest, y, attribute):
    model = forest(30, oob_score=True, random_state=0).fit(X, y)
    starts, *splits, leaves = model._trees
    votes = []
    for t, seed in enumerate(model._seeds(30)):
        start, stop = starts[t : t + 2]
        own = [part[start:stop] for part in splits]
        one = trees.Trees(np.array([0, stop - start]), *own, leaves[start + t : stop + t + 1])
        drawn = _times_drawn(len(X), seed)[:, None] > 0
        votes.append(np.where(drawn, np.nan, trees.mean_leaves(one, X, 1)))
    expected, estimates = np.nanmean(votes, axis=0), getattr(model, attribute)
    assert_allclose(np.hstack(estimates) if isinstance(estimates, list) else estimates, expected)
    model.predict = lambda rows: model._predictions(expected)
    assert model.oob_score_ == pytest.approx(model.score(X, y))
    model.set_params(oob_score=False).fit(X, y)
    assert not hasattr(model, attribute)
    assert not hasattr(model, "oob_score_")


def test_rows_never_out_of_bag_are_left_out_with_a_warning():
    with pytest.warns(UserWarning, match="do not have OOB scores"):
        model = RandomForestRegressor(2, oob_score=True, random_state=0).fit(X, X[:, 0])
    assert np.isnan(model.oob_prediction_).any()
    assert model.oob_score_ > 0.99
    with pytest.raises(ValueError, match="only available if bootstrap=True"):
        model.set_params(bootstrap=False).fit(X, X[:, 0])


@pytest.mark.parametrize(
    ("forest", "load"),
    [(RandomForestClassifier, load_breast_cancer), (RandomForestRegressor, load_diabetes)],
)
def test_forests_score_as_scikit_learns_do(forest, load):
    models = forest, getattr(ensemble, forest.__name__)
    ours, theirs = (
        m(300, oob_score=True, random_state=0).fit(*load(return_X_y=True)) for m in models
    )
    assert ours.oob_score_ == pytest.approx(theirs.oob_score_, abs=0.02)
    assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=0.05)


def test_one_wild_target_does_not_blind_the_other_splits():
    X = np.arange(21.0)[:, None]
    y = np.r_[np.zeros(10), np.ones(10), 1e250]
    assert_array_equal(DecisionTreeRegressor(max_depth=2).fit(X, y).predict(X), y)
