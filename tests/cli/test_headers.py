"""No row of data is taken for a header or a title, and no header for data."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from knn_numba.cli import main

FIT = "fit t.csv -k 1 -o model.knn"


@pytest.mark.parametrize("target", ["2", "oak", "pine", "kind", "2.1"])
@pytest.mark.parametrize("title", ["", "Trees of the park\n\n"])
def test_a_file_with_no_header_stops_the_run(cli, trees, target, title):
    trees["girth"] = trees["girth"].astype(object)
    trees.loc[9, "girth"] = "2"
    Path("t.csv").write_text(title + trees.to_csv(header=False, index=False), newline="")
    assert "seems to have no header" in (said := cli(f"{FIT} --target {target}", status=1))
    assert "--no-header" in said
    assert "from 24 rows" in cli(f"{FIT} --target 2 --no-header")


@pytest.mark.parametrize(
    ("rows", "target"),
    [
        (["3,1,0", "5,2,1", "0,2,1", "4,4,0"], "2"),
        (["0,1", "1,1", "0,0", "1,0", "0,1"], "1"),
        (["1,2,3", "4,5,6", "7,8,9"], "2"),
        (["?,1.5,a", "2,2.5,b", "3,0.5,a"], "2"),
        (["2,2;1,5;a", "2,5;1,1;b", "2;1,9;a"], "2"),
        (["p,x,s", "e,x,y", "e,b,s", "p,x,y"], "p"),
        (["2020-01-05,$4,a", "2020-01-06,$5.50,b", "2020-02-01,$2,a"], "a"),
        (["2.1,17,rare", "2.5,15,usual", "1.9,19,usual"], "rare"),
        (["ann,red", "bob,blue", "cy,green", "di,pink", "ed,grey"], "pink"),
    ],
)
def test_other_kinds_of_data_are_no_header_either(cli, rows, target):
    Path("t.csv").write_text("\n".join(rows))
    assert "--no-header" in cli(f"{FIT} --target {target} --task classify", status=1)


@pytest.mark.parametrize(
    "names",
    [
        "0,1,2",
        "0,1,label",
        "2019,2020,2021",
        "2019,2020,kind",
        "400.5,417.25,kind",
        "2020-01,2020-02,2020-03",
        "1,2,3",
        "x1,x2,oak",
    ],
)
@pytest.mark.parametrize("labels", [["oak", "pine"], [0, 1]])
def test_a_header_of_numbers_is_a_header(cli, predicted, trees, names, labels):
    trees.assign(kind=np.repeat(labels, 12)).to_csv("t.csv", header=names.split(","), index=False)
    assert "from 24 rows" in cli(f"{FIT} --target {names.split(',')[-1]}")
    Path("new.csv").write_text(f"{names.rpartition(',')[0]}\n2,15\n6,15\n")
    assert predicted("new.csv") == labels


def test_pandas_numbers_stay_a_header_above_small_whole_numbers(cli):
    pd.DataFrame(np.arange(30).reshape(10, 3) % 4).to_csv("t.csv", index=False)
    assert "from 10 rows" in cli(f"{FIT} --target 2 --task classify")


def test_a_number_that_is_a_stray_name_needs_a_choice(cli, trees):
    trees.to_csv("t.csv", header=["trees", "2", "kinds"], index=False)
    assert "Say --header if that row names the columns" in cli(f"{FIT} --target 2", status=1)
    assert "from 24 rows" in cli(f"{FIT} --target 2 --header")


def test_header_insists(cli, trees):
    trees.assign(kind=0.5).to_csv("t.csv", header=["7.5", "3", "12"], index=False)
    assert "say --header" in cli(f"{FIT} --target 12", status=1)
    assert "from 24 rows" in cli(f"{FIT} --target 12 --header")


@pytest.mark.parametrize("separator", [",", ";", " "])
@pytest.mark.parametrize("place", [0, 1, 2])
def test_the_model_remembers_that_there_is_no_header(
    cli, predicted, trees, capsys, place, separator
):
    trees.insert(place, "kind", trees.pop("kind"))
    saving = {"header": False, "index": False, "sep": separator}
    trees.to_csv("t.csv", **saving)
    trees.drop(columns="kind").to_csv("new.csv", **saving)
    option = "--separator whitespace" if separator == " " else ""
    cli(f"{FIT} --target {place} --no-header {option}")
    assert predicted("t.csv") == predicted("new.csv") == list(trees["kind"])
    assert main(["evaluate", "model.knn", "t.csv", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["rows"] == 24
    assert f"has no column '{place}'" in cli("evaluate model.knn new.csv", status=1)
    trees.assign(more=1).to_csv("wide.csv", **saving)
    assert "4 columns and no header" in cli("predict model.knn wide.csv -o o.csv", status=1)


def test_such_a_model_reads_the_header_that_pandas_adds(cli, predicted, trees):
    trees.to_csv("t.csv", header=False, index=False)
    cli(f"{FIT} --target 2 --no-header")
    pd.read_csv("t.csv", header=None).to_csv("again.csv", index=False)
    assert predicted("again.csv") == list(trees["kind"])


def test_a_new_file_that_lacks_the_model_s_header(cli, predicted, trees):
    trees[["height", "girth", "kind"]].to_csv("t.csv", index=False)
    cli(f"{FIT} --target kind")
    Path("new.csv").write_text("15,2.1\n15,5.9\n")
    assert "seems to have no header" in cli("predict model.knn new.csv -o o.csv", status=1)
    assert predicted("new.csv --no-header") == ["oak", "pine"]


@pytest.mark.parametrize("title", ["Trees, 2024", "Trees,,\n,,", "Site,Oslo,2024\nBy,Ann,2025"])
def test_a_skipped_title_is_mentioned(cli, trees, title):
    Path("t.csv").write_text(f"{title}\n{trees.to_csv(index=False)}", newline="")
    said = cli(f"{FIT} --target kind")
    assert "from 24 rows" in said
    assert "of t.csv as a title" in said
    assert "as a title" in cli("predict model.knn t.csv -o o.csv")


def test_data_above_the_header_is_not_dropped(cli, trees):
    Path("t.csv").write_text(f"2.1,15,oak\n{trees.to_csv(index=False)}", newline="")
    assert "the header seems to be on line 2" in cli(f"{FIT} --target kind", status=1)
    trees.to_csv("clean.csv", index=False)
    cli("fit clean.csv --target kind -o model.knn")
    assert "Line 1 of t.csv looks like data" in cli("predict model.knn t.csv -o o.csv", status=1)


def test_a_misspelt_target_is_not_blamed_on_the_header(cli, trees):
    trees.to_csv("t.csv", index=False)
    for target in ("knid", "oak"):
        assert "Its header has 'girth'" in cli(f"{FIT} --target {target}", status=1)


@pytest.mark.parametrize("second", ["plan,renewed", "\ufeffplan,renewed", "renewed,plan"])
def test_a_repeated_header_is_named(cli, second):
    rows = "basic,no\npremium,yes\n" * 3
    Path("t.csv").write_text(f"plan,renewed\n{rows}{second}\n{rows}", "utf-8")
    assert "data row 7, the header is repeated" in cli(f"{FIT} --target renewed", status=1)


@pytest.mark.parametrize("separator", [",", " "])
def test_row_names_from_r(cli, predicted, trees, separator):
    trees.rename(index=lambda i: str(i + 1)).to_csv(
        "t.csv", index_label=False, quoting=2, sep=separator
    )
    assert "R's row name" in cli(f"{FIT} --target kind --separator '{separator}'")
    assert predicted("t.csv") == list(trees["kind"])
    trees.to_csv("t.csv", index_label=False)
    assert "if the first cells are row names" in cli(f"{FIT} --target kind", status=1)


@pytest.mark.parametrize("delimiter", [",", " "])
def test_the_comment_mark_of_savetxt_is_dropped(cli, predicted, trees, delimiter):
    values = trees.assign(kind=trees["kind"] == "pine").astype(float)
    np.savetxt("t.csv", values, delimiter=delimiter, header=delimiter.join(trees.columns))
    cli(f"{FIT} --target kind --separator '{delimiter}'")
    Path("new.csv").write_text("girth,height\n2,15\n6,15\n")
    assert list(map(float, predicted("new.csv"))) == [0, 1]


@pytest.mark.parametrize("name", ["#", "# of rings"])
def test_a_name_may_start_with_a_number_sign(cli, trees, name):
    trees.rename(columns={"girth": name}).to_csv("t.csv", index=False)
    assert f"\n{name} " in cli(f"{FIT} --target kind")


def test_spaces_are_suggested_as_the_separator(cli, predicted, trees):
    trees.to_csv("t.csv", sep=" ", index=False)
    assert "say --separator ' '" in cli(f"{FIT} --target kind", status=1).replace('"', "'")
    trees["kind"] = trees["kind"].replace("pine", '"stone  pine"')
    Path("t.csv").write_text(trees.to_string(index=False).replace(" oak", "\toak ") + "\n\n")
    for option in ("", "--separator ' '"):
        assert "--separator whitespace" in cli(f"{FIT} --target kind {option}", status=1)
    cli(f"{FIT} --target kind --separator whitespace")
    assert predicted("t.csv") == ["oak"] * 12 + ["stone  pine"] * 12


@pytest.mark.parametrize("line", ["girth,height,kind", "24,2"])
def test_no_header_names_a_first_line_that_is_not_data(cli, trees, line):
    rows = trees.to_csv(index=False, header=False)
    Path("t.csv").write_text(f"{line}\n{rows}", newline="")
    said = cli("fit t.csv --no-header --target 2 -o model.knn", status=1)
    assert f"Line 1 of t.csv is not like the rows below it ({line!r})" in said
    Path("bare.csv").write_text(rows)
    cli("fit bare.csv --no-header --target 2 -o model.knn")
    assert "fitted without a header" in cli("predict model.knn t.csv -o o.csv", status=1)


def test_a_spare_separator_does_not_shift_columns(cli, trees, predicted):
    trees[["kind", "girth", "height"]].to_csv("t.csv", index=False, header=False)
    cli("fit t.csv --no-header --target 0 -o model.knn")
    Path("new.csv").write_text("2.1,15,\n6,15,\n")
    assert "unclear whether" in cli("predict model.knn new.csv -o o.csv", status=1)
    Path("new.csv").write_text("0,1,2\n,2.1,\n,6,\n")
    assert predicted("new.csv --header") == ["oak", "pine"]


def test_the_suggested_target_counts_columns_divided_by_spaces(cli, trees):
    trees.to_csv("t.txt", sep=" ", index=False, header=False)
    assert "as in --target 2." in cli("fit t.txt --target 2 -o model.knn", status=1)


def test_a_row_of_units_is_settled_for_every_command(cli, predicted, trees):
    names, rows = trees.to_csv(index=False).split("\n", 1)
    Path("t.csv").write_text(f"{names}\nm,m,\n{rows}", newline="")
    assert "Say --header-rows 2" in cli(f"{FIT} --target kind", status=1)
    assert "from 24 rows" in cli(f"{FIT} --target kind --header-rows 2")
    assert "Say --header-rows 2" in cli("predict model.knn t.csv -o o.csv", status=1)
    assert predicted("t.csv --header-rows 2") == list(trees["kind"])
    trees.to_csv("plain.csv", index=False)
    assert "for 24 queries" in cli("search t.csv plain.csv -k 1 --header-rows 2 -o o.csv")
