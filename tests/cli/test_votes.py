"""``--ties``, ``--sample-weight`` and ``--interval``."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import knn_numba
from knn_numba.cli import main

FIT = "fit t.csv --target y -o model.knn"


@pytest.fixture
def amounts(cli):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"a": rng.integers(7, size=200) / 10, "b": rng.integers(9, size=200) / 7})
    table["y"] = (table.a + rng.random(200)).round(3)
    table.to_csv("t.csv", index=False)
    return table


def test_a_file_that_is_sorted_by_class(cli, predicted, capsys):
    plans = ["basic"] * 24 + ["premium"] * 6 + ["basic"] * 6 + ["premium"] * 24
    pd.DataFrame({"plan": plans, "y": np.repeat(["no", "yes"], 30)}).to_csv("t.csv", index=False)
    Path("new.csv").write_text("plan\nbasic\npremium\n")
    assert "ties to the first rows" in cli(f"{FIT} --ties first")
    assert predicted("new.csv") == ["no", "no"]
    assert "Note" not in cli(FIT)
    assert predicted("new.csv") == ["no", "yes"]
    assert main(["tune", "t.csv", "--target", "y", "-k", "3", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["best"]["score"] == 0.8


def test_the_order_of_rows_changes_no_bit_of_the_output(cli, amounts):
    amounts.assign(a=amounts.a + 0.05).to_csv("new.csv", index=False)
    outputs = set()
    for table in (amounts, amounts.sort_values("y"), amounts.sort_values("b")):
        table.to_csv("t.csv", index=False)
        cli(FIT)
        cli("predict model.knn new.csv --interval 0.9 -o out.csv")
        outputs.add(Path("out.csv").read_text())
    assert len(outputs) == 1


def test_distinct_rows_that_are_equally_near_share_the_vote(cli, predicted):
    parts = [f"p{number}" for number in range(12)]
    pd.DataFrame({"part": parts, "y": ["yes"] * 4 + ["no"] * 8}).to_csv("t.csv", index=False)
    Path("new.csv").write_text("part\np11\n")
    cli(FIT)
    assert predicted("new.csv") == ["no"]


@pytest.mark.parametrize("rows", ["0,0.5,a\n1,0,a\n2,1.5,b\n", "0;0,5;a\n1;0;a\n2;1,5;b\n"])
def test_a_column_weighs_the_votes(cli, rows):
    Path("t.csv").write_text("x, Weight ,y\n".replace(",", rows[1]) + rows)
    Path("new.csv").write_text("x\n0.9\n")
    options = f"-k 2 --sample-weight weight --decimal {',' if ';' in rows else '.'}"
    assert "multiplies the row's vote" in cli(f"{FIT} {options}")
    cli("predict model.knn new.csv --proba --neighbors -o out.csv")
    row = pd.read_csv("out.csv").iloc[0]
    assert (row.prediction, row.proba_b, row.neighbor_1, row.neighbor_2) == ("b", 0.75, 1, 3)


def test_tune_weighs_votes_and_scores(cli, amounts, capsys):
    amounts.assign(w=(weights := np.arange(200) % 3)).to_csv("t.csv", index=False)
    options = "--sample-weight w -k 4 --weights uniform -o model.knn --json"
    assert main(f"tune t.csv --target y {options}".split()) == 0
    expected = knn_numba.load("model.knn").estimator.score(None, amounts.y, weights)
    assert json.loads(capsys.readouterr().out)["best"]["score"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ("1,-2", "column 'w' is -2. --sample-weight needs a number from 0"),
        ("1,", "column 'w' is missing"),
        ("1,heavy", "--sample-weight needs a column of numbers"),
        ("0,0", "sample_weight of zero"),
    ],
)
def test_bad_weights(cli, weights, message):
    Path("t.csv").write_text("x,w,y\n0,{},a\n1,{},b\n2,,\n".format(*weights.split(",")))
    assert message in cli(f"{FIT} -k 1 --sample-weight w", 1)
    assert not Path("model.knn").exists()


def test_intervals(cli, amounts):
    cli(FIT)
    cli("predict model.knn t.csv --interval 0.8 -o out.parquet")
    out = pd.read_parquet("out.parquet")
    assert list(out) == ["prediction", "low", "high"]
    assert_array_equal(
        [out.low, out.high], knn_numba.load("model.knn").predict_interval(amounts, 0.8)
    )
    assert "on 200 training rows" in cli("predict model.knn t.csv --interval 0.999 -o o.csv", 1)


def test_classes_have_no_interval(cli, model):
    assert "needs an amount" in cli("predict model.knn train.csv --interval 0.5 -o o.csv", 1)
