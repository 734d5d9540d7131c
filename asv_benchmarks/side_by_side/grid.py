"""A search for cliffs: small races with scikit-learn on random shapes, kinds of data and k.

``KNN_NUMBA_SEED`` draws others.
"""

import os
from collections.abc import Iterator
from functools import partial
from itertools import cycle

import numpy as np

from asv_benchmarks.side_by_side.race import Case
from asv_benchmarks.side_by_side.searches import search_case
from asv_benchmarks.workloads import Workload

_N_CASES = 60
_MOST_PRODUCTS = 2 * 10**9  # This keeps a run to a fraction of a second.
_SIZES = (2_000, 20_000, 100_000), (3, 12, 40, 200, 1_000), (10, 300, 3_000), (1, 10, 100)
_KINDS = {
    "normal": lambda rng, x: x,
    "heavy_tails": lambda rng, x: x * np.exp(rng.standard_normal((len(x), 1))),
    "skewed": lambda rng, x: np.exp(2 * x),
    "unscaled": lambda rng, x: x * 10 ** rng.uniform(0, 4, x.shape[1]),
    "flat": lambda rng, x: x[:, :5] @ rng.standard_normal((x[:, :5].shape[1], x.shape[1])) + x / 20,
    "counts": lambda rng, x: rng.poisson(0.3, x.shape),
    "one_hot": lambda rng, x: x == x.max(axis=1, keepdims=True),
    "duplicates": lambda rng, x: x[rng.integers(300, size=len(x))],
    "8_clusters": lambda rng, x: x[rng.integers(8, size=len(x))] + x / 100,
    "300_clusters": lambda rng, x: x[rng.integers(300, size=len(x))] + x / 100,
    "sorted": lambda rng, x: np.cumsum(x, axis=0),
}


def _workload(kind: str, n_rows: int, width: int, n_queries: int, k: int) -> Workload:
    rng = np.random.default_rng(0)
    values = _KINDS[kind](rng, rng.standard_normal((n_rows + n_queries, width)))
    return Workload(*np.split(values.astype(np.float32), [n_rows]), k)


def _shapes(rng: np.random.Generator) -> Iterator[tuple[int, int, int, int]]:
    while True:
        n_rows, width, n_queries, k = (int(rng.choice(options)) for options in _SIZES)
        if n_rows * max(width, 20) * max(n_queries, 100) <= _MOST_PRODUCTS:
            yield n_rows, width, n_queries, k


def _case(number: int, kind: str, shape: tuple[int, int, int, int]) -> Case:
    name = "grid{}-{}-{}x{}-q{}-k{}".format(number, kind, *shape)
    return search_case("grid", name, partial(_workload, kind, *shape), ("sklearn",), 1)


_RNG = np.random.default_rng(int(os.environ.get("KNN_NUMBA_SEED", 0)))
CASES = list(map(_case, range(_N_CASES), cycle(_KINDS), _shapes(_RNG)))
