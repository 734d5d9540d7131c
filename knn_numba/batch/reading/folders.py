"""Which of a folder's files are tables, and which of the others might be."""

import csv
import os
import re
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

from knn_numba.batch.reading.formats import is_table, is_unread_table, may_be_table
from knn_numba.batch.reading.header import SEPARATORS
from knn_numba.batch.reading.likeness import is_number
from knn_numba.batch.reading.ordering import path_key
from knn_numba.batch.reading.streams import open_text

# Hadoop, Spark, macOS, Windows and Excel leave these files beside tables. They never hold rows.
MARKER = re.compile(
    r"_SUCCESS|_(common_)?metadata|_(committed|started)_\d+|\..*\.crc|\.DS_Store"
    r"|desktop\.ini|Thumbs\.db|~\$.*\.xls[xm]"
)
# In these formats a log says which of the folder's files still belong to the table.
_LOGGED_TABLES = {
    "_delta_log": "Delta Lake",
    ".hoodie": "Hudi",
    "metadata/*.metadata.json": "Iceberg",
}
# These names are those of documents. In lower case, 'authors.txt' may well be a table.
_DOCUMENT = re.compile(
    r"(?i:read[-_ ]?me.*|(.*[-_ ])?(readme|licen[cs]e)(\.txt)?)"
    r"|(LICEN[CS]E[-.].*|AUTHORS|CHANGELOG|CHANGES|CITATION|COPYING|COPYRIGHT|NOTICE)(\.txt)?"
)
_LINES_SAMPLED = 10


def tables_in(folder: Path) -> tuple[list[Path], list[Path]]:
    """Return the tables at any depth, and the rest. As in Spark, . and _ start a hidden name.

    Files such as notes.txt are taken as tables only if the folder has no surer ones.
    """
    visible: list[Path] = []
    hidden: list[Path] = []
    unvisited = [folder]
    while unvisited:
        for entry in os.scandir(parent := unvisited.pop()):
            if MARKER.fullmatch(entry.name):
                continue
            if entry.name.startswith((".", "_", "~$")):
                hidden.append(parent / entry.name)
            elif entry.is_dir(follow_symlinks=False):
                unvisited.append(parent / entry.name)
            else:
                (visible if entry.is_file() else hidden).append(parent / entry.name)
    tables = set(filter(is_table, visible)) or set(filter(_may_be_data, visible))
    return sorted(tables, key=path_key), sorted({*visible, *hidden} - tables, key=path_key)


def may_hold_rows(path: Path) -> bool:
    """Say whether something that `tables_in` left out could be a part of the folder's table."""
    if path.name.startswith((".", "~$")):
        return False
    if path.is_dir():  # Spark keeps unfinished work in folders whose names start with _.
        return path.is_symlink() and not path.name.startswith("_")
    if not path.is_file():
        return False
    return is_table(path) or is_unread_table(path) or (_may_be_data(path) and _has_even_lines(path))


def _may_be_data(path: Path) -> bool:
    return may_be_table(path) and not _DOCUMENT.fullmatch(path.name)


def _has_even_lines(path: Path) -> bool:
    """Say whether a text starts as a table does, with equally many cells on each line."""
    try:
        with open_text(path, str(path), "latin-1", None) as text:
            lines = [line for line in islice(iter(text.line, ""), _LINES_SAMPLED) if line.strip()]
        divided = [list(csv.reader(lines, delimiter=separator)) for separator in SEPARATORS]
    except (csv.Error, EOFError, OSError, ValueError):
        return False
    if len(lines) < 2:
        return False
    if any(min(map(len, rows)) == max(map(len, rows)) > 1 for rows in divided):
        return True
    words = [line.split() for line in lines]
    return len(set(map(len, words))) == 1 and all(any(map(is_number, row)) for row in words[1:])


def refuse_logged_tables(files: Iterable[str]) -> None:
    """Refuse the files of a table that also keeps rows which were removed."""
    folders = {Path(name).absolute() for name in set(map(os.path.dirname, files))}
    # A table's log lies beside its files, or above the folders that partition them.
    roots = set()
    for folder in folders:
        while "=" in folder.name:
            folder = folder.parent
        roots |= {folder, folder.parent} if folder.name == "data" else {folder}
    for root in sorted(roots):
        for log, name in _LOGGED_TABLES.items():
            if any(root.glob(log)):
                raise ValueError(
                    f"{root} is a {name} table, whose files include rows that have been removed. "
                    "Export its current rows as Parquet."
                )
