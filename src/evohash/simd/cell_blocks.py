"""Vector instructions that estimate the distances to a block of BLOCK rows from their bits.

A block holds each byte of the code for all its rows, then a float32 *offset* for each row, then a word for each with
two bfloat16: its *gain* above its *error bar*. Among the codes, byte 4 * i + j belongs to row 16 * j + i, so that
widening the sums puts the rows in order.
"""

from functools import reduce
from typing import Any

from llvmlite import ir

from evohash.simd.generic import F32, I8, I16, I32, I64, TABLE_BYTES, Emitter
from evohash.simd.operation import Bytes, Float, Floats, Int, operation

BLOCK = 64
FACTOR_BYTES = 8
# Table entries are 0 to 31, so that a byte holds their sum over WORD_BYTES of a code.
WORD_BYTES, LARGEST_ENTRY = 4, 31

_SIXTEEN = ir.VectorType(F32, 16)


@operation
def fill_tables(
    v: Emitter, own: Floats, theirs: Floats, share: Float, n_bits: Int, weights: Floats, out: Bytes
) -> Float:
    """For each nibble, a table of the sums of ±(own - share * theirs). Returns what 1 in an entry is worth."""
    builder = v.builder

    def larger(first: Any, second: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", first, second), first, second)

    widest = v.variable(v.constant(2.0**-100, _SIXTEEN))
    with v.steps(n_bits, 16) as bit:
        mine, other = (v.load(v.advance(values, bit), _SIXTEEN) for values in (own, theirs))
        spans = builder.fsub(mine, builder.fmul(other, v.repeat(share, 16)))
        v.store(spans, v.advance(weights, bit))
        spans = v.lanewise("fabs", spans)
        for step in (1, 2):
            spans = builder.fadd(spans, v.pick(spans, spans, [lane ^ step for lane in range(16)]))
        builder.store(larger(spans, builder.load(widest)), widest)
    worth = builder.fmul(v.fold(builder.load(widest), larger), F32(2 / LARGEST_ENTRY))

    scale = v.repeat(builder.fdiv(F32(1), worth), 16)
    signs = [builder.fmul(scale, _SIXTEEN([1.0 if n & 8 >> place else -1.0 for n in range(16)])) for place in range(4)]
    with v.steps(n_bits, 4) as bit:
        entries = v.constant(LARGEST_ENTRY / 2 + 0.5, _SIXTEEN)
        for place, sign in enumerate(signs):
            weight = builder.load(v.advance(weights, builder.add(bit, I64(place))))
            entries = v.lanewise("fmuladd", v.repeat(weight, 16), sign, entries)
        whole = builder.trunc(builder.fptosi(entries, ir.VectorType(I32, 16)), ir.VectorType(I8, 16))
        v.store(whole, v.advance(out, builder.mul(bit, I64(TABLE_BYTES // 4))))
    return worth


def table_sums(v: Emitter, codes: Any, width: Any, tables: Any, ahead: Any) -> list[tuple[int, Any]]:
    """The block's sums as vectors of int32, each with its first row."""
    builder, parts = v.builder, range(0, BLOCK, v.register_bytes)
    pairs = ir.VectorType(I16, v.register_bytes // 2)
    eight = v.constant(8, pairs)
    both, upper = ([v.variable(pairs(None)) for _ in parts] for _ in range(2))
    with v.steps(width, WORD_BYTES) as byte:
        first_code = v.advance(codes, builder.mul(byte, I64(BLOCK)))
        first_table = v.advance(tables, builder.mul(byte, I64(2 * TABLE_BYTES)))
        entries: list[list[Any]] = [[] for _ in parts]
        for number in range(WORD_BYTES):
            v.prefetch(v.advance(first_code, builder.add(ahead, I64(BLOCK * number))), 2)
            high, low = (v.load_table(v.advance(first_table, TABLE_BYTES * (2 * number + half))) for half in (0, 1))
            for part, found in zip(parts, entries, strict=True):
                found += v.look_up_nibbles(high, low, v.load(v.advance(first_code, BLOCK * number + part), v.register))
        for found, total, upper_total in zip(entries, both, upper, strict=True):
            sums = v.view(reduce(builder.add, found), I16)
            builder.store(builder.add(builder.load(total), sums), total)
            builder.store(builder.add(builder.load(upper_total), builder.lshr(sums, eight)), upper_total)
    rows = []
    for part, total, odd in zip(parts, map(builder.load, both), map(builder.load, upper), strict=True):
        for byte, sums in enumerate((builder.sub(total, builder.shl(odd, eight)), odd)):
            words = v.view(sums, I32)
            rows.append((16 * byte + part // 4, builder.and_(words, v.constant(0xFFFF, words.type))))
            rows.append((16 * (byte + 2) + part // 4, builder.lshr(words, v.constant(16, words.type))))
    return rows


@operation
def block_lows(
    v: Emitter,
    blocks: Bytes,
    block: Int,
    coming: Int,
    width: Int,
    tables: Bytes,
    terms: Floats,
    bound: Float,
    lows: Floats,
) -> Int:
    """Set lows = t0 + t1 * offset + gain * (t2 + t3 * sum of entries) + t4 * error bar, for `terms` t.

    Returns one bit for each row, lowest first, whose low is not above `bound`. Starts to fetch block `coming`.
    """
    builder, count = v.builder, v.register_bytes // 4
    floats, words = ir.VectorType(F32, count), ir.VectorType(I32, count)
    size = builder.mul(builder.add(width, I64(FACTOR_BYTES)), I64(BLOCK))
    codes, ahead = v.advance(blocks, builder.mul(block, size)), builder.mul(size, builder.sub(coming, block))
    factors, passed = v.advance(codes, builder.mul(width, I64(BLOCK))), I64(0)
    for line in range(0, BLOCK * FACTOR_BYTES, 64):
        v.prefetch(v.advance(factors, builder.add(ahead, I64(line))), 2)
    all_sums = table_sums(v, codes, width, tables, ahead)
    base, per_offset, at_zero, per_entry, per_bar = (
        v.repeat(builder.load(v.advance(terms, n)), count) for n in range(5)
    )
    for row, sums in all_sums:
        halves = v.load(v.advance(factors, 4 * (BLOCK + row)), words)
        gains = builder.bitcast(builder.and_(halves, v.constant(-0x10000, words)), floats)
        bars = builder.bitcast(builder.shl(halves, v.constant(16, words)), floats)
        low = v.lanewise("fmuladd", v.load(v.advance(factors, 4 * row), floats), per_offset, base)
        low = v.lanewise("fmuladd", bars, per_bar, low)
        low = v.lanewise("fmuladd", gains, v.lanewise("fmuladd", builder.sitofp(sums, floats), per_entry, at_zero), low)
        v.store(low, v.advance(lows, row))
        flags = v.as_bits(builder.fcmp_unordered("<=", low, v.repeat(bound, count)))
        passed = builder.or_(passed, builder.shl(flags, I64(row)))
    return passed
