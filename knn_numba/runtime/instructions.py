"""Single machine instructions that Numba does not expose.

A *word* is an int32 or int64 that packs several one-byte codes. The byte instructions take a vector
with one row's word in each lane, and one query's word to combine with every lane. `cpu.ISA` names
the instructions that they use. The forms here are x86's, and Arm's are in `neon`.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from knn_numba.runtime import neon
from knn_numba.runtime.arrays import CACHE_LINE, Array
from knn_numba.runtime.cpu import ISA
from knn_numba.runtime.jit import helper, subroutine
from knn_numba.runtime.numba_internals import cgutils
from knn_numba.runtime.vector import (
    I32,
    address,
    broadcast,
    call,
    lanes_from,
    mangle,
    primitive,
    shuffle,
)

# The dtype of a word in `add_byte_products`, and in `add_byte_differences`.
PRODUCT_WORD: type = np.int64 if ISA.byte_matrix else np.int32
DIFFERENCE_WORD: type = np.int32 if ISA.is_arm else np.int64
# x86 multiplies signed bytes only by unsigned ones. There the rows' codes are stored as unsigned
# bytes, with `LANE_OFFSET` added to each.
LANE_BYTE: type = np.int8 if ISA.is_arm else np.uint8
LANE_OFFSET = 0 if ISA.is_arm else 128

# The side of the squares in which `transpose` copies.
SQUARE = ISA.register_bytes // np.dtype(PRODUCT_WORD).itemsize

_PREFETCH_LINES = 64  # The most cache lines of one row that `prefetch_row` asks for.


def _register_of(width: int) -> Any:
    return ir.VectorType(ir.IntType(width), ISA.register_bytes * 8 // width)


def _joined(builder: Any, parts: list[Any]) -> Any:
    """Emit vectors of one length laid end to end. Their number is a power of two."""
    while len(parts) > 1:
        pairs = zip(parts[::2], parts[1::2], strict=True)
        parts = [shuffle(builder, low, high, range(2 * low.type.count)) for low, high in pairs]
    return parts[0]


def _accumulator(step: Callable[..., Any]) -> Callable[..., Any]:
    """Define ``f(totals, *operands)`` from what ``step`` does to one register of the totals."""

    def accumulate(typing: Any, *kinds: Any) -> Any:
        totals, words = kinds[:2]

        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            pairs = zip(cgutils.unpack_tuple(builder, args[0]), kinds, strict=True)
            operands = [broadcast(context, builder, *pair, words) for pair in pairs]
            width = ISA.register_bytes * 8 // totals.dtype.bitwidth
            parts = [
                step(builder, *(lanes_from(builder, each, start, width) for each in operands))
                for start in range(0, totals.lanes, width)
            ]
            return _joined(builder, parts)

        return totals(types.StarArgTuple.from_types(kinds)), emit

    return primitive(accumulate)


def _bytes(builder: Any, *registers: Any) -> list[Any]:
    return [builder.bitcast(words, _register_of(8)) for words in registers]


def _half_dots(builder: Any, halves: Any, unsigned: Any, signed: Any) -> Any:
    """Add two products of bytes to each int16 half of the int32 lanes in ``halves``."""
    pairs = call(builder, ISA.byte_pair_dot, _register_of(16), *_bytes(builder, unsigned, signed))
    return builder.bitcast(builder.add(builder.bitcast(halves, pairs.type), pairs), halves.type)


def _half_dots_in_order(builder: Any, halves: Any, unsigned: Any, signed: Any) -> Any:
    """As `_half_dots`, followed by empty assembly that keeps a series of these sums in order.

    LLVM would otherwise regroup the sums as a tree, which needs more registers than there are.
    """
    sums = _half_dots(builder, halves, unsigned, signed)
    identity = ir.FunctionType(sums.type, [sums.type])
    return builder.asm(identity, "", "=x,0", [sums], side_effect=True)


def _join_halves(builder: Any, totals: Any, halves: Any) -> Any:
    halves = builder.bitcast(halves, _register_of(16))
    joined = call(builder, ISA.add_pairs, totals.type, halves, halves.type(1))
    return builder.add(totals, joined)


def _dot(builder: Any, totals: Any, unsigned: Any, signed: Any) -> Any:
    if not ISA.byte_dot:
        halves = _half_dots(builder, totals.type(None), unsigned, signed)
        return _join_halves(builder, totals, halves)
    return call(builder, ISA.byte_dot, totals.type, totals, *_bytes(builder, unsigned, signed))


def _absolute_differences(builder: Any, totals: Any, first: Any, second: Any) -> Any:
    sums = call(builder, ISA.byte_differences, totals.type, *_bytes(builder, first, second))
    return builder.add(totals, sums)


def _differing_bits(builder: Any, totals: Any, first: Any, second: Any) -> Any:
    name = f"llvm.ctpop.{mangle(totals.type)}"
    return builder.add(totals, call(builder, name, totals.type, builder.xor(first, second)))


# int32 lanes: add the dot product of a lane's `LANE_BYTE`s with the word's signed bytes.
add_byte_products = _accumulator(neon.products_with_word if ISA.is_arm else _dot)
# The same in two steps, for `ISA.byte_pair_dot`. The first adds two products to each int16 half of
# a lane, and the second adds both halves to the totals.
add_byte_products_to_halves = _accumulator(_half_dots_in_order)
add_halves = _accumulator(_join_halves)
# As `add_byte_products`, but between two vectors of words. Which lane gets which product depends on
# the processor, so only the sum of all the lanes is defined.
add_vector_byte_products = _accumulator(neon.products if ISA.is_arm else _dot)
# `DIFFERENCE_WORD` lanes: add the absolute differences between a lane's bytes and the word's.
add_byte_differences = _accumulator(
    neon.absolute_differences if ISA.is_arm else _absolute_differences
)
# int32 lanes: add the number of bits in which a lane differs from the word.
add_bit_differences = _accumulator(
    neon.differing_bits if ISA.is_arm and ISA.byte_differences else _differing_bits
)


@primitive
def add_paired_products(typing: Any, totals: Any, words: Any, pair: Any) -> Any:
    """As `add_byte_products` for a vector of two words at once, under `ISA.byte_matrix`.

    ``totals`` has two lanes for each of ``words``, in the order that `unpair` undoes.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        parts = [
            neon.matrix_products(
                builder,
                lanes_from(builder, args[0], 2 * start, 4),
                args[2],
                lanes_from(builder, args[1], start, 2),
            )
            for start in range(0, words.lanes, 2)
        ]
        return _joined(builder, parts)

    return totals(totals, words, pair), emit


@primitive
def unpair(typing: Any, low: Any, high: Any) -> Any:
    """Sort the totals of `add_paired_products` into one vector for each word of the pair.

    ``low`` and ``high`` are the totals for the first and the second half of a vector of words.
    """
    both = types.UniTuple(low, 2)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        picks = [[at for at in range(2 * low.lanes) if at // 2 % 2 == word] for word in range(2)]
        vectors = [shuffle(builder, args[0], args[1], each) for each in picks]
        return context.make_tuple(builder, both, vectors)

    return both(low, high), emit


@primitive
def lowest_bit(typing: Any, mask: Any) -> Any:
    """Return the position of the lowest set bit of a non-zero integer."""
    undefined_at_zero = ir.IntType(1)(1)
    return mask(mask), lambda _, builder, __, args: builder.cttz(args[0], undefined_at_zero)


@primitive
def without_lowest_bit(typing: Any, mask: Any) -> Any:
    """Return ``mask & (mask - 1)``, which Numba leaves undefined if only the sign bit is set."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.and_(args[0], builder.sub(args[0], args[0].type(1)))

    return mask(mask), emit


@primitive
def count_bits(typing: Any, mask: Any) -> Any:
    """Count the set bits of an integer."""
    return mask(mask), lambda _, builder, __, args: builder.ctpop(args[0])


@primitive
def append_where(typing: Any, array: Any, size: Any, vector: Any, mask: Any) -> Any:
    """Append the chosen lanes to ``array[:size]``, of the same dtype, and return the new size.

    Up to a whole vector is written, so the array needs that much room.
    """
    assert array.dtype == vector.dtype
    # LLVM 22 miscompiles the compression of a vector that is wider than one register.
    width = min(vector.lanes, _register_of(vector.dtype.bitwidth).count) if ISA.compresses else 1

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        end, count = address(context, builder, signature, args, vector.lanes), ir.IntType(64)(0)
        for start in range(0, vector.lanes, width):
            part, chosen = (lanes_from(builder, whole, start, width) for whole in args[2:])
            if width > 1:
                name = f"llvm.experimental.vector.compress.{mangle(part.type)}"
                part = call(builder, name, part.type, part, chosen, part.type(None))
            pointer = builder.bitcast(builder.gep(end, [count]), part.type.as_pointer())
            builder.store(part, pointer, align=1)
            chosen = builder.zext(builder.bitcast(chosen, ir.IntType(width)), count.type)
            count = builder.add(count, builder.ctpop(chosen))
        return builder.add(args[1], count)

    return types.int64(array, types.int64, vector, mask), emit


@primitive
def _transpose_square(typing: Any, source: Any, target: Any, row: Any, column: Any) -> Any:
    """Copy the square at ``source[row, column]``, transposed, to ``target[column, row]``."""
    assert source.dtype == target.dtype

    def exchanged(builder: Any, square: list[Any], line: int, bit: int) -> Any:
        """Emit one line of the square, with ``bit`` swapped between its row and column numbers.

        Doing so for every bit in turn transposes the square.
        """
        picks = [(lane & ~bit) + (line & bit) + SQUARE * bool(lane & bit) for lane in range(SQUARE)]
        return shuffle(builder, square[line & ~bit], square[line | bit], picks)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        line = ir.VectorType(context.get_value_type(source.dtype), SQUARE).as_pointer()

        def lines(kind: Any, value: Any, top: Any, left: Any) -> Iterator[Any]:
            array = context.make_array(kind)(context, builder, value)
            for down in range(SQUARE):
                index = [builder.add(top, top.type(down)), left]
                pointer = cgutils.get_item_pointer(context, builder, kind, array, index)
                yield builder.bitcast(pointer, line)

        square = [builder.load(at, align=1) for at in lines(source, args[0], args[2], args[3])]
        for power in range(SQUARE.bit_length() - 1):
            square = [exchanged(builder, square, each, 1 << power) for each in range(SQUARE)]
        for values, at in zip(square, lines(target, args[1], args[3], args[2]), strict=True):
            builder.store(values, at, align=1)

    return types.void(source, target, types.intp, types.intp), emit


@subroutine
def transpose(source: Array, target: Array) -> None:
    """Copy ``source[i, j]`` to ``target[j, i]`` where both exist, which is a `SQUARE` or more."""
    height, width = min(len(source), target.shape[1]), min(len(target), source.shape[1])
    for top in range(0, height, SQUARE):
        for left in range(0, width, SQUARE):
            _transpose_square(source, target, min(top, height - SQUARE), min(left, width - SQUARE))


@primitive
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    """Start to bring ``array[index]`` into the cache. An index out of range does no harm."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = address(context, builder, signature, args)
        pointer = builder.bitcast(pointer, ir.IntType(8).as_pointer())
        for_reading, into_every_level, as_data = I32(0), I32(3), I32(1)
        name = "llvm.prefetch.p0"
        call(builder, name, ir.VoidType(), pointer, for_reading, into_every_level, as_data)

    return types.void(array, index), emit


@primitive
def forget_loads(typing: Any) -> Any:
    """Make the compiler load values again after this point, so that it need not spill them."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.asm(ir.FunctionType(ir.VoidType(), []), "", "~{memory}", [], side_effect=True)

    return types.void(), emit


@helper
def prefetch_row(rows: Array, row: int) -> None:
    """Start to bring a row into the cache. The processor prefetches the rest of a long row."""
    per_line = CACHE_LINE // rows.itemsize
    for column in range(0, min(rows.shape[1] + per_line - 1, _PREFETCH_LINES * per_line), per_line):
        prefetch(rows, (row, column))


@primitive
def align_stack(typing: Any) -> Any:
    """Start the calling kernel's frame on a cache line, so that no spilled vector straddles two."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        # llvmlite writes out ``alignstack`` only for a function that has some other attribute.
        builder.function.attributes.add("noinline")
        builder.function.attributes.alignstack = CACHE_LINE

    return types.void(), emit
