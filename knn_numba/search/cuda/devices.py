"""From a ``device`` parameter to the number of a usable GPU, or the reason that there is none."""

import functools
import importlib.util
import re

import numba

_DEVICE = re.compile(r"cpu|auto|cuda(?::([0-9]+))?")
_PACKAGES = {"numba_cuda": "numba-cuda", "cupy": "CuPy"}


class GpuUnavailableError(RuntimeError, ValueError):
    """The ``device`` parameter asks for a GPU that this process cannot use."""


@functools.cache
def _survey() -> tuple[int, str]:
    """Return the number of usable GPUs, and what is missing if there are none."""
    if numba.config.ENABLE_CUDASIM:
        return 1, ""
    if absent := [name for key, name in _PACKAGES.items() if not importlib.util.find_spec(key)]:
        return 0, (
            f"{' and '.join(absent)} must be installed. Take the extra for the CUDA version that "
            'nvidia-smi shows: pip install "knn_numba[cuda13]" or "knn_numba[cuda12]"'
        )
    try:
        from knn_numba.search.cuda import toolchain

        return toolchain.count_gpus(), "CUDA finds no GPU"
    except (ImportError, RuntimeError) as error:
        return 0, f"CUDA needs an NVIDIA GPU and its driver, and did not start: {error}"


def find_gpu(device: object) -> int | None:
    """Return the GPU that ``device`` names, or None for the CPU, which touches no CUDA."""
    match = _DEVICE.fullmatch(device) if isinstance(device, str) else None
    if match is None:
        raise ValueError(f"device must be 'cpu', 'cuda', 'cuda:N' or 'auto', got {device!r}.")
    if device == "cpu":
        return None
    number, (count, missing) = int(match[1] or 0), _survey()
    if number < count:
        return number
    if device == "auto":
        return None
    reason = f"the last GPU here is 'cuda:{count - 1}'" if count else missing
    raise GpuUnavailableError(f"device={device!r} cannot be used: {reason.rstrip('.')}.")
