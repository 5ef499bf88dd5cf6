"""What `duplicates` has learned about a collection's pictures: a SQLite file beside the collection's own.

All of it follows from the pictures' bytes, so the file may be deleted at any time. It is no part of any commit.
"""

import json
import sqlite3
import threading
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from evohash.collection.storage.catalog import file_uri
from evohash.collection.storage.parts import FILE_NAME
from evohash.collection.storage.replacing import CACHE_NAME
from evohash.files.spill import spill_blocks
from evohash.pictures.comparing import Verdict
from evohash.pictures.folders import File, digest_of, picture_path, version_of
from evohash.pictures.glances import LAYOUT_DIMENSIONS, Glance
from evohash.pictures.holdings import Holdings
from evohash.pictures.loading import Picture
from evohash.runtime.atomic import restrict
from evohash.runtime.locks import holding
from evohash.runtime.wording import note

VERSION = 5  # of the tables, and of all that decides a glance or a verdict. A file of another version is made anew

Statement = tuple[Any, ...]  # SQL, and its arguments
Sight = tuple[str, list[Statement]]

_BATCH = 1024
_SCHEMA = f"""
    BEGIN IMMEDIATE;
    CREATE TABLE IF NOT EXISTS files (id TEXT PRIMARY KEY, version TEXT, digest TEXT) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS contents (
        number INTEGER PRIMARY KEY AUTOINCREMENT, digest TEXT UNIQUE, is_new DEFAULT 1,
        pixels, extra, taken, is_lossless, holdings);
    CREATE TABLE IF NOT EXISTS glances (number INTEGER PRIMARY KEY, layouts BLOB, glance BLOB);
    CREATE TABLE IF NOT EXISTS candidates (first, second, likeness, placement, PRIMARY KEY (first, second));
    CREATE TABLE IF NOT EXISTS verdicts (first, second, json, PRIMARY KEY (first, second)) WITHOUT ROWID;
    PRAGMA user_version = {VERSION};
    COMMIT;
"""


@dataclass(frozen=True, slots=True)
class Content:
    """What the files with certain bytes show. The last three fields are those of a `Picture`."""

    number: int
    digest: str
    pixels: int
    extra: str
    taken: str
    is_lossless: bool


def sight_of(file: File, picture: Picture) -> Sight:
    """The digest of a file that was decoded, and the statements that remember it."""
    version, digest, glance = version_of(picture_path(file.id).stat()), digest_of(file), Glance.at(picture.image)
    facts = picture.width * picture.height, picture.extra, picture.taken, picture.is_lossless
    views = glance.layouts().astype("<f2").tobytes(), glance.to_bytes()
    return digest, [
        ("REPLACE INTO files VALUES (?, ?, ?)", file.id, version, digest),
        ("INSERT OR IGNORE INTO contents VALUES (NULL, ?, 1, ?, ?, ?, ?, NULL)", digest, *facts),
        ("INSERT OR IGNORE INTO glances SELECT number, ?, ? FROM contents WHERE digest = ?", *views, digest),
    ]


class Memory:
    """Threads may share it. What is put into it is written in batches, or by `flush`.

    Without a connection it lies in a nameless temporary file.
    """

    def __init__(self, sql: sqlite3.Connection | None = None) -> None:
        self._sql, self._lock = sql or _connect(""), threading.RLock()
        self._unwritten: list[Statement] = []
        if not self._rows("PRAGMA user_version")[0][0]:
            self._sql.executescript(_SCHEMA)

    def close(self) -> None:
        self._sql.close()

    __del__ = close

    def save_in(self, folder: Path) -> None:
        self.flush()
        with closing(_connect(f"{file_uri(folder / CACHE_NAME)}?mode=rwc")) as copy:
            restrict(folder / CACHE_NAME, [folder / FILE_NAME])
            self._sql.backup(copy)

    def _rows(self, query: str, *arguments: Any) -> list[Any]:
        return holding(self._lock, lambda: self._sql.execute(query, arguments).fetchall())

    def put(self, *statements: Statement) -> None:
        holding(self._lock, lambda: self._unwritten.extend(statements))
        if len(self._unwritten) >= _BATCH:
            self.flush()

    def flush(self) -> None:
        holding(self._lock, self._flush)

    def _flush(self) -> None:
        with self._sql:
            statements, self._unwritten = self._unwritten, []
            for statement, *arguments in [("BEGIN IMMEDIATE",), *statements] if statements else ():
                self._sql.execute(statement, arguments)

    def put_file(self, id: str, version: str, digest: str) -> None:
        self.put(("REPLACE INTO files VALUES (?, ?, ?)", id, version, digest))

    def files(self) -> dict[str, tuple[str, int]]:
        """The version of each file when it was last read, and the number of its content."""
        self.flush()
        rows = self._rows("SELECT id, version, number FROM files JOIN contents USING (digest)")
        return {id: (version, number) for id, version, number in rows}

    def content(self, number: int) -> Content:
        query = "SELECT number, digest, pixels, extra, taken, is_lossless FROM contents WHERE number = ?"
        return Content(*self._rows(query, number)[0])

    def number_of(self, digest: str) -> int | None:
        return next((number for (number,) in self._rows("SELECT number FROM contents WHERE digest = ?", digest)), None)

    def holdings(self, number: int) -> Holdings | None:
        """They are read only for contents that have a duplicate."""
        return json.loads(self._rows("SELECT holdings FROM contents WHERE number = ?", number)[0][0] or "null")

    def glance(self, number: int) -> Glance:
        return Glance.from_bytes(self._rows("SELECT glance FROM glances WHERE number = ?", number)[0][0])

    def numbers(self) -> tuple[np.ndarray, np.ndarray]:
        """Those of all contents, ascending, and whether each has yet to look for its candidates."""
        rows = np.array(self._rows("SELECT number, is_new FROM contents ORDER BY number"), np.int64).reshape(-1, 2)
        return rows[:, 0], rows[:, 1] > 0

    def layouts(self, numbers: np.ndarray) -> np.ndarray:
        """Mapped from a temporary file."""
        blobs = (self._rows("SELECT layouts FROM glances WHERE number = ?", int(number))[0][0] for number in numbers)
        return spill_blocks(np.frombuffer(blob, "<f2").reshape(1, -1, LAYOUT_DIMENSIONS) for blob in blobs)

    def put_candidate(self, holder: int, part: int, likeness: float, placement: np.ndarray) -> None:
        """Two contents that look alike at a glance. Of two placements for one pair, the more alike stays."""
        placement = placement if holder < part else np.linalg.inv(placement)
        statement = (
            "INSERT INTO candidates VALUES (?, ?, ?, ?) ON CONFLICT (first, second) DO UPDATE SET "
            "likeness = excluded.likeness, placement = excluded.placement WHERE excluded.likeness > likeness"
        )
        self.put((statement, *sorted((holder, part)), likeness, placement.astype("<f8").tobytes()))

    def put_all_candidates_found(self, numbers: np.ndarray) -> None:
        self.put(*(("UPDATE contents SET is_new = 0 WHERE number = ?", int(number)) for number in numbers))
        self.flush()

    def candidate_pairs(self) -> np.ndarray:
        query = "SELECT first, second FROM candidates"
        return holding(self._lock, lambda: np.fromiter(self._sql.execute(query), np.dtype((np.int64, 2))))

    def candidates(self, first: int) -> list[tuple[float, int, int, np.ndarray]]:
        """How unlike each pair is, its numbers with the lower first, and where the second lies in the first."""
        rows = self._rows("SELECT -likeness, second, placement FROM candidates WHERE first = ?", first)
        return [(gap, first, second, np.frombuffer(blob, "<f8").reshape(3, 3)) for gap, second, blob in rows]

    def verdicts(self, first: int) -> dict[tuple[int, int], Verdict | None]:
        rows = self._rows("SELECT second, json FROM verdicts WHERE first = ?", first)
        return {(first, second): _verdict_of(json.loads(text)) for second, text in rows}

    def put_verdict(self, pair: tuple[int, int], verdict: Verdict | None) -> None:
        self.put(("REPLACE INTO verdicts VALUES (?, ?, ?)", *pair, json.dumps(verdict and astuple(verdict))))

    def put_holdings(self, number: int, holdings: Holdings) -> None:
        self.put(("UPDATE contents SET holdings = ? WHERE number = ?", json.dumps(holdings), number))

    def keep_only(self, ids: Iterable[str]) -> None:
        """Forget all other files. A forgotten content took a place among candidates, so its partners look again."""
        holding(self._lock, self._forget, {id for (id,) in self._rows("SELECT id FROM files")}.difference(ids))

    def _forget(self, unwanted: set[str]) -> None:
        with self._sql as sql:
            sql.execute("BEGIN IMMEDIATE")
            sql.executemany("DELETE FROM files WHERE id = ?", zip(unwanted))
            if not sql.execute("DELETE FROM contents WHERE digest NOT IN (SELECT digest FROM files)").rowcount:
                return
            lost = "NOT IN (SELECT number FROM contents)"
            for own, other in (("first", "second"), ("second", "first")):
                partners = f"SELECT {own} FROM candidates WHERE {other} {lost}"
                sql.execute(f"UPDATE contents SET is_new = 1 WHERE number IN ({partners})")
            sql.execute(f"DELETE FROM glances WHERE number {lost}")
            for table in ("candidates", "verdicts"):
                sql.execute(f"DELETE FROM {table} WHERE first {lost} OR second {lost}")


def _verdict_of(values: list[Any] | None) -> Verdict | None:
    parts: list[Any] = [tuple(each) if type(each) is list else each for each in values or ()]
    return Verdict(*parts) if parts else None


@contextmanager
def memory_of(folder: Path) -> Iterator[Memory]:
    """That of a collection. Where it cannot be written, a temporary copy serves."""
    path = folder / CACHE_NAME
    try:
        with closing(_opened(path)) as memory:
            try:
                yield memory
            finally:
                memory.flush()
    except sqlite3.DatabaseError as error:
        raise OSError(f"Cannot use {path}: {error}. It only saves time, so you may delete it and try again.") from error


def _opened(path: Path) -> Memory:
    is_usable = _is_usable(path)
    # Only trying tells: permissions may lie in access lists, or with the server of a share.
    with suppress(OSError, sqlite3.OperationalError):
        if not is_usable and path.exists() and path.stat().st_size:
            path.unlink(missing_ok=True)
        with closing(_connect(f"{file_uri(path)}?mode=rwc")) as trial:
            if not path.stat().st_size:  # it will hold thumbnails
                restrict(path, [path.with_name(FILE_NAME)])
            trial.executescript("BEGIN IMMEDIATE; PRAGMA application_id = 1; ROLLBACK")
        return Memory(_connect(f"{file_uri(path)}?mode=rwc"))
    note(f"{path.parent} cannot be written to, so what is found now is not remembered.")
    copy = _connect("")
    if is_usable:
        with closing(_connect(f"{file_uri(path)}?mode=ro")) as stored:
            stored.backup(copy)
    return Memory(copy)


def _is_usable(path: Path) -> bool:
    try:
        with closing(_connect(f"{file_uri(path)}?mode=rw")) as sql:
            is_sound = sql.execute("PRAGMA quick_check(1)").fetchone()[0] == "ok"
            return is_sound and sql.execute("PRAGMA user_version").fetchone()[0] in (0, VERSION)
    except sqlite3.DatabaseError:
        return False


def _connect(address: str) -> sqlite3.Connection:
    return sqlite3.connect(address, uri=True, timeout=600, isolation_level=None, check_same_thread=False)
