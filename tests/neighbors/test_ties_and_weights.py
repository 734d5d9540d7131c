"""``ties="share"`` and ``sample_weight``, against a vote that is counted row by row."""

import json
import pickle
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.base import clone

import knn_numba
from knn_numba import KNeighborsClassifier, KNeighborsRegressor, RadiusNeighborsRegressor
from knn_numba.filters import Before, Different, Same
from knn_numba.neighbors import fitted
from knn_numba.voting import polls, ties

rng = np.random.default_rng(0)
N, K = 300, 7
# Two thirds of the repeated rows are copies of a few. The scattered ones tie without being equal.
REPEATED = rng.permutation(np.r_[rng.integers(2, size=(200, 3)), rng.integers(7, size=(100, 3))])
TABLES = {
    "repeated": REPEATED.astype(float),
    "scattered": rng.integers(7, size=(N, 3)).astype(float),
}
QUERIES = rng.integers(12, size=(40, 3)) / 2
LABELS, AMOUNTS = rng.choice(3, N, p=[0.2, 0.3, 0.5]), rng.standard_normal((N, 2))
WEIGHTS = rng.random(N) * (rng.random(N) < 0.9)
SHOP, DAY, MASK = rng.integers(3, size=N), rng.integers(20, size=N), rng.random(N) < 0.7
QUERY_SHOP, QUERY_DAY = rng.integers(3, size=40), rng.integers(3, 25, size=40)
OTHERS = ~np.eye(N, dtype=bool)
ASKED = {
    "queries": (QUERIES, None, True),
    "left out": (None, None, OTHERS),
    "left out, masked": (None, MASK, OTHERS & MASK),
    "other shops": (None, Different(SHOP), SHOP[:, None] != SHOP),
    "own shop": (None, Same(SHOP), OTHERS & (SHOP[:, None] == SHOP)),
    "earlier": (QUERIES, Before(DAY, QUERY_DAY), QUERY_DAY[:, None] > DAY),
    "three conditions": (
        QUERIES,
        Same(SHOP, QUERY_SHOP) & Before(DAY, QUERY_DAY) & MASK,
        (QUERY_SHOP[:, None] == SHOP) & (QUERY_DAY[:, None] > DAY) & MASK,
    ),
}


def by_rank(distances):
    return np.ones_like(distances) / np.arange(1, distances.shape[1] + 1)


def row_shares(X, queries, eligible, rule, weights, row_weights, labels=None):
    """Return each row's share of each query's vote. With ``labels``, the classes are balanced."""
    table = cdist(X if queries is None else queries, X)
    row_weights = np.ones(len(X)) if row_weights is None else row_weights
    eligible = np.broadcast_to(eligible & (row_weights > 0), table.shape)
    shares = np.zeros_like(table)
    for own, distances, allowed in zip(shares, table, eligible, strict=True):
        rows = np.flatnonzero(allowed)
        nearest = rows[np.argsort(distances[rows], kind="stable")][:K]
        ranked = distances[nearest]
        votes = weights(ranked[None])[0] if callable(weights) else np.ones(len(ranked))
        if weights == "distance":
            votes = 1 / ranked if ranked[0] else 1.0 * (ranked == 0)
        for row, distance, vote in zip(nearest, ranked, votes, strict=True):
            tied = rows[distances[rows] == distance] if rule == "share" else [row]
            own[tied] += vote / len(tied)
        own *= row_weights
        if labels is not None:
            own[rows] /= np.bincount(labels[rows], row_weights[rows])[labels[rows]]
    return shares / shares.sum(axis=1, keepdims=True)


@pytest.mark.parametrize("asked", ASKED)
@pytest.mark.parametrize("weights", ["uniform", "distance", by_rank])
@pytest.mark.parametrize(
    ("table", "rule", "row_weights"),
    [
        ("repeated", "share", None),
        ("repeated", "share", WEIGHTS),
        ("scattered", "share", WEIGHTS),
        ("repeated", "first", WEIGHTS),
    ],
)
def test_votes_are_those_of_the_definition(table, rule, row_weights, weights, asked, monkeypatch):
    monkeypatch.setattr(ties, "_FEWEST_COPIES", 8)
    monkeypatch.setattr(fitted, "_BLOCK_QUERIES", 170)
    monkeypatch.setattr(polls, "_BLOCK_VALUES", 1000)
    X, (queries, where, eligible) = TABLES[table], ASKED[asked]
    params = {"n_neighbors": K, "weights": weights, "ties": rule, "algorithm": "kd_tree"}

    shares = row_shares(X, queries, eligible, rule, weights, row_weights)
    model = KNeighborsRegressor(**params).fit(X, AMOUNTS, row_weights)
    means, spreads = model.predict(queries, return_std=True, where=where)
    assert_allclose(means, shares @ AMOUNTS, atol=1e-12)
    variances = (shares[..., None] * (AMOUNTS - means[:, None]) ** 2).sum(axis=1)
    assert_allclose(spreads**2, variances, atol=1e-12)

    shares = row_shares(X, queries, eligible, rule, weights, row_weights, LABELS)
    model = KNeighborsClassifier(**params, class_weight="balanced").fit(X, LABELS, row_weights)
    assert_allclose(model.predict_proba(queries, where=where), shares @ np.eye(3)[LABELS])
    why = model.explain(queries, where=where)
    assert_array_equal(why.prediction, model.predict_proba(queries, where=where).argmax(axis=1))
    assert_allclose(why.shares, np.take_along_axis(np.pad(shares, [(0, 0), (0, 1)]), why.rows, 1))


def answers(X, order, params=(), form=np.asarray):
    """Fit on the rows in this order, and return answers in an order that does not depend on it."""
    params, data = {"ties": "share", "algorithm": "kd_tree", **dict(params)}, form(X[order])
    labels = np.c_[LABELS, SHOP][order]
    classifier = KNeighborsClassifier(K, **params).fit(data, labels, WEIGHTS[order])
    regressor = KNeighborsRegressor(K, **params).fit(data, AMOUNTS[order], WEIGHTS[order])
    queries, back = form(np.pad(QUERIES, [(0, 0), (0, X.shape[1] - 3)])), np.argsort(order)
    return [
        *classifier.predict_proba(queries),
        classifier.predict(None)[back],
        *regressor.predict(queries, return_std=True),
        regressor.predict(None, where=Different(SHOP[order]))[back],
        *regressor.predict_interval(queries),
    ]


def assert_all_equal(found, expected):
    for one, other in zip(found, expected, strict=True):
        assert_array_equal(one, other, strict=True)


@pytest.mark.parametrize("table", TABLES)
def test_no_bit_depends_on_the_order_of_rows_or_on_the_index(table, monkeypatch):
    monkeypatch.setattr(ties, "_FEWEST_COPIES", 8)
    X = np.pad(TABLES[table], [(0, 0), (0, 61)])  # So wide a sparse matrix stays sparse.
    expected, shuffle = answers(X, np.arange(N)), np.random.default_rng(1).permutation
    for algorithm in ("kd_tree", "brute", "cover_tree"):
        assert_all_equal(answers(X, shuffle(N), {"algorithm": algorithm, "n_jobs": 1}), expected)
    assert_all_equal(answers(X, shuffle(N), {"algorithm": "auto"}, sparse.csr_array), expected)


@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_sharing_changes_no_bit_where_nothing_ties(weights):
    X = np.random.default_rng(1).random((N, 3))
    first, share = (
        KNeighborsRegressor(weights=weights, ties=rule).fit(X, AMOUNTS).predict(None, True)
        for rule in ("first", "share")
    )
    assert_all_equal(share, first)


def test_classes_that_are_level_on_paper_go_to_the_smallest():
    # The nearest row is worth 1, and each of ten others a fifth: 1 + 2.5 / 5 against 7.5 / 5.
    X, y = [[0]] + [[1]] * 20, [0] + [0] * 5 + [1] * 15
    for labels in (y, [1 - label for label in y]):
        model = KNeighborsClassifier(3, ties="share").fit(X, labels)
        assert model.predict_proba([[0]]).tolist() == [[0.5, 0.5]]
        assert model.predict([[0]]) == 0


@pytest.mark.parametrize("metric", ["euclidean", "precomputed"])
@pytest.mark.parametrize("k", [3, 4, 5])
def test_k_may_reach_the_number_of_rows(metric, k):
    X = np.zeros((5, 5))
    model = KNeighborsRegressor(k, ties="share", metric=metric).fit(X, [1, 2, 3, 4, 10])
    assert_allclose(model.predict(X[:1]), [4])
    if k < 5:
        assert_allclose(model.predict(None), [4.75, 4.5, 4.25, 4, 2.5])


def test_identical_rows_are_not_visited_one_by_one(monkeypatch):
    def counting(index, request):
        for hits in blocks_within(index, request):
            visits.append(len(hits[1]))
            yield hits

    visits, blocks_within, n = [], ties.blocks_within, 20_000
    monkeypatch.setattr(ties, "blocks_within", counting)
    y = np.r_[1e12, np.arange(n - 1.0)]
    model = KNeighborsRegressor(ties="share", algorithm="kd_tree").fit(np.ones((n, 3)), y)
    assert_allclose(model.predict(None), (y.sum() - y) / (n - 1), rtol=1e-14)
    assert sum(visits) == n


def test_a_cover_tree_is_not_asked_to_measure_duplicates(monkeypatch):
    model = KNeighborsRegressor(ties="share", algorithm="cover_tree")
    model.fit(np.ones((99, 3)), np.arange(99))
    monkeypatch.setattr(model._fitted.index, "search", None)
    assert_allclose(model.predict(QUERIES), 49)


def test_rows_whose_hashes_collide_are_no_duplicates(monkeypatch):
    monkeypatch.setattr(duplicates, "row_hashes", lambda rows: np.zeros(len(rows), np.uint64))
    assert duplicates.find_duplicates(TABLES["repeated"]) is None


@pytest.mark.parametrize("rule", ["first", "share"])
def test_the_largest_weights_and_targets_do_not_overflow(rule):
    X, y = np.zeros((40, 3)), np.tile([1e300, -1e300], 20)
    model = KNeighborsRegressor(4, ties=rule).fit(X, y, np.tile([1e100, 0.25e100], 20))
    assert_allclose(model.predict(X[:1], return_std=True), [[0.6e300], [0.8e300]])


@pytest.mark.parametrize(
    "blank", [KNeighborsRegressor(ties="share"), KNeighborsClassifier(class_weight="balanced")]
)
def test_a_changed_model_answers_as_a_fresh_one(blank):
    X, weights = TABLES["repeated"], np.r_[np.ones(100), WEIGHTS[100:200], np.ones(100)]
    model = clone(blank).partial_fit(X[:100], LABELS[:100])
    model.predict(QUERIES)
    model.partial_fit(X[100:200], LABELS[100:200], sample_weight=weights[100:200])
    model.partial_fit(X[200:], LABELS[200:]).remove(~MASK)
    fresh = clone(blank).fit(X[MASK], LABELS[MASK], weights[MASK])
    for queries in (QUERIES, None):
        assert_array_equal(model.explain(queries).shares, fresh.explain(queries).shares)
        assert_array_equal(model.predict(queries), fresh.predict(queries))


def test_within_a_radius_a_weight_is_so_many_copies():
    X, copies = TABLES["scattered"], np.arange(N) % 4
    weighted = RadiusNeighborsRegressor(3.0).fit(X, AMOUNTS, copies)
    repeated = RadiusNeighborsRegressor(3.0).fit(X.repeat(copies, 0), AMOUNTS.repeat(copies, 0))
    assert_allclose(weighted.predict(QUERIES, True), repeated.predict(QUERIES, True))


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, -1, 1], "has -1.0 at row 1"),
        ([1, 1, np.nan], "has nan at row 2"),
        ([np.inf, 1, 1], "has inf at row 0"),
        ([1, 1], "each of the 3 rows"),
        ([0, 0, 1e-200], "sample_weight of zero"),
    ],
)
def test_bad_weights_are_refused_and_lose_nothing(weights, message):
    model = KNeighborsClassifier(2).fit([[0], [1]], [0, 1], [1, 3])
    with pytest.raises(ValueError, match=message):
        model.fit([[0], [1], [2]], [0, 1, 2], weights)
    assert model.predict_proba([[0]]).tolist() == [[0.25, 0.75]]


def test_some_row_must_keep_a_weight_and_ties_must_name_a_rule():
    model = KNeighborsClassifier(1).fit([[0], [1]], [0, 1], [0, 3])
    with pytest.raises(ValueError, match="sample_weight of zero"):
        model.remove([1])
    assert model.predict([[0]]) == 1
    with pytest.raises(ValueError, match="ties must be 'first' or 'share', got 'all'"):
        model.set_params(ties="all").predict([[0]])


@pytest.mark.parametrize("kind", [KNeighborsClassifier, KNeighborsRegressor])
@pytest.mark.parametrize(
    ("rule", "weights", "version"), [("first", None, 1), ("share", None, 2), ("first", WEIGHTS, 2)]
)
def test_saving(kind, rule, weights, version, tmp_path):
    model = kind(ties=rule).fit(TABLES["repeated"], LABELS, weights)
    model.save(path := tmp_path / "model.knn")
    with zipfile.ZipFile(path) as archive:
        manifest = json.loads(archive.read("model.json"))
    assert manifest["version"] == version
    assert ("ties" in manifest["header"]["params"]) == (rule == "share")
    for twin in (knn_numba.load(path), pickle.loads(pickle.dumps(model))):
        assert_all_equal(twin.explain(QUERIES), model.explain(QUERIES))
