"""A mask is never read as row numbers, nor row numbers as a mask."""

import numpy as np
import pytest

from knn_numba import NearestNeighbors


@pytest.fixture
def model():
    return NearestNeighbors(n_neighbors=1).fit(np.arange(6.0)[:, None])


@pytest.mark.parametrize(
    "rows",
    [np.array([0, 0, 0, 0, 1, 1]), np.uint8([0, 0, 0, 0, 0, 1]), [True, 0, 0, 0, 0, 0], [4, 2, 4]],
)
def test_a_row_number_that_repeats_is_an_error(model, rows):
    with pytest.raises(ValueError, match=r"more than once.*astype\(bool\)"):
        model.remove(rows)
    assert model.row_numbers_.tolist() == [0, 1, 2, 3, 4, 5]
    assert model.remove([1, 0]).row_numbers_.tolist() == [2, 3, 4, 5]


@pytest.mark.parametrize("where", [[4, 5], np.arange(6), np.array([0, 0, 0, 0, 1, 1])])
def test_whole_numbers_are_no_filter(model, where):
    with pytest.raises(TypeError, match=r"boolean mask.*astype\(bool\).*numpy\.isin"):
        model.kneighbors([[0]], where=where)
