"""The command line, on files in the current folder.

asv and the race each give a job a temporary folder of its own.
"""

import contextlib
import io
import subprocess
import sys
from functools import partial
from typing import Any

import numpy as np

from asv_benchmarks.jobs import Job
from asv_benchmarks.workloads import Workload

# A child's peak starts from its parent's size, so a small process stands between us and the job.
_PEAK_OF = """
import resource, subprocess, sys
subprocess.run([sys.executable, *sys.argv[1:]], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def python(*arguments: str, **settings: Any) -> str:
    """Run a new Python process, and return what it printed."""
    command = [sys.executable, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, **settings)
    if done.returncode:
        raise RuntimeError(f"{command} failed:\n{done.stderr}")
    return done.stdout


def in_new_process(command: str) -> Job:
    """Run ``knn-numba``, from the start of its process to the end."""
    return partial(python, "-m", "knn_numba", *command.split())


def in_this_process(command: str) -> Job:
    """Run ``knn-numba`` without the cost of starting it, which would hide that of a small job."""
    from knn_numba import cli

    def run() -> str:
        out, err = io.StringIO(), io.StringIO()
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
            if cli.main(command.split()):
                raise RuntimeError(f"knn-numba {command} failed:\n{err.getvalue()}")
        return out.getvalue()

    return run


def peak_bytes(command: str) -> int:
    """Return the largest resident size of ``knn-numba``, once its kernels are cached."""
    in_new_process(command)()
    peak = int(python("-c", _PEAK_OF, "-m", "knn_numba", *command.split()))
    return peak if sys.platform == "darwin" else 1024 * peak


def write(path: str, columns: dict[str, Any]) -> None:
    import pyarrow as pa
    import pyarrow.csv
    import pyarrow.parquet

    if path.endswith(".csv"):
        pa.csv.write_csv(pa.table(columns), path)
    else:  # Without Arrow's own schema, the file is as any other program would write it.
        pa.parquet.write_table(pa.table(columns), path, store_schema=False)


def features(rows: np.ndarray) -> dict[str, np.ndarray]:
    """Name the columns of an array x0, x1 and so on, and number its rows in a column "id"."""
    return {"id": np.arange(len(rows))} | {f"x{at}": column for at, column in enumerate(rows.T)}


def write_model(rows: np.ndarray, labels: Any) -> None:
    """Write train.parquet, and model.knn from it."""
    write("train.parquet", features(rows) | {"label": labels})
    in_this_process("fit train.parquet --target label --id id -o model.knn")()


def write_tables(work: Workload, n_unused: int = 0) -> None:
    """Write model.knn, and the rows as "train" and the queries as "new", in CSV and Parquet.

    new.csv has ``n_unused`` more columns of text, which are read but not scored.
    """
    import pyarrow as pa

    write_model(work.rows, labels := np.where(work.rows[:, 0] > 0, "yes", "no"))
    write("train.csv", features(work.rows) | {"label": labels})
    write("new.parquet", new := features(work.queries))
    notes = [f'Row {row} has "quoted words", a comma and others. ' * 2 for row in new["id"]]
    write("new.csv", new | dict.fromkeys(map("note{}".format, range(n_unused)), pa.array(notes)))


def on_tables(work: Workload, command: str, n_unused: int = 0, n_jobs: int = -1) -> Job:
    """Run a command in this process, on the files of `write_tables`."""
    write_tables(work, n_unused)
    return in_this_process(f"{command} --jobs {n_jobs}")
