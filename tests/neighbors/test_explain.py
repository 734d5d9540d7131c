"""Class weights, the spread of a regression, and explanations."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import knn_numba
from knn_numba import KNeighborsClassifier, KNeighborsRegressor, RadiusNeighborsRegressor
from knn_numba.estimator.targets import Labels
from knn_numba.runtime import record
from knn_numba.voting.vote import Vote
from tests.voting.casting import cast_table

LINE = np.arange(8.0)[:, None]
LABELS = np.array(list("aaabaaab"))

rng = np.random.default_rng(0)
X, QUERIES = rng.random((60, 2)), rng.random((9, 2))
CLASSES, VALUES = rng.choice(["x", "y", "y", "z"], (60, 2)), rng.random((60, 2))


@pytest.mark.parametrize(
    ("params", "shares"),
    [
        ({}, [2, 1]),
        ({"class_weight": {"b": 4}}, [2, 4]),
        ({"class_weight": {"a": 3, "b": 1, "absent": 9}}, [6, 1]),
        ({"class_weight": "balanced"}, [2 / 6, 1 / 2]),
        ({"class_weight": {"b": 2}, "weights": "distance"}, [1 / 0.25 + 1 / 1.25, 2 / 0.75]),
    ],
)
def test_class_weight_multiplies_votes(params, shares, tmp_path):
    KNeighborsClassifier(3, **params).fit(LINE, LABELS).save(tmp_path / "model.knn")
    model = knn_numba.load(tmp_path / "model.knn")
    assert_allclose(model.predict_proba([[2.25]])[0], np.divide(shares, sum(shares)))
    assert model.predict([[2.25]]) == ["ab"[np.argmax(shares)]]


def test_a_row_left_out_does_not_count_towards_the_balance(steer):
    steer(block_neighbors=3 * 7)  # This makes blocks of three queries.
    model = KNeighborsClassifier(7, class_weight="balanced").fit(LINE, LABELS)
    assert_allclose(model.predict_proba(None), 0.5)


@pytest.mark.parametrize(
    ("class_weight", "y", "message"),
    [
        ("even", LABELS, "a dict, 'balanced' or None"),
        ({"a": 0}, LABELS, "positive numbers"),
        ({"a": np.nan}, LABELS, "positive numbers"),
        ({"B": 2}, LABELS, r"names 'B', which is not among the classes \['a', 'b'\]"),
        ("balanced", np.c_[LABELS, LABELS], "one column of labels"),
    ],
)
def test_bad_class_weights_are_refused(class_weight, y, message):
    with pytest.raises(ValueError, match=message):
        KNeighborsClassifier(class_weight=class_weight).fit(LINE, y)


@pytest.mark.parametrize("unit", [1, 1e-200, 1e200])
@pytest.mark.parametrize("outputs", [0, slice(None)])
@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_return_std(weights, outputs, unit):
    model = KNeighborsRegressor(weights=weights).fit(X, unit * VALUES[:, outputs])
    means, spreads = model.predict(QUERIES, return_std=True)
    assert_array_equal(means, model.predict(QUERIES))
    for spread, distances, rows in zip(spreads, *model.kneighbors(QUERIES), strict=True):
        targets, votes = VALUES[rows, outputs], 1 / distances if weights == "distance" else None
        gaps = targets - np.average(targets, 0, votes)
        assert_allclose(spread / unit, np.sqrt(np.average(gaps**2, 0, votes)), strict=True)


def test_return_std_within_a_radius():
    model = RadiusNeighborsRegressor(0.5).fit(LINE, 2 * LINE[:, 0])
    with pytest.warns(UserWarning, match="no neighbors"):
        found = model.predict([[0.5], [3], [99]], return_std=True)
    assert_array_equal(found, [[1, 6, np.nan], [1, 0, np.nan]])


@pytest.mark.parametrize("queries", [QUERIES, None], ids=["queries", "leave-one-out"])
@pytest.mark.parametrize(
    ("model", "y"),
    [
        (KNeighborsClassifier(weights="distance", class_weight="balanced"), CLASSES[:, 0]),
        (KNeighborsClassifier(), CLASSES),
        (KNeighborsRegressor(weights="distance"), VALUES[:, 0]),
        (KNeighborsRegressor(), VALUES),
    ],
)
def test_explain_accounts_for_the_prediction(model, y, queries):
    model.fit(X, y)
    with record.recording() as seen:
        prediction, rows, distances, targets, shares = model.explain(queries)
    assert len(seen.entries("search")) == 1
    assert_array_equal(prediction, model.predict(queries), strict=True)
    assert_array_equal((distances, rows), model.kneighbors(queries))
    assert_array_equal(targets, y[rows], strict=True)
    assert_allclose(shares.sum(axis=1), 1)
    if y.dtype.kind == "f":
        assert_allclose(np.einsum("qk,qk...->q...", shares, targets), prediction)
    elif y.ndim == 1:
        by_class = [(shares * (targets == label)).sum(axis=1) for label in model.classes_]
        assert_allclose(np.transpose(by_class), model.predict_proba(queries))


@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_running_votes_have_the_bits_of_separate_ones(steer, weights):
    # Reciprocals of small integers tie, or miss a tie by one rounding, very often.
    steer(vote_task_neighbors=5_000)
    distances = np.sort(rng.choice([3.0, 6, 7, 14, 21, 42], (3_000, 20)))
    distances[:100, :2] = 0
    rows, codes = rng.integers(60, size=distances.shape), rng.integers(3, size=(2, 60), dtype="i4")
    ks, labels = np.array([1, 2, 3, 7, 8, 13, 19]), Labels([np.arange(3)] * 2, codes)
    running = (
        cast_table(Vote(y, weights, 2), distances, rows).outcomes(ks) for y in (labels, VALUES)
    )
    for k, winners, means in zip(ks, *running, strict=True):
        shares = cast_table(Vote(labels, weights), distances[:, :k], rows[:, :k]).shares()
        assert_array_equal(winners, np.argmax(shares, axis=2))
        alone = cast_table(Vote(VALUES, weights), distances[:, :k], rows[:, :k])
        assert_array_equal(means, alone.predictions())


@pytest.mark.parametrize(
    ("labels", "outlier", "kind"),
    [
        (["a", "b"], "unknown", "U"),
        ([b"a", b"b"], b"unknown", "S"),
        (np.uint8([1, 2]), -1, "i"),
        (np.int8([1, 2]), 300, "i"),
        (np.int8([1, 2]), 0.1, "f"),
        (np.float32([1, 2]), 2**24 + 1, "f"),
        (np.float32([1, 2]), 1e-50, "f"),
        ([False, True], -1, "i"),
        ([1, 2], np.nan, "f"),
        ([1, 2], 2**63 + 1, "O"),
        ([1, 2], 10**30, "O"),
        ([2**53 + 1, 0], 0.5, "O"),
        (np.uint64([2**64 - 1, 0]), -1, "O"),
    ],
)
def test_an_outlier_label_is_kept_whole(labels, outlier, kind):
    model = knn_numba.RadiusNeighborsClassifier(outlier_label=outlier).fit([[0], [5]], labels)
    predicted = model.predict([[0], [99]])
    np.testing.assert_equal(predicted.tolist(), [np.asarray(labels).tolist()[0], outlier])
    assert predicted.dtype.kind == kind
