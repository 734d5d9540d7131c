"""Jobs that are timed from the start of their process, with an empty kernel cache or a full one."""

import os
import tempfile
from functools import partial
from pathlib import Path

from asv_benchmarks.jobs import Fresh, Job
from asv_benchmarks.jobs.commands import python

_IRIS = """
from knn_numba import KNeighborsClassifier, datasets
X, y = datasets.load_iris(return_X_y=True)
KNeighborsClassifier().fit(X, y).predict(X)
"""
_SEARCH = """
import numpy as np
from knn_numba import KNeighborsClassifier
rng, metric, options = np.random.default_rng(0), "euclidean", {{}}
{}
y = np.arange(X.shape[0]) % 20
KNeighborsClassifier(metric=metric).fit(X[5000:], y[5000:]).predict(X[:5000], **options)
"""
_DENSE = "X = rng.standard_normal(({} + 5000, {}), np.float32)"
_SPARSE = """
from scipy import sparse
X, metric = sparse.random(35_000, 20_000, 0.001, "csr", np.float32, rng), "cosine"
"""
_FILTER = """
from knn_numba.filters import Same
options["where"] = Same(np.arange(50_000) % 20, np.arange(5000) % 20)
"""
_SEARCHES = {
    "30000x3": _DENSE.format(30_000, 3),
    "30000x10": _DENSE.format(30_000, 10),
    "50000x200": _DENSE.format(50_000, 200),
    "sparse": _SPARSE,
    "filtered": _DENSE.format(50_000, 200) + _FILTER,
}
_COMMANDS = {
    "fit": "fit {iris} --target species -o iris.knn",
    "predict": "predict iris.knn {iris} -o scored.csv",
}
NAMES = ("iris", *_COMMANDS, *_SEARCHES)


def _run(name: str, folder: str) -> None:
    from knn_numba.datasets import table_path

    if name in _COMMANDS:
        words = [word.format(iris=table_path("iris")) for word in _COMMANDS[name].split()]
        arguments = ["-m", "knn_numba", *words]
    else:
        arguments = ["-c", _SEARCH.format(_SEARCHES[name]) if name in _SEARCHES else _IRIS]
    environment = os.environ | {"NUMBA_CACHE_DIR": folder, "XDG_CACHE_HOME": folder}
    environment.pop("KNN_NUMBA_ALWAYS_COMPILE", None)
    python(*arguments, cwd=folder, env=environment)


def _new_folder(name: str) -> str:
    folder = tempfile.mkdtemp(dir=Path.cwd())
    if name == "predict":
        _run("fit", folder)
    return folder


def first_process(name: str) -> Job:
    """Run one of `NAMES` with an empty cache. Here compiling is part of what is timed."""
    return Fresh(partial(_new_folder, name), partial(_run, name))


def later_process(name: str) -> Job:
    """Run it with the cache that a first process has left."""
    _run(name, folder := _new_folder(name))
    return partial(_run, name, folder)
