"""Each allowance in the screen for ``nan_euclidean``, with data that loses a neighbour without it.

Query i has a radius on which row i lies exactly.
"""

import math

import numpy as np
import pytest

from knn_numba.search.index import fill_blocks
from knn_numba.search.nan_scan import Allowances, NanScan
from knn_numba.search.request import Request
from tests import reference

rng = np.random.default_rng(0)
A, B = rng.standard_normal((2, 100, 5))
A[rng.random(A.shape) < 0.1] = np.nan


def among_ordinary_rows(queries, rows):
    """Add enough rows to put the centre at 0 and the scale near 1."""
    return queries, np.vstack([rows, np.repeat([[-1.0], [0.0], [1.0]], 300, axis=0) * np.ones(5)])


CASES = {
    "widening": ((A, B), {"widening": 1.0}),
    "rounded points": ((A, np.nan_to_num(A) + B * 1e-8), {"per_square": 0.0}),
    "float32's underflow": (among_ordinary_rows(A * 1e-22, B * 1e-22), {"float32_underflow": 0.0}),
    "float64's underflow": ((A * 1e-170, B * 1e-170), {"float64_underflow": 0.0}),
    "outliers": (among_ordinary_rows(A * 1e40, B * 1e40), {"largest_square": math.inf}),
}


def count_lost(queries, rows, **removed):
    radii = np.diag(reference.nan_euclidean(queries, rows))
    fitted = reference.index_of(rows, metric="nan_euclidean")
    index = NanScan(fitted.rows, fitted.metric, 1, Allowances(**removed))
    request = Request(queries, len(rows), 1, radii)
    found = fill_blocks(index.fill, request, index.blocks(request))[0].rows
    return sum(query not in within for query, within in enumerate(found))


@pytest.mark.parametrize(("data", "removed"), CASES.values(), ids=CASES)
def test_each_allowance_is_needed_and_is_enough(data, removed):
    assert count_lost(*data) == 0
    assert count_lost(*data, **removed) > 0
