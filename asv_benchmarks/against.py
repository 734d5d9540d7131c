"""Time cases of the race against another checkout of knn_numba, in turns, and compare the answers.

python -m asv_benchmarks.against ../release glosses graph

The name "batch" stands for whole commands: ``predict`` for ten million flights, and ``search`` for
the nearest cities to a million points.
"""

import argparse
import hashlib
import multiprocessing
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import lru_cache, partial
from itertools import groupby
from pathlib import Path
from unittest import mock

import numpy as np

from asv_benchmarks import datasets
from asv_benchmarks.side_by_side.cases import CASES
from asv_benchmarks.workloads import WORKLOADS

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


def _race_command(
    checkouts: list[str], folder: Path, command: list[str], output: str, repeats: int
) -> tuple[float, float, bool]:
    """Return each checkout's best time, and whether they wrote the same rows.

    In the ``command``, {} stands for the number of the checkout that runs it.
    """
    import pyarrow.parquet as pq

    from asv_benchmarks.side_by_side.batch_jobs import seconds

    times, tables = [[], []], [None, None]
    for side in [0, 1] * (repeats + 1):  # The first runs may compile.
        with mock.patch.dict(os.environ, PYTHONPATH=checkouts[side]):
            times[side].append(seconds(*(word.format(side) for word in command), folder=folder))
        tables[side] = pq.read_table(folder / output)
    return *map(min, times), tables[0].equals(tables[1])


def _race_commands(checkouts: list[str], repeats: int) -> bool:
    """Print a row for each command, and return whether the answers that must agree do.

    Each checkout's own model has its own defaults, so only the other's must give the same answers.
    """
    from asv_benchmarks.side_by_side import batch_jobs, search_jobs

    job = batch_jobs.Job(WORKLOADS["flights"](), batch_jobs.ROWS)
    for side, checkout in enumerate(checkouts):
        fit = f"-m knn_numba fit train.parquet --target label --id id -o {side}.knn"
        with mock.patch.dict(os.environ, PYTHONPATH=checkout):
            batch_jobs.seconds(*fit.split(), folder=job.folder)
    race, results = partial(_race_command, checkouts, repeats=repeats), {}
    for name, model in (("predict, own models", "{}.knn"), ("predict, the other's model", "0.knn")):
        command = [word.replace("model.knn", model) for word in batch_jobs.COMMAND]
        results[name] = race(job.folder, command, "scored.parquet")
    with search_jobs.folder_of(datasets.city_table(), 10**6) as folder:
        results["search, nearest cities"] = race(folder, search_jobs.NEAREST, "ours.parquet")
    for name, (theirs, ours, same) in results.items():
        print(f"| {name} | {theirs:.3g} | {ours:.3g} | {theirs / ours:.2f} | {same} |")
    return all(same for _, _, same in list(results.values())[1:])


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
        all_alike &= _race_commands(checkouts, arguments.repeats)
    return not all_alike


if __name__ == "__main__":
    sys.exit(main())
