"""A column of vectors is read however it is written, or the run says how to write it."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import knn_numba
from knn_numba import batch
from knn_numba.batch.options import ColumnOptions
from knn_numba.batch.parsing.training_reader import read_training_set

ROWS = np.array([[0.5, -1.25, 2e-05], [3, 4.5, -6], [-7.5, 8, 9.75]])


def column(cells, **reading):
    table = pa.table({"x": cells})
    (found,) = read_training_set(table, ColumnOptions(), batch.ReadOptions(**reading)).columns
    return found


@pytest.mark.parametrize(
    "form",
    [
        "[{}, {}, {}]",
        "({}, {}, {})",
        "{{{},{},{}}}",
        "c({}, {}, {})",
        "[1] {} {} {}",
        "[[{}, {}, {}]]",
        "[ {}  {}\n {}]",
        "['{}', '{}', '{}']",
        "<{}, {}, {}>",
        '"[{}, {}, {}]"',
        "[np.float32({}), np.float32({}), np.float32({})]",
        "[Decimal('{}'), Decimal('{}'), Decimal('{}')]",
        "array([{}, {},\n       {}], dtype=float32)",
        "tensor([{}, {}, {}], device='cuda:0', grad_fn=<SelectBackward0>)",
        "tf.Tensor([{} {} {}], shape=(3,), dtype=float32)",
        "<tf.Tensor: shape=(3,), dtype=float32, numpy=array([{}, {}, {}], dtype=float32)>",
        "Float32[{}, {}, {}]",
        "DenseVector([{}, {}, {}])",
        "{} {} {}",
        "{}|{}|{}",
        "{}; {}; {};",
        "{},{},{}",
    ],
)
def test_ways_of_writing_a_vector(form):
    cells = [form.format(*row) for row in ROWS]
    np.testing.assert_array_equal(column([*cells, ""]).values[:], [*ROWS, [np.nan] * 3])
    model = batch.fit(pd.DataFrame({"x": ROWS.tolist(), "y": [*"abc"]}), "y", n_neighbors=1)
    assert model.predict(pd.DataFrame({"x": cells})).tolist() == [*"abc"]


@pytest.mark.parametrize("write", [str, repr, lambda row: str(list(row)), lambda r: str(tuple(r))])
@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
def test_long_vectors_as_numpy_prints_them(write, dtype):
    rows = (np.arange(-150, 150).reshape(3, 100) / 4).astype(dtype)
    np.testing.assert_array_equal(column(list(map(write, rows))).values[:], rows)


@pytest.mark.parametrize("write", [str, repr])
def test_no_option_brings_back_elided_numbers(write):
    with pytest.raises(ValueError, match="lost when the file was written") as caught:
        column([write(np.zeros(2_000, int))] * 4)
    assert "--" not in str(caught.value)


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["48.97,-1.54", "45.76,4.84"], "holds two numbers"),
        (["48.8571, 2.4043", "48.8525, 2.3315"], "holds two numbers"),
        (["1.5 2.5", "3.5 4.5"], "holds two numbers"),
        (["c(a = 1.5, b = 2.5)", "c(a = 3.5, b = 4.5)"], "write a vector as"),
        (["[{'element': 0.5}, {'element': 1.5}]"], "write a vector as"),
        (["[True, False]", "[False, True]"], "write a vector as"),
        ([str(pd.Series(row)) for row in ROWS], "write a vector as"),
        (["10 20 30", "40 50 60"], "write a vector as"),
        (["(5,[0,3],[1.0,2.0])", "(5,[1,2],[3.0,4.0])"], "is a sparse vector"),
        (["{1:0.5,3:1}/5", "{2:0.5,4:1}/5"], "is a sparse vector"),
        (["1:0.5 3:0.25", "2:0.5 4:0.75"], "is a sparse vector"),
        (["[1, 2, 3]", "[1, 2, 3]", "[1,, 3]"], "write a vector as"),
        (["[0.5, nan]", "[1.5, 2]"], "not a list of 2 finite numbers"),
    ],
)
@pytest.mark.parametrize("decimal", [None, ".", ","])
def test_what_cannot_be_read_says_how_to_write_it(cells, cause, decimal):
    with pytest.raises(ValueError, match=cause) as caught:
        column(cells, decimal=decimal)
    assert "add:" not in str(caught.value)
    assert "--decimal" not in str(caught.value)


def test_a_model_keeps_the_decimal_commas_of_vectors():
    table = pd.DataFrame({"x": ["[0,5; 1,5]", "[2,5; 3]"], "y": ["a", "b"]})
    with pytest.raises(ValueError, match="add: --decimal ,"):
        batch.fit(table, "y")
    assert column(table["x"], decimal=",").values[:].tolist() == [[0.5, 1.5], [2.5, 3]]
    batch.fit(table, "y", n_neighbors=1, reading=batch.ReadOptions(decimal=",")).save("m.knn")
    assert knn_numba.load("m.knn").predict(table).tolist() == ["a", "b"]


@pytest.mark.parametrize(
    "cells",
    [
        ["(0, 10]", "(10, 20]", "[0, 5)"],
        ["[0,10]", "[0,10]", "(10,20]"],
        ["ARIMA(1,1,1)", "SARIMA(1,1,1)", "ARIMA(2,1,0)"],
        ["Normal(0.5, 1.5)", "Uniform(0.5, 1.5)"],
        ["(0.5, 1.5]", "(1.5, 2.5]"],
        ["[0-10)", "[10-20)"],
        ["[18-25]", "[26-35]"],
        ["(555) 123 4567", "(555) 765 4321"],
        ["Room(1)", "Room(2)"],
        ["['red', 'blue']", "['red']"],
    ],
)
def test_what_only_resembles_a_vector_is_a_category(cells):
    assert column(cells).kind == "category"


def test_spark_s_vectors():
    dense = [{"type": 1, "size": None, "indices": None, "values": row} for row in ROWS.tolist()]
    np.testing.assert_array_equal(column([*dense, None]).values[:], [*ROWS, [np.nan] * 3])
    with pytest.raises(ValueError, match=r"data row 4.*vector_to_array") as caught:
        column([*dense, {"type": 0, "size": 9, "indices": [0, 4, 8], "values": [1.0, 2, 3]}])
    assert "--drop" not in str(caught.value)


def test_points_in_well_known_text():
    assert column(["POINT (0.5 -1.5)", "POINT(2 3)"]).values[:].tolist() == [[0.5, -1.5], [2, 3]]
