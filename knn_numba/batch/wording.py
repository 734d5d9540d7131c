"""Lists, counts and choices, as messages word them."""

from collections import Counter
from collections.abc import Sequence

_NAMES_SHOWN = 12
_COLUMNS_SHOWN = 8
_MERGES_SHOWN = 3


def listing(names: Sequence[object], most: int = _NAMES_SHOWN) -> str:
    """Quote the first few of ``names``."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(repr(name)[:200] for name in names[:most]) + more


def counted(count: int, one: str, many: str = "") -> str:
    """Word a count: "1 row", "2,000 rows"."""
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def by_column(counts: Counter[str]) -> str:
    """Word counts of cells: "3 (age 2, height 1)"."""
    parts = [f"{column} {count:,}" for column, count in counts.most_common(_COLUMNS_SHOWN)]
    more = ", ..." if len(counts) > _COLUMNS_SHOWN else ""
    return f"{counts.total():,} ({', '.join(parts)}{more})"


def merges(spellings: Sequence[Sequence[str]]) -> str:
    """Word the spellings that became one level: "merged 'Male' = 'male'"."""
    shown = [" = ".join(repr(each)[:200] for each in same) for same in spellings[:_MERGES_SHOWN]]
    more = len(spellings) - len(shown)
    return f"merged {', '.join(shown)}" + (f" and {more:,} more" if more else "")


def as_names(names: str | Sequence[str] | None) -> list[str]:
    """Take one string as a list of one, not as its letters. A frame's names may be numbers."""
    return [names] if isinstance(names, str) else list(map(str, () if names is None else names))


def check_choice(flag: str, value: object, choices: Sequence[object]) -> None:
    """Refuse a value that an option does not take."""
    if value not in choices:
        named = [choice for choice in choices if choice]
        raise ValueError(f"{flag} must be one of {listing(named)}, got {value!r}.")
