import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

import knn_numba
from knn_numba import FeatureWeighter, KNeighborsClassifier, KNeighborsRegressor
from knn_numba.estimator.model_file import read_record, write_record
from knn_numba.estimator.targets import encode_labels
from knn_numba.model_selection.separation import NO_SEPARATION
from knn_numba.model_selection.weighting.descent import Objective, Point
from knn_numba.model_selection.weighting.loss import Sample, TargetVectors, pairs_within

rng = np.random.default_rng(0)
X = rng.normal(size=(600, 8))
AMOUNTS = 3 * np.sin(2 * X[:, 0]) + X[:, 1] + 0.1 * rng.normal(size=600)
# The classes differ only in the small gap between two columns that vary together.
TWINS = np.column_stack([X[:, 0], X[:, 0] + 0.05 * X[:, 1], X[:, 2]])
SIDES = np.where(X[:, 1] > 0, "above", "below")


def held_out_score(first, model, rows, y):
    return make_pipeline(first, model).fit(rows[:400], y[:400]).score(rows[400:], y[400:])


@pytest.fixture(scope="module")
def mixer():
    return FeatureWeighter().fit(TWINS, SIDES)


@pytest.mark.parametrize("classes", [True, False])
def test_the_loss_and_its_gradient_are_as_defined(classes):
    rows, amounts = X[:60, :5] * [1, 3, 1, 0.5, 2], X[:60, 5:7]
    labels = (amounts > 0).astype(int) + (amounts > 1)
    truth = TargetVectors.of(encode_labels(labels, 60) if classes else amounts)
    objective = Objective(
        Sample(rows, truth, NO_SEPARATION), np.array([0, 1, 1, 2, 3]), np.r_[0, 3, 4]
    )
    point = Point(*(0.2 * np.asarray(rng.normal(size=part.shape)) for part in objective.start))
    pairs, squares = pairs_within(
        objective.weights_at(point).apply(rows), np.arange(60), NO_SEPARATION, 1
    )
    loss, gradient = objective.loss_at(point, pairs)

    votes = np.exp(-4 * np.exp(point.log_sharpness) * squares / squares.mean(axis=1)[:, None])
    standard = (amounts - amounts.mean(axis=0)) / amounts.std(axis=0)
    wanted = np.eye(3)[labels].reshape(60, -1) if classes else standard
    predicted = np.einsum("qk,qkc->qc", votes / votes.sum(axis=1)[:, None], wanted[pairs.neighbors])
    assert loss == pytest.approx(np.square(predicted - wanted).sum(), rel=1e-3)
    for name, slopes in gradient._asdict().items():
        for place in np.ndindex(slopes.shape):
            moved = np.array(getattr(point, name))
            moved[place] += 1e-6
            rise = objective.loss_at(point._replace(**{name: moved}), pairs)[0] - loss
            assert slopes[place] == pytest.approx(rise / 1e-6, rel=0.02, abs=0.02)


def test_noise_is_dropped_and_predictions_improve():
    weighter, rows = FeatureWeighter(mix=False), X * 10.0 ** np.arange(8) + 1e3
    assert held_out_score(StandardScaler(), KNeighborsRegressor(), rows, AMOUNTS) < 0.6
    assert held_out_score(weighter, KNeighborsRegressor(), rows, AMOUNTS) > 0.95
    assert weighter.weights_[0] == 1 > weighter.weights_[1] > 0
    assert weighter.get_feature_names_out().tolist() == ["x0", "x1"]
    expected = (rows - weighter.mean_) / weighter.scale_ * weighter.weights_
    assert_array_equal(weighter.transform(rows), expected[:, :2])


@pytest.mark.parametrize("mix", [True, False])
def test_constant_columns_are_dropped(mix):
    rows = np.hstack([X[:200], np.full((200, 20), 0.1)])
    weights = FeatureWeighter(mix=mix).fit(rows, X[:200, :3] @ [3, 2, 1]).weights_
    assert weights[:3].all()
    assert not weights[8:].any()


def test_weights_are_learned_from_groups_that_follow_one_another():
    apart = {"groups": np.arange(200) // 50, "times": np.arange(200)}
    weights = FeatureWeighter(mix=False).fit(X[:200], AMOUNTS[:200], **apart).weights_
    assert weights[0] == 1 > 5 * weights[2:].max()


def test_mixing_finds_what_weights_cannot():
    assert held_out_score(FeatureWeighter(mix=False), KNeighborsClassifier(), TWINS, SIDES) < 0.9
    assert held_out_score(FeatureWeighter(), KNeighborsClassifier(), TWINS, SIDES) > 0.95


def test_a_map_finds_what_a_trend_cannot():
    is_close = abs(X[:, 1]) < 0.7  # Weights alone, and a trend, guess about half of these.
    assert held_out_score(FeatureWeighter(), KNeighborsClassifier(), TWINS, is_close) > 0.8


def test_a_trend_adds_up_many_weak_columns_and_levels():
    levels = np.eye(20)[np.arange(600) % 20]
    rows = np.hstack([levels, np.random.default_rng(1).normal(size=(600, 70))])
    y = levels @ np.linspace(-9, 9, 20) + rows[:, 20:].sum(axis=1)
    weighter = FeatureWeighter(feature_groups=np.maximum(np.arange(90), 19))
    assert held_out_score(StandardScaler(), KNeighborsRegressor(), rows, y) < 0.4
    assert held_out_score(weighter, KNeighborsRegressor(), rows, y) > 0.9
    moved = weighter.transform(weighter.mean_ + np.diag(weighter.scale_))[:20]
    assert_allclose(weighter.weights_[:20], np.sqrt(np.square(moved).sum() / 20))


def test_a_weight_is_how_far_its_column_moves_a_row(mixer):
    assert len(mixer.mixed_) >= 2
    moved = mixer.transform(mixer.mean_ + np.diag(mixer.scale_))
    assert_allclose(np.linalg.norm(moved, axis=1), mixer.weights_, atol=1e-12)


def test_the_bits_depend_on_neither_threads_nor_batches(mixer):
    expected = mixer.transform(TWINS)
    for n_jobs in (1, 5):
        rows = np.asfortranarray(TWINS)
        assert_array_equal(FeatureWeighter(n_jobs=n_jobs).fit_transform(rows, SIDES), expected)
    assert_array_equal(mixer.transform(TWINS[7:8]), expected[7:8])


def test_on_noise_the_weights_stay_equal():
    assert FeatureWeighter().fit(X[:300, :7], X[:300, 7]).weights_.tolist() == [1] * 7


def test_a_group_has_one_scale_and_one_weight():
    level = np.digitize(X[:, 0], [-1, 0.3])
    rows = np.column_stack([np.eye(3)[level], X[:, 1:4], np.full(600, 0.1)])
    weighter = FeatureWeighter(feature_groups=[*"aaabcde"]).fit(rows, level % 2 + 0.3 * X[:, 1])
    assert np.ptp(weighter.weights_[:3]) == np.ptp(weighter.scale_[:3]) == 0
    assert (weighter.weights_ > 0).tolist() == [True] * 4 + [False] * 3


@pytest.mark.parametrize("keys", ["groups", "times"])
def test_a_column_that_only_names_the_patient_earns_no_weight(keys):
    patient = np.arange(600) // 10
    rows = np.column_stack([X[patient, 2], X[:, 0]])
    y = 2 * X[patient, 3] + X[:, 0]
    assert FeatureWeighter(mix=False).fit(rows, y).weights_.argmax() == 0
    assert FeatureWeighter(mix=False).fit(rows, y, **{keys: patient}).weights_[1] == 1


def test_a_saved_map_gives_the_same_frame(mixer, tmp_path):
    frame = pd.DataFrame(TWINS[:100], columns=[*"abc"])
    weighter = FeatureWeighter().set_output(transform="pandas").fit(frame, SIDES[:100])
    assert len(weighter.mixed_)
    weighter.save(path := tmp_path / "weights.knn")
    assert knn_numba.load(path).transform(frame).equals(weighter.transform(frame))
    record = read_record(path)
    write_record(path, record._replace(arrays=record.arrays | {"mixed": weighter.mixed_ + 2}))
    with pytest.raises(ValueError, match="weights of the columns make no sense"):
        knn_numba.load(path)


def test_column_names_are_checked():
    estimator_checks.check_dataframe_column_names_consistency("weighter", FeatureWeighter())


@pytest.mark.parametrize(
    ("params", "rows", "y", "message"),
    [
        ({}, X, np.arange(600), "600 distinct integers, which could be classes or amounts"),
        ({"task": "rank"}, X, SIDES, "task must be"),
        ({"feature_groups": [1, 2]}, X, SIDES, "a label for each of the 8 columns"),
        ({}, X * 1e200, SIDES, "Column 0 of X is too large"),
    ],
)
def test_mistakes(params, rows, y, message):
    with pytest.raises(ValueError, match=message):
        FeatureWeighter(**params).fit(rows, y)
