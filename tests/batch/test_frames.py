"""A table in memory gives the values that its file gives."""

from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from knn_numba import batch

LIBRARIES = {"pandas": lambda frame: frame, "polars": pl.from_pandas, "arrow": pa.table}


def flights(seed, n=90):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "id": [f"{i:04}" for i in range(n)],
            "delay": np.where(rng.random(n) < 0.1, np.nan, rng.normal(size=n)),
            "seats": pd.array(rng.choice([100, 180, None], n), "Int64"),
            "carrier": pd.Categorical(rng.choice(["AA", "UA", None], n)),
            "origin": rng.choice(["JFK", "LGA"], n),
            "fare": [f"${fare:,.2f}" for fare in rng.uniform(50, 2000, n)],
            "day": pd.Timestamp("2024-01-01", tz="UTC")
            + pd.to_timedelta(rng.integers(99, size=n), "D"),
            "full": rng.random(n) < 0.5,
            "route": rng.normal(size=(n, 2)).tolist(),
            "late": rng.choice(["no", "yes"], n),
        }
    )


@pytest.mark.parametrize("library", LIBRARIES)
def test_frames_match_files(library):
    flights(0).to_csv("train.csv", index=False)
    flights(1).to_csv("new.csv", index=False)
    from_file = batch.fit("train.csv", "late", id="id", weights="distance")
    batch.predict(from_file, "new.csv", "file.parquet", proba=True)
    expected = pd.read_parquet("file.parquet")

    train, new = map(LIBRARIES[library], (flights(0), flights(1)))
    model = batch.fit(train, "late", id="id", weights="distance")
    predictions, shares = model.predict(new), model.predict_proba(new)
    assert isinstance(predictions, np.ndarray)
    assert predictions.tolist() == expected["prediction"].tolist()
    np.testing.assert_array_equal(shares, expected.filter(like="proba"))
    batch.predict(model, new, "frame.parquet", proba=True)
    assert pd.read_parquet("frame.parquet").equals(expected)
    assert (model.predict(new[:0]).shape, model.predict_proba(new[:0]).shape) == ((0,), (0, 2))


def test_what_only_pandas_holds():
    frame = pd.DataFrame({0: [1, "?", 9.5], 1: [0.5, 1.5, 2.5]}, pd.Index([*"abc"], name="key"))
    model = batch.fit(frame, 1, id="key", n_neighbors=1, reading=batch.ReadOptions(missing="?"))
    assert model.predict(frame).tolist() == [0.5, 1.5, 2.5]
    batch.predict(model, [frame, frame[:1]], "out.csv")
    assert pd.read_csv("out.csv")["key"].tolist() == [*"abca"]


def test_periods_intervals_and_durations():
    frame = pd.DataFrame(
        {
            "month": pd.period_range("2020-01", periods=2, freq="M"),
            "band": pd.cut([1, 5], 2),
            "wait": pd.to_timedelta([1, 2], "h").as_unit("s"),
            "y": ["a", "b"],
        }
    )
    model = batch.fit(frame, "y", n_neighbors=1)
    assert [f.kind for f in model._table.preparation.features] == ["category", "date", "number"]
    assert model.predict(frame.astype({"wait": "timedelta64[ns]"})).tolist() == ["a", "b"]


def test_mistakes_with_frames():
    frame = pd.DataFrame({"x": [1, 2], "y": [0.5, 1.5]})
    model = batch.fit(frame, "y", n_neighbors=1)
    with pytest.raises(ValueError, match="the frame, data row 2, column 'x': 'oops'"):
        model.predict(frame.assign(x=[1, "oops"]))
    with pytest.raises(ValueError, match="the frame has no column 'x'"):
        model.predict(frame[["y"]])
    with pytest.raises(ValueError, match="needs classes"):
        model.predict_proba(frame)
    with pytest.raises(ValueError, match="not pipes or frames"):
        batch.predict(model, frame, "out.csv", resume=True)
    for other in (frame.to_numpy(), pl.from_pandas(frame).lazy(), {"x": [1]}):
        with pytest.raises(TypeError, match="pandas, Polars or Arrow table"):
            model.predict(other)
    assert not list(Path().iterdir())


@pytest.mark.parametrize("form", ["pandas", "polars", "arrow", "parquet"])
def test_a_categorical_of_numbers_is_a_category(form):
    codes = pd.Categorical([2100, 2200, 9000] * 4)
    frame = table = pd.DataFrame({"district": codes, "y": pd.Categorical([1, 2, 3] * 4)})
    if form == "polars":
        table = pl.from_pandas(frame.astype(str)).cast(pl.Categorical)
    elif form == "arrow":
        table = pa.table(frame)
    elif form == "parquet":
        frame.to_parquet(table := "t.parquet")
    model = batch.fit(table, "y", n_neighbors=1)
    assert model.estimator.n_features_in_ == 3
    assert model.predict(pd.DataFrame({"district": [9000.0, 2200]})).tolist() == [3, 2]
    assert batch.fit(table, "y", numeric="district").estimator.n_features_in_ == 1
