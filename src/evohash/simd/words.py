"""Single instructions on one word or address."""

from numba.core import cgutils

from evohash.simd.generic import I64, Emitter
from evohash.simd.operation import Array, Int, operation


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
