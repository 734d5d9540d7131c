"""Whole ``knn-numba predict`` jobs on Parquet, each in a new process, and what they are held to."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import knn_numba
from asv_benchmarks.side_by_side.probes import Probe
from asv_benchmarks.workloads import WORKLOADS, Workload

ROWS = 10_000_000
FEWER_ROWS = 2_000_000  # The script by hand would take many minutes over all of them.
COMMAND = ["-m", "knn_numba", "predict", "model.knn", "new.parquet", "-o", "scored.parquet"]

BY_HAND = """
import pandas as pd, pyarrow as pa, pyarrow.parquet as pq
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
X = pd.read_parquet("train.parquet").drop(columns="id")
y = X.pop("label")
model = make_pipeline(StandardScaler(), KNeighborsClassifier(n_jobs=-1)).fit(X, y)
schema = pa.schema({"id": pa.int64(), "prediction": pa.int64()})
with pq.ParquetWriter("by_hand.parquet", schema) as writer:
    for batch in pq.ParquetFile("new.parquet").iter_batches(250_000):
        chunk = batch.to_pandas()
        scored = pd.DataFrame({"id": chunk["id"], "prediction": model.predict(chunk[X.columns])})
        writer.write_table(pa.Table.from_pandas(scored, schema))
"""
# A child's peak starts from its parent's size, so a small process stands between us and the job.
_PEAK_OF = """
import resource, subprocess, sys
subprocess.run([sys.executable, *sys.argv[1:]], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


class Job:
    """A folder with a model of a workload's rows, and ``n_rows`` drawn from its queries."""

    def __init__(self, work: Workload, n_rows: int) -> None:
        import pandas as pd

        from knn_numba import batch

        self._temporary = tempfile.TemporaryDirectory()
        self.folder = Path(self._temporary.name)
        rng = np.random.default_rng(0)
        self.queries = work.queries[rng.integers(len(work.queries), size=n_rows)]
        train, new = (
            pd.DataFrame(rows).add_prefix("x").reset_index(names="id")
            for rows in (work.rows, self.queries)
        )
        train["label"] = (work.rows[:, -1] > work.rows[:, 0]).astype(np.int64)
        train.to_parquet(self.folder / "train.parquet")
        new.to_parquet(self.folder / "new.parquet")
        self.model = batch.fit(self.folder / "train.parquet", "label", id="id")
        self.model.save(self.folder / "model.knn")
        self._centre, self._spread = work.rows.mean(0, np.float64), work.rows.std(0, np.float64)
        self.model.estimator.predict(work.queries)  # Fill the kernel cache.

    def seconds(self, *arguments: str) -> float:
        """Time a new Python process in the folder."""
        return seconds(*arguments, folder=self.folder)

    def seconds_in_memory(self) -> float:
        """Time the estimator's ``predict`` alone, on rows that are already scaled."""
        rows = (self.queries - self._centre) / self._spread
        start = time.perf_counter()
        self.model.estimator.predict(rows)
        return time.perf_counter() - start

    def peak_mib(self) -> float:
        return peak_bytes(*COMMAND, folder=self.folder) / 2**20

    def check_agreement(self) -> None:
        """Raise unless the command and the script agree, give or take tied neighbours."""
        import pandas as pd

        ours, theirs = (
            pd.read_parquet(self.folder / f"{n}.parquet") for n in ("scored", "by_hand")
        )
        if (agreement := (ours == theirs).all(axis=1).mean()) < 0.999:
            raise AssertionError(f"Only {agreement:.2%} of rows agree with scikit-learn's.")


def seconds(*arguments: str, folder: Path | None = None) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, *arguments], cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - start


def peak_bytes(*arguments: str, folder: Path) -> int:
    """Return the largest resident size of a new Python process."""
    command = [sys.executable, "-c", _PEAK_OF, *arguments]
    peak = int(subprocess.run(command, cwd=folder, check=True, capture_output=True).stdout)
    return peak if sys.platform == "darwin" else 1024 * peak


def ratio(what: str, measured: float, against: float) -> float:
    print(f"({what}: {measured:,.2f} against {against:,.2f})", file=sys.stderr)
    return measured / against


def memory_growth(workload: Callable[[], Workload], n_rows: int) -> float:
    """The command's peak memory at ``n_rows``, over that at a tenth of them."""
    return ratio("peak MiB", *(Job(workload(), n).peak_mib() for n in (n_rows, n_rows // 10)))


def over_in_memory(workload: Callable[[], Workload], n_rows: int) -> float:
    """The command's time, from start to exit, over that of ``predict`` in memory."""
    job = Job(workload(), n_rows)
    return ratio("seconds", job.seconds(*COMMAND), job.seconds_in_memory())


def over_by_hand(workload: Callable[[], Workload], n_rows: int) -> float:
    """The command's time over the script's. Each builds its index from the training rows."""
    job = Job(workload(), n_rows)
    share = ratio("seconds", job.seconds(*COMMAND), job.seconds("-c", BY_HAND))
    job.check_agreement()
    return share


def help_seconds() -> float:
    """The best of five runs of ``--help``."""
    return min(seconds("-m", knn_numba.__name__, "--help") for _ in range(5))


_FLIGHTS = WORKLOADS["flights"]
_BY_HAND = partial(over_by_hand, _FLIGHTS)

BATCH_PROBES = [
    Probe("batch", "batch-memory", partial(memory_growth, _FLIGHTS, ROWS), "x", 1.15),
    Probe("batch", "batch-over-in-memory", partial(over_in_memory, _FLIGHTS, ROWS), "x", 1.3),
    Probe("batch", "batch-over-by-hand-2m", partial(_BY_HAND, FEWER_ROWS), "x", 1 / 5),
    Probe("batch", "help", help_seconds, "s", 0.3),
    Probe("batch-long", "batch-over-by-hand", partial(_BY_HAND, ROWS), "x", 1 / 5),
]
