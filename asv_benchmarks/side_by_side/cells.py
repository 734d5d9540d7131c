"""The cells of the grid: what each is called, what it searches, and which ones are worth a race."""

import math
import random
import re
from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from asv_benchmarks import kinds
from asv_benchmarks.workloads import Workload

FILTERED = ("half", "same", "different")
# A search that is listed twice is drawn twice as often.
SEARCHES = (*2 * ("nearest", "graph", "imputer", "outliers"), "singly", "radius", "pairwise")
# This is roughly the time of the peers' brute force under each metric, with Euclidean as 1.
METRICS = {
    "euclidean": 1,
    "inner_product": 1,
    "cosine": 1,
    "correlation": 6,
    "hamming": 10,
    "manhattan": 12,
    "chebyshev": 12,
    "nan_euclidean": 15,
    "jaccard": 20,
    "seuclidean": 25,
    "braycurtis": 30,
    "canberra": 30,
    "haversine": 30,
    "minkowski": 250,
    "mahalanobis": 400,
}
NORMS = ("euclidean", "manhattan", "chebyshev", "minkowski")
BOOLEAN = ("hamming", "jaccard")

_ROWS = (2_000, 6_000, 20_000, 50_000, 200_000, 1_000_000)
_WIDTHS = (2, 3, 6, 12, 40, 200, 1_000)
_QUERIES = (10, 100, 1_000, 10_000, 100_000)
_KS = (1, 5, 20, 100, 1_000)
_LEAST_WORK, _MOST_WORK = 8e9, 6e10  # At the most, a peer takes a second or two.
_MOST_VALUES = 4e7  # This bounds the size of an input and of a result.
_NAME = re.compile(r"(\w+)/(\w+)/(\w+)/(float32|float64)/(\d+)x(\d+)/q(\d+)/k(\d+)")


class Cell(NamedTuple):
    """One job. For a radius, k is the average query's hits."""

    search: str
    kind: str
    metric: str  # The imputer has only one metric, so it has a pattern of gaps here.
    dtype: str
    n_rows: int
    width: int
    n_queries: int  # With none, the rows are searched among themselves.
    k: int

    @property
    def name(self) -> str:
        return "{}/{}/{}/{}/{}x{}/q{}/k{}".format(*self)

    @classmethod
    def named(cls, name: str) -> Self | None:
        """Return the cell of this name, if the name is one."""
        if not (match := _NAME.fullmatch(name)):
            return None
        cell = cls(*match.groups()[:4], *map(int, match.groups()[4:]))
        is_known = (
            cell.search in (*SEARCHES, *FILTERED)
            and cell.kind in (*kinds.MADE_UP, *kinds.REAL)
            and cell.metric in (kinds.GAPS if cell.search == "imputer" else METRICS)
        )
        return cell if is_known else None

    @property
    def suits_trees(self) -> bool:
        """Say whether any library's tree prunes well here, so that brute force need not race."""
        is_narrow = self.width <= 3 or self.kind in ("flights", "raw_flights")
        return is_narrow and self.metric in (*NORMS, "haversine") and self.kind not in kinds.TIED

    def load(self) -> Workload:
        """Make the rows and queries, in the form that the metric is meant for."""
        rng = np.random.default_rng(0)
        values = kinds.draw(self.kind, self.n_rows + self.n_queries, self.width, rng)
        values = values.astype(self.dtype)
        if self.metric in BOOLEAN:
            values = values > np.median(values[:1_000], axis=0)
        elif self.metric in ("braycurtis", "canberra"):
            values = np.abs(values)
        elif self.metric == "haversine":
            values = np.radians(values)
        elif self.metric == "nan_euclidean" or self.search == "imputer":
            values[kinds.GAPS.get(self.metric, kinds.GAPS["some_gaps"])(rng, values.shape)] = np.nan
        return Workload(values[: self.n_rows], values[self.n_rows :], self.k)


def _makes_sense(cell: Cell) -> bool:
    search, kind, metric, _, n_rows, width, n_queries, k = cell
    if kind in kinds.REAL and n_rows + n_queries > kinds.REAL[kind][1][0]:
        return False
    if kind in kinds.SPARSE and metric not in ("euclidean", "cosine", "manhattan"):
        return False
    is_continuous = kind in kinds.MADE_UP and kind not in kinds.TIED
    for_metric = {
        "haversine": kind == "cities",
        "mahalanobis": is_continuous and width <= 40,
        "seuclidean": is_continuous,
        "correlation": is_continuous and width > 3,
        "braycurtis": kind != "counts",  # Two rows of zeros have no distance in SciPy.
        "inner_product": search not in ("graph", "outliers", "pairwise"),
        "nan_euclidean": width > 6,
        **dict.fromkeys(BOOLEAN, width >= 40),
    }
    for_search = {
        "outliers": 5 <= k <= 100,
        "graph": k > 1,
        "imputer": k <= 20 and width > 3,
        "singly": n_queries <= 1_000,
        "pairwise": k == 1,
        **dict.fromkeys(FILTERED, k <= 5 and n_rows >= 6_000),
    }
    return for_metric.get(metric, True) and for_search.get(search, True)


def work_of(cell: Cell) -> float:
    """Estimate a peer's work, in products. It is infinite if the cell needs too much memory."""
    n_queries = cell.n_queries or cell.n_rows
    width = 100 if cell.kind in kinds.SPARSE else cell.width  # Its zeros cost next to nothing.
    may_have_all = cell.search == "pairwise" or (
        cell.search == "radius" and cell.kind in kinds.TIED
    )
    n_results = n_queries * (cell.n_rows if may_have_all else 4 * cell.k)
    if max(n_results, width * max(cell.n_rows, n_queries)) > _MOST_VALUES:
        return math.inf
    if cell.suits_trees and cell.search != "pairwise":
        work = 3_000 * (10 * cell.n_rows + n_queries * width * (10 + cell.k))
        work *= 5 if cell.metric in ("haversine", "minkowski") else 1
    else:
        slowness = 30 if cell.search == "imputer" else METRICS[cell.metric]
        work = slowness * cell.n_rows * max(width, 40) * max(n_queries, 30)
        work *= 10 if cell.search == "singly" or cell.kind in kinds.SPARSE else 1
    return work + 1_000 * n_queries * cell.k


def _draw(search: str, metric: str, rng: random.Random) -> Cell:
    kind = rng.choice([*kinds.MADE_UP, *kinds.REAL])
    width = kinds.REAL[kind][1][1] if kind in kinds.REAL else rng.choice(_WIDTHS)
    n_queries = 0 if search in ("graph", "outliers", "imputer") else rng.choice(_QUERIES)
    dtype = rng.choice(["float32", "float64"])
    return Cell(search, kind, metric, dtype, rng.choice(_ROWS), width, n_queries, rng.choice(_KS))


def sample(seed: int) -> Iterator[Cell]:
    """Yield random cells without end. Half of them have the two commonest metrics."""
    rng = random.Random(seed)
    while True:
        search = rng.choice([*SEARCHES, rng.choice(FILTERED)])
        metric = rng.choice(rng.choice([[*METRICS], ["euclidean", "euclidean", "cosine"]]))
        metric = rng.choice([*kinds.GAPS]) if search == "imputer" else metric
        tries = (_draw(search, metric, rng) for _ in range(100))
        for cell in filter(_makes_sense, tries):
            if _LEAST_WORK < work_of(cell) <= _MOST_WORK:
                yield cell
                break
