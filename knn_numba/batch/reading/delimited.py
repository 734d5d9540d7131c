"""CSV and its relatives. Every cell is read as text, so none can change what the others mean."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from functools import lru_cache, reduce
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from knn_numba.batch.errors import InputChanged
from knn_numba.batch.reading.chunk import Faults
from knn_numba.batch.reading.header import SEPARATORS, HeaderFinder, delimiter, single_spaced
from knn_numba.batch.reading.options import WHITESPACE, Expected, ReadOptions
from knn_numba.batch.reading.streams import MAX_LINE_CHARS, Text, open_text
from knn_numba.batch.reading.table import MAX_COLUMNS, Rows, Table, name_key, too_many_columns
from knn_numba.batch.wording import counted

HEAD_LINES = 50  # How far down a title may push the header.

_BLOCK_CHARS = 4 << 20
_SMALL_BLOCK_CHARS = 4 << 10  # Python splits this much in less time than Arrow takes to start.
_HEAD_CHARS = 1 << 20
_TOTAL = re.compile(r"(grand |sub)?totals?\b.{0,12}|sum:?", re.IGNORECASE)

# Text that would be misread as delimited, by a pattern for its first lines, and what to do with it.
_OTHER_TEXT = {
    re.compile(r"(?i)(\s*%.*\n)*+\s*@relation\s"): (
        "an ARFF file. Export it as CSV, from Weka or by way of scipy.io.arff.loadarff"
    ),
    re.compile(r"(\s*#.*\n)*+\s*[-+.,\de]+( +(qid|\d+):[-+.\deE]+)+ *(#.*)?(\r|\n|$)"): (
        "in the libsvm format. Load it with sklearn.datasets.load_svmlight_file, "
        "and export it as CSV or Parquet"
    ),
    re.compile(r'\s*(\[\s*)?\{\s*"[^"]*"\s*:'): (
        "JSON. Save it with one object to a line, in a file whose name ends in .jsonl"
    ),
    re.compile(r"[^\n]*\x00"): (
        "binary data of a kind that cannot be read. Export it as CSV or Parquet, "
        "or say --encoding utf-16 if it is such text"
    ),
}


class DelimitedTable(Table):
    """A text file or a named pipe, or standard input if ``path`` is None."""

    def __init__(self, path: Path | None, options: ReadOptions, expected: Expected) -> None:
        self._named, self._expected = path, expected
        super().__init__(str(path or "standard input"), options, path)

    def _open(self) -> AbstractContextManager[Text]:
        return open_text(self.path or self._named, self.source, self.options.encoding, self.size)

    def _read_schema(self) -> pa.Schema:
        with ExitStack() as stack:
            text = stack.enter_context(self._open())
            head = self._head(text)
            if self.path is None:  # A pipe cannot be opened again.
                self._pipe = stack.pop_all(), text, head
        if not (start := "".join(head)).strip():
            raise ValueError(f"{self.source} is empty.")
        for pattern, remedy in _OTHER_TEXT.items():
            if pattern.match(start):
                raise ValueError(f"{self.source} is {remedy}.")
        header = self._header = HeaderFinder(head, self.source, self.options, self._expected).find()
        self._above, self._delimiter = head[: header.n_lines], delimiter(header.separator)
        # A file so small that its head is all of it need not be opened again.
        is_whole = not head[-1] and len(start) < _SMALL_BLOCK_CHARS
        self._all_rows = "".join(head[header.n_lines :]) if is_whole and self.path else None
        self.options = _with_separator(self.options, header.separator)
        self.has_header, self.advice = header.is_written, f"{header.advice} {self.advice}".strip()
        self.notes += header.notes
        return pa.schema([(name, pa.string()) for name in header.names[: MAX_COLUMNS + 1]])

    def _head(self, text: Text) -> list[str]:
        head, size = [text.line()], 0
        if max(map(head[0].count, SEPARATORS)) > 4 * MAX_COLUMNS:
            raise too_many_columns(self.source)
        while head[-1] and len(head) < HEAD_LINES and (size := size + len(head[-1])) < _HEAD_CHARS:
            head.append(text.line())
        return head

    def _read(self, positions: list[int], max_rows: int, skip: int) -> Iterator[tuple[int, Rows]]:
        with ExitStack() as stack:
            if self._all_rows is not None:
                text = Text(io.StringIO(self._all_rows, newline=""), self.source, lambda: 1.0)
                head = self._above
            elif self.path is None:
                opened, text, head = self._pipe
                stack.enter_context(opened)
            else:
                text = stack.enter_context(self._open())
                head = [text.line() for _ in self._above]
                if head != self._above:  # A copy can have the size and the time of the old file.
                    raise InputChanged.of(self.source)
            above, held = 0, None
            # Each block waits for the next, since the file's last row may be a total.
            for rows in chain(self._blocks(text, "".join(head[len(self._above) :])), [None]):
                if held is not None:
                    batch = held.batch if rows else self._without_total(held.batch, above)
                    yield above, held._replace(batch=batch.select(positions))
                    above += len(batch)
                held = rows

    def _blocks(self, text: Text, block: str) -> Iterator[Rows]:
        above = 0
        while block := block + text.lines.read(_BLOCK_CHARS) + text.line():
            while (parsed := self._parse(block)) is None:
                block += self._rest_of_quote(text, len(block), above)
            batch, faults = parsed
            self._check_quotes(block, len(batch), above)
            if len(batch):
                yield Rows(batch, self._repeated_headers(block, batch) | faults, text.share_read())
            above, block = above + len(batch), ""

    def _repeated_headers(self, block: str, batch: pa.RecordBatch) -> Faults:
        """Find the headers of files that were joined to the first, with columns in any order."""
        names = [name.strip() for name in self._header.names if name.strip()]
        words = [name for name in names if re.search(r"[^\W\d]", name)]
        if not (self.has_header and len(names) > 1 and words and words[-1] in block):
            return {}
        last = max(place for place, name in enumerate(self._header.names) if name.strip())
        suspects = pc.is_in(pc.utf8_trim_whitespace(batch.column(last)), pa.array(names))
        keys = set(map(name_key, names))
        return {
            row: "the header is repeated here, as it is where two files were joined"
            for row in pc.indices_nonzero(suspects).to_pylist()
            if keys <= {name_key(cells[row].as_py().strip('\ufeff"# ')) for cells in batch.columns}
        }

    def _rest_of_quote(self, text: Text, size: int, above: int) -> str:
        """Read on to a line that could close the quoted cell in which a block ended."""
        rest = []
        while size < _BLOCK_CHARS + MAX_LINE_CHARS and (line := text.line()):
            rest.append(line)
            size += len(line)
            if '"' in line.replace('""', ""):
                return "".join(rest)
        raise self._unclosed(above)

    def _check_quotes(self, block: str, n_rows: int, above: int) -> None:
        """Arrow lets any later quotation mark close a stray one, which merges the rows between."""
        if '"' not in block or max(map(block.count, "\r\n")) <= n_rows:
            return
        between = " \t" if self.options.separator == WHITESPACE else self._delimiter
        inside = rf"[^{re.escape(between)}\r\n]"
        padding = "" if " " in between else " *+"
        for cell in re.finditer(rf'"(?<!{inside}")((?:[^"]++|"")*+)"{padding}({inside}?)', block):
            if cell[2] and len(lines := cell[1].splitlines()) > 1:
                raise self._unclosed(above, f", before {lines[0][:60]!r}")

    def _unclosed(self, above: int, place: str = "") -> ValueError:
        return ValueError(
            f'{self.source} has a quotation mark (") that opens a cell and is never closed, '
            f"in data row {above + 1} or below{place}."
        )

    def _parse(self, block: str) -> tuple[pa.RecordBatch, Faults] | None:
        """Split whole lines into cells, or return None if they end inside quotation marks."""
        names, separator = [str(i) for i in range(len(self._header.names))], self._delimiter
        if self.options.separator == WHITESPACE:
            block = single_spaced(block) or "\n"
        if len(block) < _SMALL_BLOCK_CHARS and (columns := self._split_tidy_rows(block)):
            cells, n_rows = pa.array(list(chain(*columns)), pa.string()), len(columns[0])
            arrays = [cells.slice(start, n_rows) for start in range(0, len(cells), n_rows)]
            return pa.RecordBatch.from_arrays(arrays, names), {}
        # This extra line has one cell too many. Arrow therefore reports it as a ragged row,
        # unless a quotation that is still open swallows it.
        end_mark = "\0" + separator * len(names)
        data = (block + ("" if block[-1] in "\r\n" else "\n") + end_mark).encode()
        ragged: dict[int, str] = {}

        def set_aside(row: pa.csv.InvalidRow) -> str:
            ragged[row.number - 1] = row.text
            return "skip"

        table = pa.csv.read_csv(
            pa.py_buffer(data),
            # Arrow numbers the rows only when it parses on one thread.
            pa.csv.ReadOptions(column_names=names, block_size=len(data) + 1, use_threads=False),
            pa.csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            pa.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
        if not ragged or ragged.popitem()[1] != end_mark:
            return None
        faults: Faults = {}
        if ragged:
            table, faults = self._with_ragged_rows(table, ragged)
        batch = pa.record_batch([column.combine_chunks() for column in table.columns], names)
        # With one column a blank line is an empty cell: to drop it would shift the later rows.
        return (batch, faults) if len(names) == 1 else _without_blank_rows(batch, faults)

    def _split_tidy_rows(self, block: str) -> list[tuple[str, ...]]:
        """Return the columns, or none if a row is blank, ragged or oddly quoted."""
        lines, width = io.StringIO(block, newline=""), len(self._header.names)
        try:
            rows = list(csv.reader(lines, delimiter=self._delimiter, strict=True))
        except csv.Error:
            return []
        is_tidy = all(len(cells) == width and "".join(cells).strip() for cells in rows)
        return list(zip(*rows, strict=True)) if is_tidy else []

    def _with_ragged_rows(self, table: pa.Table, ragged: dict[int, str]) -> tuple[pa.Table, Faults]:
        """Put back rows of the wrong width, as faults unless only spare separators differ."""
        width = len(names := self._header.names)
        named = max((i + 1 for i, name in enumerate(names) if name.strip()), default=0)
        rows, faults = [], {}
        for position, text in ragged.items():
            try:
                cells = next(csv.reader([text], delimiter=self._delimiter), [])
            except csv.Error:  # A cell is longer than the csv module allows.
                cells = text.split(self._delimiter)
            if text.strip() and (len(cells) < named or "".join(cells[width:]).strip()):
                found = f"expected {counted(named, 'cell')} but found {len(cells)}"
                faults[position] = f"{found} in {text[:60]!r}{self._ragged_advice(text, cells)}"
            rows.append((cells + [""] * width)[:width])
        is_ragged = np.zeros(len(table) + len(ragged), bool)
        is_ragged[list(ragged)] = True
        repaired = pa.table(list(map(list, zip(*rows, strict=True))), schema=table.schema)
        order = np.argsort(np.argsort(is_ragged, kind="stable"))
        return pa.concat_tables([table, repaired]).take(order), faults

    def _ragged_advice(self, text: str, cells: list[str]) -> str:
        if self.options.separator == " " and single_spaced(text) != text:
            return f" (for aligned columns, say --separator {WHITESPACE})"
        if self.has_header and len(cells) == len(self._header.names) + 1 and cells[0] in ("0", "1"):
            return " (if the first cells are row names, as R writes them, give them a header too)"
        return ""

    def _without_total(self, batch: pa.RecordBatch, above: int) -> pa.RecordBatch:
        """Deal with a last row that has a label such as "Total" where no other row has."""
        for cells in batch.columns:
            label = cells[-1].as_py()
            if not _TOTAL.fullmatch(label.strip()) or self.options.totals == "keep":
                continue
            if self.options.totals == "drop":
                return batch[:-1]
            if pc.index(cells, label).as_py() == len(cells) - 1:
                raise ValueError(
                    f"{self.source}, data row {above + len(batch)}: the last row says {label!r}, "
                    "so it may be a totals row. Say --totals drop or --totals keep."
                )
        return batch


@lru_cache(16)
def _with_separator(options: ReadOptions, separator: str) -> ReadOptions:
    return replace(options, separator=separator)


def _without_blank_rows(batch: pa.RecordBatch, faults: Faults) -> tuple[pa.RecordBatch, Faults]:
    def narrow(blank: pa.Array, cells: pa.Array) -> pa.Array:
        if not len(blank):
            return blank
        return blank.filter(pc.equal(pc.utf8_trim_whitespace(cells.take(blank)), ""))

    blank = np.asarray(reduce(narrow, batch.columns, pa.array(np.arange(len(batch)))))
    blank = np.setdiff1d(blank, list(faults))
    if not len(blank):
        return batch, faults
    moved = {i - int(np.searchsorted(blank, i)): fault for i, fault in faults.items()}
    return batch.take(np.delete(np.arange(len(batch)), blank)), moved
