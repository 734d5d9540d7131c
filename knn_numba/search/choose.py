"""Which index serves a request."""

from knn_numba.distances.metric import Metric, Tabulated
from knn_numba.runtime.arrays import Array
from knn_numba.search.brute.index import BruteForce
from knn_numba.search.index import Index
from knn_numba.search.table import TableScan


def build_index(
    rows: Array, metric: Metric, algorithm: str, leaf_size: int, n_threads: int
) -> Index:
    if isinstance(metric, Tabulated):
        return TableScan(rows, metric)
    return BruteForce(rows, metric, n_threads)
