"""Eight float32 lanes as a Numba value, for loops that must be vectorised whatever the optimiser thinks.

Every processor has the same eight, and so sums in the same order. Loads and stores take a flat offset, unchecked.
"""

import operator
from collections.abc import Callable
from typing import Annotated, Any

from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model, type_callable

from evohash.simd.generic import F32, I32, I64, Emitter
from evohash.simd.operation import ArrayOf, Float, Floats, Int, operation

LANES = 8
_FLOATS, _INTEGERS = ir.VectorType(F32, LANES), ir.VectorType(I32, LANES)


class _FloatLanes(types.Type):
    def __init__(self) -> None:
        super().__init__(name="float32x8")


lanes = _FloatLanes()
Lanes = Annotated[Any, lanes]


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


@operation
def load(v: Emitter, array: Floats, offset: Int) -> Lanes:
    return v.load(v.advance(array, offset), _FLOATS)


@operation
def store(v: Emitter, array: Floats, offset: Int, value: Lanes) -> None:
    v.store(value, v.advance(array, offset))


@operation
def splat(v: Emitter, scalar: Float) -> Lanes:
    """The scalar in every lane."""
    return v.repeat(scalar, LANES)


@operation
def load_splat(v: Emitter, array: Floats, offset: Int) -> Lanes:
    return v.repeat(v.load(v.advance(array, offset), F32), LANES)


@operation
def multiply_add(v: Emitter, a: Lanes, b: Lanes, c: Lanes) -> Lanes:
    """a * b + c, in one rounding where the processor can."""
    return v.lanewise("fmuladd", a, b, c)


@operation
def square_root(v: Emitter, a: Lanes) -> Lanes:
    return v.lanewise("sqrt", a)


@operation
def if_negative(v: Emitter, test: Lanes, a: Lanes, b: Lanes) -> Lanes:
    """a where test < 0, else b. NaN is not negative."""
    return v.builder.select(v.builder.fcmp_ordered("<", test, _FLOATS(None)), a, b)


@operation
def mark_positive(v: Emitter, words: Annotated[Any, ArrayOf(types.uint32)], offset: Int, a: Lanes, bit: Int) -> None:
    """OR `bit` into those of eight words whose lane is above 0. NaN is not."""
    builder, address = v.builder, v.advance(words, offset)
    above = builder.sext(builder.fcmp_ordered(">", a, _FLOATS(None)), _INTEGERS)
    marks = builder.and_(above, v.repeat(builder.trunc(bit, I32), LANES))
    v.store(builder.or_(v.load(address, _INTEGERS), marks), address)


@operation
def lane_sum(v: Emitter, a: Lanes) -> Float:
    return v.fold(a, v.builder.fadd)


@operation
def transpose_tile(
    v: Emitter, source: Floats, offset: Int, stride: Int, target: Floats, place: Int, pitch: Int
) -> None:
    """Copy the 8 x 8 tile at `offset` (rows `stride` apart) to `place` (rows `pitch` apart), transposed."""
    source, target = v.advance(source, offset), v.advance(target, place)
    rows = [v.load(v.advance(source, v.builder.mul(stride, I64(row))), _FLOATS) for row in range(LANES)]
    for step in (1, 2, 4):  # swap the off-diagonal blocks of side 1, 2 and 4
        low = [lane - step + LANES if lane & step else lane for lane in range(LANES)]
        high = [lane + LANES if lane & step else lane + step for lane in range(LANES)]
        rows = [v.pick(rows[row & ~step], rows[row | step], high if row & step else low) for row in range(LANES)]
    for row in range(LANES):
        v.store(rows[row], v.advance(target, v.builder.mul(pitch, I64(row))))
