"""The shortcuts that a filter allows: keys in a tree's boxes, forests, and reading a subset."""

import numpy as np
import pytest
from scipy import sparse

from knn_numba import NearestNeighbors, pairwise_distances
from knn_numba.filters import Before, Different, Same
from knn_numba.runtime.arrays import read_only
from knn_numba.runtime.record import recording
from knn_numba.search.plan.execute import search
from knn_numba.search.request import NO_ROW, Eligible, Request
from tests import reference
from tests.reference import assert_same, index_of

RNG = np.random.default_rng(0)
N_ROWS, N_QUERIES = 20_000, 300
ROWS, QUERIES = np.split(RNG.uniform(-1.5, 1.5, (N_ROWS + N_QUERIES, 2)).round(2), [N_ROWS])


def both(values):
    """Return the keys of the rows and of the queries, and the latter as a column too."""
    return values[:N_ROWS], values[N_ROWS:], values[N_ROWS:, None]


SIZE = N_ROWS + N_QUERIES
UNEVEN = both(RNG.zipf(1.3, SIZE) % 500)  # From a quarter of the rows down to one.
MOSTLY = both(RNG.integers(1, 4, SIZE) * (RNG.random(SIZE) < 0.1))
SHOPS, DAYS = (
    both(np.where(RNG.random(SIZE) < 0.1, np.nan, RNG.integers(n, size=SIZE))) for n in (5, 9)
)
TIMES, MASK = both(RNG.random(SIZE)), RNG.random(N_ROWS) < 0.05
FILTERS = {
    "each key": (Same(*UNEVEN[:2]), UNEVEN[0] == UNEVEN[2]),
    "all keys but one": (Different(*MOSTLY[:2]), MOSTLY[0] != MOSTLY[2]),
    "the first keys": (Before(*TIMES[:2]), TIMES[0] < TIMES[2]),
    "a mask": (MASK, np.tile(MASK, (N_QUERIES, 1))),
    "joint keys": (
        Same(*SHOPS[:2]) & Before(*TIMES[:2]) & Same(*DAYS[:2]) & Same(*MOSTLY[:2]),
        (SHOPS[0] == SHOPS[2])
        & (TIMES[0] < TIMES[2])
        & (DAYS[0] == DAYS[2])
        & (MOSTLY[0] == MOSTLY[2]),
    ),
}


def check(model, queries, table, where, eligible, k):
    """Compare the k nearest with the reference, and then the rows within a radius."""
    found = model.kneighbors(queries, k, where=where)
    assert_same(found, reference.padded_nearest(table, k, eligible))
    radii = np.partition(table, 5 * k, axis=1)[:, 5 * k]
    found = map(np.concatenate, model.radius_neighbors(queries, radii, where=where))
    assert_same(found, reference.within(table, radii[:, None], eligible)[1:])


@pytest.mark.parametrize(("metric", "k"), [("euclidean", 1), ("euclidean", 40), ("haversine", 5)])
@pytest.mark.parametrize("name", FILTERS)
def test_a_forest_is_built_once_and_gives_the_reference_bits(name, metric, k, steer):
    steer(force=["subsets"], forbid=["subset_scan"])
    model = NearestNeighbors(metric=metric, algorithm="kd_tree").fit(ROWS)
    table = pairwise_distances(QUERIES, ROWS, metric=metric)
    with recording() as first:
        check(model, QUERIES, table, *FILTERS[name], k)
    with recording() as second:
        model.kneighbors(QUERIES, k, where=FILTERS[name][0])
    assert first.total("subsets indexed") > second.total("subsets indexed") == 0
    assert second.entries("subsets")[0].total("visits")


def test_few_queries_read_their_subsets_until_a_forest_is_paid_for():
    model, groups = NearestNeighbors().fit(ROWS), np.arange(N_ROWS) % 500
    with recording() as seen:
        model.kneighbors(QUERIES[:2], where=Same(groups, [3, 4]))
    assert (seen.total("subsets indexed"), seen.total("rows measured")) == (0, 80)
    with recording() as seen:
        model.kneighbors(where=Same(groups))
    assert (seen.total("subsets indexed"), seen.total("rows measured")) == (500, 0)


@pytest.mark.parametrize(
    "where",
    [Before(ROWS[:, 0], QUERIES[:, 0] - 1), Different(ROWS[:, 0] // 1, QUERIES[:, 0] // 1)],
)
def test_a_tree_passes_over_the_boxes_that_hold_no_eligible_row(where, steer):
    steer(forbid=["subsets"])
    with recording() as seen:
        NearestNeighbors(algorithm="kd_tree").fit(ROWS).kneighbors(QUERIES, where=where)
    assert 0 < seen.total("visits") < 20 * N_QUERIES


@pytest.mark.parametrize("force", [[], ["subsets"]])
def test_a_range_may_start_or_end_anywhere_and_may_wrap(force, steer):
    steer(force=force, forbid={"subsets"} - {*force})
    keys = ((ROWS[:, :1] + 1.5) * 3).astype(np.uint64)
    edges = np.array([0, 1, 4, 9, 10, 2**63 - 1, 2**63, 2**64 - 5, 2**64 - 1], np.uint64)
    ranges = np.stack(np.meshgrid(edges, edges), axis=-1).reshape(-1, 1, 2)
    queries, is_eligible = QUERIES[: len(ranges)], keys.T - ranges[:, :, 0] < ranges[:, :, 1]
    request = Request(queries, 3, eligible=Eligible(read_only(keys), ranges), is_filtered=True)
    distances, rows = reference.padded_nearest(reference.euclidean(queries, ROWS), 3, is_eligible)
    found = search(index_of(ROWS, "kd_tree"), request)
    assert_same(found, (distances, np.where(rows < N_ROWS, rows, NO_ROW)))


def test_small_groups_of_sparse_rows_are_measured_and_not_scanned():
    rows = RNG.random((3000, 400)) * (RNG.random((3000, 400)) < 0.02)
    groups, model = np.arange(3000) % 300, NearestNeighbors().fit(sparse.csr_array(rows))
    table, eligible = reference.euclidean(rows[:30], rows), groups[:30, None] == groups
    with recording() as seen:
        check(model, sparse.csr_array(rows[:30]), table, Same(groups, groups[:30]), eligible, 4)
    assert (seen.total("rows measured"), seen.total("rows scanned")) == (2 * 30 * 10, 0)


@pytest.mark.parametrize("n_rows", [64, 1024])
@pytest.mark.parametrize("k", [1, 20])
def test_queries_that_share_a_subset_measure_few_of_its_rows(k, n_rows, steer):
    steer(force=["subsets"], forbid=["subset_index"], screen_rows=n_rows)
    rows, queries = np.split(RNG.standard_normal((3150, 37)), [3000])
    groups, own, mask = (
        RNG.integers(3, size=3000),
        RNG.geometric(0.7, 150) - 1,
        RNG.random(3000) < 0.5,
    )
    model, table = NearestNeighbors(algorithm="brute").fit(rows), reference.euclidean(queries, rows)
    with recording() as seen:
        check(model, queries, table, Same(groups, own) & mask, (own[:, None] == groups) & mask, k)
    assert 0 < seen.total("rows measured") < 150 * 10 * k + 150 * 20


def around(centre, scale):
    return centre + scale * np.random.default_rng(1).standard_normal((48, 32))


def from_the_origin(row):
    return np.vstack([np.zeros((8, len(row))), row * (1 + np.arange(40)[:, None] * 1e-9)])


# Under this factor, the large columns of these rows cancel.
FACTOR = np.eye(32) - 3 * np.eye(32, k=-1)
CANCELLING = around(0, 1)[:, :1] * 3.0 ** np.arange(32)[::-1]


@pytest.mark.parametrize(
    ("values", "parameters"),
    [
        pytest.param(around(1e5, 1), None, id="rounding the points"),
        # Each square is just over half of the last place of its sum, which so is rounded up.
        pytest.param(from_the_origin(np.r_[[1] * 16, [1.01 * 2**-12] * 3200]), None, id="sums"),
        pytest.param(from_the_origin(np.full(32, (0.6 * 2**-149) ** 0.5)), None, id="underflow"),
        pytest.param(around(1e100, 1e90), None, id="points beyond float32"),
        pytest.param(CANCELLING, {"VI": FACTOR @ FACTOR.T}, id="the points' own errors"),
    ],
)
def test_the_screen_keeps_a_row_that_lies_on_the_limit(values, parameters, steer):
    """Each case fails without one term of the ceiling in ``docs/internals/proofs.md``."""
    steer(force=["subsets"], forbid=["subset_index"])
    metric, (queries, rows) = "mahalanobis" if parameters else "euclidean", np.split(values, [8])
    model = NearestNeighbors(metric=metric, metric_params=parameters, algorithm="brute").fit(rows)
    table, mask = pairwise_distances(queries, rows, metric, **parameters or {}), np.arange(40) < 25
    for radii in table[:, mask].T:
        with recording() as seen:
            found = map(np.concatenate, model.radius_neighbors(queries, radii, where=mask))
        assert_same(found, reference.within(table, radii[:, None], mask)[1:])
        assert seen.total("rows screened") == 8 * 25
