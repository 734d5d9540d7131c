"""Which of a table's columns the options make features, and of what kind, from its header alone."""

from collections.abc import Sequence
from typing import Any

from knn_numba.batch.options import ColumnOptions
from knn_numba.batch.reading.ordering import natural_key
from knn_numba.batch.reading.table import Table, name_key
from knn_numba.batch.wording import listing


def place_columns(options: ColumnOptions) -> list[str]:
    """Return the latitude's column and the longitude's, if they are given."""
    if not (names := [name for name in (options.lat, options.lon) if name is not None]):
        return []
    keys = set(map(name_key, names))
    if len(keys) < 2 or options.text or not keys.issuperset(map(name_key, options.features)):
        raise ValueError(
            "--lat and --lon name two columns together, in place of --features or --text."
        )
    return names


def as_written(table: Table, names: Sequence[str]) -> list[str]:
    return [table.names[position] for position in table.locate(names)]


def declared_kinds(table: Table, names_by_kind: dict[str, Sequence[str]]) -> dict[str, str]:
    """Return the kind of each column for which an option settles it."""
    kinds: dict[str, str] = {}
    for kind, names in names_by_kind.items():
        for name in as_written(table, names):
            if kinds.setdefault(name, kind) != kind:
                raise ValueError(f"The options make {name!r} both a {kinds[name]} and a {kind}.")
    return kinds


def choose_features(
    tables: list[Table], roles: list[str], features: list[str], drop: Sequence[str], kept: set[str]
) -> tuple[list[str], dict[str, str]]:
    """Return the features, and why each column that has no other use is unused.

    The order of summation decides near ties, so the file's order of columns must not set it.
    """
    table = tables[0]
    chosen, dropped = as_written(table, features), set(as_written(table, drop))
    others = [name for name in table.names if name and name not in roles and name not in kept]
    fixed = _fixed_keys(tables)
    wanted = dict.fromkeys(chosen or sorted(set(others) - fixed, key=_natural_order))
    passed_over = "not among --features" if chosen else "a folder's name, the same for every file"
    unused = {
        name: "dropped" if name in dropped else passed_over
        for name in others
        if name in dropped or name not in wanted
    }
    unused |= {f"(column {i})": "it has no name" for i, n in enumerate(table.names, 1) if not n}
    for other in [] if chosen else tables[1:]:
        if extra := [name for name in other.names if name and not table.has(name)]:
            raise ValueError(
                f"{other.source} has the column {listing(extra)}, but {table.source} does not. "
                "Name the columns to learn from with --features."
            )
    return [name for name in wanted if name not in dropped], unused


def _fixed_keys(tables: list[Table]) -> set[str]:
    """Return the Hive keys that have one value. They tell where the files lie, and no more."""
    return {
        name
        for name, value in tables[0].keys.items()
        if all(table.keys.get(name, "") == value for table in tables)
    }


def _natural_order(name: str) -> tuple[Any, str]:
    return natural_key(name_key(name)), name
