"""The keyword index: an FTS5 table in the catalog, with the words of each row's indexed fields but not their text.

A row's key there is its serial and its number of words, so a word's entries hold all that BM25 needs of them.
Functions are called inside the catalog's transaction.
"""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from evohash.collection.storage.catalog import Catalog
from evohash.collection.storage.field_table import drop_fields, put_fields, read_fields
from evohash.collection.storage.manifest import FieldsEntry
from evohash.collection.storage.old_formats import snapshot_at
from evohash.collection.storage.parts import DamageError
from evohash.collection.storage.snapshot import Snapshot
from evohash.collection.storage.words import SIGNS_IN_WORDS, words_of
from evohash.files.fields import FieldValues, Value, without_dates
from evohash.runtime.progress import task
from evohash.runtime.threads import spans

LEAST_SQLITE = (3, 24)
LENGTH_BITS = 16
MAX_LENGTH = 2**LENGTH_BITS - 1  # a longer text counts as this long
_ROWS_AT_ONCE, _ROWS_WORTH_A_PROGRESS_BAR = 128, 20_000

SCHEMA = (
    "CREATE VIRTUAL TABLE words USING fts5"
    f"""(text, content='', columnsize=0, tokenize="porter ascii tokenchars '{SIGNS_IN_WORDS}'")""",
    "CREATE VIRTUAL TABLE word_places USING fts5vocab(words, instance)",
    "CREATE VIRTUAL TABLE word_list USING fts5vocab(words, row)",
)
INSERT = "INSERT INTO words (rowid, text) VALUES (?, ?)"
_DELETE = "INSERT INTO words (words, rowid, text) VALUES ('delete', ?, ?)"
# Stems travel as bytes, since the stemmer may cut a character in two.
OF_STEM = "FROM word_places WHERE term = CAST(? AS TEXT)"


@contextmanager
def needing_fts5(catalog: Catalog) -> Iterator[None]:
    """The error ends the whole transaction, so no change is stored without its words."""
    lack = (
        f"A keyword index needs SQLite {LEAST_SQLITE[0]}.{LEAST_SQLITE[1]} or later with FTS5, "
        f"and this Python's SQLite {sqlite3.sqlite_version} {{}}. Use a Python that has it, such as python.org's."
    )
    if sqlite3.sqlite_version_info < LEAST_SQLITE:
        raise ValueError(lack.replace("{}", "is older"))
    try:
        yield
    except sqlite3.DatabaseError as error:
        if _is_lack(error):
            raise ValueError(lack.replace("{}", "lacks FTS5")) from error
        if getattr(error, "sqlite_errorname", None) == "SQLITE_CORRUPT_VTAB":
            raise broken(catalog) from error
        raise


def _is_lack(error: sqlite3.DatabaseError) -> bool:
    return "no such module" in str(error)


def broken(catalog: Catalog) -> DamageError:
    return DamageError(f"The collection {catalog.folder} is damaged in the keyword index, which compact rebuilds.")


def put_fields_and_words(
    catalog: Catalog, entry: FieldsEntry, fields: Iterable[FieldValues], serials: np.ndarray, *, is_update: bool = False
) -> FieldsEntry:
    touched = serials
    if is_update and entry.indexed:
        fields = list(fields)
        touched = np.sort(serials) if any(each.name in entry.indexed for each in fields) else serials[:0]
        entry = enter_rows(catalog, entry, touched, -1)
    return enter_rows(catalog, put_fields(catalog, entry, fields, serials, is_update=is_update), touched, 1)


def drop_fields_and_words(catalog: Catalog, entry: FieldsEntry, serials: np.ndarray) -> FieldsEntry:
    return drop_fields(catalog, enter_rows(catalog, entry, serials, -1), serials)


def enter_rows(catalog: Catalog, entry: FieldsEntry, serials: np.ndarray, sign: int, into: Any = None) -> FieldsEntry:
    """Add the words that these rows now have, or with the sign -1 take them out. FTS5 is quick if serials ascend."""
    if not (names := [name for name in entry.indexed if name in entry.numbers]) or not len(serials):
        return entry
    n_texts = n_words = 0
    is_long = len(serials) >= _ROWS_WORTH_A_PROGRESS_BAR
    with needing_fts5(catalog), task("Indexing text", len(serials), is_shown=is_long) as advance:
        for span in spans(len(serials), _ROWS_AT_ONCE):
            rows, records = [], read_fields(catalog, entry, serials[span], names)
            for serial, record in zip(serials[span].tolist(), records, strict=True):
                if words := words_of(_text(list(record.values()))):
                    length = min(len(words), MAX_LENGTH)
                    rows.append((serial << LENGTH_BITS | length, " ".join(words)))
                    n_texts, n_words = n_texts + sign, n_words + sign * length
            (into or catalog.sql).executemany(INSERT if sign > 0 else _DELETE, rows)
            advance(len(records))
    return replace(entry, n_texts=entry.n_texts + n_texts, n_words=entry.n_words + n_words)


def _text(value: Value) -> str:
    """A code may have been stored as a number."""
    if isinstance(value, list):
        return " ".join(map(_text, value))
    return "" if value is None or isinstance(value, bool) else str(without_dates(value))


def _build(catalog: Catalog, state: Snapshot, entry: FieldsEntry, into: Any) -> FieldsEntry:
    for statement in SCHEMA:
        into.execute(statement)
    return enter_rows(catalog, replace(entry, n_texts=0, n_words=0), state.serials.at(state.live.positions), 1, into)


def rebuild_words(catalog: Catalog, state: Snapshot, entry: FieldsEntry) -> FieldsEntry:
    """FTS5 only marks a word as deleted, and even its 'optimize' may keep some. New tables hold none."""
    if not entry.indexed:
        return entry
    with needing_fts5(catalog):
        for table in ("word_list", "word_places", "words"):
            catalog.sql.execute(f"DROP TABLE IF EXISTS {table}")
        return _build(catalog, state, entry, catalog.sql)


def are_words_sound(catalog: Catalog) -> bool:
    """Outside a transaction. It takes as long as indexing, so it works on a copy, and commits wait only for that."""

    def take() -> Snapshot:
        if (state := snapshot_at(catalog, catalog.manifest_json(), 1, None)).manifest.fields.indexed:
            catalog.copy_into(copy)
        return state

    with closing(Catalog(catalog.folder, "")) as copy:
        state = catalog.read(take)
        return not state.manifest.fields.indexed or copy.read(lambda: _is_as_new(copy, state))


def _is_as_new(catalog: Catalog, state: Snapshot) -> bool:
    """Whether it answers as a new index does. FTS5's own check needs the right to write, and knows no fields."""
    entry, listing = state.manifest.fields, "SELECT CAST(term AS BLOB) FROM word_list"
    places = f"SELECT group_concat(doc || ' ' || offset) {OF_STEM}"
    with needing_fts5(catalog), closing(sqlite3.connect("", isolation_level=None)) as new:
        new.execute("BEGIN")
        if _build(catalog, state, entry, new) != entry:
            return False
        try:
            stems = new.execute(listing).fetchall()
            return stems == catalog.sql.execute(listing).fetchall() and all(
                new.execute(places, stem).fetchall() == catalog.sql.execute(places, stem).fetchall() for stem in stems
            )
        except sqlite3.DatabaseError as error:
            if _is_lack(error):
                raise
            return False
