"""Adding, replacing and removing rows, each as one commit."""

from collections.abc import Mapping, Set
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from evohash.collection.best_recall import keep_fresh
from evohash.collection.distributing import encode_on_workers
from evohash.collection.matching import matching
from evohash.collection.selecting import filter_for
from evohash.collection.storage import layered
from evohash.collection.storage.catalog import Catalog
from evohash.collection.storage.compaction import free_space, has_lost_codebook, merge_tail
from evohash.collection.storage.field_table import note_mixed_kinds
from evohash.collection.storage.following import following
from evohash.collection.storage.ids import (
    LARGEST_ID,
    Ids,
    UnknownIdError,
    as_ids,
    check_distinct,
    is_ascending,
    kind_of,
    of_kind,
)
from evohash.collection.storage.manifest import Manifest, SegmentEntry
from evohash.collection.storage.parts import fresh_stem
from evohash.collection.storage.segment import Layout, index_names, segment_spans
from evohash.collection.storage.snapshot import Snapshot
from evohash.collection.storage.store import Store, change
from evohash.collection.storage.text_index import drop_fields_and_words, put_fields_and_words
from evohash.files.fields import as_fields
from evohash.files.shared import SharedFiles
from evohash.files.table import named_rows
from evohash.runtime.executor import Executor
from evohash.runtime.parameters import ArgumentError
from evohash.runtime.progress import task
from evohash.vectors.rows import Rows, window

ROWS_WORTH_A_PROGRESS_BAR = 50_000
_LEARNT_HERE = 2**18  # of the rows that workers are to code

Notes = Mapping[str, Any] | None  # JSON values by key. None deletes one.


def require_found(ids: np.ndarray, positions: np.ndarray) -> np.ndarray:
    if len(missing := ids[positions < 0]):
        others = f" (nor {len(missing) - 1:,} more of those given)" if len(missing) > 1 else ""
        raise UnknownIdError(f"The collection has no id {missing[:1].tolist()[0]!r}{others}.")
    return positions


def ordered_ids(given: Any) -> np.ndarray:
    """Ids that stand beside rows or fields, one for each."""
    if isinstance(given, Set):
        raise ValueError("ids must be in the order of the rows, and a set has no order. Give a list.")
    check_distinct(ids := as_ids(given))
    return ids


@change
def add_rows(
    store: Store,
    X: Any,
    ids: Any = None,
    *,
    fields: Any = None,
    may_replace: bool = False,
    notes: Notes = None,
    workers: Executor | None = None,
) -> Ids:
    """The files are written first. The rows get their ids, and are stored with the notes, in the commit."""
    if workers:
        table = (files := SharedFiles.of(X, workers)).read()
        X, ids = named_rows(table), table.ids if ids is None else ids
    new_ids: Ids
    replaced: np.ndarray
    given, values = None if ids is None else ordered_ids(ids), None

    def put(state: Snapshot, catalog: Catalog) -> Manifest:
        manifest, is_counted = _without(state, catalog, replaced, notes), _is_counted(state, new_ids)
        if not entries:
            return manifest
        first = state.n_positions + manifest.serials.n_dropped
        serials = first + np.arange(len(new_ids) if values or not is_counted else 0)
        if not is_counted:
            catalog.list_ids(np.asarray(new_ids), serials)
        manifest = replace(manifest, fields=put_fields_and_words(catalog, manifest.fields, values or (), serials))
        return _with_segments(manifest, layout, entries, new_ids, is_counted)

    while True:  # again if a refit, or the very first rows, came between
        begun = store.snapshot()
        rows = begun.schema.rows(X)
        checked, new_ids, replaced = _placed(store, begun, given, len(rows), may_replace)
        values = as_fields(fields, len(rows)) if values is None else values
        if not (len(rows) or notes):
            return new_ids
        layout = replace(begun.layout, schema=begun.schema.settled_by(X, rows, kind_of(new_ids)))
        if layout.schema.bits_per_dimension and len(rows) >= (
            layered.rows_awaited(begun) or layered.ROWS_TO_LEARN_FROM
        ):
            entries = _layered(
                begun, layout, rows, workers and partial(encode_on_workers, workers, begun, layout, files)
            )
        else:
            entries = encode_on_workers(workers, begun, layout, files, len(rows)) if workers else _encode(layout, rows)
            if len(entries) == 1 and "cells" not in index_names(entries):
                entries = [following(layout, entries[0], begun.segments)]
        with store.turn():
            state = store.snapshot()
            is_alike = (state.schema, state.manifest.model) == (begun.schema, begun.manifest.model)
            if is_alike and not has_lost_codebook(begun, state):
                if state is not begun or state is not checked:
                    _, new_ids, replaced = _placed(store, state, given, len(rows), may_replace)
                around = store.commit(put)
                break
    is_merged = not workers or layout.schema.bits_per_dimension  # else one machine would copy all that they wrote
    tidy(store, len(entries) if is_merged else 0, has_removed=len(replaced) > 0)
    note_mixed_kinds(*(state.manifest.fields for state in around))
    return new_ids


@change
def remove_rows(
    store: Store, ids: Any = None, where: Any = None, *, missing_ok: bool = False, notes: Notes = None
) -> int:
    """Remove the rows that both `ids` and `where` name, and write notes, in one commit. Returns how many went."""
    ids = None if ids is None else as_ids(ids)

    def put(state: Snapshot, catalog: Catalog) -> Manifest | None:
        gone = np.empty(0, np.int64)
        if ids is not None:
            gone = state.find(catalog, of_kind(ids, state.id_kind))
            gone = np.unique(gone[gone >= 0] if missing_ok else require_found(ids, gone))
        if where is not None:
            mask = matching(catalog, state, filter_for(state, where, removes=True))
            gone = state.only(mask).positions if ids is None else gone[mask[gone]]
        return _without(state, catalog, gone, notes) if len(gone) or notes else None

    before, after = store.commit(put)
    if n_gone := len(before) - len(after):
        tidy(store, 0, has_removed=True)
    return n_gone


def tidy(store: Store, n_new_segments: int, *, has_removed: bool) -> None:
    """The upkeep after a commit. In a transaction most of it waits for the end, since other writers do."""
    if transaction := store.own_transaction:
        transaction.upkeep[n_new_segments, has_removed] = partial(tidy, store, n_new_segments, has_removed=has_removed)
    elif has_removed:
        free_space(store)
    if n_new_segments:
        merge_tail(store, n_new_segments)
        if not transaction:
            keep_fresh(store)


def _is_counted(state: Snapshot, ids: Ids) -> bool:
    """Whether the ids ascend above all earlier ones, so that the catalog need not list them."""
    return not len(ids) or (is_ascending(ids) and ids[0] >= state.manifest.next_id)


def _placed(
    store: Store, state: Snapshot, given: np.ndarray | None, n_rows: int, may_replace: bool
) -> tuple[Snapshot, Ids, np.ndarray]:
    """A state from `state` on, the ids of new rows in it, and the ascending positions of the rows that they replace."""
    if given is None:
        if n_rows and state.id_kind == "str":
            raise ValueError("This collection's ids are strings, so new rows need ids too.")
        if state.manifest.next_id + n_rows - 1 > LARGEST_ID:
            raise ValueError("No numbers are left above the collection's highest id, so new rows need ids.")
        return state, range(state.manifest.next_id, state.manifest.next_id + n_rows), np.empty(0, np.int64)
    ids, taken = of_kind(given, state.id_kind), np.full(n_rows, -1)
    if len(ids) != n_rows:
        raise ValueError(f"There are {len(ids):,} ids for {n_rows:,} rows. Give one id for each row.")
    if not _is_counted(state, ids):
        state, taken = store.read(lambda latest, catalog: (latest, latest.find(catalog, of_kind(ids, latest.id_kind))))
    if len(clashes := ids[taken >= 0]) and not may_replace:
        others = f" (and so do {len(clashes) - 1:,} more)" if len(clashes) > 1 else ""
        problem = f"The id {clashes[:1].tolist()[0]!r} exists already{others}."
        raise ArgumentError(f"{problem} To overwrite, pass ", "replace=True", ".")
    return state, ids, np.sort(taken[taken >= 0])


def _encode(layout: Layout, rows: Rows) -> list[SegmentEntry]:
    with task("Adding rows", len(rows), is_shown=len(rows) >= ROWS_WORTH_A_PROGRESS_BAR) as advance:
        return [layout.new_segment(fresh_stem(), rows, span, advance) for span in segment_spans(len(rows))]


def _layered(state: Snapshot, layout: Layout, rows: Rows, on_workers: Any) -> list[SegmentEntry]:
    """Rows that are coded as they come, and never stored as floats. Workers get the codebook of the first."""
    for _ in layout.encoded(rows, slice(0, len(rows)), lambda count: None):
        pass  # it refuses bad values
    entries, codebook, n_here = [], state.manifest.codebook, min(len(rows), _LEARNT_HERE) if on_workers else len(rows)
    for span in segment_spans(n_here):
        entries.append(layered.layered_segment(layout, fresh_stem(), window(rows, span), codebook))
        codebook = entries[-1].codebook
    return entries + on_workers(len(rows), codebook, n_here) if n_here < len(rows) else entries


def _without(state: Snapshot, catalog: Catalog, gone: np.ndarray, notes: Notes) -> Manifest:
    """Remove the rows at the ascending positions `gone`, and write the notes."""
    manifest = replace(state.manifest, notes_checksum=catalog.put_notes(notes or {}, state.manifest.notes_checksum))
    if not len(gone):
        return manifest
    catalog.unlist_ids(state.ids_at(gone))
    fields = drop_fields_and_words(catalog, manifest.fields, state.serials.at(gone))
    return replace(manifest, fields=fields, removed_checksum=catalog.mark_removed(gone, manifest.removed_checksum))


def _with_segments(old: Manifest, layout: Layout, entries: list[SegmentEntry], ids: Ids, is_counted: bool) -> Manifest:
    added, start = [], 0
    for entry in entries:
        own = ids[start : (start := start + entry.n_rows)]
        added.append(layout.with_ids(entry, own, (int(own[0]), int(own[-1])) if is_counted else None))
    next_id = 0 if kind_of(ids) == "str" else max(old.next_id, int(ids[-1] if is_counted else np.max(ids)) + 1)
    return replace(old, schema=layout.schema, segments=(*old.segments, *added), next_id=next_id)
