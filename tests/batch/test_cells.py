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
