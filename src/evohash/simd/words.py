"""Single instructions on one word or address."""

from numba.core import cgutils

from evohash.simd.generic import F32, I32, I64, Emitter
from evohash.simd.operation import Array, Bool, Float, Int, operation


@operation
def load_word(v: Emitter, codes: Array, at: Int) -> Int:
    """The eight bytes from `at`, wherever that is aligned."""
    return v.load(v.advance(codes, at), I64)


@operation
def popcount(v: Emitter, value: Int) -> Int:
    return v.builder.ctpop(value)


@operation
def lowest_bit(v: Emitter, value: Int) -> Int:
    """The place of the lowest 1."""
    return v.builder.cttz(value, cgutils.false_bit)


@operation
def prefetch(v: Emitter, array: Array, at: Int) -> None:
    """Start to fetch an element. Never faults, wherever `at` points."""
    v.prefetch(v.advance(array, at))


@operation
def prefetch_far(v: Emitter, array: Array, at: Int) -> None:
    """The same into the second cache, which can wait for more lines at once."""
    v.prefetch(v.advance(array, at), 2)


@operation
def with_last_bits(v: Emitter, value: Float, mask: Int, bits: Int) -> Float:
    kept = v.builder.and_(v.builder.bitcast(value, I32), v.builder.trunc(v.builder.not_(mask), I32))
    return v.builder.bitcast(v.builder.or_(kept, v.builder.trunc(bits, I32)), F32)


@operation
def last_bits(v: Emitter, value: Float, mask: Int) -> Int:
    return v.builder.and_(v.builder.zext(v.builder.bitcast(value, I32), I64), mask)


@operation
def either(v: Emitter, test: Bool, if_so: Int, if_not: Int) -> Int:
    """A choice that is never made a branch, for tests that no processor can foresee."""
    chosen = v.builder.select(test, if_so, if_not)
    chosen.set_metadata("unpredictable", v.builder.module.add_metadata([]))
    return chosen
