"""Vector instructions that compare one row with the next LANES, giving one bit for each that is near, lowest first."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from evohash.simd.tiles import Vectors, intrinsic

LANES = 32


def _summed(v: Vectors, table_type: Any, values: Any, term: Callable[[Any, Any], Any], add: Callable[..., Any]) -> Any:
    """Add up term(own, others) over a table stored column by column, for its rows `first` and `second` onwards."""
    builder, (table, first, second) = v.builder, values[:3]
    n_columns, length = cgutils.unpack_tuple(builder, v.context.make_array(table_type)(v.context, builder, table).shape)
    lanes = ir.VectorType(v.context.get_data_type(table_type.dtype), LANES)
    total = cgutils.alloca_once_value(builder, lanes(None))
    with v.steps(n_columns, 1) as column:
        start = v.start(table_type, table, builder.mul(column, length))
        own, others = v.repeat(builder.load(v.advance(start, first)), LANES), v.load(v.advance(start, second), lanes)
        builder.store(add(builder.load(total), term(own, others)), total)
    return builder.load(total)


@intrinsic
def near_codes(typing: Any, words: Any, first: Any, second: Any, radius: Any) -> Any:
    """`words` is int64 (words, rows)."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        v = Vectors(context, builder)

        def differing(own: Any, others: Any) -> Any:
            return v.call(f"llvm.ctpop.v{LANES}i64", builder.xor(own, others))

        distances = _summed(v, words, values, differing, builder.add)
        return v.at_most(builder.trunc(distances, ir.VectorType(ir.IntType(32), LANES)), values[3])

    return types.int64(words, types.int64, types.int64, types.int64), emit


@intrinsic
def near_points(typing: Any, points: Any, first: Any, second: Any, most_squared: Any) -> Any:
    """`points` is float32 (dimensions, rows)."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        v = Vectors(context, builder)
        squares = _summed(
            v, points, values, lambda own, others: builder.fmul(*[builder.fsub(own, others)] * 2), builder.fadd
        )
        return v.as_bits(builder.fcmp_ordered("<=", squares, v.repeat(values[3], LANES)))

    return types.int64(points, types.int64, types.int64, types.float32), emit


@intrinsic
def near_signatures(typing: Any, tables: Any, at: Any, signature: Any, most: Any) -> Any:
    """`tables` is uint32, with (signature, row) pairs from `at` on."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        v = Vectors(context, builder)
        pairs = v.load(v.start(tables, *values[:2]), ir.VectorType(ir.IntType(32), 2 * LANES))
        own = v.repeat(builder.trunc(values[2], ir.IntType(32)), LANES)
        differing = builder.xor(v.pick(pairs, pairs, list(range(0, 2 * LANES, 2))), own)
        return v.at_most(v.call(f"llvm.ctpop.v{LANES}i32", differing), values[3])

    return types.int64(tables, types.int64, types.int64, types.int64), emit
