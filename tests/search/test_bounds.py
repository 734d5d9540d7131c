"""A test for each term of the bounds in ``docs/internals/proofs.md``, which fails without it.

Errors are checked against exact arithmetic, and tests on inputs at their very edge.
``test_instruction_sets`` reruns this file at each level.
"""

import math
from fractions import Fraction

import numpy as np
import pytest

from knn_numba.distances.metric import Space
from knn_numba.runtime import record
from knn_numba.runtime.cpu import ISA
from knn_numba.runtime.instructions import LANE_OFFSET
from knn_numba.search.brute import join
from knn_numba.search.brute.blocks import search_in_blocks
from knn_numba.search.brute.candidates import EXACT
from knn_numba.search.brute.codes import Float32, Int8, codecs_for
from knn_numba.search.brute.pack import ERROR, SCALE
from knn_numba.search.brute.projection import project_rows, unpacked
from knn_numba.search.brute.state import Scan, ScanState
from knn_numba.search.brute.tile import OWN_ERROR, WEIGHT
from knn_numba.search.pairwise import all_distances
from knn_numba.search.plan.execute import search
from knn_numba.search.request import Request
from tests import reference
from tests.reference import assert_same, index_of, packed_with, search_within

RNG = np.random.default_rng
exact = np.vectorize(lambda value: Fraction(float(value)), otypes=[object])
needs_bytes = pytest.mark.skipif(not ISA.multiplies_bytes, reason="only int8 codes are projected")


def decoded(packed):
    """Return each slot's rounded point, exactly, and its stored error."""
    codes = np.ascontiguousarray(packed.panels.swapaxes(1, 2)).view(packed.codec.part)
    shift = LANE_OFFSET if isinstance(packed.codec, Int8) else 0
    points = (exact(codes) - shift) * exact(packed.terms[:, SCALE, :, None])
    return points.reshape(packed.rows.size, -1), packed.terms[:, ERROR].ravel()


def assert_covered(true_points, points, errors, order=2):
    gaps = true_points - points[:, : true_points.shape[1]]
    assert (np.sum(abs(gaps) ** order, axis=1) <= exact(errors) ** order).all()


NORMAL = RNG(0).standard_normal((64, 4))
MIXING = RNG(1).standard_normal((4, 4)) + 2 * np.eye(4)
WEIGHTS = np.array([0.3, 0.7, 1.1, 1.9])


@pytest.mark.parametrize(
    ("rows", "metric", "parameters"),
    [
        pytest.param(NORMAL, "euclidean", {}, id="the codec's rounding"),
        pytest.param(NORMAL, "manhattan", {}, id="the rounding of bytes on one grid"),
        pytest.param(NORMAL + 1e14, "seuclidean", {"V": WEIGHTS}, id="the grid's error"),
        pytest.param(
            NORMAL + 1e13 * np.array([1, 1, 0, 0]),
            "mahalanobis",
            {"VI": np.eye(4) * 1e-9 + np.outer([1, -1, 0, 0], [1, -1, 0, 0]) / 3},
            id="the embedding's error",
        ),
    ],
)
def test_a_stored_error_covers_all_that_was_lost(rows, metric, parameters):
    index = index_of(rows, metric=metric, **parameters)
    factor = (
        index.metric.factor[:, :4] if metric == "mahalanobis" else np.diag(index.metric.weights)
    )
    for codec in codecs_for(index.metric.space, 4):
        packed = packed_with(codec, index)
        points = (exact(rows) @ exact(factor) - exact(packed.grid.centre[:4])) * Fraction(
            packed.grid.unit
        )
        order = 1 if index.metric.space is Space.MANHATTAN else 2
        assert_covered(points[packed.rows.ravel()], *decoded(packed), order)


def scan_of(index, packed, projection=None):
    """Describe a scan with cautious limits, so that only the bounds decide which rows pass."""
    return Scan(index.metric, index.rows, len(index.rows), packed, projection, optimistic=False)


def search_one_by_one(index, queries, k):
    """Ask each query by itself, and check that the kernel for few queries answered."""
    with record.recording() as seen:
        found = [search(index, Request(query[None], k)) for query in queries]
    assert seen.answered("few_queries") == len(queries)
    return map(np.vstack, zip(*found, strict=True))


def assert_rows_on_the_radius_pass(index, codec, queries, projection=None, packed=None):
    """Search with a radius that is exactly each query's distance to its nearest row."""
    expected = reference.nearest(all_distances(queries, index.rows, index.metric, 1), 1)
    scan = scan_of(index, packed or packed_with(codec, index), projection)
    found, outcomes, _ = search_in_blocks(scan, Request(queries, 1, 1, expected[0][:, 0]))
    assert (outcomes == EXACT).all()
    assert_same(found, expected)


def test_the_tile_allows_for_the_errors_of_both_sides():
    """In one column the errors lie along the gap, where the bound has nothing to spare."""
    values = np.c_[np.ones(400), RNG(0).random(400)] * np.where(np.arange(400) % 2, 1, -1)[:, None]
    for metric in ("euclidean", "manhattan"):
        index = index_of(values[:64], metric=metric)
        for codec in codecs_for(index.metric.space, 2):
            assert_rows_on_the_radius_pass(index, codec, values[64:])


def symmetric(rows):
    """Add rows that put the grid's centre at zero, with a unit of one."""
    return np.vstack([rows, np.outer(np.arange(4 * len(rows)) % 3 - 1, np.eye(rows.shape[1])[0])])


def test_the_tile_allows_for_its_own_float32_roundings():
    """The codes are exact and the distances zero, so that nothing else gives any room."""
    rows = (
        np.c_[np.full(200, 127), RNG(0).integers(-127, 128, (200, 3))]
        * (1 + np.arange(200) / 256)[:, None]
    )
    index = index_of(symmetric(rows))
    assert_rows_on_the_radius_pass(index, codecs_for(Space.EUCLIDEAN, 4)[-1], rows)


def test_the_float32_tile_allows_for_the_width_of_its_sum():
    """Each product after the first is just under half a unit in the last place, and is lost."""
    row = np.r_[127, np.full(2000, 0.0218)][None]
    index = index_of(symmetric(row))
    codec = codecs_for(Space.EUCLIDEAN, row.shape[1])[-1]
    assert isinstance(codec, Float32)
    assert_rows_on_the_radius_pass(index, codec, row)


def test_the_limit_has_a_margin_for_the_rounding_of_a_distance():
    """Bits have no error, and 49 * (1 / 49) is less than 1."""
    index = index_of(RNG(0).integers(0, 2, (40, 49)).astype(float), metric="hamming")
    limits = []
    for count in range(1, 49):
        request = Request(index.rows[:1], 1, 1, np.array([count / 49]))
        packed = packed_with(codecs_for(Space.HAMMING, 49)[0], index)
        state = ScanState(scan_of(index, packed), request, 1, 9)
        state.code(0, request.values())
        limits.append(float(state.candidates.states["limit"][0]) / count)
    assert min(limits) >= 1 + 2.0**-27  # The relative error that a metric's definition may have.


def test_a_join_allows_for_the_errors_on_the_rows_side():
    rows = np.c_[np.ones(300), RNG(0).random(300)] * np.where(np.arange(300) % 2, 1, -1)[:, None]
    index = index_of(rows)
    expected = reference.nearest(reference.euclidean(rows, rows), 2)
    packed = packed_with(codecs_for(Space.EUCLIDEAN, 2)[0], index)
    scan = scan_of(index, packed)
    found, outcomes, _ = join.join(scan, Request(index.rows, 2, 1, expected[0][:, 1]))
    assert (outcomes == EXACT).all()
    assert_same(found, expected)


def test_one_query_on_few_rows_allows_for_the_errors_of_both_sides(steer):
    steer(force=["few_queries"])
    values = np.c_[np.ones(900), RNG(0).random(900)] * np.where(np.arange(900) % 2, 1, -1)[:, None]
    index = index_of(values[:600])
    expected = reference.nearest(reference.euclidean(values[600:], values[:600]), 3)
    assert_same(search_one_by_one(index, values[600:], 3), expected)


def projected(rows, axes, metric="euclidean"):
    index = index_of(rows, metric=metric)
    packed = packed_with(codecs_for(index.metric.space, rows.shape[1])[0], index)
    return index, packed, project_rows(unpacked(packed, 1), axes[None].astype(np.float32), 1)


# On the second axes, the coordinates of rows with equal columns cancel to less than their rounding.
AXES = [np.linalg.qr(RNG(0).standard_normal((64, 16)))[0] * 0.999]
AXES.append(np.vstack([AXES[0][:32], -AXES[0][:32][::-1]]) * 0.7)


# Two layers of bytes keep only the first two columns of this axis, and the rows have neither.
FADING = np.outer(np.r_[0.9, 3e-3, np.full(62, 1.1e-5)], np.eye(16)[0])
RAMP = np.arange(64) - 31.0

SHORT_ERRORS = {  # Rows and axes.
    "both codecs' rounding": (RNG(1).standard_normal((64, 64)), AXES[0]),
    "the float32 product": (np.outer(RAMP, np.ones(64)), AXES[1]),
    "the rounding of the axes": (np.outer(RAMP, np.arange(64) >= 2), FADING),
}


@needs_bytes
@pytest.mark.parametrize(("rows", "axes"), SHORT_ERRORS.values(), ids=SHORT_ERRORS)
def test_short_errors_cover_all_that_was_lost(rows, axes):
    index, packed, projection = projected(rows, axes)
    axes, grid = exact(projection.axes[0]), packed.grid
    points = (exact(rows) - exact(grid.centre)) * Fraction(grid.unit) @ axes
    assert_covered(points[packed.rows.ravel()], *decoded(projection.short))

    state = ScanState(scan_of(index, packed, projection), Request(rows, 1), 1, 9)
    state.code(0, Request(rows, 1).values())
    words, terms = state.projected.coded
    codes = np.ascontiguousarray(words[:, :-1].swapaxes(1, 2)).view(np.int8).reshape(-1, 16)[:64]
    assert_covered(
        points, exact(codes) * exact(terms[:64, WEIGHT, None]) / -2, terms[:64, OWN_ERROR]
    )


@needs_bytes
def test_the_projection_filter_passes_rows_on_the_radius():
    """The rows vary along one of the axes alone, so that projecting them gives no room."""
    values = np.outer(RNG(0).uniform(-1, 1, 400), AXES[0][:, 0]) + np.outer(
        np.arange(400) % 2 * 2 - 1, AXES[0][:, 1:].sum(axis=1)
    )
    index, packed, projection = projected(values[:64], AXES[0] / 0.9990001)
    assert_rows_on_the_radius_pass(index, None, values[64:], projection, packed)


def count_lost_products(index, queries, packed, projection=None):
    """Give query i a radius on which row i lies exactly, and count the rows that are not found."""
    radii = np.diagonal(reference.inner_product(queries, index.rows)).copy()
    scan = scan_of(index, packed, projection)
    found, outcomes, _ = search_in_blocks(scan, Request(queries, len(index.rows), 1, radii))
    assert (outcomes == EXACT).all()
    return sum(query not in rows for query, rows in enumerate(found.rows))


# Bytes round the small columns of the first row to 0. Against the second row that error has the
# direction in which it counts most, and the third is rounded without any error of its own.
LOSSY = np.array([np.r_[1, np.full(63, 0.0038)], np.r_[0, np.ones(63)], np.eye(64)[1]])
# The large products cancel, and float32 loses each of the others on the way.
CANCELLING = np.array([np.r_[127, np.full(2000, 0.0218), last] for last in (127, -127)])

PRODUCTS = {  # Queries and rows.
    "the rows' rounding": (LOSSY[[1, 2]], symmetric(LOSSY[[0, 0]])),
    "the queries' rounding": (LOSSY[[0, 0]], symmetric(LOSSY[[1, 2]])),
    "the tile's product": (CANCELLING[:1], symmetric(CANCELLING[1:])),
    "the tile's offsets": (NORMAL[::-1] + 1e3, NORMAL + 1e3),
    "the defining sum": (NORMAL[::-1] + 1e13, NORMAL + 1e13),
    "the query's scale": (NORMAL[::-1] * 10.0 ** np.arange(-32, 32)[:, None], NORMAL + 1),
    "an outlier": (NORMAL, np.vstack([NORMAL[:1] * 1e200, NORMAL[1:]])),
    "underflow": (NORMAL[::-1] * 1e-162, NORMAL * 1e-162),
}


@pytest.mark.parametrize(("queries", "rows"), PRODUCTS.values(), ids=PRODUCTS)
def test_an_inner_product_on_the_radius_passes(queries, rows):
    index = index_of(rows, metric="inner_product")
    for codec in codecs_for(Space.PRODUCT, rows.shape[1]):
        assert count_lost_products(index, queries, packed_with(codec, index)) == 0


@pytest.mark.parametrize("name", ["the tile's product", "the tile's offsets"])
def test_inner_products_are_lost_without_the_tiles_allowance(name):
    queries, rows = PRODUCTS[name]
    index = index_of(rows, metric="inner_product")
    codec = codecs_for(Space.PRODUCT, rows.shape[1])[-1]._replace(slack=0.0)
    assert count_lost_products(index, queries, packed_with(codec, index)) > 0


@needs_bytes
@pytest.mark.parametrize("off_the_axes", [1, 0], ids=["what is dropped", "the short rounding"])
def test_the_projection_filter_passes_inner_products_on_the_radius(off_the_axes):
    """A query is projected before it is rounded, and its error on the axes lies along its row."""
    values = np.zeros((2, 64))
    values[:, :16], values[:, 40] = LOSSY[:2, :16], off_the_axes
    index, packed, projection = projected(symmetric(values[1:]), np.eye(64, 16), "inner_product")
    assert count_lost_products(index, values[:1], packed, projection) == 0


def test_a_join_scales_no_query():
    """A pair's bounds serve both its rows, which would differ in their units."""
    rows = (RNG(0).standard_normal((300, 4)) + 1) * RNG(1).uniform(0.2, 5, (300, 1))
    index = index_of(rows, metric="inner_product")
    expected = reference.nearest(reference.inner_product(rows, rows), 20)
    packed = packed_with(codecs_for(Space.PRODUCT, 4)[0], index)
    scan = scan_of(index, packed)
    found, outcomes, _ = join.join(scan, Request(index.rows, 20, 1, expected[0][:, -1]))
    assert (outcomes == EXACT).all()
    assert_same(found, expected)


def test_one_query_on_few_rows_allows_for_the_uncertainties_of_inner_products(steer):
    steer(force=["few_queries"])
    angles = RNG(0).uniform(0, 2 * math.pi, 900)
    queries, rows = np.split(np.c_[np.cos(angles), np.sin(angles)], [100])
    index = index_of(rows, metric="inner_product")
    expected = reference.nearest(reference.inner_product(queries, rows), 3)
    assert_same(search_one_by_one(index, queries, 3), expected)


def assert_tree_is_exact(rows, queries, algorithm, metric="euclidean", **parameters):
    index = index_of(rows, algorithm, metric, leaf_size=1, **parameters)
    table = all_distances(queries, index.rows, index.metric, 1)
    assert_same(search(index, Request(queries, 2)), reference.nearest(table, 2))
    radii = np.sort(table, axis=1)[:, 1]
    assert_same(search_within(index, queries, radii, 1), reference.within(table, radii[:, None]))


def test_the_kd_tree_has_a_margin_for_the_rounding_of_a_distance():
    """So large a power turns the last bit of a distance into a thousandth of its total."""
    values, queries = 1 + RNG(0).random((300, 2)) * 1e-11, RNG(1).random((100, 2)) * 1e-12
    assert_tree_is_exact(values, queries, "kd_tree", "minkowski", p=1e13)


@pytest.mark.parametrize("algorithm", ["kd_tree", "cover_tree"])
@pytest.mark.usefixtures("any_angles")
def test_the_trees_allow_for_the_errors_of_embedded_points(algorithm):
    """Far rows lose their points' digits under Mahalanobis, and their angles' under haversine."""
    values = RNG(0).standard_normal((300, 2))
    assert_tree_is_exact(
        values[:200] + 1e14,
        values[200:] + 1e14,
        algorithm,
        "mahalanobis",
        VI=MIXING[:2] @ MIXING[:2].T,
    )
    turns = (
        values * [1e-7, 1] * [1, 0]
        + np.c_[2 * math.pi * RNG(1).integers(0, 10**8, 300), np.zeros(300)]
    )
    assert_tree_is_exact(turns[:200], turns[200:], algorithm, "haversine")


def test_the_cover_tree_has_a_margin_for_the_rounding_of_distances():
    """On a line the triangle inequality is an equality, so any rounding breaks it."""
    values = RNG(0).random((600, 1)) * [0.3, 0.7, 0.9]
    assert_tree_is_exact(values[:300], values[300:], "cover_tree")


def test_the_cover_tree_allows_for_subnormal_distances():
    values = RNG(0).integers(0, 9, (600, 2)) * 5e-324
    assert_tree_is_exact(values[:30], values[30:], "cover_tree")
