"""Where a test's ``device="cuda"`` runs: in Numba's simulator and our emulator, or on a card."""

import functools
import importlib
import sys

import numba
import pytest

from knn_numba.search.cuda.devices import GpuUnavailableError, find_gpus
from tests.cuda.emulator import EmulatedScan

SIMULATED = numba.config.ENABLE_CUDASIM
PACKAGE = "knn_numba.search.cuda"
# Each way to search, and an architecture on which a Euclidean search takes it.
ROUTES = {"m16n8k32": 80, "m8n8k16": 75, "float32": 70, "direct": 0}


@pytest.fixture
def card():
    if SIMULATED:
        pytest.skip("needs a real GPU, but NUMBA_ENABLE_CUDASIM is set")
    try:
        find_gpus("cuda")
    except GpuUnavailableError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def emulated_scan(tmp_path_factory):
    folder = tmp_path_factory.mktemp("emulator")
    return functools.cache(lambda form, architecture: EmulatedScan(form, architecture, folder))


@pytest.fixture
def simulator(emulated_scan, monkeypatch):
    if not SIMULATED:
        pytest.skip("needs NUMBA_ENABLE_CUDASIM=1")
    toolchain = importlib.import_module(f"{PACKAGE}.toolchain")

    def scan_kernel(form):
        return emulated_scan(form, toolchain.architecture() if form == "Int8" else 70)

    monkeypatch.setattr(toolchain, "scan_kernel", scan_kernel)
    monkeypatch.setattr(toolchain, "architecture", lambda: 80)
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-4)  # The simulator polls its threads while holding the GIL.
    yield
    sys.setswitchinterval(interval)


@pytest.fixture(params=["simulator", pytest.param("card", marks=pytest.mark.gpu)])
def cuda(request, monkeypatch, steer):
    """Shrink the GPU search's sizes, so that a few dozen rows cross all its edges."""
    request.getfixturevalue(request.param)
    importlib.import_module(f"{PACKAGE}.index")
    package = importlib.import_module(PACKAGE)  # With its modules, which that one has loaded.
    steer(gpu_first_tile_rows=32, gpu_tile_growth=1, gpu_list_entries=1024)
    steer(gpu_fewest_coded_rows=16, gpu_refining_lanes=3)
    monkeypatch.setattr(package.self_test, "_passes", lambda *_: True)  # It has its own tests.
    return package


@pytest.fixture
def route(cuda, request, monkeypatch):
    """Pass for the architecture that takes one of the `ROUTES`."""
    wanted, own = ROUTES[request.param], cuda.toolchain.architecture()
    if not SIMULATED and wanted >= 75 and wanted != min(own, 80):
        pytest.skip(f"sm_{own} does not use {request.param}")
    monkeypatch.setattr(cuda.toolchain, "architecture", lambda: wanted)
    return request.param
