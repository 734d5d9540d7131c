"""The line to paste never loses a column or a value that is sound, and is absent if it would."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import knn_numba

FIT = "fit t.csv --target kind -k 1 -o model.knn"
SENTENCES = [f"the bark of tree {i} is rough" for i in range(24)]


def line(message):
    return message.partition("add: ")[2].strip().replace('"', "'")


def kinds():
    described = knn_numba.load("model.knn").describe().splitlines()[5:]
    return dict(each.split()[:2] for each in described)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["non-stop", "1 stop", "2 stops"] * 8, "--categorical x"),
        (["studio", "1", "2", "3"] * 6, "--categorical x"),
        (["1", "2", "3+"] * 8, "--categorical x"),
        (["unknown", "1", "2", "3"] * 6, "--missing unknown"),
        (["?", "n.a.", *np.arange(22) / 4], "--missing '?' --missing n.a."),
        (["free", *np.arange(23) / 4], ""),
        (["<0.1", *np.arange(23) / 4], ""),
        (["5lb", *(f"{i}kg" for i in range(23))], ""),
        (["low", "0.5", "1.5"] * 8, ""),
        (np.arange(24) * 3 + 1950, "--numeric x"),
        (np.arange(24) ** 2 + 3, ""),  # The amounts by which the file is sorted.
        (np.arange(24) ** 2 + 70_000, "--drop x"),
        ([f"N{i}28" for i in range(24)], "--drop x"),
    ],
)
def test_the_line_for_a_doubtful_column(cli, trees, cells, expected):
    trees.assign(x=cells).to_csv("t.csv", index=False)
    assert line(cli(FIT, 1)) == expected
    if expected:
        cli(f"{FIT} {expected}")


@pytest.mark.parametrize("options", ["--lat lat --lon lon", "--scale none"])
@pytest.mark.parametrize("negative", ["1.55-", "(1.55)"])
def test_no_option_mends_a_ledger_s_minus(cli, options, negative):
    Path("t.csv").write_text(f"lat,lon\n53.8,{negative}\n59.9,10.75\n60.4,5.32\n")
    message = cli(f"search t.csv {options} -o out.csv", 1)
    assert "put a minus sign in front" in message
    assert "--" not in message


def test_sentences_are_offered_as_text_beside_the_other_features(cli, trees):
    trees.assign(note=SENTENCES, n=range(24)).to_csv("t.csv", index=False)
    options = line(cli(FIT, 1))
    assert options == "--text note --features girth,height"
    cli(f"{FIT} {options}")
    assert kinds() == {"girth": "number", "height": "number", "note": "text", "n": "unused"}


def test_sentences_alone_need_no_other_feature(cli, trees):
    trees[["kind"]].assign(note=SENTENCES).to_csv("t.csv", index=False)
    assert line(cli(FIT, 1)) == "--text note"


def test_the_line_names_no_features_while_one_of_them_is_in_doubt(cli, trees):
    trees.assign(note=SENTENCES, x=np.arange(24) ** 2 + 3).to_csv("t.csv", index=False)
    assert "--text note" in (message := cli(FIT, 1))
    assert not line(message)


def test_many_levels_that_repeat_are_kept(cli, trees):
    table = pd.concat([trees] * 40).assign(town=[f"town{i % 240}" for i in range(960)])
    table.to_csv("t.csv", index=False)
    assert line(cli(FIT, 1)) == "--categorical town"


def test_the_only_column_is_never_dropped(cli, trees):
    trees[["kind"]].assign(part=[f"AB-{i}" for i in range(24)]).to_csv("t.csv", index=False)
    assert not line(cli(FIT, 1))


def test_a_target_s_words_are_not_taken_for_gaps(cli, trees):
    trees.assign(kind=["non-stop", "1", "2"] * 8).to_csv("t.csv", index=False)
    assert line(cli(FIT, 1)) == "--task classify"


def test_a_word_with_a_value_is_never_offered_as_a_gap(cli, trees):
    trees.assign(x=["non-stop", "1 stop", "2 stops"] * 8).to_csv("t.csv", index=False)
    assert "--missing" not in cli(FIT, 1)


def test_days_as_serial_numbers_are_kept(cli, trees):
    trees.assign(day=np.arange(24) + 45_292).to_csv("t.csv", index=False)
    assert line(cli(FIT, 1)) == "--numeric day"


def test_a_gap_in_one_column_is_a_class_in_another(cli, trees):
    table = trees.assign(x=["-", *np.arange(23) / 4], kind=["+", "-"] * 12)
    table.to_csv("t.csv", index=False)
    assert not line(cli(FIT, 1))


def test_the_line_never_gives_one_option_two_values(cli, trees):
    trees.assign(a=["1.050", "950"] * 12, b=["1,500", "7"] * 12).to_csv("t.csv", index=False)
    assert not line(cli(FIT, 1))


def test_a_kept_column_is_offered_as_the_feature(cli):
    Path("t.csv").write_text("price\n1.5\n2.25\n9\n")
    search = "search t.csv --keep price -k 1 -o out.csv"
    options = line(cli(search, 1))
    assert options == "--features price"
    cli(f"{search} {options}")
    assert pd.read_csv("out.csv")["neighbor"].tolist() == [2, 1, 2]


@pytest.mark.parametrize("name", ["note", "NOTE"])
def test_a_repeated_name_can_be_dropped(cli, predicted, name):
    Path("t.csv").write_text("x,note,note,kind\n1.5,a,b,oak\n2.5,a,c,pine\n")
    cli(f"{FIT} --drop {name}")
    assert kinds() == {"x": "number", "note": "unused"}
    assert predicted("t.csv") == ["oak", "pine"]


def test_rows_at_no_latitude_and_no_longitude_get_a_note(cli):
    search = "search t.csv --lat lat --lon lon -k 1 -o out.csv"
    Path("t.csv").write_text("lat,lon\n45,5\n0,0\n0,0\n")
    assert "2 rows are at latitude 0 and longitude 0" in cli(search)
    Path("t.csv").write_text("lat,lon\n45,5\n0,9\n51,0\n")
    assert "Note" not in cli(search)


@pytest.mark.parametrize(
    ("x", "other"),
    [
        (["1.5", "-", "2.5", "4"], ["+", "-", "-", "+"]),
        (["950", "1.050", "2.300", "400"], ["1.459", "1.502", "1.611", "1.377"]),
        (["950", "1.050", "2.300", "400"], ["41.5", "55.25", "60.5", "38"]),
        (["1,500", "2,250", "3,125", "4,100"], ["2,5", "3,25", "1,75", "4,5"]),
        ([f"0{m}/01/2024" for m in range(1, 5)], [f"0{m}/13/2024" for m in range(1, 5)]),
    ],
)
def test_no_line_is_offered_that_another_column_contradicts(cli, x, other):
    pd.DataFrame({"x": x, "other": other, "kind": list("abab")}).to_csv("t.csv", index=False)
    message = cli(FIT, 1)
    assert "column 'x'" in message
    assert line(message) == ""


@pytest.mark.parametrize("form", ["45.{}{}", "PT{}H30M", "{}h30m"])
def test_measurements_that_cannot_be_read_are_no_ids(cli, trees, form):
    trees.assign(x=[form.format(i + 10, "NS"[i % 2]) for i in range(24)]).to_csv(
        "t.csv", index=False
    )
    assert "--drop" not in line(cli(FIT, 1))


@pytest.mark.parametrize(
    ("known", "new", "option", "rows"),
    [
        ("950 400 1100 1", "1.050 950", "--decimal ,", [3, 1]),
        ("25/03/1955 25/03/1990 25/03/2015", "25/03/55 25/03/14", "--first-year 1930", [1, 3]),
    ],
)
def test_queries_are_asked_about_as_training_rows_are(cli, known, new, option, rows):
    for name, cells in ("known.csv", known), ("new.csv", new):
        Path(name).write_text("x,z\n" + "".join(f"{cell},0\n" for cell in cells.split()))
    search = "search known.csv new.csv --features x -k 1 -o out.csv"
    assert option in cli(search, 1)
    cli(f"{search} {option}")
    assert pd.read_csv("out.csv")["neighbor"].tolist() == rows


@pytest.mark.parametrize("rows", ['"50,937","6,960"\n"48,000","6,960"', "50.937,6.960\n48,6.960"])
def test_degrees_have_no_thousands(cli, rows):
    Path("t.csv").write_text(f"lat,lon\n{rows}\n")
    cli("search t.csv --lat lat --lon lon -k 1 -o out.csv")
    assert pd.read_csv("out.csv")["distance"][0] == pytest.approx(2.937 * 111.195, rel=1e-4)
