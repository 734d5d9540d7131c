"""Long keys stay exact, and one long cell costs no more than its own length."""

import tracemalloc
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import knn_numba
from knn_numba import batch


def neighbors(keys, queries=None, **rule):
    tables = [pa.table({"x": [0.5] * len(each), "key": each}) for each in (keys, queries) if each]
    return batch.search(*tables, k=1, **rule).table["neighbor"].to_pylist()


@pytest.mark.parametrize("start", [2**53, 2**63 - 2, 2**63, 2**64 - 4, 2**127, -(2**63) - 9])
def test_before_is_exact_for_whole_numbers_of_any_length(start):
    keys = [str(start + step) for step in (2, 1, 0)]
    assert neighbors([*keys, None], before="key") == [2, 3, None, None]
    assert neighbors(keys, [keys[1], str(start + 3), None], before="key") == [3, 1, None]
    assert neighbors(keys, ["7", None], before="key") == [None if start > 0 else 1, None]


def test_before_is_exact_for_stored_whole_numbers():
    keys = [2**63 + step for step in (2, 1, 0)]
    for stored in (pa.array(keys, pa.uint64()), pa.array(map(Decimal, keys))):
        assert neighbors(stored, before="key") == [2, 3, None]


@pytest.mark.parametrize("rule", ["same", "different", "before"])
@pytest.mark.parametrize(
    "keys",
    [
        [2.0**60, 2.0**61],
        ["1.23457E+18", "1.23458E+18"],
        ["1,23457E+12", "17"],
        ["1.2345678901234568e+18", "17"],
        ["1234567890123456768.0", "17.0"],
    ],
)
def test_keys_that_lost_their_digits_stop_the_run(rule, keys):
    for tables in ([keys], [["1234567890123456789", "17"], keys]):
        with pytest.raises(ValueError, match="lost its last digits"):
            neighbors(*tables, **{rule: "key"})


def test_short_floats_and_great_measurements_are_keys():
    assert neighbors([1e15, 1e15, 7.0], same="key") == [2, 1, None]
    assert neighbors(["12E45", "12E45", "A7"], same="key") == [2, 1, None]
    assert neighbors([6e24, 2e30], before="key") == [None, 1]


@pytest.mark.parametrize("name", ["y", "id", "level", "note"])
def test_one_long_cell_costs_only_its_own_length(name):
    n_rows = 5_000
    words = {each: ["a", "b"] * (n_rows // 2) for each in ("y", "id", "level", "note")}
    table = pd.DataFrame({"x": np.arange(n_rows) / 2, **words})
    batch.fit(table[:9], "y", id="id", keep="note").predict(table)  # This compiles the kernels.
    table.loc[0, name] = long = "w" * 20_000
    table.to_csv("t.csv", index=False)
    tracemalloc.start()
    try:
        batch.fit("t.csv", "y", id="id", keep="note", n_neighbors=1).save("m.knn")
        predicted = knn_numba.load("m.knn").predict("t.csv")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert predicted.tolist() == table["y"].tolist()
    assert peak < n_rows * len(long) / 2
    assert Path("m.knn").stat().st_size < 4 * Path("t.csv").stat().st_size
