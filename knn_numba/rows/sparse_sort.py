"""Sorting the columns within short sparse rows, which text vectorisers leave unsorted."""

import numpy as np

from knn_numba.rows.sparse import MAX_SPARSE_WIDTH, SparseRows
from knn_numba.runtime.arrays import Array
from knn_numba.runtime.instructions import count_bits
from knn_numba.runtime.jit import kernel, unsigned
from knn_numba.runtime.threads import spans
from knn_numba.runtime.vector import bits, fill, load, store, zeros

_LANES = 32
_LONGEST_ROW = 1024  # The sort is quadratic in a row's length, so longer rows are declined.
_TASK_ROWS = 2**10


@kernel
def _sort(
    starts: Array, columns: Array, values: Array, to_columns: Array, to_values: Array, buffer: Array
) -> bool:
    """Sort each row by rank: a value's position is the number of smaller columns in its row.

    Return False if a row repeats a column. Its ranks then add up to less than 0 + 1 + 2 + ...
    ``buffer`` is scratch space for one row's columns, and a vector of padding after them.
    """
    like = zeros(np.int32, _LANES)
    for row in range(len(starts) - 1):
        start, size = starts[row], starts[row + 1] - starts[row]
        for entry in range(size):
            buffer[entry] = columns[unsigned(start + entry)]
        store(buffer, size, fill(like, MAX_SPARSE_WIDTH))
        rank_sum = 0
        for entry in range(size):
            rank = 0
            for first in range(0, size, _LANES):
                rank += count_bits(bits(load(buffer, first, like) < buffer[entry]))
            to_columns[unsigned(start + rank)] = buffer[entry]
            to_values[unsigned(start + rank)] = values[unsigned(start + entry)]
            rank_sum += rank
        if 2 * rank_sum != size * (size - 1):
            return False
    return True


def sort_short_rows(rows: SparseRows) -> SparseRows | None:
    """Return a copy in which the columns rise, unless one is repeated or a row is long."""
    if rows.dtype not in (np.float32, np.float64) or np.diff(rows.starts).max() > _LONGEST_ROW:
        return None
    out = np.empty_like(rows.columns), np.empty_like(rows.values)
    buffer = np.empty(_LONGEST_ROW + _LANES, np.int32)
    for span in spans(len(rows), _TASK_ROWS):
        starts = rows.starts[span.start : span.stop + 1]
        if not _sort(starts, rows.columns, rows.values, *out, buffer):
            return None
    return SparseRows(rows.starts, *out, rows.shape[1])
