"""Putting short sparse rows in order. Text vectorisers leave theirs unsorted."""

import numpy as np

from knn_numba.rows.sparse import MAX_SPARSE_WIDTH, SparseRows
from knn_numba.runtime.arrays import Array
from knn_numba.runtime.instructions import count_bits
from knn_numba.runtime.jit import kernel, unsigned
from knn_numba.runtime.threads import spans
from knn_numba.runtime.vector import bits, fill, load, store, zeros

_LANES = 32
_LONGEST_ROW = 1024  # The time for each value grows with its row's length.
_TASK_ROWS = 2**10


@kernel
def _sort(
    starts: Array, columns: Array, values: Array, out_columns: Array, out_values: Array, own: Array
) -> bool:
    """Place each value by counting the earlier columns of its row. Say if none was repeated."""
    like = zeros(np.int32, _LANES)
    for row in range(len(starts) - 1):
        start, size = starts[row], starts[row + 1] - starts[row]
        for entry in range(size):
            own[entry] = columns[unsigned(start + entry)]
        store(own, size, fill(like, MAX_SPARSE_WIDTH))
        total = 0
        for entry in range(size):
            place = 0
            for first in range(0, size, _LANES):
                place += count_bits(bits(load(own, first, like) < own[entry]))
            out_columns[unsigned(start + place)] = own[entry]
            out_values[unsigned(start + place)] = values[unsigned(start + entry)]
            total += place
        if 2 * total != size * (size - 1):
            return False
    return True


def sort_short_rows(rows: SparseRows) -> SparseRows | None:
    """Return a copy in which the columns rise, unless one is repeated or a row is long."""
    if rows.dtype not in (np.float32, np.float64) or np.diff(rows.starts).max() > _LONGEST_ROW:
        return None
    out = np.empty_like(rows.columns), np.empty_like(rows.values)
    own = np.empty(_LONGEST_ROW + _LANES, np.int32)
    for span in spans(len(rows), _TASK_ROWS):
        if not _sort(rows.starts[span.start : span.stop + 1], rows.columns, rows.values, *out, own):
            return None
    return SparseRows(rows.starts, *out, rows.shape[1])
