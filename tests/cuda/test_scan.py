"""What one launch of the fused scan lists, and the codes that it reads."""

from fractions import Fraction

import numba
import numpy as np
import pytest

from asv_benchmarks.hard_inputs import HARD_INPUTS
from knn_numba.distances.resolve import choose_metric
from knn_numba.runtime.arrays import read_only
from knn_numba.search.brute.codes import OUTLIER, Int8, codecs_for, encode
from knn_numba.search.brute.pack import BASE, ERROR, NORM, SCALE
from knn_numba.search.embedding import embed_rows
from knn_numba.search.index import scrambling_stride
from knn_numba.search.pairwise import all_distances
from knn_numba.search.request import Request
from tests.cuda.test_kernels import SILENT_ARITHMETIC, normal, routes
from tests.reference import assert_same

pytestmark = SILENT_ARITHMETIC


def first_filter(cuda, metric, rows):
    form, codec = cuda.filters.filters_for(metric, rows.shape[1], cuda.toolchain.architecture())[0]
    return form, cuda.codes.coder_for(codec, metric, rows)


def passing(cuda, rows, queries, metric="euclidean", p=2):
    """Give each query the distance of one of the rows as its radius, and see that none is lost.

    Return, for the pairs that pass, by how much their distances exceed the radii, and the radii.
    """
    rows, queries = read_only(rows), queries.astype(np.float64)
    metric, toolchain = choose_metric(metric, p).build(rows), cuda.toolchain
    table, each = all_distances(queries, rows, metric, 1), np.arange(len(queries))
    radii = np.sort(table, axis=1)[each, each % len(rows) // 2]
    with toolchain.working_on(0):
        form, coder = first_filter(cuda, metric, rows)
        slab = cuda.memory.Slab(toolchain.upload(rows), 0, scrambling_stride(len(rows)))
        request = cuda.collect.with_keys_on_gpu(Request(queries, 1, radii=radii))
        best, pace = cuda.collect.empty_heaps(request), cuda.memory.Pace(32, 1, len(rows))
        scan = cuda.filters._Scan(form, coder, toolchain.upload(queries), best, pace, 2**20)
        scan.list_passing(slab, cuda.codes.encode_rows(coder, slab, 2**20), 0, len(rows))
        counts, listed, _ = map(toolchain.download, scan.lists)
    passed = np.zeros(table.shape, int)
    for query, count in enumerate(counts):
        np.add.at(passed[query], listed[query, :count], 1)
    assert passed.max() == 1
    assert passed[table <= radii[:, None]].all()
    radii = np.broadcast_to(radii[:, None], table.shape)
    return (table - radii)[passed == 1], radii[passed == 1]


@routes("m16n8k32", "m8n8k16", "float32")
@pytest.mark.parametrize(
    ("n_rows", "n_queries", "n_features"),
    [(1, 1, 1), (31, 7, 3), (32, 64, 64), (33, 65, 65), (40, 9, 130), (257, 63, 4), (20, 577, 2)],
)
def test_ragged_sizes_pass_the_rows_within_the_radius_and_few_more(
    cuda, route, steer, n_rows, n_queries, n_features
):
    steer(gpu_busy_blocks=1)  # So that a block takes several turns.
    beyond, _ = passing(cuda, normal(n_rows, n_features), normal(n_queries, n_features, 1))
    # An int8 code misses by at most 1/254 of its peak in each column.
    assert beyond.max() <= (1e-4 if route == "float32" else 4 * 5 / 254) * np.sqrt(n_features)


@routes("m16n8k32")
@pytest.mark.parametrize("offset", [0, 1e3, 1e13])
def test_no_inner_product_is_dropped_at_the_radius(cuda, route, offset):
    values = normal(70, 11, dtype=np.float64) + offset
    beyond, _ = passing(cuda, values[:30], values[30:], "inner_product")
    assert offset or beyond.max() < 1  # The products themselves spread over about 20.


FLOAT32_METRICS = [
    *(("euclidean", 2), ("manhattan", 1), ("chebyshev", 2), ("minkowski", 1.5), ("minkowski", 16)),
    *(("hamming", 2), ("jaccard", 2), ("canberra", 2), ("braycurtis", 2), ("nan_euclidean", 2)),
]
ROUNDINGS = {
    "exact_in_float32": lambda values: values.astype(np.float32).astype(np.float64),
    "lost_in_float32": lambda values: 1 + 2e-7 * values,
    "two_clusters": lambda values: np.where(values[:, :1] > 0, 3e6, -3e6) + values,
    "subnormal_squares": lambda values: values * np.where(values[:, :1] > 0.5, 1, 1e-22),
    "subnormal_values": lambda values: values * np.where(values[:, :1] > 0.5, 1, 1e-44),
    "far_out": lambda values: values * 10 ** (12 * abs(values[:, :1])),
}


@routes("float32")
@pytest.mark.parametrize(("metric", "p"), FLOAT32_METRICS)
@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_no_float32_form_drops_a_row_at_the_radius(cuda, route, metric, p, rounding):
    values = normal(70, 11, dtype=np.float64)
    values[abs(values) < 0.3] = 0
    values = ROUNDINGS[rounding](values)
    if metric == "nan_euclidean":
        values[::2, 2:], values[::3, 1], values[5] = np.nan, np.nan, np.nan
    beyond, radii = passing(cuda, values[:30], values[30:], metric, p)
    if rounding == "exact_in_float32":
        finite = np.isfinite(beyond)
        assert np.all(beyond[finite] <= 2e-3 * radii[finite] + 1e-5)


@routes("m16n8k32")
def test_codes_that_are_exact_rest_on_the_allowance_alone(cuda, route):
    rng = np.random.default_rng(0)  # Close together and far from the centre, so the test cancels.
    values = rng.integers(-120, 120, 64) + rng.integers(-1, 2, (100, 64)).astype(np.float64)
    values[:, 0], values[:30] = 127, 0
    values[:30, 1] = 127 * (np.arange(30) % 2)  # These rows centre the grid on 0.
    passing(cuda, values[:50], values[50:])


def encoded(cuda, metric, rows):
    with cuda.toolchain.working_on(0):
        coder, slab = first_filter(cuda, metric, rows)[1], cuda.toolchain.upload(rows)
        words, terms = cuda.codes.encode_rows(coder, cuda.memory.Slab(slab), 2**10)
        arrays = map(cuda.toolchain.download, (words, terms, coder.grid.centre))
        return coder, *arrays


@routes("m16n8k32", "float32")
@pytest.mark.parametrize("name", HARD_INPUTS)
def test_a_code_lies_within_its_error_of_the_point(cuda, route, name):
    rows = read_only(HARD_INPUTS[name](0, 20)[0][:20])
    coder, words, terms, centre = encoded(cuda, choose_metric("euclidean").build(rows), rows)
    values = words.transpose(0, 2, 1, 3).reshape(len(terms), -1).copy()
    values = values if route == "float32" else values.view(np.int8)
    assert not values[:, rows.shape[1] :].any()
    assert np.isnan(terms[len(rows) :, BASE]).all()
    for row, code, own in zip(rows.tolist(), values.tolist(), terms.tolist(), strict=False):
        exact = [
            (Fraction(x) - Fraction(c)) * Fraction(coder.grid.unit)
            for x, c in zip(row, centre, strict=True)
        ]
        rounded = [Fraction(own[SCALE]) * Fraction(value) for value in code[: len(row)]]
        missed = sum((a - b) ** 2 for a, b in zip(exact, rounded, strict=True))
        assert missed <= Fraction(own[ERROR]) ** 2 or (own[ERROR], own[SCALE]) == (OUTLIER, 0)
        if route != "float32":
            assert own[NORM] == pytest.approx(float(sum(x * x for x in rounded)), rel=2**-23)


@numba.njit
def encode_on_cpu(codec, point, out):
    return encode(codec, point, True, out)


@routes("m16n8k32")
@pytest.mark.parametrize("metric", ["euclidean", "cosine", "mahalanobis"])
def test_int8_codes_and_terms_are_the_cpus(cuda, route, metric):
    rows = normal(40, 15, dtype=np.float64)
    rows[3] = 0
    metric = choose_metric(metric).build(rows := read_only(rows))
    coder, words, terms, centre = encoded(cuda, metric, rows)
    codec, (points, errors) = Int8(coder.codec.slack), embed_rows(metric, rows)
    assert all(c.slack == codec.slack for c in codecs_for(metric.space, 16) if isinstance(c, Int8))
    for row, point in enumerate((points - centre) * coder.grid.unit):
        code, padded = np.empty(16, np.int8), np.pad(point, (0, 16 - len(point)))
        scale, norm, missed, _ = encode_on_cpu(codec, padded, code)
        assert_same([words[row // 8, 0, row % 8].view(np.int8)[:16]], [code])
        error = missed + errors[row] * coder.grid.unit
        base = codec.fixed_terms(scale, norm, error)[0]
        found = terms[row, [BASE, SCALE, NORM, ERROR]]
        np.testing.assert_allclose(found, [base, scale, norm, error], rtol=2e-6, atol=1e-11)
