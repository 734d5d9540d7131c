"""Brute force against the reference. ``test_instruction_sets`` reruns this file at each level."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import knn_numba
from asv_benchmarks.hard_inputs import HARD_INPUTS
from knn_numba.filters import Same
from knn_numba.runtime.cpu import ISA
from knn_numba.runtime.record import recording
from knn_numba.search.brute.blocks import search_in_blocks
from knn_numba.search.brute.candidates import EXACT
from knn_numba.search.brute.codes import LARGEST_PEAK, codecs_for
from knn_numba.search.brute.state import Scan
from knn_numba.search.plan.execute import search
from knn_numba.search.request import Request, leaving_out
from tests import reference
from tests.reference import assert_same, index_of, packed_with, recorded


def around(*edges):
    return st.sampled_from(sorted({edge + step for edge in edges for step in (-1, 0, 1)} - {0}))


def hard_input(name):
    rows, queries, k = HARD_INPUTS[name](0)
    return rows.astype(np.float64), queries[:50], k


@pytest.mark.parametrize("name", HARD_INPUTS)
@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_hard_inputs(name, metric):
    rows, queries, k = hard_input(name)
    expected = reference.nearest(getattr(reference, metric)(queries, rows), k)
    assert_same(search(index_of(rows, metric=metric), Request(queries, k, 2)), expected)


def scan_with(codec, index, queries, k):
    """Run one filter with no budget, and return what was found and the outcomes."""
    packed = packed_with(codec, index)
    unbounded = type("Unbounded", (Scan,), {"query_seconds": 0.0})
    scan = unbounded(index.metric, index.rows, 10**12, packed, None, optimistic=False)
    return search_in_blocks(scan, Request(queries, k))[:2]


@pytest.mark.parametrize("name", HARD_INPUTS)
@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_each_filter_is_exact_even_where_it_would_give_up(name, metric):
    rows, queries, k = hard_input(name)
    index = index_of(rows, metric=metric)
    expected = reference.nearest(getattr(reference, metric)(queries, rows), k)
    for codec in codecs_for(index.metric.space, rows.shape[1]):
        found, outcomes = scan_with(codec, index, queries, k)
        grid = packed_with(codec, index).grid
        with np.errstate(over="ignore"):  # Other queries lie too far out for float32.
            moved = (queries - grid.centre[: rows.shape[1]]) * grid.unit
            kept = np.abs(moved).sum(axis=1) + grid.error <= LARGEST_PEAK
        assert kept.any()
        np.testing.assert_array_equal(outcomes == EXACT, kept)
        assert_same([part[kept] for part in found], [part[kept] for part in expected])


@pytest.mark.parametrize("width", [1, 3, 8, 16, 17, 50])
def test_totals_hold_the_largest_products(width):
    """Every code is at an end of its range, and whole runs of columns share a sign."""
    rng = np.random.default_rng(width)
    signs = np.where(rng.random((300, width)) < rng.random((300, 1)) ** 4, -1.0, 1.0)
    rows = np.vstack([signs, -signs, np.zeros((99, width))])  # Centred on zero.
    index, queries = index_of(rows), 1.01 * rows[:600:7]
    expected = reference.nearest(reference.euclidean(queries, rows), 5)
    for codec in codecs_for(index.metric.space, width):
        assert_same(scan_with(codec, index, queries, 5)[0], expected)


@pytest.mark.parametrize("n_windows", [2, 7, 1001])
@pytest.mark.parametrize("k", [5, 120])
def test_windows_measure_the_same_rows_once_each(n_windows, k, steer):
    rows, queries = np.split(np.random.default_rng(0).integers(0, 9, (1020, 6)) / 7, [1000])
    queries[::9] *= 1e40  # These are given up.
    _, whole = recorded(index_of(rows), Request(queries, k))
    steer(refine_windows=n_windows)
    found, windowed = recorded(index_of(rows), Request(queries, k))
    assert_same(found, reference.nearest(reference.euclidean(queries, rows), k))
    assert windowed.total("rows measured") == whole.total("rows measured") > 0


@pytest.mark.parametrize("k", [10, 300])
def test_many_threads_on_few_queries_refine_about_as_many_rows_as_one(k):
    rows, queries = np.split(np.random.default_rng(0).standard_normal((60_040, 32)), [60_000])
    (found, one), (same, many) = (recorded(index_of(rows), Request(queries, k, n)) for n in (1, 64))
    assert_same(same, found)
    assert many.total("rows measured") < 1.3 * one.total("rows measured")


@pytest.mark.parametrize("n_threads", [1, 7])
def test_crowded_lists_are_refined_on_the_way(n_threads):
    """Every fiftieth row is as near as the filter can tell, which is more than a list holds."""
    rng = np.random.default_rng(0)
    rows, queries = rng.standard_normal((60_000, 8)), 1e-9 * rng.standard_normal((20, 8))
    rows[::50] *= 1e-3 / np.linalg.norm(rows[::50], axis=1, keepdims=True)
    found, seen = recorded(index_of(rows), Request(queries, 3, n_threads))
    assert_same(found, reference.nearest(reference.euclidean(queries, rows), 3))
    assert 1200 <= seen.total("rows measured") / len(queries) < 3000


@pytest.mark.parametrize("name", HARD_INPUTS)
@pytest.mark.parametrize("leave_out", [False, True])
def test_a_join_gives_what_a_plain_search_gives(name, leave_out, steer):
    steer(force=["self_join"])
    index = index_of(hard_input(name)[0][:1111])
    request = Request(index.rows, min(6, len(index.rows)), 2)
    request = request._replace(eligible=leaving_out(len(index.rows))) if leave_out else request
    found, seen = recorded(index, request)
    assert_same(found, search(index, request._replace(queries=index.rows.copy())))
    assert seen.entries("self_join")


def test_every_way_of_asking_for_the_graph_reaches_the_join(steer):
    rows = np.random.default_rng(0).standard_normal((900, 20))
    steer(force=["self_join"], block_neighbors=500)
    model = knn_numba.KNeighborsRegressor().fit(rows, rows[:, 0])
    asks = [
        model.kneighbors,
        lambda: model.kneighbors(rows, return_distance=False),
        lambda: model.predict(None),
        lambda: knn_numba.kneighbors_graph(rows, 5, include_self=True),
        lambda: knn_numba.KNeighborsTransformer().fit_transform(rows),
        lambda: knn_numba.model_selection.NeighborsSearchCV(model).fit(rows, rows[:, 0]),
    ]
    for ask in asks:
        with recording() as seen:
            ask()
        assert [each.n_answered for each in seen.entries("self_join")] == [900]


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(
    n_rows=around(1, 32, 512, 520, 528, 576, 1024),
    n_features=around(1, 4, 8, 16, 32, 64),
    n_queries=around(1, 4, 6, 12, 17),
    k=around(1, 16, 32, 64),
    levels=st.sampled_from([2, 5, 10**6]),
    scale=st.sampled_from([1.0, 1e-30, 1e30]),
    offset=st.sampled_from([0.0, 1e7]),
    metric=st.sampled_from(["euclidean", "manhattan", "hamming"]),
    n_threads=st.integers(1, 3),
    seed=st.integers(0, 2**16),
)
def test_tile_edges(
    n_rows, n_features, n_queries, k, levels, scale, offset, metric, n_threads, seed
):
    values = np.random.default_rng(seed).integers(0, levels, (n_rows + n_queries, n_features))
    rows, queries = np.split((values + offset) * scale, [n_rows])
    expected = reference.nearest(getattr(reference, metric)(queries, rows), min(k, n_rows))
    found = search(index_of(rows, metric=metric), Request(queries, min(k, n_rows), n_threads))
    assert_same(found, expected)


def test_the_filter_spares_most_rows():
    rows, queries = np.split(np.random.default_rng(0).standard_normal((20_050, 64)), [20_000])
    _, seen = recorded(index_of(rows), Request(queries, 10, 1))
    assert seen.total("rows measured") / len(queries) < 50


def test_clusters_too_tight_for_bytes_are_not_scanned_directly():
    rng = np.random.default_rng(0)
    values = rng.standard_normal((20_050, 16)) + 100 * rng.choice([-1, 1], (20_050, 1))
    rows, queries = np.split(values * np.r_[1, np.full(15, 0.5)], [20_000])
    found, seen = recorded(index_of(rows), Request(queries, 5, 2))
    assert_same(found, reference.nearest(reference.euclidean(queries, rows), 5))
    assert seen.total("rows measured") / len(queries) < 2000


def test_queries_far_outside_the_rows():
    rows = np.random.default_rng(0).standard_normal((3000, 9))
    queries = rows[:24] * np.repeat([1e-200, 1e3, 1e11, 1e13, 1e40, 1e290], 4)[:, None]
    expected = reference.nearest(reference.euclidean(queries, rows), 3)
    assert_same(search(index_of(rows), Request(queries, 3, 2)), expected)


def test_bit_filter_with_values_that_are_not_bits():
    values = np.random.default_rng(0).integers(0, 2, (4040, 100)).astype(np.float64)
    values[::7, 3], values[::11, 50] = 2.0, 0.5
    rows, queries = np.split(values, [4000])
    found, seen = recorded(index_of(rows, metric="hamming"), Request(queries, 5, 2))
    assert_same(found, reference.nearest(reference.hamming(queries, rows), 5))
    assert seen.total("rows measured") / len(queries) < 200


@pytest.mark.parametrize("n_features", [133_000, 140_000])
def test_rows_so_wide_that_byte_sums_near_the_end_of_int32(n_features):
    signs = np.where(np.random.default_rng(0).random((1, n_features)) < 0.5, -1.0, 1.0)
    rows = signs * np.linspace(-1, 1, 9)[:, None]
    index = index_of(rows)
    codecs = codecs_for(index.metric.space, n_features)
    assert len(codecs) == 1 + (ISA.multiplies_bytes and n_features < 133_145)
    assert_same(scan_with(codecs[0], index, signs, 1)[0], [np.array([[0.0]]), np.array([[8]])])


def test_a_join_leaves_the_queries_that_remain_after_subsets_took_some(steer):
    steer(force=["subsets", "self_join"])
    rows, groups = np.random.default_rng(0).standard_normal((900, 5)), np.arange(900) % 10 > 0
    found = knn_numba.NearestNeighbors().fit(rows).kneighbors(where=Same(groups))
    eligible = (groups == groups[:, None]) & ~np.eye(900, dtype=bool)
    assert_same(found, reference.nearest(reference.euclidean(rows, rows), 5, eligible))
