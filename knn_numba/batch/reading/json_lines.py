"""JSON Lines. Values become the text that a CSV file would hold, so no line affects another."""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from knn_numba.batch.reading.chunk import Faults
from knn_numba.batch.reading.options import Expected, ReadOptions
from knn_numba.batch.reading.streams import Text, open_text
from knn_numba.batch.reading.table import MAX_COLUMNS, Rows, Table, name_key, too_many_columns

_BLOCK_CHARS = 1 << 20
_LEAST_LINES = 1_000  # These are always searched for keys, since an id may be absent at first.


class _Number(str):
    """A number, as it was written."""


_DECODER = json.JSONDecoder(parse_float=_Number, parse_int=_Number, parse_constant=_Number)


class JsonLinesTable(Table):
    """A file with an object on each line. The keys of inner objects become columns such as a.b."""

    def __init__(self, path: Path, options: ReadOptions, expected: Expected) -> None:
        self._path, self._expected = path.absolute(), expected
        super().__init__(str(path), replace(options, separator=","), path)

    def _read_schema(self) -> pa.Schema:
        """Gather every line's keys; for a model, stop once all that it needs have been seen."""
        names: dict[str, object] = {}
        wanted = set(map(name_key, self._expected.names))
        with open_text(self._path, self.source, self.options.encoding, self.size) as text:
            for number, (_, row) in enumerate(self._rows(text), 1):
                if row is None and number == 1:
                    raise ValueError(
                        f"{self.source} is not JSON Lines: its first line is not a whole object. "
                        "Save it with one object to a line."
                    )
                names.update(row or {})
                if len(names) > MAX_COLUMNS:
                    raise too_many_columns(self.source)
                enough = self._expected.from_model and number % _LEAST_LINES == 0
                if enough and wanted <= set(map(name_key, names)):
                    break
        if not names:
            raise ValueError(f"{self.source} is empty.")
        if number == 1:
            self.advice = "If its one line is a whole table, save it with one object for each row."
        self._keys = list(names)
        return pa.schema([(name, pa.string()) for name in names])

    def _read(self, positions: list[int], max_rows: int, skip: int) -> Iterator[tuple[int, Rows]]:
        keys, above = [self._keys[position] for position in positions], 0
        with open_text(self._path, self.source, self.options.encoding, self.size) as text:
            unread = self._rows(text)
            while True:
                rows, faults = _block(unread, max_rows)
                if not rows:
                    return
                cells = [pa.array([row.get(key) for row in rows], pa.string()) for key in keys]
                yield above, Rows(pa.record_batch(cells, keys), faults, text.share_read())
                above += len(rows)

    def _rows(self, text: Text) -> Iterator[tuple[str, dict[str, str | None] | None]]:
        """Yield each line that is not blank, and its cells unless it is no object."""
        for line in filter(str.strip, iter(text.line, "")):
            try:
                value = _DECODER.decode(line)
                row = dict(self._flattened(value, "")) if isinstance(value, dict) else None
            except (ValueError, RecursionError):
                row = None
            yield line, row

    def _flattened(self, record: dict[str, Any], prefix: str) -> Iterator[tuple[str, str | None]]:
        for key, value in record.items():
            if isinstance(value, dict):
                yield from self._flattened(value, f"{prefix}{key}.")
            elif isinstance(value, _Number):
                yield prefix + key, value.replace(".", self.options.decimal or ".")
            else:
                yield prefix + key, value if isinstance(value, str | None) else _as_json(value)


def _block(
    unread: Iterator[tuple[str, dict[str, str | None] | None]], max_rows: int
) -> tuple[list[dict[str, str | None]], Faults]:
    rows: list[dict[str, str | None]] = []
    faults, size = {}, 0
    for line, row in unread:
        if row is None:
            faults[len(rows)] = f"expected a JSON object but found {line.strip()[:60]!r}"
        rows.append(row or {})
        if (size := size + len(line)) >= _BLOCK_CHARS or len(rows) == max_rows:
            break
    return rows, faults


def _as_json(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_as_json, value))}]"
    return value if isinstance(value, _Number) else json.dumps(value, ensure_ascii=False)
