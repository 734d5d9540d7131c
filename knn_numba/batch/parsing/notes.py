"""What a user should know about a training table, though no other reading of it is likelier."""

import re
from collections.abc import Collection, Iterator

import numpy as np

from knn_numba.batch.errors import as_typed
from knn_numba.batch.parsing.placeholders import gap_like
from knn_numba.batch.parsing.training_set import TrainingColumn, TrainingSet
from knn_numba.batch.wording import counted, listing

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
