"""Running a job to its output: in memory, on standard output, in a file or in a folder."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import pyarrow as pa

from knn_numba.batch.errors import CannotResume
from knn_numba.batch.jobs.engine import Task, Write, run_tasks
from knn_numba.batch.jobs.job import Job, Summary
from knn_numba.batch.jobs.parts import PARTS, PartId, PartStore, Receipt
from knn_numba.batch.jobs.sections import OnProgress, Progress
from knn_numba.batch.jobs.work_folder import open_work
from knn_numba.batch.reading.formats import STREAM
from knn_numba.batch.writing.formats import open_writer
from knn_numba.batch.writing.outputs import check_output, part_mode, publish_folder
from knn_numba.estimator.atomic import FilePath, atomic_write

if TYPE_CHECKING:
    from knn_numba.batch.jobs.cluster import Cluster


@dataclass(frozen=True)
class Runner:
    """Where a job's rows go, and who scores them. `open_runner` makes one."""

    output: FilePath | None
    is_folder: bool
    resume: bool
    escape: bool
    cluster: "Cluster | None" = None

    def run(self, job: Job, on_progress: OnProgress | None) -> Summary:
        summary, progress = job.new_summary(), Progress(job.sections, on_progress)
        if self.output is None:
            batches: list[pa.RecordBatch] = []
            _gather(job, None, summary, progress, batches.append)
            summary.table = pa.Table.from_batches(batches, job.schema)
        elif self.output == STREAM:
            self._write(sys.stdout.buffer, STREAM, job, None, summary, progress)
        else:
            self._run_in_parts(Path(self.output), job, summary, progress)
        summary.notes = job.notes()  # Reading the rows may have added some.
        return summary

    def _run_in_parts(self, output: Path, job: Job, summary: Summary, progress: Progress) -> None:
        are_output = self.is_folder and not job.reducer
        # A part of the output should make a file of a good size. Others are saved more often.
        size = job.scorer.task_rows if are_output else job.scorer.chunk_rows
        with open_work(job, output, f"{size} rows, {are_output=}", self.resume) as work:
            mode = part_mode(work.target)
            store = PartStore(work.folder, job.scorer.schema, size, are_output, mode)
            finished = store.take_over()
            for part, receipt in finished.items():
                store.conform(part, receipt)
                progress.add(*part, receipt.counts.rows, receipt.estimate)
            summary.resumed = progress.rows
            if self.cluster:
                self.cluster.score(job, store, set(finished), progress)
            if are_output:
                _gather(job, store, summary, progress, None)
                if not summary.rows:  # One empty part at least shows the columns.
                    with store.writing(PartId(0, 0), Receipt()):
                        pass
                publish_folder(store.folder / PARTS, work.target, work.folder)
            else:
                path = work.result_part() if self.is_folder else work.target
                kept = store if job.can_resume else None
                name, mode = (path, mode) if self.is_folder else (output, 0o666)
                with atomic_write(path, mode=mode, work_folder=work.folder) as draft:
                    self._write(draft, name, job, kept, summary, progress)
                if self.is_folder:
                    publish_folder(path.parent, work.target, work.folder)
            work.supersede_others(summary.rows)

    def _write(
        self,
        file: IO[bytes],
        name: FilePath,
        job: Job,
        store: PartStore | None,
        summary: Summary,
        progress: Progress,
    ) -> None:
        with open_writer(file, name, job.schema, escape=self.escape) as writer:
            _gather(job, store, summary, progress, writer.write)
        file.flush()
        summary.escaped = writer.escaped


def _gather(
    job: Job, store: PartStore | None, summary: Summary, progress: Progress, write: Write | None
) -> None:
    """Score the parts that the store lacks, and hand the whole output to ``write``."""
    tasks, reducer = list(map(Task, job.sections)), job.reducer
    run_tasks(job.scorer, tasks, store, summary, progress, reducer.add if reducer else write)
    if reducer and write:
        for batch in reducer.result(summary):
            write(batch)


@contextmanager
def open_runner(
    output: FilePath | None,
    queries: Sequence[Any],
    others: Sequence[Any],
    resume: bool,
    escape: bool,
    scheduler: str | None,
    n_jobs: int | None,
) -> Iterator[Runner]:
    """Refuse what cannot be done, and reach the cluster if there is one, before any input is read.

    The ``queries`` will be streamed. The ``others`` are only read first, as a model is.
    """
    is_stored = output not in (None, STREAM)
    is_folder = output is not None and is_stored and check_output(output, [*queries, *others])
    are_files = all(isinstance(s, str) and s != STREAM and Path(s).is_file() for s in queries)
    for flag, is_given in (("--resume", resume), ("--scheduler", scheduler is not None)):
        if is_given and not (is_stored and are_files):
            raise CannotResume(
                f"{flag} needs files for the input and the output, not pipes or frames."
            )
    runner = Runner(output, is_folder, resume, escape)
    if scheduler is None:
        yield runner
        return
    from knn_numba.batch.jobs.cluster import connect

    if n_jobs is not None:
        raise ValueError("--jobs is for this machine. Give 'dask worker' its --nthreads instead.")
    with connect(scheduler) as cluster:
        yield replace(runner, cluster=cluster)
