"""The learning of column weights as a scikit-learn transformer."""

from dataclasses import KW_ONLY
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from knn_numba.estimator.base import stores_parameters
from knn_numba.estimator.encoding import saved_array
from knn_numba.estimator.feature_names import feature_names
from knn_numba.estimator.targets import Targets, as_label_array, encode_labels, real_targets
from knn_numba.estimator.transformer import Transformer
from knn_numba.estimator.validation import (
    FINITE,
    InvalidParameterError,
    as_matrix,
    check_flag,
    check_values,
)
from knn_numba.filters.columns import key_array
from knn_numba.filters.keys import rank
from knn_numba.model_selection.separation import Separation
from knn_numba.model_selection.weighting.choice import learn_weights
from knn_numba.model_selection.weighting.columns import ColumnWeights
from knn_numba.runtime.arrays import Array
from knn_numba.runtime.threads import thread_count

# Integer targets with more distinct values than this could as well be a regression's, so the user
# must give the task.
_MAX_INFERRED_CLASSES = 30


@stores_parameters
class FeatureWeighter(Transformer):
    """Standardise the columns and weight them, so that near rows have like targets.

    The weights stay equal unless learning them helps on rows that it did not see. Columns of
    weight 0 are dropped. The result is the same on every run and any number of threads.

    Parameters
    ----------
    feature_groups : array-like of shape (n_features,), optional
        A label for each column. Those with the same label, such as a category's one-hot columns,
        get one scale and one weight.
    task : {"classify", "regress"}, optional
        By default floats in ``y`` are amounts, and all else is classes. It is needed for integers
        of more than 30 values.
    mix : bool, default=True
        Also try the methods that mix columns by a linear map. Without it, each column of the
        output comes from one of the input.
    n_jobs : int, optional
        As in `NearestNeighbors`.

    Attributes
    ----------
    mean_, scale_ : ndarray of shape (n_features,)
        A column is standardised as ``(x - mean_) / scale_``.
    weights_ : ndarray of shape (n_features,)
        How far a row moves if a standardised column alone changes by 1. The greatest is 1. For
        a group it is the root mean square over its columns.
    mixed_ : ndarray of int
        The positions of the columns that the map mixes. Without a map there are none.
    mixing_ : ndarray of shape (len(mixed_), len(mixed_))
        Those columns, once weighted, are multiplied by this matrix.
    n_features_in_, feature_names_in_
        As in `NearestNeighbors`.
    """

    _: KW_ONLY
    feature_groups: ArrayLike | None = None
    task: str | None = None
    mix: bool = True
    n_jobs: int | None = None

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        groups: ArrayLike | None = None,
        times: ArrayLike | None = None,
    ) -> Self:
        """Learn from ``X`` and ``y``. ``groups`` and ``times`` are as in `NeighborsSearchCV`."""
        check_flag(self.mix, "mix")
        matrix, n_threads = as_matrix(X), thread_count(self.n_jobs)
        check_values(matrix, FINITE, n_threads)
        targets, column_groups = self._targets(y, len(matrix)), self._column_groups(matrix.shape[1])
        separation = Separation.of(len(matrix), groups, times)
        rows = np.array(matrix, np.float64, order="C")
        mean, scale = _mean_and_scale(rows, column_groups)
        rows -= mean
        rows /= scale
        learned = learn_weights(rows, targets, column_groups, separation, n_threads, mix=self.mix)
        self.mean_, self.scale_ = mean, scale
        self.weights_, self.mixed_, self.mixing_ = learned
        self._set_columns(len(column_groups), feature_names(X))
        return self

    def fit_transform(self, X: Any, y: Any = None, **separation: Any) -> Any:
        """Fit on ``X``, with any ``groups`` and ``times``, and transform it."""
        return self.fit(X, y, **separation).transform(X)

    def transform(self, X: Any) -> Any:
        """Return the weighted columns, as float64."""
        self._check_fitted()
        matrix = self._matching_matrix(X, FINITE, thread_count(self.n_jobs))
        return self._as_output(self._learned.apply((matrix - self.mean_) / self.scale_), X)

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> Array:
        """Name the columns whose weights are not 0. A mixed column keeps its input's name."""
        return np.asarray(self._input_names(input_features)[self.weights_ != 0])

    @property
    def _learned(self) -> ColumnWeights:
        return ColumnWeights(self.weights_, self.mixed_, self.mixing_)

    def _targets(self, y: Any, n_rows: int) -> Targets:
        if self.task not in (None, "classify", "regress"):
            raise InvalidParameterError(
                f"task must be 'classify', 'regress' or None, got {self.task!r}."
            )
        kind = as_label_array(y).dtype.kind
        if self.task == "regress" or (self.task is None and kind == "f"):
            return real_targets(y, n_rows)
        labels = encode_labels(y, n_rows)
        count = max(map(len, labels.classes))
        if self.task is None and kind in "iu" and count > _MAX_INFERRED_CLASSES:
            raise ValueError(
                f"y holds {count} distinct integers, which could be classes or amounts. "
                "Say task='classify' or task='regress'."
            )
        return labels

    def _column_groups(self, n_features: int) -> Array:
        """Number each column's group."""
        if self.feature_groups is None:
            return np.arange(n_features)
        _, labels, codes = rank(key_array(self.feature_groups, "feature_groups"), "feature_groups")
        if len(codes) != n_features or codes.max() == len(labels):
            raise InvalidParameterError(
                f"feature_groups must have a label for each of the {n_features} columns."
            )
        return codes

    def _saved_state(self) -> dict[str, Any]:
        standard = {"mean": self.mean_, "scale": self.scale_, "output": self._chosen_output()}
        return standard | self._learned._asdict()

    def _restore(self, state: dict[str, Any]) -> None:
        self.weights_ = saved_array(state, "weights", np.float64, (None,))
        self.mean_ = saved_array(state, "mean", np.float64, self.weights_.shape)
        self.scale_ = saved_array(state, "scale", np.float64, self.weights_.shape)
        self.mixed_ = saved_array(state, "mixed", np.int64, (None,))
        self.mixing_ = saved_array(state, "mixing", np.float64, (None, None))
        self._learned.check()
        if self.scale_.min() <= 0:
            raise ValueError("a scale is not positive")
        self.set_output(transform=state["output"]).n_features_in_ = len(self.weights_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.target_tags.multi_output = True
        return tags


def _mean_and_scale(rows: Array, column_groups: Array) -> tuple[Array, Array]:
    """Return each column's mean, and the scale that gives its group a total variance of 1.

    A column that varies only by rounding error counts as constant. A constant group's scale is 1.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        mean = rows.mean(axis=0)
        varies = np.ptp(rows, axis=0) > 2.0**-46 * np.abs(mean)
        scale = np.sqrt(np.bincount(column_groups, rows.var(axis=0) * varies))[column_groups]
    if not (is_finite := np.isfinite(scale)).all():
        raise ValueError(f"Column {is_finite.argmin()} of X is too large to standardise.")
    return mean, np.where(scale > 0, scale, 1.0)
