"""What the race measures, and how it times: warm, the best of several runs taken in turns."""

import gc
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from asv_benchmarks.jobs import Job, ready
from asv_benchmarks.workloads import Workload

US = "knn_numba"
_SETTLE_SECONDS = 0.2  # OpenMP and BLAS threads spin after a job, and would slow the next one.
_PEER_WARM_UP_ROWS = 1_000

# A judge takes the input and each contender's answer, and gives the share of each that is wrong.
Judge = Callable[[Any, Mapping[str, np.ndarray]], dict[str, float]]


@dataclass(frozen=True)
class Case:
    """One race. ``target`` is the least ratio wanted: the fastest peer's time over ours."""

    group: str
    name: str
    load: Callable[[], Any]
    contenders: Mapping[str, Callable[[Any], Job]]  # Each makes a job of the input. One is `US`.
    target: float | None = None
    judge: Judge | None = None
    answer: Callable[[Any], np.ndarray] | None = np.asarray  # It reads a job's result, untimed.
    shrink: Callable[[Any, int], Any] | None = None  # It cuts the input to so many rows.
    most_seconds: float | None = None  # A second target, for our own time.
    is_long: bool = False  # If so, each contender is timed once.
    shares_process: bool = False  # If so, it shares one with the others of its group.
    device: str = "cpu"
    environment: Mapping[str, str] = field(default_factory=dict)


class Reading(NamedTuple):
    """A probe's figure, with others that explain it."""

    value: float
    beside: Mapping[str, float] = {}


@dataclass(frozen=True)
class Probe:
    """One figure that is not a race, wanted between ``low`` and ``high``."""

    group: str
    name: str
    measure: Callable[[], float | Reading]
    unit: str = ""
    high: float | None = None
    low: float | None = None
    checks_answers: bool = False  # If so, a miss is a wrong answer, and not only a missed target.
    environment: Mapping[str, str] = field(default_factory=dict)


@dataclass
class Entry:
    """How one contender did."""

    runs: list[float] = field(default_factory=list)
    share_wrong: float | None = None
    failure: str | None = None


def library(contender: str) -> str:
    """Name the library that a contender belongs to."""
    return contender.partition("-")[0]


def agreement(tolerance: float = 0, slack: float = 0) -> Judge:
    """Make a judge that holds our answer to every peer's, in all but a ``slack`` share of it."""

    def judge(_: Any, answers: Mapping[str, np.ndarray]) -> dict[str, float]:
        shares = [
            float(1 - np.isclose(answers[US], answer, rtol=0, atol=tolerance).mean())
            for name, answer in answers.items()
            if name != US
        ]
        return {US: max(shares) * (max(shares) > slack)} if shares else {}

    return judge


def timed(job: Job, spare_bytes: int = 0) -> tuple[float, Any]:
    """Return the seconds and the result of one run, which starts alike whatever came before it.

    A virtual machine may hand memory that lies free back to its host, and the next run to touch it
    then waits for the host, unless the run before has just freed some. So ``spare_bytes`` are freed
    before all.
    """
    run = ready(job)
    gc.collect()
    time.sleep(_SETTLE_SECONDS)
    np.ones(spare_bytes, np.uint8)
    start = time.perf_counter()
    result = run()
    return time.perf_counter() - start, result


def best_seconds(jobs: Sequence[Job], repeats: int) -> list[float]:
    """Time the jobs in turns, and return the best run of each."""
    return np.min([[timed(job)[0] for job in jobs] for _ in range(repeats)], axis=0).tolist()


def _spare_bytes(work: Any) -> int:
    if not (isinstance(work, Workload) and isinstance(work.rows, np.ndarray)):
        return 0
    return 2 * (work.rows.nbytes + work.queries.nbytes + 16 * work.k * len(work.queries))


def _warm_job(case: Case, contender: str, work: Any) -> Job:
    make = case.contenders[contender]
    if library(contender) == US:  # Which kernels get compiled depends on the data.
        ready(make(work))()
    elif case.shrink:
        ready(make(case.shrink(work, _PEER_WARM_UP_ROWS)))()
    return make(work)


def race(
    case: Case, libraries: Collection[str], repeats: int, n_rows: int | None = None
) -> dict[str, Entry]:
    """Run ``case``, leaving out after the first round any peer over twice the best peer's time."""
    from knn_numba.search.cuda.devices import GpuUnavailableError, find_gpus

    try:
        find_gpus(case.device)
    except GpuUnavailableError as error:
        return {US: Entry(failure=f"skipped: {error}")}
    work = case.shrink(case.load(), n_rows) if n_rows and case.shrink else case.load()
    entries = {name: Entry() for name in case.contenders if library(name) in {US, *libraries}}
    jobs, answers = {US: _warm_job(case, US, work)}, {}
    for name in filter(US.__ne__, entries):
        try:
            jobs[name] = _warm_job(case, name, work)
        except ModuleNotFoundError as error:
            entries[name].failure = f"no module {error.name}"
        except ValueError as error:
            entries[name].failure = f"refused: {error}"

    for _ in range(1 if case.is_long else repeats):
        for name, job in jobs.items():
            seconds, result = timed(job, _spare_bytes(work))
            entries[name].runs.append(seconds)
            if case.judge:
                answers[name] = case.answer(result)
        first = {name: entries[name].runs[0] for name in jobs if name != US}
        for name, seconds in first.items():
            if seconds > 2 * min(first.values()):
                del jobs[name]

    for name, share in case.judge(work, answers).items() if case.judge else ():
        entries[name].share_wrong = share
    return entries
