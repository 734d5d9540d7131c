"""Numbers such as -999 that stand for a missing cell. One would set its column's whole scale.

The value alone is no sign, since 999 can be a price. It must also lie far from all the others.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping

import numpy as np

from knn_numba.batch.errors import Decision, as_typed
from knn_numba.batch.wording import listing
from knn_numba.runtime.arrays import Array

_NINES = re.compile(r"-?9+(\.9+)?")
# A value is far if its gap from the others is this many times their range. A lone one needs more.
_FAR, _FAR_ALONE = 3, 10
_FAR_STEPS = 10  # For the only negative value, this many of the steps between others are enough.
_FEWEST_NONZERO = 20  # Fewer in a column of zeros, as at an image's edge, do not show its range.


def ask_about_sentinels(columns: Mapping[str, Array], settled: Collection[str]) -> list[Decision]:
    """Return a question for each value that may mark gaps in a column that is not ``settled``."""
    holders = defaultdict(list)
    for name, values in columns.items():
        for value in [] if name in settled else _sentinels(values):
            holders[value].append(name)
    questions = []
    for value, names in holders.items():
        word = _written(value)
        is_real_elsewhere = any((columns[n] == value).any() for n in columns.keys() - set(names))
        words = [f"{name}={word}" for name in names] if is_real_elsewhere else [word]
        as_gaps = [("--missing", word) for word in words]
        problem = (
            f"In {listing(names)}, {word} lies far from all the other values, so it may mark "
            f"gaps. Say {as_typed(as_gaps)} if it does, or "
            f"{as_typed([('--numeric', name) for name in names])} if it is an amount."
        )
        questions.append(Decision(problem, as_gaps))
    return questions


def _sentinels(values: Array) -> list[float]:
    ends = {float(extreme.reduce(values, initial=np.nan)) for extreme in (np.fmin, np.fmax)}
    return [end for end in sorted(ends) if _could_be_code(end) and _is_far(end, values)]


def _could_be_code(value: float) -> bool:
    """Zero is left out: it is the true amount of what is absent, as of a basement."""
    return value != 0 and (value.is_integer() or bool(_NINES.fullmatch(_written(value))))


@np.errstate(over="ignore")
def _is_far(end: float, values: Array) -> bool:
    """Judge the least or the greatest of the ``values``."""
    others = values[values != end]
    count = len(values) - len(others)
    low, high = (extreme.reduce(others, initial=np.nan) for extreme in (np.fmin, np.fmax))
    if not (width := high - low) > 0:
        return False
    if end > 0 and np.count_nonzero(others) < min(_FEWEST_NONZERO, len(others) / 2):
        return False
    nearest = low if end < low else high
    gap, is_only_negative = abs(end - nearest), end < 0 <= low
    is_usual_code = is_only_negative or bool(_NINES.fullmatch(_written(end)))
    if count == 1:
        return bool(gap > _FAR_ALONE * width and (is_usual_code or end < 0 < high))
    if not (gap > _FAR * width or (is_only_negative and gap > width / _FAR_STEPS)):
        return False
    steps = np.diff(np.unique(others[~np.isnan(others)]))
    if gap <= _FAR * width:
        return bool(gap > _FAR_STEPS * steps.mean())
    # In a series such as 1, 10, 100, each value is far from those before it.
    return bool(is_usual_code or steps[0 if end < low else -1] < width / 2)


def _written(value: float) -> str:
    return repr(value).removesuffix(".0")
