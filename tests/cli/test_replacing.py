"""A model replaces only a model, and nothing else replaces one."""

from pathlib import Path

import pandas as pd
import pytest

import knn_numba
from knn_numba import batch

TABLE = "a,b\n1,2\n"


@pytest.mark.parametrize("command", ["fit", "tune"])
def test_a_command_refuses_before_it_reads_its_table(cli, command):
    Path("train.csv").write_text("no such column\n")
    Path("test.txt").write_text(TABLE)
    assert "test.txt exists and is not a model" in cli(
        f"{command} train.csv --target y -o test.txt", 1
    )
    assert Path("test.txt").read_text() == TABLE


def test_save_refuses(model):
    pd.DataFrame({"a": [1]}).to_excel("book.xlsx")  # A zip, as a model is.
    before = Path("book.xlsx").read_bytes()
    table_model = batch.fit("train.csv", "y", n_neighbors=1)
    for fitted in (table_model, table_model.estimator):
        with pytest.raises(ValueError, match="is not a model"):
            fitted.save("book.xlsx")
    assert Path("book.xlsx").read_bytes() == before


@pytest.mark.parametrize("n_bytes", [0, 100, None])
def test_a_model_replaces_an_empty_file_or_a_model_even_if_damaged(cli, model, n_bytes):
    Path("old").write_bytes(Path("model.knn").read_bytes()[:n_bytes])
    cli("fit train.csv --target y -k 2 -o old")
    assert knn_numba.load("old").estimator.n_neighbors == 2


@pytest.mark.parametrize(
    "command",
    [
        "predict model.knn train.csv -o saved.csv",
        "search train.csv -k 1 -o saved.parquet",
        "tune train.csv --target y --plot saved.png",
    ],
)
def test_no_other_output_replaces_a_model(cli, model, command):
    (path := Path(command.split()[-1])).write_bytes(saved := Path("model.knn").read_bytes())
    assert "is a model, which only a model replaces" in cli(command, 1)
    assert path.read_bytes() == saved
