"""A workbook's sheet as rows of text, with what openpyxl leaves out when it streams one."""

import datetime
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any
from xml.etree.ElementTree import iterparse

from knn_numba.runtime.extras import require

UNSAVED = "#UNSAVED FORMULA"  # This stands for the value that a formula was saved without.

_MAX_ROWS = 1 << 20  # This is Excel's own limit. A damaged sheet may number a row far beyond it.
_XML = "{http://schemas.openxmlformats.org/spreadsheetml/2006/main}"
_ROW, _FORMULA, _VALUE, _MERGE = (_XML + tag for tag in ("row", "f", "v", "mergeCell"))
_ESCAPE = re.compile("_x(00[01][0-9A-F]|005F)_", re.IGNORECASE)
_PADDED = re.compile(r'0[-0 \\"]*0')  # Formats such as 00000 and 00000\-0000 show codes.


class Layout:
    """What a sheet says of its cells besides their values. Rows count from 1, and columns from 0.

    ``merged`` has, under each row, the column and the last row of every merge that starts there.
    ``unsaved`` has, under each column, the rows from its first unsaved formula to its last.
    ``are_zero`` has whether each formula is saved as 0, which XlsxWriter puts in place of a value.
    """

    def __init__(self, sheet: Any) -> None:
        bounds = require("openpyxl", "cli").utils.range_boundaries
        self.merged: dict[int, list[tuple[int, int]]] = defaultdict(list)
        self.unsaved: dict[int, range] = {}
        self.are_zero: set[bool] = set()
        self.n_hidden = row = 0
        # Merges are listed below the rows, so they take a pass of their own.
        with sheet._get_source() as xml:
            for _, node in iterparse(xml):
                if node.tag == _ROW:
                    row = int(float(node.get("r", row + 1)))
                    self.n_hidden += node.get("hidden") in ("1", "true") and any(map(len, node))
                    for place, cell in enumerate(node, 1):
                        if cell.find(_FORMULA) is not None:
                            column = bounds(name)[0] if (name := cell.get("r")) else place
                            self._add_formula(cell, row, column - 1)
                    node.clear()
                elif node.tag == _MERGE:
                    column, top, _, bottom = bounds(node.attrib["ref"])
                    self.merged[top].append((column - 1, bottom))

    def _add_formula(self, cell: Any, row: int, column: int) -> None:
        self.are_zero.add((value := cell.findtext(_VALUE)) == "0")
        if value is None or not (value or cell.get("t") == "str"):  # Saved text may be empty.
            self.unsaved[column] = range(self.unsaved.get(column, [row])[0], row + 1)

    def applied(self, rows: Iterator[list[str]]) -> Iterator[list[str]]:
        """Mark unsaved formulas, and repeat a merged cell in the rows that have other cells."""
        fills: dict[int, tuple[str, range]] = {}
        for number, cells in enumerate(rows, 1):
            for column, span in self.unsaved.items():
                _fill(cells, column, UNSAVED if number in span else "")
            for column, bottom in self.merged.get(number, []):
                fills[column] = "".join(cells[column : column + 1]), range(number, bottom + 1)
            for column, (value, span) in fills.items():
                _fill(cells, column, value if cells and number in span else "")
            yield cells


def _fill(cells: list[str], column: int, value: str) -> None:
    if value:
        cells += [""] * (column + 1 - len(cells))
        cells[column] = cells[column] or value


def text_rows(sheet: Any, decimal: str) -> Iterator[list[str]]:
    """Yield each of a sheet's rows as text, as far as its last cell that has a value."""
    sheet.reset_dimensions()  # Many programs state a wrong size, which would cut the sheet off.
    for number, row in enumerate(sheet.iter_rows()):
        if number == _MAX_ROWS:
            raise ValueError(f"a sheet has more than {_MAX_ROWS:,} rows")
        cells = [_as_text(cell, decimal) for cell in row]
        while cells and not cells[-1].strip():
            cells.pop()
        yield cells


def _as_text(cell: Any, decimal: str) -> str:
    if type(value := cell.value) in (int, float):
        text = repr(value).removesuffix(".0").replace(".", decimal)
        shape = cell.number_format
        if choice := re.fullmatch(r"\[<=(9+)\](.*);(.*)", shape):  # A code has two lengths.
            shape = choice[2] if value <= int(choice[1]) else choice[3]
        if _PADDED.fullmatch(shape) and text.isdecimal():
            digits = text.zfill(shape.count("0"))
            if len(digits) == shape.count("0"):
                return re.sub(r'[\\"]', "", shape).replace("0", "{}").format(*digits)
        return text
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return str(value.date())
    if isinstance(value, datetime.timedelta):
        minutes, seconds = divmod(abs(total := round(value.total_seconds())), 60)
        return f"{'-' if total < 0 else ''}{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    return "" if value is None else _ESCAPE.sub(lambda code: chr(int(code[1], 16)), str(value))
