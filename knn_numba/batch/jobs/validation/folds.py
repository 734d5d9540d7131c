"""How a table's rows are held out and scored, for `tune` and `compare`."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from knn_numba.batch.encoding.description import column_lines
from knn_numba.batch.encoding.filter_keys import Filters
from knn_numba.batch.jobs.validation.leaks import excess_copies, leak_notes
from knn_numba.batch.options import ColumnOptions
from knn_numba.batch.parsing.training_reader import read_training_set
from knn_numba.batch.parsing.training_set import TrainingSet
from knn_numba.batch.reading.inputs import Inputs
from knn_numba.batch.reading.options import ReadOptions
from knn_numba.batch.wording import listing
from knn_numba.estimator.targets import Labels, Targets, encode_labels
from knn_numba.model_selection.scores import CLASSIFICATION_SCORES, REGRESSION_SCORES, Score
from knn_numba.model_selection.separation import Separation
from knn_numba.model_selection.splits import Split
from knn_numba.runtime import steering
from knn_numba.runtime.arrays import Array

# For each task, our names for its scores and scikit-learn's. The first is the default.
SCORINGS = {
    "classify": {
        "accuracy": "accuracy",
        "balanced_accuracy": "balanced_accuracy",
        "auc": "roc_auc",
    },
    "regress": {
        "r2": "r2",
        "mae": "neg_mean_absolute_error",
        "mse": "neg_mean_squared_error",
        "rmse": "neg_root_mean_squared_error",
    },
}
_NAMED = CLASSIFICATION_SCORES | REGRESSION_SCORES
SCORES = {ours: _NAMED[theirs] for names in SCORINGS.values() for ours, theirs in names.items()}
USUAL_FOLDS = 5

_ENOUGH_TESTED = 5_000


class Method(NamedTuple):
    """How the scores of `tune` or `compare` were reached.

    Attributes
    ----------
    target, task, scoring : str
        What was predicted, whether as "classify" or "regress", and the name of the score.
    rows : int
        The rows that have a target.
    folds : int or None
        The folds that were tested, or None if each row was left out in turn.
    group, time : str or None
        The columns that kept rows apart.
    description : str
        All this in a line.
    score : Score
        The score's ``title``, and whether it is ``negated``, which means that lower is better.
    """

    target: str
    task: str
    rows: int
    folds: int | None
    scoring: str
    group: str | None
    time: str | None
    description: str
    score: Score


@dataclass(frozen=True)
class Validation:
    """A training set, and how to score models on it. Without ``splits``, each row is held out.

    ``copies`` has each row's first copy, if rows repeat more than chance explains. With no
    ``group`` and no ``time``, they are the groups. The table was cut into ``n_folds``, of which
    ``splits`` may leave some untested.
    """

    training: TrainingSet
    scale: str | None
    scoring: str
    group: str | None
    time: str | None
    separation: Separation
    copies: Array | None
    splits: list[Split] | None = None
    n_folds: int | None = None

    @classmethod
    def read(
        cls,
        train: Inputs,
        columns: ColumnOptions,
        reading: ReadOptions | None,
        scoring: str | None,
        group: str | None,
        time: str | None,
    ) -> Self:
        """Read the table. ``group`` and ``time`` name columns to keep, as ``keep`` does."""
        if columns.target is None:
            raise ValueError("Scores need a --target.")
        group, time = (None if name is None else str(name) for name in (group, time))
        keep = [*columns.keep, *(name for name in (group, time) if name is not None)]
        training = read_training_set(train, replace(columns, keep=keep), reading)
        suitable = SCORINGS[task := training.schema.task]
        if (scoring := scoring or next(iter(suitable))) not in suitable:
            raise ValueError(
                f"The task is to {task}, so --scoring must be one of {', '.join(suitable)}; "
                f"got {scoring}."
            )
        groups = _keys(training, group, "--group", "different")
        times, copies = _keys(training, time, "--time", "before"), excess_copies(training)
        if groups is None and times is None and copies is not None:
            groups = copies.astype(float)
        return cls(training, columns.scale, scoring, group, time, Separation(groups, times), copies)

    @property
    def scorer_name(self) -> str:
        return SCORINGS[self.training.schema.task][self.scoring]

    @property
    def score(self) -> Score:
        return SCORES[self.scoring]

    def in_folds(self, n_folds: int | None, seed: int) -> Self:
        """Cut the table into stratified folds, which are shuffled since files are often sorted.

        With None for ``n_folds``, only enough of the usual folds to tell candidates apart are kept.
        """
        n_rows, targets = len(self.training), targets_of(self.training)
        usual = max(2, min(USUAL_FOLDS, self.separation.most_folds(n_rows)))
        strata = targets.codes[0] if isinstance(targets, Labels) else None
        splits = self.separation.folds(n_rows, usual if n_folds is None else n_folds, strata, seed)
        if n_folds is None:
            tested = np.cumsum([len(split.test) for split in reversed(splits)])
            enough = steering.size("enough_tested_rows", _ENOUGH_TESTED)
            splits = splits[-1 - int(np.searchsorted(tested[:-1], enough)) :]
        return replace(self, splits=splits, n_folds=n_folds or usual)

    def within(self, split: Split) -> Self:
        """Return the validation of a fold's training rows alone, each held out in turn."""
        training, separation = self.training.take(split.train), self.separation.take(split.train)
        return replace(self, training=training, separation=separation, copies=None, splits=None)

    def method(self) -> Method:
        schema, n_rows = self.training.schema, len(self.training)
        n_tested = len(self.splits) if self.splits else None
        how = f"{self.n_folds}-fold" if n_tested else "leave-one-out"
        text = f"Predicting {schema.target} from {n_rows:,} rows, by {how} cross-validation"
        if n_tested != self.n_folds:
            text += f" ({n_tested} tested)"
        if self.copies is not None and self.group is None and self.time is None:
            text += ", with a row's copies left out with it"
        for words, column in (("grouped by", self.group), ("in order of", self.time)):
            text += "" if column is None else f", {words} {column}"
        facts = str(schema.target), schema.task, n_rows, n_tested, self.scoring
        return Method(*facts, self.group, self.time, text, self.score)

    def notes(self) -> Iterator[str]:
        """Say what was made of the table unasked, and what in it may make the scores mislead."""
        training, schema = self.training, self.training.schema
        yield from column_lines(schema, training.columns)
        for lack, count in (("features", schema.n_blank), ("a target", schema.n_unlabelled)):
            if count:
                yield f"Rows left out for want of {lack}: {count:,}."
        for column, keys in zip((self.group, self.time), self.separation, strict=True):
            if keys is not None and (count := int(np.isnan(keys).sum())):
                yield f"Rows that take no part in the scores, for want of {column!r}: {count:,}."
        if (training.targets == training.targets[0]).all():
            yield "Every row has the same target, so the scores tell nothing."
            return
        if self.n_folds and schema.task == "classify":
            sizes = Counter(training.targets.tolist())
            if rare := [label for label, size in sizes.items() if size < self.n_folds]:
                yield (
                    f"Some folds test no row of {listing(rare, 1)}, "
                    f"since a class needs {self.n_folds} rows to be in them all."
                )
        yield from leak_notes(training, self.separation, self.copies)


def targets_of(training: TrainingSet) -> Targets:
    """Return a table's targets in the form that scores take."""
    if training.schema.task == "regress":
        return training.targets
    return encode_labels(training.targets, len(training))


def _keys(training: TrainingSet, name: str | None, flag: str, rule: str) -> Array | None:
    """Read the kept column that holds the rows' groups or times, as the filter ``rule`` would."""
    if name is None:
        return None
    if (column := training.kept.find(name)) is None or column.name == training.schema.target:
        raise ValueError(f"--group and --time need a column besides the target, not {name!r}.")
    try:
        return Filters(**{rule: [name]}).keys(lambda _: column)[0].of_rows
    except ValueError as error:
        error.add_note(f"{flag} works by the filter --{rule}, with the table as its reference.")
        raise
