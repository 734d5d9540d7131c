"""The steps that one index answers: a tree, a scan with a layout of its own, a GPU, or NumPy."""

import math
import time
from functools import partial
from typing import TypeVar

import numpy as np

from knn_numba.runtime.arrays import Array
from knn_numba.runtime.compiling import unless_compiling
from knn_numba.search import costs, numpy_scan
from knn_numba.search.index import fill_blocks
from knn_numba.search.plan.devices import start_gpu
from knn_numba.search.plan.ledger import Ledger
from knn_numba.search.plan.planner import Searchable, direct_seconds
from knn_numba.search.plan.row_set import RowSet
from knn_numba.search.plan.runners.subsearch import Runner, Subsearch
from knn_numba.search.plan.small_jobs import charge_since
from knn_numba.search.plan.steps import Step
from knn_numba.search.request import Answer, Request
from knn_numba.search.table import check_graph
from knn_numba.search.tree import Budget, TreeIndex

AnyTree = TypeVar("AnyTree", bound=TreeIndex)


def cached_kernels(rows: Searchable, request: Request, step: Step) -> Runner:
    """Follow the usual plan, but answer nothing if a kernel would have to be compiled."""
    start = time.thread_time()
    with unless_compiling():
        return Answer((yield Subsearch(rows, request, step.inner)))
    charge_since(start)
    return Answer()


def in_numpy(rows: Searchable, request: Request, step: Step) -> Answer:
    start = time.thread_time()
    found = numpy_scan.search(rows.metric, rows.rows, request)
    charge_since(start)
    return Answer(found, work={"rows measured": rows.n_rows * len(request.queries)})


def keyed(index: AnyTree, keys: Array, ledger: Ledger, name: str) -> AnyTree:
    """Return a tree for a filter's keys. That costs more than a few queries, so it is kept."""
    latest: tuple[Array, AnyTree] | None = ledger.peek(("keyed", name))
    if not latest or latest[0] is not keys:
        ledger.put(("keyed", name), latest := (keys, index.with_keys(keys)))
    return latest[1]


def tree(rows: RowSet, request: Request, step: Step) -> Answer:
    """Walk a tree. One that a trial chose leaves the queries on which it loses to brute force."""
    index, budget = rows.index(request.n_threads), Budget()
    if request.is_filtered:
        index = keyed(index, request.eligible.keys, rows.ledger, step.name)
    if step.budget < math.inf:
        # Both must measure the k neighbours themselves, but only the tree's visits count that.
        budget = Budget(step.budget + request.k * index.visit_seconds, partial(_is_losing, rows))
    blocks = index.blocks(request)
    found, walks = fill_blocks(partial(index.fill, budget=budget), request, blocks)
    left = [ids[n_done:] for ids, (n_done, _) in zip(blocks, walks, strict=True)]
    work = {"visits": sum([n_visits for _, n_visits in walks])}
    return Answer(found, left[0] if len(left) == 1 else np.concatenate(left), work)


def _is_losing(rows: RowSet, excess: float) -> bool:
    """Charge a tree's excess, and say whether it has reached half the price of packing."""
    price = costs.DIRECT_SCANS_PER_PACKING * direct_seconds(rows) / 2
    return rows.ledger.charge("brute", excess, price)


def brute(rows: RowSet, request: Request, step: Step) -> Runner:
    """Search a tree's rows by brute force."""
    options = rows.options._replace(algorithm="brute", may_use_gpu=False)
    same_rows = rows.ledger.get("brute", lambda: RowSet.of(rows.rows, rows.metric, options))
    return Answer((yield Subsearch(same_rows, request._replace(is_filtered=False))))


def own_scan(rows: RowSet, request: Request, step: Step) -> Answer:
    index = rows.index(request.n_threads)
    found, _ = fill_blocks(index.fill, request, index.blocks(request))
    return Answer(found, work={"rows scanned": rows.n_rows * len(request.queries)})


def table(rows: RowSet, request: Request, step: Step) -> Answer:
    index = rows.index(request.n_threads)
    answer = own_scan(
        rows, request if index.metric.thread_safe else request._replace(n_threads=1), step
    )
    assert answer.found is not None
    check_graph(request, answer.found)
    return answer


def gpu(rows: RowSet, request: Request, step: Step) -> Answer:
    gpus = rows.options.gpus or start_gpu(rows.metric)
    return rows.gpu_index(*gpus).search(request) if gpus else Answer()
