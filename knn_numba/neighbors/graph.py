"""Neighbours as a SciPy sparse matrix."""

from typing import Any

import numpy as np

from knn_numba.estimator.validation import InvalidParameterError
from knn_numba.runtime.arrays import Array
from knn_numba.runtime.extras import require


def check_mode(mode: str) -> None:
    """Refuse a ``mode`` that names no kind of graph."""
    if mode not in ("connectivity", "distance"):
        raise InvalidParameterError(f"mode must be 'connectivity' or 'distance', got {mode!r}.")


def as_graph(offsets: Array, distances: Array, rows: Array, n_rows: int, mode: str) -> Any:
    """Return flat neighbours as a CSR matrix, nearest first, keeping distances of zero."""
    edges = distances if mode == "distance" else np.ones(len(rows))
    sparse = require("scipy.sparse", "sparse")
    return sparse.csr_matrix((edges, rows, offsets), shape=(len(offsets) - 1, n_rows))
