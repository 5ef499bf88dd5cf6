"""Vector instructions for the codes of cell-hash. Blocks of codes lie as in `cell_blocks`, but have no factors."""

from typing import Any

from llvmlite import ir

from evohash.simd.cell_blocks import table_sums
from evohash.simd.cell_panels import PANEL
from evohash.simd.generic import F32, I32, I64, Emitter
from evohash.simd.operation import Bytes, Float, Floats, Int, operation

_AHEAD_BYTES = 2048
_PANEL = ir.VectorType(F32, PANEL)


@operation
def sums_reaching(v: Emitter, blocks: Bytes, at: Int, width: Int, tables: Bytes, least: Int) -> Int:
    """One bit, lowest first, for each row of the block from byte `at` whose table entries sum to `least` or more."""
    builder, passed = v.builder, I64(0)
    for row, sums in table_sums(v, v.advance(blocks, at), width, tables, I64(_AHEAD_BYTES)):
        limits = v.repeat(builder.trunc(least, I32), sums.type.count)
        passed = builder.or_(passed, builder.shl(v.as_bits(builder.icmp_signed(">=", sums, limits)), I64(row)))
    return passed


@operation
def spread_signs(v: Emitter, blocks: Bytes, at: Int, n_bytes: Int, pitch: Int, signs: Floats) -> None:
    """Write ±1 for each bit of the bytes that lie `pitch` apart from `at`, highest bit first."""
    builder, words, floats = v.builder, ir.VectorType(I32, 8), ir.VectorType(F32, 8)
    with v.steps(n_bytes, 1) as number:
        byte = builder.load(v.advance(blocks, builder.add(at, builder.mul(number, pitch))))
        bits = builder.and_(v.repeat(builder.zext(byte, I32), 8), words([128 >> place for place in range(8)]))
        is_set = builder.icmp_unsigned("!=", bits, words(None))
        values = builder.select(is_set, v.constant(1.0, floats), v.constant(-1.0, floats))
        v.store(values, v.advance(signs, builder.mul(number, I64(8))))


@operation
def dot(v: Emitter, first: Floats, second: Floats, count: Int) -> Float:
    """The inner product of `count` values, a multiple of 8, summed in a fixed order."""
    floats = ir.VectorType(F32, 8)
    total = v.variable(floats(None))
    with v.steps(count, 8) as place:
        pair = [v.load(v.advance(values, place), floats) for values in (first, second)]
        v.builder.store(v.lanewise("fmuladd", *pair, v.builder.load(total)), total)
    return v.fold(v.builder.load(total), v.builder.fadd)


@operation
def times_square(v: Emitter, vector: Floats, matrix: Floats, width: Int, out: Floats) -> None:
    """out = vector @ matrix, of shape (width, width), summed in a fixed order. `width` is a multiple of PANEL."""
    builder = v.builder
    totals: list[Any] = [v.variable(_PANEL(None)) for _ in range(2)]
    with v.steps(width, PANEL) as column:
        for total in totals:
            builder.store(_PANEL(None), total)
        with v.steps(width, len(totals)) as first:
            for number, total in enumerate(totals):
                row = builder.add(first, I64(number))
                theirs = v.load(v.advance(matrix, builder.add(builder.mul(row, width), column)), _PANEL)
                own = v.repeat(builder.load(v.advance(vector, row)), PANEL)
                builder.store(v.lanewise("fmuladd", own, theirs, builder.load(total)), total)
        v.store(builder.fadd(*map(builder.load, totals)), v.advance(out, column))
