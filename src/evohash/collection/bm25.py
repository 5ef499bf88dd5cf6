"""Ranking rows by a query's words, with the formula and the constants of FTS5's bm25().

That function scores row after row, and a long query matches nearly all. Here each word's scores are an array, which
is kept until the next commit, and the words that weigh nothing are not read.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from evohash.collection.storage.catalog import Catalog
from evohash.collection.storage.pinned import Pinned
from evohash.collection.storage.snapshot import Snapshot
from evohash.collection.storage.text_index import LENGTH_BITS, MAX_LENGTH, broken, needing_fts5
from evohash.collection.storage.word_reader import WordReader
from evohash.collection.storage.words import Term
from evohash.runtime.threads import spans
from evohash.search.hits import Hits
from evohash.search.segments import Selection

K1, B = 1.2, 0.75
LEAST_WEIGHT = 1e-6  # of a word that half of the rows have
WIDESPREAD_FROM_ROWS = 1000  # in fewer, such a word is quickly read, and settles ties
KEPT_BYTES, _BYTES_PER_TERM = 2**26, 600
_TERMS_AT_ONCE = 256  # a commit waits for their reading


class Matches(NamedTuple):
    positions: np.ndarray
    scores: np.ndarray


class _Known(dict[Term, Matches | None]):
    """None for a widespread word that was not read."""

    size = 0


_KNOWN: WeakKeyDictionary[Snapshot, _Known] = WeakKeyDictionary()


def best_by_words(store: Pinned, rows: Selection, terms: Sequence[Term], k: int) -> Hits:
    """Scores and positions, ties by position. Widespread words rank only the rows that have none of the others."""
    scores = np.zeros(rows.n_rows)
    widespread = _add_scores(store, terms, scores, is_thorough=False)
    found = _found(scores, rows)
    if widespread and len(found) < k:
        slight = np.zeros(rows.n_rows)
        _add_scores(store, widespread, slight, is_thorough=True)
        found = _found(scores := np.where(scores > 0, scores, slight), rows)
    if len(found) > k:
        found = found[scores[found] >= np.partition(scores[found], -k)[-k]]
    found = found[np.argsort(-scores[found], kind="stable")[:k]]
    return scores[found], found


def _found(scores: np.ndarray, rows: Selection) -> np.ndarray:
    is_found = scores > 0
    for stretch in rows.stretches:
        if stretch.mask is not None:
            is_found[stretch.offset : stretch.offset + len(stretch)] &= stretch.mask
    return np.flatnonzero(is_found)


def _add_scores(store: Pinned, terms: Sequence[Term], scores: np.ndarray, *, is_thorough: bool) -> list[Term]:
    """Returns the widespread terms that it left out. The order of the sum is the query's, whatever was known."""
    least, widespread = max(WIDESPREAD_FROM_ROWS, math.ceil(store.snapshot().manifest.fields.n_texts / 2)), []
    for span in spans(len(terms), _TERMS_AT_ONCE):
        known = _looked_up(store, terms[span], None if is_thorough else least)
        for term in terms[span]:
            matches = known[term]
            if matches is None or (not is_thorough and not term.sequence and len(matches.positions) >= least):
                widespread.append(term)
            else:
                np.add.at(scores, *matches)
    return widespread


def _looked_up(store: Pinned, terms: Sequence[Term], too_many_rows: int | None) -> _Known:
    state = store.snapshot()
    if (known := _KNOWN.get(state)) is None or known.size > KEPT_BYTES:
        known = _KNOWN[state] = _Known()
    unread = [term for term in terms if term not in known or (not too_many_rows and known[term] is None)]

    def read(_: Snapshot, catalog: Catalog) -> None:
        with needing_fts5(catalog):
            reader = WordReader(catalog, state, [term.word for term in unread if term.word])
            for term in unread:
                if too_many_rows and not term.sequence and reader.is_surely_in(term.word, too_many_rows):
                    known.setdefault(term, None)
                else:
                    known[term] = matches = _matches(state, catalog, reader, term)
                    known.size += _BYTES_PER_TERM + matches.positions.nbytes + matches.scores.nbytes

    if unread:
        store.read(read)
    return known


def _matches(state: Snapshot, catalog: Catalog, reader: WordReader, term: Term) -> Matches:
    keys, counts = _counted(reader.with_word(term.word) if term.word else np.empty(0, np.int64))
    scores = _bm25(state, keys, counts, len(keys))
    if term.sequence and len(others := reader.with_sequence(term.sequence)):
        keys = np.r_[keys, others := np.setdiff1d(others, keys, assume_unique=True)]
        scores = np.r_[scores, term.weight * _bm25(state, others, 1, len(keys))]
    positions = state.serials.positions(keys >> LENGTH_BITS)
    if len(positions) and not 0 <= positions.min() <= positions.max() < state.n_positions:
        raise broken(catalog)
    return Matches(positions, scores)


def _counted(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Equal keys follow each other, so this needs no sort."""
    is_border = np.ones(len(keys) + 1, bool)
    np.not_equal(keys[1:], keys[:-1], out=is_border[1:-1])
    borders = is_border.nonzero()[0]
    return keys[borders[:-1]], borders[1:] - borders[:-1]


def _bm25(state: Snapshot, keys: np.ndarray, counts: np.ndarray | int, n_rows: int) -> np.ndarray:
    """Of a term that `n_rows` have."""
    entry = state.manifest.fields
    weight = max(math.log(max(entry.n_texts - n_rows + 0.5, 0.5) / (n_rows + 0.5)), LEAST_WEIGHT)
    lengths = (keys & MAX_LENGTH) * (entry.n_texts / max(entry.n_words, 1))
    return weight * counts * (K1 + 1) / (counts + K1 * (1 - B + B * lengths))
