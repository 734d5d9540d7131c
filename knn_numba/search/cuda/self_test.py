"""Checking each filter against the direct search on each GPU, before any search uses it there."""

import functools
import warnings
from collections.abc import Callable

import numpy as np

from knn_numba.distances.metric import Metric, Space
from knn_numba.distances.minkowski import Euclidean
from knn_numba.distances.summation import Columnwise
from knn_numba.runtime import steering
from knn_numba.search.cuda import codes, collect, direct, filters, memory, toolchain
from knn_numba.search.cuda.memory import Slab
from knn_numba.search.index import scrambling_stride
from knn_numba.search.request import Request

# None of these sizes is a multiple of what a warp takes at once, so the scan's edges are tested.
# The rows are more than a list can hold, so a filter that rules nothing out fails too.
_N_ROWS, _N_QUERIES, _N_FEATURES, _K = 4099, 131, 70, 5

_WORK_BYTES = 2**22


def passes(gpu: int, form: str, metric: Metric) -> bool:
    """Say whether a filter of this metric works on the current GPU. If not, warn once."""
    if isinstance(metric, Columnwise) and metric.space is not Space.EUCLIDEAN:
        return _passes(gpu, form, type(metric), metric.p)
    return _passes(gpu, form, Euclidean, 2.0)


def _try_filter(gpu: int, form: str, kind: type[Columnwise], p: float) -> bool:
    try:
        toolchain.scan_kernel(form).compile()
    except Exception as error:  # CUDA's libraries share no narrower class.
        fault = f"cannot be compiled ({error})"
    else:
        if _agrees(form, kind(np.ones(steering.size("gpu_self_test_columns", _N_FEATURES)), p)):
            return True
        fault = "disagrees with the direct kernel"
    warnings.warn(
        f"On cuda:{gpu}, the {form} filter {fault}. Searches stay exact, but use the slower direct "
        "kernel. Please report this, with the output of 'knn-numba doctor'.",
        RuntimeWarning,
        stacklevel=2,
    )
    return False


_passes: Callable[..., bool] = functools.cache(_try_filter)


def _agrees(form: str, metric: Columnwise) -> bool:
    n_rows, n_features = steering.size("gpu_self_test_rows", _N_ROWS), len(metric.weights)
    n_queries = steering.size("gpu_self_test_queries", _N_QUERIES)
    values = np.random.default_rng(0).standard_normal((n_rows + n_queries, n_features))
    values[:, 8:] /= 8  # Eight columns dominate, so the nearest rows stand out in every norm.
    values[:, ::2] = values[:, ::2].round(1)  # Some metrics see only zeros and equal values.
    rows, others = np.split(values.astype(np.float32), [n_rows])
    queries = toolchain.upload(others.astype(np.float64))
    slab = Slab(toolchain.upload(rows), 0, scrambling_stride(n_rows))
    codec = dict(filters.filters_for(metric, n_features, toolchain.architecture()))[form]
    coder, pace = codes.coder_for(codec, metric, rows), memory.pace_for(memory.MOST_QUERIES, _K)
    request = collect.with_keys_on_gpu(Request(queries, _K))
    fast, slow = collect.empty_heaps(request), collect.empty_heaps(request)
    coded = slab, codes.encode_rows(coder, slab, _WORK_BYTES)
    overflowed = filters.search(form, coder, queries, [coded], fast, pace, _WORK_BYTES)
    direct.search(coder.metric, queries, [slab], slow, pace, n_rows, _WORK_BYTES)
    distances = [toolchain.download(best.distances) for best in (fast, slow)]
    nearest = [toolchain.download(best.rows) for best in (fast, slow)]
    # Minkowski distances call `pow`, so they are promised to agree only to 1e-12.
    close = np.allclose(distances[0], distances[1], rtol=1e-12, atol=0)
    return not len(overflowed) and close and np.array_equal(nearest[0], nearest[1])
