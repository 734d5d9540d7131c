"""Kinds of data, made up and real, at any size. The grid of the race draws from them."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from asv_benchmarks import datasets

# Each of these reshapes standard normal values.
MADE_UP = {
    "normal": lambda rng, x: x,
    "heavy_tails": lambda rng, x: x * np.exp(rng.standard_normal((len(x), 1))),
    "skewed": lambda rng, x: np.exp(2 * x),
    "unscaled": lambda rng, x: x * 10 ** rng.uniform(0, 4, x.shape[1]),
    "flat": lambda rng, x: x[:, :5] @ rng.standard_normal((x[:, :5].shape[1], x.shape[1])) + x / 20,
    "counts": lambda rng, x: rng.poisson(0.3, x.shape),
    "one_hot": lambda rng, x: x == x.max(axis=1, keepdims=True),
    "duplicates": lambda rng, x: x[rng.integers(300, size=len(x))],
    "8_clusters": lambda rng, x: x[rng.integers(8, size=len(x))] + x / 100,
    "300_clusters": lambda rng, x: x[rng.integers(300, size=len(x))] + x / 100,
    "sorted": lambda rng, x: np.cumsum(x, axis=0),
}
# Each of these has a loader, and the shape of what it loads.
REAL: dict[str, tuple[Callable[[], Any], tuple[int, int]]] = {
    "fashion": (datasets.fashion_images, (70_000, 784)),
    "glosses": (datasets.glosses, (117_659, 384)),
    "tokens": (datasets.tokens, (50_257, 768)),
    "cities": (datasets.cities, (234_908, 2)),
    "flights": (datasets.flights, (327_346, 8)),
    "raw_flights": (datasets.flights_and_delays, (327_346, 9)),
    "coded_flights": (datasets.flights_one_hot, (327_346, 131)),
    "words": (datasets.gloss_weights, (117_659, 41_389)),
}
TIED = ("counts", "one_hot", "duplicates", "words")  # Their distances tie in long runs.
SPARSE = ("words",)


def _scattered(share: float, rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
    return rng.random(shape, np.float32) < share


def _rare_column(rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
    """The last column is missing from nine rows in ten."""
    return _scattered(0.9, rng, (shape[0], 1)) & (np.arange(shape[1]) == shape[1] - 1)


def _two_sources(rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
    """Half of the rows lack the same half of the columns."""
    return _scattered(0.5, rng, (shape[0], 1)) & (np.arange(shape[1]) % 2 == 1)


# Each of these masks the cells that are to be missing.
GAPS = {
    "few_gaps": partial(_scattered, 0.01),
    "some_gaps": partial(_scattered, 0.1),
    "many_gaps": partial(_scattered, 0.5),
    "rare_column": _rare_column,
    "two_sources": _two_sources,
}


@cache
def _loaded(kind: str) -> Any:
    return REAL[kind][0]()


def draw(kind: str, n_rows: int, width: int, rng: np.random.Generator) -> Any:
    """Make rows of some kind. Real ones are a random sample, cut to their first columns."""
    if kind in MADE_UP:
        return MADE_UP[kind](rng, rng.standard_normal((n_rows, width), np.float32))
    values = _loaded(kind)
    return values[rng.choice(values.shape[0], n_rows, replace=False)][:, :width]
