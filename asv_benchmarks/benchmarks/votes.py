"""Shared ties, and the calibration of intervals."""

from asv_benchmarks.benchmarks.harness import TimedJob
from asv_benchmarks.jobs import searches
from asv_benchmarks.workloads import gaussian, levels


class Ties(TimedJob):
    params = (1, 3, 50)
    param_names = ("levels",)

    def job(self, n_levels):
        return searches.vote(levels(n_levels, 200_000, 3, 20_000), "KNeighborsRegressor")


class Interval(TimedJob):
    def job(self):
        return searches.first_interval(gaussian(100_000, 3, 0))
