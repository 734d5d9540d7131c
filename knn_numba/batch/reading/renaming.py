"""Opening tables that have their own names for some of a model's columns, as ``--rename`` says."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from string import digits
from typing import Any

from knn_numba.batch.errors import as_typed
from knn_numba.batch.reading.formats import open_table
from knn_numba.batch.reading.options import Expected, ReadOptions
from knn_numba.batch.reading.table import Table, name_key
from knn_numba.batch.wording import listing


def open_renamed(
    sources: Sequence[Any],
    options: ReadOptions,
    expected: Expected,
    rename: Mapping[str, str],
    trained: Iterable[str],
) -> list[Table]:
    """Open tables in which each key of ``rename`` stands for the column that its value names.

    A column still answers to its own name too. A table that lacks it is left as it is.
    ``trained`` are the columns of the model's training table.
    """
    aliases = {name_key(str(ours)): str(theirs) for theirs, ours in rename.items()}
    if len(aliases) < len(rename):
        raise ValueError("--rename gives two columns the same name.")
    known = set(map(name_key, [*expected.names, *trained]))
    names = [aliases.get(name_key(name), name) for name in expected.names]
    # Numbers name the columns of a file that has no header, whatever the training table's order.
    orders = [] if aliases and all(map(str.isdigit, names)) else expected.orders
    expected = replace(expected, names=names, orders=orders)
    marks = [word.rpartition("=") for word in options.missing]
    own = [f"{theirs}={word}" for name, _, word in marks if (theirs := aliases.get(name_key(name)))]
    options = replace(options, missing=[*options.missing, *own])
    tables = [open_table(source, options, expected) for source in sources]
    for theirs, ours in rename.items():
        if not any(table.has(str(theirs)) for table in tables):
            swapped = name_key(str(theirs)) in known and tables[0].has(str(ours))
            raise ValueError(
                f"--rename names {theirs!r}, but {tables[0].source} has only "
                f"{listing(tables[0].names)}."
                + (f" The file's own name goes first: {ours}={theirs}." if swapped else "")
            )
        if name_key(str(ours)) not in known:
            raise ValueError(
                f"--rename names {ours!r}, which the model or reference does not have."
            )
    for table in tables:
        table.aliases = {ours: theirs for ours, theirs in aliases.items() if table.has(theirs)}
        table.advice = f"{table.advice} {_renaming_advice(table, expected, known)}".strip()
    return tables


def _renaming_advice(table: Table, expected: Expected, known: set[str]) -> str:
    """Offer, for each absent column, an unknown one with a like name or in the same place."""
    spare = [name for name in table.names if name_key(name) not in known and name.strip(digits)]
    offers = []
    for place, name in enumerate(expected.orders[0] if expected.orders and spare else []):
        if name in expected.names and not table.has(name):
            guesses = [*get_close_matches(name, spare), *table.names[place : place + 1]]
            if guess := next((each for each in guesses if each in spare), None):
                spare.remove(guess)
                offers.append(("--rename", f"{guess}={name}"))
    return f"If only the names differ, say {as_typed(offers)}." if offers else ""
