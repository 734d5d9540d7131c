"""A training column of vectors, which may be most of what fits in memory."""

from collections.abc import Iterator
from itertools import accumulate

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from knn_numba.batch.parsing import cells
from knn_numba.batch.reading.chunk import Column, Faults
from knn_numba.runtime.arrays import Array
from knn_numba.runtime.threads import spans

_PIECE_CELLS = 1 << 18


class Vectors:
    """A matrix in the blocks of rows in which it was read, so that it is never held twice.

    A missing vector is a row of NaN.
    """

    def __init__(self, blocks: list[Array]) -> None:
        self._blocks = dict(zip(accumulate(map(len, blocks), initial=0), blocks, strict=False))
        self._n_rows, self.width = sum(map(len, blocks)), blocks[0].shape[1]
        self._dtype = np.result_type(*{block.dtype for block in blocks})

    def __len__(self) -> int:
        return self._n_rows

    def __getitem__(self, rows: slice | Array) -> Array:
        wanted = np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else rows
        matrix = np.empty((len(wanted), self.width), self._dtype)
        for start, block in self._blocks.items():
            inside = (wanted >= start) & (wanted < start + len(block))
            matrix[inside] = block[wanted[inside] - start]
        return matrix

    def take(self, rows: Array) -> "Vectors":
        return Vectors([self[rows]])

    def missing(self) -> Array:
        return np.concatenate([np.isnan(block[:, 0]) for block in self._blocks.values()])

    def present(self) -> Iterator[Array]:
        """Yield the vectors that are not missing, a few at a time, as float64."""
        for block in self._blocks.values():
            for span in spans(len(block), max(1, _PIECE_CELLS // self.width)):
                piece = block[span]
                yield piece[~np.isnan(piece[:, 0])].astype(np.float64, copy=False)

    def forget(self, stop: int) -> None:
        """Give back the memory of the blocks that lie above row ``stop``."""
        self._blocks = {i: block for i, block in self._blocks.items() if i + len(block) > stop}
        pa.default_memory_pool().release_unused()


def parse_vectors(column: Column) -> cells.Parsed:
    """Read a whole column, whose cells may be chunked, as vectors of its commonest length."""
    lengths = np.asarray(pc.list_value_length(cells.as_lists(column)).fill_null(0))
    width = int(np.bincount(lengths, minlength=2)[1:].argmax()) + 1
    blocks, start = [], 0
    faults: Faults = {}
    for piece in getattr(column.cells, "chunks", [column.cells]):
        parsed = cells.vectors(column._replace(cells=piece), width)
        blocks.append(parsed.values)
        faults |= {start + row: fault for row, fault in parsed.faults.items()}
        start += len(piece)
    return cells.Parsed(Vectors(blocks), faults)
