"""The last rows of a table that a person laid out, which may be totals or footnotes."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from knn_numba.batch.reading.likeness import n_filled

ENDING_ROWS = 100  # Footnotes are told from data by this many of a table's last rows.

_TOTAL = re.compile(r"(grand |sub)?totals?\b.{0,12}|sum:?", re.IGNORECASE)
_NOTE = re.compile(r"[*†©]|\(\d+ rows|(source|note)s?\b|\w+: ", re.IGNORECASE)


def footnotes(batch: pa.RecordBatch) -> list[str]:
    """Return the last rows that have a lone cell of prose, where the rows above are all fuller."""
    if n_filled([cells[-1].as_py() for cells in batch.columns]) != 1:
        return []
    rows = [list(row.values()) for row in batch[-ENDING_ROWS:].to_pylist()]
    n_above = next(number for number, cells in enumerate(rows) if n_filled(cells) < 2)
    if n_above < 2 or max(map(n_filled, rows[n_above:])) > 1:
        return []
    for number in range(n_above, len(rows)):
        place, cell = max(enumerate(map(str.strip, rows[number])), key=lambda pair: pair[1])
        if _is_prose(cell, [cells[place].strip() for cells in rows[:n_above]]):
            return ["".join(cells) for cells in rows[number:]]
    return []


def _is_prose(cell: str, column: list[str]) -> bool:
    """Tell a note from a value of its column, in a row whose other cells are missing."""
    is_marked = _NOTE.match(cell) and not any(map(_NOTE.match, column))
    return bool(is_marked) or _n_words(cell) > 1 + max(map(_n_words, column))


def _n_words(cell: str) -> int:
    return len(re.findall(r"[^\W\d]+", cell))


def total_label(batch: pa.RecordBatch, may_recur: bool) -> list[str]:
    """Return a label such as "Total" in the last row, if no other has it or it ``may_recur``."""
    for cells in batch.columns:
        is_total = _TOTAL.fullmatch((label := cells[-1].as_py()).strip())
        if is_total and (may_recur or pc.index(cells, label).as_py() == len(cells) - 1):
            return [label]
    return []
