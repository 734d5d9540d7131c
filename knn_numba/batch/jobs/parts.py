"""A job's finished work on disk.

Each section of the inputs is cut every so many rows, and the output of each cut is a *part*. A part
is the same whoever writes it, and its name sorts as its rows do. Once it is whole it gets a
*receipt*, which has its counts and its checksum. A later run trusts only the parts that match their
receipts, so a part is flushed to disk only if it will be a file of the output.

Parts that will form an output folder are Parquet. Others are Arrow, which is quicker to read back.
"""

import json
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet

from knn_numba.batch.encoding.preparation import Counts
from knn_numba.batch.parsing.saved import Saved
from knn_numba.batch.writing.formats import open_writer
from knn_numba.batch.writing.outputs import part_name
from knn_numba.estimator.atomic import atomic_write

PARTS, RECEIPTS = "parts", "receipts"

_MANY_COLUMNS = 64  # Wider output is mostly probabilities of zero, and is worth compressing.
_BLOCK_BYTES = 1 << 20


class PartId(NamedTuple):
    """A section, by the number of its first input, and the place of a part in it."""

    section: int
    number: int


@dataclass
class Receipt(Saved):
    """What went into a part. ``extent`` is its share of the inputs' `Table.extent`."""

    counts: Counts = field(default_factory=Counts)
    extent: float = 0.0
    checksum: int = 0


@dataclass(frozen=True)
class PartStore:
    """The parts, of ``size`` input rows each, in a job's ``folder``.

    No part is more open than ``mode``.
    """

    folder: Path
    schema: pa.Schema
    size: int
    is_parquet: bool
    mode: int

    def path(self, part: PartId) -> Path:
        name = Path(part_name(*part))
        return self.folder / PARTS / (name if self.is_parquet else name.with_suffix(".arrow"))

    def receipt(self, part: PartId) -> Receipt | None:
        """Return a part's receipt, if the part is finished."""
        return _read_receipt(_receipt_path(self.folder, part))

    @contextmanager
    def writing(self, part: PartId, receipt: Receipt) -> Iterator[Callable[[pa.RecordBatch], None]]:
        """Yield the function that takes a part's batches. The ``receipt`` is saved after them."""
        path = self.path(part)
        draft = atomic_write(path, mode=self.mode, work_folder=self.folder, sync=self.is_parquet)
        with draft as file, self._writer(file, path) as writer:
            yield writer.write
        receipt.checksum = _checksum(path)
        _receipt_path(self.folder, part).write_text(json.dumps(receipt.to_json()), "ascii")

    def _writer(self, file: IO[bytes], path: Path) -> Any:
        if self.is_parquet:
            return open_writer(file, path, self.schema)
        codec = "lz4" if len(self.schema) > _MANY_COLUMNS else None
        options = pa.ipc.IpcWriteOptions(use_threads=False, compression=codec)
        return pa.ipc.new_stream(file, self.schema, options=options)

    def batches(self, part: PartId) -> Iterator[pa.RecordBatch]:
        """Read a part back."""
        with self.path(part).open("rb") as file:
            if self.is_parquet:
                yield from pa.parquet.ParquetFile(file).iter_batches(use_threads=False)
            else:
                options = pa.ipc.IpcReadOptions(use_threads=False)
                yield from pa.ipc.open_stream(file, options=options)

    def take_over(self) -> dict[PartId, Receipt]:
        """Return the receipts of an earlier run's sound parts, and delete all else that it left."""
        sound = {}
        for part, receipt in receipts_in(self.folder):
            with suppress(FileNotFoundError):
                if _checksum(self.path(part)) == receipt.checksum:
                    sound[part] = receipt
        kept = {*map(self.path, sound), *(_receipt_path(self.folder, part) for part in sound)}
        for path in {*self.folder.glob("*/*"), *self.folder.glob(".*")} - kept:
            path.unlink()
        for part, receipt in sound.items():
            self._conform(part, receipt)
        return sound

    def _conform(self, part: PartId, receipt: Receipt) -> None:
        """Add or drop a part's last column, of errors, if ``--on-error`` has changed."""
        if next((batch.num_columns for batch in self.batches(part)), 0) == len(self.schema):
            return
        with self.writing(part, receipt) as write:
            for batch in self.batches(part):
                columns = [*batch.columns, pa.nulls(len(batch), pa.string())]
                write(pa.record_batch(columns[: len(self.schema)], schema=self.schema))


def receipts_in(folder: Path, known: Any = ()) -> Iterator[tuple[PartId, Receipt]]:
    """Yield the finished parts in a job's folder, apart from those that are ``known``."""
    for path in folder.glob(f"{RECEIPTS}/[0-9]*-[0-9]*.json"):
        part = PartId(*map(int, path.stem.split("-")))
        if part not in known and (receipt := _read_receipt(path)):
            yield part, receipt


def _receipt_path(folder: Path, part: PartId) -> Path:
    return folder / RECEIPTS / f"{part.section}-{part.number}.json"


def _read_receipt(path: Path) -> Receipt | None:
    """Return None for a receipt that is absent, or that a kill has left half written."""
    with suppress(AttributeError, FileNotFoundError, KeyError, TypeError, ValueError):
        return Receipt.from_json(json.loads(path.read_bytes()))
    return None


def _checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb", buffering=0) as file:
        while block := file.read(_BLOCK_BYTES):
            checksum = zlib.crc32(block, checksum)
    return checksum
