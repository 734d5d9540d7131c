"""Our side of any cases of the race, at their full size. ``check --cases`` chooses them."""

import os
import zlib

import numpy as np

from asv_benchmarks import CASES_VARIABLE
from asv_benchmarks.benchmarks.harness import TimedJob


class Race(TimedJob):
    params = tuple(os.environ.get(CASES_VARIABLE, "gauss-128 gauss-3").split())
    param_names = ("case",)

    def job(self, name):
        from asv_benchmarks.side_by_side.catalogue import case_named
        from asv_benchmarks.side_by_side.race import US

        self.case = case_named(name)
        return self.case.contenders[US](self.case.load())

    def track_checksum(self, _):
        """A checksum of the answer, which the check requires to be the same on both commits."""
        if self.case.answer is None:
            return float("nan")
        answer = self.case.answer(self.run())
        return zlib.crc32((np.concatenate(answer) if answer.dtype == object else answer).tobytes())

    track_checksum.unit = "checksum"
