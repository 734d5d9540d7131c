"""Score files into Parquet parts. This is what a cluster's workers run; it knows of no cluster.

Each input is cut every `part_rows` rows, and each stretch becomes one file, named by the input's
number and its own, so that names sort as the rows do. A part appears whole or not at all, with
its counts in its metadata, and is the same whoever writes it.
"""

import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet

from knn_numba.batch.encoding.preparation import Counts
from knn_numba.batch.jobs.scorer import Scorer
from knn_numba.batch.reading.chunk import Chunk
from knn_numba.batch.reading.table import Table
from knn_numba.batch.writing.formats import Writer
from knn_numba.estimator.atomic import atomic_write

PART_NAME = re.compile(r"part-([0-9]{6})-[0-9]{6}\.parquet")
MAX_PARTS = 10**6  # Of one input, and the most inputs: names have six digits for each.

# A part takes one core a few seconds at most, which is all that a lost worker costs.
_PART_PRODUCTS = 1 << 40
_PART_ROWS = (1 << 12, 1 << 18)
_COUNTS_KEY = b"knn_numba.counts"


@dataclass
class Contents:
    """What went into a part. ``share`` is how much of its input it covers."""

    counts: Counts = field(default_factory=Counts)
    share: float = 0.0


class Assignment(NamedTuple):
    """One task: to write some ``parts`` of the input numbered ``input``, if it is that long.

    ``rows_above`` are those of the inputs before it, if the scorer needs to know. ``mode`` is the
    most that a part's permissions may allow.
    """

    table: Table
    input: int
    parts: range
    part_rows: int
    folder: Path
    mode: int
    rows_above: int = 0

    def path(self, part: int) -> Path:
        return self.folder / part_name(self.input, part)


def part_name(input: int, part: int) -> str:
    return f"part-{input:06}-{part:06}.parquet"


def part_rows(scorer: Scorer) -> int:
    """Choose the rows in a part, from the model alone."""
    least, most = _PART_ROWS
    return min(max(least, _PART_PRODUCTS // scorer.query_cost), most)


def score_parts(scorer: Scorer, assignment: Assignment) -> list[str]:
    """Write the assigned parts that are not there yet, and return the names of them all."""
    if not os.access(assignment.folder, os.W_OK):
        raise ValueError(
            f"A worker cannot see {assignment.folder}, or may not write there. The inputs and the "
            "output must have the same paths on every worker as here, as on a shared file system."
        )
    table, parts, size = assignment.table, assignment.parts, assignment.part_rows
    names: list[str] = []
    while parts and assignment.path(parts[0]).exists():
        names.append(assignment.path(parts[0]).name)
        parts = parts[1:]
    if not parts:
        return names
    pieces = _pieces(
        table.chunks(scorer.names, scorer.chunk_rows, parts[0] * size), table, parts, size
    )
    for part, own in groupby(pieces, lambda piece: piece[0].start // size):
        if not assignment.path(part).exists():
            _score_part(scorer, own, assignment, part)
        names.append(assignment.path(part).name)
    return names


def _pieces(
    chunks: Iterable[Chunk], table: Table, parts: range, size: int
) -> Iterator[tuple[Chunk, float]]:
    """Cut chunks where parts end. Yield the pieces in ``parts``, and their shares of the file."""
    read_before: float | None = None if parts[0] else 0.0
    for chunk in chunks:
        start, end, read = chunk.start, chunk.stop, chunk.share_read or 0.0
        if table.n_rows:
            row_share = 1 / table.n_rows
        else:  # Only the bytes of a text file are known.
            row_share = read / end if read_before is None else (read - read_before) / chunk.n_rows
        read_before = read
        while start < end:
            part = start // size
            if part >= MAX_PARTS:
                raise too_many_parts(table, size)
            stop = min(end, (part + 1) * size)
            if part in parts:
                yield (
                    chunk.part(start - chunk.start, stop - chunk.start),
                    row_share * (stop - start),
                )
            if stop == parts.stop * size and parts.stop < MAX_PARTS:
                return
            start = stop


def too_many_parts(table: Table, size: int) -> ValueError:
    return ValueError(
        f"{table.source} has more than {MAX_PARTS * size:,} rows, which is the limit for one "
        "file with this model. Split it."
    )


def _score_part(
    scorer: Scorer, pieces: Iterable[tuple[Chunk, float]], assignment: Assignment, part: int
) -> None:
    contents, rows_above = Contents(), assignment.rows_above

    def score() -> Iterator[pa.RecordBatch]:
        for chunk, share in pieces:
            contents.share += share
            for batch, counts in scorer.score(scorer.prepare(chunk), rows_above + chunk.start):
                counts.add_to(contents.counts)
                yield batch

    write_part(assignment.path(part), assignment.mode, scorer.schema, score(), contents)


def write_part(
    path: Path, mode: int, schema: pa.Schema, batches: Iterable[pa.RecordBatch], contents: Contents
) -> None:
    """Write a part, whole or not at all. ``contents`` is read after the last batch."""
    with (
        atomic_write(path, mode=mode, work_folder=path.parent) as file,
        closing(Writer(file, schema, path.parent)) as writer,
    ):
        for batch in batches:
            writer.write(batch)
        writer.add_metadata(_COUNTS_KEY, json.dumps([vars(contents.counts), contents.share]))


def parts_in(folder: Path) -> list[Path]:
    return [path for path in folder.iterdir() if PART_NAME.fullmatch(path.name)]


def read_contents(path: Path) -> Contents:
    counts, share = json.loads(pa.parquet.read_metadata(path).metadata[_COUNTS_KEY])
    return Contents(Counts.from_json(counts), share)


def sound_contents(path: Path) -> Contents | None:
    """Return `read_contents` for a part that an earlier run left, or None if it is damaged."""
    try:
        return read_contents(path)
    except (LookupError, OSError, TypeError, ValueError):
        return None
