"""Threads that never change a result: work is cut the same way for any `n_jobs`."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from numbers import Integral
from queue import SimpleQueue
from typing import Any, Self, TypeVar

from threadpoolctl import threadpool_limits

from evohash.runtime.extras import import_late
from evohash.runtime.locks import fork_safe_lock

Item = TypeVar("Item")
Result = TypeVar("Result")


def thread_count(n_jobs: int | None) -> int:
    """Threads for `n_jobs`, read as scikit-learn does: -1 is every core, -2 all but one, None is 1."""
    if n_jobs is None:
        return 1
    if (type(n_jobs) is not int and not isinstance(n_jobs, Integral)) or n_jobs == 0:
        raise ValueError(f"n_jobs must be a number of threads, or -1 for all cores, not {n_jobs!r}.")
    return int(n_jobs) if n_jobs > 0 else max(1, _cores() + 1 + int(n_jobs))


@cache
def _cores() -> int:
    """Within the process's affinity and its container's quota. Asking reads files, which a query cannot afford."""
    return import_late("joblib").cpu_count()


def spans(total: int, size: int) -> list[slice]:
    """Consecutive slices of at most `size` that cover range(total)."""
    return [slice(start, min(start + size, total)) for start in range(0, total, size)]


def thread_imap(function: Callable[[Item], Result], items: Iterable[Item], n_jobs: int | None) -> Iterator[Result]:
    """Results in order, with only a few computed ahead of the reader."""
    threads = thread_count(n_jobs)
    if threads == 1 or (isinstance(items, list | range) and len(items) < 2):
        yield from map(function, items)
        return
    pool = ThreadPoolExecutor(threads)
    try:
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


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
            threading.Thread(target=self._serve, args=(inbox,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        for inbox in self._inboxes:
            inbox.put(None)

    @staticmethod
    def _serve(inbox: SimpleQueue[Any]) -> None:
        for work, outcomes in iter(inbox.get, None):
            try:
                work()
                outcomes.put(None)
            except BaseException as error:
                outcomes.put(error)

    def together(self, work: Callable[[], object]) -> None:
        """Run `work` once on every thread, the caller's too, and wait for all."""
        outcomes: SimpleQueue[BaseException | None] = SimpleQueue()
        for inbox in self._inboxes:
            inbox.put((work, outcomes))
        work()
        for _ in self._inboxes:
            if error := outcomes.get():
                raise error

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
    with _settings_lock:
        _undos.setdefault(setting, []).append(change())
        _loans.append(loan := (threading.get_ident(), setting))
    try:
        yield
    finally:
        _end_loan(loan)


def _end_loan(loan: tuple[int, str]) -> None:
    with _settings_lock:
        if loan in _loans:
            _loans.remove(loan)
            _undos[loan[1]].pop()()


def _end_loans_of_lost_threads() -> None:
    for loan in [loan for loan in _loans if loan[0] != threading.get_ident()]:
        _end_loan(loan)


if os.name == "posix":
    os.register_at_fork(after_in_child=_end_loans_of_lost_threads)


def serial_blas() -> AbstractContextManager[None]:
    """Hold BLAS to one thread, since its sums depend on its thread count.

    Only libraries that are loaded already are held, so import a solver before entering. Apple's Accelerate cannot be.
    """
    return borrowed("blas", lambda: threadpool_limits(1, user_api="blas").restore_original_limits)
