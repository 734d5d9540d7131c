"""Queries at whose k-th distance a great many rows tie, on data of whole numbers.

No filter can rule out a row that ties. But a tie goes to the earliest rows, and a direct scan of
the first few rows finds those. Any later row must be strictly nearer to enter the result. Between
whole numbers, a strictly nearer row is nearer by a margin that the filter can detect.
"""

import numpy as np

from knn_numba.runtime.arrays import Array
from knn_numba.runtime.threads import parallel_map, spans
from knn_numba.search.merge import merge
from knn_numba.search.request import NO_ROW, Neighbors

_BLOCK_VALUES = 2**16
_ROWS_PER_NEIGHBOUR = 64


def are_whole(values: Array, n_threads: int = 1) -> bool:
    """Say whether an array holds only whole numbers."""

    def holds(span: slice) -> bool:
        return bool((np.rint(values[span]) == values[span]).all())

    blocks = spans(len(values), 1 + _BLOCK_VALUES // values.shape[1])
    return values.dtype.kind != "f" or (
        holds(blocks[0]) and all(parallel_map(holds, blocks, n_threads))
    )


def n_earliest(n_rows: int, k: int) -> int:
    """Return how many of the first rows the direct scan covers, to find the earliest ties."""
    return min(_ROWS_PER_NEIGHBOUR * max(k, 8), max(2 * k, n_rows // 8))


def join_past_ties(earliest: Neighbors, nearer: Array, inside: Neighbors) -> Neighbors:
    """Merge ``earliest``, the k best of the first rows, with the k best rows ``inside`` a radius.

    ``nearer`` has each query's radius. No distance lies strictly between that radius and the
    query's k-th distance in ``earliest``.
    """
    inside.distances[inside.rows == NO_ROW] = np.inf
    # A row of ``earliest`` within the radius was searched twice. Its entry becomes padding at the
    # end of ``earliest``, so that the merge cannot choose the row twice.
    repeated = earliest.distances <= nearer[:, None]
    order = np.argsort(repeated, axis=1, kind="stable")
    ties = (
        np.take_along_axis(np.where(repeated, pad, part), order, 1)
        for pad, part in zip((np.inf, NO_ROW), earliest, strict=True)
    )
    return merge([inside, tuple(ties)], earliest.rows.shape[1])[0]
