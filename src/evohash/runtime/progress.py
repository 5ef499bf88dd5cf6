"""Progress of long work. The library is silent until a caller, such as the command line, listens."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

COMPILING = "Compiling for this processor"  # a task of unknown length

Advance = Callable[[int], None]
Listener = Callable[[str, int], AbstractContextManager[Advance]]

_listeners: list[Listener] = []


@contextmanager
def reporting_to(listener: Listener) -> Iterator[None]:
    """Show every task, from any thread, through `listener(description, total)`."""
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)


@contextmanager
def task(description: str, total: int, *, is_shown: bool = True) -> Iterator[Advance]:
    """Yields a function to call with each amount of work finished."""
    if _listeners and is_shown:
        with _listeners[-1](description, total) as advance:
            yield advance
    else:
        yield lambda amount: None
