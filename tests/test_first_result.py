"""What a new process compiles, seen from processes whose kernel cache starts empty."""

import os
import pickle
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import knn_numba
from knn_numba.cli import main
from knn_numba.datasets import table_path
from knn_numba.distances.minkowski import Euclidean
from knn_numba.search import numpy_scan
from knn_numba.search.request import Request

ROOT = Path(knn_numba.__file__).parents[1]
NOTICE = b"is compiling kernels"

SMALL_JOBS = """
import numpy as np
from knn_numba import *
from knn_numba.filters import Same

rng = np.random.default_rng(0)
X, Q = np.split(rng.standard_normal((2230, 3)).round(1), [2200])
y, amounts, strengths = rng.integers(3, size=len(X)), X[:, 0] * 1e149, rng.random(len(X))
results = [pairwise_distances(Q, X[:50], metric="correlation")]
for weights, ties in [("uniform", "first"), ("distance", "first"), ("distance", "share")]:
    model = KNeighborsClassifier(weights=weights, ties=ties).fit(X, y, strengths)
    results += [model.predict(Q), model.predict_proba(Q, where=Same(y, y[:30])), model.algorithm_]
    model = KNeighborsRegressor(weights=weights, ties=ties).fit(X[:200], amounts[:200])
    results += model.predict(Q, return_std=True)
model.remove([3, 4]).partial_fit(Q, np.arange(30.0))
results += [*model.kneighbors(), RadiusNeighborsRegressor(3).fit(X[:99], y[:99]).predict(Q)]
copies = KNeighborsRegressor(2).fit(X[:150] > 9, amounts[:150], strengths[:150])
results += copies.predict(Q[:9], return_std=True, where=Same(y[:150], y[:9]))
results += [KNNImputer().fit_transform(np.where(Q > 1, np.nan, Q))]
"""


@pytest.fixture
def run(tmp_path):
    """Run Python as a user would, and return the names of the kernels in its cache."""
    environment = os.environ | {"PYTHONPATH": str(ROOT), "NUMBA_CACHE_DIR": str(tmp_path)}
    environment["XDG_CACHE_HOME"] = str(tmp_path)
    del environment["KNN_NUMBA_ALWAYS_COMPILE"]

    def run(*arguments, **options):
        command = [sys.executable, *map(str, arguments)]
        subprocess.run(command, cwd=tmp_path, env=environment, check=True, **options)
        return {path.name.rsplit(".", 3)[0] for path in tmp_path.rglob("*.kernel")}

    return run


def test_small_jobs_compile_nothing_and_have_the_bits_of_the_kernels(run, tmp_path):
    # The allowances are lifted, since a slow machine could spend them.
    patient = "import time; time.thread_time = lambda: 0.0"
    saving = "import pickle; pickle.dump(results, open('results', 'wb'))"
    assert run("-c", patient + SMALL_JOBS + saving) == set()
    exec(SMALL_JOBS, compiled := {})
    plain = pickle.loads((tmp_path / "results").read_bytes())
    for ours, theirs in zip(plain, compiled["results"], strict=True):
        assert np.asarray(ours).tobytes() == np.asarray(theirs).tobytes()


def test_a_missing_kernel_among_many_small_subsets_leaves_the_job_to_numpy(run):
    job = """if True:
        import numpy as np
        from knn_numba import NearestNeighbors
        from knn_numba.filters import Same
        from knn_numba.runtime.record import recording
        X, groups = np.random.default_rng(0).random((2000, 2)), np.arange(2000) % 10
        with recording() as seen:
            found = NearestNeighbors(n_jobs=2).fit(X).kneighbors(where=Same(groups))[1]
        assert (groups[found] == groups[:, None]).all()
        assert seen.entries("cached_kernels")[0].total("subsets indexed")
        assert seen.answered("numpy") == 2000"""
    assert run("-c", job) == set()


def test_the_first_commands_compile_nothing(run):
    iris = table_path("iris")
    run("-m", "knn_numba", "fit", iris, "--target", "species", "-o", "iris.knn")
    assert run("-m", "knn_numba", "predict", "iris.knn", iris, "-o", "scored.csv") == set()


def test_repeated_small_jobs_move_to_the_kernels_and_later_processes_start_there(run):
    fit = """if True:
        import time
        from knn_numba import NearestNeighbors
        from knn_numba.runtime.record import recording
        from knn_numba.search.costs import NUMPY_ALLOWANCE as allowed
        model = NearestNeighbors(n_neighbors=1).fit([[0.0], [1.0]])
        """
    repeat = """end = time.thread_time() + 3 * allowed
        while time.thread_time() < end:
            assert model.kneighbors([[0.75]]) == (0.25, 1)"""
    assert "direct._scan" in run("-c", fit + repeat)
    once = """with recording() as seen:
            model.kneighbors([[0.75]])
        assert (seen.answered("direct"), seen.answered("numpy")) == (1, 0)"""
    run("-c", fit + once)


def test_a_pair_that_numpy_leaves_goes_to_the_kernels(run):
    job = """if True:
        from knn_numba import pairwise_distances
        assert pairwise_distances([[3e-200, 0]], [[0, 4e-200]]) == 5e-200"""
    assert run("-c", job) == {"direct._tabulate"}


def test_a_vote_on_many_outputs_is_not_left_to_python(run):
    job = """if True:
        import numpy as np
        from knn_numba import KNeighborsRegressor
        X = np.arange(100.0)[:, None]
        KNeighborsRegressor().fit(X, np.ones((100, 784))).predict(X)"""
    assert run("-c", job) == {"ballots._means"}


@pytest.mark.parametrize(("n_rows", "n_queries", "width"), [(2, 60_000, 256), (128, 128, 1000)])
def test_numpy_takes_little_memory_for_many_queries_or_equal_rows(n_rows, n_queries, width):
    rows, queries = np.ones((n_rows, width)), np.ones((n_queries, width), np.uint8)
    tracemalloc.start()
    found = numpy_scan.search(Euclidean(np.ones(width)), rows, Request(queries, 1))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert not found.distances.any()
    assert peak < 30e6


def test_auto_compiles_no_index_to_choose_one(run):
    job = """if True:
        import numpy as np
        from knn_numba import NearestNeighbors
        rows = np.random.default_rng(0).standard_normal((30_000, 12))
        assert NearestNeighbors().fit(rows).algorithm_ == "brute"
        assert NearestNeighbors().fit(rows[:, :3]).algorithm_ == "kd_tree"
        """
    assert run("-c", job) == set()


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_only_a_terminal_is_told_of_compiling_and_only_once(run, tmp_path):
    job = """if True:
        import numpy as np
        from knn_numba.distances import moments
        moments._add_products(np.ones((1, 1), np.{0}), np.ones((1, 1)))
        moments._add_products(np.ones((1, 1), np.{0}), np.ones((1, 1), np.float32))"""
    screen, terminal = os.openpty()
    for _ in range(2):  # The second process finds both kernels.
        run("-c", job.format("float64"), stderr=terminal)
    assert os.read(screen, 4096).count(NOTICE) == 1
    os.close(screen), os.close(terminal)
    with (tmp_path / "log").open("wb") as log:
        run("-c", job.format("float32"), stderr=log)
    assert (tmp_path / "log").read_bytes() == b""


AFTER_WARMING = """
import contextlib
import numpy as np
from scipy import sparse
from knn_numba import KNeighborsClassifier, KNeighborsRegressor
from knn_numba.filters import Different
from knn_numba.runtime import compiling, record

contexts = contextlib.ExitStack()
contexts.enter_context(compiling.always_compiling())
seen = contexts.enter_context(record.recording())
rng = np.random.default_rng(0)
flat = rng.standard_normal((20_000, 12)) @ rng.standard_normal((12, 256))
apart = rng.standard_normal((9_000, 40)) + 1e4 * (np.arange(9_000) % 2)[:, None]
for X in flat[:99], flat[:, :3], flat, apart, flat > 9, sparse.random(900, 900, 0.01, "csr"):
    y = np.arange(X.shape[0]) % 3
    model = KNeighborsClassifier(weights="distance").fit(X.astype(np.float32), y)
    model.kneighbors(), model.predict(X[1:]), model.kneighbors(X[:2], 50)
    KNeighborsRegressor().fit(X.astype(np.float32), y).predict_interval(X[:50])
    model.remove([0]).predict_proba(X[:50], where=Different(y, y[:50]))
assert seen.entries("search") and not seen.total("kernels compiled")
"""


def test_after_warming_no_ordinary_job_compiles(capsys):
    assert main(["warm", "--metric", "l2", "--dtype", "float32"]) == 0
    assert "l2 on float32" in capsys.readouterr().err
    subprocess.run([sys.executable, "-c", AFTER_WARMING], cwd=ROOT, check=True)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"metrics": ["cosine", "nearness"]}, "one of .* got 'nearness'"),
        ({"metrics": abs}, "compiled in each process"),
        ({"dtypes": "float31"}, "such as float32; got 'float31'"),
        ({"dtypes": [complex]}, "real numbers"),
    ],
)
def test_warming_refuses_bad_arguments(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        knn_numba.warm(**arguments)
