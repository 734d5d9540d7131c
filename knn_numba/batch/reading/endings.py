"""The last rows of a table that a person laid out, which may be totals or footnotes."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from knn_numba.batch.reading.likeness import n_filled

ENDING_ROWS = 100  # Footnotes are told from data by this many of a table's last rows.

_TOTAL = re.compile(r"(grand |sub)?totals?\b.{0,12}|sum:?", re.IGNORECASE)
# Prose has words in lower case besides those that a name such as "Bank of America" has.
_PLAIN_WORD = re.compile(r"(?<!\S)(?!(of|and|the|for)\b)[a-z]{2}")
_NOTE = re.compile(r"[*†©`]|\(\d+ rows|(source|note)s?\b|\w+: ", re.IGNORECASE)


def footnotes(batch: pa.RecordBatch) -> list[str]:
    """Return the last rows that have a lone cell of prose, which is no value of its column."""
    if _n_cells([cells[-1].as_py() for cells in batch.columns]) != 1:
        return []
    rows = [list(row.values()) for row in batch[-ENDING_ROWS:].to_pylist()]
    full = [number for number, cells in enumerate(rows) if _n_cells(cells) > 1]
    above = rows[: full[-1] + 1] if len(full) > 1 else rows
    for number in range(len(above), len(rows)):
        place = next((i for i, cell in enumerate(rows[number]) if cell.strip()), 0)
        cell = " ".join(rows[number]).strip()
        column = [cells[place].strip() for cells in above]
        is_marked = _NOTE.match(cell) and not any(map(_NOTE.match, column))
        # Length is no sign in a table whose rows often have one cell, nor in a title or a name.
        is_prose = _n_words(cell) > 2 + max(map(_n_words, column)) and _PLAIN_WORD.search(cell)
        if is_marked or (is_prose and len(full) > 0.9 * len(above)):
            return ["".join(cells) for cells in rows[number:]]
    return []


def _n_cells(cells: list[str]) -> int:
    """Count a row's cells. A label such as "Source:" and what follows it are one."""
    return 1 if re.match(r"(?i)\s*(source|note)s?:", "".join(cells)) else n_filled(cells)


def _n_words(cell: str) -> int:
    return len(re.findall(r"[^\W\d]+", cell))


def total_label(batch: pa.RecordBatch, may_recur: bool) -> list[str]:
    """Return a label such as "Total" in the last row, if no other has it or it ``may_recur``."""
    for cells in batch.columns:
        is_total = _TOTAL.fullmatch((label := cells[-1].as_py()).strip())
        if is_total and (may_recur or pc.index(cells, label).as_py() == len(cells) - 1):
            return [label]
    return []
