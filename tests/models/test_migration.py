"""Files of formats 1 and 2 give the answers that they gave. Never write these files again.

Each expected value is what the release that wrote the file gave. ``test_version_3.py`` has some of
the same models as they are fitted today. All have k = 1.
"""

from pathlib import Path

import pandas as pd
import pytest

import knn_numba
from knn_numba import batch
from knn_numba.estimator.model_file import read_record

HERE = Path(__file__).parent


@pytest.fixture(params=["as it is", "saved again"])
def load(request, tmp_path):
    def opened(name):
        model = knn_numba.load(HERE / name)
        model.save(tmp_path / name)
        return model if request.param == "as it is" else knn_numba.load(tmp_path / name)

    return opened


def pairs(summary):
    return summary.table["neighbor"].to_pylist(), summary.table["distance"].to_pylist()


def test_the_first_of_tied_rows_votes(load):
    assert load("ties-v1.knn").predict([[0]]).tolist() == [1]  # Two equal rows have 1 and 3.
    assert load("table-v1.knn").estimator.ties == "first"
    assert load("weighted-v2.knn").ties == "share"


def test_numbers_in_text_run_together_and_any_row_is_a_neighbour(load):
    # 1 23rd St is a; 12 3rd St and Elm Way are b.
    model, queries = load("table-trigrams-v2.knn"), pd.DataFrame({"street": ["12 3rd St", "大阪"]})
    assert model.predict(queries).tolist() == ["a", "a"]
    assert pairs(batch.search(model, queries)) == ([1, 1], [0, 0.9999999999999999])


@pytest.mark.parametrize(
    ("name", "distance"),
    [("table-radians-v1.knn", 0.01745329251994332), ("table-places-v2.knn", 111.19508023353306)],
)
def test_units_on_the_earth_and_a_filled_coordinate(load, tmp_path, name, distance):
    # North is at (50, 5), south at (40, 5) and east at (45, 8). The first model was fitted with
    # --metric haversine --scale degrees, and the second with --lat and --lon.
    model, queries = load(name), pd.DataFrame({"lat": [49, None], "lon": [5, 8]})
    batch.predict(model, queries, tmp_path / "out.csv", neighbors=True)
    rows = pd.read_csv(tmp_path / "out.csv").to_numpy().tolist()
    assert rows == [["north", 1, pytest.approx(distance)], ["east", 3, 0]]
    assert pairs(batch.search(model, queries)) == ([1, None], [pytest.approx(111.1950802), None])


def test_zones_case_and_gaps_are_not_asked_about(load):
    # The rows are at 10:00, 12:00 and 14:00 in +02:00. Their sizes are 1, none and 3; their genes
    # AA, aa and B; and their owners aB, N/A and N/A.
    times = ["2024-06-01 10:00", "2024-06-01 08:00"]
    columns = {"at": times, "size": [2, 1], "gene": ["Aa", "aa"], "owner": ["n/a", "Ab"]}
    model, queries = load("table-keys-v1.knn"), pd.DataFrame(columns)
    assert model.predict(queries).tolist() == ["noon", "ten"]
    assert pairs(batch.search(model, queries, same="owner", radius=0)) == ([2, 1], [0, 0])


def test_nines_far_outside_the_training_range_are_an_amount(load):
    queries = pd.DataFrame({"at": ["2024-06-01 12:00"], "size": [-999], "gene": ["B"]})
    assert load("table-keys-v1.knn").predict(queries).tolist() == ["ten"]


def test_a_model_that_does_not_list_its_columns_takes_a_renamed_id(tmp_path):
    (tmp_path / "new.csv").write_text("ref,amount,member,day,city,text\n01,1,true,,Oslo,\n")
    model = knn_numba.load(HERE / "table-v1.knn")
    assert batch.predict(model, tmp_path / "new.csv", "-", rename={"ref": "id"}).id == "id"


def test_unaligned_rows_are_copied():
    assert read_record(HERE / "estimator-v1.knn", map_rows=True).arrays["rows"].flags.owndata


def test_cells_are_read_as_they_were(load):
    # The query is the first row, born on 25/03/55. The other row has 1:02:10, good, [4,5, 6], the
    # same name without its vowel marks, and 14/07/90.
    model = load("table-cells-v2.knn")
    query = {"lap": "58:30", "grade": "#REF!", "shape": "[1,2, 3]", "name": "كِتَاب"}
    found = batch.search(model, pd.DataFrame([query]), k=2)
    assert pairs(found) == ([1, 2], [0, pytest.approx(3.4306805374078637)])
    assert pairs(batch.search(model, before="born", k=1))[0] == [2, None]
