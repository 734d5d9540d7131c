"""Time cases of the race against another checkout of knn_numba, in turns, and compare the answers.

python -m asv_benchmarks.against ../release glosses graph

The name "batch" stands for the command line's job of ten million rows.
"""

import argparse
import hashlib
import multiprocessing
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import lru_cache
from itertools import groupby
from pathlib import Path
from unittest import mock

import numpy as np

from asv_benchmarks.side_by_side.cases import CASES

_BY_NAME = {case.name: case for case in CASES if case.device == "cpu"}


def import_from(checkout: str) -> None:
    sys.path.insert(0, checkout)
    import knn_numba

    assert Path(knn_numba.__file__).parents[1] == Path(checkout), f"{checkout} has no knn_numba."


@lru_cache(maxsize=1)
def _loaded(name: str):
    from asv_benchmarks.side_by_side.race import job_of

    work = _BY_NAME[name].load()
    return work, job_of("knn_numba", _BY_NAME[name], work)


def _run(name: str) -> tuple[float, str]:
    """Return the seconds of one run, and a digest of its answers."""
    from asv_benchmarks.side_by_side.race import settle

    work, job = _loaded(name)
    settle(work)
    start = time.perf_counter()
    answers = job()
    seconds = time.perf_counter() - start
    flat = np.concatenate(answers) if answers.dtype == object else answers
    return seconds, hashlib.sha256(flat.tobytes()).hexdigest()


def main() -> int:
    parser = argparse.ArgumentParser("python -m asv_benchmarks.against", description=__doc__)
    parser.add_argument("checkout", type=Path, help="the folder of the other commit")
    parser.add_argument("names", nargs="+", help="cases or groups of the side-by-side script")
    parser.add_argument("--repeats", type=int, default=4, help="runs of each; the best counts")
    arguments = parser.parse_args()
    cases = [case for case in _BY_NAME.values() if {case.name, case.group} & set(arguments.names)]
    if not (cases or "batch" in arguments.names):
        parser.error("no such case or group")
    checkouts = [str(path.resolve()) for path in (arguments.checkout, Path(__file__).parents[1])]
    spawn, all_alike = multiprocessing.get_context("spawn"), True
    print("| Case | Other checkout | This one | Ratio | Same answers |\n|---|---|---|---|---|")
    for environment, alike in groupby(cases, key=lambda case: case.environment):
        with mock.patch.dict(os.environ, environment):
            sides = [ProcessPoolExecutor(1, spawn, import_from, [each]) for each in checkouts]
            for case in alike:
                runs = [
                    [side.submit(_run, case.name).result() for side in sides]
                    for _ in range(arguments.repeats)
                ]
                (theirs, their_answers), (ours, our_answers) = map(min, zip(*runs, strict=True))
                all_alike &= (same := their_answers == our_answers)
                print(
                    f"| {case.name} | {theirs:.3g} | {ours:.3g} | {theirs / ours:.2f} | {same} |",
                    flush=True,
                )
            for side in sides:
                side.shutdown()
    if "batch" in arguments.names:
        from asv_benchmarks.side_by_side.batch_jobs import over_checkout

        theirs, ours, same = over_checkout(arguments.checkout, arguments.repeats)
        print(f"| batch | {theirs:.3g} | {ours:.3g} | {theirs / ours:.2f} | {same} |")
        all_alike &= same
    return not all_alike


if __name__ == "__main__":
    sys.exit(main())
