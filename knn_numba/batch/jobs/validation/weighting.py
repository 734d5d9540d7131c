"""Learning a weight for each of a table's source columns."""

from collections.abc import Sequence

import numpy as np

from knn_numba.batch.encoding.preparation import Preparation
from knn_numba.batch.encoding.weights import NORMS, FeatureWeights
from knn_numba.batch.jobs.validation.folds import Validation, targets_of
from knn_numba.batch.parsing.training_set import TrainingSet
from knn_numba.distances.resolve import choose_metric
from knn_numba.model_selection.weighting.choice import learn_weights
from knn_numba.runtime.threads import thread_count


def obstacle(training: TrainingSet, metrics: Sequence[str]) -> str | None:
    """Say why weights cannot be learned for this table and these metrics, if they cannot."""
    for column in training.columns:
        if column.kind == "text":
            return f"Weights cannot be learned for text, such as {column.name!r}. Use --weight."
    for metric in metrics:
        if choose_metric(metric).kind.name not in NORMS:
            return f"Weights can be learned for {', '.join(NORMS)}, but not for {metric}."
    if len(training.columns) < 2:
        return f"Learning weights needs two features, but {training.columns[0].name!r} is alone."
    return None


def learn_table_weights(validation: Validation, n_jobs: int | None) -> FeatureWeights:
    """Learn the weights on the prepared rows. A category's or a vector's columns share one."""
    training, separation = validation.training, validation.separation
    preparation = Preparation.learn(training, validation.scale)
    names, widths = preparation.names, [feature.width for feature in preparation.features]
    owners = np.repeat(np.arange(len(names)), widths)
    rows, targets = preparation.transform(training), targets_of(training)
    weights, mixed, mixing = learn_weights(rows, targets, owners, separation, thread_count(n_jobs))
    by_name = {names[owner]: float(weight) for owner, weight in zip(owners, weights, strict=True)}
    return FeatureWeights.of(by_name, [names[owner] for owner in np.unique(owners[mixed])], mixing)
