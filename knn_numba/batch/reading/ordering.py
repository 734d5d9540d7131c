"""The order in which people expect names: emb_2 before emb_10."""

import re
from pathlib import PurePath

_NUMBER = re.compile("[0-9]+")


def natural_key(name: str) -> str:
    """Return a key that sorts the numbers in names by value, and all else by code point."""
    return _NUMBER.sub(_with_length, name)


def path_key(path: str | PurePath) -> list[tuple[str, str]]:
    """Return a key that sorts paths folder by folder, in one order on every system."""
    return [(natural_key(part), part) for part in PurePath(path).parts]


def _with_length(number: re.Match[str]) -> str:
    digits = number[0].lstrip("0")
    return f"{len(digits):09}{digits}"
