"""How writers share a folder, be they threads or processes: their turns, their claims, and whose each file is.

All of it rests on locked files, which the system frees when their holder dies.
"""

import os
import re
import secrets
import time
from collections.abc import Container, Generator, Iterable
from contextlib import suppress
from io import FileIO
from pathlib import Path
from threading import get_ident

from evohash.collection.storage.catalog import BEFORE_NAME, BUSY_SECONDS
from evohash.collection.storage.manifest import SegmentEntry
from evohash.collection.storage.parts import ensure_shared, share
from evohash.runtime.atomic import SCRATCH
from evohash.runtime.locks import lock_file, sure_block, try_lock
from evohash.search.indexes import INDEXES

TURN_NAME, QUEUE_NAME, REWRITE_NAME = LOCK_NAMES = "writer.lock", "queue.lock", "rewrite.lock"
_SUFFIXES = ("codes", "vectors", "layered", "codebook", "ids", "safetensors", "past", "job")
_JOB = "00000000.job"  # after its mark
_PAUSE, _LONGEST_PAUSE, _PAUSE_IN_QUEUE = 0.0005, 0.01, 0.002
_SECONDS_IN_QUEUE = 1  # after which a writer pushes in, since the one before it may have been stopped


def is_part_or_scratch(name: str) -> bool:
    found = re.fullmatch(r"[0-9a-f]{16}\.(\w+)", name)
    return found[1] in (*_SUFFIXES, *INDEXES) if found else name.startswith(SCRATCH)


def unlisted_files(folder: Path, listed: Container[str]) -> list[str]:
    """Files of ours that no manifest names. Whatever else lies in the folder is left alone."""
    return [name for name in os.listdir(folder) if name not in listed and is_part_or_scratch(name)]


@sure_block
def taking_turn(folder: Path, timeout: float, *, is_brief: bool) -> Generator[FileIO, None, None]:
    """The right to commit, for as long as the file is open. A turn that `is_brief` waits for no caller's code.

    The lock has a byte during such a one, and the `timeout` counts only the time behind others.
    Whoever is next holds the queue's lock, so that a busy writer cannot take turn after turn.
    """
    with lock_file(ensure_shared(folder / TURN_NAME)) as turn:
        with lock_file(ensure_shared(folder / QUEUE_NAME)) as queue:
            start = since = time.monotonic()
            is_next = False
            while True:
                now, is_next = time.monotonic(), is_next or try_lock(queue)
                since = now if os.fstat(turn.fileno()).st_size else since
                is_late = now - since > timeout or now - start > max(timeout, BUSY_SECONDS)
                if (is_next or is_late or now - start > _SECONDS_IN_QUEUE) and try_lock(turn):
                    break
                if is_late:
                    raise TimeoutError(
                        f"{folder} is locked: another writer has not finished its change or its transaction "
                        f"in {now - start:,.1f} seconds. Try again, or open the collection with a longer timeout."
                    )
                time.sleep(min(_PAUSE + (now - start) / 50, _LONGEST_PAUSE) if is_next else _PAUSE_IN_QUEUE)
        try:
            with suppress(OSError):
                turn.truncate(int(is_brief))
            yield turn
        finally:
            with suppress(OSError, ValueError):  # it is closed in a forked child
                turn.truncate(0)


@sure_block
def rewriting(folder: Path, *, waits: bool) -> Generator[bool, None, None]:
    """Whether this is the only compaction or refit. If it `waits`, it is."""
    with lock_file(ensure_shared(folder / REWRITE_NAME)) as file:
        while not (is_alone := try_lock(file)) and waits:
            time.sleep(_LONGEST_PAUSE)
        yield is_alone


class Job:
    """A change that is under way. Its file is locked meanwhile, and all files that it writes begin with its `mark`."""

    def __init__(self, path: Path, file: FileIO, timeout: float) -> None:
        self.path, self.mark, self.file, self.thread = path, _mark(path.name), file, get_ident()
        self.timeout, self.once_listed = timeout, set[str]()

    def check_in_place(self) -> None:
        if not self.path.exists():
            raise OSError(f"{self.path.parent} was moved or replaced during the change, which was not made.")

    @sure_block
    def claiming(self) -> Generator[None, None, None]:
        try:
            yield
        finally:
            self.file.truncate(0)

    def claim(self, entries: Iterable[SegmentEntry]) -> None:
        """Within `claiming`: ask others not to join these segments. That only spares work, since commits check."""
        self.file.seek(0)
        self.file.write("".join(f" {claim_on(entry)}" for entry in entries).encode())

    def others_claims(self) -> set[str]:
        marks = _marks_of_jobs(self.path.parent) - {self.mark}
        return {name for mark in marks for name in _claims(self.path.parent, mark) or ()}

    def leftovers(self, listed: Container[str]) -> list[str]:
        """Of the files that are not `listed`, those that no commit can list any more, unless one has meanwhile."""
        folder = self.path.parent
        if not (names := {*unlisted_files(folder, listed)} - {BEFORE_NAME, self.path.name}):
            return []
        marks = {*map(_mark, names), *_marks_of_jobs(folder)} - {"", self.mark}
        live = {mark for mark in marks if _claims(folder, mark) is not None}
        in_use = {*live, ""} if live else live  # a file without a mark may be anyone's
        return [name for name in names if name in self.once_listed or not (_mark(name) in in_use or _JOB in name)]


def claim_on(entry: SegmentEntry) -> str:
    return entry.parts[0].name


def _mark(name: str) -> str:
    """Empty if the name does not tell."""
    found = re.match(rf"([0-9a-f]{{8}})[0-9a-f]{{8}}\.|{re.escape(SCRATCH)}([0-9a-f]{{8}})-", name)
    return found[1] or found[2] if found else ""


def _marks_of_jobs(folder: Path) -> set[str]:
    return {_mark(name) for name in os.listdir(folder) if name.endswith(_JOB)} - {""}


def _claims(folder: Path, mark: str) -> list[str] | None:
    """None if the job has ended. A killed one's file is deleted."""
    try:
        with lock_file(path := folder / f"{mark}{_JOB}") as file:
            if not try_lock(file):
                file.seek(1)
                return file.readall().decode("ascii", "replace").split()
            _delete(path, file)
    except FileNotFoundError:
        pass
    except PermissionError:  # nothing is known of it
        return []
    return None


def _delete(path: Path, locked: FileIO) -> None:
    if os.name == "nt":  # which deletes no open file
        locked.close()
    with suppress(OSError):
        os.unlink(path)


@sure_block
def new_job(folder: Path, timeout: float) -> Generator[Job, None, None]:
    while True:  # again if the file was taken for a killed job's before it was locked
        with lock_file(path := folder / f"{secrets.token_hex(4)}{_JOB}", "x+") as file:
            if try_lock(file) and path.exists():
                try:
                    share(path)
                    yield Job(path, file, timeout)
                finally:
                    if not file.closed:  # as it is in a forked child
                        _delete(path, file)
                return
