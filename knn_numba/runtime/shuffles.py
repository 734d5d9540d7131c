"""Vectors made from the lanes of others.

A kernel can work on several registers as one long vector. LLVM splits that vector up again, so
joining and repeating whole registers costs no instruction.
"""

from collections.abc import Sequence
from typing import Any

from numba import types

from knn_numba.runtime.jit import helper
from knn_numba.runtime.vector import Vector, VectorType, primitive, shuffle


def _picking(picks: Sequence[int], *arguments: Any) -> Any:
    """Type an intrinsic that returns these lanes of its first argument."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return shuffle(builder, args[0], args[0], picks)

    return VectorType(arguments[0].dtype, len(picks))(*arguments), emit


@primitive
def join(typing: Any, low: Any, high: Any) -> Any:
    """Put two vectors of one type end to end."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return shuffle(builder, args[0], args[1], range(2 * low.lanes))

    return VectorType(low.dtype, 2 * low.lanes)(low, high), emit


@primitive
def repeat(typing: Any, vector: Any, like: Any) -> Any:
    """Repeat a whole vector until it has as many lanes as ``like``."""
    return _picking([lane % vector.lanes for lane in range(like.lanes)], vector, like)


def _parting(parts: Sequence[range], *arguments: Any) -> Any:
    """Type an intrinsic that returns a tuple with these parts of its first argument."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vectors = [shuffle(builder, args[0], args[0], picks) for picks in parts]
        return context.make_tuple(builder, signature.return_type, vectors)

    part = VectorType(arguments[0].dtype, len(parts[0]))
    return types.UniTuple(part, len(parts))(*arguments), emit


@primitive
def deal(typing: Any, vector: Any) -> Any:
    """Return the even lanes of a vector, and its odd lanes."""
    return _parting([range(first, vector.lanes, 2) for first in (0, 1)], vector)


@primitive
def split(typing: Any, vector: Any, run: Any) -> Any:
    """Return each ``run`` of lanes as a vector. ``run`` must be a constant."""
    if not isinstance(run, types.IntegerLiteral):
        return None
    starts = range(0, vector.lanes, run.literal_value)
    return _parting([range(start, start + starts.step) for start in starts], vector, run)


@helper
def by_position(vector: Vector) -> tuple[Vector, ...]:
    """Return eight vectors: lane 0 of each run of eight lanes, then lane 1 of each, and so on."""
    evens, odds = deal(vector)
    (v04, v26), (v15, v37) = deal(evens), deal(odds)
    (v0, v4), (v1, v5), (v2, v6), (v3, v7) = deal(v04), deal(v15), deal(v26), deal(v37)
    return v0, v1, v2, v3, v4, v5, v6, v7
