"""Users' columns as arrays, with all that NumPy's own conversion would lose."""

import reprlib
from collections.abc import Mapping, Set, Sized
from typing import Any

import numpy as np

from knn_numba.estimator.targets import as_label_array, is_missing
from knn_numba.rows.gpu import to_host
from knn_numba.runtime.arrays import Array

# NumPy's dates have no time zone, so those that had one are the only field of a record, in UTC.
UTC_FIELD = "utc"

_EXACT_FLOATS = 2**53
_NUMBERS = (int, float, np.integer, np.floating, np.bool_)


def key_array(keys: Any, name: str) -> Array:
    """View one column of keys as an array, any part of which may be read again."""
    if not isinstance(keys, np.ndarray) and len(getattr(keys, "shape", ())) == 2:
        raise ValueError(f"{name} must be one column, not a table. Join filters with &.")
    if is_single(keys) or isinstance(keys, Set | Mapping):
        raise ValueError(f"{name} must be one column, not {reprlib.repr(keys)}.")
    keys = to_host(keys)
    if hasattr(dtype := _dtype_of(keys), "index_type"):  # Arrow would fill a dictionary's gaps.
        keys = keys.cast(dtype := dtype.value_type)
    array = _converted(keys)
    if array.ndim != 1:
        raise ValueError(f"{name} must be one column, but it has shape {array.shape}.")
    if getattr(dtype, "tz", None) or getattr(dtype, "time_zone", None):
        return array.view([(UTC_FIELD, array.dtype)])
    if array.dtype.kind == "f" and _may_be_rounded(keys, array):
        cells = keys.to_pylist() if hasattr(keys, "to_pylist") else keys
        return np.fromiter(cells, object, len(array))
    return array


def _dtype_of(column: Any) -> Any:
    """Return the dtype of a column from NumPy, pandas, Polars or Arrow, and otherwise None."""
    if isinstance(column, list | tuple):
        return None
    return column.dtype if hasattr(column, "dtype") else getattr(column, "type", None)


def _converted(keys: Any) -> Array:
    """Convert keys, but never to text of a fixed width, which drops any NUL from the end."""
    if isinstance(keys, np.ma.MaskedArray) and keys.dtype.kind in "mM":
        return keys.filled(keys.dtype.type("NaT"))
    if getattr(dtype := _dtype_of(keys), "tz", None) and hasattr(dtype, "base"):
        return np.asarray(keys, dtype.base)  # pandas would make an object of each date.
    if hasattr(keys, "has_nulls"):
        return np.asarray(keys.to_numpy())  # This is Polars.
    if hasattr(keys, "__array__"):
        return as_label_array(keys)
    cells = [*keys]
    if all(issubclass(each, _NUMBERS) for each in set(map(type, cells))):
        return np.array(cells)
    return np.fromiter(cells, object, len(cells))


def _may_be_rounded(keys: Any, floats: Array) -> bool:
    """Say whether integers may have lost digits, as they do beside a gap or, in a list, a float."""
    if isinstance(keys, np.ndarray) or (hasattr(keys, "__array__") and not np.isnan(floats).any()):
        return False
    return are_large(floats[np.isfinite(floats)])


def are_large(numbers: Array) -> bool:
    """Say whether float64 could have rounded, or would round, any of these whole numbers."""
    return bool((np.abs(numbers.astype(np.float64)) >= _EXACT_FLOATS).any())


def is_single(keys: Any) -> bool:
    """Say whether this is one value, and no column."""
    return isinstance(keys, str | bytes) or not isinstance(keys, Sized)


def check_ordered_by_value(keys: Any, user: str) -> None:
    """Refuse categories in a stated order, which their values do not show."""
    if getattr(dtype := _dtype_of(keys), "ordered", False) or type(dtype).__name__ == "Enum":
        raise ValueError(
            f"{user} compares values, and would ignore the order of these categories. Give it "
            "their codes, such as column.cat.codes in pandas or column.to_physical() in Polars."
        )


def false_where_missing(cells: Array) -> Array:
    """Return a column's booleans, if it holds nothing else but gaps, and otherwise the column."""
    if cells.dtype != object:
        return cells
    if not all(is_missing(cell) for cell in cells if type(cell) not in (bool, np.bool_)):
        return cells
    return np.array([cell is True or cell is np.True_ for cell in cells], bool)


def mask_array(values: Any) -> Array:
    """View what should be a mask as an array."""
    if is_single(values):
        raise _not_a_mask(repr(values))
    return key_array(values, "A mask")


def as_mask(values: Any) -> Array:
    """Read a boolean mask, in which a missing value is false."""
    mask = false_where_missing(mask_array(values))
    if mask.dtype != bool:
        raise _not_a_mask(
            f"an array of {mask.dtype}. Turn 0 and 1 into a mask with astype(bool), and row "
            "numbers with numpy.isin(numpy.arange(n_samples_seen_), rows)"
        )
    return mask


def _not_a_mask(found: str) -> TypeError:
    return TypeError(
        "where must be a boolean mask with a value for each row, or a filter from "
        f"knn_numba.filters; got {found}."
    )
