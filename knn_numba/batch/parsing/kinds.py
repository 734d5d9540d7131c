"""Which kind of feature a training column is. The whole column decides, and by majority.

So a stray cell cannot turn numbers into categories: it is a fault in a column of numbers.
"""

from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from knn_numba.batch.parsing import cells, scalars, times, units, vectors
from knn_numba.batch.reading.chunk import Column
from knn_numba.runtime.arrays import Array

_STRAY_SHARE = 0.001  # A third answer beside yes and no is a slip if it is this rare, or alone.
_MANY_AMOUNTS = 10  # Letters that follow this many different numbers are a unit, and not a code.
_UNFIT_DATES = 0.2  # Cells like 18.00.00 are times if this share is no date in any order.
_ORDINALS = ("st", "nd", "rd", "th")
_FIRST_CELLS = 64
_PATTERNS = {
    "date": f"{times.LOOSE_DATE}|{times.PERIOD}",
    "time": times.TIME_OF_DAY,
    "number": f"{scalars.NUMBER}|{scalars.LOOSE_NUMBER}|{scalars.SEVERAL}",
    "boolean": "(?i)^(true|false)$",
}


def kind_of(column: Column, *, any_unit: bool = True) -> str | None:
    """Return "category", "vector" or a key of `cells.SCALAR_PARSERS`; None if there are only gaps.

    Without ``any_unit``, only common units make numbers, so that the labels 3G and 4G stay text.
    """
    kind = column.cells.type
    if pc.all(column.cells.is_null(nan_is_null=True), min_count=0).as_py():
        return None
    if cells.is_numeric(kind) or pa.types.is_decimal(kind):
        return "boolean" if kind == pa.bool_() else "number"
    if cells.is_date(kind) or vectors.is_stored(kind):
        return "date" if cells.is_date(kind) else "vector"
    has_values = len(cells.distinct_text(column._replace(cells=column.cells[:_FIRST_CELLS]))[0])
    if has_values and kind == pa.string() and cells.are_floats(column.cells):
        return "number"  # This spares a clean column the count of its different cells.
    texts, counts = cells.distinct_text(column)
    if cells.are_floats(texts):
        return "number" if len(texts) else None
    answers = np.asarray(pc.is_in(pc.utf8_lower(texts), pa.array(list(scalars.BOOLEANS))))
    strays = counts[~answers].sum()
    if strays < counts[answers].sum() / 2 and strays <= max(1, _STRAY_SHARE * counts.sum()):
        return "boolean"
    if _are_seasons(texts):
        return "category"
    if _is_most(cells.matching(texts, times.DOTTED_TIME), counts):
        _, share_unfit = cells.likely_date_orders(column)
        return "time" if share_unfit >= _UNFIT_DATES else "date"
    if _is_most(vectors.are_written(texts), counts):
        return "vector"
    for name, pattern in _PATTERNS.items():
        if _is_most(cells.matching(texts, pattern), counts):
            return name
    return "number" if _are_amounts(texts, counts, any_unit) else "category"


def _is_most(matches: Array, counts: Array) -> bool:
    return bool(2 * counts[matches].sum() >= counts.sum() or 2 * matches.sum() > len(matches))


def _are_seasons(texts: pa.Array) -> bool:
    """Say whether the cells are pairs of years such as 2011-12, which would pass for months."""
    if len(texts) < 2 or not cells.matching(texts, r"^\d{4}[-/]\d\d$").all():
        return False
    return all((int(text[:4]) + 1) % 100 == int(text[5:]) for text in texts.to_pylist())


def _are_amounts(texts: pa.Array, counts: Array, any_unit: bool) -> bool:
    """Say whether most cells are numbers with a unit, rather than codes such as 12C or 2nd."""
    is_numbered = cells.matching(texts, r"^\d+\.\pZ")  # As in "1. Single".
    if not _is_most(cells.matching(texts, r"^\D{0,6}\d") & ~is_numbered, counts):
        return False
    found = [amount and amount.unit for amount in map(units.split, texts.to_pylist())]
    sizes = Counter(unit for unit in found if unit is not None)
    accepted = {unit for unit in sizes if not unit or units.is_known(unit)}
    if any_unit:
        # Capitals after a few numbers are codes, such as 2D and 4WD.
        in_capitals = pc.utf8_is_upper(texts).true_count == len(texts)
        many = _MANY_AMOUNTS if in_capitals else min(_MANY_AMOUNTS, len(texts))
        accepted |= {u for u, n in sizes.items() if n >= many and 2 * n > len(texts)}
    accepted -= {*_ORDINALS}
    are_amounts = np.array([unit in accepted for unit in found])
    # A word after a space is a unit too, unless each number has its own, as in "1 Low", "2 High".
    if accepted or max(sizes.values(), default=0) > 1:
        are_amounts |= cells.matching(texts, r"^[-+<>~ ]*\pN[\pN.,'\pZ]*\pZ\PN{1,8}$")
    return _is_most(are_amounts, counts)
