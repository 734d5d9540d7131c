"""What the trees share: sending queries down in blocks, and counting the nodes that they visit."""

import math
from abc import abstractmethod
from collections.abc import Callable
from typing import NamedTuple, Self

from knn_numba.distances.metric import Metric
from knn_numba.runtime import steering
from knn_numba.runtime.arrays import Array, read_only
from knn_numba.runtime.threads import checkpoint
from knn_numba.search import costs, topk
from knn_numba.search.index import Index, query_blocks
from knn_numba.search.request import Request

_BLOCK_QUERIES = 1024
_BLOCKS_PER_THREAD = 16
_QUERIES_PER_PAUSE = 64  # A walk pauses to look at its budget after the work of this many queries.

# A walker takes the first query to search, and the number of visits after which to pause. It
# returns the next query to search and the number of visits that it made.
Progress = tuple[int, int]
Walker = Callable[[int, int], Progress]


class Budget(NamedTuple):
    """The work that a tree may do before another index would be the better one."""

    query_seconds: float = math.inf
    # This function is given the seconds by which a walk exceeded its budget, and says whether the
    # tree should stop.
    is_spent: Callable[[float], bool] = lambda excess: False


_NO_BUDGET = Budget()


class Trial(NamedTuple):
    """How a tree fares on a sample. `TreeIndex` describes the last two fields."""

    n_visits: float  # By the average query.
    visit_seconds: float
    most_visits: int


class TreeIndex(Index):
    """An index that searches one query at a time, at a cost that depends on the data."""

    visit_seconds: float  # The estimated time of one visit: to a node, or in a cover tree to a row.
    most_visits: int  # The visits of a query that prunes nothing.

    @staticmethod
    @abstractmethod
    def serves(metric: Metric) -> bool:
        """Say whether the tree is exact under this metric."""

    def __init__(self, rows: Array, metric: Metric, leaf_size: int, n_threads: int) -> None:
        super().__init__(rows, metric)

    @classmethod
    def trial(cls, sample: Array, metric: Metric, leaf_size: int, request: Request) -> Trial:
        """Count the visits that a request would make among a sample of the rows."""
        tree = cls(read_only(sample), metric, leaf_size, 1)
        n_visits = tree.fill(request, topk.start(request))[1] / len(request.queries)
        return Trial(n_visits, tree.visit_seconds, tree.most_visits)

    def with_keys(self, keys: Array) -> Self:
        """Return a tree for requests that have these `Eligible.keys`, and for no others."""
        return self

    @abstractmethod
    def walker(self, request: Request, best: topk.Shortlists) -> Walker:
        """Return the function that fills the shortlists of these queries."""

    def order(self, request: Request) -> Array | None:
        """Return the order in which to take the queries, if one is better than their own."""
        return None

    def blocks(self, request: Request, order: Array | None = None) -> list[Array]:
        # Small blocks balance the threads' work, but are worth their overhead only if the queries
        # might be slow.
        surely_quick = 4 * costs.TASK / (self.most_visits * self.visit_seconds)
        share = len(request.queries) / (_BLOCKS_PER_THREAD * request.n_threads)
        most = min(_BLOCK_QUERIES, max(surely_quick, share))
        return query_blocks(request, most, order=self.order(request) if order is None else order)

    def fill(self, block: Request, best: topk.Shortlists, budget: Budget = _NO_BUDGET) -> Progress:
        return self.follow(self.walker(block, best), len(block.queries), budget)

    def follow(self, walk: Walker, n_queries: int, budget: Budget = _NO_BUDGET) -> Progress:
        """Fill shortlists while the budget lasts."""
        query = total = 0
        longest = steering.size("walk_seconds", costs.TASK)
        pause = min(longest, _QUERIES_PER_PAUSE * budget.query_seconds) / self.visit_seconds
        while query < n_queries:
            checkpoint()
            before, (query, n_visits) = query, walk(query, int(pause))
            total += n_visits
            excess = n_visits * self.visit_seconds - (query - before) * budget.query_seconds
            if excess > 0 and budget.is_spent(excess):
                break
        return query, total
