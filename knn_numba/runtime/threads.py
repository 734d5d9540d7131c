"""One thread pool, on which serial ``nogil`` kernels run side by side.

Numba's own ``parallel=True`` is not used: its OpenMP layer kills a forked child, its workqueue
layer aborts when two threads call it, and neither lets Ctrl-C through.
"""

import os
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import suppress
from contextvars import ContextVar, copy_context
from functools import partial
from numbers import Integral
from typing import Any, Generic, TypeVar

from knn_numba.runtime.cgroups import cpu_quota

Task = TypeVar("Task")
Result = TypeVar("Result")

# On Windows no signal can end a wait. A long wait therefore wakes this often, to notice Ctrl-C.
WAKE_SECONDS = 0.1

_MAX_THREADS = 1024  # The pool starts a thread only when none is idle.
_pool = ThreadPoolExecutor(_MAX_THREADS, "knn_numba")
_enclosing_maps: ContextVar[tuple[threading.Event, ...]] = ContextVar("maps", default=())


def _renew_pool() -> None:
    global _pool
    _pool = ThreadPoolExecutor(_MAX_THREADS, "knn_numba")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_pool)  # A child inherits the pool but no threads.


class Once(Generic[Result]):
    """A value that is made when it is first needed, and only once however many threads ask."""

    def __init__(self) -> None:
        self._made: list[Result] = []
        # Each process has its own lock, since a forked child must not wait on its parent's.
        self._locks: dict[int, threading.Lock] = {}

    def __bool__(self) -> bool:
        return bool(self._made)

    @property
    def value(self) -> Result | None:
        """The value if it has been made, and otherwise None."""
        return self._made[0] if self._made else None

    def get(self, make: Callable[[], Result]) -> Result:
        """Return the value, calling ``make`` if no earlier call has succeeded."""
        if not self._made:
            with self._locks.setdefault(os.getpid(), threading.Lock()):
                if not self._made:
                    self._made.append(make())
        return self._made[0]


def usable_cores() -> int:
    """Count the cores that affinity, any quota and the two ``*_NUM_THREADS`` all allow."""
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    cores = min(cores, cpu_quota() or cores)
    for name in ("NUMBA_NUM_THREADS", "OMP_NUM_THREADS"):
        if setting := os.environ.get(name):
            outermost = setting.partition(",")[0].strip()
            if outermost.isdecimal() and int(outermost) > 0:
                cores = min(cores, int(outermost))
    return cores


def thread_count(n_jobs: int | None) -> int:
    """Turn ``n_jobs`` into threads: None and -1 are every usable core, -2 all but one."""
    if n_jobs is None:
        return usable_cores()
    if not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise ValueError(f"n_jobs must be None or an integer other than 0, got {n_jobs!r}.")
    return min(int(n_jobs), _MAX_THREADS) if n_jobs > 0 else max(1, usable_cores() + 1 + n_jobs)


def spans(length: int, step: int) -> list[slice]:
    """Cut ``range(length)`` into slices of ``step`` items; the last may be shorter."""
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]


def checkpoint() -> None:
    """Unwind the current task if the map that runs it has failed. A long task calls this often."""
    if any(map(threading.Event.is_set, _enclosing_maps.get())):
        raise CancelledError


def parallel_map(
    function: Callable[[Task], Result], tasks: Sequence[Task], n_threads: int
) -> list[Result]:
    """Return ``[function(task) for task in tasks]``, computed on up to ``n_threads`` threads.

    The caller is one of those threads, so calls may nest. An error or Ctrl-C drops the tasks that
    have not begun, and waits for the others to end or to reach a `checkpoint`.
    """
    if n_threads == 1 or len(tasks) <= 1:
        return [function(task) for task in tasks]
    waiting, failed = iter(list(enumerate(tasks))), threading.Event()
    maps = (*_enclosing_maps.get(), failed)
    results: dict[int, Result] = {}
    errors: list[BaseException] = []

    def work() -> None:
        token = _enclosing_maps.set(maps)
        try:
            for position, task in waiting:  # The threads share this iterator.
                checkpoint()
                results[position] = function(task)
        except BaseException as error:
            errors.append(error)
            failed.set()
        finally:
            _enclosing_maps.reset(token)

    try:
        n_helpers = min(n_threads, len(tasks)) - 1
        helpers = [_pool.submit(copy_context().run, work) for _ in range(n_helpers)]
        work()
        for helper in helpers:
            while not (helper.cancel() or helper.done()):
                with suppress(TimeoutError):
                    helper.result(WAKE_SECONDS)
    finally:
        failed.set()  # In case Ctrl-C came during the wait.
    if errors:
        raise errors[0]
    return [results[position] for position in range(len(tasks))]


def map_on(n_threads: int) -> Callable[..., Iterable[Any]]:
    """Return `parallel_map` on these threads or, for one thread, the built-in ``map``.

    The built-in is lazy. It adds no frame between a search and its kernel.
    """
    return map if n_threads == 1 else partial(parallel_map, n_threads=n_threads)
