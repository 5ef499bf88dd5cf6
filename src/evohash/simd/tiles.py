"""Vector instructions for the scan.

A tile is 256 codes, laid out as planes of 256 bytes with one digit of each code. A digit is as many bits as the
processor can look up in a table, 4 or 6, so one byte shuffle gives its cost for a whole register of codes.

Each byte's low bits are one digit. The high bits of a group of bytes (one, or three) make another, whose plane comes
before theirs. Groups start afresh every 16 bytes.
"""

from collections.abc import Iterator
from functools import partial, reduce
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from evohash.simd.generic import F32, F64, I1, I8, I16, I32, I64, Emitter
from evohash.simd.operation import Array, Bool, Bytes, Double, Floats, Int, operation

TILE = 256
SPARE_BYTES = 64  # how far loads may run past a tile
SPARE_PLANES = 32  # how many more than it needs may be written
MOST_TABLE_BYTES = 128  # for each byte of a code

_CHUNK = 16  # bytes of a code that are laid out together
_PREFETCH_BYTES = 1024  # much farther ahead, it gets in the way of the processor's own prefetching
_ACCUMULATORS = 8


def _group_bytes(v: Emitter) -> int:
    return v.digit_bits // (8 - v.digit_bits)


def _planes_for(v: Emitter, width: Any) -> Any:
    builder, group = v.builder, _group_bytes(v)
    whole_groups = builder.mul(builder.udiv(width, I64(_CHUNK)), I64(-(-_CHUNK // group)))
    last_groups = builder.udiv(builder.add(builder.urem(width, I64(_CHUNK)), I64(group - 1)), I64(group))
    return builder.add(width, builder.add(whole_groups, last_groups))


@operation
def planes_for(v: Emitter, width: Int) -> Int:
    """The number of planes, and of a query's tables, for codes of so many bytes: at most two a byte."""
    return _planes_for(v, width)


def _digits(v: Emitter, columns: list[Any]) -> Iterator[Any]:
    """A register for each plane, from one for each byte of the codes."""
    builder, group, high_bits = v.builder, _group_bytes(v), 8 - v.digit_bits

    def field(column: Any, shift: int, mask: int) -> Any:
        pairs = v.view(column, I16)  # x86 cannot shift bytes
        shifted = v.view(builder.lshr(pairs, v.constant(shift, pairs.type)), I8)
        return builder.and_(shifted, v.constant(mask, v.register))

    for start in range(0, len(columns), group):
        members = dict(zip(range(0, v.digit_bits, high_bits), columns[start : start + group], strict=False))
        highs = [field(column, v.digit_bits - at, 2**high_bits - 1 << at) for at, column in members.items()]
        yield reduce(builder.or_, highs)
        yield from (field(column, 0, 2**v.digit_bits - 1) for column in members.values())


def fetch_ahead(v: Emitter, pointer: Any, size: int) -> None:
    for line in range(0, size, 64):
        v.prefetch(v.advance(pointer, _PREFETCH_BYTES + line), cache_level=2)


def _interleave(v: Emitter, first: Any, second: Any, span: int, unit: int, start: int) -> Any:
    """Units from the two in turn, out of the half from `start` of each `span` bytes."""
    lanes = [
        source + part + start + offset + byte
        for part in range(0, v.register_bytes, span)
        for offset in range(0, span // 2, unit)
        for source in (0, v.register_bytes)
        for byte in range(unit)
    ]
    return v.pick(first, second, lanes)


def _transpose(v: Emitter, count: int, span: int, codes: Any, width: Any, n_columns: Any, planes: Any) -> None:
    """`count` columns at a time. A load of `span` bytes holds span / count rows, first sorted by column."""
    builder, unit, size = v.builder, span // count, v.register_bytes
    places = [lane % span for lane in range(size)]
    row_starts = builder.mul(v.register([place % unit for place in places]), v.repeat(builder.trunc(width, I8), size))
    by_column = builder.add(row_starts, v.register([place // unit for place in places]))
    with v.steps(TILE, size) as row, v.steps(n_columns, count) as column:
        first = v.advance(codes, builder.mul(row, width))
        next_rows = v.advance(first, builder.mul(width, I64(size)))
        fetch_ahead(v, v.advance(next_rows, builder.mul(column, I64(size))), size * count)
        starts = [v.advance(first, builder.add(column, builder.mul(width, I64(n)))) for n in range(0, size, unit)]
        loads = [v.load(start, ir.VectorType(I8, span)) for start in starts]
        vectors = [v.join(loads[number::count]) for number in range(count)]
        if unit > 1:
            vectors = [v.look_up_digits(vector, by_column) for vector in vectors]
        for _ in range(count.bit_length() - 1):
            pairs = zip(vectors[: count // 2], vectors[count // 2 :], strict=True)
            vectors = [_interleave(v, *pair, span, unit, start) for pair in pairs for start in (0, span // 2)]
        target = v.advance(planes, builder.add(row, builder.mul(_planes_for(v, column), I64(TILE))))
        for number, digits in enumerate(_digits(v, vectors)):
            v.store(digits, v.advance(target, number * TILE))


@operation
def transpose(v: Emitter, address: Int, width: Int, planes: Bytes, to: Int) -> None:
    """Write the planes of the tile of codes at `address`, as if their width were 4, 8 or a multiple of 16."""
    builder, codes, planes = v.builder, v.bytes_at(address), v.advance(planes, to)
    span, least = 2**v.digit_bits, 0
    for count in (count for count in (4, 8, _CHUNK) if count < span):  # one shuffle spans several whole rows
        with builder.if_then(builder.icmp_unsigned("<", builder.sub(width, I64(least + 1)), I64(count - least))):
            _transpose(v, count, span, codes, width, 1, planes)
        least = count
    with builder.if_then(builder.icmp_unsigned(">", width, I64(least))):
        _transpose(v, _CHUNK, _CHUNK, codes, width, width, planes)


def keep_least(v: Emitter, least: Any, registers: list[Any]) -> None:
    v.builder.store(reduce(partial(v.lanewise, "umin"), registers, v.builder.load(least)), least)


@operation
def write_tables(
    v: Emitter, code: Bytes, width: Int, weights: Floats, surcharge: Double, scale: Double, tables: Bytes
) -> None:
    """For each digit's values, the cost of the bits in which they differ from `code`: rounded down, and at most 127.

    A bit costs `scale` times its weight, which is higher by `surcharge` where the code has a 1.
    """
    builder, entries, high_bits = v.builder, 2**v.digit_bits, 8 - v.digit_bits
    costs, integers = ir.VectorType(F32, entries), ir.VectorType(I32, entries)

    def bit_costs(byte: Any, value: Any) -> Any:
        """In the order of numpy.packbits, so the highest place comes first."""
        singles, doubles = ir.VectorType(F32, 8), ir.VectorType(F64, 8)
        ones = builder.lshr(v.repeat(value, 8), ir.VectorType(I32, 8)(list(range(7, -1, -1))))
        extra = builder.select(builder.trunc(ones, ir.VectorType(I1, 8)), v.repeat(surcharge, 8), doubles(None))
        own = builder.fpext(v.load(v.advance(weights, builder.mul(byte, I64(8))), singles), doubles)
        scaled = builder.fmul(builder.fadd(own, extra), v.repeat(scale, 8))
        return builder.fptrunc(v.lanewise("minnum", scaled, v.constant(127.0, doubles)), singles)

    def add_costs(total: Any, differing: Any, each: Any, places: range) -> Any:
        for place in places:
            cost = v.pick(each, each, [7 - place] * entries)
            differs = builder.icmp_signed("<", builder.shl(differing, v.constant(31 - place, integers)), integers(None))
            total = builder.fadd(total, builder.select(differs, cost, costs(None)))
        return total

    def write(total: Any, plane: Any) -> None:
        rounded = v.lanewise("smin", builder.fptosi(total, integers), v.constant(127, integers))
        v.store(builder.trunc(rounded, ir.VectorType(I8, entries)), v.advance(tables, builder.mul(plane, I64(entries))))

    values, group_costs = integers(list(range(entries))), v.variable(costs(None))
    with v.steps(width, 1) as byte:
        value = builder.zext(v.load(v.advance(code, byte), I8), I32)
        own, each = v.repeat(value, entries), bit_costs(byte, value)
        member = builder.urem(builder.urem(byte, I64(_CHUNK)), I64(_group_bytes(v)))
        high_plane = _planes_for(v, builder.sub(byte, member))
        low_plane = builder.add(builder.add(high_plane, member), I64(1))
        write(add_costs(costs(None), builder.xor(values, own), each, range(v.digit_bits)), low_plane)

        shift = builder.sub(I32(v.digit_bits), builder.mul(builder.trunc(member, I32), I32(high_bits)))
        differing = builder.xor(builder.shl(values, v.repeat(shift, entries)), own)
        so_far = builder.select(cgutils.is_null(builder, member), costs(None), builder.load(group_costs))
        builder.store(add_costs(so_far, differing, each, range(v.digit_bits, 8)), group_costs)
        write(builder.load(group_costs), high_plane)


@operation
def sum_tables(
    v: Emitter, planes: Bytes, at: Int, tables: Bytes, start: Int, first: Int, count: Int, sums: Bytes, limit: Int
) -> Bool:
    """Set a tile's `sums` of table entries over `count` planes from `first`, stopping at 255. Is any at most `limit`?

    The tile's planes begin `at` that byte, and the query's tables at `start`.
    """
    builder, size, entries = v.builder, v.register_bytes, 2**v.digit_bits
    least, rows = v.variable(v.constant(255, v.register)), min(TILE, _ACCUMULATORS * size)

    def look_up(plane: Any, row: Any) -> list[Any]:
        table = v.load_table(v.advance(tables, builder.add(start, builder.mul(plane, I64(entries)))), entries)
        digits = v.advance(planes, builder.add(builder.add(at, row), builder.mul(plane, I64(TILE))))
        return [v.look_up_digits(table, v.load(v.advance(digits, n), v.register)) for n in range(0, rows, size)]

    with v.steps(TILE, rows) as row:
        totals = [v.variable(v.register(None)) for _ in range(0, rows, size)]
        odd = builder.and_(count, I64(1))
        with builder.if_then(cgutils.is_not_null(builder, odd)):
            for total, cost in zip(totals, look_up(first, row), strict=True):
                builder.store(cost, total)
        with v.steps(builder.sub(count, odd), 2) as step:
            plane = builder.add(builder.add(first, odd), step)
            pair = look_up(plane, row), look_up(builder.add(plane, I64(1)), row)
            for total, *costs in zip(totals, *pair, strict=True):  # entries are below 128, so two cannot overflow
                builder.store(v.lanewise("uadd.sat", builder.load(total), builder.add(*costs)), total)
        for number, total in enumerate(totals):
            v.store(builder.load(total), v.advance(v.advance(sums, row), number * size))
        keep_least(v, least, list(map(builder.load, totals)))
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
