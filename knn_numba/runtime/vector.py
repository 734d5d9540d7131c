"""SIMD vectors as Numba values, so that kernels are vectorised by construction.

A vector has a dtype and a number of lanes, both fixed at compile time; LLVM spreads it over as
many registers as the target needs. Arithmetic, comparisons, ``abs``, ``min``, ``max`` and
``math.sqrt`` work lane by lane and round exactly as they do on scalars, and a scalar operand is
broadcast. One function can therefore serve scalars and vectors with the same bits. If it uses only
operators, ``abs``, `select`, `maximum`, `minimum` and `sqrt`, Python can run it on arrays too.

Loads and stores take an index, or a tuple of them, into a C-contiguous array. An argument named
``like`` is a vector that only supplies the dtype and the number of lanes.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model

from knn_numba.runtime.cpu import ISA
from knn_numba.runtime.halves import HALF, widen
from knn_numba.runtime.jit import implement, on_arrays
from knn_numba.runtime.numba_internals import AbstractTemplate, cgutils, infer_global

Vector: TypeAlias = Any  # Exists only in compiled code.
Lanes: TypeAlias = Any  # A scalar or a Vector or, in Python, an array.

I32 = ir.IntType(32)


class VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}x{lanes})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: VectorType) -> None:
        element = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, kind.lanes))


def primitive(typer: Callable[..., Any]) -> Callable[..., Any]:
    """Define an intrinsic by a function from argument types to (result type, code generator)."""
    return intrinsic(prefer_literal=True)(typer)  # type: ignore[no-any-return]


def call(builder: Any, name: str, result: Any, *operands: Any) -> Any:
    """Emit a call to the LLVM intrinsic of this full name."""
    kind = ir.FunctionType(result, [operand.type for operand in operands])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), operands)


def mangle(vector: Any) -> str:
    """Spell an LLVM vector type as the names of intrinsics do."""
    return f"v{vector.count}{vector.element.intrinsic_name}"


def shuffle(builder: Any, low: Any, high: Any, picks: Sequence[int]) -> Any:
    """Emit a vector of the lanes ``picks``, which number those of ``low`` and then of ``high``."""
    return builder.shuffle_vector(low, high, ir.VectorType(I32, len(picks))(list(picks)))


def lanes_from(builder: Any, vector: Any, start: int, count: int) -> Any:
    """Emit ``count`` lanes of a vector, from ``start`` on."""
    return shuffle(builder, vector, vector, range(start, start + count))


def broadcast(context: Any, builder: Any, value: Any, source: Any, target: VectorType) -> Any:
    """Emit ``value``, of Numba type ``source``, in every lane. A vector passes through."""
    if isinstance(source, VectorType):
        return value
    empty = context.get_value_type(target)(ir.Undefined)
    scalar = context.cast(builder, value, source, target.dtype)
    first = builder.insert_element(empty, scalar, I32(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(I32, target.lanes)(None))


def _convert(context: Any, builder: Any, value: Any, source: Any, target: Any) -> Any:
    """Emit a vector of dtype ``source`` as one of ``target``. Floats must fit an integer target."""
    if source == HALF:
        value, source = widen(builder, value), types.float32
    kind = ir.VectorType(context.get_value_type(target), value.type.count)
    if kind == value.type:
        return value
    wider = target.bitwidth > source.bitwidth
    if isinstance(source, types.Float):
        if isinstance(target, types.Float):
            return builder.fpext(value, kind) if wider else builder.fptrunc(value, kind)
        whole = builder.fptosi(value, ir.VectorType(I32, kind.count))
        return _convert(context, builder, whole, types.int32, target)
    if isinstance(target, types.Float):
        return builder.sitofp(value, kind) if source.signed else builder.uitofp(value, kind)
    if not wider:
        return builder.trunc(value, kind)
    return builder.sext(value, kind) if source.signed else builder.zext(value, kind)


def _stored_as(context: Any, array: Any, lanes: int) -> Any:
    """Return the LLVM type of ``lanes`` consecutive elements of an array."""
    dtype = types.uint16 if array.dtype == HALF else array.dtype
    return context.get_value_type(VectorType(dtype, lanes))


def address(context: Any, builder: Any, signature: Any, args: Any, lanes: int = 0) -> Any:
    """Emit a pointer to ``array[index]``, for an intrinsic whose arguments begin with those two.

    Under ``NUMBA_BOUNDSCHECK`` the array must hold ``lanes`` elements from there on.
    """
    array_type, index_type = signature.args[:2]
    if isinstance(index_type, types.BaseTuple):
        parts = zip(cgutils.unpack_tuple(builder, args[1]), index_type, strict=True)
    else:
        parts = zip([args[1]], [index_type], strict=True)
    indices = [context.cast(builder, value, kind, types.intp) for value, kind in parts]
    assert array_type.layout == "C"
    assert len(indices) == array_type.ndim
    array = context.make_array(array_type)(context, builder, args[0])
    pointer = cgutils.get_item_pointer(context, builder, array_type, array, indices)
    if lanes and context.enable_boundscheck:
        gap = builder.sub(*(builder.ptrtoint(at, cgutils.intp_t) for at in (pointer, array.data)))
        room = builder.sub(array.nitems, gap.type(lanes - 1))
        cgutils.do_boundscheck(context, builder, builder.sdiv(gap, array.itemsize), room)
    return pointer


def _first_lanes_mask(context: Any, builder: Any, count: Any, source: Any, lanes: int) -> Any:
    counts = broadcast(context, builder, count, source, VectorType(types.int64, lanes))
    return builder.icmp_signed("<", counts.type(list(range(lanes))), counts)


@primitive
def zeros(typing: Any, dtype: Any, lanes: Any) -> Any:
    """Make a vector of zeros. ``lanes`` must be a constant."""
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    result = VectorType(dtype.dtype, lanes.literal_value)
    return result(dtype, lanes), lambda context, *_: context.get_value_type(result)(None)


@primitive
def fill(typing: Any, like: Any, value: Any) -> Any:
    """Make a vector like ``like`` with ``value`` in every lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return broadcast(context, builder, args[1], value, like)

    return like(like, value), emit


@primitive
def cast(typing: Any, vector: Any, dtype: Any) -> Any:
    """Convert each lane to ``dtype``."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _convert(context, builder, args[0], vector.dtype, dtype.dtype)

    return VectorType(dtype.dtype, vector.lanes)(vector, dtype), emit


@primitive
def load(typing: Any, array: Any, index: Any, like: Any) -> Any:
    """Read consecutive elements into a vector with the dtype and lanes of ``like``."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        stored = _stored_as(context, array, like.lanes)
        pointer = address(context, builder, signature, args, like.lanes)
        values = builder.load(builder.bitcast(pointer, stored.as_pointer()), align=1)
        return _convert(context, builder, values, array.dtype, like.dtype)

    return like(array, index, like), emit


@primitive
def load_first(typing: Any, array: Any, index: Any, like: Any, count: Any) -> Any:
    """As `load`, but touch only the first ``count`` elements and leave zeros in the other lanes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        stored = _stored_as(context, array, like.lanes)
        pointer = builder.bitcast(address(context, builder, signature, args), stored.as_pointer())
        wanted = _first_lanes_mask(context, builder, args[3], count, like.lanes)
        name = f"llvm.masked.load.{mangle(stored)}.p0"
        values = call(builder, name, stored, pointer, I32(1), wanted, stored(None))
        return _convert(context, builder, values, array.dtype, like.dtype)

    return like(array, index, like, count), emit


@primitive
def first_lanes(typing: Any, like: Any, count: Any) -> Any:
    """Make a mask that picks the first ``count`` lanes of a vector like ``like``."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _first_lanes_mask(context, builder, args[1], count, like.lanes)

    return VectorType(types.boolean, like.lanes)(like, count), emit


@primitive
def store(typing: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write the lanes to consecutive elements, converted to the array's dtype."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = _convert(context, builder, args[2], vector.dtype, array.dtype)
        pointer = address(context, builder, signature, args, vector.lanes)
        builder.store(values, builder.bitcast(pointer, values.type.as_pointer()), align=1)

    return types.void(array, index, vector), emit


@primitive
def lane(typing: Any, vector: Any, position: Any) -> Any:
    """Read one lane."""
    signature = vector.dtype(vector, position)
    return signature, lambda _, builder, __, args: builder.extract_element(*args)


@primitive
def bits(typing: Any, mask: Any) -> Any:
    """Pack a comparison of up to 64 lanes into an integer, lane 0 lowest."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.zext(builder.bitcast(args[0], ir.IntType(mask.lanes)), ir.IntType(64))

    return types.int64(mask), emit


@primitive
def shift_down(typing: Any, vector: Any) -> Any:
    """Move each lane to the one below it. The last becomes zero."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return shuffle(builder, args[0], args[0].type(None), range(1, vector.lanes + 1))

    return vector(vector), emit


def _halve(builder: Any, combine: Callable[[Any, Any, Any], Any], value: Any, lanes: int) -> Any:
    """Emit code that combines a vector's two halves, over and over, until ``lanes`` are left."""
    while (half := value.type.count // 2) >= lanes:
        value = combine(builder, *(lanes_from(builder, value, start, half) for start in (0, half)))
    return value


def _reduction(combine: Callable[[Any, Any, Any], Any]) -> Callable[..., Any]:
    """Define an intrinsic that reduces all the lanes of a vector to a scalar by ``combine``."""

    def reduce(typing: Any, vector: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.extract_element(_halve(builder, combine, args[0], 1), I32(0))

        return vector.dtype(vector), emit

    return primitive(reduce)


def _lanewise(function: Any, emit: Callable[..., Any], *, compares: bool = False) -> None:
    """Extend ``function`` to operands of which at least one is a vector."""

    def vector_among(operands: Any) -> Any:
        kinds = {kind for kind in operands if isinstance(kind, VectorType)}
        return kinds.pop() if len(kinds) == 1 else None

    class Typing(AbstractTemplate):  # type: ignore[misc]
        def generic(self, operands: Any, keywords: Any) -> Any:
            if (vector := vector_among(operands)) is None:
                return None
            return (VectorType(types.boolean, vector.lanes) if compares else vector)(*operands)

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = vector_among(signature.args)
        pairs = zip(args, signature.args, strict=True)
        return emit(builder, *(broadcast(context, builder, *pair, vector) for pair in pairs))

    infer_global(function)(Typing)
    for operands in ("v", "vv", "vs", "sv"):  # Each operand is a vector or a scalar.
        kinds = [VectorType if operand == "v" else types.Number for operand in operands]
        lower_builtin(function, *kinds)(lower)


def _llvm(name: str) -> Callable[..., Any]:
    return lambda builder, *v: call(builder, f"llvm.{name}.{mangle(v[0].type)}", v[0].type, *v)


def _comparison(symbol: str) -> Callable[..., Any]:
    def compare(builder: Any, a: Any, b: Any) -> Any:
        if isinstance(a.type.element, ir.IntType):
            return builder.icmp_signed(symbol, a, b)
        return (builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered)(symbol, a, b)

    return compare


def _sum(builder: Any, a: Any, b: Any) -> Any:
    return builder.add(a, b) if isinstance(a.type.element, ir.IntType) else builder.fadd(a, b)


def _min_or_max(symbol: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.select(_comparison(symbol)(builder, b, a), b, a)


for _function in operator.add, operator.iadd:
    _lanewise(_function, _sum)
for _name, _emit in {"sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _lanewise(getattr(operator, _name), getattr(ir.IRBuilder, _emit))
    _lanewise(getattr(operator, f"i{_name}"), getattr(ir.IRBuilder, _emit))
for _name, _symbol in {"lt": "<", "le": "<=", "eq": "==", "ne": "!=", "gt": ">"}.items():
    _lanewise(getattr(operator, _name), _comparison(_symbol), compares=True)
_lanewise(operator.and_, ir.IRBuilder.and_)
_lanewise(operator.or_, ir.IRBuilder.or_)
_lanewise(operator.pow, _llvm("pow"))
_lanewise(abs, _llvm("fabs"))
_lanewise(math.sqrt, _llvm("sqrt"))
_lanewise(round, _llvm("rint"))
_lanewise(min, _min_or_max("<"))
_lanewise(max, _min_or_max(">"))

lane_sum = _reduction(_sum)
lane_min = _reduction(_min_or_max("<"))
lane_max = _reduction(_min_or_max(">"))


@primitive
def any_at_most(typing: Any, vector: Any, limit: Any) -> Any:
    """Say whether any lane is at most ``limit``.

    Lanes that are NaN must come after all the others. On x86, a NaN in a lower lane would hide the
    lanes that it is compared with.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        # Each processor gets the form of minimum that is a single instruction on it.
        lesser = _llvm("minnum") if ISA.is_arm else _min_or_max("<")
        n_lanes = ISA.register_bytes * 8 // vector.dtype.bitwidth
        least = _halve(builder, lesser, args[0], n_lanes)
        register = VectorType(vector.dtype, least.type.count)
        limits = broadcast(context, builder, args[1], limit, register)
        mask = builder.fcmp_ordered("<=", least, limits)
        packed = builder.bitcast(mask, ir.IntType(register.lanes))
        return builder.icmp_unsigned("!=", packed, packed.type(0))

    return types.boolean(vector, limit), emit


@primitive
def multiply_add(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """Return the vector ``a * b + c``, fused if the processor can.

    The bits therefore vary by machine, so use this in filters, and never in a distance.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pairs = zip(args, signature.args, strict=True)
        return _llvm("fmuladd")(builder, *(broadcast(context, builder, *pair, a) for pair in pairs))

    return a(a, b, c), emit


@primitive
def _blend(typing: Any, mask: Any, yes: Any, no: Any) -> Any:
    vectors = [kind for kind in (yes, no) if isinstance(kind, VectorType)]
    result = vectors[0] if vectors else VectorType(types.float64, mask.lanes)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pairs = zip(args[1:], signature.args[1:], strict=True)
        return builder.select(args[0], *(broadcast(context, builder, *p, result) for p in pairs))

    return result(mask, yes, no), emit


def select(condition: Lanes, yes: Lanes, no: Lanes) -> Lanes:
    """Choose between two values, lane by lane if the condition is a vector."""
    chosen: Lanes = np.where(condition, yes, no)
    return chosen[()]  # This turns an array of no dimensions back into a scalar.


def _select_scalar(condition: bool, yes: float, no: float) -> float:
    return yes if condition else no


def _select_lanes(condition: Vector, yes: Lanes, no: Lanes) -> Vector:
    return _blend(condition, yes, no)


implement(
    select, lambda *kinds: _select_lanes if isinstance(kinds[0], VectorType) else _select_scalar
)


@on_arrays(np.fmax)
def maximum(a: Lanes, b: Lanes) -> Lanes:
    return max(a, b)


@on_arrays(np.fmin)
def minimum(a: Lanes, b: Lanes) -> Lanes:
    return min(a, b)


@on_arrays(np.sqrt)
def sqrt(value: Lanes) -> Lanes:
    return math.sqrt(value)
