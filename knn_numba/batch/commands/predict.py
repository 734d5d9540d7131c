"""The job behind ``knn-numba predict``."""

from collections.abc import Mapping, Sequence
from typing import Any

from knn_numba.batch.encoding.filter_keys import NO_FILTERS, Filters
from knn_numba.batch.jobs.destinations import Destination, ToFile
from knn_numba.batch.jobs.job import Job, OnProgress, Summary
from knn_numba.batch.jobs.predictions import Predictor
from knn_numba.batch.model import TableModel
from knn_numba.batch.reading.inputs import Inputs, find_inputs
from knn_numba.batch.reading.options import ReadOptions
from knn_numba.batch.reading.table import name_key
from knn_numba.batch.wording import as_names
from knn_numba.estimator.atomic import FilePath


def predict(
    model: TableModel,
    inputs: Inputs,
    output: FilePath,
    *,
    id: str | None = None,
    keep: Sequence[str] = (),
    proba: bool = False,
    interval: float | None = None,
    neighbors: bool = False,
    same: Sequence[str] = (),
    different: Sequence[str] = (),
    before: Sequence[str] = (),
    rename: Mapping[str, str] | None = None,
    on_error: str = "stop",
    resume: bool = False,
    escape: bool = True,
    reading: ReadOptions | None = None,
    on_progress: OnProgress | None = None,
) -> Summary:
    """Write one row of output for each row of ``inputs``, as ``knn-numba predict`` does.

    Parameters
    ----------
    model : TableModel
        From `fit` or `knn_numba.load`.
    inputs : path, frame, or a sequence of them
        Files, globs and folders; pandas, Polars and Arrow tables; or "-" for standard input.
    output : path
        A CSV, TSV or Parquet file, which appears whole or not at all; or "-" for standard output.
    id : str, optional
        The id column, if the inputs do not call it what the training table did.
    keep : sequence of str
        More columns to copy to the output.
    proba : bool, default=False
        Add each class's probability.
    interval : float, optional
        Add the columns ``low`` and ``high``, between which this share of true amounts should lie.
    neighbors : bool, default=False
        Add each neighbour's id and distance.
    same, different, before : sequence of str
        Columns in which a neighbour must equal its query, differ from it, or be less. The model
        must have kept them. A row that is left with no neighbour is a bad row.
    rename : mapping of str to str, optional
        For columns that the inputs call otherwise, the name in the training table.
    on_error : {"stop", "skip"}, default="stop"
        With "skip", a bad row gets no prediction, and its reason in the column ``error``.
    resume : bool, default=False
        A stopped job resumes by itself. With this, one that differs from it is refused.
    escape : bool, default=True
        In CSV output, put an apostrophe before text that a spreadsheet would run.
    reading : ReadOptions, optional
        Settles what a file leaves ambiguous.
    on_progress : callable, optional
        Called with the rows done and their share of the whole, which is None for a pipe.

    Returns
    -------
    Summary
        The counts of rows and of doubtful cells.
    """
    if not isinstance(model, TableModel):
        raise TypeError(f"Expected a TableModel, as fit returns, got {type(model).__name__}.")
    destination = ToFile(output, resume, escape)
    job = prediction_job(
        model,
        inputs,
        destination,
        Filters(same, different, before),
        id=id,
        keep=keep,
        reading=reading,
        rename=rename,
        proba=proba,
        neighbors=neighbors,
        interval=interval,
        on_error=on_error,
    )
    return destination.run(job, on_progress)


def prediction_job(
    model: TableModel,
    inputs: Inputs,
    destination: Destination,
    filters: Filters = NO_FILTERS,
    *,
    id: str | None = None,
    keep: Sequence[str] = (),
    reading: ReadOptions | None = None,
    rename: Mapping[str, str] | None = None,
    **scoring: Any,
) -> Job:
    """Open the inputs. The id is copied before the columns to ``keep``, if the inputs have it."""
    destination.check(sources := find_inputs(inputs))
    model = model._with_reading(reading)
    keep, trained = as_names(keep), model._schema.id
    tables = model._open(
        sources, [*model._preparation.names, *keep, *filters.names], reading, rename
    )
    if id is None and trained is not None and any(table.has(trained) for table in tables):
        id = trained
    carried = keep if id is None else [id, *(n for n in keep if name_key(n) != name_key(id))]
    scorer = Predictor(model, tables, carried, filters, **scoring)
    return Job(tables, scorer, model._schema.reading(reading), id)
