"""Headers of several rows: questions above their answers, groups above names, names above units."""

import re
from collections import Counter
from itertools import accumulate, zip_longest

from knn_numba.batch.reading.likeness import is_number, n_filled, words_above_numbers
from knn_numba.batch.reading.table import name_key

_QUESTION = re.compile(r"\w \w+\?\s*$")


def continues_header(rows: list[list[str]], gaps: set[str]) -> bool:
    """Say whether the second of ``rows`` may be more of the header that the first belongs to.

    ``gaps`` are the keys of the words that were said to mark missing cells.
    """
    if len(rows) < 3 or len(rows[1]) < 2:
        return False
    names, cells, *below = rows
    # A blank first name is no sign, since pandas and R leave one above their row numbers.
    is_spanned = _has_unnamed(names[1:], cells[1:])
    if any(map(is_number, cells)):  # Years may stand under a heading, beside an empty corner.
        return is_spanned and not cells[0].strip() and all(row[0].strip() for row in below)
    unique = set(map(name_key, set(cells).difference(*below))) - {""} - gaps
    words = words_above_numbers(cells, below) if below[1:] else set()
    if not any(_QUESTION.search(cell) for row in below for cell in row):
        words |= set(map(name_key, filter(_QUESTION.search, cells)))
    words &= unique
    n_words = sum(name_key(cell) in words for cell in cells)
    return (is_spanned and bool(unique)) or n_words >= min(2, n_filled(cells))


def needs_row_above(above: list[str], names: list[str]) -> bool:
    """Say whether ``names`` repeat or have gaps, so that the row ``above`` is no mere title."""
    is_unfit = _has_unnamed(names, above) or len(set(names) - {""}) < n_filled(names)
    return is_unfit and n_filled(above) > 1 and not any(map(is_number, above))


def _has_unnamed(names: list[str], cells: list[str]) -> bool:
    return any(cell.strip() and not name.strip() for name, cell in zip(names, cells, strict=False))


def joined_names(header: list[list[str]]) -> list[str]:
    """Give each column its first row's name, followed by as many below as make it distinct.

    A heading also covers the blank cells to its right, as one that was merged does.
    """
    columns = zip_longest(*(map(str.strip, cells) for cells in header), fillvalue="")
    names, *levels = map(list, zip(*accumulate(columns, _under_heading), strict=True))
    for level in levels:
        counts = Counter(filter(None, names))
        names = [n if counts[n] == 1 else f"{n} {level[i]}".strip() for i, n in enumerate(names)]
    return names


def _under_heading(left: tuple[str, ...], column: tuple[str, ...]) -> tuple[str, ...]:
    """Fill the blanks above a column's first name with the headings of the column to its left."""
    first = next((level for level, part in enumerate(column) if part), 0)
    return left[:first] + column[first:]
