"""Locks that neither Ctrl-C nor a fork leaves taken. A child has none of the threads that would give them back."""

import os
import sys
import threading
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager, contextmanager
from functools import partial, wraps
from io import FileIO
from itertools import count
from typing import Any, Generic, ParamSpec, TypeVar
from weakref import WeakValueDictionary, ref

if sys.platform == "win32":
    import msvcrt
else:
    import fcntl

Value = TypeVar("Value")
Arguments = ParamSpec("Arguments")

_guard = threading.RLock()
_locks: WeakValueDictionary[int, Any] = WeakValueDictionary()
_files: WeakValueDictionary[int, FileIO] = WeakValueDictionary()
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


def _start_child() -> None:
    for file in list(_files.values()):  # or its lock would last as long as the child
        file.close()
    _give_back()


if os.name == "posix":
    os.register_at_fork(before=_take_all, after_in_parent=_give_back, after_in_child=_start_child)


def lock_file(path: os.PathLike[str], mode: str = "r+") -> FileIO:
    """Open a file for `try_lock`. Use it in a `with`, whose end is not Python's code, and so beyond Ctrl-C's reach."""
    return holding(_guard, lambda: _files.setdefault(next(_numbers), FileIO(path, mode)))


def try_lock(file: FileIO) -> bool:
    """Against threads and processes alike, until the file is closed. On Windows no other can read its first byte."""
    try:
        if sys.platform == "win32":
            file.seek(0)
            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
        else:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    return True


class _WatchedExit:
    """A `with` looks up `__exit__` before it enters, and drops what it got when it is left, in whatever way."""

    def __get__(self, block: Any, owner: Any) -> Any:
        if block is None:
            return owner.leave
        leave = partial(owner.leave, block)
        if not block.is_entered:
            block.watch = ref(leave, lambda _: block.is_entered and block.generator.close())
        return leave


class _SureBlock:
    def __init__(self, generator: Any) -> None:
        self.generator, self._plain, self.is_entered = generator, contextmanager(lambda: generator)(), False

    def __enter__(self) -> Any:
        self.is_entered = True
        return self._plain.__enter__()

    def leave(self, *exception: Any) -> bool | None:
        is_handled = self._plain.__exit__(*exception)
        self.watch = None
        return is_handled

    __exit__: Any = _WatchedExit()


def sure_block(
    function: Callable[Arguments, Generator[Value, None, None]],
) -> Callable[Arguments, AbstractContextManager[Value]]:
    """`contextmanager`, but the generator is closed also if Ctrl-C lands between it and the `with`.

    It would else stay suspended, with all that it holds, for as long as a notebook keeps the traceback.
    """
    return wraps(function)(lambda *arguments, **options: _SureBlock(function(*arguments, **options)))


class cached(Generic[Value]):
    """`functools.cached_property` without the lock that Python 3.11 shares among all instances."""

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: Any, owner: Any = None) -> Value:
        if instance is None:
            return self  # type: ignore[return-value]
        return vars(instance).setdefault(self._compute.__name__, self._compute(instance))
