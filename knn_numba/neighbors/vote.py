"""From neighbours to predictions. Nothing here needs an index or the training rows.

`cast_ballots` weighs the neighbours that a search found; `elect`, `class_shares` and
`weighted_means` count them against the targets. Sums run in neighbour order, so every caller gets
the same bits. The kernels do not check bounds: rows must index the targets.
"""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from knn_numba.estimator.targets import Labels
from knn_numba.estimator.validation import InvalidParameterError
from knn_numba.runtime.arrays import Array, read_only
from knn_numba.runtime.jit import helper, kernel
from knn_numba.runtime.threads import parallel_map, spans

Weights: TypeAlias = str | Callable[[Array], Any] | None

_TASK_QUERIES = 1 << 14


class Ballots(NamedTuple):
    """Who votes on each query: ``rows[offsets[i]:offsets[i + 1]]``, nearest first."""

    offsets: Array
    rows: Array
    weights: Array  # One per entry of rows. A query that has any has a positive total.

    @property
    def n_queries(self) -> int:
        return len(self.offsets) - 1

    def unattended(self) -> Array:
        """Return the queries that have no neighbour."""
        return np.flatnonzero(self.offsets[1:] == self.offsets[:-1])


def check_weights(weights: Weights) -> None:
    """Refuse a ``weights`` parameter that names no weighting."""
    named = isinstance(weights, str) and weights in ("uniform", "distance")
    if not (named or weights is None or callable(weights)):
        raise InvalidParameterError(
            f"weights must be 'uniform', 'distance' or a callable, got {weights!r}."
        )


def cast_ballots(
    distances: Array, rows: Array, weights: Weights, offsets: Array | None = None
) -> Ballots:
    """Weigh the neighbours from ``kneighbors``, or flat ones that ``offsets`` divides by query."""
    check_weights(weights)
    if offsets is None:
        offsets = np.arange(0, rows.size + 1, rows.shape[1], dtype=np.int64)
    if callable(weights):
        strengths = _custom_weights(weights, distances, offsets)
    elif weights == "distance":
        strengths = np.empty(rows.size)
        _inverse_distances(offsets, distances.ravel(), strengths)
    else:
        strengths = np.ones(rows.size)
    return Ballots(offsets, rows.ravel(), strengths)


def elect(ballots: Ballots, labels: Labels, n_threads: int = 1) -> Array:
    """Return the winning labels, ``(n_queries, n_outputs)``. A tie goes to the smallest."""
    elected = np.empty((ballots.n_queries, len(labels.classes)), labels.dtype)

    def count(part: Ballots, span: slice) -> None:
        winners = np.empty(part.n_queries, np.int32)
        for output, classes in enumerate(labels.classes):
            _winners(*part, read_only(labels.codes[output]), np.zeros(len(classes)), winners)
            elected[span, output] = classes[winners]

    _in_parts(count, ballots, n_threads)
    return elected


def class_shares(
    ballots: Ballots, labels: Labels, n_threads: int = 1, out: list[Array] | None = None
) -> list[Array]:
    """Return each output's ``(n_queries, n_classes)`` shares, in the zeroed ``out`` if given."""
    shares = out or [np.zeros((ballots.n_queries, len(classes))) for classes in labels.classes]

    def count(part: Ballots, span: slice) -> None:
        for codes, table in zip(labels.codes, shares, strict=True):
            _shares(*part, read_only(codes), table[span])

    _in_parts(count, ballots, n_threads)
    return shares


def weighted_means(
    ballots: Ballots, targets: Array, n_threads: int = 1, out: Array | None = None
) -> Array:
    """Average the neighbours' float64 ``targets``, into ``out`` if given; NaN if there are none."""
    means = np.empty((ballots.n_queries, *targets.shape[1:])) if out is None else out
    columns = read_only(targets.reshape(len(targets), -1))

    def count(part: Ballots, span: slice) -> None:
        _means(*part, columns, means[span].reshape(part.n_queries, -1))

    _in_parts(count, ballots, n_threads)
    return means


def weighted_spreads(
    ballots: Ballots, targets: Array, means: Array, n_threads: int, out: Array
) -> None:
    """Fill ``out`` with the standard deviations of the neighbours' targets about ``means``."""
    columns = read_only(targets.reshape(len(targets), -1))

    def count(part: Ballots, span: slice) -> None:
        shape = part.n_queries, -1
        _spreads(*part, columns, means[span].reshape(shape), out[span].reshape(shape))

    _in_parts(count, ballots, n_threads)


def _in_parts(count: Callable[[Ballots, slice], None], ballots: Ballots, n_threads: int) -> None:
    offsets, rows, weights = ballots
    parallel_map(
        lambda span: count(Ballots(offsets[span.start : span.stop + 1], rows, weights), span),
        spans(ballots.n_queries, _TASK_QUERIES),
        n_threads,
    )


def _custom_weights(weigh: Callable[[Array], Any], distances: Array, offsets: Array) -> Array:
    if distances.ndim == 2:
        return _checked_weights(weigh, distances).ravel()
    strengths = np.empty(len(distances))
    for start, stop in pairwise(offsets):
        if start < stop:
            strengths[start:stop] = _checked_weights(weigh, distances[None, start:stop])[0]
    return strengths


def _checked_weights(weigh: Callable[[Array], Any], distances: Array) -> Array:
    strengths = np.asarray(weigh(distances.copy()), np.float64)
    if strengths.shape != distances.shape:
        raise ValueError(
            f"The weights function got shape {distances.shape} and returned {strengths.shape}."
        )
    if not strengths.min() >= 0:
        raise ValueError("The weights function returned NaN or a negative weight.")
    largest = strengths.max(axis=1, keepdims=True)
    if not largest.all():
        raise ValueError("The weights function gave all the neighbours of a query zero weight.")
    # As with inverse distances, infinite weights share the vote and the rest are kept below 1.
    scaled = np.ldexp(strengths, -np.frexp(largest)[1])
    return np.where(np.isinf(largest), np.isinf(strengths), scaled)


@kernel
def _inverse_distances(offsets: Array, distances: Array, weights: Array) -> None:
    """Fill ``weights`` in proportion to ``1 / distances``.

    A power of two keeps each query's weights at most 1: shares round as they would without it,
    yet nothing overflows. If the nearest is at 0 or infinity, those as near share the whole vote.
    """
    for query in range(len(offsets) - 1):
        start, stop = offsets[query], offsets[query + 1]
        if start == stop:
            continue
        nearest = distances[start]
        if 0 < nearest < math.inf:
            unit = math.ldexp(0.5, math.frexp(nearest)[1])
            for i in range(start, stop):
                weights[i] = unit / distances[i]
        else:
            for i in range(start, stop):
                weights[i] = 1.0 if distances[i] == nearest else 0.0


@helper
def _tally(start: int, stop: int, rows: Array, weights: Array, codes: Array, votes: Array) -> float:
    """Add one query's ballots to ``votes``, by class, and return their total weight."""
    total = 0.0
    for i in range(start, stop):
        votes[codes[rows[i]]] += weights[i]
        total += weights[i]
    return total


@kernel
def _winners(
    offsets: Array, rows: Array, weights: Array, codes: Array, votes: Array, winners: Array
) -> None:
    """Fill ``winners`` with the first class of largest share, visiting only classes voted for.

    ``votes`` is scratch, one per class, and is zero on entry and on return.
    """
    for query in range(len(winners)):
        start, stop = offsets[query], offsets[query + 1]
        total = _tally(start, stop, rows, weights, codes, votes)
        winner, best = 0, 0.0
        for i in range(start, stop):
            code = codes[rows[i]]
            share = votes[code] / total
            votes[code] = 0.0
            if share > best or (share == best and code < winner):
                winner, best = code, share
        winners[query] = winner


@kernel
def _shares(offsets: Array, rows: Array, weights: Array, codes: Array, shares: Array) -> None:
    """Turn the zeroed ``(n_queries, n_classes)`` table into each class's share of the vote."""
    for query in range(len(shares)):
        total = _tally(offsets[query], offsets[query + 1], rows, weights, codes, shares[query])
        if total > 0:
            for code in range(shares.shape[1]):
                shares[query, code] /= total


@kernel
def _means(offsets: Array, rows: Array, weights: Array, targets: Array, means: Array) -> None:
    """Fill ``means``, ``(n_queries, n_outputs)``, from ``targets``, ``(n_rows, n_outputs)``."""
    for query in range(len(means)):
        for output in range(means.shape[1]):
            total, weighted = 0.0, 0.0
            for i in range(offsets[query], offsets[query + 1]):
                weighted += weights[i] * targets[rows[i], output]
                total += weights[i]
            means[query, output] = weighted / total if total > 0 else math.nan


@kernel
def _spreads(
    offsets: Array, rows: Array, weights: Array, targets: Array, means: Array, spreads: Array
) -> None:
    """Fill ``spreads``, shaped as in `_means`. Gaps are scaled, so that no square overflows."""
    for query in range(len(means)):
        start, stop = offsets[query], offsets[query + 1]
        for output in range(means.shape[1]):
            mean, widest = means[query, output], 0.0
            for i in range(start, stop):
                if weights[i] > 0:
                    widest = max(widest, abs(targets[rows[i], output] - mean))
            unit = math.ldexp(1.0, math.frexp(widest)[1])
            total, weighted = 0.0, 0.0
            for i in range(start, stop):
                if weights[i] > 0:
                    gap = (targets[rows[i], output] - mean) / unit
                    weighted += weights[i] * gap * gap
                    total += weights[i]
            spreads[query, output] = unit * math.sqrt(weighted / total) if total > 0 else math.nan
