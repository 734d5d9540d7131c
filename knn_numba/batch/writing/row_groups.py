"""Cutting a stream of batches into groups of rows that depend on the rows alone.

A resumed job hands its rows over in other batches than one that ran through. Parquet's pages and
gzip's blocks follow what each write holds, so the writers take these groups instead, and a file has
the same bytes either way.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from knn_numba.batch.reading.chunk import CHUNK_BYTES
from knn_numba.batch.reading.table import is_bytes
from knn_numba.runtime import steering
from knn_numba.runtime.arrays import Array
from knn_numba.search.hits import offsets_of

_GROUP_ROWS = 1 << 17
# Until it closes, a Parquet writer holds about a kilobyte for each column of each row group. Wide
# output therefore gets larger groups, which keep that to a small share of what has been written.
_COLUMN_BYTES, _MOST_BYTES = 1 << 16, 1 << 28


class RowGroups:
    """Holds rows of ``schema`` until they fill a group."""

    def __init__(self, schema: pa.Schema) -> None:
        self._schema = schema
        self._limit = min(max(CHUNK_BYTES, _COLUMN_BYTES * len(schema)), _MOST_BYTES)
        self._most_rows = steering.size("row_group_rows", _GROUP_ROWS)
        self._varying = [
            i for i, kind in enumerate(schema.types) if not pa.types.is_primitive(kind)
        ]
        self._batches: list[pa.RecordBatch] = []
        self._n_rows = self._n_bytes = 0

    def add(self, batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
        """Take more rows, and yield the groups that they complete."""
        sizes = np.full(len(batch), 8 * batch.num_columns)
        for position in self._varying:
            sizes += _cell_bytes(batch.column(position))
        while len(batch):
            ends = self._n_bytes + np.cumsum(sizes[: self._most_rows - self._n_rows])
            count = min(len(ends), int(np.searchsorted(ends, self._limit)) + 1)
            self._batches.append(batch[:count])
            self._n_rows, self._n_bytes = self._n_rows + count, int(ends[count - 1])
            batch, sizes = batch[count:], sizes[count:]
            if self._n_rows == self._most_rows or self._n_bytes >= self._limit:
                yield self.rest()

    def rest(self) -> pa.RecordBatch:
        """Give up the rows that are held, as one batch."""
        columns = pa.Table.from_batches(self._batches, self._schema).columns
        self._batches, self._n_rows, self._n_bytes = [], 0, 0
        for position, pieces in enumerate(columns):  # One column at a time is held twice.
            columns[position] = pieces.combine_chunks()
        return pa.record_batch(columns, schema=self._schema)


def _cell_bytes(cells: pa.Array) -> Array:
    """Return roughly what each cell takes in memory."""
    if is_bytes(cells.type):
        return np.asarray(pc.binary_length(cells).fill_null(0), np.int64)
    if isinstance(cells, pa.StructArray):
        return sum(map(_cell_bytes, cells.flatten()), np.zeros(len(cells), np.int64))
    if hasattr(cells, "value_lengths") and not isinstance(cells, pa.MapArray):
        ends = offsets_of(np.asarray(cells.value_lengths().fill_null(0)))
        return np.diff(offsets_of(_cell_bytes(cells.flatten()))[ends])
    return np.full(len(cells), 8)
