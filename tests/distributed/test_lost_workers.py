"""A worker leaves in mid-job, and the answers are complete and the same."""

import dask.array as da
import numpy as np
import psutil
import pytest
from numpy.testing import assert_array_equal

from knn_numba import KNeighborsRegressor, distributed

rng = np.random.default_rng(0)
X, QUERIES = (rng.integers(3, size=(n, 4)).astype(np.float64) for n in (300, 120))
Y = rng.standard_normal(300)


def test_a_worker_is_killed(client, fatal_once):
    def on_the_way(block, block_id=None):
        if block_id[0] == 6:
            fatal_once()
        return block

    model = KNeighborsRegressor(weights="distance").fit(X, Y)
    sharded = distributed.ShardedNeighbors(model).fit(da.from_array(X, (50, -1)), Y)
    queries = da.from_array(QUERIES, (10, -1)).map_blocks(on_the_way, meta=QUERIES[:0])
    # One job of both kinds, since a new worker takes seconds to start.
    both = da.stack([sharded.predict(queries), distributed.predict(model, queries)])
    assert_array_equal(client.compute(both).result(timeout=60), [model.predict(QUERIES)] * 2)


def test_one_worker_retires_and_the_last_is_killed(client, cluster, wait_until):
    model = KNeighborsRegressor().fit(X, Y)
    sharded = distributed.ShardedNeighbors(model).fit(da.from_array(X, (50, -1)), Y)
    lazy = sharded.predict(da.from_array(QUERIES, (40, -1)))
    cluster.scale(1)
    wait_until(lambda: len(cluster.workers) == 1)
    assert_array_equal(client.compute(lazy).result(timeout=60), model.predict(QUERIES))
    (last,) = cluster.workers.values()
    psutil.Process(last.pid).kill()
    wait_until(lambda: not cluster.scheduler.workers)
    cluster.scale(2)
    assert_array_equal(client.compute(lazy).result(timeout=60), model.predict(QUERIES))


@pytest.mark.parametrize("changing", ["X", "y"])
def test_a_shard_that_comes_out_otherwise_is_an_error(
    client, cluster, wait_until, tmp_path, changing
):
    def read(block):
        return block[::-1] if (tmp_path / "changed").exists() else block

    inputs = {"X": da.from_array(X, (150, -1)), "y": da.from_array(Y, 150)}
    inputs[changing] = inputs[changing].map_blocks(read)
    sharded = distributed.ShardedNeighbors(KNeighborsRegressor()).fit(**inputs)
    lazy = sharded.predict(da.from_array(QUERIES))
    (tmp_path / "changed").touch()
    worker = next(iter(cluster.workers.values()))
    address = worker.worker_address
    psutil.Process(worker.pid).kill()
    wait_until(lambda: address not in cluster.scheduler.workers)
    with pytest.raises(ValueError, match="came out otherwise when it was computed again"):
        client.compute(lazy).result(timeout=60)
