"""Targets as votes need them: labels as codes into sorted classes, and numbers as float64.

scikit-learn's checks fix the phrases "requires y to be passed, but the target y is None" and
"Unknown label type: ".
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from knn_numba.estimator.validation import FINITE, as_real_array, check_values, has_masked_cells
from knn_numba.rows.gpu import to_host
from knn_numba.runtime.arrays import Array


class Labels(NamedTuple):
    """Class labels: row ``i`` has ``classes[output][codes[output, i]]`` in each output."""

    classes: list[Array]
    codes: Array  # int32, (n_outputs, n_rows)

    def counts(self) -> Array:
        """Count the rows in each class of the first output."""
        return np.bincount(self.codes[0], minlength=len(self.classes[0]))

    def decode(self, codes: Array) -> Array:
        """Turn ``codes[output, ...]`` into labels, with the outputs last if there are several."""
        labels = [known[own] for known, own in zip(self.classes, codes, strict=True)]
        return labels[0] if len(labels) == 1 else np.stack(labels, -1)

    def keeping(self, rows: Array) -> "Labels":
        """Return the labels of some rows, without the classes that none of them has."""
        classes, codes = [], np.ascontiguousarray(self.codes[:, rows])
        for known, own in zip(self.classes, codes, strict=True):
            is_used = np.bincount(own, minlength=len(known)) > 0
            classes.append(known[is_used])
            own[:] = (np.cumsum(is_used) - 1)[own]
        return Labels(classes, codes)

    def followed_by(self, more: "Labels") -> "Labels":
        """Return the labels of these rows and then of some more, which may bring new classes."""
        if len(more.classes) != len(self.classes):
            raise ValueError(
                f"y has {len(more.classes)} outputs, but the model has {len(self.classes)}."
            )
        classes, codes = [], np.concatenate([self.codes, more.codes], axis=1)
        for *both, own in zip(self.classes, more.classes, codes, strict=True):
            distinct, recodings = joined_classes(both)
            classes.append(distinct)
            for part, recoding in zip(np.split(own, self.codes.shape[1:]), recodings, strict=True):
                if recoding[-1] >= len(recoding):  # Otherwise no code changes.
                    part[:] = recoding[part]
        return Labels(classes, codes)


Targets: TypeAlias = Labels | Array  # An array holds float64 amounts, with a row for each row.


def encode_labels(y: Any, n_rows: int) -> Labels:
    """Encode one column of labels, or several."""
    require_targets(y)
    columns = _one_per_row(as_label_array(y), n_rows).reshape(n_rows, -1).T
    classes = []
    codes = np.empty(columns.shape, np.int32)
    for output, column in enumerate(columns):
        encode = _encode_objects if column.dtype == object else _encode_scalars
        distinct, codes[output] = encode(column)
        classes.append(distinct)
    return Labels(classes, codes)


def joined_classes(parts: Sequence[Array]) -> tuple[Array, list[Array]]:
    """Return the classes of several sets of rows together, and the codes there of each set's."""
    # NumPy would turn numbers into text to join them. As objects, the two are refused together.
    kinds = {"f" if part.dtype.kind in "biu" else part.dtype.kind for part in parts}
    joined = np.concatenate(parts, dtype=object if len(kinds) > 1 else None)
    (distinct,), (codes,) = encode_labels(joined, len(joined))
    return distinct, np.split(codes, np.cumsum([len(part) for part in parts[:-1]], dtype=int))


def check_classes(classes: list[Array]) -> None:
    """Refuse saved classes unless they are as `encode_labels` makes them."""
    if not classes or not all(map(len, classes)):
        raise ValueError("it has no classes")
    for distinct in classes:
        if distinct.ndim != 1 or distinct.dtype != classes[0].dtype:
            raise ValueError("the classes are not lists of one type")
        if not np.all(distinct[:-1] < distinct[1:]):
            raise ValueError("the classes are out of order")


def checked_labels(classes: list[Array], codes: Array, n_rows: int) -> Labels:
    """Rebuild saved labels, making sure that kernels can trust the codes."""
    check_classes(classes)
    if codes.dtype.kind != "i" or codes.shape != (len(classes), n_rows):
        raise ValueError("the labels do not match the rows")
    for distinct, column in zip(classes, codes, strict=True):
        if column.min() < 0 or column.max() >= len(distinct):
            raise ValueError("a label is not among the classes")
    return Labels(classes, codes.astype(np.int32))


def real_targets(y: Any, n_rows: int) -> Array:
    """Return a finite, C-contiguous float64 copy of ``y``, in its own shape."""
    require_targets(y)
    targets = _one_per_row(as_real_array(y, "y"), n_rows).astype(np.float64, order="C")
    check_values(targets.reshape(n_rows, -1), FINITE, 1, "y")
    return targets


def as_label_array(y: Any) -> Array:
    """Convert labels to an array without letting NumPy turn numbers, or NaN, into text."""
    if hasattr(type(y), "tocsr"):
        raise TypeError("Sparse data was passed for y, but dense data is required.")
    if hasattr(getattr(y, "type", None), "index_type"):  # Arrow would fill a dictionary's gaps.
        y = y.cast(y.type.value_type)
    labels = np.asarray(to_host(y))
    if has_masked_cells(y):
        return np.where(y.mask, np.array(None), labels)
    if labels.dtype.kind == "U" and isinstance(y, list | tuple):
        objects = np.array(y, object)
        return labels if all(isinstance(label, str) for label in objects.flat) else objects
    return labels.astype(object) if labels.dtype.kind == "T" else labels


def require_targets(y: Any) -> None:
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")


def _one_per_row(y: Array, n_rows: int) -> Array:
    if y.ndim not in (1, 2) or 0 in y.shape[1:]:
        raise ValueError(f"y should be a 1d array, or have one column per output; got {y.shape}.")
    if len(y) != n_rows:
        raise ValueError(f"X and y have inconsistent numbers of samples: {n_rows} and {len(y)}.")
    return y


def _encode_scalars(column: Array) -> tuple[Array, Array]:
    if column.dtype.kind == "c":
        raise ValueError("Complex data not supported: y must hold labels.")
    classes = np.unique(column)
    if column.dtype.kind in "fmM":
        _check_labels(classes, column)
    return classes, np.searchsorted(classes, column)


def _encode_objects(column: Array) -> tuple[Array, Array]:
    """Hash the labels and sort only the distinct ones: comparing objects is slow."""
    try:
        distinct = set(column)
        _check_labels(distinct, column)
        code_of = {label: code for code, label in enumerate(sorted(distinct))}
    except TypeError:
        types = ", ".join(sorted({type(label).__name__ for label in column}))
        raise ValueError(
            f"Unknown label type: labels must be hashable and have an order, but y holds {types}."
        ) from None
    codes = np.fromiter(map(code_of.__getitem__, column), np.int32, len(column))
    return np.fromiter(code_of, object, len(code_of)), codes


def _check_labels(distinct: Any, column: Array) -> None:
    if any(map(is_missing, distinct)):
        row = next(row for row, label in enumerate(column) if is_missing(label))
        raise ValueError(f"y contains NaN or a missing label at row {row} (counting from 0).")
    for label in distinct:
        if isinstance(label, float | np.floating) and not float(label).is_integer():
            raise ValueError(
                f"Unknown label type: continuous. y holds {label}, which does not look like a "
                "class. Use a regressor, or turn the labels into strings."
            )


def is_missing(label: Any) -> bool:
    """Say whether a value is None, NaN, NaT or pandas' NA."""
    try:
        return label is None or bool(label != label)
    except TypeError:  # pandas.NA has no truth value.
        return True
