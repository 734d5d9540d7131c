"""float16 arrays in kernels. Numba has no such type on the CPU, so they go in as records of bits.

A record supports no arithmetic, so code that forgets to convert one to a float does not compile.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.extending import intrinsic

from knn_numba.runtime.arrays import Array
from knn_numba.runtime.cpu import FEATURES

_BITS = np.dtype([("half", np.uint16)], align=True)
HALF = from_dtype(_BITS)

# Whether the processor can convert float16 itself. If not, LLVM would call a library function that
# the process may not have, so `widen` does the conversion with integer arithmetic.
HAS_INSTRUCTION = "f16c" in FEATURES or "neon" in FEATURES


def for_kernels(rows: Array) -> Array:
    """Return rows as a kernel takes them. It reads them by `load`, `copy` or `as_float64`."""
    return rows.view(_BITS) if rows.dtype == np.float16 else rows


def widen(builder: Any, halves: Any) -> Any:
    """Emit a vector of float16 bits as the same values in float32."""

    def vector(element: Any) -> Any:
        return ir.VectorType(element, halves.type.count)

    int32s, floats = vector(ir.IntType(32)), vector(ir.FloatType())
    if HAS_INSTRUCTION:
        return builder.fpext(builder.bitcast(halves, vector(ir.HalfType())), floats)
    bits = builder.zext(halves, int32s)
    magnitude = builder.and_(bits, int32s(0x7FFF))
    is_finite = builder.icmp_signed("<", magnitude, int32s(0x7C00))
    bias = builder.select(is_finite, int32s((127 - 15) << 23), int32s((255 - 31) << 23))
    normal = builder.add(builder.shl(magnitude, int32s(13)), bias)
    subnormal = builder.fmul(builder.sitofp(magnitude, floats), floats(2.0**-24))
    is_subnormal = builder.icmp_signed("<", magnitude, int32s(0x400))
    unsigned = builder.select(is_subnormal, builder.bitcast(subnormal, int32s), normal)
    sign = builder.shl(builder.xor(bits, magnitude), int32s(16))
    return builder.bitcast(builder.or_(unsigned, sign), floats)


@intrinsic  # type: ignore[untyped-decorator]
def half_to_float32(typing: Any, half: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        one = ir.VectorType(ir.IntType(16), 1)
        bits = builder.load(builder.bitcast(args[0], one.as_pointer()), align=1)
        return builder.extract_element(widen(builder, bits), ir.IntType(32)(0))

    return types.float32(half), emit
