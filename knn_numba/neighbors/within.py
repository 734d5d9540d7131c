"""Queries for all the neighbours within a radius."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, Literal, overload

import numpy as np
from numpy.typing import ArrayLike

from knn_numba.estimator.validation import InvalidParameterError
from knn_numba.neighbors.base import NeighborsBase, Queries
from knn_numba.neighbors.graph import as_graph, check_mode
from knn_numba.neighbors.vote import Ballots, Weights, cast_ballots
from knn_numba.runtime.arrays import Array
from knn_numba.runtime.gpu_arrays import to_host
from knn_numba.search.index import Index


class RadiusNeighborsMixin(NeighborsBase):
    """Adds ``radius_neighbors`` and its graph."""

    radius: float

    @overload
    def radius_neighbors(
        self,
        X: Any = None,
        radius: ArrayLike | None = None,
        return_distance: Literal[True] = True,
        sort_results: bool = False,
    ) -> tuple[Array, Array]: ...

    @overload
    def radius_neighbors(
        self,
        X: Any = None,
        radius: ArrayLike | None = None,
        *,
        return_distance: Literal[False],
        sort_results: bool = False,
    ) -> Array: ...

    def radius_neighbors(
        self,
        X: Any = None,
        radius: ArrayLike | None = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> tuple[Array, Array] | Array:
        """Find the training rows at most ``radius`` away, ordered by distance and then by row.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features), optional
            By default the training rows, each left out of its own neighbours.
        radius : float or array-like of shape (n_queries,), optional
            By default the estimator's.
        return_distance : bool, default=True
        sort_results : bool, default=False
            Has no effect: results are always sorted.

        Returns
        -------
        distances : object array of shape (n_queries,), holding float64 arrays
            Only if ``return_distance`` is true.
        rows : object array of shape (n_queries,), holding int64 arrays
        """
        offsets, distances, rows = self._within(self._queries(X), radius)
        if return_distance:
            return _ragged(distances, offsets), _ragged(rows, offsets)
        return _ragged(rows, offsets)

    def radius_neighbors_graph(
        self,
        X: Any = None,
        radius: ArrayLike | None = None,
        mode: str = "connectivity",
        sort_results: bool = False,
    ) -> Any:
        """Return `radius_neighbors` as a CSR matrix of shape (n_queries, n_samples_fit_).

        Its entries are ones, or distances if ``mode`` is ``"distance"``.
        """
        check_mode(mode)
        return as_graph(*self._within(self._queries(X), radius), self.n_samples_fit_, mode)

    def _check_params(self) -> None:
        super()._check_params()
        if self.radius is not None:  # As in scikit-learn, each query may then give its own.
            _checked_radius(self.radius, None)

    def _radius_index(self) -> Index:
        return self._index_on_cpu() if self.device == "auto" else self._index

    def _within(self, queries: Queries, radius: ArrayLike | None) -> tuple[Array, Array, Array]:
        matrix, leave_out, n_threads = queries
        reach = _checked_radius(self.radius if radius is None else radius, len(matrix))
        found = self._radius_index().within(to_host(matrix), reach, n_threads)
        return _without_themselves(0, *found) if leave_out else found

    def _ballots(self, queries: Queries, weights: Weights) -> Iterator[tuple[slice, Ballots]]:
        matrix, leave_out, n_threads = queries
        reach, start = _checked_radius(self.radius, len(matrix)), 0
        for counts, distances, rows in self._radius_index().blocks_within(matrix, reach, n_threads):
            offsets = np.cumsum(np.r_[0, counts])
            if leave_out:
                offsets, distances, rows = _without_themselves(start, offsets, distances, rows)
            yield slice(start, start + len(counts)), cast_ballots(distances, rows, weights, offsets)
            start += len(counts)


def _without_themselves(
    first_row: int, offsets: Array, distances: Array, rows: Array
) -> tuple[Array, Array, Array]:
    """Drop each query from its own neighbours. They are the training rows from ``first_row``."""
    others = rows != np.repeat(first_row + np.arange(len(offsets) - 1), np.diff(offsets))
    dropped_before = np.searchsorted(np.flatnonzero(~others), offsets)
    return offsets - dropped_before, distances[others], rows[others]


def _checked_radius(radius: ArrayLike, n_queries: int | None) -> float | Array:
    radii = np.asarray(radius)
    if radii.dtype.kind not in "iuf" or not np.all(radii >= 0):
        raise InvalidParameterError(f"radius must be a number of at least 0, got {radius!r}.")
    if radii.ndim == 0:
        return float(radii)
    if radii.shape != (n_queries,):
        raise InvalidParameterError(
            f"radius must be one number or, in a query, one per row; got shape {radii.shape}."
        )
    return radii.astype(np.float64)


def _ragged(flat: Array, offsets: Array) -> Array:
    parts = (flat[start:stop] for start, stop in pairwise(offsets.tolist()))
    return np.fromiter(parts, object, len(offsets) - 1)
