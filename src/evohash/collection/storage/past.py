"""How a snapshot reads its own commit from a catalog that has moved on, though it holds no lock.

Each commit puts the ids and values that it overwrites or deletes into the table `past`. That table is emptied by a
compaction, and whenever it has grown large. Before that, the writer copies the whole catalog into a file which it then
deletes. Snapshots have held that file open since they began, so they alone can still read it.
"""

import mmap
import os
import tempfile
import threading
import weakref
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from evohash.collection.storage.catalog import FILE_NAME, PAST_SCHEMA, Catalog
from evohash.collection.storage.manifest import Manifest, PastEntry
from evohash.collection.storage.parts import ensure_shared, fresh_stem
from evohash.runtime.atomic import restrict
from evohash.runtime.locks import holding

_LEAST_BYTES, _SHARE_OF_CATALOG = 2**17, 1 / 4  # so the copies cost at most four bytes for each byte of the past
_BYTES_OF_A_RECORD = 24  # beside its key and its value


def new_past(folder: Path) -> PastEntry:
    return PastEntry(ensure_shared(folder / f"{fresh_stem()}.past").name)


def keeping_past(
    catalog: Catalog, before: Manifest, work: Callable[[], Manifest | None], *, ends_past: bool
) -> Manifest | None:
    """The manifest that `work` returns, with the table `past` as that leaves it, or emptied."""
    for statement in () if before.past.file else PAST_SCHEMA:
        catalog.sql.execute(statement)
    if (manifest := work()) is None:
        return None
    if ends_past:
        catalog.sql.execute("DELETE FROM past")
        return replace(manifest, past=new_past(catalog.folder))
    past = before.past if before.past.file else new_past(catalog.folder)
    ensure_shared(catalog.folder / str(past.file))  # some ways of copying a folder leave out empty files
    size = f"length(key) + ifnull(length(CAST(value AS BLOB)), 0) + {_BYTES_OF_A_RECORD}"
    query = f"SELECT count(*), total({size}) FROM past WHERE number > ?"
    [(count, n_bytes)] = catalog.sql.execute(query, [past.n_records])
    return replace(manifest, past=PastEntry(past.file, past.n_records + count, past.n_bytes + int(n_bytes)))


def is_too_long(folder: Path, past: PastEntry) -> bool:
    return past.n_bytes > _LEAST_BYTES and past.n_bytes > _SHARE_OF_CATALOG * (folder / FILE_NAME).stat().st_size


def hand_over(catalog: Catalog, past: PastEntry) -> None:
    """In the writer's turn, before the commit that ends the `past`."""
    if past.file is None or not os.access(path := catalog.folder / past.file, os.W_OK):
        return
    try:
        os.truncate(path, 0)  # a writer may have been killed here
        restrict(path, [catalog.path])
        with closing(Catalog(catalog.folder, path)) as copy:
            copy.entered(lambda: copy.sql.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF"))
            catalog.read(lambda: catalog.copy_into(copy))
    except BaseException:
        with suppress(OSError):
            os.truncate(path, 0)
        raise


class HeldPast:
    """The open file, for all snapshots of a process that need it."""

    def __init__(self, path: Path) -> None:
        self._folder, self._locks, self._catalog = path.parent, dict[int, Any](), list[Catalog]()
        self._descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)

    def catalog(self) -> Catalog | None:
        """Once the past has ended: the catalog as it was then, unless no writer has handed it over."""
        holding(self._locks.setdefault(os.getpid(), threading.RLock()), self._load)
        return self._catalog[0] if self._catalog else None

    def _load(self) -> None:
        if self._catalog or not os.fstat(self._descriptor).st_size:
            return
        with tempfile.TemporaryDirectory() as folder:  # SQLite opens only what has a name
            with mmap.mmap(self._descriptor, 0, access=mmap.ACCESS_READ) as data:
                (path := Path(folder, FILE_NAME)).write_bytes(data)
            with closing(Catalog(self._folder, path)) as named:
                copy = Catalog(self._folder, "")
                named.read(lambda: named.copy_into(copy))
        self._catalog.append(copy)
