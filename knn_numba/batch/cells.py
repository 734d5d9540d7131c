"""A column's cells as text or as numbers, or an error that names the first cell at fault."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from knn_numba.batch.reading import Column
from knn_numba.runtime.arrays import Array

_NUMERIC_TYPES = (pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean)
_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_COMMA_NUMBER = r"^[+-]?[\d.]*\d,[\d.,]+$"


def looks_numeric(text: pa.Array) -> Array:
    """Mark the cells that spell a number."""
    return np.asarray(pc.match_substring_regex(text, _NUMBER))


def has_number_comma(text: pa.Array) -> Array:
    """Mark the cells such as 1,500, in which the comma could mean decimals or thousands."""
    return np.asarray(pc.match_substring_regex(text, _COMMA_NUMBER))


def as_text(column: Column) -> pa.Array:
    """Return the cells as text, without surrounding spaces. None may be empty."""
    try:
        text = pc.utf8_trim_whitespace(column.cells.cast(pa.string()))
    except pa.ArrowException as error:
        problem = f"expected a number or text, got {column.cells.type}"
        raise column.error(0, problem) from error
    empty = pc.or_kleene(column.cells.is_null(nan_is_null=True), pc.equal(text, ""))
    _refuse_first(column, np.asarray(empty), "the cell is empty")
    return text


def as_numbers(column: Column) -> Array:
    """Return the cells as finite float64 values."""
    cells = column.cells
    if not any(test(cells.type) for test in _NUMERIC_TYPES):
        cells = as_text(column)
    try:
        values = np.asarray(cells.cast(pa.float64(), safe=False))  # A null becomes NaN.
    except pa.ArrowInvalid as error:
        raise _not_a_number(column, cells) from error
    _refuse_first(column, ~np.isfinite(values), "the cell is empty, NaN or infinite")
    return values


def _not_a_number(column: Column, text: pa.Array) -> ValueError:
    position = int(np.argmin(looks_numeric(text)))
    problem = f"{text[position].as_py()[:60]!r} is not a number"
    if has_number_comma(text)[position]:
        problem += " (write decimals with a point, and no thousands separator)"
    return column.error(position, problem)


def _refuse_first(column: Column, at_fault: Array, problem: str) -> None:
    if at_fault.any():
        raise column.error(int(at_fault.argmax()), problem)
