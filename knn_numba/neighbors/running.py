"""The votes at many k, in one pass over each query's neighbours.

`vote` sums in neighbour order, so a running total that has reached the k-th neighbour has the very
bits of a vote among k. Ballots here have the same number of neighbours for every query, and ``ks``
is an increasing int64 array that does not pass that number.
"""

import numpy as np

from knn_numba.neighbors.vote import Ballots
from knn_numba.runtime.arrays import Array, read_only
from knn_numba.runtime.jit import kernel
from knn_numba.runtime.threads import parallel_map, spans

_TASK_NEIGHBORS = 1 << 18
_NEARLY = 1 - 2.0**-48  # Votes further apart than this factor cannot round to one share.


def running_winners(ballots: Ballots, codes: Array, ks: Array, n_threads: int) -> Array:
    """Return the codes that win at each k, ``(len(ks), n_outputs, n_queries)``."""
    winners = np.empty((len(ks), len(codes), ballots.n_queries), np.int32)
    codes, n_classes = read_only(np.ascontiguousarray(codes)), int(codes.max()) + 1

    def count(span: slice) -> None:
        _winners(span.start, span.stop, *ballots, codes, ks, np.zeros(n_classes), winners)

    parallel_map(count, _tasks(ballots, ks), n_threads)
    return winners


def running_means(ballots: Ballots, targets: Array, ks: Array, n_threads: int) -> Array:
    """Return the means at each k, ``(len(ks), n_queries, *targets.shape[1:])``."""
    columns = read_only(targets.reshape(len(targets), -1))
    means = np.empty((len(ks), ballots.n_queries, columns.shape[1]))

    def count(span: slice) -> None:
        _means(span.start, span.stop, *ballots, columns, ks, means)

    parallel_map(count, _tasks(ballots, ks), n_threads)
    return means.reshape(len(ks), -1, *targets.shape[1:])


def _tasks(ballots: Ballots, ks: Array) -> list[slice]:
    return spans(ballots.n_queries, max(1, _TASK_NEIGHBORS // int(ks[-1])))


@kernel
def _winners(
    first: int,
    last: int,
    offsets: Array,
    rows: Array,
    weights: Array,
    codes: Array,
    ks: Array,
    votes: Array,
    winners: Array,
) -> None:
    """Fill ``winners`` for queries ``first:last``. ``votes`` is zero on entry and on return.

    The class with the most votes wins outright unless a rival is all but level. Only then are the
    shares worked out, to find the first class of the largest.
    """
    for query in range(first, last):
        start = offsets[query]
        for output in range(len(codes)):
            stop, leader, most, rival, total = start, -1, 0.0, 0.0, 0.0
            for step in range(len(ks)):
                while stop < start + ks[step]:
                    code = codes[output, rows[stop]]
                    votes[code] += weights[stop]
                    total += weights[stop]
                    stop += 1
                    if code != leader:
                        rival = max(rival, min(most, votes[code]))
                    if votes[code] > most:
                        leader, most = code, votes[code]
                winner = leader
                if rival >= most * _NEARLY:
                    for i in range(start, stop):
                        code = codes[output, rows[i]]
                        if code < winner and votes[code] / total == most / total:
                            winner = code
                winners[step, output, query] = winner
            for i in range(start, stop):
                votes[codes[output, rows[i]]] = 0.0


@kernel
def _means(
    first: int,
    last: int,
    offsets: Array,
    rows: Array,
    weights: Array,
    targets: Array,
    ks: Array,
    means: Array,
) -> None:
    """Fill ``means`` for queries ``first:last`` from ``targets``, ``(n_rows, n_outputs)``."""
    for query in range(first, last):
        start = offsets[query]
        for output in range(targets.shape[1]):
            stop, total, weighted = start, 0.0, 0.0
            for step in range(len(ks)):
                while stop < start + ks[step]:
                    weighted += weights[stop] * targets[rows[stop], output]
                    total += weights[stop]
                    stop += 1
                means[step, query, output] = weighted / total
