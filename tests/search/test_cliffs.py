"""Ordinary inputs that defeat a plain filter or tree: the answers, and the work that they take."""

import numpy as np
import pytest
from scipy import sparse

from asv_benchmarks.cliffs import CLIFFS
from knn_numba import NearestNeighbors
from knn_numba.runtime.arrays import read_only
from knn_numba.runtime.record import recording
from knn_numba.runtime.steering import steer
from knn_numba.search.pairwise import all_distances
from knn_numba.search.request import NO_ROW, Eligible, Request
from tests import reference
from tests.reference import assert_same, index_of, recorded, search_within

N_ROWS = 30_000


def checked(index, queries, k=10):
    table = all_distances(queries, index.rows, index.metric, 2)
    found, seen = recorded(index, Request(queries, k, 2))
    assert_same(found, reference.nearest(table, k))
    return table, seen


@pytest.mark.parametrize(
    ("name", "metric"),
    [
        *((name, "euclidean") for name in ("half_the_rows_zero", "five_distinct_rows", "few_ones")),
        *(("distinct_rows_that_tie", metric) for metric in ("euclidean", "manhattan", "hamming")),
        ("tight_clusters", "euclidean"),
    ],
)
def test_few_rows_are_measured(name, metric):
    rows, queries, _ = CLIFFS[name](N_ROWS)
    index = index_of(rows.astype(np.float64), metric=metric)
    table, seen = checked(index, queries[:100])
    assert seen.total("rows measured") < table.size / 10
    radii = np.sort(table, axis=1)[:20, 5]
    assert_same(
        search_within(index, queries[:20], radii, 2), reference.within(table[:20], radii[:, None])
    )


@pytest.mark.parametrize(
    ("name", "metric", "step"),
    [
        ("zero_queries", "cosine", "ties"),
        ("zero_queries", "correlation", "ties"),
        ("zero_queries", "inner_product", "ties"),
        ("two_ones", "cosine", "compressed"),
        ("near_copies", "inner_product", "clusters"),
        ("sentinel_in_a_column", "inner_product", "clusters"),
    ],
)
def test_a_step_of_its_own_spares_the_direct_scan(name, metric, step):
    rows, queries, _ = CLIFFS[name](N_ROWS)
    table, seen = checked(index_of(rows.astype(np.float64), metric=metric), queries[:100])
    assert seen.answered(step) == 100
    assert seen.total("rows measured") < table.size / 10


def test_full_queries_among_rows_that_are_mostly_zeros_go_to_brute_force():
    rows = CLIFFS["two_ones"](N_ROWS).rows.astype(np.float64)
    queries = np.random.default_rng(0).standard_normal((40, rows.shape[1]))
    seen = checked(index_of(rows), queries)[1]
    assert [each.n_answered for each in seen.entries("compressed")] == [0]


def test_which_dense_rows_are_compressed():
    rows = CLIFFS["two_ones"](N_ROWS).rows.astype(np.float64)
    rows[::25] = 0
    assert index_of(rows.copy()).largest.survey.method == "compressed"
    assert index_of(rows[np.arange(len(rows)) % 7]).largest.survey.method == "distinct_rows"
    rows[:, :8] = np.random.default_rng(0).random((len(rows), 8))  # Every pair shares these.
    assert index_of(rows).largest.survey.method == "brute"


def test_a_query_of_zeros_gets_the_first_rows_that_are_eligible():
    rows, queries, _ = CLIFFS["zero_queries"](N_ROWS)
    model = NearestNeighbors(n_neighbors=3, metric="cosine").fit(rows.astype(np.float64))
    mask = (np.arange(len(rows)) > 2000) | (np.arange(len(rows)) == 7)
    assert (model.kneighbors(queries[:50], where=mask)[1] == [7, 2001, 2002]).all()


@pytest.mark.parametrize("metric", ["cosine", "inner_product", "euclidean"])
@pytest.mark.parametrize("k", [3, 40])
def test_an_empty_query_among_sparse_rows(metric, k):
    rows = CLIFFS["two_ones"](N_ROWS).rows * np.random.default_rng(0).random((9000, 1))
    mask, queries = np.arange(len(rows)) % 97 == 5, np.zeros((2, rows.shape[1]))
    with np.errstate(invalid="ignore"):
        table = getattr(reference, metric)(queries, rows)
    model = NearestNeighbors(n_neighbors=k, metric=metric).fit(sparse.csr_array(rows))
    assert_same(model.kneighbors(queries), reference.nearest(table, k))
    with steer(forbid=["subsets"]):
        assert_same(model.kneighbors(queries, where=mask), reference.nearest(table, k, mask))


def test_copies_of_which_few_are_eligible():
    rng = np.random.default_rng(0)
    rows = rng.integers(-2, 3, (40, 20))[rng.integers(40, size=3000)] * rng.choice(
        [0.0, 1.0], (3000, 1)
    )
    index, keys = index_of(rows), rng.integers(400, size=(3000, 1)).astype(np.uint64)
    ranges = np.array([[[key, 1]] for key in range(30)], np.uint64)
    table = np.where(ranges[:, :, 0] == keys.T, reference.euclidean(rows[:30], rows), np.inf)
    distances, expected = reference.nearest(table, 8)
    request = Request(rows[:30], 8, 2, eligible=Eligible(read_only(keys), ranges))
    found, seen = recorded(index, request)
    assert seen.answered("distinct_rows") == 30
    assert_same(found, (distances, np.where(distances < np.inf, expected, NO_ROW)))


def test_rows_whose_hashes_are_equal_are_still_told_apart():
    rows = np.repeat(
        [[1e30, 1.0], [1e30, 2.0], [0.0, 0.0]], 400, axis=0
    )  # The sum loses the 1 and 2.
    checked(index_of(rows), rows[::100])


def test_rows_too_wide_for_bytes_start_at_float32():
    rows, queries, _ = CLIFFS["very_wide"](30_000)
    index = index_of(rows.astype(np.float64))
    _, seen = checked(index, queries[:20])
    assert (seen.answered("scan"), seen.total("rows scanned in int8")) == (20, 0)


def test_a_radius_is_searched_once_however_uneven_the_counts():
    rows, queries, _ = CLIFFS["radius_with_uneven_hits"](5000)
    index = index_of(rows.astype(np.float64))
    expected = reference.within(all_distances(queries, index.rows, index.metric, 2), 7.0)
    with recording() as seen:
        assert_same(search_within(index, queries, 7.0, 2), expected)
    assert sum(each.n_queries for each in seen.entries("search")) == len(queries)
    assert seen.answered("scan") == len(queries)


def test_auto_leaves_a_tree_that_does_badly_on_these_queries():
    rows, queries, _ = CLIFFS["queries_unlike_the_rows"](100_000)
    index = index_of(rows.astype(np.float64), "auto")
    assert checked(index, rows[:50])[1].answered("kd_tree") == 50
    assert checked(index, queries[:100])[1].answered("brute") > 50
    assert checked(index, rows[:50])[1].answered("kd_tree") == 50


def test_auto_finds_the_tree_on_hundreds_of_tight_clusters():
    rows = CLIFFS["hundreds_of_clusters"](100_000).rows.astype(np.float64)
    assert NearestNeighbors().fit(rows).algorithm_ == "kd_tree"
