"""Dividing a table's rows for cross-validation."""

import numpy as np

from knn_numba.batch.encoding.filter_keys import Filters
from knn_numba.batch.parsing.training_set import TrainingSet
from knn_numba.batch.reading.chunk import Column
from knn_numba.estimator.targets import Labels, Targets, encode_labels
from knn_numba.model_selection.separation import NO_SEPARATION, Separation
from knn_numba.model_selection.splits import Split
from knn_numba.runtime.arrays import Array

USUAL_FOLDS = 5
_ENOUGH_TESTED = 5_000


def targets_of(training: TrainingSet) -> Targets:
    """Return a table's targets in the form that scores take."""
    if training.schema.task == "regress":
        return training.targets
    return encode_labels(training.targets, len(training))


def table_separation(training: TrainingSet, group: str | None, time: str | None) -> Separation:
    """Read the kept columns that hold the rows' groups and times, as the filters would."""

    def column_of(name: str) -> Column:
        column = training.kept.find(name)
        if column is None or column.name == training.schema.target:
            raise ValueError(f"--group and --time need a column besides the target, not {name!r}.")
        return column

    def keys(name: str | None, flag: str, rule: str) -> Array | None:
        if name is None:
            return None
        column = column_of(name)
        try:
            return Filters(**{rule: [name]}).keys(lambda _: column)[0].of_rows
        except ValueError as error:
            error.add_note(f"{flag} works by the filter --{rule}, with the table as its reference.")
            raise

    return Separation(keys(group, "--group", "different"), keys(time, "--time", "before"))


def table_folds(
    training: TrainingSet, n_folds: int, seed: int, separation: Separation = NO_SEPARATION
) -> list[Split]:
    """Cut a table into stratified folds. They are shuffled, since files are often sorted."""
    targets = targets_of(training)
    strata = targets.codes[0] if isinstance(targets, Labels) else None
    return separation.folds(len(training), n_folds, strata, seed)


def enough_folds(splits: list[Split]) -> list[Split]:
    """Return the last few folds, which test rows enough to tell candidates apart."""
    tested = np.cumsum([len(split.test) for split in reversed(splits)])
    return splits[-1 - int(np.searchsorted(tested[:-1], _ENOUGH_TESTED)) :]
