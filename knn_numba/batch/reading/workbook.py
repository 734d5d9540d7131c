"""Excel workbooks: choosing a sheet, and reading the table on it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice, repeat
from typing import Any
from zipfile import BadZipFile, ZipFile

import pyarrow.compute as pc

from knn_numba.batch.reading.grid import GridTable
from knn_numba.batch.reading.header import HEAD_ROWS, Header, Row
from knn_numba.batch.reading.likeness import is_number
from knn_numba.batch.reading.sheet import UNSAVED, Layout, text_rows
from knn_numba.batch.reading.streams import open_bytes
from knn_numba.batch.reading.table import Rows, name_key
from knn_numba.batch.wording import counted, listing
from knn_numba.estimator.replacing import is_model_file
from knn_numba.runtime.extras import require

MAX_UNPACKED_BYTES = 512 << 20

_BLOCK_CELLS = 1 << 17
# These are what zipfile, the XML parser and openpyxl raise on a workbook that is not sound.
_DAMAGE = (BadZipFile, LookupError, RuntimeError, SyntaxError, TypeError, ValueError)
_REMEDY = "Recalculate it in a spreadsheet program, and save it"


class WorkbookTable(GridTable):
    """One sheet of an ``.xlsx`` file. A formula gives the value that was saved with it."""

    def _find_header(self, header: Header) -> None:
        self.options = replace(self.options, separator=",")
        with open_bytes(self._location) as file:
            with self._reporting_damage():
                problem = self._problem(file)
            if problem:
                raise ValueError(f"{self.source} {problem}.")
            sheet = self._choose_sheet(self._load(file).worksheets)
            with self._reporting_damage():
                self._title, self._layout = sheet.title, Layout(sheet)
            head = self._head(self._layout.applied(self._rows(sheet)))
        if n_hidden := self._layout.n_hidden:
            self.notes.append(f"{self.source} has {counted(n_hidden, 'hidden row')}, read as well.")
        if self._layout.are_zero == {True}:
            self.notes.append(f"Every formula in {self.source} is 0, as if unsaved. {_REMEDY}.")
        header.find(head)

    def _problem(self, file: Any) -> str:
        """Say why an archive is not to be opened as a workbook, if it is not."""
        if self.path and is_model_file(self.path):
            return "is a saved model, where a table was expected"
        if "xl/workbook.xml" not in (archive := ZipFile(file)).namelist():
            return "is a zip archive but not an .xlsx workbook. Unpack it, or export CSV"
        # zipfile reads no more of a member than the size that is stated for it.
        if (size := sum(member.file_size for member in archive.infolist())) > MAX_UNPACKED_BYTES:
            limit = f"the limit for a workbook is {MAX_UNPACKED_BYTES >> 20} MiB"
            return f"unpacks to {size >> 20:,} MiB, and {limit}. Export the sheet as CSV"
        if damaged := archive.testzip():
            return f"cannot be read: its part {damaged!r} fails its checksum"
        if b"//purl.oclc.org/ooxml/spreadsheetml" in archive.read("xl/workbook.xml"):
            return "is in Strict Open XML, which cannot be read. Save it as an Excel Workbook"
        return ""

    def _load(self, file: Any) -> Any:
        load = require("openpyxl", "cli").load_workbook
        with self._reporting_damage():
            return load(file, read_only=True, data_only=True, keep_links=False)

    def _rows(self, sheet: Any) -> Iterator[list[str]]:
        with self._reporting_damage():
            yield from text_rows(sheet, self.options.decimal or ".")

    def _head(self, rows: Iterator[list[str]]) -> list[Row]:
        """Return the first rows that have a cell, all as wide as the widest."""
        head = list(islice(((n, cells) for n, cells in enumerate(rows, 1) if cells), HEAD_ROWS))
        width = max((len(cells) for _, cells in head), default=0)
        return [Row(c + [""] * (width - len(c)), n, ",".join(c), n - 1, n) for n, c in head]

    def _choose_sheet(self, sheets: list[Any]) -> Any:
        if self.options.sheet is not None:
            asked = str(self.options.sheet).strip().casefold()
            named = [sheet for sheet in sheets if sheet.title.strip().casefold() == asked]
            if found := named or [sheet for n, sheet in enumerate(sheets, 1) if str(n) == asked]:
                return found[0]
            has = listing([sheet.title for sheet in sheets])
            raise ValueError(f"{self.source} has no sheet {self.options.sheet!r}. It has {has}.")
        heads = {s: self._head(self._rows(s)) for s in sheets if s.sheet_state == "visible"}
        keys = {s: [{*map(name_key, r.cells)} - {""} for r in heads[s]] for s in heads if heads[s]}
        if not keys:
            raise ValueError(f"{self.source} is empty.")
        first, *others = keys
        if rivals := [sheet.title for sheet in others if self._is_rival(keys[sheet], keys[first])]:
            raise ValueError(
                f"{self.source} has more than one sheet that could be the table: "
                f"{listing([first.title, *rivals])}. Choose one with --sheet."
            )
        if titles := listing([sheet.title for sheet in others]):
            self.advice = f"This is its sheet {first.title!r}; --sheet can choose {titles}."
        return first

    def _is_rival(self, head: list[set[str]], first: list[set[str]]) -> bool:
        """Say whether a later sheet might be meant as well as the ``first``, as February's is.

        It must have the wanted columns and most of the first sheet's others, which a sheet of notes
        does not. If no column is wanted by name, any table is a rival too where the first sheet has
        no header, or is smaller and so may itself be the notes.
        """
        if wanted := {name_key(name) for name in self._expected.names if not is_number(name)}:
            header = next((row for row in first if wanted <= row), set())
        else:
            header = next((row for row in first if 2 * len(row) > max(map(len, first))), set())
            is_smaller = sum(map(len, first)) < sum(map(len, head))
            if is_smaller or len(header) < 2 or any(map(is_number, header)):
                return sum(len(row) > 1 for row in head) > 1
        return any(wanted <= row and 2 * len(row & header) > len(header) for row in head)

    def _blocks(self, positions: list[int]) -> Iterator[Rows]:
        rows = self._data_rows(width := len(self._header.names))
        while block := list(islice(rows, _BLOCK_CELLS // width)):
            batch, faults, _ = self._evened(block)
            for position in positions:
                fault = f"column {self.names[position]!r}: a formula has no saved value. {_REMEDY}"
                for row in pc.indices_nonzero(pc.equal(batch[position], UNSAVED)).to_pylist():
                    faults[row] = fault
            yield Rows(batch, faults)

    def _data_rows(self, width: int) -> Iterator[list[str]]:
        """Yield the rows below the header. With one column, a blank row above a cell is a gap."""
        with open_bytes(self._location) as file:
            rows, above = self._rows(self._load(file)[self._title]), self._header.stop
            for number, cells in enumerate(self._layout.applied(rows), 1):
                if cells and number > above:
                    yield from repeat([""], number - above - 1 if width == 1 else 0)
                    yield cells + [""] * (width - len(cells))
                    above = number

    @contextmanager
    def _reporting_damage(self) -> Iterator[None]:
        try:
            yield
        except _DAMAGE as error:
            raise ValueError(f"{self.source} cannot be read as a workbook: {error}.") from error
