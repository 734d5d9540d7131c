"""The steps that one index answers: a tree, a scan with a layout of its own, a GPU, or NumPy."""

import time
from functools import partial

import numpy as np

from knn_numba.runtime.compiling import unless_compiling
from knn_numba.search import costs, numpy_scan
from knn_numba.search.index import fill_blocks
from knn_numba.search.plan.devices import start_gpu
from knn_numba.search.plan.planner import Searchable, direct_seconds, scan_seconds
from knn_numba.search.plan.row_set import RowSet
from knn_numba.search.plan.runners.subsearch import Runner, Subsearch
from knn_numba.search.plan.small_jobs import charge_since
from knn_numba.search.plan.steps import Step
from knn_numba.search.request import Answer, Request
from knn_numba.search.table import check_graph
from knn_numba.search.tree import Budget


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


def tree(rows: RowSet, request: Request, step: Step) -> Answer:
    """Walk a tree. One that a trial chose leaves the queries on which it loses to brute force."""
    index, budget = rows.index(request.n_threads), Budget()
    if rows.survey.tree_seconds:
        # Both must measure the k neighbours themselves, but only the tree's visits count that.
        allowed = costs.TREE_TOLERANCE * (scan_seconds(rows) + costs.SCAN_OVERHEAD)
        price = costs.DIRECT_SCANS_PER_PACKING * direct_seconds(rows) / 2
        is_spent = partial(rows.ledger.charge, "brute", price=price)
        budget = Budget(allowed + request.k * index.visit_seconds, is_spent)
    blocks = index.blocks(request)
    found, walks = fill_blocks(partial(index.fill, budget=budget), request, blocks)
    left = np.concatenate([ids[n_done:] for ids, (n_done, _) in zip(blocks, walks, strict=True)])
    return Answer(found, left, {"visits": sum(n_visits for _, n_visits in walks)})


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
