"""Run a job on this machine, into one output, in memory that does not grow with the inputs.

The output so far is a draft in the job's `Work`. A resumed job writes the draft afresh from the
journal, so options that only change how rows are written, such as ``escape``, may differ.
"""

import os
import sys
from collections.abc import Callable, Generator
from itertools import accumulate
from pathlib import Path
from typing import IO, TypeAlias

import pyarrow as pa

from knn_numba.batch.jobs.job import Job, OnProgress, Summary
from knn_numba.batch.jobs.journal import Entry, Journal, conformed, open_journal
from knn_numba.batch.jobs.scorer import Queries
from knn_numba.batch.jobs.threads import read_ahead, write_behind
from knn_numba.batch.jobs.work_folder import JOURNAL, open_work
from knn_numba.batch.reading.chunk import Chunk
from knn_numba.batch.reading.formats import STREAM
from knn_numba.batch.reading.inputs import read_chunks
from knn_numba.batch.writing.formats import open_writer
from knn_numba.estimator.atomic import FilePath, atomic_write

Write: TypeAlias = Callable[[pa.RecordBatch], None]


def run_here(
    job: Job, output: FilePath, resume: bool, escape: bool, on_progress: OnProgress | None
) -> Summary:
    """Write a job's rows to the file ``output``, or to standard output if that is "-"."""

    def run(sink: IO[bytes], journal: Journal | None) -> Summary:
        with open_writer(sink, output, job.schema, escape=escape) as writer:
            summary = run_into(job, writer.write, journal, on_progress)
        sink.flush()
        summary.escaped = writer.escaped
        return summary

    if os.fspath(output) == STREAM:
        return run(sys.stdout.buffer, None)
    with open_work(job, Path(output), part_rows=None, must_resume=resume) as work:
        with (
            open_journal(work.folder / JOURNAL) as journal,
            atomic_write(work.target, work_folder=work.folder) as draft,
        ):
            summary = run(draft, journal if work.can_resume else None)
        work.supersede_others(summary.rows)
    return summary


def run_into(
    job: Job, write: Write, journal: Journal | None, on_progress: OnProgress | None
) -> Summary:
    """Hand all of a job's rows to ``write``, beginning with those that the journal has."""
    run = _Run(job, job.reducer.add if job.reducer else write)
    for entry in journal.entries() if journal else ():
        run.replay(entry)
    run.finish(journal.add if journal else None, on_progress)
    for batch in job.reducer.result(run.summary) if job.reducer else ():
        write(batch)
    return run.summary


class _Run:
    """How far the inputs have been written, and what has been counted on the way."""

    def __init__(self, job: Job, write: Write) -> None:
        self._job, self._scorer, self._write = job, job.scorer, write
        self._starts = [0.0, *accumulate(job.shares)]
        self.summary = job.new_summary()
        self._input = self._row = 0

    def replay(self, entry: Entry) -> None:
        """Write again a chunk that an earlier run scored."""
        self._write(conformed(entry.batch, self._scorer.schema))
        self._count(entry)
        self.summary.resumed = self.summary.rows

    def finish(
        self, record: Callable[[Entry], None] | None, on_progress: OnProgress | None
    ) -> None:
        """Score the rest. Searching stays on this thread, where Ctrl-C can stop it."""

        def write(entry: Entry) -> None:
            if record:
                record(entry)
            self._write(entry.batch)

        scorer, summary, reached = self._scorer, self.summary, None
        unread = self._read(self._input, self._row)
        with read_ahead(unread) as chunks, write_behind(write) as hand_over:
            for queries in chunks:
                chunk, rows_above = queries.prepared.chunk, summary.rows
                for batch, counts in scorer.score(queries, rows_above):
                    done = summary.rows - rows_above + counts.rows
                    last = chunk.part(done - 1, done)
                    hand_over(entry := Entry(batch, last.places[0].input, last.stop, counts))
                    self._count(entry)
                    if on_progress:
                        on_progress(summary.rows, self._share(chunk, done, reached))
                reached = self._share(chunk, chunk.n_rows, None)

    def _share(self, chunk: Chunk, done: int, before: float | None) -> float | None:
        """Return the share of the job that ends with ``done`` rows of a chunk.

        ``before`` is the share above the chunk. If it is not known, all rows count as equal.
        """
        if not self._job.shares or chunk.share_read is None:
            return None
        number = chunk.places[-1].input
        end = min(1.0, self._starts[number] + self._job.shares[number] * chunk.share_read)
        left = chunk.n_rows - done
        if before is None:
            return end * (1 - left / (self.summary.rows + left))
        return end - (end - before) * left / chunk.n_rows

    def _read(self, first: int, skip: int) -> Generator[Queries, None, None]:
        scorer = self._scorer
        for chunk in read_chunks(self._job.tables, scorer.names, scorer.chunk_rows, first, skip):
            yield scorer.prepare(chunk)

    def _count(self, entry: Entry) -> None:
        self._input, self._row = entry.input, entry.stop
        entry.counts.add_to(self.summary)
