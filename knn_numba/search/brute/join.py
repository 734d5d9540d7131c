"""The self-join: a search of the rows among themselves, which compares each pair only once.

The panels are cut into *bands*. Each band is first compared with itself. Then the bands are paired
off in rounds, as in a round-robin tournament, and each tile serves the rows of both bands. No band
is in two pairs of one round, so the threads need no locks. After each round all the rows have seen
about the same share of the others, so their limits fall as in any other scan.
"""

import math
from functools import partial
from itertools import pairwise

import numpy as np

from knn_numba.runtime.arrays import Array
from knn_numba.runtime.threads import parallel_map
from knn_numba.search import costs, topk
from knn_numba.search.brute.candidates import GIVEN_UP, candidate_bytes
from knn_numba.search.brute.state import Scan, ScanState
from knn_numba.search.request import Neighbors, Request, empty_neighbors

_FEWEST_BANDS, _BANDS_PER_THREAD = 49, 4
# A band is a multiple of this many panels, so that its rows make whole groups of six queries.
_BAND_UNIT = 3
_CHUNK_VALUES = 2**18
_MOST_BYTES, _MOST_TIMES_THE_ROWS = 2**30, 6  # A join may use the larger of these two amounts.


def _capacity(k: int) -> int:
    return 3 * k + 112


def fits(rows: Array, k: int) -> bool:
    """Say whether a join may have the memory to hold every row's candidates at once."""
    row_bytes = candidate_bytes(_capacity(k)) + topk.shortlist_bytes(k) + 3 * rows.shape[1]
    return bool(len(rows) * row_bytes <= max(_MOST_BYTES, _MOST_TIMES_THE_ROWS * rows.nbytes))


def join(scan: Scan, request: Request) -> tuple[Neighbors, Array, int]:
    """As `search_in_blocks`, for queries that are the rows. A row without a code is given up."""
    (n_panels, n_lanes), slots = scan.packed.rows.shape, scan.packed.rows.ravel()
    rows, n_threads = scan.rows, request.n_threads
    # A pair's bounds serve both of its rows, so each query must be the same point as its row.
    # Queries are therefore not scaled.
    grid = scan.packed.grid._replace(query_size=0.0)
    scan = scan._replace(packed=scan.packed._replace(grid=grid))
    # Query i is the row in slot i, where the slots number the lanes of all the panels. A query's
    # values are fetched only when they are needed.
    by_slot = request._replace(queries=np.empty((len(rows), 0))).of_queries(slots)
    state = ScanState(scan, by_slot, 1, _capacity(request.k))
    bands_for_short_tasks = math.sqrt(scan.query_seconds * scan.n_rows / costs.TASK)
    n_units = -(-n_panels // _BAND_UNIT)
    n_bands = int(max(_FEWEST_BANDS, _BANDS_PER_THREAD * n_threads, bands_for_short_tasks))
    n_bands = min(n_units, n_bands)
    n_bands -= 1 - n_bands % 2  # With an odd number, exactly one band sits out each round.
    bounds = [min(n_panels, n_units * band // n_bands * _BAND_UNIT) for band in range(n_bands + 1)]
    bands = [range(*ends) for ends in pairwise(bounds)]

    def queries_of(band: range) -> range:
        return range(band.start * n_lanes, band.stop * n_lanes)

    def chunks(queries: Array) -> list[Array]:
        return np.array_split(queries, 1 + len(queries) * rows.shape[1] // _CHUNK_VALUES)

    def values(queries: Array) -> Array:
        return Request(rows[slots[queries]], 1).values()

    def meet(pair: tuple[range, range], seen: float) -> None:
        sweep = state.sweep(pair[1], queries_of(pair[0]), seen)
        if both_sides := pair[0] != pair[1]:
            sweep = sweep._replace(seen_per_panel=0.0)
        while rest := state.run(sweep, both_sides):
            sweep = rest
            for own in map(queries_of, set(pair)):
                for some in chunks(state.overfull(slice(own.start, own.stop))):
                    state.refine(some, values(some))

    def begin(band: range) -> None:
        queries = np.array(queries_of(band))
        for some in chunks(queries):
            if len(some):
                state.code(int(some[0]), values(some))
        empty, states = queries[slots[queries] < 0], state.candidates.states
        states["outcome"][empty], states["limit"][empty] = GIVEN_UP, -np.inf
        meet((band, band), 0.0)

    def end(band: range) -> None:
        span = slice(queries_of(band).start, queries_of(band).stop)
        for some in chunks(np.arange(span.start, span.stop)):
            state.refine(some, values(some))
        topk.finish(topk.of_queries(state.best, span), slots[span].astype(np.int64), found)

    found = empty_neighbors(len(rows) + 1, request.k)  # Empty slots write to the spare last row.
    parallel_map(begin, bands, n_threads)
    for turn in range(n_bands):
        pairs = [(bands[i], bands[j]) for i in range(n_bands) if i < (j := (turn - i) % n_bands)]
        parallel_map(partial(meet, seen=(turn + 2) / n_bands), pairs, n_threads)
    parallel_map(end, bands, n_threads)
    outcomes = np.full(len(rows) + 1, GIVEN_UP)
    outcomes[slots] = state.outcomes()
    return Neighbors(found.distances[:-1], found.rows[:-1]), outcomes[:-1], state.n_measured
