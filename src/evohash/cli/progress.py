"""The library's tasks as progress bars on a terminal, and as occasional lines in a log."""

import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from evohash.cli.output import err, printable, say
from evohash.runtime.locks import holding
from evohash.runtime.progress import COMPILING, Advance, Listener

SECONDS_BETWEEN_LINES = 15
_WHY_COMPILING = f"{COMPILING}, which takes some seconds. Later runs use the result."


def listener(*, is_own_process: bool = False) -> Listener:
    """A process that is the command's own explains the wait for the compiler, once."""
    bars, notes = _Bars(), [_WHY_COMPILING] if is_own_process else []

    def show(description: str, total: int) -> AbstractContextManager[Advance]:
        if description == COMPILING and notes:
            say(notes.pop())
        return (bars.show if err.is_terminal and not err.is_dumb_terminal else _log_lines)(description, total)

    return show


@contextmanager
def _log_lines(description: str, total: int) -> Iterator[Advance]:
    done, said_at = 0, time.monotonic()

    def advance(amount: int) -> None:
        nonlocal done, said_at
        done += amount
        if time.monotonic() - said_at > SECONDS_BETWEEN_LINES:
            said_at = time.monotonic()
            say(f"{description}: {done / max(total, 1):.0%}")

    yield advance


class _Bars:
    """One display for tasks that nest or overlap. It is on the screen only while there is a task."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.display: Any = None

    @contextmanager
    def show(self, description: str, total: int) -> Iterator[Advance]:
        display, bar = holding(self.lock, self._add, description, total)
        try:
            yield lambda amount: display.advance(bar, amount)
        finally:
            holding(self.lock, self._remove, bar)

    def _add(self, description: str, total: int) -> tuple[Any, Any]:
        self.display = self.display or self._start()
        return self.display, self.display.add_task(printable(description), total=total or None)

    def _remove(self, bar: Any) -> None:
        self.display.remove_task(bar)
        if not self.display.tasks:
            self.display.stop()
            self.display = None

    @staticmethod
    def _start() -> Any:
        from rich import progress

        display = progress.Progress(
            progress.SpinnerColumn(),
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeElapsedColumn(),
            progress.TimeRemainingColumn(),
            console=err,
            transient=True,
            redirect_stdout=False,
            refresh_per_second=5,
        )
        display.start()
        return display
