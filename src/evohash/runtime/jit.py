"""The one way in which kernels are compiled.

Compiling takes as long as the code is after every callee has been pasted in. Each `np.zeros`, `sum` or assignment to a
slice is a compilation of its own, and a function that may allocate counts references at each use of an array.
"""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from numba import extending, types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher

from evohash.runtime import compiler
from evohash.runtime.kernel_cache import KernelCache
from evohash.runtime.locks import cached, free_at_forks
from evohash.runtime.progress import COMPILING, task

free_at_forks(global_compiler_lock)  # held while a kernel is compiled or loaded

intrinsic: Any = extending.intrinsic  # its stubs count the typing context among a caller's arguments


class _Part(CPUDispatcher):
    """A function as compiled code calls it. There is no fastmath: it would reorder sums and drop NaN checks."""

    def __init__(self, function: Any, *, may_allocate: bool, is_pasted: bool) -> None:
        options = {"nopython": True, "error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
        options |= {"fastmath": False, "_nrt": may_allocate, "forceinline": is_pasted}
        super().__init__(function, targetoptions=options, pipeline_class=compiler.PartCompiler)

    def get_call_template(self, arguments: Any, keywords: Any) -> Any:
        """Numba would compile it again for each constant that it is given."""
        return super().get_call_template(tuple(map(types.unliteral, arguments)), keywords)


class _Kernel(CPUDispatcher):
    """A function as Python calls it."""

    def __init__(self, function: Any, *, may_allocate: bool) -> None:
        super().__init__(function, targetoptions={"nopython": True})
        self._may_allocate, self._compiler._compile_core = may_allocate, self._compile_anew
        if function.__closure__ is None:
            with suppress(OSError):  # no source
                self._cache = KernelCache(function)

    @cached
    def _part(self) -> _Part:
        return _Part(self.py_func, may_allocate=self._may_allocate, is_pasted=False)

    @property
    def _numba_type_(self) -> Any:
        return self._part._numba_type_

    def _compile_anew(self, arguments: Any, _: Any) -> Any:
        with task(COMPILING, 0):
            with _interrupt_deferred():  # here Numba fills its tables, and half of them would break every kernel
                self.targetctx.refresh()
            self._part.compile(arguments)
            return compiler.for_python(self._part.overloads[tuple(arguments)])


@contextmanager
def _interrupt_deferred() -> Iterator[None]:
    handler, caught = signal.getsignal(signal.SIGINT), list[Any]()
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield
        return
    signal.signal(signal.SIGINT, lambda *own: caught.append(own))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if caught:
            handler(*caught[0])


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first call, serial and without the GIL, so that a thread pool can run it."""
    return _Kernel(function, may_allocate=True)


def bare_kernel(function: Callable[..., Any]) -> Any:
    """A kernel that may not allocate, which spares it Numba's atomic reference counts."""
    return _Kernel(function, may_allocate=False)


def callee(function: Callable[..., Any], *, is_pasted: bool = True) -> Any:
    """A part of a kernel, pasted in wherever it is called. It may not allocate. For Python it stays as it is."""
    part = _Part(function, may_allocate=False, is_pasted=is_pasted)
    function._numba_type_, function._part = part._numba_type_, part  # type: ignore[attr-defined]
    return function


def rare_callee(function: Callable[..., Any]) -> Any:
    """A callee that is kept out of the hot loop: there is one copy, and it is really called."""
    compiler.apart.add(function)
    return callee(function, is_pasted=False)


@intrinsic
def claim(_: Any, counter: Any) -> Any:
    """Add 1 to counter[0], an int64, atomically and return its old value: how threads in a kernel share out work."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = context.make_array(signature.args[0])(context, builder, args[0]).data
        return builder.atomic_rmw("add", address, context.get_constant(types.int64, 1), "monotonic")

    return (types.int64(counter), emit) if counter.dtype == types.int64 else None
