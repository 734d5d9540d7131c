"""From a ``device`` parameter to the number of a usable GPU, or the reason that there is none."""

import contextlib
import functools
import importlib.util
import os
import re
from collections.abc import Iterator

import numba

_DEVICE = re.compile(r"cpu|auto|cuda(?::([0-9]+))?")
_PACKAGES = {"numba_cuda": "numba-cuda", "cupy": "CuPy"}


class GpuUnavailableError(RuntimeError, ValueError):
    """The ``device`` parameter asks for a GPU that this process cannot use."""


@functools.cache
def _admit(gpu: int, process: int) -> None:
    """Raise why a GPU cannot be used. Only success is remembered, and not past a fork."""
    needed = {} if numba.config.ENABLE_CUDASIM else _PACKAGES
    if absent := [name for key, name in needed.items() if not importlib.util.find_spec(key)]:
        raise GpuUnavailableError(
            f"{' and '.join(absent)} must be installed. Take the extra for the CUDA version that "
            'nvidia-smi shows: pip install "knn_numba[cuda13]" or "knn_numba[cuda12]"'
        )
    with _blaming("CUDA needs an NVIDIA GPU and its driver, and did not start"):
        from knn_numba.search.cuda import toolchain

        count = toolchain.count_gpus()
    if gpu >= count:
        raise GpuUnavailableError(
            f"the last GPU here is 'cuda:{count - 1}'" if count else "CUDA finds no GPU"
        )
    with _blaming(f"a trial kernel failed on GPU {gpu}"):
        toolchain.try_out(gpu)


@contextlib.contextmanager
def _blaming(fault: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # CUDA's libraries share no narrower class.
        raise GpuUnavailableError(f"{fault}: {error}") from error


def find_gpu(device: object) -> int | None:
    """Return the GPU that ``device`` names, or None for the CPU, which touches no CUDA."""
    match = _DEVICE.fullmatch(device) if isinstance(device, str) else None
    if match is None:
        raise ValueError(f"device must be 'cpu', 'cuda', 'cuda:N' or 'auto', got {device!r}.")
    if device == "cpu":
        return None
    gpu = int(match[1] or 0)
    try:
        _admit(gpu, os.getpid())
    except GpuUnavailableError as error:
        if device == "auto":
            return None
        message = f"device={device!r} cannot be used: {str(error).rstrip('.')}."
        raise GpuUnavailableError(message) from error.__cause__
    return gpu
