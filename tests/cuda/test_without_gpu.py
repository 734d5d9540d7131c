"""The ``device`` parameter on a machine that has no GPU."""

import pickle
import subprocess
import sys

import pytest

import knn_numba
from knn_numba import KNeighborsRegressor
from knn_numba.cli import main
from knn_numba.estimator.model_file import write_record
from knn_numba.search.cuda import devices

ROWS, TARGETS = [[0.0], [1.0], [9.0]], [1, 2, 7]


@pytest.fixture(autouse=True)
def no_packages(monkeypatch):
    monkeypatch.setattr(devices.numba.config, "ENABLE_CUDASIM", 0)
    monkeypatch.setattr(devices, "_admit", devices._admit.__wrapped__)
    monkeypatch.setitem(sys.modules, "cupy", None)


def fitted(**params):
    return KNeighborsRegressor(2, **params).fit(ROWS, TARGETS)


def test_cuda_says_what_is_missing_and_auto_uses_the_cpu():
    with pytest.raises(RuntimeError, match=r"CuPy must be installed.* install .*\[cuda13\]"):
        fitted(device="cuda")
    with pytest.raises(RuntimeError, match="CuPy must be installed"):
        knn_numba.pairwise_distances(ROWS, device="cuda")
    model = fitted(device="auto")
    assert (model.device_, model.predict([[0]])) == ("cpu", [1.5])


def test_auto_falls_back_to_the_cpu_even_if_the_gpu_is_forced(steer):
    steer(force=["gpu"])
    assert ((model := fitted(device="auto")).predict([[0]]), model.device_) == ([1.5], "cpu")
    assert knn_numba.pairwise_distances(ROWS, device="auto")[0].tolist() == [0, 1, 9]


def test_a_refused_change_of_device_loses_nothing():
    model = fitted()
    with pytest.raises(RuntimeError, match="cannot be used"):
        model.set_params(device="cuda").predict([[0]])
    assert model.set_params(device="cpu").predict([[0]]) == [1.5]


@pytest.mark.parametrize(
    "device", ["gpu", "cuda:", "cuda:-1", "cuda:0,", "cuda:all,0", "CUDA", 0, None]
)
@pytest.mark.parametrize("algorithm", ["auto", "kd_tree"])
def test_other_devices_are_refused(device, algorithm):
    with pytest.raises(ValueError, match=r"device must be 'cpu', 'cuda', .* or 'auto'"):
        fitted(device=device, algorithm=algorithm)


def test_a_gpu_cannot_be_named_twice():
    with pytest.raises(ValueError, match="names a GPU twice"):
        fitted(device="cuda:1,0,01")


def test_the_doctor_finds_a_machine_without_a_gpu_sound(capsys):
    assert main(["doctor"]) == 0
    report = capsys.readouterr().out
    assert f"knn_numba {knn_numba.__version__}" in report
    assert "CuPy must be installed" in report
    assert "cpu, euclidean: right" in report


def test_the_doctor_fails_a_wrong_search(capsys, monkeypatch, steer):
    kneighbors = knn_numba.NearestNeighbors.kneighbors

    def nearly_right(model, queries):
        distances, rows = kneighbors(model, queries)
        return distances * (1 + 2**-52), rows

    monkeypatch.setattr(knn_numba.NearestNeighbors, "kneighbors", nearly_right)
    steer(doctor_rows=600, doctor_queries=2, doctor_columns=3)
    assert main(["doctor"]) == 1
    assert "cpu, euclidean: wrong" in capsys.readouterr().out


@pytest.mark.parametrize("pickled", [False, True])
def test_a_model_stored_on_a_gpu_opens_and_works(tmp_path, pickled):
    stored = fitted().set_params(device="cuda:1")
    stored.save(tmp_path / "model")
    with pytest.warns(UserWarning, match="now has device='auto'"):
        model = (
            pickle.loads(pickle.dumps(stored)) if pickled else knn_numba.load(tmp_path / "model")
        )
    assert (model.device, model.device_, model.predict([[0]])) == ("auto", "cpu", [1.5])


def test_models_from_before_the_parameter_open(tmp_path):
    old = fitted()
    record = old._to_record()
    del record.header["params"]["device"]
    write_record(tmp_path / "model", record)
    del old.device
    for model in (knn_numba.load(tmp_path / "model"), pickle.loads(pickle.dumps(old))):
        assert (model.get_params()["device"], model.predict([[0]])) == ("cpu", [1.5])


def test_the_cpu_and_small_work_on_auto_touch_no_cuda():
    script = """
import sys, knn_numba
for device in ("cpu", "auto"):
    knn_numba.NearestNeighbors(n_neighbors=1, device=device).fit([[0.0]]).kneighbors([[0.0]])
assert not {"cupy", "numba.cuda", "knn_numba.search.cuda.toolchain"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
