"""``where=`` as users meet it. ``tests/differential`` checks the searches on awkward values."""

import datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.base import clone

from knn_numba import (
    KNeighborsClassifier,
    KNeighborsRegressor,
    NearestNeighbors,
    RadiusNeighborsRegressor,
    kneighbors_graph,
    radius_neighbors_graph,
)
from knn_numba.filters import Before, Different, Same, conditions
from knn_numba.runtime.record import recording
from knn_numba.search.plan.segments import Segment
from tests import reference
from tests.reference import assert_same

rng = np.random.default_rng(0)
X, QUERIES = rng.standard_normal((300, 5)), rng.standard_normal((12, 5))
LABELS, AMOUNTS = rng.choice(["ant", "bee", "wasp"], 300, p=[0.1, 0.3, 0.6]), rng.random(300)
SHOP, QUERY_SHOP = np.r_[rng.integers(4, size=298), 9, 9], np.r_[rng.integers(4, size=11), 9]
DAY, QUERY_DAY = np.r_[rng.integers(50, size=298), 0, 1], rng.integers(30, 60, size=12)
WHERE = Same(SHOP, QUERY_SHOP) & Before(DAY, QUERY_DAY)
ELIGIBLE = (QUERY_SHOP[:, None] == SHOP) & (QUERY_DAY[:, None] > DAY)


def admitted(where, n_rows, n_queries):
    """List the rows that a filter admits for each query."""
    model = NearestNeighbors(algorithm="brute").fit(np.zeros((n_rows, 1)))
    found = model.radius_neighbors(np.zeros((n_queries, 1)), return_distance=False, where=where)
    return [rows.tolist() for rows in found]


def days(*numbers):
    return [None if day is None else datetime.date(2024, 1, day) for day in numbers]


def in_tokyo(*numbers):
    return pd.Series(pd.to_datetime(days(*numbers), utc=True).tz_convert("Asia/Tokyo"))


def in_repeated_hour(minute, fold):
    return datetime.datetime(2024, 10, 27, 2, minute, tzinfo=ZoneInfo("Europe/Berlin"), fold=fold)


# In each pair, the rows' keys are as (2, 1, missing, 3) and the queries' as (2, missing, 4).
KEYS = {
    "floats": (np.array([2, 1, np.nan, 3]), [2, None, 4]),
    "text": (["b", "a", None, "c"], np.array(["b", np.nan, "d"], object)),
    "dates": (days(2, 1, None, 3), np.array(days(2, None, 4), "datetime64[s]")),
    "timestamps": (pd.to_datetime(days(2, 1, None, 3)), pd.Series(days(2, None, 4))),
    "zones": (
        pd.Series(pd.to_datetime(days(2, 1, None, 3), utc=True)),
        in_tokyo(2, None, 4),
    ),
    "zones in Polars": (pl.from_pandas(in_tokyo(2, 1, None, 3)), [*in_tokyo(2, None, 4)]),
    "zones in Arrow": (in_tokyo(2, 1, None, 3), pa.array(in_tokyo(2, None, 4))),
    "the end of summer time": (
        [in_repeated_hour(30, 1), in_repeated_hour(30, 0), None, in_repeated_hour(40, 1)],
        [in_repeated_hour(30, 1), None, in_repeated_hour(50, 1)],
    ),
    "masked dates": (
        np.ma.array(np.array(days(2, 1, 2, 3), "datetime64[ns]"), mask=[0, 0, 1, 0]),
        days(2, None, 4),
    ),
    "bytes": ([b"a\0", b"a", np.nan, b"c"], [b"a\0", np.nan, b"d"]),
    "text that ends in NUL": (pl.Series(["a\0", "a", None, "c"]), ["a\0", None, "d"]),
    "a dictionary": (
        pa.chunked_array([pa.array(["b", "a", None, "c"]).dictionary_encode()]),
        pa.chunked_array([pa.array(["b", None, "d"]).dictionary_encode()]),
    ),
    "beyond float64": (
        pd.Series([2**60 + 2, 2**60 + 1, None, 2**60 + 3], dtype="Int64"),
        pa.array([2**60 + 2, None, 2**60 + 4]),
    ),
    "categories": (pd.Categorical(["b", "a", None, "c"]), pl.Series(["b", None, "d"])),
    "decimals": ([Decimal(2), Decimal(1), None, Decimal(3)], pl.Series([2, None, 4])),
}


@pytest.mark.parametrize("kind", KEYS)
def test_keys_of_every_kind_compare_as_in_sql(kind):
    assert admitted(Same(*KEYS[kind]), 4, 3) == [[0], [], []]
    assert admitted(Different(*KEYS[kind]), 4, 3) == [[1, 3], [], [0, 1, 3]]
    assert admitted(Before(*KEYS[kind]), 4, 3) == [[1], [], [0, 1, 3]]


@pytest.mark.parametrize("keys", [["ab", "cd", "ef"], [1, 2, 3], in_tokyo(1, 2, 3)])
def test_one_key_may_stand_for_every_query(keys):
    where = Before(keys, keys[2]) & Different([0, 1, 2], [0, 1])
    assert admitted(where, 3, 2) == [[1], [0]]
    graph = radius_neighbors_graph(
        np.zeros((3, 1)), 1, include_self=True, where=Same(keys, keys[1])
    )
    assert graph.indices.tolist() == [1, 1, 1]


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int64, np.uint64, ">i4"])
def test_integer_keys_may_lie_at_either_end_of_their_dtype(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    for start in (low, high - 255):
        keys = np.array([start + 255 - 3 * row for row in range(86)], dtype)
        assert admitted(Before(keys, keys[[83, 85]]), 86, 2) == [[84, 85], []]


def test_before_refuses_categories_whose_order_it_would_ignore():
    levels = ["low", "high"]
    ordered = pd.Series(pd.Categorical(levels, levels, ordered=True))
    for keys in (ordered, pa.array(ordered), pl.Series(levels, dtype=pl.Enum(levels))):
        assert admitted(Same(keys, "high"), 2, 1) == [[1]]
        with pytest.raises(ValueError, match="order of these categories"):
            Before(keys, "high")


def test_masks_join_filters_on_either_side():
    mask, same = pd.Series([True, None, True, False], dtype="boolean"), Same([1, 1, 2, 1], [1, 2])
    for where in (mask & same, same & mask, np.array([1, 0, 1, 0], bool) & same):
        assert admitted(where, 4, 2) == [[0], [2]]


@pytest.mark.parametrize(
    ("where", "error", "message"),
    [
        ([0, 2], TypeError, "must be a boolean mask"),
        ("shop", TypeError, "must be a boolean mask"),
        ([True], ValueError, "each of the 2 training rows, but has 1"),
        (Same([1, 2, 3], [1]), ValueError, "row_keys must have a value for each of the 2"),
        (Same([1, 2], [1, 2]), ValueError, "query_keys must have a value for each of the 1"),
        (Same([1, 2]), ValueError, "needs query_keys"),
        (Same([1, 2], ["1"]), ValueError, "are numbers and query_keys are text"),
        (Same(np.array([1, "a"], object), [1]), ValueError, "has numbers and text"),
        (Same({1: 5, 2: 6}, [1]), ValueError, "must be one column"),
        (Same("shop", "shop"), ValueError, "must be one column, not 'shop'"),
        (Before(pl.from_pandas(in_tokyo(1, 2)), days(2)), ValueError, "time zone and query_keys"),
        (Before([pd.Timestamp(1), datetime.date.max], days(2)), ValueError, "do not fit in"),
        (Before(np.eye(2), [1]), ValueError, "must be one column"),
    ],
)
def test_a_filter_that_does_not_fit_is_refused(where, error, message):
    with pytest.raises(error, match=message):
        admitted(where, 2, 1)


def test_and_is_refused():
    with pytest.raises(TypeError, match="Join filters with &"):
        Same([1], [1]) and Before([1], [1])


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (KNeighborsClassifier(7, weights="distance"), LABELS),
        (KNeighborsClassifier(7, class_weight="balanced"), LABELS),
        (KNeighborsRegressor(7, weights=lambda d: np.exp(-d)), AMOUNTS),
        (RadiusNeighborsRegressor(9.0, weights="distance"), AMOUNTS),
    ],
)
def test_a_vote_is_that_of_a_fit_on_the_eligible_rows(model, y):
    predicted = model.fit(X, y).predict(QUERIES, where=WHERE)
    for number, (query, own) in enumerate(zip(QUERIES, ELIGIBLE, strict=True)):
        alone = clone(model)
        if hasattr(model, "n_neighbors"):
            alone.set_params(n_neighbors=min(7, own.sum()))
        assert alone.fit(X[own], y[own]).predict([query]) == predicted[number]
        if hasattr(model, "classes_"):
            shares = model.predict_proba(QUERIES, where=WHERE)[number]
            known = np.isin(model.classes_, alone.classes_)
            assert_same([shares[known]], alone.predict_proba([query]))


def test_padding_has_no_share_and_no_place_in_a_graph():
    model = KNeighborsRegressor(3).fit(X, AMOUNTS)
    why = model.explain(QUERIES, where=WHERE)
    assert_same([why.distances, why.rows], model.kneighbors(QUERIES, where=WHERE))
    assert (why.rows[-1, 2], why.distances[-1, 2]) == (300, np.inf)
    assert why.shares[-1].tolist() == [0.5, 0.5, 0]
    graph = model.kneighbors_graph(QUERIES, where=WHERE)
    assert graph.shape == (12, 300)
    assert sorted(graph[-1].indices) == [298, 299]


def test_a_query_with_no_eligible_row_is_named():
    model, keys = KNeighborsClassifier().fit(X, LABELS), np.where(np.arange(12) == 7, 5, 0)
    for ask in (model.predict, model.predict_proba, model.explain):
        with pytest.raises(ValueError, match="No training row is eligible for query 7 "):
            ask(QUERIES, where=Same(SHOP, keys))


@pytest.mark.parametrize("include_self", [False, True])
def test_the_graph_functions_take_the_rows_own_keys(include_self):
    table, allowed = reference.euclidean(X, X), (SHOP[:, None] == SHOP)
    allowed &= include_self | ~np.eye(300, dtype=bool)
    options = {"include_self": include_self, "where": Same(SHOP)}
    within = radius_neighbors_graph(X, 1.5, **options).toarray()
    assert_same([within == 1], [allowed & (table <= 1.5)])
    nearest = kneighbors_graph(X, 1, **options).indices
    assert nearest.tolist() == reference.nearest(table, 1, allowed)[1].ravel().tolist()


@pytest.mark.parametrize(
    ("keys", "wanted"),
    [
        (np.zeros(300), 1),
        (["a"] * 300, "b"),
        (pd.Series(["a"] * 300, dtype="string"), "b"),
        (pd.Series(pd.Categorical(["a"] * 300, ["a", "b"])), "b"),
        (pl.Series(["a"] * 300), "b"),
    ],
)
def test_keys_that_change_in_place_are_read_again(keys, wanted):
    model = NearestNeighbors(n_neighbors=1).fit(X)
    where, usual = Same(keys, wanted), keys[0]
    for row in (5, 17):
        keys[5], keys[row] = usual, wanted
        assert model.kneighbors(QUERIES[:1], where=where)[1] == row


@pytest.mark.parametrize("column", [np.array, list, pd.Series, pl.Series, pa.array])
def test_the_same_keys_cost_no_more_work_on_the_rows(column, monkeypatch):
    model = NearestNeighbors(n_neighbors=1).fit(X[:290]).partial_fit(X[290:]).remove(7)
    where = Same(column(LABELS.tolist()), "ant") & column([None, *(DAY[1:] > 9).tolist()])
    expected = model.kneighbors(QUERIES[:1], where=where)
    monkeypatch.setattr(conditions, "_key_table", None)
    monkeypatch.setattr(Segment, "own_keys", None)
    assert_same(model.kneighbors(QUERIES[:1], where=where), expected)


def test_a_filter_follows_the_rows_that_are_removed():
    model, where = NearestNeighbors(n_neighbors=1).fit(X), Same(SHOP, 9)
    first = model.kneighbors(QUERIES[:1], where=where)[1].item()
    assert model.remove([3, first]).kneighbors(QUERIES[:1], where=where)[1] == 298 + 299 - first


def test_an_index_of_a_group_is_built_once():
    rows, groups = rng.standard_normal((20_000, 32)), np.arange(20_000) % 10
    model = NearestNeighbors(algorithm="brute").fit(rows)
    for n_built in (10, 0):
        with recording() as seen:
            model.kneighbors(rows, where=Same(groups, groups))
        assert (seen.total("subsets indexed"), seen.answered("subsets")) == (n_built, len(rows))


def test_small_groups_are_searched_without_the_other_rows():
    rows, groups = rng.standard_normal((20_000, 32)), rng.integers(50, size=20_000)
    model = NearestNeighbors(algorithm="brute").fit(rows)
    for n_queries in (2, 6000):  # Few measure their rows, and many screen them.
        own = groups[:n_queries]
        with recording() as seen:
            distances, found = model.kneighbors(rows[:n_queries], where=Same(groups, own))
        assert seen.answered("subsets") == n_queries
        assert bool(seen.total("rows screened")) == (n_queries > 2)
        table = reference.euclidean(rows[:2], rows)
        assert_same(
            [distances[:2], found[:2]], reference.nearest(table, 5, own[:2, None] == groups)
        )
