"""The SQLite file: the manifest, the index of ids, the removals, notes and fields. Its commit is the only commit."""

import json
import os
import sqlite3
import time
import weakref
import zlib
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote

import numpy as np

from evohash.collection.storage.ids import decode_text, encode_text, kind_of
from evohash.collection.storage.manifest import Manifest
from evohash.collection.storage.parts import FILE_NAME, DamageError, damage
from evohash.runtime.atomic import SCRATCH, restrict
from evohash.runtime.locks import fork_safe_lock, holding, sure_block
from evohash.runtime.threads import spans

FORMAT_VERSION = 4
REMOVAL_CHUNK_BYTES = 1024
BUSY_SECONDS = 600
KEYS_PER_QUERY = 900

Result = TypeVar("Result")

# During a commit it holds the manifest before that commit, so that a reader which has this one need not wait.
BEFORE_NAME = f"{SCRATCH}commit"
# A change shuts readers out only when it writes its pages to the file: at its end, or once they fill 256 MB.
_SETTINGS = ["synchronous = EXTRA", "fullfsync = ON", "cell_size_check = ON", "cache_size = -65536"]
_SETTINGS += ["cache_spill = 65536", "cache_spill = ON"]

_SCHEMA = (
    "CREATE TABLE manifest (json BLOB NOT NULL, checksum INTEGER NOT NULL)",
    "CREATE TABLE ids (id BLOB PRIMARY KEY, position INTEGER NOT NULL) WITHOUT ROWID",
    "CREATE TABLE removed (chunk INTEGER PRIMARY KEY, bits BLOB NOT NULL)",
    "CREATE TABLE notes (key BLOB PRIMARY KEY, json BLOB NOT NULL) WITHOUT ROWID",
)
PAST_SCHEMA = (
    "CREATE TABLE IF NOT EXISTS past (number INTEGER PRIMARY KEY, is_id INTEGER NOT NULL, key NOT NULL, value)",
    "CREATE INDEX IF NOT EXISTS past_keys ON past (key)",
)
_PUT_MANIFEST = "REPLACE INTO manifest (rowid, json, checksum) VALUES (1, ?, ?)"
# The errors that speak of the file's content. SQLITE_ERROR is what a broken schema gives.
_DAMAGE = ("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR", "SQLITE_CONSTRAINT", "SQLITE_MISMATCH")


class AsOf(NamedTuple):
    """An earlier commit: the records that the table `past` had then, and the first serial that no row had yet."""

    n_records: int
    end: int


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


def _is_busy(error: Exception) -> bool:
    return getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY")


def _patiently(action: Callable[..., Result], *arguments: Any) -> Result:
    """Waits for others' locks here, since Ctrl-C cannot end a wait inside SQLite."""
    start = time.monotonic()
    while True:
        try:
            return action(*arguments)
        except sqlite3.OperationalError as error:
            if not _is_busy(error) or (waited := time.monotonic() - start) > BUSY_SECONDS:
                raise
            time.sleep(min(0.0005 + waited / 8, 0.05))


class _Connection(sqlite3.Connection):
    """It knows its cursors: one that a traceback keeps half read would lock the file for as long."""

    cursors: list[weakref.ref[sqlite3.Cursor]]
    log: Callable[[str, list[Any]], None] | None = None  # is told of each statement that may write, with its rows

    def execute(self, statement: str, arguments: Any = ()) -> sqlite3.Cursor:
        if self.log and not statement.startswith("SELECT"):
            self.log(statement, [arguments])
        self.cursors.append(weakref.ref(cursor := self.cursor()))
        return cursor.execute(statement, arguments)

    def executemany(self, statement: str, rows: Any) -> sqlite3.Cursor:
        if self.log:
            self.log(statement, rows := list(rows))
        return super().executemany(statement, rows)


class Catalog:
    """One connection, for one thread at a time. The methods on tables are called within `read` or `write`.

    Those take a function, because Ctrl-C can land between a `with` and the Python code that should end it.
    The journal is a rollback journal, not a write-ahead log, so that read-only and network folders work.
    SQLite is entered only under a lock that forks wait for, so a child inherits no transaction and no mutex.
    """

    def __init__(self, folder: Path, private_file: Path | str | None = None) -> None:
        """A `private_file` is one that nobody else opens. With "", SQLite makes a temporary one."""
        self.folder, self._private_file, self.lock = folder, private_file, fork_safe_lock()
        self.path, self.inode = folder / FILE_NAME, 0
        self.as_of: AsOf | None = None  # if set, ids and fields are read as they were then, until the `read` ends
        self._seen: tuple[int, bytes] | None = None  # SQLite's count of others' commits, and the manifest then
        holding(self.lock, self._connect)
        if private_file == "":  # snapshots share it, so none of them can close it
            weakref.finalize(self, self.sql.close)

    def _connect(self) -> None:
        # Readers ask for "rw" too, so that they can undo a killed writer's half commit. SQLite settles for less.
        file = self.path if self._private_file is None else self._private_file
        address = file and f"{file_uri(Path(file))}?mode=rw"
        identity, self._seen, self._is_set_up = self.identity(), None, False
        try:
            self.sql: Any = sqlite3.connect(
                address, uri=True, timeout=0, isolation_level=None, check_same_thread=False, factory=_Connection
            )
        except sqlite3.OperationalError as error:  # nothing has been read yet, so this is no damage
            raise OSError(f"Cannot open {self.path}: {error}.") from error
        self.sql.cursors, self.inode, self._connected_as = [], identity[1], identity

    def identity(self) -> tuple[int, int]:
        """A connection is unsafe after a fork, and once another file has taken the name."""
        return (os.getpid(), os.stat(self.path).st_ino) if self._private_file is None else (0, 0)

    def close(self) -> None:
        holding(self.lock, self.sql.close)

    def is_at(self, manifest: bytes) -> bool:
        """Whether this is known to be the manifest of the last commit that has ended. It never waits."""
        if self._connected_as != self.identity():
            return False
        try:
            version = holding(self.lock, lambda: self.sql.cursor().execute("PRAGMA data_version").fetchall()[0][0])
            return self._seen == (version, manifest)
        except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
            with suppress(OSError):
                return _is_busy(error) and (self.folder / BEFORE_NAME).read_bytes() == manifest
            return False

    def read(self, work: Callable[[], Result]) -> Result:
        """No commit happens during `work`, so the files of the manifest that it reads exist."""
        return self._transaction("BEGIN", work)

    def write(self, work: Callable[[], Manifest | None]) -> None:
        """Commit the changes of `work` with the manifest that it returns."""

        def whole() -> None:
            if manifest := work():
                self.put_manifest(manifest.to_json())

        self._transaction("BEGIN IMMEDIATE", whole)

    def put_manifest(self, text: bytes) -> None:
        self._seen = None
        self.sql.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
        self.sql.execute(_PUT_MANIFEST, (text, zlib.crc32(text)))
        while self._value("PRAGMA freelist_count"):
            self.sql.execute("PRAGMA incremental_vacuum").fetchall()

    def check_unchanged(self, manifest: bytes) -> None:
        """To build on any but the last commit would lose that one."""
        if self.manifest_json() != manifest:
            raise OSError(f"Another writer changed {self.folder} though it was locked. It needs working file locks.")

    def vacuum(self) -> None:
        """Write the file anew. Even with `secure_delete`, SQLite leaves old copies of values in its pages."""
        self._transaction("VACUUM", lambda: None)

    @sure_block
    def announcing(self, manifest: bytes) -> Generator[None, None, None]:
        """Tell readers, while the block writes, which manifest still counts."""
        process = os.getpid()
        try:
            with open(self.folder / BEFORE_NAME, "wb") as file:
                restrict(self.folder / BEFORE_NAME, [self.path])
                file.write(manifest)
            yield
        finally:
            with suppress(OSError):
                if process == os.getpid():
                    os.unlink(self.folder / BEFORE_NAME)

    def _transaction(self, begin: str, work: Callable[[], Result]) -> Result:
        def whole() -> Result:
            if self._connected_as != self.identity():
                self._connect()
            with self.sql:  # it rolls back, and Ctrl-C cannot come between
                self.begin(begin)
                result = work()
                self.commit()
            return result

        return self.entered(whole)

    def begin(self, statement: str) -> None:
        for setting in () if self._is_set_up else _SETTINGS:
            _patiently(self.sql.execute, f"PRAGMA {setting}")
        self._is_set_up = True
        _patiently(self.sql.execute, statement)
        self._version = _patiently(self._value, "PRAGMA data_version")  # this takes the lock

    def commit(self) -> None:
        _patiently(self.sql.commit)

    def entered(self, work: Callable[[], Result]) -> Result:
        """`work` under the lock, with SQLite's errors put into our words."""

        def whole() -> Result:
            try:
                self.as_of = None
                self.sql.cursors.clear()
                return work()
            except BaseException as error:
                for cursor in filter(None, [each() for each in self.sql.cursors]):
                    cursor.close()
                if isinstance(error, sqlite3.DatabaseError | UnicodeDecodeError):
                    raise self._translated(error) from error
                raise

        return holding(self.lock, whole)

    def damage(self, problem: str) -> DamageError:
        return damage(self.folder, f"{FILE_NAME} {problem}")

    def _translated(self, error: Exception) -> Exception:
        name = getattr(error, "sqlite_errorname", None)
        if name is None or name.startswith(_DAMAGE):  # without a name, it is text that does not decode
            return self.damage(f"cannot be read ({error})")
        if name == "SQLITE_READONLY_ROLLBACK":
            remedy = "Open it once with permission to write, or open a writable copy"
            return PermissionError(f"{self.path} has an interrupted change to undo. {remedy}.")
        if _is_busy(error):
            return TimeoutError(f"Another process has kept {self.path} locked for {BUSY_SECONDS} seconds.")
        return OSError(f"Cannot use {self.path}: {error}.")

    def _value(self, query: str, *arguments: Any) -> Any:
        row = self.sql.execute(query, arguments).fetchone()
        return row and row[0]

    def create(self, manifest: Manifest) -> None:
        def work() -> Manifest:
            for statement in (*_SCHEMA, *PAST_SCHEMA):
                self.sql.execute(statement)
            return manifest

        self.sql.execute("PRAGMA auto_vacuum = INCREMENTAL")
        self.write(work)

    def manifest_json(self) -> bytes:
        if (version := self._value("PRAGMA user_version")) > FORMAT_VERSION:
            raise ValueError(
                f"{self.folder} has collection format version {version}, newer than this evohash's {FORMAT_VERSION}. "
                "Upgrade evohash."
            )
        match self.sql.execute("SELECT json, checksum FROM manifest").fetchall():
            case [(bytes(text), checksum)] if zlib.crc32(text) == checksum:
                self._seen = self._version, text
                return text
        raise self.damage("has a manifest that does not match its checksum")

    def listed_serials(self, ids: np.ndarray) -> np.ndarray:
        """-1 for an id that is not listed."""
        if len(ids) > KEYS_PER_QUERY and not (self.as_of or self.lists_ids()):
            return np.full(len(ids), -1)
        keys = _keys(ids)
        found = dict(self.with_keys("SELECT id, position FROM ids WHERE id", keys)) | self.earlier(True, keys)
        if not all(isinstance(serial, int) for serial in found.values()):
            raise self.damage("has a broken index of ids")
        serials = np.array([found.get(key, -1) for key in keys], np.int64)
        return np.where(serials < self.as_of.end, serials, -1) if self.as_of else serials

    def with_keys(self, query: str, keys: list[Any]) -> Iterator[Any]:
        """The rows of a query that ends in the column which is to hold one of the keys."""
        for span in spans(len(keys), KEYS_PER_QUERY):
            marks = ",".join("?" * (span.stop - span.start))
            yield from self.sql.execute(f"{query} IN ({marks})", keys[span]).fetchall()

    def remember(self, is_id: bool, pairs: Iterable[tuple[Any, Any]]) -> None:
        """Keep for snapshots what some keys of the ids, or of the fields, are about to lose."""
        self.sql.executemany(f"INSERT INTO past VALUES (NULL, {is_id:d}, ?, ?)", pairs)

    def earlier(self, is_id: bool, keys: list[Any]) -> dict[Any, Any]:
        """Those of the keys that have lost a value since `as_of`, each with the first that it lost."""
        if self.as_of is None:
            return {}
        since = f"number > {self.as_of.n_records:d} AND is_id = {is_id:d}"
        rows = self.with_keys(f"SELECT number, key, value FROM past INDEXED BY past_keys WHERE {since} AND key", keys)
        return {key: value for _, key, value in sorted(rows, reverse=True)}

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
        for span in spans(len(ids) if self.lists_ids() else 0, 2**16):
            pairs = list(self.with_keys("SELECT id, position FROM ids WHERE id", _keys(ids[span])))
            self.remember(True, pairs)
            self.sql.executemany("DELETE FROM ids WHERE id = ?", [pair[:1] for pair in pairs])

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
        """Those whose keys start with `prefix`, under the rest of their keys."""
        start = encode_text(prefix)
        rows = self.sql.execute("SELECT key, json FROM notes WHERE key >= ? AND key < ?", (start, start + b"\xff"))
        return ((decode_text(key[len(start) :]), json.loads(text)) for key, text in rows)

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

    def copy_into(self, private: "Catalog") -> None:
        self.sql.backup(private.sql)

    def check_file(self) -> None:
        """SQLite's own structures, and the length of the file. What the tables hold has checks of its own."""
        if (finding := self._value("PRAGMA integrity_check(1)")) != "ok":
            raise self.damage(f"fails SQLite's integrity check ({' '.join(str(finding).split())})")
        size, page = self.path.stat().st_size, self._value("PRAGMA page_size")
        # SQLite cuts freed pages off after the commit, so a kill may leave whole ones beyond the end.
        if size < (expected := self._value("PRAGMA page_count") * page) or size % page:
            raise self.damage(f"has {size:,} bytes instead of {expected:,}")
