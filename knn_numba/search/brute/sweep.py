"""A sweep of the scan, and how it tightens a query's limit or gives the query up on the way."""

import math
from typing import NamedTuple

from knn_numba.runtime.jit import helper
from knn_numba.search.brute.candidates import Candidates, give_up, tighten


class Sweep(NamedTuple):
    """What one call of `scan` covers, and how it sets limits.

    Each *turn* of a sweep compares one panel with one block of the queries.
    """

    first_panel: int
    n_panels: int
    first_query: int  # This and ``block_queries`` are multiples of six.
    n_queries: int
    block_queries: int
    # The number of query 0's list of candidates, in the part that is being scanned.
    first_list: int
    k: int
    extra_ranks: int  # As `optimistic_rank` takes it. A value of k makes every limit cautious.
    seen: float  # The share of all the rows that a list has seen before the first panel.
    seen_per_panel: float
    # A query is given up once more rows have passed than the sum of these two budgets. The base is
    # what even a perfect filter would pass, and the extra is the codec's share of all the rows.
    base_budget: float
    extra_budget: float
    first_turn: int = 0


@helper
def optimistic_rank(k: int, share_seen: float, extra_ranks: int) -> int:
    """Return the rank of the estimate that sets the limit, once a share of the rows has been seen.

    A *cautious* limit is the k-th least upper bound so far, which cannot be too low. An
    *optimistic* limit uses the fact that a random share of the rows holds about that share of the k
    neighbours. Its rank is that expected count plus 2.3 standard deviations, so it is seldom too
    low, and it rules out far more rows early in a scan.
    """
    expected = k * min(share_seen, 1.0)
    deviation = math.sqrt(expected * (1.0 - expected / k))
    return min(k, int(expected + 2.3 * deviation + 1.9) + extra_ranks)


@helper
def review(candidates: Candidates, number: int, sweep: Sweep, seen: float) -> bool:
    """Tighten a list, or give it up if too many rows have passed. Say whether it is overfull."""
    state, rank = candidates.states[number], optimistic_rank(sweep.k, seen, sweep.extra_ranks)
    tighten(candidates, number, rank)
    # Refining an overfull list is costly. So it is given up at once if its size, for the share of
    # the rows seen so far, suggests that it will exceed its budget.
    affordable = 1.5 * seen * (sweep.extra_budget + 4 * sweep.k)
    is_hopeless = state.size > max(candidates.capacity, affordable)
    if is_hopeless or state.n_passed > sweep.base_budget + sweep.extra_budget:
        give_up(state)
    growth = max(6, rank // 2, state.size // 8)
    state.next_tightening = min(candidates.capacity + 1, state.size + growth)
    return state.size > candidates.capacity  # type: ignore[no-any-return]
