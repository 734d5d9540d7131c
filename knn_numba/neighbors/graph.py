"""Neighbours as a SciPy sparse matrix."""

from typing import Any

import numpy as np

from knn_numba.estimator.validation import InvalidParameterError
from knn_numba.neighbors.numbering import Numbering
from knn_numba.runtime.arrays import Array
from knn_numba.runtime.extras import require
from knn_numba.search.hits import offsets_of


def check_mode(mode: str) -> None:
    """Refuse a ``mode`` that names no kind of graph."""
    if mode not in ("connectivity", "distance"):
        raise InvalidParameterError(f"mode must be 'connectivity' or 'distance', got {mode!r}.")


def as_graph(
    counts: Array, distances: Array, positions: Array, numbering: Numbering, mode: str
) -> Any:
    """Return flat neighbours as a CSR matrix, nearest first, keeping distances of zero."""
    edges = distances if mode == "distance" else np.ones(len(positions))
    parts = edges, numbering.numbers(positions), offsets_of(counts)
    return require("scipy.sparse", "sparse").csr_matrix(parts, (len(counts), numbering.n_seen))
