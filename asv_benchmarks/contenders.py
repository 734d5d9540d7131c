"""Each library's search, at its best settings.

A contender takes a case and its workload, does any conversion that is not to be timed, and
returns the timed job: fit, search, and give back the neighbours' indices.
"""

import warnings
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from asv_benchmarks.cases import Case, metric_options
from asv_benchmarks.workloads import Workload

US = "knn_numba"

Job = Callable[[], np.ndarray]


def _estimator(module: str, case: Case, work: Workload, **settings: Any) -> Job:
    options = metric_options(case.metric, work.rows) | settings
    make = partial(import_module(module).NearestNeighbors, n_neighbors=work.k, **options)
    return lambda: make().fit(work.rows).kneighbors(work.queries)[1]


def _ours(case: Case, work: Workload, algorithm: str | None = None) -> Job:
    if case.device != "cpu":
        import cupy

        on_gpu = Workload(cupy.asarray(work.rows), cupy.asarray(work.queries), work.k)
        search = _estimator(US, case, on_gpu, device=case.device)
        return lambda: search().get()
    return _estimator(US, case, work, algorithm=algorithm or case.algorithm)


def _ours_in_float32(case: Case, work: Workload) -> Job:
    rows, queries = work.rows.astype(np.float32), work.queries.astype(np.float32)
    return _ours(case, Workload(rows, queries, work.k))


def _sklearn(case: Case, work: Workload, algorithm: str = "auto") -> Job:
    warnings.filterwarnings("ignore", module="sklearn")  # Overflow on the hard inputs.
    return _estimator("sklearn.neighbors", case, work, algorithm=algorithm, n_jobs=-1)


def _intelex(case: Case, work: Workload) -> Job:
    return _estimator("sklearnex.neighbors", case, work, n_jobs=-1)


def _faiss(case: Case, work: Workload) -> Job:
    import faiss

    rows, queries = work.rows.astype(np.float32), work.queries.astype(np.float32)
    if case.metric == "cosine":
        faiss.normalize_L2(rows)
        faiss.normalize_L2(queries)
    metric = {
        "euclidean": faiss.METRIC_L2,
        "manhattan": faiss.METRIC_L1,
        "cosine": faiss.METRIC_INNER_PRODUCT,
    }[case.metric]

    def job() -> np.ndarray:
        index = faiss.IndexFlat(rows.shape[1], metric)
        index.add(rows)
        return index.search(queries, work.k)[1]

    return job


def _torch(case: Case, work: Workload) -> Job:
    import torch

    if not torch.cuda.is_available():
        raise ValueError("PyTorch finds no GPU")
    rows, queries = (torch.as_tensor(array, device=case.device) for array in work[:2])
    p = {"euclidean": 2.0, "manhattan": 1.0}[case.metric]
    chunk = max(1, 2**29 // len(rows))  # 2 GiB of distances at a time, as in our own tiles.

    def job() -> np.ndarray:
        found = [
            torch.cdist(part, rows, p).topk(work.k, largest=False).indices
            for part in queries.split(chunk)
        ]
        return torch.cat(found).cpu().numpy()

    return job


def _ckdtree(case: Case, work: Workload) -> Job:
    from scipy.spatial import cKDTree

    build = partial(cKDTree, work.rows, balanced_tree=False)  # Midpoint splits build faster.
    return lambda: build().query(work.queries, work.k, workers=-1)[1]


def _pykdtree(case: Case, work: Workload) -> Job:
    from pykdtree.kdtree import KDTree

    return lambda: KDTree(work.rows).query(work.queries, work.k)[1]


CONTENDERS: dict[str, Callable[[Case, Workload], Job]] = {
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
}


def library(contender: str) -> str:
    """Name the library that a contender belongs to."""
    return contender.partition("-")[0]
