"""The distance between sparse rows, with the bits that the same rows would give dense.

It serves every metric that `Metric.skips_zeros`, since adding 0 changes no total. `measure` merges
two staged rows and adds each term to the partial sum of its column. As with a panel, the result may
be one that `is_unmeasured`.

What needs a whole row, such as `distance` or `stage`, gets it *squeezed*: runs of `N_PARTIALS`
columns that hold nothing are left out. Every other column keeps its partial sum and its order.
"""

from typing import Any, NamedTuple

import numpy as np

from knn_numba.distances.metric import distance, is_unmeasured, stage
from knn_numba.distances.summation import (
    N_PARTIALS,
    Columnwise,
    combine,
    finish,
    from_zeros,
    terms,
)
from knn_numba.rows.sparse import MAX_SPARSE_WIDTH, SparseRows
from knn_numba.runtime.arrays import Array, read_only
from knn_numba.runtime.jit import helper, implement, kernel, signed, subroutine, unsigned
from knn_numba.runtime.threads import parallel_map, spans
from knn_numba.runtime.vector import fill, first_lanes, lane, load, select, store, zeros

_BOTH_PARTIALS = 2 * N_PARTIALS
_TASK_VALUES = 2**17
_MERGE_COST = 40  # What a column costs `measure`, in dense columns of the same metric.


class StagedRows(NamedTuple):
    """Sparse rows as kernels take them."""

    starts: Array
    columns: Array
    values: Array  # Those of queries are float64.
    staged: Array  # Each value as `Metric.stage` writes it.
    longest: int  # The most values that a row stores.


class Scratch(NamedTuple):
    partials: Array  # [partial, total]
    query: Array  # These three hold a squeezed pair.
    row: Array
    weights: Array


def scratch_for(metric: Columnwise, queries: StagedRows, rows: StagedRows) -> Scratch:
    """Make room to measure any of the queries against any of the rows."""
    width = min(len(metric.weights), N_PARTIALS * (queries.longest + rows.longest))
    return Scratch(np.empty((N_PARTIALS, 2)), *np.zeros((3, width + N_PARTIALS)))


def pair_cost(metric: Columnwise, rows: StagedRows) -> float:
    """Estimate what `measure` takes for two such rows, in the units of `Metric.cost`."""
    return _MERGE_COST * metric.cost(2 * len(rows.values) // (len(rows.starts) - 1) + N_PARTIALS)


def _reweighted(metric: Columnwise, weights: Array) -> Columnwise:
    return type(metric)(weights, metric.p)


def _reweighted_for(metric: Any, weights: Any) -> Any:
    kind = metric.instance_class
    return lambda metric, weights: kind(weights, metric.p)


implement(_reweighted, _reweighted_for)


class _Row(NamedTuple):
    columns: Array
    values: Array


@helper
def _row_of(rows: StagedRows, values: Array, row: int) -> _Row:
    start, stop = unsigned(rows.starts[unsigned(row)]), unsigned(rows.starts[unsigned(row + 1)])
    return _Row(rows.columns[start:stop], values[start:stop])


@helper
def _column_at(row: _Row, position: int) -> int:
    """Return a stored column or, after the last, one beyond every other."""
    return row.columns[unsigned(position)] if position < len(row.columns) else MAX_SPARSE_WIDTH


@helper
def _place_of(column: int, size: int) -> int:
    """Return where a column goes in a squeezed row that has ``size`` columns so far."""
    return size + ((column - size) & (N_PARTIALS - 1))


@helper
def _append(metric: Columnwise, scratch: Scratch, size: int, column: int, q: Any, x: Any) -> int:
    """Add a column to a squeezed pair of this size, and return its new size."""
    store(scratch.query, size, zeros(np.float64, N_PARTIALS))
    store(scratch.row, size, zeros(np.float64, N_PARTIALS))
    place = unsigned(_place_of(column, size))
    scratch.query[place], scratch.row[place] = q, x
    scratch.weights[place] = metric.weights[unsigned(column)]  # Any finite weight suits a gap.
    return signed(place) + 1


@subroutine
def _squeezed_distance(metric: Columnwise, query: _Row, row: _Row, scratch: Scratch) -> float:
    """Measure a pair that `finish` left unmeasured. No such distance depends on the width."""
    i = j = size = 0
    while i + j < len(query.columns) + len(row.columns):
        column = min(_column_at(query, i), _column_at(row, j))
        in_query, in_row = _column_at(query, i) == column, _column_at(row, j) == column
        q, x = query.values[i] if in_query else 0.0, row.values[j] if in_row else 0.0
        size, i, j = _append(metric, scratch, size, column, q, x), i + in_query, j + in_row
    if not size:
        return 0.0
    squeezed = _reweighted(metric, scratch.weights[:size])
    return distance(squeezed, scratch.query[:size], scratch.row[:size])


@helper
def _add_terms(metric: Columnwise, partials: Array, column: int, q: float, x: float) -> None:
    # The terms are vectors, as they are dense: a scalar's power has other bits.
    like, at = zeros(np.float64, 2), (column & (N_PARTIALS - 1), 0)
    a, b = terms(metric, fill(like, q), fill(like, x), metric.weights[unsigned(column)])
    both = select(first_lanes(like, 1), a, b)
    store(partials, at, combine(metric, load(partials, at, like), both))


@helper
def _merged(metric: Columnwise, query: _Row, row: _Row, partials: Array) -> float:
    store(partials, (0, 0), zeros(np.float64, _BOTH_PARTIALS))
    i, upcoming = 0, _column_at(query, 0)
    for j in range(len(row.columns)):
        column, q = row.columns[j], 0.0
        while upcoming <= column:
            if upcoming < column:
                _add_terms(metric, partials, upcoming, query.values[unsigned(i)], 0.0)
            else:
                q = query.values[unsigned(i)]
            i, upcoming = i + 1, _column_at(query, i + 1)
        _add_terms(metric, partials, column, q, row.values[j])
    for rest in range(unsigned(i), unsigned(len(query.columns))):
        _add_terms(metric, partials, query.columns[rest], query.values[rest], 0.0)
    totals = zeros(np.float64, 2)
    for partial in range(N_PARTIALS):
        totals = combine(metric, totals, load(partials, (partial, 0), totals))
    return finish(metric, lane(totals, 0), lane(totals, 1))  # type: ignore[no-any-return]


@helper
def measure(
    metric: Columnwise,
    queries: StagedRows,
    query: int,
    rows: StagedRows,
    row: int,
    scratch: Scratch,
) -> float:
    """Return the distance from a query to a row."""
    q, x = _row_of(queries, queries.staged, query), _row_of(rows, rows.staged, row)
    if from_zeros(metric) and not (len(q.columns) and len(x.columns)):
        return from_zeros(metric)
    value = _merged(metric, q, x, scratch.partials)
    if not is_unmeasured(value):
        return value
    q, x = _row_of(queries, queries.values, query), _row_of(rows, rows.values, row)
    return _squeezed_distance(metric, q, x, scratch)


@kernel
def _stage(
    metric: Columnwise, rows: StagedRows, start: int, stop: int, out: Array, scratch: Scratch
) -> None:
    for row in range(start, stop):
        entries, size = range(unsigned(rows.starts[row]), unsigned(rows.starts[row + 1])), 0
        for entry in entries:
            size = _append(metric, scratch, size, rows.columns[entry], 0.0, rows.values[entry])
        stage(_reweighted(metric, scratch.weights[:size]), scratch.row[:size], scratch.query)
        place = -1
        for entry in entries:
            place = _place_of(rows.columns[entry], place + 1)
            out[entry] = scratch.query[unsigned(place)]


def stage_rows(metric: Columnwise, rows: Any, n_threads: int = 1) -> StagedRows:
    """Prepare sparse training rows for `measure`."""
    values = rows.values
    plain = StagedRows(rows.starts, rows.columns, values, values, int(np.diff(rows.starts).max()))
    if type(metric).stage is Columnwise.stage:  # It would only copy them.
        return plain
    staged = values.astype(np.float64)  # Staged in place, so that one kernel serves every dtype.
    source = plain._replace(values=read_only(staged), staged=read_only(staged))

    def stage_span(span: slice) -> None:
        _stage(metric, source, span.start, span.stop, staged, scratch_for(metric, plain, plain))

    step = max(1, _TASK_VALUES * len(rows) // (len(values) + len(rows)))
    parallel_map(stage_span, spans(len(rows), step), n_threads)
    return plain._replace(staged=read_only(staged))


def stage_queries(metric: Columnwise, queries: Any) -> StagedRows:
    """Prepare sparse or dense queries, in one dtype, so that each kernel is compiled once."""
    rows = SparseRows.of(queries)
    values = rows.values.astype(np.float64, copy=False)
    return stage_rows(metric, SparseRows(rows.starts, rows.columns, values, rows.shape[1]))
