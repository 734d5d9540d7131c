"""The options that would settle a doubt about a column, from the likeliest down.

Other modules find the doubts, and only this one says what to do about them. The first choice goes
into the line to paste, unless it could lose a column or a value that is sound.
"""

from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa

from knn_numba.batch.errors import BadColumn, Decision, NeedsDecisions, Option, as_typed
from knn_numba.batch.parsing import cell_format, cells, scalars, vectors
from knn_numba.batch.reading.chunk import Chunk, Column

MAX_LEVELS, MAX_DECLARED_LEVELS = 200, 2_000
FEW_LEVELS = 20  # Up to this many, levels that occur once do not suggest an id.

_MOST_GAP_WORDS = 3  # More kinds of unreadable cell than this are unlikely to be marks for gaps.
_MOST_NAMED = 50  # A line that names more features than this is too long to check.
_SAYS_NO_VALUE = (
    r"(?i)^([\p{Pd}?.*_/]+|\\N|n\W?[ak]\W?|unk(nown)?|missing|undefined|\(?blank\)?|tb[acd]|error"
    r"|not? (available|applicable|known|recorded|reported|specified|data|answer))$"
)
_MEASURED = r"(?i)^[-+]?\d+\.\d+([^.\d]|$)|^p?t?(\d+[dhms]t?){2,}$"  # As 45.12N and 2h30m are.
_ONE_VALUE = ("--decimal", "--dates", "--timezone")
_PURPOSES = {
    "--missing": "if it marks a gap",
    "--categorical": "if it holds codes",
    "--numeric": "if it is an amount",
    "--text": "to compare its spelling",
    "--features": "to use it all the same",
    "--id": "to name the rows by it",
    "--drop": "to leave it out",
}


class Choice(NamedTuple):
    """One way to settle a doubt, and when it suits. One that ``is_safe`` loses nothing sound."""

    options: Sequence[Option]
    purpose: str
    is_safe: bool = True


def _say(flag: str, *values: str, is_safe: bool = True, purpose: str = "") -> Choice:
    return Choice([(flag, value) for value in values], purpose or _PURPOSES[flag], is_safe)


def _offer(problem: str, *choices: Choice, lead: str = "Say") -> Decision:
    """Word a problem with its choices. The safe ones come first, and otherwise keep their order."""
    if not (ranked := sorted((c for c in choices if c.options), key=lambda c: not c.is_safe)):
        return Decision(problem)
    ways = ", or ".join(f"{as_typed(options)} {purpose}" for options, purpose, _ in ranked)
    return Decision(f"{problem} {lead} {ways}.", ranked[0].options if ranked[0].is_safe else ())


def gathered(
    decisions: list[Decision], features: list[str], sound: set[str], shown: set[Option]
) -> NeedsDecisions:
    """Make one error of a table's decisions, without the options that would do harm elsewhere.

    Options serve the whole table. So they must agree with each other and with what other columns
    have ``shown``, leave some of the ``features``, and make a gap of no ``sound`` word. ``--text``
    alone would make its columns the only features, so ``--features`` must name the rest, which is
    done only once nothing about them is in doubt.
    """
    options = {option for decision in decisions for option in decision.options}
    rest = [name for name in features if ("--drop", name) not in options]
    others = [("--features", name) for name in rest if ("--text", name) not in options]
    is_open = len(others) > _MOST_NAMED or not all(decision.options for decision in decisions)
    harmful = {
        flag for flag in _ONE_VALUE if sum(flag == other for other, _ in options | shown) > 1
    }
    harmful.add("--drop" if not rest else "--text" if others and is_open else "")
    safe = []
    for problem, first in decisions:
        does_harm = any(f in harmful or (f == "--missing" and v.lower() in sound) for f, v in first)
        named = others if any(flag == "--text" for flag, _ in first) else []
        safe.append(Decision(problem, () if does_harm else [*first, *named]))
    return NeedsDecisions(safe)


def for_bad_column(whole: Chunk, column: Column, error: BadColumn, role: str = "") -> Decision:
    """Advise on a doubt about a whole column, whose ``role`` is as for `for_bad_cells`."""
    problem = f"{whole.where(error.position)}, {error}."
    if error.option:
        return Decision(problem, [error.option])
    return _offer(problem, *_other_uses(column, role), lead="Correct it, or say")


def for_bad_cells(whole: Chunk, column: Column, parsed: cells.Parsed, role: str) -> list[Decision]:
    """Advise on the cells that are not of their column's kind.

    The ``role`` is "feature", "target", or "needed" for a feature that can be nothing but numbers.
    """
    decisions = [_for_ambiguous(whole, column, parsed)] if parsed.flags else []
    if not (rows := sorted(parsed.faults.keys() - parsed.flags.keys())):
        return decisions
    more = f", and {len(rows) - 1:,} more cannot be read" if len(rows) > 1 else ""
    problem = f"{whole.where(rows[0])}, {parsed.faults[rows[0]]}{more}."
    problem = f"The target mixes numbers with text: {problem}" if role == "target" else problem
    words = column.cells.type == pa.string() and cells.as_text(column).take(rows).unique()
    if not words or _count(words, f"{scalars.OTHER_MINUS}|{vectors.ELIDED}"):
        return [*decisions, Decision(problem)]  # Only writing the file again can mend such cells.
    # A cell with a digit in it has a value, and so may any word that does not say otherwise.
    others, are_gaps = _other_uses(column, role), _count(words, _SAYS_NO_VALUE) == len(words)
    may_be_gaps = are_gaps or not (_count(words, r"\d") or any(c.is_safe for c in others))
    marks = words.to_pylist() if may_be_gaps and len(words) <= _MOST_GAP_WORDS else []
    gaps = _say("--missing", *marks, is_safe=are_gaps)
    return [*decisions, _offer(problem, gaps, *others, lead="Correct it, or say")]


def _for_ambiguous(whole: Chunk, column: Column, parsed: cells.Parsed) -> Decision:
    """Ask for the reading option that the first ambiguous cell needs."""
    row = min(parsed.flags)
    flag, problem = parsed.flags[row], parsed.faults[row]
    if flag == "--dates":
        value = cells.likely_date_orders(column)[0][0]
    elif len(marks := cell_format.decimal_marks(column)) > 1:
        problem = "has a comma, but other cells have a decimal point. Write them all one way."
        return Decision(f"{whole.where(row)}, {column.fault(row, problem)}")
    else:
        value = marks.pop() if marks else "," if column.options.separator == ";" else "."
    return Decision(f"{whole.where(row)}, {problem}.", [(flag, value)])


def _other_uses(column: Column, role: str) -> list[Choice]:
    """Return what else can be made of a column that has sound amounts among its cells."""
    levels, n_rows = cells.categories(column).values.dictionary, len(column.cells)
    has_fractions, repeats = _count(levels, r"\d[.,]\d"), 2 * len(levels) <= n_rows
    are_codes = repeats and len(levels) <= FEW_LEVELS and not has_fractions
    if role == "target":
        return [_say("--task", "classify", is_safe=are_codes, purpose="if it holds classes")]
    could_be = len(levels) <= MAX_LEVELS and (repeats or not has_fractions)
    as_codes = [_say("--categorical", column.name, is_safe=are_codes)] if could_be else []
    return [] if role == "needed" else [*as_codes, _say("--drop", column.name, is_safe=False)]


def for_unusable(name: str, problem: str) -> Decision:
    return _offer(problem, _say("--drop", name, is_safe=False), lead="Convert it, or say")


def for_levels(name: str, values: pa.Array, *, declared: bool) -> list[Decision]:
    """Advise on text that has too many levels to be a category."""
    levels, limit = values.dictionary, MAX_DECLARED_LEVELS if declared else MAX_LEVELS
    repeats = 2 * len(levels) <= len(values)
    if len(levels) <= limit and (repeats or declared or len(levels) <= FEW_LEVELS):
        return []
    reason = f"the limit is {limit:,}" if len(levels) > limit else "nearly one for each row"
    problem = f"Column {name!r} has too many levels to be a category: {len(levels):,}, {reason}."
    # One word with a digit or an at sign in it, such as N14228, names a thing and says no more.
    are_ids = 2 * (_count(levels, r"^\S*[\d@]\S*$") - _count(levels, _MEASURED)) > len(levels)
    are_sentences = 2 * _count(levels, r"(\S+ ){3}") > len(levels)
    are_codes = repeats and not are_sentences
    uses = {"--categorical": are_codes} if len(levels) <= MAX_DECLARED_LEVELS else {}
    uses |= {"--numeric": False} if cells.are_floats(levels) else {}
    uses |= {"--text": not (are_ids or declared), "--drop": are_ids and not declared, "--id": False}
    return [_offer(problem, *(_say(flag, name, is_safe=safe) for flag, safe in uses.items()))]


def for_id(name: str, sign: str, likeliest: str) -> Decision:
    """Advise on whole numbers that may be an id. They are likeliest "codes", "id" or "amount"."""
    uses = {"--categorical": "codes"} if likeliest == "codes" else {}
    uses |= {"--drop": "id", "--id": "id", "--numeric": "amount"}
    choices = [_say(flag, name, is_safe=use == likeliest) for flag, use in uses.items()]
    problem = f"Column {name!r} {sign}, so it may be an id, unless --features names it."
    return _offer(problem, *choices)


def for_far_value(problem: str, marks: Sequence[str], names: Sequence[str]) -> Decision:
    as_it_is = _say("--numeric", *names, purpose="if it is a real value")
    return _offer(problem, _say("--missing", *marks), as_it_is)


def for_gap_word(problem: str, word: str, *, is_label: bool) -> Decision:
    as_class = _say("--task", "classify", purpose="to keep it as a class")
    as_word = _say("--missing", "", purpose="if only an empty cell does")
    return _offer(problem, _say("--missing", word), as_class if is_label else as_word)


def for_no_feature(problem: str, names: Sequence[str], *, is_safe: bool) -> Decision:
    return _offer(problem, _say("--features", *names, is_safe=is_safe))


def for_task(problem: str, n_values: int) -> Decision:
    as_classes = _say("--task", "classify", is_safe=n_values <= FEW_LEVELS, purpose="for classes")
    return _offer(problem, as_classes, _say("--task", "regress", purpose="for amounts"))


def for_case(problem: str) -> Decision:
    keep = _say("--case", "keep", purpose="if they are different keys or levels")
    return _offer(problem, keep, _say("--case", "ignore", purpose="if they are one"))


def for_axes(problem: str, degrees: Sequence[Option] = ()) -> Decision:
    """Advise on features that may be coordinates. ``degrees`` are the options that name them."""
    as_they_are = _say("--scale", "none", purpose="if they have one unit, such as metres")
    first = Choice(degrees, "for kilometres") if degrees else as_they_are
    return _offer(problem, first, _say("--scale", "standard", purpose="to scale each by itself"))


def for_totals(whole: Chunk, row: int) -> Decision:
    problem = f"{whole.where(row)}: the last row adds up those above it."
    drop = _say("--totals", "drop", purpose="if it is a totals row")
    return _offer(problem, drop, _say("--totals", "keep", purpose="if it is data"))


def _count(texts: pa.Array, pattern: str) -> int:
    return int(cells.matching(texts, pattern).sum())
