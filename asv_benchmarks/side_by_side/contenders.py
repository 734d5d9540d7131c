"""Each library's search, at its best settings.

A contender takes a `Search` and its workload, does any conversion that is not to be timed, and
returns its `Steps`.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from asv_benchmarks.jobs import Job
from asv_benchmarks.side_by_side.race import US
from asv_benchmarks.workloads import Workload, metric_options


@dataclass(frozen=True)
class Search:
    """What every contender is asked."""

    workload: Callable[[], Workload]
    metric: str = "euclidean"
    algorithm: str = "auto"
    dtype: str | None = None
    k: int | None = None
    n_queries: int | None = None
    n_rows: int | None = None
    radius: float | None = None  # If there is one, it takes the place of k.
    graph: bool = False  # If so, each row is searched among the others, and counts towards k.
    one_at_a_time: bool = False  # If so, the fit is not timed.
    device: str = "cpu"  # On a GPU, the data is put there before the clock starts.

    def load(self) -> Workload:
        """Make the workload, with this search's dtype, batch size and k where it has its own."""
        rows, queries, k = self.workload()
        rows = rows[: self.n_rows]
        queries = rows if self.graph else queries
        arrays = (np.asarray(array, self.dtype) for array in (rows, queries[: self.n_queries]))
        return Workload(*arrays, self.k or k)

    def shrink(self, work: Workload, n_rows: int) -> Workload:
        """Cut a workload down to ``n_rows`` rows and a tenth as many queries."""
        n_rows = max(n_rows, work.k + 1)
        n_queries = n_rows if self.graph else n_rows // 10
        columns = slice(n_rows if self.metric == "precomputed" else None)
        return Workload(work.rows[:n_rows, columns], work.queries[:n_queries, columns], work.k)


class Steps(NamedTuple):
    """``search(fit(), queries)`` gives the neighbours' indices."""

    fit: Callable[[], Any]
    search: Callable[[Any, Any], np.ndarray]
    queries: Any


def _estimator(module: str, asked: Search, work: Workload, **settings: Any) -> Steps:
    options = metric_options(asked.metric, work.rows) | settings
    make = partial(import_module(module).NearestNeighbors, n_neighbors=work.k, **options)

    def search(model: Any, queries: Any) -> np.ndarray:
        if asked.radius is not None:
            return model.radius_neighbors(queries, asked.radius, sort_results=True)[1]
        if asked.graph:
            return np.c_[np.arange(len(queries)), model.kneighbors(None, work.k - 1)[1]]
        return model.kneighbors(queries)[1]

    return Steps(lambda: make().fit(work.rows), search, work.queries)


def _ours(asked: Search, work: Workload, **settings: Any) -> Steps:
    if asked.device != "cpu":
        import cupy

        on_gpu = Workload(cupy.asarray(work.rows), cupy.asarray(work.queries), work.k)
        steps = _estimator(US, asked, on_gpu, device=asked.device)
        return steps._replace(search=lambda model, some: steps.search(model, some).get())
    return _estimator(US, asked, work, **{"algorithm": asked.algorithm} | settings)


def _ours_in_float32(asked: Search, work: Workload) -> Steps:
    rows, queries = work.rows.astype(np.float32), work.queries.astype(np.float32)
    return _ours(asked, Workload(rows, queries, work.k))


def _sklearn(asked: Search, work: Workload, algorithm: str = "auto") -> Steps:
    warnings.filterwarnings("ignore", module="sklearn")  # Overflow on the hard inputs.
    return _estimator("sklearn.neighbors", asked, work, algorithm=algorithm, n_jobs=-1)


def _intelex(asked: Search, work: Workload) -> Steps:
    return _estimator("sklearnex.neighbors", asked, work, n_jobs=-1)


def _faiss(asked: Search, work: Workload) -> Steps:
    import faiss

    rows, queries = work.rows.astype(np.float32), work.queries.astype(np.float32)
    if asked.metric == "cosine":
        faiss.normalize_L2(rows)
        faiss.normalize_L2(queries)
    metric = {
        "euclidean": faiss.METRIC_L2,
        "manhattan": faiss.METRIC_L1,
        "cosine": faiss.METRIC_INNER_PRODUCT,
        "inner_product": faiss.METRIC_INNER_PRODUCT,
    }[asked.metric]

    def fit() -> faiss.IndexFlat:
        index = faiss.IndexFlat(rows.shape[1], metric)
        index.add(rows)
        return index

    return Steps(fit, lambda index, some: index.search(some, work.k)[1], queries)


def _torch(asked: Search, work: Workload) -> Steps:
    import torch

    if not torch.cuda.is_available():
        raise ValueError("PyTorch finds no GPU")
    rows, queries = (torch.as_tensor(array, device=asked.device) for array in work[:2])
    p = {"euclidean": 2.0, "manhattan": 1.0}[asked.metric]
    chunk = max(1, 2**29 // len(rows))  # 2 GiB of distances at a time.

    def search(rows: torch.Tensor, some: torch.Tensor) -> np.ndarray:
        found = [
            torch.cdist(part, rows, p).topk(work.k, largest=False).indices
            for part in some.split(chunk)
        ]
        return torch.cat(found).cpu().numpy()

    return Steps(lambda: rows, search, queries)


def _ckdtree(asked: Search, work: Workload) -> Steps:
    from scipy.spatial import cKDTree

    build = partial(cKDTree, work.rows, balanced_tree=False)  # Midpoint splits build faster.
    return Steps(build, lambda tree, some: tree.query(some, work.k, workers=-1)[1], work.queries)


def _pykdtree(asked: Search, work: Workload) -> Steps:
    from pykdtree.kdtree import KDTree

    build = partial(KDTree, work.rows)
    return Steps(build, lambda tree, some: tree.query(some, work.k)[1], work.queries)


def _pynndescent(asked: Search, work: Workload) -> Steps:
    from pynndescent import NNDescent

    build = partial(NNDescent, work.rows, n_neighbors=work.k, n_jobs=-1)
    return Steps(build, lambda index, _: index.neighbor_graph[0], work.queries)


_CONTENDERS: dict[str, Callable[[Search, Workload], Steps]] = {
    US: _ours,
    "knn_numba-float32": _ours_in_float32,
    "knn_numba-brute": partial(_ours, algorithm="brute"),
    "knn_numba-kd_tree": partial(_ours, algorithm="kd_tree"),
    "knn_numba-cover_tree": partial(_ours, algorithm="cover_tree"),
    "sklearn": _sklearn,
    "sklearn-brute": partial(_sklearn, algorithm="brute"),
    "sklearn-ball_tree": partial(_sklearn, algorithm="ball_tree"),
    "intelex": _intelex,
    "faiss": _faiss,
    "torch": _torch,
    "ckdtree": _ckdtree,
    "pykdtree": _pykdtree,
    "pynndescent": _pynndescent,
}


def job_of(contender: str, asked: Search, work: Workload) -> Job:
    """Return what is timed: fit plus search, or else each query alone on a fitted model."""
    fit, search, queries = _CONTENDERS[contender](asked, work)
    if not asked.one_at_a_time:
        return lambda: search(fit(), queries)
    model = fit()
    return lambda: np.concatenate([search(model, query[None]) for query in queries])
