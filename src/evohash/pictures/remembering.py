"""What `duplicates` has learned about a collection's pictures: a SQLite file beside the collection's own.

All of it follows from the pictures' bytes, so the file may be deleted at any time. It is no part of any commit.
"""

import json
import sqlite3
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import astuple, dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from evohash.collection.storage.catalog import file_uri
from evohash.collection.storage.replacing import CACHE_NAME
from evohash.files.spill import spill_blocks
from evohash.pictures.comparing import Verdict
from evohash.pictures.folders import File, digest_of, picture_path, version_of
from evohash.pictures.glances import LAYOUT_DIMENSIONS, Glance
from evohash.pictures.holdings import Holdings
from evohash.pictures.loading import Picture
from evohash.runtime.wording import note

VERSION = 4  # of the tables, and of all that decides a glance or a verdict. A file of another version is made anew

_BATCH = 256
_SCHEMA = f"""
    BEGIN IMMEDIATE;
    CREATE TABLE IF NOT EXISTS files (id TEXT PRIMARY KEY, version TEXT, digest TEXT) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS contents (
        number INTEGER PRIMARY KEY AUTOINCREMENT, digest TEXT UNIQUE, is_new DEFAULT 1,
        width, height, extra, taken, is_lossless, holdings);
    CREATE TABLE IF NOT EXISTS glances (number INTEGER PRIMARY KEY, layouts BLOB, glance BLOB);
    CREATE TABLE IF NOT EXISTS candidates (first, second, likeness, placement, PRIMARY KEY (first, second));
    CREATE TABLE IF NOT EXISTS verdicts (first, second, json, PRIMARY KEY (first, second)) WITHOUT ROWID;
    PRAGMA user_version = {VERSION};
    COMMIT;
"""


@dataclass(frozen=True, slots=True)
class Content:
    """What the files with certain bytes show. The fields after `number` are those of a `Picture`."""

    number: int
    width: int
    height: int
    extra: str
    taken: str
    is_lossless: bool

    @property
    def pixels(self) -> int:
        return self.width * self.height


@dataclass(frozen=True, slots=True)
class Candidate:
    """Two contents that look alike at a glance, the lower number first, and where the second lies in the first."""

    first: int
    second: int
    likeness: float
    placement: np.ndarray

    @classmethod
    def of(cls, holder: int, part: int, likeness: float, placement: np.ndarray) -> "Candidate":
        if holder < part:
            return cls(holder, part, likeness, placement)
        return cls(part, holder, likeness, np.linalg.inv(placement))


@dataclass(frozen=True, slots=True)
class Sight:
    """All that is remembered of a file that was decoded."""

    id: str
    version: str
    digest: str
    facts: tuple[Any, ...]
    layouts: bytes
    glance: bytes

    @classmethod
    def of(cls, file: File, picture: Picture) -> "Sight":
        version, digest, glance = version_of(picture_path(file.id).stat()), digest_of(file), Glance.at(picture.image)
        facts = picture.width, picture.height, picture.extra, picture.taken, picture.is_lossless
        return cls(file.id, version, digest, facts, glance.layouts().astype("<f2").tobytes(), glance.to_bytes())


class Memory:
    """Threads may share it. Without a connection it lies in a nameless temporary file."""

    def __init__(self, sql: sqlite3.Connection | None = None) -> None:
        self._sql, self._lock = sql or _connect(""), threading.Lock()
        self._notes: list[tuple[str, tuple[Any, ...]]] = []
        if not self._rows("PRAGMA user_version")[0][0]:
            self._sql.executescript(_SCHEMA)

    def close(self) -> None:
        self._sql.close()

    __del__ = close

    def save_in(self, folder: Path) -> None:
        with closing(_connect(f"{file_uri(folder / CACHE_NAME)}?mode=rwc")) as copy:
            self._sql.backup(copy)

    def _rows(self, query: str, *arguments: Any) -> list[Any]:
        with self._lock:
            return self._sql.execute(query, arguments).fetchall()

    @contextmanager
    def _writing(self) -> Iterator[sqlite3.Connection]:
        with self._lock, self._sql:
            self._sql.execute("BEGIN IMMEDIATE")
            yield self._sql

    def put_sights(self, sights: Iterable[Sight]) -> None:
        sights = iter(sights)
        while batch := list(islice(sights, _BATCH)):
            with self._writing() as sql:
                for sight in batch:
                    sql.execute("REPLACE INTO files VALUES (?, ?, ?)", (sight.id, sight.version, sight.digest))
                    row = sight.digest, *sight.facts
                    added = sql.execute("INSERT OR IGNORE INTO contents VALUES (NULL, ?, 1, ?, ?, ?, ?, ?, NULL)", row)
                    if added.rowcount:
                        row = added.lastrowid, sight.layouts, sight.glance
                        sql.execute("INSERT INTO glances VALUES (?, ?, ?)", row)

    def put_files(self, files: Iterable[tuple[str, str, str]]) -> None:
        """Each is an id, a version and a digest."""
        with self._writing() as sql:
            sql.executemany("REPLACE INTO files VALUES (?, ?, ?)", files)

    def files(self) -> dict[str, tuple[str, int]]:
        """The version of each file when it was last read, and the number of its content."""
        rows = self._rows("SELECT id, version, number FROM files JOIN contents USING (digest)")
        return {id: (version, number) for id, version, number in rows}

    def content(self, number: int) -> Content:
        query = "SELECT number, width, height, extra, taken, is_lossless FROM contents WHERE number = ?"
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

    def put_candidates(self, candidates: Iterable[Candidate], of: Sequence[int]) -> None:
        """All that were found for the contents `of`. Of two for one pair, the more alike stays."""
        rows = ((each.first, each.second, each.likeness, each.placement.astype("<f8").tobytes()) for each in candidates)
        while batch := list(islice(rows, 16 * _BATCH)):
            with self._writing() as sql:
                sql.executemany(
                    "INSERT INTO candidates VALUES (?, ?, ?, ?) ON CONFLICT (first, second) DO UPDATE SET "
                    "likeness = excluded.likeness, placement = excluded.placement WHERE excluded.likeness > likeness",
                    batch,
                )
        with self._writing() as sql:
            sql.executemany("UPDATE contents SET is_new = 0 WHERE number = ?", zip(of))

    def candidate_pairs(self) -> np.ndarray:
        with self._lock:
            return np.fromiter(self._sql.execute("SELECT first, second FROM candidates"), np.dtype((np.int64, 2)))

    def candidates(self, first: int) -> list[Candidate]:
        rows = self._rows("SELECT * FROM candidates WHERE first = ?", first)
        return [Candidate(row[0], row[1], row[2], np.frombuffer(row[3], "<f8").reshape(3, 3)) for row in rows]

    def verdicts(self, first: int) -> dict[tuple[int, int], Verdict | None]:
        rows = self._rows("SELECT second, json FROM verdicts WHERE first = ?", first)
        return {(first, second): _verdict_of(json.loads(text)) for second, text in rows}

    def note_verdict(self, pair: tuple[int, int], verdict: Verdict | None) -> None:
        self._note("REPLACE INTO verdicts VALUES (?, ?, ?)", *pair, json.dumps(verdict and astuple(verdict)))

    def note_holdings(self, number: int, holdings: Holdings) -> None:
        self._note("UPDATE contents SET holdings = ? WHERE number = ?", json.dumps(holdings), number)

    def _note(self, statement: str, *arguments: Any) -> None:
        """Written with many others, since a commit takes longer than most comparisons."""
        self._notes.append((statement, arguments))
        if len(self._notes) >= _BATCH:
            self.write_notes()

    def write_notes(self) -> None:
        with self._writing() as sql:
            while self._notes:
                sql.execute(*self._notes.pop())

    def keep_only(self, ids: Iterable[str]) -> None:
        """Forget all other files. A forgotten content took a place among candidates, so its partners look again."""
        unwanted = {id for (id,) in self._rows("SELECT id FROM files")}.difference(ids)
        with self._writing() as sql:
            sql.executemany("DELETE FROM files WHERE id = ?", zip(unwanted))
            if not sql.execute("DELETE FROM contents WHERE digest NOT IN (SELECT digest FROM files)").rowcount:
                return
            lost = "NOT IN (SELECT number FROM contents)"
            partners = (
                f"SELECT first FROM candidates WHERE second {lost} UNION SELECT second FROM candidates WHERE first"
            )
            sql.execute(f"UPDATE contents SET is_new = 1 WHERE number IN ({partners} {lost})")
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
            yield memory
    except sqlite3.DatabaseError as error:
        raise OSError(f"Cannot use {path}: {error}. It only saves time, so you may delete it and try again.") from error


def _opened(path: Path) -> Memory:
    is_usable = _is_usable(path)
    # Only trying tells: permissions may lie in access lists, or with the server of a share.
    with suppress(OSError, sqlite3.OperationalError):
        if not is_usable and path.exists() and path.stat().st_size:
            path.unlink(missing_ok=True)
        with closing(_connect(f"{file_uri(path)}?mode=rwc")) as trial:
            trial.executescript("BEGIN IMMEDIATE; PRAGMA application_id = 1; ROLLBACK")
        return Memory(_connect(f"{file_uri(path)}?mode=rwc"))
    note(f"{path.parent} cannot be written to, so what is found now is not remembered.")
    copy = _connect("")
    if is_usable:
        with closing(_connect(f"{file_uri(path)}?mode=ro")) as stored:
            stored.backup(copy)
    return Memory(copy)


def _is_usable(path: Path) -> bool:
    if not path.exists():
        return False
    try:
        with closing(_connect(f"{file_uri(path)}?mode=rw")) as sql:
            is_sound = sql.execute("PRAGMA quick_check(1)").fetchone()[0] == "ok"
            return is_sound and sql.execute("PRAGMA user_version").fetchone()[0] in (0, VERSION)
    except sqlite3.DatabaseError:
        return False


def _connect(address: str) -> sqlite3.Connection:
    return sqlite3.connect(address, uri=True, timeout=600, isolation_level=None, check_same_thread=False)
