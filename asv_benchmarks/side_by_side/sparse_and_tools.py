"""Sparse rows, the imputer, the outlier factor and tables of distances, beside their peers."""

from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np

from asv_benchmarks import datasets
from asv_benchmarks.jobs import Job, searches, tools
from asv_benchmarks.side_by_side.race import US, Case, agreement
from asv_benchmarks.workloads import WORKLOADS, Workload, gaussian, hold_out, with_gaps


def _tf_idf(**options: Any) -> Workload:
    rows, queries, k = hold_out(datasets.gloss_weights(**options), 10_000)
    return Workload(rows, queries[:5_000], k)


def _sparse_dot_topn(work: Workload) -> Job:
    from sparse_dot_topn import sp_matmul_topn

    from knn_numba.runtime.threads import usable_cores

    rows, queries, k = work
    return lambda: sp_matmul_topn(queries, rows.T.tocsr(), k, sort=True, n_threads=usable_cores())


def _total_similarities(result: Any) -> np.ndarray:
    """sparse_dot_topn leaves out the rows that share no column, so only sums can be compared."""
    return np.ravel((1 - result[0] if isinstance(result, tuple) else result).sum(axis=1))


def _text_case(name: str, target: float, **options: Any) -> Case:
    ours = partial(searches.fit_and_search, metric="cosine")
    contenders = {US: ours, "sparse_dot_topn": _sparse_dot_topn}
    load = partial(_tf_idf, **options)
    return Case("sparse", name, load, contenders, target, agreement(1e-4), _total_similarities)


def _as_sparse(work: Workload) -> Job:
    from scipy.sparse import csr_matrix

    return searches.fit_and_search(Workload(csr_matrix(work.rows), csr_matrix(work.queries)))


def _pairwise_case(name: str, width: int, n_queries: int) -> Case:
    def load() -> Workload:
        return Workload(
            *(part.astype(np.float64) for part in gaussian(3_000, width, n_queries)[:2])
        )

    theirs = partial(searches.all_distances, library="sklearn.metrics")
    contenders = {US: searches.all_distances, "sklearn": theirs}
    return Case("pairwise", f"pairwise-{width}-{name}", load, contenders, None, agreement(1e-9))


CASES = [
    *(
        _pairwise_case(name, width, n_queries)
        for width in (256, 768)
        for name, n_queries in (("two-matrices", 3_000), ("one-matrix", 0))
    ),
    _text_case("gloss-words", 4),
    _text_case("gloss-trigrams", 2, analyzer="char_wb", ngram_range=(3, 3)),
    Case(
        "sparse",
        "flights-one-hot",
        lambda: hold_out(datasets.flights_one_hot(), 30_000),
        {US: _as_sparse, "knn_numba-dense": searches.fit_and_search},
        1 / 1.2,
        agreement(),
        itemgetter(0),
    ),
    Case(
        "tools",
        "imputer",
        partial(with_gaps, 20_000),
        {US: tools.impute, "sklearn": partial(tools.impute, library="sklearn.impute")},
        20,
        agreement(1e-9),
    ),
    Case(
        "tools",
        "outlier-factor",
        lambda: WORKLOADS["gauss-128"]().rows,
        {
            US: tools.outlier_factors,
            "sklearn": partial(tools.outlier_factors, library="sklearn.neighbors"),
        },
        5,
        agreement(1e-2),  # scikit-learn's float32 may misjudge a 20th neighbour.
    ),
]
