"""Tables out: CSV, TSV or Parquet, written batch by batch to an open file."""

import gzip
import io
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from knn_numba.batch.reading.chunk import as_strings
from knn_numba.batch.reading.formats import PARQUET_SUFFIXES, STREAM, has_suffix, has_table_suffix
from knn_numba.batch.writing.row_groups import RowGroupWriter
from knn_numba.estimator.atomic import FilePath, check_replaceable
from knn_numba.estimator.replacing import check_model_may_replace, is_model_file

TEXT_SUFFIXES = (".csv", ".tsv", ".csv.gz", ".tsv.gz")

_FORMULA = r"^(\s*[=+\-@]|[\t\r])"
_HARMLESS = r"^\s*[+-]?[0-9.,]*([0-9][eE][+-]?[0-9]+)?\s*$"  # A signed number, or a lone sign.
_CONTROL = r"[\x00-\x08\x0b-\x1f\x7f-\x9f]"
_TEXTUAL = (pa.string(), pa.binary(), pa.large_binary(), pa.uuid())


class Writer:
    """Takes batches of one schema. ``escaped`` counts the cells that it has kept from running."""

    escaped = 0

    def __init__(self, file: IO[bytes], schema: pa.Schema, folder: Path) -> None:
        self._arrow = RowGroupWriter(file, schema, folder)

    def write(self, batch: pa.RecordBatch) -> None:
        self._arrow.write_batch(batch)

    def add_metadata(self, key: bytes, value: str) -> None:
        self._arrow.add_key_value_metadata({key: value})

    def close(self) -> None:
        self._arrow.close()


class _TextWriter(Writer):
    def __init__(self, file: IO[bytes], schema: pa.Schema, separator: str, escape: bool) -> None:
        if nested := [field.name for field in schema if pa.types.is_nested(field.type)]:
            raise _not_for_csv(nested[0])
        self._escape, self._on_terminal = escape, file.isatty()
        self._names = self._as_text(pa.array(schema.names)).to_pylist()
        schema = self._safe(
            pa.record_batch([pa.nulls(0, f.type) for f in schema], schema=schema)
        ).schema
        options = pa.csv.WriteOptions(delimiter=separator)
        self._arrow = pa.csv.CSVWriter(file, schema, write_options=options)

    def write(self, batch: pa.RecordBatch) -> None:
        super().write(self._safe(batch))

    def _safe(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        columns = batch.columns
        for position, field in enumerate(batch.schema):
            if field.type in _TEXTUAL or pa.types.is_fixed_size_binary(field.type):
                try:
                    columns[position] = self._as_text(as_strings(columns[position]))
                except pa.ArrowInvalid as error:  # Bytes that are not text.
                    raise _not_for_csv(field.name) from error
        return pa.record_batch(columns, self._names)

    def _as_text(self, cells: pa.Array) -> pa.Array:
        """Keep text from acting on a terminal, or as a formula in a spreadsheet."""
        if self._on_terminal:
            cells = pc.replace_substring_regex(cells, _CONTROL, "\N{REPLACEMENT CHARACTER}")
        if (
            not self._escape
            or not pc.any(runs := pc.match_substring_regex(cells, _FORMULA)).as_py()
        ):
            return cells
        runs = pc.and_not(runs, pc.match_substring_regex(cells, _HARMLESS))
        self.escaped += runs.true_count
        return pc.if_else(runs, pc.binary_join_element_wise("'", cells, ""), cells)


def _not_for_csv(name: str) -> ValueError:
    return ValueError(f"CSV cannot hold the column {name!r}. Write Parquet instead.")


@contextmanager
def open_writer(
    file: IO[bytes], name: FilePath, schema: pa.Schema, *, escape: bool = True
) -> Iterator[Writer]:
    """Write to ``file`` in the format that ``name`` ends in, or else as CSV."""
    path = Path(name)
    with ExitStack() as stack:
        if has_suffix(path, PARQUET_SUFFIXES):
            writer = Writer(file, schema, Path(os.path.realpath(path)).parent)
        else:
            if has_suffix(path, (".gz",)):
                zipped = gzip.GzipFile("", "wb", compresslevel=3, fileobj=file, mtime=0)
                file = stack.enter_context(io.BufferedWriter(zipped))
            separator = "\t" if has_suffix(path, (".tsv", ".tsv.gz")) else ","
            writer = _TextWriter(file, schema, separator, escape)
        stack.callback(writer.close)
        yield writer


def check_table_name(path: Path) -> None:
    """Refuse an output whose name gives no format."""
    if not has_suffix(path, suffixes := (*TEXT_SUFFIXES, *PARQUET_SUFFIXES)):
        raise ValueError(f"The name of the output, {path}, must end in {', '.join(suffixes)}.")


def check_model_destination(path: Path, inputs: Iterable[Any]) -> None:
    """Refuse, before any work is done, a path that cannot take a model or would lose data to it."""
    _check_writable(path, inputs)
    if os.fspath(path) == STREAM or has_table_suffix(path):
        raise ValueError(f"The output is a model, so give it a name such as model.knn, not {path}.")
    check_model_may_replace(path)


def check_destination(path: Path, inputs: Iterable[Any]) -> None:
    """Refuse, before any work is done, a path that cannot take a table or a plot."""
    _check_writable(path, inputs)
    if is_model_file(path):
        raise ValueError(f"{path} is a model, which only a model replaces. Give another name.")


def _check_writable(path: Path, inputs: Iterable[Any]) -> None:
    """Refuse a path that cannot be written, or that would replace an input."""
    if path.is_dir():
        raise ValueError(f"The output {path} is a folder. Give it a file's name.")
    if not path.parent.is_dir():
        raise ValueError(f"Cannot write {path}: there is no folder {path.parent}.")
    if not path.exists():
        return
    if not path.is_file():
        raise ValueError(f"The output {path} is not a regular file.")
    for source in (item for item in inputs if isinstance(item, str | os.PathLike)):
        found = os.fstat(0) if os.fspath(source) == STREAM else Path(source).stat()
        if os.path.samestat(found, path.stat()):
            raise ValueError(f"The output {path} is also an input. Give it another name.")
    check_replaceable(Path(os.path.realpath(path)))
