"""Small forests, on 50,000 rows to fit and as many to predict."""

from asv_benchmarks.benchmarks.harness import TimedJob
from asv_benchmarks.jobs.tools import for_task, forest
from asv_benchmarks.workloads import friedman


class Forest(TimedJob):
    params = (("Classifier", "Regressor"), ("fit", "predict"))
    param_names = ("task", "step")

    def job(self, task, step):
        return forest(for_task(friedman(100_000), task), task, step, n_estimators=6)
