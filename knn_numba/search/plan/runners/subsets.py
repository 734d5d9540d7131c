"""The step for a filter that leaves some queries only a few rows.

Each query takes the narrowest of its conditions' subsets, and is served in the cheapest of three
ways: by an index of that subset, by reading every row of it, or by the next step, on all rows.
All three still obey the whole request, so the choice affects only speed. That choice depends on
each query's own keys, and is therefore made here and not in the plan.

Where a KD-tree holds the rows, the indexes are the trees of `forests`. Otherwise each is a row set,
whose search is planned in turn.
"""

import math
from collections.abc import Callable, Generator, Iterator
from functools import partial
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from knn_numba.distances.metric import Tabulated
from knn_numba.runtime import record
from knn_numba.runtime.arrays import Array
from knn_numba.runtime.threads import map_on
from knn_numba.search import costs, subset_screen, topk
from knn_numba.search.hits import offsets_of
from knn_numba.search.plan.ledger import Ledger
from knn_numba.search.plan.row_set import RowSet
from knn_numba.search.plan.runners import forests
from knn_numba.search.plan.runners.subsearch import Runner, Subsearch, Together
from knn_numba.search.plan.steps import Step
from knn_numba.search.request import (
    EVERY_ROW,
    Answer,
    Eligible,
    Found,
    Request,
    empty_found,
    no_neighbors,
)
from knn_numba.search.subsets import KeyOrder, measure

_KEPT_TIMES = 2  # The indexes that are kept for one condition may hold the rows this many times.
_COLUMN_BYTES = 20  # What an index of sparse rows takes for each column, however few its rows.
_BLOCK_SECONDS = costs.TASK / 32  # Blocks are short, so that a small job has several.

_Subset = tuple[int, int]  # A start and a length.


class _Condition(NamedTuple):
    """The rows in the order of one condition's keys, and the indexes of their subsets."""

    order: KeyOrder
    ledger: Ledger
    kept_bytes: dict[_Subset, float]  # The size of each index that the ledger keeps, oldest first.


class _Asking(NamedTuple):
    """The queries whose subsets are narrowest under one condition."""

    number: int  # The condition's position in the request.
    ids: Array
    subsets: Array
    n_read: float  # The rows of a subset that hold k eligible ones, on average.


class _Task(NamedTuple):
    """Some queries, and the subset whose index is to answer them."""

    subset: _Subset
    queries: Array
    is_implied: bool  # Whether every row of the subset is eligible for all of the queries.
    is_kept: bool


def _narrowest(rows: RowSet, eligible: Eligible) -> tuple[list[_Condition], Array, Array, Array]:
    """Return the conditions, and each query's narrowest condition and its subset there.

    Last comes the number of rows that each query would admit if its conditions were independent.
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
    starts, lengths = conditions[0].order.subsets(eligible.ranges[:, 0])
    chosen, n_eligible = np.zeros(len(starts), np.int64), lengths
    for number, condition in enumerate(conditions[1:], 1):
        own_starts, own_lengths = condition.order.subsets(eligible.ranges[:, number])
        n_eligible = n_eligible * (own_lengths / rows.n_rows)
        if (is_less := own_lengths < lengths).any():
            chosen[is_less], starts = number, np.where(is_less, own_starts, starts)
            lengths = np.minimum(own_lengths, lengths)
    return conditions, chosen, np.stack([starts, lengths], axis=1), n_eligible


def _longest(rows: RowSet) -> float:
    """Return the most rows that a subset may have for this step to take its queries."""
    is_tree = rows.survey.method == "kd_tree"
    return rows.n_rows / costs.DILUTION if is_tree else rows.n_rows * costs.WIDEST_SUBSET


def has_narrow(rows: RowSet, request: Request) -> bool:
    """Say whether any query's subset is narrow enough for this step to take the query."""
    return bool(_narrowest(rows, request.eligible)[2][:, 1].min() <= _longest(rows))


def subsets(rows: RowSet, request: Request, step: Step) -> Runner:
    conditions, chosen, subsets, n_eligible = _narrowest(rows, request.eligible)
    if not (is_narrow := subsets[:, 1] <= _longest(rows)).any():
        return Answer()
    found, is_left = empty_found(request), subsets[:, 1] > 0
    if len(empty := (~is_left).nonzero()[0]):
        found.put(empty, no_neighbors(request.of_queries(empty)))
    for number, condition in enumerate(conditions):
        if not len(ids := (is_narrow & is_left & (chosen == number)).nonzero()[0]):
            continue
        some = subsets.take(ids, axis=0)
        thinning = some[:, 1].sum() / n_eligible[ids].sum() if len(conditions) > 1 else 1
        own = _Asking(number, ids, some, request.k * thinning)
        if rows.survey.method == "kd_tree":
            is_indexed, reads = _search_forest(rows, request, step, condition, own, found)
        else:
            tasks, is_indexed, reads = _choose(rows, request, step, condition, own)
            if tasks:
                yield from _search_indexes(rows, request, condition, tasks, found)
        if (is_read := reads & ~is_indexed).any():
            _read(rows, request, condition.order, ids[is_read], own.subsets[is_read], found)
        is_left[ids] = ~(is_indexed | reads)
    return Answer() if is_left.all() else Answer(found, is_left.nonzero()[0])


def _may_read(rows: RowSet, step: Step) -> bool:
    return "subset_scan" in step.may_use and not isinstance(rows.metric, Tabulated)


def _measured_pair(rows: RowSet) -> float:
    """Estimate the measuring of one row of a subset, for one query."""
    if rows.survey.method == "inverted_index":
        return rows.index(1).pair_seconds  # type: ignore[no-any-return]
    return costs.RowCosts.of(rows.rows, rows.metric).to_measure


def _screened_pair(rows: RowSet, n_sharing: Any) -> Any:
    """Estimate the screening of a row for one of the queries that share it, where that is exact."""
    metric, width = rows.metric, rows.rows.shape[1]
    if rows.survey.method == "inverted_index" or not subset_screen.serves(metric, width):
        return math.inf
    rounding = 1.5 * _measured_pair(rows)
    return rounding / n_sharing + costs.scanned_pair(metric, width, "float32")


def _search_forest(
    rows: RowSet, request: Request, step: Step, condition: _Condition, own: _Asking, found: Found
) -> tuple[Array, Array]:
    """Return which queries a forest has answered, and which would do well to read their subsets."""
    (number, ids, subsets, n_read), (order, ledger, _) = own, condition
    pair = _measured_pair(rows) if _may_read(rows, step) else math.inf
    reads, saving = forests.compare(rows, step, subsets[:, 1], n_read, pair)
    is_held, counts = np.zeros(len(ids), bool), request.eligible.ranges[:, number, 1][ids]
    if "subset_index" in step.may_use and (
        forest := forests.paid_for(rows, order, ledger, counts, saving, request.n_threads)
    ):
        trees, is_held = forest.trees_for(subsets)
        if is_held.any():
            forests.search(forest, ledger, request, ids[is_held], trees[is_held], found)
    return is_held, reads


def _choose(
    rows: RowSet, request: Request, step: Step, condition: _Condition, own: _Asking
) -> tuple[list[_Task], Array, Array]:
    """Return the tasks for indexes, which queries they take, and which would do well to read."""
    (number, ids, subsets, n_read), n_rows = own, rows.n_rows
    (starts, lengths), row = subsets.T, costs.RowCosts.of(rows.rows, rows.metric)
    by_whole = n_rows * (row.to_scan + costs.REFUSALS * np.minimum(n_read / lengths, 0.1))
    by_whole = np.full(len(ids), np.inf) if step.is_forced else by_whole
    # The queries of `Before` all want different subsets. Rounded up in length, those are few.
    counts = request.eligible.ranges[ids, number, 1]
    is_shared = (counts == 1) | (counts == 2**64 - 1)
    rounded = np.where(is_shared, lengths, n_rows >> np.log2(n_rows / lengths).astype(int))
    names, members = np.unique(starts * (n_rows + 1) + rounded, return_inverse=True)
    sizes, pair = np.bincount(members), _measured_pair(rows) if _may_read(rows, step) else math.inf
    if pair < math.inf and len(names) < len(ids):
        pair = np.minimum(pair, _screened_pair(rows, np.where(is_shared, sizes[members], 1)))
    by_reading = lengths * pair
    savings = np.minimum(by_whole, by_reading) - rounded * row.to_scan
    savings = np.bincount(members, np.where(rounded < n_rows, savings, 0)) - costs.CALL
    gaining = np.flatnonzero(savings > 0).tolist() if "subset_index" in step.may_use else []
    wanted = {divmod(int(names[each]), n_rows + 1): each for each in gaining}

    tasks, is_served = [], np.zeros(len(ids), bool)
    by_member, ends = np.argsort(members, kind="stable"), offsets_of(sizes)
    for subset, is_kept in _paid_for(
        rows, condition, {key: savings[at] for key, at in wanted.items()}
    ):
        some = by_member[ends[wanted[subset]] : ends[wanted[subset] + 1]]
        is_implied = request.eligible.keys.shape[1] == 1 and is_shared[some].all()
        tasks.append(_Task(subset, ids[some], bool(is_implied), is_kept))
        is_served[some] = True
    return tasks, is_served, by_reading < by_whole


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


def _blocks(ids: Array, seconds: Array, n_threads: int) -> list[Array]:
    """Cut queries that take these times into runs that take about equally long."""
    ends = seconds.cumsum()
    n_blocks = 1 + int(ends[-1] / _BLOCK_SECONDS)
    n_blocks += -n_blocks % n_threads if n_blocks > n_threads else 0
    edges = ends.searchsorted(np.arange(1, n_blocks) * (ends[-1] / n_blocks))
    return [block for block in np.split(ids, edges) if len(block)]


def _read(
    rows: RowSet, request: Request, order: KeyOrder, ids: Array, subsets: Array, found: Found
) -> None:
    """Measure or screen every row in the ``subsets`` of the queries ``ids``."""
    fill: Callable[..., int] = partial(measure, rows.metric, rows.rows)
    if rows.survey.method == "inverted_index":
        fill = rows.index(request.n_threads).measure
    blocks, by_key = [np.arange(1)], order.rows

    def read(positions: Array) -> int:
        own = partial(fill, by_key, subsets.take(positions, axis=0))
        return topk.collect(own, request, found, ids[positions])

    if len(ids) > 1:  # Like queries are brought together, to share their rows.
        names, pair = subsets[:, 0] * (rows.n_rows + 1) + subsets[:, 1], _measured_pair(rows)
        n_subsets = 1 + np.count_nonzero(np.diff(names[by_name := names.argsort()]))
        if (screened := _screened_pair(rows, len(ids) / n_subsets)) < pair:
            fill, pair = partial(subset_screen.screen, rows.metric, rows.rows), screened
        own_seconds = (request.k + costs.SETTING_UP_ROWS) * _measured_pair(rows)
        blocks = _blocks(by_name, subsets[by_name, 1] * pair + own_seconds, request.n_threads)
    record.count("rows measured", sum(map_on(min(request.n_threads, len(blocks)))(read, blocks)))
