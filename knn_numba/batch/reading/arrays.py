"""Tables that are arrays already: ``.npy`` files, and frames in memory."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from knn_numba.batch.reading.chunk import CHUNK_BYTES
from knn_numba.batch.reading.options import ReadOptions
from knn_numba.batch.reading.table import FileTable, Rows, Table, check_width
from knn_numba.runtime.arrays import Array


class ArrayTable(FileTable):
    """A ``.npy`` file. Its columns are called 0, 1, 2 and so on, unless they are named fields."""

    def _columns(self, rows: slice) -> dict[str, Array]:
        """Map the file afresh, so that the pages already read do not stay in memory."""
        try:
            array = np.lib.format.open_memmap(str(self._location), "r")
        except ValueError as error:
            raise ValueError(f"{self.source} cannot be read: {error}") from error
        if array.offset + array.nbytes != self.size:
            raise ValueError(f"{self.source} goes on after its array. Save one array to a file.")
        if array.ndim not in ((1,) if array.dtype.names else (1, 2)):
            raise ValueError(f"{self.source} has shape {array.shape}, not rows and columns.")
        self.n_rows, part = len(array), np.asarray(array[rows])
        if array.dtype.names:
            return {name: part[name] for name in array.dtype.names}
        check_width(len(columns := np.atleast_2d(part.T)), self.source)
        return {str(place): column for place, column in enumerate(columns)}

    def _read_schema(self) -> pa.Schema:
        columns = self._columns(slice(0))
        return pa.schema({name: _as_arrow(values).type for name, values in columns.items()})

    def _read(self, positions: list[int], max_rows: int, skip: int) -> Iterator[tuple[int, Rows]]:
        for above in range(skip, self.n_rows or 0, max_rows):
            columns = list(self._columns(slice(above, above + max_rows)).items())
            batch = pa.record_batch({columns[i][0]: _as_arrow(columns[i][1]) for i in positions})
            yield above, Rows(batch, {})


def _as_arrow(values: Array) -> pa.Array:
    return pa.array(values.astype(values.dtype.newbyteorder("=")))


class FrameTable(Table):
    """A pandas, Polars or Arrow table."""

    def __init__(self, frame: Any, options: ReadOptions) -> None:
        self._frame = frame
        super().__init__("the frame", options)

    def _read_schema(self) -> pa.Schema:
        table = _from_pandas(self._frame) if _is_pandas(self._frame) else pa.table(self._frame)
        self._frame = pa.Table.from_arrays(list(map(_without_views, table)), table.column_names)
        self.n_rows = len(table)
        return self._frame.schema

    def _read(self, positions: list[int], max_rows: int, skip: int) -> Iterator[tuple[int, Rows]]:
        table, above = self._frame.select(positions), 0
        fitting = max(1, CHUNK_BYTES * len(table) // (table.nbytes + 1))
        for batch in table.to_batches(min(max_rows, fitting)):
            if len(batch):
                yield above, Rows(batch, {})
            above += len(batch)


def is_frame(value: Any) -> bool:
    """Tell a table in memory from a path or a list of paths, without importing its library."""
    return _is_pandas(value) or (hasattr(value, "__arrow_c_stream__") and hasattr(value, "schema"))


def _is_pandas(value: Any) -> bool:
    return hasattr(value, "iloc") and hasattr(value, "columns")


def _from_pandas(frame: Any) -> pa.Table:
    """Convert each column, and each level of the index that has a name."""
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    columns = [*frame.items(), *((name, frame.index.get_level_values(name)) for name in levels)]
    arrays = [_from_series(values) for _, values in columns]
    return pa.Table.from_arrays(arrays, [str(name) for name, _ in columns])


def _from_series(values: Any) -> pa.Array:
    """Periods, intervals and objects of mixed types become the text that a CSV file would hold."""
    with suppress(pa.ArrowException, OverflowError, TypeError):
        cells = pa.array(values, from_pandas=True)
        kind = cells.type.value_type if pa.types.is_dictionary(cells.type) else cells.type
        if not getattr(kind, "extension_name", "").startswith("pandas."):
            return cells
    return pa.array(list(map(str, values)), pa.string(), np.asarray(values.isna()))


def _without_views(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Polars codes its categories with string views, which Arrow cannot decode."""
    if pa.types.is_dictionary(column.type) and column.type.value_type == pa.string_view():
        return column.cast(pa.dictionary(column.type.index_type, pa.string()))
    return column
