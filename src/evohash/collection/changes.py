"""Adding, replacing and removing rows, as one commit."""

from collections.abc import Mapping, Set
from dataclasses import replace
from typing import Any

import numpy as np

from evohash.collection.distributing import encode_on_workers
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
from evohash.collection.storage.manifest import SegmentEntry
from evohash.collection.storage.merging import free_space, merge_tail
from evohash.collection.storage.parts import fresh_stem
from evohash.collection.storage.segment import encode_segment, segment_spans, with_ids
from evohash.collection.storage.snapshot import Snapshot
from evohash.collection.storage.store import Store
from evohash.files.shared import SharedFiles
from evohash.files.table import named_rows
from evohash.hashers.inputs import in_model_order
from evohash.runtime.executor import Executor
from evohash.runtime.parameters import ArgumentError
from evohash.runtime.progress import task
from evohash.vectors.rows import Rows

ROWS_WORTH_A_PROGRESS_BAR = 50_000


def require_found(ids: np.ndarray, positions: np.ndarray) -> np.ndarray:
    if len(missing := ids[positions < 0]):
        others = f" (nor {len(missing) - 1:,} more of those given)" if len(missing) > 1 else ""
        raise UnknownIdError(f"The collection has no id {missing[:1].tolist()[0]!r}{others}.")
    return positions


def apply_change(
    store: Store,
    X: Any = None,
    ids: Any = None,
    *,
    may_replace: bool = False,
    remove: Any = (),
    notes: Mapping[str, Any] | None = None,
    workers: Executor | None = None,
) -> Ids:
    """Add rows, remove ids and write notes in one commit, and return the ids added. A note of None is deleted."""
    with store.changing() as state:
        if workers:
            files = SharedFiles.of(X, workers)
            table = files.read()
            X, ids = named_rows(table), table.ids if ids is None else ids
        rows = np.empty((0, 0)) if X is None else in_model_order(state.hasher, X)
        new_ids = _ids_for(state, ids, len(rows))
        is_counted = len(new_ids) > 0 and is_ascending(new_ids) and new_ids[0] >= state.manifest.next_id
        listed = np.empty(0, np.int64) if is_counted or isinstance(new_ids, range) else new_ids
        gone_ids, gone = _rows_that_go(store, of_kind(as_ids(remove), state.id_kind), listed, may_replace)
        if not (len(rows) or len(gone) or notes):
            return new_ids

        entries = encode_on_workers(workers, state, files, len(rows)) if workers else _encode(state, rows)
        manifest, added, start = state.manifest, [], 0
        for entry in entries:
            own = new_ids[start : (start := start + entry.n_rows)]
            added.append(with_ids(store.folder, entry, own, (int(own[0]), int(own[-1])) if is_counted else None))
        if added:
            manifest = replace(manifest, segments=(*manifest.segments, *added), id_kind=kind_of(new_ids))
            if manifest.id_kind == "int":
                highest = new_ids[-1] if is_counted else listed.max()
                manifest = replace(manifest, next_id=max(manifest.next_id, int(highest) + 1))
            if not workers:  # else one machine would copy all that the workers wrote
                manifest = merge_tail(store.folder, manifest, state.hasher, len(added))

        catalog = store.catalog
        with catalog.writing():
            catalog.unlist_ids(gone_ids)
            catalog.list_ids(listed, state.n_positions + np.arange(len(listed)))
            removed_checksum = catalog.mark_removed(gone, manifest.removed_checksum)
            notes_checksum = catalog.put_notes(notes or {}, manifest.notes_checksum)
            catalog.put_manifest(replace(manifest, removed_checksum=removed_checksum, notes_checksum=notes_checksum))
        if len(gone):
            free_space(store)
        return new_ids


def _ids_for(state: Snapshot, given: Any, n_rows: int) -> Ids:
    if given is None:
        if n_rows and state.id_kind == "str":
            raise ValueError("This collection's ids are strings, so new rows need ids too.")
        if state.manifest.next_id + n_rows - 1 > LARGEST_ID:
            raise ValueError("No numbers are left above the collection's highest id, so new rows need ids.")
        return range(state.manifest.next_id, state.manifest.next_id + n_rows)
    if isinstance(given, Set):
        raise ValueError("ids must be in the order of the rows, and a set has no order. Give a list.")
    ids = of_kind(as_ids(given), state.id_kind)
    if len(ids) != n_rows:
        raise ValueError(f"There are {len(ids):,} ids for {n_rows:,} rows. Give one id for each row.")
    check_distinct(ids)
    return ids


def _rows_that_go(
    store: Store, removed: np.ndarray, added: np.ndarray, may_replace: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The ids and the ascending positions of the rows that are removed or replaced."""
    with store.reading() as state:
        positions = require_found(removed, state.find(store.catalog, removed))
        taken = state.find(store.catalog, added)
    if len(clashes := added[taken >= 0]) and not may_replace:
        others = f" (and so do {len(clashes) - 1:,} more)" if len(clashes) > 1 else ""
        problem = f"The id {clashes[:1].tolist()[0]!r} exists already{others}."
        raise ArgumentError(f"{problem} To overwrite, pass ", "replace=True", ".")
    return np.concatenate([removed, clashes]), np.union1d(positions, taken[taken >= 0])


def _encode(state: Snapshot, rows: Rows) -> list[SegmentEntry]:
    with task("Adding rows", len(rows), is_shown=len(rows) >= ROWS_WORTH_A_PROGRESS_BAR) as advance:
        return [
            encode_segment(state.folder, fresh_stem(), state.hasher, rows, span, state.keeps_vectors, advance)
            for span in segment_spans(len(rows))
        ]
