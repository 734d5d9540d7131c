"""What a Dask cluster costs in time and in memory, measured on a ``LocalCluster``.

    python -m asv_benchmarks.scaling_out [one-process] [replicated] [sharded] [memory]

The first three run one job, ``fit`` and ``predict`` on rows that are already in memory, with two
threads in all. Each is warmed up first, and prints a checksum of its predictions. ``memory`` reads
the peaks from ``/proc``, so it needs Linux.
"""

import argparse
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster, wait

from knn_numba import KNeighborsRegressor, distributed

N_FEATURES, K = 32, 10
TIME_TARGET = 1.25
_QUERY_BLOCKS = 64


class Job(NamedTuple):
    """Standard normal float32 rows, of which the first column is the target."""

    n_rows: int
    n_queries: int
    n_shards: int

    def rows(self) -> da.Array:
        return _normal(0, self.n_rows, self.n_shards)

    def queries(self) -> da.Array:
        return _normal(1, self.n_queries, min(_QUERY_BLOCKS, -(-self.n_queries // 1000)))


class Timing(NamedTuple):
    seconds: float
    fit_seconds: float
    checksum: int


TIMED = Job(1_000_000, 300_000, 2)
WEIGHED = Job(8_000_000, 2_000, 16)
_WARM_UP = Job(40_000, 4_000, 4)


def _normal(seed: int, n_rows: int, n_blocks: int) -> da.Array:
    shape, chunks = (n_rows, N_FEATURES), (-(-n_rows // n_blocks), -1)
    return da.random.default_rng(seed).standard_normal(shape, chunks=chunks, dtype=np.float32)


@contextmanager
def _cluster(n_workers: int) -> Iterator[Client]:
    """Start single-thread workers, and have them load the kernels."""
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
        _fit_sharded(_WARM_UP.rows()).predict(_WARM_UP.queries()).compute()
        yield client


def _fit_here(rows: np.ndarray) -> KNeighborsRegressor:
    return KNeighborsRegressor(K, n_jobs=2).fit(rows, rows[:, 0])


def _fit_sharded(rows: da.Array) -> distributed.ShardedNeighbors:
    return distributed.ShardedNeighbors(KNeighborsRegressor(K)).fit(rows, rows[:, 0])


def _in_memory(array: da.Array) -> np.ndarray:
    return array.compute(scheduler="threads")


def _on_workers(array: da.Array) -> da.Array:
    wait(held := array.persist())
    return held


def _timed(fit: Callable, rows, predict: Callable) -> Timing:
    start = time.perf_counter()
    model = fit(rows)
    fitted = time.perf_counter()
    predicted = np.asarray(predict(model))
    return Timing(time.perf_counter() - start, fitted - start, zlib.crc32(predicted))


def one_process(job: Job) -> Timing:
    _fit_here(_in_memory(_WARM_UP.rows())).predict(_in_memory(_WARM_UP.queries()))
    queries = _in_memory(job.queries())
    return _timed(_fit_here, _in_memory(job.rows()), lambda model: model.predict(queries))


def replicated(job: Job) -> Timing:
    """The time includes fitting on the client, sending the model and building it on the workers."""
    _fit_here(_in_memory(_WARM_UP.rows()))
    with _cluster(2):
        rows, queries = _in_memory(job.rows()), _on_workers(job.queries())
        return _timed(_fit_here, rows, lambda model: distributed.predict(model, queries))


def sharded(job: Job) -> Timing:
    with _cluster(2):
        rows, queries = _on_workers(job.rows()), _on_workers(job.queries())
        return _timed(_fit_sharded, rows, lambda model: model.predict(queries))


def _peak_bytes() -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(1024 * int(line.split()[1]) for line in lines if line.startswith("VmHWM"))


def memory_growth(job: Job, n_workers: int) -> tuple[int, int]:
    """Return how far ``fit`` and ``predict`` raise the peak of any worker, and of the client."""
    with _cluster(n_workers) as client:
        before, here = client.run(_peak_bytes), _peak_bytes()
        _fit_sharded(job.rows()).predict(job.queries()).compute()
        after = client.run(_peak_bytes)
        return max(after[worker] - before[worker] for worker in after), _peak_bytes() - here


def _report_memory(job: Job) -> None:
    whole = job.rows().nbytes
    print(f"{job.n_rows:,} x {N_FEATURES} in {job.n_shards} shards: {whole / 1e6:,.0f} MB")
    for n_workers in (1, 2, 4):
        worker, client = memory_growth(job, n_workers)
        print(
            f"{n_workers} workers: the largest peak grows by {worker / 1e6:,.0f} MB, "
            f"{worker * n_workers / whole:.2f}x its rows; the client's by {client / 1e6:,.0f} MB"
        )


def _report_times(job: Job, ways: list[Callable[[Job], Timing]]) -> None:
    print(f"{job.n_rows:,} x {N_FEATURES}, {job.n_queries:,} queries, k = {K}")
    timings: dict[Callable[[Job], Timing], Timing] = {}
    for way in ways:
        timings[way] = seconds, fit_seconds, checksum = way(job)
        line = f"{way.__name__}: {seconds:.1f} s, of which fit {fit_seconds:.2f}; {checksum:08x}"
        if way is not one_process and one_process in timings:
            line += f"; {seconds / timings[one_process][0]:.2f}x (at most {TIME_TARGET}x)"
        print(line, flush=True)
    if len({checksum for *_, checksum in timings.values()}) > 1:
        raise AssertionError("The predictions differ.")


def main() -> None:
    ways = {"one-process": one_process, "replicated": replicated, "sharded": sharded}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(ways)}, memory (default: all)")
    parser.add_argument("--queries", type=int, default=TIMED.n_queries, help="in the timed job")
    parser.add_argument("--shards", type=int, default=TIMED.n_shards, help="in the timed job")
    arguments = parser.parse_args()
    parts = arguments.parts or [*ways, "memory"]
    if unknown := set(parts) - {*ways, "memory"}:
        parser.error(f"unknown parts: {', '.join(sorted(unknown))}")
    if "memory" in parts:  # First, while the client's peak is still low.
        _report_memory(WEIGHED)
    if chosen := [way for name, way in ways.items() if name in parts]:
        _report_times(Job(TIMED.n_rows, arguments.queries, arguments.shards), chosen)


if __name__ == "__main__":
    main()
