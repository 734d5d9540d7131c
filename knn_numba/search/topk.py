"""The collector: keeps each query's k best eligible rows, in the order (distance, row).

Each query has a *shortlist*, whose position 0 holds the entry to beat: at first (radius, NO_ROW).

- If k fits a vector, the shortlist is kept sorted, worst first, and takes a row without a branch.
- Otherwise it is a reservoir from position 1 on. Rows are appended, and each time it fills it is
  cut back to k. In between, position 0 may be worse than the true k-th entry.
- If all the rows within the radius are wanted, position 0 never changes, and they go to `lists`.

The three kinds differ in type, so a kernel is compiled with the code of only one.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from knn_numba.distances.metric import is_unmeasured, measure_rows
from knn_numba.runtime.arrays import Array
from knn_numba.runtime.instructions import lowest_bit, prefetch_row, without_lowest_bit
from knn_numba.runtime.jit import helper, implement, kernel, subroutine
from knn_numba.runtime.threads import parallel_map, spans
from knn_numba.runtime.vector import (
    Vector,
    bits,
    cast,
    load,
    load_first,
    select,
    shift_down,
    store,
    zeros,
)
from knn_numba.search import lists
from knn_numba.search.request import (
    EVERY_ROW,
    NO_ROW,
    UNLIMITED,
    Eligible,
    Found,
    Neighbors,
    Request,
    empty_neighbors,
    is_eligible,
)
from knn_numba.search.sorting import PADDING, Spare, before, bring_forward, sort_into, spare_for

Outcome = TypeVar("Outcome")
Block: TypeAlias = slice | Array  # Some of a request's queries.

_LANES, SORTED_K = 16, 32  # A sorted shortlist is a vector of one of these two lengths.
_TASK_VALUES = 2**18
_PREFETCH_QUERIES = 8


class _Reservoirs(NamedTuple):
    sizes: Array
    spare: Spare


class Shortlists(NamedTuple):
    """The shortlists of a block of queries."""

    distances: Array
    rows: Array
    k: int  # It is `UNLIMITED` if all the rows within the radius are wanted.
    eligible: Eligible
    more: _Reservoirs | lists.Lists | None  # This field's type is the kind of the shortlists.


@helper
def _capacity(k: int) -> int:
    return k + k // 2


def shortlist_bytes(k: int) -> int:
    return 16 * (1 + _capacity(k) + PADDING)


def start(request: Request) -> Shortlists:
    """Make empty shortlists that admit rows up to each query's radius."""
    queries, k, _, radii, eligible, _, _, within = request
    if within and radii is not None:
        edges = np.array(radii[:, None], order="C"), np.full((len(radii), 1), NO_ROW)
        return Shortlists(*edges, UNLIMITED, eligible, lists.empty_lists(len(radii), within))
    width = _LANES if k <= _LANES else SORTED_K if k <= SORTED_K else 1 + _capacity(k) + PADDING
    distances, rows = empty_neighbors(len(queries), width)
    distances[:, :SORTED_K] = np.inf if radii is None else radii[:, None]
    rows[:, :SORTED_K] = NO_ROW
    distances[:, k:SORTED_K] = np.nan  # Nothing beats the lanes beyond k, not even minus infinity.
    if k <= SORTED_K:
        return Shortlists(distances, rows, int(k), eligible, None)
    reservoirs = _Reservoirs(np.zeros(len(queries), np.int64), spare_for(width))
    return Shortlists(distances, rows, int(k), eligible, reservoirs)


@helper
def start_sorted(distances: Array, rows: Array, k: int) -> Shortlists:
    """Make one empty shortlist inside a kernel, for k up to `SORTED_K` and with no radius."""
    for lane in range(SORTED_K):
        distances[0, lane], rows[0, lane] = np.inf if lane < k else np.nan, NO_ROW
    return Shortlists(distances, rows, k, EVERY_ROW, None)


def of_queries(best: Shortlists, span: slice) -> Shortlists:
    """View the shortlists of some queries, with scratch space for one more thread."""
    distances, rows, k, eligible, more = best
    if isinstance(more, _Reservoirs):
        more = _Reservoirs(more.sizes[span], spare_for(distances.shape[1]))
    elif more:
        more = more._replace(heads=more.heads[span])
    return Shortlists(distances[span], rows[span], k, eligible.of_queries(span), more)


@helper
def worst(best: Shortlists, query: int) -> float:
    """Return the distance that a row must not exceed to have a chance."""
    return best.distances[query, 0]  # type: ignore[no-any-return]


def sure_position(request: Request) -> int:
    """Return the position in a shortlist whose distance bounds every row that is wanted.

    That is position 0, unless `Request.n_sure` says that the last ranks serve only to show a tie.
    """
    is_sorted = request.k <= SORTED_K
    return max(0, int(request.k - request.n_sure)) if request.n_sure and is_sorted else 0


@helper
def admits(best: Shortlists, query: int, distance: float, row: int) -> bool:
    """Say whether this row would enter."""
    return before(distance, row, best.distances[query, 0], best.rows[query, 0])  # type: ignore[no-any-return]


def _by_kind(if_sorted: Callable[..., Any], if_reservoirs: Any, if_lists: Any) -> Any:
    """Make a function that calls one of these three, by the kind of shortlists that it is given."""
    choose = {_Reservoirs: if_reservoirs, lists.Lists: if_lists}.get

    def function(best: Shortlists, *rest: Any) -> Any:
        return choose(type(best.more), if_sorted)(best, *rest)

    def choose_by_type(best: Any, *rest: Any) -> Any:
        return choose(getattr(best[-1], "instance_class", type(None)), if_sorted)

    return implement(function, choose_by_type)


@subroutine
def _cut_back(best: Any, query: int) -> None:
    distances, rows, (sizes, spare) = best.distances[query], best.rows[query], best.more
    if sizes[query] >= best.k:
        bring_forward(distances[1:], rows[1:], sizes[query], best.k, spare)
        distances[0], rows[0], sizes[query] = distances[best.k], rows[best.k], best.k


def _append(best: Any, query: int, distance: float, row: int) -> None:
    if is_eligible(best.eligible, query, row) and admits(best, query, distance, row):
        size = best.more.sizes[query] = best.more.sizes[query] + 1
        best.distances[query, size], best.rows[query, size] = distance, row
        if size == best.k or size == _capacity(best.k):
            _cut_back(best, query)


def _insert(best: Shortlists, query: int, distance: float, row: int) -> None:
    if not is_eligible(best.eligible, query, row):
        return
    if best.k <= _LANES:
        _shift_in(best, query, distance, row, zeros(np.float64, _LANES))
    else:
        _shift_in(best, query, distance, row, zeros(np.float64, SORTED_K))


@helper
def _shift_in(best: Shortlists, query: int, distance: float, row: int, like: Vector) -> None:
    distances = load(best.distances, (query, 0), like)
    rows = load(best.rows, (query, 0), cast(like, np.int64))
    beaten = before(distance, row, distances, rows)
    moves = shift_down(beaten)
    distances = select(moves, shift_down(distances), select(beaten, distance, distances))
    store(best.distances, (query, 0), distances)
    store(best.rows, (query, 0), select(moves, shift_down(rows), select(beaten, row, rows)))


def _list(best: Any, query: int, distance: float, row: int) -> None:
    if distance <= worst(best, query) and is_eligible(best.eligible, query, row):
        lists.append(best.more, query, distance, row)


def _list_lanes(best: Any, query: int, distances: Vector, rows: Vector, hits: int) -> int:
    is_within = (distances <= worst(best, query)) & (distances < np.inf)
    if best.eligible.keys.shape[1] or hits != bits(is_within) or bits(is_unmeasured(distances)):
        return hits
    lists.append_lanes(best.more, query, distances, rows, is_within)
    return 0


def _no_lanes(best: Shortlists, query: int, distances: Vector, rows: Vector, hits: int) -> int:
    return hits


def _nothing(best: Shortlists, query: int) -> int:
    return 0


# ``offer(best, query, distance, row)`` keeps a row if it is eligible and beats the worst one held.
offer = _by_kind(_insert, _append, _list)
# ``offer_lanes(best, query, distances, rows, hits)`` may take the lanes with a bit in ``hits`` at
# once, as `measure_panels` gives their distances. It returns the bits of those still to be offered.
offer_lanes = _by_kind(_no_lanes, _no_lanes, _list_lanes)
# ``settle(best, query)`` cuts a reservoir back to k, so that `worst` is the true k-th distance.
settle = _by_kind(_nothing, lambda best, query: _cut_back(best, query), _nothing)
# ``n_hits(best, query)`` counts the rows kept so far if all within the radius are wanted, or is 0.
n_hits = _by_kind(_nothing, _nothing, lambda best, query: lists.n_hits(best.more, query))


@subroutine
def offer_rows(
    measurer: Any, rows: Array, ids: Array, values: Array, best: Shortlists, query: int, out: Array
) -> None:
    """Measure ``rows[ids]`` and offer them to a query with these values. ``out`` is scratch.

    ``measurer`` is a metric, or what its `Metric.remembering` gave.
    """
    measure_rows(measurer, values, rows, ids, out)
    for at, row in enumerate(ids):
        if out[at] <= worst(best, query):
            offer(best, query, out[at], row)


@helper
def _prefetch_output(out: Neighbors, ids: Array, query: int) -> None:
    """Prefetch a later query's row of the output, which is scattered if a tree reordered them."""
    if query + _PREFETCH_QUERIES < len(ids):
        prefetch_row(out.distances, ids[query + _PREFETCH_QUERIES])
        prefetch_row(out.rows, ids[query + _PREFETCH_QUERIES])


@kernel
def _write_sorted(distances: Array, rows: Array, ids: Array, out: Neighbors) -> None:
    k = out.rows.shape[1]
    for query in range(len(ids)):
        _prefetch_output(out, ids, query)
        for rank in range(k):
            out.distances[ids[query], rank] = distances[query, k - 1 - rank]
            out.rows[ids[query], rank] = rows[query, k - 1 - rank]


@kernel
def _write_reservoirs(best: Any, ids: Array, out: Neighbors) -> None:
    sizes, spare = best.more
    for query in range(len(ids)):
        _prefetch_output(out, ids, query)
        _cut_back(best, query)
        distances, rows, size = best.distances[query], best.rows[query], sizes[query]
        out_distances, out_rows = out.distances[ids[query]], out.rows[ids[query]]
        sort_into(distances[1:], rows[1:], size, out_distances, out_rows, spare)
        for rank in range(size, best.k):
            out_distances[rank], out_rows[rank] = distances[0], NO_ROW


def finish(best: Shortlists, ids: Array, out: Found) -> None:
    """Write each query's shortlist, nearest first, as that of query ``ids[query]`` in ``out``."""
    if best.more is None:
        _write_sorted(best.distances, best.rows, ids, out)
    elif isinstance(best.more, _Reservoirs):
        _write_reservoirs(best, ids, out)
    else:
        out.put(ids, lists.sorted_runs(best.more))


def collect(
    fill: Callable[[Request, Shortlists], Outcome], request: Request, out: Found, ids: Block
) -> Outcome:
    """Have ``fill`` offer rows to a block of the queries, and write their neighbours to ``out``."""
    # A request of one query is its own only block, and copying it would slow a small search.
    block = request if len(request.queries) == 1 else request.of_queries(ids)
    best = start(block)
    outcome = fill(block, best)
    finish(best, np.arange(ids.start, ids.stop) if isinstance(ids, slice) else ids, out)
    return outcome


@kernel
def offer_table(best: Shortlists, table: Array) -> None:
    """Offer ``table[query, row]`` for every query and row."""
    like = zeros(np.float64, _LANES)
    for query in range(len(table)):
        for first in range(0, table.shape[1], _LANES):
            count = min(_LANES, table.shape[1] - first)
            values = load_first(table, (query, first), like, count)
            hits = bits(values <= worst(best, query)) & ((1 << count) - 1)
            while hits:
                row = first + lowest_bit(hits)
                offer(best, query, table[query, row], row)
                hits = without_lowest_bit(hits)


def smallest(values: Array, k: int, n_threads: int) -> tuple[Array, Array]:
    """Return each row's k smallest values, ascending, and their columns; ties go by column."""
    out = empty_neighbors(len(values), k)
    pick = partial(
        collect, lambda block, best: offer_table(best, block.values()), Request(values, k), out
    )
    parallel_map(pick, spans(len(values), max(1, _TASK_VALUES // values.shape[1])), n_threads)
    return out
