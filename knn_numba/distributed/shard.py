"""What the workers do with shards: build one, search it, merge the results, and vote.

Only the merge knows a query's k-th distance. If a tie there may go on, every shard is asked again
for the sums of its rows at that distance.
"""

import zlib
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from knn_numba.distances.metric import Metric
from knn_numba.distributed.blocks import errors_in, row_count
from knn_numba.distributed.broadcast import Broadcast
from knn_numba.distributed.filtering import with_query_keys
from knn_numba.estimator.targets import Labels, Targets, encode_labels, real_targets
from knn_numba.estimator.validation import as_matrix, check_values
from knn_numba.neighbors.fitted import FittedRows, IndexParams, metric_domain
from knn_numba.neighbors.voters import row_weights
from knn_numba.rows.gpu import to_host
from knn_numba.rows.sparse import SparseRows
from knn_numba.runtime.arrays import Array
from knn_numba.search.checks import check_nearest
from knn_numba.search.merge import merge
from knn_numba.search.plan import execute
from knn_numba.search.request import NO_ROW, Neighbors, Request, empty_neighbors
from knn_numba.voting.ballots import Ballots
from knn_numba.voting.polls import Poll, open_queries
from knn_numba.voting.sums import Range, Terms, TieSums, ranges_of
from knn_numba.voting.ties import TieFinder
from knn_numba.voting.vote import Vote, among_voters


class ShardInfo(NamedTuple):
    """All that the client learns of a shard."""

    n_rows: int
    classes: list[Array]  # This shard's own, for each output, if it has labels.
    counts: Array  # Its rows in each class of the first output.
    has_votes: bool  # Whether any of its rows has a weight above 0.
    ranges: tuple[Range, Range]  # The limbs that the exact sums of its rows need.
    digest: int  # A checksum of its rows, targets and weights, in their order.


class Offsets(NamedTuple):
    """How a shard's rows and classes are numbered among all the shards'.

    That holds only for a shard with this ``digest``, which is the one that ``fit`` saw.
    """

    first_row: int
    codes: list[Array]  # For each output, the overall code of each of its own classes.
    digest: int


class Question(NamedTuple):
    """What is asked of the shards: each query's k nearest and, if there is one, their ``vote``.

    The vote has no training rows, since neighbours bring their own targets.
    """

    k: int
    vote: Vote | None
    ranges: tuple[Range, Range]  # Those of all the shards together.

    @property
    def shares_ties(self) -> bool:
        return self.vote is not None and self.vote.ties == "share"

    @property
    def depth(self) -> int:
        """The neighbours to search for. One more than k shows whether a tie goes on."""
        return self.k + self.shares_ties

    def terms(self, targets: Targets, weights: Array | None) -> Terms:
        assert self.vote is not None
        return Terms.of(targets, weights, self.vote.with_spreads, self.ranges)

    def targets(self, by_row: Array) -> Targets:
        """Take overall codes or amounts, ``[row, output]``, as the targets of training rows."""
        assert self.vote is not None
        known = self.vote.targets
        return Labels(known.classes, by_row.T.copy()) if isinstance(known, Labels) else by_row


class ShardNeighbors(NamedTuple):
    """The best rows of some shards, by (distance, row). A filter may leave them padded.

    Their targets and weights travel with them, so that no one need hold them all.
    """

    distances: Array
    rows: Array
    targets: Array  # (n_queries, k, n_outputs): amounts or codes, or no outputs if none are wanted.
    weights: Array  # (n_queries, k, 1), or no columns if there are none or none are wanted.


class ShardSums(NamedTuple):
    """Some shards' sums of the ties that the merged neighbours leave open."""

    queries: Array
    targets: Array  # [entry, output]: the overall codes, or the amounts, of one of its rows.
    sums: Array


class Shard:
    """Consecutive training rows, their index, their targets and their weights."""

    def __init__(
        self, params: IndexParams, device: str, labelled: bool, X: Any, y: Any, weights: Any
    ) -> None:
        matrix = as_matrix(X, sparse=True)
        self.weights = row_weights(weights, len(matrix))
        if labelled:
            self.targets: Targets = (labels := encode_labels(y, len(matrix)))
            self._by_row, classes, counts = labels.codes.T, labels.classes, labels.counts()
        else:
            amounts = np.empty(0) if y is None else real_targets(y, len(matrix))
            self.targets = self._by_row = amounts.reshape(len(matrix), -1)
            classes, counts = [], np.empty(0)
        self.fitted = FittedRows(matrix, params, device, 1)  # No task changes its inputs.
        has_votes = self.weights is None or bool(self.weights.any())
        ranges, digest = ranges_of(self.targets, self.weights), self._digest(classes)
        self.info = ShardInfo(len(matrix), classes, counts, has_votes, ranges, digest)

    def __sizeof__(self) -> int:
        return int(self.fitted.rows.nbytes + self._by_row.nbytes)

    def targets_of(self, rows: Array, offsets: Offsets) -> Array:
        """Return the amounts or the overall codes of some rows, with the outputs last."""
        targets: Array = self._by_row[rows]
        for output, codes in enumerate(offsets.codes):
            targets[..., output] = codes[targets[..., output]]
        return targets

    def _digest(self, classes: list[Array]) -> int:
        rows = to_host(self.fitted.rows)
        parts = [rows.starts, rows.columns, rows.values] if isinstance(rows, SparseRows) else [rows]
        digest = zlib.crc32(repr([known.tolist() for known in classes]).encode())
        for part in (*parts, self._by_row, *([] if self.weights is None else [self.weights])):
            digest = zlib.crc32(np.ascontiguousarray(part).ravel().view(np.uint8).data, digest)
        return digest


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
    question: Question,
    location: str,
    shard: Shard | None,
    of_rows: Broadcast,
    queries: Array,
    *query_keys: Any,
) -> ShardNeighbors:
    """Find each query's nearest in a shard, or all its rows if they are fewer.

    ``of_rows`` holds a filter on this shard's rows, and ``query_keys`` complete it.
    """
    shard = _as_it_was(shard, offsets)
    k = min(question.depth, shard.info.n_rows)
    distances, rows = empty_neighbors(0, k)
    if len(queries):
        request = _request(question, location, shard, of_rows, queries, query_keys)
        # Nothing is checked here: a distance that overflows is an error only if it is kept.
        distances, rows = execute.search(shard.fitted.segments, request._replace(k=k))
    targets: Array = np.empty((*rows.shape, 0))
    weights = targets
    if question.vote:
        targets = shard.targets_of(places := np.minimum(rows, shard.info.n_rows - 1), offsets)
        weights = weights if shard.weights is None else shard.weights[places][..., None]
    rows[rows != NO_ROW] += offsets.first_row
    return ShardNeighbors(distances, rows, targets, weights)


def open_ties(question: Question, found: ShardNeighbors) -> tuple[Array, Array]:
    """Return the queries whose tie may go on beyond the merged neighbours, and its distance."""
    queries = open_queries(Neighbors(*found[:2]), question.k)
    queries = queries if found.rows.shape[1] > question.k else queries[:0]
    return queries, found.distances[queries, question.k - 1]


def sum_ties(
    offsets: Offsets,
    question: Question,
    location: str,
    ties: tuple[Array, Array],
    shard: Shard | None,
    of_rows: Broadcast,
    queries: Array,
    *query_keys: Any,
) -> ShardSums | None:
    """Sum a shard's part of the `open_ties`, if there are any. The rest is as in `search`."""
    shard, (opened, radii) = _as_it_was(shard, offsets), ties
    if not len(opened):
        return None
    assert question.vote is not None
    terms = partial(question.terms, shard.targets, shard.weights)
    finder = shard.fitted.derived(("ties", question.vote.with_spreads), lambda: TieFinder(terms()))
    request = _request(question, location, shard, of_rows, queries, query_keys)
    own, examples, sums = finder.sums(
        shard.fitted, request.of_queries(opened)._replace(radii=radii)
    )
    return ShardSums(opened[own], shard.targets_of(examples, offsets), sums)


def _as_it_was(shard: Shard | None, offsets: Offsets) -> Shard:
    if shard is None or shard.info.digest != offsets.digest:
        raise ValueError(
            f"The shard from row {offsets.first_row:,} on was lost with its worker, and came out "
            "otherwise when it was computed again. X, y and sample_weight must give the same rows "
            "in the same order each time, as files do and a shuffle does not. Call fit again."
        )
    return shard


def _request(
    question: Question,
    location: str,
    shard: Shard,
    of_rows: Broadcast,
    queries: Array,
    query_keys: tuple[Any, ...],
) -> Request:
    with errors_in(location):
        where = with_query_keys(of_rows.open(), query_keys)
        request = shard.fitted.filtered(Request(queries, question.depth), where)
    return among_voters(request, shard.weights) if question.vote else request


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


def merged_sums(question: Question, *parts: ShardSums | None) -> ShardSums | None:
    """Add up some shards' sums. They are exact, so how the rows were divided leaves no trace."""
    if not (held := [part for part in parts if part is not None and len(part.queries)]):
        return None
    queries, targets, sums = map(np.concatenate, zip(*held, strict=True))
    kinds = question.terms(question.targets(targets), None).kinds_of(np.arange(len(queries)))
    queries, examples, sums = TieSums(queries, np.arange(len(queries)), sums).merged(kinds)
    return ShardSums(queries, targets[examples], sums)


def _ballots(question: Question, found: ShardNeighbors, last: ShardSums | None) -> Ballots:
    """Cast the vote, taking each neighbour and each entry of the sums as a training row."""
    assert question.vote is not None
    by_row, weights = found.targets.reshape(found.rows.size, -1), found.weights.ravel()
    sums = None
    if last is not None:
        sums = TieSums(last.queries, len(by_row) + np.arange(len(last.queries)), last.sums.copy())
        by_row = np.concatenate([by_row, last.targets])
    vote = question.vote._replace(
        targets=question.targets(by_row), row_weights=weights if len(weights) else None
    )
    places = np.arange(found.rows.size).reshape(found.rows.shape)
    nearest = Neighbors(found.distances, np.where(found.rows == NO_ROW, NO_ROW, places))
    terms = question.terms(vote.targets, vote.row_weights) if question.shares_ties else None
    return Poll.of(nearest, question.k, vote, terms, sums).ballots(vote)


# One of the functions below. It is given the ballots or, if there is no vote, the neighbours.
Finish: TypeAlias = Callable[[Any], list[Array]]


def finished(
    metric: type[Metric],
    question: Question,
    finish: Finish,
    metas: list[Array],
    location: str,
    found: ShardNeighbors,
    last: ShardSums | None = None,
) -> list[Array]:
    """Check a block's neighbours among all the shards, and ``finish`` them."""
    if not len(found.rows):
        return metas
    nearest = Neighbors(found.distances, found.rows).first(question.k)
    check_nearest(metric, nearest, padded=True, warns=not question.shares_ties)
    with errors_in(location):
        answers = finish(_ballots(question, found, last) if question.vote else nearest)
    return [each.reshape(-1, *meta.shape[1:]) for each, meta in zip(answers, metas, strict=True)]


def neighbors(n_rows: int, found: Neighbors) -> list[Array]:
    return [found.distances, np.minimum(found.rows, n_rows)]


def predictions(ballots: Ballots) -> list[Array]:
    return [ballots.predictions()]


def means_and_spreads(ballots: Ballots) -> list[Array]:
    return [means := ballots.predictions(), ballots.spreads(means)]
