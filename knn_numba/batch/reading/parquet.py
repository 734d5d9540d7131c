"""Parquet files, read in batches whose size in memory is known before they are decoded."""

import base64
from collections.abc import Iterator
from itertools import accumulate, groupby
from typing import Any

import pyarrow as pa
import pyarrow.parquet

from knn_numba.batch.reading.chunk import CHUNK_BYTES
from knn_numba.batch.reading.table import FileTable, Rows, is_bytes

_DICTIONARY_BYTES = 8 * CHUNK_BYTES  # Arrow keeps a dictionary until its row group ends.
_SETTINGS = {
    "page_checksum_verification": True,
    "pre_buffer": False,
    "buffer_size": 1 << 16,  # Without a buffer for each column, Arrow holds a whole row group.
    "coerce_int96_timestamp_unit": "us",  # Spark's year 9999 overflows as nanoseconds.
}


class ParquetTable(FileTable):
    """A Parquet file. Each page that is read is held to its checksum, if it has one."""

    def _read_schema(self) -> pa.Schema:
        with pa.parquet.ParquetFile(self._location, **_SETTINGS) as file:
            metadata, schema = file.metadata, file.schema_arrow
        self.n_rows = metadata.num_rows
        # pandas stores an index that has no name as such a column.
        self._fields = [field for field in schema if not field.name.startswith("__index_level_")]
        coded = _dictionary_columns(metadata)
        return pa.schema(
            field.with_type(pa.dictionary(pa.int32(), field.type))
            if field.name in coded and not pa.types.is_dictionary(field.type)
            else field
            for field in self._fields
        )

    def _read(self, positions: list[int], max_rows: int, skip: int) -> Iterator[tuple[int, Rows]]:
        fields = [self._fields[position] for position in positions]
        names = [field.name for field in fields]
        metadata = pa.parquet.read_metadata(self._location)
        groups = [metadata.row_group(i) for i in range(metadata.num_row_groups)]
        starts = [0, *accumulate(group.num_rows for group in groups)]
        unread = [i for i, group in enumerate(groups) if group.num_rows and starts[i + 1] > skip]
        leaves = _leaves(metadata, fields)
        for (size, coded), run in groupby(unread, lambda i: _plan(groups[i], leaves, max_rows)):
            above = starts[(numbers := list(run))[0]]
            settings = {"metadata": metadata, "read_dictionary": coded, **_SETTINGS}
            with pa.parquet.ParquetFile(self._location, **settings) as file:
                for batch in file.iter_batches(size, numbers, names, use_threads=False):
                    yield above, Rows(batch.select(names), {})
                    above += len(batch)
            if above != starts[numbers[-1] + 1]:  # Arrow passes over a page of an unknown type.
                raise EOFError("it does not hold the number of rows that it states.")


def _dictionary_columns(metadata: Any) -> set[str]:
    """Name the columns that were written as categoricals. Arrow restores only those of text."""
    if (written := (metadata.metadata or {}).get(b"ARROW:schema")) is None:
        return set()
    schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(written)))
    return {field.name for field in schema if pa.types.is_dictionary(field.type)}


def _leaves(metadata: Any, fields: list[pa.Field]) -> dict[int, pa.Field]:
    """Find the stored columns that make up those ``fields`` whose cells may be of any size."""
    sized = {f.name: f for f in fields if is_bytes(f.type) or not pa.types.is_primitive(f.type)}
    paths = [metadata.schema.column(i).path for i in range(metadata.num_columns)] if sized else []
    # The path of a list's items is like "name.list.element", and a name may have dots too.
    owners = (accumulate(path.split("."), "{}.{}".format) for path in paths)
    return {i: sized[name] for i, names in enumerate(owners) for name in names if name in sized}


def _plan(group: Any, leaves: dict[int, pa.Field], max_rows: int) -> tuple[int, list[str]]:
    """Choose the rows in a batch of this row group, and the columns to leave dictionary-coded.

    The stored size of dictionary-coded text says nothing of its size in memory. So it is read as
    a dictionary, and `Table.chunks` decodes as many rows at a time as will fit.
    """
    n_bytes, coded = 1, []
    for leaf, field in leaves.items():
        stored = group.column(leaf)
        size = stored.total_uncompressed_size
        if is_bytes(field.type) and stored.has_dictionary_page and size <= _DICTIONARY_BYTES:
            coded.append(field.name)
        # Repeated numbers take next to no room on disk.
        n_bytes += max(size, 2 * stored.num_values)
    fitting = max(1, CHUNK_BYTES * group.num_rows // n_bytes)
    # A power of two is the same for most row groups, so that a batch can span small ones.
    return min(max_rows, 1 << fitting.bit_length() - 1), coded
