"""The time that a process may spend in NumPy before it compiles the kernels of a search."""

import time

from knn_numba.distances.metric import Metric
from knn_numba.runtime import steering
from knn_numba.runtime.compiling import may_stand_in
from knn_numba.search import costs
from knn_numba.search.plan.ledger import PROCESS


def suits_numpy(metric: Metric, n_rows: int, n_queries: int, width: int) -> bool:
    """Say whether a job is so small that NumPy should do it if its kernels are not compiled."""
    seconds = PROCESS.loss("compiling") + costs.numpy_search(metric, n_rows, n_queries, width)
    is_small = seconds < costs.NUMPY_ALLOWANCE and may_stand_in()
    return metric.runs_in_numpy and steering.decides("numpy", is_small)


def charge_since(start: float) -> None:
    """Charge this thread's time since ``start`` to the process's account for compiling."""
    PROCESS.charge("compiling", time.thread_time() - start, costs.NUMPY_ALLOWANCE)
