"""Ordinary inputs that defeat a plain filter or a plain choice of index.

``CLIFFS`` maps a name to a function of the row count. Those in ``RADII`` are radius queries, and
those in ``METRICS`` are not Euclidean.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from asv_benchmarks.workloads import Workload, embeddings

N_QUERIES = 300

CLIFFS: dict[str, Callable[[int], Workload]] = {}
RADII = {"radius_with_uneven_hits": 8.0, "radius_with_a_dense_core": 19.8}
METRICS = {
    "zero_queries": "cosine",
    "two_ones": "cosine",
    "near_copies": "inner_product",
    "sentinel_in_a_column": "inner_product",
}


def _load(make: Callable[..., np.ndarray | Workload], n_rows: int = 100_000) -> Workload:
    rng = np.random.default_rng(0)
    made = make(partial(rng.standard_normal, dtype=np.float32), rng, n_rows)
    return made if isinstance(made, Workload) else Workload(made[N_QUERIES:], made[:N_QUERIES])


def _cliff(make: Callable[..., np.ndarray | Workload]) -> Callable[..., np.ndarray | Workload]:
    """Register a function of (normal, rng, n_rows). The first rows of a lone array are queries."""
    CLIFFS[make.__name__] = partial(_load, make)
    return make


@_cliff
def half_the_rows_zero(normal, rng, n_rows):
    return normal((n_rows, 200)) * (rng.random((n_rows, 1)) < 0.5)


@_cliff
def five_distinct_rows(normal, rng, n_rows):
    return normal((5, 200))[rng.integers(0, 5, n_rows)]


@_cliff
def few_ones(normal, rng, n_rows):
    return (rng.random((n_rows, 200)) < 0.01).astype(np.float32)


@_cliff
def distinct_rows_that_tie(normal, rng, n_rows):
    """Every row has four ones among 200 columns, and every query its ones in eight others."""
    values = np.zeros((n_rows, 208), np.float32)
    values[np.arange(n_rows)[:, None], 50 * np.arange(4) + rng.integers(0, 50, (n_rows, 4))] = 1
    values[:N_QUERIES] = np.c_[np.zeros((N_QUERIES, 200)), rng.integers(0, 2, (N_QUERIES, 8))]
    return values


@_cliff
def tight_clusters(normal, rng, n_rows):
    return normal((10, 200))[rng.integers(0, 10, n_rows)] + 0.002 * normal((n_rows, 200))


@_cliff
def hundreds_of_clusters(normal, rng, n_rows):
    """A small sample has too few rows of each cluster to show how well a tree prunes."""
    values = normal((500, 16))[rng.integers(0, 500, n_rows + 20_000)]
    return Workload(*np.split(values + 0.01 * normal(values.shape), [n_rows]))


@_cliff
def very_wide(normal, rng, n_rows):
    return normal((n_rows // 20 + N_QUERIES, 10_000))


@_cliff
def queries_unlike_the_rows(normal, rng, n_rows):
    """The rows suit a KD-tree, but it prunes nothing for these queries."""
    rows = normal((n_rows, 4)) @ normal((4, 128)) + 0.05 * normal((n_rows, 128))
    return Workload(rows, 2 * normal((N_QUERIES, 128)))


@_cliff
def radius_with_uneven_hits(normal, rng, n_rows):
    """One query in a hundred has a fifth of the rows within its radius."""
    rows, queries = normal((n_rows, 64)), normal((1000, 64))
    rows[: n_rows // 5], queries[::100] = 5 + 0.1 * rows[: n_rows // 5], 5
    return Workload(rows, queries)


@_cliff
def radius_with_a_dense_core(normal, rng, n_rows):
    """Most queries have few hits, and a fifth have thousands, as among rare tokens."""
    values = normal((n_rows // 4 + 1_000, 768))
    values[rng.random(len(values)) < 0.2] *= 0.5
    return Workload(values[1_000:], values[:1_000])


def _sentence_like(n_rows: int) -> Workload:
    return embeddings(n_rows * 3 // 10, 384, 2 * N_QUERIES)


@_cliff
def zero_queries(normal, rng, n_rows):
    """By the cosine, every row is equally far from a query of zeros."""
    rows, queries, _ = _sentence_like(n_rows)
    return Workload(rows, np.zeros_like(queries))


@_cliff
def two_ones(normal, rng, n_rows):
    """Each row has two of 384 tags, so hundreds of rows tie by the cosine."""
    tags = np.eye(384, dtype=np.float32)
    sizes = map(len, _sentence_like(n_rows)[:2])
    return Workload(*(tags[rng.integers(0, 384, (size, 2))].sum(axis=1) for size in sizes))


@_cliff
def near_copies(normal, rng, n_rows):
    """A fifth of the rows, and all the queries, are one row but for its last bits."""
    rows, queries, _ = _sentence_like(n_rows)
    copies = np.flatnonzero(rng.random(len(rows)) < 0.2)
    rows[copies] = rows[0] * (1 + 1e-7 * rng.standard_normal((len(copies), rows.shape[1])))
    return Workload(rows, rows[copies[: len(queries)]])


@_cliff
def sentinel_in_a_column(normal, rng, n_rows):
    """Three cells in ten of one column are missing, and hold -9999."""
    work = _sentence_like(n_rows)
    for part in work[:2]:
        part[rng.random(len(part)) < 0.3, 0] = -9999
    return work
