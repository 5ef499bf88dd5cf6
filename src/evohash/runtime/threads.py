"""Threads that never change a result: work is cut the same way for any `n_jobs`."""

import gc
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cache, partial
from numbers import Integral
from queue import Empty, SimpleQueue
from typing import Any, Self, TypeVar

from evohash.runtime.extras import import_late
from evohash.runtime.locks import fork_safe_lock, holding

Item = TypeVar("Item")
Result = TypeVar("Result")


def check_jobs(n_jobs: int | None) -> int:
    if n_jobs is None:
        return 1
    if (type(n_jobs) is not int and not isinstance(n_jobs, Integral)) or n_jobs == 0:
        raise ValueError(f"n_jobs must be a number of threads, or -1 for all cores, not {n_jobs!r}.")
    return int(n_jobs)


def thread_count(n_jobs: int | None, at_most: int = sys.maxsize) -> int:
    """Threads for `n_jobs`, read as scikit-learn does: -1 is every core, -2 all but one, None is 1."""
    if (n_jobs := check_jobs(n_jobs)) == 1 or at_most <= 1:
        return 1
    return min(at_most, n_jobs if n_jobs > 0 else max(1, _cores() + 1 + n_jobs))


@cache
def _cores() -> int:
    """Within the process's affinity and its container's quota. The import is a fifth of a first search."""
    return import_late("joblib").cpu_count()


def spans(total: int, size: int) -> list[slice]:
    """Consecutive slices of at most `size` that cover range(total)."""
    return [slice(start, min(start + size, total)) for start in range(0, total, size)]


def thread_imap(function: Callable[[Item], Result], items: Iterable[Item], n_jobs: int | None) -> Iterator[Result]:
    """Results in order, with only a few computed ahead of the reader.

    It uses only `SimpleQueue`: Ctrl-C can leave a lock of `ThreadPoolExecutor` taken, and its threads waiting for ever.
    """
    threads = thread_count(n_jobs, len(items) if isinstance(items, list | range) else sys.maxsize)
    if threads == 1:
        yield from map(function, items)
        return
    tasks, workers, pending = SimpleQueue[Any](), list[threading.Thread](), deque[SimpleQueue[Any]]()
    try:
        for item in items:
            pending.append(SimpleQueue())
            tasks.put((partial(function, item), pending[-1]))
            if len(workers) < threads:
                workers.append(_serving(tasks))
            if len(pending) > 2 * threads:
                yield _result(pending.popleft())
        while pending:
            yield _result(pending.popleft())
    finally:
        with suppress(Empty):
            while True:
                tasks.get_nowait()
        for _ in range(threads):
            tasks.put(None)
        for worker in workers:
            worker.join()


def _serving(tasks: SimpleQueue[Any]) -> threading.Thread:
    """A thread that takes work and the queue for its outcome from `tasks`, until it gets None."""

    def serve() -> None:
        for work, outcomes in iter(tasks.get, None):
            try:
                outcomes.put((work(), None))
            except BaseException as error:
                outcomes.put((None, error))

    (thread := threading.Thread(target=serve, daemon=True)).start()
    return thread


def _result(outcomes: SimpleQueue[Any]) -> Any:
    result, error = outcomes.get()
    if error is not None:
        raise error
    return result


def thread_map(function: Callable[[Item], Result], items: Iterable[Item], n_jobs: int | None) -> list[Result]:
    return list(thread_imap(function, items, n_jobs))


class ThreadTeam:
    """Threads kept for thousands of short rounds of work, in which the caller joins.

    With one helping thread a round costs 13 microseconds, against 40 on a `ThreadPoolExecutor` that is kept too.
    """

    def __init__(self, n_jobs: int | None) -> None:
        self._inboxes: list[SimpleQueue[Any]] = [SimpleQueue() for _ in range(thread_count(n_jobs) - 1)]

    def __enter__(self) -> Self:
        for inbox in self._inboxes:
            _serving(inbox)
        return self

    def __exit__(self, *_: object) -> None:
        for inbox in self._inboxes:
            inbox.put(None)

    def together(self, work: Callable[[], object]) -> None:
        """Run `work` once on every thread, the caller's too, and wait for all."""
        outcomes: SimpleQueue[Any] = SimpleQueue()
        for inbox in self._inboxes:
            inbox.put((work, outcomes))
        work()
        for _ in self._inboxes:
            _result(outcomes)

    def map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """Results in order. Each thread takes the next item when it is free."""
        results: list[Any] = [None] * len(items)
        numbers = iter(range(len(items)))

        def work() -> None:
            for number in numbers:
                results[number] = function(items[number])

        self.together(work)
        return results


_settings_lock = fork_safe_lock()
_undos: dict[str, list[Callable[[], object]]] = {}
_loans: list[tuple[int, str]] = []  # a thread, and the setting that it has borrowed


@contextmanager
def borrowed(setting: str, change: Callable[[], Callable[[], object]]) -> Iterator[None]:
    """Change a setting of the whole process for a block. `change` returns its own undoing. May nest and overlap."""
    holding(_settings_lock, _begin_loan, loan := (threading.get_ident(), setting), change)
    try:
        yield
    finally:
        holding(_settings_lock, _end_loan, loan)


def _begin_loan(loan: tuple[int, str], change: Callable[[], Callable[[], object]]) -> None:
    _undos.setdefault(loan[1], []).append(change())
    _loans.append(loan)


def _end_loan(loan: tuple[int, str]) -> None:
    if loan in _loans:
        _loans.remove(loan)
        _undos[loan[1]].pop()()


def _end_loans_of_lost_threads() -> None:
    for loan in [loan for loan in _loans if loan[0] != threading.get_ident()]:
        _end_loan(loan)


if os.name == "posix":
    os.register_at_fork(after_in_child=_end_loans_of_lost_threads)


def collector_paused() -> AbstractContextManager[None]:
    """For importing and compiling, which make many lasting objects. Tracing them would take a tenth of the time."""

    def pause() -> Callable[[], None]:
        undo = gc.enable if gc.isenabled() else gc.disable
        gc.disable()
        return undo

    return borrowed("gc", pause)


def serial_blas() -> AbstractContextManager[None]:
    """Hold BLAS to one thread, since its sums depend on its thread count.

    Only libraries that are loaded already are held, so import a solver before entering. Apple's Accelerate cannot be.
    """
    limits = import_late("threadpoolctl").threadpool_limits
    return borrowed("blas", lambda: limits(1, user_api="blas").restore_original_limits)
