"""Excel workbooks. A sheet is streamed as CSV, so its header and totals are found as in text."""

import csv
import datetime
import io
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

from knn_numba.batch.reading.delimited import HEAD_LINES, DelimitedTable
from knn_numba.batch.reading.likeness import is_number
from knn_numba.batch.reading.options import Expected, ReadOptions
from knn_numba.batch.reading.streams import Text
from knn_numba.batch.reading.table import name_key
from knn_numba.batch.wording import listing
from knn_numba.runtime.extras import require

MAX_UNPACKED_BYTES = 512 << 20
_MAX_ROWS = 1 << 20  # Excel's own limit. A damaged sheet may number a row far beyond it.

# What zipfile, the XML parser and openpyxl raise on a workbook that is not what it should be.
_DAMAGE = (LookupError, SyntaxError, TypeError, ValueError, zipfile.BadZipFile, zlib.error)


class WorkbookTable(DelimitedTable):
    """One sheet of an ``.xlsx`` file. A formula gives the value that was saved with it."""

    def __init__(self, path: Path, options: ReadOptions, expected: Expected) -> None:
        with _reporting_damage(path), zipfile.ZipFile(path) as archive:
            members = {member.filename: member.file_size for member in archive.infolist()}
        if "xl/workbook.xml" not in members:
            raise ValueError(
                f"{path} is a zip archive but not an .xlsx workbook. Unpack it, or export CSV."
            )
        # zipfile reads no more of a member than the size stated here.
        if (unpacked := sum(members.values())) > MAX_UNPACKED_BYTES:
            raise ValueError(
                f"{path} unpacks to {unpacked >> 20:,} MiB, and the limit for a workbook is "
                f"{MAX_UNPACKED_BYTES >> 20} MiB. Export the sheet as CSV."
            )
        self._title: str | None = None
        self._wanted = {name_key(name) for name in expected.names if not is_number(name)}
        super().__init__(path, replace(options, separator=","), expected)

    @contextmanager
    def _open(self) -> Iterator[Text]:
        openpyxl = require("openpyxl", "cli")
        with Path(self.path or self.source).open("rb") as file:
            with _reporting_damage(self.source):
                book = openpyxl.load_workbook(
                    file, read_only=True, data_only=True, keep_links=False
                )
            with closing(book):
                self._title = self._title or self._choose_sheet(book.worksheets)
                data = io.BufferedReader(_Lines(self._as_csv(book[self._title])))
                yield Text(io.TextIOWrapper(data, "utf-8", newline=""), self.source, lambda: None)

    def _choose_sheet(self, sheets: list[Any]) -> str:
        titles: list[str] = [sheet.title for sheet in sheets]
        if self.options.sheet is not None:
            asked = str(self.options.sheet).strip().casefold()
            named = [title for title in titles if title.strip().casefold() == asked]
            if found := named or [t for n, t in enumerate(titles, 1) if str(n) == asked]:
                return found[0]
            raise ValueError(
                f"{self.source} has no sheet {self.options.sheet!r}. It has {listing(titles)}."
            )
        shown = [sheet for sheet in sheets if sheet.sheet_state == "visible"]
        heads = {sheet.title: self._head_of(sheet) for sheet in shown}
        if not (used := [title for title, head in heads.items() if head]):
            raise ValueError(f"{self.source} is empty.")
        first, *others = used
        if rivals := [title for title in others if self._is_rival(heads[title], heads[first])]:
            raise ValueError(
                f"{self.source} has more than one sheet that could be the table: "
                f"{listing([first, *rivals])}. Choose one with --sheet."
            )
        if others:
            self.advice = f"This is its sheet {first!r}; --sheet can choose {listing(others)}."
        return str(first)

    def _head_of(self, sheet: Any) -> list[set[str]]:
        """Return the `name_key` of each filled cell, for each of a sheet's first rows with any."""
        rows = islice(self._text_rows(sheet), HEAD_LINES)
        return [{name_key(cell) for cell in row if cell} for row in rows if row]

    def _is_rival(self, head: list[set[str]], first: list[set[str]]) -> bool:
        """Say whether a later sheet might be meant as well as the ``first``, as February's is.

        It must have the wanted columns and most of the first sheet's others, which a sheet of notes
        does not. If no column is wanted by name, any table is a rival too where the first sheet has
        no header, or is smaller and so may itself be the notes.
        """
        if self._wanted:
            header = next((row for row in first if self._wanted <= row), set())
        else:
            header = next(row for row in first if 2 * len(row) > max(map(len, first)))
            is_smaller = sum(map(len, first)) < sum(map(len, head))
            if is_smaller or len(header) < 2 or any(map(is_number, header)):
                return sum(len(row) > 1 for row in head) > 1
        return any(self._wanted <= row and 2 * len(row & header) > len(header) for row in head)

    def _text_rows(self, sheet: Any) -> Iterator[list[str]]:
        """Yield each row as text, as far as its last cell that has a value."""
        sheet.reset_dimensions()  # Many programs state a wrong size, which would cut the sheet off.
        with _reporting_damage(self.source):
            for number, values in enumerate(sheet.iter_rows(values_only=True)):
                if number == _MAX_ROWS:
                    raise ValueError(f"a sheet has more than {_MAX_ROWS:,} rows")
                cells = [_as_text(value, self.options.decimal or ".") for value in values]
                while cells and not cells[-1]:
                    cells.pop()
                yield cells

    def _as_csv(self, sheet: Any) -> Iterator[bytes]:
        rows = self._text_rows(sheet)
        head = list(islice(rows, HEAD_LINES))
        width, n_blank = max(map(len, head), default=0), 0
        for cells in chain(head, rows):
            if not cells:  # Formatting alone can leave any number of blank rows below a table.
                n_blank += 1
                continue
            line = io.StringIO()
            csv.writer(line).writerow(cells + [""] * (width - len(cells)))
            yield b"\n" * n_blank + line.getvalue().encode()
            n_blank = 0


class _Lines(io.RawIOBase):
    """A file whose bytes come from an iterator."""

    def __init__(self, lines: Iterator[bytes]) -> None:
        self._lines, self._rest = lines, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        rest = self._rest or memoryview(next(self._lines, b""))
        size = min(len(buffer), len(rest))
        buffer[:size], self._rest = rest[:size], rest[size:]
        return size


def _as_text(value: object, decimal: str) -> str:
    if isinstance(value, float):
        return repr(value).removesuffix(".0").replace(".", decimal)
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return str(value.date())
    if isinstance(value, datetime.timedelta):
        minutes, seconds = divmod(round(value.total_seconds()), 60)
        return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    return "" if value is None else str(value)


@contextmanager
def _reporting_damage(source: object) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise ValueError(f"{source} cannot be read as a workbook: {error}.") from error
