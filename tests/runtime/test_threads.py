import multiprocessing
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from knn_numba.runtime.threads import parallel_map, thread_count, usable_cores
from knn_numba.search.brute.pack import pack
from knn_numba.search.plan.execute import search
from knn_numba.search.request import Request
from tests.reference import assert_same, index_of

ROWS, QUERIES = np.split(np.random.default_rng(0).standard_normal((21_000, 20)), [20_000])


def test_thread_count(monkeypatch):
    assert thread_count(None) == thread_count(-1) == usable_cores()
    assert (thread_count(3), thread_count(-1000)) == (3, 1)
    for name, value in [("OMP_NUM_THREADS", "1,4"), ("NUMBA_NUM_THREADS", "1")]:
        with monkeypatch.context() as patch:
            patch.setenv(name, value)
            assert thread_count(None) == 1
    with pytest.raises(ValueError, match="n_jobs"):
        thread_count(0)


def test_maps_nest_and_keep_order():
    sums = parallel_map(lambda n: sum(parallel_map(abs, range(n), 3)), range(20), 3)
    assert sums == [n * (n - 1) // 2 for n in range(20)]


def test_an_error_drops_the_waiting_tasks():
    begun = []

    def task(number):
        begun.append(number)
        time.sleep(0.01)
        return 1 / (number - 1)

    with pytest.raises(ZeroDivisionError):
        parallel_map(task, range(1000), 2)
    assert len(begun) < 1000


def test_many_threads_share_one_index():
    index = index_of(ROWS)
    expected = search(index, Request(QUERIES, 5, 1))
    with ThreadPoolExecutor(6) as callers:
        for found in callers.map(lambda _: search(index, Request(QUERIES, 5, 2)), range(12)):
            assert_same(found, expected)


def test_sixteen_first_queries_build_each_lazy_part_once(monkeypatch):
    rows = ROWS + 1e3 * (np.arange(len(ROWS)) % 2)[:, None]  # Too tight for the first filter.
    index, built, start = index_of(rows), [], threading.Barrier(16)

    def slow_pack(*arguments):
        built.append((type(arguments[3]), arguments[2][0]))
        time.sleep(0.05)
        return pack(*arguments)

    def ask(_):
        start.wait()
        return search(index, Request(rows[:40], 1)).rows.ravel().tolist()

    monkeypatch.setattr("knn_numba.search.plan.row_set.pack", slow_pack)
    with ThreadPoolExecutor(16) as callers:
        assert list(callers.map(ask, range(16))) == [list(range(40))] * 16
    assert len(built) == len(set(built)) > 0


FORK_WHILE_BUSY = """
import os, signal, threading, time, numba, numpy as np
from knn_numba import top_k
from knn_numba.runtime.threads import Once

def slow(): ...

@numba.extending.overload(slow)
def compile_slowly():
    busy.set()
    time.sleep(1)
    return slow

busy, once = threading.Event(), Once()
build = lambda: (numba.njit(lambda: slow())(), time.sleep(1))
threading.Thread(target=once.get, args=[build]).start()
busy.wait()
if not os.fork():
    signal.alarm(100)
    print(once.get(lambda: top_k([[3, 1, 2]], 1)[1].item()), flush=True)
    os._exit(0)
os.wait()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="fork is unsafe elsewhere")
def test_a_child_forked_while_another_thread_compiles_and_builds_can_do_both():
    assert subprocess.check_output([sys.executable, "-c", FORK_WHILE_BUSY], text=True) == "1\n"


def search_once():
    return search(index_of(ROWS), Request(QUERIES, 5, 2))


@pytest.mark.skipif(sys.platform != "linux", reason="fork is unsafe elsewhere")
@pytest.mark.filterwarnings("ignore:.*multi-threaded.*:DeprecationWarning")
def test_a_forked_child_can_search():
    expected = search_once()
    with multiprocessing.get_context("fork").Pool(1) as child:
        assert_same(child.apply_async(search_once).get(60), expected)


LONG_SEARCH = """
import signal, numpy as np, knn_numba
signal.signal(signal.SIGINT, signal.default_int_handler)
rows = np.random.default_rng(0).standard_normal((2_000_000, 20))
model = knn_numba.NearestNeighbors(algorithm="brute").fit(rows)
model.kneighbors(rows[:1000])
print("searching", flush=True)
model.kneighbors(rows)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGINT")
def test_ctrl_c_stops_a_search_of_several_minutes():
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", LONG_SEARCH], **pipes) as process:
        try:
            process.stdout.readline()
            time.sleep(0.5)
            process.send_signal(signal.SIGINT)
            assert "KeyboardInterrupt" in process.communicate(timeout=15)[1]
        finally:
            process.kill()
