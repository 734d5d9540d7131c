"""What holds for every index."""

import numpy as np
import pytest

from asv_benchmarks.hard_inputs import HARD_INPUTS
from asv_benchmarks.workloads import gaussian
from knn_numba import NearestNeighbors
from knn_numba.distances.resolve import choose_metric
from knn_numba.runtime.arrays import read_only
from knn_numba.runtime.cpu import ISA
from knn_numba.runtime.record import recording
from knn_numba.search import tree
from knn_numba.search.cover_tree import build as cover
from knn_numba.search.pairwise import all_distances
from knn_numba.search.plan.execute import search
from knn_numba.search.radius import blocks_within
from knn_numba.search.request import Request
from tests import reference
from tests.reference import ALGORITHMS, assert_same, index_of, recorded, search_within

RNG = np.random.default_rng(0)
WEIGHTS = np.array([2.0, 0.0, 0.3, 1.0, 5.0])
NORMS = ["brute", "kd_tree", "cover_tree"]
METRICS = [
    ("sqeuclidean", {}, ["brute", "kd_tree"]),
    ("manhattan", {}, NORMS),
    ("chebyshev", {}, NORMS),
    ("minkowski", {"p": 3}, NORMS),
    ("minkowski", {"p": 1.5, "w": WEIGHTS}, NORMS),
    ("minkowski", {"p": 0.5}, ["brute", "kd_tree"]),
    ("minkowski", {"p": 400}, NORMS),
    ("minkowski", {"p": 2, "w": WEIGHTS}, NORMS),
    ("seuclidean", {}, NORMS),
    ("cosine", {}, ["brute", "kd_tree"]),
    ("correlation", {}, ["brute", "kd_tree"]),
    ("mahalanobis", {}, NORMS),
    ("haversine", {}, NORMS),
    ("canberra", {}, ["brute", "cover_tree"]),
    ("hamming", {}, ["brute", "cover_tree"]),
    ("jaccard", {}, ["brute", "cover_tree"]),
    ("braycurtis", {}, ["brute"]),
    ("nan_euclidean", {}, ["brute"]),
]


@pytest.mark.parametrize("algorithm", [*ALGORITHMS, "auto"])
@pytest.mark.parametrize("name", HARD_INPUTS)
def test_hard_inputs(name, algorithm):
    rows, queries, k = HARD_INPUTS[name](1, 2500)
    table = reference.euclidean(queries[:40], rows)
    index = index_of(rows, algorithm)
    assert_same(search(index, Request(queries[:40], k, 2)), reference.nearest(table, k))
    radius = np.sort(table[0])[min(30, len(rows) - 1)]  # A row lies exactly on it.
    assert_same(search_within(index, queries[:40], radius, 2), reference.within(table, radius))


@pytest.mark.usefixtures("any_angles")
@pytest.mark.parametrize(("metric", "parameters", "algorithms"), METRICS)
def test_every_metric_gives_the_same_bits_or_is_refused(metric, parameters, algorithms):
    rng = np.random.default_rng(0)
    shape = 1540, 2 if metric == "haversine" else 5
    smooth, tied = rng.standard_normal(shape), rng.integers(-1, 3, shape).astype(float)
    for values in (smooth, tied, smooth + 1e8):
        rows, queries = np.split(values, [1500])
        for algorithm in ALGORITHMS:
            if algorithm not in algorithms:
                with pytest.raises(ValueError, match=f"cannot be exact.*auto, {algorithms[0]}"):
                    index_of(rows, algorithm, metric, **parameters)
                continue
            index = index_of(rows, algorithm, metric, **parameters)
            table = all_distances(queries, index.rows, index.metric, 2)
            assert_same(search(index, Request(queries, 7, 2)), reference.nearest(table, 7))
            assert_same(
                search(index, Request(queries[:1], 60, 1)), reference.nearest(table[:1], 60)
            )
            radius = np.sort(table[0])[20]
            assert_same(search_within(index, queries, radius, 2), reference.within(table, radius))


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("n_rows", [1, 31, 32, 33, 511, 513, 8192, 8193, 16_385, 40_000])
def test_sizes_around_leaves_and_nodes(algorithm, n_rows):
    rows, queries = np.split(RNG.integers(0, 40, (n_rows + 300, 3)).astype(float), [n_rows])
    k = min(n_rows, 9)
    found = search(index_of(rows, algorithm), Request(queries, k, 2))
    expected = reference.nearest(reference.euclidean(queries[:20], rows), k)
    assert_same([part[:20] for part in found], expected)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_threads_and_batches_change_nothing(algorithm):
    rows, queries = np.split(RNG.integers(0, 9, (200_500, 6)).astype(float), [200_000])
    index = index_of(rows, algorithm)
    whole = search(index, Request(queries, 70, 1))
    assert_same(search(index, Request(queries, 70, 5)), whole)
    for span in (slice(0, 1), slice(7, 30)):
        assert_same(search(index, Request(queries[span], 70, 4)), [part[span] for part in whole])


def test_a_radius_for_each_query_and_very_uneven_counts():
    rows, queries = np.split(RNG.standard_normal((3100, 2)), [3000])
    radii = RNG.choice([0.0, 0.05, 1.0, np.inf], len(queries))
    expected = reference.within(reference.euclidean(queries, rows), radii[:, None])
    assert_same(search_within(index_of(rows), queries, radii, 2), expected)


def test_distances_that_overflow_are_refused():
    rows = np.array([[1e200], [-1e200]])
    with pytest.raises(ValueError, match="sqeuclidean distance overflows"):
        NearestNeighbors(metric="sqeuclidean").fit(rows).kneighbors(rows, 2)


def cover_tree_of(rows, leaf_size):
    rows = read_only(np.ascontiguousarray(rows))
    return cover.build(rows, choose_metric("euclidean").build(rows), leaf_size, 2)


@pytest.mark.parametrize(
    "name", ["f32_control", "geometric_spacing", "mostly_duplicates", "f32_lat_lon"]
)
def test_cover_tree_invariants(name):
    rows = HARD_INPUTS[name](0, 600)[0]
    nodes, order, gaps, _ = cover_tree_of(rows, 1)
    table = reference.euclidean(rows[order], rows[order])
    assert sorted(order) == list(range(len(rows)))
    assert (nodes[0]["start"], nodes[0]["stop"]) == (0, len(rows))
    for start, loose, stop, first, n_children, radius, _ in nodes:
        assert radius == table[start, start:stop].max()
        np.testing.assert_array_equal(gaps[loose:stop], table[start, loose:stop])
        if n_children == 0:
            assert radius == 0
            continue
        children, reach = nodes[first : first + n_children], cover.cover_of(np.array(radius))
        centres = children["start"]
        assert reach < radius <= reach * cover.BASE * (1 + 1e-12)
        assert [*centres, loose] == [start, *children["stop"]]  # Nesting, and no row is lost.
        assert (children["radius"] <= reach).all()  # Covering.
        assert (table[np.ix_(centres, centres)][np.triu_indices(n_children, 1)] > reach).all()
        np.testing.assert_array_equal(children["offset"], table[start, centres])
        assert loose == stop or n_children == cover.MAX_CHILDREN


def test_equidistant_rows_do_not_all_become_children():
    assert len(cover_tree_of(np.eye(700), 30).nodes) == 1 + cover.MAX_CHILDREN


def test_the_kd_tree_does_not_walk_through_duplicates():
    index = index_of(RNG.integers(0, 2, (100_000, 2)).astype(float), "kd_tree")
    assert (
        0 < recorded(index, Request(np.array([[0.0, 0.0], [0.3, 0.9]]), 5))[1].total("visits") < 200
    )


def test_a_row_without_direction_does_not_stop_the_kd_tree_pruning():
    rows = RNG.standard_normal((20_000, 3))
    rows[0] = 0
    _, seen = recorded(index_of(rows, "kd_tree", "cosine"), Request(rows[1:2], 5))
    assert 0 < seen.total("visits") < 20


def test_the_cover_tree_prunes_nothing_on_an_infinite_distance():
    def walled(a, b):
        return abs(a[0] - b[0]) if (a[0] < 0) == (b[0] < 0) else np.inf

    rows, queries = np.split(RNG.standard_normal((230, 1)), [200])
    table = np.where((queries < 0) == (rows.T < 0), np.abs(queries - rows.T), np.inf)
    found = search(index_of(rows, "cover_tree", walled, leaf_size=2), Request(queries, 120, 1))
    assert_same(found, reference.nearest(table, 120))


def test_radius_blocks_stay_small_when_queries_turn_dense():
    queries = np.r_[np.full(2000, 99.0), np.zeros(5000)][:, None]
    blocks = blocks_within(index_of(RNG.random((2000, 1))), Request(queries, 1, 2, np.ones(7000)))
    sizes = [len(rows) for _, _, rows in blocks]
    assert sum(sizes) == 2000 * 5000
    assert max(sizes) <= 2**22


def chosen_for(rows, metric="euclidean"):
    return NearestNeighbors(metric=metric).fit(rows).algorithm_


def test_auto_goes_by_how_well_a_sample_prunes():
    plane = RNG.standard_normal((50_000, 2))
    assert chosen_for(plane) == "kd_tree"
    assert chosen_for(plane @ RNG.standard_normal((2, 24))) == "kd_tree"
    assert chosen_for(RNG.standard_normal((50_000, 24))) == "brute"
    assert chosen_for(plane + 9, "canberra") == "cover_tree"
    assert chosen_for(plane[:100]) == "brute"


@pytest.mark.parametrize("n_rows", [5_000, 50_000])
def test_auto_knows_where_the_tree_stops_winning(n_rows):
    """At these sizes it takes half of brute force's time on 6 columns, and over twice it on 12."""
    assert chosen_for(gaussian(n_rows, 6, 0).rows) == "kd_tree"
    if ISA.multiplies_bytes:
        assert chosen_for(gaussian(n_rows, 12, 0).rows) == "brute"


def test_an_unknown_algorithm_is_refused():
    with pytest.raises(ValueError, match=r"algorithm must be one of.*'octree'"):
        index_of(np.eye(2), "octree")


def test_auto_tries_a_tree_on_wide_rows_only_if_some_are_near():
    sheet = RNG.standard_normal((200_000, 2)) @ RNG.standard_normal((2, 24))
    assert chosen_for(sheet) == "kd_tree"
    with recording() as seen:
        chosen_for(RNG.standard_normal((5_000, 24)))
    assert (
        seen.entries("brute force")[0].reason == "the rows spread in too many directions for a tree"
    )


@pytest.mark.parametrize("algorithm", ["kd_tree", "cover_tree"])
def test_a_walk_that_pauses_gives_the_same_answers(algorithm, steer, monkeypatch):
    rows, queries = np.split(np.random.default_rng(0).standard_normal((1050, 3)), [1000])
    index, pauses = index_of(rows, algorithm), []
    steer(walk_seconds=0)
    monkeypatch.setattr(tree, "checkpoint", lambda: pauses.append(1))
    expected = reference.nearest(reference.euclidean(queries, rows), 4)
    assert_same(search(index, Request(queries, 4, 1)), expected)
    assert len(pauses) == len(queries)


def test_algorithm_says_what_auto_chose():
    wide = np.random.default_rng(0).standard_normal((20_000, 64))
    assert NearestNeighbors().fit(wide).algorithm_ == "brute"
    assert NearestNeighbors().fit(wide[:, :2]).algorithm_ == "kd_tree"
