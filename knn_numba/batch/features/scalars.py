"""Reading one cell's text as a gap, a number, a boolean or a category, or saying why it is none."""

import re
import unicodedata

from knn_numba.batch.errors import BadCell
from knn_numba.batch.features import units
from knn_numba.batch.io.chunk import Column
from knn_numba.batch.io.options import ReadOptions
from knn_numba.batch.io.table import name_key

_MISSING = frozenset(["", "na", "n/a", "#n/a", "<na>", "nan", "-nan", "nat", "null", "none"])
PLAUSIBLE_LEVELS = frozenset(["nat", "none"])  # As categories, these are not missing.
BOOLEANS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
AMBIGUOUS_MARK = "could have decimals or thousands (say --decimal , or --decimal .)"

# Both Python and Arrow use these patterns. The loose ones match what was meant as a number or a
# vector, such as ">1,500", whether or not it can be read.
NUMBER = r"^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?$"
LOOSE_NUMBER = r"^[-+−($€£¥<>~ ]*[.,]?\pN[\pN.,'’\pZ]*([eE][+-]?\d+)?([%$€£)°-]*|\pZ\PN{1,8})$"  # noqa: RUF001
LOOSE_VECTOR = r"(?s)^\[\s*[-+.\d].*\]$"
ONE_GROUP = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"  # Its mark could be of either kind, as in 1.500.

# By decimal mark, the numbers whose digits are grouped in threes, or in twos as they are in India.
_GROUPED = {
    mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}({group}\d\d)*([{group} ']\d{{3}})+(\{mark}\d*)?")
    for mark, group in ((".", ","), (",", r"\."))
}


def missing_words(options: ReadOptions) -> frozenset[str]:
    """Return the words for a missing cell, in lower case."""
    return _MISSING.union(word.strip().lower() for word in options.missing)


def missing_numbers(options: ReadOptions) -> list[float]:
    """Return the numbers, such as -999, that stand for a missing cell."""
    return [float(word) for word in options.missing if re.match(NUMBER, word)]


def own_missing_numbers(column: Column) -> tuple[str, ...]:
    """Return the numbers that ``--missing NAME=NUMBER`` gives for this column alone."""
    pairs = [word.rpartition("=")[::2] for word in column.options.missing if "=" in word]
    own = [word for name, word in pairs if name_key(name) == name_key(column.name)]
    return tuple(word for word in own if re.match(NUMBER, word))


def number(text: str, column: Column) -> float:
    """Read a number in the column's unit. Thousands may be grouped once the mark is known."""
    if not (amount := units.split(text)):
        if re.fullmatch(r"\([\d.,]+\)|[\d.,]+-", text):
            raise BadCell("is not a number (if it is negative, put a minus sign in front)")
        raise BadCell("is not a number")
    digits, unit = amount
    if unit != column.unit and (unit or units.is_multiplier(column.unit)):
        if not (column.unit or units.is_known(unit)):
            raise BadCell("is not a number")
        usual = f"is in {column.unit!r}" if column.unit else "has no unit"
        raise BadCell(f"is in another unit: the column {usual}")
    mark = column.options.decimal
    if mark is None and (unit or has_both_marks(digits) or re.search("[ ']", digits)):
        if re.match(ONE_GROUP, digits):
            raise BadCell(AMBIGUOUS_MARK, "--decimal")
        mark = decimal_mark(digits) or "."
    if mark is None and "," in digits:
        raise BadCell(AMBIGUOUS_MARK, "--decimal")
    mark = mark or "."
    if _GROUPED[mark].fullmatch(digits):
        digits = re.sub(rf"[^-\d{mark}]", "", digits)
    if (other := "," if mark == "." else ".") in digits:
        raise BadCell(f"is not a number with --decimal {mark} (if need be, say --decimal {other})")
    if not re.match(NUMBER, digits := digits.replace(mark, ".")):
        raise BadCell("is not a number")
    return float(digits)


def has_both_marks(digits: str) -> bool:
    return "." in digits and "," in digits


def decimal_mark(digits: str) -> str | None:
    """Return the decimal mark that a number shows its column to have, if it shows one."""
    marks = re.findall("[.,]", digits)
    if not marks or re.match(ONE_GROUP, digits):
        return None
    if len(marks) > 1 and len(set(marks)) == 1:  # Only a mark that groups can be repeated.
        return "." if marks[0] == "," else ","
    return str(marks[-1])


def boolean(text: str, column: Column) -> float:
    """Read true, yes or 1, and false, no or 0."""
    word = level(text)
    if word in ("0", "1"):
        return float(word)
    if word not in BOOLEANS:
        raise BadCell("is neither true nor false")
    return BOOLEANS[word]


def level(text: str, keep_case: bool = False) -> str:
    """Reduce a category to what matters: 'New  York.' is 'new york', and '7.0' is '7'."""
    text = unicodedata.normalize("NFKC", text)
    plain = " ".join((text if keep_case else text.lower()).split())
    return re.sub(r"^(-?\d+)\.0+$|(?<=\w)\.$", r"\1", plain)
