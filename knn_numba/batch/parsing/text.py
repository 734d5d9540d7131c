"""Reading free text for its spelling alone."""

import re
import unicodedata
from typing import Any

import pyarrow as pa

from knn_numba.batch.parsing import cells
from knn_numba.batch.reading.chunk import Column

# Accents, control characters and those of no width are dropped. The marks of other scripts, such as
# Devanagari's vowels, are not accents. The letters here do not decompose into plain ones.
_PLAIN: dict[int, Any] = {
    **dict.fromkeys(c for c in [*range(0x20), *range(0x7F, 0xA0)] if not chr(c).isspace()),
    **dict.fromkeys([*range(0x300, 0x370), *range(0x200B, 0x2010), 0xAD, 0x2060, 0xFEFF]),
    **str.maketrans("øłđðħŧı\u2018\u2019", "olddhti''"),
    **{ord("æ"): "ae", ord("œ"): "oe"},
}
# Hebrew and Arabic are usually written without their vowel marks, or the stroke that stretches a
# word. The marks from U+0653 to U+0655 are parts of letters.
_MARKS = [c for c in range(0x591, 0x700) if unicodedata.category(chr(c)) == "Mn"]
_UNPOINTED = _PLAIN | dict.fromkeys({*_MARKS, 0x640} - {0x653, 0x654, 0x655})
_BETWEEN_NUMBERS = re.compile(r"\s(?<=\d\s)\s*(?=\d)")


def plain(text: str, parts_numbers: bool = True, drops_vowels: bool = True) -> str:
    """Drop letter case, accents and spacing: 'São  Paulo' is 'saopaulo'.

    With ``parts_numbers`` a space stays between digits, so that '1 23rd' is not '12 3rd'. With
    ``drops_vowels`` the vowel marks of Hebrew and Arabic count as accents.
    """
    if not (text.isascii() and text.isprintable()):
        bare = unicodedata.normalize("NFKD", text).casefold()
        text = unicodedata.normalize("NFC", bare.translate(_UNPOINTED if drops_vowels else _PLAIN))
    if parts_numbers and _BETWEEN_NUMBERS.search(text):
        return " ".join("".join(part.split()) for part in _BETWEEN_NUMBERS.split(text.lower()))
    return "".join(text.lower().split())


def texts(column: Column, *settings: bool) -> cells.Parsed:
    """Read the cells as `plain` text with its ``settings``, and "" for a missing one."""
    written = cells.words(column).fill_null("").to_pylist()
    return cells.Parsed(pa.array([plain(text, *settings) for text in written], pa.string()), {})
