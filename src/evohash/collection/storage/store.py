"""An open collection: its latest snapshot, a connection for each reader, and the turns of its one writer's threads.

Ctrl-C may land anywhere. So whatever another call could wait for is a lock of `threading`, taken by `holding`.
"""

import json
import math
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import wraps
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

from evohash.collection.storage.catalog import FILE_NAME, Catalog, is_collection
from evohash.collection.storage.lease import outlast
from evohash.collection.storage.manifest import Manifest, Schema, SegmentEntry
from evohash.collection.storage.old_formats import snapshot_at
from evohash.collection.storage.replacing import acquire, create_folder, unlisted_files, writer_lock
from evohash.collection.storage.segment import hashers
from evohash.collection.storage.snapshot import Snapshot
from evohash.runtime.atomic import sync_folder
from evohash.runtime.locks import holding
from evohash.runtime.threads import check_jobs

Result = TypeVar("Result")
Arguments = ParamSpec("Arguments")


class Store:
    def __init__(self, folder: Path, n_jobs: int | None) -> None:
        self.folder, self.n_threads, self.is_closed = folder, check_jobs(n_jobs), False
        self._latest: Snapshot | None = None
        self._idle: list[Catalog] = []
        self.lock: Any = None  # on the folder, which makes this the writer
        self._process, self._inode = os.getpid(), 0
        self.turn = threading.RLock()  # while a thread holds it, no other commits
        self.one_rewrite = threading.RLock()  # held by a refit or a compaction
        self.claims: dict[int, set[SegmentEntry]] = {}  # the segments that each long job will replace
        self._jobs: list[Any] = []  # a lock for each change, which is held while it is under way
        self._is_closing, self._once_listed, self._commit_time = False, set[str](), -math.inf

    def create(self, schema: Schema, hasher: Any) -> None:
        self.lock = writer_lock(self.folder)
        create_folder(self.folder, schema, hasher, self.lock)
        self.open(True, 0)

    def open(self, writable: bool, timeout: float) -> None:
        if not is_collection(self.folder):
            lack = f"it has no {FILE_NAME}. To make one, use `evohash build` or `create`"
            raise FileNotFoundError(
                f"{self.folder} is not a collection: {lack if self.folder.exists() else 'there is no such folder'}."
            )
        if json.loads(self._connected(lambda catalog: catalog.read(catalog.manifest_json)))["model"]:
            hashers()  # the import takes a second, for which no commit should wait
        self.snapshot()
        if writable:
            self.lock = self.lock or writer_lock(self.folder)
            acquire(self.lock, timeout)
            self._inode = self.snapshot().inode
            self._sweep()

    @property
    def _is_inherited(self) -> bool:
        """A forked child shares its parent's lock on the folder, and may find the turn taken for good."""
        return self._process != os.getpid()

    def close(self) -> None:
        self._is_closing = True
        while not self._is_inherited and any(job.locked() for job in holding(self.turn, lambda: self._jobs)):
            time.sleep(0.005)
        self.is_closed = True
        self._let_go()
        if self.lock and not self._is_inherited:
            self.lock.release(force=True)

    def _let_go(self) -> None:
        self._latest = None
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def check_open(self) -> None:
        if self.is_closed:
            raise ValueError(f"The collection {self.folder} is closed. Open it again.")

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

    def _state_of(self, catalog: Catalog) -> Snapshot:
        """Within a transaction. All that overlap are at the same commit, so `_latest` never goes back."""
        text, latest = catalog.manifest_json(), self._latest
        if latest is None or (latest.stored, latest.inode) != (text, catalog.inode):
            self._latest = latest = snapshot_at(catalog, text, self.n_threads, latest)
        latest.check_still_whole()
        return latest

    def read(self, work: Callable[[Snapshot, Catalog], Result]) -> Result:
        """`work` on the latest state, with a catalog that is held at it. Keep it short: a commit waits for it."""
        return self._connected(lambda catalog: catalog.read(lambda: work(self._state_of(catalog), catalog)))

    def snapshot(self) -> Snapshot:
        """The latest state. It takes microseconds if no commit has ended since the last call."""
        if (latest := self._latest) is not None and latest.lease.holds():
            return latest
        return self._latest_for_sure()

    def _latest_for_sure(self) -> Snapshot:
        """Also within a change, whose commit has yet to outlast the leases."""
        if (latest := self._latest) is not None:
            begun = latest.lease.begin()
            if self._connected(Catalog.is_at, latest.stored):
                if begun:
                    latest.lease.grant(begun)
                else:
                    latest.check_still_whole()
                return latest
        return self.read(lambda state, _: state)

    def check_writable(self) -> None:
        self.check_open()
        if self.lock is None or self._is_inherited or self._inode != os.stat(self.folder / FILE_NAME).st_ino:
            cause = " in this forked process: its parent is the writer" * bool(self.lock and self._is_inherited)
            raise ValueError(
                f"{self.folder} is open for reading only{cause}. Use Collection.open(path, writable=True)."
            )

    def commit(self, work: Callable[[Snapshot, Catalog], Manifest | None]) -> tuple[Snapshot, Snapshot]:
        """Within a `change`: commit what `work` writes, with the manifest that it returns. The states around it."""
        return self.write(lambda before, catalog: catalog.write(lambda: work(before, catalog)))

    def write(self, job: Callable[[Snapshot, Catalog], None]) -> tuple[Snapshot, Snapshot]:
        def whole() -> tuple[Snapshot, Snapshot]:
            before = self._latest_for_sure()
            self._once_listed.update(part.name for part in before.manifest.parts)
            try:
                self._connected(lambda catalog: catalog.announcing(before.stored, lambda: job(before, catalog)))
            finally:
                self._commit_time = time.perf_counter()
            return before, self._latest_for_sure()

        return holding(self.turn, whole)

    def claim_all(self, claim: set[SegmentEntry]) -> Snapshot:
        """The latest state, whose segments are entered in the `claim`."""

        def whole() -> Snapshot:
            claim.update((state := self.snapshot()).manifest.segments)
            return state

        return holding(self.turn, whole)

    @contextmanager
    def claiming(self) -> Iterator[set[SegmentEntry]]:
        """A set to fill in one's `turn`. No other job starts to join the segments in it."""
        claim: set[SegmentEntry] = set()
        try:
            yield self.claims.setdefault(id(claim), claim)
        finally:
            self.claims.pop(id(claim), None)

    def _run(self, work: Callable[[], Result]) -> Result:
        self.check_writable()
        with (job := threading.Lock()):  # safe, since nobody knows of it before the block
            holding(self.turn, self._begin, job)
            try:
                return work()
            finally:
                with suppress(OSError, ValueError):  # the next change sweeps again
                    holding(self.turn, self._sweep, job)
                outlast(self._commit_time)

    def _begin(self, job: Any) -> None:
        if self._is_closing:
            raise ValueError(f"The collection {self.folder} is closed. Open it again.")
        self._jobs = [*(other for other in self._jobs if other.locked()), job]

    def _sweep(self, own_job: Any = None) -> None:
        """Delete what a change replaced or a failed one left. Only the catalog knows whether a commit happened."""
        listed = {part.name for part in self._latest_for_sure().manifest.parts}
        # A file that was never listed may be the work of a change that is still under way.
        is_alone = not any(job.locked() for job in self._jobs if job is not own_job)
        names = unlisted_files(self.folder, listed) if is_alone else self._once_listed - listed
        if names:
            sync_folder(self.folder)  # the commit must outlast a power cut before the old files may go
        for name in names:
            with suppress(OSError):  # Windows keeps a file that a reader has mapped
                (self.folder / name).unlink()
        self._once_listed &= listed
        self._jobs = [job for job in self._jobs if job is not own_job]


def change(
    function: Callable[Concatenate[Store, Arguments], Result],
) -> Callable[Concatenate[Store, Arguments], Result]:
    """Marks a whole change. The files that it writes are not swept away before it ends, nor does `close` end."""

    @wraps(function)
    def whole(store: Store, /, *arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        return store._run(lambda: function(store, *arguments, **options))

    return whole
