"""What only a real GPU can check: full sizes, streams and threads."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from asv_benchmarks.hard_inputs import HARD_INPUTS
from asv_benchmarks.workloads import gaussian
from knn_numba import NearestNeighbors, pairwise_distances
from knn_numba.distances.resolve import choose_metric
from tests.cuda.test_kernels import EUCLIDEAN_FAMILY, OTHERS, check, precisions
from tests.cuda.test_scan import FLOAT32_METRICS
from tests.reference import assert_same

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("card")]


@pytest.mark.parametrize(("metric", "p"), [*FLOAT32_METRICS, ("minkowski", 40)])
def test_every_filter_passes_the_self_test(metric, p):
    from knn_numba.search.cuda import filters, self_test, toolchain

    metric = choose_metric(metric, p).build(np.zeros((1, 3)))
    with toolchain.working_on(0):
        sound = filters.filters_for(metric, 3, toolchain.architecture())
        assert sound
        assert all(self_test.passes(0, form, metric) for form, _ in sound)


def test_the_headline_workload_stays_in_the_first_filter():
    assert precisions(check(*gaussian(1_000_000, 128, 10_000))) in (
        {"int8": 10_000},
        {"float32": 10_000},  # Cards before sm_75 have no int8 filter.
    )


def test_clusters_far_apart_stay_in_the_float32_filter():
    rows, queries, k = gaussian(65_536, 128, 500)
    centres = 30 * np.random.default_rng(1).standard_normal((8, 128), np.float32)
    rows, queries = (part + centres[np.arange(len(part)) % 8] for part in (rows, queries))
    assert "float64" not in precisions(check(rows, queries, k))


@pytest.mark.parametrize("name", HARD_INPUTS)
def test_hard_inputs(name):
    check(*HARD_INPUTS[name](0, 20_000))


@pytest.mark.parametrize("metric", EUCLIDEAN_FAMILY + OTHERS)
def test_metrics(metric):
    rows, queries = (part.round(1) for part in gaussian(30_001, 37, 301)[:2])
    check(rows, queries, 10, metric=metric)
    tables = (pairwise_distances(queries, rows, metric, device=d) for d in ("cuda", "cpu"))
    assert_same(*([table] for table in tables))


@pytest.mark.parametrize(("n_queries", "k"), [(1, 1), (40_000, 3), (50, 1_000), (5, 20_000)])
def test_any_k_and_any_batch(n_queries, k):
    check(*gaussian(20_000, 24, n_queries)[:2], k)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_rows_beyond_the_budget(monkeypatch, metric):
    import cupy

    class Peak(cupy.cuda.MemoryHook):
        most = 0

        def malloc_postprocess(self, **_):
            self.most = max(self.most, pool.used_bytes())

    budget, pool = 2**26, cupy.get_default_memory_pool()
    monkeypatch.setenv("KNN_NUMBA_GPU_MEMORY", str(budget))
    before = pool.used_bytes()
    with Peak() as peak:
        check(*gaussian(400_000, 64, 500), metric=metric)
    assert 0 < peak.most - before <= budget


def test_a_limit_on_cupys_pool_is_kept():
    import cupy

    pool = cupy.get_default_memory_pool()
    limit = pool.get_limit()
    pool.free_all_blocks()
    pool.set_limit(pool.used_bytes() + 2**26)
    try:
        check(*gaussian(400_000, 64, 500))
    finally:
        pool.set_limit(limit)


def test_a_freed_result_is_not_reused_under_the_callers_stream():
    import cupy

    rows, queries, k = gaussian(10_000, 16, 100)
    model = NearestNeighbors(n_neighbors=k, device="cuda").fit(rows)
    cupy.get_default_memory_pool().free_all_blocks()
    with cupy.cuda.Stream(non_blocking=True):
        queries = cupy.asarray(queries)
        freed = {part.data.ptr for part in model.kneighbors(queries)}
    assert freed.isdisjoint(part.data.ptr for part in model.kneighbors(queries))


def test_threads_with_streams_of_their_own():
    import cupy

    rows, queries, k = gaussian(100_000, 32, 4_000)
    model = NearestNeighbors(n_neighbors=k, device="cuda").fit(cupy.asarray(rows))

    def search(part):
        with cupy.cuda.Stream(non_blocking=True):
            return model.kneighbors(cupy.asarray(2 * part) / 2)[1].get()

    with ThreadPoolExecutor(4) as threads:
        found = np.concatenate(list(threads.map(search, np.split(queries, 8))))
    assert_same([found], [NearestNeighbors(n_neighbors=k).fit(rows).kneighbors(queries)[1]])


@pytest.mark.parametrize("dtype", ["float32", "float16", "uint8"])
def test_pytorch_tensors_that_are_strided_and_still_being_written(dtype):
    torch = pytest.importorskip("torch")
    rows, queries = ((abs(part) * 20).astype(dtype) for part in gaussian(10_000, 32, 100)[:2])
    model = NearestNeighbors(device="cuda").fit(torch.as_tensor(rows, device="cuda")[:, ::2])
    expected = NearestNeighbors().fit(rows[:, ::2]).kneighbors(queries[:, ::2])
    source = torch.as_tensor(queries, device="cuda")
    late = torch.zeros_like(source)
    model.kneighbors(late[:, ::2])  # This compiles the kernels, which would hide a race.
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)
        found = model.kneighbors(late.copy_(source)[:, ::2])
    assert_same([torch.from_dlpack(part).cpu().numpy() for part in found], expected)


def test_all_gpus_at_once():
    rows, queries, k = gaussian(200_001, 40, 1_000)
    gpu, cpu = (NearestNeighbors(n_neighbors=k, device=d).fit(rows) for d in ("cuda:all", "cpu"))
    assert_same(gpu.kneighbors(queries), cpu.kneighbors(queries))


def test_arrays_on_another_gpu():
    import cupy

    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("needs two GPUs")
    rows, queries, k = gaussian(10_000, 16, 100)
    model = NearestNeighbors(n_neighbors=k, device="cuda:1").fit(cupy.asarray(rows))
    strided = cupy.asarray(queries.repeat(2, axis=1))[:, ::2]
    found = model.kneighbors(strided)[1]
    assert found.device.id == 0
    assert_same([found.get()], [NearestNeighbors(n_neighbors=k).fit(rows).kneighbors(queries)[1]])
