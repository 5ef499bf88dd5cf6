"""Several changes in one SQLite transaction, which stays open while the caller's code runs.

A child must inherit no such transaction, and SQLite may roll it back after an error. So its statements are logged,
and it is simply rolled back and played again after a fork, and after a step that failed half way.
"""

import marshal
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from io import FileIO
from threading import get_ident
from typing import IO, Any, NamedTuple, TypeVar

from evohash.collection.storage.catalog import Catalog
from evohash.collection.storage.manifest import Manifest
from evohash.collection.storage.old_formats import snapshot_at
from evohash.collection.storage.snapshot import Snapshot
from evohash.collection.storage.writers import Job
from evohash.runtime.locks import free_at_forks

Result = TypeVar("Result")

_entered = ContextVar[tuple[FileIO, ...]]("entered", default=())  # tells the tasks of one thread apart


class Progress(NamedTuple):
    state: Snapshot
    log_size: int


class Transaction:
    """It lasts as long as the writer's `turn`. To undo steps, set `done` back to what it was."""

    def __init__(self, catalog: Catalog, base: Snapshot, job: Job, turn: FileIO, log: IO[bytes]) -> None:
        self.catalog, self.base, self.job, self.turn, self.thread = catalog, base, job, turn, get_ident()
        self.done, self._log = Progress(base, 0), log
        self._n_played: int | None = None  # the bytes of the log whose statements SQLite holds, and no others
        self.blocks: list[object] = []  # a token for each `with` that is open
        self.upkeep: dict[Any, Callable[[], None]] = {}  # to do after the commit
        _entered.set((*(each for each in _entered.get() if not each.closed), turn))
        free_at_forks(self)

    @property
    def is_mine(self) -> bool:
        return self.thread == get_ident() and self.turn in _entered.get() and not self.turn.closed

    def refuse_near_ones(self) -> None:
        """Another task of its thread, or a thread that its task awaits, would wait for it in vain."""
        if (self.thread == get_ident()) != (self.turn in _entered.get()) and not self.turn.closed:
            raise ValueError(
                f"A transaction is open on {self.base.folder}, and only the thread and task that began it can make "
                "changes meanwhile. Do not await inside a transaction."
            )

    def acquire(self) -> None:
        """For a fork."""
        self.catalog.lock.acquire()
        with suppress(OSError, ValueError):  # it may have ended
            self.suspend()
            self._log.flush()  # or the child would

    def release(self) -> None:
        self.catalog.lock.release()

    def suspend(self) -> None:
        self._n_played = None
        self.catalog.entered(self.catalog.sql.rollback)

    def read(self, work: Callable[[Catalog], Result]) -> Result:
        return self._step(lambda: (work(self.catalog), self.done.state))

    def write(self, work: Callable[[Snapshot, Catalog], Manifest | None]) -> None:
        def step() -> tuple[None, Snapshot]:
            if manifest := work(state := self.done.state, self.catalog):
                state = snapshot_at(self.catalog, manifest.to_json(), state.n_threads, state)
                state.keep_apart()
            return None, state

        self._step(step)

    def commit(self) -> None:
        def whole() -> None:
            self._catch_up()
            self.catalog.put_manifest(self.done.state.stored)
            self.catalog.commit()

        if self.done.state is not self.base:
            self.job.check_in_place()
            self.catalog.entered(whole)

    def _step(self, work: Callable[[], tuple[Result, Snapshot]]) -> Result:
        def whole() -> Result:
            self._catch_up()
            self._log.seek(self.done.log_size)
            self.catalog.sql.log = self._note
            try:
                result, state = work()
            finally:
                self.catalog.sql.log = None
            self.done = Progress(state, self._log.tell())
            self._n_played = self.done.log_size
            return result

        return self.catalog.entered(whole)

    def _note(self, statement: str, rows: list[Any]) -> None:
        self._n_played, data = None, marshal.dumps((statement, rows))
        self._log.write(len(data).to_bytes(8))
        self._log.write(data)

    def _catch_up(self) -> None:
        sql = self.catalog.sql
        if self._n_played == self.done.log_size and sql.in_transaction:
            return
        self._n_played = sql.log = None
        sql.rollback()
        self.catalog.begin("BEGIN IMMEDIATE")
        self.catalog.check_unchanged(self.base.stored)
        self._log.seek(0)
        while self._log.tell() < self.done.log_size:
            statement, rows = marshal.loads(self._log.read(int.from_bytes(self._log.read(8))))
            sql.execute(statement, rows[0]) if len(rows) == 1 else sql.executemany(statement, rows)
        self._n_played = self.done.log_size
