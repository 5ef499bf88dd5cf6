"""The SQLite file: the manifest, the index of ids, the removals and the notes. Its commit is the only commit."""

import hashlib
import json
import os
import sqlite3
import threading
import zlib
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from evohash.collection.storage.ids import decode_text, encode_text, kind_of
from evohash.collection.storage.manifest import Manifest
from evohash.collection.storage.parts import DamageError, damage
from evohash.runtime.threads import spans

FILE_NAME = "collection.sqlite"
FORMAT_VERSION = 1
REMOVAL_CHUNK_BYTES = 1024
SEALED_UP_TO_BYTES = 2**22
BUSY_SECONDS = 600

_NO_SEAL = bytes(16)
_KEYS_PER_QUERY = 900
_SCHEMA = (
    "CREATE TABLE seal (digest BLOB NOT NULL)",
    "CREATE TABLE manifest (json BLOB NOT NULL, checksum INTEGER NOT NULL)",
    "CREATE TABLE ids (id BLOB PRIMARY KEY, position INTEGER NOT NULL) WITHOUT ROWID",
    "CREATE TABLE removed (chunk INTEGER PRIMARY KEY, bits BLOB NOT NULL)",
    "CREATE TABLE notes (key BLOB PRIMARY KEY, json BLOB NOT NULL) WITHOUT ROWID",
    "INSERT INTO seal VALUES (zeroblob(16))",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)


def is_collection(path: str | os.PathLike[str]) -> bool:
    return (Path(path) / FILE_NAME).is_file()


def _keys(ids: np.ndarray) -> list[Any]:
    return list(map(encode_text, ids)) if kind_of(ids) == "str" else ids.tolist()


def _note_checksum(key: bytes, text: bytes) -> int:
    return zlib.crc32(text, zlib.crc32(key))


class Catalog:
    """Every method but `close` is called inside `reading` or `writing`.

    The journal is a rollback journal, not a write-ahead log, so that read-only and network folders work.
    """

    def __init__(self, folder: Path, *, new_file: Path | None = None) -> None:
        self.folder, self._lock = folder, threading.RLock()
        self.path, self._is_new = new_file or folder / FILE_NAME, new_file is not None
        with self._translated_errors():
            self._connect()

    def _connect(self) -> None:
        # Readers ask for "rw" too, so that they can undo a killed writer's half commit. SQLite settles for less.
        address = f"{self.path.as_uri()}?mode={'rwc' if self._is_new else 'rw'}"
        self._sql = sqlite3.connect(
            address, uri=True, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False
        )
        self._connected_as = self.identity()
        if self._is_new:
            self._sql.execute("PRAGMA auto_vacuum = INCREMENTAL")
        for setting in ("synchronous = EXTRA", "fullfsync = ON", "cell_size_check = ON", "cache_size = -65536"):
            self._sql.execute(f"PRAGMA {setting}")

    def identity(self) -> tuple[int, int]:
        """A connection is unsafe after a fork, and once another file has taken the name."""
        return os.getpid(), self.path.stat().st_ino

    def close(self) -> None:
        with self._lock:
            self._sql.close()

    def damage(self, problem: str) -> DamageError:
        return damage(self.folder, f"{FILE_NAME} {problem}")

    @contextmanager
    def _translated_errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
            name, place = getattr(error, "sqlite_errorname", ""), self.path
            if name == "SQLITE_READONLY_ROLLBACK":
                remedy = "Open it once with permission to write, or open a writable copy"
                raise PermissionError(f"{place} has an interrupted change to undo. {remedy}.") from error
            if name.startswith("SQLITE_BUSY"):
                raise TimeoutError(f"Another process has kept {place} locked for {BUSY_SECONDS} seconds.") from error
            if name.startswith(("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_CANTOPEN", "SQLITE_READONLY", "SQLITE_PERM")):
                raise OSError(f"Cannot use {place}: {error}.") from error
            raise self.damage(f"cannot be read ({error})") from error

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[None]:
        with self._lock, self._translated_errors():
            if self._connected_as != self.identity():
                self._connect()
            try:
                self._sql.execute(begin)
                yield
            finally:
                self._sql.rollback()

    @contextmanager
    def reading(self) -> Iterator[None]:
        """No commit happens meanwhile, so the files of the manifest read here exist."""
        with self._transaction("BEGIN"):
            yield

    @contextmanager
    def writing(self) -> Iterator[None]:
        with self._transaction("BEGIN IMMEDIATE"):
            yield
            self._seal()
            self._sql.commit()

    def _value(self, query: str, *arguments: Any) -> Any:
        row = self._sql.execute(query, arguments).fetchone()
        return row and row[0]

    def create_tables(self) -> None:
        for statement in _SCHEMA:
            self._sql.execute(statement)

    def manifest_json(self) -> bytes:
        if (version := self._value("PRAGMA user_version")) > FORMAT_VERSION:
            raise ValueError(
                f"{self.folder} has collection format version {version}, newer than this evohash's {FORMAT_VERSION}. "
                "Upgrade evohash."
            )
        match self._sql.execute("SELECT json, checksum FROM manifest").fetchall():
            case [(bytes(text), checksum)] if zlib.crc32(text) == checksum:
                return text
        raise self.damage("has a manifest that does not match its checksum")

    def put_manifest(self, manifest: Manifest) -> None:
        text = manifest.to_json()
        self._sql.execute("REPLACE INTO manifest (rowid, json, checksum) VALUES (1, ?, ?)", (text, zlib.crc32(text)))

    def listed_positions(self, ids: np.ndarray) -> np.ndarray:
        """-1 for an id that is not listed."""
        keys = _keys(ids)
        found: dict[Any, int] = {}
        for span in spans(len(keys), _KEYS_PER_QUERY):
            marks = ",".join("?" * (span.stop - span.start))
            found.update(self._sql.execute(f"SELECT id, position FROM ids WHERE id IN ({marks})", keys[span]))
        if not all(isinstance(position, int) for position in found.values()):
            raise self.damage("has a broken index of ids")
        return np.array([found.get(key, -1) for key in keys], np.int64)

    def count_listed(self) -> int:
        return self._value("SELECT count(*) FROM ids")

    def list_ids(self, ids: np.ndarray, first_position: int) -> None:
        order = np.argsort(ids)  # a B-tree takes sorted keys several times as fast
        for span in spans(len(ids), 2**16):
            rows = zip(_keys(ids[order[span]]), (order[span] + first_position).tolist(), strict=True)
            self._sql.executemany("INSERT INTO ids VALUES (?, ?)", rows)

    def unlist_ids(self, ids: np.ndarray) -> None:
        self._sql.executemany("DELETE FROM ids WHERE id = ?", zip(_keys(ids)))

    def removed_bits(self, n_positions: int, checksum: int) -> np.ndarray:
        """A packed bit for each position, set where the row was removed."""
        chunks = np.zeros((n_positions // (8 * REMOVAL_CHUNK_BYTES) + 1, REMOVAL_CHUNK_BYTES), np.uint8)
        for chunk, bits in self._sql.execute("SELECT chunk, CAST(bits AS BLOB) FROM removed"):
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
            self._sql.execute("REPLACE INTO removed VALUES (?, ?)", (chunk, bits.tobytes()))
            checksum ^= zlib.crc32(bits.tobytes(), chunk)
        return checksum

    def close_gaps(self, removed: np.ndarray) -> None:
        """Renumber the positions for segments from which the `removed` ones, ascending, were left out."""
        if len(removed):
            gaps = memoryview(np.ascontiguousarray(removed, np.int64).data)
            self._sql.create_function("gaps_before", 1, lambda position: bisect_left(gaps, position))
            self._sql.execute("UPDATE ids SET position = position - gaps_before(position)")
            self._sql.execute("DELETE FROM removed")

    def notes(self, prefix: str) -> dict[str, Any]:
        start = encode_text(prefix)
        rows = self._sql.execute("SELECT key, json FROM notes WHERE key >= ? AND key < ?", (start, start + b"\xff"))
        return {decode_text(key): json.loads(text) for key, text in rows}

    def notes_checksum(self) -> int:
        checksum = 0
        for key, text in self._sql.execute("SELECT key, json FROM notes"):
            if not isinstance(key, bytes) or not isinstance(text, bytes):
                raise self.damage("has broken notes")
            checksum ^= _note_checksum(key, text)
        return checksum

    def put_notes(self, notes: Mapping[str, Any], checksum: int) -> int:
        """None deletes a note. Returns the new checksum of the notes."""
        for name, value in notes.items():
            key, text = encode_text(name), json.dumps(value).encode()
            if before := self._value("SELECT json FROM notes WHERE key = ?", key):
                self._sql.execute("DELETE FROM notes WHERE key = ?", (key,))
                checksum ^= _note_checksum(key, before)
            if value is not None:
                self._sql.execute("INSERT INTO notes VALUES (?, ?)", (key, text))
                checksum ^= _note_checksum(key, text)
        return checksum

    def _size(self) -> int:
        return self._value("PRAGMA page_count") * self._value("PRAGMA page_size")

    def _seal(self) -> None:
        """Store a digest of the file as it will be, unused bytes included, while that is cheap."""
        # A rollback does not restore free pages, so none may be left.
        while self._value("PRAGMA freelist_count"):
            self._sql.execute("PRAGMA incremental_vacuum").fetchall()
        self._put_seal(_NO_SEAL)
        if self._size() <= SEALED_UP_TO_BYTES:
            image = bytearray(self._sql.serialize())
            # The commit will count itself twice in the header, and name the library's version.
            major, minor, patch = sqlite3.sqlite_version_info
            image[24:28] = image[92:96] = ((int.from_bytes(image[24:28]) + 1) % 2**32).to_bytes(4)
            image[96:100] = (major * 1_000_000 + minor * 1000 + patch).to_bytes(4)
            self._put_seal(_digest(image))

    def _put_seal(self, digest: bytes) -> None:
        with self._sql.blobopen("seal", "digest", 1) as blob:  # in place: no other byte moves
            blob.write(digest)

    def check_file(self) -> None:
        """SQLite's own structures, the length of the file, and the seal."""
        if (finding := self._value("PRAGMA integrity_check(1)")) != "ok":
            raise self.damage(f"fails SQLite's integrity check ({' '.join(str(finding).split())})")
        if (size := self.path.stat().st_size) != self._size():
            raise self.damage(f"has {size:,} bytes instead of {self._size():,}")
        if size <= SEALED_UP_TO_BYTES:
            # Read through SQLite: closing any other descriptor of the file would drop this process's locks on it.
            seal, image = self._value("SELECT digest FROM seal"), self._sql.serialize()
            if not isinstance(seal, bytes) or _digest(image.replace(seal, _NO_SEAL, 1)) != seal:
                raise self.damage("does not match its checksum")


def _digest(image: bytes | bytearray) -> bytes:
    return hashlib.sha256(image).digest()[: len(_NO_SEAL)]
