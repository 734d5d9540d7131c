"""The step for a filter that leaves some queries only a few rows.

Each query takes the narrowest of its conditions' subsets, and is served in the cheapest of three
ways: by an index of that subset, by measuring every row of it, or by the next step, on all rows.
All three still obey the whole request, so the choice affects only speed. That choice depends on
each query's own keys, and is therefore made here and not in the plan.
"""

from collections.abc import Generator, Iterator
from functools import partial
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from knn_numba.distances.metric import Tabulated
from knn_numba.runtime import record
from knn_numba.runtime.arrays import Array
from knn_numba.runtime.threads import map_on
from knn_numba.search import costs
from knn_numba.search.index import query_blocks
from knn_numba.search.plan.ledger import Ledger
from knn_numba.search.plan.row_set import RowSet
from knn_numba.search.plan.runners.subsearch import Runner, Subsearch, Together
from knn_numba.search.plan.steps import Step
from knn_numba.search.request import (
    EVERY_ROW,
    Answer,
    Eligible,
    Found,
    Request,
    no_neighbors,
)
from knn_numba.search.subsets import KeyOrder, measure

_KEPT_TIMES = 2  # The indexes that are kept for one condition may hold the rows this many times.
_COLUMN_BYTES = 20  # What an index of sparse rows takes for each column, however few its rows.

_Subset = tuple[int, int]  # A start and a length.


class _Condition(NamedTuple):
    """The rows in the order of one condition's keys, and the indexes of their subsets."""

    order: KeyOrder
    ledger: Ledger
    kept_bytes: dict[_Subset, float]  # The size of each index that the ledger keeps, oldest first.


class _Task(NamedTuple):
    """Some queries, and the subset whose index is to answer them."""

    subset: _Subset
    queries: Array
    is_implied: bool  # Whether every row of the subset is eligible for all of the queries.
    is_kept: bool


def _narrowest(rows: RowSet, eligible: Eligible) -> tuple[list[_Condition], Array, Array]:
    """Return the conditions, and each query's narrowest condition and its subset there.

    Sorting the rows costs more than a few queries do, so the latest conditions are kept.
    """
    keys, conditions = rows.ledger.peek("conditions") or (None, [])
    if eligible.keys is not keys:
        conditions = [
            next((each for each in conditions if np.array_equal(each.order.keys, column)), None)
            or _Condition(KeyOrder(column), Ledger(), {})
            for column in np.ascontiguousarray(eligible.keys.T)
        ]
        rows.ledger.put("conditions", (eligible.keys, conditions))
    ranges = eligible.ranges
    each = np.stack([own.order.subsets(ranges[:, at]) for at, own in enumerate(conditions)])
    chosen = each[:, :, 1].argmin(axis=0)
    return conditions, chosen, each[chosen, np.arange(len(chosen))]


def has_narrow(rows: RowSet, request: Request) -> bool:
    """Say whether any query's subset is narrow enough for this step to take the query."""
    lengths = _narrowest(rows, request.eligible)[2][:, 1]
    return bool(lengths.min() <= costs.WIDEST_SUBSET * rows.n_rows)


def subsets(rows: RowSet, request: Request, step: Step) -> Runner:
    conditions, chosen, subsets = _narrowest(rows, request.eligible)
    is_left = subsets[:, 1] > 0  # A query with an empty subset has no neighbours.
    is_narrow = is_left & (subsets[:, 1] <= costs.WIDEST_SUBSET * rows.n_rows)
    found = no_neighbors(request)
    for number in np.unique(chosen[is_narrow]).tolist():
        ids, condition = np.flatnonzero(is_narrow & (chosen == number)), conditions[number]
        tasks, measured = _choose(rows, request, step, condition, number, ids, subsets[ids])
        if tasks:
            yield from _search_indexes(rows, request, condition, tasks, found)
        if len(measured):
            _measure(rows, request, condition.order, measured, subsets, found)
        for served in (measured, *(task.queries for task in tasks)):
            is_left[served] = False
    return Answer() if is_left.all() else Answer(found, np.flatnonzero(is_left))


def _choose(
    rows: RowSet,
    request: Request,
    step: Step,
    condition: _Condition,
    number: int,
    ids: Array,
    subsets: Array,
) -> tuple[list[_Task], Array]:
    """Return the tasks for indexes of subsets, and the queries that measure their subsets."""
    n_rows, row = rows.n_rows, costs.RowCosts.of(rows.rows, rows.metric)
    starts, lengths = subsets.T
    by_whole = n_rows * (row.to_scan + costs.REFUSALS * np.minimum(request.k / lengths, 0.1))
    by_whole = np.full(len(ids), np.inf) if step.is_forced else by_whole
    is_dense = rows.survey.method != "inverted_index" and not isinstance(rows.metric, Tabulated)
    measures = is_dense and "subset_scan" in step.may_use
    by_measure = lengths * row.to_measure if measures else np.full(len(ids), np.inf)
    # The queries of `Before` all want different subsets. Rounded up in length, those are few.
    counts = request.eligible.ranges[ids, number, 1]
    is_shared = (counts == 1) | (counts == np.iinfo(np.uint64).max)
    lengths = np.where(is_shared, lengths, n_rows >> np.log2(n_rows / lengths).astype(int))
    names, members = np.unique(starts * (n_rows + 1) + lengths, return_inverse=True)
    savings = np.minimum(by_whole, by_measure) - lengths * row.to_scan
    savings = np.bincount(members, np.where(lengths < n_rows, savings, 0)) - costs.CALL
    gaining = np.flatnonzero(savings > 0).tolist() if "subset_index" in step.may_use else []
    wanted = {divmod(int(names[each]), n_rows + 1): each for each in gaining}

    tasks, is_served = [], np.zeros(len(ids), bool)
    by_member, ends = np.argsort(members, kind="stable"), np.cumsum([0, *np.bincount(members)])
    for subset, is_kept in _paid_for(
        rows, condition, {key: savings[at] for key, at in wanted.items()}
    ):
        own = by_member[ends[wanted[subset]] : ends[wanted[subset] + 1]]
        is_implied = request.eligible.keys.shape[1] == 1 and is_shared[own].all()
        tasks.append(_Task(subset, ids[own], bool(is_implied), is_kept))
        is_served[own] = True
    return tasks, ids[~is_served & (by_measure < by_whole)]


def _paid_for(
    rows: RowSet, condition: _Condition, savings: dict[_Subset, float]
) -> Iterator[tuple[_Subset, bool]]:
    """Yield each subset whose index has been paid for, and whether there is room to keep it."""
    (_, ledger, kept), fixed_bytes = condition, _COLUMN_BYTES * rows.rows.shape[1]
    room = _KEPT_TIMES * (rows.rows.nbytes + fixed_bytes) - sum([*kept.values()])
    unwanted = [subset for subset in [*kept] if subset not in savings]
    row_seconds = costs.RowCosts.of(rows.rows, rows.metric).to_index
    for subset, saving in savings.items():
        price = subset[1] * row_seconds + 2 * costs.CALL + costs.columns(fixed_bytes)
        if subset not in kept and ledger.charge(subset, saving, price):
            n_bytes = rows.rows.nbytes * subset[1] / rows.n_rows + fixed_bytes
            while room < n_bytes and unwanted:  # The indexes of earlier requests make way.
                ledger.drop(unwanted[0])
                room += kept.pop(unwanted.pop(0), 0)
            if room >= n_bytes:
                kept[subset], room = n_bytes, room - n_bytes
        # An index that is not kept must pay for itself in one request.
        if (is_kept := subset in kept) or saving > price:
            yield subset, is_kept


def _search_indexes(
    rows: RowSet, request: Request, condition: _Condition, tasks: list[_Task], found: Found
) -> Generator[Subsearch | Together, Any, None]:
    """Give each small task one thread, and then each large task all the threads in turn."""

    def index(subset: _Subset) -> tuple[RowSet, Array | int]:
        """Return a subset's rows, and the numbers that a result is to give them."""
        record.count("subsets indexed")
        ids = condition.order.ids(*subset)
        if rows.survey.method == "brute" and not rows.options.may_use_gpu:
            return rows.among(ids, "these are the rows of one subset"), 0
        return rows.copy_of(ids), ids

    def subsearch(task: _Task, n_threads: int = 1) -> Subsearch:
        build = partial(index, task.subset)
        own, numbers = condition.ledger.get(task.subset, build) if task.is_kept else build()
        block = request.of_queries(task.queries)
        eligible = EVERY_ROW if task.is_implied else block.eligible
        eligible = eligible.of_rows(numbers) if isinstance(numbers, np.ndarray) else eligible
        block = block._replace(n_threads=n_threads, eligible=eligible, is_filtered=False)
        return Subsearch(own, block, numbers=numbers)

    sizes = np.array([task.subset[1] * (len(task.queries) + 32) for task in tasks])
    is_large = 4 * request.n_threads * sizes > sizes.sum()
    large, small = [*compress(tasks, is_large)], [*compress(tasks, ~is_large)]
    results = yield Together([partial(subsearch, task) for task in small], request.n_threads)
    for task in small + large:
        own = results.pop(0) if results else (yield subsearch(task, request.n_threads))
        found.put(task.queries, own)


def _measure(
    rows: RowSet, request: Request, order: KeyOrder, ids: Array, subsets: Array, found: Found
) -> None:
    ids = ids[np.argsort(subsets[ids, 0], kind="stable")]  # Like queries then share their rows.
    lengths, row = subsets[ids, 1], costs.RowCosts.of(rows.rows, rows.metric)
    some = request._replace(queries=np.broadcast_to(0, (len(ids), rows.rows.shape[1])))
    blocks = query_blocks(some, costs.TASK / 16 / row.to_measure / lengths.mean(), order=ids)
    each = partial(measure, rows.metric, rows.rows, order, subsets, request, found)
    list(map_on(min(request.n_threads, len(blocks)))(each, blocks))
    record.count("rows measured", int(lengths.sum()))
