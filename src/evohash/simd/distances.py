"""The sums that distances between vectors are made of."""

from collections.abc import Callable
from functools import reduce
from typing import Any

from llvmlite import ir
from numba import types

from evohash.runtime.jit import intrinsic
from evohash.simd.generic import F32, I32, I64, Emitter
from evohash.simd.operation import Array, ArrayOf, Float, Floats, Int, operation
from evohash.simd.target import emitter_for

SUM_BYTES = 128  # of partial sums, on every processor, so that the order of adding is the same
PANEL_QUERIES = 32
TILE_ROWS = 6


def _sums_of_products(factors: Callable[[Any, Any, Any], list[tuple[Any, Any]]], count: int) -> Any:
    """An intrinsic (query, row) for two contiguous vectors of one length. It computes in the query's float type."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        v, (query_type, row_type) = emitter_for(context, builder), signature.args
        query, row = v.start(query_type, values[0]), v.start(row_type, values[1])
        length = context.make_array(query_type)(context, builder, values[0]).nitems
        number, stored = context.get_data_type(query_type.dtype), context.get_data_type(row_type.dtype)
        lanes = SUM_BYTES * 8 // query_type.dtype.bitwidth
        wide = ir.VectorType(number, lanes)
        totals = [v.variable(v.constant(0.0, wide)) for _ in range(count)]

        def loaded(at: Any) -> list[Any]:
            theirs = v.load(v.advance(row, at), ir.VectorType(stored, lanes))
            return [v.load(v.advance(query, at), wide), _converted(builder, theirs, row_type.dtype, wide)]

        def add(own: Any, theirs: Any) -> None:
            for total, pair in zip(totals, factors(builder, own, theirs), strict=True):
                builder.store(v.lanewise("fmuladd", *pair, builder.load(total)), total)

        with v.steps(builder.and_(length, I64(-lanes)), lanes) as at:
            add(*loaded(at))
        left = builder.trunc(builder.and_(length, I64(lanes - 1)), I32)
        has_rest, is_long = builder.icmp_signed(">", left, I32(0)), builder.icmp_signed(">", length, I64(lanes))
        with builder.if_then(has_rest), builder.if_else(is_long) as (long, short):
            with long:  # the last lanes once more, without those that were counted
                is_new = builder.icmp_signed(
                    ">=", v.repeat(left, lanes), ir.VectorType(I32, lanes)([*range(lanes, 0, -1)])
                )
                last = loaded(builder.sub(length, I64(lanes)))
                add(*(builder.select(is_new, part, v.constant(0.0, wide)) for part in last))
            with short, v.steps(length, 1) as at:
                theirs = _converted(builder, builder.load(v.advance(row, at)), row_type.dtype, number)
                pair = builder.load(v.advance(query, at)), theirs
                add(*(builder.insert_element(v.constant(0.0, wide), part, I32(0)) for part in pair))
        sums = [v.fold(builder.load(total), builder.fadd) for total in totals]
        return sums[0] if count == 1 else context.make_tuple(builder, signature.return_type, sums)

    def resolve(_: Any, query: Any, row: Any) -> Any:
        if not (ArrayOf().accepts(query) and ArrayOf().accepts(row) and isinstance(query.dtype, types.Float)):
            return None
        return (query.dtype if count == 1 else types.UniTuple(query.dtype, count))(query, row), emit

    return intrinsic(resolve)


def _converted(builder: Any, value: Any, dtype: Any, kind: Any) -> Any:
    if not isinstance(dtype, types.Float):
        return (builder.sitofp if dtype.signed else builder.uitofp)(value, kind)
    return value if value.type == kind else (builder.fpext if dtype.bitwidth == 32 else builder.fptrunc)(value, kind)


# |query - row|^2
squared_gap = _sums_of_products(lambda builder, query, row: [(builder.fsub(query, row),) * 2], 1)
# (query . row, query . query, row . row). Those that the caller leaves unused are not computed.
inner_products = _sums_of_products(lambda builder, query, row: [(query, row), (query, query), (row, row)], 3)


@operation
def tile_within(
    v: Emitter, panel: Floats, limits: Floats, rows: Floats, offsets: Floats, width: Int, masks: Array
) -> Int:
    """For TILE_ROWS rows, set bit q of the row's int64 mask unless its offset + row . query q > limits[q].

    `panel` is (width, PANEL_QUERIES). Returns the OR of the masks. The sums stay in twelve registers.
    """
    builder, lanes = v.builder, v.register_bytes // 4
    register = ir.VectorType(F32, lanes)
    starts = [v.advance(rows, builder.mul(width, I64(row))) for row in range(TILE_ROWS)]
    found = [I64(0)] * TILE_ROWS
    for first in range(0, PANEL_QUERIES, 2 * lanes):
        places = (first, first + lanes)
        totals = [
            [v.variable(v.repeat(builder.load(v.advance(offsets, row)), lanes)) for _ in places]
            for row in range(TILE_ROWS)
        ]
        with v.steps(width, 1) as column:
            line = v.advance(panel, builder.mul(column, I64(PANEL_QUERIES)))
            queries = [v.load(v.advance(line, place), register) for place in places]
            for start, own in zip(starts, totals, strict=True):
                value = v.repeat(builder.load(v.advance(start, column)), lanes)
                for total, query in zip(own, queries, strict=True):
                    builder.store(v.lanewise("fmuladd", value, query, builder.load(total)), total)
        for row, own in enumerate(totals):
            for total, place in zip(own, places, strict=True):
                is_open = builder.fcmp_unordered("<=", builder.load(total), v.load(v.advance(limits, place), register))
                found[row] = builder.or_(found[row], builder.shl(v.as_bits(is_open), I64(place)))
    for row, mask in enumerate(found):
        builder.store(mask, v.advance(masks, row))
    return reduce(builder.or_, found)


@operation
def sort_key(v: Emitter, distance: Float, place: Int) -> Int:
    """A word that sorts as (distance, place) does, for a distance of either sign and a place below 2**32."""
    builder = v.builder
    bits = _ordered(builder, builder.bitcast(builder.fadd(distance, F32(0)), I32))  # adding 0 turns -0 into 0
    return builder.or_(builder.shl(builder.zext(bits, I64), I64(32)), place)


@operation
def key_distance(v: Emitter, key: Int) -> Float:
    return v.builder.bitcast(_ordered(v.builder, v.builder.trunc(v.builder.lshr(key, I64(32)), I32)), F32)


def _ordered(builder: Any, bits: Any) -> Any:
    """A float's bits as an integer that sorts as the float does, and back."""
    return builder.xor(bits, builder.lshr(builder.ashr(bits, I32(31)), I32(1)))
