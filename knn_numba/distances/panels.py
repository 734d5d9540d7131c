"""Many queries against many rows, a tile of pairs at a time.

Both sides are staged and *packed* into panels, as ``[partial, step, lane]``: column ``j`` lies at
``[j % N_PARTIALS, j // N_PARTIALS]``, so that `fold_panel` reads each panel from start to end. A
*tile* is a panel of `PANEL_QUERIES` queries against one of `PANEL_ROWS` rows. Its sums stay in
registers, and each value that is read serves several pairs.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from knn_numba.distances.summation import (
    N_PARTIALS,
    Columnwise,
    finish,
    fold_panel,
    four_rows,
    prefetch_column,
    read,
    terms,
    viewed,
)
from knn_numba.runtime.arrays import Array, aligned_zeros
from knn_numba.runtime.cpu import ISA
from knn_numba.runtime.jit import helper, implement, unsigned
from knn_numba.runtime.shuffles import by_position, join, repeat, split
from knn_numba.runtime.vector import Lanes, Vector, fill, load, multiply_add, store, zeros

Procedure = Callable[..., None]

PANEL_QUERIES = 4
# A tile's sums take 8 registers, or 4 under AVX2, where the compiler would spill some of 8.
PANEL_ROWS = 16 if ISA.register_bytes == 64 else 4
_TILE_PAIRS = PANEL_QUERIES * PANEL_ROWS
_HALF_TILE = _TILE_PAIRS // 2


def empty_panels(n_rows: int, width: int, n_lanes: int) -> Array:
    """Make room to `pack` this many rows, in panels of ``n_lanes``."""
    shape = -(-n_rows // n_lanes), N_PARTIALS, -(-width // N_PARTIALS), n_lanes
    return aligned_zeros(shape, np.float64)


def _only_if(applies: Callable[[Any], bool]) -> Callable[[Procedure], Procedure]:
    """As `subroutine`, but empty for other classes of metric, so that one kernel serves all."""

    def register(function: Procedure) -> Procedure:
        def choose(*types: Any) -> Procedure:
            return function if applies(types[0].instance_class) else lambda *types: None

        return implement(function, choose, inline=False)

    return register


@_only_if(lambda kind: issubclass(kind, Columnwise))
def pack(metric: Columnwise, rows: Array, ids: Array, panels: Array) -> None:
    """Stage ``rows[ids]`` in the first of the panels. Any further lanes hold no meaning."""
    n_lanes, width, like = panels.shape[3], rows.shape[1], zeros(np.float64, N_PARTIALS)
    number = lane = 0
    for start in range(0, len(ids), 4):
        group, ahead = viewed(metric, four_rows(rows, ids, start)), four_rows(rows, ids, start + 4)
        for step in range(panels.shape[2]):
            column = step * N_PARTIALS
            prefetch_column(ahead, column)
            values = read(group, column, like, min(width - column, N_PARTIALS))
            for partial, lanes in enumerate(by_position(values)):
                store(panels, (number, partial, step, lane), lanes)
        number, lane = (number, lane + 4) if lane + 4 < n_lanes else (number + 1, 0)


@helper
def _place(column: int) -> tuple[int, int]:
    step, partial = divmod(unsigned(column), unsigned(N_PARTIALS))
    return partial, step


class _Queries(NamedTuple):
    """A panel of queries, read as the lanes [query, row] of a tile. So are `_Rows`."""

    panel: Array

    def column(self, column: int, q: Lanes, like: Vector) -> Vector:
        values, run = self.panel[_place(column)], zeros(np.float64, PANEL_ROWS)
        upper = join(fill(run, values[0]), fill(run, values[1]))
        return join(upper, join(fill(run, values[2]), fill(run, values[3])))


class _Rows(NamedTuple):
    panel: Array

    def column(self, column: int, q: Lanes, like: Vector) -> Vector:
        return repeat(load(self.panel[_place(column)], 0, zeros(np.float64, PANEL_ROWS)), like)


class _Unweighted(NamedTuple):
    """A metric that `Columnwise.adds_differences`, where every weight is 1, for `fold_panel`.

    Without its weight a term takes two additions and one product, and many processors have as many
    multipliers as adders. So half of the lanes are added as ``term * 1 + total``. That product is
    exact, and so the bits are those of a plain sum, whether or not the two are fused.
    """

    metric: Columnwise
    weights: Array
    one: float  # The compiler must not know this value, or it would remove the product.

    def terms(self, q: Vector, x: Vector, weight: float) -> tuple[Vector, Vector]:
        return terms(self.metric, q, x, 1.0)

    def combine(self, total: Vector, term: Vector) -> Vector:
        totals, halves = split(total, _HALF_TILE), split(term, _HALF_TILE)
        return join(totals[0] + halves[0], multiply_add(halves[1], self.one, totals[1]))


@helper
def _measure(metric: Columnwise, adder: Any, queries: Array, panels: Array, out: Array) -> None:
    like = zeros(np.float64, _TILE_PAIRS)
    for number in range(len(panels)):
        first, second = fold_panel(adder, _Queries(queries), _Rows(panels[number]), like)
        for query, values in enumerate(split(finish(metric, first, second), PANEL_ROWS)):
            store(out, (query, number * PANEL_ROWS), values)


@_only_if(lambda kind: issubclass(kind, Columnwise))
def measure_panels(metric: Columnwise, queries: Array, panels: Array, out: Array) -> None:
    """Measure one panel of queries against some panels of rows, and write ``out[query, row]``.

    Each value has exactly the bits of `distance`, or else is a placeholder (see `is_unmeasured`).
    """
    _measure(metric, metric, queries, panels, out)


@_only_if(lambda kind: issubclass(kind, Columnwise) and kind.adds_differences)
def measure_unweighted(metric: Columnwise, queries: Array, panels: Array, out: Array) -> None:
    """As `measure_panels`, but quicker, for a metric that `is_unweighted`."""
    _measure(metric, _Unweighted(metric, metric.weights, metric.weights[0]), queries, panels, out)


def is_unweighted(metric: Columnwise) -> bool:
    return metric.adds_differences and not np.count_nonzero(metric.weights != 1)
