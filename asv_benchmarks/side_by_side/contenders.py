"""Each library's search, at its best settings.

A contender takes a `Search` and its workload, does any conversion that is not to be timed, and
returns its `Steps`.
"""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from asv_benchmarks.jobs import Job
from asv_benchmarks.jobs.living_index import Filter
from asv_benchmarks.side_by_side.race import US, library
from asv_benchmarks.workloads import Workload, metric_options

FAISS_METRICS = {
    "euclidean": "L2",
    "manhattan": "L1",
    "chebyshev": "Linf",
    "minkowski": "Lp",
    "canberra": "Canberra",
    "braycurtis": "BrayCurtis",
    "cosine": "INNER_PRODUCT",
    "inner_product": "INNER_PRODUCT",
}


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
    where: Callable[[Workload], Filter] | None = None
    times_fit: bool = True
    batch: int | None = None  # The queries in each call. By default one call has them all.
    n_earlier: int = 0  # Where the fit is not timed, our model has already answered this many.
    n_checked: int = 100  # The answers to this many queries are checked.
    device: str = "cpu"  # On a GPU, the data is put there before the clock starts.

    def load(self) -> Workload:
        """Make the workload, with this search's dtype, sizes and k where it has its own."""
        rows, queries, k = self.workload()
        rows = rows[: self.n_rows]
        queries = (rows if self.graph else queries)[: self.n_queries]
        arrays = (each.astype(self.dtype or each.dtype, copy=False) for each in (rows, queries))
        return Workload(*arrays, self.k or k)

    def shrink(self, work: Workload, n_rows: int) -> Workload:
        """Cut a workload down to ``n_rows`` rows and a tenth as many queries."""
        n_rows = max(n_rows, work.k + 1)
        n_queries = n_rows if self.graph else n_rows // 10
        columns = slice(n_rows if self.metric == "precomputed" else None)
        return Workload(work.rows[:n_rows, columns], work.queries[:n_queries, columns], work.k)


class Steps(NamedTuple):
    """``search(fit(rows), queries)`` gives the neighbours' indices."""

    fit: Callable[[Any], Any]
    search: Callable[[Any, Any], np.ndarray]
    rows: Any
    queries: Any


def _estimator(
    module: str, asked: Search, work: Workload, keywords: Mapping[str, Any] = {}, **settings: Any
) -> Steps:
    options = metric_options(asked.metric, work.rows) | settings
    make = partial(import_module(module).NearestNeighbors, n_neighbors=work.k, **options)

    def search(model: Any, queries: Any) -> np.ndarray:
        if asked.radius is not None:
            return model.radius_neighbors(queries, asked.radius, sort_results=True, **keywords)[1]
        if asked.graph:
            others = model.kneighbors(None, work.k - 1, **keywords)[1]
            return np.c_[np.arange(len(others)), others]
        return model.kneighbors(queries, **keywords)[1]

    return Steps(lambda rows: make().fit(rows), search, *work[:2])


def _ours(asked: Search, work: Workload, **settings: Any) -> Steps:
    if asked.device != "cpu":
        import cupy

        on_gpu = Workload(cupy.asarray(work.rows), cupy.asarray(work.queries), work.k)
        steps = _estimator(US, asked, on_gpu, device=asked.device)
        return steps._replace(search=lambda model, some: steps.search(model, some).get())
    keywords = {"where": asked.where(work).where} if asked.where else {}
    return _estimator(US, asked, work, keywords, **{"algorithm": asked.algorithm} | settings)


def _ours_unfiltered(asked: Search, work: Workload) -> Steps:
    return _ours(replace(asked, where=None), work)


def _ours_in_float32(asked: Search, work: Workload) -> Steps:
    rows, queries = work.rows.astype(np.float32), work.queries.astype(np.float32)
    return _ours(asked, Workload(rows, queries, work.k))


def _sklearn(asked: Search, work: Workload, algorithm: str = "auto") -> Steps:
    warnings.filterwarnings("ignore", module="sklearn")  # Overflow on the hard inputs.
    return _estimator("sklearn.neighbors", asked, work, algorithm=algorithm, n_jobs=-1)


def _intelex(asked: Search, work: Workload) -> Steps:
    return _estimator("sklearnex.neighbors", asked, work, n_jobs=-1)


def _faiss(asked: Search, work: Workload, recipe: str = "Flat") -> Steps:
    import faiss

    rows, queries = work.rows.astype(np.float32), work.queries.astype(np.float32)
    if asked.metric == "cosine":
        faiss.normalize_L2(rows)
        faiss.normalize_L2(queries)
    metric = getattr(faiss, f"METRIC_{FAISS_METRICS[asked.metric]}")
    p = {"euclidean": 2, "minkowski": 3}.get(asked.metric, 1)

    def fit(rows: np.ndarray) -> faiss.Index:
        index = faiss.index_factory(rows.shape[1], recipe.format(rows.shape[1]), metric)
        index.metric_arg = p
        index.train(rows)
        index.add(rows)
        return index

    def search(index: faiss.Index, some: np.ndarray) -> np.ndarray:
        if asked.radius is None:
            return index.search(some, work.k)[1]
        # faiss takes no roots, and has similarities where we have their negatives.
        limits = {"cosine": 1 - asked.radius, "inner_product": -asked.radius}
        starts, _, found = index.range_search(some, limits.get(asked.metric, asked.radius**p))
        return np.fromiter(np.split(found, starts[1:-1].astype(int)), object)

    return Steps(fit, search, rows, queries)


def _faiss_binary(asked: Search, work: Workload) -> Steps:
    import faiss

    pack = partial(np.packbits, axis=1)

    def fit(rows: np.ndarray) -> faiss.IndexBinaryFlat:
        index = faiss.IndexBinaryFlat(8 * -(-rows.shape[1] // 8))
        index.add(pack(rows))
        return index

    return Steps(fit, lambda index, some: index.search(pack(some), work.k)[1], *work[:2])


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

    return Steps(lambda rows: rows, search, rows, queries)


def _as_table(found: np.ndarray) -> np.ndarray:
    """Restore the axis that the KD-trees drop when k is 1."""
    return found.reshape(len(found), -1)


def _ckdtree(asked: Search, work: Workload, workers: int = -1) -> Steps:
    from scipy.spatial import cKDTree

    build = partial(cKDTree, balanced_tree=False)  # Midpoint splits build faster.
    p = {"euclidean": 2, "manhattan": 1, "chebyshev": np.inf, "minkowski": 3}[asked.metric]
    search = partial(cKDTree.query, k=work.k, p=p, workers=workers)
    return Steps(build, lambda tree, some: _as_table(search(tree, some)[1]), *work[:2])


def _pykdtree(asked: Search, work: Workload) -> Steps:
    from pykdtree.kdtree import KDTree

    return Steps(KDTree, lambda tree, some: _as_table(tree.query(some, work.k)[1]), *work[:2])


def _pynndescent(asked: Search, work: Workload) -> Steps:
    from pynndescent import NNDescent

    build = partial(NNDescent, n_neighbors=work.k, n_jobs=-1)
    return Steps(build, lambda index, _: index.neighbor_graph[0], *work[:2])


_CONTENDERS: dict[str, Callable[[Search, Workload], Steps]] = {
    US: _ours,
    "knn_numba-unfiltered": _ours_unfiltered,
    "knn_numba-float32": _ours_in_float32,
    "knn_numba-brute": partial(_ours, algorithm="brute"),
    "knn_numba-kd_tree": partial(_ours, algorithm="kd_tree"),
    "knn_numba-cover_tree": partial(_ours, algorithm="cover_tree"),
    "sklearn": _sklearn,
    "sklearn-brute": partial(_sklearn, algorithm="brute"),
    "sklearn-ball_tree": partial(_sklearn, algorithm="ball_tree"),
    "intelex": _intelex,
    "faiss": _faiss,
    "faiss-binary": _faiss_binary,
    "faiss-panorama": partial(_faiss, recipe="PCA{},FlatL2Panorama8"),
    "torch": _torch,
    "ckdtree": _ckdtree,
    "ckdtree-serial": partial(_ckdtree, workers=1),  # Threads cost more than a small job.
    "pykdtree": _pykdtree,
    "pynndescent": _pynndescent,
}


def _group_by_group(steps: Steps, groups: tuple[np.ndarray, np.ndarray], k: int) -> Job:
    """Give each group an index of its own, as a user would where a library has no filters."""

    def members(keys: np.ndarray) -> dict[int, np.ndarray]:
        order = np.argsort(keys.astype(np.uint16), kind="stable")  # NumPy sorts these by radix.
        starts = np.flatnonzero(np.diff(keys[order])) + 1
        return {keys[part[0]]: part for part in np.split(order, starts)}

    def run() -> np.ndarray:
        (rows, queries), found = map(members, groups), np.empty((len(groups[1]), k), int)
        for key, asking in queries.items():
            model = steps.fit(steps.rows[rows[key]])
            found[asking] = rows[key].take(steps.search(model, steps.queries[asking]), mode="clip")
        return found

    return run


def obeys_filter(contender: str, drawn: Filter) -> bool:
    """Say whether a contender's answer is filtered. If not, its time is only a floor."""
    return contender == US or (library(contender) != US and drawn.groups is not None)


def job_of(contender: str, asked: Search, work: Workload) -> Job:
    """Return what is timed."""
    steps = fit, search, rows, queries = _CONTENDERS[contender](asked, work)
    if asked.where and contender != US and obeys_filter(contender, drawn := asked.where(work)):
        return _group_by_group(steps, drawn.groups, work.k)

    def answer(model: Any) -> np.ndarray:
        if not (size := asked.batch):
            return search(model, queries)
        starts = range(0, queries.shape[0], size)
        return np.concatenate([search(model, queries[start : start + size]) for start in starts])

    if asked.times_fit:
        return lambda: answer(fit(rows))
    model = fit(rows)
    if contender == US and asked.n_earlier:
        search(model, np.resize(queries, (asked.n_earlier, queries.shape[1])))
    return partial(answer, model)
