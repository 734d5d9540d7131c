"""Check the contenders' neighbours against direct float64 distances, on a sample of queries."""

from collections.abc import Iterator, Mapping

import numpy as np

from asv_benchmarks.side_by_side.contenders import Search
from asv_benchmarks.workloads import Workload, metric_options

CHECKED_QUERIES = 100
_TIE = 1e-12  # Distances this close, relatively, may be ordered by the reference's own rounding.


def _distances(metric: str, rows: np.ndarray, queries: np.ndarray) -> Iterator[np.ndarray]:
    """Yield each query's distance to every row."""
    from scipy.spatial.distance import cdist
    from sklearn.metrics import pairwise_distances

    options = metric_options(metric, rows)
    options = {**options.pop("metric_params", {}), **options}
    if metric == "precomputed":
        return iter(queries.astype(np.float64))
    rows, queries = rows.astype(np.float64), queries.astype(np.float64)
    if metric == "inner_product":
        return iter(-queries @ rows.T)
    if metric in ("haversine", "nan_euclidean"):  # SciPy has neither.
        return iter(pairwise_distances(queries, rows, metric=metric))
    if metric == "mahalanobis":  # Whitening once saves a matrix product for every pair.
        root = np.linalg.cholesky(options["VI"])
        return _distances("euclidean", rows @ root, queries @ root)
    if metric == "manhattan":
        options["metric"] = "cityblock"
    if metric == "euclidean" and not 1e-150 < np.abs(rows).max() < 1e150:  # Squares leave float64.
        return (np.hypot.reduce(rows - query, axis=1, initial=0) for query in queries)
    return (cdist(query[None], rows, **options)[0] for query in queries)


def share_wrong(
    asked: Search, work: Workload, answers: Mapping[str, np.ndarray]
) -> dict[str, float]:
    """Return each answer's share of queries with a wrong neighbour. Ties may go either way."""
    n_queries = len(work.queries)
    sample = np.linspace(0, n_queries - 1, min(n_queries, CHECKED_QUERIES), dtype=int)
    wrong = dict.fromkeys(answers, 0)
    for query, distances in zip(
        sample, _distances(asked.metric, work.rows, work.queries[sample]), strict=True
    ):
        k = work.k if asked.radius is None else np.count_nonzero(distances <= asked.radius)
        nearest = np.sort(np.partition(distances, k - 1)[:k])
        for name, indices in answers.items():
            found = np.unique(indices[query])
            found = found[(found >= 0) & (found < len(distances))]
            wrong[name] += len(found) != k or not np.allclose(
                np.sort(distances[found]), nearest, rtol=_TIE, atol=0
            )
    return {name: count / len(sample) for name, count in wrong.items()}
