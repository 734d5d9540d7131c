"""A user's own function of two rows.

If Numba can compile it, kernels reach it through a C function pointer, so that the same cached
kernels serve every function. If not, it is called from Python.
"""

import contextlib
import functools
import inspect
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import is_jitted

from knn_numba.distances.metric import FAILED, Metric, Parameters, Tabulated
from knn_numba.runtime.arrays import Array
from knn_numba.runtime.halves import for_kernels
from knn_numba.runtime.jit import copy
from knn_numba.runtime.vector import primitive

RowFunction = Callable[..., Any]

_ROUNDING = 1e-12  # A formula such as 1 - cosine may fall this far below 0.


@primitive
def _call_pointer(typing: Any, pointer: Any, query: Any, row: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pairs = zip(signature.args[1:], args[1:], strict=True)
        data = [context.make_array(kind)(context, builder, array).data for kind, array in pairs]
        kind = ir.FunctionType(ir.DoubleType(), [address.type for address in data])
        return builder.call(builder.inttoptr(args[0], kind.as_pointer()), data)

    return types.float64(pointer, query, row), emit


class _Pointer(NamedTuple):
    pointer: int


class UserFunction(Metric):
    name = "a function"
    may_be_infinite = True
    is_builtin = runs_on_gpu = False
    obeys_triangle_inequality = True  # We take the word of a user who asks for a cover tree.


class Compiled(_Pointer, UserFunction):
    """Calls machine code that takes the addresses of a query and a training row."""

    for_dtype: Callable[[np.dtype[Any]], "Compiled"]
    code: Any  # The compiled function, held so that ``pointer`` stays valid.

    def for_row_dtype(self, dtype: np.dtype[Any]) -> Metric:
        return self.for_dtype(dtype)

    def cost(self, n_features: int) -> float:
        return 100 * n_features + 2000

    def distance(self, query: Array, row: Array) -> float:
        return _call_pointer(self.pointer, query, row)  # type: ignore[no-any-return]


class Interpreted(UserFunction, Tabulated):
    """Calls the function in Python, once for each pair."""

    thread_safe = False

    def __init__(self, function: RowFunction, keywords: Parameters) -> None:
        self._function, self._keywords = function, keywords

    def tabulate(self, queries: Array, rows: Array) -> Array:
        table = np.empty((len(queries), len(rows)))
        for i, j in np.ndindex(table.shape):
            pair = queries[i].copy(), rows[j].astype(np.float64)
            table[i, j] = self._function(*pair, **self._keywords)
        return np.where(table >= -_ROUNDING, np.maximum(table, 0.0), FAILED)


def _compile(function: RowFunction, keywords: Parameters, rows: Array) -> Compiled:
    options = {"error_model": "numpy", "boundscheck": True}
    jitted: Any = function if is_jitted(function) else numba.njit(**options)(function)
    bound = inspect.signature(jitted.py_func).bind(None, None, **keywords)
    bound.apply_defaults()
    extras, n_features = tuple(bound.arguments.values())[2:], rows.shape[1]

    @numba.njit  # type: ignore[untyped-decorator]
    def on_copies(query: Array, row: Array) -> Any:
        values = np.empty(n_features)
        copy(row, values)
        return jitted(query.copy(), values, *extras)

    @functools.cache
    def for_dtype(dtype: np.dtype[Any]) -> Compiled:
        stored = types.CPointer(numba.from_dtype(for_kernels(np.empty(0, dtype)).dtype))

        @numba.cfunc(types.float64(types.CPointer(types.float64), stored))  # type: ignore[untyped-decorator]
        def code(query: Any, row: Any) -> Any:
            try:
                value = on_copies(numba.carray(query, n_features), numba.carray(row, n_features))
            except Exception:
                return FAILED
            return max(0.0, value) if value >= -_ROUNDING else FAILED

        metric = Compiled(code.address)
        metric.for_dtype, metric.code = for_dtype, code
        return metric

    return for_dtype(rows.dtype)


def from_function(function: RowFunction, keywords: Parameters, rows: Array) -> Metric:
    """Make a metric that calls ``function(query, row, **keywords)`` on float64 copies."""
    with contextlib.suppress(ValueError):  # A built-in function may have no signature.
        inspect.signature(getattr(function, "py_func", function)).bind(None, None, **keywords)
    try:
        return _compile(function, keywords, rows)
    except Exception as error:  # Numba raises errors of many types for what it cannot compile.
        warnings.warn(
            f"Numba cannot compile the metric {getattr(function, '__name__', function)!r} "
            f"({type(error).__name__}), so it runs in Python, which is slow.",
            stacklevel=2,
        )
        return Interpreted(function, keywords)
