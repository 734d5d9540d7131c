import numpy as np
import pytest

from knn_numba.rows import equal as equal_rows
from knn_numba.rows.equal import first_copies
from knn_numba.rows.sparse import SparseRows

ROWS = np.array([[1, 0], [np.nan, 2], [1, -0.0], [0, 1], [-np.nan, 2], [1, 0], [0, 0]])


@pytest.mark.parametrize("form", [np.asarray, np.float16, SparseRows.of])
def test_each_row_names_its_first_copy(form):
    assert first_copies(form(ROWS)).tolist() == [0, 1, 0, 3, 1, 0, 6]
    keys = np.array([7, np.nan, 8, 7, np.nan, 8, 7])
    assert first_copies(form(ROWS), keys=[keys]).tolist() == [0, 1, 2, 3, 1, 2, 6]


def test_a_stored_zero_changes_nothing():
    rows = SparseRows(np.array([0, 1, 3]), np.array([1, 0, 1]), np.array([5.0, 0, 5]), 2)
    assert first_copies(rows).tolist() == [0, 0]


@pytest.mark.parametrize("form", [np.asarray, SparseRows.of])
def test_rows_whose_hashes_collide_are_not_joined(form, monkeypatch):
    monkeypatch.setattr(equal_rows, "row_hashes", lambda rows, _: np.zeros(len(rows), np.uint64))
    assert first_copies(form(ROWS)).tolist() == [0, 1, 0, 3, 4, 0, 6]
