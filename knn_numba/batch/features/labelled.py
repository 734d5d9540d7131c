"""Making a `TrainingSet` of files or frames: each column's role, kind and values."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from knn_numba.batch.errors import BadColumn, Decision, NeedsDecisions
from knn_numba.batch.features import cells, decisions
from knn_numba.batch.features.cell_format import CellFormat
from knn_numba.batch.features.ids import as_ids
from knn_numba.batch.features.kept import KeptColumns
from knn_numba.batch.features.kinds import kind_of
from knn_numba.batch.features.notes import column_notes, gap_notes, row_notes
from knn_numba.batch.features.target import TASKS, no_target, read_target
from knn_numba.batch.features.text import texts
from knn_numba.batch.features.training import TableSchema, TrainingColumn, TrainingSet
from knn_numba.batch.features.vectors import parse_vectors
from knn_numba.batch.features.whole import read_whole
from knn_numba.batch.io.arrays import ArrayTable
from knn_numba.batch.io.chunk import Chunk, Column
from knn_numba.batch.io.delimited import DelimitedTable
from knn_numba.batch.io.formats import open_table
from knn_numba.batch.io.inputs import Inputs, find_inputs, notes_of
from knn_numba.batch.io.options import Expected, ReadOptions
from knn_numba.batch.io.table import Table, name_key
from knn_numba.batch.wording import as_names, check_choice, counted, listing
from knn_numba.neighbors.voters import row_weights
from knn_numba.runtime.arrays import Array
from knn_numba.voting.class_weight import MOST_WEIGHT

_LEAST_ADDENDS = 4
_PARSERS = cells.SCALAR_PARSERS | {
    "category": cells.categories,
    "vector": parse_vectors,
    "text": texts,
}


def read_training_set(
    inputs: Inputs,
    target: str | None,
    *,
    id: str | None = None,
    features: Sequence[str] = (),
    drop: Sequence[str] = (),
    categorical: Sequence[str] = (),
    task: str | None = None,
    reading: ReadOptions | None = None,
    lat: str | None = None,
    lon: str | None = None,
    text: Sequence[str] = (),
    keep: Sequence[str] = (),
    sample_weight: str | None = None,
) -> TrainingSet:
    """Read the inputs as one table, and leave out the rows that lack the target, if it has one.

    All that needs the user's decision is gathered, and raised at once as `NeedsDecisions`.
    """
    check_choice("--task", task, (None, *TASKS))
    for flag, value in (("--task", task), ("--sample-weight", sample_weight)):
        if value is not None and target is None:
            raise ValueError(f"{flag} needs a --target.")
    features, drop, categorical, text, keep = map(
        as_names, (features, drop, categorical, text, keep)
    )
    features += text
    ordered_by: Any = "features" if features else "name"
    if lat is not None or lon is not None:
        if lat is None or lon is None or features or name_key(str(lat)) == name_key(str(lon)):
            raise ValueError(
                "--lat and --lon name two columns together, in place of --features or --text."
            )
        features, ordered_by = [str(lat), str(lon)], "coordinates"
    target = None if target is None else str(target)
    roles = [str(name) for name in (target, sample_weight, id) if name is not None]
    expected = Expected([*roles, *features, *drop, *categorical, *keep])
    tables = [open_table(item, reading or ReadOptions(), expected) for item in find_inputs(inputs)]
    first = tables[0]
    labels_apart = target is not None and target.lower().endswith(".npy") and not first.has(target)
    first.locate(expected.names[labels_apart:])
    roles, keep = _as_written(first, roles[labels_apart:]), _as_written(first, keep)
    id = None if id is None else roles[-1]
    sample_weight = None if sample_weight is None else _as_written(first, [str(sample_weight)])[0]
    others = [*roles[1:], *_as_written(first, features)]
    if target is not None and not labels_apart and roles[0] in others:
        raise ValueError("The target cannot also be the id, the weight or a feature.")
    coordinates = features if ordered_by == "coordinates" else []
    declared = _declared_kinds(first, categorical, text, coordinates, drop)
    names, unused = _choose_features(tables, roles, features, drop, set(keep) - set(declared))

    needed = [*dict.fromkeys([*roles, *names, *keep])]
    may_have_levels = [name for name in names if declared.get(name, "category") == "category"]
    whole, undecided = read_whole(tables, needed, may_have_levels, declared)
    source = first.source if len(tables) == 1 else f"the table of {counted(len(tables), 'input')}"
    stored = [whole.columns[name] for name in dict.fromkeys(keep) if name in whole.columns]
    id_column = None if id is None else whole.columns.get(id)  # It may be a feature too.
    weight_column = None if sample_weight is None else whole.columns.get(sample_weight)
    words = [name for name in names if declared.get(name) == "text"]
    notes = [note for name in words for note in gap_notes(whole.columns[name])]
    found = no_target(whole.n_rows)
    if target is not None:
        labels = _read_labels(target, whole, source) if labels_apart else whole.columns[roles[0]]
        target = labels.name
        try:
            found = read_target(whole, labels, task)
        except NeedsDecisions as error:
            undecided = [*error.decisions, *undecided]
    columns = []
    for name in [name for name in names if name in whole.columns]:
        try:
            if column := _parse_feature(whole, whole.columns.pop(name), declared.get(name)):
                columns.append(column)
            else:
                unused[name] = "every cell is missing"
        except NeedsDecisions as error:
            undecided += error.decisions
    totals = _totals_rows(tables, whole, columns)
    if undecided:
        asks = first.options.totals is None
        raise NeedsDecisions([*undecided, *decisions.for_totals(whole, totals if asks else [])])
    totals = [row for row in totals if found.present[row]]
    if totals and first.options.totals is None:
        raise NeedsDecisions(decisions.for_totals(whole, totals))
    if not len(found.values):
        raise ValueError(f"The target {target!r} is missing in every row of {source}.")
    if len(columns) < (2 if ordered_by == "coordinates" else 1):
        use = "measure distances on" if target is None else f"learn from besides {target!r}"
        empty = [name for name in names if name in unused]
        cause = f": every cell of {listing(empty)} is missing" if empty else ""
        raise ValueError(f"{source} has no column to {use}{cause}.")

    notes = [*notes_of(tables), *notes, *column_notes(columns)]
    labelled, kept = np.flatnonzero(found.present), KeptColumns.of(stored)
    is_used = ~np.isin(labelled, totals)
    if len(used := labelled[is_used]) < whole.n_rows:
        kept = kept.take(used)
        for position, column in enumerate(columns):
            columns[position] = column.take(used)
    schema = TableSchema(
        target=target,
        task=found.task,
        id=id,
        unused=unused,
        missing=list(first.options.missing),
        n_unlabelled=whole.n_rows - len(labelled),
        columns=first.stored_names,
        has_header=first.has_header,
        separator=first.options.separator,
        target_format=found.format,
        sample_weight=sample_weight,
    )
    ids = pa.array(used + 1) if id_column is None else as_ids(id_column).take(used)
    from_array = all(isinstance(table, ArrayTable) for table in tables)
    targets = found.values[is_used]
    weights = None if weight_column is None else _read_weights(whole, weight_column, used)
    training = TrainingSet(
        source, schema, columns, targets, ids, from_array, ordered_by, notes, kept, weights
    )
    return replace(training, notes=[*notes, *row_notes(training)])


def _as_written(table: Table, names: Sequence[str]) -> list[str]:
    return [table.names[position] for position in table.locate(names)]


def _declared_kinds(
    table: Table, categorical: list[str], text: list[str], coordinates: list[str], drop: list[str]
) -> dict[str, str]:
    """Return the kind of each column for which an option settles it."""
    kinds = dict.fromkeys(_as_written(table, categorical), "category")
    kinds |= dict.fromkeys(_as_written(table, text), "text")
    numbers = dict.fromkeys(_as_written(table, coordinates), "number")
    if numbers.keys() & {*kinds, *_as_written(table, drop)}:
        raise ValueError("--lat and --lon must be numbers that are not dropped or categorical.")
    return kinds | numbers


def _choose_features(
    tables: list[Table], roles: list[str], features: list[str], drop: list[str], kept: set[str]
) -> tuple[list[str], dict[str, str]]:
    """Return the features, and why each column that has no other use is unused.

    The order of summation decides near ties, so the file's order of columns must not set it.
    """
    table = tables[0]
    chosen, dropped = _as_written(table, features), set(_as_written(table, drop))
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


def _natural_order(name: str) -> tuple[list[Any], str]:
    """Sort x2 before x10."""
    parts = re.split("([0-9]{1,18})", name_key(name))
    return [int(part) if i % 2 else part for i, part in enumerate(parts)], name


def _read_labels(path: str, whole: Chunk, source: str) -> Column:
    table = ArrayTable(Path(path), ReadOptions())
    if (table.n_rows, len(table.stored_names)) != (whole.n_rows, 1):
        raise ValueError(
            f"{path} must hold one target for each of the {whole.n_rows:,} rows of {source}."
        )
    (column,) = read_whole([table], table.stored_names)[0].columns.values()
    return column._replace(name=Path(path).name)


def _parse_feature(whole: Chunk, column: Column, declared: str | None) -> TrainingColumn | None:
    """Return None for a column that has only gaps. Raises `NeedsDecisions`."""
    try:
        if (kind := declared or kind_of(column)) is None:
            return None
        written = CellFormat.learn(column, kind)
        parsed = _PARSERS[kind](written.applied_to(column))
    except BadColumn as error:
        raise NeedsDecisions([decisions.for_bad_column(whole, error)]) from error
    except ValueError as error:  # The column's type has no text, as a struct has none.
        decision = Decision(f"{error} Leave it out with --drop.", [("--drop", column.name)])
        raise NeedsDecisions([decision]) from error
    if kind == "category":
        undecided = decisions.for_levels(
            column.name, parsed.values, declared=bool(declared), whole=True
        )
    else:
        undecided = decisions.for_bad_cells(whole, column, parsed, is_needed=bool(declared))
    if undecided:
        raise NeedsDecisions(undecided)
    found = TrainingColumn(column.name, kind, parsed.values, written)
    return None if declared in ("text", "number") and found.missing().all() else found


def _read_weights(whole: Chunk, column: Column, used: Array) -> Array | None:
    """Return the weights of the rows that are ``used``, each of which must have one."""
    with whole.naming_the_place():
        parsed = _PARSERS["number"](CellFormat.learn(column, "number").applied_to(column))
    if parsed.faults:
        raise whole.error(parsed.faults, "--sample-weight needs a column of numbers.")
    name, weights = column.name, parsed.values
    if len(wrong := used[~((weights[used] >= 0) & (weights[used] <= MOST_WEIGHT))]):
        found = "missing" if np.isnan(weight := weights[wrong[0]]) else f"{weight:g}"
        advice = f"--sample-weight needs a number from 0 to {MOST_WEIGHT:g} in every row."
        raise whole.error({int(wrong[0]): f"column {name!r} is {found}"}, advice)
    return row_weights(weights[used], len(used))


def _totals_rows(tables: list[Table], whole: Chunk, columns: list[TrainingColumn]) -> list[int]:
    """Find the last rows of text files that, whatever their label, add up the rows above them."""
    typed_by_hand = {table.source for table in tables if isinstance(table, DelimitedTable)}
    rows, stop = [], 0
    for source, _, n_rows, _ in [] if tables[0].options.totals == "keep" else whole.places:
        stop += n_rows
        numbers = [c.values[stop - n_rows : stop] for c in columns if c.kind == "number"]
        numbers = [values for values in numbers if not np.isnan(values[-1])]
        if source in typed_by_hand and 2 * sum(map(_ends_in_its_sum, numbers)) > len(numbers):
            rows.append(stop - 1)
    return rows


def _ends_in_its_sum(values: Array) -> bool:
    last, sizes = values[-1], np.abs(values[:-1])
    if np.count_nonzero(sizes > 0) < _LEAST_ADDENDS or abs(last) <= np.nanmax(sizes):
        return False  # It could be chance.
    with np.errstate(over="ignore"):
        return bool(np.isclose(np.nansum(values[:-1]), last, rtol=1e-4, atol=0))
