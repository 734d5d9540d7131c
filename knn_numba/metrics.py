"""Scores of predictions against the truth, with scikit-learn's values."""

import math
import warnings

import numpy as np
from numpy.typing import ArrayLike

from knn_numba.estimator.targets import as_label_array, encode_labels
from knn_numba.estimator.validation import FINITE, as_real_array, check_values
from knn_numba.runtime.arrays import Array

__all__ = ["accuracy_score", "r2_score"]


def accuracy_score(
    y_true: ArrayLike, y_pred: ArrayLike, *, sample_weight: ArrayLike | None = None
) -> float:
    """Return the share of rows that are predicted right, in every output if there are several.

    Parameters
    ----------
    y_true, y_pred : array-like of shape (n_rows,) or (n_rows, n_outputs)
    sample_weight : array-like of shape (n_rows,), optional
    """
    truth, predicted = _paired(as_label_array(y_true), as_label_array(y_pred))
    if _text_outputs(truth) != _text_outputs(predicted):
        raise ValueError("One of y_true and y_pred holds strings and the other does not.")
    right = (truth == predicted).all(axis=1)
    return float(np.average(right, weights=_weights(sample_weight, len(truth))))


def r2_score(
    y_true: ArrayLike, y_pred: ArrayLike, *, sample_weight: ArrayLike | None = None
) -> float:
    """Return the coefficient of determination, averaged over the outputs.

    A constant output scores 1 if it is predicted exactly and 0 otherwise. One row gives NaN.

    Parameters
    ----------
    y_true, y_pred : array-like of shape (n_rows,) or (n_rows, n_outputs)
    sample_weight : array-like of shape (n_rows,), optional
    """
    truth, predicted = _paired(as_real_array(y_true, "y_true"), as_real_array(y_pred, "y_pred"))
    check_values(truth, FINITE, 1, "y_true")
    check_values(predicted, FINITE, 1, "y_pred")
    weights = _weights(sample_weight, len(truth))
    if len(truth) < 2:
        warnings.warn("R^2 score is not well-defined with less than two samples.", stacklevel=2)
        return math.nan
    truth = truth.astype(np.float64)
    shifted = truth - truth[0]  # Exactly 0 in a constant output, whose mean may round.
    unit = np.ldexp(1.0, np.frexp(np.abs(shifted).max(axis=0))[1])  # Keeps the squares in range.
    deviations = shifted - np.average(shifted, 0, weights)
    error = np.average(np.square((truth - predicted) / unit), 0, weights)
    variance = np.average(np.square(deviations / unit), 0, weights)
    unexplained = np.divide(error, variance, out=np.sign(error), where=variance != 0)
    return float(np.mean(1 - unexplained))


def _paired(truth: Array, predicted: Array) -> tuple[Array, Array]:
    """Return both as matrices of one shape, with a column per output."""
    first, second = (y[:, None] if y.ndim == 1 else y for y in (truth, predicted))
    if first.shape != second.shape or first.ndim != 2 or not first.size:
        raise ValueError(
            "y_true and y_pred must be non-empty and have the same rows and outputs, "
            f"but their shapes are {truth.shape} and {predicted.shape}."
        )
    return first, second


def _text_outputs(labels: Array) -> list[bool]:
    """Say which outputs hold strings, refusing what ``fit`` would refuse as labels."""
    return [isinstance(classes[0], str) for classes in encode_labels(labels, len(labels)).classes]


def _weights(sample_weight: ArrayLike | None, n_rows: int) -> Array | None:
    if sample_weight is None:
        return None
    weights = as_real_array(sample_weight, "sample_weight").astype(np.float64)
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight must have shape ({n_rows},), got {weights.shape}.")
    check_values(weights[:, None], FINITE, 1, "sample_weight")
    if weights.sum() == 0:
        raise ValueError("sample_weight must not sum to zero.")
    return weights
