"""How every timed benchmark is sampled.

asv starts a process for each round of a benchmark, and in it calls ``setup`` before each sample and
``teardown`` after. Processes differ more than the samples of one do, so there are many rounds.
"""

import contextlib
import math
import os
import time
import timeit
from abc import ABC, abstractmethod
from pathlib import Path

from numba.core import event

from asv_benchmarks.jobs import ready

_COMPILER = "numba:compiler_lock"  # Numba takes it to compile a kernel, and to load a cached one.
_MOST_WARM_UPS = 5

# A core counts as slowed while this loop takes over _NOISY times its best time. A process waits for
# _MOST_WAIT_SECONDS in all, and each wait in vain raises that best time by the factor _FORGETTING.
_LOOP = "sum(i * i for i in range(20_000))"
_NOISY, _MOST_WAIT_SECONDS, _FORGETTING = 1.35, 0.3, 1.002


class Timed:
    """The base of every class with ``time_`` methods.

    It gives each at least eight samples, which is the fewest from which asv's Mann-Whitney test can
    find a change, and fails a sample during which a kernel is compiled or loaded.
    """

    rounds, repeat, number, warmup_time = 4, (2, 5, 1.0), 1, 0
    _gate = _listener = None

    def prepare(self, *params):
        """Make what the timed methods need. It is called once in each process."""

    def refresh(self, *params):
        """Make anew whatever a sample uses up."""

    def warm_up(self, *params):
        """Call each timed method until it needs no new kernel."""
        for name in filter(lambda name: name.startswith("time_"), dir(self)):
            for _ in range(_MOST_WARM_UPS):
                self.refresh(*params)
                with event.install_recorder(_COMPILER) as recorder:
                    getattr(self, name)(*params)
                if not recorder.buffer:
                    break

    def setup(self, *params):
        if self._gate is None:
            self.prepare(*params)
            self.warm_up(*params)
            self._gate = _Gate()
        self.refresh(*params)
        self._gate.wait()
        self._listener = event.RecordingListener()
        event.register(_COMPILER, self._listener)

    def teardown(self, *params):
        if listener := self._listener:  # A benchmark that is skipped has none.
            event.unregister(_COMPILER, listener)
            if listener.buffer:
                raise RuntimeError(
                    "A kernel was compiled or loaded during a sample. If this job changes its "
                    "model as it runs, give each sample a new one."
                )


class TimedJob(Timed, ABC):
    """A benchmark of one job for each choice of its parameters."""

    @abstractmethod
    def job(self, *params):
        """Make the job."""

    def prepare(self, *params):
        self._job = self.job(*params)

    def refresh(self, *params):
        self.run = ready(self._job)

    def time_job(self, *params):
        self.run()


class _Gate:
    """Holds a sample back, briefly, while the core is slower than it is known to be at its best.

    A virtual core shares its hardware with another machine's. Whenever that one is at work, which
    changes several times a second, kernels take a fifth longer and Python's loops half as long
    again. So a short loop shows when to start. Its best time is kept in asv's environment.
    """

    def __init__(self):
        self._patience, self._best, self._record = _MOST_WAIT_SECONDS, math.inf, None
        if environment := os.environ.get("ASV_ENV_DIR"):
            self._record = Path(environment, "quiet-seconds")
            with contextlib.suppress(FileNotFoundError, ValueError):
                self._best = float(self._record.read_text())

    def wait(self):
        start = time.perf_counter()
        while (seconds := timeit.timeit(_LOOP, number=1)) > _NOISY * self._best:
            if time.perf_counter() - start > self._patience:
                self._best *= _FORGETTING  # The machine may have become slower for good.
                break
        self._patience -= time.perf_counter() - start
        self._best = min(self._best, seconds)
        if self._record:
            self._record.write_text(repr(self._best))
