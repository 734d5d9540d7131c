"""An estimator together with the preparation of its columns."""

import copy
import hashlib
import json
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self, TypeAlias

import numpy as np
import pyarrow as pa

from knn_numba.batch.encoding.description import describe_model
from knn_numba.batch.encoding.preparation import Preparation
from knn_numba.batch.errors import as_typed
from knn_numba.batch.jobs.votes import Votes, take_votes
from knn_numba.batch.parsing.gaps import NO_GAPS
from knn_numba.batch.parsing.ids import id_type, ids_as_arrays, ids_from_arrays
from knn_numba.batch.parsing.kept_columns import KeptColumns
from knn_numba.batch.parsing.scalars import check_marked_columns
from knn_numba.batch.parsing.target import NO_TASK
from knn_numba.batch.parsing.training_set import TableSchema
from knn_numba.batch.reading.arrays import ArrayTable
from knn_numba.batch.reading.chunk import Column
from knn_numba.batch.reading.inputs import Inputs, find_inputs, read_chunks
from knn_numba.batch.reading.options import ReadOptions
from knn_numba.batch.reading.renaming import open_renamed
from knn_numba.batch.reading.table import Table, name_key
from knn_numba.batch.wording import counted, listing
from knn_numba.estimator.atomic import FilePath
from knn_numba.estimator.model_file import Record, read_record, refusing_damage, write_record
from knn_numba.filters import Filter
from knn_numba.model_selection.sweep import Voter
from knn_numba.neighbors import KNeighborsClassifier, KNeighborsRegressor, NearestNeighbors
from knn_numba.neighbors.base import fitted_rows, neighbor_count, vote_of
from knn_numba.runtime.arrays import Array
from knn_numba.runtime.gpu_arrays import to_host
from knn_numba.runtime.threads import thread_count
from knn_numba.search.request import Request
from knn_numba.voting.ballots import Ballots
from knn_numba.voting.intervals import Margins

TableEstimator: TypeAlias = Voter | NearestNeighbors

ESTIMATORS: dict[str, type[Voter]] = {
    "classify": KNeighborsClassifier,
    "regress": KNeighborsRegressor,
}
ALL_ESTIMATORS: dict[str, type[TableEstimator]] = {**ESTIMATORS, NO_TASK: NearestNeighbors}
_NESTED = "estimator."  # Starts the names of the estimator's arrays in the model file.
_CHUNK_CELLS = 1 << 21


class TableModel:
    """What `fit` returns, `knn_numba.load` reads back and `predict` and `search` work with.

    Attributes
    ----------
    estimator : KNeighborsClassifier, KNeighborsRegressor or, with no target, NearestNeighbors
        Fitted on the prepared rows. Its ``set_params`` changes how later files are scored.
    notes : list of str
        What `fit` found in the training table that may mislead the model. They are not saved.
    """

    def __init__(
        self,
        schema: TableSchema,
        preparation: Preparation,
        estimator: TableEstimator,
        ids: pa.Array,
        kept: KeptColumns,
        blank: Array,
        gaps: Array,
    ) -> None:
        self._schema, self._preparation, self._ids, self._kept = schema, preparation, ids, kept
        self._blank = blank  # The positions of the rows that `is_blank` finds.
        self._gaps = gaps  # The `packed_gaps` of the features that are filled.
        self._reading: ReadOptions | None = None  # A job's options, which apply to kept keys too.
        self.estimator = estimator
        self.notes: list[str] = []

    @property
    def _voter(self) -> Voter:
        """The estimator, unless it has nothing to predict."""
        if isinstance(self.estimator, NearestNeighbors):
            raise ValueError("This model was fitted without a --target, so it is only for search.")
        return self.estimator

    @property
    def _regressor(self) -> KNeighborsRegressor:
        """The estimator, if it has intervals."""
        if not isinstance(estimator := self._voter, KNeighborsRegressor):
            raise ValueError("An interval needs an amount, but this model predicts classes.")
        return estimator

    def _with_params(self, **params: Any) -> Self:
        """Return a model that shares this one's rows and index, but runs with other parameters."""
        model = copy.copy(self)
        model.estimator = self.estimator._snapshot().set_params(**params)
        return model

    def _with_reading(self, reading: ReadOptions | None) -> Self:
        """Return a model that reads its kept columns' keys as a job's options say."""
        model = copy.copy(self)
        model._reading = reading
        return model

    def predict(self, frame: Inputs, *, reading: ReadOptions | None = None) -> Array:
        """Return a prediction for each row: the values that `knn_numba.batch.predict` writes.

        Parameters
        ----------
        frame : pandas, Polars or Arrow table, or a path
            Its columns are found by name, and others are ignored. A bad row raises a ValueError.
        reading : ReadOptions, optional
            Settles what a file leaves ambiguous.
        """
        classes = getattr(self.estimator, "classes_", np.empty(0))
        return self._apply(lambda ballots: ballots.predictions(), frame, reading, classes[:0])

    def predict_proba(self, frame: Inputs, *, reading: ReadOptions | None = None) -> Array:
        """Return each row's probabilities, with a column for each of ``estimator.classes_``.

        The parameters are those of `predict`.
        """
        if not isinstance(estimator := self._voter, KNeighborsClassifier):
            raise ValueError("predict_proba needs classes, but this model predicts an amount.")
        no_rows = np.empty((0, len(estimator.classes_)))
        return self._apply(lambda ballots: ballots.shares()[0], frame, reading, no_rows)

    def predict_interval(
        self, frame: Inputs, coverage: float = 0.9, *, reading: ReadOptions | None = None
    ) -> tuple[Array, Array]:
        """Return each row's low and high ends, as ``KNeighborsRegressor.predict_interval`` does.

        The other parameters are those of `predict`.
        """
        ends = self._interval_ends(coverage)
        table = self._apply(ends, frame, reading, np.empty((0, 2)), with_spreads=True)
        return table[:, 0], table[:, 1]

    def _interval_ends(self, coverage: float) -> Callable[[Ballots], Array]:
        """Return the function that gives a low and a high end for each query of some ballots."""
        return partial(_ends, self._regressor._margins(coverage))

    def _apply(
        self,
        count: Callable[[Ballots], Array],
        inputs: Inputs,
        reading: ReadOptions | None,
        no_rows: Array,
        with_spreads: bool = False,
    ) -> Array:
        preparation, results = self._preparation, [no_rows]
        row_cells = preparation.row_size + self._voter.n_neighbors
        tables = self._open(find_inputs(inputs), preparation.names, reading)
        self._check_columns(tables, preparation.names)
        for chunk in read_chunks(tables, preparation.names, 1 + _CHUNK_CELLS // row_cells):
            prepared, is_blank = preparation.for_vote(preparation.prepare(chunk))
            if prepared.faults:
                raise chunk.error(prepared.faults)
            results.append(self._votes(prepared.rows, is_blank, None, with_spreads).counted(count))
        return np.concatenate(results)

    def _request(self, rows: Array, k: int, where: Filter | None = None) -> Request:
        """Ask for the neighbours of prepared rows."""
        n_threads = thread_count(self.estimator.n_jobs)
        return fitted_rows(self.estimator).request(rows, k, n_threads, where)

    def _votes(
        self, rows: Array, is_blank: Array, where: Filter | None = None, with_spreads: bool = False
    ) -> Votes:
        """Take the votes on prepared rows."""
        estimator = self._voter
        k = neighbor_count(None, estimator.n_neighbors, estimator.n_samples_fit_)
        request, vote = self._request(rows, k, where), vote_of(estimator)
        vote = vote._replace(with_spreads=with_spreads)
        return take_votes(fitted_rows(estimator), vote, request, is_blank, self._preparation.reach)

    @property
    def _column_names(self) -> set[str]:
        """All the columns of the training table."""
        schema = self._schema
        roles = filter(None, [schema.target, schema.id, schema.sample_weight])
        return {*self._preparation.names, *roles, *self._kept.names, *schema.unused}

    def _open(
        self,
        sources: Sequence[Any],
        names: Sequence[str],
        reading: ReadOptions | None,
        rename: Mapping[str, str] | None = None,
    ) -> list[Table]:
        """Open tables that have the columns ``names``, as the training table was opened."""
        options, expected = self._schema.reading(reading), self._schema.expecting(names)
        tables = open_renamed(sources, options, expected, rename or {}, self._column_names)
        self._check_marks(reading, tables)
        for table in tables:
            self._preparation.allow_points(table)
        return tables

    def _check_marks(self, reading: ReadOptions | None, tables: Sequence[Table] = ()) -> None:
        """Refuse a job's ``--missing`` for a column that neither training nor ``tables`` have."""
        names = [*self._column_names, *self._schema.columns]
        names += [name for table in tables for name in table.names]
        check_marked_columns(reading or ReadOptions(), names)

    def _check_columns(self, tables: Sequence[Table], names: Sequence[str]) -> None:
        """Refuse a table that lacks one of ``names``, or an array with more columns than it should.

        An array's columns have only their places for names, so the others may have moved.
        """
        known = self._column_names.union(names)
        for table in tables:
            table.locate(names)
            others = set(table.names) - known - set(table.aliases.values())
            if isinstance(table, ArrayTable) and any(map(str.isdigit, others)):
                raise ValueError(
                    f"{table.source} has {len(table.names):,} columns, "
                    "more than the model was fitted on."
                )

    def _check_unchanged(self) -> None:
        if not len(self._ids) == self.estimator.n_samples_fit_ == self.estimator.n_samples_seen_:
            raise ValueError(
                "Rows were added to the model's estimator or removed from it, so they no longer "
                "match the table's ids. Fit the model again."
            )

    def _blank_notes(self) -> list[str]:
        """Count the rows that `search` matches to nothing."""
        lack = "a coordinate" if self.estimator.metric == "haversine" else "every feature"
        rows = counted(len(self._blank), "row lacks", "rows lack")
        return [f"{rows} {lack}, and will match nothing."] if len(self._blank) else []

    def _column(self, name: str) -> Column:
        """Return a kept column of the training table, or its ids."""
        job = self._schema.reading(self._reading)
        if column := self._kept.find(name):
            keys = replace(
                column.options, missing=job.missing, case=job.case, timezone=job.timezone
            )
            return column._replace(options=keys)
        if (id := self._schema.id) is not None and name_key(name) == name_key(id):
            return Column(self._ids.cast(id_type(self._ids)), id, job)
        has = f"only {listing(self._kept.names)}" if self._kept.names else "none"
        raise ValueError(
            f"The model has not kept a column {name!r}; it has kept {has}. "
            f"Fit it again with {as_typed([('--keep', name)])}."
        )

    def save(self, path: FilePath) -> None:
        """Write one file that `knn_numba.load` and ``knn-numba predict`` read."""
        write_record(path, self._to_record())

    def describe(self) -> str:
        """Say what the model predicts, and what it does with each column of its training table."""
        parts = self._schema, self._preparation, self.estimator, self._kept.names
        return describe_model(*parts, n_rows=len(self._ids))

    def _digest(self) -> str:
        """Identify what the model would predict, wherever and on however many threads."""
        _, header, arrays = self._to_record()
        for name in ("n_jobs", "device"):
            header["estimator"]["params"].pop(name, None)
        digest = hashlib.sha256(json.dumps(header).encode())
        for array in arrays.values():
            digest.update(array.ravel().view(np.uint8).data)
        return digest.hexdigest()

    def _training_rows(self) -> Any:
        return to_host(self.estimator._fitted.rows)

    def _to_record(self) -> Record:
        self._check_unchanged()
        inner = self.estimator._to_record()
        header = self._schema.to_json() | self._preparation.to_json() | {"estimator": inner.header}
        arrays = {_NESTED + name: array for name, array in inner.arrays.items()}
        arrays |= {"blank": self._blank, "gaps": self._gaps} | ids_as_arrays(self._ids)
        header["kept"] = self._kept.to_json()
        if self._kept.names:
            arrays["kept"] = self._kept.to_bytes()
        return Record("TableModel", header, arrays)

    @classmethod
    def _from_record(cls, record: Record) -> Self:
        header, arrays = record.header, record.arrays
        schema = TableSchema.from_json(header)
        kind = ALL_ESTIMATORS[schema.task]
        nested = {n.removeprefix(_NESTED): arrays[n] for n in arrays if n.startswith(_NESTED)}
        estimator = kind._from_record(Record(kind.__name__, header["estimator"], nested))
        preparation, ids = Preparation.from_json(header), ids_from_arrays(arrays)
        if (len(ids), preparation.width) != (estimator.n_samples_fit_, estimator.n_features_in_):
            raise ValueError("the ids and the preparation do not match the rows")
        kept, blank, gaps = KeptColumns(), arrays["blank"], arrays["gaps"]
        if header["kept"]:
            kept = KeptColumns.from_saved(header["kept"], arrays["kept"], len(ids))
        if blank.dtype != np.int64 or blank.ndim != 1 or ((blank < 0) | (blank >= len(ids))).any():
            raise ValueError("the blank rows are not among the rows")
        shapes = NO_GAPS.shape, (len(ids), (len(preparation.filled_names) + 7) // 8)
        if gaps.dtype != np.uint8 or gaps.shape not in shapes:
            raise ValueError("the gaps do not match the rows")
        return cls(schema, preparation, estimator, ids, kept, blank, gaps)


def read_table_model(path: FilePath, *, map_rows: bool = False) -> TableModel:
    """Load a model, which must be one that knows a table's columns."""
    if (record := read_record(path, map_rows=map_rows)).kind != TableModel.__name__:
        raise ValueError(
            f"{os.fspath(path)} holds a {record.kind} saved from Python, which has no "
            "table columns. Make the model with 'knn-numba fit'."
        )
    with refusing_damage(path):
        return TableModel._from_record(record)


def _ends(margins: Margins, ballots: Ballots) -> Array:
    means = ballots.predictions()
    return np.stack(margins.around(means, ballots.spreads(means)), axis=1)
