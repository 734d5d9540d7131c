"""Telling a row of data from a header or a title, by how like the rows below it is."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import pairwise

from knn_numba.batch.reading.table import name_key

_DIGITS = re.compile(r"[-+]?[.,]?\d([\d.,]*\d)?(e[-+]?\d+)?")
_GAP = re.compile(r"[-?.]*|n/?a|#n/a|<na>|nan|null|none")
_DATE = re.compile(r"\d{4}[-/]\d\d?([-/]\d\d?)?|\d\d?[-/.]\d\d?[-/.]\d{2,4}")
_WORD = re.compile(r"[(\[°]?[^\W\d]|%$")  # A unit such as (kg), °C or % counts as a word.
_YEARS = set(map(str, range(1800, 2201)))


def is_like_data(cells: list[str], below: list[list[str]], wanted: Collection[str]) -> bool:
    """Compare each cell with its column. ``wanted`` are the keys of names that were asked for.

    A word above numbers shows a header. So does a wanted name that is not among its column's
    values, unless the row's numbers are of the size of those below them: it is then a rare label.
    Otherwise a row with numbers is data unless they form a series, as years do.
    """
    others = [row for row in below if row != cells]  # Two joined files repeat their header.
    alike = [row for row in others if len(row) == len(cells)]
    if 2 * n_filled(cells) <= len(cells) or 2 * len(alike) < len(others):
        return False
    cells = [cell.strip() for cell in cells]
    columns = [[row[i].strip() for row in alike] for i in range(len(cells))]
    numbers, n_usual_numbers, n_words, n_usual_words = [], 0, 0, 0
    is_named = False
    for cell, column in zip(cells, columns, strict=True):
        if (shape := _shape(cell)) is None:
            continue
        shapes = Counter(filter(None, map(_shape, column)))
        if shape == "9" or (shape in shapes and "9" in shape):
            numbers.append(cell)
            n_usual_numbers += shape in shapes or not shapes
        elif shape in shapes:
            n_words, n_usual_words = n_words + 1, n_usual_words + 1
        elif _are_mostly_numbers(shapes):
            return False
        else:
            n_words, is_named = n_words + 1, is_named or name_key(cell) in wanted
    if is_named and 2 * sum(map(_is_in_range, cells, columns)) <= max(1, len(numbers)):
        return False
    if not n_usual_numbers:
        return n_usual_words >= 2 and 3 * n_usual_words >= 2 * n_words
    # Two cells that both recur below, such as "0,1", are too few to be trusted as a series.
    recurs = all(cell in column for cell, column in zip(cells, columns, strict=True))
    if n_usual_words or (recurs and len(cells) < 3):
        return True
    return not _is_series(numbers, alike[0] if alike else [])


def words_above_numbers(cells: list[str], below: list[list[str]]) -> set[str]:
    """Return the keys of a row's cells that are words, where their columns hold numbers."""
    columns = zip(*(row for row in below if len(row) == len(cells)), strict=True)
    return {
        name_key(cell)
        for cell, column in zip(cells, columns, strict=False)
        if _WORD.match(_shape(cell) or "")
        and _are_mostly_numbers(Counter(filter(None, map(_shape, column))))
    }


def _is_series(numbers: list[str], next_row: list[str]) -> bool:
    """Say whether numbers run as columns' names do: 0, 1, 2; dates; years; or in even steps."""
    if numbers == [str(place) for place in range(len(numbers))]:
        return True
    if all(map(_DATE.fullmatch, numbers)):
        return len(set(numbers)) == len(numbers) > 1 and not any(map(_DATE.fullmatch, next_row))
    if not (steps := _steps(numbers)):
        return False
    if _are_years(numbers):
        return not _are_years([cell.strip() for cell in next_row if is_number(cell)])
    is_even = max(steps) - min(steps) < 1e-6 * abs(steps[0])
    is_long = len(numbers) >= (3 if numbers[:2] == ["1", "2"] else 5)
    return is_even and is_long and steps != _steps(list(filter(is_number, next_row)))


def _steps(numbers: Sequence[str]) -> list[float]:
    """Return the differences between plain numbers that only rise or only fall, or else none."""
    try:
        steps = [second - first for first, second in pairwise(map(float, numbers))]
    except ValueError:
        return []
    return steps if all(step > 0 for step in steps) or all(step < 0 for step in steps) else []


def _is_in_range(cell: str, column: list[str]) -> bool:
    """Say whether a plain number lies among a column's, give or take three times their range."""
    try:
        value, values = float(cell), [float(other) for other in column if is_number(other)]
        low, high = min(values), max(values)
    except ValueError:
        return False
    return low - 3 * (high - low) <= value <= high + 3 * (high - low)


def _are_years(numbers: list[str]) -> bool:
    return bool(numbers) and _YEARS.issuperset(numbers)


def _shape(cell: str) -> str | None:
    """Reduce a cell to its form, so that '$1.50' and '$20' are both '$9'. A gap has none."""
    text = cell.strip().casefold()
    return None if _GAP.fullmatch(text) else _DIGITS.sub("9", text)


def _are_mostly_numbers(shapes: Counter[str]) -> bool:
    return 2 * sum(n for shape, n in shapes.items() if re.match(r"\W*9", shape)) > shapes.total()


def is_number(cell: str) -> bool:
    return _shape(cell) == "9"


def n_filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)
