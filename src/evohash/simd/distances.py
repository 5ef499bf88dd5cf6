"""The sums that distances between vectors are made of, and words that sort as distances do."""

from collections.abc import Callable
from functools import reduce
from typing import Any

from llvmlite import ir
from numba import types

from evohash.runtime.jit import intrinsic
from evohash.simd.generic import F32, I8, I16, I32, I64, Emitter
from evohash.simd.operation import Array, ArrayOf, Float, Floats, Int, Matrix, operation
from evohash.simd.target import emitter_for

SUM_BYTES = 128  # of partial sums, on every processor, so that the order of adding is the same
PANEL_ROWS = 64
GROUP_QUERIES = 6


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


def _open_rows(n_queries: int) -> Any:
    @operation
    def open_rows(
        v: Emitter, panel: Matrix, terms: Floats, queries: Array, weights: Floats, limits: Floats, masks: Array
    ) -> Int:
        """Set bit r of query q's int64 mask unless own[r] - weights[q] * (step[r] * product + slack[r]) > limits[q].

        `panel` is (pairs, PANEL_ROWS), each element two int8 of a row, and a query is as many pairs of int16.
        `terms` holds own, step and slack, each for PANEL_ROWS rows. Returns the OR of the masks.
        """
        (codes, n_pairs, _), builder, lanes = panel, v.builder, v.register_bytes // 4
        integers, floats = ir.VectorType(I32, lanes), ir.VectorType(F32, lanes)
        pairs, found = builder.bitcast(queries, I32.as_pointer()), [I64(0)] * n_queries
        starts = [v.advance(pairs, builder.mul(n_pairs, I64(query))) for query in range(n_queries)]
        rows_at_once = lanes * (4 if n_queries == 1 or lanes == 16 else 2)  # their sums must stay in registers
        for first in range(0, PANEL_ROWS, rows_at_once):
            places = range(first, first + rows_at_once, lanes)
            totals = [[v.variable(v.constant(0, integers)) for _ in places] for _ in starts]
            with v.steps(n_pairs, 1) as pair:
                line = v.advance(codes, builder.mul(pair, I64(PANEL_ROWS)))
                narrow = [v.load(v.advance(line, place), ir.VectorType(I8, 2 * lanes)) for place in places]
                rows = [builder.sext(part, ir.VectorType(I16, 2 * lanes)) for part in narrow]
                for start, sums in zip(starts, totals, strict=True):
                    values = v.view(v.repeat(builder.load(v.advance(start, pair)), lanes), I16)
                    for total, part in zip(sums, rows, strict=True):
                        builder.store(builder.add(builder.load(total), v.multiply_pairs(part, values)), total)
            for query, sums in enumerate(totals):
                weight, limit = (v.repeat(builder.load(v.advance(part, query)), lanes) for part in (weights, limits))
                for total, place in zip(sums, places, strict=True):
                    own, step, slack = (v.load(v.advance(terms, n * PANEL_ROWS + place), floats) for n in range(3))
                    most = v.lanewise("fmuladd", step, builder.sitofp(builder.load(total), floats), slack)
                    is_open = builder.fcmp_unordered(
                        "<=", v.lanewise("fmuladd", builder.fneg(weight), most, own), limit
                    )
                    found[query] = builder.or_(found[query], builder.shl(v.as_bits(is_open), I64(place)))
        for query, mask in enumerate(found):
            builder.store(mask, v.advance(masks, query))
        return reduce(builder.or_, found)

    return open_rows


open_rows_of_one, open_rows_of_group = _open_rows(1), _open_rows(GROUP_QUERIES)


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
