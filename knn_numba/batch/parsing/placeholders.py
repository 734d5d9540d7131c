"""Words such as N/A in labels, texts and keys, where they may be gaps or may be meant."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from knn_numba.batch.errors import Decision
from knn_numba.batch.parsing import advice, cells, scalars
from knn_numba.batch.reading.chunk import Column
from knn_numba.batch.reading.options import ReadOptions

_PLACEHOLDER = re.compile(r"\?+|\.|--+|\\N|\(blank\)")
_LONGEST_GAP_WORD, _MAY_BE_GAP = 8, r"(?i)^(\W|n[au/])"  # They spare `gap_like` most words.


def gap_like(labels: list[str]) -> list[str]:
    """Return the labels that may stand for a missing one. A dash beside a plus is a class."""
    words = scalars.missing_words(ReadOptions()) - scalars.PLAUSIBLE_LEVELS
    words |= set() if "+" in labels else {"-"}
    return [label for label in labels if label.lower() in words or _PLACEHOLDER.fullmatch(label)]


def ask_about_placeholders(column: Column) -> list[Decision]:
    """Ask about words such as N/A in a text or a key, which would make equals of their rows."""
    if "" in column.options.missing:
        return []
    words = cells.words(column).drop_null()
    short = words.filter(pc.less_equal(pc.binary_length(words), _LONGEST_GAP_WORD))
    tally = short.filter(pc.match_substring_regex(short, _MAY_BE_GAP)).value_counts()
    repeated = tally.field("values").filter(pc.greater(tally.field("counts"), 1)).to_pylist()
    questions = []
    for word in gap_like(repeated):
        is_name = word.isalpha() and word.istitle()  # Nan is a city.
        if not (is_name or (word == "NA" and _are_two_letter_codes(words))):
            problem = f"Column {column.name!r} holds {word!r}, and rows with that would match."
            questions.append(advice.for_gap_word(problem, word, is_label=False))
    return questions


def _are_two_letter_codes(words: pa.Array) -> bool:
    """Among such codes, NA is Namibia or North America."""
    are_codes = pc.match_substring_regex(words.unique(), "^[A-Z]{2}$")
    return bool(are_codes.true_count > max(1, are_codes.false_count))
