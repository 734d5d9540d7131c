"""What the workers do with shards: build one, search it, and merge what several have found."""

from typing import Any, NamedTuple

import numpy as np

from knn_numba.distances.metric import Metric
from knn_numba.distributed.blocks import errors_in
from knn_numba.estimator.targets import encode_labels, real_targets
from knn_numba.estimator.validation import Domain, as_matrix, check_values
from knn_numba.neighbors import NearestNeighbors
from knn_numba.runtime.arrays import Array
from knn_numba.search.topk import smallest


class Summary(NamedTuple):
    """All that the client learns of a shard."""

    n_rows: int
    metric: type[Metric]
    classes: list[Array]  # This shard's own, for each output, if it has labels.
    counts: Array  # Its rows in each class of the first output.


class Placement(NamedTuple):
    """How a shard's rows and classes are numbered among all the shards'."""

    first_row: int
    codes: list[Array]  # For each output, the overall code of each of its own classes.


class Found(NamedTuple):
    """The best rows of some shards, by (distance, row).

    Their targets travel with them, so that the vote needs no one to hold all the targets.
    """

    distances: Array
    rows: Array
    targets: Array  # (n_queries, k, n_outputs): amounts or codes, or no outputs if none are wanted.


class Shard:
    """Consecutive training rows, their index and their targets."""

    def __init__(self, params: dict[str, Any], labelled: bool, X: Any, y: Any) -> None:
        matrix = as_matrix(X)
        self._classes: list[Array] = []
        if labelled:
            self._classes, codes = encode_labels(y, len(matrix))
            self._targets = codes.T
        elif y is None:
            self._targets = np.empty((len(matrix), 0))
        else:
            self._targets = real_targets(y, len(matrix)).reshape(len(matrix), -1)
        self._model = NearestNeighbors(**params, n_jobs=1)
        self._model._fit_index(matrix, None, copy_rows=False)  # No task changes its inputs.

    def search(self, place: Placement, k: int, with_targets: bool, queries: Array) -> Found:
        """Find each query's k nearest here, or all the rows if they are fewer."""
        index, k = self._model._index, min(k, len(self._targets))
        if self._model.device_ == "cpu":
            # A distance that overflows is an error only if it survives the merge.
            distances, rows = index._best(queries, np.full(len(queries), np.inf), k, 1)
        else:
            distances, rows = index.nearest(queries, k, 1)
        targets: Array = self._targets[rows] if with_targets else np.empty((*rows.shape, 0))
        for output, codes in enumerate(place.codes if with_targets else ()):
            targets[..., output] = codes[targets[..., output]]
        return Found(distances, place.first_row + rows, targets)

    def __sizeof__(self) -> int:
        return int(self._model._rows.nbytes + self._targets.nbytes)


def build(
    params: dict[str, Any], labelled: bool, place: str, X: Any, y: Any = None
) -> Shard | None:
    """Index one block of rows, unless it is empty."""
    with errors_in(place):
        if y is not None and len(y) != len(X):
            raise ValueError(
                f"X and y have inconsistent numbers of samples: {len(X)} and {len(y)}."
            )
        return Shard(params, labelled, X, y) if len(X) else None


def summarise(shard: Shard | None) -> Summary | None:
    if shard is None:
        return None
    counts = np.bincount(shard._targets[:, 0]) if shard._classes else np.empty(0)
    return Summary(len(shard._targets), type(shard._model._index.metric), shard._classes, counts)


def search(place: Placement, k: int, with_targets: bool, shard: Shard, queries: Array) -> Found:
    return shard.search(place, k, with_targets, queries)


def checked_queries(domain: Domain, place: str, X: Any) -> Array:
    """Check a block of queries once, for all the shards."""
    if not len(X):
        return np.empty(X.shape)
    with errors_in(place):
        matrix = as_matrix(X)
        check_values(matrix, domain, 1)
    return np.ascontiguousarray(matrix)


def merge(k: int, *parts: Found) -> Found:
    """Keep the k best of ``parts``, which are in the order of their rows.

    Side by side, equal distances then stand in the order of their rows, so a tie goes by column.
    """
    distances, rows, targets = (np.concatenate(field, axis=1) for field in zip(*parts, strict=True))
    distances, columns = smallest(distances, min(k, distances.shape[1]), 1)
    kept = np.arange(len(columns))[:, None], columns
    return Found(distances, rows[kept], targets[kept])
