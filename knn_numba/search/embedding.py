"""Rows as points in their metric's `Space`, for the indexes that search there."""

from functools import partial

import numpy as np

from knn_numba.distances.metric import Metric, by_column, embed
from knn_numba.runtime.arrays import Array, read_only
from knn_numba.runtime.compiling import StandIn
from knn_numba.runtime.halves import for_kernels
from knn_numba.runtime.jit import kernel
from knn_numba.runtime.threads import parallel_map, spans
from knn_numba.search import costs

_STAND_IN = StandIn(costs.EMBEDDING_ALLOWANCE)


@kernel
def _embed_each(metric: Metric, rows: Array, points: Array, errors: Array) -> None:
    for row in range(len(rows)):
        errors[row] = embed(metric, rows[row], points[row])


def embed_rows(metric: Metric, rows: Array, n_threads: int = 1) -> tuple[Array, Array]:
    """Return the point and the error of each C-contiguous row."""

    def in_numpy() -> tuple[Array, Array]:
        points = np.empty((metric.embedded_width(rows.shape[1]), len(rows)))
        error = embed(metric, by_column(rows), points)
        return np.ascontiguousarray(points.T), np.full(len(rows), error)

    seconds = costs.numpy_embedding(*rows.shape)
    compiled = partial(_embed_compiled, metric, rows, n_threads)
    return _STAND_IN.run(seconds, compiled, in_numpy) if metric.runs_in_numpy else compiled()


def _embed_compiled(metric: Metric, rows: Array, n_threads: int) -> tuple[Array, Array]:
    points = np.empty((len(rows), metric.embedded_width(rows.shape[1])))
    errors, rows = np.empty(len(rows)), read_only(for_kernels(rows))
    parallel_map(
        lambda span: _embed_each(metric, rows[span], points[span], errors[span]),
        spans(len(rows), max(1, int(costs.SHORT_TASK / costs.distance(metric, rows.shape[1])))),
        n_threads,
    )
    return points, errors
