"""Headers of several rows: questions above their answers, groups above names, names above units."""

from collections import Counter
from itertools import accumulate, zip_longest

from knn_numba.batch.reading.likeness import is_number, n_filled, words_above_numbers


def continues_header(header: list[list[str]], rows: list[list[str]], gaps: set[str]) -> bool:
    """Say whether the first of ``rows`` may be more of the ``header``, and not data.

    ``gaps`` are the keys of the words that were said to mark missing cells.
    """
    if not rows or len(cells := rows[0]) < 2:
        return False
    # A blank first name is no sign, since pandas and R leave one above their row numbers.
    spanned = [
        cell.strip()
        for name, cell in zip(header[-1][1:], cells[1:], strict=False)
        if not name.strip()
    ]
    if any(map(is_number, cells)):  # Years may stand under a heading, beside an empty corner.
        is_corner = not cells[0].strip() and all(row[0].strip() for row in rows[1:])
        return any(spanned) and is_corner
    if any(spanned) and any(
        all(row[i : i + 1] != [cell] for row in rows[1:])
        for i, cell in enumerate(cells)
        if cell.strip()
    ):
        return True
    words = words_above_numbers(cells, rows[1:]) - gaps
    return len(rows) > 2 and len(words) >= min(2, n_filled(cells))


def needs_row_above(above: list[str], names: list[str], header_rows: int | None) -> bool:
    """Say whether the row ``above`` the likeliest header is its first row, rather than a title.

    Unless the header is known to have several rows, the ``names`` must be unfit to stand alone.
    """
    if len(above) != len(names) or n_filled(above) < 2 or any(map(is_number, above)):
        return False
    filled = [name for name in names if name.strip()]
    is_unnamed = any(
        top.strip() and not name.strip() for top, name in zip(above, names, strict=True)
    )
    return bool(header_rows) or is_unnamed or len(set(filled)) < len(filled)


def joined_names(header: list[list[str]]) -> list[str]:
    """Give each column its first row's name, followed by as many below as make it distinct.

    A heading also covers the blank cells to its right, as one that was merged does.
    """
    if len(header) == 1:
        return list(header[0])
    stripped = [[cell.strip() for cell in cells] for cells in header]
    columns = list(zip_longest(*stripped, fillvalue=""))
    names = [""] * len(columns)
    for level in zip(*accumulate(columns, _under_heading), strict=True):
        counts = Counter(names)
        names = [
            name if name and counts[name] == 1 else f"{name} {part}".strip()
            for name, part in zip(names, level, strict=True)
        ]
    counts = Counter(filter(None, names))
    return [f"{name} {place}" if counts[name] > 1 else name for place, name in enumerate(names, 1)]


def _under_heading(left: tuple[str, ...], column: tuple[str, ...]) -> tuple[str, ...]:
    """Fill the blanks above a column's first name with the headings of the column to its left."""
    first = next((level for level, part in enumerate(column) if part), 0)
    return left[:first] + column[first:]
