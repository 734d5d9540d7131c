"""Memory that a kernel takes while it runs, for results whose size nothing can foretell.

It comes from Python's raw allocator, which needs no GIL and which ``tracemalloc`` can see. A block
is known by its address, and 0 is no block.
"""

from typing import Any

from llvmlite import ir
from numba import types

from knn_numba.runtime.vector import call, primitive

_POINTER = ir.IntType(8).as_pointer()


@primitive
def reallocate(typing: Any, address: Any, n_bytes: Any) -> Any:
    """Resize a block, or make one. If memory is short, return 0 and leave the block as it was."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        block = builder.inttoptr(args[0], _POINTER)
        resized = call(builder, "PyMem_RawRealloc", _POINTER, block, args[1])
        return builder.ptrtoint(resized, args[0].type)

    return types.int64(types.int64, types.int64), emit


@primitive
def release(typing: Any, address: Any) -> Any:
    """Give a block back."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        call(builder, "PyMem_RawFree", ir.VoidType(), builder.inttoptr(args[0], _POINTER))

    return types.void(types.int64), emit


@primitive
def array_at(typing: Any, address: Any, length: Any, dtype: Any) -> Any:
    """View memory as an array. Numba's ``carray`` would need reference counts."""
    kind = types.Array(dtype.instance_type, 1, "C")

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array = context.make_array(kind)(context, builder)
        step = args[1].type(kind.dtype.bitwidth // 8)
        data = builder.inttoptr(args[0], array.data.type)
        context.populate_array(
            array, data=data, shape=[args[1]], strides=[step], itemsize=step, meminfo=None
        )
        return array._getvalue()

    return kind(types.int64, types.int64, dtype), emit
