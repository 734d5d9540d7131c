"""How a training column writes its values. A model keeps this, and reads new cells the same way."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from knn_numba.batch.errors import BadColumn
from knn_numba.batch.parsing import cells, scalars, times, units, zones
from knn_numba.batch.parsing.saved import Saved
from knn_numba.batch.reading.chunk import Column
from knn_numba.batch.reading.options import ReadOptions
from knn_numba.runtime.arrays import Array

REMEMBERED = ("decimal", "dates", "first_year", "times")

_YEAR_FIRST = r"^(?P<n>\d\d)[-/.]\d\d?[-/.]\d\d?\b"
_YEAR_LAST = r"^(?:(?:\d\d?|\pL+)[-/. ]+\w+[-/., ]+|\pL+(?:-| ?'))(?P<n>\d\d)(?:$|[T, ])"
_DOUBTFUL_YEAR = 1930  # Up to 29, two digits are far likelier to be in this century than the last.
_FEW_HOURS = 4  # Times of day are seldom all earlier than this.


@dataclass(frozen=True)
class CellFormat(Saved):
    """A column's unit and its reading options. An option that is given later overrides these.

    ``separator`` is that of the training file, if the mark is one of plain numbers. Another
    separator shows that another program wrote a file, so the mark is not assumed there.
    ``thousands`` is "." if points grouped the digits of plain numbers, as in 1.500.
    ``missing`` has the numbers that mark gaps in this column alone. The unit of dates is
    `zones.UTC` if they are instants.
    """

    unit: str = ""
    decimal: str | None = None
    dates: str | None = None
    separator: str | None = None
    thousands: str | None = None
    missing: tuple[str, ...] = ()
    first_year: int | None = None
    times: str | None = None

    def __post_init__(self) -> None:
        self._over(ReadOptions())  # This refuses any values that the options do not take.

    @classmethod
    def learn(cls, column: Column, kind: str) -> Self:
        """Take what the options say, and what the column's own cells settle."""
        if kind == "number":
            return replace(cls._of_numbers(column), missing=scalars.own_missing_numbers(column))
        if kind == "time":
            return (
                cls(times=column.options.times) if column.options.times else cls._of_times(column)
            )
        if kind != "date":
            return cls(decimal=column.options.decimal if kind == "vector" else None)
        given, is_text = column.options.dates, column.cells.type == pa.string()
        orders = cells.likely_date_orders(column)[0] if is_text and not given else []
        order = orders[0] if len(orders) == 1 else given
        _check_short_years(column, order)
        unit = zones.UTC if zones.are_zoned(column.cells).any() else ""
        return cls(unit, dates=order, first_year=column.options.first_year)

    @classmethod
    def _of_numbers(cls, column: Column) -> Self:
        options, is_text = column.options, column.cells.type == pa.string()
        if pa.types.is_duration(column.cells.type):
            return cls(column.cells.type.unit)
        is_plain = not is_text or cells.are_floats(column.cells)
        is_plain = is_plain or cells.are_floats(texts := cells.distinct_text(column)[0])
        amounts = {} if is_plain else _amounts(texts)
        unit, decimal = _only_unit(column, amounts), options.decimal
        digits = [amount.digits for amount in amounts.values()]
        shown = Counter(filter(None, map(scalars.decimal_mark, digits)))
        if decimal is None and shown and (unit or _commas_are_marks(column, digits, len(shown))):
            decimal = shown.most_common(1)[0][0]
        if unit or not decimal:
            return cls(unit, decimal)
        is_grouped = is_text and decimal == "," and _matching(column, r"\d\.\d{3}").any()
        return cls("", decimal, None, options.separator, "." if is_grouped else None)

    @classmethod
    def _of_times(cls, column: Column) -> Self:
        """Settle what times such as 8:30 are. Ask if as hours they dwarf those like 1:02:10."""
        if _matching(column, r"^-?\d+:\d\d[.,]").any():  # Only seconds have a fraction.
            return cls(times="ms")
        first_parts = _extracted(column, r"^-?(?P<n>\d{1,3}):\d\d$")
        most, hours = first_parts.max(), _extracted(column, r"^-?(?P<n>\d{1,3}):\d\d:\d\d").max()
        if 0 <= 3 * hours < most and (most > times.LAST_HOUR or hours < _FEW_HOURS):
            row = int(first_parts.argmax())
            raise BadColumn(column.fault(row, times.TWO_PARTS), row, ("--times", "ms"))
        unit = times.UNSURE if most > times.LAST_HOUR and hours < 0 else ""
        return cls(unit, times="hm" if most >= 0 else None)

    def applied_to(self, column: Column) -> Column:
        """Return the column with the unit and the options that it is to be read with."""
        if codes := (*self.missing, *scalars.own_missing_numbers(column)):
            missing = [*column.options.missing, *codes]
            column = column._replace(options=replace(column.options, missing=missing))
        if not (self.unit or self.decimal or self.dates or self.first_year or self.times):
            return column
        options, is_text = self._over(column.options), column.cells.type == pa.string()
        if options.decimal == "," and not column.options.decimal and is_text:
            column = self._with_commas_for_points(column)
        return column._replace(options=options, unit=self.unit)

    def _over(self, given: ReadOptions) -> ReadOptions:
        """Fill in the options that are not given."""
        is_foreign = self.separator and given.separator and self.separator != given.separator
        own = {name: getattr(self, name) for name in REMEMBERED if not getattr(given, name)}
        own |= {"decimal": given.decimal} if is_foreign else {}
        return replace(given, **own)

    def _with_commas_for_points(self, column: Column) -> Column:
        """Let a column that was fitted with decimal commas be read with decimal points as well.

        1.500 is fifteen hundred only if the training column grouped its thousands that way. Other
        cells never change its value, but they stop the run if they suggest the other one.
        """
        text = cells.present_text(column)
        pointed = cells.matching(text, r"\.") & cells.matching(text, scalars.NUMBER)
        if not pointed.any():
            return column
        doubtful = pointed & cells.matching(text, scalars.ONE_GROUP)
        shows_points = pointed.sum() > doubtful.sum()
        if self.thousands:
            is_unclear, pointed = shows_points, pointed & ~doubtful
        else:
            has_others = pointed.sum() < len(text) - text.null_count
            is_spreadsheet = column.options.separator == ";" and has_others and not shows_points
            is_unclear = is_spreadsheet or cells.matching(text, r"\d,\d").any()
        if is_unclear and doubtful.any():
            raise cells.ambiguous_mark(column, doubtful)
        with_commas = pc.if_else(pointed, pc.replace_substring(text, ".", ","), text)
        return column._replace(cells=with_commas)

    def describe(self) -> list[str]:
        steps = [f"in {self.unit!r}"] if self.unit else []
        steps += ["decimal comma"] if self.decimal == "," else []
        steps += [f"order {self.dates}"] if self.dates else []
        steps += [f"short years from {self.first_year}"] if self.first_year else []
        return steps + (["minutes and seconds"] if self.times == "ms" else [])


def _matching(column: Column, pattern: str) -> Array:
    return cells.matching(cells.present_text(column), pattern)


def _extracted(column: Column, pattern: str) -> Array:
    """Return the whole number that the pattern finds in each cell, or -1."""
    found = pc.struct_field(pc.extract_regex(cells.present_text(column), pattern), "n")
    return np.asarray(found.cast(pa.int64()).fill_null(-1))


def check_new_cells(column: Column, kind: str, low: float, high: float) -> None:
    """Ask about cells that their training range, from ``low`` to ``high``, puts in doubt."""
    if kind == "date" and low < 0:
        _check_short_years(column, column.options.dates, has_earlier=True)
    are_counts = kind == "number" and high >= 1_000 and not (low % 1 or high % 1)
    if are_counts and (doubt := cells.doubtful_points(column)):
        raise doubt


def _check_short_years(column: Column, order: str | None, has_earlier: bool = False) -> None:
    """Ask about 55 beside 90, which would by default be 2055 beside 1990.

    If the column ``has_earlier`` dates than 1970 elsewhere, as in training, 55 alone is in doubt.
    """
    if column.options.first_year or column.cells.type != pa.string():
        return
    years = _extracted(column, _YEAR_FIRST if order == "ymd" else _YEAR_LAST)
    pivot = times.FIRST_YEAR % 100
    late = (years >= _DOUBTFUL_YEAR % 100) & (years < pivot)
    if late.any() and (has_earlier or years.max() >= pivot):
        row = int(late.argmax())
        problem = (
            f"could be in 19{years[row]} or 20{years[row]} (say --first-year {_DOUBTFUL_YEAR} or "
            f"--first-year {times.FIRST_YEAR}, the first year that two digits may stand for)"
        )
        raise BadColumn(column.fault(row, problem), row, ("--first-year", str(_DOUBTFUL_YEAR)))


def _commas_are_marks(column: Column, digits: list[str], n_marks: int) -> bool:
    """Say whether plain numbers settle their decimal mark. They show ``n_marks`` different ones.

    Between commas, cells such as 1,3 may as well list the boxes that someone ticked.
    """
    with_commas = [each for each in digits if "," in each]
    may_be_lists = column.options.separator == "," and all(len(each) == 3 for each in with_commas)
    is_plain = n_marks == 1 and bool(with_commas) and not may_be_lists
    return is_plain or any("." in each for each in with_commas)


def decimal_marks(column: Column) -> set[str]:
    """Return the decimal marks that cells of text show. 1.5 shows one, but 1.500 does not."""
    amounts = _amounts(cells.distinct_text(column)[0]) if column.cells.type == pa.string() else {}
    return {mark for amount in amounts.values() if (mark := scalars.decimal_mark(amount.digits))}


def _amounts(texts: pa.Array) -> dict[str, units.Amount]:
    """Take apart each of the texts that is an amount."""
    return {text: amount for text in texts.to_pylist() if (amount := units.split(text))}


def _only_unit(column: Column, amounts: dict[str, units.Amount]) -> str:
    """Return the unit of most cells. If one has another, nothing says how the two compare."""
    sizes = Counter(amount.unit for amount in amounts.values())
    if not sizes or not (unit := sizes.most_common(1)[0][0]):
        return ""
    gaps = scalars.missing_numbers(column.options)
    for text, (digits, other) in amounts.items():
        is_neutral = not other and re.match(scalars.NUMBER, digits) and float(digits) in (0, *gaps)
        if other != unit and not is_neutral:
            row = pc.index(cells.as_text(column), text).as_py()
            problem = f"is not in {unit!r} as most cells are, so the column mixes units"
            raise BadColumn(column.fault(row, problem), row)
    return unit
