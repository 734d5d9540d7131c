"""The order in which people expect names: emb_2 before emb_10."""

import re
from pathlib import PurePath


def natural_key(name: str) -> str:
    """Return a key that sorts the numbers in names by value, and all else by code point."""
    return re.sub("0*([0-9]+)", lambda number: f"{len(number[1]):09}{number[1]}", name)


def path_key(path: str | PurePath) -> list[tuple[str, str]]:
    """Return a key that sorts paths folder by folder, in one order on every system."""
    return [(natural_key(part), part) for part in PurePath(path).parts]
