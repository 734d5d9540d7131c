"""Filters, and adding and removing rows, on random data that is shaped like embeddings."""

from asv_benchmarks.benchmarks.harness import TimedJob
from asv_benchmarks.jobs import living_index
from asv_benchmarks.workloads import flat


class Filter(TimedJob):
    params = living_index.FILTERS
    param_names = ("where",)

    def job(self, name):
        return living_index.first_filtered(flat(50_000, 128, 3_000), name, algorithm="brute")


class Changes(TimedJob):
    params = ("appends", "first_after_changes")
    param_names = ("job",)

    def job(self, name):
        return getattr(living_index, name)(flat(25_000, 128, 3_000), 200)
