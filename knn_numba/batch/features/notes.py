"""What a user should know about a training table, though no other reading of it is likelier."""

import re
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from knn_numba.batch.errors import as_typed
from knn_numba.batch.features.counters import COUNTS_ROWS
from knn_numba.batch.features.encoding import Category, Feature
from knn_numba.batch.features.placeholders import gap_like
from knn_numba.batch.features.training import TableSchema, TrainingColumn, TrainingSet
from knn_numba.batch.wording import counted, listing, merges

_CODE = re.compile(r"(?i)(.*[\W_])?zip|.*code")
_USUAL_CLASS_ROWS = 3  # Where classes average this many rows, a class of one row stands out.


def code_notes(columns: list[TrainingColumn], declared: Collection[str] = ()) -> Iterator[str]:
    """Point out the numbers whose names suggest codes, unless an option has ``declared`` them."""
    for name, kind, *_ in columns:
        if kind == "number" and name not in declared and _CODE.fullmatch(name):
            yield f"{name!r} is used as an amount. If it holds codes, use --categorical or --drop."


def class_notes(training: TrainingSet) -> Iterator[str]:
    """Point out the classes that may be no classes."""
    if training.schema.task != "classify":
        return
    classes, sizes = np.unique(training.targets, return_counts=True)
    for label in gap_like(list(map(str, classes))):
        yield f"{label!r} is a class. If it marks a gap, say {as_typed([('--missing', label)])}."
    if (lone := classes[sizes == 1].tolist()) and sizes.mean() >= _USUAL_CLASS_ROWS:
        yield f"{counted(len(lone), 'class has', 'classes have')} only one row: {listing(lone)}."


def column_lines(
    schema: TableSchema, features: Sequence[TrainingColumn | Feature]
) -> Iterator[str]:
    """Say what was made of columns unasked, for the commands that do not list every column."""
    for name, reason in schema.unused.items():
        if reason == COUNTS_ROWS:
            yield f"{name!r} is unused, since {reason}."
    for feature in features:
        if isinstance(feature, TrainingColumn | Category) and feature.merged:
            yield f"In {feature.name!r}, {merges(feature.merged)}."
