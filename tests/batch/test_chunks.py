"""Chunks and row groups are bounded in bytes and not too small, and change no value."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

from knn_numba import batch
from knn_numba.batch.reading.chunk import CHUNK_BYTES
from knn_numba.batch.reading.formats import open_table
from knn_numba.batch.reading.options import Expected
from knn_numba.batch.writing.formats import open_writer


@pytest.mark.parametrize("form", ["dictionary", "plain", "frame"])
def test_long_cells_make_short_chunks(form):
    codes = np.r_[np.zeros(5_000, np.int32), np.arange(9_000, dtype=np.int32) % 2 + 1]
    cells = pa.DictionaryArray.from_arrays(codes, ["short", "a" * 3_000, "b" * 3_000])
    source = pa.table({"note": cells})
    if form != "frame":
        options = {"use_dictionary": form == "dictionary", "store_schema": False}
        pa.parquet.write_table(source, source := "t.parquet", **options)
    table = open_table(source, batch.ReadOptions(), Expected())
    chunks = [chunk.columns["note"].cells for chunk in table.chunks(["note"], 10**6)]
    assert max(chunk.nbytes for chunk in chunks) < 2 * CHUNK_BYTES
    assert pa.concat_arrays(chunks).equals(cells.dictionary_decode())


def test_small_files_are_scored_together_and_keep_their_row_numbers():
    model = batch.fit(pd.DataFrame({"x": range(99), "y": np.arange(99) + 0.5}), "y", n_neighbors=1)
    for number in range(33):
        Path(f"{number:02}.csv").write_text(
            "x\n" + "".join(f"{3 * number + i}\n" for i in range(3))
        )
    reports = []
    batch.predict(model, "*.csv", "out.parquet", on_progress=lambda *now: reports.append(now))
    assert reports == [(99, pytest.approx(1))]
    assert pd.read_parquet("out.parquet")["prediction"].tolist() == list(np.arange(99) + 0.5)
    Path("20.csv").write_text("x\n1\noops\n")
    with pytest.raises(ValueError, match=r"20\.csv, data row 2, column 'x'"):
        batch.predict(model, "*.csv", "out.parquet")


def test_many_classes_share_large_row_groups(steer):
    steer(chunk_rows=7, row_group_rows=50)
    frame = pd.DataFrame({"x": np.arange(100.0), "y": [f"c{i:02}" for i in range(100)]})
    model = batch.fit(frame, "y", weights="distance")
    new = frame.assign(x=frame["x"] + 0.25)
    expected = model.predict_proba(new)
    new.loc[60, "x"], expected[60] = np.inf, np.nan
    batch.predict(model, new, "out.parquet", proba=True, on_error="skip")
    np.testing.assert_array_equal(pd.read_parquet("out.parquet").filter(like="proba"), expected)
    assert pa.parquet.read_table("out.parquet")["proba_c00"].null_count == 1
    assert pa.parquet.read_metadata("out.parquet").num_row_groups == 2
    assert [path.name for path in Path().iterdir()] == ["out.parquet"]


@pytest.mark.parametrize("scale", ["standard", "none"])
def test_vectors_give_one_model_however_they_are_cut(steer, scale):
    vectors = list(np.random.default_rng(0).normal(size=(60, 5)).astype(np.float32))
    vectors[41] = None
    labels = [None if i == 7 else "ab"[i % 2] for i in range(60)]
    pd.DataFrame({"v": vectors, "y": labels}).to_parquet("t.parquet")
    for name in ("whole.knn", "cut.knn"):
        batch.fit("t.parquet", "y", scale=scale).save(name)
        steer(training_chunk_rows=11, encoding_block_cells=35)
    assert Path("whole.knn").read_bytes() == Path("cut.knn").read_bytes()


@pytest.mark.parametrize("name", ["out.parquet", "out.csv.gz"])
@pytest.mark.parametrize(("n_rows", "n_columns"), [(20_000, 70), (140_000, 2)])
def test_a_file_s_bytes_do_not_depend_on_its_batches(name, n_rows, n_columns):
    values = np.random.default_rng(0).random((n_columns, n_rows))
    columns = {f"x{i}": pa.array(each, mask=each < 0.1) for i, each in enumerate(values)}
    table = pa.table(columns | {"id": [f"row {i}" for i in range(n_rows)]})
    written = []
    for size in (n_rows, 777):
        with open_writer(file := io.BytesIO(), name, table.schema) as writer:
            for rows in table.to_batches(size):
                writer.write(rows)
        written.append(file.getvalue())
    assert written[0] == written[1]
