"""The first lines of a text, and the separator that divides them into cells."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from knn_numba.batch.errors import as_typed
from knn_numba.batch.reading.header import HEAD_ROWS, Row, header_score
from knn_numba.batch.reading.options import WHITESPACE
from knn_numba.batch.reading.streams import Text
from knn_numba.batch.reading.table import name_key
from knn_numba.runtime import steering

SEPARATORS = ",;\t|"

_LEAST_CHARS, _MOST_CHARS = 1 << 13, 1 << 20
# This matches any blank lines, and then a line that has more than spaces and separators.
_FILLED_LINE = re.compile(rf"((?:[\s{SEPARATORS}]*[\r\n])?+)([^\r\n]+(?:\r\n?|\n)?)")
_WORD = re.compile(r'(?:"[^"]*"|[^ \t])+')


class Head(NamedTuple):
    """Whole lines from the top of a text, below ``n_above`` blank ones that were not kept.

    ``lines`` are the first of them that are not blank, each as a row that has no cells yet.
    """

    text: str
    lines: list[Row]
    n_above: int

    @classmethod
    def read(cls, text: Text, n_lines: int = HEAD_ROWS) -> "Head":
        start, n_above = "", 0
        lines: list[Row] = []
        while len(lines) < n_lines and len(start) < _MOST_CHARS:
            if not (more := text.read(max(len(start), steering.size("head_chars", _LEAST_CHARS)))):
                break
            if not lines:
                start, n_above = "", n_above + _n_lines(start)
            lines = list(islice(_filled_lines(start := start + more, n_above), n_lines))
        return cls(start, lines, n_above)

    def rows(self, separator: str) -> list[Row]:
        """Split the lines into rows. Arrow cannot, since titles give them no one width."""
        lines = [line.text for line in self.lines]
        lines = list(map(single_spaced, lines)) if separator == WHITESPACE else lines
        split = csv.reader(lines, delimiter=delimiter(separator), skipinitialspace=separator != " ")
        rows = []
        while split.line_num < len(lines):
            _, line, text, start, _ = self.lines[split.line_num]
            with suppress(csv.Error):  # One cell is huge, as happens with the wrong separator.
                if any(map(name_key, cells := next(split))):
                    rows.append(Row(cells, line, text, start, self.lines[split.line_num - 1].stop))
        return rows

    def split(self, separators: list[str], wanted: set[str]) -> tuple[str, list[Row]]:
        """Choose the separator that finds most wanted names in a row, or else the evenest.

        Returns the rows that it gives too.
        """

        def merit(separator: str, rows: list[Row]) -> tuple[int, int]:
            if wanted:
                return max((header_score(row, wanted) for row in rows), default=(0, 0))
            widths = Counter(len(row.cells) for row in rows if row.cells[1:] and not row.is_comment)
            # A comma loses a tie, since it may be a decimal mark.
            return max(widths.values(), default=0), separator in ";\t|" and bool(widths)

        usual = separators[0], self.rows(separators[0])
        if wanted and any(header_score(row, wanted) > (len(wanted), 0) for row in usual[1]):
            return usual
        others = [(separator, self.rows(separator)) for separator in separators[1:]]
        return max([usual, *others], key=lambda each: merit(*each))

    def spacing_advice(self, separator: str, rows: list[Row]) -> str:
        """Suggest spaces as the separator, if they would divide the rows more evenly."""
        widths = Counter(len(row.cells) for row in rows)
        is_undivided = 2 * widths[1] >= len(rows) and separator != WHITESPACE
        if not (is_undivided or (separator in " \t" and len(widths) > 1)):
            return ""
        spaced = Counter(len(row.cells) for row in self.rows(WHITESPACE) if row.cells[1:])
        if max(spaced.values(), default=0) <= (len(rows) // 2 if is_undivided else len(rows) - 1):
            return ""
        is_aligned = any(re.search(r"^ |  |\t| \r?$", row.text) for row in rows)
        option = as_typed([("--separator", WHITESPACE if is_aligned else " ")])
        return f"If spaces divide its columns, say {option}."


def _filled_lines(text: str, n_above: int) -> Iterator[Row]:
    stop = 0
    while found := _FILLED_LINE.match(text, stop):
        n_above, stop = n_above + _n_lines(found[1]) + 1, found.end()
        yield Row([], n_above, found[2], found.start(2), stop)


def _n_lines(text: str) -> int:
    return text.count("\n") or text.count("\r")


def single_spaced(text: str) -> str:
    """Leave one space between the cells of aligned columns, and none around a line."""
    return "\n".join(" ".join(_WORD.findall(line)) for line in re.split(r"\r\n?|\n", text))


def delimiter(separator: str) -> str:
    """Return the character between cells, once aligned columns are `single_spaced`."""
    return " " if separator == WHITESPACE else separator
