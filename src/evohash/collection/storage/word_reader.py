"""Looking words up in the keyword index, as it was at one commit. All of it is done inside the catalog's transaction.

The catalog may have moved on since. The rows that changed meanwhile are then looked up in an index of their own, which
is made in memory from their former text.
"""

import sqlite3
from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from evohash.collection.storage.catalog import Catalog
from evohash.collection.storage.field_table import SERIAL_BITS, keys_changed_since
from evohash.collection.storage.snapshot import Snapshot
from evohash.collection.storage.text_index import INSERT, LENGTH_BITS, OF_STEM, SCHEMA, enter_rows


class _InMemory(sqlite3.Connection):
    """An empty index. Making one takes as long as a search, so each catalog keeps those that it has used."""

    made_for: Any = None

    def __init__(self) -> None:
        super().__init__(":memory:", check_same_thread=False)
        for statement in SCHEMA:
            self.execute(statement)

    __del__ = sqlite3.Connection.close


_STEMMERS: WeakKeyDictionary[Catalog, _InMemory] = WeakKeyDictionary()
_FORMER_ROWS: WeakKeyDictionary[Catalog, _InMemory] = WeakKeyDictionary()


class WordReader:
    def __init__(self, catalog: Catalog, state: Snapshot, words: Sequence[str]) -> None:
        """`words` are those that `with_word` will be asked for."""
        self._catalog, self._stems = catalog, dict(zip(words, _stems(catalog, words), strict=True))
        self._changed = _changed_rows(catalog, state)
        self._former = _former_rows(catalog, state, self._changed)

    def is_surely_in(self, word: str, n_rows: int) -> bool:
        """Counting rows takes a fraction of the time of listing them."""
        query = "SELECT 1 FROM words WHERE words MATCH ? LIMIT 1 OFFSET ?"
        return not self._catalog.as_of and bool(self._catalog.sql.execute(query, (f'"{word}"', n_rows - 1)).fetchall())

    def with_word(self, word: str) -> np.ndarray:
        """The rows' keys, each as many times in succession as its row has the word."""
        return self._keys(f"SELECT group_concat(doc) {OF_STEM}", self._stems[word])

    def with_sequence(self, words: Sequence[str]) -> np.ndarray:
        """No word holds a quote, so none is read as FTS5's syntax."""
        return self._keys("SELECT group_concat(rowid) FROM words WHERE words MATCH ?", (f'"{" ".join(words)}"',))

    def _keys(self, query: str, arguments: tuple[Any, ...]) -> np.ndarray:
        def read(sql: Any) -> np.ndarray:
            """As one text, which is several times as quick as a tuple for each."""
            return np.fromstring(sql.execute(query, arguments).fetchall()[0][0] or "", np.int64, sep=",")

        keys = read(self._catalog.sql)
        if as_of := self._catalog.as_of:
            serials = keys >> LENGTH_BITS
            keys = keys[(serials < as_of.end) & ~np.isin(serials, self._changed)]
        return np.r_[keys, read(self._former)] if self._former else keys


def _stems(catalog: Catalog, words: Sequence[str]) -> list[tuple[bytes]]:
    """FTS5 lends its stemmer only to a table, so the words go into one for a moment."""
    sql = _STEMMERS.pop(catalog, None) or _InMemory()
    sql.execute(INSERT, (0, " ".join(words)))
    stems = sql.execute("SELECT CAST(term AS BLOB) FROM word_places ORDER BY offset").fetchall()
    sql.rollback()
    _STEMMERS[catalog] = sql
    return stems


def _changed_rows(catalog: Catalog, state: Snapshot) -> np.ndarray:
    """Their ascending serials. A field that the state does not know may be an indexed one."""
    if catalog.as_of is None:
        return np.empty(0, np.int64)
    entry, (numbers, serials) = state.manifest.fields, np.divmod(keys_changed_since(catalog), 1 << SERIAL_BITS)
    others = [number for name, number in entry.numbers.items() if name not in entry.indexed]
    return np.unique(serials[(serials < catalog.as_of.end) & ~np.isin(numbers, others)])


def _former_rows(catalog: Catalog, state: Snapshot, changed: np.ndarray) -> _InMemory | None:
    sql, purpose = _FORMER_ROWS.pop(catalog, None), (state.inode, state.stored, changed.tobytes())
    if not len(changed):
        return None
    if sql is None or sql.made_for != purpose:
        enter_rows(catalog, state.manifest.fields, changed, 1, sql := _InMemory())
        sql.commit()
        sql.made_for = purpose
    _FORMER_ROWS[catalog] = sql
    return sql
