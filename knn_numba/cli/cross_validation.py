"""What ``tune`` and ``compare`` share: their options, and what they say about their scores."""

import argparse
import re
from collections import Counter
from collections.abc import Collection
from typing import TYPE_CHECKING, Any, NamedTuple

from knn_numba.cli import options, report
from knn_numba.cli.terminal import note, say

if TYPE_CHECKING:
    from knn_numba.batch.parsing.training_set import TrainingSet
    from knn_numba.model_selection.separation import Separation
    from knn_numba.model_selection.splits import Split
    from knn_numba.runtime.arrays import Array

SCORINGS = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced_accuracy",
    "auc": "roc_auc",
    "r2": "r2",
    "mae": "neg_mean_absolute_error",
    "mse": "neg_mean_squared_error",
    "rmse": "neg_root_mean_squared_error",
}
_CLASS_SCORINGS = ("accuracy", "balanced_accuracy", "auc")
_MOST_KS = 1_000


def add_candidates(group: Any) -> None:
    """Add ``-k`` and ``--metric``, each of which takes a list."""
    add = group.add_argument
    add("-k", dest="n_neighbors", type=_ks, metavar="K,...", help="3,5,9 or 1-50 (the default)")
    add("--metric", action="extend", type=_names, metavar="NAME,...", help="default: euclidean")


def add_validation(parser: argparse.ArgumentParser, default_folds: int | None) -> None:
    """Add the options that `Validation.of` and `chosen_scoring` read."""
    add = parser.add_argument_group("validation").add_argument
    default = default_folds or "leave each row out in turn"
    add(
        "--folds",
        type=options.positive_integer,
        default=default_folds,
        metavar="N",
        help=f"shuffled, stratified folds (default: {default})",
    )
    add("--group", metavar="COL", help="predict a row only from those with another value here")
    add("--time", metavar="COL", help="predict a row only from those that are earlier here")
    add("--seed", type=_seed, default=0, help="shuffles the folds (default: 0)")
    add(
        "--scoring",
        choices=SCORINGS,
        metavar="NAME",
        help="accuracy (the default), balanced_accuracy or auc; r2 (the default), mae, mse or rmse",
    )


def _ks(text: str) -> list[int]:
    """Read a list of numbers and ranges. A range may have a step, as in 1-49:2."""
    ks: set[int] = set()
    for part in text.split(","):
        found = re.fullmatch(r"(\d{1,9})(?:-(\d{1,9})(?::([1-9]\d{0,8}))?)?", part.replace(" ", ""))
        span = found and range(int(found[1]), int(found[2] or found[1]) + 1, int(found[3] or 1))
        if not span or span[0] == 0:
            raise argparse.ArgumentTypeError(
                f"expected numbers from 1 up, such as 3,5,9 or 1-50 or 1-49:2; got {text!r}"
            )
        ks.update(span[: _MOST_KS + 1])
        if len(ks) > _MOST_KS:
            raise argparse.ArgumentTypeError(f"at most {_MOST_KS:,} values; give the range a step")
    return sorted(ks)


def _names(text: str) -> list[str]:
    return [name.strip().lower() for name in text.split(",")]


def _seed(text: str) -> int:
    if not text.isdecimal() or int(text) >= 2**32:
        raise argparse.ArgumentTypeError(f"expected a whole number below 2^32, got {text!r}")
    return int(text)


def chosen_metrics(arguments: argparse.Namespace, default: str = "euclidean") -> list[str]:
    """Return each ``--metric`` once, or else the one that the other options imply."""
    default = "cosine" if arguments.text and not arguments.features else default
    return list(dict.fromkeys(arguments.metric or ["haversine" if arguments.lat else default]))


def chosen_scoring(arguments: argparse.Namespace, task: str) -> str:
    """Return the ``--scoring`` in force, which is a key of `SCORINGS`."""
    suitable = [name for name in SCORINGS if (name in _CLASS_SCORINGS) == (task == "classify")]
    if arguments.scoring not in (None, *suitable):
        raise ValueError(
            f"The task is to {task}, so --scoring must be one of {', '.join(suitable)}; "
            f"got {arguments.scoring}."
        )
    return str(arguments.scoring or suitable[0])


def read_training(files: list[str], arguments: argparse.Namespace) -> "TrainingSet":
    """Read the table. ``--group`` and ``--time`` name columns to keep, as ``--keep`` does."""
    keep = [*(arguments.keep or ()), *options.given(arguments, "group", "time").values()]
    return options.read_training(files, argparse.Namespace(**vars(arguments) | {"keep": keep}))


class Validation(NamedTuple):
    """How a table's rows are held out. Without ``folds``, each is in turn."""

    training: "TrainingSet"
    folds: "list[Split] | None"
    n_cut: int | None  # The folds that the table was cut into, of which some may go untested.
    separation: "Separation"
    columns: dict[str, str]  # The "group" and the "time", if they were given.
    copies: "Array | None"  # Without either, they are the groups.

    @classmethod
    def of(
        cls, training: "TrainingSet", arguments: argparse.Namespace, needs_folds: bool = False
    ) -> "Validation":
        """Cut the ``--folds``. If there are none but it ``needs_folds``, test just enough."""
        from knn_numba.batch.jobs.validation import folds
        from knn_numba.batch.jobs.validation.leaks import excess_copies

        separation = folds.table_separation(training, arguments.group, arguments.time)
        columns, copies = options.given(arguments, "group", "time"), excess_copies(training)
        if copies is not None and not columns:
            separation = separation._replace(groups=copies.astype(float))
        usual = max(2, min(folds.USUAL_FOLDS, separation.most_folds(len(training))))
        n_cut, splits = arguments.folds or (usual if needs_folds else None), None
        if n_cut:
            splits = folds.table_folds(training, n_cut, arguments.seed, separation)
            splits = splits if arguments.folds else folds.enough_folds(splits)
        return cls(training, splits, n_cut, separation, columns, copies)

    def describe(self) -> str:
        """Say in a line what was scored, and how."""
        how = f"{self.n_cut}-fold" if self.folds else "leave-one-out"
        text = (
            f"Predicting {report.name(self.training.schema.target)} from "
            f"{len(self.training):,} rows, by {how} cross-validation"
        )
        if self.folds and len(self.folds) != self.n_cut:
            text += f" ({len(self.folds)} tested)"
        if self.copies is not None and not self.columns:
            text += ", with a row's copies left out with it"
        words = {"group": "grouped by", "time": "in order of"}
        return ", ".join([text, *(f"{words[k]} {report.name(v)}" for k, v in self.columns.items())])

    def as_json(self, scoring: str) -> dict[str, Any]:
        """Return the fields with which ``--json`` begins."""
        return {
            "target": self.training.schema.target,
            "task": self.training.schema.task,
            "rows": len(self.training),
            "folds": self.folds and len(self.folds),
            "scoring": scoring,
        } | self.columns

    def doubts(self) -> list[str]:
        """List what in the table may make the scores mislead."""
        import numpy as np

        from knn_numba.batch.jobs.validation.leaks import leak_notes

        training, notes = self.training, []
        for kind, keys in zip(("group", "time"), self.separation, strict=True):
            if keys is not None and (count := int(np.isnan(keys).sum())):
                column = self.columns[kind]
                notes.append(
                    f"Rows that take no part in the scores, for want of {column!r}: {count:,}."
                )
        if (training.targets == training.targets[0]).all():
            return [*notes, "every row has the same target, so the scores tell nothing."]
        if self.n_cut and training.schema.task == "classify":
            sizes = Counter(training.targets.tolist())
            if rare := [label for label, size in sizes.items() if size < self.n_cut]:
                others = f" and {len(rare) - 1:,} more" if len(rare) > 1 else ""
                notes.append(
                    f"some folds test no row of {report.name(rare[0])}{others}, "
                    f"since a class needs {self.n_cut} rows to be in them all."
                )
        return [*notes, *leak_notes(training, self.separation, self.copies)]


def note_doubts(training: "TrainingSet", notes: list[str]) -> None:
    """Count the rows that were left out, and print the ``notes`` on the rest."""
    from knn_numba.batch.encoding.description import column_lines

    say(*column_lines(training.schema, training.columns))
    if n_blank := training.schema.n_blank:
        say(f"Rows left out for want of features: {n_blank:,}.")
    if n_unlabelled := training.schema.n_unlabelled:
        say(f"Rows left out for want of a target: {n_unlabelled:,}.")
    note(*notes)


def note_largest_k(chosen: int, tried: Collection[int], n_rows: int) -> None:
    """Point out a choice at the upper end of the search, if the table has room for more."""
    if len(tried) > 1 and chosen == max(tried) < n_rows // 2:
        say(f"Note: {chosen} is the largest k tried, so a larger one may do better (see -k).")
