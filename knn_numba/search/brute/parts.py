"""The scan of one block of queries. For several threads, the panels are cut into *parts*.

The parts share their limits on the way, and their candidates are refined once, at the end.
"""

from functools import partial
from itertools import pairwise

import numpy as np

from knn_numba.runtime.arrays import Array
from knn_numba.runtime.threads import map_on, spans
from knn_numba.search import costs, topk
from knn_numba.search.brute.codes import TILE_QUERIES
from knn_numba.search.brute.state import Scan, ScanState
from knn_numba.search.brute.sweep import optimistic_rank
from knn_numba.search.request import Found, Request

# If there are more than two parts, they share their limits after these fractions of the rows.
_SHARING_POINTS = 1 / 64, 1 / 4


def list_capacity(k: int, n_parts: int = 1) -> int:
    return 3 * k // -(-n_parts // 2) + 192


def _pauses(n_parts: int, seconds: float) -> list[float]:
    """Return the fractions of the rows at which the parts stop, to share limits or for Ctrl-C."""
    fractions = [0.0, *_SHARING_POINTS, 1.0] if n_parts > 2 else [0.0, 1.0]
    if (n_tasks := int(seconds / n_parts / costs.TASK)) > 1:
        fractions = sorted({*fractions, *np.linspace(0, 1, n_tasks + 1).tolist()})
    return fractions


def _refine_overfull(state: ScanState, values: Array, n_threads: int) -> None:
    shares = np.array_split(state.overfull(slice(0, len(values))), n_threads)
    list(map_on(n_threads)(lambda ids: state.refine(ids, Request(values[ids], 1).values()), shares))


def search_block(
    scan: Scan, request: Request, n_threads: int, found: Found, outcomes: Array, ids: Array
) -> int:
    """Write the neighbours and outcomes of the queries ``ids``, and count the rows measured."""
    block, k = request if len(ids) == len(outcomes) else request.of_queries(ids), request.k
    seconds, n_panels = scan.query_seconds * max(len(ids), TILE_QUERIES), len(scan.packed.rows)
    n_parts = costs.useful_threads(seconds, n_threads)
    # An optimistic limit lets each part hold only its share of the candidates. Under a cautious
    # limit, every part needs room for k. `optimistic_rank` defines both kinds.
    capacity = list_capacity(k, n_parts if scan.optimistic else 1)
    state, values = ScanState(scan, block, n_parts, capacity), block.values()
    state.code(0, values)
    # Each part's limit is one more chance for a query to miss, so more parts use higher ranks.
    extra_ranks = n_parts.bit_length() - 1
    seen = 0.0
    for low, high in pairwise(_pauses(n_parts, seconds)):
        first, count = round(low * n_panels), round(high * n_panels) - round(low * n_panels)
        # One part goes ahead alone, so that the others do not all start without a limit.
        n_now = 1 if low == 0 and n_parts > 2 else n_parts
        bounds = [first + count * part // n_now for part in range(n_now + 1)]
        sweeps = [
            state.sweep(range(*ends), range(len(ids)), seen, part, extra_ranks)
            for part, ends in enumerate(pairwise(bounds))
        ]
        while sweeps := [*filter(None, map_on(len(sweeps))(state.run, sweeps))]:
            _refine_overfull(state, values, n_now)
        seen += (high - low) / n_now
        if n_parts > 1 and high < 1:
            rank = optimistic_rank(state.best.k, high, 0 if scan.optimistic else state.best.k)
            state.share_limits(slice(0, len(ids)), rank)

    seconds = len(ids) * costs.refining(scan.metric, values.shape[1], k)
    n_refiners = costs.useful_threads(seconds, n_threads)
    refine = partial(state.refine_at_end, values, n_refiners > 1)
    list(map_on(n_refiners)(refine, spans(len(ids), -(-len(ids) // n_refiners))))
    topk.finish(state.best, ids, found)
    outcomes[ids] = state.outcomes()
    return state.n_measured
