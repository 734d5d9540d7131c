"""Search under ``nan_euclidean``, behind a float32 screen that ``docs/internals/proofs.md`` proves.

The columns that count differ from pair to pair, so the rows are not points in any one space, and no
other filter applies. The screen totals a pair's squared gaps and counts the columns that it shares.
"""

import math
from typing import NamedTuple

import numpy as np

from knn_numba.distances.assorted import NanEuclidean
from knn_numba.distances.metric import UNDERFLOW_ERROR, Metric, distance
from knn_numba.rows.sampling import sample_rows
from knn_numba.runtime.arrays import Array, aligned_zeros
from knn_numba.runtime.halves import for_kernels
from knn_numba.runtime.instructions import lowest_bit, without_lowest_bit
from knn_numba.runtime.jit import helper, kernel, unsigned
from knn_numba.runtime.threads import parallel_map, spans
from knn_numba.runtime.vector import Vector, bits, fill, first_lanes, load, multiply_add, zeros
from knn_numba.search import costs
from knn_numba.search.index import Index, query_blocks
from knn_numba.search.request import Request, is_eligible
from knn_numba.search.topk import Shortlists, admits, offer, worst

_WIDEST = 2**14  # The allowances hold up to this many columns.

_PANEL_ROWS = 32
_SAMPLE_ROWS, _TASK_CELLS, _BLOCK_QUERIES = 255, 2**17, 256


class Allowances(NamedTuple):
    widening: float = 1.0 + 2.0**-8  # Covers the screen's own float32 arithmetic.
    # Covers rounding a point to float32, per unit of its squared length.
    per_square: float = 2.0**-36
    float32_underflow: float = 2.0**-100
    float64_underflow: float = UNDERFLOW_ERROR
    largest_square: float = 2.0**80


_ALLOWANCES = Allowances()


class _Panels(NamedTuple):
    cells: Array  # [panel, column, (negated coordinate, 1 if present), lane], float32.
    errors: Array  # [row], float32, padded to whole panels.


class _Queries(NamedTuple):
    values: Array
    columns: Array  # [query, position]: the query's columns, with those that are not NaN first.
    coordinates: Array  # [query, position], float32
    counts: Array
    errors: Array


@helper
def _totals(panel: Array, queries: _Queries, query: int) -> tuple[Vector, Vector]:
    """Return the sum of squared gaps and the number of shared columns, for each row of a panel."""
    squares = shared = zeros(np.float32, _PANEL_ROWS)
    for position in range(unsigned(queries.counts[query])):
        column = queries.columns[query, position]
        negated, present = load(panel, (column, 0, 0), shared), load(panel, (column, 1, 0), shared)
        gaps = multiply_add(present, queries.coordinates[query, position], negated)
        squares, shared = multiply_add(gaps, gaps, squares), shared + present
    return squares, shared


@kernel
def _scan(
    metric: Metric,
    rows: Array,
    panels: _Panels,
    unit: float,
    allowances: Allowances,
    queries: _Queries,
    best: Shortlists,
) -> None:
    like, share = zeros(np.float32, _PANEL_ROWS), allowances.widening / rows.shape[1]
    for first in range(0, len(rows), _PANEL_ROWS):
        panel, errors = panels.cells[first // _PANEL_ROWS], load(panels.errors, first, like)
        for query in range(len(queries.values)):
            limit = worst(best, query)
            if limit == 0.0 and not admits(best, query, limit, first):
                continue  # Rows come in order, so not even a tie can enter.
            squares, shared = _totals(panel, queries, query)
            reach = (limit + allowances.float64_underflow) * unit
            most = fill(like, reach * reach * share) * shared + (errors + queries.errors[query])
            hits = bits((squares <= most) & (shared > 0))
            # A row that shares no column is infinitely far, but may still fill an empty rank.
            if admits(best, query, math.inf, first):
                hits |= bits(shared == 0)
            hits &= bits(first_lanes(like, len(rows) - first)) if hits else 0
            while hits:
                row = first + lowest_bit(hits)
                hits = without_lowest_bit(hits)
                if is_eligible(best.eligible, query, row):
                    offer(best, query, distance(metric, queries.values[query], rows[row]), row)


def _medians(values: Array) -> Array:
    """Return each column's median without its NaNs, or 0 if it has nothing else."""
    middles = np.maximum(np.count_nonzero(values == values, axis=0) - 1, 0) // 2
    return np.nan_to_num(np.sort(values, axis=0)[middles, np.arange(values.shape[1])])  # type: ignore[no-any-return]


class NanScan(Index):
    """Screens every row in float32, and measures those that may belong."""

    @staticmethod
    def serves(rows: Array, metric: Metric) -> bool:
        return isinstance(metric, NanEuclidean) and rows.shape[1] <= _WIDEST

    def __init__(
        self, rows: Array, metric: Metric, n_threads: int, allowances: Allowances = _ALLOWANCES
    ) -> None:
        super().__init__(rows, metric)
        self._allowances = allowances
        sample = sample_rows(rows, _SAMPLE_ROWS).astype(np.float64)
        self._centre = _medians(sample)
        spreads = np.abs(sample - self._centre).reshape(-1, 1)
        typical = _medians(np.where(spreads > 0, spreads, np.nan))[0]
        self._unit = 2.0 ** -max(math.frexp(typical)[1], -1000)
        n_panels, width = -(-len(rows) // _PANEL_ROWS), rows.shape[1]
        cells = aligned_zeros((n_panels, width, 2, _PANEL_ROWS), np.float32)
        self._panels = _Panels(cells, np.zeros(n_panels * _PANEL_ROWS, np.float32))

        def pack(span: slice) -> None:
            coordinates, present, self._panels.errors[span] = self._rounded(rows[span])
            panel, lane = np.divmod(np.arange(span.start, span.stop), _PANEL_ROWS)
            cells[panel, :, 0, lane], cells[panel, :, 1, lane] = -coordinates, present

        parallel_map(pack, spans(len(rows), max(1, _TASK_CELLS // width)), n_threads)

    def _rounded(self, rows: Array) -> tuple[Array, Array, Array]:
        """Return the coordinates, which of them are present, and each row's allowance.

        A missing coordinate becomes 0. A row too far out for float32 gets coordinates of 0 and an
        infinite allowance, so that it always passes.
        """
        present = rows == rows
        with np.errstate(over="ignore"):
            points = np.where(present, (rows - self._centre) * self._unit, 0.0)
            squares = np.square(points).sum(axis=1)
            errors = squares * self._allowances.per_square + self._allowances.float32_underflow
            too_far = squares > self._allowances.largest_square
            points[too_far], errors[too_far] = 0.0, np.inf
            return points.astype(np.float32), present, errors.astype(np.float32)

    def _queries(self, values: Array) -> _Queries:
        coordinates, present, errors = self._rounded(values)
        columns = np.argsort(~present, axis=1, kind="stable")
        coordinates = np.take_along_axis(coordinates, columns, axis=1)
        return _Queries(values, columns.astype(np.uint32), coordinates, present.sum(axis=1), errors)

    def blocks(self, request: Request) -> list[Array]:
        seconds = len(self.rows) * costs.nan_pair(self.rows.shape[1])
        most = min(_BLOCK_QUERIES, costs.TASK / seconds)
        return query_blocks(request, most, 32 * self.rows.shape[1])

    def fill(self, block: Request, best: Shortlists) -> None:
        rows, queries = for_kernels(self.rows), self._queries(block.values())
        _scan(self.metric, rows, self._panels, self._unit, self._allowances, queries, best)
