"""Powers of vectors, where LLVM would call the C library once for every lane."""

import math
from typing import Any

from llvmlite import ir

from knn_numba.runtime.jit import helper, implement
from knn_numba.runtime.vector import I32, Lanes, Vector, VectorType, fill, primitive, select

_MANTISSA_BITS, _BIAS = 52, 1023
_MAX_WHOLE_EXPONENT = 16
# Raised to this power, every base but 1 gives 0 or infinity, so a larger p is clamped to it.
_SATURATING_EXPONENT = 2.0**70

# Taylor series, highest term first, each cut where the next term falls below 2**-53:
# log2(m) = z * P(z * z) for z = (m - 1) / (m + 1) and m within a factor of sqrt(2) of 1;
# 2**f = E(f) for |f| <= 1/2.
_LOG2 = tuple(2 / math.log(2) / (2 * n + 1) for n in reversed(range(10)))
_EXP2 = tuple(math.log(2) ** n / math.factorial(n) for n in reversed(range(14)))


@primitive
def _exponent(typing: Any, vector: Any) -> Any:
    """Return floor(log2) of positive normal float64 lanes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        int64s, int32s = (ir.VectorType(kind, vector.lanes) for kind in (ir.IntType(64), I32))
        biased = builder.lshr(builder.bitcast(args[0], int64s), int64s(_MANTISSA_BITS))
        exponent = builder.sub(builder.trunc(biased, int32s), int32s(_BIAS))
        return builder.sitofp(exponent, args[0].type)

    return vector(vector), emit


@primitive
def _two_to(typing: Any, vector: Any) -> Any:
    """Return 2**n for whole lanes from -1023, which gives 0, to 1024, which gives infinity."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        int64s, int32s = (ir.VectorType(kind, vector.lanes) for kind in (ir.IntType(64), I32))
        biased = builder.zext(builder.add(builder.fptosi(args[0], int32s), int32s(_BIAS)), int64s)
        return builder.bitcast(builder.shl(biased, int64s(_MANTISSA_BITS)), args[0].type)

    return vector(vector), emit


@helper
def _polynomial(coefficients: tuple[float, ...], x: Vector) -> Vector:
    value = fill(x, 0.0)
    for coefficient in coefficients:
        value = value * x + coefficient
    return value


@helper
def _whole_power(base: Lanes, p: float) -> Lanes:
    """Raise by repeated multiplication, which is exact on small integers, so ties stay ties."""
    product = base
    for _ in range(int(p) - 1):
        product = product * base
    return product


def _power_of_lanes(base: Vector, p: float) -> Vector:
    """Compute ``2 ** (p * log2(base))``, with the exponent's and mantissa's parts kept apart."""
    if p <= _MAX_WHOLE_EXPONENT and p == int(p):
        return _whole_power(base, p)
    p = min(p, _SATURATING_EXPONENT)
    shift = select(base < 1.0, 64.0, -64.0)  # Moves subnormal and huge values into safe range.
    moved = base * _two_to(shift)
    exponent = _exponent(moved * math.sqrt(2.0))
    mantissa = moved * _two_to(0.0 - exponent)
    z = (mantissa - 1.0) / (mantissa + 1.0)
    of_exponent, of_mantissa = (exponent - shift) * p, z * _polynomial(_LOG2, z * z) * p
    whole = round(of_exponent + of_mantissa)
    # Far outside float64's range the remainder is only rounding noise, of any size and sign.
    fraction = _polynomial(_EXP2, min(max((of_exponent - whole) + of_mantissa, -1.0), 1.0))
    result = fraction * _two_to(min(max(whole, -1023.0), 1024.0))
    return select((base > 0.0) & (base < math.inf), result, base)


def power(base: Lanes, p: float) -> Lanes:
    """Return ``base ** p`` for ``base >= 0`` and ``p > 0``.

    On vectors the relative error is a few times 2**-53 * (1 + p + |log2(result)|), and subnormal
    results become 0.
    """
    return _whole_power(base, p) if p <= _MAX_WHOLE_EXPONENT and p == int(p) else base**p


implement(power, lambda *kinds: _power_of_lanes if isinstance(kinds[0], VectorType) else power)
