"""The answer to a radius request: any number of rows for each query."""

from typing import NamedTuple

import numpy as np

from knn_numba.runtime.arrays import Array
from knn_numba.runtime.jit import copy, plain_kernel


class Hits(NamedTuple):
    """Each query's count, and then the distances and rows of all, each query's nearest first."""

    counts: Array
    distances: Array
    rows: Array


def offsets_of(counts: Array) -> Array:
    """Return where each query's neighbours start among all, and then where the last one's end."""
    offsets = np.zeros(len(counts) + 1, np.int64)
    counts.cumsum(out=offsets[1:])
    return offsets


@plain_kernel(lambda source: len(source))
def _move_runs(source: Array, starts: Array, target: Array, offsets: Array, ids: Array) -> None:
    for query in ids:
        size = offsets[query + 1] - offsets[query]
        copy(source[starts[query] : starts[query] + size], target[offsets[query] :])


_PIECE, _START, _SIZE, _UNLISTED = range(4)


class Runs:
    """The hits of a request while its steps gather them, in any order of the queries.

    A query's hits are a *run* within one *piece*, the arrays that one task wrote. Putting one
    answer into another therefore moves no hit. `joined` puts them in order once, at the end.
    """

    def __init__(self, n_queries: int) -> None:
        self._runs = np.zeros((n_queries, 4), np.int64)
        self._pieces: dict[int, Hits] = {}

    @classmethod
    def of(cls, piece: Hits, n_unlisted: Array | int = 0) -> "Runs":
        """Hold one piece. Each query may have further hits that were only counted."""
        own = cls(len(piece.counts))
        own._runs[:, _PIECE], own._runs[:, _START] = id(piece), offsets_of(piece.counts)[:-1]
        own._runs[:, _SIZE], own._runs[:, _UNLISTED] = piece.counts, n_unlisted
        own._pieces[id(piece)] = piece
        return own

    @property
    def n_unlisted(self) -> Array:
        return self._runs[:, _UNLISTED]

    def put(self, ids: slice | Array, part: "Runs") -> None:
        """Replace the hits of the queries ``ids``. Threads may put different queries at once."""
        self._runs[ids] = part._runs
        self._pieces.update(part._pieces)

    def renumber(self, numbers: Array | int) -> None:
        """Give the rows other ``numbers``: a rising one for each row, or that of the first."""
        for _, _, rows in self._pieces.values():
            rows[:] = numbers[rows] if isinstance(numbers, np.ndarray) else numbers + rows

    def joined(self) -> Hits:
        """Return the listed hits, in the order of the queries."""
        owners, starts, sizes, _ = self._runs.T.copy()
        offsets = offsets_of(sizes)
        if len(self._pieces) == 1 and (starts == offsets[:-1]).all():
            (piece,) = self._pieces.values()
            return Hits(sizes, piece.distances[: offsets[-1]], piece.rows[: offsets[-1]])
        whole = Hits(sizes, np.empty(offsets[-1]), np.empty(offsets[-1], np.int64))
        numbers = np.searchsorted(names := np.sort([0, *self._pieces]), owners)
        by_piece = numbers.astype(np.min_scalar_type(len(names))).argsort(kind="stable")
        ends = np.bincount(numbers, minlength=len(names)).cumsum()
        for name, ids in zip(names[1:].tolist(), np.split(by_piece, ends[:-1])[1:], strict=True):
            for source, target in zip(self._pieces[name][1:], whole[1:], strict=True):
                _move_runs(source.view(np.int64), starts, target.view(np.int64), offsets, ids)
        return whole
