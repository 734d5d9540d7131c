"""A sharded model on two local workers, at a size where Dask's own costs weigh on it."""

import sys
from importlib.util import find_spec


class Shards:
    unit = "ratio"

    def setup(self):
        if not find_spec("distributed") or sys.platform != "linux":
            raise NotImplementedError  # asv skips the benchmark.

    def track_time_over_one_process(self):
        from asv_benchmarks.scaling_out import Job, one_process, sharded

        job = Job(200_000, 20_000, 2)
        here, there = one_process(job), sharded(job)
        if here.checksum != there.checksum:
            raise AssertionError("The predictions differ.")
        return there.seconds / here.seconds

    def track_peak_memory_over_own_rows(self):
        from asv_benchmarks.scaling_out import Job, memory_growth

        job = Job(2_000_000, 100, 8)
        return memory_growth(job, 2)[0] / (job.rows().nbytes / 2)
