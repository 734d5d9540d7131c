"""CSV and its relatives. Every cell is read as text, so none can change what the others mean.

Arrow parses the text, a block of whole lines at a time. Its own streaming reader would read 32
blocks ahead on other threads, and would take a quotation that is never closed for one long cell.
"""

import csv
import re
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.csv

from knn_numba.batch.errors import InputChanged
from knn_numba.batch.reading.grid import GridTable
from knn_numba.batch.reading.head import SEPARATORS, Head, delimiter, single_spaced
from knn_numba.batch.reading.header import Header
from knn_numba.batch.reading.likeness import n_filled
from knn_numba.batch.reading.options import WHITESPACE
from knn_numba.batch.reading.streams import MAX_LINE_CHARS, Text
from knn_numba.batch.reading.table import Rows, check_width
from knn_numba.runtime import steering

_BLOCK_CHARS = 4 << 20
_JSON = re.compile(r'\s*+(\[\s*)?\{\s*"[^"]*"\s*:')


class DelimitedTable(GridTable):
    """A text file or a named pipe, or standard input."""

    def _find_header(self, header: Header) -> None:
        with ExitStack() as stack:
            text, head = self._start(stack)
            # A pipe cannot be opened again, so it stays open until its rows are read.
            self._pipe = None if self.path else (stack.pop_all(), text, head)
        for line in head.lines[:1]:  # Some of a line's separators may be inside quotation marks.
            check_width(max(map(line.text.count, SEPARATORS)) // 4, self.source)
        if _JSON.match(head.text):
            raise ValueError(f"{self.source} is JSON. Save it as .jsonl, one object to a line.")
        usual = dict.fromkeys([*SEPARATORS, self._expected.separator or ","])
        separators = [self.options.separator] if self.options.separator else list(usual)
        separator, rows = head.split(separators, header.sought)
        self.options = replace(self.options, separator=separator)
        self._delimiter = delimiter(separator)
        header.find(rows, head.spacing_advice(separator, rows))
        self._above = head.text[: header.stop]
        self._line_end = max("\n\r", key=head.text.count)

    def _start(self, stack: ExitStack) -> tuple[Text, Head]:
        return (text := stack.enter_context(self._open_text())), Head.read(text)

    def _texts(self) -> Iterator[tuple[str, float | None]]:
        """Yield blocks of the lines below the header, and the share of the file now read."""
        with self._pipe[0] if self._pipe else ExitStack() as stack:
            text, head = self._pipe[1:] if self._pipe else self._start(stack)
            if not head.text.startswith(self._above):  # A copy can have the old size and time.
                raise InputChanged(self.source)
            # In a file of one column and no header, the blank lines at the top are cells.
            start = ("" if self._above else "\n" * head.n_above) + head.text[len(self._above) :]
            while block := start + text.read(steering.size("csv_block_chars", _BLOCK_CHARS)):
                yield block, text.share_read()
                start = ""

    def _blocks(self, positions: list[int]) -> Iterator[Rows]:
        above, unfinished = 0, ""
        for block, share_read in self._texts():
            batch, ragged, unfinished = self._parse(block := self._tidied(unfinished + block))
            self._check_quotes(block, n_rows := len(batch) + len(ragged), above)
            if n_rows:
                yield self._with_ragged_rows(batch, ragged)._replace(share_read=share_read)
            above += n_rows
            if len(unfinished) > MAX_LINE_CHARS:
                break
        if unfinished:
            raise self._unclosed(f"data row {above + 1}")

    def _tidied(self, block: str) -> str:
        """End the last line, and drop blank ones before each becomes a row of empty cells.

        With one column a blank line is an empty cell, and to drop it would shift the later rows.
        """
        fill, end = re.escape(f"{self._delimiter} \t\f\xa0\u3000"), self._line_end
        block += "" if block[-1] in "\r\n" else end
        if len(self._header.names) > 1 and re.search(rf'{end}[{fill}"]*+[\r\n]', end + block):
            blank = rf'(?:[{fill}\r\n]*[\r\n]|(?:[{fill}]|" *"(?!"))++[\r\n])++'
            block = re.sub(rf"(?<![^\r\n]){blank}|({self._patterns()[0]})", r"\1", block)
        return single_spaced(block) if self.options.separator == WHITESPACE else block

    def _parse(self, block: str) -> tuple[pa.RecordBatch, dict[int, str], str]:
        """Return the rows of the header's width, the others by position, and any unfinished row.

        A row is unfinished if the block ends inside one of its quoted cells.
        """
        names = list(map(str, range(len(self._header.names))))
        # This mark closes any open quotation and adds too many cells, so that Arrow reports it
        # as the last ragged row, together with all of an unfinished row's text.
        end_mark = '\0"' + self._delimiter * len(names)
        data = pa.py_buffer((block + end_mark).encode())
        ragged: dict[int, str] = {}

        def set_aside(row: pa.csv.InvalidRow) -> str:
            ragged[row.number - 1] = row.text
            return "skip"

        table = pa.csv.read_csv(
            data,
            # Arrow numbers the rows only when it parses on one thread.
            pa.csv.ReadOptions(column_names=names, block_size=len(data) + 1, use_threads=False),
            pa.csv.ParseOptions(
                delimiter=self._delimiter,
                newlines_in_values=True,
                ignore_empty_lines=len(names) > 1,
                invalid_row_handler=set_aside,
            ),
            pa.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
        unfinished = ragged.popitem()[1].removesuffix(end_mark)
        return pa.record_batch([c.combine_chunks() for c in table], names), ragged, unfinished

    def _patterns(self) -> tuple[str, str]:
        """Return patterns for a quoted cell, and for a character that does not end a cell."""
        between = " \t" if self.options.separator == WHITESPACE else self._delimiter
        inside = rf"[^{re.escape(between)}\r\n]"
        return rf'"(?<!{inside}")(?:[^"]++|"")*+"?', inside

    def _check_quotes(self, block: str, n_rows: int, above: int) -> None:
        """Refuse a stray quotation mark that a later one closes, which merges the rows between."""
        if '"' in block and max(map(block.count, "\r\n")) > n_rows:
            (quoted, inside), padding = self._patterns(), "" if self._delimiter == " " else " *+"
            for cell in re.finditer(rf"({quoted}){padding}({inside}?)", block):
                if cell[2] and len(lines := cell[1][1:].splitlines()) > 1:
                    raise self._unclosed(f"data row {above + 1} or below, before {lines[0][:60]!r}")

    def _unclosed(self, place: str) -> ValueError:
        problem = 'a quotation mark (") that opens a cell and is never closed'
        return ValueError(f"{self.source} has {problem}, in {place}.")

    def _with_ragged_rows(self, batch: pa.RecordBatch, ragged: dict[int, str]) -> Rows:
        """Put back the rows of another width, which Arrow can only skip."""
        if not ragged:
            return Rows(batch, {})
        repaired, faults, _ = self._evened(list(map(self._split, ragged.values())))
        is_ragged = np.isin(np.arange(len(batch) + len(ragged)), places := list(ragged))
        order = np.argsort(np.argsort(is_ragged, kind="stable"))
        whole = pa.concat_batches([batch, repaired]).take(order)
        return Rows(whole, {places[number]: fault for number, fault in faults.items()})

    def _split(self, row: str) -> list[str]:
        try:
            return next(csv.reader([row], delimiter=self._delimiter))
        except csv.Error:  # A cell is longer than the csv module allows.
            return row.split(self._delimiter)

    def _describe(self, cells: list[str]) -> str:
        text, names = repr(self._delimiter.join(cells)[:60]), self._header.names
        if self._delimiter in " \t" and "" in cells and n_filled(cells) == n_filled(names):
            return f"{text} (for aligned columns, say --separator {WHITESPACE})"
        if self.has_header and len(cells) == len(names) + 1 and cells[0] in ("0", "1"):
            return f"{text} (if the first cells are row names, as R writes them, name them too)"
        return text
