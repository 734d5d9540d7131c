"""The public API with ``device="cuda"``, against the CPU, on inputs small enough to simulate."""

import logging
import pickle
import re
from unittest import mock

import numpy as np
import pytest

import knn_numba
from asv_benchmarks.hard_inputs import HARD_INPUTS
from knn_numba import KNeighborsClassifier, KNeighborsRegressor, NearestNeighbors
from knn_numba.distances.resolve import choose_metric
from knn_numba.distances.summation import fold
from knn_numba.filters import Before
from knn_numba.runtime import record
from knn_numba.runtime.arrays import read_only
from knn_numba.search.plan.execute import search
from knn_numba.search.plan.row_set import RowSet
from knn_numba.search.plan.survey import Options
from knn_numba.search.request import Eligible, Request
from tests.cuda.conftest import ROUTES
from tests.reference import assert_same

# Simulated kernels are NumPy scalar arithmetic, which reports what a GPU does in silence.
pytestmark = SILENT_ARITHMETIC = pytest.mark.filterwarnings(
    "ignore:.* encountered in:RuntimeWarning"
)

EUCLIDEAN_FAMILY = [
    "euclidean",
    "sqeuclidean",
    "seuclidean",
    "cosine",
    "correlation",
    "mahalanobis",
]
OTHERS = ["manhattan", "chebyshev", "hamming", "jaccard", "canberra", "braycurtis"]


def routes(*names):
    return pytest.mark.parametrize("route", names or ROUTES, indirect=True)


def normal(n_rows, n_features, seed=0, dtype=np.float32):
    return np.random.default_rng(seed).standard_normal((n_rows, n_features)).astype(dtype)


def check(rows, queries, k, **params):
    """Require the CPU's very bits, and return the record of the GPU's fit and search."""
    cpu = NearestNeighbors(n_neighbors=k, algorithm="brute", **params).fit(rows)
    with record.recording() as seen:
        gpu = NearestNeighbors(n_neighbors=k, device="cuda", **params).fit(rows)
        found = gpu.kneighbors(queries)
    assert (gpu.device_, seen.answered("gpu")) == ("cuda:0", len(found[1]))
    assert_same(found, cpu.kneighbors(queries))
    return seen


def precisions(seen):
    """Count the queries that were searched in each precision, leaving out those that had none."""
    counts = {name: seen.total(f"queries in {name}") for name in ("int8", "float32", "float64")}
    return {name: count for name, count in counts.items() if count}


@routes("m16n8k32", "float32", "direct")
@pytest.mark.parametrize("metric", EUCLIDEAN_FAMILY)
def test_euclidean_family(route, metric):
    rows, queries = normal(70, 11), normal(3, 11, 1)
    rows[7], rows[30], queries[2] = 0, queries[0], 0  # No direction, and a distance of 0.
    expected = {"m16n8k32": (2, {"int8": 3}), "float32": (1, {"float32": 3})}
    seen = check(rows, queries, 4, metric=metric)
    assert (seen.total("filters"), precisions(seen)) == expected.get(route, (0, {"float64": 3}))


@routes()
def test_inner_product(route):
    rows, queries = normal(70, 11, dtype=np.float64) + 1, normal(4, 11, 1) * [[1], [1e-9], [0], [9]]
    rows[7], rows[30] = 0, 1e30 * queries[0]  # A product of 0, and a row too large for a code.
    expected = (1, {"int8": 4}) if route.startswith("m") else (0, {"float64": 4})
    seen = check(rows, queries, 4, metric="inner_product")
    assert (seen.total("filters"), precisions(seen)) == expected  # It has no float32 filter.


@routes("m16n8k32", "direct")
def test_inner_products_whose_terms_overflow(route):
    rows = np.vstack([[1e200, 1e200, 5], normal(20, 3)])
    check(
        rows,
        np.array([[1e200, -1e200, 1e100]]),
        21 if route == "direct" else 10,
        metric="inner_product",
    )


@routes("m16n8k32", "direct")
@pytest.mark.parametrize("dtype", [np.float16, np.int8])
@pytest.mark.parametrize("metric", ["correlation", "inner_product", "mahalanobis"])
def test_compact_rows_are_widened_before_any_arithmetic(route, dtype, metric):
    rows = (normal(40, 5) * 60).clip(-128, 127).astype(dtype)
    assert check(rows, rows[:2], 3, metric=metric).total("bytes of rows kept") == rows.nbytes


@routes("float32", "direct")
@pytest.mark.parametrize("metric", [*OTHERS, "nan_euclidean"])
@pytest.mark.filterwarnings("ignore:Some queries have neighbours at an infinite distance")
def test_other_metrics(route, metric):
    rows, queries = normal(70, 11).round() / 3, normal(3, 11, 1).round() / 3
    if metric == "nan_euclidean":
        rows[::3, 2] = rows[4] = queries[1, 5] = queries[2] = np.nan
    expected = (0, {"float64": 3}) if route == "direct" else (1, {"float32": 3})
    seen = check(rows, queries, 4, metric=metric)
    assert (seen.total("filters"), precisions(seen)) == expected


@pytest.mark.parametrize("metric", ["manhattan", "chebyshev", "braycurtis"])
@pytest.mark.parametrize("width", [1, 7, 8, 9, 16, 43])
def test_the_gpus_order_of_summation_is_the_cpus(cuda, metric, width):
    pairs = normal(40, width, dtype=np.float64) * 10.0 ** normal(40, width, 1)
    metric = choose_metric(metric).build(pairs)
    for query, row in pairs.reshape(20, 2, width):
        assert cuda.toolchain.fold_in_one_pass(metric, query, row) == fold(metric, query, row)


@pytest.mark.parametrize("metric", ["euclidean", "hamming"])
def test_subnormal_queries_are_not_read_as_zero(cuda, metric):
    rows = normal(20, 3) * np.float32(1e-40)
    check(rows, rows[:2], 2, metric=metric)


@pytest.mark.parametrize("dtype", [">f4", ">f8", np.float16, np.int64, bool])
def test_queries_of_any_dtype_and_layout(cuda, dtype):
    check(normal(20, 3), (abs(normal(3, 4, 1)) * 2).astype(dtype).T[::-2], 2)


@routes("m16n8k32", "direct")
@pytest.mark.parametrize("p", [1, 2, np.inf])
def test_weights(route, p):
    check(normal(70, 9), normal(2, 9, 1), 3, p=p, metric_params={"w": np.arange(9.0)})


@pytest.mark.parametrize(("p", "rounded"), [(0.5, False), (2.5, False), (3, True), (40, False)])
def test_powers_agree_closely_and_keep_ties(cuda, p, rounded):
    values = (normal(72, 4) * 2).round() if rounded else normal(72, 4)
    gpu, cpu = (
        NearestNeighbors(n_neighbors=9, p=p, device=device).fit(values[2:]).kneighbors(values[:2])
        for device in ("cuda", "cpu")
    )
    np.testing.assert_allclose(gpu[0], cpu[0], rtol=1e-12)
    np.testing.assert_array_equal(gpu[1], cpu[1])


@routes()
@pytest.mark.parametrize("name", HARD_INPUTS)
def test_hard_inputs(route, name):
    rows, queries, k = HARD_INPUTS[name](0, 130)
    check(rows[:130], queries[:2], k)


@routes("m16n8k32", "direct")
@pytest.mark.parametrize(("n_rows", "n_queries"), [(31, 7), (32, 8), (33, 9), (17, 16), (16, 17)])
def test_edges_of_tiles_and_strips(route, n_rows, n_queries):
    check(normal(n_rows, n_queries), normal(n_queries, n_queries, 1), 2)


@pytest.mark.parametrize(("n_rows", "k"), [(1, 1), (37, 1), (37, 18), (37, 37)])
@pytest.mark.parametrize("dtype", [np.uint8, np.float64])
def test_any_k(cuda, n_rows, k, dtype):
    check((abs(normal(n_rows, 2)) * 9).astype(dtype), np.array([[3, 4], [0, 9]]), k)


@routes("m16n8k32")
@pytest.mark.parametrize("k", [19, 37])
def test_an_index_passes_over_its_filters_where_they_do_not_pay(route, steer, k):
    rows, queries = normal(37, 2).round(), normal(2, 2, 1)
    with record.recording() as seen:
        model = NearestNeighbors(n_neighbors=k, device="cuda").fit(rows)
        steer(gpu_fewest_coded_rows=2 * k)  # By default, too, a larger k needs more rows.
        found = model.kneighbors(queries)
    assert (seen.total("filters"), precisions(seen)) == (2, {"float64": 2})
    assert_same(found, NearestNeighbors(n_neighbors=k).fit(rows).kneighbors(queries))


@routes("m16n8k32", "float32")
def test_filter_skips_most_rows_even_when_they_are_sorted_and_one_is_far(cuda, route, monkeypatch):
    rows, queries, k = HARD_INPUTS["farthest_first"](0, 400)
    rows[0] = 1e12
    listed, refine = [], cuda.collect.refine

    def count(metric, block, slab, lists):
        listed.append(cuda.toolchain.download(lists.counts).sum())
        refine(metric, block, slab, lists)

    monkeypatch.setattr(cuda.collect, "refine", count)
    check(rows, queries[:1], k)
    assert k <= sum(listed) < len(rows) / 4


@pytest.fixture
def short_lists(cuda, steer):
    steer(gpu_tile_growth=7, gpu_list_entries=32)


def test_only_the_queries_that_overflow_fall_back(cuda, short_lists):
    rows = normal(200, 3)
    rows[::4], rows[1::4] = 50, rows[1::4] / 100 - 50  # Equal rows, and rows that int8 finds equal.
    queries = [[0, 0, 0], [50, 50, 51], [-50, -50, -50], [1, 0, 1]]
    assert precisions(check(rows, queries, 2)) == {"int8": 4, "float32": 2, "float64": 1}


@routes()
def test_ineligible_rows_never_enter_a_list(cuda, route, short_lists):
    """Query i wants 3 i keys in the first condition, and shuns one in the second."""
    rows, queries = normal(150, 3), normal(4, 3, 1)
    keys = np.random.default_rng(1).integers([60, 3], size=(len(rows), 2)).astype(np.uint64)
    ranges = np.array([[[7, 3 * i], [i % 3 + 1, 2**64 - 1]] for i in range(4)], np.uint64)
    request = Request(queries, 5, eligible=Eligible(read_only(keys), ranges))
    metric = choose_metric("euclidean").build(rows := read_only(rows))
    gpu, cpu = (RowSet.of(rows, metric, Options(gpus=gpus)) for gpus in ((0,), ()))
    with record.recording() as seen:
        assert_same(search(gpu, request), search(cpu, request))
    first = {"float32": "float32", "direct": "float64"}.get(route, "int8")
    assert precisions(seen) == {first: 4}


@routes("m16n8k32", "direct")
def test_filters_and_changes(route):
    rows, queries, keys = normal(90, 3), normal(4, 3, 1), np.arange(90) % 30
    where = Before(keys, [0, 1, 20, 30]) & (keys != 7)
    gpu, cpu = (
        NearestNeighbors(device=device).fit(rows[:80]).remove([3, 30]).partial_fit(rows[80:])
        for device in ("cuda", "cpu")
    )
    assert_same(gpu.kneighbors(queries, where=where), cpu.kneighbors(queries, where=where))
    assert_same(gpu.kneighbors(queries), cpu.kneighbors(queries))
    assert gpu.device_ == "cuda:0"


@routes("m16n8k32", "float32", "direct")
def test_rows_and_queries_stream_under_a_small_budget(route, monkeypatch):
    budget = 4000 if route == "direct" else 8000
    monkeypatch.setenv("KNN_NUMBA_GPU_MEMORY", str(budget))
    rows = normal(200, 3, dtype=np.float64).round()
    seen = check(rows, normal(2, 3, 1).round(), 14)
    row_bytes, code_bytes = seen.total("bytes of rows kept"), seen.total("bytes of codes kept")
    assert 0 < row_bytes < rows.nbytes
    assert bool(code_bytes) == (route != "direct")
    padding = seen.total("slabs kept") * 31 * 80 if code_bytes else 0
    assert row_bytes + code_bytes - padding <= 5 * budget // 8


@routes("m16n8k32", "direct")
def test_rows_are_left_out_in_every_slab(route, steer):
    steer(gpu_slab_rows=7)
    assert check(normal(17, 2).round(), None, 3).total("slabs") == 3


@routes("m16n8k32", "direct")
def test_a_search_fits_in_what_is_left_when_the_gpu_has_filled_up(route, cuda, monkeypatch):
    rows, queries = normal(40, 3), normal(3, 3, 1)
    model = NearestNeighbors(device="cuda").fit(rows)
    monkeypatch.setattr(cuda.memory, "free_bytes", lambda: 2000)
    with mock.patch.object(cuda.collect, "refine", wraps=cuda.collect.refine) as refine:
        assert_same(model.kneighbors(queries), NearestNeighbors().fit(rows).kneighbors(queries))
    assert {len(call.args[1]) for call in refine.call_args_list} == {1}


def test_rows_are_uploaded_and_coded_once(cuda):
    model = NearestNeighbors(device="cuda").fit(normal(40, 3))
    with (
        mock.patch.object(cuda.index, "upload", wraps=cuda.index.upload) as upload,
        mock.patch.object(cuda.codes, "encode_rows", side_effect=AssertionError),
    ):
        model.kneighbors(normal(2, 3))
    assert [call.args[0].shape for call in upload.call_args_list] == [(2, 3)]


@pytest.mark.parametrize(
    "metric", ["euclidean", "cosine", "mahalanobis", "hamming", "inner_product"]
)
@pytest.mark.parametrize("budget", ["", "1600"])
def test_pairwise_distances(cuda, monkeypatch, metric, budget):
    monkeypatch.setenv("KNN_NUMBA_GPU_MEMORY", budget)
    rows = normal(13, 3).round(1)
    rows[4] = 0
    for arguments in [(normal(2, 3, 1), rows), (rows[:9],)]:
        found = knn_numba.pairwise_distances(*arguments, metric=metric, device="cuda")
        assert_same([found], [knn_numba.pairwise_distances(*arguments, metric=metric)])


def test_predictions_and_leaving_out(cuda):
    rows, queries, y = normal(20, 2).round(), normal(3, 2, 1), np.arange(20) % 3
    for kind, method in [(KNeighborsClassifier, "predict_proba"), (KNeighborsRegressor, "predict")]:
        gpu, cpu = (kind(3, weights="distance", device=d).fit(rows, y) for d in ("cuda", "cpu"))
        for X in (queries, None):
            assert_same([getattr(gpu, method)(X)], [getattr(cpu, method)(X)])


def test_device_changes_at_the_next_query_and_survives_storage(cuda, tmp_path):
    model = KNeighborsRegressor(2).fit(normal(12, 2), np.arange(12))
    expected = model.predict([[0, 1]])
    for device, in_use in [("cuda:0", "cuda:0"), ("cpu", "cpu"), ("auto", "cpu")]:
        model.set_params(device=device).save(tmp_path / "model")
        for each in (model, knn_numba.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
            with record.recording() as seen:
                assert each.predict([[0, 1]]) == expected
            assert (each.device, each.device_) == (device, in_use)
            assert bool(seen.answered("gpu")) == (in_use != "cpu")


@pytest.mark.parametrize(
    "params", [{"metric": "haversine"}, {"metric": lambda a, b: 1.0}, {"algorithm": "kd_tree"}]
)
def test_what_has_no_kernel_is_refused_or_left_to_the_cpu(cuda, params):
    with pytest.raises(ValueError, match="has no GPU kernel"):
        NearestNeighbors(device="cuda", **params).fit(normal(6, 2))
    assert NearestNeighbors(device="auto", **params).fit(normal(6, 2)).device_ == "cpu"


@routes("m16n8k32", "direct")
@pytest.mark.parametrize(("metric", "radii"), [("l2", [0, 1, 2]), ("inner_product", [-9, -1, 0])])
def test_radius_queries(route, metric, radii):
    rows = normal(70, 3).round()
    gpu, cpu = (NearestNeighbors(metric=metric, device=d).fit(rows) for d in ("cuda", "cpu"))
    found, expected = (model.radius_neighbors(rows[:3], radii) for model in (gpu, cpu))
    for ours, theirs in zip(found, expected, strict=True):
        assert_same(ours, theirs)


@routes("m16n8k32")
def test_a_radius_whose_list_overflows_takes_the_next_scan(route, steer):
    steer(gpu_list_entries=8)
    rows, radii = normal(70, 3), [0.5, 9]
    with record.recording() as seen:
        found = NearestNeighbors(device="cuda").fit(rows).radius_neighbors(rows[:2], radii)
    expected = NearestNeighbors().fit(rows).radius_neighbors(rows[:2], radii)
    for ours, theirs in zip(found, expected, strict=True):
        assert_same(ours, theirs)
    assert precisions(seen) == {"int8": 2, "float32": 1, "float64": 1}


@routes("m16n8k32")
def test_a_search_logs_its_step_and_its_counts(route, caplog):
    check(rows := normal(40, 3), queries := normal(2, 3, 1), 5)  # No compiling is then logged.
    with caplog.at_level(logging.DEBUG, "knn_numba"), record.recording() as seen:
        NearestNeighbors(device="cuda").fit(rows).kneighbors(queries)
    indexing, searching = caplog.messages
    head, _, _, work = indexing.split("\n")
    assert head.startswith("index of 40 rows and 3 columns, euclidean: ")
    counts = {*work.removeprefix("    work: ").split("; ")}
    assert counts >= {"rows for cuda:0 40", "filters 2", "bytes of rows kept 480"}
    (step,) = seen.entries("gpu")[1:]
    assert step.total("launches") > 0
    assert re.fullmatch(
        r"search of 2 queries among 40 rows, k = 5, .*\n"
        r"  gpu: answered 2 of 2 in .*\(estimate .*\)\n"
        r"    why: the device asks for it\n"
        rf"    work: launches {step.total('launches')}; queries in int8 2",
        searching,
    )


def test_mistakes_are_named(cuda, monkeypatch):
    with pytest.raises(RuntimeError, match="the last GPU here is 'cuda:"):
        NearestNeighbors(device="cuda:99").fit([[0]])
    with pytest.raises(ValueError, match="overflows float64"):
        NearestNeighbors(metric="sqeuclidean", device="cuda").fit([[1e200]]).kneighbors([[0]], 1)
    monkeypatch.setenv("KNN_NUMBA_GPU_MEMORY", "8GB")
    with pytest.raises(ValueError, match="must be a number of bytes"):
        NearestNeighbors(device="cuda").fit([[0]])
