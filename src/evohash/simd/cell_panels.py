"""Vector instructions that compare points with a panel: PANEL vectors, stored one coordinate after another.

Each result is summed over the coordinates in order, so it is the same for a point alone and in a group.
"""

from functools import partial
from typing import Any

from llvmlite import ir

from evohash.simd.generic import F32, I16, I32, I64, Emitter
from evohash.simd.operation import Array, Bool, Float, Floats, Int, Matrix, operation

PANEL = 32
GROUP = 8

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


def _rough_gaps(count: int) -> Any:
    @operation
    def rough_gaps(
        v: Emitter, points: Array, own_terms: Floats, panel: Matrix, terms: Floats, out: Floats, pitch: Int
    ) -> None:
        """own_terms[0] + terms[0] + own_terms[1] * terms[1] * product, for consecutive points of int16.

        The panel holds pairs of coordinates, of int16 too. Each point has two terms, and each vector likewise.
        """
        (vectors, n_pairs, _), builder, lanes = panel, v.builder, v.register_bytes // 4
        pairs, at_once, places = (
            builder.bitcast(points, I32.as_pointer()),
            _points_at_once(v, count),
            range(0, PANEL, lanes),
        )
        with v.steps(count, at_once) as first:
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
            bases, steps = v.load(terms, _PANEL), v.load(v.advance(terms, PANEL), _PANEL)
            for number, sums in zip(numbers, totals, strict=True):
                own = v.advance(own_terms, builder.mul(number, I64(2)))
                base, step = (v.repeat(builder.load(v.advance(own, n)), PANEL) for n in (0, 1))
                products = builder.fmul(builder.sitofp(v.join(list(map(builder.load, sums))), _PANEL), steps)
                gaps = v.lanewise("fmuladd", products, step, builder.fadd(bases, base))
                v.store(gaps, v.advance(out, builder.mul(number, pitch)))

    return rough_gaps


rough_gaps_of_one, rough_gaps_of_group = _rough_gaps(1), _rough_gaps(GROUP)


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
def equal_in_panel(v: Emitter, values: Floats, at: Int, value: Float) -> Int:
    """One bit, lowest first, for each of PANEL values that equals `value`."""
    return v.as_bits(v.builder.fcmp_ordered("==", v.load(v.advance(values, at), _PANEL), v.repeat(value, PANEL)))
