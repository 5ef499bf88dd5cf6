"""An open collection: its latest snapshot, a connection for each reader, and the way of a change to its commit.

Ctrl-C may land anywhere. So whatever another call could wait for is taken by `holding`, or ends with an open file.
"""

import json
import math
import time
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from functools import partial, wraps
from io import FileIO
from pathlib import Path
from tempfile import SpooledTemporaryFile
from threading import get_ident
from typing import Any, Concatenate, ParamSpec, TypeVar
from weakref import WeakValueDictionary

from evohash.collection.storage.catalog import BUSY_SECONDS, FILE_NAME, Catalog, is_collection
from evohash.collection.storage.lease import outlast
from evohash.collection.storage.manifest import Manifest
from evohash.collection.storage.old_formats import snapshot_at
from evohash.collection.storage.parts import DamageError, ensure_shared, this_thread
from evohash.collection.storage.past import HeldPast, hand_over, is_too_long, keeping_past
from evohash.collection.storage.segment import hashers
from evohash.collection.storage.snapshot import Snapshot
from evohash.collection.storage.transaction import Transaction
from evohash.collection.storage.writers import LOCK_NAMES, Job, new_job, rewriting, taking_turn
from evohash.runtime.atomic import sync_folder
from evohash.runtime.locks import sure_block
from evohash.runtime.threads import check_jobs

Result = TypeVar("Result")
Arguments = ParamSpec("Arguments")
Work = Callable[[Snapshot, Catalog], Manifest | None]

_LOG_IN_MEMORY = 2**24


class Store:
    def __init__(self, folder: Path, n_jobs: int | None) -> None:
        self.folder, self.n_threads, self.is_closed = folder, check_jobs(n_jobs), False
        self._latest: Snapshot | None = None
        self._idle: list[Catalog] = []
        self.held_pasts: WeakValueDictionary[str, HeldPast] = WeakValueDictionary()
        self._is_writable, self._timeout, self._is_closing, self._commit_time = False, 0.0, False, -math.inf
        # An entry of these counts only while its file is open, so neither Ctrl-C nor a fork leaves a false one.
        self._jobs: dict[str, Job] = {}
        self._turn: tuple[int, FileIO] | None = None  # with the thread that has it
        self._transaction: Transaction | None = None

    def open(self, writable: bool, timeout: float) -> None:
        if not is_collection(self.folder):
            lack = f"it has no {FILE_NAME}. To make one, use `evohash build` or `create`"
            raise FileNotFoundError(
                f"{self.folder} is not a collection: {lack if self.folder.exists() else 'there is no such folder'}."
            )
        if json.loads(self._connected(lambda catalog: catalog.read(catalog.manifest_json)))["model"]:
            hashers()  # the import takes a second, for which no commit should wait
        self.snapshot()
        self._is_writable, self._timeout = writable, timeout
        if writable:
            with self.changing():  # which also sweeps
                for name in LOCK_NAMES:
                    ensure_shared(self.folder / name)

    def close(self) -> None:
        self._is_closing = True
        while any(job.thread != get_ident() and not job.file.closed for job in self._jobs.copy().values()):
            time.sleep(0.005)
        self.is_closed = True
        self._let_go()

    def _let_go(self) -> None:
        self._latest = None
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def check_open(self) -> None:
        if self.is_closed:
            raise self._closed()

    def _closed(self) -> ValueError:
        return ValueError(f"The collection {self.folder} is closed. Open it again.")

    def _connected(self, use: Callable[..., Result], *arguments: Any) -> Result:
        """`use(catalog, *arguments)`, with a connection that no other call has meanwhile."""
        self.check_open()
        try:
            catalog = self._idle.pop()
        except IndexError:
            catalog = Catalog(self.folder)
        try:
            return use(catalog, *arguments)
        finally:
            self._idle.append(catalog)
            if self.is_closed:
                self._let_go()

    @property
    def own_transaction(self) -> Transaction | None:
        """The one that the caller is inside."""
        if (transaction := self._transaction) is None or not transaction.is_mine:
            return None
        self.check_open()
        return transaction

    def _state_of(self, catalog: Catalog) -> Snapshot:
        """Within a transaction. All that overlap are at the same commit, so `_latest` never goes back."""
        text, latest = catalog.manifest_json(), self._latest
        if latest is None or (latest.stored, latest.inode) != (text, catalog.inode):
            self._latest = latest = snapshot_at(catalog, text, self.n_threads, latest)
        latest.check_still_whole()
        return latest

    def read(self, work: Callable[[Snapshot, Catalog], Result]) -> Result:
        """`work` on the latest state, with a catalog that is held at it. Keep it short: a commit waits for it."""
        if transaction := self.own_transaction:
            return transaction.read(partial(work, self.snapshot()))
        return self._connected(lambda catalog: catalog.read(lambda: work(self._state_of(catalog), catalog)))

    def read_catalog(self, work: Callable[[bytes, Catalog], Result]) -> Result:
        """As `read`, but with the manifest's text, which spares opening the segments."""
        if transaction := self.own_transaction:
            return transaction.read(partial(work, transaction.done.state.stored))
        return self._connected(lambda catalog: catalog.read(lambda: work(catalog.manifest_json(), catalog)))

    def snapshot(self) -> Snapshot:
        """The latest state. It takes microseconds if no commit has ended since the last call."""
        if self._transaction is not None and (transaction := self.own_transaction):
            transaction.done.state.check_still_whole()
            return transaction.done.state
        if (latest := self._latest) is not None:
            if latest.lease.holds():
                return latest
            begun = latest.lease.begin()
            if self._connected(Catalog.is_at, latest.stored):
                if begun:
                    latest.lease.grant(begun)
                else:
                    latest.check_still_whole()
                return latest
        return self.latest_for_sure()

    def latest_for_sure(self) -> Snapshot:
        """Also right after a commit, which has yet to outlast the leases."""
        return self.read(lambda state, _: state)

    def check_writable(self) -> None:
        self.check_open()
        if not self._is_writable:
            raise ValueError(f"{self.folder} is open for reading only. Use Collection.open(path, writable=True).")

    def check_outside(self, purpose: str) -> None:
        """For work on whole commits."""
        self.check_open()
        if self.own_transaction:
            raise ValueError(f"{purpose} cannot be part of a transaction. Call it before or after the block.")

    @sure_block
    def changing(self) -> Generator[None, None, None]:
        """A whole change. The files that it writes are not swept away before it ends, nor does `close` end."""
        self.check_writable()
        outer_mark = getattr(this_thread, "mark", None)
        try:
            if job := self._own_job():
                this_thread.mark = job.mark
                yield
                return
            with new_job(self.folder, self._timeout) as job:
                self._jobs[job.mark], this_thread.mark = job, job.mark
                if self._is_closing:
                    raise self._closed()
                try:
                    yield
                    self._shorten_past(job)
                finally:
                    with suppress(OSError, ValueError):  # the next change sweeps again
                        self._sweep(job)
                    outlast(self._commit_time)
        finally:
            this_thread.mark = outer_mark

    def _own_job(self) -> Job | None:
        if transaction := self._transaction:
            transaction.refuse_near_ones()
        for job in self._jobs.copy().values():
            if job.file.closed:
                self._jobs.pop(job.mark, None)
            elif job.thread == get_ident():
                return job
        return None

    @property
    def job(self) -> Job:
        """Within `changing`."""
        job = self._own_job()
        assert job
        return job

    @sure_block
    def turn(self) -> Generator[None, None, None]:
        """Within `changing`: no other thread or process commits during the block, and `snapshot` is the latest."""
        if self.own_transaction or ((held := self._turn) and held[0] == get_ident() and not held[1].closed):
            yield
            return
        with taking_turn(self.folder, self.job.timeout, is_brief=True) as file:
            self.job.check_in_place()
            self.latest_for_sure()
            self._turn = get_ident(), file
            yield

    @sure_block
    def rewriting(self, purpose: str, *, waits: bool = True) -> Generator[bool, None, None]:
        """Within `changing`: whether this is the only long job. Its work is too dear to give up for a timeout."""
        self.check_outside(purpose)
        with rewriting(self.folder, waits=waits) as is_alone:
            self.job.timeout = max(self._timeout, BUSY_SECONDS) if is_alone else self._timeout
            yield is_alone

    def commit(self, work: Work, *, ends_past: bool = False) -> tuple[Snapshot, Snapshot]:
        """Within `changing`: commit what `work` writes, with the manifest that it returns. The states around it.

        Say that it `ends_past` if it destroys what an earlier state reads, and does not put it into the table `past`.
        """

        def whole(before: Snapshot, catalog: Catalog) -> Manifest | None:
            catalog.check_unchanged(transaction.base.stored if transaction else before.stored)
            return keeping_past(catalog, before.manifest, partial(work, before, catalog), ends_past=ends_past)

        def alone(before: Snapshot, catalog: Catalog) -> None:
            if ends_past:
                hand_over(catalog, before.manifest.past)
            catalog.write(partial(whole, before, catalog))

        if not (transaction := self.own_transaction):
            return self.write(alone)
        before = transaction.done.state
        if ends_past:
            transaction.suspend()
            hand_over(transaction.catalog, transaction.base.manifest.past)
        transaction.write(whole)
        return before, transaction.done.state

    def write(self, job: Callable[[Snapshot, Catalog], None]) -> tuple[Snapshot, Snapshot]:
        def announced(catalog: Catalog) -> None:
            with catalog.announcing(before.stored):
                job(before, catalog)

        with self.turn():
            before = self.snapshot()
            self.job.once_listed |= before.manifest.file_names
            try:
                self._connected(announced)
            finally:
                self._commit_time = time.perf_counter()
            return before, self.latest_for_sure()

    @sure_block
    def transaction(self) -> Generator[None, None, None]:
        with self.changing():
            if transaction := self.own_transaction:
                yield from _block_of(transaction)
                return
            job = self.job
            with (
                taking_turn(self.folder, job.timeout, is_brief=False) as turn,
                SpooledTemporaryFile(_LOG_IN_MEMORY, dir=str(self.folder)) as log,
                closing(Catalog(self.folder)) as catalog,
                catalog.announcing((base := self.latest_for_sure()).stored),
                catalog.sql,  # it rolls back, and Ctrl-C cannot come between
            ):
                job.once_listed |= base.manifest.file_names
                self._transaction = transaction = Transaction(catalog, base, job, turn, log)
                del base
                try:
                    yield from _block_of(transaction)
                    if turn.closed:  # a forked child has left its parent's block
                        return
                    self.check_open()
                    transaction.commit()
                finally:
                    self._transaction, self._commit_time = None, time.perf_counter()
                    transaction.suspend()
            upkeep, transaction = transaction.upkeep.values(), None  # its states hold files that are to be deleted
            job.thread = get_ident()  # another may have entered the block
            with suppress(OSError, DamageError), self.changing():  # the commit must not seem to have failed
                self.latest_for_sure()
                for each in upkeep:
                    each()

    def _shorten_past(self, job: Job) -> None:
        with suppress(OSError, DamageError):
            if job.once_listed and not job.file.closed and is_too_long(self.folder, self.snapshot().manifest.past):
                with self.turn():
                    if is_too_long(self.folder, self.snapshot().manifest.past):
                        self.commit(lambda state, _: state.manifest, ends_past=True)

    def _sweep(self, job: Job) -> None:
        """Delete what a change replaced or a failed one left. Only the catalog knows whether a commit happened."""
        if job.file.closed or not (names := job.leftovers(self.snapshot().manifest.file_names)):
            return
        listed = self.latest_for_sure().manifest.file_names
        sync_folder(self.folder)  # the commit must outlast a power cut before the old files may go
        job.check_in_place()
        for name in set(names) - listed:
            with suppress(OSError):  # Windows keeps a file that a reader has mapped
                (self.folder / name).unlink()


def _block_of(transaction: Transaction) -> Generator[None, None, None]:
    """An error undoes what was done within this block."""
    before, depth = transaction.done, len(transaction.blocks)
    try:
        transaction.blocks.append(object())
        yield
    except BaseException:
        transaction.done = before
        raise
    finally:
        del transaction.blocks[depth:]


def change(
    function: Callable[Concatenate[Store, Arguments], Result],
) -> Callable[Concatenate[Store, Arguments], Result]:
    """Marks a function that is a whole change."""

    @wraps(function)
    def whole(store: Store, /, *arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        with store.changing():
            return function(store, *arguments, **options)

    return whole
