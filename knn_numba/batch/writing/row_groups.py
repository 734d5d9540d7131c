"""Gathering batches into large Parquet row groups, in little memory however wide they are.

Until it closes, a Parquet writer holds about a kilobyte for each column of each row group. With
thousands of columns, only large row groups keep that from growing with the rows. But Arrow takes a
row group whole, so the floats of a wide one wait in a temporary file, and are written from a
memory map whose pages are dropped as soon as they have been used.
"""

import io
import mmap
import tempfile
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from knn_numba.batch.reading.chunk import CHUNK_BYTES

_GROUP_ROWS = 1 << 17
_SAMPLE_ROWS = 1 << 12
_WIDE = 64  # With more columns of floats than this, they wait on disk.
_WAITING_BYTES = 1 << 31  # The most that the temporary file may hold.
_NULL_BITS = np.uint64(0x7FF8_0000_6E75_6C6C)  # A NaN that no arithmetic gives stands for null.


class RowGroupWriter:
    """Writes Parquet to ``file``. A temporary file, if one is needed, is made in ``folder``."""

    def __init__(self, file: IO[bytes], schema: pa.Schema, folder: Any) -> None:
        floats = [i for i, kind in enumerate(schema.types) if kind == pa.float64()]
        self._schema, self._floats = schema, floats if len(floats) > _WIDE else []
        self._others = sorted(set(range(len(schema))) - set(self._floats))
        self._capacity = min(_GROUP_ROWS, _WAITING_BYTES // (8 * len(self._floats) or 1))
        self._batches: list[pa.RecordBatch] = []
        self._n_rows = self._n_bytes = 0
        self._waiting = tempfile.TemporaryFile(dir=folder) if self._floats else io.BytesIO()  # noqa: SIM115
        self._sink = _Sink(file)
        self._arrow: Any = None
        self._metadata: dict[bytes, str] = {}

    def _start(self, first: pa.RecordBatch) -> None:
        """Use dictionaries where the first rows repeat. For ids they cost much and save nothing."""
        sample = first.slice(0, _SAMPLE_ROWS)
        repetitive = [
            field.name
            for field, cells in zip(self._schema, sample.columns, strict=True)
            if not pa.types.is_floating(field.type) and not _are_all_different(cells)
        ]
        self._arrow = pa.parquet.ParquetWriter(self._sink, self._schema, use_dictionary=repetitive)

    def write_batch(self, batch: pa.RecordBatch) -> None:
        if self._arrow is None:
            self._start(batch)
        if self._n_rows + len(batch) > self._capacity or self._n_bytes > CHUNK_BYTES:
            self._flush()
        if len(batch) > self._capacity:
            self._arrow.write_batch(batch)
            return
        for place, position in enumerate(self._floats):
            cells = batch.column(position)
            values = cells.fill_null(_NULL_BITS.view(np.float64)) if cells.null_count else cells
            self._waiting.seek(8 * (place * self._capacity + self._n_rows))
            self._waiting.write(np.asarray(values).data)
        self._batches.append(batch.select(self._others))
        self._n_rows += len(batch)
        self._n_bytes += self._batches[-1].nbytes

    def _flush(self) -> None:
        batches, n_rows = self._batches, self._n_rows
        self._batches, self._n_rows, self._n_bytes = [], 0, 0
        if not n_rows:
            return
        columns = dict(zip(self._others, pa.Table.from_batches(batches).columns, strict=True))
        if self._floats:
            self._waiting.flush()
            self._sink.mapped = mmap.mmap(self._waiting.fileno(), 0, access=mmap.ACCESS_READ)
        for place, position in enumerate(self._floats):
            values = np.frombuffer(self._sink.mapped, "f8", n_rows, 8 * place * self._capacity)
            nulls = values.view(np.uint64) == _NULL_BITS
            columns[position] = pa.array(values, mask=nulls if nulls.any() else None)
            self._sink.drop_pages()
        ordered = [columns[position] for position in range(len(self._schema))]
        self._arrow.write_table(pa.Table.from_arrays(ordered, schema=self._schema))
        self._sink.mapped = None

    def add_key_value_metadata(self, metadata: dict[bytes, str]) -> None:
        self._metadata |= metadata

    def close(self) -> None:
        if self._arrow is None:
            self._start(pa.RecordBatch.from_pylist([], self._schema))
        with self._waiting, self._arrow:
            self._flush()
            if self._metadata:
                self._arrow.add_key_value_metadata(self._metadata)


def _are_all_different(cells: pa.Array) -> bool:
    is_plain = pa.types.is_integer(cells.type) or cells.type == pa.string()
    return bool(is_plain and len(cells.unique()) == _SAMPLE_ROWS)


class _Sink(io.RawIOBase):
    """Passes bytes on to a file. Arrow writes as it finishes each page of a column."""

    mapped: Any = None

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self.drop_pages()
        return self._file.write(data)

    def drop_pages(self) -> None:
        if self.mapped and hasattr(mmap, "MADV_DONTNEED"):  # Windows trims mapped pages itself.
            self.mapped.madvise(mmap.MADV_DONTNEED)
