"""scikit-learn's ``KDTree`` and ``BallTree``, as another way to call the same search."""

from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from knn_numba.distances.resolve import METRICS, MetricLike, kind_of
from knn_numba.estimator.validation import InvalidParameterError, as_matrix, positive_integer
from knn_numba.neighbors.base import fitted_rows
from knn_numba.neighbors.unsupervised import NearestNeighbors
from knn_numba.rows.sparse import to_scipy_if_sparse
from knn_numba.runtime.arrays import Array


class _Tree:
    valid_metrics: ClassVar[list[str]] = [
        name for name, kind in METRICS.items() if not kind.is_precomputed
    ]

    def __init__(
        self,
        X: Any,
        leaf_size: int = 40,
        metric: MetricLike = "minkowski",
        *,
        n_jobs: int | None = None,
        **metric_params: Any,
    ) -> None:
        if kind_of(metric).is_precomputed:
            raise ValueError(f"{type(self).__name__} takes rows, not precomputed distances.")
        settings: dict[str, Any] = {"leaf_size": leaf_size, "metric": metric, "n_jobs": n_jobs}
        model = NearestNeighbors(metric_params=metric_params, **settings)
        self._model = model.fit(as_matrix(X, sparse=True))  # A tree knows no column names.

    @cached_property
    def data(self) -> Any:
        """The training rows as float64, in which arithmetic on them cannot wrap around."""
        return to_scipy_if_sparse(fitted_rows(self._model).rows).astype(np.float64, copy=False)

    def query(
        self,
        X: Any,
        k: int = 1,
        return_distance: bool = True,
        dualtree: bool = False,
        breadth_first: bool = False,
        sort_results: bool = True,
    ) -> Any:
        """Return the distances and rows of each query's ``k`` nearest, or the rows alone.

        The last three parameters have no effect: results are ordered by distance and then by row.
        """
        if positive_integer(k, "k") > (n_rows := self._model.n_samples_fit_):
            raise ValueError(f"k = {k} is more than the tree's {n_rows} rows.")
        distances, rows = self._model.kneighbors(self._queries(X), k)
        return (distances, rows) if return_distance else rows

    def query_radius(
        self,
        X: Any,
        r: ArrayLike,
        return_distance: bool = False,
        count_only: bool = False,
        sort_results: bool = False,
    ) -> Any:
        """Return an array of the rows within ``r`` of each query, or only how many they are.

        ``r`` is one radius, or one for each query. With ``return_distance`` the result is
        (rows, distances), in that order. ``count_only`` works in bounded memory. ``sort_results``
        has no effect: results are always sorted.
        """
        if count_only and return_distance:
            raise ValueError("count_only and return_distance cannot both be true.")
        if r is None:
            raise InvalidParameterError("r must be a number of at least 0, got None.")
        queries = self._queries(X)
        radii = np.asarray(r).item() if np.size(r) == 1 else r
        if count_only:
            request = self._model._request(queries)
            blocks = self._model._blocks_within(request, radii, only_counts=True)
            return np.concatenate([hits.counts for hits in blocks])
        distances, rows = self._model.radius_neighbors(queries, radii)
        return (rows, distances) if return_distance else rows

    def _queries(self, X: Any) -> Array:
        queries, width = as_matrix(X, sparse=True), self._model.n_features_in_
        if queries.shape[1] != width:
            raise ValueError(f"X has {queries.shape[1]} features, but the tree has {width}.")
        return queries

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "data"}


class KDTree(_Tree):
    """Index rows for `query` and `query_radius`, by whichever algorithm is fastest for them.

    It takes every metric but "precomputed", and can be pickled.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_rows, n_features)
        The rows to search among.
    leaf_size, metric, n_jobs
        As in `NearestNeighbors`.
    **metric_params
        The metric's parameters, such as ``p``, ``w``, ``V`` or ``VI``.
    """


class BallTree(_Tree):
    """The same as `KDTree`, since every algorithm gives the same results."""
