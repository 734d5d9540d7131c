import numpy as np
import pytest
from sklearn import metrics as reference

from knn_numba import metrics


@pytest.mark.parametrize(
    "name", ["accuracy_score", "mean_absolute_error", "mean_squared_error", "r2_score"]
)
@pytest.mark.parametrize("shape", [(40,), (40, 1), (40, 3)])
@pytest.mark.parametrize("weighted", [False, True])
def test_scores_equal_scikit_learns(name, shape, weighted):
    rng = np.random.default_rng(0)
    truth, predicted = rng.integers(2 if name == "accuracy_score" else 9, size=(2, *shape))
    weights = rng.random(40) if weighted else None
    ours, theirs = (
        getattr(module, name)(truth, predicted, sample_weight=weights)
        for module in (metrics, reference)
    )
    assert ours == pytest.approx(theirs, rel=1e-12)


@pytest.mark.filterwarnings("ignore:y_pred contains classes not in y_true")
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("classes", [np.array([3, -1, 8, 0]), np.array(["b", "ab", "c", "zzz"])])
@pytest.mark.parametrize(
    ("name", "listed"),
    [("balanced_accuracy_score", None), ("confusion_matrix", None), ("confusion_matrix", [2, 0])],
)
def test_class_scores_equal_scikit_learns(name, listed, classes, weighted):
    rng = np.random.default_rng(0)
    truth, predicted = rng.choice(classes[:3], 50), rng.choice(classes[1:], 50)
    options = {"sample_weight": rng.random(50) if weighted else None}
    options |= {"labels": classes[listed]} if listed else {}
    ours, theirs = (getattr(m, name)(truth, predicted, **options) for m in (metrics, reference))
    np.testing.assert_allclose(ours, theirs, rtol=1e-12, strict=True)


@pytest.mark.parametrize(
    ("n_classes", "multi_class", "weighted"),
    [(2, "ovr", False), (2, "ovr", True), (4, "ovr", False), (4, "ovr", True), (4, "ovo", False)],
)
def test_auc_equals_scikit_learns_on_tied_scores(n_classes, multi_class, weighted):
    rng = np.random.default_rng(0)
    truth = rng.choice(list("dbca")[:n_classes], 80)
    shares = rng.multinomial(5, np.full(n_classes, 1 / n_classes), 80) / 5
    options = {"multi_class": multi_class, "sample_weight": rng.random(80) if weighted else None}
    scores = shares[:, 1] if n_classes == 2 else shares
    expected = pytest.approx(reference.roc_auc_score(truth, scores, **options), rel=1e-12)
    assert metrics.roc_auc_score(truth, scores, **options) == expected
    assert metrics.roc_auc_score(truth, shares, **options) == expected
    backwards = np.unique(truth)[::-1]
    assert metrics.roc_auc_score(truth, shares[:, ::-1], labels=backwards, **options) == expected


@pytest.mark.parametrize(
    ("truth", "scores", "options", "message"),
    [
        (["a", "a"], [0.1, 0.2], {}, "two classes or more, but y_true holds only 'a'"),
        ([0, 1], [0.1, 0.2], {"sample_weight": [1, 0]}, "only one has any weight"),
        ([0, 1, 2], [0.1, 0.2, 0.3], {}, "a column for each of the 3 classes"),
        ([0, 1], np.eye(2), {"labels": [1, 2]}, "y_true holds 0; labels does not"),
        ([0, 1], [0.1, np.nan], {}, "y_score contains NaN"),
        (np.eye(2), np.eye(2), {}, "one column of labels"),
    ],
)
def test_an_undefined_auc_is_refused(truth, scores, options, message):
    with pytest.raises(ValueError, match=message):
        metrics.roc_auc_score(truth, scores, **options)


def test_errors_of_small_integers_do_not_wrap():
    assert metrics.mean_squared_error(np.uint8([0, 0]), np.uint8([20, 0])) == 200


def test_r2_of_a_constant_target():
    assert metrics.r2_score([0.1] * 3, [0.1] * 3) == 1
    assert metrics.r2_score([0.1] * 3, [0.1, 0.1, 0.2]) == 0


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_r2_does_not_depend_on_the_unit(unit):
    truth, predicted = unit * np.array([[1, 2, 3], [1, 2, 4]])
    assert metrics.r2_score(truth, predicted) == pytest.approx(0.5)


def test_what_cannot_be_compared_is_refused():
    with pytest.raises(ValueError, match="strings"):
        metrics.accuracy_score(["1", "2"], [1, 2])
    with pytest.raises(ValueError, match="missing label"):
        metrics.accuracy_score([1, np.nan], [1, 2])
    with pytest.raises(ValueError, match="shapes"):
        metrics.accuracy_score([1, 2], [1])
    with pytest.raises(ValueError, match="y_pred contains NaN"):
        metrics.r2_score([1, 2], [1, np.nan])
    with pytest.raises(ValueError, match="sample_weight"):
        metrics.r2_score([1, 2], [1, 2], sample_weight=[0, 0])
