"""Every format gives the model of a clean CSV file, or a message that names the format."""

import bz2
import datetime
import gzip
import lzma
import os
import sys
import zipfile
from pathlib import Path

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

import knn_numba
from knn_numba import batch
from knn_numba.cli import main

COMPRESSORS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda data: pa.compress(data, "zstd", asbytes=True),
}


def save(table, name):
    """Write a table in the format that its name gives, which is CSV if it gives none."""
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    if name.endswith(".xlsx"):
        table.to_excel(name, index=False)
    elif ".parq" in name:
        table.to_parquet(name, index=False)
    else:
        json = ".json" in name
        text = table.to_json(orient="records", lines=True) if json else table.to_csv(index=False)
        Path(name).write_bytes(COMPRESSORS.get(name.rpartition(".")[2], bytes)(text.encode()))


def output(cli, train, new, options=""):
    cli(f"fit {train} --target kind -o model.knn {options}")
    cli(f"predict model.knn {new} --neighbors --proba -o out.csv")
    return Path("out.csv").read_text()


@pytest.mark.parametrize(
    "name",
    ["t.data", "t.dat", "t", "t.parq", "t.jsonl", "t.json", "t.jsonl.zst", "t.data.gz", "t.xlsx"]
    + [f"t.csv.{ending}" for ending in COMPRESSORS],
)
def test_a_format_changes_no_bit(cli, trees, name):
    trees["id"] = [f"{i:03}" for i in range(24)]
    trees["day"] = [f"2024-01-{i + 1:02}" for i in range(24)]
    trees["tall"] = trees["height"] > 16
    trees.loc[0, "height"] = None
    save(trees, "clean.csv")
    save(trees, name)
    assert output(cli, name, name, "--id id") == output(cli, "clean.csv", "clean.csv", "--id id")


@pytest.mark.parametrize("ending", COMPRESSORS)
def test_a_compressed_file_that_is_cut_short(cli, trees, ending):
    save(trees, name := f"t.csv.{ending}")
    Path(name).write_bytes(Path(name).read_bytes()[:-20])
    assert f"{name} cannot be read" in cli(f"fit {name} --target kind -o m.knn", status=1)


@pytest.mark.parametrize("real", ["t.xlsx", "t.parquet", "t.jsonl", "t.csv.gz"])
def test_a_file_is_known_by_its_contents(cli, trees, real):
    save(trees, real)
    Path(real).rename("renamed.csv")
    assert "from 24 rows" in cli("fit renamed.csv --target kind -o m.knn")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"% trees\n@RELATION t\n@attribute x numeric\n@data\n1\n", "an ARFF file. Export it"),
        (b"1 1:2.2 2:19.6\n-1 1:2.5\n", "libsvm format. Load it"),
        (b'[{"x": 1, "y": 2}]', "one object to a line"),
        (b'{\n  "x": [1],\n  "y": [2]\n}', "one object to a line"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", "old Excel workbook"),
        (b"ARROW1\0\0", "Feather"),
        (b"t.csv\0\0\0\0", "binary data"),
        (b"PK\x03\x04 and no more", "cannot be read as a workbook"),
    ],
)
def test_a_format_that_is_not_read_is_named(cli, content, cause):
    Path("t.data").write_bytes(content)
    assert cause in cli("fit t.data --target y -o m.knn", status=1)


def test_json_lines_with_uneven_objects(cli, predicted):
    lines = ['{"at": {"x": 0}, "v": [0, 0.5], "y": "a"}'] * 1_500
    lines += ["", '{"y": "b", "late": "yes", "v": [9, 9], "at": {"x": "9"}}']
    Path("t.jsonl").write_text("\n".join(lines))
    said = cli("fit t.jsonl --target y -k 1 -o model.knn")
    assert all(f"\n{name} " in said for name in ("at.x", "late", "v"))
    assert predicted("t.jsonl") == ["a"] * 1_500 + ["b"]
    Path("new.jsonl").write_text(f'{lines[-1]}\n{{"at": \n{lines[0]}\n')
    assert "data row 2, expected a JSON object" in cli("predict model.knn new.jsonl -o o.csv", 1)
    assert predicted("new.jsonl --on-error skip")[::2] == ["b", "a"]


@pytest.fixture
def book(cli):
    """Write a workbook with an empty sheet, one of prose, and a table as people lay one out."""
    book = openpyxl.Workbook()
    book.create_sheet("About").append(["Measured in May"])
    sheet = book.create_sheet("Data")
    for row in [["Shifts"], [], [None, "at", "day", "pay", "y"]]:
        sheet.append(row)
    for i in range(8):
        sheet.append([None, datetime.time(8 + i), datetime.date(2024, 1, 1 + i), i / 2, i // 4])
    sheet.append([None, "Total", None, 14])
    sheet.cell(500, 9).number_format = "0%"
    book.save("t.xlsx")


def test_a_workbook_s_sheets(cli, predicted, book):
    fit = "fit t.xlsx --target y -k 1 -o model.knn"
    assert "its sheet 'About'; --sheet can choose 'Data'" in cli(fit, status=1)
    assert "has no sheet 'x'. It has 'Sheet', 'About'" in cli(f"{fit} --sheet x", status=1)
    assert "--totals drop" in cli(f"{fit} --sheet data", status=1)
    assert "from 8 rows of 3 features" in cli(f"{fit} --sheet 3 --totals drop")
    Path("new.csv").write_text("at,day,pay\n8:10,2024-01-01,0\n15:00,2024-01-08,3.5\n")
    assert predicted("new.csv") == [0, 1]


def test_a_workbook_past_the_limit_is_not_unpacked(cli, book, monkeypatch):
    with zipfile.ZipFile("t.xlsx", "a") as archive:
        archive.writestr("xl/padding.xml", b"")
        archive.getinfo("xl/padding.xml").file_size = 512 << 20  # The archive states this size.
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    assert "limit for a workbook is 512 MiB" in cli("fit t.xlsx --target y -o m.knn", status=1)


@pytest.mark.parametrize("inputs", ["in", "'in/*'", "in/1.csv in/2.parquet in/3.jsonl"])
def test_several_files_are_one_table(cli, trees, inputs, capsys):
    trees["v"] = [[girth, 1.0] for girth in trees["girth"]]
    save(trees, "clean.csv")
    save(trees[:7], "in/1.csv")
    save(trees[7:15].iloc[:, ::-1], "in/2.parquet")
    save(trees[15:], "in/3.jsonl")
    assert output(cli, inputs, "clean.csv") == output(cli, "clean.csv", "clean.csv")
    for command in ("tune", "compare"):
        assert main([command, *inputs.replace("'", "").split(), "--target", "kind"]) == 0
        assert "from 24 rows" in capsys.readouterr().out


def test_several_files_that_disagree(cli, trees):
    fit = "fit a.csv b.csv --target kind -o m.knn"
    save(trees, "a.csv")
    for other, cause in [
        (trees.assign(age=1), "b.csv has the column 'age', but a.csv does not"),
        (trees.drop(columns="girth"), "b.csv has no column 'girth'"),
        (trees.assign(girth=[2, "oops"] + [3] * 22), "b.csv, data row 2, column 'girth'"),
    ]:
        save(other, "b.csv")
        assert cause in cli(fit, status=1)


def test_hive_keys_are_columns(cli, predicted, trees):
    trees["month"] = [9, 10, None] * 8
    trees["site"] = ["a/b", "c d"] * 12
    trees.to_parquet("set", partition_cols=["kind", "month", "site"])
    Path("set/_SUCCESS").touch()
    said = cli("fit set --target kind -k 1 -o model.knn")
    assert "from 24 rows of 4 features" in said
    assert "Left out" not in said
    save(trees, "clean.csv")
    assert predicted("clean.csv") == list(trees["kind"])
    assert predicted("set/kind=pine --keep site") == ["pine"] * 12
    assert set(pd.read_parquet("scored.parquet")["site"]) == {"a/b", "c d"}


def test_a_key_that_never_varies_is_no_feature(cli, predicted, trees):
    save(trees, "run=3/t.csv")
    save(trees, "new.csv")
    assert "of 2 features" in cli("fit run=3/t.csv --target kind -o model.knn")
    assert predicted("new.csv") == list(trees["kind"])


def test_every_file_in_a_folder_is_read_or_named(cli, model):
    row = pd.DataFrame({"a": [9], "b": [9]})
    for name in ["1.csv", "2.csv.zst", "3.csv.bz2", "4.parq", "5.parquet", "_6.csv", "7.txt"]:
        save(row, f"in/{name}")
    Path("in/5.parquet").rename("in/000005_0")
    said = cli("predict model.knn in -o o.csv", status=1)
    assert f"{[os.path.join('in', '7.txt'), os.path.join('in', '_6.csv')]}"[1:-1] in said  # noqa: PTH118
    assert "Wrote 7 predictions" in cli("predict model.knn in in/_6.csv in/7.txt -o o.csv")
    save(row, "plain/part-00000")
    save(row, "plain/more.dat")
    assert cli("predict model.knn plain -o o.csv").startswith("Wrote 2 predictions")


@pytest.mark.parametrize("inputs", ["lake", "'lake/*/*.parquet'", "lake/day=1"])
def test_a_delta_lake_is_refused(cli, model, inputs):
    save(pd.DataFrame({"a": [9], "b": [9]}), "lake/day=1/part-0.parquet")
    Path("lake/_delta_log").mkdir()
    assert "is a Delta Lake table" in cli(f"predict model.knn {inputs} -o o.csv", status=1)


@pytest.mark.parametrize("keeps_time", [False, True])
def test_a_file_that_is_replaced_during_a_job(cli, model, steer, keeps_time):
    steer(chunk_rows=2)
    for number in range(6):
        Path(f"in{number}.csv").write_text("a,b\n" + "0,9\n" * 60)
    last = Path("in5.csv")

    def replace(rows, share):
        if rows == 2:
            before = last.stat().st_mtime_ns
            last.write_text("b,a\n" + "9,0\n" * 60)
            os.utime(last, ns=(before, before if keeps_time else before + 10**9))

    with pytest.raises(ValueError, match=r"in5\.csv changed while"):
        batch.predict(knn_numba.load("model.knn"), "in*.csv", "o.csv", on_progress=replace)
    assert not Path("o.csv").exists()


def test_spark_s_last_day(cli, predicted):
    days = [datetime.datetime(2000, 1, 1), datetime.datetime(9999, 12, 31)]
    table = pa.table({"day": days, "y": ["ended", "open"]})
    pa.parquet.write_table(
        table, "t.parquet", use_deprecated_int96_timestamps=True, store_schema=False
    )
    cli("fit t.parquet --target y -k 1 --numeric day -o model.knn")
    Path("new.csv").write_text("day\n1816-03-29\n9999-12-31\n")
    assert predicted("new.csv") == predicted("t.parquet --keep day") == ["ended", "open"]
    assert pa.parquet.read_table("scored.parquet")["day"].to_pylist() == days


def test_a_whole_table_in_one_json_object_is_named(cli, trees):
    trees.to_json("t.json")
    assert "one object for each row" in cli("fit t.json --target kind -o model.knn", status=1)


def test_a_column_of_unsaved_formulas_can_be_dropped(cli, trees):
    save(trees.assign(twice="=A2*2"), "t.xlsx")
    fit = "fit t.xlsx --target kind -o model.knn"
    assert "column 'twice': a formula has no saved value" in cli(fit, status=1)
    assert "from 24 rows" in cli(f"{fit} --drop twice")
