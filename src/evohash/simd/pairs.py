"""Vector instructions that compare one row with the next LANES, giving one bit for each that is near, lowest first."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir

from evohash.simd.generic import F32, I32, I64, Emitter
from evohash.simd.operation import Array, Float, Int, Matrix, operation

LANES = 32


def _summed(v: Emitter, table: Any, element: Any, first: Any, second: Any, add_term: Callable[..., Any]) -> Any:
    """Run add_term(total, own, others) over a table stored column by column, for its rows `first` and `second` on."""
    builder, (data, n_columns, length), lanes = v.builder, table, ir.VectorType(element, LANES)
    total = v.variable(lanes(None))
    with v.steps(n_columns, 1) as column:
        start = v.advance(data, builder.mul(column, length))
        own, others = v.repeat(builder.load(v.advance(start, first)), LANES), v.load(v.advance(start, second), lanes)
        builder.store(add_term(builder.load(total), own, others), total)
    return builder.load(total)


@operation
def near_codes(v: Emitter, words: Matrix, first: Int, second: Int, radius: Int) -> Int:
    """`words` is int64 (words, rows)."""

    def add_differing(total: Any, own: Any, others: Any) -> Any:
        return v.builder.add(total, v.lanewise("ctpop", v.builder.xor(own, others)))

    distances = _summed(v, words, I64, first, second, add_differing)
    return v.at_most(v.builder.trunc(distances, ir.VectorType(I32, LANES)), radius)


@operation
def near_points(v: Emitter, points: Matrix, first: Int, second: Int, most_squared: Float) -> Int:
    """`points` is float32 (dimensions, rows)."""

    def add_square(total: Any, own: Any, others: Any) -> Any:
        difference = v.builder.fsub(own, others)
        return v.builder.fadd(total, v.builder.fmul(difference, difference))

    squares = _summed(v, points, F32, first, second, add_square)
    return v.as_bits(v.builder.fcmp_ordered("<=", squares, v.repeat(most_squared, LANES)))


@operation
def near_signatures(v: Emitter, tables: Array, at: Int, signature: Int, most: Int) -> Int:
    """`tables` is uint32, with (signature, row) pairs from `at` on."""
    pairs = v.load(v.advance(tables, at), ir.VectorType(I32, 2 * LANES))
    own = v.repeat(v.builder.trunc(signature, I32), LANES)
    differing = v.builder.xor(v.pick(pairs, pairs, list(range(0, 2 * LANES, 2))), own)
    return v.at_most(v.lanewise("ctpop", differing), most)
