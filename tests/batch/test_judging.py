"""``tune``, ``evaluate`` and ``compare`` from Python, against scikit-learn and the command line."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.model_selection import LeaveOneOut, cross_val_score
from sklearn.neighbors import KNeighborsClassifier

from knn_numba import batch
from knn_numba.cli import main

X = np.random.default_rng(0).normal(size=(90, 3))
TABLE = pd.DataFrame(X, columns=["a", "b", "c"]).assign(
    y=np.where(X[:, 0] > X[:, 1] ** 2 - 1, "p", "q")
)


def test_tune_ranks_the_candidates_and_fits_the_best():
    tuning = batch.tune(
        TABLE, "y", n_neighbors=np.array([1, 5, 9]), weights="uniform", scale="none"
    )
    expected = {
        k: cross_val_score(KNeighborsClassifier(k), X, TABLE.y, cv=LeaveOneOut()).mean()
        for k in (1, 5, 9)
    }
    scores = {each.params["n_neighbors"]: each.score for each in tuning.candidates}
    assert scores == pytest.approx(expected)
    assert list(scores.values()) == sorted(scores.values(), reverse=True)
    assert tuning.model.estimator.get_params().items() >= tuning.best.params.items()
    assert tuning.method[:5] == ("y", "classify", 90, None, "accuracy")
    tuning.model.save("m.knn")


def test_evaluate_takes_a_model_or_its_file():
    model, new = batch.fit(TABLE[:60], "y"), TABLE[60:]
    model.save("m.knn")
    result, predicted = batch.evaluate("m.knn", new), model.predict(new)
    assert result.scores == batch.evaluate(model, new).scores
    assert result.scores["accuracy"] == metrics.accuracy_score(new.y, predicted)
    assert result.confusion.tolist() == metrics.confusion_matrix(new.y, predicted).tolist()
    assert (result.rows, result.classes, result.notes) == (30, ["p", "q"], [])


def test_compare_gives_what_the_command_line_prints(capsys):
    TABLE.to_parquet("t.parquet")
    assert (
        main(
            [
                "compare",
                "t.parquet",
                "--target",
                "y",
                "--folds",
                "3",
                "-k",
                "1-5",
                "--drop",
                "c",
                "--json",
            ]
        )
        == 0
    )
    printed = json.loads(capsys.readouterr().out)["models"]
    result = batch.compare(TABLE, "y", folds=3, n_neighbors=range(1, 6), drop="c")
    assert [(m.name, m.scores) for m in result.models] == [
        (m["model"], m["fold_scores"]) for m in printed
    ]
    assert result.knn.is_knn
    assert not result.rival.is_knn


def test_a_job_leaves_the_model_s_parameters_alone():
    model = batch.fit(TABLE, "y", n_jobs=2)
    batch.evaluate(model, TABLE, n_jobs=1)
    batch.predict(model, TABLE, "out.csv", n_jobs=1)
    assert model.estimator.n_jobs == 2


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (batch.tune, {"target": None}, "need a --target"),
        (batch.tune, {"scoring": "rmse"}, "--scoring must be one of accuracy"),
        (batch.tune, {"learn_weights": True, "column_weights": {"a": 2}}, "not both"),
        (batch.tune, {"folds": 0}, "folds"),
        (batch.tune, {"n_neighbors": []}, "one or more"),
        (batch.tune, {"n_neighbors": [0]}, "n_neighbors"),
        (batch.tune, {"n_neighbours": 3}, "n_neighbours"),
        (batch.compare, {"sample_weight": "c"}, "cannot take --sample-weight"),
    ],
)
def test_mistakes(function, options, message):
    with pytest.raises(ValueError, match=message):
        function(TABLE, **{"target": "y"} | options)


def test_keywords_in_the_wrong_place_or_form():
    with pytest.raises(TypeError, match=r"reading=ReadOptions\(missing="):
        batch.fit(TABLE, "y", missing=["-999"])
    with pytest.raises(TypeError, match="target takes a name, not a Series"):
        batch.tune(TABLE, TABLE.y)


def test_columns_as_pandas_names_them():
    found = batch.search(TABLE, TABLE[:3], k=1, features=TABLE.columns[:2], drop=None, take=["y"])
    assert found.table["y"].to_pylist() == TABLE.y[:3].tolist()
    numbered = pd.DataFrame(X)
    model = batch.fit(numbered, 2, features=[1], n_neighbors=1)
    batch.predict(model, numbered, "out.parquet", id=0)
    assert pd.read_parquet("out.parquet").to_numpy().tolist() == X[:, [0, 2]].tolist()


def test_a_model_with_a_function_writes_a_file():
    TABLE.to_parquet("t.parquet")
    model = batch.fit(TABLE, "y", weights=lambda distances: 1 / (1 + distances))
    batch.predict(model, "t.parquet", "out.parquet")
    assert pd.read_parquet("out.parquet")["prediction"].tolist() == model.predict(TABLE).tolist()


def test_features_of_weight_zero_get_no_note_about_codes():
    table = TABLE.rename(columns={"a": "area_code", "b": "post_code"}).assign(zip=X[:, 0] + 1)
    model = batch.fit(table, "y", column_weights={"post_code": 0, "zip": 0})
    assert [note.split()[0] for note in model.notes] == ["'area_code'"]
