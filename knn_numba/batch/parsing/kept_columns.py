"""Columns that a model stores as they were written, to copy from a neighbour or to filter on."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa

from knn_numba.batch.parsing.cell_format import REMEMBERED
from knn_numba.batch.reading.chunk import Column
from knn_numba.batch.reading.options import ReadOptions
from knn_numba.batch.reading.table import name_key
from knn_numba.runtime.arrays import Array

# The reading options that still matter once a file is split into cells, besides the schema's.
_CELL_OPTIONS = ("separator", *REMEMBERED)


@dataclass(frozen=True)
class KeptColumns:
    """A cell of each column for each training row."""

    columns: list[Column] = field(default_factory=list)

    @classmethod
    def of(cls, columns: Sequence[Column]) -> Self:
        """Keep columns whose cells may still be in chunks."""
        whole = [pa.concat_arrays(getattr(each.cells, "chunks", [each.cells])) for each in columns]
        return cls([each._replace(cells=cells) for each, cells in zip(columns, whole, strict=True)])

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    def find(self, name: str) -> Column | None:
        """Look a column up as a table does: letter case counts only where two would be alike."""
        alike = [column for column in self.columns if name_key(column.name) == name_key(name)]
        return max(alike, key=lambda column: column.name == name, default=None)

    def take(self, rows: Array) -> Self:
        return replace(self, columns=[c._replace(cells=c.cells.take(rows)) for c in self.columns])

    def to_json(self) -> list[dict[str, Any]]:
        return [
            {"name": column.name} | {key: getattr(column.options, key) for key in _CELL_OPTIONS}
            for column in self.columns
        ]

    def to_bytes(self) -> Array:
        """Return the cells as an Arrow IPC stream of one batch."""
        batch = pa.record_batch([column.cells for column in self.columns], self.names)
        with pa.ipc.new_stream(sink := pa.BufferOutputStream(), batch.schema) as stream:
            stream.write_batch(batch)
        return np.frombuffer(sink.getvalue(), np.uint8)

    @classmethod
    def from_saved(cls, saved: list[dict[str, Any]], stored: Array, n_rows: int) -> Self:
        """Undo `to_json` and `to_bytes`."""
        try:
            batch = pa.ipc.open_stream(pa.array(stored, pa.uint8()).buffers()[1]).read_next_batch()
        except StopIteration:
            raise ValueError("the kept columns have no rows") from None
        batch.validate(full=True)
        if len(batch) != n_rows:
            raise ValueError("the kept columns do not match the rows")
        names = [str(item["name"]) for item in saved]
        options = [ReadOptions(**{key: item[key] for key in _CELL_OPTIONS}) for item in saved]
        return cls([Column(*parts) for parts in zip(batch.columns, names, options, strict=True)])
