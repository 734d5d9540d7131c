"""Parsing cells as numbers, booleans, dates, times or categories.

A cell's value depends on that cell and the reading options alone, never on its neighbours, so
chunking cannot change it. Where Arrow can convert a whole column it does; otherwise a plain
function from ``scalars`` or ``times`` reads each distinct text once.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from knn_numba.batch.errors import BadCell, BadColumn
from knn_numba.batch.parsing import scalars, times, units, zones
from knn_numba.batch.reading.chunk import Column, Faults, as_strings
from knn_numba.batch.reading.options import DATE_ORDERS, ReadOptions
from knn_numba.runtime.arrays import Array

_TICKS = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}  # In a second, by the unit of a duration.
_FIRST_CELLS = 64
LAST_DAY = "9999-12-31"  # Databases write it for "no date" or "no end".
_LAST_MIDNIGHT, _DAY = 253_402_214_400, 86_400


class Parsed(NamedTuple):
    """Floats with NaN for a missing cell, or categories with "" for one.

    ``flags`` has the reading option that would settle a fault, for those that one would.
    """

    values: Any
    faults: Faults
    flags: Mapping[int, str] = MappingProxyType({})


def is_numeric(kind: pa.DataType) -> bool:
    return bool(pa.types.is_floating(kind) or pa.types.is_integer(kind) or kind == pa.bool_())


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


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
    return _without(as_text(column), scalars.missing_words(column.options))


def _without(text: pa.Array, missing: Collection[str]) -> pa.Array:
    return pc.if_else(pc.is_in(pc.utf8_lower(text), pa.array(missing, pa.string())), None, text)


def distinct_text(column: Column) -> tuple[pa.Array, Array]:
    """Return the different cells that are present, and how often each occurs."""
    tally = present_text(column).drop_null().value_counts()
    return tally.field("values"), np.asarray(tally.field("counts"))


def matching(text: pa.Array, pattern: str) -> Array:
    """Say which cells have the pattern in them. A null has none."""
    return np.asarray(pc.match_substring_regex(text, pattern).fill_null(False))


def words(column: Column) -> pa.Array:
    """As `present_text`. Among words "NA" or "None" may well be one, so it must be declared."""
    return _without(as_text(column), {"", *scalars.declared_words(column.options)})


def numbers(column: Column) -> Parsed:
    """Read finite numbers."""
    values, faults, flags = floats(column)
    if codes := scalars.missing_numbers(column.options):
        values = np.where(np.isin(values, codes), np.nan, values)
    if column.options.separator == ";" and (doubt := doubtful_points(column)):
        raise doubt
    infinite = np.flatnonzero(np.isinf(values)).tolist()
    return Parsed(values, faults | {i: column.fault(i, "is not finite") for i in infinite}, flags)


def doubtful_points(column: Column) -> BadColumn | None:
    """Find 1.500 beside 12, unless some other cell shows that the point marks decimals.

    Many countries write fifteen hundred that way. Outside their spreadsheets, which put semicolons
    between cells, the doubt arises only if all the other cells are whole and below a thousand.
    """
    if column.options.decimal or column.cells.type != pa.string():
        return None
    is_spreadsheet = column.options.separator == ";"
    for cells in (column.cells[:_FIRST_CELLS], column.cells):  # The first few usually settle it.
        if not (pointed := pc.match_substring(cells, ".")).true_count:
            continue
        text = present_text(column._replace(cells=cells))
        grouped = matching(text, scalars.ONE_GROUP) & np.asarray(pointed.fill_null(False))
        others = text.filter(~grouped).drop_null()
        if matching(others, r"\." if is_spreadsheet else r"[^-+\d]|\d{4}").any():
            return None
    if not (pointed.true_count and grouped.any() and len(others)):
        return None
    # Few programs write three decimals with a zero at the end, and whole numbers with none.
    return ambiguous_mark(column, grouped, is_spreadsheet or matching(text, r"\..*0$").any())


def ambiguous_mark(column: Column, doubtful: Array, likely_groups: object = True) -> BadColumn:
    """Make the error for the first of the ``doubtful`` cells, which are like 1.500."""
    row, mark = int(doubtful.argmax()), "," if likely_groups else "."
    return BadColumn(column.fault(row, scalars.AMBIGUOUS_MARK), row, ("--decimal", mark))


def floats(column: Column) -> Parsed:
    """Read numbers as they are written, though they be infinite or mark gaps."""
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
    parsed, is_zoned = _dates_as_written(column)
    is_gap = LAST_DAY in column.options.missing and on_last_day(parsed.values)
    seconds = np.where(is_gap, np.nan, parsed.values)
    return parsed._replace(values=zones.in_unit(column, seconds, is_zoned))


def on_last_day(seconds: Array) -> Array:
    """Find the times that are on `LAST_DAY` in any zone."""
    return seconds > _LAST_MIDNIGHT - _DAY


def _dates_as_written(column: Column) -> tuple[Parsed, Array | bool]:
    """Read dates as if those without a zone were in UTC, and say which have one."""
    if is_date(column.cells.type):
        seconds = _as_seconds(column.cells.cast(pa.timestamp("us"), safe=False))
        return Parsed(seconds, {}), zones.are_zoned(column.cells)
    text = present_text(column)
    for zone in (None, zones.UTC):
        with suppress(pa.ArrowInvalid):
            return Parsed(_as_seconds(text.cast(pa.timestamp("us", zone))), {}), bool(zone)
    return _each_distinct(column, text, times.date), zones.are_zoned(text)


def likely_date_orders(column: Column) -> tuple[list[str], float]:
    """Return the orders under which most cells are dates, and the share that even so are none.

    1/13/2019 leaves one order.
    """
    found = pc.extract_regex(present_text(column), times.NUMERIC_DATE).drop_null()
    days = found.field("date").unique()
    n_faults = {
        order: len(dates(Column(days, column.name, ReadOptions(dates=order))).faults)
        for order in DATE_ORDERS
    }
    least = min(n_faults.values())
    return [order for order in DATE_ORDERS if n_faults[order] == least], least / max(1, len(days))


def times_of_day(column: Column) -> Parsed:
    """Read times as seconds since midnight, to the microsecond."""
    if pa.types.is_time(column.cells.type):
        return Parsed(_as_seconds(column.cells.cast(pa.time64("us"), safe=False)), {})
    return _each_distinct(column, present_text(column), times.time_of_day)


def categories(column: Column, never_gaps: Collection[str] = ()) -> Parsed:
    """Read categories, as a dictionary array of their levels."""
    encoded = as_text(column).dictionary_encode()
    levels = _levels(encoded.dictionary.to_pylist(), column.options, never_gaps)
    return Parsed(pa.array(levels, pa.string()).dictionary_encode().take(encoded.indices), {})


def merged_spellings(column: Column) -> list[list[str]]:
    """Return the different spellings of each level that has several. 7.0 is no spelling of 7."""
    texts = as_text(column).unique().to_pylist()
    written = sorted({unicodedata.normalize("NFC", text) for text in texts})
    spellings = defaultdict(list)
    for text, level in zip(written, _levels(written, column.options), strict=True):
        if level and not re.match(scalars.NUMBER, text):
            spellings[level].append(text)
    return [same for same in spellings.values() if len(same) > 1]


def _levels(texts: list[str], options: ReadOptions, never_gaps: Collection[str] = ()) -> list[str]:
    missing = scalars.missing_words(options).difference(scalars.PLAUSIBLE_LEVELS, never_gaps)
    levels = [scalars.level(text, options.case == "keep") for text in texts]
    return ["" if level.lower() in missing else level for level in levels]


def _as_floats(text: pa.Array) -> pa.Array:
    text[:_FIRST_CELLS].cast(pa.float64())  # Arrow is slow to fail on a whole column.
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
