"""One real cluster for all these tests: two worker processes, on loopback, with no dashboard."""

import os
import time

import dask
import pytest
from distributed import Client, LocalCluster


@pytest.fixture(scope="package")
def cluster():
    # Dask would spend 30 s on trying to fetch from a worker that a test has killed.
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "4s"}),
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            processes=True,
            host="127.0.0.1",
            dashboard_address=None,
            # Even with no dashboard the scheduler serves HTTP, by default on port 8787.
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            memory_limit=0,
            env={"NUMBA_ENABLE_CUDASIM": "1", "OMP_NUM_THREADS": "2"},
        ) as cluster,
    ):
        yield cluster


@pytest.fixture
def client(cluster):
    with Client(cluster) as client:
        client.wait_for_workers(2, timeout=60)  # A test may have killed one.
        yield client


@pytest.fixture
def wait_until():
    def wait(condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.02)

    return wait


@pytest.fixture
def fatal_once(tmp_path):
    """Make a function that kills the first process to call it, with no chance to tidy up."""
    mark = tmp_path / "killed"

    def die():
        try:
            mark.touch(exist_ok=False)
        except FileExistsError:
            return
        os._exit(1)

    yield die
    assert mark.exists()
