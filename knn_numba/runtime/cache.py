"""A disk cache for kernels that is never stale and never fatal.

Numba's own cache watches only the kernel's file, so an edited helper leaves old machine code in
use; it raises on a damaged file; and its shared index can pair a signature with another's code
when processes start together. Here each compiled kernel is one checksummed file, named after
everything that shaped it and renamed into place whole. Numba's key names the processor and its
features, so that different machines can share a folder.
"""

import contextlib
import functools
import hashlib
import pickle
import sys
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite
import numba

from knn_numba.runtime.cpu import ISA
from knn_numba.runtime.numba_internals import dumps

_PACKAGE = Path(__file__).parents[1]
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_TOOLCHAIN = sys.version, numba.__version__, llvmlite.__version__, numba.config.BOUNDSCHECK, ISA
# A kernel may call helpers from runtime, rows, distances and its own package. This table names one
# further package for the kernels that need it.
ALSO_CALLS = {"voting": "search"}


@functools.cache
def _source_digest(own: str) -> str:
    """Hash every source file that a kernel of this package can reach, through any calls."""
    digest = hashlib.sha256()
    for package in sorted({"runtime", "rows", "distances", own, ALSO_CALLS.get(own, own)}):
        for source in sorted((_PACKAGE / package).rglob("*.py")):
            digest.update(source.read_bytes())
    return digest.hexdigest()[:12]


class KernelFiles:
    """The compiled forms of one kernel, as files in a folder."""

    def __init__(self, folder: Path, function: Callable[..., Any]) -> None:
        source = Path(function.__code__.co_filename)
        self._folder = folder
        self._kernel_prefix = f"{source.stem}.{function.__name__}."
        package = function.__module__.removeprefix("knn_numba.").partition(".")[0]
        self._version_prefix = f"{self._kernel_prefix}{_source_digest(package)}."

    def _path(self, key: object) -> Path:
        variant = hashlib.sha256(repr((key, _TOOLCHAIN)).encode()).hexdigest()[:24]
        return self._folder / f"{self._version_prefix}{variant}.kernel"

    def load(self, key: object) -> Any:
        try:
            content = self._path(key).read_bytes()
        except OSError:
            return None
        checksum, payload = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
        return pickle.loads(payload) if hashlib.sha256(payload).digest() == checksum else None

    def save(self, key: object, compiled: Any) -> bool:
        payload = dumps(compiled)
        draft = self._folder / f"{self._version_prefix}{uuid.uuid4().hex}.draft"
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            try:
                draft.write_bytes(hashlib.sha256(payload).digest() + payload)
                draft.replace(self._path(key))
            finally:
                draft.unlink(missing_ok=True)
        except OSError:  # A full or read-only disk costs time, nothing more.
            return False
        with contextlib.suppress(OSError):  # Remove this kernel's files for outdated source code.
            for path in self._folder.glob(f"{self._kernel_prefix}*.kernel"):
                if not path.name.startswith(self._version_prefix):
                    path.unlink(missing_ok=True)
        return True
