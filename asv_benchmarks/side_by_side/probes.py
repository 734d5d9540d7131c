"""Measurements of memory, of the time to a first result, and of accuracy on Fashion-MNIST."""

from collections.abc import Callable
from functools import partial

import numpy as np

import knn_numba
from asv_benchmarks import datasets
from asv_benchmarks.jobs import Job, allocated, commands, first_result, searches
from asv_benchmarks.side_by_side.race import Probe, best_seconds
from asv_benchmarks.workloads import WORKLOADS, Workload, fashion, gaussian


def _used_model(work: Workload) -> "knn_numba.NearestNeighbors":
    (model := searches.fitted(work)).kneighbors(work.queries[:1_000])
    return model


def _fit_memory(workload: Callable[[], Workload]) -> float:
    """What a model holds once used, beyond its rows and 32 bytes each, over X's float32 size."""
    _used_model(work := workload())
    held = allocated(partial(_used_model, work)).held
    return (held - work.rows.nbytes - 32 * len(work.rows)) / (4 * work.rows.size)


def _glosses_bytes_a_value(mapped: bool) -> float:
    return searches.float16_bytes_a_value(WORKLOADS["glosses"](), mapped)


def _query_memory(workload: Callable[[], Workload]) -> float:
    """A search's peak megabytes beyond its result."""
    model = _used_model(work := workload())
    peak = allocated(partial(model.kneighbors, work.queries)).peak
    return (peak - 16 * work.k * len(work.queries)) / 1e6


def _seconds_once(make: Callable[[str], Job], name: str) -> float:
    return best_seconds([make(name)], 1)[0]


def _standardised_accuracy(p: int) -> float:
    """The setting of the Fashion-MNIST paper (arXiv:1708.07747, Table 3)."""
    rows, queries, _ = fashion()
    labels, truth = np.split(datasets.fashion_labels(), [len(rows)])
    mean, spread = rows.mean(axis=0, dtype=np.float64), rows.std(axis=0, dtype=np.float64)
    model = knn_numba.KNeighborsClassifier(5, weights="distance", p=p)
    return model.fit((rows - mean) / spread, labels).score((queries - mean) / spread, truth)


def _command_line_accuracy() -> float:
    import pandas as pd

    table = pd.DataFrame(datasets.fashion_images()).add_prefix("pixel")
    table["label"] = datasets.fashion_labels()
    train, test = table[: datasets.FASHION_TRAINING_ROWS], table[datasets.FASHION_TRAINING_ROWS :]
    train.to_parquet("train.parquet", index=False)
    test.to_parquet("test.parquet", index=False)
    for command in (
        "fit train.parquet --target label --task classify -k 5 --scale none -o model.knn",
        "predict model.knn test.parquet -o scored.parquet",
    ):
        commands.in_new_process(command)()
    predictions = pd.read_parquet("scored.parquet")["prediction"]
    return np.mean(predictions.to_numpy() == test["label"].to_numpy())


_FIT_MEMORY = partial(_fit_memory, WORKLOADS["gauss-128"])
_LARGE_BATCH = partial(gaussian, 5_000, 128, 1_000_000)
_FIRST = partial(_seconds_once, first_result.first_process)
_LATER = partial(_seconds_once, first_result.later_process)
_PORTABLE = {"KNN_NUMBA_ISA": "portable"}

PROBES = [
    Probe("memory", "fit-memory", _FIT_MEMORY, "x X", 0.3),
    Probe("memory", "fit-memory-portable", _FIT_MEMORY, "x X", 1.1, environment=_PORTABLE),
    Probe("float16", "float16-memory", partial(_glosses_bytes_a_value, False), "B a value", 3.75),
    Probe("float16", "float16-mapped", partial(_glosses_bytes_a_value, True), "B a value", 1.75),
    Probe("memory", "query-memory-wide", partial(_query_memory, _LARGE_BATCH), "MB", 100),
    Probe("memory", "query-memory-narrow", partial(_query_memory, WORKLOADS["gauss-3"]), "MB", 100),
    *(
        Probe("start", f"first-{job}", partial(_FIRST, job), "s", limit)
        for job in first_result.NAMES
        for limit in [{"iris": 1.5, "fit": 2.5, "predict": 2.5}.get(job, 8)]
    ),
    Probe("start", "later-process", partial(_LATER, "50000x200"), "s", 2),
    Probe("accuracy", "accuracy-cli", _command_line_accuracy, "", low=0.8549, high=0.8559),
    Probe("accuracy", "accuracy-p1", partial(_standardised_accuracy, 1), "", low=0.844, high=0.864),
    Probe("accuracy", "accuracy-p2", partial(_standardised_accuracy, 2), "", low=0.842, high=0.862),
]
