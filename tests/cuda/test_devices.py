"""Several GPUs, ``device="auto"``, the self-test and ``knn-numba doctor``."""

import functools
import pickle
from unittest import mock

import numpy as np
import pytest

import knn_numba
from knn_numba import KNeighborsRegressor, NearestNeighbors
from knn_numba.cli import main
from knn_numba.distances.resolve import choose_metric
from knn_numba.filters import Before
from knn_numba.runtime import record, steering
from knn_numba.search.plan import ledger, planner
from knn_numba.search.plan.devices import start_gpu, start_price
from knn_numba.search.plan.row_set import RowSet
from knn_numba.search.plan.survey import Options
from knn_numba.search.request import Request
from tests.cuda.conftest import SIMULATED
from tests.cuda.test_kernels import SILENT_ARITHMETIC, check, normal, precisions, routes
from tests.reference import assert_same

pytestmark = SILENT_ARITHMETIC


@pytest.fixture
def two_gpus(cuda, monkeypatch, steer):
    if SIMULATED:
        monkeypatch.setattr(cuda.toolchain, "count_gpus", lambda: 2)
        steer(gpu_threads=1)  # The simulator can run only one kernel at a time.
    elif cuda.toolchain.count_gpus() < 2:
        pytest.skip("needs two GPUs")
    yield
    cuda.devices._admit.cache_clear()


@pytest.mark.parametrize("k", [3, 30])
def test_two_gpus_give_the_cpus_bits(two_gpus, k):
    rows, queries = normal(41, 3).round(), normal(3, 3, 1).round()
    with record.recording() as seen:
        gpu, cpu = (
            NearestNeighbors(n_neighbors=k, device=d).fit(rows) for d in ("cuda:1,0", "cpu")
        )
    assert gpu.device_ == "cuda:1,0"
    assert (seen.total("rows for cuda:1"), seen.total("rows for cuda:0")) == (20, 21)
    assert_same(gpu.kneighbors(queries), cpu.kneighbors(queries))
    for found in zip(*(model.radius_neighbors(queries, 1.5) for model in (gpu, cpu)), strict=True):
        assert_same(*found)


def test_two_gpus_leave_each_row_out_and_share_a_table(two_gpus):
    rows = normal(9, 2).round()
    gpu, cpu = (NearestNeighbors(device=device).fit(rows) for device in ("cuda:0,1", "cpu"))
    assert_same(gpu.kneighbors(), cpu.kneighbors())
    tables = (knn_numba.pairwise_distances(rows[:3], rows, device=d) for d in ("cuda:0,1", "cpu"))
    assert_same(*([table] for table in tables))


def test_two_gpus_obey_filters_and_changes(two_gpus):
    rows, queries, keys = normal(24, 2).round(), normal(3, 2, 1), np.arange(24) % 12
    gpu, cpu = (
        NearestNeighbors(n_neighbors=12, device=d).fit(rows[:21]).remove([3]).partial_fit(rows[21:])
        for d in ("cuda:0,1", "cpu")
    )
    where = Before(keys, [0, 2, 12])
    with record.recording() as seen:
        assert_same(gpu.kneighbors(queries, where=where), cpu.kneighbors(queries, where=where))
    assert seen.answered("gpu") == 2 * seen.answered("gpu_split") > 0
    assert gpu.device_ == "cuda:0,1"


def test_all_gpus_are_those_that_have_rows(two_gpus):
    assert NearestNeighbors(device="cuda:all").fit(normal(4, 2)).device_.startswith("cuda:0,1")
    assert NearestNeighbors(device="cuda:all").fit([[0]]).device_ == "cuda:0"


@pytest.fixture
def auto_devices(steer):
    """Return a function that lists where "auto" would run requests that are too large to run.

    The test starts and ends as a process in which no GPU has been paid for.
    """
    accounts = set()

    def devices(shape, batches, metric="euclidean", k=10, n_threads=8):
        values = np.broadcast_to(np.float32(0), shape)
        rows = RowSet.of(values, choose_metric(metric).build(values), Options(may_use_gpu=True))
        if (account := start_price(rows.metric, 0).account) not in accounts:
            accounts.add(account)
            ledger.PROCESS.reopen(account)
        for n_queries in batches:
            request = Request(np.broadcast_to(0.0, (n_queries, shape[1])), k, n_threads)
            step = planner.plan(rows, request)[0]
            yield "cuda:0" if step.name == "gpu" and rows.ledger.affords(step, n_queries) else "cpu"

    steer(forbid=["distinct_rows"])  # The rows are all equal only to save memory.
    yield lambda *args, **kwargs: list(devices(*args, **kwargs))
    for account in accounts:
        ledger.PROCESS.reopen(account)


def test_auto_takes_the_gpu_for_large_work_and_leaves_it_for_small(auto_devices):
    assert auto_devices((10**6, 128), [1000, 10**6, 1000]) == ["cpu", "cuda:0", "cuda:0"]
    assert auto_devices((10**4, 128), [1, 100]) == ["cpu", "cpu"]
    assert auto_devices((10**6, 128), [1000], "canberra") == ["cpu"]  # It has its own kernels.


def test_auto_adds_up_the_work_until_the_start_is_repaid(auto_devices):
    devices = auto_devices((10**6, 128), [10**4] * 200)
    assert 1 < devices.index("cuda:0") == devices.count("cpu") < 200
    assert auto_devices((10**7, 128), [100] * 100)[::99] == ["cpu", "cuda:0"]  # So is the upload.


def test_auto_never_takes_a_gpu_that_would_be_slower(auto_devices):
    assert auto_devices((10**6, 128), [10**7], n_threads=512) == ["cpu"]
    assert auto_devices((1000, 128), [10**9], k=500) == ["cpu"]


def test_auto_pays_again_before_it_looks_again_for_a_missing_gpu(auto_devices):
    assert auto_devices((10**6, 128), [10**6, 1000]) == ["cuda:0", "cuda:0"]
    with mock.patch("knn_numba.search.plan.devices.find_gpus", return_value=()):
        assert start_gpu(choose_metric("euclidean").build(np.zeros((1, 128)))) == ()
    assert auto_devices((10**6, 128), [1000, 10**6]) == ["cpu", "cuda:0"]


def test_auto_says_where_it_searched_and_keeps_the_bits(cuda):
    rows, queries = normal(40, 3), normal(2, 3, 1)
    model = KNeighborsRegressor(device="auto").fit(rows, np.arange(40))
    expected, table = model.predict(queries), knn_numba.pairwise_distances(queries, rows)
    assert model.device_ == "cpu"
    with steering.steer(force=["gpu"]):
        assert_same([model.predict(queries)], [expected])
        assert (model.device_, pickle.loads(pickle.dumps(model)).device_) == ("cuda:0", "cpu")
        with record.recording() as seen:
            assert_same([knn_numba.pairwise_distances(queries, rows, device="auto")], [table])
        assert seen.total("launches")
        tree = NearestNeighbors(device="auto").fit(normal(5000, 2))
        tree.kneighbors(queries[:, :2])
        assert (tree.algorithm_, tree.device_) == ("kd_tree", "cpu")
    assert_same([model.predict(queries)], [expected])
    assert model.device_ == "cpu"


def test_auto_obeys_filters_and_changes_on_the_gpu(cuda):
    rows, queries, keys = normal(24, 2).round(), normal(3, 2, 1), np.arange(24) % 12
    model = NearestNeighbors(device="auto").fit(rows[:21]).remove([3]).partial_fit(rows[21:])
    where = Before(keys, [0, 2, 12])
    with steering.steer(force=["gpu"], forbid=["compact"]), record.recording() as seen:
        found = model.kneighbors(queries, where=where)
    assert (model.device_, seen.answered("gpu")) == ("cuda:0", 2 * len(queries))  # Two segments.
    assert_same(found, model.kneighbors(queries, where=where))
    assert model.device_ == "cpu"


@pytest.mark.parametrize("call", ["count_gpus", "as_float64"])
def test_a_gpu_that_cannot_run_kernels_is_refused_or_left_until_it_can(cuda, steer, call):
    def used(device):
        model = NearestNeighbors(n_neighbors=1, device=device).fit([[0]])
        model.kneighbors([[0]])
        return model.device_

    steer(force=["gpu"])
    cuda.devices._admit.cache_clear()
    with mock.patch.object(cuda.toolchain, call, side_effect=OSError("too old")):
        with pytest.raises(RuntimeError, match=r"device='cuda' cannot be used: .*: too old\.$"):
            used("cuda")
        assert used("auto") == "cpu"
    assert used("auto") == "cuda:0"
    with (
        mock.patch.object(cuda.toolchain, call, side_effect=OSError("lost in a fork")),
        mock.patch.object(cuda.devices, "os", getpid=lambda: -1),
    ):
        assert used("auto") == "cpu"


@pytest.fixture
def short_launches(steer):
    steer(gpu_launch_pairs=2 * 30)


@routes("m16n8k32", "float32", "direct")
def test_a_tile_is_no_more_than_one_launch_should_take(cuda, route, short_launches):
    tiles = cuda.memory.Pace.tiles
    with mock.patch.object(cuda.memory.Pace, "tiles", autospec=True, side_effect=tiles) as spy:
        check(normal(130, 3), normal(2, 3, 1), 3)
    # The scan starts at whole warps of rows.
    assert {call.args[2] for call in spy.call_args_list} == {30 if route == "direct" else 32}


def test_a_table_is_cut_to_what_one_launch_should_take(cuda, short_launches):
    arrays = normal(2, 3, 1), normal(70, 3)
    with mock.patch.object(cuda.direct, "table", wraps=cuda.direct.table) as table:
        assert_same(*([knn_numba.pairwise_distances(*arrays, device=d)] for d in ("cuda", "cpu")))
    assert [len(call.args[2]) for call in table.call_args_list] == [30, 30, 10]


def test_only_slow_work_is_cut_into_more_launches(cuda):
    def most_rows(name, n_queries, precision):
        metric = choose_metric(name, 3).build(np.zeros((1, 128)))
        return cuda.memory.rows_per_launch(metric, n_queries, 128, precision)

    assert most_rows("euclidean", 10**4, "int8") > 10**6 < most_rows("minkowski", 1, "float32")
    assert most_rows("minkowski", 10**4, "float64") < most_rows("minkowski", 10**4, "float32")
    assert most_rows("minkowski", 10**4, "float32") < 10**5


@pytest.fixture
def self_test(cuda, monkeypatch, steer):
    """Run the self-test afresh, at a size that the simulator can take."""
    monkeypatch.setattr(cuda.self_test, "_passes", functools.cache(cuda.self_test._try_filter))
    steer(gpu_self_test_rows=70, gpu_self_test_queries=3, gpu_self_test_columns=9)
    return cuda.self_test


def break_scan(cuda, monkeypatch, fault):
    def scan_kernel(form, sound=cuda.toolchain.scan_kernel):
        def flip_a_sign(grid, block, arguments):
            arguments[1][:, 0] *= -1
            sound(form)(grid, block, arguments)

        refusal = RuntimeError("no such architecture") if fault == "cannot be compiled" else None
        return mock.Mock(side_effect=flip_a_sign, **{"compile.side_effect": refusal})

    monkeypatch.setattr(cuda.toolchain, "scan_kernel", scan_kernel)


@pytest.mark.filterwarnings("error:On cuda")
@pytest.mark.parametrize("metric", ["cosine", "canberra"])
def test_a_sound_filter_is_tried_once(self_test, metric):
    with mock.patch.object(self_test, "_agrees", wraps=self_test._agrees) as agrees:
        for _ in range(2):
            seen = check(normal(40, 3), normal(2, 3, 1), 3, metric=metric)
            assert seen.total("filters")
            assert "float64" not in precisions(seen)
    agrees.assert_called_once()


@pytest.mark.parametrize("fault", ["disagrees with the direct kernel", "cannot be compiled"])
def test_a_faulty_filter_is_noticed_and_avoided(cuda, self_test, monkeypatch, fault):
    break_scan(cuda, monkeypatch, fault)
    with pytest.warns(RuntimeWarning, match=f"On cuda:0, the Int8 filter {fault}"):
        seen = check(normal(70, 3), normal(2, 3, 1), 3)
    assert (seen.total("filters"), precisions(seen)) == (0, {"float64": 2})


@pytest.mark.parametrize("faulty", [False, True])
def test_the_doctor_checks_each_gpu(cuda, self_test, monkeypatch, steer, capsys, faulty):
    steer(doctor_rows=40, doctor_queries=2, doctor_columns=3)
    if faulty:
        break_scan(cuda, monkeypatch, "disagrees")
    assert main(["doctor"]) == faulty
    report = capsys.readouterr().out
    assert f"cuda:0: {cuda.devices.describe_gpu(0)}" in report
    assert ("the Int8 filter disagrees" in report) == faulty
    assert "wrong" not in report


def test_the_doctor_ends_in_the_simulator_and_describes_every_gpu(
    simulator, cuda, two_gpus, monkeypatch, capsys
):
    monkeypatch.setenv("CUPY_ACCELERATORS", "cub")
    monkeypatch.setattr(cuda.toolchain, "describe", mock.Mock(side_effect=[OSError("busy"), "A"]))
    assert main(["doctor"]) == 0
    report = capsys.readouterr().out
    assert "cuda:0: GPU 0 does not answer: busy\ncuda:1: A\nSearching 40 x 3 rows" in report
    assert "cuda:1, manhattan: right" in report
    assert "CUPY_ACCELERATORS=cub" in report
