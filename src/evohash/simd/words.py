"""Single instructions on one word or address."""

from typing import Any

from numba import types
from numba.core import cgutils

from evohash.runtime.jit import intrinsic
from evohash.simd.generic import I64
from evohash.simd.target import emitter_for


@intrinsic
def load_word(typing: Any, codes: Any, at: Any) -> Any:
    """The eight bytes from `at`, wherever that is aligned."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        v = emitter_for(context, builder)
        return v.load(v.start(codes, *values), I64)

    return types.int64(codes, types.int64), emit


@intrinsic
def popcount(typing: Any, value: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, signature, values: builder.ctpop(values[0])


@intrinsic
def lowest_bit(typing: Any, value: Any) -> Any:
    """The place of the lowest 1."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.cttz(values[0], cgutils.false_bit)

    return types.int64(types.int64), emit


@intrinsic
def prefetch(typing: Any, array: Any, at: Any) -> Any:
    """Start to fetch an element. Never faults, wherever `at` points."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        v = emitter_for(context, builder)
        v.prefetch(v.start(array, *values))

    return types.void(array, types.int64), emit
