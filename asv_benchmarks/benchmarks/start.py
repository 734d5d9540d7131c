"""What a new process pays for the import and for its first result."""

from functools import partial

from asv_benchmarks.benchmarks.harness import TimedJob
from asv_benchmarks.jobs import first_result
from asv_benchmarks.jobs.commands import python

_IMPORTS = {
    "package": "import knn_numba",
    "estimator": "from knn_numba import KNeighborsClassifier",
}


class Import(TimedJob):
    params = tuple(_IMPORTS)
    param_names = ("what",)

    def job(self, what):
        return partial(python, "-c", _IMPORTS[what])


class FirstResult(TimedJob):
    """The one benchmark that times the compiler, on purpose: a process with an empty cache."""

    params = first_result.NAMES
    param_names = ("job",)

    def job(self, name):
        return first_result.first_process(name)

    def warm_up(self, *_):
        """Each sample is a new process, which nothing done in this one would warm."""


class LaterProcess(TimedJob):
    def job(self):
        return first_result.later_process("50000x200")
