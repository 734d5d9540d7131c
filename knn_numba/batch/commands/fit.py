"""From a training table to a `TableModel`."""

from dataclasses import replace
from typing import Any

import numpy as np

from knn_numba.batch.encoding.preparation import Preparation
from knn_numba.batch.encoding.weights import EQUAL_WEIGHTS, FeatureWeights
from knn_numba.batch.model import ALL_ESTIMATORS, TableEstimator, TableModel
from knn_numba.batch.options import ColumnOptions
from knn_numba.batch.parsing.gaps import is_blank, packed_gaps
from knn_numba.batch.parsing.notes import code_notes
from knn_numba.batch.parsing.target import NO_TASK
from knn_numba.batch.parsing.training_reader import read_training_set
from knn_numba.batch.parsing.training_set import TrainingSet
from knn_numba.batch.reading.inputs import Inputs
from knn_numba.batch.reading.options import ReadOptions
from knn_numba.batch.wording import counted
from knn_numba.estimator.targets import encode_labels
from knn_numba.neighbors import KNeighborsClassifier
from knn_numba.runtime.arrays import Array


def fit(
    train: Inputs, target: str | None = None, *, reading: ReadOptions | None = None, **options: Any
) -> TableModel:
    """Learn to predict one column of a table from the others, as ``knn-numba fit`` does.

    Parameters
    ----------
    train : path, frame, or a sequence of them
        Files, globs and folders; pandas, Polars and Arrow tables; or "-" for standard input.
    target : str, optional
        The column to predict, or a ``.npy`` file of one target for each row. Without one, the
        model is for `search`.
    reading : ReadOptions, optional
        Settles what a file leaves ambiguous.
    **options
        Those of `ColumnOptions`, such as ``id``, ``drop`` and ``text``; and the estimator's
        parameters, such as ``n_neighbors``, ``weights``, ``ties`` and ``metric``.

    Returns
    -------
    TableModel
        The estimator, with the preparation of each column.
    """
    columns, params = ColumnOptions.split(options | {"target": target})
    training = read_training_set(train, columns, reading)
    weights = FeatureWeights.given(training, columns.column_weights)
    return fit_final(training, columns.scale, weights, **params)


def fit_final(
    training: TrainingSet,
    scale: str | None = None,
    column_weights: FeatureWeights = EQUAL_WEIGHTS,
    **params: Any,
) -> TableModel:
    """Fit the model to keep, with its notes. This uses up ``training``, to save memory."""
    weight_of = column_weights.weight_of
    of_dropped = set(code_notes([each for each in training.columns if not weight_of(each.name)]))
    model = _fit(training, scale, column_weights, params, consume=True)
    model.notes = [note for note in training.notes if note not in of_dropped]
    if training.schema.task == NO_TASK:
        model.notes += model._blank_notes()
    return model


def fit_training_set(
    training: TrainingSet,
    scale: str | None = None,
    column_weights: FeatureWeights = EQUAL_WEIGHTS,
    **params: Any,
) -> TableModel:
    """Learn the preparation from these rows, and fit an estimator with ``params`` on them."""
    return _fit(training, scale, column_weights, params, consume=False)


def _fit(
    training: TrainingSet,
    scale: str | None,
    weights: FeatureWeights,
    params: dict[str, Any],
    consume: bool,
) -> TableModel:
    training = weights.without_zeros(training)
    if training.on_earth:
        params = {"metric": "haversine"} | params
        if params["metric"] != "haversine":
            raise ValueError(f"--lat and --lon are for haversine, not for {params['metric']}.")
        if scale is not None:
            raise ValueError(f"--lat and --lon are in degrees, so leave out --scale {scale}.")
    elif params.get("metric") == "haversine":
        raise ValueError(
            "For haversine, name the columns with --lat COL --lon COL. In an array they may be "
            "--lat 0 --lon 1. These options take degrees, so convert radians to degrees first."
        )
    if all(column.kind == "text" for column in training.columns):
        params = {"metric": "cosine"} | params
    estimator = ALL_ESTIMATORS[training.schema.task]().set_params(**params)
    if estimator.metric == "precomputed":
        raise ValueError("A table holds features, so its metric cannot be 'precomputed'.")
    weights.check_metric(estimator.metric)
    preparation = replace(Preparation.learn(training, scale, estimator.metric), weights=weights)
    missing = {column.name: column.missing() for column in training.columns}
    blank = np.flatnonzero(is_blank(list(missing.values()), is_place=training.on_earth))
    gaps = packed_gaps([missing[name] for name in preparation.filled_names])
    rows = preparation.transform(training, narrow=True, consume=consume)
    _fit_without_copying(estimator, rows, training)
    if training.schema.task != NO_TASK and estimator.n_neighbors > len(training):
        raise ValueError(
            f"-k is {estimator.n_neighbors}, but {training.source} has only "
            f"{counted(len(training), 'data row')} with a target."
        )
    parts = training.ids, training.kept, blank, gaps
    return TableModel(training.schema, preparation, estimator, *parts)


def _fit_without_copying(estimator: TableEstimator, rows: Array, training: TrainingSet) -> None:
    """Hand the rows over as loading a model does, since ``fit`` would hold them twice."""
    state = {"rows": rows, "targets": training.targets, "sample_weight": training.row_weights}
    if isinstance(estimator, KNeighborsClassifier):
        state |= encode_labels(training.targets, len(rows))._asdict()
    estimator._restore(state)
