"""Rows as points in their metric's `Space`, for the indexes that search there."""

from functools import partial

import numpy as np

from knn_numba.distances.metric import Metric, by_column, embed
from knn_numba.runtime.arrays import Array, read_only
from knn_numba.runtime.compiling import StandIn
from knn_numba.runtime.halves import for_kernels
from knn_numba.runtime.jit import kernel
from knn_numba.runtime.threads import parallel_map, spans
from knn_numba.search.index import TASK_COST

_STAND_IN = StandIn(0.25)
_VALUE_SECONDS, _COLUMN_SECONDS = 3e-8, 3e-5  # What NumPy takes.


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

    seconds = rows.shape[1] * (len(rows) * _VALUE_SECONDS + _COLUMN_SECONDS)
    compiled = partial(_embed_compiled, metric, rows, n_threads)
    return _STAND_IN.run(seconds, compiled, in_numpy) if metric.runs_in_numpy else compiled()


def _embed_compiled(metric: Metric, rows: Array, n_threads: int) -> tuple[Array, Array]:
    points = np.empty((len(rows), metric.embedded_width(rows.shape[1])))
    errors, rows = np.empty(len(rows)), read_only(for_kernels(rows))
    parallel_map(
        lambda span: _embed_each(metric, rows[span], points[span], errors[span]),
        spans(len(rows), max(1, int(TASK_COST / 64 / metric.cost(rows.shape[1])))),
        n_threads,
    )
    return points, errors
