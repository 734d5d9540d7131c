"""How near the int8 scan comes to this processor's limit."""

import time

import numpy as np

from asv_benchmarks.workloads import WORKLOADS

_STEPS = 10_000_000


def _best_seconds(job) -> float:
    runs = []
    for _ in range(5):
        start = time.perf_counter()
        job()
        runs.append(time.perf_counter() - start)
    return min(runs)


def int8_peak() -> float:
    """Billions of byte products a second on all cores, with every operand in a register."""
    import numba

    from knn_numba.runtime.cpu import REGISTER_BYTES
    from knn_numba.runtime.instructions import add_byte_products
    from knn_numba.runtime.threads import parallel_map, usable_cores
    from knn_numba.runtime.vector import load, store, zeros

    lanes = REGISTER_BYTES  # Four registers of int32.

    @numba.njit(nogil=True)
    def spin(words):
        x = load(words, (0, 0), zeros(np.int32, lanes))
        a, b, c = load(words, (1, 0), x), load(words, (2, 0), x), load(words, (3, 0), x)
        for _ in range(_STEPS):
            a = add_byte_products(a, x, words[0, 0])
            b = add_byte_products(b, x, words[0, 1])
            c = add_byte_products(c, x, words[0, 2])
        store(words, (1, 0), a)
        store(words, (2, 0), b)
        store(words, (3, 0), c)

    operands = [np.ones((4, lanes), np.int32) for _ in range(usable_cores())]
    seconds = _best_seconds(lambda: parallel_map(spin, operands, len(operands)))
    return len(operands) * _STEPS * 3 * lanes * 4 / seconds / 1e9


def share_of_peak() -> float:
    """The byte products a second of a whole ``kneighbors`` call on gauss-128, over the peak."""
    from knn_numba import NearestNeighbors

    rows, queries, k = WORKLOADS["gauss-128"]()
    model = NearestNeighbors(n_neighbors=k).fit(rows)
    seconds = _best_seconds(lambda: model.kneighbors(queries))
    return rows.size * len(queries) / seconds / 1e9 / int8_peak()
