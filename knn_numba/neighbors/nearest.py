"""Queries for a fixed number of neighbours."""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple, overload

import numpy as np

from knn_numba.estimator.targets import Labels
from knn_numba.estimator.validation import positive_integer
from knn_numba.filters.conditions import Where
from knn_numba.neighbors.base import NeighborsBase, neighbor_count
from knn_numba.neighbors.graph import as_graph, check_mode
from knn_numba.rows.gpu import is_on_gpu, to_device_of, to_host
from knn_numba.runtime.arrays import Array
from knn_numba.search.request import NO_ROW, Neighbors, Request, unpadded
from knn_numba.voting.ballots import Ballots
from knn_numba.voting.polls import polls, whole_poll
from knn_numba.voting.vote import Vote


class Explanation(NamedTuple):
    """Predictions, and the neighbours behind them, nearest first.

    Attributes
    ----------
    prediction : array
        What ``predict`` returns.
    rows, distances : arrays of shape (n_queries, n_neighbors)
        What ``kneighbors`` returns, among the rows whose weight is not 0.
    targets : array of shape (n_queries, n_neighbors) or (n_queries, n_neighbors, n_outputs)
        Each neighbour's label or target.
    shares : array of shape (n_queries, n_neighbors)
        Each neighbour's share of the vote. A query's shares sum to 1, unless rows that are not
        listed tie with its last neighbour and have the rest.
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
        self,
        X: Any = None,
        n_neighbors: int | None = None,
        return_distance: Literal[True] = True,
        *,
        where: Where = None,
    ) -> tuple[Array, Array]: ...

    @overload
    def kneighbors(
        self,
        X: Any = None,
        n_neighbors: int | None = None,
        *,
        return_distance: Literal[False],
        where: Where = None,
    ) -> Array: ...

    def kneighbors(
        self,
        X: Any = None,
        n_neighbors: int | None = None,
        return_distance: bool = True,
        *,
        where: Where = None,
    ) -> tuple[Array, Array] | Array:
        """Find each query's nearest training rows, ordered by distance and then by row.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features), optional
            By default the training rows, each left out of its own neighbours.
        n_neighbors : int, optional
            By default the estimator's.
        return_distance : bool, default=True
            If false, return the rows alone.
        where : boolean array-like of shape (n_samples_seen_,) or filter, optional
            Which rows each query may have. See `knn_numba.filters`.
            A query with too few is padded with infinite distances and the row ``n_samples_seen_``.

        Returns
        -------
        distances : float64 array of shape (n_queries, n_neighbors)
            Only if ``return_distance`` is true.
        rows : int64 array of shape (n_queries, n_neighbors)
            The neighbours' row numbers, from 0.
        """
        model = self._snapshot()
        fitted = model._fitted
        request = model._with_k(model._request(X, where), n_neighbors, X is None)
        if return_distance or is_on_gpu(request.queries):
            distances, positions = fitted.nearest(request)
            found = distances, fitted.numbering.numbers(positions, request.is_filtered)
            if not (fitted.gpus or is_on_gpu(X)):
                return found if return_distance else found[1]
            distances, rows = (
                to_host(part) if X is None else to_device_of(X, part) for part in found
            )
            return (distances, rows) if return_distance else rows
        rows = np.empty((len(request.queries), request.k), np.int64)
        for span, block in fitted.nearest_blocks(request):  # No table of distances is held.
            rows[span] = fitted.numbering.numbers(block.rows, request.is_filtered)
        return to_device_of(X, rows)

    def kneighbors_graph(
        self,
        X: Any = None,
        n_neighbors: int | None = None,
        mode: str = "connectivity",
        *,
        where: Where = None,
    ) -> Any:
        """Return `kneighbors` as a CSR matrix of shape (n_queries, n_samples_seen_).

        Its entries are ones, or distances if ``mode`` is ``"distance"``. It has none for padding.
        It needs SciPy, from the extra ``sparse``.
        """
        check_mode(mode)
        model = self._snapshot()
        request = model._with_k(model._request(X, where), n_neighbors, X is None)
        found = Neighbors(*map(to_host, model._fitted.nearest(request)))
        return as_graph(*unpadded(found), model._fitted.numbering, mode)

    def _check_params(self) -> None:
        super()._check_params()
        if self.n_neighbors is not None:  # As in scikit-learn, each query may then give its own.
            positive_integer(self.n_neighbors, "n_neighbors")

    def _with_k(self, request: Request, n_neighbors: int | None, leave_out: bool) -> Request:
        k = neighbor_count(n_neighbors, self.n_neighbors, self.n_samples_fit_, leave_out)
        return request.with_k(k)


class KNeighborsVoter(KNeighborsMixin):
    """Lets the k nearest vote, and adds ``explain``."""

    def explain(self, X: Any, *, where: Where = None) -> Explanation:
        """Return the predictions together with their neighbours, from one search.

        With ``X=None``, each training row is predicted from the others. ``where`` is as in
        `kneighbors`; padding has no share, and a target of 0, "" or None that means nothing.

        Returns
        -------
        Explanation
            The predictions, and each neighbour's row, distance, target and share of the vote.
        """
        model = self._snapshot()
        request, vote = model._with_k(model._request(X, where), None, X is None), model._vote()
        poll = whole_poll(model._fitted, request, vote, X is None)
        known, ballots, (distances, positions) = vote.targets, poll.ballots(vote), poll.nearest
        held = np.where(is_held := positions != NO_ROW, positions, 0)
        targets = known.decode(known.codes[:, held]) if isinstance(known, Labels) else known[held]
        targets[~is_held] = None if targets.dtype == object else np.zeros((), targets.dtype)
        rows = model._fitted.numbering.numbers(positions, padded=True)
        parts = ballots.predictions(), rows, distances, targets, poll.shares(vote)
        return Explanation(*(to_device_of(X, part) for part in parts))

    def _ballots(
        self, request: Request, vote: Vote, leave_out: bool
    ) -> Iterator[tuple[slice, Ballots]]:
        for poll in polls(self._fitted, self._with_k(request, None, leave_out), vote, leave_out):
            yield poll.span, poll.ballots(vote)
