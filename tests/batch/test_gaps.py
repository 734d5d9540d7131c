"""A filled cell never passes for one that was measured."""

import numpy as np
import pandas as pd
import pytest

from knn_numba import batch
from knn_numba.batch.commands.evaluate import evaluate

# The medians of b and c are 5 and 7, so all of the first four rows would be equal.
ROWS = pd.DataFrame(
    [[3, None, None], [3, None, None], [3, 5, 7], [3, 5, None], [1, 2, 2], [9, 8, 9]],
    columns=["a", "b", "c"],
)
TOWNS = pd.DataFrame(
    {"lat": [50, 40, 45, None], "lon": [5, 5, None, None], "y": ["north", "south", "lost", "lost"]}
)


@pytest.mark.parametrize("options", [{"radius": 0}, {"radius": 0.01}, {"radius": 0, "k": 3}])
def test_only_rows_with_the_same_gaps_are_duplicates(options):
    found = batch.search(ROWS, groups=True, **options).table
    assert found["group"].to_pylist() == [1, 1, 2, 3, 4, 5]


def test_pairs_at_radius_0_have_the_same_gaps():
    batch.fit(ROWS).save("model.knn")
    found = batch.search("model.knn", radius=0).table
    assert found["neighbor"].to_pylist() == [2, 1, None, None, None, None]
    queries = pd.concat([ROWS[1:4], ROWS[2:3].assign(a=np.nan)])
    found = batch.search("model.knn", queries, radius=0).table
    assert found["neighbor"].to_pylist() == [1, 2, 3, 4, None]
    found = batch.search(ROWS.dropna(), queries, radius=0).table
    assert found["neighbor"].to_pylist() == [None, 1, None, None]


def test_a_training_row_without_a_place_does_not_vote():
    model = batch.fit(TOWNS, "y", lat="lat", lon="lon", n_neighbors=1)
    assert model.predict(pd.DataFrame({"lat": [45.5], "lon": [5]})).tolist() == ["north"]
    assert "2 rows with too few features left out" in model.describe()


def test_a_query_without_a_place_is_a_bad_row():
    model = batch.fit(TOWNS, "y", lat="lat", lon="lon", n_neighbors=1)
    for use in (
        model.predict,
        lambda t: evaluate(model, t),
        lambda t: batch.predict(model, t, "-"),
    ):
        with pytest.raises(ValueError, match="data row 3, column 'lon' is missing"):
            use(TOWNS)
    assert batch.predict(model, TOWNS, "out.csv", on_error="skip").skipped == 2
    assert pd.read_csv("out.csv")["prediction"].notna().tolist() == [True, True, False, False]
    result = evaluate(model, TOWNS, on_error="skip")
    assert (result.rows, result.skipped, result.scores["accuracy"]) == (2, 2, 1)


def test_a_row_with_no_features_gets_the_overall_mean_and_has_no_vote():
    table = pd.DataFrame({"x": [0.5, 2, 9, None], "w": [1, 1, 2, 1], "y": [1.5, 2.5, 10, 15]})
    model = batch.fit(table, "y", sample_weight="w", n_neighbors=1)
    assert model.predict(table).tolist() == [1.5, 2.5, 10, 6]
    assert model.predict(table[3:]).tolist() == [6]
    summary = batch.predict(model, table, "out.csv")
    assert (summary.featureless, summary.unmatched, summary.filled) == (1, 1, {})


def test_a_gap_in_a_category_is_a_level_that_votes():
    table = pd.DataFrame({"plan": ["a", "a", "b", None], "y": ["stay", "stay", "stay", "leave"]})
    assert batch.fit(table, "y", n_neighbors=1).predict(table).tolist() == list(table["y"])
