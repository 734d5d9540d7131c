"""A job whose output is a folder of Parquet ``parts``, which other processes write.

The parts gather in the job's `Work`, and their own folder is renamed to the output at the
end. It has a new name during each run. A worker cannot be stopped in mid-task, and this way one
that outlives its run has nowhere left to write.
"""

import operator
import os
import stat
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import reduce
from pathlib import Path
from typing import Protocol

import pyarrow as pa
import pyarrow.parquet

from knn_numba.batch.jobs.job import Job, OnProgress, Reducer, Summary
from knn_numba.batch.jobs.journal import conformed
from knn_numba.batch.jobs.parts import (
    MAX_PARTS,
    PART_NAME,
    Assignment,
    Contents,
    part_name,
    part_rows,
    parts_in,
    read_contents,
    sound_contents,
    too_many_parts,
    write_part,
)
from knn_numba.batch.jobs.scorer import Scorer
from knn_numba.batch.jobs.work_folder import PARTS, Work, open_work
from knn_numba.batch.reading.formats import STREAM, has_suffix
from knn_numba.batch.reading.table import Table
from knn_numba.batch.writing.formats import TEXT_SUFFIXES
from knn_numba.estimator.atomic import FilePath, copy_permissions, move

_LEAST_TASK_BYTES = 1 << 20


class Workers(Protocol):
    """Whatever runs `score_parts` elsewhere."""

    n_threads: int

    def run(
        self, scorer: Scorer, assignments: list[Assignment], while_waiting: Callable[[], None]
    ) -> list[str]:
        """Carry out every assignment, and return the names of all their parts."""


def run_on_workers(
    job: Job, output: Path, workers: Workers, resume: bool, on_progress: OnProgress | None
) -> Summary:
    """Have ``workers`` write a job's rows into the folder ``output``."""
    scorer, size = job.scorer, part_rows(job.scorer)
    with open_work(job, output, part_rows=size, must_resume=resume) as work:
        mode = _part_mode(work.target)
        with _parts(work) as folder:
            tally = _Tally(folder, job, on_progress)
            _take_over(folder, mode, scorer)
            tally.look()
            tally.summary.resumed = tally.summary.rows
            assignments = [
                Assignment(table, number, parts, size, folder, mode, rows_above)
                for number, (table, rows_above) in enumerate(_with_rows_above(job))
                for parts in _divide(table, size, workers.n_threads * job.shares[number])
            ]
            # A network's file system may be slow to list a new file, but it can open one at once.
            names = workers.run(scorer, assignments, tally.look)
            tally.add(names)
            if not names:
                write_part(folder / part_name(0, 0), mode, scorer.schema, [], Contents())
        folder = work.folder / PARTS
        if reducer := job.reducer:
            _feed(reducer, folder, names)
            folder = work.make_folder(f"result-{uuid.uuid4().hex}")
            rows = reducer.result(tally.summary)
            write_part(folder / part_name(0, 0), mode, reducer.schema, rows, Contents())
        _publish(folder, work)
        work.supersede_others(tally.summary.rows)
    return tally.summary


def _part_mode(output: Path) -> int:
    """Return the permissions that an existing output folder and all its parts have in common."""
    existing = [output, *parts_in(output)] if output.is_dir() else []
    return reduce(operator.and_, (path.stat().st_mode for path in existing), 0o666) | stat.S_IRUSR


def _with_rows_above(job: Job) -> Iterator[tuple[Table, int]]:
    """Yield each table and the rows before it. Text is counted only if the output numbers rows."""
    rows_above = 0
    for table in job.tables:
        yield table, rows_above
        if job.scorer.numbers_rows and table is not job.tables[-1]:
            chunks = table.chunks([], job.scorer.chunk_rows)
            rows_above += sum(c.n_rows for c in chunks) if table.n_rows is None else table.n_rows


def _feed(reducer: Reducer, folder: Path, names: list[str]) -> None:
    for name in names:
        with pa.parquet.ParquetFile(folder / name) as part:
            for batch in part.iter_batches():
                reducer.add(batch)


def check_folder(output: FilePath, inputs: Sequence[FilePath]) -> None:
    """Refuse an output that is not a new folder, an empty one or an earlier job's."""
    path = Path(output)
    if os.fspath(output) == STREAM or has_suffix(path, TEXT_SUFFIXES):
        raise ValueError(
            f"With --scheduler the output is a folder of Parquet files, so it cannot be {path}."
        )
    if not path.parent.is_dir():
        raise ValueError(f"Cannot write {path}: there is no folder {path.parent}.")
    if not path.exists():
        return
    if not path.is_dir():
        raise ValueError(f"With --scheduler the output is a folder, but {path} is a file.")
    if path.samefile("."):
        raise ValueError("The output cannot be the current folder, since it is replaced whole.")
    if any(Path(source).resolve().is_relative_to(path.resolve()) for source in inputs):
        raise ValueError(f"The output {path} holds an input. Give it another name.")
    for entry in path.iterdir():
        if not (PART_NAME.fullmatch(entry.name) and entry.is_file()):
            raise ValueError(
                f"The output {path} would be replaced, but it holds {entry.name}, which no job "
                "wrote. Give it another name."
            )


def _divide(table: Table, size: int, n_threads: float) -> list[range]:
    """Share a table's parts among tasks, of which about ``n_threads`` can run at once.

    A part is a task, if the format can find a row. Text must be read from the top, so there each
    of a few tasks reads it all, and takes its turn at the parts.
    """
    if table.n_rows is None:
        most = (table.size or 0) // _LEAST_TASK_BYTES
        n_tasks = max(1, min(round(n_threads), most))
        return [range(first, MAX_PARTS, n_tasks) for first in range(n_tasks)]
    if table.n_rows > MAX_PARTS * size:
        raise too_many_parts(table, size)
    return [range(part, part + 1) for part in range(-(-table.n_rows // size))]


class _Tally:
    """Adds up the finished parts, each once, and reports the progress that they make."""

    def __init__(self, folder: Path, job: Job, on_progress: OnProgress | None) -> None:
        self._folder, self._shares, self._on_progress = folder, job.shares, on_progress
        self.summary = job.new_summary()
        self._seen: set[str] = set()
        self._share = 0.0

    def look(self) -> None:
        self.add([entry.name for entry in self._folder.iterdir()])

    def add(self, names: list[str]) -> None:
        rows_before = self.summary.rows
        for name in set(names) - self._seen:
            if match := PART_NAME.fullmatch(name):
                contents = read_contents(self._folder / name)
                self._seen.add(name)
                self._share += contents.share * self._shares[int(match[1])]
                contents.counts.add_to(self.summary)
        if self._on_progress and self.summary.rows > rows_before:
            self._on_progress(self.summary.rows, min(self._share, 1.0))


def _take_over(folder: Path, mode: int, scorer: Scorer) -> None:
    """Delete an earlier run's parts if they are damaged, and rewrite any with other columns."""
    for path in parts_in(folder):
        if not (contents := sound_contents(path)):
            path.unlink()
        elif pa.parquet.read_schema(path).names != scorer.schema.names:
            batches = pa.parquet.read_table(path, partitioning=None).to_batches()
            rows = [conformed(batch, scorer.schema) for batch in batches]
            write_part(path, mode, scorer.schema, rows, contents)


@contextmanager
def _parts(work: Work) -> Iterator[Path]:
    """Yield a folder for parts under a new name. It has its usual one again afterwards."""
    name = f"{PARTS}-{uuid.uuid4().hex}"
    for earlier in sorted(work.folder.glob(f"{PARTS}*"))[:1]:
        move(earlier, work.folder / name)
    folder = work.make_folder(name)
    try:
        yield folder
        move(folder, work.folder / PARTS)
    except BaseException:
        with suppress(PermissionError):  # On Windows, a worker's open file holds the folder.
            folder.rename(work.folder / PARTS)
        raise


def _publish(folder: Path, work: Work) -> None:
    """Make a folder of finished parts the output."""
    target = work.target
    for draft in set(folder.iterdir()).difference(parts_in(folder)):  # A lost worker left it.
        draft.unlink()
    check_folder(target, [])  # It may have gained a file since the job began.
    if target.exists():
        copy_permissions(target, folder)
        move(target, work.folder / f"old-{uuid.uuid4().hex}")  # It is deleted with the work.
    move(folder, target)
