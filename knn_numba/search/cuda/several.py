"""Several GPUs as one: each takes a share of the work, and the host joins their results."""

import numpy as np

from knn_numba.distances.metric import Metric
from knn_numba.rows.gpu import to_host
from knn_numba.runtime.arrays import Array
from knn_numba.runtime.threads import parallel_map
from knn_numba.search.cuda import index
from knn_numba.search.index import Index
from knn_numba.search.merge import merge
from knn_numba.search.request import NO_ROW, Neighbors, Request


def _shares(count: int, gpus: tuple[int, ...]) -> list[tuple[int, slice]]:
    """Give each GPU an equal stretch of ``count`` items. With too few, the last GPUs get none."""
    n = min(count, len(gpus))
    return [(gpus[i], slice(count * i // n, count * (i + 1) // n)) for i in range(n)]


class SplitIndex(Index):
    """Each GPU searches its own rows for all the queries. Results are on the host."""

    name = "brute"

    def __init__(self, rows: Array, metric: Metric, gpus: tuple[int, ...]) -> None:
        super().__init__(rows, metric)
        shares = _shares(len(rows), gpus)
        self.device = "cuda:" + ",".join(str(gpu) for gpu, _ in shares)
        self._parts = parallel_map(
            lambda share: (index.CudaIndex(rows[share[1]], metric, share[0]), share[1]),
            shares,
            len(shares),
        )

    def search(self, request: Request) -> Neighbors:
        def search_part(part: tuple[Index, slice]) -> Neighbors:
            own, span = part
            eligible = request.eligible._replace(keys=request.eligible.keys[span])
            asked = request._replace(k=min(request.k, len(own.rows)), eligible=eligible)
            distances, rows = map(to_host, own.search(asked))
            rows[rows != NO_ROW] += span.start
            return Neighbors(distances, rows)

        return merge(parallel_map(search_part, self._parts, len(self._parts)), request.k)[0]


def build_index(rows: Array, metric: Metric, gpus: tuple[int, ...]) -> Index:
    if len(gpus) == 1:
        return index.CudaIndex(rows, metric, *gpus)
    return SplitIndex(rows, metric, gpus)


def all_distances(queries: Array, rows: Array, metric: Metric, gpus: tuple[int, ...]) -> Array:
    """Return the distance from every query to every row. Several GPUs share out the queries."""
    if len(gpus) == 1:
        return index.all_distances(queries, rows, metric, *gpus)
    table = np.empty((len(queries), len(rows)))

    def fill(share: tuple[int, slice]) -> None:
        gpu, span = share
        index.all_distances(queries[span], rows, metric, gpu, table[span])

    parallel_map(fill, _shares(len(queries), gpus), len(gpus))
    return table
