"""The contract in plain NumPy, and a short way to reach each index."""

import numpy as np

from knn_numba.distances.resolve import resolve_metric
from knn_numba.runtime.arrays import read_only
from knn_numba.search.choose import build_index

ALGORITHMS = ["brute", "kd_tree", "cover_tree"]


def ordered_sum(terms):
    """Add along the last axis: eight interleaved partial sums, then those from first to last."""
    partials = np.zeros((8, *terms.shape[:-1]))
    for column in range(terms.shape[-1]):
        partials[column % 8] += terms[..., column]
    return sum(partials)


def euclidean(queries, rows):
    gaps = queries.astype(np.float64)[:, None] - rows.astype(np.float64)
    with np.errstate(all="ignore"):
        totals = ordered_sum(gaps * gaps)
        table = np.sqrt(totals)
        # Where the squares leave float64, measure in units of the widest gap.
        unsafe = ((totals <= 2.0**-900) | np.isinf(totals)) & gaps.any(axis=-1)
        widest = np.abs(gaps[unsafe]).max(axis=-1, keepdims=True)
        table[unsafe] = widest[:, 0] * np.sqrt(sum(((gaps[unsafe] / widest) ** 2).T))
    return table


def manhattan(queries, rows):
    return ordered_sum(np.abs(queries.astype(np.float64)[:, None] - rows.astype(np.float64)))


def hamming(queries, rows):
    return (queries[:, None] != rows).mean(axis=-1)


def nearest(table, k):
    """Pick each row's k smallest by (distance, column)."""
    columns = np.argsort(table, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(table, columns, axis=1), columns


def within(table, radius):
    distances, columns = nearest(table, table.shape[1])
    inside = distances <= radius
    return np.cumsum([0, *inside.sum(axis=1)]), distances[inside], columns[inside]


def index_of(rows, algorithm="brute", metric="euclidean", leaf_size=30, **metric_params):
    rows = read_only(np.ascontiguousarray(rows))
    return build_index(
        rows, resolve_metric(metric, 2, metric_params, rows), algorithm, leaf_size, 2
    )


def assert_same(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)
