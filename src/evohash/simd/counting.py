"""One query's Hamming distances to a tile of codes, from the rows as they lie."""

from functools import reduce
from math import gcd, lcm
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from evohash.simd.generic import I8, I16, I64, Emitter
from evohash.simd.operation import Array, Bool, Bytes, Int, operation
from evohash.simd.tiles import TILE, fetch_ahead, keep_least

COUNTED_WIDTHS = (4, 8, 12, 16, 32)
QUERY_REPEATS = 16  # so many copies of a code of those widths fill whole registers


def _distances(v: Emitter, codes: Any, width: int, query: list[Any]) -> Any:
    """A register of Hamming distances, from the `width` registers that those rows fill."""
    size, word = v.register_bytes, gcd(width, 8)
    rows = [v.load(v.advance(codes, number * size), v.register) for number in range(width)]
    differing = [v.builder.xor(part, query[number % len(query)]) for number, part in enumerate(rows)]
    return v.add_runs([v.count_bits(differing[start : start + word]) for start in range(0, width, word)])


@operation
def count_differences(v: Emitter, address: Int, width: Int, repeated: Bytes, sums: Bytes, limit: Int) -> Bool:
    """Set a tile's Hamming distances to a `repeated` query, stopping at 255. Is any at most `limit`?

    It knows only the COUNTED_WIDTHS.
    """
    builder, size = v.builder, v.register_bytes
    least = v.variable(v.constant(255, v.register))
    for known in COUNTED_WIDTHS:
        with builder.if_then(builder.icmp_signed("==", width, I64(known))):
            query = [v.load(v.advance(repeated, at), v.register) for at in range(0, lcm(known, size), size)]
            with v.steps(TILE, size) as row:
                codes = v.advance(v.bytes_at(address), builder.mul(row, I64(known)))
                fetch_ahead(v, codes, size * known)
                distances = _distances(v, codes, known, query)
                v.store(distances, v.advance(sums, row))
                keep_least(v, least, [distances])
    return cgutils.is_not_null(builder, v.at_most(builder.load(least), limit))


@operation
def count_long_differences(v: Emitter, address: Int, width: Int, repeated: Bytes, sums: Array, limit: Int) -> Bool:
    """The same for any width, a row at a time, into 16-bit sums. It pays for rows that fill a register or so."""
    builder, size, words = v.builder, v.register_bytes, ir.VectorType(I64, v.register_bytes // 8)
    last = builder.and_(builder.sub(width, I64(1)), I64(-size))
    places, left = v.register(list(range(size))), v.repeat(builder.trunc(builder.sub(width, last), I8), size)
    in_row = builder.sext(builder.icmp_signed("<", places, left), v.register)

    def differing(codes: Any, at: Any) -> Any:
        fetch_ahead(v, v.advance(codes, at), size)
        return builder.xor(v.load(v.advance(codes, at), v.register), v.load(v.advance(repeated, at), v.register))

    with v.steps(TILE, 1) as row:
        codes, total = v.advance(v.bytes_at(address), builder.mul(row, width)), v.variable(words(None))
        with v.steps(last, size) as at:
            builder.store(builder.add(builder.load(total), v.count_word_bits(differing(codes, at), 8)), total)
        counts = builder.add(builder.load(total), v.count_word_bits(builder.and_(differing(codes, last), in_row), 8))
        builder.store(builder.trunc(v.fold(counts, builder.add), I16), v.advance(sums, row))
    near = [v.at_most(v.load(v.advance(sums, row), ir.VectorType(I16, 64)), limit) for row in range(0, TILE, 64)]
    return cgutils.is_not_null(builder, reduce(builder.or_, near))
