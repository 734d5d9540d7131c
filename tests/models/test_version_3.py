"""Files written in format 3 must open in every later release. Never write these again.

``test_migration.py`` describes their training rows.
"""

from pathlib import Path

import pandas as pd

import knn_numba
from knn_numba import batch

HERE = Path(__file__).parent


def test_tied_rows_share_the_vote():
    assert knn_numba.load(HERE / "estimator-v3.knn").predict([[0]]).tolist() == [2]


def test_text():
    model = knn_numba.load(HERE / "table-trigrams-v3.knn")
    queries = pd.DataFrame({"street": ["12 3rd St", "大阪"]})
    assert (3 * model.predict_proba(queries)).tolist() == [[0, 3], [1, 2]]
    assert batch.search(model, queries).table["neighbor"].to_pylist() == [2, None]


def test_zones_case_and_gaps():
    # Fitted with --timezone +02:00 --case keep --missing= --missing size=-9.
    queries = pd.DataFrame(
        [
            ["2024-06-01 12:00", -9, "aa", "N/A"],
            ["2024-06-01 12:00", 2, "aa", "N/A"],
            ["2024-06-01 10:00", 1, "AA", "aB"],
            ["2024-06-01 10:00", 1, "aa", "aB"],
            ["2024-06-01 10:00", 1, "AA", "Ab"],
        ],
        columns=["at", "size", "gene", "owner"],
    )
    found = batch.search(HERE / "table-keys-v3.knn", queries, same="owner", radius=0).table
    assert found["neighbor"].to_pylist() == [2, None, 1, None, None]
