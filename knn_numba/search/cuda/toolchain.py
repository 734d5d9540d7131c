"""All that the GPU search uses of numba-cuda and CuPy.

Under ``NUMBA_ENABLE_CUDASIM=1`` kernels run as Python and NumPy stands in for CuPy. The simulator
cannot run CUDA C, so it searches without filters.
"""

import contextlib
import functools
import importlib
import threading
from collections.abc import Callable, Iterator
from importlib import resources
from typing import Any, Generic, ParamSpec, cast

import numba
import numpy as np
from numba import cuda

# Importing these modules registers in GPU_FORMS the functions that GPU kernels share with the CPU:
# those of the metrics, the codecs and the grids, the order of results, and the test of eligibility.
import knn_numba.distances.resolve
import knn_numba.search.brute.grid
import knn_numba.search.topk  # noqa: F401
from knn_numba.distances.summation import (
    N_PARTIALS,
    Columnwise,
    add,
    combine,
    fold,
    terms,
    value_at,
)
from knn_numba.rows.gpu import as_cupy, to_host
from knn_numba.runtime import record
from knn_numba.runtime.arrays import Array
from knn_numba.runtime.jit import GPU_FORMS, Function

__all__ = ["cuda"]

Arguments = ParamSpec("Arguments")

SIMULATED = bool(numba.config.ENABLE_CUDASIM)
xp: Any = np if SIMULATED else importlib.import_module("cupy")  # It makes the device's arrays.

_FEWEST_BLOCKS = 128  # numba-cuda warns of a smaller grid.
_SIMULATED_MEMORY = 2**28
_gpu_locks: dict[int, Any] = {}


def _compile_as(function: Callable[..., Any], choose: Callable[..., Any]) -> None:
    if not SIMULATED:
        from numba.cuda.extending import overload

        overload(function, jit_options={"forceinline": True}, strict=False, target="cuda")(choose)


def device_function(function: Function) -> Function:
    """Let GPU kernels call a function, which is inlined. Python can still call it as written."""
    _compile_as(function, lambda *kinds: function)
    return function


def device_method(method: Function) -> Function:
    """Make a function ``f(owner, ...)`` for GPU kernels, as `dispatched` does for all kernels."""
    name = method.__name__

    def function(owner: Any, *arguments: Any) -> Any:
        return getattr(owner, name)(*arguments)

    _compile_as(function, lambda *kinds: getattr(kinds[0].instance_class, name))
    return cast(Function, function)


def _rotated(ring: tuple[float, ...], last: float) -> tuple[float, ...]:
    return ring[1:] + (last,)  # noqa: RUF005 (Numba needs the sum.)


_NO_PARTIALS = (0.0,) * N_PARTIALS


def fold_in_one_pass(metric: Columnwise, query: Any, row: Any) -> tuple[float, float]:
    """Return exactly what `fold` does, but read the row once, since it soon leaves a GPU's cache.

    The partial sums are a tuple that is rotated after each column. Only its first item is ever
    indexed, so the compiler can keep all of them in registers.
    """
    firsts = seconds = _NO_PARTIALS
    for column in range(len(metric.weights)):
        a, b = terms(metric, value_at(query, column), value_at(row, column), metric.weights[column])
        firsts = _rotated(firsts, combine(metric, firsts[0], a))
        seconds = _rotated(seconds, combine(metric, seconds[0], b))
    for _ in range(-len(metric.weights) % N_PARTIALS):
        firsts, seconds = _rotated(firsts, firsts[0]), _rotated(seconds, seconds[0])
    first = second = 0.0
    for _ in range(N_PARTIALS):
        first, second = combine(metric, first, firsts[0]), combine(metric, second, seconds[0])
        firsts, seconds = _rotated(firsts, 0.0), _rotated(seconds, 0.0)
    return first, second


def _prepare_compiler() -> None:
    if "row_stack" not in vars(np):  # NumPy 2.5 dropped a name that numba-cuda reads as it loads.
        vars(np)["row_stack"] = np.vstack
        try:
            importlib.import_module("numba.cuda.np.arrayobj")
        finally:
            del vars(np)["row_stack"]

    own_forms: dict[Callable[..., Any], Callable[..., Any]] = {
        fold: lambda *kinds: fold_in_one_pass,
        _rotated: lambda *kinds: _rotated,
        add: lambda *kinds: lambda total, term: cuda.libdevice.dadd_rn(total, term),
    }
    for function, choose in (GPU_FORMS | own_forms).items():
        _compile_as(function, choose)


if not SIMULATED:
    from cuda.core.utils import StridedMemoryView

    _prepare_compiler()


def _argument(value: Any, kinds: list[object]) -> Any:
    """Prepare a value for a launch, and add to ``kinds`` whatever decides its Numba type."""
    kinds.append(type(value))
    if isinstance(value, tuple):
        return value._make([_argument(field, kinds) for field in value])  # type: ignore[attr-defined]
    if isinstance(value, xp.ndarray):
        kinds += value.dtype, value.ndim, value.flags.c_contiguous
        # numba-cuda would make the same view, but would also synchronise two streams. We use one.
        return StridedMemoryView.from_dlpack(value, stream_ptr=-1)
    return value


class Kernel(Generic[Arguments]):
    """A GPU kernel. ``kernel[nx, ny](...)`` queues at least that many threads, and returns.

    Its arguments are numbers, contiguous device arrays, and named tuples of those.
    """

    def __init__(self, function: Callable[Arguments, None], block: tuple[int, int]) -> None:
        # Without link-time optimisation, the PTX that the tests inspect is the PTX that runs.
        options = {} if SIMULATED else {"lto": False}
        self._dispatcher = cuda.jit(function, **options)
        self._block = block
        self._specialised: dict[tuple[object, ...], Any] = {}

    def __getitem__(self, extent: tuple[int, int]) -> Callable[Arguments, None]:
        record.count("launches")
        block = self._block
        if SIMULATED:
            # The simulator starts a Python thread for each GPU thread, so blocks are cut down. One
            # spare thread is left in each direction, to test the kernel's checks of its bounds.
            block = min(block[0], extent[0] + 1), min(block[1], extent[1] + 1)
        across, down = -(-extent[0] // block[0]), -(-extent[1] // block[1])
        if SIMULATED:
            return self._dispatcher[(across, down), block]  # type: ignore[no-any-return]
        return functools.partial(self._launch, (max(across, -(-_FEWEST_BLOCKS // down)), down))

    def _launch(self, grid: tuple[int, int], *values: Any) -> None:
        # The dispatcher would spend most of a launch on typing the arguments, so we cache that.
        kinds: list[object] = [cuda.get_current_device().compute_capability]
        arguments = [_argument(value, kinds) for value in values]
        if (key := tuple(kinds)) not in self._specialised:
            self._specialised[key] = self._dispatcher.specialize(*arguments)
        self._specialised[key][grid, self._block](*arguments)


def gpu_kernel(x: int, y: int) -> Callable[[Callable[Arguments, None]], Kernel[Arguments]]:
    """Make a `Kernel` with blocks of (x, y) threads."""
    return lambda function: Kernel(function, (x, y))


@functools.cache
def scan_source() -> str:
    return resources.files(__package__).joinpath("scan.cu").read_text("utf-8")


def scan_options(form: str) -> tuple[str, ...]:
    return "--std=c++17", f"-DFORM={form}"


@functools.cache
def scan_kernel(form: str) -> Any:
    """Return ``scan.cu`` for one of its forms. CuPy compiles it for each GPU, and caches that."""
    return xp.RawKernel(scan_source(), "scan", scan_options(form))


def architecture() -> int:
    """Return the current GPU's compute capability, such as 86, or 0 if it runs no CUDA C."""
    return 0 if SIMULATED else int(xp.cuda.Device().compute_capability)


def describe(gpu: int) -> str:
    """Name a GPU, with its architecture, its memory and its driver's CUDA version."""
    if SIMULATED:
        return "Numba's simulator"
    runtime = xp.cuda.runtime
    card, version = runtime.getDeviceProperties(gpu), runtime.driverGetVersion()
    return (
        f"{card['name'].decode()}, sm_{card['major']}{card['minor']}, "
        f"{card['totalGlobalMem'] / 2**30:.0f} GiB, CUDA {version // 1000}.{version % 1000 // 10}"
    )


def count_gpus() -> int:
    """Count the GPUs. If CUDA cannot start, raise its error."""
    if SIMULATED:
        return 1
    count = int(xp.cuda.runtime.getDeviceCount())
    if count and not cuda.is_available():
        raise RuntimeError("numba-cuda finds no driver or no NVVM library")
    return count


def try_out(gpu: int) -> None:
    """Run a kernel of ours and one of CuPy's, which raises an error if this GPU is unusable."""
    with working_on(gpu):
        float(as_float64(upload(np.ones((1, 1), np.float32))).max())


@contextlib.contextmanager
def working_on(gpu: int) -> Iterator[None]:
    """Give one thread at a time the GPU, and wait at the end for its work to be done.

    Numba and CuPy both queue that work on the default stream, which keeps it in order.
    """
    with _gpu_locks.setdefault(gpu, threading.Lock()):
        if SIMULATED:
            yield
            return
        with xp.cuda.Device(gpu), cuda.gpus[gpu], xp.cuda.Stream.null:
            try:
                yield
            finally:
                xp.cuda.Stream.null.synchronize()


def empty_result(gpu: int, shape: tuple[int, int], dtype: Any) -> Array:
    """Make an array for the caller, to be filled in a later `working_on`.

    The array is allocated on the caller's stream. CuPy reuses freed memory at once on the stream
    that allocated it. If that were our stream, a later search could overwrite the array while the
    caller's stream was still reading it.
    """
    if SIMULATED:
        return np.empty(shape, dtype)
    with xp.cuda.Device(gpu):
        return as_cupy(xp.empty(shape, dtype))  # type: ignore[no-any-return]


def free_bytes() -> int:
    """Return the bytes that CuPy's pool can still allocate on the current GPU, within any limit."""
    if SIMULATED:
        return _SIMULATED_MEMORY
    pool = xp.get_default_memory_pool()
    free = xp.cuda.runtime.memGetInfo()[0] + pool.free_bytes()
    return int(min(free, pool.get_limit() - pool.used_bytes()) if pool.get_limit() else free)


def upload(array: Array) -> Array:
    """Return a C-contiguous array on the current GPU, which is ``array`` if that is one."""
    if SIMULATED:
        return np.array(to_host(array), order="C")
    on_gpu: Any = array
    if isinstance(array, np.ndarray):
        # `asarray` would go through page-locked host memory of this size, and then keep it.
        native = array.astype(array.dtype.newbyteorder("="), copy=False)
        on_gpu = xp.empty(native.shape, native.dtype)
        on_gpu.set(native)
    elif on_gpu.device.id != xp.cuda.Device().id:
        # CuPy copies only contiguous arrays between GPUs. The two GPUs share no stream, so
        # `as_cupy` waits for each copy to end.
        with on_gpu.device:
            packed = as_cupy(xp.ascontiguousarray(array))
        on_gpu = as_cupy(xp.asarray(packed))
    return xp.ascontiguousarray(on_gpu)  # type: ignore[no-any-return]


@gpu_kernel(32, 4)
def _widen(singles: Array, doubles: Array) -> None:
    column, row = cuda.grid(2)
    if row < singles.shape[0] and column < singles.shape[1]:
        doubles[row, column] = singles[row, column]


def as_float64(block: Array) -> Array:
    """Convert a block of queries. CuPy's ``astype`` would read subnormal float32 values as 0."""
    if block.dtype != np.float32:
        return block.astype(np.float64, copy=False)
    doubles: Array = xp.empty(block.shape)
    _widen[block.shape[1], len(block)](block, doubles)
    return doubles


def upload_fields(fields: Any) -> Any:
    """Copy a named tuple, such as a metric, with its arrays on the current GPU."""
    return fields._make(upload(f) if isinstance(f, np.ndarray) else f for f in fields)


def download(array: Array) -> Array:
    """Wait for an array of the current GPU, and return it as NumPy's."""
    return array if SIMULATED else xp.asnumpy(array)
