"""``fit`` plus ``predict`` in one process and on a Dask ``LocalCluster``, with two threads in all.

The rows are already in memory. Import this module only where it is needed, since Dask is slow to
load.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster, wait

from asv_benchmarks.jobs import Job
from knn_numba import KNeighborsRegressor, distributed

N_FEATURES, K = 32, 10
_QUERY_BLOCKS = 64


class Sizes(NamedTuple):
    """Standard normal float32 rows, of which the first column is the target."""

    n_rows: int
    n_queries: int
    n_shards: int

    def rows(self) -> da.Array:
        return _normal(0, self.n_rows, self.n_shards)

    def queries(self) -> da.Array:
        return _normal(1, self.n_queries, min(_QUERY_BLOCKS, -(-self.n_queries // 1000)))


_WARM_UP = Sizes(40_000, 4_000, 4)


def _normal(seed: int, n_rows: int, n_blocks: int) -> da.Array:
    shape, chunks = (n_rows, N_FEATURES), (-(-n_rows // n_blocks), -1)
    return da.random.default_rng(seed).standard_normal(shape, chunks=chunks, dtype=np.float32)


@contextmanager
def workers(n_workers: int) -> Iterator[Client]:
    """Start single-thread workers, and have them and this process load the kernels."""
    one_process(_WARM_UP)()
    with (
        LocalCluster(
            n_workers=n_workers,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # Its HTTP server remains.
            memory_limit=0,
        ) as cluster,
        Client(cluster) as client,
    ):
        sharded(_WARM_UP)()
        yield client


def _fit_here(rows: np.ndarray) -> KNeighborsRegressor:
    return KNeighborsRegressor(K, n_jobs=2).fit(rows, rows[:, 0])


def _predict_sharded(rows: da.Array, queries: da.Array) -> np.ndarray:
    model = distributed.ShardedNeighbors(KNeighborsRegressor(K)).fit(rows, rows[:, 0])
    return model.predict(queries).compute()


def _in_memory(array: da.Array) -> np.ndarray:
    return array.compute(scheduler="threads")


def _on_workers(array: da.Array) -> da.Array:
    wait(held := array.persist())
    return held


def one_process(sizes: Sizes) -> Job:
    rows, queries = _in_memory(sizes.rows()), _in_memory(sizes.queries())
    return lambda: _fit_here(rows).predict(queries)


def replicated(sizes: Sizes) -> Job:
    """Fit on the client, and send the model to the `workers`, which each build its index."""
    rows, queries = _in_memory(sizes.rows()), _on_workers(sizes.queries())
    return lambda: distributed.predict(_fit_here(rows), queries).compute()


def sharded(sizes: Sizes) -> Job:
    """Fit and predict with a part of the rows on each of the `workers`."""
    rows, queries = _on_workers(sizes.rows()), _on_workers(sizes.queries())
    return lambda: _predict_sharded(rows, queries)


def _peak_bytes() -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(1024 * int(line.split()[1]) for line in lines if line.startswith("VmHWM"))


def memory_growth(sizes: Sizes, n_workers: int) -> tuple[int, int]:
    """Return how far a sharded job raises the peak of any worker, and of the client, on Linux."""
    with workers(n_workers) as client:
        before, here = client.run(_peak_bytes), _peak_bytes()
        _predict_sharded(sizes.rows(), sizes.queries())
        after = client.run(_peak_bytes)
        return max(after[worker] - before[worker] for worker in after), _peak_bytes() - here
