"""Vector instructions for the scan.

A tile is 256 codes, laid out as one plane of 256 bytes for each nibble of the code. One byte shuffle then looks up a
nibble's cost for a whole register of codes.
"""

from functools import partial, reduce
from math import gcd, lcm
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from evohash.simd.generic import I8, I16, I64, TABLE_BYTES, Emitter
from evohash.simd.operation import Array, Bool, Bytes, Int, operation

TILE = 256
LOAD_BYTES = TABLE_BYTES
COUNTED_WIDTHS = (4, 8, 12, 16, 32)
QUERY_REPEATS = 16  # so many copies of a code of those widths fill whole registers

_PREFETCH_BYTES = 4096
_ACCUMULATORS = 8


def _fetch_ahead(v: Emitter, pointer: Any, size: int) -> None:
    for line in range(0, size, 64):
        v.prefetch(v.advance(pointer, _PREFETCH_BYTES + line))


def _interleave(v: Emitter, first: Any, second: Any, unit: int, start: int) -> Any:
    """Units from the two in turn, out of bytes start to start + 8 of each 16."""
    lanes = [
        source + part + start + offset + byte
        for part in range(0, v.register_bytes, LOAD_BYTES)
        for offset in range(0, 8, unit)
        for source in (0, v.register_bytes)
        for byte in range(unit)
    ]
    return v.pick(first, second, lanes)


def _transpose(v: Emitter, count: int, codes: Any, width: Any, order: Any, planes: Any) -> None:
    """`count` columns at a time. Each load holds 16 / count rows, which `order` sorts by column."""
    builder, unit, size = v.builder, LOAD_BYTES // count, v.register_bytes
    by_column = v.load_table(order)
    with v.steps(TILE, size) as row, v.steps(1 if unit > 1 else width, count) as column:
        first = v.advance(codes, builder.mul(row, width))
        _fetch_ahead(v, v.advance(first, builder.mul(column, I64(size))), size * count)
        starts = [v.advance(first, builder.add(column, builder.mul(width, I64(n)))) for n in range(0, size, unit)]
        loads = [v.load(start, ir.VectorType(I8, LOAD_BYTES)) for start in starts]
        vectors = [v.join(loads[number::count]) for number in range(count)]
        if unit > 1:
            vectors = [v.look_up(vector, by_column) for vector in vectors]
        for _ in range(count.bit_length() - 1):
            pairs = zip(vectors[: count // 2], vectors[count // 2 :], strict=True)
            vectors = [_interleave(v, *pair, unit, start) for pair in pairs for start in (0, 8)]
        target = v.advance(planes, builder.add(row, builder.mul(column, I64(2 * TILE))))
        for number, nibbles in enumerate(half for vector in vectors for half in v.nibbles(vector)):
            v.store(nibbles, v.advance(target, number * TILE))


@operation
def transpose(v: Emitter, address: Int, width: Int, order: Bytes, planes: Bytes, to: Int) -> None:
    """Write the nibble planes of the tile of codes at `address`. Loads run up to 15 bytes past the tile."""
    builder = v.builder
    for count, least, most in (4, 1, 4), (8, 5, 8), (16, 9, 128):
        with builder.if_then(builder.icmp_unsigned("<=", builder.sub(width, I64(least)), I64(most - least))):
            _transpose(v, count, v.bytes_at(address), width, order, v.advance(planes, to))


def _keep_least(v: Emitter, least: Any, registers: list[Any]) -> None:
    v.builder.store(reduce(partial(v.lanewise, "umin"), registers, v.builder.load(least)), least)


def _distances(v: Emitter, codes: Any, width: int, query: list[Any]) -> Any:
    """A register of Hamming distances, from the `width` registers that those rows fill."""
    size, word = v.register_bytes, gcd(width, 8)
    rows = [v.load(v.advance(codes, number * size), v.register) for number in range(width)]
    differing = [v.builder.xor(part, query[number % len(query)]) for number, part in enumerate(rows)]
    return v.add_runs([v.count_bits(differing[start : start + word]) for start in range(0, width, word)])


@operation
def count_differences(v: Emitter, address: Int, width: Int, repeated: Bytes, sums: Bytes, limit: Int) -> Bool:
    """Set a tile's Hamming distances to a `repeated` query, stopping at 255. Is any at most `limit`?

    It reads the rows as they lie, and knows only the COUNTED_WIDTHS.
    """
    builder, size = v.builder, v.register_bytes
    least = v.variable(v.constant(255, v.register))
    for known in COUNTED_WIDTHS:
        with builder.if_then(builder.icmp_signed("==", width, I64(known))):
            query = [v.load(v.advance(repeated, at), v.register) for at in range(0, lcm(known, size), size)]
            with v.steps(TILE, size) as row:
                codes = v.advance(v.bytes_at(address), builder.mul(row, I64(known)))
                _fetch_ahead(v, codes, size * known)
                distances = _distances(v, codes, known, query)
                v.store(distances, v.advance(sums, row))
                _keep_least(v, least, [distances])
    return cgutils.is_not_null(builder, v.at_most(builder.load(least), limit))


@operation
def sum_tables(
    v: Emitter, planes: Bytes, at: Int, tables: Bytes, start: Int, pairs: Int, sums: Bytes, limit: Int
) -> Bool:
    """Set the tile's 256 `sums` of table entries over 2 x `pairs` planes, stopping at 255. Is any at most `limit`?"""
    builder, size = v.builder, v.register_bytes
    least, rows = v.variable(v.constant(255, v.register)), min(TILE, _ACCUMULATORS * size)
    with v.steps(TILE, rows) as row:
        totals = {offset: v.variable(v.register(None)) for offset in range(0, rows, size)}
        with v.steps(pairs, 1) as pair:
            plane = v.advance(planes, builder.add(builder.add(at, row), builder.mul(pair, I64(2 * TILE))))
            table = v.advance(tables, builder.add(start, builder.mul(pair, I64(2 * TABLE_BYTES))))
            costs = [v.load_table(v.advance(table, half)) for half in (0, TABLE_BYTES)]
            for offset, total in totals.items():
                nibbles = [v.load(v.advance(plane, half + offset), v.register) for half in (0, TILE)]
                cost = builder.add(*map(v.look_up, costs, nibbles))  # entries are below 128
                builder.store(v.lanewise("uadd.sat", builder.load(total), cost), total)
        for offset, total in totals.items():
            v.store(builder.load(total), v.advance(v.advance(sums, row), offset))
        _keep_least(v, least, list(map(builder.load, totals.values())))
    return cgutils.is_not_null(builder, v.at_most(builder.load(least), limit))


@operation
def widen(v: Emitter, narrow: Bytes, sums: Array, add: Bool) -> None:
    """Copy or add a tile's bytes to its 16-bit sums."""
    builder, wide = v.builder, ir.VectorType(I16, v.register_bytes // 2)
    for lane in range(0, TILE, wide.count):
        part = builder.zext(v.load(v.advance(narrow, lane), ir.VectorType(I8, wide.count)), wide)
        target = v.advance(sums, lane)
        v.store(builder.add(part, builder.select(add, v.load(target, wide), wide(None))), target)


@operation
def at_most(v: Emitter, array: Array, at: Int, limit: Int) -> Int:
    """One bit, lowest first, for each of 64 unsigned elements that is no greater than `limit`."""
    return v.at_most(v.load(v.advance(array, at), ir.VectorType(array.type.pointee, 64)), limit)
