import os

import pytest

# Tests are small jobs, which would never reach the kernels. Child processes inherit this too.
os.environ["KNN_NUMBA_ALWAYS_COMPILE"] = "1"


@pytest.fixture
def any_angles(monkeypatch):
    """Let haversine take angles of any size, as a saved model's rows may be."""
    monkeypatch.setattr("knn_numba.distances.assorted.Haversine.check_rows", lambda *_: None)
