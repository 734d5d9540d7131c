"""A radius as a request of its own: its lists, their memory, and the sorting of their entries."""

import gc
import tracemalloc

import numpy as np
import pytest
from scipy import sparse

from knn_numba import KDTree, NearestNeighbors
from knn_numba.runtime.record import recording
from knn_numba.search import topk
from knn_numba.search.plan.execute import search
from knn_numba.search.request import OutOfRoomError, Request, Within
from tests import reference
from tests.reference import assert_same, index_of

RNG = np.random.default_rng(0)
ROWS, QUERIES = np.split(RNG.random((5600, 2)), [5000])


@pytest.mark.parametrize("algorithm", ["kd_tree", "cover_tree", "brute"])
def test_each_query_is_searched_once(algorithm):
    radii = np.where(np.arange(len(QUERIES)) % 50 == 49, 2.0, 0.01)
    with recording() as seen:
        found = NearestNeighbors(algorithm=algorithm).fit(ROWS).radius_neighbors(QUERIES, radii)
    expected = reference.within(reference.euclidean(QUERIES, ROWS), radii[:, None])
    assert_same(map(np.concatenate, found), expected[1:])
    assert sum(each.n_queries for each in seen.entries("search")) == len(QUERIES)


def peak_and_rest(job):
    """Return the most bytes that a job holds, and those that it leaves behind."""
    job()
    tracemalloc.start()
    try:
        job()
        gc.collect()
        return tracemalloc.get_traced_memory()[::-1]
    finally:
        tracemalloc.stop()


def test_a_count_lists_no_row():
    tree = KDTree(ROWS)
    assert (tree.query_radius(QUERIES, 2.0, count_only=True) == len(ROWS)).all()
    peak, _ = peak_and_rest(lambda: tree.query_radius(QUERIES, 2.0, count_only=True))
    assert peak < len(ROWS) * len(QUERIES) / 4


@pytest.mark.parametrize("algorithm", ["kd_tree", "brute"])
def test_a_count_refuses_a_distance_that_overflows(algorithm):
    rows = np.r_[ROWS, [[1e200, 1e200]]]
    model = NearestNeighbors(algorithm=algorithm, metric="sqeuclidean").fit(rows)
    with pytest.raises(ValueError, match="overflows"):
        list(model._blocks_within(model._request(QUERIES[:9]), np.inf, only_counts=True))


def test_lists_are_given_back_after_a_search_and_after_an_error():
    index, request = index_of(ROWS), Request(QUERIES, 1, 2, np.full(len(QUERIES), 2.0))

    def job():
        search(index, request._replace(within=Within.of()))
        with pytest.raises(OutOfRoomError):
            search(index, request._replace(within=Within.of(room=500_000)))

    peak, rest = peak_and_rest(job)
    assert rest < 100_000 < 16 * len(ROWS) * len(QUERIES) < peak


def test_merging_the_hits_of_segments_takes_little_memory_for_each_query(steer):
    steer(forbid=["compact"])
    model, queries = NearestNeighbors().fit(ROWS).partial_fit(QUERIES), np.tile(QUERIES, (200, 1))
    assert model.radius_neighbors_graph(queries, 0).nnz == len(queries)
    assert peak_and_rest(lambda: model.radius_neighbors_graph(queries, 0))[0] < 400 * len(queries)


@pytest.mark.parametrize("size", [33, 34, 40, 41, 500, 3000])
@pytest.mark.parametrize(
    "spread",
    [
        lambda values: values,
        lambda values: -values,
        lambda values: values**40,  # Most lie in one bucket.
        lambda values: np.rint(values * len(values[0]) / 20),  # A bucket outruns a vector.
        lambda values: 0 * values,
        lambda values: values * 5e-321,  # The scale overflows.
        lambda values: (values - 0.5) * 1.7e308 * 2,  # The range overflows.
        lambda values: np.where(values > 0.9, np.inf, values),
    ],
)
def test_entries_are_sorted_however_their_distances_are_spread(spread, size):
    values = spread(RNG.random((5, size)))
    assert_same(topk.smallest(values, size, 1), reference.nearest(values, size))


def test_a_sparse_product_that_overflows_is_within_every_radius():
    rows = sparse.csr_array(1e200 * np.eye(600))
    with pytest.raises(ValueError, match="overflows"):
        NearestNeighbors(metric="inner_product").fit(rows).radius_neighbors(rows[:2], -np.inf)
