"""What delimited text and a workbook's sheet share: cells of text, laid out by a person."""

import re
from abc import abstractmethod
from collections.abc import Iterator
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc

from knn_numba.batch.reading.chunk import CHUNK_BYTES, Faults
from knn_numba.batch.reading.endings import ENDING_ROWS, footnotes, total_label
from knn_numba.batch.reading.header import Header
from knn_numba.batch.reading.table import FileTable, Rows, check_width, name_key
from knn_numba.batch.wording import counted


class GridTable(FileTable):
    """Rows of text that may have a title above their header, and totals or footnotes below."""

    @abstractmethod
    def _find_header(self, header: Header) -> None:
        """Show the first rows to `Header.find`."""

    @abstractmethod
    def _blocks(self, positions: list[int]) -> Iterator[Rows]:
        """Yield every column of the rows below the header, of which ``positions`` are wanted."""

    def _read_schema(self) -> pa.Schema:
        header = self._header = Header(self.source, self.options, self._expected)
        self._find_header(header)
        self.has_header, self.notes = header.is_written, self.notes + header.notes
        self.advice = f"{header.advice} {self.advice}".strip()
        check_width(len(header.names), self.source)
        return pa.schema([(name, pa.string()) for name in header.names])

    def _read(self, positions: list[int], max_rows: int, skip: int) -> Iterator[tuple[int, Rows]]:
        """Make each block wait for the next, since the last rows may not be data."""
        above, held = 0, None
        for rows in self._blocks(positions):
            rows.faults.update(self._repeated_headers(rows.batch))
            if held and len(rows.batch) < ENDING_ROWS and held.batch.nbytes < 2 * CHUNK_BYTES:
                later = {len(held.batch) + row: fault for row, fault in rows.faults.items()}
                joined = pa.concat_batches([held.batch, rows.batch])
                rows = Rows(joined, held.faults | later, rows.share_read)
            elif held:
                yield above, held._replace(batch=held.batch.select(positions))
                above += len(held.batch)
            held = rows
        if held:
            kept = held.batch[: len(held.batch) - self._count_ending(held.batch, above)]
            yield above, held._replace(batch=kept.select(positions))

    def _evened(self, rows: list[list[str]]) -> Rows:
        """Give rows the header's width. Each is a fault unless only spare separators differ."""
        width, faults = len(names := self._header.names), {}
        named = max((i + 1 for i, name in enumerate(names) if name), default=0)
        for number, cells in enumerate(rows):
            if len(cells) < named or "".join(cells[width:]).strip():
                found = f"found {len(cells)} in {self._describe(cells)}"
                faults[number] = f"expected {counted(named, 'cell')} but {found}"
        columns = zip(*(cells + [""] * (width - len(cells)) for cells in rows), strict=False)
        arrays = [pa.array(column, pa.string()) for column in islice(columns, width)]
        return Rows(pa.record_batch(arrays, list(map(str, range(width)))), faults)

    def _describe(self, cells: list[str]) -> str:
        """Quote a row of the wrong width."""
        return repr(",".join(cells)[:60])

    def _repeated_headers(self, batch: pa.RecordBatch) -> Faults:
        """Find the headers of files that were joined to the first, with columns in any order."""
        names = {place: name for place, name in enumerate(self._header.names) if name}
        keys = set(map(name_key, names.values()))
        if not (self.has_header and len(names) > 1 and re.search(r"[^\W\d]", "".join(keys))):
            return {}
        last = pc.utf8_trim_whitespace(batch[max(names)])
        suspects = pc.is_in(last, pa.array(list(names.values()), pa.string()))
        return {
            row: "the header is repeated here, as it is where two files were joined"
            for row in pc.indices_nonzero(suspects).to_pylist()
            if keys <= {name_key(cells[row].as_py().strip('\ufeff"# ')) for cells in batch.columns}
        }

    def _count_ending(self, batch: pa.RecordBatch, above: int) -> int:
        """Count the last rows that ``--totals`` drops, or ask about them if it is not given."""
        if (said := self.options.totals) == "keep":
            return 0
        notes = footnotes(batch)
        total = total_label(batch[: len(batch) - len(notes)], said == "drop")
        if (ending := total + notes) and not said:
            subject = f"the first of the last {len(ending)} rows" if ending[1:] else "the last row"
            raise ValueError(
                f"{self.source}, data row {above + len(batch) - len(ending) + 1}: {subject} says "
                f"{ending[0][:60]!r}, so it may be a {'totals row' if total else 'footnote'}. "
                "Say --totals drop or --totals keep."
            )
        note = f"Left out the last {counted(len(ending), 'row')} of {self.source}, by --totals."
        self.notes += [note] if ending and note not in self.notes else []
        return len(ending)
