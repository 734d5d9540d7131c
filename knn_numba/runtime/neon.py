"""Arm's forms of the byte instructions in `instructions`, each for one register of int32 totals.

They are written as inline assembly, which can enable the extension that it needs. With an LLVM
intrinsic instead, LLVM would abort the process on any model of processor that it does not know.
"""

from typing import Any

from llvmlite import binding, ir

from knn_numba.runtime.cpu import ISA
from knn_numba.runtime.vector import I32, lanes_from

_BYTES, _LONG_WORDS = ir.VectorType(ir.IntType(8), 16), ir.VectorType(ir.IntType(64), 2)

_DOTPROD, _I8MM = ".arch_extension dotprod", ".arch_extension i8mm"


def _assembly(lines: list[str], operands: list[Any], clobbers: str = "", **options: bool) -> Any:
    """Make a function that adds to its first operand, ``$0``. The others are ``$2`` and onwards."""
    binding.initialize_native_asmparser()
    kind = ir.FunctionType(operands[0].type, [operand.type for operand in operands])
    constraints = "=w,0" + ",w" * (len(operands) - 1) + clobbers
    return ir.InlineAsm(kind, "\n".join(lines), constraints, **options)


def _multiply(builder: Any, lines: list[str], *operands: Any) -> Any:
    """Emit a multiply-add. It is marked as pure, so that LLVM may pair the loads around it."""
    return builder.call(_assembly(lines, [*operands]), operands, attrs=("readnone", "nounwind"))


def _registers(builder: Any, vector: Any) -> list[Any]:
    count = 128 // vector.type.element.width
    return [lanes_from(builder, vector, at, count) for at in range(0, vector.type.count, count)]


def matrix_products(builder: Any, totals: Any, queries: Any, rows: Any) -> Any:
    """Add the products of two 8-byte words with two others, as ``[query, row]``."""
    return _multiply(builder, [_I8MM, "smmla $0.4s, $2.16b, $3.16b"], totals, queries, rows)


def products_with_word(builder: Any, totals: Any, words: Any, repeated: Any) -> Any:
    """Add the products of four words with the one that fills ``repeated``."""
    word = builder.extract_element(repeated, I32(0))
    if word.type == I32:
        # This form of sdot reads the word from lane 0 alone. Loading it there is a plain load,
        # whereas broadcasting it to every lane would occupy a vector unit.
        word = builder.bitcast(word, ir.FloatType())
        return _multiply(builder, [_DOTPROD, "sdot $0.4s, $2.16b, $3.4b[0]"], totals, words, word)
    # smmla multiplies two queries by two rows, and there is only one query here, so the other is
    # zeros. As the first query, the word adds to totals 0 and 1. As the second, it adds to 2 and 3.
    for half, rows in enumerate(_registers(builder, words)):
        queries = builder.insert_element(_LONG_WORDS(None), word, I32(half))
        totals = matrix_products(builder, totals, queries, rows)
    return totals


def products(builder: Any, totals: Any, first: Any, second: Any) -> Any:
    """Add the dot product of two vectors of bytes to the totals, spread over their lanes."""
    for pair in zip(_registers(builder, first), _registers(builder, second), strict=True):
        totals = _multiply(builder, [_DOTPROD, "sdot $0.4s, $2.16b, $3.16b"], totals, *pair)
    return totals


def _add_bytes(builder: Any, first_steps: list[str], *operands: Any) -> Any:
    """Add to each lane the four unsigned bytes that ``first_steps`` leave in ``v31``.

    The tile has only two registers left for its six queries. The assembly is marked as having a
    side effect, which stops LLVM from loading the queries early and running out of registers.
    """
    if ISA.byte_dot:
        sum_steps, operands = [_DOTPROD, "udot $0.4s, v31.16b, $4.16b"], (*operands, _BYTES(1))
    else:
        sum_steps = ["uaddlp v31.8h, v31.16b", "uadalp $0.4s, v31.8h"]
    code = _assembly(first_steps + sum_steps, [*operands], ",~{v31}", side_effect=True)
    return builder.call(code, operands)


def absolute_differences(builder: Any, totals: Any, first: Any, second: Any) -> Any:
    return _add_bytes(builder, ["uabd v31.16b, $2.16b, $3.16b"], totals, first, second)


def differing_bits(builder: Any, totals: Any, first: Any, second: Any) -> Any:
    first_steps = ["eor v31.16b, $2.16b, $3.16b", "cnt v31.16b, v31.16b"]
    return _add_bytes(builder, first_steps, totals, first, second)
