"""Choosing k, and learning column weights."""

import knn_numba
from asv_benchmarks.benchmarks.harness import TimedJob
from asv_benchmarks.jobs.tools import choose_k
from asv_benchmarks.workloads import labelled


class ChooseK(TimedJob):
    def job(self):
        return choose_k(labelled(4_000))


class LearnWeights(TimedJob):
    def job(self):
        table = labelled(1_000, 16)
        return lambda: knn_numba.FeatureWeighter().fit(*table)
