"""Vector instructions that compare points with a panel: PANEL vectors, stored one coordinate after another.

Each result is summed over the coordinates in order, so it is the same for a point alone and in a group.
"""

from functools import partial, reduce
from typing import Any

from llvmlite import ir

from evohash.simd.generic import F32, I16, I32, I64, Emitter
from evohash.simd.operation import Array, Bool, Float, Floats, Int, Matrix, operation

PANEL = 32
GROUP = 8
PAIRS_AT_ONCE = 4

_PANEL = ir.VectorType(F32, PANEL)


def _points_at_once(v: Emitter, count: int) -> int:
    """As many as the registers hold sums for."""
    return min(count, {64: 8, 32: 2}.get(v.register_bytes, 1))


def _emit_sums(v: Emitter, count: int, is_product: bool, *places: Any) -> None:
    builder, (points, length, panel, out, pitch) = v.builder, places
    at_once = _points_at_once(v, count)
    with v.steps(count, at_once) as first:
        numbers = [builder.add(first, I64(number)) for number in range(at_once)]
        starts = [v.advance(points, builder.mul(number, length)) for number in numbers]
        totals = [v.variable(_PANEL(None)) for _ in numbers]
        with v.steps(length, 1) as column:
            theirs = v.load(v.advance(panel, builder.mul(column, I64(PANEL))), _PANEL)
            for start, total in zip(starts, totals, strict=True):
                own = v.repeat(builder.load(v.advance(start, column)), PANEL)
                factors = (own, theirs) if is_product else [builder.fsub(theirs, own)] * 2
                builder.store(v.lanewise("fmuladd", *factors, builder.load(total)), total)
        for number, total in zip(numbers, totals, strict=True):
            v.store(builder.load(total), v.advance(out, builder.mul(number, pitch)))


def _comparison(count: int) -> Any:
    @operation
    def compare(
        v: Emitter, points: Floats, length: Int, panel: Floats, is_product: Bool, out: Floats, pitch: Int
    ) -> None:
        """Inner products or squared distances of consecutive points. Their results lie `pitch` apart."""
        with v.builder.if_else(is_product) as branches:
            for branch, multiplies in zip(branches, (True, False), strict=True):
                with branch:
                    _emit_sums(v, count, multiplies, points, length, panel, out, pitch)

    return compare


compare_one, compare_group = _comparison(1), _comparison(GROUP)


def _byte_products(count: int) -> Any:
    @operation
    def add_products(
        v: Emitter, points: Array, length: Int, own_steps: Floats, panel: Matrix, steps: Floats, out: Floats, pitch: Int
    ) -> None:
        """Add own step * step * product to `out`, for points of int16 that lie `length` apart.

        The panel is of int8 or int16: (pairs of coordinates, 2 * PANEL). The pairs are a multiple of PAIRS_AT_ONCE.
        """
        (vectors, n_pairs, _), builder, lanes = panel, v.builder, v.register_bytes // 4
        at_once, places = _points_at_once(v, count), range(0, PANEL, lanes)
        stored = ir.VectorType(vectors.type.pointee, 2 * lanes)
        # A sum waits for its last step, so one point needs several to keep the processor busy.
        n_sums = PAIRS_AT_ONCE if count == 1 and lanes == 16 else 1
        with v.steps(count, at_once) as first:
            numbers = [builder.add(first, I64(number)) for number in range(at_once)]
            starts = [v.advance(points, builder.mul(number, length)) for number in numbers]
            zeros = ir.VectorType(I32, lanes)(None)
            totals = [[[v.variable(zeros) for _ in places] for _ in numbers] for _ in range(n_sums)]
            with v.steps(n_pairs, n_sums) as first_pair:
                for step, all_sums in enumerate(totals):
                    column = builder.mul(builder.add(first_pair, I64(step)), I64(2))
                    line = v.advance(vectors, builder.mul(column, I64(PANEL)))
                    narrow = [v.load(v.advance(line, 2 * place), stored) for place in places]
                    theirs = [builder.sext(part, ir.VectorType(I16, 2 * lanes)) for part in narrow]
                    for start, sums in zip(starts, all_sums, strict=True):
                        own = v.view(v.repeat(v.load(v.advance(start, column), I32), lanes), I16)
                        for total, part in zip(sums, theirs, strict=True):
                            builder.store(builder.add(builder.load(total), v.multiply_pairs(part, own)), total)
            for number, *sums in zip(numbers, *totals, strict=True):
                whole = reduce(builder.add, [v.join(list(map(builder.load, each))) for each in sums])
                products = builder.fmul(builder.sitofp(whole, _PANEL), v.load(steps, _PANEL))
                own = v.repeat(builder.load(v.advance(own_steps, number)), PANEL)
                place = v.advance(out, builder.mul(number, pitch))
                v.store(v.lanewise("fmuladd", products, own, v.load(place, _PANEL)), place)

    return add_products


add_products_of_one, add_products_of_group = _byte_products(1), _byte_products(GROUP)


def _lesser(v: Emitter, first: Any, second: Any) -> Any:
    return v.builder.select(v.builder.fcmp_ordered("<", first, second), first, second)


@operation
def least(v: Emitter, values: Floats, at: Int, count: Int) -> Float:
    """The least of `count` values, a multiple of PANEL."""
    best = v.variable(v.constant(float("inf"), _PANEL))
    with v.steps(count, PANEL) as place:
        part = v.load(v.advance(values, v.builder.add(at, place)), _PANEL)
        v.builder.store(_lesser(v, part, v.builder.load(best)), best)
    return v.fold(v.builder.load(best), partial(_lesser, v))


@operation
def drop_least(v: Emitter, values: Floats, at: Int, value: Float) -> Float:
    """Among PANEL values, make those that equal `value` infinite. Returns the least that is left."""
    part = v.load(v.advance(values, at), _PANEL)
    is_dropped = v.builder.fcmp_ordered("==", part, v.repeat(value, PANEL))
    v.store(left := v.builder.select(is_dropped, v.constant(float("inf"), _PANEL), part), v.advance(values, at))
    return v.fold(left, partial(_lesser, v))


@operation
def equal_in_panel(v: Emitter, values: Floats, at: Int, value: Float) -> Int:
    """One bit, lowest first, for each of PANEL values that equals `value`."""
    return v.as_bits(v.builder.fcmp_ordered("==", v.load(v.advance(values, at), _PANEL), v.repeat(value, PANEL)))
