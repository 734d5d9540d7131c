"""What the workers do with shards: build one, search it, merge the results, and vote."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from knn_numba.distances.metric import Metric
from knn_numba.distributed.blocks import errors_in, row_count
from knn_numba.distributed.broadcast import Broadcast
from knn_numba.distributed.filtering import with_query_keys
from knn_numba.estimator.targets import Labels, encode_labels, real_targets
from knn_numba.estimator.validation import as_matrix, check_values
from knn_numba.neighbors.fitted import FittedRows, IndexParams, metric_domain
from knn_numba.neighbors.voters import row_weights
from knn_numba.runtime.arrays import Array
from knn_numba.runtime.sparse_rows import SparseRows
from knn_numba.search.checks import check_nearest
from knn_numba.search.merge import merge
from knn_numba.search.request import NO_ROW, Neighbors, Request, empty_neighbors
from knn_numba.voting.ballots import Ballots
from knn_numba.voting.vote import Vote, among_voters


class ShardInfo(NamedTuple):
    """All that the client learns of a shard."""

    n_rows: int
    classes: list[Array]  # This shard's own, for each output, if it has labels.
    counts: Array  # Its rows in each class of the first output.
    has_votes: bool  # Whether any of its rows has a weight above 0.


class Offsets(NamedTuple):
    """How a shard's rows and classes are numbered among all the shards'."""

    first_row: int
    codes: list[Array]  # For each output, the overall code of each of its own classes.


class ShardNeighbors(NamedTuple):
    """The best rows of some shards, by (distance, row). A filter may leave them padded.

    Their targets and weights travel with them, so that no one need hold them all.
    """

    distances: Array
    rows: Array
    targets: Array  # (n_queries, k, n_outputs): amounts or codes, or no outputs if none are wanted.
    weights: Array  # (n_queries, k, 1), or no columns if there are none or none are wanted.

    def ballots(self, vote: Vote) -> Ballots:
        """Cast ``vote`` with these targets in location of its own, each as a row of its own."""
        places = np.arange(self.rows.size).reshape(self.rows.shape)
        found = Neighbors(self.distances, np.where(self.rows == NO_ROW, NO_ROW, places))
        own = self.targets.reshape(self.rows.size, -1)
        targets = (
            Labels(vote.targets.classes, own.T.copy()) if isinstance(vote.targets, Labels) else own
        )
        weights = self.weights.ravel() if self.weights.size else None
        return vote._replace(targets=targets, row_weights=weights).cast_padded(found, 0, None)


class Shard:
    """Consecutive training rows, their index, their targets and their weights."""

    def __init__(
        self, params: IndexParams, device: str, labelled: bool, X: Any, y: Any, weights: Any
    ) -> None:
        matrix = as_matrix(X, sparse=True)
        self._weights = row_weights(weights, len(matrix))
        has_votes = self._weights is None or bool(self._weights.any())
        if labelled:
            labels = encode_labels(y, len(matrix))
            self._targets = labels.codes.T
            self.info = ShardInfo(len(matrix), labels.classes, labels.counts(), has_votes)
        else:
            amounts = np.empty(0) if y is None else real_targets(y, len(matrix))
            self._targets = amounts.reshape(len(matrix), -1)
            self.info = ShardInfo(len(matrix), [], np.empty(0), has_votes)
        self.fitted = FittedRows(matrix, params, device, 1)  # No task changes its inputs.

    def __sizeof__(self) -> int:
        return int(self.fitted.rows.nbytes + self._targets.nbytes)


def build(
    params: IndexParams,
    device: str,
    labelled: bool,
    location: str,
    X: Any,
    y: Any = None,
    weights: Any = None,
) -> Shard | None:
    """Index one block of rows, unless it is empty."""
    with errors_in(location):
        if y is not None and len(y) != row_count(X):
            raise ValueError(
                f"X and y have inconsistent numbers of samples: {row_count(X)} and {len(y)}."
            )
        return Shard(params, device, labelled, X, y, weights) if row_count(X) else None


def describe(shard: Shard | None) -> ShardInfo | None:
    return None if shard is None else shard.info


def search(
    offsets: Offsets,
    k: int,
    with_targets: bool,
    location: str,
    shard: Shard,
    of_rows: Broadcast,
    queries: Array,
    *query_keys: Any,
) -> ShardNeighbors:
    """Find each query's k nearest in a shard, or all its rows if they are fewer.

    ``of_rows`` holds a filter on this shard's rows, and ``query_keys`` complete it.
    """
    k = min(k, shard.info.n_rows)
    distances, rows = empty_neighbors(0, k)
    if len(queries):
        with errors_in(location):
            where = with_query_keys(of_rows.open(), query_keys)
            request = shard.fitted.filtered(Request(queries, k), where)
        request = among_voters(request, shard._weights) if with_targets else request
        # Nothing is checked here: a distance that overflows is an error only if it is kept.
        distances, rows = shard.fitted.segments.search(request)
    targets: Array = np.empty((*rows.shape, 0))
    weights = targets
    if with_targets:
        targets = shard._targets[places := np.minimum(rows, shard.info.n_rows - 1)]
        weights = weights if shard._weights is None else shard._weights[places][..., None]
        for output, codes in enumerate(offsets.codes):
            targets[..., output] = codes[targets[..., output]]
    rows[rows != NO_ROW] += offsets.first_row
    return ShardNeighbors(distances, rows, targets, weights)


def checked_queries(metric: type[Metric], location: str, X: Any) -> Array:
    """Check a block of queries once, for all the shards."""
    if not row_count(X):
        return np.empty(X.shape)
    with errors_in(location):
        matrix = as_matrix(X, sparse=True)
        check_values(matrix, metric_domain(metric), 1)
        metric.check_rows(matrix)
    return matrix if isinstance(matrix, SparseRows) else np.ascontiguousarray(matrix)


def merged(k: int, *parts: ShardNeighbors) -> ShardNeighbors:
    best, carried = merge(parts, k)
    return ShardNeighbors(*best, *carried)


Finish: TypeAlias = Callable[[ShardNeighbors], list[Array]]


def finished(
    metric: type[Metric], finish: Finish, metas: list[Array], location: str, found: ShardNeighbors
) -> list[Array]:
    """Check a block's neighbours among all the shards, and ``finish`` them by a function below."""
    if not len(found.rows):
        return metas
    check_nearest(metric, Neighbors(found.distances, found.rows), padded=True)
    with errors_in(location):
        pairs = zip(finish(found), metas, strict=True)
    return [answer.reshape(-1, *meta.shape[1:]) for answer, meta in pairs]


def neighbors(n_rows: int, found: ShardNeighbors) -> list[Array]:
    return [found.distances, np.minimum(found.rows, n_rows)]


def predictions(vote: Vote, found: ShardNeighbors) -> list[Array]:
    return [found.ballots(vote).predictions()]


def shares(vote: Vote, found: ShardNeighbors) -> list[Array]:
    return found.ballots(vote).shares()


def means_and_spreads(vote: Vote, found: ShardNeighbors) -> list[Array]:
    ballots = found.ballots(vote)
    return [means := ballots.predictions(), ballots.spreads(means)]
