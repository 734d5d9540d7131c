"""Fit and ``kneighbors`` on a GPU that already holds the data. They are skipped without one."""

from asv_benchmarks.benchmarks.harness import Timed
from asv_benchmarks.jobs import counted
from asv_benchmarks.jobs.searches import fitted
from asv_benchmarks.workloads import Workload, gaussian


def count_launches(call):
    """Count a call's launches of our own kernels. Those that CuPy makes for arrays are left out."""
    return counted(call, "launches")


class Gpu(Timed):
    rounds, repeat = 2, 8  # Numba's GPU kernels are not cached, so each round compiles them.
    params = (("euclidean", "cosine", "manhattan", "chebyshev"), (1, 10_000))
    param_names = ("metric", "n_queries")

    def prepare(self, metric, n_queries):
        from knn_numba.search.cuda.devices import GpuUnavailableError, find_gpus

        try:
            find_gpus("cuda")
        except GpuUnavailableError as error:
            raise NotImplementedError(str(error)) from None
        import cupy

        self.work = Workload(*map(cupy.asarray, gaussian(1_000_000, 128, n_queries)[:2]))
        self.model = fitted(self.work, metric=metric, device="cuda")
        self.finish = cupy.cuda.Device().synchronize  # A launch returns before its work is done.

    def time_fit(self, *_):
        self.model.fit(self.work.rows)
        self.finish()

    def time_search(self, *_):
        self.model.kneighbors(self.work.queries)
        self.finish()

    def track_launches(self, *_):
        return count_launches(self.time_search)

    track_launches.unit = "launches"
