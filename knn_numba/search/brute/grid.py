"""Grids, which centre and scale the points for a codec, and put distances in the same units."""

import math
from typing import NamedTuple

import numpy as np

from knn_numba.distances.metric import Metric, Space, embed, in_space
from knn_numba.distances.summation import add, fold
from knn_numba.rows.sampling import sample_rows
from knn_numba.runtime.arrays import Array
from knn_numba.runtime.jit import dispatched, helper
from knn_numba.runtime.vector import lane_sum, load, store, zeros
from knn_numba.search.brute.codes import (
    LARGEST_PEAK,
    LOWEST_LIMIT,
    OUTLIER,
    POINT_LANES,
    Codec,
    squared_uncertainty,
)
from knn_numba.search.embedding import embed_rows
from knn_numba.search.index import MARGIN

SAMPLE_ROWS = 255

_SAMPLE_VALUES = 2**19
# A `ProductGrid` keeps its unit and its query scales within this factor of 1. A query scale times
# the unit squared is then finite, and whatever underflows in a distance is far below the codec's
# own allowance for underflow.
_LARGEST_FACTOR = 2.0**300
_LARGEST_STRETCH = 2.0**16  # A query is scaled to at most this many times a typical row.


class _GridFields(NamedTuple):
    centre: Array  # Padded with zeros, as points are.
    unit: float
    error: float  # The rounding error that moving a point adds, even at the centre.
    # Only a `ProductGrid` uses the last two fields.
    centre_length: float = 0.0  # The length of the centre, in the grid's units.
    # The sum of a typical row's magnitudes. At 0, no query is scaled.
    query_size: float = 0.0


class Grid(_GridFields):
    """Moves points to ``(point * query_scale - centre) * unit``, where they suit the codec."""

    def query_scale(self, query: Array) -> float:
        """Return the factor by which a query is multiplied first. Training rows are not scaled."""
        return 1.0

    def limit_for(self, metric: Metric, query: Array, distance: float) -> float:
        """Return the limit that holds every row within this distance of the query."""
        return in_space(metric, distance) * self.unit * MARGIN

    def restate(
        self, metric: Metric, codec: Codec, point: Array, norm: float, error: float
    ) -> tuple[float, float]:
        """Return the norm and the error of a point's code as the codec's test wants them."""
        return norm, error


class ProductGrid(Grid):
    """The grid for inner products. A limit is ``|c|**2 - q.x`` in its units, where c is its centre.

    Scaling a query does not change the order of its neighbours, so any factor is exact. A query
    rounds best if its gap from the centre is at right angles to the centre. Its offset is then 0
    too, and cannot cancel against the limit.
    """

    def query_scale(self, query: Array) -> float:
        size = along = 0.0
        for column in range(len(query)):
            size += abs(np.float64(query[column]))
            along = add(along, np.float64(query[column]) * (self.centre[column] * self.unit))
        if size == 0.0 or self.query_size == 0.0:
            return 1.0
        # The query stays within reach of a typical row's size, whatever the centre is.
        typical, factor = self.query_size / size, math.inf
        if 0.0 < along < math.inf:
            factor = self.centre_length * (self.centre_length / along) / self.unit
        factor = min(max(factor, typical / 2), typical * _LARGEST_STRETCH)
        return min(max(factor, 1 / _LARGEST_FACTOR), _LARGEST_FACTOR)

    def limit_for(self, metric: Metric, query: Array, distance: float) -> float:
        scaled = distance * (query_scale(self, query) * self.unit * self.unit)
        limit = max(scaled + self.centre_length * self.centre_length, LOWEST_LIMIT)
        return limit if self.centre_length <= LARGEST_PEAK else math.inf

    def restate(
        self, metric: Metric, codec: Codec, point: Array, norm: float, error: float
    ) -> tuple[float, float]:
        """Return the point's offset and its uncertainty, which `NegatedProducts` describes."""
        if not (error < OUTLIER and self.centre_length <= LARGEST_PEAK):
            return 0.0, OUTLIER
        offset = -fold(metric, self.centre, point)[0] * self.unit  # type: ignore[arg-type]
        length = math.sqrt(fold(metric, point, point)[0]) + error  # type: ignore[arg-type]
        # The defining sum rounds in proportion to the points' lengths before they were centred.
        uncentred = length + self.centre_length
        rounding = (len(point) + 16) * 2.0**-50 * uncentred * uncentred
        return offset, math.sqrt(squared_uncertainty(codec, length, error) + rounding)


query_scale = dispatched(Grid.query_scale)
limit_for = dispatched(Grid.limit_for)
restate = dispatched(Grid.restate)


@helper
def move_row(metric: Metric, grid: Grid, row: Array, factor: float, point: Array) -> float:
    """Write a row's point on the grid, and return its error, or `OUTLIER` if it is too far out.

    ``factor`` is a query's `query_scale`, or 1 for a training row.
    """
    error = embed(metric, row, point) * factor * grid.unit + grid.error
    sizes = zeros(np.float64, POINT_LANES)
    for start in range(0, len(point), POINT_LANES):
        moved = (load(point, start, sizes) * factor - load(grid.centre, start, sizes)) * grid.unit
        store(point, start, moved)
        sizes += abs(moved)
    size = lane_sum(sizes)
    return error + size * 2.0**-50 if size + error <= LARGEST_PEAK else OUTLIER


def _ranked(values: Array, share: float) -> Array:
    """Return the value that ``share`` of each column lies below."""
    rank = int(share * (len(values) - 1))
    return np.sort(values, axis=0)[rank]  # type: ignore[no-any-return]


def _typical(sizes: Array, most: float) -> float:
    """Return the median of the sizes that are not 0, kept within a factor of ``most`` of 1."""
    median = float(_ranked(sizes[sizes > 0], 0.5)) if sizes.any() else 1.0
    return min(max(median, 1 / most), most)


def sample_size(metric: Metric, n_rows: int) -> int:
    """Return how many rows `choose_grid` should see, so that it takes less time than packing."""
    if metric.space is Space.MANHATTAN:  # A range needs more rows than a median does.
        return SAMPLE_ROWS
    return min(max(n_rows // 32, SAMPLE_ROWS // 8), SAMPLE_ROWS)


@np.errstate(over="ignore")
def choose_grid(metric: Metric, rows: Array) -> Grid:
    """Fit a grid to a sample, by ranks, since one outlier would ruin a mean or a range."""
    count = max(3, min(SAMPLE_ROWS, _SAMPLE_VALUES // rows.shape[1]))
    points = np.nan_to_num(embed_rows(metric, sample_rows(rows, count))[0])
    centre, unit = np.zeros(points.shape[1]), 1.0
    if metric.space is Space.PRODUCT:
        centre = _ranked(points, 0.5)
        unit = 1.0 / _typical(np.abs(points).max(axis=1), _LARGEST_FACTOR)
    elif metric.space is not Space.HAMMING:
        centre = _ranked(points, 0.5)
        peaks = np.abs(points - centre).max(axis=1)
        unit = 1.0 / _typical(peaks, 2.0**1000)
    if metric.space is Space.MANHATTAN:
        near = points[peaks <= max(16.0 / unit, peaks.min())]
        low, high = near.min(axis=0), near.max(axis=0)
        span = min(max(float((high - low).max()), 1.0 / unit), 2.0**1020)
        centre, unit = low, 255.0 / span
    error = float(np.abs(centre).sum()) * unit * 2.0**-50 + 2.0**-100
    padded = np.pad(centre, (0, -len(centre) % POINT_LANES))
    if metric.space is not Space.PRODUCT:
        return Grid(padded, unit, error)
    length = math.sqrt(np.square(centre * unit).sum())
    return ProductGrid(padded, unit, error, length, _typical(np.abs(points).sum(axis=1), 2.0**1000))
