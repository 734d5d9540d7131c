"""What the asv suite promises. ``.ci/run`` has asv itself run every benchmark."""

import importlib
import inspect
import math
import pkgutil
import subprocess
import sys
from pathlib import Path

import numba
import pytest

from asv_benchmarks import benchmarks
from asv_benchmarks.benchmarks import core
from asv_benchmarks.benchmarks.harness import Timed, TimedJob
from asv_benchmarks.jobs import Fresh, searches
from asv_benchmarks.workloads import gaussian
from knn_numba import runtime
from knn_numba.runtime import record
from knn_numba.runtime.cpu import ISA

# This runs each job of the core set, and prints the kernels that none has reached.
UNREACHED = """
import gc, importlib, inspect, os, pkgutil, sys
import numba
from asv_benchmarks.benchmarks import core

os.chdir(sys.argv[1])
core.Threads.n_jobs = 2  # This process may be held to one core.
for _, group in inspect.getmembers(core, lambda each: hasattr(each, "jobs")):
    for name in group.params:
        (benchmark := group()).setup(name)
        benchmark.time_job(name)
        benchmark.teardown(name)
for package in ("rows", "distances", "search", "voting"):
    path = importlib.import_module(f"knn_numba.{package}").__path__
    for module in pkgutil.walk_packages(path, f"knn_numba.{package}."):
        if ".cuda" not in module.name:
            importlib.import_module(module.name)
for kernel in gc.get_objects():
    if type(kernel) is numba.core.registry.CPUDispatcher and not kernel.overloads:
        if kernel.__module__.split(".")[1] in ("rows", "distances", "search", "voting", "batch"):
            print(kernel.__module__, kernel.__name__)
"""


def timed_classes():
    for module in pkgutil.iter_modules(benchmarks.__path__, f"{benchmarks.__name__}."):
        for name, member in vars(importlib.import_module(module.name)).items():
            is_found = inspect.isclass(member) and not inspect.isabstract(member)
            if is_found and name[0] != "_" and any(m.startswith("time") for m in dir(member)):
                yield member


def test_every_timed_benchmark_is_guarded_and_has_eight_samples():
    classes = list(timed_classes())
    assert len(classes) > 20
    for each in classes:
        assert issubclass(each, Timed)
        fewest = each.repeat if isinstance(each.repeat, int) else each.repeat[0]
        assert each.rounds * fewest >= 8, each


@pytest.mark.skipif(ISA.name in ("neon", "portable"), reason="needs the int8 filters")
def test_the_core_set_reaches_every_kernel(tmp_path):
    command, clone = [sys.executable, "-c", UNREACHED, tmp_path], Path(__file__).parents[2]
    result = subprocess.run(command, cwd=clone, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, ""), result.stderr


def test_a_sample_that_compiles_fails():
    arguments, double = iter([1, 2, 3, 4.0]), numba.njit(lambda x: 2 * x)

    class Doubling(TimedJob):
        def job(self):
            return lambda: double(next(arguments))

    (benchmark := Doubling()).setup()  # The warm-up compiles for 1, and sees that 2 needs nothing.
    benchmark.time_job()
    benchmark.teardown()
    benchmark.setup()
    benchmark.time_job()
    with pytest.raises(RuntimeError, match="compiled or loaded during a sample"):
        benchmark.teardown()


def test_a_job_is_made_once_and_each_sample_gets_a_fresh_state():
    jobs, states = [], []

    class Appending(TimedJob):
        def job(self):
            jobs.append(Fresh(list, lambda state: states.append(state) or state.append("used")))
            return jobs[-1]

    benchmark = Appending()
    for _ in range(2):
        benchmark.setup()
        benchmark.time_job()
        benchmark.teardown()
    assert (len(jobs), states) == (1, [["used"]] * 3)


def test_rows_refined_are_counted_for_the_job_alone():
    work, options = gaussian(2_000, 16, 50), {"algorithm": "brute", "n_jobs": 1}
    count = searches.rows_refined_per_query
    assert count(searches.search_after, work, n_earlier=100, metric="canberra", **options) == 2_000
    assert work.k <= count(searches.search, work, **options) < 100


def test_a_count_is_skipped_on_a_commit_that_keeps_no_record(monkeypatch):
    monkeypatch.delattr(runtime, "record")
    monkeypatch.setitem(sys.modules, "knn_numba.runtime.record", None)
    assert math.isnan(searches.rows_refined_per_query(searches.search, gaussian(20, 2, 1)))


@pytest.mark.skipif(ISA.name in ("neon", "portable"), reason="needs the int8 filters")
def test_earlier_queries_pay_for_the_projection_that_the_core_set_times():
    job = core.Scan().job("projection")
    with record.recording() as seen:
        _, rows = job()
    assert (seen.total("queries projected"), seen.total("rows projected")) == (len(rows), 0)
