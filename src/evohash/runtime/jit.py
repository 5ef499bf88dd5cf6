"""The one way in which kernels are compiled."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
from numba import extending, types
from numba.core.compiler_lock import global_compiler_lock

from evohash.runtime.kernel_cache import KernelCache
from evohash.runtime.locks import free_at_forks

free_at_forks(global_compiler_lock)  # held while a kernel is compiled or loaded

intrinsic: Any = extending.intrinsic  # its stubs count the typing context among a caller's arguments


def kernel(function: Callable[..., Any], **options: Any) -> Any:
    """Compile on first call, serial and without the GIL, so that a thread pool can run it.

    There is no fastmath: it would reorder sums and drop NaN checks where bits are decided.
    """
    compiled: Any = numba.njit(function, nogil=True, error_model="numpy", **options)
    with suppress(RuntimeError, OSError):  # no writable cache folder, as in a locked-down container, or no source
        compiled._cache = KernelCache(function)
    return compiled


def bare_kernel(function: Callable[..., Any]) -> Any:
    """A kernel that may not allocate, which spares it Numba's atomic reference counts."""
    return kernel(function, _nrt=False)


# A part of a kernel. It may not allocate, which spares it Numba's atomic reference counts.
callee: Any = extending.register_jitable(_nrt=False, error_model="numpy", forceinline=True)
rare_callee: Any = extending.register_jitable(_nrt=False, error_model="numpy")  # the same, left out of the hot loop


@intrinsic
def claim(_: Any, counter: Any) -> Any:
    """Add 1 to counter[0], an int64, atomically and return its old value: how threads in a kernel share out work."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = context.make_array(signature.args[0])(context, builder, args[0]).data
        return builder.atomic_rmw("add", address, context.get_constant(types.int64, 1), "monotonic")

    return (types.int64(counter), emit) if counter.dtype == types.int64 else None
