import json
import shlex
import sys
from contextlib import nullcontext
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from knn_numba import FeatureWeighter, KNeighborsClassifier, KNeighborsRegressor, baselines
from knn_numba.cli import main, plotting
from knn_numba.model_selection import NeighborsSearchCV
from knn_numba.model_selection.scores import CLASSIFICATION_SCORES, REGRESSION_SCORES
from knn_numba.model_selection.splits import k_fold

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.lognormal(size=(90, 2)) * [1, 100], columns=["a", "b"])
AMOUNTS = np.log(X.a * X.b) + rng.normal(size=90)
LABELS = np.array(["low", "mid", "high"])[np.digitize(AMOUNTS, [3.7, 5.5])]


@pytest.fixture
def compare(tmp_path, monkeypatch, capsys):
    """Compare on a table whose target comes last, and return the output and the messages."""
    monkeypatch.chdir(tmp_path)

    def run(table, options="", status=0):
        table.to_csv("train.csv", index=False)
        options = f"--no-learn-weights {options}"  # It is the slow row, so a test must ask for it.
        actual = main(
            ["compare", "train.csv", "--target", table.columns[-1], *shlex.split(options)]
        )
        out, err = capsys.readouterr()
        assert actual == status, err
        return json.loads(out) if "--json" in options else out, err

    return run


@pytest.mark.parametrize(
    ("y", "option", "scoring"),
    [
        (LABELS, "accuracy", "accuracy"),
        (LABELS, "auc", "roc_auc_ovr"),
        (AMOUNTS, "mae", "neg_mean_absolute_error"),
    ],
    ids=["accuracy", "auc", "mae"],
)
def test_it_is_nested_cross_validation_on_shared_folds(compare, y, option, scoring):
    options = f"--folds 3 --seed 4 -k 1-9 --scoring {option} --learn-weights --json"
    result, _ = compare(X.assign(y=y), options)
    classify = y is LABELS
    kind = "Classifier" if classify else "Regressor"
    knn = KNeighborsClassifier() if classify else KNeighborsRegressor()
    grid = {"n_neighbors": range(1, 10), "weights": ["uniform", "distance"]}
    expected = {
        "tuned kNN": NeighborsSearchCV(knn, grid, scoring=scoring),
        "learned-weight kNN": make_pipeline(
            FeatureWeighter(), NeighborsSearchCV(knn, grid, scoring=scoring)
        ),
        "decision tree": getattr(baselines, f"DecisionTree{kind}")(random_state=4),
        "random forest": getattr(baselines, f"RandomForest{kind}")(random_state=4),
    } | (
        {"logistic regression": LogisticRegression()}
        if classify
        else {"linear regression": LinearRegression()}
    )
    folds = k_fold(len(X), 3, y if classify else None, 4)
    for found in result["models"]:
        model = make_pipeline(StandardScaler(), expected.pop(found["model"]))
        scores = abs(cross_val_score(model, X, y, cv=folds, scoring=scoring))
        assert found["fold_scores"] == pytest.approx(scores, rel=1e-9)
        assert (found["score"], found["std"]) == pytest.approx((scores.mean(), scores.std()))
        assert min(found["fit_seconds"], found["score_seconds"]) > 0
        assert len(found.get("chosen", ())) == 3 * ("kNN" in found["model"])
    assert not expected
    means = [found["score"] for found in result["models"]]
    assert means == sorted(means, reverse=classify)


@pytest.mark.parametrize("scoring", ["r2", "rmse"])
def test_the_table_and_the_plot(compare, scoring):
    table = X.assign(**{"$y$ <b>": X.a + X.b / 100 + AMOUNTS / 1e4})
    out, _ = compare(table, f"--scoring {scoring} --plot out.svg")
    method, headline, _, header, first, *_ = out.split("\n")
    assert method == "Predicting $y$ <b> from 90 rows, by 5-fold cross-validation"
    assert headline.startswith("Tuned kNN trails the linear regression by ")
    assert headline.endswith("; of 5 folds it wins 0 and loses 5")
    assert header.endswith("fit time  scoring time")
    assert first.startswith("linear regression")
    assert float(first.split()[2]) == pytest.approx(int(scoring == "r2"), abs=1e-3)
    parser = ElementTree.XMLParser(target=ElementTree.TreeBuilder(insert_comments=True))
    texts = "".join(ElementTree.parse("out.svg", parser).getroot().itertext())
    assert all(text in texts for text in (headline.split(";")[0], "$y$", first.split()[2]))


def test_a_tie_is_called_level(compare):
    out, _ = compare(pd.DataFrame({"a": [0, 9] * 5, "y": list("ab") * 5}), "--plot out.png")
    assert "is level with the logistic regression; of 5 folds it wins 0 and loses 0" in out
    assert Path("out.png").read_bytes().startswith(b"\x89PNG")


def test_a_class_that_a_fold_never_learned_counts_as_missed(compare):
    table = pd.DataFrame({"a": [0] * 6 + [9] * 5 + [-3], "y": list("bbbbbbccccca")})
    for model in compare(table, "--folds 2 --json")[0]["models"]:
        assert sorted(model["fold_scores"]) == pytest.approx([5 / 6, 1])
    for model in compare(table, "--folds 2 --scoring auc --json")[0]["models"]:
        assert max(model["fold_scores"]) == 1 > min(model["fold_scores"])


def test_a_solver_that_stops_short_is_noted_once(compare, steer):
    steer(logistic_iterations=1)
    _, messages = compare(X.assign(y=LABELS), "--folds 2")
    assert messages.count("Note: logistic regression: lbfgs failed to converge") == 1


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (LABELS, "--folds 1", "number of folds must be from 2"),
        (LABELS, "--scoring r2", "--scoring must be one of accuracy"),
        (LABELS, "--plot out.txt", "must end in .png"),
        (LABELS, "--learn-weights --metric cosine", "but not for cosine"),
        (LABELS, "-k 80", "n_neighbors = 80"),
        (["a"] * 89 + ["b"], "", "hold only 'a'"),
        (AMOUNTS, "--folds 90", "R2 needs two rows or more"),
        (AMOUNTS[:2], "--folds 2 --scoring mae", "Choosing k needs two rows"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_mistakes(compare, y, options, message):
    out, messages = compare(X[: len(y)].assign(y=y), options, status=1)
    assert (out, message in messages) == ("", True), messages


def test_classes_need_the_extra(compare, monkeypatch):
    monkeypatch.setitem(sys.modules, "scipy.optimize", None)
    assert "knn_numba[baselines]" in compare(X.assign(y=LABELS), status=1)[1]


def test_notes_say_what_may_mislead(compare):
    table = X.assign(row_id=range(90), y=[None] * 4 + ["odd", "rare", "rare", *LABELS[7:]])
    _, messages = compare(table, "--folds 3 --json")
    assert "want of a target: 4." in messages
    assert "'row_id' is unused, since it counts the rows" in messages
    assert "Some folds test no row of 'odd' and 1 more, since a class needs 3 rows" in messages
    assert "the same target" in compare(X.assign(y=1.5), "--folds 2")[1]
    assert compare(X.assign(y=LABELS), "--folds 2")[1] == ""


def test_the_largest_k_winning_is_noted(compare):
    noise = np.random.default_rng(1).normal(size=90)
    assert "9 is the largest k tried" in compare(X.assign(y=noise), "--folds 2 -k 1,9")[1]


def test_the_winning_metric_is_named_if_there_was_a_choice(compare):
    table = X.assign(y=LABELS)
    options = "--folds 2 --metric cosine,manhattan"
    models = compare(table, f"{options} --json")[0]["models"]
    (chosen,) = (model["chosen"] for model in models if "chosen" in model)
    expected = ", ".join(f"{fold['n_neighbors']} ({fold['metric']})" for fold in chosen)
    assert f"came to {expected}." in compare(table, options)[0]


def test_small_errors_are_not_level_with_a_perfect_score(compare):
    step = np.arange(90) % 2
    table = X.assign(step=step, y=step / 2**20)
    out, _ = compare(table, "--folds 2 --scoring mae --scale none")
    assert "Tuned kNN trails" in out


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("accuracy", [0, 1]),
        ("roc_auc", [0, 1]),
        ("r2", [-0.5, 1]),
        ("neg_mean_absolute_error", [0, 1.5]),
    ],
)
def test_a_band_keeps_to_the_values_of_its_score(name, expected):
    assert (
        plotting.band((CLASSIFICATION_SCORES | REGRESSION_SCORES)[name], 0.5, 1.0).tolist()
        == expected
    )


@pytest.mark.parametrize("command", ["tune", "compare"])
def test_nothing_is_drawn_above_a_perfect_accuracy(command, tmp_path, monkeypatch):
    axes = Figure().add_subplot()
    monkeypatch.setattr(plotting, "plot_file", lambda *_: nullcontext(axes))
    monkeypatch.chdir(tmp_path)
    pd.DataFrame({"a": [0] * 20 + [9] * 20, "y": list("a" * 21 + "b" * 19)}).to_csv("train.csv")
    options = "train.csv --target y --features a --folds 5 -k 3,5 --plot out.png"
    assert main([command, *options.split()]) == 0
    assert (axes.dataLim.y1 if command == "tune" else axes.dataLim.x1) == 1


@pytest.mark.parametrize("scoring", ["r2", "mse"])
def test_a_wild_value_spoils_neither_the_table_nor_the_plot(compare, scoring):
    table = X.assign(c=[1e140, *X.a[1:]], y=AMOUNTS)
    out, messages = compare(table, f"--folds 3 --learn-weights --scoring {scoring} --plot out.svg")
    (line,) = (line for line in out.split("\n") if line.startswith("linear regression"))
    mean, spread = line.split()[2:4]
    assert len(line) < 80
    assert 1e250 < abs(float(mean)) < float(spread) < np.inf
    assert f"{mean}, off the scale" in Path("out.svg").read_text("utf-8")
    assert "warning" not in messages


def test_values_past_float64_are_refused_with_their_cause(compare):
    options = "--task regress --scoring mse"
    _, messages = compare(X.assign(y=AMOUNTS * 1e200), options, status=1)
    assert messages.startswith("knn-numba: error: The tuned kNN's mean squared error is too large")
    _, messages = compare(
        X.assign(c=X.a * 1e200, y=LABELS), "--scale none --learn-weights", status=1
    )
    assert "column 'c'" in messages
    assert "--scale is for kNN alone" in messages
