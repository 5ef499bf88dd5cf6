"""Locks that neither Ctrl-C nor a fork leaves taken. A child has none of the threads that would give them back."""

import os
import threading
from collections.abc import Callable
from itertools import count
from typing import Any, Generic, TypeVar
from weakref import WeakValueDictionary

Value = TypeVar("Value")

_guard = threading.RLock()
_locks: WeakValueDictionary[int, Any] = WeakValueDictionary()
_numbers = count()
_taken: list[Any] = []


def holding(lock: Any, work: Callable[..., Value], *arguments: Any, waits: bool = True) -> Value:
    """`work(*arguments)` under an RLock. Without `waits`, nothing is done if another thread has it.

    Never write `with lock:`. From Python 3.14 on, Ctrl-C can land after that has taken it and before the block begins.
    """
    try:
        return lock.acquire(waits) and work(*arguments)
    finally:
        try:  # noqa: SIM105 - Ctrl-C could land in `suppress`
            lock.release()
        except RuntimeError:  # it was not taken
            pass


def free_at_forks(lock: Value) -> Value:
    """Make every fork wait for `lock`. Its holder may take older ones, but may neither take nor make a newer one."""
    holding(_guard, _locks.__setitem__, next(_numbers), lock)
    return lock


def fork_safe_lock() -> Any:
    return free_at_forks(threading.RLock())


def _take_all() -> None:
    _guard.acquire()
    for lock in reversed(list(_locks.values())):
        lock.acquire()
        _taken.append(lock)


def _give_back() -> None:
    while _taken:
        _taken.pop().release()
    _guard.release()


if os.name == "posix":
    os.register_at_fork(before=_take_all, after_in_parent=_give_back, after_in_child=_give_back)


class cached(Generic[Value]):
    """`functools.cached_property` without the lock that Python 3.11 shares among all instances."""

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: Any, owner: Any = None) -> Value:
        if instance is None:
            return self  # type: ignore[return-value]
        return vars(instance).setdefault(self._compute.__name__, self._compute(instance))
