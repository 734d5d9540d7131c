"""A scan of the rows' codes, in blocks of queries that the threads share out.

Each thread has its own scratch memory, so a block is as large on 64 threads as on 2.
"""

from functools import partial

import numpy as np

from knn_numba.runtime.arrays import Array
from knn_numba.runtime.threads import map_on
from knn_numba.search.brute.candidates import candidate_bytes
from knn_numba.search.brute.codes import TILE_QUERIES
from knn_numba.search.brute.parts import list_capacity, search_block
from knn_numba.search.brute.state import Scan
from knn_numba.search.index import query_blocks
from knn_numba.search.request import Found, Request, empty_found

# If more threads would make the blocks smaller than this, the threads share the panels instead.
_FEWEST_QUERIES = 192


def search_in_blocks(scan: Scan, request: Request) -> tuple[Found, Array, int]:
    """Return the neighbours, each query's outcome, and how many rows were measured."""
    n_queries, n_threads = len(request.queries), request.n_threads
    found, outcomes = empty_found(request), np.empty(n_queries, np.int64)
    if n_queries <= TILE_QUERIES:
        blocks = [np.arange(n_queries)]
    else:
        query_bytes = candidate_bytes(list_capacity(request.k)) + 2 * scan.code_bytes
        most = min(scan.block_queries, max(_FEWEST_QUERIES, n_queries / n_threads))
        blocks = query_blocks(request, most, query_bytes, TILE_QUERIES)
    each = partial(search_block, scan, request, max(1, n_threads // len(blocks)), found, outcomes)
    return found, outcomes, sum(map_on(min(n_threads, len(blocks)))(each, blocks))
