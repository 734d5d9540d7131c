"""The filter on short codes. ``test_instruction_sets`` reruns this file at each level."""

import numpy as np
import pytest

from asv_benchmarks.workloads import flat, gaussian
from knn_numba.runtime.cpu import ISA
from knn_numba.search.brute import axes
from knn_numba.search.brute.codes import codecs_for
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
