"""How neighbours are weighed. Nothing here needs an index or the training rows."""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from knn_numba.distances.metric import Metric
from knn_numba.estimator.targets import Labels, Targets
from knn_numba.estimator.validation import InvalidParameterError
from knn_numba.runtime.arrays import Array
from knn_numba.runtime.jit import plain_kernel
from knn_numba.search.request import (
    NO_ROW,
    Eligible,
    Neighbors,
    Request,
    offsets_of,
    only_rows,
    unpadded,
)
from knn_numba.voting.ballots import Ballots, rescale
from knn_numba.voting.class_weight import (
    ClassWeight,
    class_factors,
    class_sizes,
    eligible_in_class,
)
from knn_numba.voting.pools import Pools

Weights: TypeAlias = str | Callable[[Array], Any] | None


class NoNeighborsError(ValueError):
    """A filter, or weights of 0, left no row to vote on a ``query``."""

    def __init__(self, query: int) -> None:
        super().__init__(query)
        self.query = query

    def __str__(self) -> str:
        return (
            f"No training row is eligible for query {self.query} (counting from 0), so it has no "
            "prediction. kneighbors shows all such queries, by an infinite nearest distance."
        )


class Vote(NamedTuple):
    """The targets of some training rows, and the rules by which those rows vote."""

    targets: Targets
    weights: Weights
    n_threads: int = 1
    class_weight: ClassWeight = None
    class_sizes: Array | None = None  # The weight in each class, if not that of ``targets``.
    row_weights: Array | None = None
    ties: str = "first"

    def check(self) -> None:
        """Refuse rules that cannot be followed."""
        check_weights(self.weights)
        check_ties(self.ties)
        if self.class_weight is not None and isinstance(self.targets, Labels):
            class_factors(self.class_weight, self.targets.classes)

    def pools(self, ranks: Array, rows: Array) -> Pools:
        """Make a pool of each of these training rows."""
        return Pools.of_rows(ranks, rows, self.targets, self.row_weights)

    def cast_padded(
        self,
        found: Neighbors,
        first: int,
        among: Eligible | None,
        left_out: slice | Array | None = None,
    ) -> Ballots:
        """Weigh the neighbours of the queries from ``first`` on. Padding has no vote."""
        return self.cast(*flat_neighbors(found, first), left_out, among)

    def cast(
        self,
        distances: Array,
        rows: Array,
        offsets: Array | None = None,
        left_out: slice | Array | None = None,
        among: Eligible | None = None,
    ) -> Ballots:
        """Weigh the neighbours from ``kneighbors``, or flat ones that ``offsets`` divides by query.

        ``left_out`` and ``among`` are as in `by_class`.
        """
        if offsets is None:
            offsets = np.arange(0, rows.size + 1, rows.shape[1], dtype=np.int64)
        rows, weights = rows.ravel(), self.by_distance(distances, offsets)
        strengths = None if self.row_weights is None else self.row_weights[rows]
        if self.class_weight is not None and isinstance(self.targets, Labels):
            factors = self.by_class(self.targets.codes[0][rows], offsets, left_out, among)
            strengths = factors if strengths is None else strengths * factors
        if strengths is not None:
            weights *= strengths
        if self.row_weights is not None:
            _rescale_each(offsets, weights)
        return Ballots(offsets, rows, weights, self.targets, self.n_threads)

    def by_distance(self, distances: Array, offsets: Array) -> Array:
        """Return the flat weights that ``weights`` gives to neighbours at these distances."""
        check_weights(self.weights)
        if callable(self.weights):
            return _custom_weights(self.weights, distances, offsets)
        weights = np.ones(distances.size)
        if self.weights == "distance":
            _inverse_distances(offsets, distances.ravel(), weights)
        return weights

    def by_class(
        self, voters: Array, offsets: Array, left_out: slice | Array | None, among: Eligible | None
    ) -> Array:
        """Return the weights that ``class_weight`` gives to voters with these codes.

        The queries may be the training rows ``left_out``, which then do not count in their class.
        Nor do the rows that a query may not choose ``among``.
        """
        labels, weights = self.targets, self.row_weights
        assert isinstance(labels, Labels)
        if (factors := class_factors(self.class_weight, labels.classes)) is not None:
            return factors.take(voters)
        if among is not None:
            return 1 / eligible_in_class(among, labels, weights, offsets, voters)
        known = class_sizes(labels, weights) if self.class_sizes is None else self.class_sizes
        sizes: Array = known[voters]
        if left_out is not None:
            counts = np.diff(offsets)
            own = 1 if weights is None else np.repeat(weights[left_out], counts)
            is_alike = voters == np.repeat(labels.codes[0][left_out], counts)
            sizes = np.maximum(sizes - is_alike * own, sizes * 2.0**-53)  # Rounding may leave 0.
        return 1 / sizes


def among_voters(request: Request, row_weights: Array | None) -> Request:
    """Keep the rows of weight 0 out of a request's answer."""
    if row_weights is None or row_weights.all():
        return request
    voters = only_rows(row_weights > 0, len(request.queries))
    return request._replace(eligible=request.eligible & voters, is_filtered=True)


def flat_neighbors(found: Neighbors, first: int) -> tuple[Array, Array, Array]:
    """Return what `Vote.cast` takes, for the queries from ``first`` on. Each must have a row."""
    if found.rows[:, -1].max() != NO_ROW:
        return *found, np.arange(0, found.rows.size + 1, found.rows.shape[1], dtype=np.int64)
    counts, distances, rows = unpadded(found)
    if not counts.all():
        raise NoNeighborsError(first + int(counts.argmin()))
    return distances, rows, offsets_of(counts)


def check_ties(ties: object) -> None:
    """Refuse a ``ties`` parameter that names no rule."""
    if not (isinstance(ties, str) and ties in ("first", "share")):
        raise InvalidParameterError(f"ties must be 'first' or 'share', got {ties!r}.")


def check_weights(weights: Weights, metric: type[Metric] = Metric) -> None:
    """Refuse a ``weights`` parameter that names no weighting, or none that suits the metric."""
    named = isinstance(weights, str) and weights in ("uniform", "distance")
    if not (named or weights is None or callable(weights)):
        raise InvalidParameterError(
            f"weights must be 'uniform', 'distance' or a callable, got {weights!r}."
        )
    if weights == "distance" and metric.may_be_negative:
        raise InvalidParameterError(
            f"weights='distance' does not suit metric={metric.name!r}, whose distances may be "
            "negative. Use uniform weights or a function, or else the cosine metric."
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


@plain_kernel(lambda weights: len(weights))
def _rescale_each(offsets: Array, weights: Array) -> None:
    for query in range(len(offsets) - 1):
        rescale(weights, offsets[query], offsets[query + 1])


@plain_kernel(lambda weights: len(weights))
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
            unit = np.ldexp(0.5, math.frexp(nearest)[1])
            for i in range(start, stop):
                weights[i] = unit / distances[i]
        else:
            for i in range(start, stop):
                weights[i] = 1.0 if distances[i] == nearest else 0.0
