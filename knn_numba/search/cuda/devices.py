"""Finding the GPUs that a ``device`` parameter names, or the reason that they cannot be used."""

import contextlib
import functools
import importlib.util
import os
import re
from collections.abc import Iterator

import numba

from knn_numba.runtime.extras import install_command

_DEVICE = re.compile(r"cpu|auto|cuda(?::(all|[0-9]+(?:,[0-9]+)*))?")
_PACKAGES = {"numba_cuda": "numba-cuda", "cupy": "CuPy"}


class GpuUnavailableError(RuntimeError, ValueError):
    """The ``device`` parameter asks for a GPU that this process cannot use."""


def count_gpus() -> int:
    """Count the GPUs that CUDA finds. If it finds none, raise an error that says why."""
    needed = {} if numba.config.ENABLE_CUDASIM else _PACKAGES
    if absent := [name for key, name in needed.items() if not importlib.util.find_spec(key)]:
        raise GpuUnavailableError(
            f"{' and '.join(absent)} must be installed. Take the extra for the CUDA version that "
            f"nvidia-smi shows, cuda13 or cuda12: {install_command('cuda13')}"
        )
    with _reported_as("CUDA needs an NVIDIA GPU and its driver, and did not start"):
        from knn_numba.search.cuda import toolchain

        count = toolchain.count_gpus()
    if not count:
        raise GpuUnavailableError("CUDA finds no GPU")
    return count


@functools.cache
def _admit(gpu: int, process: int) -> None:
    """Run a trial kernel on a GPU, and raise an error that says why if it cannot be used.

    The cache remembers only success. Its key has the ``process``, so a forked child tries again.
    """
    if gpu >= (count := count_gpus()):
        raise GpuUnavailableError(f"the last GPU here is 'cuda:{count - 1}'")
    from knn_numba.search.cuda import toolchain

    with _reported_as(f"a trial kernel failed on GPU {gpu}"):
        toolchain.try_out(gpu)


@contextlib.contextmanager
def _reported_as(fault: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # CUDA's libraries share no narrower class.
        raise GpuUnavailableError(f"{fault}: {error}") from error


def find_gpus(device: object) -> tuple[int, ...]:
    """Return the GPUs that ``device`` names. "cpu" names none, and touches no CUDA."""
    match = _DEVICE.fullmatch(device) if isinstance(device, str) else None
    if match is None:
        raise ValueError(
            "device must be 'cpu', 'cuda', 'cuda:N', 'cuda:N,M,...', 'cuda:all' or 'auto', "
            f"got {device!r}."
        )
    if device == "cpu":
        return ()
    listed = () if match[1] == "all" else tuple(map(int, (match[1] or "0").split(",")))
    if len(set(listed)) < len(listed):
        raise ValueError(f"device={device!r} names a GPU twice.")
    try:
        gpus = listed or tuple(range(count_gpus()))
        for gpu in gpus:
            _admit(gpu, os.getpid())
    except GpuUnavailableError as error:
        if device == "auto":
            return ()
        message = f"device={device!r} cannot be used: {str(error).rstrip('.')}."
        raise GpuUnavailableError(message) from error.__cause__
    return gpus


def describe_gpu(gpu: int) -> str:
    """Name one of the GPUs that `count_gpus` counts, for a report."""
    from knn_numba.search.cuda import toolchain

    with _reported_as(f"GPU {gpu} does not answer"):
        return toolchain.describe(gpu)
