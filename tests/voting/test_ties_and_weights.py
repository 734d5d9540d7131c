"""``ties="share"`` and ``sample_weight``, against a vote that is counted row by row."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.base import clone

import knn_numba
from knn_numba import KNeighborsClassifier, KNeighborsRegressor, RadiusNeighborsRegressor
from knn_numba.filters import Before, Different, Same
from knn_numba.runtime import record
from knn_numba.search.plan.execute import search
from knn_numba.search.request import Request
from knn_numba.voting import polls
from tests.reference import index_of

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
LISTED = "rows listed for ties"  # The count of the rows that searches for whole ties return.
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
def test_votes_are_those_of_the_definition(table, rule, row_weights, weights, asked, steer):
    steer(force=["tie_groups"] if table == "repeated" else [])
    steer(block_neighbors=170 * (K + 1), vote_block_values=1000)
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
def test_no_bit_depends_on_the_order_of_rows_or_on_the_index(table, steer):
    steer(force=["tie_groups"] if table == "repeated" else [])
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


def test_identical_rows_are_not_visited_one_by_one():
    y = np.r_[1e12, np.arange((n := 20_000) - 1.0)]
    model = KNeighborsRegressor(algorithm="kd_tree").fit(np.ones((n, 3)), y)
    model.predict([[1, 1, 1]])
    with record.recording() as seen:
        assert_allclose(model.predict(None), (y.sum() - y) / (n - 1), rtol=1e-14)
    assert seen.total(LISTED) == n


def test_equal_queries_share_one_search_of_a_long_tie():
    X, y = rng.random((n := 20_000, 3)), np.arange(20_000.0)
    X[:100] = 0
    model = KNeighborsRegressor(metric="cosine", algorithm="kd_tree").fit(X, y)
    with record.recording() as seen:
        assert_allclose(model.predict(None)[:100], (y.sum() - y[:100]) / (n - 1), rtol=1e-14)
    assert n < seen.total(LISTED) < 3 * n


@pytest.mark.parametrize("share", [0.5, 0.05])
def test_a_scan_looks_deeper_at_once_if_its_queries_tie(share):
    X, queries = np.split(np.random.default_rng(0).random((3000, 100)) < share, [2000])
    model = KNeighborsRegressor(K, algorithm="brute").fit(X, y := rng.random(2000))
    with record.recording() as seen:
        together, n_together = model.predict(queries), seen.total(LISTED)
        apart = np.concatenate([model.predict(some) for some in np.split(queries, 10)])
    assert_array_equal(together, apart)
    assert_allclose(together, row_shares(X, queries, True, "share", "uniform", None) @ y)
    assert 5 * n_together < seen.total(LISTED)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("n_levels", [12, 200])
def test_long_ties_of_different_rows_are_found_whole(n_levels, form):
    rng = np.random.default_rng(0)
    cells = np.eye(n_levels)[rng.integers(n_levels, size=(3400, 3))].reshape(3400, -1)
    X, queries, y = cells[:3000], np.r_[cells[3000:], 0 * cells[:5]], rng.random(3000)
    found = KNeighborsRegressor(K, algorithm="brute").fit(form(X), y).predict(form(queries))
    assert_allclose(found, row_shares(X, queries, True, "share", "uniform", None) @ y)


def test_a_query_without_a_tie_costs_one_neighbour_more():
    X, queries = np.split(np.random.default_rng(0).random((3000, 40)), [2000])
    model = KNeighborsRegressor(K).fit(X, X[:, 0])
    with record.recording() as seen:
        model.predict(queries)
    assert {f"k = {K + 1}," in each.reason for each in seen.entries("search")} == {True}


@pytest.mark.parametrize("seed", range(12))
def test_a_filter_gives_the_bits_of_a_fit_on_the_eligible_rows(seed):
    rng = np.random.default_rng(seed)
    n_rows, n_levels = rng.choice([40, 300, 3000]), rng.choice([1, 2, 4, 12])
    X, queries = rng.integers(n_levels, size=(n_rows, 2)), rng.integers(n_levels, size=(6, 2)) / 2
    amounts = rng.standard_normal(n_rows) * 10.0 ** rng.integers(-9, 9, n_rows)
    labels, weights = np.arange(n_rows) % 3, rng.random(n_rows) if seed % 2 else None
    shop, day = np.arange(n_rows) // 3 % 2, rng.integers(20, size=n_rows)
    day[:12], query_shop, query_day = 0, rng.integers(2, size=6), rng.integers(1, 20, 6)
    params = {"weights": ["uniform", "distance", by_rank][seed % 3], "algorithm": "kd_tree"}

    def answers(rows, queries, where=None):
        own = None if weights is None else weights[rows]
        classifier = KNeighborsClassifier(class_weight="balanced", **params)
        classifier.fit(X[rows], labels[rows], own)
        regressor = KNeighborsRegressor(**params).fit(X[rows], amounts[rows], own)
        shares = classifier.predict_proba(queries, where=where)
        return np.column_stack([shares, *regressor.predict(queries, True, where=where)])

    in_shop, earlier = query_shop[:, None] == shop, query_day[:, None] > day
    for where, eligible in [
        (day < 3, [day < 3] * 6),
        (Before(day, query_day), earlier),
        (Same(shop, query_shop) & Before(day, query_day), in_shop & earlier),
    ]:
        fresh = [answers(rows, [query])[0] for rows, query in zip(eligible, queries, strict=True)]
        assert_array_equal(answers(slice(None), queries, where), fresh)


def test_rows_that_a_filter_excludes_do_not_tip_a_level_vote():
    X, y, kept = np.zeros((16, 1)), np.r_[0, 0, 0, [1] * 13], np.arange(16) < 6
    weights = np.r_[0.1, 0.3, 0.7, 0.4, 0.3, 0.4, [0.3] * 10]
    filtered = KNeighborsClassifier(1).fit(X, y, weights).predict([[0]], where=kept)
    assert filtered == KNeighborsClassifier(1).fit(X[kept], y[kept], weights[kept]).predict([[0]])


def test_the_prediction_is_the_first_class_of_the_largest_share():
    X, labels = TABLES["scattered"], np.random.default_rng(1).integers(30, size=(N, 2))
    for weights in ("uniform", "distance"):
        model = KNeighborsClassifier(K, weights=weights).fit(X, labels)
        firsts = [shares.argmax(axis=1) for shares in model.predict_proba(None)]
        assert_array_equal(model.predict(None).T, firsts)


def test_a_graph_of_k_neighbours_is_enough():
    X = TABLES["scattered"]
    graph = knn_numba.kneighbors_graph(X, K, mode="distance")
    model = KNeighborsRegressor(K, metric="precomputed").fit(graph, AMOUNTS)
    assert_allclose(
        model.predict(graph), KNeighborsRegressor(K, ties="first").fit(X, AMOUNTS).predict(None)
    )
    with pytest.raises(ValueError, match="8 neighbors per sample are required"):
        model.set_params(n_neighbors=K + 1).predict(graph)


def test_a_neighbour_beyond_k_may_overflow():
    model = KNeighborsRegressor(1, metric="sqeuclidean").fit([[0], [1e300], [-1e300]], [1, 2, 3])
    assert model.predict([[0]]) == 1


def test_a_cover_tree_is_not_asked_to_measure_duplicates():
    model = KNeighborsRegressor(ties="share", algorithm="cover_tree")
    model.fit(np.ones((99, 3)), np.arange(99))
    with record.recording() as seen:
        assert_allclose(model.predict(QUERIES), 49)
    of_all_rows = [each for each in seen.entries("search") if "among 99 rows" in each.reason]
    assert of_all_rows
    assert not any(each.entries("cover_tree") for each in of_all_rows)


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
    ("rule", "weights"), [("first", None), ("share", None), ("first", WEIGHTS)]
)
def test_saving(kind, rule, weights, tmp_path):
    model = kind(ties=rule).fit(TABLES["repeated"], LABELS, weights)
    model.save(path := tmp_path / "model.knn")
    for twin in (knn_numba.load(path), pickle.loads(pickle.dumps(model))):
        assert_all_equal(twin.explain(QUERIES), model.explain(QUERIES))


@pytest.mark.parametrize("k", [1, 5, 15])
def test_a_tree_finds_a_tie_without_looking_beyond_it(k):
    X, queries = np.split(np.random.default_rng(0).integers(40, size=(9_000, 4)) / 1, [8_000])
    tree = index_of(X, "kd_tree")

    def with_visits(request):
        with record.recording() as seen:
            return search(tree, request), seen.total("visits")

    whole, for_one_more = with_visits(Request(queries, k + 1))
    found, for_a_tie = with_visits(Request(queries, k + 1, n_sure=k))
    assert_array_equal(found.rows[:, :k], whole.rows[:, :k])
    tied = polls.open_queries(whole, k)
    assert len(tied)
    assert_array_equal(polls.open_queries(found, k), tied)
    assert_array_equal(found.rows[tied], whole.rows[tied])
    for_k = with_visits(Request(queries, k))[1]
    assert for_a_tie - for_k < (for_one_more - for_k) / 4
