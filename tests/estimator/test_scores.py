import numpy as np
import pytest
from sklearn import metrics as reference

from knn_numba import metrics


@pytest.mark.parametrize("name", ["accuracy_score", "r2_score"])
@pytest.mark.parametrize("shape", [(40,), (40, 1), (40, 3)])
@pytest.mark.parametrize("weighted", [False, True])
def test_scores_equal_scikit_learns(name, shape, weighted):
    rng = np.random.default_rng(0)
    truth, predicted = rng.integers(2, size=(2, *shape))
    weights = rng.random(40) if weighted else None
    ours, theirs = (
        getattr(module, name)(truth, predicted, sample_weight=weights)
        for module in (metrics, reference)
    )
    assert ours == pytest.approx(theirs, rel=1e-12)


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
