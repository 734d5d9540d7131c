"""What all neighbours estimators share: their fitted rows, checked queries, and saving."""

import copy
import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, Self, TypeVar

import numpy as np

from knn_numba.distances.metric import Metric
from knn_numba.distances.resolve import MetricLike, kind_of, takes_sparse
from knn_numba.estimator.base import Estimator
from knn_numba.estimator.encoding import decode
from knn_numba.estimator.model_file import Record
from knn_numba.estimator.sparse_input import check_graph_format
from knn_numba.estimator.validation import as_matrix, positive_integer
from knn_numba.filters.conditions import Where
from knn_numba.neighbors.fitted import FittedRows, IndexParams
from knn_numba.neighbors.numbering import Numbering
from knn_numba.rows.gpu import to_host
from knn_numba.runtime.arrays import Array
from knn_numba.runtime.threads import thread_count
from knn_numba.search.plan.devices import choose_gpus
from knn_numba.search.request import Request
from knn_numba.voting.ballots import Ballots
from knn_numba.voting.vote import Vote

Model = TypeVar("Model")

# Changes to one estimator take turns. The locks are not attributes, which could not be pickled, and
# each process has its own, since a forked child must not wait on its parent's.
_WRITERS: dict[tuple[int, int], threading.RLock] = {}
_LOCK_STRIPES = 257  # Estimators share this many locks, so that the table stays small.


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
    """An estimator that keeps `FittedRows`."""

    algorithm: str
    leaf_size: int
    metric: MetricLike
    n_jobs: int | None
    device: str = "cpu"  # The radius estimators have no such parameter.

    @property
    def device_(self) -> str:
        """The device in use. With ``device="auto"``, that is the one that searched last."""
        return self._fitted.segments.largest.device

    @property
    def n_samples_seen_(self) -> int:
        """The rows ever added, which is the number that the next will get."""
        return self._fitted.numbering.n_seen

    @property
    def row_numbers_(self) -> Array:
        """The numbers of the rows that have not been removed, in rising order."""
        n_seen, live = self._fitted.numbering
        return np.arange(n_seen) if live is None else live.copy()

    def _check_params(self) -> None:
        """Refuse bad parameters before any work. Those of the metric and index are theirs."""
        positive_integer(self.leaf_size, "leaf_size")

    def _as_matrix(self, X: Any, *, keep_on_gpu: bool = True) -> Array:
        if type(X) is not np.ndarray and kind_of(self.metric).is_precomputed:
            check_graph_format(X)
        return as_matrix(X, keep_on_gpu=keep_on_gpu, sparse=True)

    def _fit_rows(self, matrix: Array, names: Array | None, *, restoring: bool = False) -> None:
        """Index ``matrix``. If that fails, the estimator stays as it was."""
        self._check_params()
        settings = IndexParams.of(partial(getattr, self)), self.device, thread_count(self.n_jobs)
        self._adopt(FittedRows(matrix, *settings, copy_rows=not restoring, restoring=restoring))
        self._set_columns(matrix.shape[1], names)

    def _adopt(self, fitted: FittedRows) -> None:
        self._fitted, self.n_samples_fit_ = fitted, fitted.segments.n_rows
        self.algorithm_, self.effective_metric_ = (
            fitted.segments.largest.algorithm,
            fitted.choice.name,
        )
        self.effective_metric_params_ = dict(fitted.params.metric_params or {})
        if "p" in kind_of(fitted.choice.name).parameters:
            self.effective_metric_params_.setdefault("p", fitted.params.p)

    def _adapt_device(self, metric: MetricLike, algorithm: str) -> None:
        """Let a stored model open and work on a machine that lacks its device."""
        try:
            choose_gpus(self.device, kind_of(metric), algorithm)
        except ValueError as error:
            warnings.warn(f"{error} The model now has device='auto'.", stacklevel=2)
            self.device = "auto"

    def _snapshot(self) -> Self:
        """Return the fitted estimator as it is now, which no other thread's change will reach."""
        fitted_rows(self)
        return _shallow_copy(self)

    @contextmanager
    def _draft(self) -> Iterator[Self]:
        """Yield a copy to change. If that succeeds, the estimator becomes it in one step."""
        stripe = id(self) // 16 % _LOCK_STRIPES  # Addresses are multiples of 16.
        with _WRITERS.setdefault((os.getpid(), stripe), threading.RLock()):
            yield (draft := _shallow_copy(self))
            self.__dict__ = vars(draft)

    def _request(self, X: Any, where: Where = None) -> Request:
        """Check the queries of a `_snapshot`. None stands for the training rows."""
        fitted, n_threads = self._fitted, thread_count(self.n_jobs)
        if X is not None:
            on_gpu = bool(fitted.gpus)
            X = self._matching_matrix(X, fitted.domain, n_threads, keep_on_gpu=on_gpu)
        return fitted.request(X, 1, n_threads, where)

    def _vote(self, n_threads: int = 0) -> Vote:
        """Return the vote. A caller that has counted the threads spares it counting them again."""
        raise TypeError(f"predict needs a classifier or a regressor, not {self!r}.")

    def _ballots(
        self, request: Request, vote: Vote, leave_out: bool
    ) -> Iterator[tuple[slice, Ballots]]:
        """Search block by block, and yield each block's span and weighted neighbours."""
        raise NotImplementedError

    def _saved_params(self) -> dict[str, Any]:
        return self.get_params() | self._fitted.params._asdict()

    def _saved_state(self) -> dict[str, Any]:
        state, (n_seen, live) = {"rows": to_host(self._fitted.rows)}, self._fitted.numbering
        return state if live is None else state | {"row_numbers": live, "n_seen": n_seen}

    def _to_record(self) -> Record:
        return super(NeighborsBase, _shallow_copy(self))._to_record()  # A change may be under way.

    @classmethod
    def _from_record(cls, record: Record) -> Self:
        model, state = super()._from_record(record), record.header["state"]
        if "row_numbers" in state:
            live = decode(state["row_numbers"], record.arrays)
            numbering = Numbering.restored(state["n_seen"], live, model.n_samples_fit_)
            model._fitted.numbering = numbering
        return model

    @classmethod
    def _from_params(cls, params: dict[str, Any]) -> Self:
        model = super()._from_params(params)
        model._adapt_device(model.metric, model.algorithm)
        return model

    def _restore(self, state: dict[str, Any]) -> None:
        self._fit_rows(as_matrix(state["rows"], "rows", sparse=True), None, restoring=True)

    def __getstate__(self) -> dict[str, Any]:
        # An index is laid out for one processor, so it is rebuilt wherever the pickle is opened.
        state = dict(vars(self))
        if fitted := state.pop("_fitted", None):
            state |= {"_rows": to_host(fitted.rows), "_index_params": fitted.params}
            state["_numbering"] = tuple(fitted.numbering)
            state["_learned"] = fitted.metric if fitted.choice.kind.learns else None
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if self.__sklearn_is_fitted__():
            rows, params = vars(self).pop("_rows"), vars(self).pop("_index_params")
            # Unpickled arrays may be read-only, which would have the kernels compiled afresh.
            metric: Metric | None = copy.deepcopy(vars(self).pop("_learned"))
            self._adapt_device(params.metric, params.algorithm)
            numbering = Numbering(*vars(self).pop("_numbering"))
            settings = params, self.device, thread_count(self.n_jobs)
            fitted = FittedRows(rows, *settings, restoring=True, metric=metric, numbering=numbering)
            self._adopt(fitted)

    def __sklearn_tags__(self) -> Any:
        tags, metric = super().__sklearn_tags__(), kind_of(self.metric)
        tags.input_tags.pairwise = tags.input_tags.positive_only = metric.is_precomputed
        tags.input_tags.allow_nan = metric.admits_nan
        tags.input_tags.sparse = takes_sparse(metric)
        return tags


def _shallow_copy(model: Model) -> Model:
    twin = object.__new__(type(model))
    twin.__dict__ = vars(model).copy()
    return twin


def fitted_rows(model: NeighborsBase) -> FittedRows:
    """Return an estimator's rows, indexed on the device that it now names."""
    model._check_fitted()
    if model.device != model._fitted.device:
        with model._draft() as draft:
            if draft.device != draft._fitted.device:  # Another thread may have moved them.
                draft._adopt(draft._fitted.on(draft.device, thread_count(draft.n_jobs)))
    return model._fitted


def vote_of(model: NeighborsBase) -> Vote:
    """Return how the rows of a classifier or regressor vote, by its parameters as they are now."""
    model._check_fitted()
    return model._vote()
