"""The baselines beside scikit-learn's: ``python -m asv_benchmarks.baselines [PART ...]``.

Exits with status 1 if a figure misses its target.
"""

import argparse
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from sklearn import datasets as samples
from sklearn import ensemble, linear_model, tree
from sklearn.model_selection import KFold, cross_val_score
from sklearn.preprocessing import scale

from asv_benchmarks import datasets
from knn_numba import baselines

N_ROWS = 50_000
LATE_MINUTES = 15

Table = tuple[np.ndarray, np.ndarray]


class Figure(NamedTuple):
    name: str
    text: str
    is_met: bool


def flights(task: str) -> Table:
    """Twice ``N_ROWS`` flights, with the arrival delay in minutes or whether it was late."""
    table = np.random.default_rng(0).permutation(datasets.flights_and_delays())[: 2 * N_ROWS]
    rows, delays = scale(table[:, :-1]).astype(np.float32), table[:, -1]
    return rows, delays > LATE_MINUTES if task == "Classifier" else delays


def generated(task: str) -> Table:
    """Twice ``N_ROWS`` rows of eight continuous columns, five of which matter (Friedman's #1)."""
    X, y = samples.make_friedman1(2 * N_ROWS, 8, noise=1.0, random_state=0)
    return X.astype(np.float32), y > np.median(y) if task == "Classifier" else y


def both(name: str, **params: Any) -> list[Any]:
    """Our estimator of this name, and scikit-learn's."""
    theirs = next(m for m in (ensemble, linear_model, tree) if hasattr(m, name))
    return [getattr(module, name)(**params) for module in (baselines, theirs)]


def race(task: str, table: Table, repeats: int, **params: Any) -> tuple[np.ndarray, np.ndarray]:
    """Fit forests to half of a table and predict the rest, in turns.

    Returns the best seconds, as [ours, theirs] by [fit, predict], and the two scores.
    """
    (X, queries), (y, truth) = (np.split(part, 2) for part in table)
    models = both(f"RandomForest{task}", n_jobs=-1, random_state=0, **params)
    for model in models:
        model.fit(X[:100], y[:100]).predict(queries[:100])
    seconds = np.empty((repeats, 2, 2))
    for repeat, side in np.ndindex(repeats, 2):
        start = time.perf_counter()
        models[side].fit(X, y)
        fitted = time.perf_counter()
        models[side].predict(queries)
        seconds[repeat, side] = fitted - start, time.perf_counter() - fitted
    return seconds.min(axis=0), np.array([model.score(queries, truth) for model in models])


def _score(name: str, ours: float, theirs: float) -> Figure:
    return Figure(name, f"score {ours:.4f} against {theirs:.4f}", ours >= theirs - 0.005)


def _speed(source: Callable[[str], Table], task: str) -> Callable[[int], Iterator[Figure]]:
    def measure(repeats: int) -> Iterator[Figure]:
        name = f"RandomForest{task}, {source.__name__}"
        seconds, scores = race(task, source(task), repeats)
        for step, (ours, theirs) in zip(("fit", "predict"), seconds.T, strict=True):
            text = f"{step} {ours:.3f} s against {theirs:.3f} s: {theirs / ours:.1f}x"
            yield Figure(name, text, theirs / ours >= 1.5)
        yield _score(name, *scores)

    return measure


def scores(repeats: int) -> Iterator[Figure]:
    """Means over seeds: of five shuffled folds on the small tables, of one split on flights."""
    small = {"Classifier": samples.load_breast_cancer, "Regressor": samples.load_diabetes}
    for task, load in small.items():
        X, y = load(return_X_y=True)
        for name, n_seeds in ((f"DecisionTree{task}", 500), (f"RandomForest{task}", 20)):
            found = [
                [
                    cross_val_score(model, X, y, cv=KFold(5, shuffle=True, random_state=seed))
                    for model in both(name, random_state=seed)
                ]
                for seed in range(n_seeds)
            ]
            yield _score(f"{name}, {load.__name__.removeprefix('load_')}", *np.mean(found, (0, 2)))
        (X, queries), (y, truth) = (np.split(part, 2) for part in flights(task))
        name = f"DecisionTree{task}"
        found = [
            [model.fit(X, y).score(queries, truth) for model in both(name, random_state=seed)]
            for seed in range(10)
        ]
        yield _score(f"{name}, flights", *np.mean(found, axis=0))


def linear(repeats: int) -> Iterator[Figure]:
    """The largest differences from scikit-learn, with default parameters, in float64."""
    numeric = {"flights": flights("Regressor"), "diabetes": samples.load_diabetes(return_X_y=True)}
    for name, (X, y) in numeric.items():
        X = X.astype(np.float64)
        expected = linear_model.LinearRegression().fit(X, y).coef_
        for solver in ("svd", "qr"):
            gap = np.abs(baselines.LinearRegression(solver=solver).fit(X, y).coef_ - expected).max()
            text = f"coefficients by {solver} within {gap:.0e}"
            yield Figure(f"LinearRegression, {name}", text, gap <= 1e-8)
    labelled = {
        "flights": flights("Classifier"),
        "breast_cancer": samples.load_breast_cancer(return_X_y=True),
        "digits": samples.load_digits(return_X_y=True),
    }
    for name, (X, y) in labelled.items():
        X = scale(X.astype(np.float64))
        ours, theirs = (model.fit(X, y).predict_proba(X) for model in both("LogisticRegression"))
        gap = np.abs(ours - theirs).max()
        yield Figure(f"LogisticRegression, {name}", f"probabilities within {gap:.0e}", gap <= 1e-3)


PARTS = {
    "linear": linear,
    "scores": scores,
    "flights-classify": _speed(flights, "Classifier"),
    "flights-regress": _speed(flights, "Regressor"),
    "generated-classify": _speed(generated, "Classifier"),
    "generated-regress": _speed(generated, "Regressor"),
}


def main() -> int:
    parser = argparse.ArgumentParser("python -m asv_benchmarks.baselines")
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}")
    parser.add_argument("--repeats", type=int, default=2, help="of each timing (default: 2)")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"no part is called {min(unknown)!r}")
    all_met = True
    for part in arguments.parts or PARTS:
        for name, text, is_met in PARTS[part](arguments.repeats):
            print(f"{name:40}{text}{'' if is_met else '  MISSED'}", flush=True)
            all_met &= is_met
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())
