"""What in a training table needs the user's decision, each worded with the options to settle it."""

import pyarrow as pa
import pyarrow.compute as pc

from knn_numba.batch.errors import BadColumn, Decision, Option, as_typed
from knn_numba.batch.parsing import cells, scalars
from knn_numba.batch.parsing.cell_format import (
    decimal_marks,
    likely_date_orders,
    likely_decimal_mark,
)
from knn_numba.batch.reading.chunk import Chunk, Column
from knn_numba.batch.wording import listing

MAX_LEVELS = 200
MAX_DECLARED_LEVELS = 2_000
FEW_LEVELS = 20  # Up to this many, levels that occur once do not suggest an id.

_MOST_GAP_WORDS = 3  # More kinds of unreadable cell than this are unlikely to be marks for gaps.


def for_reading_options(whole: Chunk, column: Column, parsed: cells.Parsed) -> list[Decision]:
    """Ask for ``--decimal`` or ``--dates``, if some cell is ambiguous without it."""
    if not parsed.flags:
        return []
    row = min(parsed.flags)
    if (flag := parsed.flags[row]) == "--decimal":
        if len(decimal_marks(column)) > 1:  # Then neither choice would read them all.
            problem = "has a comma, but other cells have a decimal point. Write them all one way."
            return [Decision(f"{whole.where(row)}, {column.fault(row, problem)}")]
        value = likely_decimal_mark(column)
    else:
        value = likely_date_orders(column)[0]
    return [Decision(f"{whole.where(row)}, {parsed.faults[row]}.", [(flag, value)])]


def unreadable_rows(parsed: cells.Parsed) -> list[int]:
    """Return the rows, in order, whose faults no reading option would settle."""
    return sorted(parsed.faults.keys() - parsed.flags.keys())


def as_gaps(column: Column, rows: list[int]) -> list[Option]:
    """Return the options that would make these cells missing, if they are few enough to be gaps."""
    if column.cells.type != pa.string():
        return []
    words = cells.as_text(column).take(rows).unique().to_pylist()
    return [("--missing", word) for word in words] if len(words) <= _MOST_GAP_WORDS else []


def for_bad_cells(
    whole: Chunk, column: Column, parsed: cells.Parsed, *, is_needed: bool
) -> list[Decision]:
    """Say what could be done about a feature's cells that are not of its kind.

    One that ``is_needed``, as a latitude is, can be neither dropped nor made a category.
    """
    decisions = for_reading_options(whole, column, parsed)
    if not (rows := unreadable_rows(parsed)):
        return decisions
    gaps, as_codes = as_gaps(column, rows), [("--categorical", column.name)]
    choices = [(gaps, "if it marks a gap")] if gaps else []
    if column.cells.type == pa.string() and not is_needed:
        n_levels = len(cells.categories(column).values.dictionary)
        # A few levels, of which one is like "3+", are more likely to be codes than to have gaps.
        has_digits = not gaps or any(char.isdigit() for _, word in gaps for char in word)
        if n_levels <= min(MAX_LEVELS, max(FEW_LEVELS, len(column.cells) // 2)):
            place = 0 if has_digits and n_levels <= FEW_LEVELS else len(choices)
            choices.insert(place, (as_codes, "if the column holds codes"))
    choices += [] if is_needed else [([("--drop", column.name)], "to leave it out")]
    more = f", and {len(rows) - 1:,} more cannot be read" if len(rows) > 1 else ""
    problem = f"{whole.where(rows[0])}, {parsed.faults[rows[0]]}{more}."
    if not choices:
        return [*decisions, Decision(problem)]
    advice = ", or ".join(f"{as_typed(options)} {when}" for options, when in choices)
    return [*decisions, Decision(f"{problem} Correct it, or say {advice}.", choices[0][0])]


def for_bad_column(whole: Chunk, error: BadColumn) -> Decision:
    problem, (flag, name) = f"{whole.where(error.position)}, {error}.", error.option
    if flag == "--drop":
        as_codes = as_typed([("--categorical", name)])
        problem += f" Leave it out, convert it to one unit, or say {as_codes} if it holds codes."
    return Decision(problem, [error.option])


def for_levels(
    name: str, values: pa.DictionaryArray, *, declared: bool, whole: bool
) -> list[Decision]:
    """Refuse text that names rows rather than groups them. These may be only the first rows."""
    n_levels, limit = len(values.dictionary), MAX_DECLARED_LEVELS if declared else MAX_LEVELS
    if n_levels > limit:
        reason = f"the limit is {limit:,}"
    elif whole and not declared and n_levels > max(FEW_LEVELS, len(values) // 2):
        reason = "nearly one for each row"
    else:
        return []
    could_declare = not declared and n_levels <= MAX_DECLARED_LEVELS
    problem = (
        f"Column {name!r} has too many levels to be a category: "
        f"{'' if whole else 'at least '}{n_levels:,}, {reason}. Leave it out with --drop, name "
        "it with --id if it identifies rows, or compare its spelling with --text"
        f"{' (--categorical insists)' if could_declare else ''}."
        f"{' If it holds amounts, say --numeric.' if cells.are_floats(values.dictionary) else ''}"
    )
    return [Decision(problem, [("--drop", name)])]


def for_case(column: Column, values: pa.DictionaryArray, merged: list[list[str]]) -> list[Decision]:
    """Ask before spellings merge into a category's only level. They must have meant something."""
    if column.options.case or not merged or pc.not_equal(values.dictionary, "").true_count > 1:
        return []
    if len({scalars.level(text, keep_case=True) for text in merged[0]}) == 1:
        return []
    problem = (
        f"In {column.name!r}, {listing(merged[0])} differ only in letter case, so one level would "
        "be left. Say --case keep to tell them apart, or --case ignore."
    )
    return [Decision(problem, [("--case", "keep")])]


def for_totals(whole: Chunk, rows: list[int]) -> list[Decision]:
    if not rows:
        return []
    problem = (
        f"{whole.where(rows[0])}: the last row adds up those above it, so it may be a "
        "totals row. Say --totals drop or --totals keep."
    )
    return [Decision(problem, [("--totals", "drop")])]
