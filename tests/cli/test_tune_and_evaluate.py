import html
import json
import shlex
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import knn_numba
from knn_numba.cli import main
from knn_numba.model_selection import NeighborsSearchCV
from knn_numba.model_selection.splits import k_fold

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.lognormal(size=(120, 2)) * [1, 100], columns=["a", "b"])
AMOUNTS = np.log(X.a * X.b) + rng.normal(size=120)
THREE = np.array(["low", "mid", "high"])[np.digitize(AMOUNTS, [3.7, 5.5])]
TWO = np.where(AMOUNTS > 5, "yes", "no")


@pytest.fixture
def printed(cli, capsys):
    """Run a command that succeeds, and return its standard output and its messages."""

    def run(command):
        status, output = main(shlex.split(command)), capsys.readouterr()
        assert status == 0, output.err
        return json.loads(output.out) if "--json" in command else output.out, output.err

    return run


def test_each_fold_learns_its_own_preparation(printed):
    X.assign(y=AMOUNTS).to_csv("train.csv", index=False)
    result, _ = printed(
        "tune train.csv --target y -k 1-7:3,9 --metric euclidean,manhattan --folds 3 --seed 5 "
        "--scoring mae --json"
    )
    grid = {
        "kneighborsregressor__metric": ["euclidean", "manhattan"],
        "kneighborsregressor__n_neighbors": [1, 4, 7, 9],
        "kneighborsregressor__weights": ["uniform", "distance"],
    }
    pipeline, folds = make_pipeline(StandardScaler(), KNeighborsRegressor()), k_fold(120, 3, seed=5)
    search = GridSearchCV(pipeline, grid, scoring="neg_mean_absolute_error", cv=folds)
    expected = pd.DataFrame(search.fit(X, AMOUNTS).cv_results_)
    found = {(c["metric"], c["n_neighbors"], c["weights"]): c for c in result["candidates"]}
    assert len(found) == len(expected)
    for row in expected.itertuples():
        candidate = found[tuple(row.params.values())]
        assert candidate["score"] == pytest.approx(-row.mean_test_score)
        assert candidate["std"] == pytest.approx(row.std_test_score)
    assert result["best"]["score"] == pytest.approx(-search.best_score_)


def test_tune_prints_and_saves_the_best(printed, cli):
    X.assign(y=THREE).to_csv("train.csv", index=False)
    table, _ = printed("tune train.csv --target y --class-weight balanced -o tuned.knn")
    estimator = knn_numba.KNeighborsClassifier(class_weight="balanced")
    search = NeighborsSearchCV(estimator).fit(rows := StandardScaler().fit_transform(X), THREE)
    k, weights = search.best_params_.values()
    lines = table.splitlines()
    assert (
        lines[1]
        == f"Best: k = {k}, {weights} weights, euclidean; accuracy {search.best_score_:.4f}"
    )
    assert lines[4].split() == [str(k), weights, "euclidean", f"{search.best_score_:.4f}"]
    assert len(lines) == 15

    assert "class weight balanced" in printed("info tuned.knn")[0]
    cli("predict tuned.knn train.csv --proba -o scored.csv")
    shares = pd.read_csv("scored.csv").filter(like="proba")
    np.testing.assert_allclose(shares, search.predict_proba(rows))


def test_fit_takes_a_class_weight(cli):
    Path("train.csv").write_text("x,y\n0,common\n1,common\n2,rare\n9,common\n")
    for option, expected in [("", "common"), ("--class-weight balanced", "rare")]:
        cli(f"fit train.csv --target y -k 3 {option} -o model.knn")
        cli("predict model.knn train.csv -o scored.csv")
        assert pd.read_csv("scored.csv").prediction[0] == expected


@pytest.mark.parametrize("command", ["fit", "tune"])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--class-weight balanced", "--class-weight needs classes"),
        ("--metric manhattan -p 3", "-p is the power of the minkowski metric"),
    ],
)
def test_an_option_without_effect_is_refused(cli, command, options, message):
    X.assign(y=AMOUNTS).to_csv("train.csv", index=False)
    assert message in cli(f"{command} train.csv --target y {options} -o model.knn", status=1)


def test_tune_says_what_makes_its_scores_mislead(printed):
    Path("train.csv").write_text("id,x,y\n1,0,a\n2,1,a\n3,5,\n4,2,a\n")
    assert printed("tune train.csv --target y")[1].splitlines() == [
        "Note: 'id' is unused, since it counts the rows.",
        "Note: Rows left out for want of a target: 1.",
        "Note: Every row has the same target, so the scores tell nothing.",
    ]
    Path("train.csv").write_text("id,x,y\n1,0,a\n2,1,a\n3,5,b\n")
    assert printed("tune train.csv --target y --id id")[1] == ""


def test_evaluate_an_untidy_table_of_amounts(printed, cli):
    Path("train.csv").write_text("x,y\n0,0.5\n9,2.5\n")
    Path("new.csv").write_text("x,y\nbad,7\n0,1.5\n0,\n0,bad\nbad,bad\n0,inf\n9,5.5\n")
    cli("fit train.csv --target y -k 1 -o model.knn")
    result, _ = printed("evaluate model.knn new.csv --on-error skip --json")
    assert [result[name] for name in ("rows", "unlabelled", "skipped", "mae")] == [2, 1, 4, 2]


def test_the_plot_names_each_curve_and_keeps_text_as_text(printed):
    X.assign(**{r"$\cost$ <b>": AMOUNTS}).to_csv("train.csv", index=False)
    options = r"--target '$\cost$ <b>' --metric euclidean,manhattan --folds 2"
    table, _ = printed(f"tune train.csv {options} --plot k.svg")
    # matplotlib draws each text as outlines, and repeats its words in a comment.
    comments = ElementTree.iterparse("k.svg", ["comment"])
    texts = {html.unescape(comment.text.strip()) for _, comment in comments}
    method, best = table.splitlines()[:2]
    assert r"$\cost$ <b>" in method
    assert {method, best.partition(";")[0], best.split()[-1], "R2", "Neighbours (k)"} <= texts
    assert {
        f"{m}, {w}" for m in ("euclidean", "manhattan") for w in ("uniform", "distance")
    } <= texts


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("-k 4", "n_neighbors = 4, but leaving one row out leaves only 3 rows"),
        ("--folds 5", "folds must be from 2 to the number of rows"),
        ("--folds 4 --scoring auc", "AUC needs two classes or more, but the test rows of fold 1"),
        ("--scoring mse", "--scoring must be one of accuracy, balanced_accuracy, auc"),
        ("--metric euclidean,taxi", "got 'taxi'"),
        ("--plot k.jpg", "must end in .png, .svg, .pdf"),
        ("--plot missing/k.png", "there is no folder missing"),
        ("--plot k.png -o k.png", "different names"),
        ("-o train.csv", "train.csv"),
    ],
)
def test_tune_refuses_mistakes(cli, model, options, message):
    assert message in cli(f"tune train.csv --target y {options}", status=1)


@pytest.mark.parametrize("ks", ["0", "5-3", "3,", "1-9:0", "1-999999999"])
def test_tune_refuses_a_bad_list_of_k(ks, capsys):
    with pytest.raises(SystemExit):
        main(["tune", "train.csv", "--target", "y", "-k", ks])
    assert "argument -k" in capsys.readouterr().err


def test_the_plot_asks_for_its_extra_before_any_work(cli, model, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert "knn_numba[plot]" in cli("tune train.csv --target absent --plot k.png", status=1)


@pytest.fixture
def held_out(cli, steer):
    """Fit on half the rows, and return predict's output for the rest, which are in two files."""
    steer(chunk_rows=7)

    def prepare(y, options=""):
        table = X.assign(y=y)
        table[:60].to_csv("train.csv", index=False)
        table[60:100].to_csv("new1.csv", index=False)
        table[100:].to_parquet("new2.parquet", index=False)
        cli("fit train.csv --target y --weights distance -o model.knn")
        cli(f"predict model.knn 'new*' {options} -o scored.parquet")
        return pd.read_parquet("scored.parquet")

    return prepare


@pytest.mark.parametrize("y", [TWO, THREE], ids=["two classes", "three"])
def test_evaluate_a_classifier(printed, held_out, y):
    scored, truth = held_out(y, "--proba"), y[60:]
    predicted, shares = scored.pop("prediction"), scored.iloc[:, 1] if y is TWO else scored
    assert printed("evaluate model.knn 'new*' --json")[0] == {
        **{"target": "y", "task": "classify", "rows": 60, "unlabelled": 0, "skipped": 0},
        "accuracy": metrics.accuracy_score(truth, predicted),
        "balanced_accuracy": pytest.approx(metrics.balanced_accuracy_score(truth, predicted)),
        "auc": pytest.approx(metrics.roc_auc_score(truth, shares, multi_class="ovr")),
        "classes": sorted(set(y)),
        "confusion_matrix": metrics.confusion_matrix(truth, predicted).tolist(),
    }


@pytest.mark.parametrize("offset", [0, 1e9])
def test_evaluate_a_regressor(printed, held_out, offset):
    pair = AMOUNTS[60:] + offset, held_out(AMOUNTS + offset)["prediction"]
    result, _ = printed("evaluate model.knn 'new*' --json")
    assert [result[name] for name in ("r2", "mae", "mse", "rmse")] == pytest.approx(
        [
            metrics.r2_score(*pair),
            metrics.mean_absolute_error(*pair),
            metrics.mean_squared_error(*pair),
            metrics.root_mean_squared_error(*pair),
        ]
    )


def test_evaluate_an_untidy_table(printed, cli, model):
    Path("new.csv").write_text(
        "Truth,b,a\nlow,0,0\n LOW ,9,9\nhigh,9,9\n,1,1\nNA,1,1\nhigh,x,1\nodd\x1b,0,0\n"
    )
    assert "data row 6, column 'b'" in cli("evaluate model.knn new.csv --target truth", status=1)
    table, notes = printed("evaluate model.knn new.csv --target truth --on-error skip")
    assert table.splitlines() == [
        "target             truth",
        "rows               4",
        "accuracy           0.5000",
        "balanced accuracy  0.5000",
        "AUC                0.6667",
        "",
        "true \\ predicted  high  low  recall",
        "high                 1    0  100.0%",
        "low                  1    1   50.0%",
        "odd\\x1b              0    1    0.0%",
    ]
    assert notes.splitlines() == [
        "Rows left out for want of a target: 2.",
        "Bad rows skipped: 1.",
        "Note: 4 of these 4 rows are training rows. Each is its own neighbour, so the scores are "
        "too good; see 'tune'.",
        "Note: The model never saw 'odd\\x1b', so such rows are all wrong.",
    ]


@pytest.mark.parametrize(
    ("classes", "written"),
    [
        ([0, 1], ["0.0", "1.0"]),
        ([False, True], ["FALSE", "true"]),
        (["NA", "EU"], ["NA", "EU"]),
        (["a", "A"], ["a", "A"]),
    ],
)
def test_evaluate_recognises_classes_however_they_are_stored(printed, cli, classes, written):
    pd.DataFrame({"x": [0, 9, 0, 5], "y": classes + classes[:1] * 2}).to_parquet("train.parquet")
    pd.DataFrame({"x": [0, 9], "y": written}).to_csv("new.csv", index=False)
    cli("fit train.parquet --target y --task classify -k 1 -o model.knn")
    result, _ = printed("evaluate model.knn new.csv --json")
    assert result["confusion_matrix"] == [[1, 0], [0, 1]]


def test_evaluate_arrays_with_many_classes(printed, cli, steer):
    steer(chunk_rows=7)
    np.save("rows.npy", np.arange(20.0)[:, None])
    np.save("labels.npy", np.arange(20))
    np.save("truth.npy", np.r_[1, 1:20])
    cli("fit rows.npy --target labels.npy --task classify -k 1 -o model.knn")
    assert "with --target" in cli("evaluate model.knn rows.npy", status=1)
    lines = printed("evaluate model.knn rows.npy --target truth.npy")[0].splitlines()
    assert lines[2].split() == ["accuracy", "0.9500"]
    assert lines[-2].split() == ["1", "0", "1"]


def test_evaluate_says_what_it_cannot_score(printed, cli, model):
    Path("one.csv").write_text("a,b,y\n0,0,low\n")
    result, notes = printed("evaluate model.knn one.csv --json")
    assert (result["accuracy"], result["auc"]) == (1, None)
    assert "AUC needs rows of two classes" in notes
    for text, message in [
        ("a,b\n0,0\n", "has no column 'y'"),
        ("a,b,y\n0,0,\n", "nothing to score"),
        ("a,b,y\n" + "".join(f"0,0,{i}\n" for i in range(201)), "over 200 labels"),
    ]:
        Path("new.csv").write_text(text)
        assert message in cli("evaluate model.knn new.csv", status=1)
