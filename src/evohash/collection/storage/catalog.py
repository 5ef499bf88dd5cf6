"""The SQLite file: the manifest, the index of ids, the removals, notes and fields. Its commit is the only commit."""

import json
import os
import sqlite3
import zlib
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path, PurePath
from typing import Any
from urllib.parse import quote

import numpy as np

from evohash.collection.storage.ids import decode_text, encode_text, kind_of
from evohash.collection.storage.manifest import Manifest
from evohash.collection.storage.parts import DamageError, damage
from evohash.runtime.locks import fork_safe_lock
from evohash.runtime.threads import spans

FILE_NAME = "collection.sqlite"
FORMAT_VERSION = 3
REMOVAL_CHUNK_BYTES = 1024
BUSY_SECONDS = 600
KEYS_PER_QUERY = 900

_SCHEMA = (
    "CREATE TABLE manifest (json BLOB NOT NULL, checksum INTEGER NOT NULL)",
    "CREATE TABLE ids (id BLOB PRIMARY KEY, position INTEGER NOT NULL) WITHOUT ROWID",
    "CREATE TABLE removed (chunk INTEGER PRIMARY KEY, bits BLOB NOT NULL)",
    "CREATE TABLE notes (key BLOB PRIMARY KEY, json BLOB NOT NULL) WITHOUT ROWID",
)
# The errors that speak of the file's content. SQLITE_ERROR is what a broken schema gives.
_DAMAGE = ("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR", "SQLITE_CONSTRAINT", "SQLITE_MISMATCH")


def is_collection(path: str | os.PathLike[str]) -> bool:
    return (Path(path) / FILE_NAME).is_file()


def file_uri(path: PurePath) -> str:
    """Unlike `as_uri`, it names no host, which SQLite refuses: a Windows share is file:////server/share."""
    text = quote(os.fsencode(path.as_posix()), safe="/:")
    return f"file://{text}" if text.startswith("/") else f"file:///{text}"


def _keys(ids: np.ndarray) -> list[Any]:
    if kind_of(ids) == "str":
        return list(map(encode_text, ids))
    return ids.astype(np.int64, casting="safe", copy=False).tolist()  # a float would name another row


def _note_checksum(key: bytes, text: bytes) -> int:
    return zlib.crc32(text, zlib.crc32(key))


class Catalog:
    """Every method but `close` and `version` is called inside `reading` or `writing`.

    The journal is a rollback journal, not a write-ahead log, so that read-only and network folders work.
    SQLite is entered only under a lock that forks wait for, so a child inherits no transaction and no mutex.
    """

    def __init__(self, folder: Path, *, new_file: Path | None = None) -> None:
        self.folder, self._lock, self.is_closed = folder, fork_safe_lock(), False
        self.path, self._is_new = new_file or folder / FILE_NAME, new_file is not None
        self._own_changes = self.n_connections = 0
        with self._lock, self._translated_errors():
            self._connect()

    def _connect(self) -> None:
        # Readers ask for "rw" too, so that they can undo a killed writer's half commit. SQLite settles for less.
        address = f"{file_uri(self.path)}?mode={'rwc' if self._is_new else 'rw'}"
        try:
            self.sql = sqlite3.connect(
                address, uri=True, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False
            )
        except sqlite3.OperationalError as error:  # nothing has been read yet, so this is no damage
            raise OSError(f"Cannot open {self.path}: {error}.") from error
        self._own_changes, self.n_connections = self._own_changes + 1, self.n_connections + 1
        if self._is_new:
            self.sql.execute("PRAGMA auto_vacuum = INCREMENTAL")
        for setting in ("synchronous = EXTRA", "fullfsync = ON", "cell_size_check = ON", "cache_size = -65536"):
            self.sql.execute(f"PRAGMA {setting}")
        self._connected_as = self.identity()

    def identity(self) -> tuple[int, int]:
        """A connection is unsafe after a fork, and once another file has taken the name."""
        return os.getpid(), os.stat(self.path).st_ino

    def close(self) -> None:
        with self._lock:
            self.is_closed = True
            self.sql.close()

    def check_open(self) -> None:
        if self.is_closed:
            raise self.closed()

    def closed(self) -> ValueError:
        return ValueError(f"The collection {self.folder} is closed. Open it again.")

    def _stay_connected(self) -> None:
        self.check_open()
        if self._connected_as != self.identity():
            self._connect()

    def version(self) -> tuple[int, int]:
        """Equal to an earlier answer only if nothing has been committed since, by anyone."""
        with self._lock:
            try:
                self._stay_connected()
                return self._own_changes, self.sql.execute("PRAGMA data_version").fetchall()[0][0]
            except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
                raise self._translated(error) from error

    def damage(self, problem: str) -> DamageError:
        return damage(self.folder, f"{FILE_NAME} {problem}")

    def _translated(self, error: Exception) -> Exception:
        name = getattr(error, "sqlite_errorname", None)
        if name is None or name.startswith(_DAMAGE):  # without a name, it is text that does not decode
            return self.damage(f"cannot be read ({error})")
        if name == "SQLITE_READONLY_ROLLBACK":
            remedy = "Open it once with permission to write, or open a writable copy"
            return PermissionError(f"{self.path} has an interrupted change to undo. {remedy}.")
        if name.startswith("SQLITE_BUSY"):
            return TimeoutError(f"Another process has kept {self.path} locked for {BUSY_SECONDS} seconds.")
        return OSError(f"Cannot use {self.path}: {error}.")

    @contextmanager
    def _translated_errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
            raise self._translated(error) from error

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[None]:
        with self._lock, self._translated_errors():
            self._stay_connected()
            try:
                self.sql.execute(begin)
                yield
            finally:
                self.sql.rollback()

    @contextmanager
    def reading(self) -> Iterator[None]:
        """No commit happens meanwhile, so the files of the manifest read here exist."""
        with self._transaction("BEGIN"):
            yield

    @contextmanager
    def writing(self) -> Iterator[None]:
        with self._transaction("BEGIN IMMEDIATE"):
            yield
            while self._value("PRAGMA freelist_count"):
                self.sql.execute("PRAGMA incremental_vacuum").fetchall()
            self._own_changes += 1  # which SQLite's data_version does not count
            self.sql.commit()

    def _value(self, query: str, *arguments: Any) -> Any:
        row = self.sql.execute(query, arguments).fetchone()
        return row and row[0]

    def create_tables(self) -> None:
        for statement in _SCHEMA:
            self.sql.execute(statement)

    def manifest_json(self) -> bytes:
        if (version := self._value("PRAGMA user_version")) > FORMAT_VERSION:
            raise ValueError(
                f"{self.folder} has collection format version {version}, newer than this evohash's {FORMAT_VERSION}. "
                "Upgrade evohash."
            )
        match self.sql.execute("SELECT json, checksum FROM manifest").fetchall():
            case [(bytes(text), checksum)] if zlib.crc32(text) == checksum:
                return text
        raise self.damage("has a manifest that does not match its checksum")

    def put_manifest(self, manifest: Manifest) -> None:
        text = manifest.to_json()
        self.sql.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
        self.sql.execute("REPLACE INTO manifest (rowid, json, checksum) VALUES (1, ?, ?)", (text, zlib.crc32(text)))

    def listed_serials(self, ids: np.ndarray) -> np.ndarray:
        """-1 for an id that is not listed."""
        if len(ids) > KEYS_PER_QUERY and not self.lists_ids():
            return np.full(len(ids), -1)
        keys = _keys(ids)
        found: dict[Any, int] = {}
        for span in spans(len(keys), KEYS_PER_QUERY):
            marks = ",".join("?" * (span.stop - span.start))
            found.update(self.sql.execute(f"SELECT id, position FROM ids WHERE id IN ({marks})", keys[span]))
        if not all(isinstance(serial, int) for serial in found.values()):
            raise self.damage("has a broken index of ids")
        return np.array([found.get(key, -1) for key in keys], np.int64)

    def lists_ids(self) -> bool:
        return bool(self._value("SELECT 1 FROM ids LIMIT 1"))

    def count_listed(self) -> int:
        return self._value("SELECT count(*) FROM ids")

    def list_ids(self, ids: np.ndarray, serials: np.ndarray) -> None:
        order = np.argsort(ids)  # a B-tree takes sorted keys several times as fast
        for span in spans(len(ids), 2**16):
            rows = zip(_keys(ids[order[span]]), serials[order[span]].tolist(), strict=True)
            self.sql.executemany("REPLACE INTO ids VALUES (?, ?)", rows)

    def unlist_ids(self, ids: np.ndarray) -> None:
        self.sql.executemany("DELETE FROM ids WHERE id = ?", zip(_keys(ids)))

    def unlist_all(self) -> None:
        self.sql.execute("DELETE FROM ids")

    def clear_removals(self) -> None:
        self.sql.execute("DELETE FROM removed")

    def removed_bits(self, n_positions: int, checksum: int) -> np.ndarray:
        """A packed bit for each position, set where the row was removed."""
        chunks = np.zeros((n_positions // (8 * REMOVAL_CHUNK_BYTES) + 1, REMOVAL_CHUNK_BYTES), np.uint8)
        for chunk, bits in self.sql.execute("SELECT chunk, CAST(bits AS BLOB) FROM removed"):
            if chunk in range(len(chunks)) and len(bits or b"") == REMOVAL_CHUNK_BYTES:
                chunks[chunk], checksum = np.frombuffer(bits, np.uint8), checksum ^ zlib.crc32(bits, chunk)
        if checksum:
            raise self.damage("has removals that do not match their checksum")
        return chunks.reshape(-1)

    def mark_removed(self, positions: np.ndarray, checksum: int) -> int:
        """Takes ascending positions. Returns the new checksum of the removals."""
        chunks, offsets = np.divmod(positions, 8 * REMOVAL_CHUNK_BYTES)
        numbers, starts = np.unique(chunks, return_index=True)
        for chunk, places in zip(numbers.tolist(), np.split(offsets, starts)[1:], strict=True):
            bits = np.packbits(np.bincount(places, minlength=8 * REMOVAL_CHUNK_BYTES))
            if before := self._value("SELECT bits FROM removed WHERE chunk = ?", chunk):
                bits, checksum = bits | np.frombuffer(before, np.uint8), checksum ^ zlib.crc32(before, chunk)
            self.sql.execute("REPLACE INTO removed VALUES (?, ?)", (chunk, bits.tobytes()))
            checksum ^= zlib.crc32(bits.tobytes(), chunk)
        return checksum

    def notes(self, prefix: str) -> Iterator[tuple[str, Any]]:
        start = encode_text(prefix)
        rows = self.sql.execute("SELECT key, json FROM notes WHERE key >= ? AND key < ?", (start, start + b"\xff"))
        return ((decode_text(key), json.loads(text)) for key, text in rows)

    def notes_checksum(self) -> int:
        checksum = 0
        for key, text in self.sql.execute("SELECT key, json FROM notes"):
            if not isinstance(key, bytes) or not isinstance(text, bytes):
                raise self.damage("has broken notes")
            checksum ^= _note_checksum(key, text)
        return checksum

    def put_notes(self, notes: Mapping[str, Any], checksum: int) -> int:
        """None deletes a note. Returns the new checksum of the notes."""
        for name, value in notes.items():
            key, text = encode_text(name), json.dumps(value).encode()
            if before := self._value("SELECT json FROM notes WHERE key = ?", key):
                self.sql.execute("DELETE FROM notes WHERE key = ?", (key,))
                checksum ^= _note_checksum(key, before)
            if value is not None:
                self.sql.execute("INSERT INTO notes VALUES (?, ?)", (key, text))
                checksum ^= _note_checksum(key, text)
        return checksum

    def copy_to(self, path: Path) -> None:
        with closing(sqlite3.connect(f"{file_uri(path)}?mode=rwc", uri=True)) as copy:
            copy.execute("PRAGMA journal_mode = OFF")
            self.sql.backup(copy)

    def check_file(self) -> None:
        """SQLite's own structures, and the length of the file. What the tables hold has checks of its own."""
        if (finding := self._value("PRAGMA integrity_check(1)")) != "ok":
            raise self.damage(f"fails SQLite's integrity check ({' '.join(str(finding).split())})")
        size, page = self.path.stat().st_size, self._value("PRAGMA page_size")
        # SQLite cuts freed pages off after the commit, so a kill may leave whole ones beyond the end.
        if size < (expected := self._value("PRAGMA page_count") * page) or size % page:
            raise self.damage(f"has {size:,} bytes instead of {expected:,}")
