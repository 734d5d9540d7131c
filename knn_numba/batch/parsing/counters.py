"""Whole numbers that name rows rather than measure them.

As a feature, such a column makes neighbours of the rows that are adjacent in the file. A file that
is sorted by its target then scores well on nothing else.
"""

import re
from collections.abc import Callable, Sequence

import numpy as np

from knn_numba.batch.errors import Decision
from knn_numba.batch.parsing import advice, cells
from knn_numba.batch.parsing.training_set import TrainingColumn
from knn_numba.batch.reading.chunk import Column
from knn_numba.runtime.arrays import Array

COUNTS_ROWS = "it counts the rows"

_PANDAS_INDEX = re.compile(r"(?i)unnamed: 0(\.\d+)*")
_ID = re.compile(r"(?i:(.*[\W_])?id)|.*[a-z]I[dD]")
_COUNTER = re.compile(r"(?i)(.*[\W_])?(no|nr|num|number|index|idx|row|rownames?|seq|serial|#)\.?")
# These names suggest an id only if its values are nearly distinct, and never as a plain word.
_LOOSE_ID = re.compile(r"(?i:.*id|id[\W_].*|.*(account|acct)no)|[iI]d[A-Z].*|.*[a-z](No|Nr|Number)")
_PLAIN_WORD = re.compile(
    r"(?i).*(paid|valid|lipid|acid|fluid|liquid|solid|hybrid)"
    r"|(.*[\W_])?(aid|bid|covid|grid|humid|mid|rapid|void)"
)
_CYCLE_UNIT = re.compile(
    r"(?i)(.*[\W_])?(second|sec|minute|hour|hr|(week)?day|dow|doy|week|wk|month|mnth|quarter|season)"
    r"s?([\W_]?of[\W_]?[a-z]+|[\W_](no|nr|num|number|index))?"
)

# With fewer rows than these, a measurement may by chance count up, rise, or have no repeats.
_FEWEST_COUNTED, _FEWEST_RISING, _FEWEST_DENSE = 5, 8, 30
_CYCLES = frozenset([7, 12, 24, 28, 29, 30, 31, 52, 53, 60, 365, 366])  # Of calendars and clocks.
_MOMENT = re.compile(r"(?i)date|day|time|year|epoch|_at$|(^|_)ts$")
_YEARS = range(1700, 2101)
_FIRST_CELLS = 64
_NEARLY_ALL = 0.9


def are_long_digits(written: Column, values: Array) -> bool:
    """Say whether most cells are whole numbers with more digits than a float keeps."""
    if 2 * np.count_nonzero(np.abs(values) >= 2.0**53) <= np.count_nonzero(~np.isnan(values)):
        return False
    return not cells.matching(cells.present_text(written), r"[^-\d]").any()


def find_counters(
    numbers: Sequence[TrainingColumn], by_file: Callable[[Array], list[Array]], n_features: int
) -> tuple[list[str], list[Decision]]:
    """Return the ``numbers`` that count the rows, and questions about those that may be ids.

    If all ``n_features`` are counters, or all are doubtful, they must be what the user meant,
    unless their names say not or they are too long to be measured.
    """
    counters, doubts = [], []
    for column in numbers:
        name, values = column.name, column.values
        if column.format.unit or not (_are_whole(values[:_FIRST_CELLS]) and _are_whole(values)):
            continue
        if not (runs := [own for run in by_file(values) if len(own := run[~np.isnan(run)])]):
            continue
        if column.is_too_long:
            doubts.append((column, "holds whole numbers too long for a measurement", "id"))
        elif not _is_counter(name, runs):
            if sign := _sign_of_id(name, runs):
                doubts.append((column, sign, _likeliest(name, np.concatenate(runs))))
        elif _CYCLE_UNIT.fullmatch(name):
            doubts.append((column, "counts the rows", "id"))
        else:
            counters.append(name)
    questions = [
        advice.for_id(column.name, sign, likeliest)
        for column, sign, likeliest in doubts
        if len(doubts) < n_features or _is_named(column.name) or column.is_too_long
    ]
    if len(counters) < n_features:
        return counters, questions
    problem = "Column {!r} counts the rows, and there is no other feature."
    named = filter(_is_named, counters)
    return [], [advice.for_no_feature(problem.format(n), [n], is_safe=False) for n in named]


def _are_whole(values: Array) -> bool:
    return not (np.floor(values) < values).any()


def _is_named(name: str) -> bool:
    return any(pattern.fullmatch(name) for pattern in (_PANDAS_INDEX, _ID, _COUNTER))


def _is_counter(name: str, runs: list[Array]) -> bool:
    """Say whether the values count from 0 or 1, through all the files or afresh in each."""
    if _PANDAS_INDEX.fullmatch(name):
        return True
    values, is_named = np.concatenate(runs), _is_named(name)
    if not _counts(values):
        is_cycle = max(map(len, runs)) in _CYCLES  # A file for each day has the hours 0 to 23.
        if (is_cycle and not is_named) or not all(map(_counts, runs)):
            return False
        values = max(runs, key=len)
    in_order = (np.diff(values) == 1).all()
    return len(values) >= (2 if is_named else _FEWEST_COUNTED if in_order else _FEWEST_RISING)


def _counts(values: Array) -> bool:
    """Say whether these are the first whole numbers from 0 or 1, in any order."""
    return bool(values.min() in (0, 1) and np.ptp(values) == len(values) - 1 and _differ(values))


def _differ(values: Array) -> bool:
    return bool(np.diff(np.sort(values)).all())


def _nearly_differ(values: Array) -> bool:
    return len(np.unique(values)) >= _NEARLY_ALL * len(values)


def _sign_of_id(name: str, runs: list[Array]) -> str | None:
    """Say what makes a column look like an id, if anything does."""
    values, steps = np.concatenate(runs), np.concatenate([np.diff(run) for run in runs])
    n_onward, way = max((np.sum(steps > 0), "rising"), (np.sum(steps < 0), "falling"))
    if len(steps) + 1 >= _FEWEST_RISING and n_onward >= _NEARLY_ALL * len(steps):
        if n_onward == len(steps):
            return f"holds distinct, {way} whole numbers"
        if _nearly_differ(values):
            return f"holds whole numbers, nearly all distinct and {way}"
    n_rows, span = len(values), np.ptp(values) + 1
    if _FEWEST_DENSE <= n_rows <= span < 1.5 * n_rows and _differ(values):
        return "holds distinct whole numbers with few gaps"
    if span > 60 and span not in _CYCLES and np.count_nonzero(steps == 1) >= _NEARLY_ALL * n_rows:
        return "goes up by one in nearly every row"
    # Two values are as far apart whether they are amounts or codes.
    if (_ID.fullmatch(name) or name.lower() == "index") and len(np.unique(values)) > 2:
        return "holds whole numbers and has such a name"
    is_hinted = _COUNTER.fullmatch(name) or _LOOSE_ID.fullmatch(name)
    if is_hinted and not _PLAIN_WORD.fullmatch(name) and n_rows >= _FEWEST_RISING:
        return "has such a name, and few repeats" if _nearly_differ(values) else None
    return None


def _likeliest(name: str, values: Array) -> str:
    """Say what doubtful whole numbers most likely are, as `advice.for_id` takes it.

    The amounts by which a file is sorted rise too, but in uneven steps and over a wide range.
    """
    distinct = np.unique(values)
    if len(distinct) <= min(advice.MAX_LEVELS, len(values) // 2):
        return "codes"
    if _is_named(name) or _LOOSE_ID.fullmatch(name):
        return "id"
    if _MOMENT.search(name) or (distinct[0] in _YEARS and distinct[-1] in _YEARS):
        return "amount"
    steps = np.diff(distinct)
    is_even = 2 * np.count_nonzero(steps == steps.min()) > len(steps)
    return "id" if is_even or 10 * np.ptp(distinct) < distinct[0] else "unknown"
