"""How well ``tune`` predicts held-out rows with learned weights and without, beside boosting."""

import json
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from asv_benchmarks import datasets
from asv_benchmarks.jobs.commands import in_this_process
from asv_benchmarks.side_by_side.race import Probe, Reading, timed

_N_SPLITS = 6  # Each small table, which has no target, is split this many times.
_LEARN = "--learn-weights"


class Table(NamedTuple):
    load: Callable[[], Any]
    target: str
    task: str = "classify"
    wanted: float | None = None
    n_rows: int | None = None  # In each part. By default a quarter is held out from the rest.

    @property
    def score(self) -> str:
        return "accuracy" if self.task == "classify" else "rmse"

    def split(self, seed: int) -> tuple[Any, Any]:
        frame = self.load()
        frame = frame.iloc[np.random.default_rng(seed).permutation(len(frame))]
        n_test = self.n_rows or len(frame) // 4
        return frame.iloc[n_test:].iloc[: self.n_rows], frame.iloc[:n_test]


def _sample(name: str) -> Any:
    import pandas as pd

    from knn_numba.datasets import table_path

    return pd.read_csv(table_path(name))


_TABLES = {
    "flights": Table(datasets.flights_table, "arr_delay", "regress", 17.3, 50_000),
    "DNA": Table(partial(datasets.mlbench, "DNA"), "Class", wanted=0.94),
    "Letter": Table(partial(datasets.mlbench, "LetterRecognition"), "lettr", wanted=0.968),
    "Vehicle": Table(partial(datasets.mlbench, "Vehicle"), "Class", wanted=0.78),
    "iris": Table(partial(_sample, "iris"), "species"),
    "breast_cancer": Table(partial(_sample, "breast_cancer"), "diagnosis"),
    "diabetes": Table(partial(_sample, "diabetes"), "progression", "regress"),
}


def _tuned(table: Table, train: Any, test: Any, options: str = "") -> tuple[float, float, float]:
    """Return the score on ``test``, the score that ``tune`` reported, and its seconds."""
    train.to_parquet("train.parquet", index=False)
    test.to_parquet("test.parquet", index=False)
    task = f"--target {table.target} --task {table.task} --scoring {table.score} {options}"
    seconds, report = timed(in_this_process(f"tune train.parquet {task} -o model.knn --json"))
    scores = in_this_process("evaluate model.knn test.parquet --json")()
    return json.loads(scores)[table.score], json.loads(report)["best"]["score"], seconds


def _boosted(table: Table, train: Any, test: Any) -> float:
    """Score scikit-learn's histogram gradient boosting, with its default parameters."""
    import pandas as pd
    from sklearn import ensemble

    X = pd.concat([train, test])
    y, n_train = np.asarray(X.pop(table.target)), len(train)
    X = X.apply(lambda cells: cells.astype("int64") if cells.dtype.kind == "M" else cells)
    kind = "Classifier" if table.task == "classify" else "Regressor"
    model = getattr(ensemble, f"HistGradientBoosting{kind}")(random_state=0)
    predicted = model.fit(X.iloc[:n_train], y[:n_train]).predict(X.iloc[n_train:])
    if table.task == "classify":
        return float(np.mean(predicted == y[n_train:]))
    return float(np.sqrt(np.mean(np.square(predicted - y[n_train:]))))


def _beside_boosting(table: Table) -> Reading:
    parts = table.split(seed=0)
    plain, (learned, reported, seconds) = _tuned(table, *parts), _tuned(table, *parts, _LEARN)
    others = {"without weights": plain[0], "boosting": _boosted(table, *parts)}
    return Reading(
        learned, {"reported": reported, "seconds (30 at most are wanted)": seconds} | others
    )


def _over_splits(table: Table) -> Reading:
    splits = list(map(table.split, range(_N_SPLITS)))
    plain, learned = (
        np.array([_tuned(table, *parts, options)[0] for parts in splits])
        for options in ("", _LEARN)
    )
    error = np.std(learned - plain, ddof=1) / np.sqrt(_N_SPLITS)
    return Reading(
        learned.mean(), {"without weights": plain.mean(), "standard error of the difference": error}
    )


def _probe(name: str, table: Table) -> Probe:
    measure = partial(_over_splits if table.wanted is None else _beside_boosting, table)
    limit = {"low" if table.task == "classify" else "high": table.wanted}
    return Probe("weights", f"weights-{name}", measure, table.score, **limit)


PROBES = [_probe(name, table) for name, table in _TABLES.items()]
