"""Single instructions that Numba has no word for.

The byte products take a vector of words, each packing several small codes, and one such word to
set against every lane. They are the only code in the package that names an instruction set.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types

from knn_numba.runtime.arrays import Array
from knn_numba.runtime.cpu import ISA, REGISTER_BYTES
from knn_numba.runtime.jit import helper
from knn_numba.runtime.vector import (
    I32,
    Vector,
    address,
    bits,
    broadcast,
    call,
    mangle,
    primitive,
    store,
)

HAS_BYTE_PRODUCTS = ISA != "portable"

# AVX2 adds pairs of products in 16 bits, where 2 * 255 * 63 fits and 2 * 255 * 127 saturates.
MAX_SIGNED_BYTE = 63 if ISA == "avx2" else 127


def _register_of(width: int) -> Any:
    return ir.VectorType(ir.IntType(width), REGISTER_BYTES * 8 // width)


def _accumulator(step: Callable[[Any, Any, Any, Any], Any]) -> Callable[..., Any]:
    """Define ``f(totals, words, word)`` from what ``step`` does to one register of each."""

    def accumulate(typing: Any, totals: Any, words: Any, word: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            def lanes(low: Any, high: Any, start: int, count: int) -> Any:
                picks = ir.VectorType(I32, count)(list(range(start, start + count)))
                return builder.shuffle_vector(low, high, picks)

            operands = [*args[:2], broadcast(context, builder, args[2], word, words)]
            width = REGISTER_BYTES * 8 // words.dtype.bitwidth
            parts = [
                step(builder, *(lanes(operand, operand, start, width) for operand in operands))
                for start in range(0, words.lanes, width)
            ]
            while len(parts) > 1:
                pairs = zip(parts[::2], parts[1::2], strict=True)
                parts = [lanes(low, high, 0, 2 * low.type.count) for low, high in pairs]
            return parts[0]

        return totals(totals, words, word), emit

    return primitive(accumulate)


def _dot(builder: Any, totals: Any, unsigned: Any, signed: Any) -> Any:
    operands = [builder.bitcast(words, _register_of(8)) for words in (unsigned, signed)]
    if ISA == "avx2":
        pairs = call(builder, "llvm.x86.avx2.pmadd.ub.sw", _register_of(16), *operands)
        fours = call(builder, "llvm.x86.avx2.pmadd.wd", totals.type, pairs, pairs.type(1))
        return builder.add(totals, fours)
    name = f"llvm.x86.avx512.vpdpbusd.{8 * REGISTER_BYTES}"
    return call(builder, name, totals.type, totals, *operands)


def _absolute_differences(builder: Any, totals: Any, first: Any, second: Any) -> Any:
    name = "llvm.x86.avx512.psad.bw.512" if REGISTER_BYTES == 64 else "llvm.x86.avx2.psad.bw"
    operands = [builder.bitcast(words, _register_of(8)) for words in (first, second)]
    return builder.add(totals, call(builder, name, totals.type, *operands))


def _differing_bits(builder: Any, totals: Any, first: Any, second: Any) -> Any:
    name = f"llvm.ctpop.{mangle(totals.type)}"
    return builder.add(totals, call(builder, name, totals.type, builder.xor(first, second)))


# int32 lanes: add the dot product of a lane's four unsigned bytes with the word's signed ones.
add_byte_products = _accumulator(_dot)
# int64 lanes: add the absolute differences between a lane's eight bytes and the word's.
add_byte_differences = _accumulator(_absolute_differences)
# Integer lanes: add the number of bits in which a lane differs from the word.
add_bit_differences = _accumulator(_differing_bits)


@primitive
def lowest_bit(typing: Any, mask: Any) -> Any:
    """Return the position of the lowest set bit of a non-zero integer."""
    undefined_at_zero = ir.IntType(1)(1)
    return mask(mask), lambda _, builder, __, args: builder.cttz(args[0], undefined_at_zero)


@primitive
def count_bits(typing: Any, mask: Any) -> Any:
    """Count the set bits of an integer."""
    return mask(mask), lambda _, builder, __, args: builder.ctpop(args[0])


@primitive
def _compress(typing: Any, vector: Any, mask: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = args[0].type
        name = f"llvm.experimental.vector.compress.{mangle(kind)}"
        return call(builder, name, kind, *args, kind(ir.Undefined))

    return vector(vector, mask), emit


@helper
def append_where(array: Array, size: int, vector: Vector, mask: Vector) -> int:
    """Append the chosen lanes to ``array[:size]`` and return the new size.

    A whole vector is written, so the array needs that much room.
    """
    store(array, size, _compress(vector, mask))
    return size + count_bits(bits(mask))  # type: ignore[no-any-return]


@primitive
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    """Start to bring ``array[index]`` into the cache."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = address(context, builder, signature, args)
        pointer = builder.bitcast(pointer, ir.IntType(8).as_pointer())
        for_reading, into_every_level, as_data = I32(0), I32(3), I32(1)
        name = "llvm.prefetch.p0"
        call(builder, name, ir.VoidType(), pointer, for_reading, into_every_level, as_data)

    return types.void(array, index), emit
