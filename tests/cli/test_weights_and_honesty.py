import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import knn_numba
from knn_numba import KNeighborsRegressor, batch
from knn_numba.batch.jobs.validation import grid
from knn_numba.cli import main
from knn_numba.estimator.model_file import read_record, write_record
from knn_numba.model_selection import NeighborsSearchCV

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(200, 4)), columns=[*"abcd"])
SHOPS = np.array(["north", "south", "west"])[rng.integers(3, size=200)]
# The target lies in the shop, and in the small gap between two columns that vary together.
TABLE = X.assign(b=X.a + 0.1 * X.b, shop=SHOPS, y=X.b + 2 * (SHOPS == "west"))
# A patient has one set of measurements, give or take, and an outcome that they do not explain.
PATIENT = np.arange(200) % 50
VISITS = pd.DataFrame(
    {
        "patient": [f"p{each}" for each in PATIENT],
        "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.permutation(200) // 2, "D"),
        "a": X.a[PATIENT].to_numpy() + 0.01 * X.d,
        "b": X.b[PATIENT].to_numpy() + 0.01 * X.c,
        "y": X.c[PATIENT].to_numpy(),
    }
)


@pytest.fixture
def on(cli, capsys):
    """Run a command on a table whose target is y, and return its output and its messages."""

    def run(table, command, status=0):
        table.to_csv("train.csv", index=False)
        name, *options = shlex.split(command)
        actual = main([name, "train.csv", "--target", "y", *options])
        out, err = capsys.readouterr()
        assert actual == status, err
        return json.loads(out) if "--json" in command else out, err

    return run


def test_a_given_weight_multiplies_its_scaled_column(on, cli):
    _, messages = on(TABLE, "fit --weight C=0 --weight shop=3 --weight a=0.5 -o model.knn")
    listed = [line.split()[0] for line in messages.split("\n") if "weight " in line]
    assert listed == ["shop", "b", "d", "a", "c"]
    numbers = TABLE[[*"abd"]]
    scaled = (numbers - numbers.mean()) / numbers.std(ddof=0) * [0.5, 1, 1]
    rows = np.hstack([scaled, 3 * pd.get_dummies(TABLE.shop).to_numpy()])
    TABLE.drop(columns="c").to_csv("new.csv", index=False)
    cli("predict model.knn new.csv -o scored.csv")
    expected = KNeighborsRegressor().fit(rows, TABLE.y).predict(rows)
    assert_allclose(pd.read_csv("scored.csv").prediction, expected)
    model = batch.fit(TABLE, "y", column_weights={"c": 0, "shop": 3, "a": 0.5})
    assert_allclose(model.predict(TABLE), expected)


def test_text_can_be_given_a_weight():
    table = pd.DataFrame({"name": ["ann", "bob"], "age": [0.0, 1.0]})
    columns = {"text": "name", "features": "age", "scale": "none", "n_neighbors": 1}
    model = batch.fit(table, column_weights={"name": 3, "age": 2}, **columns)
    assert_allclose(model.estimator.kneighbors()[0], np.sqrt(2 * 3**2 + 2**2), rtol=1e-6)


def test_learned_weights_are_shown_saved_and_used(on, cli, capsys):
    plain = on(TABLE, "tune --folds 2 --json")[0]["best"]["score"]
    result, _ = on(TABLE, "tune --learn-weights --folds 2 --json -o model.knn --plot tune.svg")
    assert result["best"]["score"] > 0.9 > 0.6 > plain
    weights = result["column_weights"]
    assert list(weights.values()) == sorted(weights.values(), reverse=True)
    assert {"a", "b"} <= set(result["mixed"])
    assert weights["c"] == 0 <= weights["d"] < 0.05

    assert main(["info", "model.knn", "--plot", "info.svg"]) == 0
    assert "weight 1, mixed; minus" in capsys.readouterr().out
    for plot in ("tune.svg", "info.svg"):
        assert "<!-- shop -->" in Path(plot).read_text("utf-8")
    TABLE.drop(columns="c").to_csv("new.csv", index=False)
    assert "times the columns' weights" in cli("search model.knn new.csv -k 1 -o pairs.csv")
    assert not pd.read_csv("pairs.csv").distance.any()  # A query has its training row's very bits.
    TABLE.assign(a=TABLE.a + 1e-3).to_csv("new.csv", index=False)
    assert main(["evaluate", "model.knn", "new.csv", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["r2"] > 0.95

    out, _ = on(TABLE, "tune --learn-weights --folds 2 --jobs 1 -o again.knn")
    assert Path("again.knn").read_bytes() == Path("model.knn").read_bytes()
    assert f"A linear map also mixes {len(result['mixed'])} of" in out
    record = read_record("model.knn")
    write_record("bad.knn", record._replace(header=record.header | {"mixed": result["mixed"][1:]}))
    with pytest.raises(ValueError, match="weights of the columns make no sense"):
        knn_numba.load("bad.knn")


def test_on_noise_the_score_is_at_chance(on, monkeypatch):
    """Weights that had seen the scored rows would pick, from so many columns, some that fit."""
    noise = pd.DataFrame(rng.normal(size=(200, 70))).add_prefix("x").assign(y=["a", "b"] * 100)
    seen, learn = [], grid.learn_table_weights

    def spy(known, *rest):
        seen.extend(known.training.ids.to_pylist())
        return learn(known, *rest)

    monkeypatch.setattr(grid, "learn_table_weights", spy)
    result, _ = on(noise, "tune --learn-weights --folds 2 -k 9 --weights uniform --json")
    assert result["best"]["score"] == pytest.approx(0.5, abs=2 * 0.5 / np.sqrt(200))
    assert sorted(seen) == list(range(1, 201))  # Each fold learned from its own half alone.


def test_a_large_table_tests_only_enough_folds(on, steer):
    steer(enough_tested_rows=20)
    assert "by 5-fold cross-validation (1 tested)" in on(TABLE[:100], "tune --learn-weights")[0]


def test_weights_that_stay_equal_leave_tuning_as_it_is(on):
    noise = X[:100].rename(columns={"d": "y"})
    out, _ = on(noise, "tune --learn-weights")
    assert out.startswith(on(noise, "tune")[0])
    assert "The columns keep equal weights" in out


@pytest.mark.parametrize(
    "command", ["tune", "tune --folds 3", "tune --folds 3 --learn-weights", "compare --folds 3"]
)
def test_a_group_keeps_a_patient_from_predicting_themselves(on, command):
    def best(options):
        result, _ = on(VISITS, f"{command} --features a,b --json {options}")
        return result["best"]["score"] if "best" in result else result["models"][0]["score"]

    assert best("") > 0.7
    assert best("--group Patient") < 0.15


@pytest.mark.parametrize(("options", "n_models"), [("", 5), ("--metric cosine", 4)])
def test_compare_learns_weights_where_it_can(on, options, n_models):
    assert len(on(TABLE[:30], f"compare --folds 2 --json {options}")[0]["models"]) == n_models


def test_the_scores_are_those_of_the_search_in_python(on):
    table = VISITS.assign(patient=[None, *VISITS.patient[1:]])
    table = table.assign(day=table.day.dt.strftime("%d/%m/%Y"))
    result, messages = on(table, "tune --group patient --time day --scale none --json -o model.knn")
    search = NeighborsSearchCV(KNeighborsRegressor())
    search.fit(table[["a", "b"]], table.y, groups=table.patient, times=VISITS.day)
    assert result["best"]["score"] == pytest.approx(search.best_score_)
    assert (result["group"], result["time"]) == ("patient", "day")
    assert "for want of 'patient': 1." in messages
    assert_array_equal(knn_numba.load("model.knn")._table.preparation.names, ["a", "b"])


def test_time_stops_every_model_from_interpolating(on):
    table = pd.DataFrame({"t": np.arange(90) / 2, "a": X.a[:90], "y": np.arange(90) / 4})
    command = "compare --features t,a --folds 2 --json --no-learn-weights"
    for options, low, high in (("", 0.8, 1), ("--time t", -20, 0)):
        scores = {m["model"]: m["score"] for m in on(table, f"{command} {options}")[0]["models"]}
        assert low < scores["tuned kNN"] < high
        assert low < scores["random forest"] < high


def test_copies_are_left_out_together_unless_they_come_by_chance(on):
    copies = pd.concat([TABLE, TABLE[:100]]).assign(source=lambda table: table.index)
    for options in ("", "--folds 4"):
        shown, grouped = (
            on(copies, f"tune {how} source {options}")[0] for how in ("--drop", "--group")
        )
        assert "with a row's copies left out with it" in shown
        assert shown.splitlines()[1:] == grouped.splitlines()[1:]
    apart = copies.assign(source=range(300))
    assert "200 of the 300 rows have a copy" in on(apart, "tune --group source")[1]
    assert "alone predicts" not in on(pd.concat([TABLE] * 3), "tune")[1]
    assert "a copy" not in on(copies, "tune --group source")[1]
    assert "copies" not in on((X > 0).rename(columns={"d": "y"}), "tune")[0]


@pytest.mark.parametrize(
    "table",
    [
        TABLE.assign(leak=np.exp(TABLE.y) + 1e-3 * X.c),
        TABLE.assign(y=SHOPS).rename(columns={"shop": "leak"}),
    ],
)
def test_a_column_that_gives_the_answer_away_is_noted(on, table):
    assert "'leak' alone predicts the target almost perfectly" in on(table, "tune")[1]
    assert "alone predicts" not in on(table, "tune --drop leak")[1]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit -o m.knn --weight y=1", "'y', which is not among the features"),
        ("fit -o m.knn --weight a=-1", "The weight of 'a' must be 0, or from"),
        ("fit -o m.knn --weight a=nan", "The weight of 'a' must be 0, or from"),
        ("fit -o m.knn --weight a=1 --weight A=2", "gives 'a' two weights"),
        ("fit -o m.knn --features a --weight a=0", "leaves no distance"),
        ("fit -o m.knn --weight a=2 --metric mahalanobis", "cannot be weighted for the metric"),
        ("tune --learn-weights --metric l1,cosine", "but not for cosine"),
        ("tune --learn-weights --features a --text shop", "cannot be learned for text"),
        ("tune --learn-weights --features a", "needs two features"),
        ("tune --group y", "a column besides the target"),
        ("tune --time shop", "--time works by the filter --before"),
        ("compare --group shop", "allow at most 3; got 5"),
    ],
)
def test_mistakes(on, command, message):
    assert message in on(TABLE, command, status=1)[1]


def test_equal_weights_are_not_drawn(cli, model):
    assert "has no weights" in cli("info model.knn --plot weights.png", status=1)


def test_no_note_calls_a_column_of_weight_0_a_feature(on):
    table = TABLE.assign(zip=PATIENT, row=range(200))
    assert "'zip' is used as an amount" in on(table, "fit --weight zip=0.1 -o model.knn")[1]
    assert "'zip' is used as an amount" not in on(table, "fit --weight zip=0 -o model.knn")[1]
    assert "say --numeric row" in on(table, "fit --weight row=2 -o model.knn", 1)[1]
