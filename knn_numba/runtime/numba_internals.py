"""All that this package takes from Numba beyond its documented interface.

``tests/runtime/test_numba_internals.py`` checks each assumption, so that a new Numba fails there,
by name, and not somewhere inside a kernel.
"""

import gc
import os
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numba
from llvmlite.binding import create_new_function_pass_manager
from numba.core import caching, cgutils
from numba.core.codegen import JITCodeLibrary, get_host_cpu_features
from numba.core.compiler import Compiler
from numba.core.compiler_lock import global_compiler_lock
from numba.core.serialize import dumps
from numba.core.typing.templates import AbstractTemplate, infer_global

from knn_numba.runtime.compiling import before_compiling

__all__ = ["AbstractTemplate", "cgutils", "dumps", "infer_global"]

NO_REFERENCE_COUNTS = {"_nrt": False}  # Options for `njit` that turn off Numba's memory manager.

if hasattr(os, "register_at_fork"):
    # A forked child has only the thread that forked. If another thread held Numba's compiler lock,
    # the child could never take that lock. A fork therefore waits for any compilation to end.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


def target_features() -> frozenset[str]:
    """Return LLVM's names for the features of the processor that Numba compiles for."""
    listed = numba.config.CPU_FEATURES
    names = (get_host_cpu_features() if listed is None else listed).split(",")
    return frozenset(name[1:] for name in names if name.startswith("+"))


class KernelCompiler(Compiler):  # type: ignore[misc]
    """Numba creates a compiler only for a kernel that is not cached, so this sees every miss."""

    def __init__(self, *arguments: Any) -> None:
        before_compiling()
        super().__init__(*arguments)

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        # Compiling makes millions of small objects, which Python's garbage collector would
        # otherwise scan many times over.
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            return super().compile_extra(function)
        finally:
            if was_enabled:
                gc.enable()


class _LinkOnly(JITCodeLibrary):  # type: ignore[misc]
    """LLVM code that is never run by itself, but only linked into kernels."""

    codegen = SimpleNamespace(set_env=lambda name, environment: None)

    def _optimize_functions(self, module: Any) -> None:
        """Only make the code small, for quick linking. Each kernel is optimised as a whole."""
        module.data_layout = self._codegen._data_layout
        builder, passes = self._codegen._pass_builder(), create_new_function_pass_manager()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.add_instruction_combine_pass()
        for function in module.functions:
            if not function.is_declaration:
                passes.run(function, builder)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class HelperCompiler(Compiler):  # type: ignore[misc]
    """Compiles a helper only as far as LLVM code, to be linked into the kernels that call it.

    Numba's own compiler would optimise the helper and generate its machine code, and then do both
    again inside each caller, all the way up the chain of calls.
    """

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        self.state.library = _LinkOnly(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)


class _NoWriteTest:
    """Accepts a read-only cache folder, which Numba would skip although it may hold kernels."""

    def ensure_cache_path(self) -> None:
        pass


class _InChosenFolder(_NoWriteTest, caching.UserProvidedCacheLocator): ...  # type: ignore[misc]


class _BesideSource(_NoWriteTest, caching.InTreeCacheLocator): ...  # type: ignore[misc]


class _CacheImpl(caching.CompileResultCacheImpl):  # type: ignore[misc]
    _locator_classes = _InChosenFolder, _BesideSource


class _Cache(caching.FunctionCache):  # type: ignore[misc]
    _impl_class = _CacheImpl

    def load_overload(self, signature: Any, context: Any) -> Any:
        # The base class first loads all of Numba's compiler, which finished code does not need.
        return self._load_overload(signature, context)

    def folders(self) -> list[Path]:
        source = self._py_func.__code__.co_filename
        user_wide = Path(caching.UserWideCacheLocator(self._py_func, source).get_cache_path())
        # With no home folder, the user-wide path starts with a literal "~", and is left out.
        return [Path(self.cache_path).absolute(), *([user_wide] if user_wide.is_absolute() else [])]


class _CacheChain:
    """Loads from the first of several caches that has the code, and saves to the first that can."""

    def __init__(self, caches: list[Any]) -> None:
        self._caches = caches

    def load(self, key: object) -> Any:
        return next(filter(None, (cache.load(key) for cache in self._caches)), None)

    def save(self, key: object, code: Any) -> bool:
        return any(cache.save(key, code) for cache in self._caches)


def cache_folders(function: Callable[..., Any]) -> list[Path]:
    """Return where the kernels of this function's module may be cached, in order of choice."""
    try:
        return _Cache(function).folders()
    except RuntimeError:  # The function has no source file.
        return []


def cache_in(compiled: Any, open_files: Callable[[Path], Any]) -> None:
    """Cache a jitted function through ``open_files(folder)``, for each of its `cache_folders`.

    ``open_files`` returns an object with two methods: ``load(key)``, which gives None for a miss,
    and ``save(key, code)``, which says whether it succeeded.
    """
    try:
        cache = _Cache(compiled.py_func)
    except RuntimeError:
        return
    cache._cache_file = _CacheChain([open_files(folder) for folder in cache.folders()])
    compiled._cache = cache
