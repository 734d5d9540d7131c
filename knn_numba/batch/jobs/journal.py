"""The chunks that a job on one machine has scored, in a file from which it can resume.

Each chunk is a record with its length and checksum. A resumed job cuts the file off at the first
record that is torn or damaged, so nothing needs flushing to disk on the way.
"""

import json
import os
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

import pyarrow as pa

from knn_numba.batch.encoding.preparation import Counts

_LONG_ROW_BYTES = 512  # Longer rows are mostly text or zero probabilities, and worth compressing.
_FRAME = struct.Struct("<QIQQ")


class _Frame(NamedTuple):
    """What precedes a record. Its counts let a journal be added up without reading the records."""

    length: int
    checksum: int
    rows: int
    skipped: int


class Entry(NamedTuple):
    """A scored run of rows, which ends with row ``stop`` of the input numbered ``input``."""

    batch: pa.RecordBatch
    input: int
    stop: int
    counts: Counts


class Journal:
    """The entries in an open file."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def entries(self) -> Iterator[Entry]:
        """Yield the chunks that an earlier run finished. Read them all before adding any."""
        end = self._file.seek(0)
        while frame := _read_frame(self._file):
            if zlib.crc32(record := self._file.read(frame.length)) != frame.checksum:
                break
            batch, extra = pa.ipc.open_stream(record).read_next_batch_with_custom_metadata()
            number, stop, counts = json.loads(extra[b"counts"])
            yield Entry(batch, number, stop, Counts.from_json(counts))
            end = self._file.tell()
        self._file.truncate(self._file.seek(end))

    def add(self, entry: Entry) -> None:
        batch, number, stop, counts = entry
        codec = "lz4" if batch.nbytes > _LONG_ROW_BYTES * len(batch) else None
        sink = pa.BufferOutputStream()
        options = pa.ipc.IpcWriteOptions(use_threads=False, compression=codec)
        with pa.ipc.new_stream(sink, batch.schema, options=options) as stream:
            stream.write_batch(batch, {"counts": json.dumps([number, stop, vars(counts)])})
        record = sink.getvalue()
        self._file.write(_FRAME.pack(len(record), zlib.crc32(record), counts.rows, counts.skipped))
        self._file.write(record)
        self._file.flush()


@contextmanager
def open_journal(path: Path) -> Iterator[Journal]:
    """Yield the journal at ``path``. A new one is for its owner's eyes only."""
    path.touch(0o600)
    file = path.open("r+b")
    try:
        yield Journal(file)
    finally:
        with suppress(OSError):  # On a full disk, closing tries the failed write again.
            file.close()


def counts_in(path: Path) -> Iterator[Counts]:
    """Yield the rows and the skipped rows of each whole record in the journal at ``path``."""
    with path.open("rb") as file:
        while frame := _read_frame(file):
            yield Counts(rows=frame.rows, skipped=frame.skipped)
            file.seek(frame.length, os.SEEK_CUR)


def _read_frame(file: IO[bytes]) -> _Frame | None:
    """Read the next frame, if the file holds all of its record."""
    if len(packed := file.read(_FRAME.size)) < _FRAME.size:
        return None
    frame = _Frame(*_FRAME.unpack(packed))
    return frame if 0 < frame.length <= os.fstat(file.fileno()).st_size - file.tell() else None


def conformed(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """Add or drop the last column, of errors, if ``--on-error`` has changed between runs."""
    columns = [*batch.columns, pa.nulls(len(batch), pa.string())][: len(schema)]
    return pa.record_batch(columns, schema=schema)
