"""What is timed. asv and the race both take their jobs from here.

A *job* is a call without arguments that returns its answer. The function that makes a job does all
that is not to be timed, such as fitting the model that the job searches.
"""

import math
import tracemalloc
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple


class Fresh(NamedTuple):
    """A job that changes the state that it works on, so that each run needs a new one."""

    make_state: Callable[[], Any]
    run: Callable[[Any], Any]


Job = Callable[[], Any] | Fresh


def ready(job: Job) -> Callable[[], Any]:
    """Return the call to time for one run of a job."""
    return partial(job.run, job.make_state()) if isinstance(job, Fresh) else job


def counted(call: Callable[[], Any], name: str) -> float:
    """Return one of the counts that knn_numba records during a call, such as "launches".

    On a commit that keeps no record the count is NaN, which asv takes for a skipped benchmark.
    """
    try:
        from knn_numba.runtime import record
    except ImportError:
        return math.nan
    with record.recording() as seen:
        call()
    return seen.total(name)


class Allocated(NamedTuple):
    """The bytes that a call allocated: those that its result holds, and the most at any time."""

    held: int
    peak: int


def allocated(call: Callable[[], Any]) -> Allocated:
    """Count a call's memory. tracemalloc sees all of a search's, even what kernels take."""
    tracemalloc.start()
    try:
        _result = call()
        return Allocated(*tracemalloc.get_traced_memory())
    finally:
        tracemalloc.stop()
