"""Distances, selection and graphs in one call, without keeping an estimator."""

import math
from typing import Any

import numpy as np

from knn_numba.distances.resolve import MetricLike, choose_metric, kind_of
from knn_numba.estimator.sparse_input import is_scipy_sparse
from knn_numba.estimator.validation import (
    Domain,
    InvalidParameterError,
    as_matrix,
    check_values,
    positive_integer,
    training_rows,
)
from knn_numba.filters.conditions import Sizes, Where, as_filter
from knn_numba.neighbors.base import fitted_rows
from knn_numba.neighbors.fitted import check_square, metric_domain, sparse_device
from knn_numba.neighbors.unsupervised import NearestNeighbors
from knn_numba.rows.gpu import is_on_gpu, on_device_of, to_device_of
from knn_numba.rows.sparse import SparseRows
from knn_numba.runtime.arrays import Array
from knn_numba.runtime.threads import thread_count
from knn_numba.search.pairwise import all_distances
from knn_numba.search.plan.devices import choose_gpus, gpus_for_table
from knn_numba.search.topk import smallest


def pairwise_distances(
    X: Any,
    Y: Any = None,
    metric: MetricLike = "euclidean",
    *,
    n_jobs: int | None = None,
    device: str = "cpu",
    **metric_params: Any,
) -> Array:
    """Return the distance from every row of ``X`` to every row of ``Y``.

    The values are those that an estimator fitted on ``Y`` gives for the queries ``X``.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_x, n_features)
        The queries.
    Y : array-like or sparse matrix of shape (n_y, n_features), optional
        By default ``X``. The diagonal is then 0, except under a function, "inner_product",
        "precomputed" and "nan_euclidean".
    metric, n_jobs, device
        As in `NearestNeighbors`.
    **metric_params
        The metric's parameters, such as ``p``, ``w``, ``V`` or ``VI``.

    Returns
    -------
    distances : float64 array of shape (n_x, n_y)
        A row for each row of ``X``.
    """
    device = sparse_device(device) if is_scipy_sparse(X) or is_scipy_sparse(Y) else device
    parameters = None if kind_of(metric).is_precomputed else metric_params  # It ignores them.
    n_threads, choice = thread_count(n_jobs), choose_metric(metric, 2, parameters)
    gpus = choose_gpus(device, choice.kind, data_on_gpu=is_on_gpu(X) or is_on_gpu(Y))
    domain = metric_domain(choice.kind)
    queries = as_matrix(X, keep_on_gpu=bool(gpus), sparse=True)
    others = queries if Y is None else as_matrix(Y, "Y", keep_on_gpu=bool(gpus), sparse=True)
    check_values(queries, domain, n_threads)
    if choice.kind.is_precomputed:
        if Y is None:
            check_square(queries)
        elif queries.shape[1] != len(others):
            raise ValueError(f"A precomputed X needs {len(others)} columns, one per row of Y.")
        if isinstance(queries, SparseRows):  # What a graph leaves out is not 0.
            return queries.to_scipy().astype(np.float64)
        return to_device_of(X, queries.astype(np.float64))
    if queries.shape[1] != others.shape[1]:
        raise ValueError(f"X has {queries.shape[1]} features, but Y has {others.shape[1]}.")
    rows = training_rows(others, domain, n_threads, "Y", copy=False)
    choice.kind.check_rows(queries)
    built = choice.build(rows)
    if device == "auto" and not gpus and built.runs_on_gpu:
        gpus = gpus_for_table(queries, rows, built, n_threads)
    are_rows = Y is None or Y is X
    distances = all_distances(queries, rows, built, n_threads, gpus, are_rows=are_rows)
    if Y is None and built.is_builtin and not (built.admits_nan or built.may_be_negative):
        with on_device_of(distances):  # As in scikit-learn, this goes for a zero row's cosine too.
            distances.reshape(-1)[:: len(distances) + 1] = 0.0
    return to_device_of(X, distances)


def top_k(values: Any, k: int, *, n_jobs: int | None = None) -> tuple[Array, Array]:
    """Select the ``k`` smallest values of each row, ordered by value and then by column.

    Parameters
    ----------
    values : array-like of shape (n_rows, n_columns)
        May hold infinities, but not NaN.
    k : int
        How many to select from each row.
    n_jobs : int, optional
        As in `NearestNeighbors`.

    Returns
    -------
    smallest : float64 array of shape (n_rows, k)
        The values, in rising order.
    columns : int64 array of shape (n_rows, k)
        Where each one stands in its row.
    """
    n_threads = thread_count(n_jobs)
    matrix = as_matrix(values, "values")
    k = positive_integer(k, "k")
    if k > matrix.shape[1]:
        raise ValueError(f"k = {k} is more than the {matrix.shape[1]} columns of values.")
    check_values(matrix, Domain(-math.inf, math.inf), n_threads, "values")
    return smallest(matrix, k, n_threads)


def kneighbors_graph(
    X: Any,
    n_neighbors: int,
    *,
    mode: str = "connectivity",
    include_self: bool | str = False,
    where: Where = None,
    **params: Any,
) -> Any:
    """Return the CSR graph from each row of ``X`` to its nearest rows.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_rows, n_features), or NearestNeighbors
        A fitted estimator brings its own rows and parameters.
    n_neighbors : int
        The neighbours of each row.
    mode : {"connectivity", "distance"}, default="connectivity"
        Store ones, or distances.
    include_self : bool or "auto", default=False
        Whether a row may be its own neighbour. "auto" says yes for "connectivity" only.
    where : boolean array-like of shape (n_rows,) or filter, optional
        Which rows each row may have. See `knn_numba.filters`.
    **params
        Parameters of `NearestNeighbors`, such as ``metric``, ``p`` and ``n_jobs``.

    Returns
    -------
    graph : CSR matrix of shape (n_rows, n_rows)
        It needs SciPy, from the extra ``sparse``.
    """
    k = positive_integer(n_neighbors, "n_neighbors")
    model, queries = _graph_search(X, include_self, mode, params)
    where = _among_rows(where, model) if queries is not None else where
    return model.kneighbors_graph(queries, k, mode, where=where)


def radius_neighbors_graph(
    X: Any,
    radius: float,
    *,
    mode: str = "connectivity",
    include_self: bool | str = False,
    where: Where = None,
    **params: Any,
) -> Any:
    """Return the CSR graph from each row of ``X`` to the rows within ``radius``.

    The other parameters are those of `kneighbors_graph`.
    """
    model, queries = _graph_search(X, include_self, mode, params)
    where = _among_rows(where, model) if queries is not None else where
    return model.radius_neighbors_graph(queries, radius, mode, where=where)


def _among_rows(where: Where, model: NearestNeighbors) -> Where:
    """Give the rows, as queries, their own keys wherever a filter has none for them."""
    if where is None:
        return None
    sizes = Sizes(*fitted_rows(model).numbering, model.n_samples_fit_, are_own=True)
    return as_filter(where).for_own_rows(sizes)


def _graph_search(
    X: Any, include_self: bool | str, mode: str, params: dict[str, Any]
) -> tuple[NearestNeighbors, Any]:
    """Return an estimator fitted on ``X``, and the queries that give the graph among its rows."""
    if include_self not in (True, False, "auto"):
        raise InvalidParameterError(f"include_self must be a bool or 'auto', got {include_self!r}.")
    included = mode == "connectivity" if include_self == "auto" else include_self
    if not isinstance(X, NearestNeighbors):
        return NearestNeighbors(**params).fit(X), X if included else None
    own = X.get_params() | {"n_jobs": params.get("n_jobs")}
    if differing := [name for name in params if repr(params[name]) != repr(own.get(name))]:
        raise InvalidParameterError(f"{differing[0]} differs from that of the fitted {X!r}.")
    return X, fitted_rows(X).rows if included else None
