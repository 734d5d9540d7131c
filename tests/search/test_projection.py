"""The filter on short codes. ``test_instruction_sets`` reruns this file at each level."""

import numpy as np
import pytest

from asv_benchmarks.workloads import flat, gaussian
from knn_numba.runtime.cpu import ISA
from knn_numba.search.brute import axes
from knn_numba.search.brute.blocks import search_in_blocks
from knn_numba.search.brute.candidates import EXACT
from knn_numba.search.brute.codes import codecs_for
from knn_numba.search.brute.state import Scan
from knn_numba.search.pairwise import all_distances
from knn_numba.search.request import Request, leaving_out
from tests import reference
from tests.reference import assert_same, index_of, packed_with, recorded, search_within

pytestmark = pytest.mark.skipif(not ISA.multiplies_bytes, reason="only int8 codes are projected")


@pytest.fixture(autouse=True)
def _project_at_once(steer):
    steer(force=["projection"])


def flat_values(width, noise=True):
    values = np.vstack(flat(1601, width, 37)[:2]).astype(np.float64)
    return values if noise else values[:, :5] @ np.random.default_rng(1).random((5, width))


def with_outliers(values):
    values[[3, 700, -1]] *= [[1e6], [1e200], [1e30]]
    return values


INPUTS = {
    "flat": lambda: flat_values(256),
    "ragged width": lambda: flat_values(387),
    "nothing lost to projection": lambda: flat_values(300, noise=False),
    "ties": lambda: np.rint(flat_values(260) / 4)[np.arange(1638) % 900],
    "far from the origin": lambda: flat_values(256) * 1e-3 + 1e9,
    "tiny": lambda: flat_values(256) * 1e-120,
    "outliers": lambda: with_outliers(flat_values(256)),
}


@pytest.mark.parametrize("name", INPUTS)
def test_projecting_loses_no_neighbour(name):
    rows, queries = np.split(INPUTS[name](), [1601])
    index, table = index_of(rows), reference.euclidean(queries, rows)
    for k in (1, 10, 200):
        found, seen = recorded(index, Request(queries, k, 2))
        assert_same(found, reference.nearest(table, k))
        assert seen.total("queries projected") == len(queries) or k == 200
    radii = np.sort(table, axis=1)[:, 5]
    counts = np.diff(search_within(index, queries, radii, 1)[0])
    np.testing.assert_array_equal(counts, (table <= radii[:, None]).sum(axis=1))


@pytest.mark.parametrize("n_queries", [1, 7, 37, 100])
def test_a_small_block_takes_its_panels_in_runs_and_rests_among_them(n_queries):
    rows, queries, _ = flat(20_000, 128, 100)
    index = index_of(rows)
    recorded(index, Request(queries, 5))
    projection = index.largest.ledger.peek("projection")
    scan = Scan(index.metric, index.rows, len(rows), projection.whole.packed, projection, False)
    queries[1::3] = 3 * gaussian(1, 128, 33).queries * rows.std()  # Most rows pass on short codes.
    for some in queries[:n_queries], queries[1 : n_queries + 1]:
        found, outcomes, _ = search_in_blocks(scan, Request(some, 20, 2))
        settled = outcomes == EXACT  # A far query may pass too many rows on its whole code too.
        assert settled.mean() > 0.9 or not ISA.byte_dot  # AVX2 rounds queries more coarsely.
        table = all_distances(some, index.rows, index.metric, 2)[settled]
        assert_same([each[settled] for each in found], reference.nearest(table, 20))


def test_the_whole_codes_are_kept_once_and_packed_again_if_their_panels_are_wanted(steer):
    rows, queries = np.split(flat_values(256), [1601])
    index = index_of(rows)
    expected = recorded(index, Request(queries, 5))[0]
    assert not index.largest.ledger.has(("codes", 0))
    assert recorded(index, Request(queries, 5))[1].total("rows packed") == 0
    steer(forbid=["projection"])
    found, seen = recorded(index, Request(queries, 5))
    assert_same(found, expected)
    assert seen.total("rows packed") == len(rows)


def test_no_axes_are_sought_for_wide_rows_that_spread_in_far_more_directions():
    rng = np.random.default_rng(0)
    rows = np.pad(rng.standard_normal((1601, 450)), [(0, 0), (0, 550)])
    index = index_of(rows)
    grid = packed_with(codecs_for(index.metric.space, 1000)[0], index).grid
    assert axes.find_axes(index.metric, grid, index.rows, np.arange(len(rows)), 1) is None


def depth_for(rows, queries):
    return recorded(index_of(rows), Request(queries, 1))[1].total("axes in use")


@pytest.mark.parametrize("name", ["ragged width", "outliers"])
def test_a_join_on_short_codes(name, steer):
    steer(force=["self_join"])
    index = index_of(rows := INPUTS[name]())
    found, seen = recorded(index, Request(index.rows, 4, 2, eligible=leaving_out(len(rows))))
    assert seen.entries("self_join")[0].total("queries projected") == len(rows)
    others = ~np.eye(len(rows), dtype=bool)
    table = all_distances(rows, index.rows, index.metric, 2)
    assert_same(found, reference.nearest(table, 4, others))


@pytest.mark.parametrize("name", INPUTS)
def test_axes_stretch_no_vector(name):
    index = index_of(INPUTS[name]())
    (metric, rows), width = (index.metric, index.rows), index.rows.shape[1]
    grid = packed_with(codecs_for(metric.space, width)[0], index).grid
    found = axes.find_axes(metric, grid, rows, np.arange(len(rows)), 1)
    strips = axes.leading_axes(found, 64, width)
    assert 0.99 < np.linalg.norm(np.hstack(strips).astype(np.float64), 2) < 1


def test_choosing_axes_raises_no_floating_point_error():
    rows = flat_values(256) * np.where(np.arange(256) == 7, 1e-30, 1.0)
    with np.errstate(all="raise"):
        assert depth_for(rows, rows[:40])


def test_the_depth_follows_the_data():
    def depth(n_directions):
        rng = np.random.default_rng(0)
        values = rng.standard_normal((20_040, n_directions)) @ rng.standard_normal(
            (n_directions, 256)
        )
        return depth_for(*np.split(values, [20_000]))

    assert depth(8) == 16 < depth(60) <= 80


def test_no_axes_where_they_would_not_pay():
    rows, queries, _ = gaussian(1601, 256, 40)
    assert depth_for(rows.astype(np.float64), queries) == 0
    assert depth_for(rows + 3.0 * (np.arange(1601) % 2)[:, None], queries) == 0
