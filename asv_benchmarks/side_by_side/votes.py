"""What sharing ties costs, and the coverage of prediction intervals on held-out rows."""

from collections.abc import Callable
from functools import partial

import numpy as np

from asv_benchmarks import datasets
from asv_benchmarks.jobs.searches import vote
from asv_benchmarks.jobs.tools import Table
from asv_benchmarks.side_by_side.race import US, Case, Probe, Reading
from asv_benchmarks.workloads import WORKLOADS, Workload, bits, levels

_LEAST_HELD_OUT = 10_000  # A small table is split again until this many rows have been held out.


def _words() -> Workload:
    """The vocabulary is that of the training rows, so a few queries are all zeros."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    texts = np.random.default_rng(0).permutation(np.array(datasets.gloss_texts(), object))
    vectorizer = TfidfVectorizer(dtype=np.float32)
    return Workload(vectorizer.fit_transform(texts[5_000:]), vectorizer.transform(texts[:5_000]))


_TIED: dict[str, tuple[Callable[[], Workload], str]] = {
    **{name: (WORKLOADS[name], "euclidean") for name in ("glosses", "flights", "cities")},
    "100_levels": (partial(levels, 100, 1_000_000, 3, 100_000), "euclidean"),
    "3_levels": (partial(levels, 3, 1_000_000, 8, 100_000), "euclidean"),
    "identical": (partial(levels, 1, 1_000_000, 8, 100_000), "euclidean"),
    "words": (_words, "cosine"),
    "dense_bits": (partial(bits, 0.5, 100_000, 256, 5_000), "euclidean"),
    "thin_bits": (partial(bits, 0.05, 100_000, 256, 5_000), "euclidean"),
    "jaccard": (partial(bits, 0.05, 100_000, 256, 5_000), "jaccard"),
}


def _ties_case(name: str, task: str) -> Case:
    load, metric = _TIED[name]
    predict = partial(vote, estimator=f"KNeighbors{task}", metric=metric)
    contenders = {
        US: partial(predict, ties="share"),
        "knn_numba-first": partial(predict, ties="first"),
    }
    return Case("ties", f"ties-{name}-{task.lower()}", load, contenders)


def _last_column_from_the_rest(values: np.ndarray) -> Table:
    return values[:, :-1], values[:, -1]


def _diabetes() -> Table:
    from knn_numba.datasets import load_diabetes

    return load_diabetes(return_X_y=True)


_AMOUNTS: dict[str, Callable[[], Table]] = {
    "flights": lambda: _last_column_from_the_rest(datasets.flights_and_delays()),
    "diabetes": _diabetes,
    "cities": lambda: _last_column_from_the_rest(datasets.cities()[:, ::-1]),
}


def _held_out(X: np.ndarray, y: np.ndarray, seed: int, k: int) -> np.ndarray:
    """Return the width of each held-out row's interval, and whether it held the truth."""
    from knn_numba import KNeighborsRegressor
    from knn_numba.model_selection import train_test_split

    known, asked, targets, truth = train_test_split(X, y, test_size=0.2, random_state=seed)
    mean, spread = known.mean(axis=0), known.std(axis=0)
    model = KNeighborsRegressor(k).fit((known - mean) / spread, targets)
    low, high = model.predict_interval((asked - mean) / spread, 0.9)
    return np.array([high - low, (low <= truth) & (truth <= high)])


def _coverage(name: str, k: int) -> Reading:
    X, y = _AMOUNTS[name]()
    seeds = range(-(-_LEAST_HELD_OUT * 5 // len(X)))
    widths, hits = np.hstack([_held_out(X, y, seed, k) for seed in seeds])
    is_wide = widths > np.median(widths)
    halves = {"narrower half": hits[~is_wide].mean(), "wider half": hits[is_wide].mean()}
    return Reading(hits.mean(), halves | {"median width": np.median(widths)})


CASES = [_ties_case(name, task) for name in _TIED for task in ("Classifier", "Regressor")]
PROBES = [
    Probe("coverage", f"coverage-{name}-k{k}", partial(_coverage, name, k))
    for name in _AMOUNTS
    for k in (5, 20)
]
