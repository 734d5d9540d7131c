"""From SciPy's sparse formats, and from a model file's arrays, to `SparseRows`."""

import sys
from typing import Any

import numpy as np

from knn_numba.rows.sparse import MAX_SPARSE_WIDTH, SparseRows
from knn_numba.runtime.arrays import Array


def is_scipy_sparse(X: Any) -> bool:
    """Say whether ``X`` is one of SciPy's sparse matrices or arrays, without importing SciPy."""
    return hasattr(X, "tocsr") and "scipy.sparse" in sys.modules and _scipy().issparse(X)


def check_graph_format(X: Any) -> None:
    """Refuse a graph of distances in a format that cannot tell a stored 0 from a missing entry."""
    if is_scipy_sparse(X) and X.format in ("bsr", "dia", "dok"):
        raise ValueError(
            f"A sparse graph of distances cannot be in {X.format} format, which does not keep "
            "apart a distance of 0 and no distance. Use csr, csc, coo or lil."
        )


def from_scipy(X: Any, name: str) -> SparseRows:
    """Return the rows of ``X.toarray()``, with its very bits. ``X`` is not changed."""
    width = X.shape[1]
    if width > MAX_SPARSE_WIDTH:
        raise ValueError(
            f"{name} has {width:,} columns, and the limit for sparse data is {MAX_SPARSE_WIDTH:,}."
        )
    starts, columns, values = _compressed(X)
    _check_layout(starts, columns, values, width, name)
    rows = SparseRows(starts, columns, values, width)
    if _columns_rise(starts, columns):
        return rows
    from knn_numba.rows.sparse_sort import sort_short_rows  # Scores need not wait for Numba.

    if (ordered := sort_short_rows(rows)) is not None:
        return ordered
    # SciPy's own sort is not stable, so it would add repeated entries in another order than
    # `toarray` does. Its transposition is stable.
    tidy = _scipy().csr_array((values, columns, starts), X.shape).tocsc().tocsr()
    tidy.sum_duplicates()
    return SparseRows(tidy.indptr, tidy.indices, tidy.data, width)


def from_parts(starts: Array, columns: Array, values: Array, width: int) -> SparseRows:
    """Return the rows that a model file describes, unless its arrays could not be theirs."""
    if type(width) is not int or not 0 < width <= MAX_SPARSE_WIDTH:
        raise ValueError(f"sparse rows cannot have {width!r} columns")
    _check_layout(starts, columns, values, width, "rows")
    if not _columns_rise(starts, columns):
        raise ValueError("the columns of a sparse row are out of order")
    return SparseRows(starts, columns, values, width)


def _scipy() -> Any:
    return sys.modules["scipy.sparse"]


def _compressed(X: Any) -> tuple[Array, Array, Array]:
    """Return the arrays of ``X`` as CSR, with repeated entries still apart and in their order."""
    if X.format == "coo":
        order = np.argsort(X.row, kind="stable")
        return np.searchsorted(X.row[order], np.arange(X.shape[0] + 1)), X.col[order], X.data[order]
    X = X.tocsr()
    return X.indptr, X.indices[: X.indptr[-1]], X.data[: X.indptr[-1]]


def _check_layout(starts: Array, columns: Array, values: Array, width: int, name: str) -> None:
    """Refuse arrays that would send a kernel out of bounds. SciPy does not check them."""
    if not (
        starts.ndim == columns.ndim == values.ndim == 1
        and starts.dtype.kind == columns.dtype.kind == "i"
        and starts[0] == 0
        and starts[-1] == len(columns) == len(values)
        and (starts[:-1] <= starts[1:]).all()
        and columns.min(initial=0) >= 0
        and columns.max(initial=0) < width
    ):
        raise ValueError(f"{name} is not a valid sparse matrix: its indices do not fit its shape.")


def _columns_rise(starts: Array, columns: Array) -> bool:
    rises = np.ones(len(columns) + 1, bool)
    np.less(columns[:-1], columns[1:], out=rises[1:-1])
    rises[starts] = True
    return bool(rises.all())
