"""Small forests on 50,000 rows, generated so that every environment measures the same."""

from importlib import import_module
from importlib.util import find_spec

TASKS = ("Classifier", "Regressor")
STEPS = ("fit", "predict")


class Forest:
    params = (TASKS, STEPS)
    param_names = ("task", "step")

    def setup_cache(self):
        """Race once, for every figure."""
        if not find_spec("sklearn"):
            return {}
        comparison, seconds = import_module("asv_benchmarks.baselines"), {}
        for task in TASKS:
            found, _ = comparison.race(task, comparison.generated(task), repeats=1, n_estimators=6)
            for step, both in zip(STEPS, found.T.tolist(), strict=True):
                seconds[task, step] = both
        return seconds

    def setup(self, seconds, *case):
        if case not in seconds:
            raise NotImplementedError  # asv skips the benchmark.
        self.ours, self.theirs = seconds[case]

    def track_seconds(self, *_):
        return self.ours

    def track_scikit_learn_over_ours(self, *_):
        return self.theirs / self.ours

    track_seconds.unit, track_scikit_learn_over_ours.unit = "seconds", "ratio"
