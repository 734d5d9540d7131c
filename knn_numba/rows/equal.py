"""Telling which rows are equal. Zeros of either sign are equal, and so are NaNs.

Brute force measures equal rows once, a vote counts them together, and an interval's calibration
leaves them out together. All of them find the rows here.
"""

from collections.abc import Sequence

import numpy as np

from knn_numba.rows.sparse import SparseRows
from knn_numba.runtime.arrays import Array, read_only
from knn_numba.runtime.jit import helper, plain_kernel, signed, unsigned
from knn_numba.runtime.threads import parallel_map, spans

_BLOCK_VALUES = 1 << 16
_NAN_BITS = np.float64(np.nan).view(np.uint64)


def first_copies(rows: Array, n_threads: int = 1, keys: Sequence[Array] = ()) -> Array:
    """Return, for each row, the first row that has the same values and the same ``keys``.

    Each array in ``keys`` has a number for every row, which float64 must hold exactly. Rows that
    differ are never joined, even if their hashes collide.
    """
    tables = [rows, *([np.column_stack(keys)] if keys else [])]
    hashes = np.zeros(len(rows), np.uint64)
    for table in tables:
        hashes = 3 * hashes + row_hashes(table, n_threads)
    firsts = np.empty(len(rows), np.int64)
    _find_firsts(hashes, np.full(2 << len(rows).bit_length(), -1), firsts)
    copies = np.flatnonzero(firsts != np.arange(len(rows)))

    def undo_collisions(span: slice) -> None:
        suspects = copies[span]
        for table in tables:
            collisions = suspects[_differing_pairs(table, suspects, firsts[suspects])]
            firsts[collisions] = collisions

    parallel_map(undo_collisions, _blocks(rows, len(copies)), n_threads)
    return firsts


def row_hashes(rows: Array, n_threads: int = 1) -> Array:
    """Return a 64-bit hash of each row. Equal rows hash alike, in any dtype, sparse or dense."""

    def hash_block(span: slice) -> None:
        block = rows[span]
        if isinstance(block, SparseRows):
            starts, values, factors = block.starts, block.values, _column_factors(block.columns)
        else:
            starts, values, factors = np.arange(0, block.size + 1, width), block.ravel(), by_column
        numbers = np.add(values, 0.0, dtype=np.float64)  # Adding turns -0.0 into 0.0.
        _hash_rows(read_only(starts), numbers.view(np.uint64), factors, hashes[span])

    hashes, width = np.empty(len(rows), np.uint64), rows.shape[1]
    by_column = _column_factors(np.arange(0 if isinstance(rows, SparseRows) else width))
    parallel_map(hash_block, _blocks(rows, len(rows)), n_threads)
    return hashes


def _blocks(rows: Array, count: int) -> list[slice]:
    width = len(rows.values) // len(rows) if isinstance(rows, SparseRows) else rows.shape[1]
    return spans(count, 1 + _BLOCK_VALUES // (1 + width))


def _column_factors(columns: Array) -> Array:
    """Return an odd multiplier for each column, so that a value's hash depends on its column."""
    factors: Array = (columns.astype(np.uint64) + 1) * 0x9E3779B97F4A7C15
    factors ^= factors >> 31
    factors *= 0xBF58476D1CE4E5B9
    return factors | 1


@helper
def _mix_bits(bits: int, factor: int) -> int:
    """Mix the bits of a float64. A zero stays 0, so it adds nothing whether it is stored or not."""
    is_nan = bits << unsigned(1) > unsigned(0x7FF << 53)
    bits = _NAN_BITS if is_nan else bits  # type: ignore[assignment]
    bits = (bits ^ (bits >> unsigned(32))) * factor
    return (bits ^ (bits >> unsigned(29))) * factor


@plain_kernel(lambda values: len(values) // 2)
def _hash_rows(starts: Array, values: Array, factors: Array, hashes: Array) -> None:
    """Hash ``values[starts[i]:starts[i + 1]]``. There is a factor for each value or each column."""
    for row in range(len(hashes)):
        row_values = values[starts[row] : starts[row + 1]]
        row_factors = factors[starts[row] :] if len(factors) == len(values) else factors
        total = unsigned(0)
        for position in range(len(row_values)):
            total += _mix_bits(row_values[position], row_factors[position])
        hashes[row] = total


@plain_kernel(lambda hashes: len(hashes))
def _find_firsts(hashes: Array, table: Array, firsts: Array) -> None:
    """For each row, write to ``firsts`` the first row that has the same hash.

    ``table`` is an empty hash table, probed linearly. Its length is a power of two greater than the
    number of rows, and an empty slot holds -1.
    """
    for row, key in enumerate(hashes):
        slot = signed((key ^ (key >> unsigned(32))) * unsigned(0x9E3779B97F4A7C15) >> unsigned(24))
        while table[slot := slot & (len(table) - 1)] >= 0 and hashes[table[slot]] != key:
            slot += 1
        if table[slot] < 0:
            table[slot] = row
        firsts[row] = table[slot]


def _differing_pairs(rows: Array, these: Array, those: Array) -> Array:
    """Return the positions at which ``rows[these]`` differs from ``rows[those]``."""
    if not isinstance(rows, SparseRows):
        cells = _unequal(rows.take(these, 0).ravel(), rows.take(those, 0).ravel())
        return np.unique(cells // rows.shape[1])
    one, other = _without_zeros(rows[these]), _without_zeros(rows[those])
    is_differing = np.diff(one.starts) != np.diff(other.starts)
    same_length = np.flatnonzero(~is_differing)
    one, other = one[same_length], other[same_length]
    for cells in (_unequal(one.columns, other.columns), _unequal(one.values, other.values)):
        is_differing[same_length[one.starts.searchsorted(cells, "right") - 1]] = True
    return np.flatnonzero(is_differing)


def _unequal(one: Array, other: Array) -> Array:
    """Return the positions at which two flat arrays differ. Two NaNs count as equal."""
    cells = np.flatnonzero(one != other)
    unequal: Array = cells[~(np.isnan(one[cells]) & np.isnan(other[cells]))]
    return unequal


def _without_zeros(rows: SparseRows) -> SparseRows:
    kept = np.flatnonzero(rows.values)
    starts = kept.searchsorted(rows.starts)
    return SparseRows(starts, rows.columns[kept], rows.values[kept], rows.shape[1])
