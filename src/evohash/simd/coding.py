"""Vector instructions that code residuals: products of 16-bit numbers, and the flip of a bit."""

from functools import partial

from llvmlite import ir

from evohash.simd.cell_panels import GROUP, PANEL
from evohash.simd.generic import F32, I16, I32, I64, Emitter
from evohash.simd.operation import Array, Float, Floats, Int, Matrix, operation

_PANEL = ir.VectorType(F32, PANEL)


@operation
def products_of_group(
    v: Emitter, points: Array, own_steps: Floats, panel: Matrix, steps: Floats, out: Floats, pitch: Int
) -> None:
    """Those of GROUP points with a panel of pairs of coordinates, all int16, times the steps of both."""
    (vectors, n_pairs, _), builder, lanes = panel, v.builder, v.register_bytes // 4
    pairs, places = builder.bitcast(points, I32.as_pointer()), range(0, PANEL, lanes)
    at_once = {64: GROUP, 32: 2}.get(v.register_bytes, 1)  # as many as the registers hold sums for
    with v.steps(GROUP, at_once) as first:
        numbers = [builder.add(first, I64(number)) for number in range(at_once)]
        totals = [[v.variable(ir.VectorType(I32, lanes)(None)) for _ in places] for _ in numbers]
        with v.steps(n_pairs, 1) as pair:
            line = v.advance(vectors, builder.mul(pair, I64(2 * PANEL)))
            theirs = [v.load(v.advance(line, 2 * place), ir.VectorType(I16, 2 * lanes)) for place in places]
            for number, sums in zip(numbers, totals, strict=True):
                own = builder.load(v.advance(pairs, builder.add(builder.mul(number, n_pairs), pair)))
                own = v.view(v.repeat(own, lanes), I16)
                for total, part in zip(sums, theirs, strict=True):
                    builder.store(builder.add(builder.load(total), v.multiply_pairs(part, own)), total)
        for number, sums in zip(numbers, totals, strict=True):
            scaled = builder.fmul(builder.sitofp(v.join(list(map(builder.load, sums))), _PANEL), v.load(steps, _PANEL))
            own = v.repeat(builder.load(v.advance(own_steps, number)), PANEL)
            v.store(builder.fmul(scaled, own), v.advance(out, builder.mul(number, pitch)))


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
