"""When a kernel that is not cached gets compiled, and how a small job does without it.

Compiling takes seconds, which a small job does not repay. Such a job therefore first tries its
kernels with the compiler forbidden. If a kernel is missing, a *stand-in* gives the same bits in
plain Python or NumPy. Once a process has spent a good part of the compiling time on a stand-in, it
compiles after all. `StandIn` does this for single loops, and the planner for whole searches.
"""

import contextlib
import functools
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import TypeVar

import numpy as np

from knn_numba.runtime import record

Result = TypeVar("Result")

_is_forbidden = ContextVar("is_forbidden", default=False)
_is_required = ContextVar("is_required", default=os.environ.get("KNN_NUMBA_ALWAYS_COMPILE") == "1")


class _NotCompiledError(Exception):
    """Unwinds a job that met a missing kernel while the compiler was forbidden."""


def before_compiling() -> None:
    """Stop a job that is to do without the compiler, and tell a user who is to wait for it."""
    if _is_forbidden.get():
        raise _NotCompiledError
    record.count("kernels compiled")
    _announce()


@functools.cache
def _announce() -> None:
    with contextlib.suppress(AttributeError, OSError, ValueError):  # It may be None or closed.
        if os.isatty(sys.stderr.fileno()):  # A progress bar's proxy may deny being a terminal.
            print("knn_numba is compiling kernels. Later runs will reuse them.", file=sys.stderr)


@contextlib.contextmanager
def always_compiling() -> Iterator[None]:
    """Let no job in this context use a stand-in."""
    token = _is_required.set(True)
    try:
        yield
    finally:
        _is_required.reset(token)


@contextlib.contextmanager
def unless_compiling() -> Iterator[None]:
    """Run a ``with`` block, but abandon it at the first kernel that would have to be compiled."""
    token = _is_forbidden.set(True)
    try:
        yield
    except _NotCompiledError:
        pass
    finally:
        _is_forbidden.reset(token)


def may_stand_in() -> bool:
    return not _is_required.get()


class StandIn:
    """The seconds that a process may still spend on running one loop without its kernel.

    Threads may race to update the seconds, since they affect only speed.
    """

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds

    def run(
        self, seconds: float, compiled: Callable[[], Result], plain: Callable[[], Result]
    ) -> Result:
        """Return ``compiled()`` or, if that would have to compile, ``plain()``.

        ``seconds`` estimates the time of ``plain``. ``compiled`` may be stopped at any kernel.
        """
        if seconds >= self.seconds or not may_stand_in():
            return compiled()
        start = time.thread_time()
        with unless_compiling():
            return compiled()
        with np.errstate(all="ignore"):  # Kernels do not warn either.
            result = plain()
        self.seconds -= time.thread_time() - start
        return result
