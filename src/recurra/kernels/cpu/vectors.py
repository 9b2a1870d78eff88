"""A vector of float32 lanes for Numba, with arithmetic, loads and stores.

An address here is an integer that counts floats, not bytes, so that `address + 1` is the next element. Nothing checks
it: the caller answers for the bounds. Zero stands for no tensor.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from recurra.kernels.cpu.target import TARGET

LANES = TARGET.lanes
LINE = 16  # floats in a cache line
F32, I32, I64 = ir.FloatType(), ir.IntType(32), ir.IntType(64)
FLOATS, INTEGERS = ir.VectorType(F32, LANES), ir.VectorType(I32, LANES)


class Vector(types.Type):
    def __init__(self) -> None:
        super().__init__(f"Vector{LANES}")


vector = Vector()


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, FLOATS)


def emit_call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


def emit_pointer(builder: Any, address: Any) -> Any:
    return builder.inttoptr(builder.shl(address, I64(2)), F32.as_pointer())


def emit_load(builder: Any, pointer: Any) -> Any:
    return builder.load(builder.bitcast(pointer, FLOATS.as_pointer()), align=4)


def emit_store(builder: Any, pointer: Any, value: Any) -> None:
    builder.store(value, builder.bitcast(pointer, FLOATS.as_pointer()), align=4)


def emit_prefetch(builder: Any, pointer: Any) -> None:
    emit_call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, I32(0), I32(3), I32(1))


def emit_broadcast(builder: Any, scalar: Any) -> Any:
    first = builder.insert_element(ir.VectorType(scalar.type, LANES)(ir.Undefined), scalar, I32(0))
    return builder.shuffle_vector(first, first, INTEGERS(None))


def _as_vector(context: Any, builder: Any, value: Any, numba_type: Any) -> Any:
    if numba_type == vector:
        return value
    return emit_broadcast(builder, context.cast(builder, value, numba_type, types.float32))


def _lanewise(function: Any, emit: Callable[[Any, Any, Any], Any]) -> None:
    """Let `function` take two vectors, or a vector and a number."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit(builder, *(_as_vector(context, builder, *pair) for pair in zip(args, signature.args, strict=True)))

    type_callable(function)(lambda _: lambda x, y: vector if vector in (x, y) else None)
    for operands in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
        lower_builtin(function, *operands)(lower)


def _emit_max(builder: Any, x: Any, y: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", x, y), y, x)


_lanewise(operator.add, lambda builder, x, y: builder.fadd(x, y, flags=["contract"]))
_lanewise(operator.sub, lambda builder, x, y: builder.fsub(x, y, flags=["contract"]))
_lanewise(operator.mul, lambda builder, x, y: builder.fmul(x, y, flags=["contract"]))
_lanewise(operator.truediv, lambda builder, x, y: builder.fdiv(x, y))
_lanewise(operator.gt, lambda builder, x, y: builder.uitofp(builder.fcmp_ordered(">", x, y), FLOATS))
_lanewise(operator.eq, lambda builder, x, y: builder.uitofp(builder.fcmp_ordered("==", x, y), FLOATS))
# Both keep a NaN in their first argument.
_lanewise(min, lambda builder, x, y: builder.select(builder.fcmp_ordered(">", x, y), y, x))
_lanewise(max, _emit_max)


@intrinsic
def broadcast(typing: Any, number: Any) -> Any:
    return vector(number), lambda context, builder, signature, args: _as_vector(context, builder, args[0], number)


@intrinsic
def low_bits_as_exponent(typing: Any, value: Any) -> Any:
    """The float whose exponent field is the lowest bits of `value`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(builder.shl(builder.bitcast(args[0], INTEGERS), INTEGERS([23] * LANES)), FLOATS)

    return vector(vector), emit


@intrinsic
def load(typing: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit_load(builder, emit_pointer(builder, args[0]))

    return vector(types.int64), emit


@intrinsic
def store(typing: Any, address: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        emit_store(builder, emit_pointer(builder, args[0]), args[1])

    return types.none(types.int64, vector), emit


@intrinsic
def prefetch(typing: Any, address: Any) -> Any:
    """Start to fetch a cache line. Any address is harmless."""
    return types.none(types.int64), lambda _, builder, __, args: emit_prefetch(builder, emit_pointer(builder, args[0]))


def _first_lanes(builder: Any, count: Any) -> Any:
    return builder.icmp_signed("<", INTEGERS(list(range(LANES))), emit_broadcast(builder, builder.trunc(count, I32)))


@intrinsic
def lanes_from(typing: Any, count: Any) -> Any:
    """Zero in the first `count` lanes, and one in the others."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.uitofp(builder.not_(_first_lanes(builder, args[0])), FLOATS)

    return vector(types.int64), emit


def _fold(combine: Callable[[Any, Any, Any], Any]) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value = args[0]
        for bit in range(LANES.bit_length() - 1):
            swapped = builder.shuffle_vector(value, value, INTEGERS([lane ^ (1 << bit) for lane in range(LANES)]))
            value = combine(builder, value, swapped)
        return builder.extract_element(value, I32(0))

    return types.float32(vector), emit


@intrinsic
def sum_of_lanes(typing: Any, value: Any) -> Any:
    return _fold(lambda builder, x, y: builder.fadd(x, y))


@intrinsic
def largest_lane(typing: Any, value: Any) -> Any:
    return _fold(_emit_max)


@intrinsic
def load_some(typing: Any, address: Any, count: Any) -> Any:
    """Read at most `count` floats. The other lanes are zero."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer, result = emit_pointer(builder, args[0]), cgutils.alloca_once_value(builder, FLOATS(None))
        with builder.if_else(builder.icmp_signed(">=", args[1], I64(LANES)), likely=True) as (whole, partial):
            with whole:
                builder.store(emit_load(builder, pointer), result)
            # Even with no lane chosen, a masked load from an unmapped page is slow.
            with partial, builder.if_then(builder.icmp_signed(">", args[1], I64(0))):
                operands = pointer, I32(4), _first_lanes(builder, args[1]), FLOATS(None)
                builder.store(emit_call(builder, f"llvm.masked.load.v{LANES}f32.p0", FLOATS, *operands), result)
        return builder.load(result)

    return vector(types.int64, types.int64), emit


@intrinsic
def store_some(typing: Any, address: Any, value: Any, count: Any) -> Any:
    """Write at most `count` floats."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = emit_pointer(builder, args[0])
        with builder.if_else(builder.icmp_signed(">=", args[2], I64(LANES)), likely=True) as (whole, partial):
            with whole:
                emit_store(builder, pointer, args[1])
            with partial:
                operands = args[1], pointer, I32(4), _first_lanes(builder, args[2])
                emit_call(builder, f"llvm.masked.store.v{LANES}f32.p0", ir.VoidType(), *operands)

    return types.none(types.int64, vector, types.int64), emit


def _strided(builder: Any, address: Any, stride: Any, count: int) -> list[Any]:
    first = emit_pointer(builder, address)
    return [builder.gep(first, [builder.mul(stride, I64(index))]) for index in range(count)]


@intrinsic(prefer_literal=True)
def load_each(typing: Any, address: Any, stride: Any, count: Any) -> Any:
    """A tuple of `count` vectors, `stride` floats apart. `count` is a constant."""
    if not isinstance(count, types.IntegerLiteral):
        return None

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        loaded = [emit_load(builder, pointer) for pointer in _strided(builder, args[0], args[1], count.literal_value)]
        return context.make_tuple(builder, signature.return_type, loaded)

    return types.UniTuple(vector, count.literal_value)(types.int64, types.int64, count), emit


@intrinsic
def store_each(typing: Any, address: Any, stride: Any, values: Any) -> Any:
    """Write a tuple of vectors or numbers, `stride` floats apart."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        for index, pointer in enumerate(_strided(builder, args[0], args[1], len(values))):
            value = builder.extract_value(args[2], index)
            emit_store(builder, pointer, _as_vector(context, builder, value, values[index]))

    return types.none(types.int64, types.int64, values), emit


@intrinsic
def transpose(typing: Any, target: Any, target_row: Any, source: Any, source_row: Any) -> Any:
    """Copy a square of `LANES` by `LANES` floats, rows to columns."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        rows = [emit_load(builder, pointer) for pointer in _strided(builder, args[2], args[3], LANES)]
        # Swap the off-diagonal blocks of each size in turn.
        for size in (1 << bit for bit in range(LANES.bit_length() - 1)):
            upper = INTEGERS([LANES + lane - size if lane & size else lane for lane in range(LANES)])
            lower = INTEGERS([LANES + lane if lane & size else lane + size for lane in range(LANES)])
            rows = [
                builder.shuffle_vector(rows[row & ~size], rows[row | size], lower if row & size else upper)
                for row in range(LANES)
            ]
        for pointer, row in zip(_strided(builder, args[0], args[1], LANES), rows, strict=True):
            emit_store(builder, pointer, row)

    return types.none(*[types.int64] * 4), emit


@intrinsic(prefer_literal=True)
def on_stack(typing: Any, size: Any) -> Any:
    """The address of `size` floats that last until the function returns. `size` is a constant."""
    if not isinstance(size, types.IntegerLiteral):
        return None

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        room = cgutils.alloca_once(builder, F32, size.literal_value)
        room.align = 4 * LINE
        return builder.lshr(builder.ptrtoint(room, I64), I64(2))

    return types.int64(size), emit


@intrinsic
def load_one(typing: Any, address: Any) -> Any:
    return types.float32(types.int64), lambda _, builder, __, args: builder.load(emit_pointer(builder, args[0]))


@intrinsic
def store_one(typing: Any, address: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[1], emit_pointer(builder, args[0]))

    return types.none(types.int64, types.float32), emit


@intrinsic
def load_bits(typing: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(builder.load(emit_pointer(builder, args[0])), I32)

    return types.int32(types.int64), emit


@intrinsic
def load_integer(typing: Any, address: Any, index: Any) -> Any:
    """An element of an int64 tensor."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = builder.bitcast(emit_pointer(builder, args[0]), I64.as_pointer())
        return builder.load(builder.gep(first, [args[1]]), align=4)

    return types.int64(types.int64, types.int64), emit
