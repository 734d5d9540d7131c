"""A second row of names, totals and footnotes are asked about, and ordinary rows are not."""

from pathlib import Path

import pandas as pd
import pytest

from knn_numba import batch

ROWS = "".join(f"{n}.5,{n % 7},{'ab'[n % 2]}\n" for n in range(80))


@pytest.mark.parametrize(
    ("header", "names"),
    [
        ("Size,,kind\nheight,girth,Response", ["Size height", "Size girth", "kind"]),
        ("height,girth,kind\nm,cm,", ["height", "girth", "kind"]),
        ("height,girth,kind\n(m),%,", ["height", "girth", "kind"]),
        ("height,girth,kind\ncm,cm,text", ["height", "girth", "kind"]),
        ("Q1,Q2,kind\nHow tall?,How wide?,Which?", ["Q1", "Q2", "kind"]),
    ],
)
def test_a_second_header_row(read, header, names):
    with pytest.raises(ValueError, match=r"Line 2 .*--header-rows 2.*--header-rows 1"):
        read("t.csv", f"{header}\n{ROWS}", wanted=["kind"])
    cells = read("t.csv", wanted=["kind"], header_rows=2)
    assert (list(cells), len(cells["kind"])) == (names, 80)
    assert len(read("t.csv", wanted=["kind"], only=["kind"], header_rows=1)["kind"]) == 81


@pytest.mark.parametrize("wanted", [["Group"], []])
def test_a_survey_of_words_alone(read, wanted):
    text = "Which do you own?,,Group\nCar,Bike,Response\nCar,,a\n,Bike,b\nCar,Bike,a\n"
    with pytest.raises(ValueError, match="--header-rows 2"):
        read("t.csv", text, wanted=wanted)
    assert read("t.csv", wanted=wanted, header_rows=2) == {
        "Which do you own? Car": ["Car", "", "Car"],
        "Which do you own? Bike": ["", "Bike", "Bike"],
        "Group": ["a", "b", "a"],
    }


@pytest.mark.parametrize("heading", ["Size,,", "Size,,Class"])
def test_headings_above_whole_names_are_a_title_unless_they_are_counted(read, heading):
    assert list(read("t.csv", f"{heading}\nx,y,kind\n{ROWS}", wanted=["x"])) == ["x", "y", "kind"]
    cells = read("t.csv", wanted=["x"], header_rows=2)
    assert len(cells["Size x"]) == 80


def test_a_header_of_three_rows(read):
    text = f"Q1,Q2,kind\nHow tall?,How wide?,Which?\nmetres,inches,letter\n{ROWS}"
    with pytest.raises(ValueError, match="--header-rows 3"):
        read("t.csv", text, wanted=["kind"])
    assert len(read("t.csv", wanted=["kind"], header_rows=3)["kind"]) == 80


@pytest.mark.parametrize("first", ["NA,?,a", "unknown,3,a", ",,a", "none,,b"])
def test_a_first_row_with_gaps_is_data(read, first):
    assert len(read("t.csv", f"x,y,kind\n{first}\n{ROWS}", wanted=["kind"])["kind"]) == 81


def test_words_that_recur_below_are_data(read):
    gaps = "unknown,absent,a\n"
    assert len(read("t.csv", f"x,y,kind\n{gaps}{gaps}{ROWS}", wanted=["kind"])["kind"]) == 82


@pytest.mark.parametrize("block", [30, 1 << 20])
@pytest.mark.parametrize(
    ("ending", "kind"),
    [
        ("\nSource: own survey\n", "footnote"),
        (",,* provisional\nAll figures are rounded,,\n", "footnote"),
        ("```\n", "footnote"),
        (",Source:,own survey\n", "footnote"),
        ("All figures are rounded,,\n", "footnote"),
        ("Total,9,\n\nNote: rounded\n", "totals row"),
    ],
)
def test_rows_below_the_data(read, steer, block, ending, kind):
    steer(csv_block_chars=block, head_chars=1)
    with pytest.raises(ValueError, match=f"data row 81: .* may be a {kind}"):
        read("t.csv", f"x,y,kind\n{ROWS}{ending}")
    assert len(read("t.csv", totals="drop")["x"]) == 80


@pytest.mark.parametrize("last", [",,a", ",,new kind", "4.5,,", ",,The First Bank of America"])
def test_a_last_row_with_gaps_is_data(read, last):
    assert len(read("t.csv", f"x,y,kind\n{ROWS}{last}\n")["x"]) == 81
    assert len(read("t.csv", totals="drop")["x"]) == 81


def test_a_footnote_below_rows_with_gaps(read):
    text = "size,kind\n1.5,a\n2.5,\n3.5,b\n4.5,\n,Source: own survey\n"
    assert read("t.csv", text, totals="drop")["size"] == ["1.5", "2.5", "3.5", "4.5"]


def test_rows_that_are_dropped_are_counted():
    Path("t.csv").write_text(f"a,b,kind\n{ROWS}Total,9,\nNote: rounded\n")
    model = batch.fit("t.csv", "kind", reading=batch.ReadOptions(totals="drop"))
    assert model.notes == ["Left out the last 2 rows of t.csv, by --totals."]


def test_questions_above_answers_in_words(read):
    text = "Q1,Q2\nWhich colour do you like?,Do you own a car?\n" + "red,own\nblue,rent\n" * 9
    with pytest.raises(ValueError, match="--header-rows 2"):
        read("t.csv", text, wanted=["Q2"])
    assert set(read("t.csv", header_rows=2)["Q2"]) == {"own", "rent"}


def test_the_three_rows_of_a_pandas_aggregate(read):
    table = pd.DataFrame({"g": list("aabbccdd"), "x": range(8), "z": range(8)})
    text = table.groupby("g").agg(["mean", "max"]).to_csv()
    with pytest.raises(ValueError, match="--header-rows 3"):
        read("t.csv", text)
    cells = read("t.csv", wanted=["g"], header_rows=3)
    assert list(cells) == ["g", "x mean", "x max", "z mean", "z max"]
    assert cells["g"] == list("abcd")


def test_words_in_columns_that_a_model_does_not_use_are_no_header():
    model = batch.fit(
        pd.DataFrame({"a": [1.5, 8], "b": [2.5, 9], "y": list("pq")}), "y", n_neighbors=1
    )
    Path("t.csv").write_text("zip,a,b,phone\nunknown,1,2,none given\n" + "1234,9,9,5551234\n" * 3)
    assert model.predict("t.csv").tolist() == list("pqqq")
