"""Which kind of feature a training column is. The whole column decides, and by majority.

So a stray cell cannot turn numbers into categories: it is a fault in a column of numbers.
"""

from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from knn_numba.batch.parsing import cells, scalars, times, units
from knn_numba.batch.reading.chunk import Column
from knn_numba.runtime.arrays import Array

_STRAY_SHARE = 0.001  # A third answer beside yes and no is a slip if it is this rare, or alone.
_MANY_AMOUNTS = 10  # Letters that follow this many different numbers are a unit, and not a code.
_ORDINALS = ("st", "nd", "rd", "th")
_PATTERNS = {
    "date": f"{times.LOOSE_DATE}|{times.PERIOD}",
    "time": times.TIME_OF_DAY,
    "number": f"{scalars.NUMBER}|{scalars.LOOSE_NUMBER}",
    "vector": scalars.LOOSE_VECTOR,
    "boolean": "(?i)^(true|false)$",
}


def kind_of(column: Column, *, any_unit: bool = True) -> str | None:
    """Return "category", "vector" or a key of `cells.SCALAR_PARSERS`; None if there are only gaps.

    Without ``any_unit``, only common units make numbers, so that the labels 3G and 4G stay text.
    """
    kind = column.cells.type
    if pc.all(column.cells.is_null(nan_is_null=True), min_count=0).as_py():
        return None
    if pa.types.is_boolean(kind):
        return "boolean"
    if cells.is_numeric(kind) or pa.types.is_decimal(kind):
        return "number"
    if cells.is_date(kind):
        return "date"
    if cells.is_list(kind):
        return "vector"
    texts, counts = distinct_text(column)
    if not len(texts):
        return None
    if cells.are_floats(texts):
        return "number"
    answers = np.asarray(pc.is_in(pc.utf8_lower(texts), pa.array(list(scalars.BOOLEANS))))
    strays = counts[~answers].sum()
    if strays < counts[answers].sum() / 2 and strays <= max(1, _STRAY_SHARE * counts.sum()):
        return "boolean"
    if _are_seasons(texts):
        return "category"
    for name, pattern in _PATTERNS.items():
        if _is_most(np.asarray(pc.match_substring_regex(texts, pattern)), counts):
            return name
    return "number" if _are_amounts(texts, counts, any_unit) else "category"


def distinct_text(column: Column) -> tuple[pa.Array, Array]:
    """Return the different cells that are present, and how often each occurs."""
    tally = cells.present_text(column).drop_null().value_counts()
    return tally.field("values"), np.asarray(tally.field("counts"))


def _is_most(matches: Array, counts: Array) -> bool:
    return bool(2 * counts[matches].sum() >= counts.sum() or 2 * matches.sum() > len(matches))


def _are_seasons(texts: pa.Array) -> bool:
    """Say whether the cells are pairs of years such as 2011-12, which would pass for months."""
    if len(texts) < 2 or pc.match_substring_regex(texts, r"^\d{4}[-/]\d\d$").false_count:
        return False
    return all((int(text[:4]) + 1) % 100 == int(text[5:]) for text in texts.to_pylist())


def _are_amounts(texts: pa.Array, counts: Array, any_unit: bool) -> bool:
    """Say whether most cells are numbers with a unit, rather than codes such as 12C or 2nd."""
    if not _is_most(np.asarray(pc.match_substring_regex(texts, r"^\D{0,6}\d")), counts):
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
    return _is_most(np.array([unit in accepted for unit in found]), counts)
