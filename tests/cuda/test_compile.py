"""Compile and assemble every kernel, which needs numba-cuda, NVRTC and ptxas but no GPU.

The real host code runs with NumPy for CuPy, and each launch goes through numba-cuda's own
dispatcher as far as the driver. So the signatures are those of a real search. That swap lasts
for the process, which is why these tests keep out of an environment that could search on a GPU.
"""

import contextlib
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numba
import numpy as np
import pytest

import knn_numba
from knn_numba.distances.resolve import METRICS, choose_metric
from knn_numba.runtime import record, steering
from knn_numba.search.brute.grid import Grid, ProductGrid
from knn_numba.search.request import Request

pytestmark = [
    pytest.mark.cuda_compile,
    pytest.mark.skipif(
        numba.config.ENABLE_CUDASIM or not find_spec("numba_cuda") or find_spec("cupy") is not None,
        reason="needs numba-cuda and ptxas, and no CuPy; see docs/internals/gpu.md",
    ),
]

ARCHITECTURES = {"sm_80": (8, 0, ""), "sm_90a": (9, 0, "a")}  # As numba-cuda targets those cards.
SCAN_ARCHITECTURES = [75, 80, 86, 89, 90, 120]
ON_GPU = [name for name, kind in METRICS.items() if kind.runs_on_gpu and name != "seuclidean"]
PAIRWISE = {"euclidean", "mahalanobis", "minkowski"}  # Its kernels share the rest of their code.
MEASURING = {"_stage", "_scan", "_tabulate", "_refine", "_measure_the_rest", "_widen"}


def plain_grid(metric, rows):
    return (ProductGrid if metric.name == "inner_product" else Grid)(np.zeros(16), 1.0, 0.0)


@pytest.fixture(scope="module")
def backend():
    """Import the GPU search as under NumPy 2.5, and record its launches."""
    numba.njit(lambda: 0)()  # Numba itself goes by NumPy's version, so it must load first.
    with pytest.MonkeyPatch.context() as patch:
        patch.delitem(vars(np), "row_stack", raising=False)
        from numba.cuda import codegen, dispatcher

        patch.setitem(sys.modules, "cupy", np)
        from knn_numba.search.cuda import codes, collect, index, memory, self_test, toolchain

        del sys.modules["cupy"]
        card, launched = SimpleNamespace(compute_capability=(8, 0)), []

        def launch(kernel, args, *_):
            for kind, value in zip(kernel.argument_types, args, strict=True):
                kernel._prepare_args(kind, value, 0, [], [])
            launched.append((kernel, kernel.py_func.__name__))

        patch.setattr(dispatcher, "get_current_device", lambda: card)
        patch.setattr(toolchain.cuda, "get_current_device", lambda: card)
        patch.setattr(dispatcher._Kernel, "bind", lambda _: None)
        patch.setattr(dispatcher._Kernel, "launch", launch)
        patch.setattr(dispatcher.driver, "_to_core_stream", lambda stream: stream)
        patch.setattr(codegen.CUDACodeLibrary, "_ensure_cc", lambda _, cc: cc or (8, 0, ""))
        patch.setattr(index, "working_on", lambda gpu: contextlib.nullcontext())
        patch.setattr(index, "check_distances", mock.Mock())
        patch.setattr(memory, "free_bytes", lambda: 2**30)
        patch.setattr(self_test, "passes", lambda *_: True)
        patch.setattr(codes, "choose_grid", plain_grid)
        patch.setattr(toolchain, "architecture", lambda: 80)
        patch.setattr(
            toolchain, "scan_kernel", lambda _: lambda *_: launched.append((None, "scan"))
        )
        for module in (toolchain, index):
            patch.setattr(module, "upload", np.array)
            patch.setattr(module, "download", np.array)
        patch.setattr(collect, "upload", np.array)
        yield SimpleNamespace(index=index, launched=launched, assembled=set())
        patch.setitem(sys.modules, "cupy", np)  # So that undoing finds what it is to remove.


def compile_search(backend, name, dtype, *, pairwise):
    """Return the PTX of each kernel that is launched, by its name, architecture and variant."""
    rows = np.random.default_rng(0).integers(0, 99, (64, 5)).astype(dtype)
    metric = choose_metric(name, 2.5).build(rows)
    backend.launched.clear()
    with steering.steer(gpu_fewest_coded_rows=1):
        index = backend.index.CudaIndex(rows, metric, 0)
        index.search(Request(rows[:3], 1))  # This takes the first filter.
        if name == "euclidean":
            with mock.patch.object(backend.index.toolchain, "architecture", return_value=70):
                backend.index.CudaIndex(rows, metric, 0).search(Request(rows[:3], 1))
    index.search(Request(rows[:3], len(rows)))  # Unsteered, so few rows take the direct search.
    if pairwise:
        backend.index.all_distances(rows[:3], rows, metric, 0)
    return {
        (kernel_name, architecture, kernel): kernel.library.get_asm_str(cc=cc)
        for kernel, kernel_name in set(backend.launched) - {(None, "scan")}
        for architecture, cc in ARCHITECTURES.items()
    }


def stack_bytes(report):
    """Return the sizes of stack frames and of spills that ptxas reports."""
    sizes = re.findall(r"(\d+) bytes (?:stack frame|spill stores|spill loads)", report)
    return {int(size) for size in sizes}


def assemble(ptx, architecture, folder):
    import nvidia

    ptxas = next(path for home in nvidia.__path__ for path in Path(home).glob("*/bin/ptxas"))
    (folder / "kernel.ptx").write_text(ptx)
    command = [ptxas, "-v", f"-arch={architecture}", "kernel.ptx", "-o", "kernel.cubin"]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stderr


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        *((name, "float32") for name in ON_GPU),
        ("euclidean", "float64"),
        ("hamming", "uint8"),
        ("cosine", "float16"),
        ("jaccard", "float16"),
        ("inner_product", "int8"),
    ],
)
def test_kernels_assemble_without_spills_or_fusing(backend, name, dtype, tmp_path):
    compiled = compile_search(backend, name, dtype, pairwise=name in PAIRWISE)
    for (kernel, architecture, _), ptx in compiled.items():
        if ptx in backend.assembled:
            continue
        assert stack_bytes(assemble(ptx, architecture, tmp_path)) == {0}, (kernel, architecture)
        if kernel in MEASURING and name != "minkowski":  # The library's pow fuses within itself.
            assert "fma.rn.f64" not in ptx, kernel
            assert ".ftz" not in ptx, kernel  # It reads subnormal numbers as 0.
            # Correlation subtracts its mean from an exact product, which fusing cannot change.
            assert not fusable(ptx, "add" if name == "correlation" else "add|sub"), kernel
        backend.assembled.add(ptx)


def fusable(ptx, operations):
    """Find the products that ptxas may still fuse: it leaves alone only operations marked .rn."""
    products = set(re.findall(r"mul\.f64\s+(%\w+),", ptx))
    # A product by 2**-600, as nan_euclidean makes, is exact in any gap whose square is not 0.
    products -= set(re.findall(r"mul\.f64\s+(%\w+), \S+, 0d1A70{13};", ptx))
    sums = re.findall(rf"(?:{operations})\.f64\s+%\w+, (\S+), (\S+);", ptx)
    return products.intersection(operand for pair in sums for operand in pair)


def test_every_kernel_is_compiled(backend):
    from knn_numba.search.cuda import codes, collect, direct, filters, toolchain

    compiled = compile_search(backend, "euclidean", "float32", pairwise=True)
    compiled |= compile_search(backend, "mahalanobis", "float32", pairwise=False)
    assert {kernel for kernel, *_ in compiled} == {
        name
        for module in (codes, collect, direct, filters, toolchain)
        for name, value in vars(module).items()
        if isinstance(value, toolchain.Kernel)
    }


def test_one_query_on_a_million_rows_takes_few_launches(backend):
    rows = np.zeros((10**6, 5), np.float32)
    index = backend.index.CudaIndex(rows, choose_metric("euclidean").build(rows), 0)
    backend.launched.clear()
    with record.recording() as seen:
        index.search(Request(np.zeros((1, 5)), 10))
    tile = ["_set_limits", "scan", "_refine"]
    assert [name for _, name in backend.launched] == ["_encode", *3 * tile, "finish"]
    assert seen.total("launches") == len(backend.launched)


def forms():
    source = (Path(knn_numba.__file__).parent / "search/cuda/scan.cu").read_text()
    return ["Int8", *re.findall(r"struct (\w+) : Float32", source)]


@pytest.mark.parametrize("architecture", SCAN_ARCHITECTURES)
@pytest.mark.parametrize("form", forms())
def test_the_scan_compiles_without_spills(backend, form, architecture, tmp_path):
    from cuda.bindings import nvrtc

    toolchain = backend.index.toolchain
    program = nvrtc.nvrtcCreateProgram(toolchain.scan_source().encode(), b"scan.cu", 0, [], [])[1]
    # CuPy adds the last two options.
    options = [*toolchain.scan_options(form), f"-arch=compute_{architecture}", "-ftz=true"]
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [o.encode() for o in options])
    nvrtc.nvrtcGetProgramLog(program, log := bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1]))
    assert (status, log.strip(b"\0").decode()) == (0, "")
    nvrtc.nvrtcGetPTX(program, text := bytearray(nvrtc.nvrtcGetPTXSize(program)[1]))
    ptx = text.strip(b"\0").decode()
    assert stack_bytes(assemble(ptx, f"sm_{architecture}", tmp_path)) == {0}
    assert not re.search(r"(add|sub|mul|fma|cvt|setp)\S*\.f64", ptx)
    # The bounds allow for these approximations alone. Roots must be rounded correctly.
    approximate = set(re.findall(r"(\w+\.(?:approx|full))\b", ptx))
    assert approximate <= {"div.approx", "ex2.approx", "lg2.approx"}
    shapes = {"m8n8k16" if architecture < 80 else "m16n8k32"} if form == "Int8" else set()
    assert set(re.findall(r"mma\.sync\.aligned\.(\w+)", ptx)) == shapes
