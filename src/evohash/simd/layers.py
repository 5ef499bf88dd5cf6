"""Vector instructions that read one row's two layers of bits. search/layers/trellis.py describes the second."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir

from evohash.simd.cell_blocks import BLOCK
from evohash.simd.generic import F32, I1, I8, I16, I32, I64, Emitter
from evohash.simd.operation import Bytes, Float, Floats, Int, Matrix, operation

GROUP_AXES = 16

_FLOATS, _WORDS = ir.VectorType(F32, GROUP_AXES), ir.VectorType(I16, GROUP_AXES)


def _flags(v: Emitter, word: Any, places: list[int]) -> Any:
    """For each lane, whether the word has the bit at its place."""
    bits = _WORDS([1 << place for place in places])
    return v.builder.icmp_unsigned("==", v.builder.and_(v.repeat(word, GROUP_AXES), bits), bits)


def _offsets(v: Emitter, own: Any, theirs: Any, less_share: Any, at: Any) -> Any:
    return v.lanewise(
        "fmuladd", v.load(v.advance(theirs, at), _FLOATS), less_share, v.load(v.advance(own, at), _FLOATS)
    )


@operation
def factor_at(v: Emitter, blocks: Bytes, at: Int, shift: Int, mask: Int) -> Float:
    """The 32 bits from that byte, shifted up and masked."""
    builder = v.builder
    word = builder.shl(v.load(v.advance(blocks, at), I32), builder.trunc(shift, I32))
    return builder.bitcast(builder.and_(word, builder.trunc(mask, I32)), F32)


@operation
def first_product(
    v: Emitter, blocks: Bytes, start: Int, n_bits: Int, own: Floats, theirs: Floats, share: Float
) -> Float:
    """(own - share * theirs) · b, for the signs whose first byte lies at `start` of the blocks."""
    builder, totals = v.builder, [v.variable(_FLOATS(None)) for _ in range(2)]
    less_share = v.repeat(builder.fneg(share), GROUP_AXES)
    with v.steps(n_bits, 2 * GROUP_AXES) as bit:
        first = v.advance(blocks, builder.add(start, builder.mul(bit, I64(BLOCK // 8))))
        for half, total in enumerate(totals):
            high, low = (builder.zext(v.load(v.advance(first, BLOCK * (2 * half + n)), I8), I16) for n in (0, 1))
            is_set = _flags(v, builder.or_(builder.shl(high, I16(8)), low), list(range(GROUP_AXES))[::-1])
            offsets = _offsets(v, own, theirs, less_share, builder.add(bit, I64(GROUP_AXES * half)))
            signed = builder.select(is_set, offsets, builder.fneg(offsets))
            builder.store(builder.fadd(builder.load(total), signed), total)
    return v.fold(builder.fadd(*map(builder.load, totals)), builder.fadd)


def _each_group(v: Emitter, code: Any, runs: Any, curves: Any, use: Callable[[Any, Any], None]) -> None:
    """Calls use(first axis, levels). `runs` has each run's bits and groups, and `curves` its middle and two factors."""
    builder, (table, n_runs, _) = v.builder, runs
    planes = v.variable(builder.bitcast(code, I16.as_pointer()))
    axis, history = v.variable(I64(0)), v.variable(I32(0))

    def with_bit(index: Any, word: Any) -> Any:
        twice, flags = builder.add(index, index), builder.bitcast(word, ir.VectorType(I1, GROUP_AXES))
        return builder.select(flags, builder.add(twice, v.constant(1, _WORDS)), twice)

    with v.steps(n_runs, 1) as run:
        width, n_groups = (builder.load(v.advance(v.advance(table, builder.mul(run, I64(2))), n)) for n in (0, 1))
        curve = v.advance(curves, builder.mul(run, I64(3)))
        middle, linear, steep = (v.repeat(builder.load(v.advance(curve, n)), GROUP_AXES) for n in range(3))
        n_upper = builder.sub(width, I64(1))
        with v.steps(n_groups, 1):
            words, index = builder.load(planes), v.variable(_WORDS(None))
            with v.steps(n_upper, 1) as plane:
                builder.store(with_bit(builder.load(index), v.load(v.advance(words, plane), I16)), index)
            own = builder.zext(v.load(v.advance(words, n_upper), I16), I32)
            path = builder.or_(builder.shl(own, I32(5)), builder.load(history))  # after the five bits before it
            second = builder.xor(builder.xor(own, builder.lshr(path, I32(2))), path)
            whole = with_bit(builder.load(index), builder.trunc(second, I16))
            whole = with_bit(whole, builder.trunc(builder.lshr(path, I32(3)), I16))
            place = builder.fsub(builder.sitofp(whole, _FLOATS), middle)
            square = builder.fmul(place, place)
            use(
                builder.load(axis),
                builder.fmul(place, v.lanewise("fmuladd", builder.fmul(square, square), steep, linear)),
            )
            builder.store(builder.lshr(own, I32(GROUP_AXES - 5)), history)
            builder.store(v.advance(words, width), planes)
            builder.store(builder.add(builder.load(axis), I64(GROUP_AXES)), axis)


@operation
def second_product(
    v: Emitter, code: Bytes, runs: Matrix, curves: Floats, own: Floats, theirs: Floats, share: Float
) -> Float:
    """(own - share * theirs) · the code's levels."""
    total, less_share = v.variable(_FLOATS(None)), v.repeat(v.builder.fneg(share), GROUP_AXES)

    def add(axis: Any, levels: Any) -> None:
        offsets = _offsets(v, own, theirs, less_share, axis)
        v.builder.store(v.lanewise("fmuladd", offsets, levels, v.builder.load(total)), total)

    _each_group(v, code, runs, curves, add)
    return v.fold(v.builder.load(total), v.builder.fadd)


@operation
def write_levels(v: Emitter, code: Bytes, runs: Matrix, curves: Floats, out: Floats) -> None:
    _each_group(v, code, runs, curves, lambda axis, levels: v.store(levels, v.advance(out, axis)))
