"""Where a job's rows go: to one file, to a folder that a cluster fills, or into memory.

Each has ``check``, which refuses what it cannot do before any input is read, and ``run``. A job
that was stopped resumes by itself. With ``resume``, it is refused if it would start afresh instead.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import pyarrow as pa

from knn_numba.batch.errors import CannotResume
from knn_numba.batch.jobs.folder import Workers, check_folder, run_on_workers
from knn_numba.batch.jobs.job import Job, OnProgress, Summary, are_files
from knn_numba.batch.jobs.parts import MAX_PARTS
from knn_numba.batch.jobs.stream import run_here, run_into
from knn_numba.batch.reading.formats import STREAM
from knn_numba.batch.writing.formats import check_destination, check_table_name
from knn_numba.estimator.atomic import FilePath


@dataclass(frozen=True)
class ToFile:
    """A file that this machine writes, or standard output if ``output`` is "-"."""

    output: FilePath
    resume: bool = False
    escape: bool = True

    def check(self, queries: Sequence[Any], others: Sequence[Any] = ()) -> None:
        """The ``queries`` will be streamed. The ``others`` are only read first, as a model is."""
        is_stream = os.fspath(self.output) == STREAM
        if not is_stream:
            check_destination(Path(self.output), [*queries, *others])
            check_table_name(Path(self.output))
        if self.resume and (is_stream or not are_files(queries)):
            raise CannotResume(
                "--resume needs files for the input and the output, not pipes or frames."
            )

    def run(self, job: Job, on_progress: OnProgress | None = None) -> Summary:
        return run_here(job, self.output, self.resume, self.escape, on_progress)


@dataclass(frozen=True)
class ToFolder:
    """A folder of Parquet files, which ``workers`` write."""

    output: FilePath
    workers: Workers
    resume: bool = False

    def check(self, queries: Sequence[Any], others: Sequence[Any] = ()) -> None:
        if not are_files(queries):
            raise ValueError("--scheduler needs files for the input: workers cannot read a pipe.")
        if len(queries) > MAX_PARTS:
            raise ValueError(f"--scheduler takes at most {MAX_PARTS:,} input files.")
        check_folder(self.output, [*queries, *(path for path in others if path != STREAM)])

    def run(self, job: Job, on_progress: OnProgress | None = None) -> Summary:
        return run_on_workers(job, Path(self.output), self.workers, self.resume, on_progress)


@dataclass(frozen=True)
class ToMemory:
    """The summary's ``table``."""

    resume: bool = False

    def check(self, queries: Sequence[Any], others: Sequence[Any] = ()) -> None:
        if self.resume:
            raise CannotResume("Only a job with an output file can be resumed.")

    def run(self, job: Job, on_progress: OnProgress | None = None) -> Summary:
        batches: list[pa.RecordBatch] = []
        summary = run_into(job, batches.append, None, on_progress)
        summary.table = pa.Table.from_batches(batches, job.schema)
        return summary


Destination: TypeAlias = ToFile | ToFolder | ToMemory
