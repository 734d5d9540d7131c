"""What is searched: ``WORKLOADS`` maps a name to a function that makes its rows and queries."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from asv_benchmarks import datasets
from asv_benchmarks.hard_inputs import HARD_INPUTS

GAUSSIAN_WIDTHS = (2, 4, 6, 8, 12, 16, 32, 64, 128)
COMPONENT_WIDTHS = (4, 8, 16, 32, 128)
OTHER_METRICS = (
    "sqeuclidean",
    "chebyshev",
    "minkowski",
    "correlation",
    "seuclidean",
    "mahalanobis",
    "haversine",
    "canberra",
    "braycurtis",
    "hamming",
    "jaccard",
    "nan_euclidean",
    "precomputed",
)


class Workload(NamedTuple):
    rows: np.ndarray
    queries: np.ndarray
    k: int = 10


def gaussian(n_rows: int, n_features: int, n_queries: int) -> Workload:
    """Standard normal float32 values."""
    values = np.random.default_rng(0).standard_normal((n_rows + n_queries, n_features), np.float32)
    return Workload(values[:n_rows], values[n_rows:])


def flat(n_rows: int, n_features: int, n_queries: int) -> Workload:
    """Float32 values that vary along twelve directions, and a little along all the others."""
    rng = np.random.default_rng(0)
    values = rng.standard_normal((n_rows + n_queries, 12)) @ rng.standard_normal((12, n_features))
    values = (values + 0.5 * rng.standard_normal(values.shape)).astype(np.float32)
    return Workload(values[:n_rows], values[n_rows:])


def embeddings(n_rows: int, n_features: int, n_queries: int) -> Workload:
    """Unit rows whose variance falls off from column to column, as a sentence model's does."""
    values = gaussian(n_rows + n_queries, n_features, 0).rows
    values /= np.sqrt(np.arange(8, 8 + n_features, dtype=np.float32))
    values /= np.linalg.norm(values, axis=1, keepdims=True)
    return Workload(values[:n_rows], values[n_rows:])


def events(n_rows: int, n_queries: int) -> Workload:
    """A time and a reading, both standard normal. The rows are in order of time."""
    rows, queries, k = gaussian(n_rows, 2, n_queries)
    return Workload(rows[np.argsort(rows[:, 0])], queries, k)


def far_apart(n_rows: int, n_features: int, n_queries: int) -> Workload:
    """Two Gaussian clusters, so far apart that int8 blurs each and float32 does not."""
    values = gaussian(n_rows + n_queries, n_features, 0).rows
    values[::2] += 60
    return Workload(values[:n_rows], values[n_rows:])


def levels(n_levels: int, n_rows: int, n_features: int, n_queries: int) -> Workload:
    """Whole numbers below ``n_levels``, whose distances often tie."""
    values = np.random.default_rng(0).integers(n_levels, size=(n_rows + n_queries, n_features))
    return Workload(*np.split(values.astype(np.float32), [n_rows]))


def bits(share_set: float, n_rows: int, n_features: int, n_queries: int) -> Workload:
    """Zeros and ones, in float32."""
    values = np.random.default_rng(0).random((n_rows + n_queries, n_features)) < share_set
    return Workload(*np.split(values.astype(np.float32), [n_rows]))


def zipf(n_rows: int, n_queries: int, width: int = 40_000, length: int = 10) -> Workload:
    """Sparse rows in which a few columns are common and most are rare, as words are."""
    from scipy.sparse import csr_array

    rng, n_all = np.random.default_rng(0), n_rows + n_queries
    columns = (width ** rng.random(n_all * length)).astype(np.int32) - 1
    values = np.log(2 + columns) * rng.uniform(0.5, 1, len(columns))
    rows = csr_array((values, columns, length * np.arange(n_all + 1)), (n_all, width))
    return Workload(rows[:n_rows], rows[n_rows:])


def hashed(n_rows: int, n_queries: int) -> Workload:
    """Rows of thirty words among 2**20 columns, as ``HashingVectorizer`` makes them."""
    work = zipf(n_rows, n_queries, 2**20, 30)
    for part in work[:2]:
        part.sum_duplicates()
    return work


def graph_of(n_rows: int, n_edges: int) -> Workload:
    """Precomputed distances, as a sparse matrix with so many random ones for each row."""
    from scipy.sparse import csr_array

    ends = (np.arange(n_rows)[:, None] + np.arange(n_edges)) % n_rows
    lengths = np.random.default_rng(0).random(ends.size)
    graph = csr_array((lengths, ends.ravel(), n_edges * np.arange(n_rows + 1)), (n_rows, n_rows))
    return Workload(graph, graph)


def with_gaps(n_rows: int) -> np.ndarray:
    """Sixteen standard normal columns, with a tenth of the cells missing."""
    rng = np.random.default_rng(0)
    values = rng.standard_normal((n_rows, 16))
    return np.where(rng.random(values.shape) < 0.1, np.nan, values)


def labelled(n_rows: int, n_features: int = 64) -> tuple[np.ndarray, np.ndarray]:
    """Ten overlapping Gaussian classes, in float32."""
    rng = np.random.default_rng(0)
    labels = rng.integers(10, size=n_rows)
    centres = 0.4 * rng.standard_normal((10, n_features), np.float32)
    return centres[labels] + rng.standard_normal((n_rows, n_features), np.float32), labels


def friedman(n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Eight continuous columns, and an amount that depends on five of them (Friedman's #1)."""
    from sklearn.datasets import make_friedman1

    X, y = make_friedman1(n_rows, 8, noise=1.0, random_state=0)
    return X.astype(np.float32), y


def made_up_cities(n_rows: int) -> Any:
    """A table like `datasets.city_table`, with names of random syllables."""
    import pandas as pd

    rng = np.random.default_rng(0)
    syllables = [first + second for first in "bdfghklmnprstvz" for second in "aeiou"]
    names = ["".join(rng.choice(syllables, size)) for size in rng.integers(2, 6, n_rows)]
    lat, lon = rng.uniform(-1, 1, (2, n_rows)) * [[60], [170]]
    return pd.DataFrame({"id": range(n_rows), "name": names, "lat": lat, "lon": lon})


def metric_options(metric: str, rows: np.ndarray) -> dict[str, Any]:
    """Return the estimator arguments that set up ``metric``, the same for every library."""
    match metric:
        case "minkowski":
            return {"metric": metric, "p": 3}
        case "seuclidean":
            return {"metric": metric, "metric_params": {"V": rows.var(axis=0, dtype=np.float64)}}
        case "mahalanobis":
            return {"metric": metric, "metric_params": {"VI": np.linalg.inv(np.cov(rows.T))}}
    return {"metric": metric}


def metric_keywords(metric: str, rows: np.ndarray) -> dict[str, Any]:
    """Return `metric_options` as functions such as ``pairwise_distances`` take them."""
    options = metric_options(metric, rows)
    return {**options.pop("metric_params", {}), **options}


def for_metric(metric: str, n_rows: int, n_queries: int) -> Workload:
    """Sixty-four random columns of the kind that ``metric`` is meant for, where it takes them."""
    values = gaussian(n_rows + n_queries, 64, 0).rows
    rng = np.random.default_rng(1)
    match metric:
        case "hamming" | "jaccard":
            values = values > 0
        case "canberra" | "braycurtis":
            values = np.abs(values)
        case "nan_euclidean":
            values[rng.random(values.shape) < 0.05] = np.nan
        case "haversine":
            latitude = np.arcsin(rng.uniform(-1, 1, len(values)))
            values = np.column_stack([latitude, rng.uniform(-np.pi, np.pi, len(values))])
        case "precomputed":
            values = np.abs(values[:, :1] - values[:n_rows, 0])
    return Workload(values[:n_rows], values[n_rows:])


def hard(name: str, n_rows: int) -> Workload:
    """One of ``HARD_INPUTS``."""
    return Workload(*HARD_INPUTS[name](0, n_rows))


def fashion() -> Workload:
    """The published split of Fashion-MNIST."""
    images = datasets.fashion_images().astype(np.float32)
    return Workload(*np.split(images, [datasets.FASHION_TRAINING_ROWS]))


def fashion_196() -> Workload:
    """Fashion-MNIST, averaged over squares of 2 x 2 pixels."""
    return Workload(
        *(
            part.reshape(-1, 14, 2, 14, 2).mean(axis=(2, 4)).reshape(-1, 196)
            for part in fashion()[:2]
        )
    )


def hold_out(values: Any, n_queries: int) -> Workload:
    """Take random rows as queries. The others keep their stored order, as a user's would."""
    held_out = np.random.default_rng(0).choice(values.shape[0], n_queries, replace=False)
    return Workload(values[np.delete(np.arange(values.shape[0]), held_out)], values[held_out])


def _hold_out(load: Callable[[], np.ndarray], n_queries: int, width: int | None = None) -> Workload:
    return hold_out(np.ascontiguousarray(load()[:, :width]), n_queries)


WORKLOADS: dict[str, Callable[[], Workload]] = {
    "fashion": fashion,
    "fashion-196": fashion_196,
    "descriptors": partial(_hold_out, datasets.fashion_descriptors, 10_000),
    "glosses": partial(_hold_out, datasets.glosses, 10_000),
    "sentences": partial(_hold_out, datasets.sentences, 10_000),
    "tokens": partial(_hold_out, datasets.tokens, 5_000),
    "gauss-128": partial(gaussian, 100_000, 128, 10_000),
    "gauss-million": partial(gaussian, 1_000_000, 128, 10_000),
    "gauss-32": partial(gaussian, 1_000_000, 32, 5_000),
    "cities": partial(_hold_out, datasets.cities, 20_000),
    "flights": partial(_hold_out, datasets.flights, 30_000),
    "gauss-3": partial(gaussian, 1_000_000, 3, 1_000_000),
    **{f"normal-{width}": partial(gaussian, 50_000, width, 5_000) for width in GAUSSIAN_WIDTHS},
    **{
        f"fashion-pca-{width}": partial(_hold_out, datasets.fashion_components, 5_000, width)
        for width in COMPONENT_WIDTHS
    },
}
