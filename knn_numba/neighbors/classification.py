"""Classifiers: the neighbours vote."""

import warnings
from contextlib import suppress
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from knn_numba.estimator.base import Classifier
from knn_numba.estimator.feature_names import feature_names
from knn_numba.estimator.targets import Labels, checked_labels, encode_labels
from knn_numba.estimator.validation import as_matrix
from knn_numba.neighbors.base import MetricLike, NeighborsBase
from knn_numba.neighbors.class_weight import ClassWeight, class_factors
from knn_numba.neighbors.nearest import KNeighborsVoter
from knn_numba.neighbors.vote import Ballots, Weights, check_weights, class_shares, elect
from knn_numba.neighbors.within import RadiusNeighborsMixin
from knn_numba.runtime.arrays import Array
from knn_numba.runtime.gpu_arrays import beside
from knn_numba.runtime.threads import thread_count


class NeighborsClassifier(NeighborsBase, Classifier):
    """Votes among whichever neighbours a subclass finds."""

    weights: Weights

    def fit(self, X: Any, y: ArrayLike) -> Self:
        """Index the training rows and remember their labels.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
            Copied, unless it is a read-only memory map.
        y : array-like of shape (n_rows,) or (n_rows, n_outputs)
        """
        matrix = as_matrix(X, keep_on_gpu=True)
        self._fit_labelled(matrix, feature_names(X), encode_labels(y, len(matrix)), copy_rows=True)
        return self

    def predict(self, X: Any) -> Array:
        """Return the label with the largest share of each vote; a tie goes to the smallest.

        With ``X=None``, each training row is predicted from the others.
        """
        queries = self._queries(X)
        predicted = np.empty((len(queries.matrix), len(self._labels.classes)), self._label_dtype())
        for span, ballots in self._ballots(queries, self.weights):
            predicted[span] = elect(ballots, self._labels, queries.n_threads)
            self._label_outliers(ballots, span, predicted)
        return beside(X, predicted if self.outputs_2d_ else predicted.ravel())

    def predict_proba(self, X: Any) -> Any:
        """Return each class's share of the vote, in the order of ``classes_``.

        The result has shape (n_queries, n_classes); with several outputs it is a list of such
        arrays. With ``X=None``, each training row is predicted from the others.
        """
        queries = self._queries(X)
        shares = [np.zeros((len(queries.matrix), len(known))) for known in self._labels.classes]
        for span, ballots in self._ballots(queries, self.weights):
            class_shares(ballots, self._labels, queries.n_threads, [part[span] for part in shares])
            self._share_outliers(ballots, span, shares)
        shares = [beside(X, part) for part in shares]
        return shares if self.outputs_2d_ else shares[0]

    def _fit_labelled(
        self, matrix: Array, names: Array | None, labels: Labels, *, copy_rows: bool
    ) -> None:
        check_weights(self.weights)
        self._fit_index(matrix, names, copy_rows=copy_rows)
        self._labels = labels
        self.outputs_2d_ = len(labels.classes) > 1
        self.classes_: Any = labels.classes if self.outputs_2d_ else labels.classes[0]

    def _label_dtype(self) -> np.dtype[Any]:
        return self._labels.dtype

    def _label_outliers(self, ballots: Ballots, span: slice, predicted: Array) -> None:
        """Predict for the queries without neighbours, where a search can leave any."""

    def _share_outliers(self, ballots: Ballots, span: slice, shares: list[Array]) -> None:
        """Give shares to the queries without neighbours, where a search can leave any."""

    def _saved_state(self) -> dict[str, Any]:
        return super()._saved_state() | self._labels._asdict()

    def _restore(self, state: dict[str, Any]) -> None:
        matrix = as_matrix(state["rows"], "rows")
        labels = checked_labels(state["classes"], state["codes"], len(matrix))
        self._fit_labelled(matrix, None, labels, copy_rows=False)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = tags.classifier_tags.multi_label = True
        return tags


class KNeighborsClassifier(KNeighborsVoter, NeighborsClassifier):
    """Classify by a vote of the k nearest training rows.

    Parameters
    ----------
    n_neighbors : int, default=5
    weights : {"uniform", "distance"} or callable, default="uniform"
        With "distance" a neighbour counts ``1 / distance``, and those at distance 0 share the
        whole vote. A callable maps a matrix of distances, one row per query, to their weights.
    class_weight : dict or "balanced", optional
        Multiplies each neighbour's vote: by the dict's value for its label, or else 1; or with
        "balanced", by one over the number of training rows in its class.
    algorithm, leaf_size, p, metric, metric_params, n_jobs, device
        As in `NearestNeighbors`.

    Attributes
    ----------
    classes_ : array of shape (n_classes,), or a list of them for several outputs
        The sorted labels. The attributes of `NearestNeighbors` are set too.
    """

    class_weight: ClassWeight = None  # For the older pickles without that parameter.

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: Weights = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float = 2,
        metric: MetricLike = "minkowski",
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        device: str = "cpu",
        class_weight: ClassWeight = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.p = p
        self.metric = metric
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.device = device
        self.class_weight = class_weight

    def _fit_labelled(
        self, matrix: Array, names: Array | None, labels: Labels, *, copy_rows: bool
    ) -> None:
        counts = np.bincount(labels.codes[0], minlength=len(labels.classes[0]))
        if self.class_weight is not None:
            class_factors(self.class_weight, labels.classes, counts)  # Refuses a bad one.
        super()._fit_labelled(matrix, names, labels, copy_rows=copy_rows)
        self._class_counts = counts

    def _cast(
        self, distances: Array, rows: Array, weights: Weights, left_out: slice | None = None
    ) -> Ballots:
        ballots, (classes, codes) = super()._cast(distances, rows, weights), self._labels
        if self.class_weight is None:
            return ballots
        factors = class_factors(self.class_weight, classes, self._class_counts)
        return factors.weigh(ballots, codes[0], left_out)

    def _outcome(self, ballots: Ballots, rows: Array) -> tuple[Array, Array]:
        elected = elect(ballots, self._labels, thread_count(self.n_jobs))
        labels = [known[codes[rows]] for known, codes in zip(*self._labels, strict=True)]
        return (elected, np.stack(labels, -1)) if self.outputs_2d_ else (elected[:, 0], labels[0])


class RadiusNeighborsClassifier(RadiusNeighborsMixin, NeighborsClassifier):
    """Classify by a vote of the training rows within a radius.

    Parameters
    ----------
    radius : float, default=1.0
    outlier_label : label, list of one label per output, or "most_frequent", optional
        The prediction for a query without neighbours. By default such a query is an error.
    weights, algorithm, leaf_size, p, metric, metric_params, n_jobs
        As in `KNeighborsClassifier`.

    Attributes
    ----------
    outlier_label_ : list of one label per output, or None
        The attributes of `KNeighborsClassifier` are set too.
    """

    def __init__(
        self,
        radius: float = 1.0,
        *,
        weights: Weights = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float = 2,
        metric: MetricLike = "minkowski",
        outlier_label: Any = None,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.radius = radius
        self.weights = weights
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.p = p
        self.metric = metric
        self.outlier_label = outlier_label
        self.metric_params = metric_params
        self.n_jobs = n_jobs

    def _fit_labelled(
        self, matrix: Array, names: Array | None, labels: Labels, *, copy_rows: bool
    ) -> None:
        outlier_labels = _outlier_labels(self.outlier_label, labels)
        super()._fit_labelled(matrix, names, labels, copy_rows=copy_rows)
        self.outlier_label_ = outlier_labels

    def _label_dtype(self) -> np.dtype[Any]:
        if self.outlier_label_ is None:
            return self._labels.dtype
        return _lossless_dtype(self._labels.classes, self.outlier_label_)

    def _label_outliers(self, ballots: Ballots, span: slice, predicted: Array) -> None:
        outliers = self._outliers(ballots, span)
        for output, label in enumerate(self.outlier_label_ or ()):
            predicted[outliers, output] = label

    def _share_outliers(self, ballots: Ballots, span: slice, shares: list[Array]) -> None:
        outliers = self._outliers(ballots, span)
        for output, label in enumerate(self.outlier_label_ or ()):
            is_label = self._labels.classes[output] == label
            shares[output][outliers] = is_label
            if len(outliers) and not is_label.any():
                warnings.warn(
                    f"Outlier label {label} is not in training classes. "
                    "All class probabilities of outliers will be assigned with 0.",
                    stacklevel=3,
                )

    def _outliers(self, ballots: Ballots, span: slice) -> Array:
        outliers: Array = span.start + ballots.unattended()
        if len(outliers) and self.outlier_label_ is None:
            raise ValueError(
                f"No neighbors found for row {outliers[0]} (counting from 0) within radius "
                f"{self.radius}. Use a larger radius, or give an outlier_label."
            )
        return outliers


def _outlier_labels(choice: Any, labels: Labels) -> list[Any] | None:
    """Turn the ``outlier_label`` parameter into one label per output."""
    if choice is None:
        return None
    if isinstance(choice, str) and choice == "most_frequent":
        return [known[np.bincount(codes).argmax()] for known, codes in zip(*labels, strict=True)]
    chosen = list(choice) if np.ndim(choice) else [choice] * len(labels.classes)
    if len(chosen) != len(labels.classes):
        raise ValueError(
            f"outlier_label has {len(chosen)} labels, but y has {len(labels.classes)} outputs."
        )
    for label, known in zip(chosen, labels.classes, strict=True):
        mixed = any(isinstance(label, text) != isinstance(known[0], text) for text in (str, bytes))
        if np.ndim(label) or mixed:
            raise TypeError(f"outlier_label must be a label like {known[0]!r}, got {label!r}.")
    return chosen


def _lossless_dtype(classes: list[Array], labels: list[Any]) -> np.dtype[Any]:
    """Widen the classes' dtype until they and ``labels`` all come back from it unchanged."""
    extra = [np.asarray(label) for label in labels]
    for dtypes in (map(np.min_scalar_type, extra), (label.dtype for label in extra)):
        with suppress(np.exceptions.DTypePromotionError), np.errstate(all="ignore"):
            dtype = np.result_type(classes[0].dtype, *dtypes)
            if dtype.kind == "O" or all(
                values.astype(dtype).astype(values.dtype).tobytes() == values.tobytes()
                for values in (*classes, *extra)
            ):
                return dtype
    return np.dtype(object)
