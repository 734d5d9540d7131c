"""How a training column writes its values. A model keeps this, and reads new cells the same way."""

import re
from collections import Counter
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import pyarrow as pa
import pyarrow.compute as pc

from knn_numba.batch.errors import BadColumn
from knn_numba.batch.parsing import cells, scalars, times, units, zones
from knn_numba.batch.parsing.kinds import distinct_text
from knn_numba.batch.reading.chunk import Column
from knn_numba.batch.reading.options import DATE_ORDERS, ReadOptions


@dataclass(frozen=True)
class CellFormat:
    """A column's unit, decimal mark and order of dates. An option given later overrides these.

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

    @classmethod
    def learn(cls, column: Column, kind: str) -> Self:
        """Take what the options say, and what the column's own cells settle."""
        if kind == "date":
            return cls._of_dates(column)
        if kind != "number":
            return cls()
        return replace(cls._of_numbers(column), missing=scalars.own_missing_numbers(column))

    @classmethod
    def _of_dates(cls, column: Column) -> Self:
        given, is_text = column.options.dates, column.cells.type == pa.string()
        orders = likely_date_orders(column) if is_text and not given else []
        unit = zones.UTC if zones.are_zoned(column.cells).any() else ""
        return cls(unit, dates=orders[0] if len(orders) == 1 else given)

    @classmethod
    def _of_numbers(cls, column: Column) -> Self:
        options, is_text = column.options, column.cells.type == pa.string()
        if pa.types.is_duration(column.cells.type):
            return cls(column.cells.type.unit)
        amounts = _amounts(column) if is_text else {}
        unit, decimal = _only_unit(column, amounts), options.decimal
        digits = [amount.digits for amount in amounts.values()]
        if decimal is None and (unit or any(map(scalars.has_both_marks, digits))):
            decimal = _shown_mark(digits)
        if unit or not decimal:
            return cls(unit, decimal)
        is_grouped = is_text and decimal == "," and _matching(column, r"\d\.\d{3}").true_count
        return cls("", decimal, None, options.separator, "." if is_grouped else None)

    def applied_to(self, column: Column) -> Column:
        """Return the column with the unit and the options that it is to be read with."""
        if codes := (*self.missing, *scalars.own_missing_numbers(column)):
            missing = [*column.options.missing, *codes]
            column = column._replace(options=replace(column.options, missing=missing))
        if not (self.unit or self.decimal or self.dates):
            return column
        given = column.options
        is_foreign = self.separator and given.separator and self.separator != given.separator
        decimal = given.decimal or (None if is_foreign else self.decimal)
        options = replace(given, decimal=decimal, dates=given.dates or self.dates)
        if decimal == "," and not given.decimal and column.cells.type == pa.string():
            column = self._with_commas_for_points(column)
        return column._replace(options=options, unit=self.unit)

    def _with_commas_for_points(self, column: Column) -> Column:
        """Let a column that was fitted with decimal commas be read with decimal points as well.

        1.500 is fifteen hundred only if the training column grouped its thousands that way. Other
        cells never change its value, but they stop the run if they suggest the other one.
        """
        text = cells.present_text(column)
        pointed = pc.and_(_matching(column, r"\."), _matching(column, scalars.NUMBER))
        if not pointed.true_count:
            return column
        doubtful = pc.and_(pointed, _matching(column, scalars.ONE_GROUP))
        shows_points = pointed.true_count > doubtful.true_count
        if self.thousands:
            is_unclear, pointed = shows_points, pc.and_not(pointed, doubtful)
        else:
            is_spreadsheet = column.options.separator == ";" and pointed.false_count
            is_unclear = _matching(column, r"\d,\d").true_count or (
                is_spreadsheet and not shows_points
            )
        if is_unclear and doubtful.true_count:
            raise cells.ambiguous_mark(column, doubtful)
        with_commas = pc.if_else(pointed, pc.replace_substring(text, ".", ","), text)
        return column._replace(cells=with_commas)

    def describe(self) -> list[str]:
        steps = [f"in {self.unit!r}"] if self.unit else []
        steps += ["decimal comma"] if self.decimal == "," else []
        return steps + ([f"order {self.dates}"] if self.dates else [])

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        texts = {name: saved[name] for name in ("decimal", "dates", "separator", "thousands")}
        found = cls(str(saved["unit"]), **texts, missing=tuple(map(str, saved["missing"])))
        ReadOptions(decimal=found.decimal, dates=found.dates)  # This refuses any other values.
        return found


def _matching(column: Column, pattern: str) -> pa.Array:
    """Say which cells match, with a null for each that is missing."""
    return pc.match_substring_regex(cells.present_text(column), pattern)


def decimal_marks(column: Column) -> set[str]:
    """Return the decimal marks that cells of text show. 1.5 shows one, but 1.500 does not."""
    texts = distinct_text(column)[0].to_pylist() if column.cells.type == pa.string() else []
    amounts = filter(None, map(units.split, texts))
    return {mark for amount in amounts if (mark := scalars.decimal_mark(amount.digits))}


def likely_decimal_mark(column: Column) -> str:
    """Return the mark to suggest: the one that some cell shows, or else the separator's usual."""
    shown = _shown_mark([amount.digits for amount in _amounts(column).values()])
    return shown or ("," if column.options.separator == ";" else ".")


def likely_date_orders(column: Column) -> list[str]:
    """Return the orders under which most of the column's cells are dates. 1/13/2019 leaves one."""
    found = pc.extract_regex(cells.present_text(column), times.NUMERIC_DATE).drop_null()
    days = found.field("date").unique()
    n_faults = {
        order: len(cells.dates(Column(days, column.name, ReadOptions(dates=order))).faults)
        for order in DATE_ORDERS
    }
    return [order for order, count in n_faults.items() if count == min(n_faults.values())]


def _amounts(column: Column) -> dict[str, units.Amount]:
    """Take apart each different cell that is an amount, unless they are all plain numbers."""
    if cells.are_floats(column.cells) or cells.are_floats(texts := distinct_text(column)[0]):
        return {}
    return {text: amount for text in texts.to_pylist() if (amount := units.split(text))}


def _shown_mark(digits: list[str]) -> str | None:
    shown = Counter(filter(None, map(scalars.decimal_mark, digits))).most_common(1)
    return shown[0][0] if shown else None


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
            raise BadColumn(column.fault(row, problem), row, ("--drop", column.name))
    return unit
