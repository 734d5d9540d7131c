"""Finding a text table's separator and header in its first lines.

The names that will be asked for point to the header. But a file with no header may hold those
names as cells, so a line is neither a header nor a title if it looks like the rows below it.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice, pairwise
from typing import NamedTuple

from knn_numba.batch.errors import as_typed
from knn_numba.batch.reading.likeness import (
    is_number,
    looks_like_data,
    n_filled,
    words_above_numbers,
)
from knn_numba.batch.reading.options import WHITESPACE, Expected, ReadOptions
from knn_numba.batch.reading.table import name_key
from knn_numba.batch.wording import counted

SEPARATORS = ",;\t|"

_WORD = re.compile(r'(?:"[^"]*"|[^ \t])+')
_LINE_BREAK = re.compile(r"\r\n?|\n")
_COMMENT_MARK = re.compile(r"^\s*#+\s*+(?!of\b)(?=\w)")  # numpy.savetxt's, but not "# of rooms".


class Header(NamedTuple):
    """A table's columns. Its rows start after ``n_lines`` lines."""

    names: list[str]
    separator: str
    n_lines: int
    is_written: bool = True  # Otherwise the columns are named by their places.
    notes: Sequence[str] = ()
    advice: str = ""  # What to try if a column is not found.


class _Row(NamedTuple):
    """The cells on the lines from ``start`` up to ``stop``, which count from 0."""

    cells: list[str]
    start: int
    stop: int


def single_spaced(text: str) -> str:
    """Leave one space between the cells of aligned columns, and none around a line."""
    return "\n".join(" ".join(_WORD.findall(line)) for line in _LINE_BREAK.split(text))


def delimiter(separator: str) -> str:
    """Return the character between cells, once aligned columns are `single_spaced`."""
    return " " if separator == WHITESPACE else separator


class HeaderFinder:
    """Works out the columns of the table ``source`` from its first lines, ``head``."""

    def __init__(
        self, head: list[str], source: str, options: ReadOptions, expected: Expected
    ) -> None:
        self._head, self._source, self._options, self._expected = head, source, options, expected
        self._wanted = set(map(name_key, expected.names))
        usual = dict.fromkeys([*SEPARATORS, expected.separator or ","])
        self._separators = [options.separator] if options.separator else list(usual)

    def find(self) -> Header:
        said = self._options.header
        is_written = self._expected.header if said is None else said
        return self._written() if is_written else self._implied()

    def _written(self) -> Header:
        """Find the line of names."""
        if usual := self._on_first_line():
            return usual
        by_number = not self._expected.from_model and all(map(is_number, self._wanted))
        separator = self._evenest_separator(0) if by_number else self._best_separator()
        if not (rows := list(self._rows(separator))):
            return Header([], separator, 0)
        # A model's names were a header in training, whatever they look like.
        is_known = self._expected.from_model and self._score(rows[0])[0] == len(self._wanted)
        header = rows[0] if is_known else self._above_the_data(rows)
        names, notes = list(header.cells), self._title_notes(header.start)
        below = rows[rows.index(header) + 1 :]
        if names[0] == "#" and below and all(len(row.cells) == len(names) - 1 for row in below):
            del names[0]
        elif name_key(names[0]) not in self._wanted:
            names[0] = _COMMENT_MARK.sub("", names[0])
        if self._have_row_names(below, len(names)):
            names.insert(0, "")
            notes.append(f"The first cell in a row of {self._source} is taken as R's row name.")
        if by_number and not self._options.header:
            self._check_numbers_are_names(names)
        advice = self._separator_advice(rows)
        if not (advice or self._options.header or self._score(header)[0]):
            is_a_cell = any(self._score(row)[0] for row in below)
            if by_number or is_a_cell or self._expected.from_model:
                advice = "If that row is data, add a header or say --no-header."
        return Header(names, separator, header.stop, True, notes, advice)

    def _on_first_line(self) -> Header | None:
        """Settle the usual case quickly: a model's names, as it has them, above a matching row."""
        names, separator = self._expected.names, self._options.separator or ","
        if self._expected.from_model:
            rows = list(islice(self._rows(separator), 2))
            is_even = len(rows) == 2 and len(rows[0].cells) == len(rows[1].cells) > 1
            if is_even and not rows[0].start and set(rows[0].cells).issuperset(names):
                return Header(rows[0].cells, separator, rows[0].stop)
        return None

    def _rows(self, separator: str, start: int = 0) -> Iterator[_Row]:
        """Yield the rows that have a cell, from line ``start`` on."""
        lines = self._head[start:]
        reader = csv.reader(
            map(single_spaced, lines) if separator == WHITESPACE else lines,
            delimiter=delimiter(separator),
            skipinitialspace=separator != " ",
        )
        while reader.line_num < len(lines):
            above = start + reader.line_num
            try:
                cells = next(reader)
            except csv.Error:  # One cell is huge, as happens with the wrong separator.
                continue
            if any(map(name_key, cells)):
                yield _Row(cells, above, start + reader.line_num)

    def _score(self, row: _Row) -> tuple[int, int]:
        """Rank a row as the header, by the wanted names in it and then by all its names.

        The first name does not count, since it is blank above the row numbers that pandas writes.
        """
        first, *others = row.cells
        keys = map(name_key, [first, _COMMENT_MARK.sub("", first), *others])
        return len(self._wanted.intersection(keys)), n_filled(others)

    def _best_separator(self) -> str:
        """Return the separator that makes the best header of some row."""
        best, best_score = self._separators[0], (-1, -1)
        for separator in self._separators:
            for row in self._rows(separator):
                if (score := self._score(row)) > best_score:
                    best, best_score = separator, score
                if score[0] >= len(self._wanted) > 0 and score[1]:
                    return best
        return best

    def _evenest_separator(self, start: int) -> str:
        """Return the separator that divides most rows equally. A comma may be a decimal mark."""

        def evenness(separator: str) -> tuple[int, bool]:
            widths = Counter(len(row.cells) for row in self._rows(separator, start))
            del widths[1]
            return max(widths.values(), default=0), separator in ";\t|" and bool(widths)

        return max(self._separators, key=evenness)

    def _is_data(self, rows: list[_Row], number: int) -> bool:
        below = [row.cells for row in rows[number + 1 :]]
        return looks_like_data(rows[number].cells, below, self._wanted)

    def _above_the_data(self, rows: list[_Row]) -> _Row:
        """Choose the header among the rows that have nothing but titles above them."""
        best = max(range(len(rows)), key=lambda number: self._score(rows[number]))
        data = next((number for number in range(best + 1) if self._is_data(rows, number)), None)
        if data is None:
            full = [row for row in rows[:best] if n_filled(row.cells) >= len(rows[best].cells) > 1]
            has_numbers = any(is_number(cell) for row in rows[best + 1 :] for cell in row.cells)
            # In a table of words alone, nothing tells several full rows from data.
            return full[0] if len(full) > 1 and not has_numbers else rows[best]
        if self._options.header:
            return rows[data]
        # A true header may stand above the data, and merely lack the names that were asked for.
        width = n_filled(rows[data].cells)
        if headers := [row for row in rows[:data] if n_filled(row.cells) >= max(2, width - 1)]:
            return max(headers, key=self._score)
        if self._score(rows[best])[0] and not self._is_data([rows[best], *rows], 0):
            raise ValueError(
                f"Line {rows[data].start + 1} of {self._source} looks like data, but the header "
                f"seems to be on line {rows[best].start + 1}. Remove or move the lines above it."
            )
        raise self._no_header(rows[data], self._separator_advice(rows))

    def _no_header(self, row: _Row, advice: str) -> ValueError:
        if not self._expected.from_model:
            last = len(next(self._rows(WHITESPACE, row.start)).cells if advice else row.cells) - 1
            remedy = f"Say --no-header, and name columns by number from 0, as in --target {last}"
        elif self._expected.orders:
            remedy = "Add one, or say --no-header if the columns are in the training table's order"
        else:
            remedy = "Add a line of column names above it"
        return ValueError(
            f"{self._source} seems to have no header: line {row.start + 1} looks like data "
            f"({self._head[row.start].strip()[:60]!r}). {remedy}. "
            f"If that line is the header, say --header. {advice}".rstrip()
        )

    def _have_row_names(self, rows: list[_Row], n_names: int) -> bool:
        """Say whether rows start with a quoted name that has no column, as R writes them."""
        return (
            all(len(row.cells) == n_names + 1 and self._head[row.start][0] == '"' for row in rows)
            and any(row.cells[-1].strip() for row in rows)
            and len({row.cells[0] for row in rows}) == len(rows)
        )

    def _check_numbers_are_names(self, names: list[str]) -> None:
        """Refuse a wanted number that is the name of one column and the place of another."""
        numbers = [int(name) for name in map(str.strip, names) if re.fullmatch(r"\d{1,9}", name)]
        if len(numbers) > 1 and all(b == a + 1 for a, b in pairwise(numbers)):
            return
        for number in numbers:
            if str(number) in self._wanted and number < len(names) and names[number] != str(number):
                raise ValueError(
                    f"'{number}' is a cell in the first row of {self._source}, and also the place "
                    "of another column. Say --header if that row names the columns, or "
                    "--no-header to name them by their places."
                )

    def _title_notes(self, n_lines: int) -> list[str]:
        """Mention the lines above the table, if there is more to them than separators."""
        stripped = (line.strip(f'{SEPARATORS}" \r\n') for line in self._head[:n_lines])
        if not (titles := list(filter(None, stripped))):
            return []
        lines = counted(len(titles), "line")
        return [f"Skipped {lines} of {self._source} as a title: {titles[0][:60]!r}."]

    def _separator_advice(self, rows: list[_Row]) -> str:
        """Suggest spaces as the separator, if they would divide what is now read as one column."""
        n_divided = sum(len(row.cells) > 1 for row in rows)
        if self._options.separator == WHITESPACE or 2 * n_divided > len(rows):
            return ""
        widths = Counter(len(row.cells) for row in self._rows(WHITESPACE))
        if not any(width > 1 and 2 * count > len(rows) for width, count in widths.items()):
            return ""
        lines = [line.rstrip("\r\n") for line in self._head]
        separator = " " if lines == list(map(single_spaced, lines)) else WHITESPACE
        return f"If spaces divide its columns, say {as_typed([('--separator', separator)])}."

    def _implied(self) -> Header:
        """Name the columns by their places, or as they were named in a model's training table."""
        is_comment = [bool(re.match(r"#\s|\s*$", line)) for line in self._head]
        start = is_comment.index(False) if False in is_comment else 0
        separator = self._evenest_separator(start)
        if not (rows := list(self._rows(separator, start))):
            return Header([], separator, 0)
        advice = self._separator_advice(rows)
        wide = [number for number, row in enumerate(rows) if len(row.cells) > 1]
        if 2 * len(wide) > len(rows) and not any(is_number(r.cells[0]) for r in rows[: wide[0]]):
            del rows[: wide[0]]  # A lone cell of words above wider rows is a title.
        first, notes = rows[0], self._title_notes(rows[0].start)
        if self._options.header is None and self._is_numbered_header(rows):
            notes.append(f"The first row of {self._source} is taken as a header of column numbers.")
            return Header(first.cells, separator, first.stop, True, notes, advice)
        self._check_first_is_data(rows)
        # With one column a blank line is a cell, so only a title is passed over.
        n_lines = first.start if len(first.cells) > 1 or notes else 0
        return Header(self._names_by_place(rows, advice), separator, n_lines, False, notes, advice)

    def _check_first_is_data(self, rows: list[_Row]) -> None:
        """Refuse a header or a title, whose words would otherwise be reported as bad cells."""
        first, *below = (row.cells for row in rows)
        words = words_above_numbers(first, below) - set(map(name_key, self._options.missing))
        is_short = bool(below) and all(n_filled(cells[len(first) :]) for cells in below)
        if len(words) > 1 or is_short:
            if self._expected.from_model and not self._expected.header:
                remedy = "The model was fitted without a header, so remove that line"
            else:
                remedy = "Remove that line, or leave out --no-header if it names the columns"
            raise ValueError(
                f"Line {rows[0].start + 1} of {self._source} is not like the rows below it "
                f"({self._head[rows[0].start].strip()[:60]!r}). {remedy}."
            )

    def _names_by_place(self, rows: list[_Row], advice: str) -> list[str]:
        """Number the columns, or choose between a model's with and without the target's."""
        width = len(rows[0].cells)
        if not (orders := self._expected.orders):
            return [str(place) for place in range(width)]
        fitting = [
            list(names)
            for names in orders
            if len(names) <= width and not any(n_filled(row.cells[len(names) :]) for row in rows)
        ]
        places = {
            tuple(names.index(name) for name in self._expected.names)
            for names in fitting
            if set(names).issuperset(self._expected.names)
        }
        if len(places) > 1 and fitting[0][-1] in self._expected.names:
            raise ValueError(
                f"The first rows of {self._source} end in an empty cell, so it is unclear whether "
                "they have the target's column. Remove the last separator if it is spare, or else "
                f"add the header {','.join(fitting[0])[:60]!r} and say --header."
            )
        if fitting:
            return fitting[0]
        raise ValueError(
            f"{self._source} has {counted(width, 'column')} and no header. The model needs the "
            f"{len(orders[0]):,} of its training table, in the same order"
            f"{', with or without the target' if len(orders) > 1 else ''}. {advice}".rstrip()
        )

    def _is_numbered_header(self, rows: list[_Row]) -> bool:
        """Recognise the header that pandas gives to a table which it read without one."""
        names, *below = (row.cells for row in rows)
        return (
            len(names) > 1
            and names in map(list, self._expected.orders)
            and any(not cell.strip().isdecimal() for cells in below for cell in cells)
            and not all(any(r[i : i + 1] == [name] for r in below) for i, name in enumerate(names))
        )
