"""Vectors made from the lanes of others.

A kernel can work on several registers as one long vector. LLVM splits that vector up again, so
joining and repeating whole registers costs no instruction.
"""

from collections.abc import Sequence
from typing import Any

from numba import types

from knn_numba.runtime.vector import VectorType, primitive, shuffle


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


@primitive
def stretch(typing: Any, vector: Any, run: Any, like: Any) -> Any:
    """Repeat each ``run`` of lanes until it is as long as ``like``. ``run`` must be a constant."""
    if not isinstance(run, types.IntegerLiteral):
        return None
    starts, size = range(0, vector.lanes, run.literal_value), run.literal_value
    picks = [start + lane % size for start in starts for lane in range(like.lanes)]
    return _picking(picks, vector, run, like)


@primitive
def deal(typing: Any, vector: Any) -> Any:
    """Return the even lanes of a vector, and its odd lanes."""
    half = VectorType(vector.dtype, vector.lanes // 2)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        hands = [shuffle(builder, args[0], args[0], range(at, vector.lanes, 2)) for at in (0, 1)]
        return context.make_tuple(builder, signature.return_type, hands)

    return types.UniTuple(half, 2)(vector), emit
