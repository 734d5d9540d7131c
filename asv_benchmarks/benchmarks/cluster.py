"""A model on two local workers, at a size where Dask's own costs weigh on it."""

import sys
from contextlib import ExitStack

from asv_benchmarks.benchmarks.harness import TimedJob


class Workers(TimedJob):
    params = ("replicated", "sharded")
    param_names = ("way",)

    def job(self, way):
        from asv_benchmarks.jobs import cluster

        # The cluster serves every sample, and its workers stop when this process does.
        self.stack = ExitStack()
        self.stack.enter_context(cluster.workers(2))
        return getattr(cluster, way)(cluster.Sizes(200_000, 20_000, 2))


class Shards:
    def setup(self):
        if sys.platform != "linux":
            raise NotImplementedError("The workers' peaks are read from /proc.")

    def track_peak_memory_over_own_rows(self):
        from asv_benchmarks.jobs import cluster

        sizes = cluster.Sizes(2_000_000, 100, 8)
        return cluster.memory_growth(sizes, 2)[0] / (sizes.rows().nbytes / 2)

    track_peak_memory_over_own_rows.unit = "ratio"
