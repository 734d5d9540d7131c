"""What the workers share with one another, and with the network."""

import os
import runpy

import psutil

PROBE = """
from knn_numba.runtime.jit import kernel

@kernel
def double(x):
    return 2 * x
"""


def test_workers_that_compile_together_leave_a_sound_cache(client, tmp_path):
    (tmp_path / "probe.py").write_text(PROBE)

    def call():
        double = runpy.run_path(str(tmp_path / "probe.py"), run_name="__main__")["double"]
        return double(21), sum(double.stats.cache_hits.values())

    assert [answer for answer, _ in client.run(call).values()] == [42, 42]
    assert call() == (42, 1)


def test_the_cluster_listens_only_on_free_loopback_ports(client):
    pids = [os.getpid(), *client.run(os.getpid).values()]
    sockets = [socket for pid in pids for socket in psutil.Process(pid).net_connections()]
    hosts, ports = zip(*(s.laddr for s in sockets if s.status == psutil.CONN_LISTEN), strict=True)
    assert set(hosts) == {"127.0.0.1"}
    assert not {8786, 8787} & set(ports)
