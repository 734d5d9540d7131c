"""The coverage of prediction intervals on held-out rows, and what sharing ties costs."""

import argparse
import multiprocessing
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from asv_benchmarks import datasets
from asv_benchmarks.against import import_from
from asv_benchmarks.workloads import WORKLOADS, Workload

K, REPEATS = 10, 7
LEAST_HELD_OUT = 10_000  # A small table is split again until this many rows have been held out.


def regression_sets() -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    from knn_numba.datasets import load_diabetes

    flights = datasets.flights_and_delays()
    yield "flights", flights[:, :-1], flights[:, -1]
    yield "diabetes", *load_diabetes(return_X_y=True)
    places = datasets.cities()
    yield "cities, latitude from longitude", places[:, 1:], places[:, 0]


def held_out(X: np.ndarray, y: np.ndarray, seed: int, **params: object) -> np.ndarray:
    """Return the width of each held-out row's interval, and whether it held the truth."""
    from knn_numba import KNeighborsRegressor
    from knn_numba.model_selection import train_test_split

    known, asked, targets, truth = train_test_split(X, y, test_size=0.2, random_state=seed)
    mean, spread = known.mean(axis=0), known.std(axis=0)
    model = KNeighborsRegressor(**params).fit((known - mean) / spread, targets)
    low, high = model.predict_interval((asked - mean) / spread, 0.9)
    return np.array([high - low, (low <= truth) & (truth <= high)])


def coverage() -> None:
    print("| Table | k | Covered | In the narrower half | In the wider half | Median width |")
    for name, X, y in regression_sets():
        for k in (5, 20):
            seeds = range(-(-LEAST_HELD_OUT * 5 // len(X)))
            widths, hits = np.hstack([held_out(X, y, seed, n_neighbors=k) for seed in seeds])
            is_wide = widths > np.median(widths)
            shares = (f"{part.mean():.1%}" for part in (hits, hits[~is_wide], hits[is_wide]))
            print(f"| {name} | {k} | {' | '.join(shares)} | {np.median(widths):.3g} |")


def levels(n_levels: int, n_features: int, n_rows: int, n_queries: int) -> Workload:
    values = np.random.default_rng(0).integers(n_levels, size=(n_rows + n_queries, n_features))
    return Workload(*np.split(values.astype(np.float32), [n_rows]))


def bits(share: float) -> Workload:
    values = np.random.default_rng(0).random((105_000, 256)) < share
    return Workload(*np.split(values.astype(np.float32), [100_000]))


def words() -> Workload:
    """The vocabulary is that of the training rows, so a few queries are all zeros."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    texts = np.random.default_rng(0).permutation(np.array(datasets.gloss_texts(), object))
    vectorizer = TfidfVectorizer(dtype=np.float32)
    return Workload(vectorizer.fit_transform(texts[5_000:]), vectorizer.transform(texts[:5_000]))


TIED: dict[str, tuple[Callable[[], Workload], str]] = {
    **{name: (WORKLOADS[name], "euclidean") for name in ("glosses", "flights", "cities")},
    "3 columns of 100 levels": (partial(levels, 100, 3, 1_000_000, 100_000), "euclidean"),
    "8 columns of 3 levels": (partial(levels, 3, 8, 1_000_000, 100_000), "euclidean"),
    "identical rows": (partial(levels, 1, 8, 1_000_000, 100_000), "euclidean"),
    "gloss-words": (words, "cosine"),
    "256 bits, half set": (partial(bits, 0.5), "euclidean"),
    "256 bits, a twentieth set": (partial(bits, 0.05), "euclidean"),
    "256 bits, by Jaccard": (partial(bits, 0.05), "jaccard"),
}


@lru_cache(maxsize=1)
def _predictor(name: str, kind: str, rule: str) -> Callable[[], np.ndarray]:
    import knn_numba

    load, metric = TIED[name]
    rows, queries, _ = load()
    rng, model = np.random.default_rng(1), getattr(knn_numba, f"KNeighbors{kind}")
    targets = (
        rng.random(rows.shape[0]) if kind == "Regressor" else rng.integers(3, size=rows.shape[0])
    )
    return partial(model(K, metric=metric, ties=rule).fit(rows, targets).predict, queries)


def _seconds(*case: str) -> float:
    """Time `predict` at its best in a tenth of a second, since some calls take far less."""
    predict, times = _predictor(*case), []
    while sum(times) < 0.1:
        start = time.perf_counter()
        predict()
        times.append(time.perf_counter() - start)
    return min(times)


def ties(checkout: Path, names: list[str]) -> None:
    """Time the first rows' vote in a ``checkout`` and the shared vote in this one, in turns."""
    print("| Rows | Estimator | first, s | share, s | Ratio |")
    spawn, own = multiprocessing.get_context("spawn"), Path(__file__).parents[1]
    with (
        ProcessPoolExecutor(1, spawn, import_from, [str(checkout.resolve())]) as theirs,
        ProcessPoolExecutor(1, spawn, import_from, [str(own)]) as ours,
    ):
        sides = {"first": theirs, "share": ours}
        for name in names:
            for kind in ("Classifier", "Regressor"):
                runs = [
                    [
                        side.submit(_seconds, name, kind, rule).result()
                        for rule, side in sides.items()
                    ]
                    for _ in range(REPEATS)
                ]
                first, share = np.min(runs, axis=0)
                print(
                    f"| {name} | {kind} | {first:.3g} | {share:.3g} | {share / first:.2f} |",
                    flush=True,
                )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parts = parser.add_subparsers(dest="part", required=True)
    parts.add_parser("coverage")
    timing = parts.add_parser("ties")
    timing.add_argument("--rows", nargs="+", choices=TIED, default=list(TIED), metavar="NAME")
    timing.add_argument(
        "--against",
        type=Path,
        default=Path(__file__).parents[1],
        help="the checkout in which to time ties='first' (default: this one)",
    )
    arguments = parser.parse_args()
    if arguments.part == "coverage":
        coverage()
    else:
        ties(arguments.against, arguments.rows)


if __name__ == "__main__":
    main()
