"""Eight float32 lanes as a Numba value, for loops that must be vectorised whatever the optimiser thinks.

It is plain LLVM vector code, which compiles for any processor. Loads and stores take a C-contiguous array and
a flat offset, unchecked. Numba's cache does not notice edits here: clear it after making one.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import lower_builtin, models, register_model, type_callable

from evohash.runtime.jit import intrinsic

LANES = 8
_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INTEGERS = ir.VectorType(ir.IntType(32), LANES)


class _FloatLanes(types.Type):
    def __init__(self) -> None:
        super().__init__(name="float32x8")


lanes = _FloatLanes()


@register_model(_FloatLanes)
class _FloatLanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _FLOATS)


def _define_operator(function: Callable[..., Any], instruction: str) -> None:
    type_callable(function)(lambda context: lambda a, b: lanes if a == lanes and b == lanes else None)
    lower_builtin(function, lanes, lanes)(lambda context, builder, _, args: getattr(builder, instruction)(*args))


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, args[0])
    return builder.bitcast(builder.gep(array.data, [args[1]]), _FLOATS.as_pointer())


def _is_floats(array: Any) -> bool:
    return isinstance(array, types.Array) and array.dtype == types.float32 and array.layout == "C"


def _call(builder: Any, name: str, args: Any) -> Any:
    kind = ir.FunctionType(_FLOATS, [_FLOATS] * len(args))
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v8f32"), args)


def _shuffle(builder: Any, a: Any, b: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(a, b, ir.Constant(_INTEGERS, order))


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args), align=4)

    return (lanes(array, types.intp), emit) if _is_floats(array) else None


@intrinsic
def store(_: Any, array: Any, offset: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, signature, args), align=4)

    return (types.void(array, types.intp, lanes), emit) if _is_floats(array) else None


def _repeated(builder: Any, scalar: Any) -> Any:
    first = builder.insert_element(ir.Constant(_FLOATS, ir.Undefined), scalar, ir.IntType(32)(0))
    return _shuffle(builder, first, first, [0] * LANES)


@intrinsic
def splat(_: Any, scalar: Any) -> Any:
    """The scalar in every lane."""
    return lanes(types.float32), lambda context, builder, signature, args: _repeated(builder, args[0])


@intrinsic
def load_splat(_: Any, array: Any, offset: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = builder.bitcast(_address(context, builder, signature, args), ir.FloatType().as_pointer())
        return _repeated(builder, builder.load(address))

    return (lanes(array, types.intp), emit) if _is_floats(array) else None


@intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c, in one rounding where the processor can."""
    return lanes(lanes, lanes, lanes), lambda context, builder, signature, args: _call(builder, "fmuladd", args)


@intrinsic
def square_root(_: Any, a: Any) -> Any:
    return lanes(lanes), lambda context, builder, signature, args: _call(builder, "sqrt", args)


@intrinsic
def if_negative(_: Any, test: Any, a: Any, b: Any) -> Any:
    """a where test < 0, else b. NaN is not negative."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", args[0], ir.Constant(_FLOATS, None)), args[1], args[2])

    return lanes(lanes, lanes, lanes), emit


@intrinsic
def mark_positive(_: Any, words: Any, offset: Any, a: Any, bit: Any) -> Any:
    """OR `bit` into those of eight uint32 words whose lane is above 0. NaN is not."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = builder.bitcast(_address(context, builder, signature, args), _INTEGERS.as_pointer())
        above = builder.fcmp_ordered(">", args[2], ir.Constant(_FLOATS, None))
        bits = builder.bitcast(_repeated(builder, builder.bitcast(args[3], ir.FloatType())), _INTEGERS)
        marks = builder.and_(builder.sext(above, _INTEGERS), bits)
        builder.store(builder.or_(builder.load(address, align=4), marks), address, align=4)

    return (types.void(words, types.intp, lanes, types.uint32), emit) if words.dtype == types.uint32 else None


@intrinsic
def lane_sum(_: Any, a: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        total = args[0]
        for step in (4, 2, 1):
            total = builder.fadd(total, _shuffle(builder, total, total, [lane ^ step for lane in range(LANES)]))
        return builder.extract_element(total, ir.IntType(32)(0))

    return types.float32(lanes), emit


@intrinsic
def transpose_tile(_: Any, source: Any, offset: Any, stride: Any, target: Any, place: Any, pitch: Any) -> Any:
    """Copy the 8 x 8 tile at `offset` (rows `stride` apart) to `place` (rows `pitch` apart), transposed."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def address(first: int, row: int) -> Any:
            array = context.make_array(signature.args[first])(context, builder, args[first])
            index = builder.add(args[first + 1], builder.mul(args[first + 2], args[first + 2].type(row)))
            return builder.bitcast(builder.gep(array.data, [index]), _FLOATS.as_pointer())

        rows = [builder.load(address(0, row), align=4) for row in range(LANES)]
        for step in (1, 2, 4):  # swap the off-diagonal blocks of side 1, 2 and 4
            low = [lane - step + LANES if lane & step else lane for lane in range(LANES)]
            high = [lane + LANES if lane & step else lane + step for lane in range(LANES)]
            rows = [
                _shuffle(builder, rows[row & ~step], rows[row | step], high if row & step else low)
                for row in range(LANES)
            ]
        for row in range(LANES):
            builder.store(rows[row], address(3, row), align=4)

    signature = types.void(source, types.intp, types.intp, target, types.intp, types.intp)
    return (signature, emit) if _is_floats(source) and _is_floats(target) else None
