"""Vector instructions that flip a bit of a residual's code."""

from functools import partial

from llvmlite import ir

from evohash.simd.generic import F32, I32, I64, Emitter
from evohash.simd.operation import Float, Floats, Int, operation


@operation
def cheapest_flip(
    v: Emitter, pulls: Floats, column: Floats, change: Float, signs: Floats, own_costs: Floats, count: Int
) -> Int:
    """Adds change * column to `count` pulls, a multiple of PANEL. Returns where signs * pulls + own_costs is least."""
    builder, lanes = v.builder, max(8, v.register_bytes // 2)  # two registers
    floats, numbers = ir.VectorType(F32, lanes), ir.VectorType(I32, lanes)
    best, starts = v.variable(v.constant(float("inf"), floats)), v.variable(numbers(None))
    with v.steps(count, lanes) as at:
        old, theirs, sign, own = (v.load(v.advance(each, at), floats) for each in (pulls, column, signs, own_costs))
        v.store(new := v.lanewise("fmuladd", v.repeat(change, lanes), theirs, old), v.advance(pulls, at))
        costs = v.lanewise("fmuladd", sign, new, own)
        is_less = builder.fcmp_ordered("<", costs, builder.load(best))
        builder.store(builder.select(is_less, costs, builder.load(best)), best)
        builder.store(builder.select(is_less, v.repeat(builder.trunc(at, I32), lanes), builder.load(starts)), starts)
    least = v.fold(builder.load(best), lambda a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
    is_least = builder.fcmp_ordered("==", builder.load(best), v.repeat(least, lanes))
    places = builder.add(builder.load(starts), numbers(list(range(lanes))))
    return builder.zext(
        v.fold(builder.select(is_least, places, v.constant(-1, numbers)), partial(v.lanewise, "umin")), I64
    )
