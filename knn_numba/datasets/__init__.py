"""Two small public tables to try things on. ``README.md`` in this folder gives their credit."""

from pathlib import Path

__all__ = ["table_path"]

_NAMES = ("iris", "breast_cancer")


def table_path(name: str) -> Path:
    """Return the path of a shipped CSV file, whose last column is the target.

    Parameters
    ----------
    name : {"iris", "breast_cancer"}
    """
    if name not in _NAMES:
        raise ValueError(f"name must be one of {_NAMES}, got {name!r}.")
    return Path(__file__).with_name(f"{name}.csv")
