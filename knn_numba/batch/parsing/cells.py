"""Parsing cells as numbers, booleans, dates, times, vectors or categories.

A cell's value depends on that cell and the reading options alone, never on its neighbours, so
chunking cannot change it. Where Arrow can convert a whole column it does; otherwise a plain
function from ``scalars`` or ``times`` reads each distinct text once.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from knn_numba.batch.errors import BadCell, BadColumn
from knn_numba.batch.parsing import scalars, times, units, zones
from knn_numba.batch.reading.chunk import Column, Faults, as_strings
from knn_numba.batch.reading.options import ReadOptions
from knn_numba.runtime.arrays import Array

_NUMERIC = (pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean)
_TICKS = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}  # In a second, by the unit of a duration.
LAST_DAY = "9999-12-31"  # Databases write it for "no date" or "no end".
_LAST_MIDNIGHT, _DAY = 253_402_214_400, 86_400
_LISTS = (pa.types.is_list, pa.types.is_large_list, pa.types.is_fixed_size_list)


class Parsed(NamedTuple):
    """Floats with NaN for a missing cell, or categories with "" for one.

    ``flags`` has the reading option that would settle a fault, for those that one would.
    """

    values: Any
    faults: Faults
    flags: Mapping[int, str] = MappingProxyType({})


def is_numeric(kind: pa.DataType) -> bool:
    return any(test(kind) for test in _NUMERIC)


def is_list(kind: pa.DataType) -> bool:
    return any(test(kind) for test in _LISTS)


def is_date(kind: pa.DataType) -> bool:
    return bool(pa.types.is_timestamp(kind) or pa.types.is_date(kind))


def as_text(column: Column) -> pa.Array:
    """Return the cells as text without surrounding spaces, and "" for a null or NaN."""
    cells = column.cells
    if pa.types.is_floating(cells.type):
        cells = pa.array(cells.to_numpy(zero_copy_only=False), from_pandas=True)
    try:
        return pc.utf8_trim_whitespace(as_strings(cells)).fill_null("")
    except pa.ArrowException as error:
        raise ValueError(
            f"Column {column.name!r} holds {cells.type}, where a number or text was expected."
        ) from error


def present_text(column: Column) -> pa.Array:
    """Return the cells as text, with a null for each that is missing."""
    text = as_text(column)
    missing = pa.array(scalars.missing_words(column.options), pa.string())
    return pc.if_else(pc.is_in(pc.utf8_lower(text), missing), None, text)


def words(column: Column) -> pa.Array:
    """As `present_text`. Among words "NA" or "None" may well be one, so it must be declared."""
    text = as_text(column)
    declared = pa.array(["", *(word.strip().lower() for word in column.options.missing)])
    return pc.if_else(pc.is_in(pc.utf8_lower(text), declared), None, text)


def numbers(column: Column) -> Parsed:
    """Read finite numbers."""
    values, faults, flags = _numbers(column)
    if codes := scalars.missing_numbers(column.options):
        values = np.where(np.isin(values, codes), np.nan, values)
    if column.options.separator == ";" and column.options.decimal is None:
        _check_points(column)
    if (infinite := np.isinf(values)).any():
        positions = np.flatnonzero(infinite).tolist()
        faults |= {position: column.fault(position, "is not finite") for position in positions}
    return Parsed(values, faults, flags)


def _check_points(column: Column) -> None:
    """Refuse 1.500 beside 12, unless some other cell shows that the point marks decimals.

    Spreadsheets that put semicolons between cells write fifteen hundred that way.
    """
    text = present_text(column)
    pointed = pc.match_substring(text, ".")
    if not (pointed.true_count and pointed.false_count):
        return
    grouped = pc.and_(pointed, pc.match_substring_regex(text, scalars.ONE_GROUP))
    if grouped.true_count == pointed.true_count:
        raise ambiguous_mark(column, grouped)


def ambiguous_mark(column: Column, doubtful: pa.Array) -> BadColumn:
    """Make the error for the first of the ``doubtful`` cells, which are like 1.500."""
    row = pc.index(doubtful, True).as_py()
    return BadColumn(column.fault(row, scalars.AMBIGUOUS_MARK), row, ("--decimal", ","))


def _numbers(column: Column) -> Parsed:
    cells = column.cells
    if pa.types.is_duration(cells.type) and column.unit in _TICKS:  # Libraries differ in theirs.
        ticks = _as_float64(cells.cast(pa.int64()))
        return Parsed(ticks * _TICKS[column.unit] / _TICKS[cells.type.unit], {})
    if not units.is_multiplier(column.unit):
        if is_numeric(cells.type):
            return Parsed(_as_float64(cells), {})
        if pa.types.is_decimal(cells.type):  # By way of text, which rounds correctly.
            return Parsed(_as_float64(_as_floats(cells.cast(pa.string()))), {})
        if column.options.decimal != ",":
            with suppress(pa.ArrowInvalid):
                if cells.type == pa.string():
                    return Parsed(_as_float64(_as_floats(cells)), {})
            with suppress(pa.ArrowInvalid):
                return Parsed(_as_float64(_as_floats(present_text(column))), {})
    return _each_distinct(column, present_text(column), scalars.number)


def are_floats(text: pa.Array) -> bool:
    """Say whether Arrow reads every cell as a number, which is quicker than any pattern."""
    with suppress(pa.ArrowInvalid):
        _as_floats(text)
        return True
    return False


def booleans(column: Column) -> Parsed:
    """Read true and false as 1 and 0."""
    return _each_distinct(column, present_text(column), scalars.boolean)


def dates(column: Column) -> Parsed:
    """Read dates and times as seconds since 1970, to the microsecond, as `zones` describes."""
    parsed, is_zoned = dates_as_written(column)
    seconds = parsed.values
    if LAST_DAY in column.options.missing:
        seconds = np.where(on_last_day(seconds), np.nan, seconds)
    return parsed._replace(values=zones.in_unit(column, seconds, is_zoned))


def on_last_day(seconds: Array) -> Array:
    """Find the times that are on `LAST_DAY` in any zone."""
    return seconds > _LAST_MIDNIGHT - _DAY


def dates_as_written(column: Column) -> tuple[Parsed, Array | bool]:
    """Read dates as if those without a zone were in UTC, and say which have one."""
    if is_date(column.cells.type):
        seconds = _as_seconds(column.cells.cast(pa.timestamp("us"), safe=False))
        return Parsed(seconds, {}), zones.are_zoned(column.cells)
    text = present_text(column)
    for zone in (None, zones.UTC):
        with suppress(pa.ArrowInvalid):
            return Parsed(_as_seconds(text.cast(pa.timestamp("us", zone))), {}), bool(zone)
    return _each_distinct(column, text, times.date), zones.are_zoned(text)


def times_of_day(column: Column) -> Parsed:
    """Read times as seconds since midnight, to the microsecond."""
    if pa.types.is_time(column.cells.type):
        return Parsed(_as_seconds(column.cells.cast(pa.time64("us"), safe=False)), {})
    return _each_distinct(column, present_text(column), times.time_of_day)


def as_lists(column: Column) -> pa.Array:
    """Return the cells as lists, of numbers or of their text."""
    if is_list(column.cells.type):
        return column.cells
    bare = pc.utf8_trim(present_text(column), "[] \t\r\n")
    return pc.split_pattern_regex(bare, r"\s*,\s*|\s+")


def vectors(column: Column, width: int) -> Parsed:
    """Read lists of ``width`` numbers into a matrix. Float32 lists stay float32, uncopied."""
    lists = as_lists(column)
    lengths = np.asarray(pc.list_value_length(lists).fill_null(-1))
    fits = lengths == width
    items = (lists if fits.all() else lists.filter(fits)).flatten()
    if items.type == pa.float32():
        flat = np.asarray(items)
    else:
        flat = _numbers(Column(items, column.name, ReadOptions())).values
    values = found = flat.reshape(-1, width)
    if not fits.all():
        values = np.full((len(lists), width), np.nan, found.dtype)
        values[fits] = found
    bad = np.flatnonzero((lengths >= 0) & ~np.isfinite(values).all(axis=1)).tolist()
    problem = f"is not a list of {width:,} finite numbers"
    return Parsed(values, {position: column.fault(position, problem) for position in bad})


def categories(column: Column) -> Parsed:
    """Read categories, as a dictionary array of their levels."""
    encoded = as_text(column).dictionary_encode()
    levels = pa.array(_levels(encoded.dictionary.to_pylist(), column.options), pa.string())
    return Parsed(levels.dictionary_encode().take(encoded.indices), {})


def merged_spellings(column: Column) -> list[list[str]]:
    """Return the different spellings of each level that has several. 7.0 is no spelling of 7."""
    texts = as_text(column).unique().to_pylist()
    written = sorted({unicodedata.normalize("NFC", text) for text in texts})
    spellings = defaultdict(list)
    for text, level in zip(written, _levels(written, column.options), strict=True):
        if level and not re.match(scalars.NUMBER, text):
            spellings[level].append(text)
    return [same for same in spellings.values() if len(same) > 1]


def _levels(texts: list[str], options: ReadOptions) -> list[str]:
    missing = scalars.missing_words(options) - scalars.PLAUSIBLE_LEVELS
    levels = [scalars.level(text, options.case == "keep") for text in texts]
    return ["" if level.lower() in missing else level for level in levels]


def _as_floats(text: pa.Array) -> pa.Array:
    text[:64].cast(pa.float64())  # Arrow is slow to fail on a whole column.
    return text.cast(pa.float64())


def _as_float64(cells: pa.Array) -> Array:
    return np.asarray(cells.cast(pa.float64(), safe=False))  # A null becomes NaN.


def _as_seconds(microseconds: pa.Array) -> Array:
    return _as_float64(microseconds.cast(pa.int64())) / 1e6


def _each_distinct(column: Column, text: pa.Array, parse: Callable[[str, Column], float]) -> Parsed:
    encoded = text.dictionary_encode(null_encoding="encode")
    values = np.full(len(encoded.dictionary), np.nan)
    problems: dict[int, tuple[str, str | None]] = {}
    for code, cell in enumerate(encoded.dictionary.to_pylist()):
        try:
            values[code] = np.nan if cell is None else parse(cell, column)
        except BadCell as problem:
            problems[code] = str(problem), problem.flag
    codes = np.asarray(encoded.indices)
    bad = {i: problems[codes[i]] for i in np.flatnonzero(np.isin(codes, list(problems))).tolist()}
    faults = {i: column.fault(i, problem) for i, (problem, _) in bad.items()}
    return Parsed(values[codes], faults, {i: flag for i, (_, flag) in bad.items() if flag})


SCALAR_PARSERS: dict[str, Callable[[Column], Parsed]] = {
    "number": numbers,
    "boolean": booleans,
    "date": dates,
    "time": times_of_day,
}
