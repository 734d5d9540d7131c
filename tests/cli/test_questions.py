"""Columns that would mislead a model: each is settled or asked about, and every answer suffices."""

from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits

import knn_numba
from knn_numba import batch
from knn_numba.batch.commands.evaluate import evaluate
from knn_numba.cli import main

FIT = "fit t.csv --target kind -o model.knn"
SHUFFLED = np.random.default_rng(0).permutation


def features():
    return knn_numba.load("model.knn")._table.preparation.names


def advice(message):
    return message.partition("add: ")[2]


def neighbors():
    return pd.read_csv("out.csv")["neighbor"].fillna(0).tolist()


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("a", np.arange(24)),
        ("a", SHUFFLED(24) + 1),
        ("Unnamed: 0", SHUFFLED(900)[:24]),
        ("a", np.arange(6) + 1),
        ("No.", [1, 2, 3]),
    ],
)
def test_a_counter_is_unused_unless_it_is_named(cli, trees, name, values):
    trees[: len(values)].assign(**{name: values}).to_csv("t.csv", index=False)
    assert "unused    it counts the rows" in cli(f"{FIT} -k 1")
    assert features() == ["girth", "height"]
    for options in (f"--numeric '{name}'", f"--features 'girth,{name}'"):
        cli(f"{FIT} -k 1 {options}")
        assert name in features()


def test_a_counter_does_not_flatter_a_sorted_file(cli, capsys):
    noise = np.random.default_rng(0).normal(size=300)
    table = pd.DataFrame({"n": range(300), "x": noise, "kind": np.repeat(["a", "b"], 150)})
    table.to_csv("t.csv", index=False)
    assert main(["tune", "t.csv", "--target", "kind"]) == 0
    shown, said = capsys.readouterr()
    assert float(shown.splitlines()[1].split()[-1]) < 0.6
    assert "'n' is unused, since it counts the rows" in said
    assert "'n' is unused" in cli("search t.csv --drop kind -o out.csv")


@pytest.mark.parametrize("second", [np.arange(1, 15), np.arange(11, 25)])
def test_a_counter_goes_on_or_starts_afresh_in_each_file(cli, trees, second):
    trees[:10].assign(a=np.arange(1, 11)).to_csv("t1.csv", index=False)
    trees[10:].assign(a=second).to_parquet("t2.parquet")
    cli("fit t1.csv t2.parquet --target kind -o model.knn")
    assert features() == ["girth", "height"]


def test_the_hours_of_daily_files_are_not_dropped_unasked(cli, trees):
    for day in (1, 2):
        trees.assign(hour=range(24)).to_csv(f"t{day}.csv", index=False)
    assert "--numeric hour" in cli("fit t1.csv t2.csv --target kind -o model.knn", 1)


@pytest.mark.parametrize("values", [np.arange(24), np.arange(24) * 3 + 1990])
def test_a_table_s_only_feature_is_used_unless_its_name_says_otherwise(cli, trees, values):
    trees[["kind"]].assign(dose=values).to_csv("t.csv", index=False)
    cli(FIT)
    assert features() == ["dose"]
    trees[["kind"]].assign(id=values).to_csv("t.csv", index=False)
    assert "--features" in cli(FIT, 1)
    cli(f"{FIT} --features id")


@pytest.mark.parametrize(
    ("name", "values", "first"),
    [
        ("a", np.arange(72) * 7 + 5000, "--drop"),
        ("a", 900 - np.arange(72), "--drop"),
        ("a", np.arange(72) % 64, "--drop"),
        ("a", SHUFFLED(90)[:72], "--drop"),
        ("userId", SHUFFLED(9000)[:72], "--drop"),
        ("a", np.r_[0, 0:71] * 70 + 5000, "--drop"),
        ("a", np.r_[:9, 50, 10:50, 9, 51:72] * 70 + 5000, "--drop"),
        ("a", SHUFFLED(72) * 3 + 2**60, "--drop"),
        ("month", np.arange(72) + 1, "--drop"),
        ("DayOfYear", SHUFFLED(72) + 1, "--drop"),
        *(
            (name, SHUFFLED(9000)[:72], "--drop")
            for name in ("customerid", "CUSTOMERID", "id_customer", "account_no")
        ),
        ("shop_id", np.arange(72) % 5, "--categorical"),
    ],
)
def test_what_may_be_an_id_is_asked_about(cli, trees, name, values, first):
    pd.concat([trees] * 3).assign(**{name: values}).to_csv("t.csv", index=False)
    assert advice(cli(FIT, 1)) == f"{first} {name}\n"
    for flag in (first, "--id", "--numeric", "--features"):
        cli(f"{FIT} {flag} {name}")
        assert (name in features()) == (flag not in ("--drop", "--id"))


@pytest.mark.parametrize(
    "values",
    [
        np.arange(72) % 24,
        np.arange(72) / 2,
        np.sort(np.arange(72) % 9 + 1990),
        SHUFFLED(9000)[:72],
        SHUFFLED([*range(100, 171, 2), 999, *range(300, 1000, 20)]),  # A price.
        [0] * 50 + [*range(1980, 2002)],  # A year of renovation, or none.
        [1, 10, 100, 1000] * 18,
        [-1, 0, 1, 2] * 18,
        [*np.arange(71) % 5, 400],  # An outlier.
    ],
)
def test_ordinary_numbers_need_no_option(cli, trees, values):
    pd.concat([trees] * 3).assign(a=values).to_csv("t.csv", index=False)
    cli(FIT)
    assert "a" in features()


@pytest.mark.parametrize("name", ["paid", "amount_paid", "valid", "grid", "lipid", "bid"])
def test_a_word_that_ends_in_id_needs_no_option(trees, name):
    table = trees.assign(**{name: SHUFFLED(9000)[:24]}, room_no=[4, 9, 7] * 8)
    assert {name, "room_no"} < set(batch.fit(table, "kind")._table.preparation.names)


def test_an_axis_or_an_array_s_column_may_count(cli):
    points = pd.DataFrame({"x": range(6), "y": [0.5, 3.1, 1.2, 0.4, 2.2, 5]})
    assert batch.fit(points.assign(n=range(6)))._table.preparation.names == ["x", "y"]
    np.save("t.npy", points)
    assert batch.fit("t.npy")._table.preparation.names == ["0", "1"]


def test_an_id_beside_only_a_counter_is_asked_about(cli, trees):
    trees[["kind"]].assign(obs=range(24), acct=np.arange(24) * 7 + 50).to_csv("t.csv", index=False)
    assert "--drop acct" in (message := cli(FIT, 1))
    assert not advice(message)  # Dropping it would leave nothing to learn from.


@pytest.mark.parametrize(
    "codes", [[998, 999], [777, 999], [-999, -998], [-9999, 9999], [-999.25], [-999.9], [-3.4e38]]
)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_all_of_a_column_s_marks_are_asked_about_at_once(cli, trees, codes, dtype):
    ages = np.r_[codes * 2, SHUFFLED(24) + 18][:24].astype(dtype)
    trees.assign(age=ages).to_parquet("t.parquet")
    fit = FIT.replace("t.csv", "t.parquet")
    assert f"{2 * len(codes)} missing" in cli(f"{fit} {advice(cli(fit, 1))}")
    assert f"filled: {2 * len(codes)} " in cli("predict model.knn t.parquet -o out.csv")


def test_a_mark_beside_one_other_value(cli, trees):
    trees.assign(flag=[1, 1, -999] * 8, fee=[0, 999] * 12).to_csv("t.csv", index=False)
    assert advice(cli(FIT, 1)) == "--missing=-999\n"


@pytest.mark.parametrize("form", [str, "{:%d/%m/%Y} 23:59:59".format, lambda day: day])
def test_the_last_day_of_the_calendar_is_asked_about(cli, trees, form):
    days = [date(9999, 12, 31), date(2020, 1, 15), date(2021, 5, 1)]
    trees.assign(end=list(map(form, days)) * 8).to_parquet("t.parquet")
    fit = FIT.replace("t.csv", "t.parquet")
    assert advice(cli(fit, 1)) == "--missing 9999-12-31\n"
    assert "8 missing" in cli(f"{fit} --missing 9999-12-31")


def test_a_clipped_array_needs_no_option(cli):
    np.save("t.npy", np.r_[np.arange(120) % 7 - 3, [127] * 4].reshape(-1, 2).astype("i1"))
    cli("fit t.npy -o model.knn")


def test_a_mark_that_training_never_had_is_a_bad_row(cli, predicted):
    Path("t.csv").write_text("a,b,y\n0.5,-90,1.5\n2,50,2.5\n1,0,2\n")
    cli("fit t.csv --target y -k 1 -o model.knn")
    Path("new.csv").write_text("a,b,y\n-1000,-99,1.5\n-999,0,2\n2,50,-999\n")
    message = cli("predict model.knn new.csv -o out.csv", 1)
    assert "data row 2" in message
    assert "--missing a=-999" in message
    assert predicted("new.csv --missing a=-999") == [1.5, 2, 2.5]
    assert "--missing y=-999" in cli("evaluate model.knn new.csv --missing a=-999", 1)
    model, gaps = knn_numba.load("model.knn"), batch.ReadOptions(missing=["-999"])
    skipping, told = (
        evaluate(model, "new.csv", on_error="skip"),
        evaluate(model, "new.csv", reading=gaps),
    )
    assert (skipping.rows, skipping.skipped, told.rows, told.unlabelled) == (1, 2, 2, 1)


@pytest.mark.usefixtures("model")
@pytest.mark.parametrize(
    "command",
    [
        "fit train.csv --target y -k 1 -o model.knn",
        "predict model.knn train.csv -o out.csv",
        "search model.knn -k 1 -o out.csv",
    ],
)
def test_a_mark_for_a_column_that_is_not_there_is_refused(cli, command):
    assert "'typo', but there is no such column" in cli(f"{command} --missing typo=-999", 1)
    cli(f"{command} --missing A=-999 --missing n=a --missing '<=5'")


@pytest.mark.usefixtures("model")
def test_a_mark_follows_a_renamed_column(cli):
    Path("new.csv").write_text("c,b\n-999,0\n")
    assert "filled: 1" in cli("predict model.knn new.csv --rename c=a --missing a=-999 -o out.csv")


@pytest.mark.parametrize(("ours", "theirs"), [("acme.", "acme"), ("x²", "x2"), ("a  b", "a b")])
def test_keys_that_are_spelled_otherwise_never_match_unasked(cli, ours, theirs):
    Path("t.csv").write_text(f"x,owner\n0.5,{ours}\n2,7.0\n3,e\u0301\n", "utf-8")
    Path("new.csv").write_text(f"x,owner\n0.5,{theirs}\n1, 7 \n1,\u00e9\n", "utf-8")
    search = "search t.csv new.csv --same owner -k 1 -o out.csv"
    assert "--case keep if they are different keys" in cli(search, 1)
    for case, first in (("keep", 0), ("ignore", 1)):
        cli(f"{search} --case {case}")
        assert neighbors() == [first, 2, 3]


def test_pixels_need_no_option():
    pixels = pd.DataFrame(load_digits().data * 15).add_prefix("pixel")
    assert batch.fit(pixels).estimator.n_features_in_ == 64


@pytest.mark.parametrize(
    ("code", "rows"), [(-999, [3]), (9999, [3]), (999.9, [3, 9]), (-200, [3, 9]), (500, [3, 9])]
)
@pytest.mark.parametrize("name", ["girth", "height"])  # A feature, and the target.
def test_a_value_far_from_all_the_others_is_asked_about(cli, trees, code, rows, name):
    fit = "fit t.csv --target height -o model.knn"
    trees.loc[rows, name] = np.nan
    trees.to_csv("t.csv", index=False)
    with_gaps = cli(fit)
    trees.fillna(code).to_csv("t.csv", index=False)
    assert f"In {name!r}, {code} lies far" in (message := cli(fit, 1))
    assert cli(f"{fit} {advice(message)}") == with_gaps
    assert cli(f"{fit} --numeric {name}") != with_gaps


def test_the_only_negative_value_need_not_be_as_far(cli, trees):
    readings = np.r_[SHUFFLED(np.arange(70) * 15), -200, -200]
    pd.concat([trees] * 3).assign(ozone=readings).to_csv("t.csv", index=False)
    assert advice(cli(FIT, 1)) == "--missing=-200\n"


def test_a_mark_for_gaps_stays_a_price_in_another_column(cli, trees):
    table = trees.assign(days=[999, 3, 5, 8] * 6, price=[999, 1200, 650] * 8)
    table.to_csv("t.csv", index=False)
    assert advice(cli(FIT, 1)) == "--missing days=999\n"
    assert cli(f"{FIT} --missing days=999").count("missing") == 1
    table.rename(columns={"days": "wait"}).to_csv("new.csv", index=False)
    assert "filled: 6 (days 6)" in cli("predict model.knn new.csv --rename wait=days -o out.csv")


@pytest.mark.parametrize("rule", ["same", "different"])
@pytest.mark.parametrize("second", ["Q7k", "zz"])  # The twin is in the reference, or only a query.
def test_keys_that_differ_only_in_case_never_match_unasked(cli, rule, second):
    Path("t.csv").write_text(f"x,owner\n0.5,q7K\n2,{second}\n")
    Path("new.csv").write_text("x,owner\n0.5,Q7k\n")
    search = f"search t.csv new.csv --{rule} owner -k 1 --on-error skip -o out.csv"
    assert "--case keep if they are different keys" in cli(search, 1)
    twin, other = (2, 0) if second == "Q7k" else (0, 2)
    expected = {"keep": (twin, 1), "ignore": (1, other)}
    for case, (same, different) in expected.items():
        cli(f"{search} --case {case}")
        assert neighbors() == [same if rule == "same" else different]
        for at_fit, later in ((f"--case {case}", ""), ("", f"--case {case}")):
            cli(f"fit t.csv --keep owner {at_fit} -o model.knn")
            cli(f"{search.replace('t.csv', 'model.knn', 1)} {later}")
            assert neighbors() == [same if rule == "same" else different]


def test_predict_and_tune_ask_about_the_case_of_keys(cli, trees, capsys):
    trees.assign(site=["ab", "Ab", "cd"] * 8).to_csv("t.csv", index=False)
    cli(f"{FIT} --keep site")
    assert "--case keep" in cli("predict model.knn t.csv --same site -o out.csv", 1)
    cli("predict model.knn t.csv --same site --case keep -o out.csv")
    tune = "tune t.csv --target kind --group site --folds 3"
    assert "--case keep" in cli(tune, 1)
    assert "allow at most 2" in cli(f"{tune} --case ignore", 1)
    assert main(f"{tune} --case keep".split()) == 0


def test_a_word_for_a_gap_in_a_key_is_asked_about(cli):
    Path("t.csv").write_text("x,owner\n0.5,NA\n1,NA\n2,Ann\n")
    search = "search t.csv --same owner -k 1 -o out.csv"
    cli(f"{search} {advice(cli(search, 1))}")
    assert neighbors() == [0, 0, 0]
    cli(f"{search} --missing=")
    assert neighbors() == [2, 1, 0]
    Path("t.csv").write_text("x,owner\n0.5,NA\n1,NA\n2,ZA\n")  # These are countries.
    cli(search)
    assert neighbors() == [2, 1, 0]


def test_levels_merge_by_case_unless_one_would_be_left(cli, predicted, trees):
    trees.assign(sex=["Male", "male", "female"] * 8).to_csv("t.csv", index=False)
    assert "2 levels, one-hot; merged 'Male' = 'male'" in cli(FIT)
    assert "merged 'Male' = 'male'" in cli("search t.csv -o out.csv")
    Path("t.csv").write_text("gene,kind\nBB,dark\nBb,dark\nbb,pale\n,dark\n")
    assert advice(cli(f"{FIT} -k 1", 1)) == "--case keep\n"
    assert "2 levels" in cli(f"{FIT} -k 1 --case ignore")
    assert "4 levels, one-hot; letter case kept" in cli(f"{FIT} -k 1 --case keep")
    assert predicted("t.csv") == ["dark", "dark", "pale", "dark"]


@pytest.mark.parametrize(
    "names", ["x,y", "pos_x,pos_y", "xcoord,ycoord", "coord_x,coord_y", "Easting,Northing", "E,N"]
)
def test_coordinates_on_a_plane_are_not_scaled_apart(cli, names):
    Path("t.csv").write_text(f"{names}\n9000,7400\n9900,7000\n1000,7100\n17000,6900\n")
    Path("new.csv").write_text(f"{names}\n9000,7000\n")
    search = "search t.csv new.csv -k 1 -o out.csv"
    cli(search if names[0] == "E" else f"{search} {advice(cli(search, 1))}")
    assert pd.read_csv("out.csv").loc[0, ["neighbor", "distance"]].tolist() == [1, 400]
    cli(f"{search} --scale standard")
    assert neighbors() == [2]
    x, y = names.split(",")
    assert "--scale none" in (message := cli(f"{search} --lat {y} --lon {x}", 1))
    assert "--lat" not in message


def test_a_grid_may_have_an_elevation(cli):
    Path("t.csv").write_text("utm_easting,utm_northing,elevation\n0,30,1\n4000,0,2\n9,7,0\n")
    assert "own units" in cli("search t.csv -o out.csv")


def test_axes_of_like_spread_need_no_option(cli):
    Path("t.csv").write_text("x,y\n0,3\n4,0\n-4,-3\n")
    assert "own units" in cli("search t.csv -o out.csv")


def test_degrees_are_not_taken_for_plain_numbers(cli):
    Path("t.csv").write_text("lng,lat\n10,70\n8,71\n")
    search = "search t.csv --features lng,lat -o out.csv"
    assert "kilometres along" in cli(f"{search} {advice(cli(search, 1))}")
    assert "standard deviations" in cli(f"{search} --scale standard")


def test_an_array_of_coordinates(cli):
    np.save("t.npy", [[0.0, 0], [0, 90]])
    cli("search t.npy --lat 0 --lon 1 -o out.csv")
    assert pd.read_csv("out.csv")["distance"][0] == pytest.approx(10_007.6, abs=0.1)
