"""The decorators through which all CPU code is compiled.

Compiled code makes no arrays, so it is built without reference counts, and passing or slicing an
array costs nothing. It takes no fastmath flag: each operation rounds as written.
"""

import functools
from collections.abc import Callable
from inspect import signature
from math import inf
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.extending import overload

from knn_numba.runtime.arrays import Array
from knn_numba.runtime.cache import KernelFiles
from knn_numba.runtime.compiling import StandIn
from knn_numba.runtime.halves import HALF, half_to_float32
from knn_numba.runtime.numba_internals import (
    NO_REFERENCE_COUNTS,
    HelperCompiler,
    KernelCompiler,
    cache_in,
)

Function = TypeVar("Function", bound=Callable[..., Any])

# Numba tests every signed index for a negative value. Hot loops avoid that with these casts.
unsigned: Callable[[int], int] = cast(Any, np.uint64)
signed: Callable[[int], int] = cast(Any, np.int64)

_OPTIONS = {**NO_REFERENCE_COUNTS, "error_model": "numpy", "no_cfunc_wrapper": True}
_HELPER_OPTIONS = {**_OPTIONS, "no_cpython_wrapper": True, "pipeline_class": HelperCompiler}

# About how long a `plain_kernel` takes to compile, and how long Python takes for one of its steps.
_COMPILE_SECONDS, _STEP_SECONDS = 0.25, 3e-6
# A loop of more steps is compiled straight away. Running it in Python would cache nothing, so
# every later process would be slowed by it again.
_MAX_PYTHON_STEPS = 2**14

# Maps each function that kernels may call to the ``choose`` function (see `implement`) with which
# ``search.cuda`` compiles it for a GPU.
GPU_FORMS: dict[Callable[..., Any], Callable[..., Any]] = {}


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. It releases the GIL and is cached on disk."""
    compiled = numba.njit(nogil=True, pipeline_class=KernelCompiler, **_OPTIONS)(function)
    cache_in(compiled, lambda folder: KernelFiles(folder, function))
    return cast(Function, compiled)


def plain_kernel(count_steps: Callable[..., int]) -> Callable[[Function], Function]:
    """As `kernel`, but while the kernel is not compiled, short calls run as plain Python.

    ``count_steps`` estimates the length of a call. It takes any of the kernel's arguments, by their
    names. So that Python gives the same bits, the kernel must use no vectors, and must compute in
    float64 and int64. The kernel must return nothing.
    """

    def decorate(function: Function) -> Function:
        compiled: Any = kernel(function)
        stand_in, names = StandIn(_COMPILE_SECONDS), list(signature(function).parameters)
        counted = [names.index(name) for name in signature(count_steps).parameters]

        @functools.wraps(function)
        def call(*arguments: Any) -> None:
            n_steps = inf if compiled.overloads else count_steps(*(arguments[at] for at in counted))
            if n_steps > _MAX_PYTHON_STEPS:
                compiled(*arguments)
            else:
                seconds, plain = n_steps * _STEP_SECONDS, lambda: function(*arguments)
                stand_in.run(seconds, lambda: compiled(*arguments), plain)

        return cast(Function, call)

    return decorate


def implement(function: Function, choose: Callable[..., Any], *, inline: bool = True) -> Function:
    """Let kernels call ``function``; ``choose`` maps argument types to the code to compile."""
    options = {**_HELPER_OPTIONS, "forceinline": inline}
    overload(function, jit_options=options, strict=False, target="cpu")(choose)
    GPU_FORMS[function] = choose
    return function


def helper(function: Function) -> Function:
    """Compile a function into the kernels that call it. To Python it stays as written."""
    return implement(function, lambda *types: function)


def subroutine(function: Function) -> Function:
    """As `helper`, for code that is large or seldom run: LLVM is not made to inline it."""
    return implement(function, lambda *types: function, inline=False)


def vectorised_as(twin: Callable[..., Any]) -> Callable[[Function], Function]:
    """As `helper`, but the CPU compiles ``twin``, which gives the same bits by means of vectors."""

    def register(function: Function) -> Function:
        implement(function, lambda *types: twin)
        GPU_FORMS[function] = lambda *types: function
        return function

    return register


def on_arrays(twin: Callable[..., Any]) -> Callable[[Function], Function]:
    """As `helper`, but Python calls ``twin``, which does the same to each element of arrays."""

    def register(function: Function) -> Function:
        in_python = functools.wraps(function)(lambda *arguments: twin(*arguments))
        return cast(Function, implement(in_python, lambda *types: function))

    return register


def array_or(for_array: Callable[..., Any], otherwise: Callable[..., Any]) -> Callable[..., Any]:
    """Make a helper that picks its code by its first argument: an array, or else a named tuple."""

    def function(first: Any, *rest: Any) -> Any:
        return (otherwise if isinstance(first, tuple) else for_array)(first, *rest)

    return implement(function, lambda *types: for_array if hasattr(types[0], "ndim") else otherwise)


def dispatched(method: Function) -> Function:
    """Make a function ``f(owner, ...)`` that calls this method of its owner, a named tuple.

    Numba types a named tuple by its class, so each class gets its own specialised, cacheable
    kernels, with no branch at run time.
    """
    name = method.__name__

    def function(owner: Any, *arguments: Any) -> Any:
        return getattr(owner, name)(*arguments)

    implement(function, lambda *types: getattr(types[0].instance_class, name))
    return cast(Function, function)


def _number_at(values: Array, position: Any) -> Any:
    return values[position]


def _half_at(values: Array, position: Any) -> Any:
    return half_to_float32(values[position])


implement(_number_at, lambda *types: _half_at if types[0].dtype == HALF else _number_at)


@helper
def as_float64(values: Array, position: Any) -> Any:
    """Read an element of an array that may hold training rows, in any of their dtypes."""
    return np.float64(_number_at(values, position))


@helper
def copy(source: Array, target: Array) -> None:
    """Copy to the start of ``target``. Numba's slice assignment would want to allocate."""
    for position in range(len(source)):
        target[position] = _number_at(source, position)
