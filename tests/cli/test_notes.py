"""One run lists every decision, and each note appears when it applies and only then."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from knn_numba.cli import main

FIT = "fit t.csv --target kind -o model.knn"


def test_a_clean_table_gets_no_note(cli, trees):
    trees.to_csv("t.csv", index=False)
    assert "Note" not in cli(FIT)
    assert len(cli("predict model.knn t.csv -o o.csv").splitlines()) == 1


@pytest.mark.parametrize("chunk_rows", [1_000, 220])
def test_one_run_lists_every_decision_and_its_options_suffice(cli, steer, chunk_rows):
    steer(training_chunk_rows=chunk_rows)
    columns = {
        "kind": ["1", "2", "3", "?"] * 60,
        "rooms, all": ["1", "2", "3+"] * 80,
        "price": ["$1,500", "$900"] * 120,
        "planted": ["1/2/2019", "3/4/2019"] * 120,
        "note": [f"tree number {i}" for i in range(240)],
        "tag": [f"T{i * 7}" for i in range(240)],
        "depth": [*np.arange(238) / 2, "-", "-"],
    }
    pd.DataFrame(columns).to_csv("t.csv", index=False)
    *problems, last = cli(FIT, status=1).splitlines()
    assert all(any(repr(name) in line for line in problems) for name in columns)
    options = last.partition("add: ")[2]
    assert options.replace('"', "'") == (
        "--missing '?' --task classify --missing=- --dates dmy --decimal . "
        "--drop tag --categorical 'rooms\\, all' --text note "
        "--features 'depth,planted,price,rooms\\, all'"
    )
    assert "from 180 rows of 5 features" in cli(f"{FIT} {options}")


@pytest.mark.parametrize("label", ["?", "-", "\\N", "#VALUE!"])
def test_a_placeholder_is_no_class(cli, trees, label):
    trees.loc[[1, 3], "kind"] = label
    trees.to_csv("t.csv", index=False)
    options = cli(FIT, status=1).partition("add: ")[2]
    assert "2 classes: 'oak', 'pine'; 2 rows without" in cli(f"{FIT} {options}")
    assert f"{label!r} is a class" in cli(f"{FIT} --task classify")


def test_plus_and_minus_are_classes(cli, trees):
    trees.assign(kind=["+", "-"] * 12).to_csv("t.csv", index=False)
    assert "Note" not in cli(FIT)


def test_labels_that_differ_only_in_unicode_form_are_one(cli, predicted):
    Path("t.csv").write_text("x,kind\n0,cafe\u0301\n1,caf\u00e9\n8,the\u0301\n", "utf-8")
    assert "2 classes" in cli(f"{FIT} -k 1")
    assert predicted("t.csv") == ["caf\u00e9", "caf\u00e9", "the\u0301"]


def test_rows_of_column_types_show_as_classes_of_one_row(cli):
    rows = "rough\tflat\toak\nsmooth\tneedle\tpine\n" * 12
    Path("t.csv").write_text(f"bark\tleaf\tkind\ndiscrete\tdiscrete\tdiscrete\n\t\tclass\n{rows}")
    assert "2 classes have only one row: 'class', 'discrete'" in cli(FIT)


def test_values_far_outside_the_training_range(cli, trees):
    trees.to_csv("t.csv", index=False)
    cli(FIT)
    Path("new.csv").write_text("girth,height\n210,15\n590,0.15\n8,19\n")
    assert "range: 3 (girth 2, height 1)" in cli("predict model.knn new.csv -o o.csv")


def test_a_row_with_no_features(cli, predicted, trees):
    trees.to_csv("t.csv", index=False)
    Path("new.csv").write_text("ref,girth,height\na,2,\nb,,\n")
    cli(FIT)
    assert "given the classes' overall shares: 1" in cli("predict model.knn new.csv -o o.csv")
    cli(f"{FIT} --metric nan_euclidean")
    command = "predict model.knn new.csv -o o.csv"
    assert "data row 2, every feature is missing" in cli(command, status=1)
    assert "Missing cells ignored: 1 (height 1)" in cli(f"{command} --on-error skip")


def test_judging_on_the_training_rows(cli, trees, capsys):
    def notes(train, new):
        train.to_csv("t.csv", index=False)
        new.to_parquet("new.parquet")
        cli(FIT)
        assert main(["evaluate", "model.knn", "new.parquet"]) == 0
        return capsys.readouterr().err

    assert "These are the training rows" in notes(trees, trees[::-1])
    assert "12 of these 24 rows are training rows" in notes(trees[::2], trees)
    assert notes(trees[::2], trees[1::2]) == ""
    coarse = trees.round().assign(height=1)  # New rows equal training rows by chance.
    assert notes(coarse[::2], coarse[1::3]) == ""


def test_mistakes_with_coordinates(cli):
    Path("t.csv").write_text("x,y,kind\n-121,70,east\n-123,71,north\n")
    for options, cause in [
        ("--lat x --lon y", "'x' is not a latitude in degrees: it goes beyond 90. The two col"),
        ("--metric haversine", "--lat COL --lon COL"),
        ("--metric haversine", "convert radians to degrees first"),
        ("--lat y", "--lat and --lon name two columns together"),
        ("--lat y --lon x --metric manhattan", "are for haversine"),
        ("--lat y --lon x --scale none", "leave out --scale none"),
    ]:
        assert cause in cli(f"{FIT} -k 1 {options}", status=1)


@pytest.mark.parametrize("command", ["tune", "compare"])
def test_cross_validation_takes_coordinates(cli, trees, capsys, command):
    trees.to_csv("t.csv", index=False)
    assert main(f"{command} t.csv --target kind --lat height --lon girth --json".split()) == 0
    assert '"metric": "haversine"' in capsys.readouterr().out


def test_tune_saves_before_it_prints(cli, trees, monkeypatch):
    def closed(_):
        raise OSError("The reader has left.")

    trees.to_csv("t.csv", index=False)
    monkeypatch.setattr(sys.stdout, "write", closed)
    cli("tune t.csv --target kind -o tuned.knn --plot k.svg", status=1)
    assert Path("tuned.knn").exists()
    assert Path("k.svg").exists()
