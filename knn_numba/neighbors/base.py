"""What all neighbours estimators share: the training rows, their index, and checked queries."""

import copy
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self, TypeAlias

from knn_numba.distances.resolve import effective_name, resolve_metric
from knn_numba.estimator.base import Estimator
from knn_numba.estimator.validation import (
    FINITE,
    Domain,
    as_matrix,
    positive_integer,
    training_rows,
)
from knn_numba.neighbors.vote import Ballots, Weights
from knn_numba.runtime.arrays import Array, read_only
from knn_numba.runtime.gpu_arrays import to_host
from knn_numba.runtime.threads import thread_count
from knn_numba.search.choose import build_index, choose_gpu
from knn_numba.search.index import Index

MetricLike: TypeAlias = str | Callable[..., float]

# Neighbours held at a time on the way to a result: 24 MB with their distances and weights.
BLOCK_NEIGHBORS = 1 << 20
BLOCK_QUERIES = 1 << 18


class Queries(NamedTuple):
    """Checked query rows, and how to search for them."""

    matrix: Array  # CuPy's, if they and the index are on a GPU.
    leave_out: bool  # They are the training rows, and none is its own neighbour.
    n_threads: int


class IndexParams(NamedTuple):
    """The parameters that ``fit`` builds into the index, so that changing them needs a refit."""

    metric: MetricLike
    p: float
    metric_params: dict[str, Any] | None
    algorithm: str
    leaf_size: int


def metric_domain(metric: MetricLike) -> Domain:
    """Return the values on which ``metric`` is defined."""
    if metric == "precomputed":
        return Domain(low=0.0)
    return Domain(admits_nan=True) if metric == "nan_euclidean" else FINITE


def check_square(distances: Array) -> None:
    """Refuse precomputed distances among rows unless there is one for every pair."""
    if distances.shape[0] != distances.shape[1]:
        raise ValueError(f"A precomputed matrix must be square, but X has shape {distances.shape}.")


def neighbor_count(asked: int | None, default: int, n_rows: int, leave_out: bool = False) -> int:
    """Return a query's k, unless ``n_rows`` training rows cannot supply that many."""
    k = positive_integer(default if asked is None else asked, "n_neighbors")
    if k + leave_out > n_rows:
        raise ValueError(
            f"Expected n_neighbors {'<' if leave_out else '<='} n_samples_fit, "
            f"but n_neighbors = {k}, n_samples_fit = {n_rows}."
        )
    return k


class NeighborsBase(Estimator):
    """An estimator that keeps its training rows and an index over them."""

    algorithm: str
    leaf_size: int
    metric: MetricLike
    p: float
    metric_params: dict[str, Any] | None
    n_jobs: int | None
    device: str = "cpu"  # For the estimators, and the older pickles, without that parameter.

    def _check_params(self) -> None:
        """Refuse bad parameters before any work. Those of the metric and index are theirs."""
        positive_integer(self.leaf_size, "leaf_size")

    def _fit_index(self, matrix: Array, names: Array | None, *, copy_rows: bool = True) -> None:
        """Index ``matrix``. If that fails, the estimator stays as it was."""
        self._check_params()
        metric_params = copy.deepcopy(self.metric_params)
        params = IndexParams(self.metric, self.p, metric_params, self.algorithm, self.leaf_size)
        self._build(matrix, params, copy_rows)
        self._set_columns(matrix.shape[1], names)

    def _build(self, matrix: Array, params: IndexParams, copy_rows: bool) -> None:
        n_threads = thread_count(self.n_jobs)
        name = effective_name(params.metric, params.p, params.metric_params)
        domain = metric_domain(name)
        gpu = choose_gpu(self.device, name, params.algorithm)
        matrix = to_host(matrix) if gpu is None else matrix
        rows = training_rows(matrix, domain, n_threads, copy=copy_rows)
        if name == "precomputed":
            check_square(rows)
        metric = resolve_metric(params.metric, params.p, params.metric_params, rows)
        self._index = build_index(rows, metric, params.algorithm, params.leaf_size, n_threads, gpu)
        self._cpu_index = self._index if gpu is None else None
        self.device_ = "cpu" if gpu is None else f"cuda:{gpu}"
        self._rows, self._domain, self._index_params = rows, domain, params
        self.n_samples_fit_ = len(rows)
        self.algorithm_ = self._index.name
        self.effective_metric_ = name
        self.effective_metric_params_ = dict(params.metric_params or {})
        if name == "minkowski":
            self.effective_metric_params_.setdefault("p", params.p)
        self._built_for = self.device

    def _index_on_cpu(self) -> Index:
        """Return an index for the queries that a GPU cannot serve, building it at first need."""
        if self._cpu_index is None:
            rows, params = read_only(to_host(self._rows)), self._index_params
            settings = params.algorithm, params.leaf_size, thread_count(self.n_jobs)
            self._cpu_index = build_index(rows, self._index.metric, *settings)
        return self._cpu_index

    def _adapt_device(self, metric: MetricLike, algorithm: str) -> None:
        """Let a stored model open and work on a machine that lacks its device."""
        try:
            choose_gpu(self.device, metric, algorithm)
        except ValueError as error:
            warnings.warn(f"{error} The model now has device='auto'.", stacklevel=2)
            self.device = "auto"

    def _queries(self, X: Any) -> Queries:
        self._check_fitted()
        if self.device != self._built_for:
            self._build(self._rows, self._index_params, copy_rows=False)
        n_threads = thread_count(self.n_jobs)
        if X is None:
            return Queries(self._rows, True, n_threads)
        on_gpu = self.device_ != "cpu"
        matrix = self._matching_matrix(X, self._domain, n_threads, keep_on_gpu=on_gpu)
        return Queries(matrix, False, n_threads)

    def _ballots(self, queries: Queries, weights: Weights) -> Iterator[tuple[slice, Ballots]]:
        """Search block by block, and yield each block's place and weighted neighbours."""
        raise NotImplementedError

    def _saved_params(self) -> dict[str, Any]:
        return self.get_params() | self._index_params._asdict()

    def _saved_state(self) -> dict[str, Any]:
        return {"rows": to_host(self._rows)}

    @classmethod
    def _from_params(cls, params: dict[str, Any]) -> Self:
        model = super()._from_params(params)
        model._adapt_device(model.metric, model.algorithm)
        return model

    def _restore(self, state: dict[str, Any]) -> None:
        self._fit_index(as_matrix(state["rows"], "rows"), None, copy_rows=False)

    def __getstate__(self) -> dict[str, Any]:
        # An index is laid out for one processor, so it is rebuilt wherever the pickle is opened.
        return {
            name: to_host(value) if name == "_rows" else value
            for name, value in vars(self).items()
            if name not in ("_index", "_cpu_index")
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if self.__sklearn_is_fitted__():
            self._adapt_device(self._index_params.metric, self._index_params.algorithm)
            self._build(self._rows, self._index_params, copy_rows=False)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        tags.input_tags.allow_nan = self.metric == "nan_euclidean"
        return tags
