"""What ``scoring`` may name, and how each is worked out from a vote on held-out rows."""

import importlib.util
import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from knn_numba import metrics
from knn_numba.estimator.scores import accuracy_of, balanced_accuracy_of, mean_auc
from knn_numba.estimator.targets import Labels, Targets, real_targets
from knn_numba.estimator.validation import InvalidParameterError
from knn_numba.neighbors.base import vote_of
from knn_numba.rows.gpu import to_host
from knn_numba.runtime.arrays import Array

Scorer: TypeAlias = Callable[[Any, Any, Any], float]
Scoring: TypeAlias = str | Scorer | None


class Score(NamedTuple):
    """A score that rises with quality.

    ``measure`` takes the true and the predicted targets, and the keyword ``sample_weight``. Targets
    are a regressor's values, or class codes with a row for each output. If ``needs_proba`` is set,
    the predictions are the probabilities of the classes instead.
    """

    title: str
    measure: Callable[..., float]
    needs_proba: bool = False
    negated: bool = False  # Whether the score is an error with its sign reversed.


def _balanced_accuracy(truth: Array, predicted: Array, sample_weight: Array | None = None) -> float:
    return balanced_accuracy_of(truth[0], truth[0] == predicted[0], sample_weight)


def _root_mean_squared_error(
    truth: Array, predicted: Array, sample_weight: Array | None = None
) -> float:
    return float(np.sqrt(np.average(np.square(truth - predicted), 0, sample_weight)).mean())


def _auc(truth: Array, proba: Array, sample_weight: Array | None = None) -> float:
    return mean_auc(truth[0], proba, sample_weight)


def _auc_one_vs_one(truth: Array, proba: Array, **weights: Any) -> float:
    every_class = np.arange(proba.shape[1])
    return metrics.roc_auc_score(truth[0], proba, multi_class="ovo", labels=every_class, **weights)


def _error(title: str, error: Callable[..., float]) -> Score:
    return Score(title, lambda *pair, **weights: -error(*pair, **weights), negated=True)


_AUC = Score("AUC", _auc, needs_proba=True)

# The scores for classifiers and for regressors. The first in each table is the default.
CLASSIFICATION_SCORES = {
    "accuracy": Score("accuracy", accuracy_of),
    "balanced_accuracy": Score("balanced accuracy", _balanced_accuracy),
    "roc_auc": _AUC,
    "roc_auc_ovr": _AUC,
    "roc_auc_ovo": Score("AUC", _auc_one_vs_one, needs_proba=True),
}
REGRESSION_SCORES = {
    "r2": Score("R2", metrics.r2_score),
    "neg_mean_absolute_error": _error("mean absolute error", metrics.mean_absolute_error),
    "neg_mean_squared_error": _error("mean squared error", metrics.mean_squared_error),
    "neg_root_mean_squared_error": _error("root mean squared error", _root_mean_squared_error),
}


def resolve_scoring(scoring: Scoring) -> Scoring:
    """Turn a name that only scikit-learn knows into its scorer, if it is installed."""
    is_foreign = (
        isinstance(scoring, str) and scoring not in CLASSIFICATION_SCORES | REGRESSION_SCORES
    )
    if is_foreign and importlib.util.find_spec("sklearn"):
        from sklearn.metrics import get_scorer, get_scorer_names

        if scoring in get_scorer_names():
            return get_scorer(scoring)  # type: ignore[no-any-return]
    return scoring


def named_score(name: str | None, targets: Targets) -> Score:
    """Look up a score that suits these targets."""
    classes = isinstance(targets, Labels)
    known = CLASSIFICATION_SCORES if classes else REGRESSION_SCORES
    if name is not None and not (isinstance(name, str) and name in known):
        raise InvalidParameterError(
            f"The scoring of a {'classifier' if classes else 'regressor'} must be one of "
            f"{', '.join(known)}, another of sklearn.metrics.get_scorer_names() if scikit-learn "
            f"is installed, or a function; got {name!r}."
        )
    score = known[name or next(iter(known))]
    several = isinstance(targets, Labels) and len(targets.classes) > 1
    if several and score.measure is not accuracy_of:
        raise ValueError(f"{name} needs one column of labels, but y has several.")
    return score


def checked_scorer(scorer: Scorer) -> Scorer:
    """Refuse a function that is not a scorer. The usual mistake is to pass a metric instead."""
    try:
        inspect.signature(scorer).bind("model", "X", "y")
    except TypeError:
        raise InvalidParameterError(
            f"A scoring function is called as scorer(model, X, y), which {scorer!r} does not "
            "take. For a metric(y_true, y_pred), pass its scoring name, or "
            "lambda model, X, y: metric(y, model.predict(X)), negated if it is an error."
        ) from None
    return scorer


def takes_weights(scorer: Scorer) -> bool:
    """Say whether a scoring function has the keyword ``sample_weight``, as scikit-learn's have."""
    with suppress(TypeError):
        inspect.signature(scorer).bind("model", "X", "y", sample_weight=None)
        return True
    return False


def score_model(model: Any, X: Any, y: Any, name: str | None, sample_weight: Any = None) -> float:
    """Score a fitted estimator on new rows, whose labels may include classes new to it."""
    if not hasattr(model, "classes_"):
        predicted = to_host(model.predict(X))
        truth = real_targets(y, len(predicted))
        if truth.size != predicted.size:
            raise ValueError(f"y has shape {truth.shape}, but the predictions {predicted.shape}.")
        return named_score(name, truth).measure(
            truth.reshape(predicted.shape), predicted, sample_weight=sample_weight
        )
    score = named_score(name, vote_of(model).targets)
    if score.needs_proba:
        proba, pairing = model.predict_proba(X), "ovr" if score is _AUC else "ovo"
        return metrics.roc_auc_score(
            y, proba, multi_class=pairing, labels=model.classes_, sample_weight=sample_weight
        )
    plain = score.measure is accuracy_of
    return (metrics.accuracy_score if plain else metrics.balanced_accuracy_score)(
        y, model.predict(X), sample_weight=sample_weight
    )


def truth_of(targets: Targets) -> Array:
    """Return the targets in the form that `Score.measure` takes."""
    return targets.codes if isinstance(targets, Labels) else targets


def take(targets: Targets, rows: Array) -> Targets:
    """Return the targets of some rows. Labels keep all their classes, and so their codes."""
    if isinstance(targets, Labels):
        return Labels(targets.classes, targets.codes.take(rows, axis=1))
    return targets[rows]


def decoded(targets: Targets, values: Array) -> Array:
    """Turn class codes, or a regressor's values, into what ``predict`` would return."""
    return targets.decode(values) if isinstance(targets, Labels) else values


def check_defined(score: Score, held_out: Targets, which_rows: str) -> None:
    """Refuse rows on which ``score`` has no value. ``which_rows`` names them in the message."""
    if isinstance(held_out, Labels):
        codes = held_out.codes[0]
        if score.needs_proba and codes.min() == codes.max():
            only = held_out.classes[0].tolist()[codes[0]]
            raise ValueError(f"AUC needs two classes or more, but {which_rows} hold only {only!r}.")
    elif score.measure is metrics.r2_score and len(held_out) < 2:
        raise ValueError(
            f"R2 needs two rows or more, but {which_rows} number only one. Use fewer folds, or the "
            "default leave-one-out, which scores all its predictions together."
        )
