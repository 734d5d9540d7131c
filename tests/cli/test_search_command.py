"""``search`` as it is typed, and what ``fit``, ``predict`` and ``evaluate`` gained with it."""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from knn_numba.batch import model as table_model
from knn_numba.cli import main

SHOPS = """shop,name,lat,lon,opened
007,Café Nord,59.91,10.75,2020-01-01
008,=cafe nord,60.39,5.32,2023-01-01
009,CAFE  NORD,63.43,10.40,2024-01-01
"""
PLACES = "--lat lat --lon lon --id shop"


@pytest.fixture(autouse=True)
def _tables(cli):
    Path("shops.csv").write_text(SHOPS, "utf-8")
    Path("people.csv").write_text("who;Breite;lon\nAda;60.39;5.32\nBo;0.5;0.5\nCy;;10.1\n")


def test_a_join_with_its_summary(cli):
    options = "--rename breite=lat --query-id who --take name --keep Breite --radius 310"
    messages = cli(f"search shops.csv people.csv {PLACES} {options} -o out.csv").splitlines()
    out = pd.read_csv("out.csv", dtype=str, keep_default_na=False)
    assert float(out.pop("distance")[1]) == pytest.approx(305.1, abs=0.1)
    assert out.to_csv(index=False).splitlines() == [
        "query,rank,neighbor,Breite,name",
        "Ada,1,008,60.39,'=cafe nord",
        "Ada,2,007,60.39,Café Nord",
        "Bo,,,0.5,",
        "Cy,,,,",
    ]
    assert messages[0] == "Distance is in kilometres along the Earth's surface, from 'lat', 'lon'."
    assert messages[1].startswith("Wrote 2 pairs for 3 queries to out.csv in ")
    assert messages[2] == "Queries with no match, each with one row and no neighbour: 2."
    assert messages[3] == "Distances: least 0, 25% 0, median 0, 75% 305, 99% 305, greatest 305."


@pytest.mark.parametrize("radius", ["-2", "-2.", "-2e0", "-.2E+1"])
def test_a_negative_radius_in_any_notation(cli, radius):
    np.save("rows.npy", [[1.0, 0], [3, 1], [0, 1]])
    cli(f"search rows.npy --metric inner_product --radius {radius} -o out.csv")
    assert pd.read_csv("out.csv")["distance"].dropna().tolist() == [-3, -3]


def test_predict_gives_kilometres_as_search_does(cli):
    Path("new.csv").write_text("lat,lon\n60.39,5.32\n")
    cli(f"fit shops.csv --target name {PLACES} -k 2 -o model.knn")
    cli("predict model.knn new.csv --neighbors -o out.csv")
    assert pd.read_csv("out.csv")["distance_2"][0] == pytest.approx(305.1, abs=0.1)
    cli("search model.knn new.csv -o out.csv")
    assert pd.read_csv("out.csv")["distance"][1] == pytest.approx(305.1, abs=0.1)
    Path("new.csv").write_text("lat,lon,name\n120,5,x\n")
    for command in ("predict model.knn new.csv -o out.csv", "evaluate model.knn new.csv"):
        assert "'120' is not a latitude in degrees" in cli(command, 1)


def test_search_and_evaluate_can_map_the_rows(cli, model, monkeypatch, capsys):
    mapped, read = [], table_model.read_record
    monkeypatch.setattr(
        table_model,
        "read_record",
        lambda path, map_rows: (mapped.append(map_rows), read(path, map_rows=map_rows))[1],
    )
    cli("search model.knn --mmap --groups --radius 0.5 -o out.csv")
    assert list(pd.read_csv("out.csv")["group"]) == [1, 1, 2, 2]
    assert main(["evaluate", "model.knn", "train.csv", "--mmap", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["accuracy"] == 1
    assert mapped == [True, True]


def test_weighted_columns(cli, model):
    cli("search train.csv --drop y --scale none --weight a=3 -k 1 -o out.csv")
    assert list(pd.read_csv("out.csv")["distance"]) == [3] * 4
    assert "give --weight to fit" in cli("search model.knn --weight a=3 -o out.csv", 1)


def test_groups_note_ids_that_repeat(cli, model):
    assert "share their 'y'" in cli("search train.csv --id y --groups --radius 0.5 -o out.csv")


def test_duplicates_from_a_pipe_to_a_pipe(capsys, monkeypatch):
    with Path("shops.csv").open() as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        assert main(["search", "-", "--text=name", "--radius=0.1", "--groups", "-o", "-"]) == 0
    out, messages = capsys.readouterr()
    assert out.split() == [
        '"row","group","group_size","first_row"',
        "1,1,2,1",
        "2,2,1,2",
        "3,1,2,1",
    ]
    assert "2 rows are in 1 group of two or more; the largest has 2." in messages


def test_names_as_their_own_ids_with_queries_after_the_options(cli):
    Path("new.csv").write_text("name,shop\ncafe nord\0,008\ncafe nord,010\n")
    messages = cli("search shops.csv --text name --id name --different shop new.csv -k 1 -o o.csv")
    out = pd.read_csv("o.csv")
    assert (list(out["neighbor"]), list(out["distance"])) == (["Café Nord"] * 2, [0, 0])
    assert "Cells with an unseen category: 1 (shop 1)." in messages


def test_a_bad_coordinate_is_not_offered_as_a_category(cli):
    Path("shops.csv").write_text(SHOPS.replace("59.91", "?"), "utf-8")
    messages = cli(f"search shops.csv {PLACES} -o out.csv", 1)
    assert "or say --missing '?' if it marks a gap.\n" in messages.replace('"', "'")


def test_text_is_tuned_by_cosine_and_not_compared(cli, capsys):
    options = "shops.csv --target lat --text name -k 1"
    assert main(f"tune {options} -o tuned.knn".split()) == 0
    assert "weights, cosine;" in capsys.readouterr().out
    assert "baselines cannot take --text" in cli(f"compare {options} --folds 3", 1)


def test_a_model_without_a_target(cli):
    messages = cli(f"fit shops.csv {PLACES} --keep name,opened -k 1 -o shops.knn")
    assert messages.startswith("search among 3 rows of 2 features")
    assert "only for search" in messages
    cli("search shops.knn --before opened --take opened -o out.csv")
    out = pd.read_csv("out.csv", dtype=str).fillna("")
    assert list(out["neighbor"]) == ["", "007", "007"]
    assert list(out["opened"]) == ["", "2020-01-01", "2020-01-01"]
    for command, cause in {
        "search shops.knn --take lat -o out.csv": "Fit it again with --keep lat",
        "search shops.knn --metric cosine -o out.csv": "give --metric to fit",
        "predict shops.knn shops.csv -o out.csv": "only for search",
        "evaluate shops.knn shops.csv": "only for search",
        "search shops.csv shops.knn --text name -o out.csv": "shops.knn is a saved model",
    }.items():
        assert cause in cli(command, 1)


def test_bad_queries_stop_or_are_skipped(cli):
    Path("new.csv").write_text("lat,lon,opened\n60,5,2021-01-01\n120,5,\nx,5,\n60,5,soon\n60,5,\n")
    command = f"search shops.csv new.csv {PLACES} --before opened -o out.parquet"
    assert "new.csv, data row" in cli(command, 1)
    assert not Path("out.parquet").exists()
    messages = cli(f"{command} --on-error skip")
    out = pd.read_parquet("out.parquet").fillna({"neighbor": "", "error": ""})
    assert list(out["neighbor"]) == ["007", "", "", "", ""]
    assert out["error"][1] == "column 'lat': '120' is not a latitude in degrees"
    assert [error[:13] for error in out["error"][2:]] == ["column 'lat':", "column 'opene", ""]
    assert "Wrote 1 pair for 2 queries" in messages
    assert "Skipped 3 bad rows" in messages
    assert "filter needs, in queries: 1 (opened 1)" in messages


def test_arrays_and_files_with_no_header(cli):
    np.save("rows.npy", np.array([[0.0, 0], [3, 4]]))
    Path("bare.csv").write_text("10.4,63.4\n5.3,60.4\n")
    cli("search rows.npy -o out.csv")
    assert pd.read_csv("out.csv").to_numpy().tolist() == [[1, 1, 2, 5], [2, 1, 1, 5]]
    cli(f"fit shops.csv {PLACES} -k 1 -o shops.knn")
    cli("search shops.knn bare.csv --no-header --rename 0=lon --rename 1=lat -o out.csv")
    assert list(pd.read_csv("out.csv")["neighbor"]) == [9, 8]


def test_predict_and_evaluate_take_other_names(cli, model, predicted, capsys):
    Path("new.csv").write_text("Title\n\nb,a,truth\n0,9,high\n9,0,low\n")
    assert predicted("new.csv") == ["low", "high"]
    Path("new.csv").write_text("Title\n\nfirst,a,truth\n9,9,high\n0,0,low\n")
    assert predicted("new.csv --rename first=a --rename a=b") == ["high", "low"]
    command = "evaluate model.knn new.csv --rename first=b --rename truth=y --json"
    assert main(command.split()) == 0
    assert json.loads(capsys.readouterr().out)["accuracy"] == 1
    assert "name goes first: first=b" in cli(
        "predict model.knn new.csv --rename b=first -o o.csv", 1
    )


def test_predict_with_a_filter_and_evaluate_on_text(cli, predicted, capsys):
    cli("fit shops.csv --target shop --task classify --text name --keep opened -k 1 -o model.knn")
    assert predicted("shops.csv") == ["007", "008", "007"]
    assert predicted("shops.csv --different opened") == ["009", "007", "007"]
    assert "no training row passes --before opened" in cli(
        "predict model.knn shops.csv --before opened -o out.csv", 1
    )
    assert main(["evaluate", "model.knn", "shops.csv"]) == 0
    assert "These are the training rows" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--groups", "needs a --radius"),
        ("shops.csv --groups --radius 1", "for one table"),
        ("--text name --radius -1", "at least 0"),
        ("--groups --radius 1 --query-id name", "Name the rows with --id"),
        ("shops.csv --text name --rename shop=nmae", "--rename names 'nmae', which"),
        (f"{PLACES} --scale minmax", "leave out --scale minmax"),
        (f"{PLACES} --mmap", "--mmap is for a saved model"),
        ("--radius nan", "must be a number"),
        ("--rename a=b", "there are no queries"),
        ("shops.csv --text name --rename lat=b --rename lon=b", "the same name"),
        ("shops.csv --text name --rename nom=name", "--rename names 'nom'"),
        (f"people.csv {PLACES}", "people.csv has no column 'lat'. Its header has 'who', 'Breite'"),
        (f"{PLACES} --text name", "in place of --features or --text"),
        (f"{PLACES} --before name", "--before needs numbers, dates or times"),
        (f"{PLACES} --same town", "has no column 'town'"),
        ("--text name --device cuda", "Sparse rows stay on the CPU"),
        ("--text name -o shops.csv", "is also an input"),
        ("--lat name --lon lon", "column 'name': 'Café Nord' is not a number, and 2 more"),
        (f"{PLACES} --drop lat", "cannot be dropped"),
        (f"{PLACES} --missing 59.91 --missing 60.39 --missing 63.43", "every cell of 'lat' is"),
    ],
)
def test_mistakes(cli, arguments, cause):
    output = "" if "-o" in arguments.split() else "-o out.csv"
    assert cause in cli(f"search shops.csv {arguments} {output}", 1)
    assert {path.name for path in Path().iterdir()} == {"shops.csv", "people.csv"}
    assert Path("shops.csv").read_text("utf-8") == SHOPS


def test_queries_that_are_the_reference_and_ties_are_pointed_out(cli):
    Path("stops.csv").write_text("lat,lon\n60,5\n60,5\n61,5\n")
    said = cli("search stops.csv ./stops.csv --lat lat --lon lon -k 1 -o out.csv")
    assert "Leave the queries out to leave each row out" in said
    assert "more equally near rows than -k, given the first: 2." in said
    said = cli("search stops.csv --lat lat --lon lon -k 2 -o out.csv")
    assert "Leave the queries out" not in said
    assert "equally near" not in said
