"""Files written in format 2 must open in every later release. Never write these again."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import knn_numba
from knn_numba import batch
from knn_numba.estimator.model_file import read_record

HERE = Path(__file__).parent


@pytest.mark.parametrize("mmap_mode", [None, "r"])
def test_float16_rows_of_which_one_was_removed(mmap_mode):
    # Fitted with k = 2 and inner products on (1, 0), (9, 9), (0, 0.5) and (-2, 1), whose targets
    # are 10, 20, 30 and 40. Row 1 was then removed.
    model = knn_numba.load(HERE / "float16-v2.knn", mmap_mode=mmap_mode)
    assert [part.tolist() for part in model.kneighbors([[1, 4]], 3)] == [
        [[-2, -2, -1]],
        [[2, 3, 0]],
    ]
    assert (model.predict([[1, 4]]).tolist(), model.n_samples_seen_) == ([35], 4)
    assert read_record(HERE / "float16-v2.knn").arrays["rows"].dtype == np.float16


def test_table_model(tmp_path):
    # Fitted with k = 1 on a file with no header, whose two rows are
    # near;1,5 €;08:00;13/01/24 and far;1.200,5 €;18:00;15/01/24.
    (tmp_path / "new.csv").write_text("1.800 €;23:00;11/01/24\n", "utf-8")
    model = knn_numba.load(HERE / "table-v2.knn")
    batch.predict(model, tmp_path / "new.csv", tmp_path / "out.parquet", neighbors=True)
    (row,) = pd.read_parquet(tmp_path / "out.parquet").to_numpy().tolist()
    assert row == ["far", 2, pytest.approx((1 + 1 + 16) ** 0.5)]
