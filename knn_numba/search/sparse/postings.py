"""The training rows by column, so that a query visits only the columns that it has."""

from typing import NamedTuple

import numpy as np

from knn_numba.distances.sparse import StagedRows
from knn_numba.runtime.arrays import Array, aligned_zeros
from knn_numba.runtime.jit import kernel, unsigned
from knn_numba.search.sparse.bounds import Points

PANEL_ROWS = 64  # Rows are bounded this many at a time, one in each lane.

# A column is frequent if at least one row in this many has it. Reading such a column whole, on
# vectors and with its zeros, is quicker than following its postings.
_FREQUENT = 10
_PADDING_SIZE = 2.0**100


class Postings(NamedTuple):
    """A rare column lists the rows that have it, in order. A frequent one has a *slot* instead."""

    sizes: Array  # [row], float32, padded to whole panels.
    starts: Array  # [column]: where its postings start.
    rows: Array  # [posting], uint32
    coordinates: Array  # [posting], float32
    slots: Array  # [column]: its slot in ``frequent``, or -1 if the column is rare.
    frequent: Array  # [slot, row], float32, padded likewise.


@kernel
def _count(columns: Array, counts: Array) -> None:
    for column in columns:
        counts[unsigned(column)] += 1


@kernel
def _post(rows: StagedRows, coordinates: Array, ends: Array, postings: Postings) -> None:
    """Fill ``postings``. ``ends`` starts as a copy of its ``starts``, and advances by column."""
    for row in range(len(rows.starts) - 1):
        for entry in range(unsigned(rows.starts[row]), unsigned(rows.starts[row + 1])):
            column = unsigned(rows.columns[entry])
            if postings.slots[column] >= 0:
                postings.frequent[postings.slots[column], row] = coordinates[entry]
            else:
                at = unsigned(ends[column])
                postings.rows[at], postings.coordinates[at] = row, coordinates[entry]
                ends[column] += 1


def invert(rows: StagedRows, points: Points, width: int) -> Postings:
    """Lay out the points of rows that have ``width`` columns."""
    n_rows = len(points.sizes)
    _count(rows.columns, counts := np.zeros(width, np.int64))
    frequent, slots = np.flatnonzero(counts * _FREQUENT >= n_rows), np.full(width, -1, np.int32)
    slots[frequent], counts[frequent] = np.arange(len(frequent)), 0
    starts = np.concatenate([[0], np.cumsum(counts)])
    sizes = aligned_zeros((n_rows + -n_rows % PANEL_ROWS,), np.float32)
    sizes[:n_rows], sizes[n_rows:] = points.sizes, _PADDING_SIZE
    posted = np.empty(starts[-1], np.uint32), np.empty(starts[-1], np.float32)
    whole = aligned_zeros((len(frequent), len(sizes)), np.float32)
    postings = Postings(sizes, starts, *posted, slots, whole)
    _post(rows, points.coordinates, starts.copy(), postings)
    return postings
