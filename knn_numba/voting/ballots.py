"""Counting weighted neighbours against their targets.

Sums run in neighbour order, so every caller gets the same bits, and a running total that has
reached the k-th neighbour has the very bits of a vote among k. Wherever there are ``ks``, an
increasing int64 array, the vote is counted at each k in one pass. The kernels do not check bounds.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from knn_numba.estimator.targets import Labels, Targets
from knn_numba.runtime.arrays import Array, read_only
from knn_numba.runtime.jit import helper, plain_kernel
from knn_numba.runtime.threads import parallel_map, spans

Span = tuple[int, int]

_ALL = np.array([2**62])
_TASK_NEIGHBORS = 1 << 17
_NEARLY = 1 - 2.0**-48  # Votes further apart than this factor cannot round to one share.


class Ballots(NamedTuple):
    """Who votes on each query: ``rows[offsets[i]:offsets[i + 1]]``, nearest first."""

    offsets: Array
    rows: Array
    weights: Array  # One per entry of rows. A query that has any has a positive total.
    targets: Targets
    n_threads: int
    # If each row stands for several, the standard deviations of their amounts, by [row, output].
    deviations: Array | None = None

    @property
    def n_queries(self) -> int:
        return len(self.offsets) - 1

    def outcomes(self, ks: Array = _ALL) -> Array:
        """Return the winning codes, ``(len(ks), n_outputs, n_queries)``, or else the means.

        Those are ``(len(ks), n_queries, *targets.shape[1:])``, and NaN where no one votes. A tie
        between classes goes to the smallest.
        """
        if isinstance(self.targets, Labels):
            codes, most = read_only(self.targets.codes), max(map(len, self.targets.classes))
            winners = np.empty((len(ks), len(codes), self.n_queries), np.int32)
            self._count(lambda *ballots: _winners(*ballots, np.zeros(most)), codes, ks, winners)  # type: ignore[call-arg]
            return winners
        columns = self._amounts()
        means = np.empty((len(ks), self.n_queries, columns.shape[1]))
        self._count(_means, columns, ks, means)
        return means.reshape(*means.shape[:2], *self.targets.shape[1:])

    def predictions(self) -> Array:
        """Return the winning labels or the means, in the shape that ``predict`` gives."""
        outcome: Array = self.outcomes()[0]
        return self.targets.decode(outcome) if isinstance(self.targets, Labels) else outcome

    def shares(self, k: int = _ALL[0], out: list[Array] | None = None) -> list[Array]:
        """Return each output's ``(n_queries, n_classes)`` shares, in any zeroed ``out``."""
        if not isinstance(self.targets, Labels):
            raise AttributeError("A regressor has no predict_proba.")
        classes, codes = self.targets
        tables = out or [np.zeros((self.n_queries, len(known))) for known in classes]
        for own, table in zip(codes, tables, strict=True):
            self._count(_shares, read_only(own), k, table)
        return tables

    def spreads(self, means: Array) -> Array:
        """Return the standard deviations of the neighbours' targets about their ``means``."""
        columns, flat = self._amounts(), means.reshape(self.n_queries, -1)
        spreads = np.empty_like(flat)
        self._count(_spreads, columns, flat, spreads)
        if self.deviations is not None:
            within = np.empty_like(flat)
            self._count(_spreads, read_only(self.deviations), np.zeros_like(flat), within)
            spreads = np.hypot(spreads, within)
        return spreads.reshape(means.shape)

    def _amounts(self) -> Array:
        assert not isinstance(self.targets, Labels)
        return read_only(self.targets.reshape(len(self.targets), -1))

    def _count(self, count: Callable[..., None], *arguments: object) -> None:
        """Call ``count(queries, offsets, rows, weights, *arguments)`` on spans of the queries."""
        size = 1 + _TASK_NEIGHBORS * self.n_queries // (1 + len(self.rows))
        tasks = [(span.start, span.stop) for span in spans(self.n_queries, size)]
        parallel_map(lambda task: count(task, *self[:3], *arguments), tasks, self.n_threads)


@helper
def rescale(weights: Array, start: int, stop: int) -> None:
    """Bring a query's largest weight just below 1 by a power of two, so that no sum overflows."""
    largest = 0.0
    for i in range(start, stop):
        largest = max(largest, weights[i])
    factor = np.ldexp(1.0, -math.frexp(largest)[1])
    for i in range(start, stop):
        weights[i] *= factor


@plain_kernel(lambda weights, codes, winners: len(weights) * len(codes) + winners.size)
def _winners(
    queries: Span,
    offsets: Array,
    rows: Array,
    weights: Array,
    codes: Array,
    ks: Array,
    winners: Array,
    votes: Array,
) -> None:
    """Fill ``winners`` for a span of queries. ``votes`` is zero on entry and on return.

    The class with the most votes wins outright unless a rival is all but level. Only then are the
    shares worked out, to find the first class of the largest.
    """
    for query in range(*queries):
        start = offsets[query]
        for output in range(len(codes)):
            stop, leader, most, rival, total = start, 0, 0.0, 0.0, 0.0
            for step in range(len(ks)):
                while stop < min(start + ks[step], offsets[query + 1]):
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


@plain_kernel(lambda weights, targets, means: len(weights) * targets.shape[1] + means.size)
def _means(
    queries: Span,
    offsets: Array,
    rows: Array,
    weights: Array,
    targets: Array,
    ks: Array,
    means: Array,
) -> None:
    """Fill ``means`` for a span of queries from ``targets``, ``(n_rows, n_outputs)``."""
    for query in range(*queries):
        start = offsets[query]
        for output in range(targets.shape[1]):
            stop, total, weighted = start, 0.0, 0.0
            for step in range(len(ks)):
                while stop < min(start + ks[step], offsets[query + 1]):
                    weighted += weights[stop] * targets[rows[stop], output]
                    total += weights[stop]
                    stop += 1
                means[step, query, output] = weighted / total if total > 0 else math.nan


@plain_kernel(lambda weights, shares: len(weights) + shares.size)
def _shares(
    queries: Span, offsets: Array, rows: Array, weights: Array, codes: Array, k: int, shares: Array
) -> None:
    """Turn the zeroed ``shares[query]`` into each class's share of the first k votes."""
    for query in range(*queries):
        total = 0.0
        for i in range(offsets[query], min(offsets[query] + k, offsets[query + 1])):
            shares[query, codes[rows[i]]] += weights[i]
            total += weights[i]
        if total > 0:
            for code in range(shares.shape[1]):
                shares[query, code] /= total


@plain_kernel(lambda weights, targets: 2 * len(weights) * targets.shape[1])
def _spreads(
    queries: Span,
    offsets: Array,
    rows: Array,
    weights: Array,
    targets: Array,
    means: Array,
    spreads: Array,
) -> None:
    """Fill ``spreads[query, output]``. Gaps are scaled, so that no square overflows."""
    for query in range(*queries):
        start, stop = offsets[query], offsets[query + 1]
        for output in range(means.shape[1]):
            mean, widest = means[query, output], 0.0
            for i in range(start, stop):
                if weights[i] > 0:
                    widest = max(widest, abs(targets[rows[i], output] - mean))
            unit = np.ldexp(1.0, math.frexp(widest)[1])
            total, weighted = 0.0, 0.0
            for i in range(start, stop):
                if weights[i] > 0:
                    gap = (targets[rows[i], output] - mean) / unit
                    weighted += weights[i] * gap * gap
                    total += weights[i]
            spreads[query, output] = unit * math.sqrt(weighted / total) if total > 0 else math.nan
