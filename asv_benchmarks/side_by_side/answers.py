"""Check the contenders' neighbours against direct float64 distances, on a sample of queries."""

from collections.abc import Iterator, Mapping

import numpy as np

from asv_benchmarks.side_by_side.contenders import Search, obeys_filter
from asv_benchmarks.workloads import Workload, metric_options

_TIE = 1e-12  # Distances this close, relatively, may be ordered by the reference's own rounding.
_ANGULAR = ("cosine", "correlation")  # These are rounded as 1 is, however small they are.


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
    # SciPy lacks two of these, has no cosine for a row of zeros, and takes no sparse rows.
    if metric in ("haversine", "nan_euclidean", "cosine") or not isinstance(rows, np.ndarray):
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
    n_queries, drawn = work.queries.shape[0], asked.where and asked.where(work)
    sample = np.linspace(0, n_queries - 1, min(n_queries, asked.n_checked), dtype=int)
    wrong = {name: 0 for name in answers if not drawn or obeys_filter(name, drawn)}
    slack = _TIE if asked.metric in _ANGULAR else 0
    for query, distances in zip(
        sample, _distances(asked.metric, work.rows, work.queries[sample]), strict=True
    ):
        if drawn:
            distances[~drawn.eligible_for(query)] = np.inf
        if asked.graph:
            distances[query] = min(0, distances.min())
        if asked.radius is None:
            k = min(work.k, np.count_nonzero(distances < np.inf))
        else:
            k = np.count_nonzero(distances <= asked.radius)
        nearest = np.sort(np.partition(distances, k - 1)[:k])
        for name in wrong:
            found = np.unique(answers[name][query])
            found = found[(found >= 0) & (found < len(distances))]
            wrong[name] += len(found) != k or not np.allclose(
                np.sort(distances[found]), nearest, rtol=_TIE, atol=slack
            )
    return {name: count / len(sample) for name, count in wrong.items()}
