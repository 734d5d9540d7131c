"""A job's inputs as sections, each of which is cut into parts; and how much of them is done."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from knn_numba.batch.reading.chunk import Chunk, spans_by_size
from knn_numba.batch.reading.inputs import read_chunks
from knn_numba.batch.reading.table import Table

# Takes the rows done, and their share of the whole if that is known.
OnProgress: TypeAlias = Callable[[int, float | None], None]

_SECTION_BYTES = 4 << 20  # Files share a section up to this size, so that no part is tiny.


class Section(NamedTuple):
    """One large input, or several small ones, of which the first has the number ``first``.

    ``share`` is the section's part of the whole job, which is unknown if an input is a pipe.
    """

    first: int
    tables: Sequence[Table]
    share: float | None

    @property
    def n_rows(self) -> int | None:
        """The number of rows, if the formats state it."""
        counts = [table.n_rows for table in self.tables]
        return None if None in counts else sum(filter(None, counts))

    def chunks(
        self, names: Sequence[str], max_rows: int, skip: int = 0
    ) -> Iterator[tuple[int, Chunk, float | None]]:
        """Yield each chunk, between the rows above it and an estimate of the section's rows.

        A section of one table starts below its first ``skip`` rows, and any other at its top.
        """
        above, n_rows = skip if len(self.tables) == 1 else 0, self.n_rows
        for chunk in read_chunks(self.tables, names, max_rows, above):
            read = (chunk.places[-1].input + (chunk.share_read or 0)) / len(self.tables)
            yield above, chunk, n_rows or ((above + chunk.n_rows) / read if read else None)
            above += chunk.n_rows


def sections_of(tables: Sequence[Table]) -> list[Section]:
    """Divide the inputs. Their shares go by bytes, or among frames by rows."""
    sizes = [table.size for table in tables]
    if None in sizes:
        sizes = [table.n_rows for table in tables]
    whole = None if None in sizes else sum(filter(None, sizes)) or 1
    return [
        Section(span.start, tables[span], whole and sum(filter(None, sizes[span])) / whole)
        for span in spans_by_size(np.array([table.size or 0 for table in tables]), _SECTION_BYTES)
    ]


class Progress:
    """Adds up rows that are done in any order, and reports them with their share of the job."""

    def __init__(self, sections: Sequence[Section], on_progress: OnProgress | None) -> None:
        self.rows, self._on_progress = 0, on_progress
        self._shares = {section.first: section.share for section in sections}
        self._share = None if None in self._shares.values() else 0.0
        self._rows = Counter[int]()
        self._done: dict[int, float] = {}  # The share of each section, which never falls.
        self._estimates: dict[int, tuple[int, float]] = {}

    def add(self, section: int, part: int, rows: int, estimate: float | None) -> None:
        """Count rows of a part. The furthest part has the best ``estimate`` of a section's rows."""
        self.rows += rows
        self._rows[section] += rows
        if self._share is None or not estimate:
            return
        if part >= self._estimates.get(section, (0, 0))[0]:
            self._estimates[section] = part, estimate
        before = self._done.get(section, 0.0)
        now = max(before, min(1.0, self._rows[section] / self._estimates[section][1]))
        self._done[section] = now
        self._share += (now - before) * (self._shares[section] or 0)

    def report(self) -> None:
        if self._on_progress:
            self._on_progress(self.rows, self._share and min(1.0, self._share))
