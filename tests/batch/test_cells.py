"""Amounts and times are read as people write them, and a model keeps reading them that way."""

from datetime import UTC, datetime, time

import numpy as np
import pandas as pd
import pytest

import knn_numba
from knn_numba import batch
from knn_numba.batch.commands.evaluate import evaluate
from knn_numba.batch.options import ColumnOptions
from knn_numba.batch.parsing.training_reader import read_training_set


def column(cells, **reading):
    frame = pd.DataFrame({"x": cells, "y": "a"})
    (found,) = read_training_set(
        frame, ColumnOptions(drop="y"), batch.ReadOptions(**reading)
    ).columns
    return found


def saved_model(cells, separator=",", **reading):
    """Fit and reload a model that predicts the number of the nearest of ``cells``."""
    pd.DataFrame({"x": cells, "y": range(len(cells))}).to_csv("t.csv", sep=separator, index=False)
    options = {"task": "classify", "n_neighbors": 1, "reading": batch.ReadOptions(**reading)}
    batch.fit("t.csv", "y", **options).save("model.knn")
    return knn_numba.load("model.knn")


def nearest(model, cells, separator=",", **reading):
    pd.DataFrame({"x": cells, "other": 0}).to_csv("new.csv", sep=separator, index=False)
    return model.predict("new.csv", reading=batch.ReadOptions(**reading)).tolist()


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["$1,200.50", "$1,300", "-$5", "$-6", "($7.00)", "0"], [1200.5, 1300, -5, -6, -7, 0]),
        (["3.25 €", "4\N{NO-BREAK SPACE}€", "NA"], [3.25, 4, np.nan]),
        (["3,25 €", "1.200 €", "1 300,5 €"], [3.25, 1200, 1300.5]),
        (["5%", "-0.5 %", "1e2%"], [5, -0.5, 100]),
        (["5kg", "10 KG", "2.5 kgs"], [5, 10, 2.5]),
        (["₹5", "₹1,20,000"], [5, 120_000]),
        (["USD 5", "6 USD"], [5, 6]),
        (["R$ 5,50", "R$ 6"], [5.5, 6]),
        (["5/100", "60/100"], [5, 60]),
        (["-5°C", "6 ℃"], [-5, 6]),
        (["50 m²", "60m2"], [50, 60]),
        (["1 year", "2 years"], [1, 2]),
        (["5pts", "6pts"], [5, 6]),
        (["1,200.50", "1,300"], [1200.5, 1300]),
        (["1 200", "3'400", "5 600,5", "900"], [1200, 3400, 5600.5, 900]),
        (["1\N{NO-BREAK SPACE}200", "3\N{NARROW NO-BREAK SPACE}400.5"], [1200, 3400.5]),
        (["1,200,300", "4,500"], [1_200_300, 4500]),
        (["5 kB", "6 KB"], [5, 6]),
    ],
)
def test_amounts_with_one_unit_are_numbers(cells, expected):
    np.testing.assert_array_equal(column(cells).values, expected)


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["5kg", "6kg", "7lb"], "'7lb' is not in 'kg'.* mixes units"),
        (["$5", "$6", "€7"], "mixes units"),
        (["5%", "6%", "0.07"], "mixes units"),
        (["500", "600", "1.2k"], "in another unit"),
        (["5mW", "6mW", "7MW"], "mixes units"),
        (["5 MB", "6 MB", "7 Mb"], "mixes units"),
        (["1/2", "3/4", "1/2"], "--categorical x if it holds codes"),
        (["1.5", "2.5", "3,5"], "'3,5' has a comma, but other cells have a decimal point"),
        (["$1,200", "$900"], "could have decimals or thousands"),
        (["1.200 €", "900 €"], "could have decimals or thousands"),
        (["$1.50", "$2.50", "$3,50"], "is not a number with --decimal ."),
        (["1/2/19", "3/4/19"], "--dates dmy or --dates mdy, or --dates ymd"),
        (["19/01/05", "20/02/06"], "--dates ymd"),
        (["13/1/2019", "14/1/2019", "1/15/2019"], "'1/15/2019' is not a date with --dates dmy"),
        (["1.5", "2.5", "(3.5)"], "if it is negative, put a minus sign in front"),
        (["8:00", "9:00", "noon"], "'noon' is not a time of day"),
        (["2022-01", "2022-02", "2022-13"], "'2022-13' is not a date"),
    ],
)
def test_what_is_mixed_or_ambiguous_stops_the_run(cells, cause):
    with pytest.raises(ValueError, match=cause):
        column(cells)


@pytest.mark.parametrize(
    "cells",
    [
        ["1st", "2nd", "3rd"],
        ["4th", "5th"],
        ["12A", "12B", "14C"],
        ["2WD", "4WD"],
        ["1A", "2A", "3A"],
        ["A1", "A2", "A3"],
        ["Q1", "Q2"],
        ["2010-11", "2011-12", "2012-13"],
        ["08:00-09:00", "09:00-10:00"],
        ["May", "June"],
        ["1. Single", "2. Married", "3. Widowed"],
        ["1. S", "2. M", "3. L"],
        ["1 Low", "2 High"],
        ["1 - Poor", "2 - Good"],
    ],
)
def test_codes_stay_categories(cells):
    assert column(cells).kind == "category"


def test_times_of_day():
    cells = ["08:00", "8:00:30.5", "5:20 PM", "12:05am", "5 p.m.", "25:10", None]
    expected = [28_800, 28_830.5, 62_400, 300, 61_200, 90_600, np.nan]
    np.testing.assert_array_equal(column(cells).values, expected)
    assert column([time(8), time(17, 20)]).values.tolist() == [28_800, 62_400]


@pytest.mark.parametrize(
    ("cells", "reading", "days"),
    [
        (["2022-01", "2022/2", "03/2022", "2022M04"], {}, [(2022, m, 1) for m in (1, 2, 3, 4)]),
        (["Jan 2022", "February 2022", "Mar-22"], {}, [(2022, m, 1) for m in (1, 2, 3)]),
        (["2022Q1", "Q3 2022"], {}, [(2022, 1, 1), (2022, 7, 1)]),
        (["1/2/19", "1/2/69"], {"dates": "mdy"}, [(2019, 1, 2), (1969, 1, 2)]),
        (["19-01-05"], {"dates": "ymd"}, [(2019, 1, 5)]),
        (["5-Jan-19"], {}, [(2019, 1, 5)]),
        (["1/2/19", "1/13/19"], {}, [(2019, 1, 2), (2019, 1, 13)]),
        (["1/2/2019", "13/1/2019"], {}, [(2019, 2, 1), (2019, 1, 13)]),
    ],
)
def test_months_and_short_years(cells, reading, days):
    expected = [datetime(*day, tzinfo=UTC).timestamp() for day in days]
    assert column(cells, **reading).values.tolist() == expected


def test_a_model_keeps_the_order_of_dates():
    model = saved_model(["1/2/2019", "2/1/2019", "3/13/2019"])
    assert nearest(model, ["1/2/2019", "2019-02-01"]) == [0, 1]
    assert nearest(model, ["1/2/2019"], dates="dmy") == [1]
    with pytest.raises(ValueError, match="is not a date with --dates mdy"):
        nearest(model, ["13/1/2019"])


def test_a_model_keeps_the_unit_and_the_decimal_mark():
    model = saved_model(["1,20 €", "1.200,00 €"])
    assert nearest(model, ["1.200 €", "1,200€", "1100"]) == [1, 0, 1]
    with pytest.raises(ValueError, match="in another unit: the column is in '€'"):
        nearest(model, ["$5"])


def test_a_bare_number_is_not_taken_for_a_percentage():
    with pytest.raises(ValueError, match="the column is in '%'"):
        saved_model(["5%", "90%"]).predict(pd.DataFrame({"x": [0.9]}))


def test_a_decimal_comma_is_not_assumed_in_another_kind_of_file():
    model = saved_model(["1,5", "1.500"], ";", decimal=",")
    assert nearest(model, ["1.500", "1,5"], ";") == [1, 0]
    assert nearest(model, ["1.500", "1499.5"], ",") == [0, 1]


@pytest.mark.parametrize("separator", ",;\t")
def test_a_model_fitted_on_decimal_commas_reads_points(separator):
    model = saved_model(["1,5", "2,25", "2250"], separator, decimal=",")
    assert nearest(model, ["1.5", "2.250", "2.25e3", "2249"], separator) == [0, 1, 2, 2]
    assert nearest(model, ["2.250"], separator) == [1]
    assert nearest(model, ["1,5", "2.250,0"], separator) == [0, 2]
    assert nearest(model, ["2.250"], separator, decimal=",") == [2]
    with pytest.raises(ValueError, match=r"'2\.250' could have decimals or thousands"):
        nearest(model, ["1,5", "2.250"], separator)


def test_a_model_fitted_on_grouped_thousands_keeps_them():
    model = saved_model(["2,25", "2.250"], ";", decimal=",")
    assert nearest(model, ["2.250", "2"], ";") == [1, 0]
    assert nearest(model, ["2.25", "2249.5"], ";") == [0, 1]
    assert nearest(model, ["1.5", "2.250"], ";") == [0, 0]
    with pytest.raises(ValueError, match=r"'2\.250' could have decimals or thousands"):
        nearest(model, ["1,5", "1.5", "2.250"], ";")


def test_a_stored_number_is_not_read_as_thousands():
    model = saved_model(["2,12 €", "2.125,00 €"])
    new = pd.DataFrame({"x": [2.125], "other": 0})
    new.to_excel("new.xlsx", index=False)
    new.to_json("new.jsonl", orient="records", lines=True)
    assert model.predict(["new.xlsx", "new.jsonl"]).tolist() == [0, 0]


def test_a_target_may_have_a_unit():
    frame = pd.DataFrame({"x": [0, 1], "y": ["$1,200.50", "$2"]})
    model = batch.fit(frame, "y", n_neighbors=1)
    assert model.predict(frame).tolist() == [1200.5, 2]
    assert evaluate(model, frame.assign(y=["$1,200", "$2"])).scores["mae"] == 0.25
    labels = pd.DataFrame({"x": [0, 1, 2], "y": ["3G", "4G", "5G"]})
    assert batch.fit(labels, "y", n_neighbors=1).predict(labels).tolist() == ["3G", "4G", "5G"]


@pytest.mark.parametrize("scale", ["standard", "minmax"])
@pytest.mark.parametrize(
    ("pair", "is_constant"),
    [
        ([0.3, 0.1 + 0.2], True),
        ([0.0, 0.1 + 0.2 - 0.3], True),
        ([1.0, 0.999999999999999], True),
        ([np.float32(0.3), np.nextafter(np.float32(0.3), 1)], True),
        ([0.3, 0.3 + 1e-12], False),
        ([1e-20, 2e-20], False),
        ([2.0**50, 2.0**50 + 1], False),
    ],
)
def test_a_column_that_is_constant_but_for_rounding(pair, is_constant, scale):
    frame = pd.DataFrame({"girth": [2, 6, 2, 6], "rate": np.repeat(pair, 2), "y": [*"abab"]})
    model = batch.fit(frame, "y", scale=scale, n_neighbors=1)
    assert (model._table.preparation.features[1].spread == 1 and np.ptp(pair) < 1) == is_constant
    if is_constant:
        assert model.predict(frame.assign(rate=0.31)).tolist() == [*"abab"]


@pytest.mark.parametrize("error", ["#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!"])
def test_a_spreadsheet_s_errors_are_gaps(error):
    np.testing.assert_array_equal(column([error, "1.5", "2"]).values, [np.nan, 1.5, 2])
    assert column([error, "oak", "elm"]).missing().tolist() == [True, False, False]


@pytest.mark.parametrize("separator", ",;\t")
def test_a_comma_that_cannot_group_thousands_is_a_decimal_mark(separator):
    model = saved_model(["50,937417", "6,5", "-7,250", "1200"], separator)
    assert nearest(model, ["51", "6,4", "-7,125", "1100,5"], separator) == [0, 1, 2, 3]


def test_single_digits_between_commas_may_be_a_list():
    with pytest.raises(ValueError, match="'1,3' has a comma"):
        saved_model(["1,3", "2", "2,4"])
    assert nearest(saved_model(["1,3", "2", "2,4"], ";"), ["2,3"], ";") == [2]


@pytest.mark.parametrize("separator", ",;\t")
def test_three_digits_after_every_point_may_be_thousands(separator):
    cells = ["950", "1.050", "3.900", "NA", *["400"] * 70]
    with pytest.raises(ValueError, match=r"(?s)'1\.050' could have decimals.*add: --decimal ,"):
        saved_model(cells, separator)
    assert nearest(saved_model(cells, separator, decimal=","), ["1100"], separator) == [1]
    assert nearest(saved_model(cells, separator, decimal="."), ["1"], separator) == [1]


@pytest.mark.parametrize(
    "cells", [["1.050", "3.900"], ["950", "1.050", "0.125"], ["1200", "1.050"], ["9", "1.05"]]
)
def test_other_points_are_decimal_points(cells):
    assert nearest(saved_model(cells), ["1"]) == [list(map(float, cells)).index(1.05)]


def test_stored_numbers_are_never_thousands():
    table = pd.DataFrame({"x": [950, 1.125, 3.875], "y": [*"abc"]})
    table.to_excel("t.xlsx", index=False)
    table.to_json("t.jsonl", orient="records", lines=True)
    for name in ("t.xlsx", "t.jsonl"):
        assert batch.fit(name, "y", n_neighbors=1).predict(table).tolist() == [*"abc"]


@pytest.mark.parametrize(
    ("cells", "seconds"),
    [
        (["18.00.00", "19.00.00", "01.02.03"], [64_800, 68_400, 3_723]),
        (["8:30", "8:30:15", "23:00"], [30_600, 30_615, 82_800]),
        (["58:30.5", "45:10", "1:02:10"], [3_510.5, 2_710, 3_730]),
        (["-0:30:00", "1:00:00"], [-1_800, 3_600]),
    ],
)
def test_times_that_can_be_read_only_one_way(cells, seconds):
    assert column(cells).values.tolist() == seconds


def test_dotted_dates_are_not_times():
    assert column(["18.01.20", "19.02.21"], dates="dmy").kind == "date"


@pytest.mark.parametrize("short", ["58:30", "12:30"])
def test_minutes_beside_hours_are_asked_about(short):
    with pytest.raises(ValueError, match=rf"(?s)'{short}' could be hours.*add: --times ms"):
        column([short, "1:02:10"])
    assert nearest(saved_model([short, "1:02:10"], times="ms"), ["65:00", "0:10:00"]) == [1, 0]
    assert nearest(saved_model([short, "1:02:10"], times="hm"), ["65:00", "0:10:00"]) == [0, 1]


def test_minutes_that_training_never_had_are_asked_about():
    model = saved_model(["1:02:10", "3:00:00"])
    with pytest.raises(ValueError, match="--times ms"):
        nearest(model, ["58:30"])
    assert nearest(model, ["58:30"], times="ms") == [0]


@pytest.mark.parametrize("form", ["25/03/{}", "25-Mar-{}", "Mar-{}", "{}/03/25", "3/25/{} 8:00"])
def test_short_years_on_both_sides_of_the_pivot_are_asked_about(form):
    cells = [form.format(year) for year in (55, 90)]
    with pytest.raises(ValueError, match=r"(?s)1955 or 2055.*add: --first-year 1930"):
        column(cells)
    assert nearest(saved_model(cells, first_year=1930), [form.format(40), "2030-01-01"]) == [0, 1]
    assert nearest(saved_model(cells, first_year=1969), [form.format(70), "2030-01-01"]) == [1, 0]
    assert np.diff(column([form.format(95), form.format("05")]).values) > 0


def test_a_kept_column_keeps_its_first_year():
    table = pd.DataFrame({"born": ["25/03/55", "14/07/90"], "x": [1.5, 2.5]})
    with pytest.raises(ValueError, match="--first-year 1930"):
        batch.search(table, before="born", k=1)
    batch.fit(table, keep="born", reading=batch.ReadOptions(first_year=1930)).save("m.knn")
    assert batch.search("m.knn", before="born", k=1).table["neighbor"].to_pylist() == [None, 1]


@pytest.mark.parametrize(
    ("first", "second", "are_one"),
    [
        ("كِتَاب", "كتاب", True),
        ("سـلام", "سلام", True),
        ("סֵפֶר", "ספר", True),
        ("कुल", "कल", False),
        ("がき", "かき", False),
    ],
)
def test_only_optional_vowel_marks_are_no_part_of_a_spelling(first, second, are_one):
    pairs = batch.search(pd.DataFrame({"x": [first, second]}), text="x", radius=1e-6).table
    assert pairs["neighbor"].to_pylist() == ([2, 1] if are_one else [None, None])


def test_a_time_of_three_parts_is_not_compared_with_guessed_hours():
    known = pd.DataFrame({"time": ["58:30", "41:05", "59:59"]})
    new = pd.DataFrame({"time": ["1:00:10"]})
    with pytest.raises(ValueError, match="has three parts, where training had two"):
        batch.search(known, new, k=1)
    found = batch.search(known, new, k=1, scale="none", reading=batch.ReadOptions(times="ms")).table
    assert found.select(["neighbor", "distance"]).to_pylist() == [{"neighbor": 3, "distance": 11}]
