"""Every kind of column is prepared as documented, to the same bits from any file."""

from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

from knn_numba import KNeighborsClassifier, batch
from knn_numba.batch.encoding.preparation import Preparation
from knn_numba.batch.options import ColumnOptions
from knn_numba.batch.parsing.training_reader import read_training_set


def orders(seed, n=120):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "id": [f"{i:05}" for i in range(n)],
            "amount": np.where(rng.random(n) < 0.1, np.nan, rng.normal(size=n)),
            "city": rng.choice(["Oslo", 'Two\n"lines"', f"new {seed}", None], n),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(9**7, size=n), "s"),
            "member": rng.random(n) < 0.5,
            "text": rng.normal(size=(n, 3)).tolist(),
            "y": rng.choice(["a", "b"], n),
        }
    )


def parsed(cells, **reading):
    pd.DataFrame({"x": cells, "y": "a"}).to_csv("t.csv", index=False)
    (column,) = read_training_set(
        "t.csv", ColumnOptions(drop="y"), batch.ReadOptions(**reading)
    ).columns
    return column.values


def test_output_matches_a_preparation_by_hand():
    train, new = orders(0), orders(1)
    train.to_parquet("train.parquet")
    new.to_parquet("new.parquet")
    model = batch.fit("train.parquet", "y", id="id", weights="distance")
    summary = batch.predict(model, "new.parquet", "out.parquet", proba=True, neighbors=True)

    def amounts(table):
        days = (table["day"] - train["day"][0]).dt.total_seconds()
        return pd.concat([table["amount"], days, table["member"] * 1.0], axis=1)

    def by_hand(table):
        known, vectors = amounts(train), np.stack(train["text"])
        scaled = (amounts(table).fillna(known.median()) - known.mean()) / known.std(ddof=0)
        cities = table["city"].fillna("").to_numpy()[:, None] == np.unique(train["city"].fillna(""))
        return np.hstack([scaled, cities, np.stack(table["text"]) / vectors.var(0).sum() ** 0.5])

    expected = KNeighborsClassifier(weights="distance").fit(by_hand(train), train["y"])
    distances, rows = expected.kneighbors(by_hand(new))
    out = pd.read_parquet("out.parquet")
    assert list(out["id"]) == list(new["id"])
    assert list(out["prediction"]) == list(expected.predict(by_hand(new)))
    assert out.filter(like="neighbor").to_numpy().tolist() == train["id"].to_numpy()[rows].tolist()
    np.testing.assert_allclose(out.filter(like="distance"), distances)
    np.testing.assert_allclose(out.filter(like="proba"), expected.predict_proba(by_hand(new)))
    assert summary.unseen == {"city": (new["city"] == "new 1").sum()}
    assert summary.filled == {name: new[name].isna().sum() for name in ("amount", "city")}


def test_format_chunking_and_column_order_change_no_bit(steer, tmp_path):
    table = orders(0)
    table.to_parquet("t.parquet")
    table.iloc[:, ::-1].to_csv("t.tsv.gz", sep="\t", index=False)
    results = []
    for name in ("t.parquet", "t.tsv.gz"):
        model = batch.fit(name, "y", id="id")
        batch.predict(model, name, "out.csv", neighbors=True)
        results.append((tmp_path / "out.csv").read_bytes())
        steer(csv_block_chars=700, chunk_rows=5)
    assert results[0] == results[1]


def test_a_fold_learns_from_its_own_rows_alone():
    table = orders(0)
    table.to_parquet("all.parquet")
    table[:30].to_parquet("part.parquet")
    whole, part = (
        read_training_set(f"{name}.parquet", ColumnOptions(target="y", id="id"))
        for name in ("all", "part")
    )
    assert (
        Preparation.learn(whole.take(np.arange(30))).to_json() == Preparation.learn(part).to_json()
    )


@pytest.mark.parametrize(
    ("cells", "reading", "expected"),
    [
        (["1.234,5", "-2,5", "NA"], {"decimal": ","}, [1234.5, -2.5, np.nan]),
        (["1,234.5", "\N{MINUS SIGN}2"], {"decimal": "."}, [1234.5, -2]),
        (["1", "?", "-99.0"], {"missing": ["?", "-99"]}, [1, np.nan, np.nan]),
        (["1", "2", "Total"], {"totals": "drop"}, [1, 2]),
        (["1", "2", "3", "4", "10"], {"totals": "drop"}, [1, 2, 3, 4]),
        (["1", "2", "3", "4", "10"], {"totals": "keep"}, [1, 2, 3, 4, 10]),
        (["1", "2", "3"], {}, [1, 2, 3]),
        (["-nan", "NA", "1"], {}, [np.nan, np.nan, 1]),
        (["02/01/1970", "Jan 1, 1970 1:00 PM"], {"dates": "dmy"}, [86_400, 46_800]),
        (["1970-01-01T01:00+01:00", "1970/1/2"], {"timezone": "UTC"}, [0, 86_400]),
        (["TRUE", "no"], {}, [1, 0]),
    ],
)
def test_ways_of_writing_a_value(cells, reading, expected):
    np.testing.assert_array_equal(parsed(cells, **reading), expected)


def test_a_level_is_one_however_it_is_typed():
    assert set(parsed(["New York", " new  york.", "NEW YORK", "Rome"]).to_pylist()) == {
        "new york",
        "rome",
    }


def test_a_third_answer_that_recurs_makes_a_category():
    assert set(parsed(["yes", "no"] * 50 + ["maybe"] * 2).to_pylist()) == {"yes", "no", "maybe"}


def test_a_dirty_cell_far_down_is_named():
    with pytest.raises(ValueError, match="data row 70001, column 'x': 'oops' is not a number"):
        parsed(["1"] * 70_000 + ["oops"])


def test_ragged_rows_keep_their_places(tmp_path):
    (tmp_path / "t.csv").write_text("id,x,y\n1,0,a\n2,9,b\n")
    (tmp_path / "new").mkdir()
    (tmp_path / "new/2.csv").write_text("id,x\n05,0\n")
    (tmp_path / "new/1.csv").write_text("id,x\n01,9\n\n02\n03,1,1\n04,0\n")
    model = batch.fit("t.csv", "y", id="id", n_neighbors=1)
    assert batch.predict(model, "new", "out.parquet", on_error="skip").skipped == 2
    out = pd.read_parquet("out.parquet").fillna("-")
    assert " ".join(out["id"] + out["prediction"]) == "01b 02- 03- 04a 05a"


def test_a_ragged_row_of_any_length_can_be_skipped(tmp_path):
    (tmp_path / "t.csv").write_text("x,y\n0,a\n")
    (tmp_path / "new.csv").write_text(f"x,note\n1,{'z' * 200_000},more\n2,\n")
    model = batch.fit("t.csv", "y", n_neighbors=1)
    summary = batch.predict(model, "new.csv", "out.csv", on_error="skip")
    assert (summary.rows, summary.skipped) == (2, 1)


def test_uuids_name_rows_and_tensors_are_vectors():
    ids = [UUID(int=2**127), UUID(int=0)]
    columns = {
        "id": pa.array([key.bytes for key in ids], pa.uuid()),
        "x": pa.FixedShapeTensorArray.from_numpy_ndarray(np.eye(2)),
        "y": ["a", "b"],
    }
    pa.parquet.write_table(pa.table(columns), "t.parquet")
    model = batch.fit("t.parquet", "y", id="id", n_neighbors=1)
    batch.predict(model, "t.parquet", "out.csv", neighbors=True)
    out = pd.read_csv("out.csv")
    assert list(out["id"]) == list(out["neighbor_1"]) == list(map(str, ids))
    batch.predict(model, "t.parquet", "out.parquet")
    assert pa.parquet.read_table("out.parquet")["id"].to_pylist() == ids


def test_arrays_are_not_scaled():
    np.save("X.npy", np.array([[0, 0], [3, 400]], np.float32))
    np.save("y.npy", [0, 1])
    np.save("new.npy", [[0, 396]])
    batch.predict(batch.fit("X.npy", "y.npy", n_neighbors=1), "new.npy", "o.csv", neighbors=True)
    assert pd.read_csv("o.csv").to_numpy().tolist() == [[1, 2, 5]]


def test_labels_apart_in_a_folder_that_looks_like_a_key(tmp_path):
    (tmp_path / "seed=1").mkdir()
    np.save("seed=1/X.npy", [[0.0], [3.0]])
    np.save("seed=1/y.npy", [0, 1])
    model = batch.fit("seed=1/X.npy", "seed=1/y.npy", n_neighbors=1)
    assert model.predict("seed=1/X.npy").tolist() == [0, 1]
