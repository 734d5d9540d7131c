"""Which device and which index serve a request."""

import math
import warnings
from collections.abc import Callable
from functools import partial

import numpy as np

from knn_numba.distances.boolean import Boolean
from knn_numba.distances.metric import Metric, Tabulated
from knn_numba.distances.summation import Columnwise
from knn_numba.rows.sampling import sample_rows
from knn_numba.rows.sparse import SparseRows, dense
from knn_numba.runtime.arrays import Array
from knn_numba.runtime.threads import Once
from knn_numba.search.bit_scan import BitScan
from knn_numba.search.brute.index import SCANS_PER_PACK, BruteForce, brute_force, query_cost
from knn_numba.search.cover_tree.index import CoverTree
from knn_numba.search.cuda.auto import FasterDevice
from knn_numba.search.cuda.devices import find_gpus
from knn_numba.search.direct import row_cost
from knn_numba.search.embedding import embed_rows
from knn_numba.search.index import Index
from knn_numba.search.kd_tree.index import KDTree
from knn_numba.search.nan_scan import NanScan
from knn_numba.search.numpy_scan import built_or_postponed
from knn_numba.search.request import Neighbors, Request
from knn_numba.search.sparse.index import InvertedIndex
from knn_numba.search.table import TableScan
from knn_numba.search.tree import Allowance, TreeIndex, Trial

_Tree = type[KDTree] | type[CoverTree]

_TREES: dict[str, _Tree] = {"kd_tree": KDTree, "cover_tree": CoverTree, "ball_tree": CoverTree}
ALGORITHMS = ("auto", "brute", *_TREES)

# These were fitted to the "auto" group of the side-by-side benchmark.
_SAMPLE_ROWS = (512, 2048)
_SAMPLE_QUERIES, _SAMPLE_K = 24, 10
_FADE = 0.8  # What is left of the work's growth exponent each time the rows quadruple.
_BRUTE_OVERHEAD = 45_000  # What a query costs brute force, beyond a tree, at any row count.
_NARROW = 16  # Up to this many columns, a tree always gets its trial.
_WIDEST: dict[_Tree, int] = {KDTree: 128, CoverTree: _NARROW}  # A wider trial costs too much.
_PROBE_QUERIES, _PROBE_ROWS = 8, 384
_CLUSTER_CONTRAST = 0.1
# The nearest distance over the median one. It is this in 17 Gaussian columns.
_LEAST_CONTRAST = 0.6


def _contrasts(rows: Array, metric: Metric) -> Array:
    """Return, for a few rows, the distance to a sample's nearest over that to its median.

    Where none is small, no box prunes. That spares such data the trial.
    """
    points = embed_rows(metric, sample_rows(rows, _PROBE_QUERIES + _PROBE_ROWS))[0]
    queries, sample = np.split(points, [_PROBE_QUERIES])
    with np.errstate(all="ignore"):
        # One query at a time stays in the cache. All at once would double the time of a small fit.
        gaps = np.sort([np.linalg.norm(sample - query, axis=1) for query in queries])
        return gaps[:, 0] / gaps[:, _PROBE_ROWS // 2]  # type: ignore[no-any-return]


def _trial(kind: _Tree, rows: Array, metric: Metric, leaf_size: int, size: int, k: int) -> Trial:
    queries, sample = np.split(sample_rows(rows, _SAMPLE_QUERIES + size), [_SAMPLE_QUERIES])
    return kind.trial(sample, metric, leaf_size, Request(queries, k))


def _has_many_clusters(rows: Array, metric: Metric, leaf_size: int) -> bool:
    """Say whether the rows form so many tight clusters that a sample holds fewer than k of each.

    One neighbour in the sample then stands for k among all the rows, and a tree finds it at once.
    """
    size = _SAMPLE_ROWS[1]
    if len(rows) < _SAMPLE_K * size or not (0 < _contrasts(rows, metric).min() < _CLUSTER_CONTRAST):
        return False
    trial = _trial(KDTree, rows, metric, leaf_size, size, 1)
    prunes = 4 * trial.n_visits < trial.most_visits
    return prunes and 2 * trial.query_cost < query_cost(rows, metric)


def _tree_wins(kind: _Tree, rows: Array, metric: Metric, leaf_size: int) -> bool:
    """Count a tree's work on two samples, and carry the trend on to the full row count."""
    to_beat, visits = query_cost(rows, metric), []
    for size in _SAMPLE_ROWS:
        trial = _trial(kind, rows, metric, leaf_size, size, _SAMPLE_K)
        visits.append(trial.n_visits + 1)
        if visits[-1] * trial.visit_cost > to_beat + _BRUTE_OVERHEAD:
            return False
    if visits[1] > trial.most_visits:
        return False  # Nothing was pruned, so there is no trend to go by.
    quadruplings = math.log(len(rows) / _SAMPLE_ROWS[1], 4)
    growth = max(1.0, visits[1] / visits[0]) ** (_FADE * (1 - _FADE**quadruplings) / (1 - _FADE))
    return bool(visits[1] * growth * trial.visit_cost < to_beat + _BRUTE_OVERHEAD)


def _fastest_tree(rows: Array, metric: Metric, leaf_size: int) -> _Tree | None:
    """Return the tree that should beat brute force, if any. No clock is read."""
    if len(rows) < _SAMPLE_ROWS[1] + _SAMPLE_QUERIES or not metric.is_known:
        return None  # A user's function might not be a true metric.
    for kind, widest in _WIDEST.items():
        if kind.serves(metric):
            if rows.shape[1] > widest:
                return None
            tried = (
                rows.shape[1] <= _NARROW or not _contrasts(rows, metric).mean() > _LEAST_CONTRAST
            )
            if tried and _tree_wins(kind, rows, metric, leaf_size):
                return kind
            return kind if kind is KDTree and _has_many_clusters(rows, metric, leaf_size) else None
    return None


class TreeOrBruteForce(Index):
    """A tree that hands queries to brute force once its counted work shows that it is losing."""

    def __init__(self, build_tree: Callable[[], TreeIndex]) -> None:
        tree = build_tree()
        super().__init__(tree.rows, tree.metric)
        self.name = tree.name  # type: ignore[misc]
        self.tree, self._brute = tree, Once[Index]()
        self._query_cost = query_cost(self.rows, self.metric) + _BRUTE_OVERHEAD
        pack_cost = SCANS_PER_PACK * len(self.rows) * row_cost(self.metric, self.rows.shape[1])
        self._allowance = Allowance(reserve=pack_cost / 2)

    def search(self, request: Request) -> Neighbors:
        # Both must measure the neighbours themselves, but only the tree's cost counts that.
        self._allowance.per_query = 1.5 * self._query_cost + request.k * self.tree.visit_cost
        found, ids = self.tree.search_within(self._allowance, request)
        if len(ids):
            brute = self._brute.get(lambda: brute_force(self.rows, self.metric, request.n_threads))
            found.distances[ids], found.rows[ids] = brute.search(request.of_queries(ids))
        return found


def choose_gpus(
    device: object, metric: type[Metric], algorithm: str = "brute", *, data_on_gpu: bool = False
) -> tuple[int, ...]:
    """Return the GPUs that are to hold the rows. With "auto", data starts out where it is."""
    if not metric.runs_on_gpu:
        lacking = f"metric={metric.name!r}" if metric.is_known else "A metric function"
    elif algorithm in tuple(_TREES):
        lacking = f"algorithm={algorithm!r}"
    else:
        return () if device == "auto" and not data_on_gpu else find_gpus(device)
    if device != "auto" and find_gpus(device):
        raise ValueError(
            f"{lacking} has no GPU kernel. Use device='cpu', or device='auto', which runs it on "
            "the CPU."
        )
    return ()


def with_gpu_in_reserve(index: Index) -> Index:
    """Let brute force on the CPU hand large requests to a GPU. No GPU should beat a good tree."""
    if index.name != "brute" or not index.metric.runs_on_gpu:
        return index
    return FasterDevice(index, query_cost(index.rows, index.metric))


def build_index(
    rows: Array,
    metric: Metric,
    algorithm: str,
    leaf_size: int,
    n_threads: int,
    gpus: tuple[int, ...] = (),
) -> Index:
    """Index read-only, C-contiguous rows. Every algorithm and device gives the same answers.

    ``gpus`` comes from `choose_gpus`. With any, the rows may be CuPy's.
    """
    if algorithm not in ALGORITHMS:
        raise ValueError(f"algorithm must be one of {', '.join(ALGORITHMS)}; got {algorithm!r}.")
    if gpus:
        from knn_numba.search.cuda import several

        return several.build_index(rows, metric, gpus)
    tree = _TREES.get(algorithm)
    if tree is not None and not tree.serves(metric):
        usable = [name for name in ALGORITHMS if name not in _TREES or _TREES[name].serves(metric)]
        raise ValueError(
            f"algorithm={algorithm!r} cannot be exact when the metric is {metric.name}. "
            f"Choose from {', '.join(usable)}."
        )
    if isinstance(metric, Tabulated):
        return TableScan(rows, metric)
    if isinstance(rows, SparseRows) and isinstance(metric, Columnwise) and not rows.suits_dense:
        if tree is not None:
            warnings.warn("No tree takes rows this sparse: using brute force.", stacklevel=2)
        return InvertedIndex(rows, metric, n_threads)
    rows, metric = dense(rows), metric.reading(rows.dtype)
    build: Callable[[], Index] = partial(brute_force, rows, metric, n_threads)
    if isinstance(metric, Boolean) and tree is None:
        build = partial(BitScan, rows, metric, n_threads)
    elif NanScan.serves(rows, metric):
        build = partial(NanScan, rows, metric, n_threads)
    elif tree is not None:
        build = partial(tree, rows, metric, leaf_size, n_threads)
    elif algorithm == "auto" and (tree := _fastest_tree(rows, metric, leaf_size)):
        build = partial(TreeOrBruteForce, partial(tree, rows, metric, leaf_size, n_threads))
    return built_or_postponed((tree or BruteForce).name, rows, metric, build)
