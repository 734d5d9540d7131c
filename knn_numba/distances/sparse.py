"""The distance between sparse rows, with the same bits as if the rows were dense.

This serves every metric that `Metric.skips_zeros`, since adding 0 changes no total. `measure` walks
two staged rows in column order, and adds each term to the partial sum that its column would have in
a dense row. As with `measure_panels`, that can give a placeholder (see `is_unmeasured`), and
`measure` then falls back on the metric's `distance`.

`distance` and `stage` need dense rows, so they get *squeezed* ones: dense rows from which runs of
`N_PARTIALS` empty columns are left out. Every other column keeps its partial sum and its order, so
the bits do not change.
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

_N_PARTIAL_TOTALS = 2 * N_PARTIALS
_TASK_VALUES = 2**17  # The stored values that one task stages.
_MERGE_COST = 40  # `measure` takes about this many times as long for a column as dense code does.


class StagedRows(NamedTuple):
    """Sparse rows as kernels take them."""

    starts: Array
    columns: Array
    values: Array  # Queries' values are float64. Training rows keep their dtype.
    staged: Array  # Each value as `Metric.stage` writes it.
    longest: int  # The most values that a row stores.


class Scratch(NamedTuple):
    partials: Array  # [partial sum, which of the metric's two totals]
    # A squeezed query, a squeezed row, and the weights of their columns.
    query: Array
    row: Array
    weights: Array


def scratch_for(metric: Columnwise, queries: StagedRows, rows: StagedRows) -> Scratch:
    """Make room to measure any of the queries against any of the rows."""
    width = min(len(metric.weights), N_PARTIALS * (queries.longest + rows.longest))
    return Scratch(np.empty((N_PARTIALS, 2)), *np.zeros((3, width + N_PARTIALS)))


def pair_cost(metric: Columnwise, rows: StagedRows) -> float:
    """Estimate the time of `measure` for two rows of average length, in `Metric.cost`'s units."""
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
    """Return the column of a stored value or, past the row's end, a number above every column."""
    return row.columns[unsigned(position)] if position < len(row.columns) else MAX_SPARSE_WIDTH


@helper
def _squeezed_position(column: int, size: int) -> int:
    """Return the first position, from ``size`` on, that has the same partial sum as ``column``."""
    return size + ((column - size) & (N_PARTIALS - 1))


@helper
def _append(metric: Columnwise, scratch: Scratch, size: int, column: int, q: Any, x: Any) -> int:
    """Add a column to a squeezed pair of this size, and return its new size."""
    store(scratch.query, size, zeros(np.float64, N_PARTIALS))
    store(scratch.row, size, zeros(np.float64, N_PARTIALS))
    position = unsigned(_squeezed_position(column, size))
    scratch.query[position], scratch.row[position] = q, x
    # Skipped positions keep old weights. They are 0 in both rows, so any finite weight will do.
    scratch.weights[position] = metric.weights[unsigned(column)]
    return signed(position) + 1


@subroutine
def _squeezed_distance(metric: Columnwise, query: _Row, row: _Row, scratch: Scratch) -> float:
    """Call `distance` on a squeezed pair, for which `finish` gave 0 or `FAILED`.

    Squeezing changes the number of columns. Some metrics divide by that number, but their distance
    is then 0 whatever it is.
    """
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
    # The terms are computed on vectors, as they are for dense rows, because `power` gives different
    # last bits for a scalar. Lane 0 goes to the first total, and lane 1 to the second.
    like, at = zeros(np.float64, 2), (column & (N_PARTIALS - 1), 0)
    a, b = terms(metric, fill(like, q), fill(like, x), metric.weights[unsigned(column)])
    both = select(first_lanes(like, 1), a, b)
    store(partials, at, combine(metric, load(partials, at, like), both))


@helper
def _merged_distance(metric: Columnwise, query: _Row, row: _Row, partials: Array) -> float:
    store(partials, (0, 0), zeros(np.float64, _N_PARTIAL_TOTALS))
    i, query_column = 0, _column_at(query, 0)
    for j in range(len(row.columns)):
        column, q = row.columns[j], 0.0
        while query_column <= column:
            if query_column < column:
                _add_terms(metric, partials, query_column, query.values[unsigned(i)], 0.0)
            else:
                q = query.values[unsigned(i)]
            i, query_column = i + 1, _column_at(query, i + 1)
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
    value = _merged_distance(metric, q, x, scratch.partials)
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
        position = -1
        for entry in entries:
            position = _squeezed_position(rows.columns[entry], position + 1)
            out[entry] = scratch.query[unsigned(position)]


def stage_rows(metric: Columnwise, rows: Any, n_threads: int = 1) -> StagedRows:
    """Prepare sparse training rows for `measure`."""
    values = rows.values
    plain = StagedRows(rows.starts, rows.columns, values, values, int(np.diff(rows.starts).max()))
    if type(metric).stage is Columnwise.stage:  # The default `stage` only copies the values.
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
