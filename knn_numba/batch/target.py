"""The target column: which task it implies, and its values for that task."""

import contextlib
from decimal import Decimal

import numpy as np
import pyarrow as pa

from knn_numba.batch.cells import as_numbers, as_text, has_number_comma, looks_numeric
from knn_numba.batch.reading import Column
from knn_numba.runtime.arrays import Array


def infer_task(column: Column) -> str:
    """Text, or two whole numbers, are classes; fractions are amounts. The rest is not plain."""
    text = as_text(column)
    numeric = looks_numeric(text)
    if not numeric.any():
        if has_number_comma(text).any():
            raise _not_plain(column, "seems to hold numbers with commas, which are read as text")
        return "classify"
    if not numeric.all():
        row = int(numeric.argmin())
        example = f"{text[row].as_py()[:60]!r} in data row {column.first_row + row}"
        raise _not_plain(column, f"mixes numbers with text ({example})")
    values = np.unique(as_numbers(column))
    if (values != np.round(values)).any():
        return "regress"
    if len(values) <= 2:
        return "classify"
    raise _not_plain(column, "holds whole numbers, which could be classes or amounts")


def _not_plain(column: Column, reason: str) -> ValueError:
    return ValueError(
        f"The target {column.name!r} {reason}. Say --task classify or --task regress."
    )


def as_labels(column: Column) -> Array:
    """Return class labels that will be written as they were read: 7 as a number, 007 as text."""
    text = as_text(column)
    if pa.types.is_boolean(column.cells.type):
        return np.asarray(column.cells)
    with contextlib.suppress(pa.ArrowInvalid):
        integers = text.cast(pa.int64())
        if integers.cast(pa.string()).equals(text):
            return np.asarray(integers)
    _refuse_two_spellings(column, text.unique())
    return np.array(text.to_pylist(), str)


def _refuse_two_spellings(column: Column, labels: pa.Array) -> None:
    spellings: dict[Decimal, str] = {}
    for label in labels.filter(looks_numeric(labels)).to_pylist():
        if (first := spellings.setdefault(Decimal(label), label)) != label:
            raise ValueError(
                f"The target {column.name!r} has both {first!r} and {label!r}, "
                "which could be one class or two. Spell each class one way."
            )
