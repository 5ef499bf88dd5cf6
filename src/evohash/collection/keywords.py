"""Search by keywords, alone or fused with the search by vectors."""

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import replace
from typing import Any

import numpy as np

from evohash.collection.bm25 import best_by_words
from evohash.collection.filters import field_number
from evohash.collection.searching import search
from evohash.collection.selecting import select
from evohash.collection.storage.pinned import Pinned
from evohash.collection.storage.snapshot import Snapshot
from evohash.collection.storage.store import Store, change
from evohash.collection.storage.text_index import rebuild_words
from evohash.collection.storage.words import Term, terms_of
from evohash.files.fields import MAX_TEXT_CHARACTERS, check_field_name, described
from evohash.runtime.parameters import ArgumentError, check_integer
from evohash.runtime.wording import listed, note
from evohash.search.hits import Hits

RANK_CONSTANT, FUSED_ROWS = 60, 100
MAX_TERMS = 100_000


@change
def index_text(store: Store, given: Sequence[Any]) -> None:
    names = [check_field_name(name) for each in given for name in (each if isinstance(each, list | tuple) else [each])]
    if not names:
        raise ValueError("Name the fields whose text is to be indexed.")
    if set(names) <= set(store.snapshot().manifest.fields.indexed):  # as at each start of a service: wait for no turn
        return
    with store.turn():
        old = (state := store.snapshot()).manifest.fields
        unchecked = [name for name in names if name not in old.indexed]
        for name in unchecked if len(state) else ():  # an empty collection has yet to see its fields
            if "text" not in (kinds := old.kinds[field_number(old, name, "index_text")][1]):
                holds = f"which holds no text ({described(kinds)}). A filter finds its values."
                raise ArgumentError("", "index_text", f" names the field {name!r}, {holds}")
        if (new := replace(old, indexed=tuple(dict.fromkeys([*old.indexed, *names])))) != old:
            store.commit(
                lambda _, catalog: replace(state.manifest, fields=rebuild_words(catalog, state, new)),
                ends_past=bool(old.indexed),
            )


def search_text(store: Store, text: Any, k: int, vectors: Any, recall: Any, where: Any, among: Any) -> tuple[Any, Any]:
    queries, k = list(map(_terms, _texts(text))), check_integer("k", k, 1)
    if vectors is None and recall is not None:
        raise ArgumentError("", "recall", " is for a search with vectors. One by words alone misses no row.")
    depth = k if vectors is None else max(k, FUSED_ROWS)
    with Pinned(store) as pinned:
        state, rows = select(pinned, where, among)
        _check_indexed(state)
        hits = [best_by_words(pinned, rows, terms, depth) for terms in queries]
    hits = [(scores, state.ids_at(positions)) for scores, positions in hits]
    if vectors is not None:
        try:
            if (n_vectors := len(state.schema.rows(vectors))) != len(queries):
                raise ArgumentError("", "X", f" must have a row for each text: {len(queries):,}, not {n_vectors:,}.")
            nearest = search(state, rows, vectors, depth, None, None, recall, None)[1]
        except ArgumentError as error:
            raise error.renamed({"X": "vectors", "queries": "vectors"}) from None
        hits = [_fused([by_words, by_vector], k) for (_, by_words), by_vector in zip(hits, nearest, strict=True)]
    if isinstance(text, str):
        return hits[0][0][None], hits[0][1][None]
    return [scores for scores, _ in hits], [ids for _, ids in hits]


def _texts(text: Any) -> list[str]:
    is_several = isinstance(text, Iterable) and not isinstance(text, str | bytes | Mapping | Set)
    texts = list(text) if is_several else [text]
    for each in texts:
        if not isinstance(each, str):
            raise ValueError(f"text must be a string of words, or a list of them, not {type(each).__name__}.")
    return texts


def _terms(text: str) -> list[Term]:
    if len(text) > MAX_TEXT_CHARACTERS or len(terms := terms_of(text)) > MAX_TERMS:
        limits = f"{MAX_TEXT_CHARACTERS:,} characters and {MAX_TERMS:,} different words"
        raise ValueError(f"A query may have at most {limits}. Shorten it.")
    return terms


def _check_indexed(state: Snapshot) -> None:
    entry = state.manifest.fields
    if not entry.indexed:
        raise ValueError(f"{state.folder} has no keyword index yet. Call index_text with the name of a field of text.")
    if len(state) and not any(name in entry.numbers for name in entry.indexed):
        note(f"No row has words to find, since none has a field that is indexed: {listed(list(entry.indexed))}.")


def _fused(rankings: list[np.ndarray], k: int) -> Hits:
    """By reciprocal rank. Ties go by the first ranking, so the one row with a code comes before the nearest vector."""
    scores: dict[Any, float] = {}
    for ids in rankings:
        for rank, id in enumerate(ids.tolist(), 1):
            scores[id] = scores.get(id, 0) + 1 / (RANK_CONSTANT + rank)
    best = sorted(scores, key=scores.__getitem__, reverse=True)[:k]
    return np.array([scores[id] for id in best], np.float64), np.array(best, rankings[0].dtype)
