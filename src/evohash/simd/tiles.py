"""Vector instructions for the scan, written as LLVM IR.

A tile is 256 codes, laid out as one plane of 256 bytes for each nibble of the code. One byte shuffle then looks up a
nibble's cost for a whole register of codes. Everything is generic IR but that shuffle on AVX2.

Numba does not see an edit here as a reason to recompile the kernels that use it: clear its cache.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial, reduce
from math import gcd
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from evohash.runtime.jit import intrinsic

TILE = 256
LOAD_BYTES = 16
COUNTED_WIDTHS = (8, 12, 16, 32)

_I8, _I32, _I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)
_PREFETCH_BYTES = 4096


class Vectors:
    """Emits operations on registers of bytes: two 16-byte halves with AVX2, otherwise one."""

    def __init__(self, context: Any, builder: Any) -> None:
        self.context, self.builder = context, builder
        self.avx2 = "+avx2" in context.codegen().magic_tuple()[2].split(",")
        self.size = 32 if self.avx2 else 16
        self.type = ir.VectorType(_I8, self.size)

    def start(self, array_type: Any, array: Any, offset: Any = 0) -> Any:
        return self.advance(self.context.make_array(array_type)(self.context, self.builder, array).data, offset)

    def bytes_at(self, address: Any) -> Any:
        return self.builder.inttoptr(address, _I8.as_pointer())

    def advance(self, pointer: Any, offset: Any) -> Any:
        return self.builder.gep(pointer, [_I64(offset) if isinstance(offset, int) else offset])

    def load(self, pointer: Any, vector_type: Any) -> Any:
        return self.builder.load(self.builder.bitcast(pointer, vector_type.as_pointer()), align=1)

    def store(self, vector: Any, pointer: Any) -> None:
        self.builder.store(vector, self.builder.bitcast(pointer, vector.type.as_pointer()), align=1)

    def call(self, name: str, *arguments: Any) -> Any:
        signature = ir.FunctionType(arguments[0].type, [argument.type for argument in arguments])
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, signature, name), arguments)

    def pick(self, first: Any, second: Any, lanes: list[int]) -> Any:
        return self.builder.shuffle_vector(first, second, ir.VectorType(_I32, len(lanes))(lanes))

    def halves(self, low: Any, high: Any) -> Any:
        """A register with 16 bytes from `low` and, if it has a second half, 16 from `high`."""
        half = ir.VectorType(_I8, LOAD_BYTES)
        return self.pick(self.load(low, half), self.load(high if self.avx2 else low, half), list(range(self.size)))

    def look_up(self, table: Any, indices: Any) -> Any:
        """table[indices] within each half, for indices below 16."""
        if self.avx2:
            return self.call("llvm.x86.avx2.pshuf.b", table, indices)
        builder, result = self.builder, self.type(ir.Undefined)
        for lane in map(_I32, range(self.size)):  # LLVM turns this pattern into the target's byte shuffle
            index = builder.zext(builder.extract_element(indices, lane), _I64)
            result = builder.insert_element(result, builder.extract_element(table, index), lane)
        return result

    def interleave(self, first: Any, second: Any, unit: int, start: int) -> Any:
        """Units from the two in turn, out of bytes start to start + 8 of each half."""
        lanes = [
            source + half + start + offset + byte
            for half in range(0, self.size, 16)
            for offset in range(0, 8, unit)
            for source in (0, self.size)
            for byte in range(unit)
        ]
        return self.pick(first, second, lanes)

    def prefetch(self, pointer: Any) -> None:
        pointer = self.builder.bitcast(pointer, _I8.as_pointer())
        signature = ir.FunctionType(ir.VoidType(), [pointer.type, _I32, _I32, _I32])
        function = cgutils.get_or_insert_function(self.builder.module, signature, "llvm.prefetch.p0")
        self.builder.call(function, [pointer, _I32(0), _I32(3), _I32(1)])

    def fetch_ahead(self, pointer: Any, size: int) -> None:
        for line in range(0, size, 64):
            self.prefetch(self.advance(pointer, _PREFETCH_BYTES + line))

    @contextmanager
    def steps(self, stop: Any, step: int) -> Iterator[Any]:
        stop = _I64(stop) if isinstance(stop, int) else stop
        with cgutils.for_range_slice(self.builder, _I64(0), stop, _I64(step)) as (index, _):
            yield index

    def repeat(self, value: Any, count: int) -> Any:
        single = self.builder.insert_element(ir.VectorType(value.type, count)(None), value, _I32(0))
        return self.pick(single, single, [0] * count)

    def as_bits(self, flags: Any) -> Any:
        """An int64 with one bit for each lane, lowest first."""
        return self.builder.zext(self.builder.bitcast(flags, ir.IntType(flags.type.count)), _I64)

    def at_most(self, vector: Any, limit: Any) -> Any:
        limits = self.repeat(self.builder.trunc(limit, vector.type.element), vector.type.count)
        return self.as_bits(self.builder.icmp_unsigned("<=", vector, limits))


def _emit_transpose(v: Vectors, count: int, codes: Any, width: Any, order: Any, planes: Any) -> None:
    """`count` columns at a time. Each load holds 16 / count rows, which `order` sorts by column."""
    builder, unit = v.builder, LOAD_BYTES // count
    by_column = v.halves(order, order)
    with v.steps(TILE, v.size) as row, v.steps(1 if unit > 1 else width, count) as column:
        first = v.advance(codes, builder.mul(row, width))
        v.fetch_ahead(v.advance(first, builder.mul(column, _I64(v.size))), v.size * count)
        starts = [v.advance(first, builder.add(column, builder.mul(width, _I64(n)))) for n in range(0, 32, unit)]
        vectors = list(map(v.halves, starts[:count], starts[count:]))
        if unit > 1:
            vectors = [v.look_up(vector, by_column) for vector in vectors]
        for _ in range(count.bit_length() - 1):
            pairs = zip(vectors[: count // 2], vectors[count // 2 :], strict=True)
            vectors = [v.interleave(*pair, unit, start) for pair in pairs for start in (0, 8)]
        target = v.advance(planes, builder.add(row, builder.mul(column, _I64(2 * TILE))))
        for number, vector in enumerate(vectors):
            v.store(builder.lshr(vector, v.type([4] * v.size)), v.advance(target, 2 * number * TILE))
            v.store(builder.and_(vector, v.type([15] * v.size)), v.advance(target, (2 * number + 1) * TILE))


@intrinsic
def transpose(typing: Any, address: Any, width: Any, order: Any, planes: Any, to: Any) -> Any:
    """Write the nibble planes of the tile of codes at `address`. Loads run up to 15 bytes past the tile."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        v, width = Vectors(context, builder), values[1]
        arguments = v.bytes_at(values[0]), width, v.start(order, values[2]), v.start(planes, *values[3:])
        for count, least, most in (4, 1, 4), (8, 5, 8), (16, 9, 128):
            with builder.if_then(builder.icmp_unsigned("<=", builder.sub(width, _I64(least)), _I64(most - least))):
                _emit_transpose(v, count, *arguments)

    return types.void(types.int64, types.int64, order, planes, types.int64), emit


@intrinsic
def count_differences(typing: Any, address: Any, width: Any, repeated: Any, sums: Any) -> Any:
    """Set a tile's Hamming distances, stopping at 255, to a query that is `repeated` 16 times. For COUNTED_WIDTHS."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        v = Vectors(context, builder)
        for size in COUNTED_WIDTHS:
            word = gcd(size, 8)
            per_row = size // word
            words = ir.VectorType(ir.IntType(8 * word), 16 * per_row)
            with builder.if_then(builder.icmp_signed("==", values[1], _I64(size))), v.steps(TILE, 16) as row:
                first = v.advance(v.bytes_at(values[0]), builder.mul(row, _I64(size)))
                v.fetch_ahead(first, 16 * size)
                differing = builder.xor(v.load(first, words), v.load(v.start(repeated, values[2]), words))
                counts = v.call(f"llvm.ctpop.v{words.count}i{8 * word}", differing)
                counts = builder.trunc(counts, ir.VectorType(_I8, words.count))
                parts = [v.pick(counts, counts, list(range(n, words.count, per_row))) for n in range(per_row)]
                v.store(reduce(partial(v.call, "llvm.uadd.sat.v16i8"), parts), v.start(sums, values[3], row))

    return types.void(types.int64, types.int64, repeated, sums), emit


@intrinsic
def sum_tables(typing: Any, planes: Any, at: Any, tables: Any, start: Any, pairs: Any, sums: Any) -> Any:
    """Set the tile's 256 `sums` of table entries over 2 x `pairs` planes, stopping at 255."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        v = Vectors(context, builder)
        first_plane, first_table = v.start(planes, *values[:2]), v.start(tables, *values[2:4])
        totals = [cgutils.alloca_once_value(builder, v.type(None)) for _ in range(8)]
        with v.steps(TILE, 8 * v.size) as row:
            for total in totals:
                builder.store(v.type(None), total)
            with cgutils.for_range(builder, values[4]) as loop:
                plane = v.advance(first_plane, builder.add(row, builder.mul(loop.index, _I64(2 * TILE))))
                table = v.advance(first_table, builder.mul(loop.index, _I64(32)))
                costs = [v.halves(*[v.advance(table, offset)] * 2) for offset in (0, 16)]
                for number, total in enumerate(totals):
                    nibbles = [v.load(v.advance(plane, offset + number * v.size), v.type) for offset in (0, TILE)]
                    cost = builder.add(*map(v.look_up, costs, nibbles))  # entries are below 128
                    builder.store(v.call(f"llvm.uadd.sat.v{v.size}i8", builder.load(total), cost), total)
            for number, total in enumerate(map(builder.load, totals)):
                v.store(total, v.advance(v.start(sums, values[5], row), number * v.size))

    return types.void(planes, types.int64, tables, types.int64, types.int64, sums), emit


@intrinsic
def widen(typing: Any, narrow: Any, sums: Any, add: Any) -> Any:
    """Copy or add a tile's bytes to its 16-bit sums."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        v = Vectors(context, builder)
        wide = ir.VectorType(ir.IntType(16), 16)
        for lane in range(0, TILE, 16):
            part = builder.zext(v.load(v.start(narrow, values[0], lane), ir.VectorType(_I8, 16)), wide)
            target = v.start(sums, values[1], lane)
            v.store(builder.add(part, builder.select(values[2], v.load(target, wide), wide(None))), target)

    return types.void(narrow, sums, types.boolean), emit


@intrinsic
def any_at_most(typing: Any, sums: Any, limit: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        v = Vectors(context, builder)
        parts = [v.load(v.start(sums, values[0], lane), v.type) for lane in range(0, TILE, v.size)]
        least = reduce(partial(v.call, f"llvm.umin.v{v.size}i8"), parts)
        return cgutils.is_not_null(builder, v.at_most(least, values[1]))

    return types.boolean(sums, types.int64), emit


@intrinsic
def at_most(typing: Any, array: Any, at: Any, limit: Any) -> Any:
    """One bit, lowest first, for each of 64 unsigned elements that is no greater than `limit`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        v = Vectors(context, builder)
        elements = v.load(v.start(array, *values[:2]), ir.VectorType(ir.IntType(array.dtype.bitwidth), 64))
        return v.at_most(elements, values[2])

    return types.int64(array, types.int64, types.int64), emit
