"""The command line gives the right predictions."""

import re
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from knn_numba.cli import main
from knn_numba.datasets import table_path
from knn_numba.estimator import model_file


def test_iris_is_classified_without_a_mistake(cli):
    train, test = train_test_split(pd.read_csv(table_path("iris")), random_state=42, test_size=0.2)
    train.to_csv("train.csv", index=False)
    test.to_csv("test.csv", index=False)
    cli("fit train.csv --target species -k 3 -o model.knn")
    assert "30 predictions" in cli("predict model.knn test.csv -o out.csv")
    assert pd.read_csv("out.csv").to_dict("list") == {"prediction": list(test["species"])}


@pytest.mark.parametrize(
    ("scale", "scaler"),
    [("standard", StandardScaler()), ("minmax", MinMaxScaler()), ("none", None)],
)
@pytest.mark.parametrize(
    ("target", "reference"),
    [("diagnosis", KNeighborsClassifier()), ("mean_area", KNeighborsRegressor())],
)
def test_predictions_match_scikit_learn(cli, scale, scaler, target, reference):
    table = pd.read_csv(table_path("breast_cancer")).assign(constant=0.1)
    X, y = table.drop(columns=["diagnosis", "mean_area"]), table[target]
    train, test = train_test_split(X, random_state=0)  # Shuffled, so Parquet stores the index.
    train.join(y).to_parquet("train.parquet")
    test.iloc[:, ::-1].assign(note="unused").to_parquet("test.parquet")
    cli(f"fit train.parquet --target {target} --scale {scale} -o model.knn")
    cli("predict model.knn test.parquet -o out.parquet")
    expected = make_pipeline(scaler, reference).fit(train, y[train.index]).predict(test)
    assert list(pd.read_parquet("out.parquet")["prediction"]) == pytest.approx(list(expected))


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_many_chunks_keep_their_order_and_their_row_numbers(cli, steer, suffix):
    steer(csv_block_chars=256, chunk_rows=64)
    table = pd.DataFrame({"x": np.arange(500.0), "y": np.arange(500) + 0.5})
    save = table.to_csv if suffix == "csv" else table.to_parquet
    save(f"t.{suffix}", index=False)
    cli(f"fit t.{suffix} --target y -k 1 -o model.knn")
    cli(f"predict model.knn t.{suffix} -o out.csv")

    table.loc[449, "x"] = np.inf
    save(f"t.{suffix}", index=False)
    assert "data row 450, column 'x'" in cli(f"predict model.knn t.{suffix} -o out.csv", status=1)
    assert list(pd.read_csv("out.csv")["prediction"]) == list(table["y"])

    messages = cli(f"predict model.knn t.{suffix} -o out.csv --resume --on-error skip")
    assert "Resumed after 4" in messages
    scored = pd.read_csv("out.csv")
    assert scored["prediction"].equals(table["y"].mask(table.index == 449))
    assert scored["error"].dropna().to_dict() == {449: "column 'x': 'inf' is not finite"}
    assert {path.name for path in Path().iterdir()} == {f"t.{suffix}", "model.knn", "out.csv"}


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        ("0 1 1", "", [0, 1, 1]),
        ("0.5 1 2", "", [0.5, 1.0, 2.0]),
        ("café NA 猫", "--task classify", ["café", "NA", "猫"]),
        ("3 -1 7", "--task classify", [3, -1, 7]),
        ("3 -1 7", "--task regress", [3.0, -1.0, 7.0]),
        ("007 010 12", "--task classify", ["007", "010", "12"]),
    ],
)
def test_targets_come_back_as_they_were_written(cli, cells, options, expected):
    rows = [f"{x},{y}\n" for x, y in enumerate(cells.split())]
    Path("t.csv").write_text("".join(["x,y\n", *rows]), encoding="utf-8")
    cli(f"fit t.csv --target y -k 1 -o model.knn {options}")
    cli("predict model.knn t.csv -o out.parquet")
    assert repr(pd.read_parquet("out.parquet")["prediction"].tolist()) == repr(expected)


@pytest.mark.parametrize("labels", [[True, False], pd.Categorical(["b", "a"])])
def test_typed_parquet_labels(cli, labels):
    pd.DataFrame({"x": [False, True], "y": labels}).to_parquet("t.parquet")
    cli("fit t.parquet --target y -k 1 -o model.knn")
    cli("predict model.knn t.parquet -o out.parquet")
    assert pd.read_parquet("out.parquet")["prediction"].tolist() == list(labels)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffa,b\r\n9,8\r\n\r\n0,1",
        "b;a\n8;9\n1;0\n",
        "b;a\n8.125;9.125\n1.125;0.5\n",
        '\ufeff"a","b\u200b"\n9,8\n0,1\n',
        "Report, May\n\nA|B|\n9|8\n  \n||\n0|1||\n",
        ' a , b ,note\n +9 , 8.0 ,"two\nlines"\n"0",1e0,\n',
    ],
)
def test_ways_of_saving_a_file_change_nothing(cli, model, text):
    Path("new.CSV").write_bytes(text.encode())
    cli("predict model.knn new.CSV -o out.csv")
    assert list(pd.read_csv("out.csv")["prediction"]) == ["high", "low"]


def test_no_rows_give_only_a_header(cli, model):
    Path("new.csv").write_text("a,b\n")
    cli("predict model.knn new.csv -o out.csv")
    assert pd.read_csv("out.csv").to_dict("list") == {"prediction": []}


def test_formulas_stay_text_in_csv(cli):
    Path("t.csv").write_text("x,y\n0,=1+1\n1,-2.5\n2,@A1\n")
    cli("fit t.csv --target y --task classify -k 1 -o model.knn")
    assert "2 cells" in cli("predict model.knn t.csv -o out.csv")
    assert list(pd.read_csv("out.csv")["prediction"]) == ["'=1+1", "-2.5", "'@A1"]
    cli("predict model.knn t.csv -o out.csv --no-escape")
    assert list(pd.read_csv("out.csv")["prediction"]) == ["=1+1", "-2.5", "@A1"]


def test_pipes(model):
    command = [sys.executable, "-m", "knn_numba", "predict", "model.knn", "-", "-o", "-"]
    done = subprocess.run(command, input="a,b\n9,8\n", capture_output=True, text=True, check=True)
    assert done.stdout == '"prediction"\n"high"\n'


def test_info_repeats_what_fit_said(cli, model, capsys):
    said = cli("fit train.csv --target y -k 1 --drop b -o model.knn")
    assert main(["info", "model.knn"]) == 0
    shown = capsys.readouterr().out
    assert "dropped" in shown
    assert said.startswith(shown)


def test_the_bar_shows_only_on_a_terminal(cli, model, monkeypatch):
    assert "Scoring" not in cli("predict model.knn train.csv -o out.csv")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert "100%" in cli("predict model.knn train.csv -o out.csv")


def test_a_log_gets_a_line_of_progress_now_and_then(cli, model, steer):
    steer(log_seconds=0, chunk_rows=2)
    messages = cli("predict model.knn train.csv -o out.csv")
    assert re.search(r"^Scoring: 4 rows, [\d,]+ rows/s, 0:00:00 left$", messages, re.MULTILINE)


def test_numbers_that_may_be_codes_get_a_note(cli):
    Path("t.csv").write_text("order_id,zip,paid,y\n1,00501,3,a\n2,10001,4,b\n")
    notes = re.findall("Note: '(.*)'.* use (.*) or", cli("fit t.csv --target y -k 1 -o model.knn"))
    assert notes == [("zip", "--categorical")]


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "knn_numba", "fit", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "--target" in done.stdout
    assert "argparse" in imported
    assert not imported & {"numba", "numpy", "pyarrow", "rich"}


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.float16, np.float32])
def test_a_compact_array_stays_compact_and_may_be_mapped(cli, predicted, dtype):
    extremes = {np.uint8: 255, np.int8: -128}
    np.save("X.npy", np.array([[1, 0], [2, extremes.get(dtype, -0.1)]], dtype))
    np.save("y.npy", ["short", "long"])
    cli("fit X.npy --target y.npy -k 1 --metric inner_product -o model.knn")
    with np.load("model.knn") as members:
        np.testing.assert_array_equal(members["estimator.rows"], np.load("X.npy"), strict=True)
    np.save("new.npy", [[1, 0], [-1, 0]])
    with mock.patch.object(model_file, "_map_bytes", wraps=model_file._map_bytes) as mapping:
        assert predicted("new.npy --mmap") == ["long", "short"]
    mapping.assert_called_once()


@pytest.mark.parametrize(
    "command",
    [
        "predict model.knn trees.csv -o out.csv",
        "search trees.csv --features girth,height -k 1 -o out.csv",
        "tune trees.csv --target kind",
        "evaluate model.knn trees.csv",
        "compare trees.csv --target kind --folds 2 --no-learn-weights",
    ],
)
def test_verbose_shows_each_search_and_only_when_asked(cli, trees, command, capsys):
    trees.to_csv("trees.csv", index=False)
    assert "index of 24 rows and 2 columns" in cli(
        "fit trees.csv --target kind -o model.knn --verbose"
    )
    for is_verbose in (True, False):
        assert main([*command.split(), *["--verbose"] * is_verbose]) == 0
        printed = capsys.readouterr()
        assert ("\n  direct: answered " in printed.err) == is_verbose
        assert "why:" not in printed.out
        Path("out.csv").unlink(missing_ok=True)
