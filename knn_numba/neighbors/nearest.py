"""Queries for a fixed number of neighbours."""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple, overload

import numpy as np

from knn_numba.estimator.validation import positive_integer
from knn_numba.neighbors.base import (
    BLOCK_NEIGHBORS,
    BLOCK_QUERIES,
    NeighborsBase,
    Queries,
    neighbor_count,
)
from knn_numba.neighbors.graph import as_graph, check_mode
from knn_numba.neighbors.vote import Ballots, Weights, cast_ballots
from knn_numba.runtime.arrays import Array
from knn_numba.runtime.gpu_arrays import beside, is_on_gpu, to_host
from knn_numba.runtime.threads import spans


class Explanation(NamedTuple):
    """Predictions, and the neighbours behind them, nearest first.

    Attributes
    ----------
    prediction : array
        What ``predict`` returns.
    rows, distances : arrays of shape (n_queries, n_neighbors)
        What ``kneighbors`` returns.
    targets : array of shape (n_queries, n_neighbors) or (n_queries, n_neighbors, n_outputs)
        Each neighbour's label or target.
    shares : array of shape (n_queries, n_neighbors)
        Each neighbour's share of the vote. A query's shares sum to 1.
    """

    prediction: Array
    rows: Array
    distances: Array
    targets: Array
    shares: Array


class KNeighborsMixin(NeighborsBase):
    """Adds ``kneighbors`` and its graph."""

    n_neighbors: int

    @overload
    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: Literal[True] = True
    ) -> tuple[Array, Array]: ...

    @overload
    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, *, return_distance: Literal[False]
    ) -> Array: ...

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> tuple[Array, Array] | Array:
        """Find each query's nearest training rows, ordered by distance and then by row.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features), optional
            By default the training rows, each left out of its own neighbours.
        n_neighbors : int, optional
            By default the estimator's.
        return_distance : bool, default=True

        Returns
        -------
        distances : float64 array of shape (n_queries, n_neighbors)
            Only if ``return_distance`` is true.
        rows : int64 array of shape (n_queries, n_neighbors)
        """
        queries = self._queries(X)
        k = self._neighbor_count(n_neighbors, queries)
        if not queries.leave_out and (return_distance or is_on_gpu(queries.matrix)):
            found = self._index.nearest(queries.matrix, k, queries.n_threads)
            rows = beside(X, found[1])
            return (beside(X, found[0]), rows) if return_distance else rows
        rows = np.empty((len(queries.matrix), k), np.int64)
        distances = np.empty(rows.shape) if return_distance else None
        for span, block_distances, block_rows in self._nearest_blocks(queries, k):
            rows[span] = block_rows
            if distances is not None:
                distances[span] = block_distances
        return beside(X, rows) if distances is None else (distances, rows)

    def kneighbors_graph(
        self, X: Any = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> Any:
        """Return `kneighbors` as a CSR matrix of shape (n_queries, n_samples_fit_).

        Its entries are ones, or distances if ``mode`` is ``"distance"``.
        """
        check_mode(mode)
        distances, rows = map(to_host, self.kneighbors(X, n_neighbors))
        offsets = np.arange(0, rows.size + 1, rows.shape[1])
        return as_graph(offsets, distances.ravel(), rows.ravel(), self.n_samples_fit_, mode)

    def _check_params(self) -> None:
        super()._check_params()
        if self.n_neighbors is not None:  # As in scikit-learn, each query may then give its own.
            positive_integer(self.n_neighbors, "n_neighbors")

    def _neighbor_count(self, n_neighbors: int | None, queries: Queries) -> int:
        return neighbor_count(n_neighbors, self.n_neighbors, self.n_samples_fit_, queries.leave_out)

    def _nearest_blocks(self, queries: Queries, k: int) -> Iterator[tuple[slice, Array, Array]]:
        matrix, leave_out, n_threads = queries
        for span in spans(len(matrix), min(BLOCK_QUERIES, max(1, BLOCK_NEIGHBORS // k))):
            distances, rows = map(
                to_host, self._index.nearest(matrix[span], k + leave_out, n_threads)
            )
            if leave_out:
                others = rows != np.arange(span.start, span.stop)[:, None]
                # A row that earlier duplicates have crowded out gives up its last neighbour.
                others[others.all(axis=1), -1] = False
                distances, rows = distances[others].reshape(-1, k), rows[others].reshape(-1, k)
            yield span, distances, rows

    def _ballots(self, queries: Queries, weights: Weights) -> Iterator[tuple[slice, Ballots]]:
        k = self._neighbor_count(None, queries)
        for span, distances, rows in self._nearest_blocks(queries, k):
            yield span, self._cast(distances, rows, weights, span if queries.leave_out else None)

    def _cast(
        self, distances: Array, rows: Array, weights: Weights, left_out: slice | None = None
    ) -> Ballots:
        """Weigh what ``kneighbors`` found, for new queries or for the rows ``left_out``."""
        return cast_ballots(distances, rows, weights)


class KNeighborsVoter(KNeighborsMixin):
    """Adds ``explain``."""

    weights: Weights

    def explain(self, X: Any) -> Explanation:
        """Return the predictions together with their neighbours, from one search.

        With ``X=None``, each training row is predicted from the others.
        """
        distances, rows = map(to_host, self.kneighbors(X))
        ballots = self._cast(distances, rows, self.weights, slice(None) if X is None else None)
        prediction, targets = self._outcome(ballots, rows)
        weights = ballots.weights.reshape(rows.shape)
        shares = weights / weights.cumsum(axis=1)[:, -1:]  # Summed in the vote's own order.
        parts = prediction, rows, distances, targets, shares
        return Explanation(*(beside(X, part) for part in parts))

    def _outcome(self, ballots: Ballots, rows: Array) -> tuple[Array, Array]:
        """Return what ``ballots`` predict, and the targets of ``rows``."""
        raise NotImplementedError
