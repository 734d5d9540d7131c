"""Making a `TrainingSet` of files or frames: each column's role, kind and values."""

from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa

from knn_numba.batch.errors import BadColumn, Decision, NeedsDecisions
from knn_numba.batch.options import ColumnOptions
from knn_numba.batch.parsing import advice, cells, coordinates, scalars
from knn_numba.batch.parsing.cell_format import CellFormat
from knn_numba.batch.parsing.counters import COUNTS_ROWS, are_long_digits, find_counters
from knn_numba.batch.parsing.gaps import is_blank
from knn_numba.batch.parsing.ids import as_ids
from knn_numba.batch.parsing.kept_columns import KeptColumns
from knn_numba.batch.parsing.kinds import kind_of
from knn_numba.batch.parsing.notes import class_notes, code_notes
from knn_numba.batch.parsing.placeholders import ask_about_placeholders
from knn_numba.batch.parsing.roles import (
    as_written,
    choose_features,
    declared_kinds,
    place_columns,
)
from knn_numba.batch.parsing.sentinels import ask_about_last_days, ask_about_sentinels
from knn_numba.batch.parsing.target import TargetColumn, no_target, read_target
from knn_numba.batch.parsing.text import texts
from knn_numba.batch.parsing.totals import totals_rows
from knn_numba.batch.parsing.training_set import TableSchema, TrainingColumn, TrainingSet
from knn_numba.batch.parsing.vectors import parse_vectors
from knn_numba.batch.parsing.whole_columns import read_whole
from knn_numba.batch.reading.arrays import ArrayTable
from knn_numba.batch.reading.chunk import Chunk, Column
from knn_numba.batch.reading.formats import open_table
from knn_numba.batch.reading.inputs import Inputs, find_inputs, notes_of
from knn_numba.batch.reading.options import Expected, ReadOptions
from knn_numba.batch.wording import counted, listing
from knn_numba.neighbors.voters import row_weights
from knn_numba.runtime.arrays import Array
from knn_numba.voting.class_weight import MOST_WEIGHT

_PARSERS = cells.SCALAR_PARSERS | {
    "category": cells.categories,
    "vector": parse_vectors,
    "text": texts,
}


def read_training_set(
    inputs: Inputs, options: ColumnOptions, reading: ReadOptions | None = None
) -> TrainingSet:
    """Read the inputs as one table, and if it has a target, leave out the rows that cannot vote.

    All that needs the user's decision is gathered, and raised at once as `NeedsDecisions`.
    """
    target, task, id, sample_weight = (
        options.target,
        options.task,
        options.id,
        options.sample_weight,
    )
    place = place_columns(options)
    features = place or [*options.features, *options.text]
    roles = [name for name in (target, sample_weight, id) if name is not None]
    named = [*options.drop, *options.categorical, *options.numeric, *options.keep]
    expected = Expected([*roles, *features, *named])
    reading = scalars.with_float32_marks(reading or ReadOptions())
    tables = [open_table(item, reading, expected) for item in find_inputs(inputs)]
    scalars.check_marked_columns(reading, [name for table in tables for name in table.names])
    first = tables[0]
    labels_apart = target is not None and target.lower().endswith(".npy") and not first.has(target)
    first.locate(expected.names[labels_apart:])
    roles, keep = as_written(first, roles[labels_apart:]), as_written(first, options.keep)
    id = None if id is None else roles[-1]
    sample_weight = None if sample_weight is None else as_written(first, [sample_weight])[0]
    others = [*roles[1:], *as_written(first, features)]
    if target is not None and not labels_apart and roles[0] in others:
        raise ValueError("The target cannot also be the id, the weight or a feature.")
    numeric = [*options.numeric, *place]
    kinds = {"category": options.categorical, "text": options.text, "number": numeric}
    declared = declared_kinds(first, kinds)
    if set(as_written(first, place)) & set(as_written(first, options.drop)):
        raise ValueError("--lat and --lon cannot be dropped.")
    names, unused = choose_features(
        tables, roles, features, options.drop, set(keep) - set(declared)
    )

    needed = [*dict.fromkeys([*roles, *names, *keep])]
    may_have_levels = [name for name in names if declared.get(name, "category") == "category"]
    whole, undecided = read_whole(tables, needed, may_have_levels, declared)
    source = first.source if len(tables) == 1 else f"the table of {counted(len(tables), 'input')}"
    stored = [whole.columns[name] for name in dict.fromkeys(keep) if name in whole.columns]
    id_column = None if id is None else whole.columns.get(id)  # It may be a feature too.
    weight_column = None if sample_weight is None else whole.columns.get(sample_weight)
    typed_as_levels = set().union(*(table.categorical for table in tables)) - set(declared)
    found = no_target(whole.n_rows)
    if target is not None:
        labels = _read_labels(target, whole, source) if labels_apart else whole.columns[roles[0]]
        target = labels.name
        if task is None and target in typed_as_levels and kind_of(labels) == "number":
            task = "classify"
        try:
            found = read_target(whole, labels, task)
        except NeedsDecisions as error:
            undecided = [*error.decisions, *undecided]
    from_array = all(isinstance(table, ArrayTable) for table in tables)
    said_real = set(as_written(first, options.numeric))
    columns, too_long, clipped = [], set(), set()
    for name in [name for name in names if name in whole.columns]:
        try:
            written = whole.columns.pop(name)
            if name in typed_as_levels and kind_of(written) == "number":
                declared[name] = "category"
            elif name in said_real and kind_of(written) == "date":
                declared[name] = "date"
            if column := _parse_feature(whole, written, declared.get(name)):
                columns.append(column)
                if column.kind == "number" and are_long_digits(written, column.values):
                    too_long.add(name)
                if from_array and written.cells.type in (pa.int8(), pa.uint8()):
                    clipped.add(name)  # Quantised values pile up at the ends of their type.
            else:
                unused[name] = "every cell is missing"
        except NeedsDecisions as error:
            undecided += error.decisions
    totals = totals_rows(tables, whole, columns)
    axes = coordinates.axes_among([c.name for c in columns if c.kind == "number"])
    measured = {*declared, *axes, *(filter(str.isdigit, names) if from_array else ())}
    unnamed = [] if features else [c for c in columns if c.name not in measured]
    n_features, by_file = len(set(names) - set(unused)), partial(_by_file, whole, totals)
    counters, questions = find_counters(unnamed, by_file, n_features, too_long)
    unused |= dict.fromkeys(counters, COUNTS_ROWS)
    columns = [column for column in columns if column.name not in counters]
    amounts = _amounts(columns, target, found)
    questions += ask_about_sentinels(amounts, said_real | clipped)
    undecided += [*questions, *ask_about_last_days(columns, declared)]
    if undecided:
        asks = first.options.totals is None
        raise NeedsDecisions([*undecided, *advice.for_totals(whole, totals if asks else [])])
    totals = [row for row in totals if found.present[row]]
    if totals and first.options.totals is None:
        raise NeedsDecisions(advice.for_totals(whole, totals))
    if not len(found.values):
        raise ValueError(f"The target {target!r} is missing in every row of {source}.")
    if len(columns) < (2 if place else 1):
        use = "measure distances on" if target is None else f"learn from besides {target!r}"
        empty = [name for name in names if name in unused]
        cause = f": every cell of {listing(empty)} is missing" if empty else ""
        raise ValueError(f"{source} has no column to {use}{cause}.")
    if place:
        coordinates.check_degrees(columns)

    labelled, kept = np.flatnonzero(found.present), KeptColumns.of(stored)
    is_used = ~np.isin(labelled, totals)
    blank = is_used & _cannot_vote(columns, target, is_place=bool(place))[labelled]
    if not (is_used := is_used & ~blank).any():
        raise ValueError(f"No row of {source} has both a target and its features.")
    if len(used := labelled[is_used]) < whole.n_rows:
        kept = kept.take(used)
        for position, column in enumerate(columns):
            columns[position] = column.take(used)
    schema = TableSchema(
        target=target,
        task=found.task,
        id=id,
        sample_weight=sample_weight,
        unused=unused,
        n_unlabelled=whole.n_rows - len(labelled),
        n_blank=int(np.count_nonzero(blank)),
        columns=first.stored_names,
        has_header=first.has_header,
        separator=first.options.separator,
        target_format=found.format,
        missing=list(first.options.missing),
        case=first.options.case,
        timezone=first.options.timezone,
    )
    training = TrainingSet(
        source=source,
        schema=schema,
        columns=columns,
        targets=found.values[is_used],
        ids=pa.array(used + 1) if id_column is None else as_ids(id_column).take(used),
        from_array=from_array,
        on_earth=bool(place),
        usual_scale="none" if from_array else coordinates.usual_scale(columns),
        notes=[*notes_of(tables), *code_notes(columns, declared)],
        kept=kept,
        row_weights=None if weight_column is None else _read_weights(whole, weight_column, used),
    )
    return replace(training, notes=[*training.notes, *class_notes(training)])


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
        raise NeedsDecisions([advice.for_bad_column(whole, error)]) from error
    except ValueError as error:  # The column's type has no text, as a struct has none.
        decision = Decision(f"{error} Leave it out with --drop.", [("--drop", column.name)])
        raise NeedsDecisions([decision]) from error
    merged = []
    if kind == "category":
        undecided = advice.for_levels(
            column.name, parsed.values, declared=bool(declared), whole=True
        )
        merged = [] if undecided else cells.merged_spellings(column)
        undecided += advice.for_case(column, parsed.values, merged)
    elif kind == "text":
        undecided = ask_about_placeholders(column)
    else:
        undecided = advice.for_bad_cells(whole, column, parsed, is_needed=bool(declared))
    if undecided:
        raise NeedsDecisions(undecided)
    found = TrainingColumn(column.name, kind, parsed.values, written, merged)
    return None if declared in ("text", "number") and found.missing().all() else found


def _cannot_vote(columns: list[TrainingColumn], target: str | None, *, is_place: bool) -> Array:
    """Find the rows that would vote from filled cells. A category's gap is a level instead."""
    if target is None or any(column.kind == "category" for column in columns):
        return np.zeros(len(columns[0].values), bool)
    return is_blank([column.missing() for column in columns], is_place=is_place)


def _by_file(whole: Chunk, totals: list[int], values: Array) -> list[Array]:
    """Divide a column's values by file, and leave out the last rows that may be ``totals``."""
    stops = np.cumsum([place.n_rows for place in whole.places]).tolist()
    return [values[start : stop - (stop - 1 in totals)] for start, stop in pairwise([0, *stops])]


def _amounts(
    columns: list[TrainingColumn], target: str | None, found: TargetColumn
) -> dict[str, Array]:
    """Return the values of each column of numbers, the target included, by its name."""
    amounts = {column.name: column.values for column in columns if column.kind == "number"}
    return amounts | {str(target): found.values} if found.task == "regress" else amounts


def _read_weights(whole: Chunk, column: Column, used: Array) -> Array | None:
    """Return the weights of the rows that are ``used``, each of which must have one."""
    with whole.naming_the_place():
        parsed = _PARSERS["number"](CellFormat.learn(column, "number").applied_to(column))
    if parsed.faults:
        raise whole.error(parsed.faults, "--sample-weight needs a column of numbers.")
    name, weights = column.name, parsed.values
    if len(wrong := used[~((weights[used] >= 0) & (weights[used] <= MOST_WEIGHT))]):
        found = "missing" if np.isnan(weight := weights[wrong[0]]) else f"{weight:g}"
        remedy = f"--sample-weight needs a number from 0 to {MOST_WEIGHT:g} in every row."
        raise whole.error({int(wrong[0]): f"column {name!r} is {found}"}, remedy)
    return row_weights(weights[used], len(used))
