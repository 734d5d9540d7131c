"""Sparse rows, the imputer and the outlier factor, on random data."""

from asv_benchmarks.benchmarks.harness import TimedJob
from asv_benchmarks.jobs import allocated, searches, tools
from asv_benchmarks.workloads import gaussian, with_gaps, zipf


class _Weighed(TimedJob):
    def track_peak_memory(self):
        return allocated(self.run).peak

    track_peak_memory.unit = "bytes"


class Sparse(_Weighed):
    def job(self):
        return searches.fit_and_search(zipf(100_000, 2_000), metric="cosine")


class Imputer(_Weighed):
    def job(self):
        return tools.impute(with_gaps(10_000))


class OutlierFactor(_Weighed):
    def job(self):
        return tools.outlier_factors(gaussian(20_000, 128, 0).rows)
