"""The bound by which a query skips a cluster. Each test fails without one of its terms."""

import numpy as np
import pytest

from knn_numba.distances.resolve import choose_metric
from knn_numba.search.brute.clusters import Clusters
from knn_numba.search.pairwise import all_distances
from knn_numba.search.request import Request
from tests import reference
from tests.reference import assert_same, index_of, recorded


def is_kept(name, centre, row, query):
    """Say whether a cluster with this row on its edge is searched, if the row is at the limit."""
    centre, row, query = (np.array([each], float) for each in (centre, row, query))
    metric = choose_metric(name).build(centre)
    with np.errstate(over="ignore"):
        radius, limit, gap = (
            metric.distance(a[0], b[0]) for a, b in ((centre, row), (query, row), (centre, query))
        )
    return Clusters(metric, centre, radius).may_hold(metric, 0, np.c_[gap], np.r_[limit]).item()


@pytest.mark.parametrize(
    ("name", "row", "query"),
    [
        pytest.param("euclidean", [10], [10.1], id="the radius"),
        pytest.param("euclidean", [0.1], [10.1], id="the limit"),
        pytest.param("sqeuclidean", [1], [2], id="a factor of 2 for squares"),
        pytest.param("sqeuclidean", [1.5e-162], [3e-162], id="underflow"),
        pytest.param("sqeuclidean", [0.7e154], [1.4e154], id="overflow"),
    ],
)
def test_a_row_at_the_limit_keeps_its_cluster(name, row, query):
    assert is_kept(name, [0], row, query)


def test_the_factor_allows_for_rounding():
    steps = np.random.default_rng(0).random((200, 3))
    assert all(is_kept("sqeuclidean", 0.1 + 0 * step, 0.1 + step, 0.1 + 2 * step) for step in steps)


def test_a_metric_without_triangles_skips_nothing():
    metric, rows = choose_metric("braycurtis").build(np.ones((1, 1))), np.ones((1, 1))
    assert Clusters(metric, rows, 0.01).may_hold(metric, 0, np.c_[1.0], np.r_[0.01]).item()


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_a_query_scans_only_its_own_cluster(metric):
    rng = np.random.default_rng(0)
    values = 300 * rng.standard_normal((4, 64))[rng.integers(4, size=10_050)]
    rows, queries = np.split(values + rng.standard_normal(values.shape), [10_000])
    found, seen = recorded(index := index_of(rows, metric=metric), Request(queries, 5))
    assert_same(found, reference.nearest(all_distances(queries, rows, index.metric, 1), 5))
    assert seen.answered("clusters") == len(queries)
    assert sum(each.n_queries for each in seen.entries("scan")) == len(queries)
