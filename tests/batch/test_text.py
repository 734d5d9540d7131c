"""Columns of free text, against scikit-learn's TF-IDF."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics.pairwise import cosine_distances

import knn_numba
from knn_numba import batch
from knn_numba.batch.commands.evaluate import evaluate
from knn_numba.batch.parsing.text import plain
from knn_numba.model_selection.separation import Separation
from knn_numba.model_selection.splits import Split


def words(seed, n, letters):
    rng = np.random.default_rng(seed)
    return ["".join(rng.choice(list(letters), rng.integers(1, 12))) for _ in range(n)]


def tf_idf(rows, queries):
    """Return both as unit vectors, with weights from the rows but a column for every trigram."""
    settings = {"analyzer": "char", "ngram_range": (3, 3), "preprocessor": " {} ".format}
    every = TfidfVectorizer(**settings).fit(rows + queries).vocabulary_
    vectorizer = TfidfVectorizer(vocabulary=every, **settings).fit(rows)
    return [vectorizer.transform(each).toarray() for each in (rows, queries)]


def all_distances(rows, queries, **options):
    found = batch.search(rows, queries, radius=np.inf, **options).table.to_pandas()
    return found.dropna().pivot(index="query", columns="neighbor", values="distance")


def test_distances_count_new_trigrams_too_and_do_not_depend_on_blocks(steer):
    rows, queries = words(0, 80, "abcde語𐌰"), words(1, 30, "abcdxy語𐌰")
    frames = [pd.DataFrame({"name": each, "other": 1}) for each in (rows, queries)]
    found = all_distances(*frames, text="name")
    expected = cosine_distances(*tf_idf(rows, queries)[::-1])
    expected[expected == 1] = np.nan  # Texts with no trigram in common are no pair.
    every = found.reindex(index=range(1, 31), columns=range(1, 81))
    np.testing.assert_allclose(every, expected, atol=1e-6)
    steer(text_block_bytes=50, chunk_rows=7)
    batch.fit(frames[0], text="name").save("model.knn")
    assert all_distances("model.knn", frames[1]).equals(found)


def test_text_beside_other_features_weighs_as_a_category_does():
    columns = {name: words(seed, 60, "abcdefgh") for seed, name in enumerate(["first", "last"])}
    table = pd.DataFrame(columns).assign(age=np.arange(60) / 40)
    parts = [np.vstack(tf_idf(each[:40], each[40:])) for each in columns.values()]
    vectors = np.hstack([*parts, table[["age"]]])
    found = all_distances(table[:40], table[40:], text=list(columns), features="age", scale="none")
    expected = np.linalg.norm(vectors[40:, None] - vectors[:40], axis=2)
    np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("one", "another"),
    [
        ("São  Paulo", "SAO PAULO"),
        ("Wal Mart", "walmart"),
        ("New York", "Newyork"),
        ("Flat 1\t 12 A", "flat1 12a"),
        ("Łódź", "lodz"),
        ("Straße", "STRASSE"),
        ("İzmir", "Izmir"),
        ("Tromsø\N{NO-BREAK SPACE}", "Tromso\N{ZERO WIDTH SPACE}"),
        ("L\N{RIGHT SINGLE QUOTATION MARK}Aquila", "l'aquila"),
    ],
)
def test_letter_case_accents_and_spacing_are_ignored(one, another):
    assert plain(one) == plain(another)


@pytest.mark.parametrize(
    ("one", "another"),
    [("कल", "कुल"), ("カス", "ガス"), ("C++", "C#"), ("1 23rd St", "12 3rd St"), ("1\n2", "12")],
)
def test_other_marks_count(one, another):
    assert plain(one) != plain(another)


def test_empty_text_matches_nothing_and_a_word_for_a_gap_is_asked_about():
    table = pd.DataFrame({"name": ["", None, "N/A", "N/A", "Oslo", " oslo"]})
    with pytest.raises(ValueError, match="Say --missing N/A if it marks a gap, or --missing= if"):
        batch.search(table, text="name", radius=1)
    as_written = batch.ReadOptions(missing="")
    assert batch.search(table, text="name", radius=1, reading=as_written).unmatched == 2
    reading = batch.ReadOptions(missing="n/a")
    found = batch.search(table, text="name", radius=1, groups=True, reading=reading).table
    assert found["first_row"].to_pylist() == [1, 2, 3, 4, 5, 5]


def test_classifying_text():
    table = pd.DataFrame({"name": words(0, 30, "abcdef") + words(1, 30, "uvwxyz"), "n": range(60)})
    table["y"] = ["early"] * 30 + ["late"] * 30
    batch.fit(table, "y", text="name", n_neighbors=1).save("model.knn")
    model = knn_numba.load("model.knn")
    assert model.estimator.metric == "cosine"
    assert list(model.predict(table.assign(name=table["name"].str.upper()))) == list(table["y"])


def test_house_numbers_are_not_run_together():
    streets = ["1 23rd Street", "12 3rd Street", "Flat 1 12 Oak Rd", "Flat 11 2 Oak Rd"]
    table = pd.DataFrame({"address": [*streets, "1  23RD street"]})
    found = batch.search(table, text="address", radius=0, groups=True).table
    assert found["group"].to_pylist() == [1, 2, 3, 4, 1]


THINGS = pd.DataFrame(
    {
        "word": ["plum", "plums", "fig", "quince", "chisel", "chisels"],
        "kind": ["fruit"] * 4 + ["tool"] * 2,
        "price": [1.5, 2.5, 3, 5, 10, 20],
        "shop": ["a", "b", "b", "b", "a", "a"],
    }
)


def test_a_row_with_no_trigram_in_common_is_no_neighbour():
    summary = batch.search(THINGS, pd.DataFrame({"word": ["大阪", "plu"]}), text="word", k=5)
    assert summary.table["neighbor"].to_pylist() == [None, 1, 2]
    assert (summary.unmatched, summary.tied) == (1, 0)


@pytest.mark.parametrize("params", [{}, {"ties": "first"}, {"weights": "distance"}])
def test_only_rows_with_a_trigram_in_common_vote_or_else_all_do(params):
    queries = pd.DataFrame({"word": ["大阪", "chis", ""], "kind": ["fruit", "tool", "tool"]})
    model = batch.fit(THINGS, "kind", text="word", **params)
    expected = np.array([[4, 2], [0, 6], [4, 2]]) / 6
    np.testing.assert_allclose(model.predict_proba(queries), expected)
    summary = batch.predict(model, queries, "out.parquet", proba=True, neighbors=True)
    out = pd.read_parquet("out.parquet")
    np.testing.assert_allclose(out.filter(like="proba"), expected)
    assert (summary.unmatched, list(out["neighbor_1"].notna())) == (2, [False, True, False])
    assert evaluate(model, queries).confusion.tolist() == [[1, 0], [1, 1]]


def test_under_a_filter_the_overall_mean_is_of_the_eligible_rows():
    model = batch.fit(THINGS, "price", text="word", keep="shop")
    queries = pd.DataFrame({"word": ["fig", "fig", "x", "x"], "shop": ["a", "b", "c", "b"]})
    batch.predict(model, queries, "out.parquet", same="shop", on_error="skip")
    predictions = pd.read_parquet("out.parquet")["prediction"]
    np.testing.assert_allclose(predictions, [10.5, 3, np.nan, 3.5])


@pytest.mark.parametrize("n_rows", [6, 200])  # The rows of the first are dense.
def test_tuning_takes_the_votes_that_predict_would(n_rows, monkeypatch):
    names = words(2, n_rows, "abcdefghijklmnopqrstuvwxyz")
    table = pd.DataFrame({"word": names, "y": np.random.default_rng(0).normal(size=n_rows)})
    score = partial(
        batch.tune, table, "y", text="word", n_neighbors=3, weights="uniform", scoring="mae"
    )
    known, held_out = np.split(np.arange(n_rows), 2)
    monkeypatch.setattr(Separation, "folds", lambda *_: [Split(known, held_out)])
    model = batch.fit(table.iloc[known], "y", text="word", n_neighbors=3)
    errors = model.predict(table.iloc[held_out]) - table.y[held_out]
    assert score(folds=2).best.score == pytest.approx(errors.abs().mean())

    distances, errors = cosine_distances(tf_idf(names, [""])[0]).round(6), []
    for row, own in enumerate(distances):
        own, others = np.delete(own, row), np.delete(table.y, row)
        last = min(np.sort(own)[2], own[own < 1].max(initial=0) if own.min() < 1 else 1)
        nearer, tied = own < last, own == last
        places = min(3 - nearer.sum(), tied.sum())
        mean = (others[nearer].sum() + places * others[tied].mean()) / (nearer.sum() + places)
        errors.append(abs(mean - table.y[row]))
    assert score().best.score == pytest.approx(np.mean(errors))
