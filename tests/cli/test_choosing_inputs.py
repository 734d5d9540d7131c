"""Which files and sheets are read, and in what order."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from knn_numba.batch.reading.inputs import find_inputs

FIT = "--target kind -o m.knn"


@pytest.mark.parametrize("reference", ["parts", "'parts/emb_*.npy'"])
def test_rows_are_numbered_as_the_files_are(cli, reference):
    Path("parts").mkdir()
    for number in range(12):
        np.save(f"parts/emb_{number}.npy", [[float(number)]])
    np.save("q.npy", [[2.0], [10.0]])
    cli(f"search {reference} q.npy -k 1 -o out.csv")
    assert np.diff(pd.read_csv("out.csv")["neighbor"]) == [8]


@pytest.mark.parametrize("given", ["in", "in/**/*.csv", "in/*"])
def test_numbers_sort_as_numbers_at_any_depth(cli, given):
    names = ["d2/t.csv", "d2/t01.csv", "d2/t1.csv", "d2/t9.csv", "d2/t010.csv", "d2-b/t.csv"]
    names += [f"d10/{number}.csv" for number in (9, 10**18 - 1, 10**18)]
    paths = [Path("in", name) for name in names]
    for path in reversed(paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    assert list(map(Path, find_inputs(given))) == paths
    assert list(map(Path, find_inputs(paths[::-1]))) == paths[::-1]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("more.txt", b"girth,height,kind\n2.5,16,oak\n"),
        ("more.dat", b"2.5 16 oak\n6.5 17 pine\n"),
        ("_more.csv", b"girth,height,kind\n2.5,16,oak\n"),
        ("wide.txt", "girth\theight\r\n2.5\t16\r\n".encode("utf-16")),
        ("more.feather", b"ARROW1\0\0"),
    ],
)
def test_rows_in_a_folder_are_never_passed_over(cli, trees, name, content):
    Path("in").mkdir()
    trees.to_csv("in/t.csv", index=False)
    Path("in", name).write_bytes(content)
    assert f"{name}' may hold rows" in cli(f"fit in {FIT}", 1)
    assert "from 24 rows" in cli(f"fit in/**/t*.csv {FIT}")
    assert len(find_inputs(["in", f"./in/{name}"])) == 2


def test_a_folder_s_documents_and_hidden_copies_need_no_option(cli, trees):
    Path("in/.ipynb_checkpoints").mkdir(parents=True)
    trees.to_csv("in/t.csv", index=False)
    trees.to_csv("in/.ipynb_checkpoints/t.csv", index=False)
    Path("in/README.txt").write_text("Trees of the park\n\nMeasured in May, by tape.\n")
    Path("in/about.json").write_text('{\n  "rows": 24,\n  "year": 2024\n}\n')
    said = cli(f"fit in {FIT}")
    assert "from 24 rows" in said
    assert "Left out 3 files" in said


def write_book(**sheets):
    with pd.ExcelWriter("book.xlsx") as book:
        for title, table in sheets.items():
            table.to_excel(book, sheet_name=title, index=False)


@pytest.mark.parametrize("command", [f"fit book.xlsx {FIT}", "search book.xlsx -k 1 -o out.csv"])
def test_two_sheets_of_one_table_need_a_choice(cli, trees, command):
    write_book(May=trees[::2], June=trees[1::2])
    assert "'May', 'June'. Choose one with --sheet" in cli(command, 1)
    assert " 12 " in cli(f"{command} --sheet June")


@pytest.mark.parametrize("name", ["README.txt", "LICENSE"])
@pytest.mark.parametrize("table", ["t.csv", "t.data"])
def test_a_document_with_a_comma_on_each_line_is_no_table(cli, trees, name, table):
    Path("in").mkdir()
    trees.to_csv(Path("in", table), index=False)
    Path("in", name).write_text("Trees of the park, 2024\nMeasured by Ann, Bob\n")
    assert "from 24 rows" in cli(f"fit in {FIT}")


def test_search_passes_over_a_legend_but_never_takes_it_for_the_table(cli, trees):
    legend = pd.DataFrame({"column": trees.columns, "unit": ["m", "m", "none"]})
    write_book(Data=trees, Key=legend)
    assert "girth" in cli("search book.xlsx -k 1 -o out.csv")
    write_book(Key=legend, Data=trees)
    assert "Choose one with --sheet" in cli("search book.xlsx -k 1 -o out.csv", 1)


def test_a_sheet_that_describes_the_columns_needs_no_choice(cli, trees):
    write_book(Data=trees, Key=pd.DataFrame({"column": trees.columns, "unit": ["m", "m", "none"]}))
    said = cli(f"fit book.xlsx {FIT}")
    assert "from 24 rows" in said
    assert "sheet" not in said
