"""From a table's rows to rows of output: what all scorers share. They know nothing of jobs."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from knn_numba.batch.encoding.filter_keys import Filters
from knn_numba.batch.encoding.preparation import Counts, Prepared
from knn_numba.batch.model import TableModel
from knn_numba.batch.reading.chunk import Chunk, Faults, as_strings
from knn_numba.batch.reading.table import MAX_COLUMNS, Table
from knn_numba.batch.wording import check_choice, listing
from knn_numba.filters import Filter
from knn_numba.runtime.arrays import Array

ERROR_COLUMN = "error"

# A chunk is large enough for a search to run at full speed, yet is done in a second or so:
# progress is shown, and work is saved, between chunks.
_CHUNK_ROWS = 1 << 17
_CHUNK_CELLS = 1 << 21
_CHUNK_PRODUCTS = 1 << 39
_LEAST_SEARCH_ROWS = 1 << 10
_SPARSE_PRODUCTS = 32  # A stored value of a sparse row costs as much as this many dense ones.


class Queries(NamedTuple):
    """A prepared chunk, and for each filter the keys of all the chunk's rows.

    A row that ``is_blank`` has too few features to be searched for.
    """

    prepared: Prepared
    keys: list[Array]
    is_blank: Array


class Scored(NamedTuple):
    """All the output for the next ``counts.rows`` rows of a chunk."""

    batch: pa.RecordBatch
    counts: Counts


class Scorer(ABC):
    """A model, and the output wanted of it. It pickles, so it can be sent to a worker.

    It reads the columns ``names`` in chunks of ``chunk_rows``, and writes those of ``schema``.
    ``settings`` are the options that change its output, beyond what the schema shows.
    """

    numbers_rows = False  # Whether the output has the rows' numbers, counted over all the inputs.

    def __init__(self, model: TableModel, filters: Filters, on_error: str) -> None:
        check_choice("--on-error", on_error, ("stop", "skip"))
        model._check_unchanged()
        self.model, self.skips = model, on_error == "skip"
        self.keys = filters.keys(model._column)
        self.names = [*model._preparation.names, *(key.name for key in self.keys)]
        self.settings = [f"{key.rule} {key.name}" for key in self.keys]
        self.notes = [note for key in self.keys for note in key.notes]

    @abstractmethod
    def score(self, queries: Queries, rows_above: int) -> Iterator[Scored]:
        """Yield the output for successive runs of a chunk's rows."""

    def prepare(self, chunk: Chunk) -> Queries:
        """Turn a chunk into queries. A bad row raises, unless skipping."""
        with chunk.naming_the_place():
            keys = [key.parse(chunk.columns[key.name]) for key in self.keys]
        faults = {row: fault for key in keys for row, fault in key.faults.items()} | chunk.faults
        prepared = self.model._preparation.prepare(replace(chunk, faults=faults))
        prepared, is_blank = self._screen(prepared)
        return Queries(self._with_faults(prepared, {}), [key.values for key in keys], is_blank)

    @abstractmethod
    def _screen(self, prepared: Prepared) -> tuple[Prepared, Array]:
        """Add the faults of rows that this scorer cannot take, and find the blank rows."""

    @property
    def query_cost(self) -> int:
        """The most work that one query takes, in products of two numbers."""
        preparation = self.model._preparation
        is_sparse = preparation.row_size != preparation.width
        size = preparation.row_size * (_SPARSE_PRODUCTS if is_sparse else 1)
        return len(self.model._ids) * size

    def _lay_out(self, fields: list[pa.Field], cells_per_query: int) -> None:
        """Settle the output's columns, and the chunks' size from what a query's result takes."""
        errors = [pa.field(ERROR_COLUMN, pa.string())] if self.skips else []
        self.schema = pa.schema([*fields, *errors])
        if clashes := [name for name, n in Counter(self.schema.names).items() if n > 1]:
            raise ValueError(f"The output would have two columns called {listing(clashes)}.")
        if len(self.schema) > MAX_COLUMNS:
            raise ValueError(f"The output would have more than {MAX_COLUMNS:,} columns.")
        row_cells = self.model._preparation.row_size + len(self.schema) + cells_per_query
        searchable = max(_LEAST_SEARCH_ROWS, _CHUNK_PRODUCTS // self.query_cost)
        self.chunk_rows = int(min(_CHUNK_ROWS, max(1, _CHUNK_CELLS // row_cells), searchable))

    def _with_faults(self, prepared: Prepared, more: Faults) -> Prepared:
        """Add faults. Any fault raises, unless skipping."""
        if (prepared := prepared.with_faults(more)).faults and not self.skips:
            raise prepared.chunk.error(
                prepared.faults, "--on-error skip carries on past such rows."
            )
        return prepared

    def _chosen(self, queries: Queries, chosen: Array) -> tuple[Array, Filter]:
        """Return the ``chosen`` rows of a chunk, none of which has a fault, and their filter."""
        rows, where = queries.prepared.rows, Filter()
        if np.count_nonzero(chosen) < len(rows):
            rows = rows[np.flatnonzero(chosen[queries.prepared.good()])]
        for key, values in zip(self.keys, queries.keys, strict=True):
            where &= key.filter(values[chosen])
        return rows, where

    def _batch(self, columns: list[pa.Array], faults: Faults, owners: Array) -> pa.RecordBatch:
        """Make rows of output, each of which belongs to the chunk's row among ``owners``."""
        if self.skips:
            texts = pa.array(faults.values(), pa.string())
            places = pc.index_in(owners, pa.array(faults.keys(), pa.int64()))
            columns = [*columns, texts.take(places)]
        return pa.record_batch(columns, schema=self.schema)


def carried_fields(tables: Sequence[Table], names: Sequence[str]) -> list[pa.Field]:
    """Settle the types of the inputs' columns to copy: text, wherever two files disagree."""
    types = [[table.types[position] for position in table.locate(names)] for table in tables]
    fields = []
    for name, found in zip(names, zip(*types, strict=True), strict=True):
        kinds = list(dict.fromkeys(found))
        if len(kinds) > 1 and any(map(pa.types.is_nested, kinds)):
            other = tables[found.index(kinds[1])]
            raise ValueError(
                f"Column {name!r} cannot be copied: it holds {kinds[0]} in {tables[0].source}, "
                f"but {kinds[1]} in {other.source}."
            )
        fields.append(pa.field(name, kinds[0] if len(kinds) == 1 else pa.string()))
    return fields


def carry(chunk: Chunk, field: pa.Field) -> pa.Array:
    """Return a column of a chunk, in the type that `carried_fields` gave it."""
    cells = chunk.columns[field.name].cells
    return cells if cells.type == field.type else as_strings(cells)
