"""From a chunk of cells to queries for a fitted table, and from those to a request or a vote."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from knn_numba.batch.encoding.filter_keys import NO_FILTERS, Filters
from knn_numba.batch.encoding.fitted_table import FittedTable
from knn_numba.batch.encoding.preparation import Prepared
from knn_numba.batch.jobs.votes import Votes, take_votes
from knn_numba.batch.reading.chunk import Chunk
from knn_numba.filters import Filter
from knn_numba.neighbors.base import fitted_rows, neighbor_count, vote_of
from knn_numba.runtime import steering
from knn_numba.runtime.arrays import Array
from knn_numba.search.request import Request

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


class QueryMaker:
    """Makes queries of the columns ``names``, which are to be read in chunks of ``chunk_rows``."""

    def __init__(self, table: FittedTable, filters: Filters = NO_FILTERS) -> None:
        self.table, self.keys = table, filters.keys(table.column)
        self.names = [*table.preparation.names, *(key.name for key in self.keys)]

    @property
    def query_cost(self) -> int:
        """The most work that one query takes, in products of two numbers."""
        preparation = self.table.preparation
        is_sparse = preparation.row_size != preparation.width
        return len(self.table.ids) * preparation.row_size * (_SPARSE_PRODUCTS if is_sparse else 1)

    def size_chunks(self, result_cells: int) -> None:
        """Settle ``chunk_rows``, given the number of values in one query's result."""
        row_cells = self.table.preparation.row_size + result_cells
        searchable = max(_LEAST_SEARCH_ROWS, _CHUNK_PRODUCTS // self.query_cost)
        most = steering.size("chunk_rows", _CHUNK_ROWS)
        self.chunk_rows = int(min(most, max(1, _CHUNK_CELLS // row_cells), searchable))

    def prepare(self, chunk: Chunk) -> Queries:
        """Parse and encode a chunk. A bad row is reported among the faults, and is not raised."""
        with chunk.naming_the_place():
            keys = [key.parse(chunk.columns[key.name]) for key in self.keys]
        faults = {row: fault for key in keys for row, fault in key.faults.items()} | chunk.faults
        prepared = self.table.preparation.prepare(replace(chunk, faults=faults))
        prepared, is_blank = self._screen(prepared)
        return Queries(prepared, [key.values for key in keys], is_blank)

    def _screen(self, prepared: Prepared) -> tuple[Prepared, Array]:
        """Add the faults of rows that cannot be used, and find the blank rows."""
        return self.table.preparation.for_vote(prepared)

    def request(
        self, queries: Queries, chosen: Array, k: int, where: Filter | None = None
    ) -> Request:
        """Ask for the neighbours of the ``chosen`` rows of a chunk, none of which has a fault."""
        rows, where = queries.prepared.rows, Filter() if where is None else where
        if np.count_nonzero(chosen) < len(rows):
            rows = rows[np.flatnonzero(chosen[queries.prepared.good()])]
        for key, values in zip(self.keys, queries.keys, strict=True):
            where &= key.filter(values[chosen])
        return fitted_rows(self.table.estimator).request(rows, k, self.table.n_threads, where)

    def votes(self, queries: Queries, chosen: Array, with_spreads: bool = False) -> Votes:
        """Take the votes on the ``chosen`` rows of a chunk."""
        voter, reach = self.table.voter, self.table.preparation.reach
        k = neighbor_count(None, voter.n_neighbors, voter.n_samples_fit_)
        vote = vote_of(voter)._replace(with_spreads=with_spreads)
        request = self.request(queries, chosen, k)
        return take_votes(fitted_rows(voter), vote, request, queries.is_blank[chosen], reach)
