"""The job behind ``knn-numba search``."""

import math
import numbers
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from knn_numba.batch.commands.fit import fit
from knn_numba.batch.encoding.description import column_lines
from knn_numba.batch.encoding.filter_keys import Filters
from knn_numba.batch.errors import NeedsDecisions
from knn_numba.batch.jobs.destinations import Destination, ToFile, ToMemory
from knn_numba.batch.jobs.distances import meaning
from knn_numba.batch.jobs.groups import Groups, Linker
from knn_numba.batch.jobs.job import Job, OnProgress, Summary
from knn_numba.batch.jobs.pairs import Searcher, Wanted
from knn_numba.batch.model import TableModel, read_table_model
from knn_numba.batch.reading.formats import STREAM
from knn_numba.batch.reading.inputs import Inputs, find_inputs
from knn_numba.batch.reading.options import ReadOptions
from knn_numba.batch.reading.table import Rows, Table, name_key
from knn_numba.batch.wording import as_names, by_column, listing
from knn_numba.estimator.atomic import FilePath
from knn_numba.estimator.replacing import is_model_file
from knn_numba.estimator.validation import positive_integer


def search(
    reference: TableModel | Inputs,
    queries: Inputs | None = None,
    output: FilePath | None = None,
    *,
    k: int | None = None,
    radius: float | None = None,
    groups: bool = False,
    query_id: str | None = None,
    keep: Sequence[str] = (),
    take: Sequence[str] = (),
    same: Sequence[str] = (),
    different: Sequence[str] = (),
    before: Sequence[str] = (),
    rename: Mapping[str, str] | None = None,
    on_error: str = "stop",
    resume: bool = False,
    escape: bool = True,
    reading: ReadOptions | None = None,
    on_progress: OnProgress | None = None,
    **fitting: Any,
) -> Summary:
    """Pair each query with its nearest rows of ``reference``, as ``knn-numba search`` does.

    The output has the columns ``query``, ``rank``, ``neighbor`` and ``distance``, and then those
    that are copied. A query with no match has one row, in which the other three are null.

    Parameters
    ----------
    reference : TableModel, path, frame, or a sequence of paths and frames
        A table, which must fit in memory; or a model, or its file.
    queries : path, frame, or a sequence of them, optional
        Of any size. By default each row of the reference is searched for among the others.
    output : path, optional
        As for `predict`. Without one, the rows are returned as the summary's ``table``.
    k : int, optional
        The most neighbours for a query. Without a radius it is the model's, which is 5 by default.
    radius : float, optional
        The greatest distance. With ``lat`` and ``lon``, distances are in kilometres.
    groups : bool, default=False
        Write instead each reference row with its connected group, in the columns ``row``,
        ``group``, ``group_size`` and ``first_row``. It needs a radius, and takes no queries.
    query_id : str, optional
        The column that names the queries. By default they are numbered from 1.
    keep, take : sequence of str
        Columns to copy from the query, and from the neighbour or the group's first row.
    same, different, before : sequence of str
        Columns in which a neighbour must equal its query, differ from it, or be less.
    rename, on_error, resume, escape, reading, on_progress
        As for `predict`. ``reading`` serves the reference too.
    **fitting
        What `fit` takes, such as ``id``, ``features``, ``text``, ``lat``, ``lon`` and ``metric``.
        With a model, only ``n_jobs`` and ``device``.

    Returns
    -------
    Summary
        The counts of queries and pairs and, without an ``output``, the rows.
    """
    wanted = Wanted(
        k=k,
        radius=radius,
        groups=groups,
        query_id=None if query_id is None else str(query_id),
        keep=as_names(keep),
        take=as_names(take),
        filters=Filters(same, different, before),
        on_error=on_error,
    )
    destination = ToMemory(resume) if output is None else ToFile(output, resume, escape)
    job = search_job(reference, queries, destination, wanted, reading, rename, **fitting)
    return destination.run(job, on_progress)


def search_job(
    reference: TableModel | Inputs,
    queries: Inputs | None,
    destination: Destination,
    wanted: Wanted,
    reading: ReadOptions | None = None,
    rename: Mapping[str, str] | None = None,
    map_rows: bool = False,
    **fitting: Any,
) -> Job:
    """Check all that can be checked, load or fit the reference, and open the queries."""
    _check(wanted, queries is not None, bool(rename))
    wanted = replace(wanted, keep=[*dict.fromkeys(wanted.keep)], take=[*dict.fromkeys(wanted.take)])
    sources = [] if queries is None else find_inputs(queries)
    references = [] if isinstance(reference, TableModel) else find_inputs(reference)
    paths, query_paths = ([s for s in side if isinstance(s, str)] for side in (references, sources))
    if STREAM in paths and STREAM in query_paths:
        raise ValueError("Standard input can be the reference or the queries, but not both.")
    destination.check(sources, paths)
    # The device may be that of a cluster's workers, so it is first used when a chunk is searched.
    device = {"device": fitting.pop("device")} if "device" in fitting else {}
    notes: list[str] = []
    if isinstance(reference, TableModel):
        model = _as_it_is(reference, fitting)
    elif len(paths) == len(references) == 1 and is_model_file(Path(paths[0])):
        model = _as_it_is(read_table_model(paths[0], map_rows=map_rows), fitting)
    elif map_rows:
        raise ValueError("--mmap is for a saved model, but the reference is a table.")
    else:
        model, notes = _fit_reference(references, wanted, queries is None, reading, fitting)
    if (wanted.radius or 0) < 0 and model.estimator.metric != "inner_product":
        raise ValueError(f"--radius must be at least 0, got {wanted.radius:g}.")
    model = model._with_params(**device)._with_reading(reading)

    options = model._schema.reading(reading)
    if queries is None:
        model._check_marks(reading)
        tables: list[Table] = [_OwnRows(len(model._ids), options)]
        scorer = Linker(model, wanted) if wanted.groups else Searcher(model, None, wanted)
    else:
        names = [*model._preparation.names, *wanted.filters.names, *wanted.carried]
        tables = model._open(sources, names, reading, rename)
        scorer = Searcher(model, tables, wanted)
    notes += _self_match_notes(references, sources)
    scorer.notes[:0] = dict.fromkeys([*notes, *_gap_notes(model), *_id_notes(model, wanted)])
    reducer = Groups(model, wanted, scorer.originals) if isinstance(scorer, Linker) else None
    return Job(tables, scorer, options, wanted.query_id, reducer, meaning(model))


def _check(wanted: Wanted, has_queries: bool, renames: bool) -> None:
    if wanted.k is not None:
        positive_integer(wanted.k, "k")
    radius = wanted.radius
    if radius is not None and (not isinstance(radius, numbers.Real) or math.isnan(radius)):
        raise ValueError(f"--radius must be a number, got {radius!r}.")
    if wanted.groups and has_queries:
        raise ValueError("--groups is for one table. Give the reference alone, with no queries.")
    if wanted.groups and radius is None:
        raise ValueError("--groups needs a --radius, within which two rows are in one group.")
    if wanted.groups and wanted.query_id is not None:
        raise ValueError("--groups has no queries. Name the rows with --id, or use --keep.")
    if renames and not has_queries:
        raise ValueError("--rename is for the queries' columns, but there are no queries.")


def _as_it_is(model: TableModel, fitting: dict[str, Any]) -> TableModel:
    """Refuse the options that only a fit could follow."""
    if "id" in fitting and name_key(str(fitting["id"])) == name_key(model._schema.id or ""):
        fitting = {name: value for name, value in fitting.items() if name != "id"}
    names = ["weight" if name == "column_weights" else name for name in fitting]
    if flags := [f"--{name.replace('_', '-')}" for name in names if name != "n_jobs"]:
        raise ValueError(
            f"The reference is a model, so give {' and '.join(flags)} to fit, not to search."
        )
    return model._with_params(**fitting)


def _self_match_notes(references: list[Any], queries: list[Any]) -> list[str]:
    """Point out queries that are the reference itself. A join of other files may want that."""

    def identity(source: Any) -> str | int:
        return os.path.realpath(source) if isinstance(source, str) else id(source)

    if not queries or set(map(identity, references)) != set(map(identity, queries)):
        return []
    return [
        "The queries are the reference, so each row matches itself. "
        "Leave the queries out to leave each row out of its own neighbours."
    ]


def _gap_notes(model: TableModel) -> list[str]:
    """Count the reference's rows that match nothing, and the missing cells of the others."""
    preparation = model._preparation
    gaps = +Counter({f.name: f.n_missing - len(model._blank) for f in preparation.features})
    fate = "filled" if preparation.fills_gaps else "ignored"
    note = f"Missing cells {fate} in the reference: {by_column(gaps)}."
    return [*model._blank_notes(), *([note] if gaps else [])]


def _id_notes(model: TableModel, wanted: Wanted) -> list[str]:
    if not wanted.groups or len(model._ids.unique()) == len(model._ids):
        return []
    return [f"Some rows share their {model._schema.id!r}, so 'first_row' may not name one row."]


def _fit_reference(
    sources: list[Any],
    wanted: Wanted,
    is_own: bool,
    reading: ReadOptions | None,
    fitting: dict[str, Any],
) -> tuple[TableModel, list[str]]:
    """Fit a model that keeps the columns which the search will need. Returns its notes too."""
    copied = [*wanted.take, *(wanted.keep if is_own else [])]
    named = [wanted.query_id] if is_own and wanted.query_id else []
    try:
        model = fit(
            sources, keep=[*copied, *named, *wanted.filters.names], reading=reading, **fitting
        )
    except NeedsDecisions as error:
        if wanted.on_error == "skip":
            error.add_note(
                "--on-error skip passes over bad queries, but not over the reference's rows."
            )
        raise
    others = {*model._preparation.names, model._schema.id}
    others |= {model._column(name).name for name in wanted.filters.names}
    dropped = map(model._kept.find, as_names(fitting.get("drop", ())))
    others |= {column.name for column in dropped if column}
    left_out = [
        *dict.fromkeys(n for name in copied if (n := model._column(name).name) not in others)
    ]
    notes = [*model.notes, *column_lines(model._schema, model._preparation.features)]
    if not left_out or any(fitting.get(option) for option in ("features", "text", "lat")):
        return model, notes
    note = (
        f"Copied columns count in the distance only if --features names them: {listing(left_out)}."
    )
    return model, [*notes, note]


class _OwnRows(Table):
    """Stands for a model's own rows. Its chunks have no cells, since the scorer has them all."""

    def __init__(self, n_rows: int, options: ReadOptions) -> None:
        self.n_rows = n_rows
        super().__init__("the reference", options)
        self.can_read_again = True

    def _read_schema(self) -> pa.Schema:
        return pa.schema([])

    def _read(self, positions: list[int], max_rows: int, skip: int) -> Iterator[tuple[int, Rows]]:
        n_rows = self.n_rows or 0
        for above in range(skip, n_rows, max_rows):
            size = min(max_rows, n_rows - above)
            yield above, Rows(pa.record_batch({"": pa.nulls(size)}), {}, (above + size) / n_rows)
