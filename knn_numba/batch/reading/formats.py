"""Telling a table's format, by its first bytes and then by its name, and opening it."""

import os
import re
from pathlib import Path
from typing import Any

from knn_numba.batch.reading.arrays import ArrayTable, FrameTable, is_frame
from knn_numba.batch.reading.delimited import DelimitedTable
from knn_numba.batch.reading.json_lines import JsonLinesTable
from knn_numba.batch.reading.options import Expected, ReadOptions
from knn_numba.batch.reading.parquet import ParquetTable
from knn_numba.batch.reading.streams import COMPRESSED_SUFFIXES
from knn_numba.batch.reading.table import Table
from knn_numba.batch.reading.workbook import WorkbookTable
from knn_numba.estimator.replacing import is_model_file

STREAM = "-"
PARQUET_SUFFIXES = (".parquet", ".pq", ".parq")

_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
# Files with these endings are tables for sure. Those with the plain endings may be prose instead.
_TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".xlsx", ".xlsm", ".npy", *PARQUET_SUFFIXES)
_PLAIN_SUFFIXES = ("", ".txt", ".data", ".dat", ".tab", ".psv", ".json")

_PARQUET, _NPY, _ZIP = b"PAR1\x15", b"\x93NUMPY", b"PK\x03\x04"
_UNREAD_TABLES = {
    re.compile(rb"\xd0\xcf\x11\xe0"): "an old Excel workbook (.xls), or one with a password",
    re.compile(rb"ARROW1\x00|FEA1\x00"): "a Feather file",
    re.compile(rb"ORC[\x00-\x08\x11]"): "an ORC file",
    re.compile(rb"Obj\x01"): "an Avro file",
    re.compile(rb"\$FL[23]@"): "an SPSS file",
    re.compile(rb"<stata_dta>"): "a Stata file",
}
_UNREAD_FORMATS = _UNREAD_TABLES | {
    re.compile(rb"SQLite format 3"): "an SQLite database",
    re.compile(rb"\x89HDF"): "an HDF5 file",
    re.compile(rb"MATLAB \d\.\d MAT"): "a MATLAB file",
    re.compile(rb"\x80[\x02-\x05]"): "a Python pickle",
    re.compile(rb"%PDF-"): "a PDF document",
}


def open_table(source: Any, options: ReadOptions, expected: Expected) -> Table:
    """Read the header of a file, a frame, or standard input if ``source`` is "-"."""
    if is_frame(source):
        return FrameTable(source, options)
    if os.fspath(source) == STREAM:
        return DelimitedTable(None, options, expected)
    path = Path(source)
    start = _first_bytes(path)
    if start.startswith(_PARQUET) or has_suffix(path, PARQUET_SUFFIXES):
        return ParquetTable(path, options)
    if start.startswith(_NPY) or has_suffix(path, (".npy",)):
        return ArrayTable(path, options)
    if start.startswith(_ZIP):
        if is_model_file(path):
            raise ValueError(f"{path} is a saved model, where a table was expected.")
        return WorkbookTable(path, options, expected)
    for magic, name in _UNREAD_FORMATS.items():
        if magic.match(start):
            raise ValueError(
                f"{path} is {name}, which cannot be read. Export it as CSV or Parquet."
            )
    if start and (_suffix(path) in _JSON_SUFFIXES or re.match(rb'\{\s*"', start)):
        return JsonLinesTable(path, options, expected)
    return DelimitedTable(path, options, expected)


def has_suffix(path: Path, suffixes: tuple[str, ...]) -> bool:
    """Compare the end of a file's name, in any letter case."""
    return path.name.lower().endswith(suffixes)


def has_table_suffix(path: Path) -> bool:
    """Say whether a file's name, compressed or not, is one that only tables have."""
    return _suffix(path) in _TABLE_SUFFIXES


def is_table(path: Path) -> bool:
    """Say whether a file is a table for sure. Hive and Impala give Parquet files no ending."""
    return has_table_suffix(path) or _first_bytes(path).startswith(_PARQUET)


def is_unread_table(path: Path) -> bool:
    """Say whether a file is a table in a format that cannot be read, such as Feather."""
    start = _first_bytes(path)
    return any(magic.match(start) for magic in _UNREAD_TABLES)


def may_be_table(path: Path) -> bool:
    """Say whether a file has a name that both tables and other text have."""
    return _suffix(path) in _PLAIN_SUFFIXES


def _suffix(path: Path) -> str:
    return (Path(path.stem) if has_suffix(path, COMPRESSED_SUFFIXES) else path).suffix.lower()


def _first_bytes(path: Path) -> bytes:
    """Return the start of a regular file. Nothing is taken from a pipe."""
    if not path.is_file():
        return b""
    with path.open("rb", buffering=0) as file:
        return file.read(64)
