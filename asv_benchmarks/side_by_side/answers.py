"""Check the contenders' answers against direct float64 distances, on a sample of queries."""

from collections.abc import Iterator, Mapping

import numpy as np

from asv_benchmarks.side_by_side.contenders import Search, obeys_filter
from asv_benchmarks.workloads import Workload, metric_keywords

_TIE = 1e-12  # Distances this close, relatively, may be ordered by the reference's own rounding.
_CHECKED_ROWS = 8  # Of a table of distances, or of the rows that had gaps.
_ANGULAR = ("cosine", "correlation")  # These are rounded as 1 is, however small they are.


def _over_shared_columns(gaps: np.ndarray) -> np.ndarray:
    totals, n_shared = np.nansum(np.square(gaps), axis=1), np.count_nonzero(gaps == gaps, axis=1)
    return np.where(n_shared, np.sqrt(totals * gaps.shape[1] / np.maximum(n_shared, 1)), np.inf)


def _spread(n_queries: int, most: int) -> np.ndarray:
    return np.linspace(0, n_queries - 1, min(n_queries, most), dtype=int)


def distances(metric: str, rows: np.ndarray, queries: np.ndarray) -> Iterator[np.ndarray]:
    """Yield each query's distance to every row."""
    from scipy.spatial.distance import cdist
    from sklearn.metrics import pairwise_distances

    options = metric_keywords(metric, rows)
    if metric == "precomputed":
        return iter(queries.astype(np.float64))
    rows, queries = rows.astype(np.float64), queries.astype(np.float64)
    if metric == "inner_product":
        return iter(-queries @ rows.T)
    if metric == "nan_euclidean":
        return (_over_shared_columns(rows - query) for query in queries)
    # SciPy has no haversine, no cosine for a row of zeros, and nothing for sparse rows.
    if metric in ("haversine", "cosine") or not isinstance(rows, np.ndarray):
        return iter(pairwise_distances(queries, rows, metric=metric))
    if metric == "mahalanobis":  # Whitening once saves a matrix product for every pair.
        root = np.linalg.cholesky(options["VI"])
        return distances("euclidean", rows @ root, queries @ root)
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
    sample = _spread(n_queries, asked.n_checked)
    wrong = {name: 0 for name in answers if not drawn or obeys_filter(name, drawn)}
    slack = _TIE if asked.metric in _ANGULAR else 0
    for query, to_rows in zip(
        sample, distances(asked.metric, work.rows, work.queries[sample]), strict=True
    ):
        if drawn:
            to_rows[~drawn.eligible_for(query)] = np.inf
        if asked.graph:
            to_rows[query] = min(0, to_rows.min())
        if asked.radius is None:
            k = min(work.k, np.count_nonzero(to_rows < np.inf))
        else:
            k = np.count_nonzero(to_rows <= asked.radius)
        nearest = np.sort(np.partition(to_rows, k - 1)[:k])
        for name in wrong:
            found = np.unique(answers[name][query])
            found = found[(found >= 0) & (found < len(to_rows))]
            wrong[name] += len(found) != k or not np.allclose(
                np.sort(to_rows[found]), nearest, rtol=_TIE, atol=slack
            )
    return {name: count / len(sample) for name, count in wrong.items()}


def wrong_distances(
    metric: str, work: Workload, tables: Mapping[str, np.ndarray]
) -> dict[str, float]:
    """Return each table's share of distances that are wrong in their first nine digits."""
    sample = _spread(work.queries.shape[0], _CHECKED_ROWS)
    right = list(distances(metric, work.rows, work.queries[sample]))
    return {
        name: float(1 - np.isclose(table[sample], right, rtol=1e-9, atol=1e-7).mean())
        for name, table in tables.items()
    }


def _means_of_donors(to_donors: np.ndarray, values: np.ndarray, k: int) -> tuple[float, float]:
    """Return the least and the greatest mean of k nearest donors, however their ties are broken."""
    if not (k := min(k, np.count_nonzero(to_donors < np.inf))):
        return values.mean(), values.mean()
    edge = np.partition(to_donors, k - 1)[k - 1]
    is_tied = np.isclose(to_donors, edge, rtol=_TIE, atol=0)
    nearer, tied = values[(to_donors < edge) & ~is_tied], np.sort(values[is_tied])
    n_left = k - len(nearer)
    return (nearer.sum() + tied[:n_left].sum()) / k, (nearer.sum() + tied[-n_left:].sum()) / k


def wrong_cells(work: Workload, filled: Mapping[str, np.ndarray]) -> dict[str, float]:
    """Return each imputer's share of cells that are not a mean of k nearest donors."""
    rows, gaps = work.rows.astype(np.float64), np.isnan(work.rows)
    incomplete = np.flatnonzero(gaps.any(axis=1))
    sample = incomplete[_spread(len(incomplete), _CHECKED_ROWS)]
    is_wrong: dict[str, list[bool]] = {name: [] for name in filled}
    for row, to_rows in zip(sample, distances("nan_euclidean", rows, rows[sample]), strict=True):
        for column in np.flatnonzero(gaps[row]):
            values = rows[is_donor := ~gaps[:, column], column]
            least, most = _means_of_donors(to_rows[is_donor], values, work.k)
            slack = 1e-6 * np.abs(values).max()  # The result may be float32.
            for name, table in filled.items():
                is_wrong[name].append(not least - slack <= table[row, column] <= most + slack)
    return {name: float(np.mean(cells)) for name, cells in is_wrong.items()}
