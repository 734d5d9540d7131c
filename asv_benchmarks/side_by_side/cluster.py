"""What a Dask cluster costs in time and in memory.

These are probes and not cases, since one process is timed before there is a cluster beside it.
"""

from functools import partial

import numpy as np

from asv_benchmarks.side_by_side.race import Probe, Reading, timed


def _time_over_one_process(way: str) -> Reading:
    from asv_benchmarks.jobs import cluster

    sizes = cluster.Sizes(1_000_000, 300_000, 2)
    cluster.one_process(sizes._replace(n_queries=4_000))()  # This loads the kernels.
    here, expected = timed(cluster.one_process(sizes))
    with cluster.workers(2):
        there, predicted = timed(getattr(cluster, way)(sizes))
    np.testing.assert_array_equal(predicted, expected)
    return Reading(there / here, {"seconds": there, "in one process": here})


def _memory_over_own_rows(n_workers: int) -> Reading:
    from asv_benchmarks.jobs import cluster

    sizes = cluster.Sizes(8_000_000, 2_000, 16)
    worker, client = cluster.memory_growth(sizes, n_workers)
    growth = {"MB more in the largest worker": worker / 1e6, "in the client": client / 1e6}
    return Reading(worker * n_workers / sizes.rows().nbytes, growth)


PROBES = [
    *(
        Probe("dask", f"dask-{way}", partial(_time_over_one_process, way), "x", 1.25)
        for way in ("replicated", "sharded")
    ),
    *(
        Probe("dask", f"dask-memory-{n}-workers", partial(_memory_over_own_rows, n), "x its rows")
        for n in (1, 2, 4)
    ),
]
